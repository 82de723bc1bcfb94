#include "chat_request.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "language.h"
#include "text.h"

// llama.cpp's escapes: \n \r \t \' \" \\ and \xHH. Any other backslash is text.
static void read_escapes(char *text) {
    static const char letters[] = "nrt'\"\\", meanings[] = "\n\r\t'\"\\";
    char *end = text;
    for (const char *from = text; *from; from++) {
        const char *letter = from[0] == '\\' && from[1] ? strchr(letters, from[1]) : NULL;
        bool is_byte = strncmp(from, "\\x", 2) == 0 && isxdigit((unsigned char)from[2]) &&
                       isxdigit((unsigned char)from[3]) && strncmp(from + 2, "00", 2) != 0;
        if (letter) {
            *end++ = meanings[letter - letters];
            from++;
        } else if (is_byte) {
            *end++ = (char)strtol((char[]){from[2], from[3], 0}, NULL, 16);
            from += 3;
        } else {
            *end++ = *from;
        }
    }
    *end = '\0';
}

static char *copy_text(const char *flag, const char *text, bool has_escapes, pumice_error *err) {
    char *copy = text ? must_have(strdup(text), err) : NULL;
    if (copy && has_escapes)
        read_escapes(copy);
    if (copy && !is_utf8(copy))
        refuse(err, "the text of %s is not valid UTF-8", flag);
    return copy;
}

static char *text_or_file(const char *flag, const char *text, const char *path, bool has_escapes,
                          pumice_error *err) {
    if (text && path)
        refuse(err, "%s and the file %s are both given; give one", flag, path);
    if (failed(err))
        return NULL;
    return path ? read_text_file(path, MAX_TEXT_BYTES, err)
                : copy_text(flag, text, has_escapes, err);
}

static char *template_arguments(const chat_settings *chosen, pumice_error *err) {
    const char *given = chosen->template_arguments;
    json_error_t problem = {0};
    json_t *arguments = json_loads(given ? given : "{}", 0, &problem);
    if (!json_is_object(arguments))
        refuse(err, "--chat-template-kwargs takes a JSON object, not '%.80s'%s%s", given,
               arguments ? "" : ": ", problem.text);
    if (strcmp(chosen->reasoning, "auto") != 0)
        json_object_set(arguments, "enable_thinking",
                        json_boolean(strcmp(chosen->reasoning, "on") == 0));
    if (chosen->reasoning_effort && strcmp(chosen->reasoning_effort, "default") != 0)
        json_object_set_new(arguments, "reasoning_effort", any_text(chosen->reasoning_effort));
    char *text = json_object_size(arguments) ? must_have(json_dumps(arguments, 0), err) : NULL;
    json_decref(arguments);
    return text;
}

static pumice_token_bias read_bias(const char *text, pumice_error *err) {
    char *sign, *end;
    long token = strtol(text, &sign, 10);
    float bias = strtof(sign, &end);
    if (!isdigit((unsigned char)*text) || token > INT32_MAX || (*sign != '+' && *sign != '-') ||
        *end || !(bias < INFINITY))
        refuse(err,
               "--logit-bias takes a token's id and a signed number, as in 15043+1, not '%.80s'",
               text);
    return (pumice_token_bias){(int32_t)token, bias};
}

void chat_inputs_read(chat_inputs *inputs, const settings *chosen, pumice_error *err) {
    const chat_settings *chat = &chosen->chat;
    bool has_escapes = !chat->keeps_backslashes;
    const char *source = chosen->language.chat_template;
    if (source && !strchr(source, '{'))
        refuse(err, "not built yet: templates by name, which --chat-template %.80s asks for",
               source);
    inputs->prompt = text_or_file("-p", chat->prompt, chosen->text_file, has_escapes, err);
    inputs->system = text_or_file("-sys", chat->system, chat->system_file, false, err);
    inputs->chat_template =
        text_or_file("--chat-template", source, chat->template_file, false, err);
    inputs->tools = text_or_file("--tools", NULL, chat->tools_file, false, err);
    inputs->schema = text_or_file("-j", chat->schema, chat->schema_file, false, err);
    inputs->template_arguments = template_arguments(chat, err);
    for (int i = 0; i < chat->stops.count; i++)
        inputs->stops[i] = copy_text("-r", chat->stops.items[i], has_escapes, err);
    for (int i = 0; i < chat->biases.count; i++)
        inputs->biases[i] = read_bias(chat->biases.items[i], err);
    if (chat->is_raw &&
        (inputs->system || inputs->chat_template || inputs->tools || inputs->template_arguments))
        refuse(err, "-no-cnv uses no template, so it takes no system message, tools or template");
}

void chat_inputs_free(chat_inputs *inputs) {
    free(inputs->prompt);
    free(inputs->system);
    free(inputs->chat_template);
    free(inputs->tools);
    free(inputs->schema);
    free(inputs->template_arguments);
    for (int i = 0; i < MAX_TEXTS; i++)
        free(inputs->stops[i]);
}

static float real_or(float given, float usual) {
    return isnan(given) ? usual : given;
}

static int count_or(int given, int usual) {
    return given == NOT_GIVEN ? usual : given;
}

pumice_reply_request request_of(const chat_inputs *inputs, const chat_settings *chosen,
                                const pumice_language_model *model) {
    pumice_reply_request request = pumice_reply_defaults(model);
    const pumice_sampling given = chosen->sampling, usual = request.sampling;
    request.sampling = (pumice_sampling){
        .temperature = real_or(given.temperature, usual.temperature),
        .top_k = count_or(given.top_k, usual.top_k),
        .top_p = real_or(given.top_p, usual.top_p),
        .min_p = real_or(given.min_p, usual.min_p),
        .typical_p = real_or(given.typical_p, usual.typical_p),
        .penalty_window = count_or(given.penalty_window, usual.penalty_window),
        .repeat_penalty = real_or(given.repeat_penalty, usual.repeat_penalty),
        .presence_penalty = real_or(given.presence_penalty, usual.presence_penalty),
        .frequency_penalty = real_or(given.frequency_penalty, usual.frequency_penalty),
        .biases = inputs->biases,
        .bias_count = chosen->biases.count,
        .seed = chosen->seed < 0 ? usual.seed : (uint64_t)chosen->seed,
    };
    request.tools = inputs->tools;
    request.schema = inputs->schema;
    request.template_arguments = inputs->template_arguments;
    request.most_tokens = chosen->most_tokens;
    request.stops = (const char *const *)inputs->stops;
    request.stop_count = chosen->stops.count;
    request.ignores_end = chosen->ignores_end;
    return request;
}
