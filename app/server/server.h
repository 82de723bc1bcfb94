// What the parts of `pumice serve` share. Each connection has a thread, on which its routes run.
// One more thread, the worker, is the only one to use the engine.
#pragma once

#include <pthread.h>

#include "chat_request.h"

typedef struct server {
    const settings *flags; // the defaults of requests
    chat_inputs chat;      // the texts and files that the flags of chats name
    pumice_engine *engine;
    struct catalogue *models;
    struct worker *worker;
    struct job_list *jobs;
    struct text_service *text;

    pthread_mutex_t lock; // of all that connections share with the worker; held only briefly
    bool is_stopping;
    int admitted; // requests that hold a place in the queue
} server;

// Waits for `changed` as pthread_cond_wait does, with the lock held, but at most so long.
void server_wait(server *s, pthread_cond_t *changed, double seconds);
