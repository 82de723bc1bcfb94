// Mixtures of experts. A few rows take two matrix-vector products. Many rows are sorted by expert
// and multiplied in tiles.
#include "device/cuda/launch_tokens.h"

static int pair_count(const experts_step *e) {
    return e->x.rows * e->chosen;
}

// The scratch is handed out from its start.
static address take(address *next, int64_t bytes) {
    address taken = *next;
    *next += (address)round_up(bytes, 256);
    return taken;
}

static matrix take_matrix(address *next, value_type type, int rows, int64_t cols) {
    int64_t stride = type_bytes(type, round_up(cols, MATRIX_PAD));
    return (matrix){take(next, rows * stride), stride, rows, (int)cols, type};
}

static mixture mixture_of(const experts_step *e, matvec_job job) {
    int pitch = job == EXPERTS_UP ? e->pitch : e->out.cols;
    return (mixture){e->logits, e->shared, e->shared_logit, e->chosen, pitch, e->limit};
}

static product_step half_of(const experts_step *e, matvec_job job, matrix hidden) {
    if (job == EXPERTS_UP)
        return (product_step){.x.values = e->x,
                              .x_norm = e->x_norm,
                              .w = e->gate,
                              .up = e->up,
                              .bias = e->gate_bias,
                              .up_bias = e->up_bias,
                              .out = hidden};
    return (product_step){.x.values = hidden,
                          .w = e->down,
                          .bias = e->down_bias,
                          .residual = e->residual,
                          .out = e->out};
}

// A few rows

// Each pair reads its expert's weights anew, which is quicker than sorting while few share one.
bool has_few_pairs(const abilities *a, const step *s) {
    (void)a;
    return s->experts.x.rows <= 2 || 2 * pair_count(&s->experts) <= s->experts.logits.cols;
}

int64_t few_experts_scratch(const abilities *a, const step *s) {
    (void)a;
    return pair_count(&s->experts) * type_bytes(TYPE_F32, s->experts.hidden);
}

void launch_few_experts(launches *list, const step *s) {
    const experts_step *e = &s->experts;
    address next = s->scratch.at;
    matrix hidden = take_matrix(&next, TYPE_F32, pair_count(e), e->hidden);
    for (matvec_job job = EXPERTS_UP; job <= EXPERTS_DOWN; job++) {
        matvec_parameters p = {job, .mix = mixture_of(e, job), .product = half_of(e, job, hidden)};
        launch_staged_matvec(list, p, e->x.rows);
    }
}

// Many rows

typedef struct {
    tile_parameters up, down;
    address end;
} tile_passes;

static tile_passes lay_out_tiles(const experts_step *e, address next) {
    int pairs = pair_count(e), used = MIN(pairs, e->logits.cols);
    tile_parameters up = {EXPERTS_UP, .mix = mixture_of(e, EXPERTS_UP)};
    up.tile_tokens = (int)MIN(TILE_TOKENS, round_up(e->x.rows, GROUP_TOKENS));
    // Each expert that has pairs may leave one tile part empty.
    up.tile_count = used + (pairs - used) / up.tile_tokens;
    up.choices = take(&next, pairs * (int64_t)sizeof(choice));
    up.sorted = take(&next, pairs * (int64_t)sizeof(sorted_pair));
    up.tiles = take(&next, up.tile_count * (int64_t)sizeof(expert_tile));
    up.scales = take(&next, type_bytes(TYPE_F32, pairs));

    tile_parameters down = up;
    down.job = EXPERTS_DOWN;
    down.mix = mixture_of(e, EXPERTS_DOWN);
    down.operand = take_matrix(&next, TYPE_F16, pairs, round_up(e->hidden, SLAB_VALUES));
    // The products of down take the place of what the first half used.
    address end = next;
    down.products = take_matrix(&end, TYPE_F16, pairs, e->out.cols);
    up.operand = take_matrix(&next, TYPE_F16, e->x.rows, round_up(e->x.cols, SLAB_VALUES));
    matrix hidden = take_matrix(&next, TYPE_F32, pairs, e->hidden);
    up.product = half_of(e, EXPERTS_UP, hidden);
    down.product = half_of(e, EXPERTS_DOWN, hidden);
    return (tile_passes){up, down, MAX(end, next)};
}

int64_t expert_tiles_scratch(const abilities *a, const step *s) {
    (void)a;
    return (int64_t)lay_out_tiles(&s->experts, 0).end;
}

static void launch_operand(launches *list, const tile_parameters *p) {
    launch_shape shape = {"experts_passes",
                          {p->operand.rows},
                          threads_for_items(p->operand.cols / 8, PASS_THREADS),
                          .shared_bytes = ROUTING_BYTES};
    LAUNCH(list, shape, *p, "experts_operand");
}

static void launch_products(launches *list, tile_parameters p) {
    p.staged = staging_of(p.product.w.values);
    int weight_rows = p.product.out.cols * (p.job == EXPERTS_UP ? 2 : 1);
    int x_bytes = 2 * p.tile_tokens * SLAB_BYTES, warp_bytes = 2 * WARP_ROWS * p.staged.slot_bytes;
    int warps = (int)MIN(TILE_WARPS, divide_up(weight_rows, WARP_ROWS));
    while (warps > 1 && x_bytes + warps * warp_bytes > list->abilities->shared_bytes)
        warps /= 2;
    launch_shape shape = {"experts",
                          {divide_up(weight_rows, (int64_t)warps * WARP_ROWS), p.tile_count},
                          32 * warps,
                          .shared_bytes = x_bytes + warps * warp_bytes};
    LAUNCH(list, shape, p, "experts_%s", block_kernel_suffix(p.product.w.values.type));
}

void launch_expert_tiles(launches *list, const step *s) {
    const matrix *out = &s->experts.out;
    tile_passes passes = lay_out_tiles(&s->experts, s->scratch.at);
    launch_shape sort = {
        "experts_passes", {1}, MAX_EXPERTS, .shared_bytes = (MAX_EXPERTS + 64) * sizeof(int)};
    int64_t octets = divide_up(out->cols, 8), across = divide_up(octets, PASS_THREADS);
    launch_shape combine = {"experts_passes",
                            {out->rows, across},
                            .threads = threads_for_items(divide_up(octets, across), PASS_THREADS)};

    launch_operand(list, &passes.up);
    LAUNCH(list, sort, passes.up, "experts_sort");
    launch_products(list, passes.up);
    launch_operand(list, &passes.down);
    launch_products(list, passes.down);
    LAUNCH(list, combine, passes.down, "experts_combine");
}
