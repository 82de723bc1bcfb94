#pragma once

#include "sets.h"

// Downloads those of the set's files that are missing; any of them may be NULL. A file gets its
// name only once its checksum is right.
void pull_set(const model_set *set, pumice_error *err);
