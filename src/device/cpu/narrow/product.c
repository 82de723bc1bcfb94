// The cache blocking of narrow products and convolutions.
//
// The threads narrow and pack a slab of one operand together. Each then takes blocks of the other
// operand's rows, narrows them whole, and takes them past the slab a group of panels at a time. A
// slab is far wider than in f32, since narrowing a row can cost as much as hundreds of lanes do.
#include <omp.h>

#include "device/cpu/narrow/narrow.h"

enum {
    SLAB_WORDS = 12 << 20,
    FEWEST_SLOTS = 32,
    SUM_WORDS = BLOCK_SLOTS * GROUP_PANELS * NARROW_LANES,
    NOTE_WORDS = sizeof(row_note) / sizeof(word),
    TILE_WORDS = OWN_FLOATS - SUM_WORDS - MAX_NARROW_DEPTH - LANES - BLOCK_SLOTS * NOTE_WORDS,
};

typedef struct {
    word sums[SUM_WORDS]; // for each panel of a group, [BLOCK_SLOTS][width]
    float scratch[MAX_NARROW_DEPTH + LANES];
    row_note notes[BLOCK_SLOTS];
    word tiles[TILE_WORDS];
} narrow_space;

_Static_assert((int)NARROW_LANES <= PANEL_LANES, "terms are added in f32 panels");
_Static_assert(TILE_WORDS >= FEWEST_SLOTS * MAX_NARROW_DEPTH / WORD_VALUES, "a block fits");

typedef struct {
    word *packed; // panel after panel
    row_note *notes;
    int first, lanes; // a whole number of vectors
    int lines, panel_count;
} slab;

// Its slots hold the rows of one source, then those of the other.
typedef struct {
    int first, rows; // of each source
    int tiles;
    int first_panel, panel_count; // that it meets
} block;

static int lines_of(const matrix *packed) {
    return parts_needed(packed->cols, LINE_VALUES);
}

static int widest_slab(const matrix *packed) {
    int vectors = SLAB_WORDS / (lines_of(packed) * LINE_WORDS) / LANES;
    return MIN(vectors, parts_needed(packed->rows, LANES)) * LANES;
}

static int64_t narrow_slab_floats(const matrix *packed) {
    return (int64_t)widest_slab(packed) * (lines_of(packed) * LINE_WORDS + NOTE_WORDS);
}

static word *panel_line(const slab *s, panel p, int line) {
    return s->packed + (p.first * s->lines + line * p.width) * LINE_WORDS;
}

static void pack_vector(const blocked_product *job, const slab *s, panel p, int lane,
                        narrow_space *own) {
    int words = s->lines * LINE_WORDS, stride = words + LINE_WORDS;
    int first = s->first + p.first + lane, rows = MIN(LANES, job->packed->values.rows - first);
    for (int i = 0; i < LANES; i++) {
        wide_row from = {job, PACKED_SOURCE, first + i};
        s->notes[p.first + lane + i] =
            i < rows ? narrow_row(from, own->scratch, own->tiles + i * stride, LINE_WORDS)
                     : (row_note){0};
    }
    word *to = panel_line(s, p, 0) + lane;
    for (int k = 0; k < words; k += LANES) {
        vec square[LANES];
        for (int i = 0; i < LANES; i++)
            square[i] = i < rows ? load(own->tiles + i * stride + k) : splat(0);
        transpose(square);
        for (int i = 0; i < LANES; i++)
            store(to + (k + i) * p.width, square[i]);
    }
}

static void pack_slab(const blocked_product *job, const slab *s, narrow_space *own) {
#pragma omp for schedule(dynamic)
    for (int i = 0; i < s->panel_count * NARROW_VECTORS; i++) {
        panel p = narrow_panel_at(s->lanes, i / NARROW_VECTORS);
        int lane = i % NARROW_VECTORS * LANES;
        if (lane < p.width)
            pack_vector(job, s, p, lane, own);
    }
}

typedef struct {
    int first, count;
} panel_group;

static word *sums_of(narrow_space *own, int index_in_group) {
    return own->sums + index_in_group * BLOCK_SLOTS * NARROW_LANES;
}

// The chunk of a panel that is used after this one.
static const word *next_chunk(const slab *s, panel_group g, int index, int line) {
    if (index + 1 < g.count)
        return panel_line(s, narrow_panel_at(s->lanes, g.first + index + 1), line);
    if (line + CHUNK_LINES < s->lines)
        return panel_line(s, narrow_panel_at(s->lanes, g.first), line + CHUNK_LINES);
    return panel_line(s, narrow_panel_at(s->lanes, (g.first + g.count) % s->panel_count), 0);
}

static void multiply_chunk(const slab *s, const block *b, panel_group g, int index, int line,
                           narrow_space *own) {
    panel p = narrow_panel_at(s->lanes, g.first + index);
    int lines = MIN(CHUNK_LINES, s->lines - line), next_line = (line + lines) % s->lines;
    const word *next_packed = next_chunk(s, g, index, line);
    for (int tile = 0; tile < b->tiles; tile++) {
        const word *rows = own->tiles + tile * s->lines * TILE_LINE;
        multiply_lines(&(narrow_tile){
            .sums = sums_of(own, index) + tile * NARROW_ROWS * p.width,
            .packed = panel_line(s, p, line),
            .rows = rows + line * TILE_LINE,
            .width = p.width,
            .lines = lines,
            .is_first = line == 0,
            .ahead = {part_of_stream(next_packed, lines * NARROW_LANES * CACHE_LINE, b->tiles, tile,
                                     lines),
                      part_of_stream(rows + next_line * TILE_LINE, lines * NARROW_ROWS * CACHE_LINE,
                                     g.count, index, lines)},
        });
    }
}

