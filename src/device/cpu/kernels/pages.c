#include "device/cpu/kernels/pages.h"

#include "base/float16.h"

static void prepare_head(const cached_attention_step *a, int row, const float *from, const norm *n,
                         float *to) {
    apply_norm(n, from, a->head_size, to);
    int pairs = a->angles.rows ? a->angles.cols / 2 : 0;
    if (a->turns_pairs)
        rotate(to, to + 1, 2, row_at(&a->angles, row), pairs);
    else
        rotate(to, to + pairs, 1, row_at(&a->angles, row), pairs);
}

void prepare_query(const cached_attention_step *a, int row, int head, float *to) {
    prepare_head(a, row, row_at(&a->q, row) + head * a->head_size * (a->is_gated ? 2 : 1),
                 &a->q_norm, to);
    for (int i = 0; i < a->head_size; i += LANES)
        store(to + i, load(to + i) * a->scale);
}

static void store_cached(cached_rows to, const float *values, int size) {
    for (int i = 0; !to.scales && i < size; i += LANES)
        store_f16(to.numbers + i * sizeof(uint16_t), load(values + i));
    for (int run = 0; to.scales && run < size / BYTE_RUN; run++) {
        int sums[2];
        uint16_t scale =
            to_f16(round_to_bytes(values + run * BYTE_RUN, to.numbers + run * BYTE_RUN, sums));
        memcpy(to.scales + run * sizeof scale, &scale, sizeof scale);
    }
}

void store_token(const cached_attention_step *a, int row, int key_head) {
    const token_place *place = place_at(&a->places, row);
    int size = a->head_size;
    float key[MAX_CACHED_HEAD_SIZE] = {0};
    prepare_head(a, row, row_at(&a->k, row) + key_head * size, &a->k_norm, key);
    store_cached(cached_rows_at(a, place, KEYS, key_head, place->position), key, size);
    store_cached(cached_rows_at(a, place, VALUES, key_head, place->position),
                 row_at(&a->v, row) + key_head * size, size);
}

void store_head(const cached_attention_step *a, int row, int head, const float *sums, float top,
                float total) {
    int size = a->head_size;
    if (a->sinks.rows)
        total += expf(row_at(&a->sinks, 0)[head] - top);
    float factor = 1 / total;
    for (int i = 0; i < size; i += LANES) {
        vec y = load(sums + i) * factor;
        if (a->is_gated)
            y *= sigmoid(load(row_at(&a->q, row) + (2 * head + 1) * size + i));
        store(row_at(&a->out, row) + head * size + i, y);
    }
}
