// What the parts of `pumice serve` share. Each connection has a thread, on which its routes run.
// One more thread, the worker, is the only one to use the engine.
#pragma once

#include <pthread.h>

#include "chat_request.h"

enum {
    MAX_CONNECTIONS = 512,
    MAX_BODY_BYTES = 64 << 20,
    MAX_HELD_BYTES = 1 << 30,
    MAX_NESTING = 64,
    MAX_JSON_VALUES = 1 << 19,
    MAX_FORM_PARTS = 64,
};

typedef struct server {
    const settings *flags; // the defaults of requests
    chat_inputs chat;      // the texts and files that the flags of chats name
    pumice_engine *engine;
    struct guards *guards;
    struct catalogue *models;
    struct worker *worker;
    struct job_list *jobs;
    struct census *census;
    struct text_service *text;

    pthread_mutex_t lock; // of all that connections share with the worker; held only briefly
    _Atomic bool is_stopping;
    int admitted;      // requests that hold a place in the queue
    size_t held_bytes; // of the bodies and input pictures of all requests
    int exchanges;     // that are under way
} server;

// What a request holds of the queue and of the memory for inputs.
typedef struct {
    int places;
    size_t bytes;
} claim;

void release_claim(server *s, claim *held); // with the lock held

// Waits for `changed` as pthread_cond_wait does, with the lock held, but at most so long.
void server_wait(server *s, pthread_cond_t *changed, double seconds);
