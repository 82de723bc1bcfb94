// Two files of benchmark results, from pumice or llama-bench, side by side.
#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "bench_records.h"

enum { MAX_RECORDS = 4096 };

typedef struct {
    json_t *before, *after; // lists of records
    column columns[MAX_COLUMNS];
    size_t setting_count; // the first columns, which tell tests apart
} comparison;

static bool is_at_end(FILE *stream) {
    int next;
    while (isspace(next = fgetc(stream)))
        ;
    return ungetc(next, stream) == EOF;
}

// Lists and single records may follow each other, so JSON Lines and joined files are read too.
static void read_values(FILE *stream, const char *path, json_t *records, pumice_error *err) {
    while (!failed(err) && !is_at_end(stream)) {
        json_error_t problem;
        json_t *value = json_loadf(stream, JSON_DISABLE_EOF_CHECK, &problem);
        if (!value)
            refuse(err, "%s is not JSON: %s", path, problem.text);
        else if (json_is_array(value) ? json_array_extend(records, value)
                                      : json_array_append(records, value))
            refuse(err, "out of memory");
        json_decref(value);
        if (json_array_size(records) > MAX_RECORDS)
            refuse(err, "%s holds more than %d results", path, MAX_RECORDS);
    }
    if (ferror(stream))
        refuse(err, "cannot read %s: %s", path, strerror(errno));
}

static json_t *read_records(const char *path, pumice_error *err) {
    json_t *records = must_have(json_array(), err);
    FILE *stream = fopen(path, "rb");
    if (stream) {
        read_values(stream, path, records, err);
        fclose(stream);
    } else {
        refuse(err, "cannot read %s: %s", path, strerror(errno));
    }
    if (!json_array_size(records))
        refuse(err, "%s holds no results", path);
    for (size_t i = 0; i < json_array_size(records); i++) {
        json_t *record = json_array_get(records, i);
        if (!(number_in(record, "avg_ts") > 0))
            refuse(err,
                   "result %zu of %s has no avg_ts; 'pumice bench -m FILE -o json' writes such "
                   "files",
                   i + 1, path);
        const char *file = json_string_value(json_object_get(record, "model_filename"));
        json_object_set_new(record, "model", json_string(file ? name_of(file).text : ""));
    }
    return records;
}

static bool agree_on(const json_t *a, const json_t *b, const char *field) {
    return !json_object_get(a, field) || !json_object_get(b, field) ||
           strcmp(field_cell(a, field).text, field_cell(b, field).text) == 0;
}

static bool varies_in(const json_t *records, const char *field) {
    for (size_t i = 1; i < json_array_size(records); i++)
        if (!agree_on(json_array_get(records, 0), json_array_get(records, i), field))
            return true;
    return false;
}

// A setting that is constant in each file is what the two are compared for, and is no key.
static void add_setting(comparison *c, column setting) {
    if (varies_in(c->before, setting.field) || varies_in(c->after, setting.field))
        c->columns[c->setting_count++] = setting;
}

static bool are_one_test(const comparison *c, const json_t *a, const json_t *b) {
    for (size_t i = 0; i < c->setting_count; i++)
        if (!agree_on(a, b, c->columns[i].field))
            return false;
    return strcmp(test_name(a).text, test_name(b).text) == 0;
}

// Either may be NULL.
static void print_pair(const comparison *c, const json_t *before, const json_t *after) {
    cell cells[MAX_COLUMNS] = {0};
    size_t count = 0;
    for (; count < c->setting_count; count++) {
        const char *field = c->columns[count].field;
        cells[count] = field_cell(json_object_get(after, field) ? after : before, field);
    }
    cells[count++] = test_name(before ? before : after);
    cells[count++] = before ? speed_cell(before) : (cell){""};
    cells[count++] = after ? speed_cell(after) : (cell){""};
    if (before && after)
        snprintf(cells[count].text, sizeof cells[count].text, "%.2f",
                 number_in(after, "avg_ts") / number_in(before, "avg_ts"));
    print_table_row(c->columns, cells, count + 1);
}

static void print_pairs(const comparison *c) {
    bool is_paired[MAX_RECORDS] = {0};
    for (size_t i = 0; i < json_array_size(c->before); i++) {
        const json_t *before = json_array_get(c->before, i);
        bool has_partner = false;
        for (size_t j = 0; j < json_array_size(c->after); j++)
            if (are_one_test(c, before, json_array_get(c->after, j))) {
                print_pair(c, before, json_array_get(c->after, j));
                has_partner = is_paired[j] = true;
            }
        if (!has_partner)
            print_pair(c, before, NULL);
    }
    for (size_t j = 0; j < json_array_size(c->after); j++)
        if (!is_paired[j])
            print_pair(c, NULL, json_array_get(c->after, j));
}

void compare_records(const char *before_path, const char *after_path, pumice_error *err) {
    static const column results[] = {{.title = "test", .width = 15},
                                     {.title = "before, t/s", .width = 20},
                                     {.title = "after, t/s", .width = 20},
                                     {.title = "speedup", .width = 7}};
    comparison c = {.before = read_records(before_path, err)};
    c.after = read_records(after_path, err);
    if (!failed(err)) {
        add_setting(&c, (column){"model", "model", -30});
        for (const column *setting = setting_columns; setting->field; setting++)
            add_setting(&c, *setting);
        memcpy(c.columns + c.setting_count, results, sizeof results);
        print_table_heading(c.columns, c.setting_count + COUNT(results));
        print_pairs(&c);
    }
    json_decref(c.before);
    json_decref(c.after);
}
