#include "text_request.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "text.h"

enum { MAX_STOP_BYTES = 1024, MAX_BIASES = 1 << 16 };

// Passing over these would give a reply that is not what was asked for.
static void refuse_unbuilt(field body) {
    static const char *const samplers[] = {"mirostat",       "dry_multiplier", "xtc_probability",
                                           "dynatemp_range", "top_n_sigma",    "adaptive_target"};
    static const char *const texts[] = {"grammar", "suffix", "previous_response_id"};
    static const char *const lists[] = {"lora", "functions"};
    for (size_t i = 0; i < COUNT(samplers); i++)
        if (real_of(member(body, samplers[i]), -1e9, 1e9, 0) > 0)
            refuse_field(member(body, samplers[i]), "asks for a sampler that is not built");
    for (size_t i = 0; i < COUNT(texts); i++)
        if (*text_of(member(body, texts[i]), SIZE_MAX, ""))
            refuse_field(member(body, texts[i]), "is not supported");
    for (size_t i = 0; i < COUNT(lists); i++)
        if (item_count(member(body, lists[i]), SIZE_MAX))
            refuse_field(member(body, lists[i]), "is not supported");
    if (flag_of(member(body, "post_sampling_probs"), false))
        refuse_field(member(body, "post_sampling_probs"), "is not supported");
    integer_of(member(body, "best_of"), 1, 1, 1);
    choice_of(member(body, "reasoning_format"), "auto deepseek", NULL);
}

static void blame(field source, const pumice_error *cause) {
    if (cause->status == PUMICE_FAILED)
        refuse_field(source, "is refused: %s", cause->message);
    else if (failed(cause))
        refuse_as(source.x, 503, NULL, "%s", cause->message);
}

static void add_token(text_job *job, field source, int64_t token, byte_list *tokens) {
    pumice_error cause = {0};
    pumice_token_text(job->model->talker, token > INT32_MAX ? -1 : (int32_t)token, &(size_t){0},
                      &cause);
    blame(source, &cause);
    bytes_add(tokens, &(int32_t){(int32_t)token}, sizeof(int32_t));
}

static void add_text(text_job *job, field source, pumice_reply_request request, byte_list *tokens) {
    pumice_error cause = {0};
    if (failed(&job->x->err))
        return;
    pumice_prompt *prompt = pumice_prompt_create(job->model->talker, &request, &cause);
    blame(source, &cause);
    if (prompt && prompt->token_count)
        bytes_add(tokens, prompt->tokens, (size_t)prompt->token_count * sizeof(int32_t));
    pumice_prompt_free(prompt);
}

// Adds the ids in a list, and those of its texts.
static void read_tokens(text_job *job, field list, byte_list *tokens) {
    size_t room = MAX_PROMPT_BYTES;
    for (size_t i = 0; i < item_count(list, MAX_JSON_VALUES); i++) {
        field each = required(item(list, i));
        if (json_is_string(each.value)) {
            pumice_reply_request request = {.prompt = text_of(each, room, ""),
                                            .omits_begin = job->request.omits_begin || i > 0,
                                            .is_literal = job->request.is_literal};
            room -= strlen(request.prompt);
            add_text(job, each, request, tokens);
        } else {
            add_token(job, each, integer_of(each, 0, INT32_MAX, 0), tokens);
        }
    }
    if (tokens->has_failed)
        refuse_as(job->x, 503, NULL, "out of memory");
}

