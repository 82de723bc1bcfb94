// What a shell offers at the Tab key. The scripts in packaging/ ask `pumice --complete WORD...`.
#pragma once

#include "commands.h"

// `words` are those typed after the command, which is `named`; the last is unfinished. Prints each
// word that could stand there, a tab and its meaning. The line "<files>" adds the names of files.
void complete_arguments(const command *named, int count, char **words);

void offer_word(const char *unfinished, const char *word, const char *meaning);
