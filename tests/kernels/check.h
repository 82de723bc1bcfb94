// What the parts of check_kernels share.
#pragma once

#include <math.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "device/device.h"

// A matrix in a device buffer of its own, between guard zones, and the host's copies of it.
typedef struct {
    matrix m;
    buffer *memory;
    int64_t size, offset;    // of the buffer; of the matrix in it
    int64_t owned_row_bytes; // what a kernel may write of each row
    uint8_t *before, *after; // the whole buffer, around the run
    float *values;           // `before`, decoded row by row on demand
    float *rms;              // of each decoded row
    bool *is_decoded;
    int period, host_rows; // timed weights repeat, and the host holds only their first rows
    buffer *pinned;        // these two are copies for OP_FETCH to read
    mapped_file mapped;
} sample;

typedef struct check check;
typedef struct check_case check_case;

typedef struct {
    sample *remembered; // pages or states, which the step changes
    sample *unlisted;   // an input that is no matrix of the step
    // Checks `out` and what is remembered, in place of expect_row.
    bool (*verify)(check *t, const check_case *c);

    // A brief step is timed as dependent repeats. They go round `distinct` sets of weights, logits,
    // pages or states, which lie `shift` bytes apart.
    int distinct;
    int64_t shift;
    double flops, bytes; // where step_flops and step_bytes cannot know
} case_extras;

struct check_case {
    char name[160];
    step on_device;
    step on_host; // each address is that of a `sample`
    case_extras extras;
};

struct check {
    device *dev;
    device *twin; // the same CPU with another number of threads, or NULL
    const kernel *kernel;
    const kernel *usual_kernel; // the row that `kernel` is a variant of
    const char *only_case;
    char command[512]; // that repeats this row
    random_source random;
    bool is_timing;
    bool wants_all_types;
    bool is_brief;           // leaves out the long cases of language steps, for an emulator
    bool counts_thread_time; // in place of the clock's, which other programs disturb
    error err;

    LIST(sample *) samples;
    LIST(check_case) cases;

    int cases_run, cases_failed;
    double worst_error; // relative, in the root mean square of one output
    double worst_share; // of one element's tolerance, after its rounding
};

static inline bool is_cpu(const check *t) {
    return strcmp(t->dev->info.kind, "CPU") == 0;
}

// The emulator of CUDA compiles nothing, so it can take every case unless it is to be brief.
// Each of its pipelines takes long to compile, unlike an emulated card's.
static inline bool is_software_driver(const check *t) {
    return strcmp(t->dev->info.kind, "software GPU") == 0;
}

static inline bool is_software_gpu(const check *t) {
    return is_software_driver(t) ||
           (strstr(t->dev->info.description, "software GPU") && (t->is_brief || t->is_timing));
}

// Those in which each block of a large card goes on from one share of the work to the next.
static inline bool takes_long_cases(const check *t) {
    return !is_cpu(t) && !is_software_gpu(t) && !t->is_brief;
}

// samples.c

typedef enum {
    PADDED, // an activation
    VIEW,   // an activation cut from a wider one
    SCALE,  // starts on 4 bytes and has no padding
    STORED,
    STORED_VIEW,
} layout;

typedef struct {
    value_type type;
    int rows, cols;
    layout layout;
} shape;

// All NaN, as outputs begin.
matrix blank_matrix(check *t, shape s);
matrix random_matrix(check *t, shape s, float mean, float deviation);
// Changes an element of an F32, BF16 or F16 matrix before the run.
void set_element(check *t, const matrix *m, int row, int col, float value);
float get_element(check *t, const matrix *m, int row, int col);

typedef enum { NO_SCALE, ONE_SCALE, ROW_SCALES } scaling;

matrix random_scale(check *t, scaling kind, int rows, float around);
// Types that files store under a scale get one even if none is asked for.
scaled_matrix random_weights(check *t, shape s, scaling kind, float rms);

sample *sample_at(const check *t, address at);
const float *sample_row(sample *s, int row);
// The host's copy, from before the run, of the bytes at an address on the device.
uint8_t *bytes_before(const sample *s, address at);
void upload_sample(check *t, const sample *s);
void free_samples(check *t);

