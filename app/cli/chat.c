// The turns of a chat, and the history that they add to.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "chat_request.h"
#include "chat_terminal.h"
#include "commands.h"
#include "console.h"
#include "language.h"
#include "signals.h"
#include "text.h"

typedef struct {
    const chat_settings *chosen;
    chat_inputs inputs;
    pumice_language_model *model;
    pumice_conversation *conversation;
    pumice_reply_request request;
    json_t *history;   // OpenAI's messages
    int call_count;    // so far, for their ids
    bool has_terminal; // someone types the messages
    bool is_over;
} chat;

static bool should_stop(void *unused) {
    (void)unused;
    return was_interrupted();
}

// Shows the reply as it grows. NULL if it could not begin.
static const pumice_reply *stream_reply(chat *c, pumice_error *err) {
    const chat_settings *chosen = c->chosen;
    reply_view view = {.dims_reasoning = strcmp(chosen->color, "auto") == 0
                                             ? isatty(STDERR_FILENO)
                                             : strcmp(chosen->color, "on") == 0};
    catch_interrupt(c->has_terminal && !chosen->is_single_turn && !chosen->is_raw);
    const pumice_reply *reply = pumice_reply_begin(c->conversation, &c->request, err);
    c->request.sampling.seed++;
    if (reply && c->request.prompt && !chosen->hides_prompt) {
        print_model_text(c->request.prompt, strlen(c->request.prompt), stdout);
        view.open_line = stdout;
    }
    while (reply) {
        show_more(&view, reply, err);
        if (reply->end != PUMICE_REPLY_GOING || was_interrupted() || failed(err))
            break;
        pumice_reply_advance(&c->conversation, 1, err);
    }
    catch_interrupt(false);
    end_line(&view);
    if (reply && reply->end == PUMICE_REPLY_FILLED_CONTEXT)
        say(SAY_WARNING, "the reply was cut short, since the context is full; -c sets its size");
    if (reply && !failed(err) && !chosen->hides_timings)
        show_timings(reply);
    return reply;
}

static void add_message(chat *c, json_t *message, pumice_error *err) {
    if (json_array_append_new(c->history, message) != 0)
        refuse(err, "out of memory");
}

static void add_text(chat *c, const char *role, const char *text, pumice_error *err) {
    add_message(c, json_pack("{ss ss}", "role", role, "content", text), err);
}

// JSON's readers refuse a NUL, so a part ends at its first one.
static void add_reply(chat *c, const pumice_reply *reply, pumice_error *err) {
    json_t *message = json_pack("{ss ss ss*}", "role", "assistant", "content", reply->answer,
                                "reasoning_content", *reply->reasoning ? reply->reasoning : NULL);
    json_t *calls = reply->call_count ? json_array() : NULL;
    for (const pumice_tool_call *call = reply->calls;
         calls && call < reply->calls + reply->call_count; call++)
        json_array_append_new(calls, json_pack("{so ss s{ss ss}}", "id",
                                               json_sprintf("call%05d", c->call_count++), "type",
                                               "function", "function", "name", call->name,
                                               "arguments", call->arguments));
    if (calls)
        json_object_set_new(message, "tool_calls", calls);
    add_message(c, message, err);
}

static void answer(chat *c, pumice_error *err) {
    char *messages = must_have(json_dumps(c->history, JSON_COMPACT), err);
    c->request.messages = messages;
    const pumice_reply *reply = stream_reply(c, err);
    if (reply && !failed(err))
        add_reply(c, reply, err);
    free(messages);
    c->is_over = c->chosen->is_single_turn;
}

static bool has_role(const json_t *message, const char *role) {
    const char *own = json_string_value(json_object_get(message, "role"));
    return own && strcmp(own, role) == 0;
}

// The first call of the last reply that has no result yet, or NULL.
static const json_t *open_call(const chat *c) {
    size_t last = json_array_size(c->history) - 1, results = 0;
    while (has_role(json_array_get(c->history, last - results), "tool"))
        results++;
    return json_array_get(json_object_get(json_array_get(c->history, last - results), "tool_calls"),
                          results);
}

static const char *name_of_call(const json_t *call) {
    return json_string_value(json_object_get(json_object_get(call, "function"), "name"));
}

static void take_text(chat *c, const char *text, pumice_error *err) {
    const json_t *call = open_call(c);
    if (call)
        add_message(c,
                    json_pack("{ss sO ss ss}", "role", "tool", "tool_call_id",
                              json_object_get(call, "id"), "name", name_of_call(call), "content",
                              text),
                    err);
    else
        add_text(c, "user", text, err);
    if (!open_call(c))
        answer(c, err);
}

static void clear_history(chat *c, pumice_error *err) {
    json_array_clear(c->history);
    if (c->inputs.system)
        add_text(c, "system", c->inputs.system, err);
}

static void answer_again(chat *c, pumice_error *err) {
    size_t last = json_array_size(c->history) - 1;
    if (!has_role(json_array_get(c->history, last), "assistant")) {
        say(SAY_WARNING, "there is no reply to make again");
        return;
    }
    json_array_remove(c->history, last);
    answer(c, err);
}

