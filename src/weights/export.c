// Which tensors go into a converted file, under which names.
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/platform.h"
#include "weights/recode.h"

// A file, or its shards, and the networks in it.
typedef struct {
    const tensor_set *set;
    location places[ROLE_COUNT];
    bool is_wanted[ROLE_COUNT];
    const char *old_prefix, *new_prefix; // of its names
} origin;

typedef struct {
    const conversion *job;
    origin origins[ROLE_COUNT];
    int origin_count;
    type_rules *rules;
    new_tensor_list tensors;
    metadata_list metadata;
    arena pool;
    error *err;
} export_job;

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static void add_origin(export_job *e, const checkpoint *file, network_role role) {
    location at = locate_network(file, role, &e->pool, e->err);
    int index = 0;
    while (index < e->origin_count && e->origins[index].set != at.set)
        index++;
    if (!at.set)
        return;
    origin *o = &e->origins[index];
    o->is_wanted[role] = true;
    if (index < e->origin_count)
        return;
    e->origin_count++;
    o->set = at.set;
    for (network_role other = 0; other < ROLE_COUNT; other++) {
        at = locate_network(file, other, &e->pool, e->err);
        o->places[other] = at.set == o->set ? at : (location){0};
    }
}

// stable-diffusion.cpp knows Stable Diffusion only by the prefixes of its published files.
static const char *prefix_for(const export_job *e, location at) {
    network_role role = role_of(at.arch);
    bool has_unet = e->origins[0].places[ROLE_DIFFUSION].set &&
                    e->origins[0].places[ROLE_DIFFUSION].arch == ARCH_UNET;
    if (has_unet && role == ROLE_CLIP_L)
        return "cond_stage_model.transformer.";
    if (has_unet && role == ROLE_CLIP_G)
        return "cond_stage_model.1.transformer.";
    if (at.arch == ARCH_UNET && e->origin_count > 1 && find_tensor(at.set, "conv_in.weight"))
        return "unet.";
    return usual_prefix(role);
}

// A file of one network gets the prefix by which an all-in-one file would hold it. One that stays
// alone keeps its names, so that its own flag still takes it; a diffusion model's takes either.
static void choose_prefix(const export_job *e, origin *o) {
    o->old_prefix = o->new_prefix = "";
    const location *first = NULL;
    int count = 0;
    for (network_role role = 0; role < ROLE_COUNT; role++) {
        first = first || !o->places[role].set ? first : &o->places[role];
        count += o->places[role].set != NULL;
    }
    network_role role = first ? role_of(first->arch) : ROLE_COUNT;
    bool is_alone = e->origin_count == 1;
    if (!first || (is_alone && (role != ROLE_DIFFUSION || e->job->whole)) ||
        (count > 1 && role != ROLE_TEXT_ENCODER))
        return;
    // An encoder's own prefix is part of its usual names, as in "model.layers.0".
    if (role == ROLE_DIFFUSION || role == ROLE_VAE)
        o->old_prefix = first->prefix;
    if (*o->old_prefix || !starts_with(first->prefix, "text_encoders."))
        o->new_prefix = prefix_for(e, *first);
}

// NULL if the tensor is of no network.
static const location *owner_of(const origin *o, const char *name) {
    const location *owner = NULL;
    for (const location *at = o->places; at < o->places + ROLE_COUNT; at++) {
        if (!at->set || !starts_with(name, at->prefix) ||
            (owner && strlen(owner->prefix) >= strlen(at->prefix)))
            continue;
        if (translate_name(at->arch, name + strlen(at->prefix), 1).kind != NAME_FOREIGN)
            owner = at;
    }
    return owner;
}

// Scales are applied, so they and the notes about them are left out.
static bool is_absorbed(export_job *e, const tensor_set *set, const char *name) {
    static const char *const leaves[] = {"weight", "_weight_qdata"};
    const char *dot = strrchr(name, '.');
    for (size_t i = 0; dot && is_companion(set, dot + 1) && i < COUNT(leaves); i++)
        if (find_tensor(
                set, arena_format(&e->pool, e->err, "%.*s.%s", (int)(dot - name), name, leaves[i])))
            return true;
    return strcmp(dot ? dot + 1 : name, "scaled_fp8") == 0;
}

static weight single_number(export_job *e, const stored_tensor *tensor) {
    float *value = ARENA_NEW(&e->pool, float, 1, e->err);
    if (value)
        *value = (float)stored_number(tensor);
    return (weight){.stored_name = tensor->listed.name,
                    .type = TYPE_F32,
                    .rows = 1,
                    .cols = 1,
                    .bytes = (const uint8_t *)value};
}

