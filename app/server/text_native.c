// llama-server's own routes.
#include "text.h"
#include "text_answer.h"
#include "text_request.h"

static json_t *settings_of(const pumice_reply_request *request) {
    const pumice_sampling *s = &request->sampling;
    json_t *stops = json_array();
    for (int i = 0; i < request->stop_count; i++)
        json_array_append_new(stops, json_string(request->stops[i]));
    return json_pack("{sI sf si sf sf sf si sf sf sf si si sb so}", "seed", (json_int_t)s->seed,
                     "temperature", s->temperature, "top_k", s->top_k, "top_p", s->top_p, "min_p",
                     s->min_p, "typical_p", s->typical_p, "repeat_last_n", s->penalty_window,
                     "repeat_penalty", s->repeat_penalty, "presence_penalty", s->presence_penalty,
                     "frequency_penalty", s->frequency_penalty, "n_predict", request->most_tokens,
                     "n_probs", request->alternatives, "ignore_eos", request->ignores_end, "stop",
                     stops);
}

static json_t *progress_of(const choice *c) {
    const text_job *job = c->job;
    const pumice_reply *reply = &c->own.now;
    json_t *tokens = json_array();
    for (int i = c->sent.generated_tokens;
         (job->streams || job->reports_tokens) && i < reply->generated_tokens; i++)
        json_array_append_new(tokens, json_integer(reply->tokens[i].token));
    return json_pack("{si so so sb si si so* so*}", "index", (int)(c - job->choices), "content",
                     new_answer(c), "tokens", tokens, "stop", false, "tokens_predicted",
                     reply->generated_tokens, "tokens_evaluated", reply->prompt_tokens,
                     "completion_probabilities",
                     job->request.alternatives ? new_scores(c, false) : NULL, "timings",
                     job->reports_timings ? timings_of(reply) : NULL);
}

static json_t *result_of(const choice *c) {
    const pumice_reply *reply = &c->own.now;
    json_t *result = progress_of(c);
    json_object_update_new(result,
                           json_pack("{sb ss ss so ss ss sb si so}", "stop", true, "model",
                                     c->job->model->name, "prompt", c->echo, "generation_settings",
                                     settings_of(&c->request), "stop_type",
                                     reply->end != PUMICE_REPLY_STOPPED ? "limit"
                                     : reply->stop                      ? "word"
                                                                        : "eos",
                                     "stopping_word", reply->stop ? reply->stop : "", "truncated",
                                     reply->end == PUMICE_REPLY_FILLED_CONTEXT, "tokens_cached",
                                     reply->cached_tokens, "timings", timings_of(reply)));
    return result;
}

static json_t *whole(text_job *job) {
    if (job->choice_count == 1)
        return result_of(job->choices);
    json_t *results = json_array();
    for (int i = 0; i < job->choice_count; i++)
        json_array_append_new(results, result_of(&job->choices[i]));
    return results;
}

// The last event has no text, since clients do not look for any there.
static void more(text_job *job, choice *c) {
    send_event(job->x, NULL, progress_of(c));
    c->sent = c->own.now;
    if (c->sent.end != PUMICE_REPLY_GOING)
        send_event(job->x, NULL, result_of(c));
}

static void close_stream(text_job *job) {
    if (failed(&job->x->err))
        send_event(job->x, NULL, openai_error(job->x));
}

void native_route(exchange *x) {
    static const dialect native = {"", whole, NULL, more, close_stream};
    text_job *job = text_job_create(x, &native);
    if (!job)
        return;
    field body = body_of(x), most = member(body, "n_predict");
    read_generation(job, most.value ? most : member(body, "max_tokens"), member(body, "stop"));
    job->request.alternatives =
        (int)integer_of(member(body, "n_probs"), 0, PUMICE_MAX_ALTERNATIVES, 0);
    job->reports_tokens = flag_of(member(body, "return_tokens"), false);
    add_raw_choices(job, true);
    text_job_run(job);
}

static json_t *with_piece(const text_job *job, int32_t token) {
    size_t length;
    const char *bytes = pumice_token_text(job->model->talker, token, &length, &job->x->err);
    json_t *text = json_stringn(bytes, length);
    return json_pack("{si so}", "id", token, "piece", text ? text : token_bytes(job, token));
}

void tokenize_route(exchange *x) {
    text_job *job = text_job_create(x, NULL);
    if (!job)
        return;
    field body = body_of(x);
    bool has_pieces = flag_of(member(body, "with_pieces"), false);
    job->request.omits_begin = !flag_of(member(body, "add_special"), false);
    job->request.is_literal = !flag_of(member(body, "parse_special"), true);
    pumice_prompt *prompt = raw_prompt(job, required(member(body, "content")), (chat_fields){0});
    json_t *tokens = json_array();
    for (int i = 0; prompt && i < prompt->token_count; i++)
        json_array_append_new(tokens, has_pieces ? with_piece(job, prompt->tokens[i])
                                                 : json_integer(prompt->tokens[i]));
    answer_json(x, 200, json_pack("{so}", "tokens", tokens));
    pumice_prompt_free(prompt);
}

void detokenize_route(exchange *x) {
    text_job *job = text_job_create(x, NULL);
    if (!job)
        return;
    field tokens = required(member(body_of(x), "tokens"));
    for (size_t i = 0; i < item_count(tokens, MAX_JSON_VALUES); i++)
        integer_of(item(tokens, i), 0, INT32_MAX, 0);
    job->request.omits_begin = true;
    pumice_prompt *prompt = raw_prompt(job, tokens, (chat_fields){0});
    if (prompt)
        answer_json(x, 200, json_pack("{ss}", "content", prompt->text));
    pumice_prompt_free(prompt);
}

// Any prompt tells the context, and one of messages the template too.
static pumice_prompt *specimen(exchange *x, pumice_language_model *model) {
    pumice_reply_request chat = {.messages = "[{\"role\": \"user\", \"content\": \"Hello\"}]"};
    pumice_prompt *prompt = pumice_prompt_create(model, &chat, &(pumice_error){0});
    return prompt ? prompt
                  : pumice_prompt_create(model, &(pumice_reply_request){.prompt = ""}, &x->err);
}

void props_route(exchange *x) {
    const char *name = request_argument(x, "model");
    field named = {x, name ? any_text(name) : NULL, "model"};
    served_model *model = find_model(named, true);
    json_decref(named.value);
    need_model(x, model);
    pumice_prompt *prompt = failed(&x->err) ? NULL : specimen(x, model->talker);
    if (!prompt)
        return;
    const server *s = x->server;
    pumice_reply_request usual = request_of(&s->chat, &s->flags->chat, model->talker);
    usual.sampling.seed = (uint64_t)s->flags->chat.seed;
    answer_json(
        x, 200,
        json_pack("{s{si so} si ss so so s{sb sb} ss}", "default_generation_settings", "n_ctx",
                  prompt->context, "params", settings_of(&usual), "total_slots", slot_count(s),
                  "model_alias", model->name, "model_path", any_text(model->path), "chat_template",
                  any_text(prompt->chat_template ? prompt->chat_template : ""), "modalities",
                  "vision", false, "audio", false, "build_info", "pumice-" PUMICE_VERSION));
    pumice_prompt_free(prompt);
}
