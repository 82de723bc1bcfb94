// Runs a language model on token ids, and writes its logits as rows of raw f32.
//
//   run_language [--backend LIST] [--tier T] [--mask M] [--precision P] [--micro-batch N]
//                [--cache f16|q8_0] [--context N] [--device-layers N] [--host-expert-layers N]
//                [--max-vram GIB] FILE OUT ACTION...
//
//   score:S:ID,ID,...      evaluates afresh in sequence S, and writes a row for each token
//   evaluate:S:ID,ID,...   makes S hold these tokens, writes one row, and prints "evaluated N"
//   remember:S
//   advance:S=ID,S=ID,...  adds a token to each sequence in one batch, and writes a row for each
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "engine/placement.h"
#include "text/session.h"

enum { MAX_NUMBERS = 1 << 15 };

typedef struct {
    session *session;
    sequence *sequences[MAX_SEQUENCES_AT_ONCE];
    size_t vocabulary;
    float *logits;
    FILE *out;
} script;

static void write_row(int index, const float *logits, void *context) {
    (void)index;
    const script *s = context;
    fwrite(logits, sizeof(float), s->vocabulary, s->out);
}

static sequence *sequence_at(script *s, int32_t index, error *err) {
    sequence **q = &s->sequences[(uint32_t)index % MAX_SEQUENCES_AT_ONCE];
    return *q = *q ? *q : sequence_create(s->session, err);
}

static void advance(script *s, const int32_t *pairs, int count, error *err) {
    sequence *chosen[MAX_SEQUENCES_AT_ONCE];
    int32_t tokens[MAX_SEQUENCES_AT_ONCE];
    count = MIN(count, MAX_SEQUENCES_AT_ONCE);
    for (int i = 0; i < count; i++, pairs += 2) {
        chosen[i] = sequence_at(s, pairs[0], err);
        tokens[i] = pairs[1];
    }
    session_advance(s->session, chosen, tokens, count, s->logits, err);
    for (int i = 0; i < count && !failed(err); i++)
        write_row(i, s->logits + (size_t)i * s->vocabulary, s);
}

static void act(script *s, char *action, error *err) {
    static int32_t numbers[MAX_NUMBERS];
    int count = 0;
    char *rest = NULL;
    const char *verb = strtok_r(action, ":", &rest);
    for (const char *item; count < MAX_NUMBERS && (item = strtok_r(NULL, ":,=", &rest));)
        numbers[count++] = (int32_t)strtol(item, NULL, 10);
    sequence *q = verb && count ? sequence_at(s, numbers[0], err) : NULL;
    if (!q) {
        fail(err, "an action lacks its sequence");
    } else if (strcmp(verb, "score") == 0) {
        sequence_score(q, numbers + 1, count - 1, 0, write_row, s, err);
    } else if (strcmp(verb, "evaluate") == 0) {
        printf("evaluated %d\n", sequence_evaluate(q, numbers + 1, count - 1, s->logits, err));
        write_row(0, s->logits, s);
    } else if (strcmp(verb, "remember") == 0) {
        sequence_remember(q, err);
    } else if (strcmp(verb, "advance") == 0) {
        advance(s, numbers, count / 2, err);
    } else {
        fail(err, "there is no action '%s'", verb);
    }
}

static void run(session *model, const char *path, char **actions, error *err) {
    script s = {model, .vocabulary = (size_t)session_describe(model).vocabulary};
    s.logits = NEW(float, MAX_SEQUENCES_AT_ONCE *s.vocabulary, err);
    new_file file = file_create(path, err);
    s.out = file.stream;
    for (; *actions && !failed(err); actions++)
        act(&s, *actions, err);
    file_finish(&file, err);
    for (int i = 0; i < MAX_SEQUENCES_AT_ONCE; i++)
        sequence_free(s.sequences[i]);
    free(s.logits);
}

static void print_warning(pumice_log_level level, const char *line, void *context) {
    (void)context;
    if (level == PUMICE_LOG_WARNING)
        fprintf(stderr, "warning: %s\n", line);
}

int main(int count, char **arguments) {
    pumice_device_options devices = {.precision = getenv("PUMICE_TEST_PRECISION"),
                                     .cache_folder = getenv("XDG_CACHE_HOME")};
    session_options options = {.cache_type = TYPE_F16, .device_layers = -1};
    const char *cache = "f16";
    const struct {
        const char *name;
        const char **text;
        int *number;
    } flags[] = {{"backend", &devices.backend, NULL},
                 {"tier", &devices.tier, NULL},
                 {"mask", &devices.mask, NULL},
                 {"precision", &devices.precision, NULL},
                 {"max-vram", &devices.max_vram, NULL},
                 {"cache", &cache, NULL},
                 {"micro-batch", NULL, &options.micro_batch},
                 {"context", NULL, &options.context},
                 {"device-layers", NULL, &options.device_layers},
                 {"host-expert-layers", NULL, &options.host_expert_layers}};
    struct option table[COUNT(flags) + 1] = {0};
    for (size_t i = 0; i < COUNT(flags); i++)
        table[i] = (struct option){flags[i].name, required_argument, NULL, 0};
    int found, index;
    while ((found = getopt_long(count, arguments, "", table, &index)) == 0)
        if (flags[index].text)
            *flags[index].text = optarg;
        else
            *flags[index].number = (int)strtol(optarg, NULL, 10);
    if (found != -1 || count - optind < 2 || !type_by_name(cache, &options.cache_type)) {
        fputs("usage: see the top of run_language.c\n", stderr);
        return 1;
    }

    pumice_set_log(print_warning, NULL);
    error err = {0};
    checkpoint *file = checkpoint_open(arguments[optind], &err);
    const network *net = file ? checkpoint_language_model(file, &err) : NULL;
    placement placed = placement_open_one(&devices, ROLE_TEXT_ENCODER, &err);
    session *model = session_open(net, &placed.of[ROLE_TEXT_ENCODER], options, &err);
    if (model)
        run(model, arguments[optind + 1], arguments + optind + 2, &err);
    session_close(model);
    placement_close(&placed);
    checkpoint_close(file);
    if (failed(&err))
        fprintf(stderr, "%s\n", err.message);
    return failed(&err);
}
