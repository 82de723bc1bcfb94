// The authors measure the errors on SD 1.5's paths. Here they are those for normal latents with a
// photograph's spectrum, whose paths have a closed form.
#include "image/gits.h"

#include <math.h>

enum { GRID = 60, RINGS = 32 };

// An error counts this much more than one a step earlier.
static const double GROWTH = 1.2;

// Guidance spreads latents wider than those that the model was trained on.
static const double DEVIATION = 1.5;

// The ring of frequency f holds f waves, each with a variance in proportion to 1 / f^2. On the true
// path, a wave's size is the root of its variance plus sigma^2.
static double step_error(double from, double to) {
    double waves = 0, power = 0, squares = 0;
    for (int f = 1; f <= RINGS; f++) {
        waves += f;
        power += 1.0 / f;
    }
    for (int f = 1; f <= RINGS; f++) {
        double variance = DEVIATION * DEVIATION * waves / power / (f * f);
        double size = sqrt(variance + from * from);
        double miss = size + (to - from) * from / size - sqrt(variance + to * to);
        squares += f * miss * miss;
    }
    return sqrt(squares / waves);
}

void gits_levels(noising n, int steps, float *levels) {
    double sigmas[GRID + 1];
    for (int i = 0; i <= GRID; i++)
        sigmas[i] = noising_sigma(n, LAST_TIMESTEP * (1 - (double)i / GRID));

    // The best way from each level to the last, in each number of steps.
    struct way {
        double error;
        int next;
    } best[GRID + 1][MOST_GITS_STEPS + 1];
    for (int from = GRID; from >= 0; from--) {
        for (int left = 0; left <= steps; left++)
            best[from][left] = (struct way){from == GRID && !left ? 0 : INFINITY, GRID};
        for (int to = from + 1; to <= GRID; to++) {
            double own = step_error(sigmas[from], sigmas[to]);
            for (int left = 1; left <= steps; left++) {
                struct way way = {own + GROWTH * best[to][left - 1].error, to};
                if (way.error < best[from][left].error)
                    best[from][left] = way;
            }
        }
    }
    for (int i = 0, at = 0; i <= steps; at = best[at][steps - i++].next)
        levels[i] = (float)sigmas[at];
}
