// Who may ask. A page on another site must not use the server through its visitor's browser,
// neither directly, which its Origin shows, nor by a name that it points here, which its Host does.
#pragma once

#include "exchange.h"

void guards_create(server *s, pumice_error *err);
void guards_free(server *s);

// A refusal here takes the place of any error so far.
void check_guards(exchange *x);
