#include "completion.h"

#include <stdio.h>
#include <string.h>

#include "sets.h"
#include "text.h"

static void offer(const char *unfinished, const char *word, size_t length, const char *meaning) {
    if (strlen(unfinished) <= length && strncmp(word, unfinished, strlen(unfinished)) == 0)
        printf("%.*s\t%s\n", (int)length, word, meaning);
}

void offer_word(const char *unfinished, const char *word, const char *meaning) {
    offer(unfinished, word, strlen(word), meaning);
}

static void offer_each(const char *unfinished, const char *words, const char *meaning) {
    for (size_t length; (length = next_word(&words)) > 0; words += length)
        offer(unfinished, words, length, meaning);
}

static void offer_sets(const char *unfinished, unsigned commands) {
    unsigned for_text = ~(unsigned)(FOR_IMAGE | FOR_CONVERT),
             for_pictures = ~(unsigned)FOR_LANGUAGE;
    for (const model_set *set = model_sets; set->name; set++)
        if (commands & (set->is_language_model ? for_text : for_pictures))
            offer_word(unfinished, set->name, set->description);
}

static void offer_values(const char *unfinished, const option_row *row, unsigned commands) {
    offer_each(unfinished, row->choices ? row->choices : "", "");
    for (size_t i = 0; row->names && row->names(i); i++)
        offer_word(unfinished, row->names(i), "");
    bool is_model = is_among("--model", row->flags);
    if (is_model && !row->names && commands != FOR_CONVERT)
        offer_sets(unfinished, commands);
    if (is_model || row->kind == KIND_PATH || is_among(row->value, "FILE DIR PATH"))
        puts("<files>");
}

void complete_arguments(const command *named, int count, char **words) {
    const char *unfinished = words[count - 1], *flag = count > 1 ? words[count - 2] : "";
    unsigned commands = flags_of(named);
    bool awaits_value = false;
    for (option_walk walk = {.commands = commands}; next_option(&walk);) {
        const option_row *row = walk.row;
        if (!row->value || !is_among(flag, row->flags))
            continue;
        bool is_optional = row->kind == KIND_MODE || row->kind == KIND_ON_OFF;
        awaits_value |= !is_optional;
        offer_values(unfinished, row, commands & walk.group->commands);
    }
    if (awaits_value)
        return;
    if (*unfinished != '-' && named->bit == FOR_PULL)
        offer_sets(unfinished, commands);
    else if (*unfinished != '-' && named->bit == FOR_INSPECT)
        puts("<files>");
    else
        for (option_walk walk = {.commands = commands}; next_option(&walk);)
            if (walk.row->effect == EFFECT_STORED)
                offer_each(unfinished, walk.row->flags, walk.row->help);
}