static inline sample *sample_of(const matrix *on_host) {
    return (sample *)(uintptr_t)on_host->at;
}

static inline bool is_narrow(const check *t) {
    return t->dev->narrow_type != TYPE_F32;
}

// A GPU's 8-bit kernels are given bytes by OP_QUANTISE, and multiply them as they are.
static inline bool is_given_bytes(const kernel *k) {
    return k->operand == TYPE_I8 || k->operand == TYPE_F8_E4M3;
}

static inline bool rounds_to_bytes(const kernel *k) {
    return k->is_8_bit && !is_given_bytes(k);
}

// A CPU's 16-bit kernels take f32 operands and round them themselves.
static inline bool rounds_to_int16(const kernel *k) {
    return k->operand == TYPE_F32 && strstr(k->name, "_int16");
}

// Such a kernel rounds activations to signed bytes itself, in runs that each have a scale.
static inline bool rounds_x_to_bytes(const kernel *k) {
    return strstr(k->name, "_bytes");
}

// Successive choices go round the device's activation types, or only its narrowest ones.
value_type activation_type(const check *t, int choice);
value_type narrow_type(const check *t, int choice);

// reference.c

typedef struct {
    double value, tolerance;
    bool is_left_alone;
} expectation;

static const expectation ANY_VALUE = {0, INFINITY, false};

// Fills want[first] to want[last - 1] for one row of `out`, a matrix in the host step `s`. `want`
// has room for the whole row. Tolerances leave out the final rounding to out->type.
void expect_row(check *t, const step *s, const matrix *out, int row, int first, int last,
                expectation *want);

// The relative error that device/step.h allows an 8-bit product.
#define BUDGET_OF_8_BITS 0.015

// The largest relative error of rounding to nearest.
double unit_roundoff(value_type type);

// verify.c

// Queues a case for run_cases; while timing, times it at once. The kernel may decline it.
PRINTF_LIKE(3) void add_case(check *t, step s, const char *format, ...);
PRINTF_LIKE(4) void add_case_with(check *t, step s, case_extras extras, const char *format, ...);
void run_cases(check *t);

// Prints a failure, and returns false.
PRINTF_LIKE(3) bool complain(const check *t, const check_case *c, const char *format, ...);

typedef struct {
    int64_t compared, wrong;
    double error_squares, value_squares;
    struct {
        double share, got;
        expectation want;
        int row, col;
    } worst;
} comparison;

// `got` was rounded to `type`. The row and column only go into a complaint.
void compare_value(float got, value_type type, int row, int col, expectation want, comparison *c);
void compare_element(const sample *out, int row, int col, expectation want, comparison *c);
bool is_within_tolerance(check *t, const check_case *c, const comparison *result, const char *what);

// timing.c

void time_case(check *t, const check_case *c);

// How many copies of `bytes` it takes to defeat the device's caches.
int copies_past_caches(const check *t, int64_t bytes);

// reference_*.c

bool verify_cached_attention(check *t, const check_case *c);
bool verify_delta_net(check *t, const check_case *c);

// cases_*.c: each adds the cases of one op, or its large ones while timing.

void product_cases(check *t);
void matvec_cases(check *t);
void convolution_cases(check *t);
void decode_cases(check *t);
void quantise_cases(check *t);
void filter_cases(check *t);
void merge_cases(check *t);
void rows_cases(check *t);
void attention_cases(check *t);
void group_norm_cases(check *t);
void peak_cases(check *t);
void softmax_cases(check *t);
void transpose_cases(check *t);
void fetch_cases(check *t);
void experts_cases(check *t);
void cached_attention_cases(check *t);
void delta_net_cases(check *t);

// Z-Image's sizes at 1024x1024 on a GPU, and as much of them as slower devices can bear.
typedef struct {
    int tokens, width, hidden, side;
} timed_sizes;

timed_sizes sizes_to_time(const check *t);

static const value_type timed_types[] = {TYPE_Q8_0, TYPE_Q4_0, TYPE_Q4_K, TYPE_BF16};

// An odd number of blocks, so that rows start at every alignment.
static inline int depth_for(value_type type, int at_least) {
    int block = value_types[type].block_values;
    return (int)(divide_up(at_least, block) | 1) * block;
}
