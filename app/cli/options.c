// From an option's text to its value in the settings.
#include "options.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "text.h"

struct owned_text {
    struct owned_text *next;
    char text[];
};

void settings_init(settings *chosen) {
    *chosen = (settings){
        .files.devices.precision = "auto",
        .request = pumice_image_defaults(),
        .bench = {.model = pumice_bench_model_name(0),
                  .type = "bf16",
                  .width = 1024,
                  .height = 1024,
                  .repeats = 3},
        .tests = {.repeats = 5, .format = "md"},
        .language = pumice_language_defaults(),
        .chat = {.reasoning = "auto",
                 .color = "auto",
                 .sampling = {NAN, NOT_GIVEN, NAN, NAN, NAN, NOT_GIVEN, NAN, NAN,
                              .frequency_penalty = NAN},
                 .seed = -1,
                 .most_tokens = -1},
        .serve = {.host = "127.0.0.1", .port = -1, .queue_length = 64, .idle_seconds = 60},
        .batch = USUAL_BATCH,
        .chunks = -1,
        .key_type = "f16",
        .value_type = "f16",
        .lora_folder = ".",
        .preview = "none",
        .preview_path = "preview.png",
        .mode = "img_gen",
        .metadata_format = "text",
        .fits_by_itself = true,
        .log_level = "info",
    };
    chosen->request.width = chosen->request.height = 0;
}

void settings_free(settings *chosen) {
    while (chosen->owned) {
        struct owned_text *next = chosen->owned->next;
        free(chosen->owned);
        chosen->owned = next;
    }
}

// A copy of "first,second" that lives as long as the settings. Either may be NULL or empty.
static const char *keep_joined(settings *chosen, const char *first, const char *second,
                               pumice_error *err) {
    first = first ? first : "";
    second = second ? second : "";
    size_t size = strlen(first) + strlen(second) + 2;
    struct owned_text *copy = must_have(malloc(sizeof *copy + size), err);
    if (!copy)
        return NULL;
    snprintf(copy->text, size, "%s%s%s", first, *first && *second ? "," : "", second);
    copy->next = chosen->owned;
    chosen->owned = copy;
    return copy->text;
}

const char *settings_keep(settings *chosen, const char *text, pumice_error *err) {
    return keep_joined(chosen, text, NULL, err);
}

bool is_given(const settings *chosen, const option_row *row) {
    for (size_t i = 0; i < chosen->given_count; i++)
        if (chosen->given_fields[i] == row->field)
            return true;
    return false;
}

void settings_place_modules(settings *chosen, pumice_error *err) {
    pumice_device_options *devices = &chosen->files.devices;
    const struct {
        bool is_given;
        const char **list, *entry;
    } shorthands[] = {
        {chosen->is_control_net_on_cpu, &devices->backend, "controlnet=cpu"},
        {chosen->is_vae_on_cpu, &devices->backend, "vae=cpu"},
        {chosen->is_encoder_on_cpu, &devices->backend, "te=cpu"},
        {chosen->offloads_to_cpu, &devices->params_backend, "*=cpu"},
    };
    // They go first, so that explicit entries win.
    for (size_t i = 0; i < COUNT(shorthands); i++)
        if (shorthands[i].is_given)
            *shorthands[i].list =
                keep_joined(chosen, shorthands[i].entry, *shorthands[i].list, err);
    if (chosen->device_names && devices->backend && !chosen->is_server)
        refuse(err, "-dev and --backend both name the devices; give one");
    devices->never_steps_down = !chosen->fits_by_itself;
}

static int64_t read_integer(const char *flag, const char *text, pumice_error *err) {
    char *end;
    errno = 0;
    int64_t value = strtoll(text, &end, 10);
    if (end == text || *end || isspace((unsigned char)*text))
        refuse(err, "%s takes a whole number, not '%.80s'", flag, text);
    else if (errno == ERANGE)
        refuse(err, "%s %.80s does not fit a signed 64-bit number", flag, text);
    return value;
}

static int read_bounded(const option_row *row, const char *flag, const char *text,
                        pumice_error *err) {
    int64_t value = read_integer(flag, text, err);
    if (value < row->lowest)
        refuse(err, "%s must be at least %d, not %s", flag, row->lowest, text);
    if (value > row->highest)
        refuse(err, "%s must be at most %d, not %s", flag, row->highest, text);
    return (int)value;
}

void add_number(number_list *list, int value, const char *name, pumice_error *err) {
    if ((size_t)list->count == COUNT(list->values))
        refuse(err, "%s may have at most %zu numbers", name, COUNT(list->values));
    else
        list->values[list->count++] = value;
}