// `text` is a token's id, or else stands for each of its tokens. A bias of false forbids them.
static void add_bias(text_job *job, field source, const char *text, int64_t token, field amount) {
    float bias =
        json_is_false(amount.value) ? -INFINITY : (float)real_of(required(amount), -1e6, 1e6, 0);
    byte_list tokens = {0};
    if (text)
        add_text(job, source,
                 (pumice_reply_request){.prompt = text, .omits_begin = true, .is_literal = true},
                 &tokens);
    else
        add_token(job, source, token, &tokens);
    for (size_t i = 0; i < tokens.size / sizeof(int32_t); i++)
        bytes_add(&job->biases, &(pumice_token_bias){((int32_t *)tokens.bytes)[i], bias},
                  sizeof(pumice_token_bias));
    if (job->biases.size > MAX_BIASES * sizeof(pumice_token_bias))
        refuse_field(source, "may name at most %d tokens", MAX_BIASES);
    if (tokens.has_failed || job->biases.has_failed)
        refuse_as(job->x, 503, NULL, "out of memory");
    free(tokens.bytes);
}

static void read_biases(text_job *job, field biases) {
    const char *key;
    json_t *value;
    json_object_foreach(biases.value, key, value) {
        bool is_id = *key && !key[strspn(key, "0123456789")];
        if (strlen(key) > MAX_STOP_BYTES)
            refuse_field(biases, "has a key longer than the limit of %d bytes", MAX_STOP_BYTES);
        add_bias(job, biases, is_id ? NULL : key, strtoll(key, NULL, 10), member(biases, key));
    }
    for (size_t i = 0; !json_is_object(biases.value) && i < item_count(biases, MAX_BIASES); i++) {
        field pair = item(biases, i), token = item(pair, 0);
        if (item_count(pair, 2) != 2)
            refuse_field(pair, "must be a token and its bias");
        if (json_is_string(token.value))
            add_bias(job, token, text_of(token, MAX_STOP_BYTES, ""), 0, item(pair, 1));
        else
            add_bias(job, token, NULL, integer_of(required(token), 0, INT32_MAX, 0), item(pair, 1));
    }
    if (job->biases.size) {
        job->request.sampling.biases = (const pumice_token_bias *)job->biases.bytes;
        job->request.sampling.bias_count = (int)(job->biases.size / sizeof(pumice_token_bias));
    }
}

static void read_real(field body, const char *key, double lowest, double highest, float *value) {
    *value = (float)real_of(member(body, key), lowest, highest, *value);
}

static void read_sampling(pumice_sampling *s, field body) {
    read_real(body, "temperature", -1e6, 1e6, &s->temperature);
    read_real(body, "top_p", 0, 1, &s->top_p);
    read_real(body, "min_p", 0, 1, &s->min_p);
    read_real(body, "typical_p", 0, 1, &s->typical_p);
    read_real(body, "repeat_penalty", 1e-3, 1e3, &s->repeat_penalty);
    read_real(body, "presence_penalty", -1e3, 1e3, &s->presence_penalty);
    read_real(body, "frequency_penalty", -1e3, 1e3, &s->frequency_penalty);
    s->top_k = (int)integer_of(member(body, "top_k"), -1, INT32_MAX, s->top_k);
    s->penalty_window =
        (int)integer_of(member(body, "repeat_last_n"), -1, INT32_MAX, s->penalty_window);
    field given = member(body, "seed");
    int64_t seed = integer_of(given, INT64_MIN, INT64_MAX, 0);
    if (given.value)
        s->seed = seed == -1 ? pumice_reply_defaults(NULL).sampling.seed : (uint64_t)seed;
}

void read_generation(text_job *job, field most_tokens, field stops) {
    field body = body_of(job->x);
    pumice_reply_request *request = &job->request;
    refuse_unbuilt(body);
    read_sampling(&request->sampling, body);
    read_biases(job, member(body, "logit_bias"));
    job->streams = flag_of(member(body, "stream"), false);
    job->reports_usage = flag_of(member(member(body, "stream_options"), "include_usage"), false);
    job->reports_timings = flag_of(member(body, "timings_per_token"), false);
    job->forgets_cache = !flag_of(member(body, "cache_prompt"), true);
    request->ignores_end = flag_of(member(body, "ignore_eos"), request->ignores_end);
    request->calls_once |= !flag_of(member(body, "parallel_tool_calls"), true);

    // The server's own limit is one for every request.
    most_tokens = most_tokens.value ? most_tokens : member(body, "n_predict");
    int most = (int)integer_of(most_tokens, -2, INT32_MAX, -1);
    if (most >= 0 && (request->most_tokens < 0 || most < request->most_tokens))
        request->most_tokens = most;

    bool is_one = json_is_string(stops.value);
    int count = is_one ? 1 : (int)item_count(stops, COUNT(job->stops));
    for (int i = 0; i < count; i++)
        job->stops[i] = text_of(is_one ? stops : item(stops, (size_t)i), MAX_STOP_BYTES, "");
    if (count) {
        request->stops = job->stops;
        request->stop_count = count;
    }
}

