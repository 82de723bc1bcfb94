// Places a language model, and runs batches of tokens through it.
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "text/session_parts.h"

// Room is left for this much of the context at first. If a cache outgrows the device, the model is
// placed anew, so a large context costs nothing until it is used.
enum { FIRST_REMEMBERED_TOKENS = 8192 };

// Experts see few rows each, so a GPU gains from large batches, if it has the memory to spare.
enum { SMALL_MICRO_BATCH = 512, LARGE_MICRO_BATCH = 2048 };
#define LARGE_DEVICE (6 * GIB)

// Four sizes to an octave, so that at most a fifth of a pass is padding.
static int bucket_of(int count) {
    int multiple = 1;
    while (multiple * 8 < count)
        multiple *= 2;
    return (int)round_up(count, multiple);
}

static pass write_pass(const session *s, pass_kind kind, int rows, error *err) {
    pass p = {kind, rows, .graph = graph_create(s->net, err)};
    if (failed(err))
        return p;
    scope w = root_scope(p.graph);
    p.graph->is_delicate = true; // a token's logits must not depend on the size of its batch
    p.graph->may_round_x = true;
    p.output = p.input = varying_input(p.graph, rows, s->embeddings->cols);
    if (kind != PASS_HEAD) {
        p.places = varying_input(p.graph, rows, PLACE_COLUMNS);
        p.angles = varying_input(p.graph, rows, s->positions.width);
        token_batch batch = {&s->settings, p.places, p.angles, s->cache_type, kind == PASS_PROMPT};
        p.output = language_states(w, p.input, &batch);
    }
    if (kind != PASS_PROMPT)
        p.output = language_logits(w, p.output, &s->settings);
    if (kind != PASS_PROMPT && p.output->cols != s->embeddings->rows)
        fail(err, "the output has %d tokens, and %s has %d", p.output->cols,
             s->embeddings->stored_name, s->embeddings->rows);
    return p;
}

// It lasts until the next call.
static const pass *pass_for(session *s, pass_kind kind, int count, error *err) {
    int rows = kind == PASS_PROMPT ? MIN(bucket_of(count), s->facts.micro_batch) : bucket_of(count);
    for (const pass *p = s->passes.items; p < s->passes.items + s->passes.count; p++)
        if (p->kind == kind && p->rows == rows)
            return p;
    pass made = write_pass(s, kind, rows, err);
    pass *added = failed(err) ? NULL : LIST_ADD(&s->passes, err);
    runner_add(s->runner, made.output, err);
    if (!added || failed(err)) {
        s->passes.count -= added != NULL;
        graph_free(made.graph);
        return NULL;
    }
    *added = made;
    return added;
}

static void choose_sizes(session *s, const site *where, const session_options *options,
                         error *err) {
    require_range("the context", options->context, 0, 1 << 24, err);
    require_range("the micro-batch", options->micro_batch, 0, MAX_MICRO_BATCH, err);
    if (options->cache_type != TYPE_F16 && options->cache_type != TYPE_Q8_0)
        fail(err, "a cache of %s is not implemented: only f16 and q8_0",
             value_types[options->cache_type].name);
    int trained = s->settings.trained_context;
    if (options->context > trained && !failed(err))
        log_warning("the context of %d tokens is longer than the %d that the model was trained on",
                    options->context, trained);

    device *first = where->devices[0];
    bool is_large = !first->reads_host_memory && claim_reach(&where->claim, first) >= LARGE_DEVICE;
    int micro_batch = options->micro_batch ? options->micro_batch
                      : is_large           ? LARGE_MICRO_BATCH
                                           : SMALL_MICRO_BATCH;
    s->facts = (session_facts){.context = options->context ? options->context : trained,
                               .vocabulary = s->embeddings->rows,
                               .layers = s->settings.layers,
                               .is_recurrent = s->settings.key_heads > 0};
    s->facts.micro_batch = MIN(micro_batch, s->facts.context);
    s->cache_type = options->cache_type;
    s->remembered_tokens = MIN(s->facts.context, FIRST_REMEMBERED_TOKENS);

    size_t rows = (size_t)MAX(s->facts.micro_batch, MAX_SEQUENCES_AT_ONCE);
    s->input = NEW(float, rows *(size_t)s->embeddings->cols, err);
    s->angles = NEW(float, rows *(size_t)s->positions.width, err);
    s->places = NEW(token_place, rows * MAX_PLAN_DEVICES, err);
}