static void widen_sums(word *sums, int rows, int width, const row_note *of_rows,
                       const row_note *of_lanes) {
    for (int lane = 0; lane < width; lane += LANES) {
        vec scales = {0};
        uvec excess = {0};
        for (int i = 0; i < LANES; i++) {
            scales[i] = of_lanes[lane + i].scale;
            excess[i] = of_lanes[lane + i].excess;
        }
        for (int row = 0; row < rows; row++) {
            word *at = sums + row * width + lane;
            store(at, to_floats((ivec)((uvec)load(at) - excess)) * of_rows[row].scale * scales);
        }
    }
}

static void finish_panel(const blocked_product *job, const slab *s, const block *b, panel p,
                         word *sums, const row_note *notes) {
    if (HAS_WHOLE_SUMS)
        widen_sums(sums, job->sources * b->rows, p.width, notes, s->notes + p.first);
    block_sums done = {
        {sums, sums + b->rows * p.width}, b->first, b->rows, s->first + p.first, p.width};
    job->finish(job->step, &done);
}

static void multiply_block(const blocked_product *job, const slab *s, const block *b,
                           narrow_space *own) {
    for (int slot = 0; slot < job->sources * b->rows; slot++) {
        wide_row from = {job, slot / b->rows, b->first + slot % b->rows};
        own->notes[slot] =
            narrow_row(from, own->scratch, own->tiles + row_start(slot, s->lines), TILE_LINE);
    }
    int groups = parts_needed(b->panel_count, GROUP_PANELS);
    for (int i = 0; i < groups; i++) {
        panel_group g = {.first = b->first_panel + start_of_part(b->panel_count, groups, i)};
        g.count = b->first_panel + start_of_part(b->panel_count, groups, i + 1) - g.first;
        for (int line = 0; line < s->lines; line += CHUNK_LINES)
            for (int index = 0; index < g.count; index++) {
                multiply_chunk(s, b, g, index, line, own);
                if (line + CHUNK_LINES >= s->lines)
                    finish_panel(job, s, b, narrow_panel_at(s->lanes, g.first + index),
                                 sums_of(own, index), own->notes);
            }
    }
}

// Tall blocks spare the memory bus a wide slab; short ones stay in the cache until they are used.
static int slots_for(const slab *s) {
    int fitting = MIN(BLOCK_SLOTS, TILE_WORDS / (s->lines * LINE_WORDS));
    return MAX(1, MIN(fitting, s->lanes / 2) / FEWEST_SLOTS) * FEWEST_SLOTS;
}

static void multiply_slab(const blocked_product *job, const slab *s, const workspace *space) {
    int grain = MAX(LANES, NARROW_ROWS / job->sources), grains = parts_needed(job->rows, grain);
    int blocks = parts_needed(grains, slots_for(s) / job->sources / grain);
    // With too few rows to go round, as an adapter's factor has, the threads share out the panels.
    int threads = omp_get_num_threads();
    int shares = grains < threads && s->panel_count >= threads ? threads : 1;
    if (shares == 1)
        blocks = MIN(grains, (int)round_up(blocks, threads));
#pragma omp for schedule(dynamic)
    for (int item = 0; item < blocks * shares; item++) {
        int i = item / shares, share = item % shares;
        block b = {.first = start_of_part(grains, blocks, i) * grain};
        b.rows = MIN(start_of_part(grains, blocks, i + 1) * grain, job->rows) - b.first;
        b.tiles = parts_needed(job->sources * b.rows, NARROW_ROWS);
        b.first_panel = start_of_part(s->panel_count, shares, share);
        b.panel_count = start_of_part(s->panel_count, shares, share + 1) - b.first_panel;
        if (!is_stopping(space))
            multiply_block(job, s, &b, (narrow_space *)space->own);
    }
}

static void multiply_narrow(const blocked_product *job, const workspace *space) {
    const matrix *packed = &job->packed->values;
    int vectors = parts_needed(packed->rows, LANES), widest = widest_slab(packed);
    int slabs = parts_needed(packed->rows, widest);
    start_multiplying();
    for (int i = 0; i < slabs; i++) {
        slab s = {.packed = space->shared, .lines = lines_of(packed)};
        s.notes = (row_note *)(space->shared + widest * s.lines * LINE_WORDS);
        s.first = start_of_part(vectors, slabs, i) * LANES;
        s.lanes = start_of_part(vectors, slabs, i + 1) * LANES - s.first;
        s.panel_count = narrow_panel_count(s.lanes);
        pack_slab(job, &s, (narrow_space *)space->own);
        multiply_slab(job, &s, space);
    }
    stop_multiplying();
}

void run_narrow_product(const step *s, const workspace *space) {
    blocked_product job = product_job(&s->product);
    multiply_narrow(&job, space);
}

void run_narrow_convolution(const step *s, const workspace *space) {
    blocked_product job = convolution_job(&s->product);
    multiply_narrow(&job, space);
}

int64_t narrow_product_floats(const step *s) {
    return narrow_slab_floats(&s->product.x.values);
}

int64_t narrow_convolution_floats(const step *s) {
    return narrow_slab_floats(&s->product.w.values);
}

bool narrow_product_fits(const step *s) {
    return s->product.x.values.cols <= MAX_NARROW_DEPTH;
}

bool narrow_convolution_fits(const step *s) {
    int size = s->product.window.size;
    return size * size * round_up(s->product.x.values.cols, MATRIX_PAD) <= MAX_NARROW_DEPTH;
}
