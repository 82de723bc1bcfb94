#include "models/model.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "models/autoencoder.h"
#include "models/qwen3.h"
#include "weights/language.h"

static const diffusion_family *const families[] = {
    &z_image_family, &flux2_klein_family, &flux1_family, &flux3_family,
    &krea2_family,   &qwen_image_family,  &sdxl_family,  &sd1_family,
};

const diffusion_family *family_of(const network *diffusion) {
    for (size_t i = 0; i < COUNT(families); i++)
        if (families[i]->arch == diffusion->arch &&
            (!families[i]->fits || families[i]->fits(diffusion)))
            return families[i];
    return NULL;
}

noising noising_of(const network *diffusion) {
    const diffusion_family *family = family_of(diffusion);
    return family->noising_of ? family->noising_of(diffusion)
                              : (noising){.predicts = PREDICTS_FLOW};
}

// Names that a hub gives to the parts of any model.
static bool is_generic(const char *name) {
    static const char *const generic[] = {"diffusionpytorchmodel", "transformer", "unet",
                                          "snapshots"};
    for (size_t i = 0; i < COUNT(generic); i++)
        if (strncmp(name, generic[i], strlen(generic[i])) == 0)
            return true;
    return strspn(name, "0123456789abcdef") == strlen(name); // a commit, or nothing
}

// The last part of the path that says anything, in lower-case letters and digits alone.
static void telling_name(const char *path, char *name, size_t size) {
    const char *end = path + strlen(path);
    do {
        const char *start = end;
        while (start > path && start[-1] != '/' && start[-1] != '\\')
            start--;
        size_t length = 0;
        for (const char *c = start; c < end && length + 1 < size; c++)
            if (isalnum((unsigned char)*c))
                name[length++] = (char)tolower((unsigned char)*c);
        name[length] = '\0';
        end = start > path ? start - 1 : path;
    } while (end > path && is_generic(name));
}

const model_variant *variant_of(const network *diffusion) {
    char name[256];
    telling_name(diffusion->path, name, sizeof name);
    return family_of(diffusion)->variant(diffusion, name);
}

static void describe_stack(const network *net, const char *title, int width, const char *stack,
                           char *text, size_t size) {
    snprintf(text, size, "%s, width %d, %d %slayers", title, width, network_count(net, stack),
             net->role == ROLE_DIFFUSION ? "main " : "");
}

void describe_network(const network *net, char *text, size_t size) {
    error err = {0};
    const diffusion_family *family = family_of(net);
    if (family) {
        const weight *matrix = network_weight(net, family->width_matrix);
        describe_stack(net, family->name, matrix ? matrix->rows : 0, family->main_stack, text,
                       size);
    } else if (net->role == ROLE_TEXT_ENCODER) {
        const weight *table = token_embeddings(net, &err);
        const char *title =
            net->arch == ARCH_QWEN3 ? qwen3_title(net) : checkpoint_language_title(net->file);
        describe_stack(net, title, table ? table->cols : 0, "layers", text, size);
    } else if (net->role == ROLE_VAE) {
        latent_format format = autoencoder_format(net, &err);
        snprintf(text, size, "%s autoencoder, %d latent channels",
                 autoencoder_of(net)->title(format), format.channels);
    } else {
        double parameters = 0;
        for (size_t i = 0; i < net->weight_count; i++)
            parameters += (double)net->weights[i].rows * net->weights[i].cols;
        snprintf(text, size, "%s, %.1f million weights", role_name(net->role), parameters / 1e6);
    }
}
