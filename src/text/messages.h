// Messages and tools as OpenAI's clients send them, in the shapes that templates read.
#pragma once

#include "base/json.h"

// What a template asks of its messages.
typedef struct {
    bool knows_developer; // else that role becomes "system"
    bool reads_thinking;  // rather than reasoning_content
    bool has_one_aside;   // a message with a call may have content or reasoning, but not both
    bool wants_short_ids; // a call's id is nine letters or digits
} message_habits;

// Both return a list to json_free(). Errors name the message or tool, counted from 1.
json *shape_messages(const json *messages, message_habits habits, error *err);
json *shape_tools(const json *tools, error *err);