// FIRST, FIRST-LAST, FIRST-LAST+STEP or FIRST-LAST*FACTOR
static void read_range(const option_row *row, const char *flag, char *text, number_list *list,
                       pumice_error *err) {
    bool multiplies = strchr(text, '*');
    char *last_text = *text ? strchr(text + 1, '-') : NULL;
    char *step_text = last_text ? strpbrk(last_text, "+*") : NULL;
    if (last_text)
        *last_text++ = '\0';
    if (step_text)
        *step_text++ = '\0';
    int64_t value = read_bounded(row, flag, text, err);
    int64_t last = last_text ? read_bounded(row, flag, last_text, err) : value;
    int64_t step = step_text ? read_bounded(row, flag, step_text, err) : 1;
    while (!failed(err)) {
        int64_t next = multiplies ? value * step : value + step;
        if (next <= value || last < value)
            refuse(err, "%s takes ranges that rise, such as 1-8, 1-8+2 or 1-8*2", flag);
        add_number(list, (int)value, flag, err);
        if (next > last)
            break;
        value = next;
    }
}

static void read_numbers(const option_row *row, const char *flag, const char *text,
                         number_list *list, pumice_error *err) {
    if (row->kind == KIND_PAIR && count_items(text) != 2)
        refuse(err, "%s takes two numbers, as in 512,128, not '%.80s'", flag, text);
    for (int i = 0; i < count_items(text) && !failed(err); i++) {
        file_path item = item_at(text, i);
        if (row->kind == KIND_PAIR)
            add_number(list, read_bounded(row, flag, item.text, err), flag, err);
        else
            read_range(row, flag, item.text, list, err);
    }
}

// Whether the first `length` bytes are one finite decimal number.
static bool is_real(const char *text, size_t length, float *value) {
    char *end;
    *value = strtof(text, &end);
    return length > 0 && end == text + length && strspn(text, "0123456789+-.eE") >= length &&
           isfinite(*value);
}

static float read_real(const char *flag, const char *text, pumice_error *err) {
    float value;
    if (!is_real(text, strlen(text), &value))
        refuse(err, "%s takes a number such as 1.5, not '%.80s'", flag, text);
    return value;
}

// "32" or "32x48". NULL is two zeros.
static bool are_sides(const char *text, float sides[2]) {
    char first[32];
    text = text ? text : "0";
    size_t length = strcspn(text, "xX");
    const char *second = text[length] ? text + length + 1 : text;
    snprintf(first, sizeof first, "%.*s", (int)length, text); // or 0x8 would be hexadecimal
    return is_real(first, length, &sides[0]) && is_real(second, strlen(second), &sides[1]);
}

// In pixels, by stable-diffusion.cpp's rules. A share above 1 counts tiles that overlap by half.
static int64_t tile_side(float cells, float share, int side) {
    enum { CELL = 8, USUAL_CELLS = 32, FEWEST_CELLS = 4 };
    if (share > 1)
        share = 2 / (share + 1);
    if (share > 0)
        cells = fmaxf(roundf(share * (float)side / CELL), FEWEST_CELLS);
    return lroundf(fminf((cells < FEWEST_CELLS ? USUAL_CELLS : cells) * CELL, (float)side));
}

int64_t settings_decode_pixels(const settings *chosen, int width, int height) {
    float cells[2], shares[2];
    if (!chosen->decodes_in_tiles || !are_sides(chosen->tile_size, cells) ||
        !are_sides(chosen->relative_tile_size, shares))
        return 0;
    return tile_side(cells[0], shares[0], width) * tile_side(cells[1], shares[1], height);
}

// "1,0.7,0", or "[1, 0.7, 0]" as a picture's metadata has it.
static void read_sigmas(const char *flag, const char *text, sigma_list *sigmas, pumice_error *err) {
    static const char separators[] = ", \t\r\n";
    const char *end = text + strlen(text);
    if (*text == '[' && end[-1] == ']')
        text++, end--;
    sigmas->count = 0;
    for (text += strspn(text, separators); text < end; text += strspn(text, separators)) {
        size_t length = strcspn(text, separators);
        if (text + length > end)
            length = (size_t)(end - text);
        if ((size_t)sigmas->count == COUNT(sigmas->values))
            refuse(err, "%s takes at most %zu levels", flag, COUNT(sigmas->values));
        else if (!is_real(text, length, &sigmas->values[sigmas->count++]))
            refuse(err, "%s takes numbers such as 1,0.7,0, not '%.*s'", flag, (int)length, text);
        if (failed(err))
            return;
        text += length;
    }
}

static const char *read_prompt(const char *path, settings *chosen, pumice_error *err) {
    char *text = read_text_file(path, PUMICE_MAX_PROMPT_BYTES, err);
    const char *kept = text ? settings_keep(chosen, text, err) : NULL;
    free(text);
    return kept;
}

