// Products of a few rows. Each thread prepares the rows for itself, which spares a barrier.
#include "device/cpu/kernels/blocked.h"
#include "device/cpu/kernels/strips.h"

typedef struct {
    float room[STRIP_ROOM];
    float sums[2][MATVEC_ROWS][STRIP];
    float prepared[MATVEC_ROWS * MAX_STRIP_DEPTH];
} matvec_space;

_Static_assert(sizeof(matvec_space) <= sizeof(float[OWN_FLOATS]), "it fits the workspace");

bool matvec_fits(const step *s) {
    return s->product.out.rows <= MATVEC_ROWS && s->product.x.values.cols <= MAX_STRIP_DEPTH;
}

void matvec_with(method_choice *choose_method, const step *s, const workspace *space) {
    const product_step *p = &s->product;
    const matrix *x = &p->x.values, *w = &p->w.values;
    matvec_space *own = (matvec_space *)space->own;
    const strip_method *method = choose_method(w->type);
    const uint8_t *rows[MATVEC_ROWS];
    for (int row = 0; row < x->rows; row++) {
        uint8_t *prepared = (uint8_t *)own->prepared + row * prepared_bytes(method, x->cols);
        prepare_row(method, w->type, x, row, &p->x_norm, prepared);
        rows[row] = prepared;
    }

    bool is_pair = p->up.values.rows;
#pragma omp for schedule(guided)
    for (int first = 0; first < w->rows; first += STRIP) {
        strip work = {.rows = rows, .row_count = x->rows, .sums = own->sums[0], .room = own->room};
        const uint8_t *following = stored_row(w, first + STRIP < w->rows ? first + STRIP : first);
        work.next = is_pair ? stored_row(&p->up.values, first) : following;
        multiply_scaled(method, &work, &p->w, first);
        if (is_pair) {
            work.next = following;
            work.sums = own->sums[1];
            multiply_scaled(method, &work, &p->up, first);
        }
        for (int row = 0; row < x->rows; row++)
            for (int i = 0; i < work.outputs; i += LANES) {
                float scale = scale_of(&p->x, row);
                vec y = load(own->sums[0][row] + i) * scale;
                finish_vector(p, is_pair ? silu(y) * (load(own->sums[1][row] + i) * scale) : y, row,
                              first + i);
            }
    }
}

void run_matvec(const step *s, const workspace *space) {
    matvec_with(float_method, s, space);
}
