// Tiles and tensor maps for the products and convolutions of product_hopper.cu.
#include <math.h>

#include "device/cuda/launch_products.h"

enum { STEP_BYTES = 128, OUTSIDE = 1 << 30 };

// Those that product_hopper.cu has, and the time of a sum in each, with operands of 8 bits and
// of 16. A small tile loads more for each sum, which costs time and power.
static const struct {
    tile_size size;
    double slowness[2]; // 0 where there is no such kernel
} TILES[] = {
    {{128, 320}, {0, 0.97}}, {{128, 288}, {0.99, 0.98}}, {{128, 256}, {1, 1}},
    {{256, 128}, {0, 1.04}}, {{128, 192}, {1.04, 1.12}}, {{128, 128}, {1.2, 1.25}},
    {{128, 64}, {0, 1.8}},
};

static bool is_gated(const step *s) {
    return s->product.up.values.rows > 0;
}

// A pair needs as many chunks of `up` as of w.
bool takes_wgmma_tile(const step *s, tile_size tile) {
    return !is_gated(s) || tile.cols % (2 * CHUNK_COLS) == 0;
}

static int tiles_to_a_line(const step *s, tile_size tile) {
    return (int)divide_up(window_of_step(s).grid_width,
                          s->op == OP_PRODUCT ? tile.rows : STRIP_ROWS);
}

static int tiles_down(const step *s, tile_size tile) {
    int lines = (int)divide_up(window_of_step(s).grid_height, tile.rows / STRIP_ROWS);
    return lines * tiles_to_a_line(s, tile);
}

static int tiles_across(const step *s, tile_size tile) {
    return (int)divide_up(weight_rows(s), tile.cols);
}

static int64_t clusters_wanted(const step *s, tile_size tile) {
    return divide_up((int64_t)tiles_down(s, tile) * tiles_across(s, tile), WGMMA_CLUSTER);
}

static int clusters_at_once(const abilities *a) {
    return a->multiprocessors / WGMMA_CLUSTER;
}

// The last round of tiles takes as long as any, however few it has.
static tile_size best_tile(const abilities *a, const step *s) {
    tile_size best = {0};
    double least = INFINITY;
    for (size_t i = 0; i < COUNT(TILES); i++) {
        tile_size tile = TILES[i].size;
        int64_t rounds = divide_up(clusters_wanted(s, tile), clusters_at_once(a));
        double time =
            (double)(rounds * tile.rows * tile.cols) * TILES[i].slowness[!s->kernel->is_8_bit];
        if (time > 0 && time < least && takes_wgmma_tile(s, tile)) {
            least = time;
            best = tile;
        }
    }
    return best;
}

// `height` lines of `width` rows of `m`.
typedef struct {
    matrix m;
    int width, height;
    int64_t line_stride;
} image;

static image as_one_line(matrix m) {
    return (image){m, m.rows, 1, m.rows * m.stride};
}

static image input_image(matrix m, const window *v) {
    return (image){m, v->width, v->height, v->width * m.stride};
}

// The pixels that the window writes, with their padding columns.
static image output_image(matrix m, const window *v) {
    int64_t line = m.stride * v->grid_width * v->out_step;
    m.at += (address)(v->out_top * line + v->out_left * m.stride);
    m.stride *= v->out_step;
    m.cols = (int)round_up(m.cols, MATRIX_PAD);
    return (image){m, v->grid_width, v->grid_height, line * v->out_step};
}

typedef struct {
    int cols, width, height;
    bool is_swizzled;
} box;

static tensor_map map_image(launches *list, image i, box b) {
    int bytes = (int)type_bytes(i.m.type, 1);
    return map_tensor(list, &(tensor_layout){.at = i.m.at,
                                             .element_bytes = bytes,
                                             .rank = 3,
                                             .sizes = {i.m.cols, i.width, i.height},
                                             .strides = {0, i.m.stride, i.line_stride},
                                             .box = {b.cols, b.width, b.height},
                                             .swizzle_bytes = b.is_swizzled ? b.cols * bytes : 0});
}

