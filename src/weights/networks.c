// Finds the networks among a checkpoint's tensors and gives them their canonical weights.
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "weights/layouts.h"

const char *role_name(network_role role) {
    static const char *const names[ROLE_COUNT] = {"diffusion model", "text encoder",   "VAE",
                                                  "CLIP-L encoder",  "CLIP-G encoder", "T5 encoder",
                                                  "vision tower"};
    return names[role];
}

// The shares of the pieces before `end`.
static int shares_before(const translation *found, int end) {
    int shares = end;
    for (int i = 0; i < end; i++)
        shares += found->extra_shares[i];
    return shares;
}

static weight cut_weight(weight whole, int piece, const translation *found, error *err) {
    if (found->piece_count == 1)
        return whole;
    bool is_vector = whole.rank < 2;
    int unit = is_vector ? value_types[whole.type].block_values : 1;
    int shared = (is_vector ? whole.cols : whole.rows) - found->last_rows;
    int sharers = found->piece_count - (found->last_rows > 0);
    int shares = shares_before(found, sharers);
    if (shared <= 0 || shared % (shares * unit) || found->last_rows % unit) {
        fail(err, "tensor %s is %s, which does not divide into its %d parts", whole.stored_name,
             print_shape(whole.rank, whole.shape).text, found->piece_count);
        return whole;
    }
    int first = shares_before(found, piece) * (shared / shares);
    weight part = whole;
    part.shape[0] =
        piece < sharers ? (1 + found->extra_shares[piece]) * (shared / shares) : found->last_rows;
    *(is_vector ? &part.cols : &part.rows) = (int)part.shape[0];
    part.bytes += type_bytes(part.type, (int64_t)first * (is_vector ? 1 : part.cols));
    if (part.scales && !is_vector)
        part.scales += first;
    return part;
}

// ".weight", ".bias", "" for a tensor that stands alone, or NULL if it is none of these.
static const char *canonical_suffix(const translation *found, architecture arch) {
    if (found->kind != NAME_MODULE)
        return found->kind == NAME_TENSOR && !*found->leaf ? "" : NULL;
    const char *gain_leaf = naming_of(arch)->gain_leaf;
    if (is_weight_leaf(found->leaf) || (gain_leaf && strcmp(found->leaf, gain_leaf) == 0))
        return ".weight";
    return strcmp(found->leaf, "bias") == 0 ? ".bias" : NULL;
}

static void refuse_stray(const tensor_set *set, const char *name, const translation *found,
                         error *err) {
    if (found->kind == NAME_UNKNOWN)
        fail(err, "tensor %s is not part of any model that pumice implements", name);
    else if (found->kind == NAME_TENSOR || !is_companion(set, found->leaf))
        fail(err, "tensor %s belongs to a way of storing weights that pumice does not implement",
             name);
}

void add_weights(weight_list *weights, location at, const stored_tensor *tensor,
                 const translation *found, arena *pool, error *err) {
    const char *name = tensor->listed.name, *suffix = canonical_suffix(found, at.arch);
    if (!suffix) {
        refuse_stray(at.set, name, found, err);
        return;
    }
    const char *module = strcmp(suffix, ".weight") == 0
                             ? arena_text(pool, name, (size_t)(found->leaf - 1 - name), err)
                             : NULL;
    weight whole = read_weight(at.set, tensor, module, strlen(at.prefix), pool, err);
    for (int i = 0; i < found->piece_count; i++) {
        weight *part = LIST_ADD(weights, err);
        if (!part)
            return;
        *part = cut_weight(whole, i, found, err);
        part->name = arena_format(pool, err, "%s%s", found->pieces[i], suffix);
        if (naming_of(at.arch)->rearrange && !failed(err))
            naming_of(at.arch)->rearrange(part, at.set, pool, err);
    }
}

static int compare_weights(const void *left, const void *right) {
    return strcmp(((const weight *)left)->name, ((const weight *)right)->name);
}

void sort_weights(weight *weights, size_t count) {
    qsort(weights, count, sizeof *weights, compare_weights);
}

const weight *network_weight(const network *net, const char *name) {
    weight key = {.name = name};
    return bsearch(&key, net->weights, net->weight_count, sizeof key, compare_weights);
}

network finish_network(checkpoint *file, location at, weight_list list, error *err) {
    weight *weights = ARENA_NEW(&file->pool, weight, list.count, err);
    if (weights && list.items) {
        memcpy(weights, list.items, list.count * sizeof *weights);
        sort_weights(weights, list.count);
        for (size_t i = 1; i < list.count; i++)
            if (compare_weights(&weights[i - 1], &weights[i]) == 0)
                fail(err, "tensors %s and %s are two names for one weight",
                     weights[i - 1].stored_name, weights[i].stored_name);
    }
    free(list.items);
    return (network){file, at.set->path, at.arch, role_of(at.arch), list.count, weights};
}

