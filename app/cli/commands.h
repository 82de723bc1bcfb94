#pragma once

#include "options.h"

typedef void command_function(settings *chosen, pumice_error *err);

command_function image_command, bench_command, devices_command, doctor_command, inspect_command,
    pull_command, language_bench_command, chat_command, perplexity_command, convert_command,
    serve_command;

// Whether all the models on a server's command line are language models.
bool names_only_language_models(int count, char **arguments);

// stable-diffusion.cpp's --list-devices.
void print_device_names(void);
