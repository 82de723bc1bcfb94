#pragma once
#include <stdlib.h>
#include <stdint.h>
static inline uint32_t tune(const char *name, uint32_t usual) { const char *v = getenv(name); return v ? (uint32_t)atoi(v) : usual; }
