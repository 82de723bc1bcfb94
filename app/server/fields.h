// The fields of a request, read with their limits. A refusal names the field, as in
// "messages[2].role must be text". A field that is absent or null gives `usual`.
#pragma once

#include "exchange.h"

typedef struct {
    exchange *x;
    json_t *value; // NULL if it is absent or null
    char name[MAX_FIELD_NAME];
} field;

field body_of(exchange *x);

// Refuses an `object` that is present and no object.
field member(field object, const char *key);

// Refuses what is no array, or has more than `most` items.
size_t item_count(field array, size_t most);
field item(field array, size_t index);

// The message is the field's name, a space and the text.
PRINTF_LIKE(2) void refuse_field(field f, const char *format, ...);

// Refuses it if it is absent.
field required(field f);

// Text lasts as long as the exchange. A number or a flag may come as text, as it does in a form.
const char *text_of(field f, size_t most_bytes, const char *usual);
int64_t integer_of(field f, int64_t lowest, int64_t highest, int64_t usual);
double real_of(field f, double lowest, double highest, double usual);
bool flag_of(field f, bool usual);

// One of `choices`, which are separated by spaces.
const char *choice_of(field f, const char *choices, const char *usual);

// Parses the text of a body, or of a field that holds JSON, which messages call `name`. It must be
// an object.
json_t *parse_object(exchange *x, const char *name, const char *text, size_t size);
