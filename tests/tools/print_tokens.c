// print_tokens [--tokenizer PATH] [--encoder PATH] TEXTS.json
// Prints one line of token ids for each text of a JSON list. The log goes to standard error.
#include <getopt.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "tokens/tokenizer.h"

static void print_log(pumice_log_level level, const char *line, void *context) {
    (void)level;
    fprintf(context, "%s\n", line);
}

static void print_ids(const tokenizer *t, const json *text, error *err) {
    size_t count;
    int32_t *ids = tokenizer_encode(t, json_text(text), json_text_length(text), &count, err);
    for (size_t i = 0; i < count; i++)
        printf("%d ", ids[i]);
    putchar('\n');
    free(ids);
}

static const network *encoder_in(const checkpoint *file, error *err) {
    static const network_role roles[] = {ROLE_TEXT_ENCODER, ROLE_CLIP_L, ROLE_CLIP_G, ROLE_T5};
    const network *encoder = NULL;
    for (size_t i = 0; i < COUNT(roles) && !encoder; i++)
        encoder = checkpoint_network(file, roles[i], err);
    return encoder;
}

int main(int argc, char **argv) {
    static const struct option options[] = {{"tokenizer", required_argument, NULL, 't'},
                                            {"encoder", required_argument, NULL, 'e'},
                                            {0}};
    const char *tokenizer_path = NULL, *encoder_path = NULL;
    int letter;
    while ((letter = getopt_long(argc, argv, "", options, NULL)) == 't' || letter == 'e')
        *(letter == 't' ? &tokenizer_path : &encoder_path) = optarg;
    if (letter != -1 || optind != argc - 1) {
        fputs("usage: print_tokens [--tokenizer PATH] [--encoder PATH] TEXTS.json\n", stderr);
        return 2;
    }
    pumice_set_log(print_log, stderr);

    error err = {0};
    json *texts = json_parse_file(argv[optind], &err);
    checkpoint *file = encoder_path ? checkpoint_open(encoder_path, &err) : NULL;
    const network *encoder = file ? encoder_in(file, &err) : NULL;
    if (file && !encoder)
        fail(&err, "%s holds no text encoder", encoder_path);

    double start = clock_seconds();
    tokenizer *t = tokenizer_open(tokenizer_path, encoder, &err);
    double opened = clock_seconds();
    for (size_t i = 0; i < json_count(texts) && !failed(&err); i++)
        print_ids(t, json_item(texts, i), &err);
    if (failed(&err))
        fprintf(stderr, "error: %s\n", err.message);
    else
        log_info("opened in %.1f ms, encoded in %.1f ms", 1e3 * (opened - start),
                 1e3 * (clock_seconds() - opened));

    tokenizer_close(t);
    checkpoint_close(file);
    json_free(texts);
    return failed(&err);
}
