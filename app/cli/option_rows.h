// The parts of the table of options, and the shorthand that they are written in.
#pragma once

#include "options.h"

#define STORED(how, member) .kind = (how), .field = offsetof(settings, member)
#define SWITCH(member) STORED(KIND_SWITCH, member)
#define CLEAR(member) STORED(KIND_CLEAR, member)
#define TEXT(member) STORED(KIND_TEXT, member)
#define PATH(member) STORED(KIND_PATH, member)
#define REAL(member) STORED(KIND_REAL, member)
#define FRACTION(member) STORED(KIND_REAL, member), .lowest = 0, .highest = 1
#define INTEGER(member, low, high) STORED(KIND_INTEGER, member), .lowest = (low), .highest = (high)
#define IDLE(how) .kind = (how), .effect = EFFECT_IDLE, .lowest = INT_MIN, .highest = INT_MAX
#define UNBUILT .kind = KIND_TEXT, .effect = EFFECT_UNBUILT
#define UNBUILT_UNLESS(text) UNBUILT, .neutral = (text)
#define UNBUILT_SWITCH .kind = KIND_SWITCH, .effect = EFFECT_UNBUILT
#define NOT_SERVED .except = FOR_SERVER
#define RANGES(member, low, high) STORED(KIND_RANGES, member), .lowest = (low), .highest = (high)

// options_image.c
extern const option_row model_rows[], file_rows[], convert_rows[], type_rows[], editing_rows[],
    hires_rows[], picture_rows[], sampling_rows[], output_rows[], bench_rows[], idle_rows[],
    unbuilt_rows[];

// options_chat.c
extern const option_row language_model_rows[], chat_rows[], token_sampling_rows[],
    perplexity_rows[], language_idle_rows[], language_unbuilt_rows[];

// options_server.c
extern const option_row server_rows[], server_idle_rows[], server_unbuilt_rows[];

// options_language_bench.c
extern const option_row language_bench_rows[], language_bench_idle_rows[],
    language_bench_unbuilt_rows[];
