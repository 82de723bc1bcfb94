#include "order_options.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "parameters.h"
#include "text.h"

typedef struct {
    char text[96];
} short_text;

// In lower case, without spaces, underscores, and the k_ and pp of k-diffusion's names.
static short_text folded(const char *name) {
    short_text plain = {""};
    size_t length = 0;
    for (name += strncmp(name, "k_", 2) == 0 ? 2 : 0; *name && length + 1 < sizeof plain.text;
         name++)
        if (*name != ' ' && *name != '_')
            plain.text[length++] = (char)(*name == '+' ? 'p' : tolower((unsigned char)*name));
    return plain;
}

// The library's name for what A1111 or a client calls so; NULL if there is none.
static const char *known_name(const char *(*names)(size_t), short_text given) {
    static const char *const aliases[][2] = {
        {"ddim", "ddim_trailing"},     {"dpmpp2msdegpu", "dpm++2m_sde_bt"},
        {"eulerancestral", "euler_a"}, {"dpmpp2sancestral", "dpm++2s_a"},
        {"alignyoursteps", "ays"},     {"normal", "discrete"}};
    for (size_t i = 0; i < COUNT(aliases); i++)
        if (strcmp(given.text, aliases[i][0]) == 0)
            given = folded(aliases[i][1]);
    for (size_t i = 0; names(i); i++)
        if (strcmp(folded(names(i)).text, given.text) == 0)
            return names(i);
    return NULL;
}

// A1111 once had the scheduler in the sampler's name, as in "DPM++ 2M Karras".
static const char *split_sampler(const char *text, settings *chosen) {
    const char *space = strrchr(text, ' ');
    const char *scheduler = space ? known_name(pumice_scheduler_name, folded(space)) : NULL;
    if (!scheduler)
        return NULL;
    short_text first;
    snprintf(first.text, sizeof first.text, "%.*s", (int)(space - text), text);
    chosen->request.scheduler = scheduler;
    return known_name(pumice_sampler_name, folded(first.text));
}

// NULL leaves the default.
static const char *read_name(const option_row *row, field f, settings *chosen) {
    const char *text = text_of(f, 80, "");
    if (!*text || is_among(folded(text).text, "default automatic auto"))
        return NULL;
    const char *name = known_name(row->names, folded(text));
    if (!name && row->names == pumice_sampler_name)
        name = split_sampler(text, chosen);
    if (name)
        return name;
    char choices[512] = "";
    for (size_t i = 0, used = 0; row->names(i); i++, used = strlen(choices))
        snprintf(choices + used, sizeof choices - used, "%s%s", i ? ", " : "", row->names(i));
    refuse_field(f, "must be one of: %s; not '%s'", choices, text);
    return NULL;
}

// As the command line would have it; NULL leaves the default.
static const char *read_value(const option_row *row, field f, settings *chosen) {
    pumice_error *err = &f.x->err;
    if (row->names)
        return read_name(row, f, chosen);
    if (json_is_array(f.value) && item_count(f, PUMICE_MAX_STEPS + 1) == 0 &&
        (row->kind == KIND_SIGMAS || row->effect == EFFECT_UNBUILT))
        return NULL;
    if (row->effect == EFFECT_UNBUILT && json_is_string(f.value))
        return json_string_value(f.value);
    if (json_is_string(f.value) ||
        (row->effect == EFFECT_STORED && (row->kind == KIND_TEXT || row->kind == KIND_LIST)))
        return settings_keep(chosen, text_of(f, PUMICE_MAX_PROMPT_BYTES, ""), err);
    char *dumped = must_have(json_dumps(f.value, JSON_ENCODE_ANY | JSON_COMPACT), err);
    size_t length = dumped ? strlen(dumped) : 0;
    if (length > 2 && strcmp(dumped + length - 2, ".0") == 0) // 512.0 is a whole number
        dumped[length - 2] = '\0';
    const char *kept = settings_keep(chosen, dumped, err);
    free(dumped);
    return kept;
}

static void apply_field(const option_row *row, field f, bool is_inverted, settings *chosen) {
    pumice_error *err = &f.x->err;
    if (!f.value || failed(err))
        return;
    if (row->kind != KIND_SWITCH) {
        const char *value = read_value(row, f, chosen);
        if (value)
            option_apply(row, f.name, value, chosen, err);
    } else if (flag_of(f, false) != is_inverted) {
        option_apply(row, f.name, NULL, chosen, err);
    } else if (row->effect == EFFECT_STORED) {
        *((bool *)((char *)chosen + row->field)) = false;
    }
    if (failed(err))
        memcpy(f.x->field, f.name, sizeof f.name);
}

// Cuts the next part off a path such as "hires.scale", which ends at a space too.
static short_text next_key(const char **path) {
    short_text key;
    int length = (int)strcspn(*path, ". ");
    snprintf(key.text, sizeof key.text, "%.*s", length, *path);
    *path += length;
    return key;
}

static field field_at(field object, const char *path) {
    field found = member(object, next_key(&path).text);
    return *path == '.' ? field_at(found, path + 1) : found;
}

// Clients send all of the second pass's fields, whether or not they ask for one.
static bool is_of_idle_pass(const option_row *row, const settings *chosen) {
    size_t start = offsetof(settings, request.hires);
    return row->field > start && row->field < start + sizeof(pumice_hires) &&
           !chosen->request.hires.is_on;
}

void read_options(field object, naming names, settings *chosen) {
    for (option_walk walk = {.commands = FOR_SD_SERVER}; object.value && next_option(&walk);) {
        const option_row *row = walk.row;
        const char *paths = names == BY_FLAT_NAME            ? row->flat
                            : names == BY_KEY && row->native ? row->key
                                                             : row->native;
        if (!paths || is_of_idle_pass(row, chosen))
            continue;
        for (size_t length; (length = next_word(&paths)) > 0; paths += length)
            apply_field(row, field_at(object, paths + (*paths == '!')), *paths == '!', chosen);
    }
}

static void set_at(json_t *object, const char *path, json_t *value) {
    short_text key = next_key(&path);
    if (*path != '.') {
        json_object_set_new(object, key.text, value);
        return;
    }
    if (!json_object_get(object, key.text))
        json_object_set_new(object, key.text, json_object());
    set_at(json_object_get(object, key.text), path + 1, value);
}

json_t *native_options(const settings *chosen) {
    json_t *object = json_object();
    for (option_walk walk = {.commands = FOR_SD_SERVER}; next_option(&walk);) {
        const option_row *row = walk.row;
        if (!row->native || row->effect != EFFECT_STORED)
            continue;
        bool is_inverted = *row->native == '!';
        json_t *value = option_value(row, chosen);
        if (row->kind == KIND_SWITCH)
            value = json_boolean((value != NULL) != is_inverted);
        set_at(object, row->native + is_inverted, value ? value : json_null());
    }
    return object;
}

json_t *name_list(const char *(*names)(size_t index), json_t *(*shape)(const char *name)) {
    json_t *list = json_array();
    for (size_t i = 0; names(i); i++)
        json_array_append_new(list, (shape ? shape : json_string)(names(i)));
    return list;
}

json_t *named_entry(const char *name) {
    return json_pack("{ss}", "name", name);
}
