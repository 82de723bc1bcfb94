// The table of options, as --help, the reference page and the man page show it.
#include <stdio.h>
#include <string.h>

#include "commands.h"
#include "text.h"

enum { HELP_COLUMN = 34, LINE_WIDTH = 100, MAX_TEXT = 1024 };

typedef struct {
    char text[MAX_TEXT];
} phrase;

static void append(phrase *to, const char *text, size_t length) {
    size_t used = strlen(to->text);
    snprintf(to->text + used, sizeof to->text - used, "%.*s", (int)length, text);
}

static void append_all(phrase *to, const char *text) {
    append(to, text, strlen(text));
}

// A list has commas between its items, and `quote` on both sides of each.
static void append_item(phrase *list, const char *item, size_t length, const char *quote) {
    append_all(list, list->text[0] ? ", " : "");
    append_all(list, quote);
    append(list, item, length);
    append_all(list, quote);
}

static void append_words(phrase *list, const char *words, const char *quote) {
    for (size_t length; (length = next_word(&words)) > 0; words += length)
        append_item(list, words, length, quote);
}

static phrase meaning_of(const option_row *row, const char *quote) {
    phrase meaning = {""}, values = {""};
    append_all(&meaning, row->help);
    append_words(&values, row->choices ? row->choices : "", quote);
    for (size_t i = 0; row->names && row->names(i); i++)
        append_item(&values, row->names(i), strlen(row->names(i)), quote);
    if (values.text[0]) {
        append_all(&meaning, ". One of ");
        append_all(&meaning, values.text);
    }
    return meaning;
}

// Continues a line that has reached `column`; new lines start at `indent`. Returns the column.
static int print_wrapped(const char *words, int column, int indent) {
    for (size_t length; (length = next_word(&words)) > 0; words += length) {
        if (column + 1 + (int)length > LINE_WIDTH)
            column = printf("\n") - 1;
        column += printf("%*s%.*s", column < indent ? indent - column : 1, "", (int)length, words);
    }
    return column;
}

static void print_row(const option_row *row) {
    phrase flags = {""};
    append_words(&flags, row->flags, "");
    append_all(&flags, " ");
    append_all(&flags, row->value ? row->value : "");
    int column = print_wrapped(flags.text, 0, 2);
    if (column >= HELP_COLUMN)
        column = printf("\n") - 1;
    print_wrapped(meaning_of(row, "").text, column, HELP_COLUMN);
    putchar('\n');
}

// Unbuilt flags stay out, since wrappers search the help to learn what the program can do.
void print_options(unsigned bits) {
    const option_group *titled = NULL;
    for (option_walk walk = {.commands = bits}; next_option(&walk);) {
        if (walk.row->effect == EFFECT_UNBUILT)
            continue;
        if (walk.group != titled)
            printf("\n%s:\n", walk.group->title);
        titled = walk.group;
        print_row(walk.row);
    }
}

static void print_reference_row(const option_row *row) {
    phrase flags = {""};
    append_words(&flags, row->flags, "`");
    printf("| %s | ", flags.text);
    if (row->effect == EFFECT_UNBUILT) {
        phrase accepted = {""};
        append_words(&accepted, row->neutral ? row->neutral : "", "`");
        fputs(accepted.text, stdout);
    } else {
        for (const char *c = row->value; c && *c; c++)
            printf("%s%c", *c == '|' ? "\\" : "", *c);
    }
    printf(" | %s |\n", meaning_of(row, "`").text);
}

void print_option_reference(void) {
    static const char *const headings[] = {[EFFECT_STORED] = "Flag | Value | Meaning",
                                           [EFFECT_IDLE] = "Flags | Value | Why",
                                           [EFFECT_UNBUILT] = "Flags | Accepted value | Feature"};
    for (option_walk walk = {.commands = FOR_ALL}; next_option(&walk);) {
        if (walk.row == walk.group->rows)
            printf("\n### %s\n\n| %s |\n|---|---|---|\n", walk.group->title,
                   headings[walk.row->effect]);
        print_reference_row(walk.row);
    }
}

// \& keeps a line's first character from being read as a request.
static void print_roff(const char *before, const char *text, const char *after) {
    printf("%s\\&", before);
    for (; *text; text++)
        printf("%s%c", *text == '-' || *text == '\\' ? "\\" : "", *text == '\\' ? 'e' : *text);
    fputs(after, stdout);
}

static void print_manual_heading(const option_group *group, const command *commands, size_t count) {
    phrase takers = {""}, list = {""};
    for (size_t i = 0; i < count; i++)
        if (flags_of(&commands[i]) & group->commands) {
            append_all(&takers, " ");
            append_all(&takers, commands[i].name);
        }
    append_words(&list, takers.text, "");
    print_roff(".SS ", group->title, "\n");
    print_roff("For ", list.text, ".\n");
}

void print_manual(const command *commands, size_t count) {
    puts(".SH COMMANDS");
    for (size_t i = 0; i < count; i++) {
        print_roff(".TP\n\\fB", commands[i].name, "\\fR ");
        print_roff("\\fI", commands[i].operands, "\\fR\n");
        print_roff("", commands[i].summary, ".\n");
    }
    puts(".SH OPTIONS");
    const option_group *titled = NULL;
    for (option_walk walk = {.commands = FOR_ALL}; next_option(&walk);) {
        if (walk.row->effect == EFFECT_UNBUILT)
            continue;
        if (walk.group != titled)
            print_manual_heading(walk.group, commands, count);
        titled = walk.group;
        phrase flags = {""};
        append_words(&flags, walk.row->flags, "");
        print_roff(".TP\n\\fB", flags.text, "\\fR ");
        print_roff("\\fI", walk.row->value ? walk.row->value : "", "\\fR\n");
        print_roff("", meaning_of(walk.row, "").text, ".\n");
    }
}
