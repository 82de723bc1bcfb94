// draw_in_turn BACKEND DIFFUSION ENCODER VAE PROMPT [OUT.png LORA STRENGTH]...
// Draws a small picture for each triple with one open model. A LORA of "-" is none.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pumice.h"

int main(int argc, char **argv) {
    enum { FIRST = 6 };
    if (argc < FIRST || (argc - FIRST) % 3) {
        fprintf(stderr, "usage: draw_in_turn BACKEND DIFFUSION ENCODER VAE PROMPT "
                        "[OUT.png LORA STRENGTH]...\n");
        return 2;
    }
    pumice_error err = {0};
    pumice_model_options files = {.diffusion_model = argv[2],
                                  .text_encoder = argv[3],
                                  .vae = argv[4],
                                  .devices.backend = argv[1]};
    pumice_image_model *model = pumice_image_model_open(&files, &err);
    for (int i = FIRST; i < argc && err.status == PUMICE_OK; i += 3) {
        pumice_image_request request = pumice_image_defaults();
        request.prompt = argv[5];
        request.width = request.height = 32;
        request.steps = 2;
        request.loras = &(pumice_lora){argv[i + 1], strtof(argv[i + 2], NULL)};
        request.lora_count = strcmp(argv[i + 1], "-") != 0;
        pumice_picture *picture = pumice_draw(model, &request, &err);
        if (picture)
            pumice_picture_save(picture, argv[i], NULL, &err);
        pumice_pictures_free(picture, 1);
    }
    pumice_image_model_close(model);
    if (err.status != PUMICE_OK)
        fprintf(stderr, "%s\n", err.message);
    return err.status != PUMICE_OK;
}