static void leave(chat *c, pumice_error *err) {
    (void)err;
    c->is_over = true;
}

static void take_line(chat *c, const char *line, pumice_error *err) {
    static const struct {
        const char *name;
        void (*run)(chat *c, pumice_error *err);
    } commands[] = {{"/regen", answer_again}, {"/clear", clear_history}, {"/exit", leave}};
    static const char *const unbuilt[] = {"/read ", "/glob ", "/image ", "/audio ", "/video "};
    for (size_t i = 0; i < COUNT(commands); i++) {
        size_t length = strlen(commands[i].name);
        if (strncmp(line, commands[i].name, length) == 0 &&
            !line[length + strspn(line + length, " \t")]) {
            commands[i].run(c, err);
            return;
        }
    }
    for (size_t i = 0; i < COUNT(unbuilt); i++)
        if (strncmp(line, unbuilt[i], strlen(unbuilt[i])) == 0)
            refuse(err, "not built yet: adding a file, which %sasks for", unbuilt[i]);
    if (!failed(err) && line[strspn(line, " \t\n")])
        take_text(c, line, err);
}

static void show_cue(const chat *c) {
    if (!c->has_terminal)
        return;
    fputc('\n', stderr);
    if (open_call(c)) {
        fputs("result of ", stderr);
        print_harmless(name_of_call(open_call(c)), stderr);
    }
    fputs("> ", stderr);
    fflush(stderr);
}

// On a terminal a turn that fails or is cancelled is taken back, and the chat goes on.
static void take_turn(chat *c, const char *given, pumice_error *err) {
    json_t *before = must_have(json_copy(c->history), err);
    if (!before)
        return;
    if (given) {
        take_text(c, given, err);
    } else {
        show_cue(c);
        char *line = read_message(c->chosen->reads_many_lines, err);
        if (line)
            take_line(c, line, err);
        else if (c->has_terminal && !failed(err))
            fputc('\n', stderr);
        c->is_over = c->is_over || feof(stdin) || ferror(stdin) || ferror(stdout);
        free(line);
    }
    if (failed(err) && c->has_terminal && !c->is_over) {
        if (err->status != PUMICE_CANCELLED)
            say(SAY_ERROR, "%s", err->message);
        *err = (pumice_error){0};
        json_array_clear(c->history);
        json_array_extend(c->history, before);
    }
    json_decref(before);
}

// A broken template or list of tools is found before the load, and before anyone types.
static void prepare_to_wait(chat *c, pumice_error *err) {
    add_text(c, "user", "Hello", err);
    char *messages = must_have(json_dumps(c->history, JSON_COMPACT), err);
    c->request.messages = messages;
    pumice_prompt_free(pumice_prompt_create(c->model, &c->request, err));
    free(messages);
    clear_history(c, err);
    pumice_language_model_load(c->model, err);
    if (!failed(err))
        fputs("/regen answers again, /clear starts anew, and /exit or Ctrl-D leaves. Ctrl-C stops "
              "a reply.\n",
              stderr);
}

static void converse(chat *c, pumice_error *err) {
    const char *first = c->inputs.prompt;
    clear_history(c, err);
    bool will_wait = c->has_terminal && !(first && c->chosen->is_single_turn);
    if (will_wait)
        prepare_to_wait(c, err);
    if (first && will_wait && !c->chosen->hides_prompt && !failed(err)) {
        show_cue(c);
        print_model_text(first, strlen(first), stderr);
        fputc('\n', stderr);
    }
    if (first && !failed(err))
        take_turn(c, first, err);
    while (!c->is_over && !failed(err))
        take_turn(c, NULL, err);
}

static void read_piped_prompt(chat *c, pumice_error *err) {
    bool has_one_reply = c->chosen->is_single_turn || c->chosen->is_raw;
    if (!has_one_reply || failed(err))
        return;
    if (!c->inputs.prompt && !c->has_terminal)
        c->inputs.prompt = read_text_stream(stdin, "standard input", MAX_TEXT_BYTES, err);
    if (c->inputs.prompt ? !*c->inputs.prompt : c->chosen->is_raw)
        refuse(err, "the prompt is empty; give one with -p or -f, or on standard input");
}

void chat_command(settings *chosen, pumice_error *err) {
    chat c = {&chosen->chat, .history = must_have(json_array(), err),
              .has_terminal = isatty(STDIN_FILENO)};
    chat_inputs_read(&c.inputs, chosen, err);
    pumice_language_options options = chosen->language;
    options.chat_template = c.inputs.chat_template;
    c.model = open_chosen_model(chosen, options, err);
    c.conversation = pumice_conversation_create(c.model, err);
    c.request = request_of(&c.inputs, c.chosen, c.model);
    c.request.should_stop = should_stop;
    read_piped_prompt(&c, err);

    if (!failed(err) && c.chosen->is_raw) {
        c.request.prompt = c.inputs.prompt;
        stream_reply(&c, err);
    } else if (!failed(err)) {
        converse(&c, err);
    }
    pumice_conversation_free(c.conversation);
    pumice_language_model_close(c.model);
    json_decref(c.history);
    chat_inputs_free(&c.inputs);
}
