// A schema's strings: their lengths, patterns and formats.
#include "text/grammar/pattern.h"
#include "text/grammar/schema_parts.h"

// A greater maxLength is held as these.
enum { MAX_LENGTH = 1 << 16, MAX_LENGTH_WITH_PATTERN = 1024 };

#define HEX "[0-9a-fA-F]"
#define DATE                                                                                       \
    "([12]\\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|"                  \
    "(0[13578]|1[02])-31)|([12]\\d(0[48]|[2468][048]|[13579][26])|(1[26]|2[048])00)-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME CLOCK ":[0-5]\\d(\\.\\d{1,6})?(Z|[+-]" CLOCK ")"
#define AMOUNT "\\d{1,5}"
#define HOURS "T(" AMOUNT "H(" AMOUNT "M(" AMOUNT "S)?)?|" AMOUNT "M(" AMOUNT "S)?|" AMOUNT "S)"
#define DAYS "(" AMOUNT "Y(" AMOUNT "M(" AMOUNT "D)?)?|" AMOUNT "M(" AMOUNT "D)?|" AMOUNT "D)"
#define LABEL "[a-zA-Z0-9](-?[a-zA-Z0-9]){0,24}"
#define HOST "(" LABEL "\\.){1,4}[a-zA-Z]{2,24}"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define GROUPS(counts) HEX "{1,4}(:" HEX "{1,4})" counts
#define URI_PART "([\\w.~!$&'()*+,;=:@/?-]|%" HEX "{2})*"

static const char *const formats[][2] = {
    {"date", "^" DATE "$"},
    {"time", "^" TIME "$"},
    {"date-time", "^" DATE "T" TIME "$"},
    {"duration", "^P(" AMOUNT "W|" DAYS "(" HOURS ")?|" HOURS ")$"},
    {"email", "^[\\w+-]{1,20}(\\.[\\w+-]{1,20}){0,2}@" HOST "$"},
    {"hostname", "^(" HOST "|" LABEL ")$"},
    {"ipv4", "^" OCTET "(\\." OCTET "){3}$"},
    {"ipv6", "^(" GROUPS("{7}") "|(" GROUPS("{0,2}") ")?::(" GROUPS("{0,3}") ")?)$"},
    {"uuid", "^" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}$"},
    {"uri", "^[a-z]{2,12}://(" HOST "|" LABEL ")(:\\d{1,4})?([/?]" URI_PART ")?(#" URI_PART ")?$"},
};

// Neither NUL nor half a surrogate pair, which many readers refuse.
static track any_character(schema_reader *r) {
    static const char pattern[] =
        "[^\"\\\\\\x00-\\x1f]|\\\\([\"\\\\/bfnrt]|u(0(00[1-9a-fA-F]|0[1-9a-fA-F]" HEX
        "|[1-9a-fA-F]" HEX "{2})|[1-9a-cefA-CEF]" HEX "{3}|[dD]([0-7]|[89abAB]" HEX
        "{2}\\\\u[dD][c-fC-F])" HEX "{2}))";
    if (!r->character)
        r->character = track_pattern(r->g, pattern, DONE);
    return r->character;
}

static track string_end(schema_reader *r, int most) {
    if (!list_reserve(&r->string_ends.items, &r->string_ends.capacity, (size_t)most + 1,
                      sizeof(track), r->err))
        return NOWHERE;
    track *ends = r->string_ends.items;
    for (size_t count; (count = r->string_ends.count) <= (size_t)most; r->string_ends.count++) {
        ends[count] =
            count ? track_either(r->g, ends[0], track_call(r->g, any_character(r), ends[count - 1]))
                  : track_word(r->g, "\"", DONE);
    }
    return ends[most];
}

static track plain_string(schema_reader *r, count_range length) {
    track rest = length.most < 0 ? track_loop(r->g, any_character(r), string_end(r, 0))
                                 : string_end(r, MIN(length.most - length.least, MAX_LENGTH));
    for (int i = 0; i < length.least && rest; i++)
        rest = track_call(r->g, any_character(r), rest);
    return rest;
}

static text_span pattern_of(const json *schema, const char *keyword) {
    const json *value = json_member(schema, keyword);
    for (size_t i = 0; strcmp(keyword, "format") == 0 && i < COUNT(formats); i++)
        if (span_equals(json_span(value), formats[i][0]))
            return span_of(formats[i][1]);
    return strcmp(keyword, "format") == 0 ? span_of("") : json_span(value);
}

// A pattern goes before a format, which the specification does not make binding.
track lay_string(schema_reader *r, const terms *t) {
    count_range length = counts_of(t, "minLength", "maxLength");
    const char *keyword = term_with(t, "pattern") ? "pattern" : "format";
    const json *schema = term_with(t, keyword);
    text_span pattern = pattern_of(schema, keyword);
    if (length.most >= 0 && length.most < length.least)
        return NOWHERE;
    for (int i = 0; i < t->count; i++)
        if (json_member(t->items[i], "pattern") &&
            !span_equals(pattern_of(t->items[i], "pattern"), pattern.bytes))
            refuse_keyword(r, t->items[i], "pattern", "the string has another one too");
    if (!pattern.length || !count_work(r, pattern.length))
        return plain_string(r, length);

    track end = string_end(r, 0), oldest = (track)r->g->pieces.count;
    track inside = track_quoted_pattern(r->g, pattern);
    int most = MIN(length.most, MAX(length.least, MAX_LENGTH_WITH_PATTERN));
    inside = length.least || most >= 0
                 ? track_counted(r->g, inside, oldest, length.least, most, end)
                 : track_call(r->g, inside, end);
    if (r->err->status != PUMICE_FAILED)
        return inside;
    error cause = *r->err;
    *r->err = (error){0};
    count_work(r, r->g->pieces.count - (size_t)oldest);
    r->g->pieces.count = (size_t)oldest;
    refuse_keyword(r, schema, keyword, cause.message);
    return plain_string(r, length);
}
