// The <lora:NAME:WEIGHT> tags of a prompt.
#pragma once

#include "options.h"

typedef struct {
    const char *prompt;   // without any tag
    const char *recorded; // without the tags of files that are absent
    int count;
    pumice_lora items[PUMICE_MAX_LORAS];
} lora_list;

// Text lives as long as the settings. The weights of a file that is named twice add up.
lora_list find_loras(settings *job, pumice_error *err);
