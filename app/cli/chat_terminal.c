#include "chat_terminal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "language.h"
#include "text.h"

// Appends a line to the `*length` bytes of `text`, without its end. False at the end of the input.
static bool read_line(char *text, size_t *length, pumice_error *err) {
    size_t start = *length;
    int next;
    while ((next = getchar()) != EOF && next != '\n' && *length < MAX_TEXT_BYTES)
        text[(*length)++] = (char)next;
    if (*length >= MAX_TEXT_BYTES)
        refuse(err, "a message is longer than the limit of %d bytes", MAX_TEXT_BYTES);
    if (ferror(stdin))
        refuse(err, "cannot read standard input: %s", strerror(errno));
    bool is_line = next != EOF || *length > start;
    *length -= *length > start && text[*length - 1] == '\r';
    return is_line && !failed(err);
}

char *read_message(bool reads_many_lines, pumice_error *err) {
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    char *text = must_have(malloc(MAX_TEXT_BYTES + 1), err);
    size_t length = 0;
    bool has_any = false, goes_on = true;
    while (text && goes_on && read_line(text, &length, err)) {
        has_any = true;
        bool has_backslash = length > 0 && text[length - 1] == '\\';
        length -= has_backslash;
        goes_on = has_backslash != reads_many_lines;
        text[length++] = '\n';
    }
    if (has_any) {
        text[--length] = '\0';
        if (strlen(text) != length || !is_utf8(text))
            refuse(err, "the input is not text in UTF-8");
    }
    size_t mark = has_any && strncmp(text, byte_order_mark, 3) == 0 ? 3 : 0;
    char *message = has_any && !failed(err) ? must_have(strdup(text + mark), err) : NULL;
    free(text);
    return message;
}

void print_model_text(const char *text, size_t length, FILE *stream) {
    enum { DELETE = 0x7F, FIRST_PICTURE = 0x80, DELETE_PICTURE = 0xA1 }; // last bytes of U+24xx
    const unsigned char *end = (const unsigned char *)text + length;
    for (const unsigned char *c = (const unsigned char *)text; c < end; c++) {
        if (*c == '\r')
            continue;
        if ((*c < ' ' && *c != '\n' && *c != '\t') || *c == DELETE) {
            fprintf(stream, "\xE2\x90%c", *c == DELETE ? DELETE_PICTURE : FIRST_PICTURE + *c);
        } else if (*c == 0xC2 && c + 1 < end && c[1] < 0xA0) { // U+0080 to U+009F
            fputs("\xEF\xBF\xBD", stream);
            c++;
        } else {
            fputc(*c, stream);
        }
    }
}

void end_line(reply_view *view) {
    if (view->open_line) {
        fputc('\n', view->open_line);
        fflush(view->open_line);
    }
    view->open_line = NULL;
}

// Each piece ends undimmed, since the program may be killed after any of them.
static void show_text(reply_view *view, const char *text, size_t length, FILE *stream) {
    if (!length)
        return;
    if (view->open_line != stream)
        end_line(view);
    bool is_dim = stream == stderr && view->dims_reasoning;
    fputs(is_dim ? "\033[2m" : "", stream);
    print_model_text(text, length, stream);
    fputs(is_dim ? "\033[0m" : "", stream);
    fflush(stream);
    view->open_line = text[length - 1] == '\n' ? NULL : stream;
}

static void show_call(reply_view *view, const pumice_tool_call *call, pumice_error *err) {
    json_t *object = json_pack("{so so*}", "name", any_text(call->name), "arguments",
                               json_loads(call->arguments, JSON_ALLOW_NUL, NULL));
    char *line = must_have(json_dumps(object, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15)), err);
    end_line(view);
    if (line)
        show_text(view, line, strlen(line), stdout);
    end_line(view);
    free(line);
    json_decref(object);
}

void show_more(reply_view *view, const pumice_reply *reply, pumice_error *err) {
    show_text(view, reply->reasoning + view->reasoning_length,
              reply->reasoning_length - view->reasoning_length, stderr);
    show_text(view, reply->answer + view->answer_length, reply->answer_length - view->answer_length,
              stdout);
    view->reasoning_length = reply->reasoning_length;
    view->answer_length = reply->answer_length;
    while (view->call_count < reply->call_count)
        show_call(view, &reply->calls[view->call_count++], err);
    if (ferror(stdout))
        refuse(err, "cannot write to standard output: %s", strerror(errno));
}

static double rate(int tokens, double seconds) {
    return seconds > 0 ? tokens / seconds : 0;
}

// The first token comes with the prompt, so it does not count towards the speed of generation.
void show_timings(const pumice_reply *reply) {
    int evaluated = reply->prompt_tokens - reply->cached_tokens;
    fprintf(stderr,
            "[ Prompt: %d tokens, %d cached, %.1f t/s | Generation: %d tokens, %.1f t/s ]\n",
            reply->prompt_tokens, reply->cached_tokens, rate(evaluated, reply->prompt_seconds),
            reply->generated_tokens, rate(reply->generated_tokens - 1, reply->generation_seconds));
}
