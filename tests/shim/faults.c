// Which calls fail, and the report.
#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "state.h"

pthread_mutex_t shim_lock = PTHREAD_MUTEX_INITIALIZER;
shim_report report;

static const char *const call_names[CALL_KINDS] = {"allocation", "pipeline", "submit"};

typedef struct {
    const char *name;
    VkResult result;
    bool loses_device;
} fault_kind;

static const fault_kind fault_kinds[] = {
    {"memory", VK_ERROR_OUT_OF_DEVICE_MEMORY, false},
    {"host-memory", VK_ERROR_OUT_OF_HOST_MEMORY, false},
    {"unknown", VK_ERROR_UNKNOWN, false},
    {"lost", VK_ERROR_DEVICE_LOST, true},
    {"lost-later", VK_SUCCESS, true},
};

typedef struct {
    int64_t first, last;
    const fault_kind *kind;
} fault;

static fault faults[CALL_KINDS];

void shim_stop(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("shim: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    va_end(arguments);
    abort();
}

void read_faults(void) {
    memset(faults, 0, sizeof faults);
    const char *text = getenv("PUMICE_SHIM_FAIL");
    if (!text || !*text)
        return;
    char copy[64], *rest = copy, *end = NULL;
    snprintf(copy, sizeof copy, "%s", text);
    const char *call = strsep(&rest, ":"), *number = strsep(&rest, ":");
    fault wanted = {.first = number ? strtoll(number, &end, 10) : 0};
    wanted.last = end && *end == '+' ? INT64_MAX : wanted.first;
    for (size_t i = 0; i < COUNT(fault_kinds); i++)
        if (strcmp(rest ? rest : "memory", fault_kinds[i].name) == 0)
            wanted.kind = &fault_kinds[i];
    for (call_kind kind = 0; kind < CALL_KINDS; kind++)
        if (strcmp(call, call_names[kind]) == 0 && wanted.first > 0 && wanted.kind) {
            faults[kind] = wanted;
            return;
        }
    shim_stop("PUMICE_SHIM_FAIL=%s is not CALL:N[+][:ERROR]", text);
}

void count_fault(void) {
    pthread_mutex_lock(&shim_lock);
    report.faults++;
    pthread_mutex_unlock(&shim_lock);
}

VkResult next_call(call_kind kind, logical_device *d) {
    pthread_mutex_lock(&shim_lock);
    int64_t number = ++report.calls[kind];
    pthread_mutex_unlock(&shim_lock);
    const fault *f = &faults[kind];
    if (number < f->first || number > f->last)
        return VK_SUCCESS;
    count_fault();
    if (f->kind->loses_device)
        lose_device(d);
    return f->kind->result;
}

// The build leaves each shader's words in a file of its name, as a C initialiser. pumice may have
// frozen the code, which leaves its header and the start of its functions as they were.
static bool is_shader(const char *name, int length, const VkShaderModuleCreateInfo *code) {
    enum { HEADER = 5, COMPARED = 16 };
    char path[4096], word[16];
    snprintf(path, sizeof path, "%s/%.*s.inc", SHADER_FOLDER, length, name);
    FILE *file = fopen(path, "r");
    if (!file)
        shim_stop("there is no shader called \"%.*s\"", length, name);
    size_t start = first_function(code->pCode), same = 0;
    while (same < HEADER + COMPARED && fscanf(file, "%*[{, \n]%15[0-9a-fx]", word) == 1)
        if (strtoul(word, NULL, 16) == code->pCode[same < HEADER ? same : start + same - HEADER])
            same++;
        else if (same < HEADER)
            break;
        else
            same = HEADER;
    fclose(file);
    return same == HEADER + COMPARED;
}

bool names_shader(const char *variable, const VkShaderModuleCreateInfo *code) {
    for (const char *name = getenv(variable); name && *name; name += *name == ',') {
        int length = (int)strcspn(name, ",");
        if (is_shader(name, length, code))
            return true;
        name += length;
    }
    return false;
}

EXPORTED shim_report shim_restart(void) {
    count_leaks(VK_NULL_HANDLE);
    shim_report ended = report;
    report = (shim_report){0};
    reuses_objects = true;
    read_faults();
    return ended;
}

__attribute__((destructor)) static void write_report(void) {
    count_leaks(VK_NULL_HANDLE);
    const char *path = getenv("PUMICE_SHIM_REPORT");
    if (!path)
        return;
    json_t *calls = json_object(), *peaks = json_array();
    for (call_kind kind = 0; kind < CALL_KINDS; kind++)
        json_object_set_new(calls, call_names[kind], json_integer(report.calls[kind]));
    for (uint32_t i = 0; i < physical_count; i++) {
        json_t *heaps = json_array();
        for (int j = 0; j < SHIM_MAX_HEAPS && physicals[i].is.heaps[j].size; j++)
            json_array_append_new(heaps, json_integer(report.peak[i][j]));
        json_array_append_new(peaks, heaps);
    }
    json_t *all =
        json_pack("{s:o, s:I, s:I, s:o}", "calls", calls, "faults", (json_int_t)report.faults,
                  "leaks", (json_int_t)report.leaks, "peak", peaks);
    if (json_dump_file(all, path, 0) != 0)
        shim_stop("cannot write %s", path);
    json_decref(all);
}
