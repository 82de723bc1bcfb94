// Which of a network's weights are on a device, and where. Several plans may share them.
#pragma once

#include "device/device.h"
#include "weights/checkpoint.h"

typedef struct residency residency;

residency *residency_create(device *dev, const network *net, error *err);
void residency_free(residency *r);

// Copies to the device, in their stored type, those of `weights` that are not there yet.
void residency_bring(residency *r, const weight *const *weights, size_t count, error *err);
address residency_address(const residency *r, const weight *w);

int64_t weight_bytes(const weight *w);
