#include "image/noise.h"

#include <assert.h>
#include <math.h>

#include "base/memory.h"
#include "image/names.h"

#define TWO_PI 6.2831855F

enum { TWISTER_WORDS = 624, TWISTER_REACH = 397, RUN = 16 };

struct noise_source {
    void (*fill)(noise_source *source, float *values, size_t count);
    uint64_t seed;
    uint32_t tensors_drawn;
    uint32_t twister[TWISTER_WORDS];
    int twister_position;
};

// Philox4x32-10 (Salmon et al. 2011), keyed by the seed.
static void philox(uint32_t counter[4], uint64_t seed) {
    uint32_t key_low = (uint32_t)seed, key_high = (uint32_t)(seed >> 32);
    for (int round = 0; round < 10; round++) {
        uint64_t a = (uint64_t)counter[0] * 0xD2511F53, b = (uint64_t)counter[2] * 0xCD9E8D57;
        counter[0] = (uint32_t)(b >> 32) ^ counter[1] ^ key_low;
        counter[1] = (uint32_t)b;
        counter[2] = (uint32_t)(a >> 32) ^ counter[3] ^ key_high;
        counter[3] = (uint32_t)a;
        key_low += 0x9E3779B9;
        key_high += 0xBB67AE85;
    }
}

// Box and Muller's transform, rounded to single precision where stable-diffusion.cpp rounds.
static void philox_fill(noise_source *source, float *values, size_t count) {
    const float turn = TWO_PI * 0x1p-32F;
#pragma omp parallel for if (count > MANY_VALUES)
    for (size_t i = 0; i < count; i++) {
        uint32_t words[4] = {source->tensors_drawn, 0, (uint32_t)i, 0};
        philox(words, source->seed);
        double uniform = (float)words[0] * 0x1p-32F + 0x1p-33F;
        double angle = (float)words[1] * turn + turn / 2;
        float radius = (float)sqrt(-2 * log(uniform));
        values[i] = (float)(radius * sin(angle));
    }
}

static void twister_seed(noise_source *source) {
    uint32_t *state = source->twister;
    state[0] = (uint32_t)source->seed; // PyTorch drops the high half too
    for (uint32_t i = 1; i < TWISTER_WORDS; i++)
        state[i] = 1812433253 * (state[i - 1] ^ state[i - 1] >> 30) + i;
}

// MT19937 (Matsumoto and Nishimura 1998), renewing one word of its state at a time.
static uint32_t twister_word(noise_source *source) {
    uint32_t *state = source->twister;
    int here = source->twister_position, next = (here + 1) % TWISTER_WORDS;
    uint32_t joined = (state[here] & 0x80000000) | (state[next] & 0x7FFFFFFF);
    uint32_t word = state[(here + TWISTER_REACH) % TWISTER_WORDS] ^ joined >> 1;
    word ^= joined & 1 ? 0x9908B0DF : 0;
    state[here] = word;
    source->twister_position = next;

    word ^= word >> 11;
    word ^= word << 7 & 0x9D2C5680;
    word ^= word << 15 & 0xEFC60000;
    return word ^ word >> 18;
}

// Box and Muller's transform, pairing each number with the one half a run later.
static void twister_run(noise_source *source, float *values) {
    for (int i = 0; i < RUN; i++)
        values[i] = (float)(twister_word(source) & 0xFFFFFF) * 0x1p-24F;
    for (int i = 0; i < RUN / 2; i++) {
        float radius = sqrtf(-2 * logf(1 - values[i])), angle = TWO_PI * values[i + RUN / 2];
        values[i] = radius * cosf(angle);
        values[i + RUN / 2] = radius * sinf(angle);
    }
}

static void twister_fill(noise_source *source, float *values, size_t count) {
    size_t tail = count % RUN;
    for (size_t i = 0; i < count - tail; i += RUN)
        twister_run(source, values + i);
    // PyTorch draws numbers for the tail, discards them and makes the last whole run anew.
    for (size_t i = 0; i < tail; i++)
        twister_word(source);
    if (tail)
        twister_run(source, values + count - RUN);
}

static const struct {
    const char *name;
    void (*fill)(noise_source *source, float *values, size_t count);
} generators[] = {
    {"cuda", philox_fill},
    {"cpu", twister_fill},
};

static const char *generator_name(size_t row) {
    return row < COUNT(generators) ? generators[row].name : NULL;
}

static const name_table names = {
    .kind = "noise generator",
    .name = generator_name,
    .lacking = (const char *const[]){"std_default", NULL},
    .why_lacking = "is not supported, since its numbers differ from one C++ library to the next",
};

const char *noise_name(const char *name, error *err) {
    int row = name_find(&names, name, err);
    return row < 0 ? NULL : generators[row].name;
}

noise_source *noise_create(const char *name, uint64_t seed, error *err) {
    int row = name_find(&names, name, err);
    noise_source *source = NEW(noise_source, 1, err);
    if (!source)
        return NULL;
    source->fill = generators[row].fill;
    source->seed = seed;
    twister_seed(source);
    return source;
}

void noise_fill(noise_source *source, float *values, size_t count) {
    assert(count >= RUN);
    source->fill(source, values, count);
    source->tensors_drawn++;
}
