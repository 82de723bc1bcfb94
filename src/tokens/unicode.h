// UTF-8 text.
#pragma once

#include "base/memory.h"
#include "weights/checkpoint.h"

void check_utf8(text_span text, error *err);

// Normalization form C of valid UTF-8. The result is `text` itself or lives in `pool`.
text_span to_nfc(text_span text, arena *pool, error *err);
