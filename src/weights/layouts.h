// The rows of which a published layout's table is made. Private to this folder.
#pragma once

#include "weights/naming.h"

typedef struct naming_row {
    const char *stored;             // NULL ends a table
    const char *canonical;          // NULL if the same; "a|b" cuts the rows in two
    const struct naming_row *parts; // of a block
    enum { MODULE, TENSOR, HARMLESS, BACKWARDS } kind;
} naming_row;

// clang-format off
#define SAME(name)                    {name, NULL, NULL, MODULE}
#define RENAME(name, canonical)       {name, canonical, NULL, MODULE}
#define BLOCK(name, canonical, rows)  {name, canonical, rows, MODULE}
#define ALONE(name)                   {name, NULL, NULL, TENSOR}
#define RENAME_ALONE(name, canonical) {name, canonical, NULL, TENSOR}
#define UNUSED(name)                  {name, NULL, NULL, HARMLESS}
#define END                           {NULL, NULL, NULL, MODULE}
// clang-format on

enum { MAX_LAYOUTS = 4 };

// The first of the layouts that knows the name decides. A NULL ends them early.
translation translate_by(const naming_row *const layouts[MAX_LAYOUTS], const char *name,
                         int levels);

// A dense decoder without its output, as a text encoder is.
extern const naming_row decoder_transformers[], decoder_gguf[];