static void release_pools(session *s) {
    for (int i = 0; i < s->device_count; i++)
        page_pool_clear(&s->pools[i]);
    s->device_count = 0;
}

static void drop_memory(session *s) {
    for (size_t i = 0; i < s->sequences.count; i++)
        sequence_drop_memory(s->sequences.items[i]);
    release_pools(s);
}

static void park(void *context) {
    session *s = context;
    for (size_t i = 0; s->device_count && i < s->sequences.count; i++)
        sequence_park(s->sequences.items[i]);
    release_pools(s);
}

static int64_t held_bytes(const void *context, int dev_index) {
    const session *s = context;
    int64_t bytes = (int64_t)s->pools[dev_index].count * s->pools[dev_index].page_bytes;
    for (size_t i = 0; i < s->sequences.count; i++) {
        const buffer *memory = s->sequences.items[i]->on[dev_index].memory;
        bytes += memory ? memory->size : 0;
    }
    return bytes;
}

static void place(session *s, const site *where, const session_options *options, error *err) {
    int with_output = s->settings.layers + 1;
    fit_options fitting_options = {
        .spills_to_host = true,
        .host_layers =
            options->device_layers < 0 ? 0 : MAX(with_output - options->device_layers, 0),
        .host_expert_layers = MAX(options->host_expert_layers, 0),
        .remembered_tokens = s->remembered_tokens,
        .sequences = 1};
    s->runner = runner_create(where, "language model", fitting_options, err);
    if (s->runner)
        runner_host(s->runner, (runner_guest){held_bytes, park, s});
    pass_for(s, PASS_DECODE, 1, err);
    pass_for(s, PASS_PROMPT, s->facts.micro_batch, err);
    pass_for(s, PASS_HEAD, 1, err);
    runner_fit(s->runner, err);
    error_prefix(err, "%s", s->net->path);
    runner_foresee(s->runner, err);
    runner_prepare(s->runner, err);
    session_load(s, err);
}

session *session_open(const network *net, const site *where, session_options options, error *err) {
    session *s = NEW(session, 1, err);
    if (!s)
        return NULL;
    s->net = net;
    s->settings = language_settings_of(net, err);
    s->embeddings = failed(err) ? NULL : token_embeddings(net, err);
    s->positions = position_table_of(net, &s->settings, err);
    if (s->embeddings && !failed(err))
        choose_sizes(s, where, &options, err);
    if (s->embeddings && !failed(err))
        place(s, where, &options, err);
    if (!failed(err))
        return s;
    session_close(s);
    return NULL;
}

void session_close(session *s) {
    if (!s)
        return;
    drop_memory(s);
    runner_free(s->runner);
    for (size_t i = 0; i < s->passes.count; i++)
        graph_free(s->passes.items[i].graph);
    position_table_free(&s->positions);
    free(s->passes.items);
    free(s->sequences.items);
    free(s->input);
    free(s->angles);
    free(s->places);
    free(s);
}

session_facts session_describe(const session *s) {
    return s->facts;
}

// If layers have moved since the model gave way, its sequences must be read again.
static void note_layout(session *s) {
    bool has_moved = false;
    for (int i = 0; i < s->device_count; i++) {
        cache_layout now = {s->pools[i].dev, s->pools[i].page_bytes, s->state_bytes[i]};
        has_moved = has_moved || memcmp(&now, &s->layout[i], sizeof now) != 0;
        s->layout[i] = now;
    }
    for (size_t i = 0; has_moved && i < s->sequences.count; i++)
        sequence_drop_memory(s->sequences.items[i]);
}

void session_load(session *s, error *err) {
    if (s->device_count)
        return;
    runner_load(s->runner, err);
    if (failed(err))
        return;
    const fitting *f = runner_fitting(s->runner);
    const remembered *memory = runner_plan(s->runner, s->passes.items[0].output)->lowered.memory;
    s->device_count = f->where.device_count;
    for (int i = 0; i < s->device_count; i++) {
        s->pools[i] = (page_pool){f->where.devices[i], memory[i].page_bytes,
                                  .held_back = f->needs[i].allowance * 3 / 4,
                                  .claim = runner_claim(s->runner)};
        s->state_bytes[i] = memory[i].state_bytes;
    }
    note_layout(s);
    bool is_on_cpu = f->where.devices[0]->reads_host_memory;
    s->facts.device_layers = is_on_cpu ? 0 : s->settings.layers + 1 - f->host_layers;
    s->facts.host_expert_layers = f->host_expert_layers;
}

