// The tables of routes. Each ends with a row without a method.
#pragma once

#include "exchange.h"

extern const route status_routes[], openai_image_routes[], a1111_routes[], native_routes[];

// The route of the page's file at this path; NULL if there is none.
const route *page_route(const server *s, const char *path);
