#include "engine/placement.h"

#include <ctype.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"

enum { EVERY_MODULE = ROLE_COUNT, ABSENT_MODULE, TARGETS };

// stable-diffusion.cpp's names, in lower case and without - and _.
static const struct {
    const char *name;
    int target;
} module_names[] = {
    {"diffusion", ROLE_DIFFUSION},
    {"model", ROLE_DIFFUSION},
    {"unet", ROLE_DIFFUSION},
    {"dit", ROLE_DIFFUSION},
    {"te", ROLE_TEXT_ENCODER},
    {"clip", ROLE_TEXT_ENCODER},
    {"text", ROLE_TEXT_ENCODER},
    {"textencoder", ROLE_TEXT_ENCODER},
    {"textencoders", ROLE_TEXT_ENCODER},
    {"conditioner", ROLE_TEXT_ENCODER},
    {"cond", ROLE_TEXT_ENCODER},
    {"llm", ROLE_TEXT_ENCODER},
    {"t5", ROLE_TEXT_ENCODER},
    {"t5xxl", ROLE_TEXT_ENCODER},
    {"vae", ROLE_VAE},
    {"firststage", ROLE_VAE},
    {"autoencoder", ROLE_VAE},
    {"tae", ROLE_VAE},
    {"all", EVERY_MODULE},
    {"default", EVERY_MODULE},
    {"*", EVERY_MODULE},
    {"clipvision", ABSENT_MODULE},
    {"controlnet", ABSENT_MODULE},
    {"photomaker", ABSENT_MODULE},
    {"upscaler", ABSENT_MODULE},
    {"detector", ABSENT_MODULE},
};

const char *role_name(network_role role) {
    static const char *const names[] = {"diffusion model", "text encoder", "VAE"};
    return names[role];
}

static void remove_all(char *text, const char *unwanted) {
    char *kept = text;
    for (; *text; text++)
        if (!strchr(unwanted, *text))
            *kept++ = (char)tolower((unsigned char)*text);
    *kept = '\0';
}

static int target_named(char *name, error *err) {
    remove_all(name, "-_");
    for (size_t i = 0; i < COUNT(module_names); i++)
        if (strcmp(module_names[i].name, name) == 0)
            return module_names[i].target;
    fail(err, "there is no module '%s' to place; there are diffusion, te and vae", name);
    return ABSENT_MODULE;
}

// Cuts `list` into the device names of `chosen`.
static void parse(char *list, const char *chosen[TARGETS], error *err) {
    remove_all(list, " \t");
    char *rest = NULL;
    for (char *entry = strtok_r(list, ",", &rest); entry; entry = strtok_r(NULL, ",", &rest)) {
        char *equals = strchr(entry, '=');
        if (equals)
            *equals = '\0';
        const char *name = equals ? equals + 1 : entry;
        chosen[equals ? target_named(entry, err) : EVERY_MODULE] = name;
        if (strchr(name, '&'))
            fail(err, "splitting a model over devices (%s) is not built yet", name);
    }
}

placement placement_open(const pumice_device_options *options, error *err) {
    placement p = {0};
    arena pool = {0};
    const char *chosen[TARGETS] = {0};
    char *list = arena_format(&pool, err, "%s", options->backend ? options->backend : "");
    if (list)
        parse(list, chosen, err);

    // Starting a driver is slow, so a name is looked up only once.
    const char *names[ROLE_COUNT];
    for (int role = 0; role < ROLE_COUNT && !failed(err); role++) {
        const char *name = chosen[role] ? chosen[role] : chosen[EVERY_MODULE];
        names[role] = name ? name : "auto";
        for (int other = 0; other < role; other++)
            if (strcmp(names[other], names[role]) == 0)
                p.of[role] = p.of[other];
        if (!p.of[role])
            p.of[role] = device_open(names[role], options, err);
    }
    arena_free(&pool);

    bool is_one_device = p.of[0] == p.of[1] && p.of[0] == p.of[2];
    for (int role = 0; role < (is_one_device ? 1 : ROLE_COUNT) && !failed(err); role++) {
        const pumice_device_info *info = &p.of[role]->info;
        log_info("device%s%s: %s (%s), %s kernels", is_one_device ? "" : " of the ",
                 is_one_device ? "" : role_name(role), info->name, info->description, info->tier);
    }
    return p;
}

void placement_close(placement *p) {
    for (int role = 0; role < ROLE_COUNT; role++) {
        bool is_last_user = true;
        for (int other = role + 1; other < ROLE_COUNT; other++)
            is_last_user = is_last_user && p->of[other] != p->of[role];
        if (is_last_user)
            device_close(p->of[role]);
    }
    *p = (placement){0};
}

size_t pumice_list_devices(pumice_device_info *devices, size_t capacity) {
    return device_list(devices, capacity);
}
