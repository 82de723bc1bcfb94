// Which type each tensor gets, as stable-diffusion.cpp's --type and --tensor-type-rules decide it.
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "weights/recode.h"

typedef struct {
    pcre2_code *pattern;
    value_type type;
} type_rule;

struct type_rules {
    arena pool;
    value_type type; // TYPE_OTHER for none
    LIST(type_rule) rules;
    pcre2_match_data *match;
    int misfits;
    const char *first_misfit;
};

// The ends of a network: few weights, whose errors reach every pixel.
static const char *const kept_endings[] = {".bias", ".scale"};
static const char *const kept_words[] = {
    "img_in.",      "txt_in.",     "time_in.",    "vector_in.",  "guidance_in.",
    "final_layer.", "x_embedder.", "t_embedder.", "y_embedder.", "time_embed.",
    "label_emb.",   "pos_embed",   "embedding"};

static value_type parse_type(const char *name, arena *pool, error *err) {
    value_type type = TYPE_OTHER;
    if (!name || (type_by_name(name, &type) && value_types[type].encode))
        return type;
    const char *known = "";
    for (type = 0; type < TYPE_COUNT && known; type++)
        if (value_types[type].encode)
            known = arena_format(pool, err, "%s %s", known, value_types[type].name);
    fail(err, "weights cannot be stored as \"%s\"; the types are%s", name, known ? known : "");
    return TYPE_OTHER;
}

static const char *trimmed(const char *start, const char *end, arena *pool, error *err) {
    start += strspn(start, " ");
    while (end > start && end[-1] == ' ')
        end--;
    return arena_text(pool, start, (size_t)MAX(end - start, 0), err);
}

static void parse_rule(type_rules *t, const char *rule, error *err) {
    const char *sign = strrchr(rule, '=');
    if (!sign) {
        fail(err, "the tensor type rule \"%s\" is not REGEX=TYPE", rule);
        return;
    }
    value_type type =
        parse_type(trimmed(sign + 1, sign + strlen(sign), &t->pool, err), &t->pool, err);
    type_rule *added = LIST_ADD(&t->rules, err);
    if (!added)
        return;
    int code;
    PCRE2_SIZE offset;
    *added = (type_rule){
        pcre2_compile((PCRE2_SPTR)rule, (size_t)(sign - rule), 0, &code, &offset, NULL), type};
    if (!added->pattern) {
        PCRE2_UCHAR reason[128];
        pcre2_get_error_message(code, reason, sizeof reason);
        fail(err, "the tensor type rule \"%s\" has a bad regular expression: %s", rule, reason);
    }
}

type_rules *type_rules_parse(const char *type, const char *rules, error *err) {
    type_rules *t = NEW(type_rules, 1, err);
    if (!t)
        return NULL;
    t->type = parse_type(type && *type ? type : NULL, &t->pool, err);
    // A rule ends at the first comma after an equals sign, so its expression may hold "{1,2}".
    for (const char *start = rules; start && *(start += strspn(start, ", ")) && !failed(err);) {
        const char *end = start + strcspn(start, "=");
        end += strcspn(end, ",");
        const char *rule = trimmed(start, end, &t->pool, err);
        if (rule)
            parse_rule(t, rule, err);
        start = end;
    }
    t->match = pcre2_match_data_create(1, NULL);
    if (!t->match)
        fail_as(err, PUMICE_OUT_OF_MEMORY, "out of memory");
    if (!failed(err))
        return t;
    type_rules_free(t);
    return NULL;
}

void type_rules_report(const type_rules *rules) {
    if (rules && rules->misfits)
        log_info("matrices that keep their type, since blocks do not divide their rows: %d (%s)",
                 rules->misfits, rules->first_misfit);
}

void type_rules_free(type_rules *rules) {
    if (!rules)
        return;
    for (size_t i = 0; i < rules->rules.count; i++)
        pcre2_code_free(rules->rules.items[i].pattern);
    pcre2_match_data_free(rules->match);
    free(rules->rules.items);
    arena_free(&rules->pool);
    free(rules);
}

static bool finds(type_rules *t, const type_rule *rule, const char *name, error *err) {
    int result = pcre2_match(rule->pattern, (PCRE2_SPTR)name, strlen(name), 0, 0, t->match, NULL);
    if (result < PCRE2_ERROR_NOMATCH)
        fail(err, "tensor type rule %d is too intricate to try on %s",
             (int)(rule - t->rules.items) + 1, name);
    return result >= 0;
}

static bool is_kept(const char *name) {
    const char *ending = strrchr(name, '.');
    for (size_t i = 0; ending && i < COUNT(kept_endings); i++)
        if (strcmp(ending, kept_endings[i]) == 0)
            return true;
    for (size_t i = 0; i < COUNT(kept_words); i++)
        if (strstr(name, kept_words[i]))
            return true;
    return false;
}

// Blocks lie along the last dimension, which rules out a convolution's taps.
static bool can_take(type_rules *t, const weight *w, value_type type, error *err) {
    int block = value_types[type].block_values;
    if (block == 1)
        return true;
    if (w->rows == 1 || w->cols == 1)
        return false;
    bool is_whole = w->shape[w->rank - 1] % block == 0;
    if (is_whole || w->rank > 2)
        return is_whole;
    const char *line =
        arena_format(&t->pool, err, "%s is %s, and %s has blocks of %d", w->stored_name,
                     print_shape(w->rank, w->shape).text, value_types[type].name, block);
    if (line)
        log_debug("%s", line);
    if (t->misfits++ == 0)
        t->first_misfit = line;
    return false;
}

value_type type_for(type_rules *rules, const weight *w, const char *usual_name, bool may_keep_codes,
                    error *err) {
    if (failed(err))
        return w->type;
    value_type wanted = rules->type;
    for (size_t i = 0; i < rules->rules.count && !failed(err); i++) {
        const type_rule *rule = &rules->rules.items[i];
        if (finds(rules, rule, w->stored_name, err) || finds(rules, rule, usual_name, err)) {
            wanted = rule->type;
            break;
        }
    }
    if (wanted != TYPE_OTHER && !is_kept(w->stored_name) && can_take(rules, w, wanted, err))
        return wanted;
    bool has_codes = w->scales || value_types[w->type].block_bytes == 1;
    return has_codes && !(may_keep_codes && rules->type == TYPE_OTHER) ? TYPE_F16 : w->type;
}