void read_format(chat_fields *chat, field format, field schema) {
    const char *type = choice_of(member(format, "type"), "text json_object json_schema", "text");
    if (strcmp(type, "text") != 0)
        chat->schema = strcmp(type, "json_schema") == 0 ? required(schema) : schema;
    chat->wants_object = strcmp(type, "json_object") == 0;
}

void read_response_format(chat_fields *chat, field body) {
    field format = member(body, "response_format"), plain = member(format, "schema");
    chat->schema = member(body, "json_schema");
    read_format(chat, format,
                plain.value ? plain : member(member(format, "json_schema"), "schema"));
}

// To free(); NULL for no value.
static char *dumped(const json_t *value, field source, size_t most_bytes) {
    if (!value || failed(&source.x->err))
        return NULL;
    char *text = must_have(json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY), &source.x->err);
    if (text && strlen(text) > most_bytes)
        refuse_field(source, "is longer than the limit of %zu bytes", most_bytes);
    return text;
}

// The library's errors begin with what they are about.
static pumice_prompt *prepare(text_job *job, pumice_reply_request request,
                              const chat_fields *chat) {
    const struct {
        const char *start;
        const field *source;
    } subjects[] = {{"the schema", &chat->schema},
                    {"the tool choice", &chat->given_choice},
                    {"the tools", &chat->given_tools},
                    {"tool ", &chat->given_tools},
                    {"the chat template has no place for tools", &chat->given_tools},
                    {"", &chat->given_messages}};
    char *schema = dumped(chat->schema.value, chat->schema, PUMICE_MAX_SCHEMA_BYTES);
    request.schema = schema               ? schema
                     : chat->wants_object ? "{\"type\": \"object\"}"
                                          : job->request.schema;
    pumice_error cause = {0};
    pumice_prompt *prompt =
        failed(&job->x->err) ? NULL : pumice_prompt_create(job->model->talker, &request, &cause);
    for (size_t i = 0; i < COUNT(subjects); i++)
        if (subjects[i].source->x &&
            strncmp(cause.message, subjects[i].start, strlen(subjects[i].start)) == 0)
            blame(*subjects[i].source, &cause);
    free(schema);
    return prompt;
}

// The server's, then what the dialect says of reasoning, then the request's own.
static char *template_arguments(const text_job *job, const chat_fields *chat) {
    field given = member(body_of(job->x), "chat_template_kwargs");
    const char *usual = job->request.template_arguments;
    json_t *arguments = must_have(json_loads(usual ? usual : "{}", 0, NULL), &job->x->err);
    bool is_off = chat->effort && strcmp(chat->effort, "none") == 0;
    if (is_off || chat->must_reason)
        json_object_set(arguments, "enable_thinking", json_boolean(!is_off));
    if (chat->effort && !is_off)
        json_object_set_new(arguments, "reasoning_effort", json_string(chat->effort));
    if (given.value && json_object_update(arguments, given.value) != 0)
        refuse_field(given, "must be an object");
    char *text = dumped(arguments, given, MAX_PROMPT_BYTES);
    json_decref(arguments);
    return text;
}

