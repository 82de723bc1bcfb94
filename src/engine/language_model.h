// A language model of the public API, as the files of engine/ share it.
#pragma once

#include "engine/placement.h"
#include "text/chat.h"
#include "text/session.h"

struct pumice_language_model {
    checkpoint *file;
    const network *net;
    placement devices;
    session_options options;
    pumice_language_facts facts;

    // Each is made when it is first needed
    session *session;
    tokenizer *tokenizer;
    chat_template *chat_template;
    LIST(float) logits;       // a row for each reply of a batch
    sequence *bench_sequence; // keeps a depth from one test to the next
};

// Both return NULL with the error set.
session *language_session(pumice_language_model *model, error *err);
const tokenizer *language_tokenizer(pumice_language_model *model, error *err);

// Until it is called again with NULL, the model's devices ask `should_stop`.
void language_watch(pumice_language_model *model, pumice_stop_function *should_stop, void *context);
