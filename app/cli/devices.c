#include <stdio.h>

#include "commands.h"

enum { MAX_DEVICES = 64 };

void print_device_names(void) {
    pumice_device_info devices[MAX_DEVICES];
    size_t count = pumice_list_devices(devices, COUNT(devices));
    for (size_t i = 0; i < count; i++)
        printf("%s\t%s\n", devices[i].name, devices[i].description);
}

void devices_command(settings *chosen, pumice_error *err) {
    (void)chosen, (void)err;
    pumice_device_info devices[MAX_DEVICES];
    size_t count = pumice_list_devices(devices, COUNT(devices));
    printf("%-9s %-15s %-8s %10s  %s\n", "name", "kind", "tier", "memory", "description");
    for (const pumice_device_info *d = devices; d < devices + count; d++)
        printf("%-9s %-15s %-8s %6.1f GiB  %s%s\n", d->name, d->kind, d->tier,
               (double)d->memory / (1 << 30), d->description, d->is_default ? " (default)" : "");
}