static bool is_neutral(const option_row *row, const char *value) {
    if (!value || !*value || !row->neutral)
        return value && !*value;
    float given, neutral;
    if (is_real(value, strlen(value), &given) &&
        is_real(row->neutral, strlen(row->neutral), &neutral))
        return given == neutral;
    return is_among(value, row->neutral);
}

static void check_choice(const option_row *row, const char *flag, const char *value,
                         pumice_error *err) {
    if (row->choices && !is_among(value, row->choices))
        refuse(err, "%s takes one of: %s; not '%.80s'", flag, row->choices, value);
}

static void add_text(text_list *list, const char *text, const char *flag, pumice_error *err) {
    if (list->count == MAX_TEXTS)
        refuse(err, "%s may be given at most %d times", flag, MAX_TEXTS);
    else
        list->items[list->count++] = text;
}

static void store(const option_row *row, const char *flag, const char *value, void *field,
                  settings *chosen, pumice_error *err) {
    const char **text = field;
    switch (row->kind) {
    case KIND_SWITCH:
    case KIND_CLEAR:
        *(bool *)field = row->kind == KIND_SWITCH;
        break;
    case KIND_MODE:
        *text = value ? value : "on";
        check_choice(row, flag, *text, err);
        break;
    case KIND_ON_OFF:
        if (value && !is_among(value, "on off"))
            refuse(err, "%s takes on or off, not '%.80s'", flag, value);
        *(bool *)field = !value || strcmp(value, "on") == 0;
        break;
    case KIND_TEXT:
        check_choice(row, flag, value, err);
        if (row->key && !is_utf8(value))
            refuse(err, "the text of %s is not valid UTF-8", flag);
        *text = value;
        break;
    case KIND_PATH:
        *text = *value ? value : NULL;
        break;
    case KIND_TEXT_FILE:
        *text = read_prompt(value, chosen, err);
        break;
    case KIND_LIST:
        for (int i = 0; row->choices && i < count_items(value) && !failed(err); i++)
            check_choice(row, flag, item_at(value, i).text, err);
        if (*value)
            *text = keep_joined(chosen, *text, value, err);
        break;
    case KIND_TEXTS:
        add_text(field, value, flag, err);
        break;
    case KIND_PATHS:
        if (*value)
            add_text(field, value, flag, err);
        break;
    case KIND_LAYERS:
        *(int *)field = is_among(value, "auto all") ? -1 : read_bounded(row, flag, value, err);
        break;
    case KIND_INTEGER:
        *(int *)field = read_bounded(row, flag, value, err);
        break;
    case KIND_SEED:
        *(int64_t *)field = read_integer(flag, value, err);
        break;
    case KIND_REAL:
        *(float *)field = read_real(flag, value, err);
        if (row->highest &&
            (*(float *)field < (float)row->lowest || *(float *)field > (float)row->highest))
            refuse(err, "%s takes a number of %d to %d, not %.80s", flag, row->lowest, row->highest,
                   value);
        break;
    case KIND_SIGMAS:
        read_sigmas(flag, value, field, err);
        break;
    case KIND_RANGES:
    case KIND_PAIR:
        read_numbers(row, flag, value, field, err);
        break;
    case KIND_SIDES:
        if (!are_sides(value, (float[2]){0}))
            refuse(err, "%s takes a number, or two as in 32x48, not '%.80s'", flag, value);
        *text = value;
        break;
    }
}

static void note_idle(const char *flag, settings *chosen) {
    size_t used = strlen(chosen->idle_flags);
    if (!is_among(flag, chosen->idle_flags))
        snprintf(chosen->idle_flags + used, sizeof chosen->idle_flags - used, " %s", flag);
}

void option_apply(const option_row *row, const char *flag, const char *value, settings *chosen,
                  pumice_error *err) {
    if (failed(err))
        return;
    if (row->effect == EFFECT_UNBUILT) {
        if (!is_neutral(row, value))
            refuse(err, "not built yet: %s, which %s%s%.200s asks for", row->help, flag,
                   value ? " " : "", value ? value : "");
        return;
    }
    if (row->neutral && is_neutral(row, value))
        return;
    static settings discarded; // has room for a field of any kind
    void *field = row->field ? (void *)((char *)chosen + row->field) : &discarded;
    store(row, flag, value, field, chosen, err);
    if (!is_given(chosen, row) && chosen->given_count < COUNT(chosen->given_fields))
        chosen->given_fields[chosen->given_count++] = row->field;
    if (row->effect == EFFECT_IDLE)
        note_idle(flag, chosen);
}
