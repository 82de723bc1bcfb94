#pragma once

#include "options.h"

typedef void command_function(settings *chosen, pumice_error *err);

command_function image_command, bench_command, devices_command, doctor_command, inspect_command,
    pull_command, language_bench_command, chat_command, perplexity_command, convert_command;

// stable-diffusion.cpp's --list-devices.
void print_device_names(void);