// `halves` are the weights for each half of a tile's columns. One of them may be absent.
static wgmma_summand summand_of(launches *list, const step *s, tile_size tile, matrix x,
                                const matrix halves[2]) {
    window v = window_of_step(s);
    wgmma_summand made = {.taps = v.size * v.size,
                          .tap_pitch = (int)round_up(x.cols, MATRIX_PAD),
                          .depth = x.cols,
                          .step_cols = STEP_BYTES / (int)type_bytes(x.type, 1)};
    made.steps = made.taps * (int)divide_up(x.cols, made.step_cols);
    int width = s->op == OP_PRODUCT ? tile.rows / 2 : STRIP_ROWS;
    made.x = map_image(list, input_image(x, &v),
                       (box){made.step_cols, width, tile.rows / 2 / width, true});
    for (int i = 0; i < 2; i++) {
        matrix w = halves[halves[i].rows ? i : !i];
        made.w[i] = map_image(list, as_one_line(w), (box){made.step_cols, tile.cols / 2, 1, true});
        made.w_offsets[i] = !halves[i].rows ? OUTSIDE : is_gated(s) ? 0 : i * tile.cols / 2;
    }
    return made;
}

static void set_summands(launches *list, const step *s, tile_size tile, wgmma_summand made[3]) {
    const product_step *p = &s->product;
    const matrix none = {0}, w = p->w.values, term = p->term.w.values;
    made[0] = summand_of(list, s, tile, p->x.values, (matrix[]){w, is_gated(s) ? p->up.values : w});
    if (term.rows)
        made[1] = summand_of(list, s, tile, p->term.x.values,
                             (matrix[]){term, is_gated(s) ? none : term});
    if (p->up_term.w.values.rows)
        made[2] =
            summand_of(list, s, tile, p->up_term.x.values, (matrix[]){none, p->up_term.w.values});
}

static bool is_usual(const product_step *p) {
    if (p->gate.rows || (p->term.x.values.rows && !p->term.w.values.rows) ||
        p->out.type == TYPE_F16)
        return false;
    if (p->up.values.rows)
        return p->activation == ACTIVATION_SILU && p->out.type == TYPE_BF16 && !p->residual.rows;
    return !p->activation && (!p->residual.rows ||
                              (p->residual.type == p->out.type && p->out.cols % CHUNK_COLS == 0));
}

void launch_wgmma_product(launches *list, const step *s) {
    tile_size tile = {row_of(s)->down, row_of(s)->across};
    if (!tile.rows)
        tile = best_tile(list->abilities, s);
    wgmma_parameters made = {.product = product_parameters_of(s),
                             .strip_right = s->op == OP_PRODUCT ? STRIP_ROWS : 0,
                             .strip_down = s->op != OP_PRODUCT,
                             .tiles_to_a_line = tiles_to_a_line(s, tile)};
    made.product.tiles_down = tiles_down(s, tile);
    made.product.tiles_across = tiles_across(s, tile);
    const product_step *p = &made.product.step;
    made.has_factors = p->x.scale.rows || p->w.scale.rows || p->up.scale.rows || p->bias.rows ||
                       p->up_bias.rows || made.product.early_gate.rows;
    made.is_usual = is_usual(p);
    // Weights pass through the cache once for each band, whose rows of x should stay there.
    if (weight_rows(s) * p->w.values.stride > list->abilities->cache_bytes / 4)
        made.w_stay = STAY_BRIEF;
    made.prefetches_residual = p->residual.rows > 1;
    set_summands(list, s, tile, made.summands);
    made.out =
        map_image(list, output_image(p->out, &p->window), (box){CHUNK_COLS, STRIP_ROWS, 1, true});
    if (made.prefetches_residual)
        made.residual = map_image(list, output_image(p->residual, &p->window),
                                  (box){tile.cols / 2, STRIP_ROWS, 1, false});

    int64_t clusters = MIN(clusters_wanted(s, tile), clusters_at_once(list->abilities));
    launch_shape shape = {"product_hopper",
                          {clusters * WGMMA_CLUSTER},
                          WGMMA_THREADS,
                          WGMMA_SHARED_BYTES,
                          WGMMA_CLUSTER};
    LAUNCH(list, shape, made, "wgmma_%s_%dx%d", operand_name(s->kernel->operand), tile.rows,
           tile.cols);
}
