#include "image/schedule.h"

#include <float.h>
#include <math.h>
#include <strings.h>

#include "image/names.h"

// Most schedules pick from the timesteps 0 to 999 of the first diffusion models.
enum { TIMESTEPS = 1000, LAST_TIMESTEP = TIMESTEPS - 1 };

static double shifted(double shift, double t) {
    return shift * t / (shift * t + (1 - t));
}

static double at_timestep(schedule_options options, double timestep) {
    return shifted(options.shift, (timestep + 1) / TIMESTEPS);
}

// From 1 at the first step towards 0, which the step after the last would reach.
static double remaining(schedule_options options, int step) {
    return 1 - (double)step / options.steps;
}

// From 0 at the first step to 1 at the last.
static double progress(schedule_options options, int step) {
    return (double)step / MAX(options.steps - 1, 1);
}

static double uniform(schedule_options options, int step) {
    return shifted(options.shift, remaining(options, step));
}

static double discrete(schedule_options options, int step) {
    return at_timestep(options, LAST_TIMESTEP * (1 - progress(options, step)));
}

static double sgm_uniform(schedule_options options, int step) {
    return at_timestep(options, LAST_TIMESTEP * remaining(options, step));
}

// In single precision, whose rounding decides some of stable-diffusion.cpp's timesteps.
static double simple(schedule_options options, int step) {
    float stride = (float)TIMESTEPS / (float)options.steps;
    return at_timestep(options, LAST_TIMESTEP - floorf((float)step * stride));
}

// In single precision for the same reason.
static double smoothstep(schedule_options options, int step) {
    float u = 1 - (float)step / (float)options.steps;
    return at_timestep(options, roundf(u * u * (3 - 2 * u) * LAST_TIMESTEP));
}

// Latent consistency models are distilled on every twentieth timestep.
static double lcm(schedule_options options, int step) {
    enum { STRIDE = 20 };
    int strides = step * (TIMESTEPS / STRIDE) / options.steps;
    return at_timestep(options, LAST_TIMESTEP - strides * STRIDE);
}

// Karras et al. 2022, equation 5.
static double karras(schedule_options options, int step) {
    const double rho = 7;
    double lowest_root = pow(fmax(at_timestep(options, 0), 1e-6), 1 / rho);
    return pow(1 + progress(options, step) * (lowest_root - 1), rho);
}

// The integral of (t (1 - t))^-0.4 from 0 to x, by a series that converges quickly up to x = 1/2.
static double beta_integral(double x) {
    const double shape = 0.6;
    double sum = 0, term = pow(x, shape);
    for (int n = 0; n < 50; n++) {
        sum += term / (shape + n);
        term *= x * (n + 1 - shape) / (n + 1);
    }
    return sum;
}

static double beta_distribution(double x) {
    return x > 0.5 ? 1 - beta_distribution(1 - x) : beta_integral(x) / (2 * beta_integral(0.5));
}

// The timestep nearest to a quantile of Beta(0.6, 0.6) (Lee et al. 2024).
static double beta(schedule_options options, int step) {
    int low = 0, high = LAST_TIMESTEP;
    while (low < high) {
        int middle = (low + high + 1) / 2;
        if (beta_distribution((middle - 0.5) / LAST_TIMESTEP) <= remaining(options, step))
            low = middle;
        else
            high = middle - 1;
    }
    return at_timestep(options, low);
}

// FLUX.2's makers fitted mu to the picture's size at 10 and at 200 steps.
static double flux2(schedule_options options, int step) {
    double at_10 = 8.73809524e-5 * options.tokens + 1.89833333;
    double at_200 = 0.00016927 * options.tokens + 0.45666666;
    double mu = at_200;
    if (options.tokens <= 4300)
        mu += (at_200 - at_10) * (options.steps - 200) / 190;
    return shifted(exp(mu), remaining(options, step));
}

typedef struct {
    const char *name;
    double (*level)(schedule_options options, int step);
    bool drops_repeats;
    bool ignores_shift;
} scheduler;

static const scheduler schedulers[] = {
    {.name = "uniform", .level = uniform},
    {.name = "discrete", .level = discrete},
    {.name = "simple", .level = simple},
    {.name = "karras", .level = karras},
    {.name = "smoothstep", .level = smoothstep},
    {.name = "sgm_uniform", .level = sgm_uniform},
    {.name = "beta", .level = beta, .drops_repeats = true},
    {.name = "flux2", .level = flux2, .ignores_shift = true},
    {.name = "lcm", .level = lcm},
};

const char *pumice_scheduler_name(size_t index) {
    return index < COUNT(schedulers) ? schedulers[index].name : NULL;
}

static const name_table names = {
    .kind = "scheduler",
    .name = pumice_scheduler_name,
    .lacking = (const char *const[]){"exponential", "ays", "gits", "kl_optimal", "bong_tangent",
                                     "ltx2", "logit_normal", "flux", NULL},
    .why_lacking = "is not built yet",
};

static const scheduler *find_scheduler(const char *name, error *err) {
    bool is_alias = name && strcasecmp(name, "normal") == 0;
    int row = name_find(&names, is_alias ? "discrete" : name, err);
    return row < 0 ? NULL : &schedulers[row];
}

const char *scheduler_name(const char *name, error *err) {
    const scheduler *row = find_scheduler(name, err);
    return row ? row->name : NULL;
}

int schedule_fill(const char *name, schedule_options options, float *sigmas, error *err) {
    const scheduler *row = find_scheduler(name, err);
    if (!row)
        return 0;
    if (options.steps < 1 || options.steps > PUMICE_MAX_STEPS)
        fail(err, "the number of steps must be 1 to %d, not %d", PUMICE_MAX_STEPS, options.steps);
    if (!row->ignores_shift && !(isfinite(options.shift) && options.shift > 0))
        fail(err, "the flow shift must be a positive number, not %g", options.shift);
    if (failed(err))
        return 0;

    int count = 0;
    for (int step = 0; step < options.steps; step++) {
        // Samplers divide by every level but the last.
        float sigma = fmaxf((float)row->level(options, step), FLT_MIN);
        if (!(row->drops_repeats && count > 0 && sigma == sigmas[count - 1]))
            sigmas[count++] = sigma;
    }
    sigmas[count] = 0;
    return count;
}

void schedule_check(const float *sigmas, int count, error *err) {
    if (count < 2 || count > PUMICE_MAX_STEPS + 1)
        fail(err, "a schedule needs 2 to %d sigmas, not %d", PUMICE_MAX_STEPS + 1, count);
    for (int i = 0; i < count && !failed(err); i++) {
        bool is_last = i == count - 1;
        if (!(sigmas[i] >= 0 && sigmas[i] <= 1))
            fail(err, "sigma %d is %g, but a flow model's sigmas lie between 0 and 1", i + 1,
                 sigmas[i]);
        else if (i > 0 && sigmas[i] > sigmas[i - 1])
            fail(err, "sigmas must not rise, but %g follows %g", sigmas[i], sigmas[i - 1]);
        else if (!is_last && sigmas[i] == 0)
            fail(err, "sigma %d of %d is 0, which only the last may be", i + 1, count);
        else if (is_last && sigmas[i] == 1)
            fail(err, "the last sigma is 1, which leaves nothing but noise");
    }
}
