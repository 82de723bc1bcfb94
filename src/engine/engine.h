// The devices and the memory that several models share.
#pragma once

#include "plan/tenancy.h"

// Opens a device, or finds it open with the same options. It closes with the engine.
device *engine_device(pumice_engine *engine, const char *name, const pumice_device_options *options,
                      error *err);

tenancy *engine_tenancy(pumice_engine *engine); // NULL without an engine