static void build_network(checkpoint *file, location at, error *err) {
    weight_list list = {0};
    size_t length = strlen(at.prefix);
    int levels = backward_levels(at.set, at.prefix);
    for (size_t i = 0; i < at.set->tensors.count; i++) {
        stored_tensor *tensor = &at.set->tensors.items[i];
        if (strncmp(tensor->listed.name, at.prefix, length) != 0)
            continue;
        translation found = translate_name(at.arch, tensor->listed.name + length, levels);
        tensor->is_claimed |= found.kind != NAME_FOREIGN;
        if (found.kind != NAME_FOREIGN && found.kind != NAME_HARMLESS && !failed(err))
            add_weights(&list, at, tensor, &found, &file->pool, err);
    }

    file->networks[role_of(at.arch)] = finish_network(file, at, list, err);
    if (naming_of(at.arch)->check && !failed(err))
        naming_of(at.arch)->check(&file->networks[role_of(at.arch)], err);
    error_prefix(err, "%s", at.set->path);
}

// Takes `next` as the best place of its role unless that has a better one; a tie is `problem`.
static void consider(location *best, location next, error *problem) {
    if (best->set && best->set->precedence < next.set->precedence)
        return;
    const char *role = role_name(role_of(next.arch));
    if (!best->set || next.set->precedence < best->set->precedence) {
        *best = next;
        *problem = (error){0};
    } else if (best->set == next.set) {
        fail(problem, "%s holds two %ss, under \"%s\" and \"%s\"", next.set->path, role,
             best->prefix, next.prefix);
    } else {
        fail(problem, "the folder holds two %ss, %s and %s; name one of them", role,
             best->set->path, next.set->path);
    }
}

static void locate(checkpoint *file, tensor_set *set, architecture arch, location *best,
                   error *err) {
    enum { MOST_PREFIXES = 4 };
    const char *seen[MOST_PREFIXES];
    int seen_count = 0;
    for (size_t i = 0; i < set->tensors.count && seen_count < MOST_PREFIXES; i++) {
        const char *name = set->tensors.items[i].listed.name;
        int length = marker_prefix(arch, name);
        bool is_new = length >= 0;
        for (int j = 0; j < seen_count && is_new; j++)
            is_new = strncmp(seen[j], name, (size_t)length) != 0 || seen[j][length];
        if (!is_new)
            continue;
        if (!seen_count && impostor_of(set, arch, &file->pool, err))
            return;
        const char *prefix = seen[seen_count++] =
            arena_text(&file->pool, name, (size_t)length, err);
        if (!prefix)
            return;
        if (!naming_of(arch)->is_meant || naming_of(arch)->is_meant(set, prefix))
            consider(best, (location){set, arch, prefix}, &file->problems[role_of(arch)]);
    }
}

// The diffusion model says what a checkpoint is, so its guess comes before any other.
static lookalike guess_checkpoint(checkpoint *file, error *err) {
    lookalike best = {NULL, ROLE_COUNT};
    for (size_t i = 0; i < file->sets.count; i++) {
        lookalike next = guess_set(&file->sets.items[i], &file->pool, err);
        if (next.description && (!best.description || next.role < best.role))
            best = next;
    }
    return best;
}

static void report_unused(location at) {
    const char *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < at.set->tensors.count; i++) {
        stored_tensor *tensor = &at.set->tensors.items[i];
        if (!tensor->is_claimed &&
            strncmp(tensor->listed.name, at.prefix, strlen(at.prefix)) == 0) {
            first = first ? first : tensor->listed.name;
            tensor->is_claimed = true;
            count++;
        }
    }
    if (first)
        log_warning("%s: leaving out %zu unknown tensor%s, such as %s", at.set->path, count,
                    count == 1 ? "" : "s", first);
}

void find_networks(checkpoint *file, error *err) {
    location places[ROLE_COUNT] = {0};
    for (size_t i = 0; i < file->sets.count && !failed(err); i++) {
        tensor_set *set = &file->sets.items[i];
        for (architecture arch = 0; arch < ARCH_COUNT; arch++)
            locate(file, set, arch, &places[role_of(arch)], err);
        if (!file->metadata.entries || places[ROLE_TEXT_ENCODER].set == set)
            file->metadata = set->metadata;
    }
    if (failed(err))
        return;

    if (!places[ROLE_DIFFUSION].set) {
        bool has_any = false;
        for (network_role role = 0; role < ROLE_COUNT; role++)
            has_any = has_any || places[role].set;
        // The VAE inside a checkpoint of another kind must not hide what the checkpoint is.
        lookalike guess = guess_checkpoint(file, err);
        if (guess.role == ROLE_DIFFUSION || !has_any) {
            file->guess = guess.description;
            memset(file->problems, 0, sizeof file->problems);
            return;
        }
    }
    for (network_role role = 0; role < ROLE_COUNT; role++)
        if (places[role].set && !failed(&file->problems[role]))
            build_network(file, places[role], &file->problems[role]);
    for (network_role role = 0; role < ROLE_COUNT; role++)
        if (places[role].set && !failed(&file->problems[role]))
            report_unused(places[role]);
}
