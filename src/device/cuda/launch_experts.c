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
    return s->experts.x.rows <= 2 || pair_count(&s->experts) <= s->experts.logits.cols;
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

static tile_passes lay_out_tiles(const experts_step *e, int tile_tokens, address next) {
    int pairs = pair_count(e), used = MIN(pairs, e->logits.cols);
    tile_parameters up = {EXPERTS_UP, .tile_tokens = tile_tokens, .mix = mixture_of(e, EXPERTS_UP)};
    // Each expert that has pairs may leave one tile part empty.
    up.tile_count = used + (pairs - used) / tile_tokens + 1;
    up.choices = take(&next, pairs * (int64_t)sizeof(choice));
    up.sorted = take(&next, pairs * (int64_t)sizeof(sorted_pair));
    up.tiles = take(&next, up.tile_count * (int64_t)sizeof(expert_tile));
    up.used_tiles = take(&next, sizeof(int));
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
    up.staged = staging_of(e->gate.values);
    down.staged = staging_of(e->down.values);
    return (tile_passes){up, down, MAX(end, next)};
}

// For the smallest tiles, of which there are most.
int64_t expert_tiles_scratch(const abilities *a, const step *s) {
    (void)a;
    return (int64_t)lay_out_tiles(&s->experts, FRAGMENT_TOKENS, 0).end;
}

static void launch_operand(launches *list, const tile_parameters *p) {
    launch_shape shape = {"experts_passes",
                          {p->operand.rows},
                          threads_for_items(p->operand.cols / 8, PASS_THREADS),
                          .shared_bytes = ROUTING_BYTES};
    LAUNCH(list, shape, *p, "experts_operand");
}

