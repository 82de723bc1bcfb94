// From the flags of `pumice chat` to all of a request but its messages.
#pragma once

#include "options.h"

// It owns its text.
typedef struct {
    char *prompt, *system, *chat_template, *tools, *template_arguments, *schema; // each may be NULL
    char *stops[MAX_TEXTS];
    pumice_token_bias biases[MAX_TEXTS];
} chat_inputs;

void chat_inputs_read(chat_inputs *inputs, const settings *chosen, pumice_error *err);
void chat_inputs_free(chat_inputs *inputs);

// It refers to `inputs`.
pumice_reply_request request_of(const chat_inputs *inputs, const chat_settings *chosen,
                                const pumice_language_model *model);
