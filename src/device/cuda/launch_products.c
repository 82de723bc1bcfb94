// Products and convolutions on any card, and the steps that prepare their operands.
#include "device/cuda/launch_products.h"

window window_of_step(const step *s) {
    int rows = s->product.out.rows;
    return s->op == OP_CONVOLUTION ? s->product.window
                                   : (window){.height = 1,
                                              .width = rows,
                                              .size = 1,
                                              .stride = 1,
                                              .grid_height = 1,
                                              .grid_width = rows,
                                              .out_step = 1};
}

static matrix serving_all_rows(matrix m) {
    m.stride = m.rows > 1 ? m.stride : 0;
    return m;
}

product_parameters product_parameters_of(const step *s) {
    product_parameters made = {.step = s->product};
    product_step *p = &made.step;
    p->window = window_of_step(s);
    if (p->gate.rows == 1 && p->gate.type == TYPE_F32 && !p->activation && !p->up.values.rows &&
        !p->term.x.values.rows) {
        made.early_gate = p->gate;
        p->gate = (matrix){0};
    }
    p->gate = serving_all_rows(p->gate);
    p->residual = serving_all_rows(p->residual);
    return made;
}

const char *operand_name(value_type type) {
    return type == TYPE_I8 ? "i8" : type == TYPE_F8_E4M3 ? "fp8" : "bf16";
}

static product_parameters in_tiles(const step *s, tile_size tile) {
    product_parameters p = product_parameters_of(s);
    const window *v = &p.step.window;
    p.tiles_down = (int)divide_up((int64_t)v->grid_height * v->grid_width, tile.rows);
    p.tiles_across = (int)divide_up(weight_rows(s), tile.cols);
    return p;
}

static void launch_tiles(launches *list, const step *s, const char *kind, tile_size tile) {
    product_parameters p = in_tiles(s, tile);
    launch_shape shape = {"product",
                          {(int64_t)p.tiles_down * p.tiles_across},
                          MMA_THREADS(tile.cols),
                          .shared_bytes = MMA_THREADS(tile.cols) * MMA_SHARED_BYTES_A_THREAD};
    LAUNCH(list, shape, p, "%s_%s_%dx%d", kind, operand_name(s->kernel->operand), tile.rows,
           tile.cols);
}

static const tile_size SMALL = {64, 64}, LARGE = {128, 128};

void launch_plain_product(launches *list, const step *s) {
    launch_tiles(list, s, "plain", SMALL);
}

void launch_mma_product(launches *list, const step *s) {
    tile_size tile = {row_of(s)->down, row_of(s)->across};
    product_parameters p = in_tiles(s, LARGE);
    bool fills_card = (int64_t)p.tiles_down * p.tiles_across >= list->abilities->multiprocessors;
    if (!tile.rows)
        tile = fills_card && MIN(weight_rows(s), s->product.out.rows) > SMALL.cols ? LARGE : SMALL;
    launch_tiles(list, s, "mma", tile);
}

void launch_quantise(launches *list, const step *s) {
    const unary_step *u = &s->unary;
    int threads = (int)round_up(u->out.cols / QUANTISED_BY_THREAD, 32);
    launch_shape shape = {"operands", {u->out.rows}, threads, .shared_bytes = 32 * sizeof(float)};
    LAUNCH(list, shape, *u, "quantise_%s_%s", u->in.values.type == TYPE_BF16 ? "bf16" : "any",
           operand_name(u->out.type));
}

void launch_filter(launches *list, const step *s) {
    int taps = s->filter.size * s->filter.size;
    filter_parameters p = {s->filter, 16 * MAX(FILTER_THREADS / taps, 1)};
    int64_t runs = divide_up(s->filter.in.values.cols / taps, p.run);
    launch_shape shape = {"operands",
                          {s->filter.out.rows, runs},
                          FILTER_THREADS,
                          .shared_bytes = p.run * taps * (int)sizeof(float)};
    LAUNCH(list, shape, p, "filter");
}
