#include "text/grammar/numbers.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { WHOLE_DIGITS = 18, EXACT_DIGITS = 15, MOST_DIGITS = 2 * EXACT_DIGITS };

// Magnitudes are written with all their places, so that they compare as text.
typedef struct {
    grammar *g;
    int point, places;
    char low[MOST_DIGITS + 1], high[MOST_DIGITS + 1];
    track unbound[MOST_DIGITS + 1]; // the rest from each place on, once neither bound matters
} digit_walk;

static bool is_above(double value, number_bound bound) {
    return bound.is_exclusive ? value > bound.value : value >= bound.value;
}

static number_bound mirrored(number_bound bound) {
    return (number_bound){-bound.value, bound.is_exclusive};
}

bool is_in_range(double value, number_range range) {
    return is_above(value, range.low) && is_above(-value, mirrored(range.high));
}

static track walk(digit_walk *w, int place, bool is_at_low, bool is_at_high);

static track next_digit(digit_walk *w, int place, int least, bool is_at_low, bool is_at_high) {
    int low = is_at_low ? w->low[place] : '0' - 1, high = is_at_high ? w->high[place] : '9' + 1;
    track any = track_bytes(w->g, MAX(low + 1, least), high - 1, walk(w, place + 1, false, false));
    if (is_at_low && low >= least)
        any = track_either(w->g, any,
                           track_bytes(w->g, low, low, walk(w, place + 1, true, low == high)));
    if (is_at_high && high >= least && high != low)
        any =
            track_either(w->g, any, track_bytes(w->g, high, high, walk(w, place + 1, false, true)));
    return any;
}

// The flags say whether the digits so far are those of each bound.
static track walk(digit_walk *w, int place, bool is_at_low, bool is_at_high) {
    is_at_low = is_at_low && w->low[place + (int)strspn(w->low + place, "0")];
    bool is_unbound = !is_at_low && !is_at_high;
    if (place == w->places)
        return DONE;
    if (failed(w->g->err) || (is_unbound && w->unbound[place]))
        return w->unbound[place];
    track more = next_digit(w, place, '0', is_at_low, is_at_high);
    more = place == w->point ? track_word(w->g, ".", more) : more;
    more = track_either(w->g, more, place >= w->point && !is_at_low ? DONE : NOWHERE);
    if (is_unbound)
        w->unbound[place] = more;
    return more;
}

// Leading zeros are not written, so a number may start at any place that they reach.
static track magnitudes(digit_walk *w, int64_t low, int64_t high) {
    if (low > high || low == INT64_MAX)
        return NOWHERE;
    if (snprintf(w->low, sizeof w->low, "%0*" PRId64, w->places, low) > w->places)
        return NOWHERE;
    if (snprintf(w->high, sizeof w->high, "%0*" PRId64, w->places, high) > w->places ||
        high == INT64_MAX)
        memset(w->high, '9', (size_t)w->places);
    w->high[w->places] = '\0';
    int low_zeros = (int)strspn(w->low, "0"), high_zeros = (int)strspn(w->high, "0");
    track any = NOWHERE;
    for (int place = 0; place < w->point && place <= low_zeros; place++)
        any = track_either(
            w->g, any,
            next_digit(w, place, place == w->point - 1 ? '0' : '1', true, place <= high_zeros));
    return any;
}

// The least multiple of 1 / scale that keeps to a lower bound; +-INT64_MAX from `limit` on.
static int64_t least_units(number_bound bound, double scale, double limit) {
    if (fabs(bound.value) >= limit)
        return bound.value < 0 ? -INT64_MAX : INT64_MAX;
    int64_t units = (int64_t)floor(bound.value * scale) - 1;
    // Past 2^53 a bound may have been rounded, so it is kept clear of.
    bound.is_exclusive |= fabs(bound.value) >= 0x1p53;
    while (!is_above((double)units / scale, bound))
        units++;
    return units;
}

track track_number(grammar *g, number_range range, bool is_whole) {
    int point = is_whole ? WHOLE_DIGITS : EXACT_DIGITS, fraction = is_whole ? 0 : point - 1;
    double limit = is_whole ? 2e18 : 2e15, scale = is_whole ? 1 : 1e14;
    double bounds[] = {fabs(range.low.value), fabs(range.high.value)};
    for (int i = 0; i < 2; i++)
        for (; fraction && bounds[i] < limit && bounds[i] * scale >= 1e15; fraction--)
            scale /= 10;
    int64_t low = least_units(range.low, scale, limit);
    int64_t high = -least_units(mirrored(range.high), scale, limit);
    digit_walk w = {g, point, .places = point + fraction};
    track negative = track_word(g, "-", magnitudes(&w, MAX(-high, 1), -low));
    return track_either(g, magnitudes(&w, MAX(low, 0), high), negative);
}
