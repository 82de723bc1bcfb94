// OpenAI's chat completions and completions, with llama-server's additions.
#include "text_answer.h"
#include "text_request.h"

static json_t *finish_reason(const pumice_reply *reply) {
    return reply->end == PUMICE_REPLY_GOING          ? json_null()
           : reply->end == PUMICE_REPLY_STOPPED      ? json_string("stop")
           : reply->end == PUMICE_REPLY_CALLED_TOOLS ? json_string("tool_calls")
                                                     : json_string("length");
}

// The choices of a chat share one prompt, which counts once.
static json_t *usage_of(const text_job *job, bool is_chat) {
    int read = 0, cached = 0, written = 0, reasoning = 0;
    for (int i = 0; i < job->choice_count; i++) {
        const pumice_reply *reply = &job->choices[i].own.now;
        read += is_chat && i ? 0 : reply->prompt_tokens;
        cached += is_chat && i ? 0 : reply->cached_tokens;
        written += reply->generated_tokens;
        reasoning += reply->reasoning_tokens;
    }
    return json_pack("{si si si s{si} s{si}}", "prompt_tokens", read, "completion_tokens", written,
                     "total_tokens", read + written, "prompt_tokens_details", "cached_tokens",
                     cached, "completion_tokens_details", "reasoning_tokens", reasoning);
}

static const dialect chats;

// `timed` may be NULL.
static json_t *envelope(const text_job *job, json_t *choices, bool has_usage, const choice *timed) {
    bool is_chat = job->dialect == &chats;
    const char *object = !is_chat       ? "text_completion"
                         : job->streams ? "chat.completion.chunk"
                                        : "chat.completion";
    return json_pack("{ss ss sI ss ss so so* so*}", "id", job->id, "object", object, "created",
                     job->created, "model", job->model->name, "system_fingerprint",
                     "pumice-" PUMICE_VERSION, "choices", choices, "usage",
                     has_usage ? usage_of(job, is_chat) : NULL, "timings",
                     timed ? timings_of(&timed->own.now) : NULL);
}

static json_t *new_calls(const choice *c) {
    json_t *calls = c->own.now.call_count > c->sent.call_count ? json_array() : NULL;
    for (int i = c->sent.call_count; i < c->own.now.call_count; i++)
        json_array_append_new(calls, json_pack("{so* so ss s{ss ss}}", "index",
                                               c->job->streams ? json_integer(i) : NULL, "id",
                                               call_id(c, i), "type", "function", "function",
                                               "name", c->own.now.calls[i].name, "arguments",
                                               c->own.now.calls[i].arguments));
    return calls;
}

static json_t *chat_choice(const choice *c) {
    const text_job *job = c->job;
    const pumice_reply *reply = &c->own.now;
    bool has_answer = reply->answer_length > c->sent.answer_length;
    json_t *message =
        json_pack("{ss* so* so* so*}", "role", job->streams ? NULL : "assistant", "content",
                  has_answer || (!job->streams && !reply->call_count) ? new_answer(c)
                  : job->streams                                      ? NULL
                                                                      : json_null(),
                  "reasoning_content",
                  reply->reasoning_length > c->sent.reasoning_length ? new_reasoning(c) : NULL,
                  "tool_calls", new_calls(c));
    return json_pack("{si so so? so}", "index", (int)(c - job->choices),
                     job->streams ? "delta" : "message", message, "logprobs",
                     job->request.scores_tokens ? json_pack("{so}", "content", new_scores(c, true))
                                                : NULL,
                     "finish_reason", finish_reason(reply));
}

// OpenAI's columns, and beside them llama-server's `content`.
static json_t *completion_scores(const choice *c) {
    json_t *scores = new_scores(c, true), *entry, *other;
    json_t *tokens = json_array(), *values = json_array(), *others = json_array();
    size_t i, j;
    json_array_foreach(scores, i, entry) {
        json_t *likeliest = json_object();
        json_array_foreach(json_object_get(entry, "top_logprobs"), j, other)
            json_object_set(likeliest, json_string_value(json_object_get(other, "token")),
                            json_object_get(other, "logprob"));
        json_array_append(tokens, json_object_get(entry, "token"));
        json_array_append(values, json_object_get(entry, "logprob"));
        json_array_append_new(others, likeliest);
    }
    return json_pack("{so so so so}", "tokens", tokens, "token_logprobs", values, "top_logprobs",
                     others, "content", scores);
}

static json_t *completion_choice(const choice *c) {
    const pumice_reply *reply = &c->own.now;
    const char *echo = c->echo && !c->sent.generated_tokens ? c->echo : "";
    return json_pack("{si ss+% so? so}", "index", (int)(c - c->job->choices), "text", echo,
                     reply->answer + c->sent.answer_length,
                     reply->answer_length - c->sent.answer_length, "logprobs",
                     c->job->request.scores_tokens ? completion_scores(c) : NULL, "finish_reason",
                     finish_reason(reply));
}

static json_t *choice_of_job(const choice *c) {
    return c->job->dialect == &chats ? chat_choice(c) : completion_choice(c);
}

