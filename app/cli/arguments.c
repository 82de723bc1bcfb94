// The command line, read by getopt_long_only from the table of options.
#include <assert.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "options.h"
#include "repeat.h"
#include "text.h"

enum { MAX_FLAGS = 1024, MAX_FLAG_LENGTH = 40, OPERAND = 1 };

typedef struct {
    char text[MAX_FLAG_LENGTH]; // with its dashes
    const option_row *row;
    bool is_given;
    const char *last_value;
} flag;

typedef struct {
    flag flags[MAX_FLAGS];
    struct option for_getopt[MAX_FLAGS + 1];
    int count;
} flag_list;

static int argument_of(const option_row *row) {
    if (row->kind == KIND_SWITCH || row->kind == KIND_CLEAR)
        return no_argument;
    return row->kind == KIND_ON_OFF || row->kind == KIND_MODE ? optional_argument
                                                              : required_argument;
}

// getopt takes any abbreviation, but what one means would change as flags are added.
static flag *find_in_full(flag_list *list, const char *typed) {
    size_t length = strcspn(typed, "=");
    for (flag *entry = list->flags; entry < list->flags + list->count; entry++)
        if (strlen(entry->text) == length && memcmp(entry->text, typed, length) == 0)
            return entry;
    return NULL;
}

// Single letters are long options too. With short ones, "-offload" would be read as "-o ffload".
// Of two flags with one name, the first counts.
static void list_flags(unsigned command, flag_list *list) {
    for (option_walk walk = {.commands = command}; next_option(&walk);) {
        const option_row *row = walk.row;
        const char *words = row->flags;
        for (size_t length; (length = next_word(&words)) > 0; words += length) {
            assert(list->count < MAX_FLAGS && length < MAX_FLAG_LENGTH);
            flag *entry = &list->flags[list->count];
            snprintf(entry->text, sizeof entry->text, "%.*s", (int)length, words);
            if (find_in_full(list, entry->text))
                continue;
            entry->row = row;
            list->for_getopt[list->count++] =
                (struct option){entry->text + strspn(entry->text, "-"), argument_of(row), NULL, 0};
        }
    }
}

// Whether `typed` is the start of `name`, but for dashes and underscores.
static bool resembles(const char *typed, const char *name) {
    for (;; typed++, name++) {
        typed += strspn(typed, "-_");
        name += strspn(name, "-_");
        if (!*typed || *typed == '=')
            return true;
        if (*typed != *name)
            return false;
    }
}

static void refuse_unknown(unsigned command, const flag_list *list, const char *typed,
                           pumice_error *err) {
    for (option_walk walk = {.commands = FOR_LANGUAGE_BENCH};
         command == FOR_BENCH && next_option(&walk);)
        if (is_among(typed, walk.row->flags))
            refuse(err, "%s is for timing a language model; give its file with -m", typed);
    for (const flag *entry = list->flags; entry < list->flags + list->count; entry++)
        if (strlen(typed) > 3 && resembles(typed, entry->text))
            refuse(err, "unknown flag %.80s; did you mean %s?", typed, entry->text);
    refuse(err, "unknown flag %.80s; --help lists the flags", typed);
}

static void take_operand(unsigned command, const char *operand, settings *chosen,
                         pumice_error *err) {
    if (command & (FOR_INSPECT | FOR_PULL | FOR_LANGUAGE_BENCH | FOR_SERVER) && !chosen->operand)
        chosen->operand = operand;
    else
        refuse(err, "unexpected argument '%.80s'%s", operand,
               command & (FOR_IMAGE | FOR_CHAT) ? "; a prompt goes in quotes after -p" : "");
}

// Such a flag is judged at the end, since a later neutral value takes an earlier one back.
static bool waits(const option_row *row) {
    return row->effect == EFFECT_UNBUILT || row->neutral;
}

static void take_flag(flag *entry, const char *value, settings *chosen, pumice_error *err) {
    if (!waits(entry->row))
        option_apply(entry->row, entry->text, value, chosen, err);
    entry->is_given = true;
    entry->last_value = value;
}

void parse_arguments(unsigned command, int count, char **arguments, settings *chosen,
                     pumice_error *err) {
    flag_list *list = must_have(calloc(1, sizeof *list), err);
    if (!list)
        return;
    list_flags(command, list);
    chosen->is_server = command & FOR_SERVER;
    if (chosen->is_server)
        list_flags(FOR_SERVER, list);

    while (!failed(err) && optind < count) {
        const char *typed = arguments[optind];
        int found = getopt_long_only(count, arguments, "-:", list->for_getopt, NULL);
        flag *entry = find_in_full(list, typed);
        if (found == -1)
            break;
        if (found == OPERAND)
            take_operand(command, typed, chosen, err);
        else if (!entry)
            refuse_unknown(command, list, typed, err);
        else if (found != 0)
            refuse(err, "%s %s", entry->text, found == ':' ? "needs a value" : "takes no value");
        else if (argument_of(entry->row) == optional_argument && !optarg && optind < count &&
                 arguments[optind][0] != '-')
            take_flag(entry, arguments[optind++], chosen, err);
        else
            take_flag(entry, optarg, chosen, err);
    }
    for (; optind < count; optind++) // those after "--"
        take_operand(command, arguments[optind], chosen, err);

    for (const flag *entry = list->flags; entry < list->flags + list->count; entry++)
        if (entry->is_given && waits(entry->row))
            option_apply(entry->row, entry->text, entry->last_value, chosen, err);
    if (chosen->repeated_file)
        repeat_picture(chosen, err);
    settings_place_modules(chosen, err);
    free(list);
}
