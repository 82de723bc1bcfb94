// The filters, tests, methods and global functions that templates may name.
#pragma once

#include "tokens/template/value.h"

// Tables of these end with a zeroed row.
typedef struct {
    const char *name;
    builtin_function *call;
} builtin;

extern const builtin string_methods[], list_filters[];

// These give NULL for an unknown name.
builtin_function *find_builtin(const builtin *table, text_span name);
builtin_function *find_method(value_kind kind, text_span name);
builtin_function *find_global(text_span name);

value apply_filter(run *r, text_span name, value self, arguments a);
bool apply_test(run *r, text_span name, value self, arguments a);

// The argument at `index`, else the one called `name`, else `otherwise`.
value argument(run *r, arguments a, size_t index, const char *name, value otherwise);
arguments after_first(arguments a);

// These fail for a value of another kind.
string need_string(run *r, value v);
int64_t need_whole(run *r, value v);

// Calls a method of str on the text of `self`.
value call_string_method(run *r, const char *name, value self, arguments a);

// A new list of `items` in the order of their `keys`. Equals keep their order.
value sorted_by(run *r, value items, value keys, bool is_reversed);
