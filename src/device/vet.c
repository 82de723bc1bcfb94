#include "device/device.h"

void device_vet(device *dev, const step *steps, size_t count, error *err) {
    (void)steps;
    (void)count;
    device_is_stopped(dev, err);
}
