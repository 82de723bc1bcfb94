// Which devices run which module, where its weights wait, and how much memory it may take.
#pragma once

#include "plan/site.h"
#include "weights/checkpoint.h"

typedef struct {
    site of[MODULE_COUNT];
    // Each device once, the host too. Modules on one device share it.
    device *devices[MODULE_COUNT * MAX_SITE_DEVICES + 1];
    int device_count;
    pumice_engine *engine; // which owns them, unless it is NULL
} placement;

// Reads `backend`, `params_backend`, `max_vram` and `never_steps_down`, and logs the choice.
placement placement_open(const pumice_device_options *options, error *err);
// Fills of[role] alone, and opens no other module's device. A language model is placed as
// ROLE_TEXT_ENCODER.
placement placement_open_one(const pumice_device_options *options, network_role role, error *err);
// Names the network that a module's memory belongs to. It must last until placement_close.
void placement_assign(placement *p, network_role module, const network *owner);
void placement_close(placement *p);
