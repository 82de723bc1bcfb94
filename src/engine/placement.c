#include "engine/placement.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "engine/engine.h"

enum { EVERY_MODULE = MODULE_COUNT, ABSENT_MODULE, TARGETS };
enum { MAX_SPELLINGS = 64, MAX_GIB = 1 << 20 };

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

// KEY=VALUE, or a bare VALUE, in lower case and without blanks.
typedef struct {
    const char *text; // as it was given
    char *key;        // NULL if there is none
    char *value;
} entry;

typedef struct {
    const char *flag;
    entry *items;
    size_t count;
} entry_list;

// The work of one placement_open.
typedef struct {
    const pumice_device_options *options;
    placement result;
    arena pool;
    // Starting a driver is slow, so each spelling is looked up only once.
    struct {
        const char *spelling;
        pumice_device_info info;
    } known[MAX_SPELLINGS];
    int known_count;
} opening;

static void remove_all(char *text, const char *unwanted) {
    char *kept = text;
    for (; *text; text++)
        if (!strchr(unwanted, *text))
            *kept++ = (char)tolower((unsigned char)*text);
    *kept = '\0';
}

static void blame(const entry_list *list, const entry *e, error *err) {
    if (e)
        error_prefix(err, "%s %.200s", list->flag, e->text);
}

static entry_list split(opening *o, const char *flag, const char *text, error *err) {
    entry_list list = {.flag = flag};
    char *copy = arena_format(&o->pool, err, "%s", text ? text : "");
    list.items = copy ? ARENA_NEW(&o->pool, entry, strlen(copy) / 2 + 1, err) : NULL;
    char *rest = NULL;
    for (char *part; list.items && (part = strtok_r(copy, ",", &rest)); copy = NULL) {
        entry e = {.text = arena_format(&o->pool, err, "%s", part), .value = part};
        remove_all(part, " \t\r\n");
        if (!*part)
            continue;
        char *equals = strchr(part, '=');
        if (equals) {
            *equals = '\0';
            e.key = part;
            e.value = equals + 1;
        }
        list.items[list.count++] = e;
    }
    return list;
}

static int target_named(char *name, error *err) {
    if (!name)
        return EVERY_MODULE;
    remove_all(name, "-_");
    for (size_t i = 0; i < COUNT(module_names); i++)
        if (strcmp(module_names[i].name, name) == 0)
            return module_names[i].target;
    fail(err, "there is no module '%s' to place; there are diffusion, te and vae", name);
    return ABSENT_MODULE;
}

// The last entry that names the role, else the last default, else NULL.
static const entry *entry_for(const entry_list *list, network_role role, error *err) {
    const entry *last[TARGETS] = {0};
    for (size_t i = 0; i < list->count && !failed(err); i++) {
        last[target_named(list->items[i].key, err)] = &list->items[i];
        blame(list, &list->items[i], err);
    }
    return last[role] ? last[role] : last[EVERY_MODULE];
}

static pumice_device_info remember(opening *o, const char *spelling, pumice_device_info info) {
    if (o->known_count < MAX_SPELLINGS) {
        o->known[o->known_count].spelling = spelling;
        o->known[o->known_count++].info = info;
    }
    return info;
}

static pumice_device_info look_up(opening *o, const char *spelling, error *err) {
    for (int i = 0; i < o->known_count; i++)
        if (strcmp(o->known[i].spelling, spelling) == 0 ||
            strcmp(o->known[i].info.name, spelling) == 0)
            return o->known[i].info;
    return remember(o, spelling, device_find(spelling, err));
}

// NULL if the device exists but is not open.
static device *opened_as(opening *o, const char *spelling, error *err) {
    pumice_device_info info = look_up(o, spelling, err);
    for (int i = 0; i < o->result.device_count && !failed(err); i++)
        if (strcmp(o->result.devices[i]->info.name, info.name) == 0)
            return o->result.devices[i];
    return NULL;
}

static device *open_once(opening *o, const char *spelling, error *err) {
    placement *p = &o->result;
    device *dev = p->device_count > 0 ? opened_as(o, spelling, err) : NULL;
    if (dev || failed(err))
        return dev;
    if (p->engine) {
        pumice_device_info info = look_up(o, spelling, err);
        dev = engine_device(p->engine, info.name, o->options, err);
    } else {
        dev = device_open(spelling, o->options, err);
    }
    if (dev) {
        p->devices[p->device_count++] = dev;
        remember(o, spelling, dev->info);
    }
    return dev;
}

static bool computes_on(const site *s, const device *dev) {
    for (int i = 0; i < s->device_count; i++)
        if (s->devices[i] == dev)
            return true;
    return false;
}

// `names` is DEVICE or DEVICE&DEVICE...
static void open_devices(opening *o, site *s, const char *names, error *err) {
    char *rest = arena_format(&o->pool, err, "%s", names);
    for (char *name; !failed(err) && (name = strsep(&rest, "&"));) {
        if (strcmp(name, "disk") == 0)
            fail(err, "a disk cannot compute; --params-backend disk keeps weights there");
        if (s->device_count == MAX_SITE_DEVICES)
            fail(err, "a model can be split over at most %d devices", MAX_SITE_DEVICES);
        device *dev = open_once(o, name, err);
        if (dev && computes_on(s, dev))
            fail(err, "%s is named twice", dev->info.name);
        if (!failed(err))
            s->devices[s->device_count++] = dev;
    }
}

