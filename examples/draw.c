// Draws a picture: draw MODEL PROMPT OUTPUT [TEXT_ENCODER VAE]
#include <pumice.h>
#include <stdio.h>

static bool show_progress(const pumice_progress *progress, void *context) {
    (void)context;
    if (progress->stage == PUMICE_SAMPLING)
        printf("step %d of %d\n", progress->done, progress->total);
    return true; // false would cancel
}

int main(int count, char **arguments) {
    if (count != 4 && count != 6) {
        fputs("usage: draw MODEL PROMPT OUTPUT [TEXT_ENCODER VAE]\n", stderr);
        return 2;
    }
    pumice_model_options files = {.diffusion_model = arguments[1]};
    if (count == 6) {
        files.text_encoder = arguments[4];
        files.vae = arguments[5];
    }
    pumice_image_request request = pumice_image_defaults();
    request.prompt = arguments[2];
    request.width = request.height = 128;
    request.progress = show_progress;

    pumice_error err = {0};
    pumice_image_model *model = pumice_image_model_open(&files, &err);
    pumice_picture *pictures = pumice_draw(model, &request, &err);
    pumice_picture_save(pictures, arguments[3], NULL, &err);
    pumice_pictures_free(pictures, request.batch_count);
    pumice_image_model_close(model);
    if (err.status != PUMICE_OK)
        fprintf(stderr, "%s\n", err.message);
    return err.status != PUMICE_OK;
}
