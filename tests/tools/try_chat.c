// try_chat REQUESTS.json [MODEL]
// Answers each request of a JSON list with a line of JSON, which has "error" if it failed.
//   {"template", "variables", "now"}                          gives "text"
//   {"text", "literal", "begin"}                              gives "ids", "decoded", "ends"
//   {"messages", "tools", "arguments", "template", "now"}     gives "text", "ids", "history", ...
// MODEL is a GGUF file or a folder, and needs no weights. The log goes to standard error.
#include <stdlib.h>

#include "base/file.h"
#include "text/chat.h"
#include "text/tool_calls.h"
#include "tokens/template.h"
#include "tokens/unicode.h"

static void print_log(pumice_log_level level, const char *line, void *context) {
    (void)level;
    fprintf(context, "%s\n", line);
}

static void print_text(const char *key, text_span text) {
    printf("\"%s\": \"", key);
    for (size_t i = 0; i < text.length; i++) {
        uint8_t byte = (uint8_t)text.bytes[i];
        printf(byte < ' ' || byte == '"' || byte == '\\' ? "\\u%04x" : "%c", byte);
    }
    printf("\", ");
}

static void print_ids(const char *key, const int32_t *ids, size_t count) {
    printf("\"%s\": [", key);
    for (size_t i = 0; i < count; i++)
        printf("%s%d", i ? ", " : "", ids[i]);
    printf("], ");
}

static time_t time_of(const json *request) {
    return (time_t)json_whole_number(json_member(request, "now"), 0);
}

static void try_template(const json *request, error *err) {
    text_template *parsed = template_parse(json_span(json_member(request, "template")), err);
    template_input input = {.foreign = json_member(request, "variables"), .now = time_of(request)};
    rendering result = template_render(parsed, input, err);
    print_text("text", (text_span){result.text, result.length});
    rendering_free(&result);
    template_free(parsed);
}

static void try_text(const tokenizer *t, const json *request, error *err) {
    encode_options options = {.with_begin = json_flag(json_member(request, "begin"), false),
                              .is_literal = json_flag(json_member(request, "literal"), false)};
    size_t count, ends = 0;
    int32_t *ids =
        tokenizer_encode_with(t, json_span(json_member(request, "text")), options, &count, err);
    print_ids("ids", ids, count);
    utf8_stream characters = {0};
    text_buffer decoded = {0};
    for (size_t i = 0; i < count; i++) {
        utf8_stream_add(&characters, tokenizer_piece(t, ids[i]), &decoded, err);
        if (tokenizer_ends_generation(t, ids[i]))
            ids[ends++] = ids[i];
    }
    print_text("decoded", buffer_text(&decoded));
    print_ids("ends", ids, ends);
    free(decoded.items);
    free(ids);
}

static void try_messages(const tokenizer *t, const json *request, error *err) {
    static const char *const syntaxes[] = {"raw", "think", "json", "tags", "bare", "harmony"};
    chat_template *c = chat_template_open(t, json_text(json_member(request, "template")), err);
    chat_request chat = {json_member(request, "messages"), json_member(request, "tools"),
                         json_member(request, "arguments"), time_of(request),
                         json_flag(json_member(request, "continues"), false)};
    text_prompt prompt = prompt_from_chat(c, chat, err);
    print_text("text", span_of(prompt.text ? prompt.text : ""));
    print_ids("ids", prompt.tokens, (size_t)prompt.count);
    print_text("syntax", span_of(syntaxes[prompt.format.syntax]));
    printf("\"history\": %d, \"in_reasoning\": %d, ", prompt.history_count,
           prompt.format.starts_in_reasoning);
    prompt_free(&prompt);
    chat_template_close(c);
}

static void answer(const tokenizer *t, const json *request) {
    error err = {0};
    putchar('{');
    if (t && json_member(request, "messages"))
        try_messages(t, request, &err);
    else if (t && json_member(request, "text"))
        try_text(t, request, &err);
    else
        try_template(request, &err);
    if (failed(&err))
        print_text("error", span_of(err.message));
    puts("\"done\": true}");
}

int main(int argc, char **argv) {
    if (argc != 2 && argc != 3) {
        fputs("usage: try_chat REQUESTS.json [MODEL]\n", stderr);
        return 2;
    }
    pumice_set_log(print_log, stderr);
    error err = {0};
    json *requests = json_parse_file(argv[1], &err);
    const char *model = argv[2];
    checkpoint *file = model && !is_folder(model) ? checkpoint_open(model, &err) : NULL;
    tokenizer *t =
        model ? tokenizer_open_language(&(network){.file = file, .path = model}, &err) : NULL;
    for (size_t i = 0; i < json_count(requests) && !failed(&err); i++)
        answer(t, json_item(requests, i));
    if (failed(&err))
        fprintf(stderr, "error: %s\n", err.message);
    tokenizer_close(t);
    checkpoint_close(file);
    json_free(requests);
    return failed(&err);
}
