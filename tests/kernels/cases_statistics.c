// Cases for the steps that reduce a whole matrix.
#include "check.h"

static matrix scratch_for(check *t, const matrix *x) {
    return blank_matrix(t, (shape){TYPE_F32, STATISTICS_SCRATCH_ROWS, x->cols, PADDED});
}

typedef struct {
    int rows, cols, groups;
    float mean, deviation;
    float drift; // of the mean, from the first row to the last
    layout layout;
} group_case;

static matrix earlier_band(check *t, group_case c) {
    matrix earlier = random_matrix(t, (shape){TYPE_F32, 2, c.cols, PADDED}, 0, 1);
    int width = c.cols / c.groups;
    for (int col = 0; col < c.cols; col++) {
        int group = col / width;
        float step_of_group = (float)(group % 5) * c.deviation;
        set_element(t, &earlier, 0, col, c.mean + step_of_group);
        set_element(t, &earlier, 1, col, c.deviation * (c.deviation + step_of_group));
    }
    return earlier;
}

// All bands but the last have no gamma.
static void add_band(check *t, group_case c, int earlier_rows, bool is_last, int choice) {
    statistics_step g = {.groups = c.groups, .epsilon = 1e-6F, .earlier_rows = earlier_rows};
    if (earlier_rows)
        g.earlier = earlier_band(t, c);
    shape x = {activation_type(t, choice), c.rows, c.cols, c.layout};
    g.x = random_matrix(t, x, c.mean, c.deviation);
    for (int row = 0; row < c.rows && c.drift != 0; row++)
        for (int col = 0; col < c.cols; col++) {
            float shift = c.drift * ((float)row / (float)c.rows + (float)(col % 3));
            set_element(t, &g.x, row, col, get_element(t, &g.x, row, col) + shift);
        }
    if (is_last) {
        g.gamma = random_matrix(t, (shape){TYPE_F32, 1, c.cols, PADDED}, 1, 0.5F);
        g.beta = random_matrix(t, (shape){TYPE_F32, 1, c.cols, PADDED}, 0, 1);
    }
    g.out = blank_matrix(t, (shape){TYPE_F32, 2, c.cols, c.layout});
    g.scratch = scratch_for(t, &g.x);
    add_case(t, (step){.statistics = g}, "%dx%d %s in %d groups around %g, after %d rows%s", c.rows,
             c.cols, value_types[x.type].name, c.groups, c.mean, earlier_rows,
             is_last ? "" : ", more to come");
}

void group_norm_cases(check *t) {
    static const group_case cases[] = {
        {3001, 64, 32, 1000, 1, 0, PADDED}, {777, 128, 32, 100, 1, 0, VIEW},
        {35, 36, 3, 0, 0.002F, 0, PADDED},  {1, 32, 32, 0, 1, 0, PADDED},
        {130, 512, 32, 0, 1e6F, 0, PADDED}, {5000, 96, 32, -2, 1, 4, VIEW},
        {70001, 12, 1, 3, 1, 2, PADDED},    {9, 1280, 32, 0, 1, 1, PADDED},
        {300, 320, 32, 5, 1, 1, VIEW},      {70, 960, 32, 0, 1, 1, PADDED},
        {16, 1920, 32, -3, 1, 1, VIEW},
    };
    if (t->is_timing) {
        int side = sizes_to_time(t).side / 2;
        add_band(t, (group_case){side * side, 256, 32, 1, 2, 0, PADDED}, 0, true, 1);
        add_band(t, (group_case){side * side / 16, 320, 32, 1, 2, 0, PADDED}, 0, true, 0);
        add_band(t, (group_case){side * side / 256, 1280, 32, 1, 2, 0, PADDED}, 0, true, 0);
        return;
    }
    for (int i = 0; i < (int)COUNT(cases); i++)
        add_band(t, cases[i], 0, true, i);
    add_band(t, cases[1], 0, false, 1);
    add_band(t, cases[2], 50, false, 2);
    add_band(t, cases[0], 20000000, false, 0);
    add_band(t, cases[5], 1234, true, 5);
}

// The peak is planted in the last element, unless it is 0.
static void add_peak(check *t, shape x, float deviation, float peak) {
    statistics_step p = {.x = random_matrix(t, x, 0, deviation)};
    if (peak != 0)
        set_element(t, &p.x, x.rows - 1, x.cols - 1, peak);
    p.out = blank_matrix(t, (shape){TYPE_F32, 1, 1, PADDED});
    p.scratch = scratch_for(t, &(matrix){.cols = 1});
    add_case(t, (step){.statistics = p}, "%dx%d %s with peak %g", x.rows, x.cols,
             value_types[x.type].name, peak);
}

void peak_cases(check *t) {
    if (t->is_timing) {
        int side = sizes_to_time(t).side / 2;
        add_peak(t, (shape){activation_type(t, 1), side * side, 256, PADDED}, 1, 100);
        return;
    }
    add_peak(t, (shape){TYPE_F32, 1, 3, PADDED}, 1, -16384);
    add_peak(t, (shape){activation_type(t, 1), 5003, 36, VIEW}, 1e5F, -3e7F);
    add_peak(t, (shape){activation_type(t, 2), 77, 100, PADDED}, 0.01F, 0);
    add_peak(t, (shape){TYPE_F32, 3, 3840, PADDED}, 1, 16383);
    add_peak(t, (shape){TYPE_F32, 9, 12, PADDED}, 0, 0);
    add_peak(t, (shape){activation_type(t, 1), 4, 8, PADDED}, 1e-25F, 0);
}
