#pragma once

#include "options.h"
#include "sets.h"

// Downloads those of the set's files that are missing; any of them may be NULL. A file gets its
// name only once its checksum is right.
void pull_set(const model_set *set, pumice_error *err);

// Pulls what is missing if --yes or the user says so, and else refuses.
void offer_download(const model_set *wanted, const settings *chosen, pumice_error *err);