static void launch_passes(launches *list, const step *s, int tile_tokens,
                          void (*launch_products)(launches *list, tile_parameters p)) {
    const matrix *out = &s->experts.out;
    tile_passes passes = lay_out_tiles(&s->experts, tile_tokens, s->scratch.at);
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

static int weight_rows_of(const tile_parameters *p) {
    return p->product.out.cols * (p->job == EXPERTS_UP ? 2 : 1);
}

static bool has_common_types(const experts_step *e) {
    return has_own_kernels(e->gate.values.type) && has_own_kernels(e->down.values.type);
}

static int tokens_of_expert(const experts_step *e) {
    return pair_count(e) / e->logits.cols;
}

// Tiles for mma.sync

static void launch_mma_products(launches *list, tile_parameters p) {
    p.weights_at = 2 * p.tile_tokens * SLAB_BYTES;
    int warp_bytes = WEIGHT_STAGES * WARP_ROWS * p.staged.slot_bytes;
    int warps = (int)MIN(TILE_WARPS, divide_up(weight_rows_of(&p), WARP_ROWS));
    while (warps > 1 && p.weights_at + warps * warp_bytes > list->abilities->shared_bytes)
        warps /= 2;
    launch_shape shape = {"experts",
                          {divide_up(weight_rows_of(&p), (int64_t)warps * WARP_ROWS), p.tile_count},
                          32 * warps,
                          .shared_bytes = p.weights_at + warps * warp_bytes};
    LAUNCH(list, shape, p, "experts_%s", block_kernel_suffix(p.product.w.values.type));
}

void launch_expert_tiles(launches *list, const step *s) {
    launch_passes(list, s, (int)MIN(TILE_TOKENS, round_up(s->experts.x.rows, GROUP_TOKENS)),
                  launch_mma_products);
}

// Thin tiles

typedef struct {
    int warps, sums_bytes, slot_bytes, bytes;
} thin_block;

// A slot has a whole row, and the next starts in other banks.
static thin_block thin_block_for(matrix w) {
    thin_block b = {.warps = (int)divide_up(w.cols, CHUNK_VALUES)};
    b.sums_bytes = 2 * b.warps * FRAGMENT_ROWS * FRAGMENT_TOKENS * (int)sizeof(float);
    b.slot_bytes = (int)round_up(staging_of(w).row_bytes, 32) + 16;
    b.bytes = b.sums_bytes + THIN_STAGES * FRAGMENT_ROWS * b.slot_bytes;
    return b;
}

static int thin_blocks_together(const abilities *a, thin_block b) {
    enum { RESERVED_BYTES = 1024, MOST = 16 };
    int fitting = (a->shared_bytes + RESERVED_BYTES) / (b.bytes + RESERVED_BYTES);
    return MIN(MIN(fitting, MOST), THIN_WARPS / b.warps);
}

bool suits_thin_tiles(const abilities *a, const step *s) {
    const experts_step *e = &s->experts;
    return e->x.rows > 2 && tokens_of_expert(e) <= FRAGMENT_TOKENS && has_common_types(e) &&
           e->gate.values.stride == e->up.values.stride &&
           thin_blocks_together(a, thin_block_for(e->gate.values)) &&
           thin_blocks_together(a, thin_block_for(e->down.values));
}

static void launch_thin_products(launches *list, tile_parameters p) {
    const abilities *a = list->abilities;
    const matrix w = p.product.w.values;
    thin_block b = thin_block_for(w);
    p.groups = weight_rows_of(&p) / FRAGMENT_ROWS;
    p.weights_at = b.sums_bytes;
    p.staged.slot_bytes = b.slot_bytes;
    p.fragment_stride = (uint32_t)w.stride * FRAGMENT_ROWS / (p.job == EXPERTS_UP ? 2 : 1);
    p.has_scales = p.product.w.scale.rows || p.product.up.scale.rows;
    p.has_constant_weights = is_constant(list, w);
    launch_shape shape = {"experts_thin",
                          {(int64_t)thin_blocks_together(a, b) * a->multiprocessors},
                          32 * b.warps,
                          .shared_bytes = b.bytes};
    LAUNCH(list, shape, p, "thin_experts_%s", block_kernel_suffix(w.type));
}

void launch_thin_tiles(launches *list, const step *s) {
    launch_passes(list, s, FRAGMENT_TOKENS, launch_thin_products);
}

// Wide tiles, for wgmma

// With fewer tokens the time goes to decoding, and mma.sync has twice the warps for that.
bool suits_wide_tiles(const abilities *a, const step *s) {
    enum { FEWEST_TOKENS = 48 };
    (void)a;
    return tokens_of_expert(&s->experts) >= FEWEST_TOKENS && has_common_types(&s->experts);
}

static int wide_tile_bytes(int tokens, matrix w) {
    return GATHERED_PARTS * tokens * PART_BYTES +
           WEIGHT_STAGES * TILE_WARPS * WARP_ROWS * staging_of(w).slot_bytes +
           (int)sizeof(tile_notes);
}

static void launch_wide_products(launches *list, tile_parameters p) {
    const matrix w = p.product.w.values;
    p.groups = (int)divide_up(weight_rows_of(&p), (int64_t)TILE_WARPS * WARP_ROWS);
    p.weights_at = GATHERED_PARTS * p.tile_tokens * PART_BYTES;
    launch_shape shape = {"experts_hopper",
                          {MIN((int64_t)p.tile_count * p.groups, list->abilities->multiprocessors)},
                          WIDE_TILE_THREADS,
                          .shared_bytes = wide_tile_bytes(p.tile_tokens, w)};
    p.notes_at = shape.shared_bytes - (int)sizeof(tile_notes);
    LAUNCH(list, shape, p, "wide_experts_%s", block_kernel_suffix(w.type));
}

void launch_wide_tiles(launches *list, const step *s) {
    const experts_step *e = &s->experts;
    int tokens = WIDE_TILE_TOKENS;
    while (MAX(wide_tile_bytes(tokens, e->gate.values), wide_tile_bytes(tokens, e->down.values)) >
           list->abilities->shared_bytes)
        tokens -= WIDTH_STEP;
    launch_passes(list, s, tokens, launch_wide_products);
}
