// What a chat reads and shows. Answers and tool calls go to standard output, and all else to
// standard error.
#pragma once

#include <stdio.h>

#include "common.h"

// A line, or lines that are joined by final backslashes; with `reads_many_lines`, lines up to the
// first such backslash. NULL at the end of the input. Release with free().
char *read_message(bool reads_many_lines, pumice_error *err);

// Shows control characters as signs, since a model must not steer a terminal.
void print_model_text(const char *text, size_t length, FILE *stream);

// How much of a reply has been shown.
typedef struct {
    bool dims_reasoning;
    size_t reasoning_length, answer_length;
    int call_count;
    FILE *open_line; // the stream whose last line is not ended, or NULL
} reply_view;

void show_more(reply_view *view, const pumice_reply *reply, pumice_error *err);
void end_line(reply_view *view);
void show_timings(const pumice_reply *reply);
