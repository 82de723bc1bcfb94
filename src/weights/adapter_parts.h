// From the tensors of an adapter's file to terms that are added to weights. Private to this folder.
#pragma once

#include "weights/adapters.h"
#include "weights/naming.h"

enum { MAX_STACKED_RANK = 1 << 16 };

// What a tensor is to its module. Each pair is up, then down.
typedef enum {
    PART_UP,
    PART_DOWN,
    PART_MID,
    PART_EMBEDDING_UP,
    PART_EMBEDDING_DOWN,
    PART_HADA1_UP,
    PART_HADA1_DOWN,
    PART_HADA1_CORE,
    PART_HADA2_UP,
    PART_HADA2_DOWN,
    PART_HADA2_CORE,
    PART_KRON1_UP,
    PART_KRON1_DOWN,
    PART_KRON1,
    PART_KRON2_UP,
    PART_KRON2_DOWN,
    PART_KRON2_CORE,
    PART_KRON2,
    PART_DIFFERENCE,
    PART_BIAS_DIFFERENCE,
    PART_UP_BIAS,
    PART_ALPHA,
    PART_SCALE,
    PART_MAGNITUDE,
    PART_COUNT,
} adapter_part;

// Adapters see a vector as one column, since it is cut along its length as a matrix is by rows.
static inline int rows_of(const weight *w) {
    return w->rank < 2 ? w->cols : w->rows;
}

static inline int cols_of(const weight *w) {
    return w->rank < 2 ? 1 : w->cols;
}

// Rows of a term that go to rows of a weight.
typedef struct {
    network_role role;
    const weight *w;
    int first, first_in_term, rows;
} span;

// What one module of an adapter changes: a weight, those that were cut from one, or a part of one.
typedef struct {
    int count; // 0 if the networks have nothing of that name
    int rows, cols;
    span spans[MAX_PIECES];
} target;

// adapter_names.c

// Sets the length of the module's name. PART_COUNT if the tensor is of no adapter that is known.
adapter_part part_named(const char *name, size_t *module_length);
target find_target(const network *const networks[ROLE_COUNT], const char *module, bool is_bias);

// adapter_terms.c

// Row i adds strength * factor * gains[i] times that of `product`, and for DoRA also
// strength * (gains[i] - 1) times the weight's own.
typedef struct {
    const char *path, *module; // for messages
    weight_delta product;      // its factors have any type without blocks
    float strength, factor;
    const float *gains;      // NULL for ones
    bool is_lasting;         // `product` is dense and finished, and lies in the lasting pool
    int file;                // counts the adapters
    const weight *shared[2]; // the finished factors that all of its spans have
    const struct patch *stack, *stack_end; // the patches for which a low rank's was made
} term;

typedef struct patch {
    span at;
    term *adds;
    size_t order;
} patch;

typedef struct {
    const network *const *networks;
    LIST(patch) patches;
    int file;      // that is being read
    arena scratch; // which lives until the networks are made
    arena *lasting;
    error *err;
} patch_list;

typedef struct {
    const char *path, *name;
    const stored_tensor *parts[PART_COUNT];
    float strength;
    double alpha;       // that the file's settings give it, or NAN
    bool is_stabilised; // alpha is divided by the rank's root
} adapter_module;

// Returns how many of the module's tensors have found a weight.
int add_patches(patch_list *list, const adapter_module *module);

// adapter_dora.c: makes the term also give each row or column of its target this length.
void decompose(patch_list *list, term *t, const target *to, const weight *magnitude);

// adapter_file.c. The patches point into the file, which the caller closes.
checkpoint *read_adapter(patch_list *list, pumice_lora lora);

// deltas.c

// Adds `times` one row of a single term to `values`.
void add_term_row(const weight_delta *product, int row, float times, float *values);
// Whole rows of a matrix, or values of a vector.
void decode_rows_of(const weight *w, int first, int rows, float *values);
weight made_matrix(value_type type, int rows, int cols, arena *pool, error *err); // of zeros
