// An input is a byte that picks the format, and a model's reply.
#include "fuzz.h"
#include "text/reply_parser.h"

static const char *const seeds[] = {
    "\x01<think>a</think> b STO",
    "\x02<tool_call>{\"name\": \"f\", \"arguments\": {\"n\": \"\\\"\"}}</tool_call>",
    "\x03<tool_call><function=f><parameter=n>\n[1]\n</parameter></function></tool_call>",
    "\x04{\"name\": \"f\", \"parameters\": \"{}\"}",
    "\x05<|channel|>analysis<|message|>a<|end|><|start|>assistant to=functions.f<|message|>{}",
};

void add_seeds(void) {
    add_text_seeds(seeds, COUNT(seeds));
}

void try_input(const uint8_t *bytes, size_t size) {
    static const char list[] =
        "[{\"name\": \"f\", \"parameters\": {\"properties\": {\"n\": {\"type\": \"array\"}}}}]";
    if (!size)
        return;
    error err = {0};
    json *tools = json_parse(list, strlen(list), &err);
    reply_format format = {(reply_syntax)(bytes[0] % (SYNTAX_HARMONY + 1)), bytes[0] > 127,
                           .tools = tools};
    reply_parser *p = reply_parser_create(format, (const char *const[]){"STOP"}, 1, &err);
    reply_parser_add(p, (text_span){(const char *)bytes + 1, size - 1}, &err);
    reply_parser_finish(p, &err);
    REQUIRE(!failed(&err));
    reply_parts parts = reply_parser_parts(p);
    for (int i = 0; i < parts.call_count; i++) {
        json *arguments =
            json_parse(parts.calls[i].arguments, strlen(parts.calls[i].arguments), &err);
        REQUIRE(json_kind_of(arguments) == KIND_OBJECT);
        json_free(arguments);
    }
    reply_parser_free(p);
    json_free(tools);
}
