#include <stdlib.h>

#include "commands.h"
#include "console.h"
#include "language.h"
#include "text.h"

enum { USUAL_CONTEXT = 512 };

static void print_chunk(const pumice_perplexity_result *so_far, void *context) {
    (void)context;
    if (so_far->done == 1)
        say(SAY_INFO, "scoring %d chunks", so_far->chunks);
    printf("[%d]%.4f,", so_far->done, so_far->value);
    fflush(stdout);
}

void perplexity_command(settings *chosen, pumice_error *err) {
    if (!chosen->text_file)
        refuse(err, "perplexity needs a text; give its file with -f");
    if (chosen->chunks == 0)
        refuse(err, "--chunks 0 leaves nothing to score");
    if (failed(err))
        return;
    char *text = read_text_file(chosen->text_file, MAX_TEXT_BYTES, err);
    pumice_language_options options = chosen->language;
    options.context = options.context ? options.context : USUAL_CONTEXT;
    pumice_language_model *model = open_chosen_model(chosen, options, err);

    pumice_perplexity_request request = {text, chosen->chunks, .progress = print_chunk};
    pumice_perplexity_result result = pumice_perplexity(model, &request, err);
    if (result.done)
        putchar('\n');
    if (!failed(err))
        printf("Final estimate: PPL = %.4f +/- %.5f\n", result.value, result.uncertainty);
    pumice_language_model_close(model);
    free(text);
}
