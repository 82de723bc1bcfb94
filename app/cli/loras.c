#include "loras.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "console.h"
#include "repeat.h"

static const char OPENING[] = "<lora:";

static bool is_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && !S_ISDIR(status.st_mode);
}

// Windows drops the dots and spaces that end a part, so a part of nothing else may lead up too.
static bool stays_below(const char *name) {
    for (const char *part = name; *part; part += strcspn(part, "/"), part += *part == '/')
        if (strspn(part, ". ") == strcspn(part, "/") && strncmp(part, "./", 2) != 0)
            return false;
    return !strchr(name, '\\');
}

// Empty if there is none.
static file_path find_file(const settings *job, const char *name, pumice_error *err) {
    static const char *const endings[] = {"", ".gguf", ".safetensors", ".sft", ".pt", ".ckpt"};
    if (job->is_server && !stays_below(name))
        refuse(err, "the LoRA %.200s is not a name inside the LoRA folder", name);
    if (job->is_server && !job->lora_folder)
        refuse(err, "there is no LoRA %.200s; the server was started without --lora-model-dir",
               name);
    if (failed(err))
        return (file_path){""};
    file_path stem =
        *name == '/' ? make_path(err, "%s", name) : make_path(err, "%s/%s", job->lora_folder, name);
    for (size_t i = 0; i < COUNT(endings); i++) {
        file_path path = make_path(err, "%s%s", stem.text, endings[i]);
        if (!is_file(path.text) && job->repeated_file)
            path = find_recorded_file(job, name_of(path.text).text);
        if (is_file(path.text))
            return path;
    }
    const char *tried = "as it is and with .gguf, .safetensors, .sft, .pt or .ckpt";
    if (job->is_server)
        refuse(err, "there is no LoRA %.200s in the LoRA folder, %s", name, tried);
    else if (job->repeated_file)
        refuse(err, "there is no LoRA %s, %s; --lora-model-dir says where it is", stem.text, tried);
    else
        say(SAY_WARNING, "there is no LoRA %s, %s; drawing without it", stem.text, tried);
    return (file_path){""};
}

static void add_lora(lora_list *list, const char *path, float strength, pumice_error *err) {
    for (pumice_lora *each = list->items; path && each < list->items + list->count; each++)
        if (strcmp(each->path, path) == 0) {
            each->strength += strength;
            return;
        }
    if (list->count == PUMICE_MAX_LORAS)
        refuse(err, "a prompt may name at most %d LoRAs", PUMICE_MAX_LORAS);
    else if (path)
        list->items[list->count++] = (pumice_lora){path, strength};
}

// `inside` is NAME or NAME:WEIGHT. Returns whether the file is there.
static bool take_tag(settings *job, lora_list *list, file_path inside, pumice_error *err) {
    char *colon = strchr(inside.text, ':'), *end = NULL;
    float strength = colon ? strtof(colon + 1, &end) : 1;
    if (!*inside.text || colon == inside.text ||
        (colon && (end == colon + 1 || end[strspn(end, " ")] || !isfinite(strength))))
        refuse(err,
               "%s%.200s> in the prompt is not <lora:NAME:WEIGHT> with one number; "
               "--literal-prompt takes it as text",
               OPENING, inside.text);
    if (failed(err))
        return false;
    if (colon)
        *colon = '\0';
    file_path path = find_file(job, inside.text, err);
    if (*path.text)
        add_lora(list, settings_keep(job, path.text, err), strength, err);
    return *path.text;
}

lora_list find_loras(settings *job, pumice_error *err) {
    const char *rest = job->request.prompt;
    lora_list list = {rest, rest, .count = 0};
    if (!rest || job->request.literal_prompt || failed(err))
        return list;
    size_t size = strlen(rest) + 1;
    char *texts = must_have(calloc(2, size), err);
    char *prompt = texts, *recorded = texts ? texts + size : NULL;
    while (*rest && texts && !failed(err)) {
        size_t length =
            strncasecmp(rest, OPENING, strlen(OPENING)) == 0 ? strcspn(rest + 1, "<>") + 1 : 0;
        if (!length || rest[length] != '>') {
            *prompt++ = *recorded++ = *rest++;
            continue;
        }
        file_path inside =
            make_path(err, "%.*s", (int)(length - strlen(OPENING)), rest + strlen(OPENING));
        if (take_tag(job, &list, inside, err))
            recorded = mempcpy(recorded, rest, length + 1);
        rest += length + 1;
    }
    if (texts) {
        list.prompt = settings_keep(job, texts, err);
        list.recorded = settings_keep(job, texts + size, err);
    }
    free(texts);
    return list;
}
