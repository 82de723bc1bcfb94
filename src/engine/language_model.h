// A language model of the public API, as the files of engine/ share it.
#pragma once

#include <pthread.h>

#include "engine/placement.h"
#include "text/reply.h"

struct pumice_language_model {
    checkpoint *file;
    const network *net;
    placement devices;
    session_options options;
    pumice_language_facts facts;
    int vocabulary;  // it may have more ids than the tokenizer
    int slice;       // of a prompt, in tokens, as the last ones' times suggest; 0 before the first
    int64_t batches; // that have added tokens to replies

    // Each is made when it is first needed
    session *session;
    pthread_mutex_t text_lock; // of the next two
    tokenizer *tokenizer;
    chat_template *chat_template;
    token_index *index;
    LIST(float) logits;       // a row for each reply of a batch
    sequence *bench_sequence; // keeps a depth from one test to the next
};

typedef struct {
    pumice_prompt shown; // first, so that each is the other's address
    const pumice_language_model *model;
    _Atomic int holders; // its maker, and each reply to it
    text_prompt prompt;
    json *tools;      // to which the prompt refers
    grammar *grammar; // may be NULL
} prepared_prompt;

// Each returns NULL with the error set. Any thread may call the last two.
session *language_session(pumice_language_model *model, error *err);
const tokenizer *language_tokenizer(pumice_language_model *model, error *err);
const chat_template *language_template(pumice_language_model *model, error *err);

// Until it is called again with NULL, the model's devices ask `should_stop`.
void language_watch(pumice_language_model *model, pumice_stop_function *should_stop, void *context);
