// Which device runs which module.
#pragma once

#include "device/device.h"
#include "weights/checkpoint.h"

typedef struct {
    device *of[ROLE_COUNT]; // modules on one device share it
} placement;

// Reads options->backend, and logs the choice.
placement placement_open(const pumice_device_options *options, error *err);
void placement_close(placement *p);

// "diffusion model", "text encoder" or "VAE"
const char *role_name(network_role role);
