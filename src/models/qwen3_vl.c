#include "models/qwen3_vl.h"

#include <math.h>
#include <string.h>

#include "models/qwen3.h"
#include "models/qwen3_vision.h"

// A token has a position in time, down and across. The first pairs of a head take these in turn,
// and the rest take the time.
enum { TIME, DOWN, ACROSS, AXES, INTERLEAVED_PAIRS = 60 };
static const double THETA = 5e6;

// Where transformers once put masked tokens, and so where the models learnt to find them.
enum { PADDING_POSITION = 1 };

typedef struct {
    prompt_tokens tokens; // with a placeholder for each token of a picture
    int valid_rows;       // the rest is padding
    int picture_count;
    seen_picture pictures[PUMICE_MAX_REFERENCES];
    int first_rows[PUMICE_MAX_REFERENCES];
} sequence;

static int32_t special_id(const encoder *e, const char *token) {
    int32_t id = tokenizer_added_id(e->tokens, token);
    if (id < 0)
        fail(e->w.graph->err, "the text encoder's tokenizer lacks the token %s", token);
    return id;
}

// All that comes before the prompt, with one placeholder for each picture.
static const char *opening(graph *g, qwen3_vl_reading how) {
    const char *text =
        arena_format(&g->pool, g->err, "%s%s", how.preamble ? how.preamble : "", how.before);
    for (int i = 0; text && i < how.picture_count; i++) {
        int number_at = (int)strcspn(how.label, "#");
        text = arena_format(&g->pool, g->err,
                            "%s%s%.*s%d%s<|vision_start|><|image_pad|><|vision_end|>", text,
                            i && how.separator ? how.separator : "", number_at, how.label, i + 1,
                            how.label + number_at + 1);
    }
    return text ? text : "";
}

// The pictures take the first placeholders, so any in the prompt itself stay plain tokens.
static void make_room(const encoder *e, sequence *s) {
    graph *g = e->w.graph;
    int32_t placeholder = special_id(e, "<|image_pad|>");
    size_t capacity = (size_t)s->tokens.count;
    for (int i = 0; i < s->picture_count; i++)
        capacity += (size_t)s->pictures[i].tokens->rows;
    prompt_tokens all = {.ids = ARENA_NEW(&g->pool, int32_t, capacity, g->err),
                         .weights = ARENA_NEW(&g->pool, float, capacity, g->err)};
    for (int i = 0, next = 0; i < s->tokens.count && !failed(g->err); i++) {
        int copies = 1;
        if (s->tokens.ids[i] == placeholder && next < s->picture_count) {
            s->first_rows[next] = all.count;
            copies = s->pictures[next++].tokens->rows;
        }
        for (; copies > 0; copies--, all.count++) {
            all.ids[all.count] = s->tokens.ids[i];
            all.weights[all.count] = s->tokens.weights[i];
        }
    }
    s->tokens = all;
}

static void show_pictures(const encoders *e, qwen3_vl_reading how, sequence *s) {
    error *err = e->llm.w.graph->err;
    if (!e->vision.net) {
        fail(err,
             "references need Qwen3-VL's vision tower, which %s does not hold: give its "
             "mmproj file with --llm_vision",
             e->llm.net->path);
        return;
    }
    int width = weight_vector(e->llm.w, "layers.0.input_layernorm.weight", 0)->cols;
    int given = weight_matrix(e->vision.w, "merger.linear_fc2.weight")->rows;
    if (given != width)
        fail(err, "the vision tower in %s is for a text encoder of width %d, and %s has %d",
             e->vision.net->path, given, e->llm.net->path, width);
    for (; s->picture_count < how.picture_count; s->picture_count++)
        s->pictures[s->picture_count] = vision_see(e->vision.w, &how.pictures[s->picture_count]);
    make_room(&e->llm, s);
}

static void fill_angles(float *row, int head_size, const int position[AXES]) {
    for (int j = 0; j < head_size; j += 2) {
        int pair = j / 2, axis = pair < INTERLEAVED_PAIRS ? pair % AXES : TIME;
        double angle = position[axis] * pow(THETA, -(double)j / head_size);
        row[j] = (float)cos(angle);
        row[j + 1] = (float)sin(angle);
    }
}

