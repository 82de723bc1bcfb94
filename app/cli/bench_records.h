// The results of language benchmarks, as JSON objects with llama-bench's fields, and their formats.
#pragma once

#include <jansson.h>

#include "common.h"

enum { MAX_COLUMNS = 24 };

typedef struct {
    char text[256];
} cell;

typedef struct {
    const char *field, *title;
    int width; // negative for text that starts at the left
} column;

// The settings by which tests may differ, in the order of a table. Ends with an empty one.
extern const column setting_columns[];

double number_in(const json_t *record, const char *field);
// A field's value. Text is made harmless for a terminal and for a table.
cell field_cell(const json_t *record, const char *field);
cell test_name(const json_t *record); // "pp512", "tg128 @ d4096"
cell speed_cell(const json_t *record);

// A table in Markdown. Both take `count` columns.
void print_table_heading(const column *columns, size_t count);
void print_table_row(const column *columns, const cell *cells, size_t count);

typedef struct {
    const char *format;
    json_t *shown_fields; // an object whose keys are the settings that a table shows
    size_t count;         // printed so far
} record_printer;

void print_record(record_printer *printer, const json_t *record);
void finish_records(const record_printer *printer);

// Prints the tests of two files side by side.
void compare_records(const char *before_path, const char *after_path, pumice_error *err);
