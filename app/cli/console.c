#include "console.h"

#include <ctype.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>
#include <time.h>

enum { BAR_WIDTH = 40 }; // with its status, the line fits 80 columns

static say_level lowest_level = SAY_INFO;
static say_level lowest_for_stderr = SAY_WARNING;
static bool uses_color;
static bool is_bar_open; // guarded by the lock of stdout

static void pass_on_library_line(pumice_log_level level, const char *line, void *context) {
    static const say_level levels[] = {[PUMICE_LOG_DEBUG] = SAY_DEBUG,
                                       [PUMICE_LOG_INFO] = SAY_INFO,
                                       [PUMICE_LOG_WARNING] = SAY_WARNING};
    (void)context;
    say(levels[level], "%s", line);
}

void console_take_log(void) {
    pumice_set_log(pass_on_library_line, NULL);
}

void console_start(say_level lowest, bool has_color, bool spares_stdout) {
    lowest_level = lowest;
    lowest_for_stderr = spares_stdout ? SAY_DEBUG : SAY_WARNING;
    uses_color = has_color;
    console_take_log();
}

void print_harmless(const char *text, FILE *stream) {
    for (; *text; text++)
        fputc(iscntrl((unsigned char)*text) ? '?' : *text, stream);
}

static FILE *stream_of(say_level level) {
    return level >= lowest_for_stderr ? stderr : stdout;
}

void say(say_level level, const char *format, ...) {
    static const struct {
        const char *tag;
        int color;
    } looks[] = {[SAY_DEBUG] = {"[DEBUG]", 37},
                 [SAY_INFO] = {"[INFO ]", 34},
                 [SAY_WARNING] = {"[WARN ]", 35},
                 [SAY_ERROR] = {"[ERROR]", 31}};
    if (level < lowest_level)
        return;
    char line[2 * PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);

    FILE *stream = stream_of(level);
    flockfile(stdout);
    if (is_bar_open)
        fputc('\n', stream_of(SAY_INFO));
    is_bar_open = false;
    fflush(stdout);
    if (uses_color)
        fprintf(stream, "\033[%d;1m%s\033[0m ", looks[level].color, looks[level].tag);
    else
        fprintf(stream, "%s ", looks[level].tag);
    print_harmless(line, stream);
    fputc('\n', stream);
    fflush(stream);
    funlockfile(stdout);
}

static void print_time_left(double seconds, FILE *stream) {
    long whole = lround(ceil(seconds));
    if (whole >= 3600)
        fprintf(stream, " - %ldh%02ldm left", whole / 3600, whole / 60 % 60);
    else if (whole >= 60)
        fprintf(stream, " - %ldm%02lds left", whole / 60, whole % 60);
    else
        fprintf(stream, " - %lds left", whole);
}

void show_progress(double share, const char *status, double seconds_left) {
    char bar[BAR_WIDTH + 1] = {0};
    int head = (int)(share * BAR_WIDTH);
    for (int i = 0; i < BAR_WIDTH; i++)
        bar[i] = (char)(i < head ? '=' : i == head ? '>' : ' ');

    FILE *stream = stream_of(SAY_INFO);
    flockfile(stdout);
    fprintf(stream, "\r  |%s| %s", bar, status);
    if (seconds_left > 0 && isfinite(seconds_left))
        print_time_left(seconds_left, stream);
    is_bar_open = share < 1;
    fputs(is_bar_open ? "\033[K" : "\033[K\n", stream);
    fflush(stream);
    funlockfile(stdout);
}

bool user_agrees(const char *question) {
    char answer[64];
    fprintf(stderr, "%s [Y/n] ", question);
    fflush(stderr);
    return fgets(answer, sizeof answer, stdin) && strchr("Yy\n", answer[0]);
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
