// Products made of strips.
#include "device/cpu/kernels/blocked.h"
#include "device/cpu/kernels/strips.h"

// A block of prepared rows stays in the second cache while the weights pass.
enum { BLOCK_BYTES = 512 << 10, FEWEST_BLOCK_ROWS = 48, ROW_GRAIN = 12 };

typedef struct {
    float room[STRIP_ROOM];
    float sums[2][MAX_STRIP_ROWS][STRIP];
    float prepared[MATVEC_ROWS * MAX_STRIP_DEPTH];
} product_space;

_Static_assert(sizeof(product_space) <= sizeof(float[OWN_FLOATS]), "it fits the workspace");

typedef struct {
    const product_step *step;
    const strip_method *method;
    uint8_t *prepared; // all rows of x
    int64_t row_bytes;
    product_space *own;
} strip_product;

static strip_product start_product(method_choice *choose_method, const product_step *p) {
    const strip_method *method = choose_method(p->w.values.type);
    return (strip_product){
        .step = p, .method = method, .row_bytes = prepared_bytes(method, p->x.values.cols)};
}

static void prepare(const strip_product *job, int row) {
    const product_step *p = job->step;
    prepare_row(job->method, p->w.values.type, &p->x.values, row, &p->x_norm,
                job->prepared + row * job->row_bytes);
}

static void make_strip(const strip_product *job, int first_row, int row_count, int first) {
    const product_step *p = job->step;
    const matrix *w = &p->w.values;
    const uint8_t *rows[MAX_STRIP_ROWS];
    for (int i = 0; i < row_count; i++)
        rows[i] = job->prepared + (first_row + i) * job->row_bytes;
    product_space *own = job->own;
    bool is_pair = p->up.values.rows;
    strip work = {.rows = rows, .row_count = row_count, .sums = own->sums[0], .room = own->room};
    const uint8_t *following = stored_row(w, first + STRIP < w->rows ? first + STRIP : first);
    work.next = is_pair ? stored_row(&p->up.values, first) : following;
    multiply_scaled(job->method, &work, &p->w, first);
    if (is_pair) {
        work.next = following;
        work.sums = own->sums[1];
        multiply_scaled(job->method, &work, &p->up, first);
    }
    for (int row = 0; row < row_count; row++)
        for (int i = 0; i < work.outputs; i += LANES) {
            int at = first_row + row, col = first + i;
            float scale = scale_of(&p->x, at);
            vec y = with_bias(load(own->sums[0][row] + i) * scale, &p->term, &p->bias, at, col);
            y = activate(p->activation, y);
            if (is_pair)
                y *= with_bias(load(own->sums[1][row] + i) * scale, &p->up_term, &p->up_bias, at,
                               col);
            finish_vector(p, y, at, col);
        }
}

bool matvec_fits(const step *s) {
    return s->product.out.rows <= MATVEC_ROWS && s->product.x.values.cols <= MAX_STRIP_DEPTH;
}

// Each thread prepares the rows for itself, which spares a barrier.
void matvec_with(method_choice *choose_method, const step *s, const workspace *space) {
    const matrix *out = &s->product.out;
    strip_product job = start_product(choose_method, &s->product);
    job.own = (product_space *)space->own;
    job.prepared = (uint8_t *)job.own->prepared;
    for (int row = 0; row < out->rows; row++)
        prepare(&job, row);
#pragma omp for schedule(guided)
    for (int first = 0; first < out->cols; first += STRIP)
        make_strip(&job, 0, out->rows, first);
}

void run_matvec(const step *s, const workspace *space) {
    matvec_with(float_method, s, space);
}

int64_t product_floats_with(method_choice *choose_method, const step *s) {
    return divide_up(s->product.out.rows * start_product(choose_method, &s->product).row_bytes,
                     sizeof(float));
}

void product_with(method_choice *choose_method, const step *s, const workspace *space) {
    const matrix *out = &s->product.out;
    strip_product job = start_product(choose_method, &s->product);
    job.own = (product_space *)space->own;
    job.prepared = (uint8_t *)space->shared;
#pragma omp for schedule(static)
    for (int row = 0; row < out->rows; row++)
        prepare(&job, row);

    int most_rows = (int)MIN(MAX_STRIP_ROWS, MAX(FEWEST_BLOCK_ROWS, BLOCK_BYTES / job.row_bytes));
    int grains = parts_needed(out->rows, ROW_GRAIN),
        blocks = parts_needed(grains, most_rows / ROW_GRAIN);
    int strips = parts_needed(out->cols, STRIP);
#pragma omp for schedule(guided)
    for (int i = 0; i < blocks * strips; i++) {
        int first_row = start_of_part(grains, blocks, i / strips) * ROW_GRAIN;
        int end = MIN(out->rows, start_of_part(grains, blocks, i / strips + 1) * ROW_GRAIN);
        if (!is_stopping(space))
            make_strip(&job, first_row, end - first_row, i % strips * STRIP);
    }
}