// Text moves on along all axes at once. A picture spreads down and across from where it stands,
// and the text resumes beyond its longer side.
static tensor sequence_angles(graph *g, const sequence *s, int head_size) {
    float *table;
    tensor angles = constant(g, s->tokens.count, head_size, &table);
    for (int row = 0, now = 0, next = 0; table && row < angles->rows;) {
        token_grid grid = {1, 1};
        if (next < s->picture_count && row == s->first_rows[next])
            grid = s->pictures[next++].grid;
        if (row >= s->valid_rows)
            now = PADDING_POSITION;
        for (int i = 0; i < grid.rows * grid.cols; i++, row++) {
            const int position[AXES] = {
                [TIME] = now, [DOWN] = now + i / grid.cols, [ACROSS] = now + i % grid.cols};
            fill_angles(table + (size_t)row * head_size, head_size, position);
        }
        now += MAX(grid.rows, grid.cols);
    }
    return angles;
}

// The rows of `text`, with each picture's `parts` in place of its own.
static tensor spliced(const sequence *s, tensor text, const tensor *parts) {
    tensor whole = NULL;
    int done = 0;
    for (int i = 0; i < s->picture_count; i++) {
        tensor run = join_rows(rows_of(text, done, s->first_rows[i] - done), parts[i]);
        whole = join_rows(whole, run);
        done = whole->rows;
    }
    return whole ? join_rows(whole, rows_of(text, done, text->rows - done)) : text;
}

static tensor embedded(scope w, const sequence *s) {
    tensor parts[PUMICE_MAX_REFERENCES] = {0};
    for (int i = 0; i < s->picture_count; i++)
        parts[i] = s->pictures[i].tokens;
    return spliced(s, embed_tokens(w, "embed_tokens.weight", s->tokens.ids, s->tokens.count),
                   parts);
}

static tensor deepened(const sequence *s, tensor x, int level) {
    tensor parts[PUMICE_MAX_REFERENCES];
    for (int i = 0; i < s->picture_count; i++) {
        tensor deep = s->pictures[i].deep[level];
        parts[i] = add(rows_of(x, s->first_rows[i], deep->rows), deep);
    }
    return spliced(s, x, parts);
}

// A state is taken before DeepStack adds to it, as in transformers.
static tensor tapped_states(scope w, const sequence *s, qwen3_vl_reading how, int first_row) {
    tensor angles = sequence_angles(w.graph, s, qwen3_head_size(w));
    tensor x = embedded(w, s), states = NULL;
    for (int tap = 0, done = 0; tap < how.tap_count; tap++) {
        for (; done < how.taps[tap]; done++) {
            if (done >= 1 && done <= DEEP_STACK)
                x = deepened(s, x, done - 1);
            x = qwen3_layer(at_index(w, "layers", done), x, angles, s->valid_rows);
        }
        tensor kept = rows_of(x, first_row, x->rows - first_row);
        states = join_cols(states, kept);
    }
    return states;
}

qwen3_vl_states qwen3_vl_read(const encoders *e, const prompt *p, qwen3_vl_reading how) {
    graph *g = e->llm.w.graph;
    require_qwen3(&e->llm, p, QWEN3_VL);
    const prompt nothing = {.text = ""};
    int dropped = how.preamble ? tokenize(&e->llm, how.preamble, &nothing, "").count : 0;
    sequence s = {.tokens = tokenize(&e->llm, opening(g, how), p, how.after)};
    if (how.picture_count)
        show_pictures(e, how, &s);
    s.valid_rows = s.tokens.count;
    if (how.pad_multiple)
        s.tokens = padded_tokens(g, s.tokens, special_id(&e->llm, "<|endoftext|>"),
                                 (int)round_up(s.valid_rows, how.pad_multiple));
    if (failed(g->err))
        return (qwen3_vl_states){.text.rows = &g->poison};

    qwen3_vl_states states = {.text.rows = tapped_states(e->llm.w, &s, how, dropped)};
    states.text.weights = s.tokens.weights + dropped;
    for (int i = 0; i < s.picture_count; i++) {
        states.text.reference_rows[i] = s.first_rows[i] - dropped;
        states.picture_rows[i] = s.pictures[i].tokens->rows;
    }
    return states;
}
