// Forms as RFC 7578 has them. libmicrohttpd's reader refuses names without quotes, which .NET
// sends, and finds no parts if another parameter follows the boundary.
#pragma once

#include "exchange.h"

// Fills the exchange's body with the texts, and its uploads, which point into `bytes`.
void read_form(exchange *x, const char *content_type, const char *bytes, size_t size);
