#pragma once

#include "options.h"

typedef void command_function(settings *chosen, pumice_error *err);

typedef struct {
    const char *name, *operands, *summary;
    unsigned bit;
    command_function *run;
} command;

// The bits whose flags it takes.
static inline unsigned flags_of(const command *c) {
    return c->bit == FOR_BENCH   ? FOR_BENCH | FOR_LANGUAGE_BENCH
           : c->bit & FOR_SERVER ? FOR_SERVER
                                 : c->bit;
}

// The man page's sections of commands and flags.
void print_manual(const command *commands, size_t count);

command_function image_command, bench_command, devices_command, doctor_command, inspect_command,
    pull_command, language_bench_command, chat_command, perplexity_command, convert_command,
    serve_command;

// Whether all the models on a server's command line are language models.
bool names_only_language_models(int count, char **arguments);

// stable-diffusion.cpp's --list-devices.
void print_device_names(void);
