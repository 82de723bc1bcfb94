#include "bench_records.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { DIGITS = 10 };

const column setting_columns[] = {
    {"n_gpu_layers", "ngl", 3},
    {"n_cpu_moe", "n_cpu_moe", 10},
    {"n_threads", "threads", 7},
    {"n_ctx", "n_ctx", 7},
    {"n_batch", "n_batch", 7},
    {"n_ubatch", "n_ubatch", 8},
    {"type_k", "type_k", 6},
    {"type_v", "type_v", 6},
    {"flash_attn", "fa", 3},
    {"devices", "dev", -12},
    {0},
};

PRINTF_LIKE(1) static cell make_cell(const char *format, ...) {
    cell made;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(made.text, sizeof made.text, format, arguments);
    va_end(arguments);
    return made;
}

double number_in(const json_t *record, const char *field) {
    return json_number_value(json_object_get(record, field));
}

cell field_cell(const json_t *record, const char *field) {
    const json_t *value = json_object_get(record, field);
    if (json_is_boolean(value))
        return make_cell("%d", json_is_true(value));
    if (json_is_number(value))
        return make_cell(json_is_real(value) ? "%f" : "%.0f", json_number_value(value));
    cell made = make_cell("%s", json_is_string(value) ? json_string_value(value) : "");
    for (char *c = made.text; *c; c++)
        if (iscntrl((unsigned char)*c) || *c == '|')
            *c = '?';
    return made;
}

cell test_name(const json_t *record) {
    double prompt = number_in(record, "n_prompt"), generated = number_in(record, "n_gen"),
           depth = number_in(record, "n_depth");
    cell name = generated == 0 ? make_cell("pp%.0f", prompt)
                : prompt == 0  ? make_cell("tg%.0f", generated)
                               : make_cell("pp%.0f+tg%.0f", prompt, generated);
    return depth > 0 ? make_cell("%s @ d%.0f", name.text, depth) : name;
}

cell speed_cell(const json_t *record) {
    return make_cell("%.2f ± %.2f", number_in(record, "avg_ts"), number_in(record, "stddev_ts"));
}

static void print_cell(const char *text, int width) {
    int extra_bytes = 0; // of characters that have several
    for (const char *c = text; *c; c++)
        extra_bytes += (*c & 0xC0) == 0x80;
    printf("| %*s ", width < 0 ? width - extra_bytes : width + extra_bytes, text);
}

void print_table_heading(const column *columns, size_t count) {
    for (size_t i = 0; i < count; i++)
        print_cell(columns[i].title, columns[i].width);
    puts("|");
    for (size_t i = 0; i < count; i++) {
        fputs("| ", stdout);
        for (int j = 1; j < abs(columns[i].width); j++)
            putchar('-');
        fputs(columns[i].width < 0 ? "- " : ": ", stdout);
    }
    puts("|");
}

void print_table_row(const column *columns, const cell *cells, size_t count) {
    for (size_t i = 0; i < count; i++)
        print_cell(cells[i].text, columns[i].width);
    puts("|");
}

static cell scaled_cell(double value, double unit, const char *small, const char *large) {
    double mega = value / unit / unit;
    return mega < unit ? make_cell("%.2f %s", mega, small)
                       : make_cell("%.2f %s", mega / unit, large);
}

static void print_markdown(record_printer *printer, const json_t *record) {
    column columns[MAX_COLUMNS] = {{.title = "model", .width = -30},
                                   {.title = "size", .width = 10},
                                   {.title = "params", .width = 10},
                                   {.title = "backend", .width = -10}};
    cell cells[MAX_COLUMNS] = {field_cell(record, "model_type"),
                               scaled_cell(number_in(record, "model_size"), 1024, "MiB", "GiB"),
                               scaled_cell(number_in(record, "model_n_params"), 1000, "M", "B"),
                               field_cell(record, "backends")};
    size_t count = 4;
    if (!printer->count) {
        bool is_on_cpu = strcmp(field_cell(record, "backends").text, "CPU") == 0;
        json_object_set(printer->shown_fields, is_on_cpu ? "n_threads" : "n_gpu_layers",
                        json_true());
    }
    for (const column *setting = setting_columns; setting->field; setting++)
        if (json_is_true(json_object_get(printer->shown_fields, setting->field))) {
            columns[count] = *setting;
            cells[count++] = field_cell(record, setting->field);
        }
    columns[count] = (column){.title = "test", .width = 15};
    cells[count++] = test_name(record);
    columns[count] = (column){.title = "t/s", .width = 20};
    cells[count++] = speed_cell(record);

    if (!printer->count)
        print_table_heading(columns, count);
    print_table_row(columns, cells, count);
}

static void print_quoted(const char *text) {
    putchar('"');
    for (; *text; text++) {
        if (*text == '"')
            putchar('"');
        putchar(*text);
    }
    putchar('"');
}

static void print_csv_line(const json_t *record, bool is_heading) {
    const char *field, *separator = "";
    json_t *value;
    json_object_foreach((json_t *)record, field, value) {
        if (json_is_array(value))
            continue;
        fputs(separator, stdout);
        separator = ",";
        if (is_heading)
            fputs(field, stdout);
        else if (json_is_string(value))
            print_quoted(json_string_value(value));
        else
            print_quoted(field_cell(record, field).text);
    }
    putchar('\n');
}

void print_record(record_printer *printer, const json_t *record) {
    if (strcmp(printer->format, "md") == 0) {
        print_markdown(printer, record);
    } else if (strcmp(printer->format, "csv") == 0) {
        if (!printer->count)
            print_csv_line(record, true);
        print_csv_line(record, false);
    } else if (strcmp(printer->format, "json") == 0) {
        fputs(printer->count ? ",\n" : "[\n", stdout);
        json_dumpf(record, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(DIGITS));
    } else {
        json_dumpf(record, stdout, JSON_REAL_PRECISION(DIGITS));
        putchar('\n');
    }
    printer->count++;
    fflush(stdout);
}

void finish_records(const record_printer *printer) {
    if (printer->count && strcmp(printer->format, "md") == 0)
        puts("\nbuild: pumice " PUMICE_VERSION);
    if (printer->count && strcmp(printer->format, "json") == 0)
        puts("\n]");
}
