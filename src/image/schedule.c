#include "image/schedule.h"

#include <float.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "image/gits.h"
#include "image/names.h"

static double shifted(double shift, double t) {
    return shift * t / (shift * t + (1 - t));
}

// Most schedules pick from the timesteps 0 to 999 of the first diffusion models.
static double at_timestep(schedule_options options, double timestep) {
    if (is_flow(options.noising))
        return shifted(options.shift, (timestep + 1) / TIMESTEPS);
    return noising_sigma(options.noising, timestep);
}

static double lowest(schedule_options options) {
    return fmax(at_timestep(options, 0), 1e-6);
}

static double highest(schedule_options options) {
    return at_timestep(options, LAST_TIMESTEP);
}

static double between(double first, double last, double fraction) {
    return first + fraction * (last - first);
}

// From 1 at the first step towards 0, which the step after the last would reach.
static double remaining(schedule_options options, int step) {
    return 1 - (double)step / options.steps;
}

// From 0 at the first step to 1 at the last.
static double progress(schedule_options options, int step) {
    return (double)step / MAX(options.steps - 1, 1);
}

// The grids of diffusers. Stable Diffusion's goes up from timestep 1 in whole strides.
static double uniform(schedule_options options, int step) {
    if (is_flow(options.noising))
        return shifted(options.shift, remaining(options, step));
    int stride = TIMESTEPS / options.steps;
    return at_timestep(options, 1 + stride * (options.steps - 1 - step));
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
    double first = pow(highest(options), 1 / rho), last = pow(lowest(options), 1 / rho);
    return pow(between(first, last, progress(options, step)), rho);
}

static double exponential(schedule_options options, int step) {
    return exp(between(log(highest(options)), log(lowest(options)), progress(options, step)));
}

// Sabour et al. 2024 find this best for pictures that are normal noise themselves.
static double kl_optimal(schedule_options options, int step) {
    return tan(between(atan(highest(options)), atan(lowest(options)), progress(options, step)));
}

// Levels for some number of steps, with the one at which the last step ends.
typedef struct {
    int steps;
    float levels[MAX((int)ALIGNED_STEPS, (int)MOST_GITS_STEPS) + 1];
} level_table;

static level_table aligned(schedule_options options) {
    level_table table = {.steps = ALIGNED_STEPS};
    memcpy(table.levels, options.noising.aligned_levels, (ALIGNED_STEPS + 1) * sizeof(float));
    return table;
}

static level_table gits(schedule_options options) {
    level_table table = {.steps = MIN(options.steps, MOST_GITS_STEPS)};
    gits_levels(options.noising, table.steps, table.levels);
    return table;
}

// Evenly in log sigma.
static double interpolated(const level_table *table, int steps, int step) {
    double place = (double)step * table->steps / steps;
    int before = (int)place;
    return exp(between(log((double)table->levels[before]), log((double)table->levels[before + 1]),
                       place - before));
}

