// Group statistics. Means and sums of squared deviations are merged part by part, since a sum of
// plain squares would lose a small variance under a large mean.
#include <math.h>

#include "device/cpu/kernels/kernels.h"

enum { RUN_ROWS = 16, MIN_PART_ROWS = 256, MAX_PARTS = STATISTICS_SCRATCH_ROWS / 2 };

// Each column's mean and squared deviations over rows [first, last).
static void measure_part(const matrix *x, int first, int last, float *means, float *deviations) {
    for (int start = first; start < last; start += RUN_ROWS) {
        int rows = MIN(RUN_ROWS, last - start), earlier = start - first;
        float share = (float)rows / (float)(earlier + rows);
        for (int col = 0; col < x->cols; col += LANES) {
            int count = x->cols - col;
            vec run[RUN_ROWS], mean = splat(0), squares = splat(0);
            for (int i = 0; i < rows; i++) {
                run[i] = load_up_to(row_at(x, start + i) + col, count);
                mean += run[i];
            }
            mean /= (float)rows;
            for (int i = 0; i < rows; i++)
                squares = multiply_add(run[i] - mean, run[i] - mean, squares);
            if (earlier) {
                vec old_mean = load_up_to(means + col, count), gap = mean - old_mean;
                squares +=
                    load_up_to(deviations + col, count) + gap * gap * ((float)earlier * share);
                mean = old_mean + gap * share;
            }
            store_up_to(means + col, mean, count);
            store_up_to(deviations + col, squares, count);
        }
    }
}

static void finish_group(const statistics_step *g, int parts, int first, int last) {
    double count = (double)g->earlier_rows * (last - first);
    double mean = g->earlier_rows ? row_at(&g->earlier, 0)[first] : 0;
    double squares = g->earlier_rows ? row_at(&g->earlier, 1)[first] * count : 0;
    for (int part = 0; part < parts; part++) {
        int rows =
            start_of_part(g->x.rows, parts, part + 1) - start_of_part(g->x.rows, parts, part);
        for (int col = first; col < last; col++) {
            double gap = row_at(&g->scratch, 2 * part)[col] - mean, share = rows / (count + rows);
            squares += row_at(&g->scratch, 2 * part + 1)[col] + gap * gap * count * share;
            mean += gap * share;
            count += rows;
        }
    }
    for (int col = first; col < last; col++) {
        if (!g->gamma.rows) {
            row_at(&g->out, 0)[col] = (float)mean;
            row_at(&g->out, 1)[col] = (float)(squares / count);
            continue;
        }
        double a = row_at(&g->gamma, 0)[col] / sqrt(squares / count + g->epsilon);
        row_at(&g->out, 0)[col] = (float)a;
        row_at(&g->out, 1)[col] = (float)(row_at(&g->beta, 0)[col] - mean * a);
    }
}

void run_group_norm(const step *s, const workspace *space) {
    (void)space;
    const statistics_step *g = &s->statistics;
    int rows = g->x.rows, parts = MIN(MAX_PARTS, parts_needed(rows, MIN_PART_ROWS));
#pragma omp for schedule(guided)
    for (int part = 0; part < parts; part++)
        measure_part(&g->x, start_of_part(rows, parts, part), start_of_part(rows, parts, part + 1),
                     row_at(&g->scratch, 2 * part), row_at(&g->scratch, 2 * part + 1));

    int width = g->x.cols / g->groups;
#pragma omp for schedule(static)
    for (int group = 0; group < g->groups; group++)
        finish_group(g, parts, group * width, (group + 1) * width);
}
