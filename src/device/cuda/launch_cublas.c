// Products by cuBLASLt, which the tuner weighs against ours with --tier cublas. The library is
// large and takes memory on the card, so it is loaded only when such a step is recorded.
#include <cublasLt.h>
#include <dlfcn.h>
#include <stdlib.h>

#include "base/memory.h"
#include "device/cuda/launch_products.h"

#define ENTRY_POINTS(X)                                                                            \
    X(Create)                                                                                      \
    X(Destroy)                                                                                     \
    X(GetStatusString)                                                                             \
    X(MatmulDescInit_internal)                                                                     \
    X(MatmulDescSetAttribute)                                                                      \
    X(MatrixLayoutInit_internal)                                                                   \
    X(MatmulPreferenceInit_internal)                                                               \
    X(MatmulPreferenceSetAttribute)                                                                \
    X(MatmulAlgoGetHeuristic)                                                                      \
    X(Matmul)

#define AS_TEXT(x) #x
#define LIBRARY_NAME(version) "libcublasLt.so." AS_TEXT(version)

typedef struct {
    cublasLtHandle_t handle;
#define DECLARE(name) __typeof__(cublasLt##name) *(name);
    ENTRY_POINTS(DECLARE)
} cublas;

static void check(const cublas *c, cublasStatus_t status, error *err) {
    if (status != CUBLAS_STATUS_SUCCESS)
        fail_as(err, status == CUBLAS_STATUS_ALLOC_FAILED ? PUMICE_OUT_OF_MEMORY : PUMICE_FAILED,
                "cuBLASLt: %s", c->GetStatusString(status));
}

static void *entry_point(void *file, const char *name, error *err) {
    void *found = failed(err) ? NULL : dlsym(file, name);
    if (!found)
        fail(err, "cuBLASLt has no %s", name);
    return found;
}

static void open_cublas(void **state, error *err) {
    void *file = dlopen(LIBRARY_NAME(CUBLAS_VER_MAJOR), RTLD_LAZY);
    if (!file)
        fail(err, "the tier cublas needs cuBLASLt: %s", dlerror());
    cublas *c = NEW(cublas, 1, err);
    if (!c)
        return;
#define LOAD(name) *(void **)&c->name = entry_point(file, "cublasLt" #name, err);
    ENTRY_POINTS(LOAD)
    if (!failed(err))
        check(c, c->Create(&c->handle), err);
    if (failed(err))
        free(c);
    else
        *state = c;
}

static void close_cublas(void *state) {
    cublas *c = state;
    if (c)
        c->Destroy(c->handle);
    free(c);
}

static void *pointer_to(matrix m) {
    return (void *)(uintptr_t)m.at;
}

// cuBLASLt counts down columns, so it sees each matrix transposed, and finds out^T = w x^T.
static cublasLtMatrixLayoutOpaque_t layout_of(const cublas *c, matrix m, error *err) {
    cudaDataType type = m.type == TYPE_F32    ? CUDA_R_32F
                        : m.type == TYPE_BF16 ? CUDA_R_16BF
                                              : CUDA_R_8F_E4M3;
    cublasLtMatrixLayoutOpaque_t made;
    check(c,
          c->MatrixLayoutInit_internal(&made, sizeof made, type, (uint64_t)m.cols, (uint64_t)m.rows,
                                       m.stride / type_bytes(m.type, 1)),
          err);
    return made;
}

static cublasLtMatmulDescOpaque_t operation_of(const cublas *c, const product_step *p, error *err) {
    const int32_t transposed = CUBLAS_OP_T, by_row = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
    const int8_t has_short_sums = 1;
    const struct {
        cublasLtMatmulDescAttributes_t name;
        const void *value;
        size_t bytes;
    } settings[] = {
        {CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof transposed},
        // The rest are for FP8.
        {CUBLASLT_MATMUL_DESC_A_SCALE_MODE, &by_row, sizeof by_row},
        {CUBLASLT_MATMUL_DESC_B_SCALE_MODE, &by_row, sizeof by_row},
        {CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, &p->w.scale.at, sizeof(address)},
        {CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, &p->x.scale.at, sizeof(address)},
        {CUBLASLT_MATMUL_DESC_FAST_ACCUM, &has_short_sums, sizeof has_short_sums},
    };
    cublasLtMatmulDescOpaque_t made;
    check(c, c->MatmulDescInit_internal(&made, sizeof made, CUBLAS_COMPUTE_32F, CUDA_R_32F), err);
    for (size_t i = 0; i < (p->x.scale.rows ? COUNT(settings) : 1); i++)
        check(c,
              c->MatmulDescSetAttribute(&made, settings[i].name, settings[i].value,
                                        settings[i].bytes),
              err);
    return made;
}

