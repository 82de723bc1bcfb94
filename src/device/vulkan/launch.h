// From a step to the launches of shaders that do it.
#pragma once

#include "device/vulkan/abilities.h"

typedef struct {
    const char *name;
    const uint32_t *words; // NULL if the build left it out
    size_t bytes;
} shader;

enum { MAX_CONSTANTS = 17, PARAMETER_BYTES = 512, MAX_PASSES = 8 };

// Constant 0 is the workgroup's size and constant 1 the subgroup's; the rest are the shader's own.
typedef struct {
    const shader *code;
    uint32_t constants[MAX_CONSTANTS];
} pipeline_key;

typedef struct {
    pipeline_key key;
    uint8_t parameters[PARAMETER_BYTES];
    uint32_t parameter_bytes, parameter_offset; // in the program's buffer
    int64_t groups;
    size_t step_index;
    VkPipeline pipeline;
} launch;

// Fills the constants, parameters and groups of each launch, and returns how many there are. They
// run one after another. A launch whose `code` is left NULL has that of the kernel's row.
typedef int launcher(const abilities *a, const step *s, launch out[MAX_PASSES]);
typedef bool step_test(const abilities *a, const step *s);
typedef int64_t step_measure(const abilities *a, const step *s);

typedef struct {
    kernel base;
    unsigned needs;
    const shader *code;
    launcher *prepare;
    step_test *accepts;          // NULL takes every shape
    uint32_t down, across;       // the size of its tile, in its launcher's own units
    step_measure *scratch_bytes; // NULL for none
} gpu_kernel;

// Parts of the table, each beside its launchers. A row without a name ends each.
extern const gpu_kernel expert_kernels[], sequence_kernels[];

// NULL past the end of the table.
const gpu_kernel *gpu_kernel_at(size_t index);

launcher launch_plain_product, launch_fine_product, launch_matrix_product, launch_deep_product;
launcher launch_matvec, launch_merge;
launcher launch_plain_attention, launch_matrix_attention;
launcher launch_decode, launch_quantise, launch_filter, launch_rows, launch_group_norm, launch_peak,
    launch_softmax, launch_transpose;
step_test fits_bytes, has_few_results, has_few_fifths, is_thin, has_narrow_subgroups;

static inline const gpu_kernel *row_of(const step *s) {
    return (const gpu_kernel *)s->kernel;
}

// The shaders' Matrix.
typedef struct {
    address at;
    uint32_t stride, type;
} shader_matrix;

static inline shader_matrix as_shader_matrix(matrix m) {
    return m.rows ? (shader_matrix){m.at, (uint32_t)m.stride, m.type} : (shader_matrix){0};
}

static inline shader_matrix as_shader_scale(matrix m) {
    return m.rows ? (shader_matrix){m.at, m.cols > 1 ? sizeof(float) : 0, TYPE_F32}
                  : (shader_matrix){0};
}

// The constants of types_layout.glsl.
enum { CONSTANT_STORED = 2, CONSTANT_ROWS_ARE_ALIGNED };

static inline bool has_aligned_rows(matrix m) {
    return m.at % 16 == 0 && m.stride % 16 == 0;
}

static inline void set_stored_type(matrix stored, launch *out) {
    out->key.constants[CONSTANT_STORED] = stored.type;
    out->key.constants[CONSTANT_ROWS_ARE_ALIGNED] =
        stored.type <= TYPE_BF16 && has_aligned_rows(stored);
}

static inline bool has_blocks(matrix m) {
    return value_types[m.type].block_values > 1;
}

// What types_books.glsl takes of shared memory, at most.
static inline uint32_t code_book_bytes(value_type type) {
    return type >= TYPE_IQ1_S && type <= TYPE_IQ3_S ? 8192 : 64;
}

// Weights that are not whole numbers cannot be multiplied as bytes.
static inline bool uses_dot(const step *s, matrix w) {
    return row_of(s)->needs & CAN_DOT && w.type > TYPE_F8_E5M2;
}

// The sums that each workgroup of matvec_sums.glsl takes a share of.
typedef struct {
    matrix w;
    int rows, depth;
    int64_t weight_rows; // of the whole launch
    bool is_gated, is_aligned, uses_dot;
} matvec_shape;

// Sets the constants of types.glsl and matvec_sums.glsl, and returns a workgroup's output columns.
int set_matvec_shape(const abilities *a, matvec_shape shape, launch *out);

// The constants of fragments.glsl.
static inline void set_fragment_shape(const abilities *a, const step *s, launch *out) {
    enum { M = 10, N, K, IS_SOFTWARE = 15 };
    out->key.constants[M] = a->m;
    out->key.constants[N] = a->n;
    out->key.constants[K] = s->kernel->operand == TYPE_I8 ? a->byte_k : a->k;
    out->key.constants[IS_SOFTWARE] = a->is_software;
}

#define SET_PARAMETERS(to, from)                                                                   \
    do {                                                                                           \
        _Static_assert(sizeof(from) <= PARAMETER_BYTES, "too many parameters");                    \
        memcpy((to)->parameters, &(from), sizeof(from));                                           \
        (to)->parameter_bytes = sizeof(from);                                                      \
    } while (0)