bool session_recover(session *s, int attempt, error *trouble) {
    if (trouble->status == PUMICE_CANCELLED)
        return false;
    int64_t tokens = 0;
    for (size_t i = 0; i < s->sequences.count; i++)
        if (s->sequences.items[i]->used_at == s->calls)
            tokens += round_up((int64_t)s->sequences.items[i]->tokens.count, PAGE_TOKENS);
    drop_memory(s);
    if (trouble->status != PUMICE_OUT_OF_MEMORY || tokens <= s->remembered_tokens)
        return runner_recover(s->runner, attempt, trouble);

    log_warning("%s; placing the model anew, and reading its %lld tokens again", trouble->message,
                (long long)tokens);
    s->remembered_tokens = (int)MIN(tokens + tokens / 2, INT32_MAX);
    runner_make_room(s->runner, s->remembered_tokens, (int)s->sequences.count * 3 / 2);
    *trouble = (error){0};
    return true;
}

static token_row row_at(pass_kind kind, const token_row *rows, int index) {
    return kind == PASS_PROMPT ? (token_row){rows->of, rows->position + index} : rows[index];
}

static void embed(session *s, const pass *p, const token_row *rows, int count) {
    size_t width = (size_t)s->embeddings->cols;
#pragma omp parallel for if (count >= 64)
    for (int i = 0; i < count; i++) {
        token_row row = row_at(p->kind, rows, i);
        weight_decode(s->embeddings, row.of->tokens.items[row.position], 1, s->input + i * width);
    }
    memset(s->input + count * width, 0, (size_t)(p->rows - count) * width * sizeof(float));
}

static void locate(session *s, const pass *p, const token_row *rows, int count, error *err) {
    size_t width = (size_t)s->positions.width;
    for (int i = 0; i < p->rows; i++) {
        token_row row = row_at(p->kind, rows, MIN(i, count - 1));
        int last = p->kind == PASS_PROMPT ? rows->position + count - 1 : row.position;
        const float *angles = position_angles(&s->positions, row.position, err);
        if (!angles)
            return;
        memcpy(s->angles + i * width, angles, width * sizeof(float));
        for (int j = 0; j < s->device_count; j++)
            s->places[j * p->rows + i] =
                sequence_place(row.of, j, i < count ? row.position : -1, last);
    }
}

void session_time_steps(session *s, steps_function *report, void *context) {
    s->report_steps = report;
    s->steps_context = context;
}

static void attempt_run(session *s, run_order order, error *err) {
    const plan *timed = s->report_steps ? runner_plan(s->runner, order.output) : NULL;
    size_t count = 0;
    if (timed && plan_repeated_steps(timed, &count))
        order.seconds = NEW(double, count, err);
    runner_attempt(s->runner, &order, err);
    if (order.seconds && !failed(err))
        s->report_steps(plan_repeated_steps(timed, &count), order.seconds, count, s->steps_context);
    free(order.seconds);
}

void run_tokens(session *s, pass_kind kind, const token_row *rows, int count, int first_wanted,
                float *result, error *err) {
    const pass *p = failed(err) ? NULL : pass_for(s, kind, count, err);
    if (!p)
        return;
    embed(s, p, rows, count);
    locate(s, p, rows, count, err);
    feed feeds[2 + MAX_PLAN_DEVICES] = {{p->input, s->input, EVERY_DEVICE, false},
                                        {p->angles, s->angles, EVERY_DEVICE, false}};
    for (int i = 0; i < s->device_count; i++)
        feeds[2 + i] = (feed){p->places, (const float *)&s->places[i * p->rows], i, false};
    run_order order = {p->output, feeds,        2 + (size_t)s->device_count,
                       result,    first_wanted, .rows = count - first_wanted};
    attempt_run(s, order, err);

    for (int i = 0; i < count; i++) {
        token_row row = row_at(kind, rows, i);
        row.of->state_at = failed(err) ? -1 : row.position + 1;
        if (!failed(err))
            row.of->stored = MAX(row.of->stored, row.position + 1);
    }
}

void run_head(session *s, const float *states, int count, float *logits, error *err) {
    const pass *p = failed(err) ? NULL : pass_for(s, PASS_HEAD, count, err);
    if (!p)
        return;
    size_t row_bytes = (size_t)s->embeddings->cols * sizeof(float);
    memset(s->input, 0, (size_t)p->rows * row_bytes);
    memcpy(s->input, states, (size_t)count * row_bytes);
    const feed input = {p->input, s->input, EVERY_DEVICE, false};
    attempt_run(s, (run_order){p->output, &input, 1, logits, .rows = count}, err);
}
