// A request for one or more replies, from its route to the worker and back.
#pragma once

#include "byte_list.h"
#include "catalogue.h"

enum { MAX_CHOICES = PUMICE_MAX_CONVERSATIONS };

// A reply as far as it has come, in memory of its own.
typedef struct {
    pumice_reply now;
    byte_list reasoning, answer, calls, tokens, alternatives, stop;
    pumice_error failure;
    bool has_begun;
} reply_copy;

// Adds what `reply` has that the copy lacks. The copy has failed if that finds no memory.
void copy_reply(reply_copy *copy, const pumice_reply *reply, int alternatives);

typedef struct text_job text_job;

typedef struct choice {
    text_job *job;
    pumice_reply_request request; // it owns the prepared prompt, until a slot takes that over
    char *echo;                   // the prompt's text, if the answer repeats it

    // Under the server's lock
    reply_copy shared;
    struct choice *next; // that waits

    // The connection's
    reply_copy own;
    pumice_reply sent; // only its counts and its end mean anything
} choice;

// How one family of routes answers. Its functions run on the connection's thread.
typedef struct {
    const char *id_prefix;
    json_t *(*whole)(text_job *job);
    void (*open)(text_job *job); // the stream; may be NULL
    void (*more)(text_job *job, choice *c);
    void (*close)(text_job *job); // with an error, if the exchange has one
} dialect;

struct text_job {
    exchange *x; // not for the worker, since the job may outlive it
    const dialect *dialect;
    served_model *model;
    char id[40];
    json_int_t created;
    json_t *body; // keeps the texts of the requests
    bool streams, reports_usage, reports_timings, reports_tokens, forgets_cache;

    pumice_reply_request request; // that each choice starts from
    const char *stops[64];
    byte_list biases;
    choice choices[MAX_CHOICES];
    int choice_count;

    json_t *output;     // the blocks so far, in the dialects that have them
    size_t block_start; // in its part of the reply
    int open_block, event_count;
    bool is_open;

    pthread_cond_t changed;
    _Atomic bool is_abandoned;
    _Atomic int holders; // the exchange, and each choice that the worker has yet to end
};

// It is released when the exchange ends. NULL with the error set.
text_job *text_job_create(exchange *x, const dialect *how);
void text_job_release(text_job *job);

// Has the choices written, and answers with them.
void text_job_run(text_job *job);

// text_service.c
void queue_choices(server *s, text_job *job);
int slot_count(const server *s);