static json_t *whole(text_job *job) {
    json_t *choices = json_array();
    for (int i = 0; i < job->choice_count; i++)
        json_array_append_new(choices, choice_of_job(&job->choices[i]));
    return envelope(job, choices, true, job->choices);
}

static void open_chat(text_job *job) {
    for (int i = 0; i < job->choice_count; i++)
        send_event(job->x, NULL,
                   envelope(job,
                            json_pack("[{si s{ss ss} sn}]", "index", i, "delta", "role",
                                      "assistant", "content", "", "finish_reason"),
                            false, NULL));
}

static void more(text_job *job, choice *c) {
    const pumice_reply *now = &c->own.now, *sent = &c->sent;
    bool has_ended = now->end != PUMICE_REPLY_GOING;
    if (has_ended || job->request.scores_tokens || c->echo || now->call_count > sent->call_count ||
        now->answer_length + now->reasoning_length > sent->answer_length + sent->reasoning_length)
        send_event(job->x, NULL,
                   envelope(job, json_pack("[o]", choice_of_job(c)), false,
                            has_ended || job->reports_timings ? c : NULL));
}

static void close_stream(text_job *job) {
    if (failed(&job->x->err)) {
        send_event(job->x, NULL, openai_error(job->x));
        return;
    }
    if (job->reports_usage)
        send_event(job->x, NULL, envelope(job, json_array(), true, job->choices));
    send_event_text(job->x, NULL, "[DONE]");
}

static const dialect chats = {"chatcmpl-", whole, open_chat, more, close_stream};
static const dialect completions = {"cmpl-", whole, NULL, more, close_stream};

// The library checks the rest, but cannot name a field.
static void check_message(field message) {
    choice_of(required(member(required(message), "role")), "system developer user assistant tool",
              NULL);
    field content = member(message, "content");
    if (content.value && !json_is_string(content.value) && !json_is_array(content.value))
        refuse_field(content, "must be text or an array of parts");
    for (size_t i = 0; i < json_array_size(content.value); i++)
        if (!json_is_string(item(content, i).value)) {
            choice_of(member(item(content, i), "type"), "text input_text output_text", NULL);
            text_of(required(member(item(content, i), "text")), MAX_PROMPT_BYTES, NULL);
        }
}

static pumice_prompt *read_chat(text_job *job) {
    field body = body_of(job->x);
    chat_fields chat = {required(member(body, "messages")), member(body, "tools"),
                        member(body, "tool_choice"),
                        .effort = text_of(member(body, "reasoning_effort"), 64, NULL)};
    for (size_t i = 0; i < item_count(chat.given_messages, MAX_MESSAGES); i++)
        check_message(item(chat.given_messages, i));
    for (size_t i = 0; i < item_count(chat.given_tools, MAX_TOOLS); i++)
        choice_of(member(item(chat.given_tools, i), "type"), "function", NULL);
    if (json_is_object(chat.given_choice.value))
        chat.only_tool =
            text_of(required(member(member(chat.given_choice, "function"), "name")), 1024, NULL);
    else
        chat.tool_choice = choice_of(chat.given_choice, "auto none required", NULL);
    read_response_format(&chat, body);
    chat.messages = json_incref(chat.given_messages.value);
    chat.tools = json_incref(chat.given_tools.value);
    return chat_prompt(job, chat);
}

void chat_route(exchange *x) {
    text_job *job = text_job_create(x, &chats);
    if (!job)
        return;
    field body = body_of(x), most = member(body, "max_completion_tokens");
    read_generation(job, most.value ? most : member(body, "max_tokens"), member(body, "stop"));
    job->request.alternatives =
        (int)integer_of(member(body, "top_logprobs"), 0, PUMICE_MAX_ALTERNATIVES, 0);
    job->request.scores_tokens = flag_of(member(body, "logprobs"), false);
    if (job->request.alternatives && !job->request.scores_tokens)
        refuse_field(member(body, "top_logprobs"), "needs logprobs to be true");
    for (int64_t n = integer_of(member(body, "n"), 1, MAX_CHOICES, 1); n && !failed(&x->err); n--)
        add_choice(job, read_chat(job), member(body, "messages"));
    text_job_run(job);
}

void template_route(exchange *x) {
    text_job *job = text_job_create(x, NULL);
    pumice_prompt *prompt = job ? read_chat(job) : NULL;
    if (prompt)
        answer_json(x, 200, json_pack("{ss}", "prompt", prompt->text));
    pumice_prompt_free(prompt);
}

void completions_route(exchange *x) {
    text_job *job = text_job_create(x, &completions);
    if (!job)
        return;
    field body = body_of(x), scores = member(body, "logprobs");
    read_generation(job, member(body, "max_tokens"), member(body, "stop"));
    job->request.scores_tokens = scores.value && !json_is_false(scores.value);
    if (!json_is_boolean(scores.value))
        job->request.alternatives = (int)integer_of(scores, 0, PUMICE_MAX_ALTERNATIVES, 0);
    bool echoes = flag_of(member(body, "echo"), false);
    if (echoes && job->request.scores_tokens)
        refuse_field(member(body, "echo"), "cannot go with logprobs: a prompt is not scored");
    add_raw_choices(job, echoes);
    text_job_run(job);
}