// Two halves of an arctangent, which meet half-way down after three fifths of the steps.
static double bong_tangent(schedule_options options, int step) {
    if (step == 0)
        return highest(options);
    int points = options.steps + 2, first_points = points * 3 / 5;
    double slope = 8.0 / points, middle = (highest(options) + lowest(options)) / 2;
    if (step < first_points - 1) {
        double top = atan(slope * first_points), here = atan(slope * (first_points - step));
        return between(highest(options), middle, (top - here) / (top - atan(slope)));
    }
    double here = atan(slope * (step - first_points + 1));
    return between(middle, lowest(options), here / atan(slope * (points - first_points - 1)));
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

// FLUX.1's mu is 0.5 for 256 tokens and 1.15 for 4096.
static double flux(schedule_options options, int step) {
    double mu = between(0.5, 1.15, (options.tokens - 256.0) / (4096 - 256));
    return shifted(exp(mu), remaining(options, step));
}

static double ltx2(schedule_options options, int step) {
    double mu = between(0.95, 2.05, (options.tokens - 1024.0) / (4096 - 1024));
    return shifted(exp(fmin(mu, 10)), remaining(options, step));
}

static double normal_quantile(double probability) {
    double low = -10, high = 10;
    while (high - low > 1e-9) {
        double middle = (low + high) / 2;
        if (erfc(-middle / sqrt(2)) / 2 <= probability)
            low = middle;
        else
            high = middle;
    }
    return low;
}

// Quantiles of a level whose logit is normal, with a mean that grows with the picture.
static double logit_normal(schedule_options options, int step) {
    double mean = log(MAX(options.tokens, 1) / 1024.0) / 2;
    double logit = mean + 1.75 * normal_quantile(remaining(options, step));
    return 1 / (1 + exp(-fmin(fmax(logit, -7.5), 9)));
}

typedef struct {
    const char *name;
    double (*level)(schedule_options options, int step);
    level_table (*table)(schedule_options options); // in place of `level`
    enum { ANY_MODEL, FLOW_MODELS, ALIGNED_MODELS } serves;
    float last_sigma; // to which it is stretched, if any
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
    {.name = "flux2", .level = flux2, .serves = FLOW_MODELS, .ignores_shift = true},
    {.name = "lcm", .level = lcm},
    {.name = "exponential", .level = exponential},
    {.name = "ays", .table = aligned, .serves = ALIGNED_MODELS},
    {.name = "kl_optimal", .level = kl_optimal},
    {.name = "bong_tangent", .level = bong_tangent},
    {.name = "logit_normal", .level = logit_normal, .serves = FLOW_MODELS, .ignores_shift = true},
    {.name = "flux", .level = flux, .serves = FLOW_MODELS, .ignores_shift = true},
    {.name = "ltx2",
     .level = ltx2,
     .serves = FLOW_MODELS,
     .last_sigma = 0.1F,
     .ignores_shift = true},
    {.name = "gits", .table = gits, .serves = ALIGNED_MODELS},
};

const char *pumice_scheduler_name(size_t index) {
    return index < COUNT(schedulers) ? schedulers[index].name : NULL;
}

static const name_table names = {
    .kind = "scheduler",
    .name = pumice_scheduler_name,
    .lacking = (const char *const[]){NULL},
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

void scheduler_check(const char *name, noising n, error *err) {
    const scheduler *row = find_scheduler(name, err);
    if (row && row->serves == FLOW_MODELS && !is_flow(n))
        fail(err, "the scheduler %s is for flow models, and this one is not", row->name);
    if (row && row->serves == ALIGNED_MODELS && !n.aligned_levels)
        fail(err, "the scheduler %s has levels only for SD 1.5 and SDXL", row->name);
}

// Scales each level's distance from 1.
static void stretch(float *sigmas, int count, double last) {
    double reach = 1 - (double)sigmas[count - 1];
    for (int i = 0; i < count && reach > 0; i++)
        sigmas[i] = (float)(1 - (1 - (double)sigmas[i]) * (1 - last) / reach);
}

int schedule_fill(const char *name, schedule_options options, float *sigmas, error *err) {
    const scheduler *row = find_scheduler(name, err);
    if (!row)
        return 0;
    if (options.steps < 1 || options.steps > PUMICE_MAX_STEPS)
        fail(err, "the number of steps must be 1 to %d, not %d", PUMICE_MAX_STEPS, options.steps);
    scheduler_check(name, options.noising, err);
    bool is_shifted = is_flow(options.noising) && !row->ignores_shift;
    if (is_shifted && !(isfinite(options.shift) && options.shift > 0))
        fail(err, "the flow shift must be a positive number, not %g", options.shift);
    if (failed(err))
        return 0;

    level_table table = row->table ? row->table(options) : (level_table){0};
    int count = 0;
    for (int step = 0; step < options.steps; step++) {
        double level =
            row->table ? interpolated(&table, options.steps, step) : row->level(options, step);
        // Samplers divide by every level but the last.
        float sigma = fmaxf((float)level, FLT_MIN);
        if (!(row->drops_repeats && count > 0 && sigma == sigmas[count - 1]))
            sigmas[count++] = sigma;
    }
    float last_sigma = row->last_sigma > 0 ? row->last_sigma : options.last_sigma;
    if (last_sigma > 0)
        stretch(sigmas, count, last_sigma);
    sigmas[count] = 0;
    return count;
}

void schedule_check(noising n, const float *sigmas, int count, error *err) {
    if (count < 2 || count > PUMICE_MAX_STEPS + 1)
        fail(err, "a schedule needs 2 to %d sigmas, not %d", PUMICE_MAX_STEPS + 1, count);
    float most = is_flow(n) ? 1 : 10000;
    for (int i = 0; i < count && !failed(err); i++) {
        bool is_last = i == count - 1;
        if (!(sigmas[i] >= 0 && sigmas[i] <= most))
            fail(err, "sigma %d is %g, but this model's sigmas lie between 0 and %g", i + 1,
                 sigmas[i], most);
        else if (i > 0 && sigmas[i] > sigmas[i - 1])
            fail(err, "sigmas must not rise, but %g follows %g", sigmas[i], sigmas[i - 1]);
        else if (!is_last && sigmas[i] == 0)
            fail(err, "sigma %d of %d is 0, which only the last may be", i + 1, count);
        else if (is_last && noising_picture_share(n, sigmas[i]) == 0)
            fail(err, "the last sigma is 1, which leaves nothing but noise");
    }
}
