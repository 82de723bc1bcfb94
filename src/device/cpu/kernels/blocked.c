#include "device/cpu/kernels/blocked.h"

#include <omp.h>

// A panel's chunk stays in the first cache while a block's rows and sums stay in the second.
enum {
    CHUNK = WHOLE_BLOCKS,
    ROW_STRIDE = CHUNK + 16, // keeps a tile's rows in different cache sets
    BLOCK_ROWS = 96,
    SLAB_LANES = 528,
    SLAB_FLOATS = 6 << 20,
};

_Static_assert(BLOCK_ROWS *(ROW_STRIDE + SLAB_LANES) <= OWN_FLOATS, "a block fits the workspace");

// Chunk after chunk, and in each its panels in order, which is the order of use.
typedef struct {
    float *packed;
    int first, lanes; // a whole number of vectors
    int depth;
    int panel_count;
    panel panels[SLAB_LANES / PANEL_LANES];
} slab;

static int widest_slab(const matrix *packed) {
    int panels = MAX(1, MIN(SLAB_LANES, SLAB_FLOATS / packed->cols) / PANEL_LANES);
    return MIN(panels * PANEL_LANES, (int)round_up(packed->rows, LANES));
}

int64_t slab_floats(const matrix *packed) {
    return (int64_t)widest_slab(packed) * packed->cols;
}

static float *panel_chunk(const slab *s, panel p, int k) {
    return s->packed + (int64_t)k * s->lanes + p.first * MIN(CHUNK, s->depth - k);
}

static void pack_slab(const slab *s, const scaled_matrix *from) {
    int chunks = parts_needed(s->depth, CHUNK);
#pragma omp for schedule(static)
    for (int i = 0; i < s->panel_count * chunks; i++) {
        panel p = s->panels[i / chunks];
        int k = i % chunks * CHUNK;
        pack_panel(panel_chunk(s, p, k), p.width, from, 1, s->first + p.first, k,
                   MIN(CHUNK, s->depth - k));
    }
}

typedef struct {
    int first, rows; // of each source
    float *made;     // [BLOCK_ROWS][ROW_STRIDE]
    float *sums;     // for each panel, [BLOCK_ROWS][width]
} block;

static int first_slot(int source) {
    return source * BLOCK_ROWS / 2;
}

static void make_tile(const blocked_product *job, const block *b, int source, int row, int k,
                      int depth, float *to) {
    for (int r = row; r < row + TILE_ROWS; r++, to += ROW_STRIDE) {
        if (r < b->rows)
            job->make_row(job->step, source, b->first + r, k, depth, to);
        else
            copy_padded(to, NULL, 0, depth);
    }
}

// Kept out of line so that the compiler has every register for it.
__attribute__((noinline)) static void multiply_rows(float *sums, const float *packed, int width,
                                                    const float *rows, int depth, bool is_first) {
    multiply_tile(sums, packed, width, (tile_rows){rows, ROW_STRIDE, 1}, depth, is_first);
}

// Between tiles it asks, a little at a time, for the next panel and the next chunk of its rows.
static void multiply_panel(const blocked_product *job, const slab *s, const block *b, int index,
                           int k) {
    panel p = s->panels[index];
    int depth = MIN(CHUNK, s->depth - k), next_depth = MIN(CHUNK, s->depth - k - depth);
    const float *packed = panel_chunk(s, p, k);
    uintptr_t ahead = (uintptr_t)(packed + depth * p.width);
    int tiles = job->sources * parts_needed(b->rows, TILE_ROWS);
    int64_t ahead_step = round_up(CHUNK * PANEL_LANES * (int)sizeof(float) / tiles, CACHE_LINE);

    for (int source = 0; source < job->sources; source++) {
        int expected = job->expect_row && next_depth > 0 ? index : b->rows;
        for (int row = 0; row < b->rows; row += TILE_ROWS, ahead += ahead_step) {
            int slot = first_slot(source) + row;
            // Rows that serve one panel need not outlive their tile.
            float *rows = b->made + (s->panel_count > 1 ? slot : 0) * ROW_STRIDE;
            if (index == 0)
                make_tile(job, b, source, row, k, depth, rows);
            for (; expected < MIN(row + TILE_ROWS, b->rows); expected += s->panel_count)
                job->expect_row(job->step, source, b->first + expected, k + CHUNK, next_depth);
            prefetch_bytes(ahead, ahead_step);
            float *sums = b->sums + p.first * BLOCK_ROWS + slot * p.width;
            multiply_rows(sums, packed, p.width, rows, depth, k == 0);
        }
    }
}

static void multiply_block(const blocked_product *job, const slab *s, const block *b) {
    for (int source = 0; source < job->sources && job->expect_row; source++)
        for (int row = b->first; row < b->first + b->rows; row++)
            job->expect_row(job->step, source, row, 0, MIN(CHUNK, s->depth));
    for (int k = 0; k < s->depth; k += CHUNK)
        for (int index = 0; index < s->panel_count; index++)
            multiply_panel(job, s, b, index, k);

    for (int index = 0; index < s->panel_count; index++) {
        panel p = s->panels[index];
        float *sums = b->sums + p.first * BLOCK_ROWS;
        block_sums done = {
            {sums, sums + first_slot(1) * p.width}, b->first, b->rows, s->first + p.first, p.width};
        job->finish(job->step, &done);
    }
}

static void multiply_slab(const blocked_product *job, const slab *s, const workspace *space) {
    float *own = space->own;
    int vectors = parts_needed(job->rows, LANES);
    int blocks = parts_needed(vectors, BLOCK_ROWS / job->sources / LANES);
    blocks = MIN(vectors, (int)round_up(blocks, omp_get_num_threads()));
#pragma omp for schedule(dynamic)
    for (int i = 0; i < blocks; i++) {
        int first = start_of_part(vectors, blocks, i) * LANES;
        int last = MIN(start_of_part(vectors, blocks, i + 1) * LANES, job->rows);
        if (!is_stopping(space))
            multiply_block(job, s,
                           &(block){first, last - first, own, own + BLOCK_ROWS * ROW_STRIDE});
    }
}

void multiply_blocked(const blocked_product *job, const workspace *space) {
    const matrix *packed = &job->packed->values;
    int vectors = parts_needed(packed->rows, LANES);
    int slabs = parts_needed(packed->rows, widest_slab(packed));
    for (int i = 0; i < slabs; i++) {
        slab s = {.packed = space->shared, .depth = packed->cols};
        s.first = start_of_part(vectors, slabs, i) * LANES;
        s.lanes = start_of_part(vectors, slabs, i + 1) * LANES - s.first;
        s.panel_count = panel_count(s.lanes);
        for (int index = 0; index < s.panel_count; index++)
            s.panels[index] = panel_at(s.lanes, index);
        pack_slab(&s, job->packed);
        multiply_slab(job, &s, space);
    }
}