// No workspace, and no splitting of the depth, whose parts might be summed in any order.
static cublasLtMatmulPreferenceOpaque_t preferences(const cublas *c, error *err) {
    static const struct {
        cublasLtMatmulPreferenceAttributes_t name;
        uint32_t value;
    } settings[] = {
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_NONE},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 16},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 16},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 16},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 16},
    };
    cublasLtMatmulPreferenceOpaque_t made;
    check(c, c->MatmulPreferenceInit_internal(&made, sizeof made), err);
    for (size_t i = 0; i < COUNT(settings); i++)
        check(c,
              c->MatmulPreferenceSetAttribute(&made, settings[i].name, &settings[i].value,
                                              sizeof(uint32_t)),
              err);
    return made;
}

static void enqueue(void **state, const void *parameters, void *stream, error *err) {
    const cublas *c = *state;
    const product_step *p = parameters;
    const matrix added = p->residual.rows ? p->residual : p->out;
    const float one = 1, share = p->residual.rows ? 1 : 0;
    cublasLtMatmulDescOpaque_t operation = operation_of(c, p, err);
    cublasLtMatmulPreferenceOpaque_t wanted = preferences(c, err);
    cublasLtMatrixLayoutOpaque_t w = layout_of(c, p->w.values, err),
                                 x = layout_of(c, p->x.values, err);
    cublasLtMatrixLayoutOpaque_t in = layout_of(c, added, err), out = layout_of(c, p->out, err);
    cublasLtMatmulHeuristicResult_t best;
    int found = 0;
    check(c,
          c->MatmulAlgoGetHeuristic(c->handle, &operation, &w, &x, &in, &out, &wanted, 1, &best,
                                    &found),
          err);
    if (!found)
        fail(err, "cuBLASLt has no kernel for a result of shape [%d, %d]", p->out.rows,
             p->out.cols);
    if (!failed(err))
        check(c,
              c->Matmul(c->handle, &operation, &one, pointer_to(p->w.values), &w,
                        pointer_to(p->x.values), &x, &share, pointer_to(added), &in,
                        pointer_to(p->out), &out, &best.algo, NULL, 0, stream),
              err);
}

void launch_cublas_product(launches *list, const step *s) {
    static const library callee = {enqueue, open_cublas, close_cublas};
    add_library_call(list, &callee, &s->product, sizeof s->product);
}

// As a variant, it is asked only about finished steps, and so may look at their types.
bool suits_cublas(const abilities *a, const step *s) {
    enum { MULTIPLE = 16, FEWEST = 128 };
    const product_step *p = &s->product;
    const matrix *out = &p->out;
    bool is_bare = !p->up.values.rows && !p->term.x.values.rows && !p->bias.rows &&
                   !p->activation && !p->gate.rows;
    bool has_own_scales = s->kernel->is_8_bit
                              ? p->x.scale.cols == out->rows && p->w.scale.cols == out->cols &&
                                    (p->x.scale.at | p->w.scale.at) % 16 == 0 &&
                                    out->type == TYPE_BF16 && out->rows % MULTIPLE == 0
                              : !p->x.scale.rows && !p->w.scale.rows;
    bool can_add =
        !p->residual.rows || (p->residual.rows == out->rows && p->residual.type == out->type);
    return a->features & CAN_CUBLAS && is_bare && has_own_scales && can_add &&
           out->type != TYPE_F16 && MIN(out->rows, out->cols) > FEWEST &&
           out->cols % MULTIPLE == 0 && p->x.values.cols % MULTIPLE == 0;
}
