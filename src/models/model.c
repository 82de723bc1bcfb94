#include "models/model.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "models/autoencoder.h"
#include "models/qwen3.h"
#include "weights/language.h"

static const diffusion_family *const families[] = {&z_image_family, &flux2_klein_family};

const diffusion_family *family_of(const network *diffusion) {
    for (size_t i = 0; i < COUNT(families); i++)
        if (families[i]->arch == diffusion->arch)
            return families[i];
    return NULL;
}

// Names that a hub gives to the parts of any model.
static bool is_generic(const char *name) {
    static const char *const generic[] = {"diffusionpytorchmodel", "transformer", "snapshots"};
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

const model_variant *variant_of(const diffusion_family *family, const char *path) {
    char name[256];
    telling_name(path, name, sizeof name);
    return family->is_base_name(name) ? &family->base : &family->distilled;
}

void describe_network(const network *net, char *text, size_t size) {
    error err = {0};
    const diffusion_family *family = family_of(net);
    if (family) {
        const weight *input = network_weight(net, family->text_input);
        snprintf(text, size, "%s, width %d, %d main layers", family->name, input ? input->rows : 0,
                 network_count(net, family->main_stack));
    } else if (net->role == ROLE_TEXT_ENCODER) {
        const weight *table = token_embeddings(net, &err);
        const char *title =
            net->arch == ARCH_QWEN3 ? "Qwen3" : checkpoint_language_title(net->file);
        snprintf(text, size, "%s, width %d, %d layers", title, table ? table->cols : 0,
                 network_count(net, "layers"));
    } else {
        latent_format format = autoencoder_format(net, &err);
        const char *maker = format.cell_size == 2   ? "FLUX.2"
                            : format.channels == 16 ? "FLUX.1"
                                                    : "KL";
        snprintf(text, size, "%s autoencoder, %d latent channels", maker, format.channels);
    }
}
