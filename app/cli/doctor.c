// The report of `pumice doctor`, which people paste in public.
#include <stdio.h>
#include <string.h>

#include "commands.h"
#include "console.h"
#include "platform.h"

enum { NAME_WIDTH = 30, MAX_DEVICES = 64, MAX_NOTES = 16, NOTE_BYTES = 512 };

typedef struct {
    char device[16]; // whose findings are being printed
    char notes[MAX_NOTES][NOTE_BYTES];
    int note_count;
} report;

// A driver's or the loader's words may hold a path.
static void print_without_home(const char *text) {
    const char *home = environment_value(HOME_VARIABLE);
    size_t length = home ? strlen(home) : 0;
    while (*text) {
        bool is_home = length > 1 && strncmp(text, home, length) == 0;
        print_harmless(is_home ? "~" : (char[]){*text, '\0'}, stdout);
        text += is_home ? length : 1;
    }
}

static void print_line(const char *name, const char *outcome, const char *value) {
    printf("  %-*s %s%s", NAME_WIDTH, name, outcome, *outcome && *value ? ", " : "");
    print_without_home(value);
    putchar('\n');
    fflush(stdout); // if a driver crashes, the report shows how far it got
}

static void keep_note(pumice_log_level level, const char *line, void *context) {
    (void)level;
    report *r = context;
    if (r->note_count < MAX_NOTES)
        snprintf(r->notes[r->note_count++], NOTE_BYTES, "%s", line);
}

static void print_notes(report *r) {
    for (int i = 0; i < r->note_count; i++)
        print_line("note", "", r->notes[i]);
    r->note_count = 0;
}

static void print_finding(const pumice_finding *finding, void *context) {
    static const char *const outcomes[] = {
        [PUMICE_FACT] = "", [PUMICE_CHECK_PASSED] = "ok", [PUMICE_CHECK_FAILED] = "FAILED"};
    report *r = context;
    if (finding->device && strcmp(finding->device, r->device) != 0) {
        print_notes(r);
        snprintf(r->device, sizeof r->device, "%s", finding->device);
        printf("\n%s\n", r->device);
    }
    print_line(finding->name, outcomes[finding->kind], finding->value);
}

void doctor_command(settings *chosen, pumice_error *err) {
    static report r;
    const pumice_device_options *options = &chosen->files.devices;
    puts("machine");
    fflush(stdout);
    // What the library logs while it lists the devices is why it passed others over.
    if (!options->backend) {
        pumice_device_info devices[MAX_DEVICES];
        pumice_set_log(keep_note, &r);
        pumice_list_devices(devices, COUNT(devices));
        console_take_log();
    }
    pumice_doctor(options, print_finding, &r, err);
    print_notes(&r);
    if (!failed(err))
        puts("\nAll checks passed.");
}