pumice_prompt *chat_prompt(text_job *job, chat_fields chat) {
    const char *wish = chat.tool_choice ? chat.tool_choice : "auto";
    bool has_tools = json_array_size(chat.tools) && strcmp(wish, "none") != 0;
    char *messages = dumped(chat.messages, chat.given_messages, MAX_PROMPT_BYTES);
    char *tools = dumped(has_tools ? chat.tools : NULL, chat.given_tools, PUMICE_MAX_SCHEMA_BYTES);
    char *arguments = template_arguments(job, &chat);
    pumice_reply_request request = {messages,
                                    tools,
                                    arguments,
                                    .tool_choice = strcmp(wish, "required") == 0 ? PUMICE_MUST_CALL
                                                                                 : PUMICE_MAY_CALL,
                                    .only_tool = chat.only_tool,
                                    .continues_message = true};
    job->request.calls_once |= chat.only_tool != NULL;
    pumice_prompt *prompt = prepare(job, request, &chat);
    free(messages);
    free(tools);
    free(arguments);
    json_decref(chat.messages);
    json_decref(chat.tools);
    return prompt;
}

pumice_prompt *raw_prompt(text_job *job, field prompt, chat_fields format) {
    pumice_reply_request request = {.omits_begin = job->request.omits_begin,
                                    .is_literal = job->request.is_literal};
    byte_list tokens = {0};
    if (json_is_array(prompt.value))
        read_tokens(job, prompt, &tokens);
    request.tokens = tokens.size ? (const int32_t *)tokens.bytes : NULL;
    request.token_count = (int)(tokens.size / sizeof(int32_t));
    if (!request.tokens)
        request.prompt = json_is_array(prompt.value) ? "" : text_of(prompt, MAX_PROMPT_BYTES, "");
    format.given_messages = prompt;
    pumice_prompt *made = prepare(job, request, &format);
    free(tokens.bytes);
    return made;
}

void add_choice(text_job *job, pumice_prompt *prompt, field source) {
    exchange *x = job->x;
    if (prompt && !prompt->token_count)
        refuse_field(source, "is empty");
    if (prompt && prompt->token_count >= prompt->context && !failed(&x->err)) {
        refuse_field(source,
                     "has %d tokens, and with a reply exceeds the available context size of %d",
                     prompt->token_count, prompt->context);
        x->error_type = "exceed_context_size_error";
    }
    if (job->choice_count == MAX_CHOICES)
        refuse_field(source, "asks for more than the limit of %d replies", MAX_CHOICES);
    if (failed(&x->err)) {
        pumice_prompt_free(prompt);
        return;
    }
    choice *c = &job->choices[job->choice_count];
    c->job = job;
    c->request = job->request;
    c->request.prepared = prompt;
    c->request.sampling.seed += (uint64_t)job->choice_count++;
}

// A list is one prompt if it holds a token, and else a list of prompts.
void add_raw_choices(text_job *job, bool echoes) {
    field body = body_of(job->x), prompts = required(member(body, "prompt"));
    field n = member(body, "n_cmpl").value ? member(body, "n_cmpl") : member(body, "n");
    int64_t tries = integer_of(n, 1, MAX_CHOICES, 1);
    chat_fields format = {0};
    read_response_format(&format, body);
    bool is_many = json_array_size(prompts.value) > 0;
    for (size_t i = 0; i < json_array_size(prompts.value); i++)
        is_many = is_many && !json_is_number(json_array_get(prompts.value, i));
    for (size_t i = 0; i < (is_many ? item_count(prompts, MAX_CHOICES) : 1); i++)
        for (int j = 0; j < tries && !failed(&job->x->err); j++) {
            field source = is_many ? item(prompts, i) : prompts;
            add_choice(job, raw_prompt(job, source, format), source);
        }
    for (choice *c = job->choices; echoes && c < job->choices + job->choice_count; c++)
        c->echo = must_have(strdup(c->request.prepared->text), &job->x->err);
}