static waiting_place waiting_place_named(opening *o, const site *s, const char *name, error *err) {
    if (strcmp(name, "auto") == 0 || strcmp(name, "default") == 0)
        return WAIT_ANYWHERE;
    if (strcmp(name, "disk") == 0)
        return WAIT_ON_DISK;
    if (strchr(name, '&'))
        fail(err, "only --backend splits a model over devices");
    const device *dev = opened_as(o, name, err);
    if (dev == s->host)
        return WAIT_IN_RAM;
    if (!failed(err) && !computes_on(s, dev)) {
        log_warning("weights that %s does not run wait in RAM, not on it", dev->info.name);
        return WAIT_IN_RAM;
    }
    if (failed(err)) {
        error cause = *err;
        *err = (error){0};
        fail(err, "%s; they may wait on cpu, on disk or on their own device, %s", cause.message,
             s->devices[0]->info.name);
    }
    return WAIT_NOWHERE;
}

static void limit_memory(device *dev, double gib) {
    int64_t bytes = (int64_t)ceil(fabs(gib) * (double)GIB);
    dev->cap = gib > 0 ? bytes : 0;
    dev->reserve = gib < 0 ? bytes : 0;
}

static double gib_in(const char *text, error *err) {
    char *end;
    double gib = strtod(text, &end);
    if (end == text || *end || !(fabs(gib) <= MAX_GIB))
        fail(err, "'%.40s' is not a number of GiB, such as 6, 0.5 or -1", text);
    return failed(err) ? 0 : gib;
}

static bool is_for_every_gpu(const entry *e) {
    return !e->key || strcmp(e->key, "all") == 0 || strcmp(e->key, "default") == 0 ||
           strcmp(e->key, "*") == 0;
}

static void apply_limit(opening *o, const entry *e, error *err) {
    double gib = gib_in(e->value, err);
    device *named = is_for_every_gpu(e) ? NULL : opened_as(o, e->key, err);
    if (named)
        limit_memory(named, gib);
    for (int i = 0; is_for_every_gpu(e) && i < o->result.device_count; i++)
        if (o->result.devices[i]->backend != &cpu_backend)
            limit_memory(o->result.devices[i], gib);
}

static void apply_limits(opening *o, error *err) {
    entry_list list = split(o, "--max-vram", o->options->max_vram, err);
    // Entries that name a device come second, and so win.
    for (int pass = 0; pass < 2; pass++)
        for (size_t i = 0; i < list.count && !failed(err); i++) {
            if (is_for_every_gpu(&list.items[i]) == (pass == 0))
                apply_limit(o, &list.items[i], err);
            blame(&list, &list.items[i], err);
        }
}

static void log_choice(const placement *p, int first, int end) {
    bool is_uniform = true;
    for (int role = first; role < end; role++)
        is_uniform = is_uniform && memcmp(p->of[role].devices, p->of[first].devices,
                                          sizeof p->of[role].devices) == 0;
    for (int role = first; role < (is_uniform ? first + 1 : end); role++)
        for (int i = 0; i < p->of[role].device_count; i++) {
            const pumice_device_info *info = &p->of[role].devices[i]->info;
            log_info("device%s%s: %s (%s), %s kernels", is_uniform ? "" : " of the ",
                     is_uniform ? "" : role_name(role), info->name, info->description, info->tier);
        }
}

// Places the roles from `first` up to `end`.
static placement open_roles(const pumice_device_options *options, int first, int end, error *err) {
    opening o = {.options = options, .result.engine = options->engine};
    entry_list backends = split(&o, "--backend", options->backend, err);
    for (int role = first; role < end && !failed(err); role++) {
        const entry *e = entry_for(&backends, role, err);
        if (failed(err))
            break;
        open_devices(&o, &o.result.of[role], e ? e->value : "auto", err);
        blame(&backends, e, err);
    }
    device *host = open_once(&o, "cpu", err);

    entry_list waits = split(&o, "--params-backend", options->params_backend, err);
    for (int role = first; role < end && !failed(err); role++) {
        site *s = &o.result.of[role];
        s->host = host;
        s->never_steps_down = options->never_steps_down;
        const entry *e = entry_for(&waits, role, err);
        if (e && !failed(err)) {
            s->waits = waiting_place_named(&o, s, e->value, err);
            blame(&waits, e, err);
        }
    }
    apply_limits(&o, err);
    arena_free(&o.pool);
    if (failed(err))
        placement_close(&o.result);
    else
        log_choice(&o.result, first, end);
    return o.result;
}

placement placement_open(const pumice_device_options *options, error *err) {
    return open_roles(options, 0, MODULE_COUNT, err);
}

placement placement_open_one(const pumice_device_options *options, network_role role, error *err) {
    return open_roles(options, (int)role, (int)role + 1, err);
}

void placement_assign(placement *p, network_role module, const network *owner) {
    p->of[module].claim = (claim){engine_tenancy(p->engine), .owner = owner};
}

void placement_close(placement *p) {
    for (const site *s = p->of; s < p->of + MODULE_COUNT; s++)
        if (s->claim.owner)
            tenancy_evict(s->claim.among, s->claim.owner);
    for (int i = 0; !p->engine && i < p->device_count; i++)
        device_close(p->devices[i]);
    *p = (placement){0};
}

size_t pumice_list_devices(pumice_device_info *devices, size_t capacity) {
    return device_list(devices, capacity);
}