static void add_tensor_of(export_job *e, const origin *o, const stored_tensor *tensor) {
    const char *name = tensor->listed.name, *dot = strrchr(name, '.');
    const location *owner = owner_of(o, name);
    bool is_weight = dot && is_weight_leaf(dot + 1);
    if ((owner && !o->is_wanted[role_of(owner->arch)]) || is_absorbed(e, o->set, name))
        return;
    bool is_foreign_type = tensor->type == TYPE_OTHER && !is_weight;
    if (is_foreign_type && tensor->count > 1) {
        log_debug("leaving out %s, which is %s", name, tensor->listed.type);
        return;
    }
    new_tensor *t = LIST_ADD(&e->tensors, e->err);
    if (!t)
        return;
    // An empty tensor says something of the whole checkpoint, as "v_pred" does.
    *t = (new_tensor){name, o->set->path, {.rank = 1}, TYPE_F32};
    if (tensor->count == 0)
        return;

    const char *prefix = owner ? owner->prefix : "";
    t->source = is_foreign_type ? single_number(e, tensor)
                                : read_whole(o->set, tensor, prefix, &e->pool, e->err);
    error_prefix(e->err, "%s", o->set->path);
    const char *usual =
        owner ? arena_format(&e->pool, e->err, "%s%s", usual_prefix(role_of(owner->arch)),
                             name + strlen(prefix))
              : name;
    t->type = type_for(e->rules, &t->source, usual, false, e->err);
    bool is_renamed = starts_with(name, o->old_prefix);
    const char *start = is_renamed ? name + strlen(o->old_prefix) : name;
    t->name = arena_format(&e->pool, e->err, "%s%.*s%s", is_renamed ? o->new_prefix : "",
                           (int)(is_weight ? dot + 1 - start : (ptrdiff_t)strlen(start)), start,
                           is_weight ? "weight" : "");
}

static int compare_names(const void *left, const void *right) {
    return strcmp(((const new_tensor *)left)->name, ((const new_tensor *)right)->name);
}

static void list_tensors(export_job *e) {
    for (origin *o = e->origins; o < e->origins + e->origin_count; o++) {
        choose_prefix(e, o);
        for (size_t i = 0; i < o->set->tensors.count && !failed(e->err); i++)
            add_tensor_of(e, o, &o->set->tensors.items[i]);
    }
    new_tensor *tensors = e->tensors.items;
    if (!tensors)
        fail(e->err, "there are no weights to convert");
    if (!tensors || failed(e->err))
        return;
    qsort(tensors, e->tensors.count, sizeof *tensors, compare_names);
    for (size_t i = 1; i < e->tensors.count; i++)
        if (compare_names(&tensors[i - 1], &tensors[i]) == 0)
            fail(e->err, "%s and %s would both give the tensor %s", tensors[i - 1].path,
                 tensors[i].path, tensors[i].name);
}

// An encoder's settings and vocabulary come along. They are those of the first file that has any.
static void list_metadata(export_job *e) {
    static const char *const outdated[] = {"split.", GGUF_SHAPE_KEY, "general.alignment",
                                           "general.file_type"};
    static const network_role order[] = {ROLE_TEXT_ENCODER, ROLE_T5};
    metadata_table table = e->origins[0].set->metadata;
    for (size_t i = COUNT(order); i-- > 0;)
        for (const origin *o = e->origins; o < e->origins + e->origin_count; o++)
            table = o->is_wanted[order[i]] ? o->set->metadata : table;
    for (size_t i = 0; i < table.count; i++) {
        const metadata_entry *entry = &table.entries[i];
        bool is_kept = i == 0 || strcmp(entry->key, entry[-1].key) != 0;
        for (size_t j = 0; j < COUNT(outdated); j++)
            is_kept = is_kept && !starts_with(entry->key, outdated[j]);
        metadata_entry *kept = is_kept ? LIST_ADD(&e->metadata, e->err) : NULL;
        if (kept)
            *kept = *entry;
    }
}

static void refuse_own_input(const checkpoint *file, const char *path, error *err) {
    for (size_t i = 0; file && i < file->sources.count; i++)
        if (is_same_file(file->sources.items[i].path, path))
            fail(err, "%s is one of the files to convert; write to another", path);
}

static void find_origins(export_job *e, const char *path) {
    const conversion *job = e->job;
    for (network_role role = 0; role < ROLE_COUNT; role++) {
        refuse_own_input(job->files[role], path, e->err);
        if (job->files[role])
            add_origin(e, job->files[role], role);
    }
    refuse_own_input(job->whole, path, e->err);
    if (e->origin_count == 0 && job->whole && job->whole->sets.count == 1)
        e->origins[e->origin_count++].set = &job->whole->sets.items[0];
    if (e->origin_count == 0)
        fail(e->err, "the files hold no network that pumice knows; convert them one at a time");
}

void write_converted(const conversion *job, const char *path, error *err) {
    export_job e = {.job = job, .rules = type_rules_parse(job->type, job->rules, err), .err = err};
    if (!e.rules)
        return;
    find_origins(&e, path);
    if (e.origin_count > 0 && !failed(err)) {
        list_tensors(&e);
        list_metadata(&e);
    }
    if (!failed(err))
        type_rules_report(e.rules);
    make_parents(path, err);
    new_file file = file_create(path, err);
    write_gguf(file.stream, e.tensors, e.metadata, (stop_test){job->should_stop, job->context},
               err);
    file_finish(&file, err);

    free(e.tensors.items);
    free(e.metadata.items);
    type_rules_free(e.rules);
    arena_free(&e.pool);
}
