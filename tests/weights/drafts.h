// Small model files, written by the tests into a folder that lasts for one test.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail // the library has its own

#include "base/file.h"
#include "base/memory.h"
#include "weights/checkpoint.h"

int enter_folder(void **state);
int leave_folder(void **state);
#define FILE_TEST(test) cmocka_unit_test_setup_teardown(test, enter_folder, leave_folder)

// Like everything here, it lasts until the end of the test.
PRINTF_LIKE(1) const char *text(const char *format, ...);

typedef struct {
    uint8_t *bytes;
    size_t size, capacity;
} buffer;

void put(buffer *out, const void *bytes, size_t size);
void put_number(buffer *out, uint64_t number, size_t size);
void put_gguf_text(buffer *out, const char *string);

typedef struct {
    const char *name, *type;
    int rank;
    int64_t shape[MAX_RANK + 1];
    uint8_t *bytes;
    size_t size;
} draft_tensor;

typedef struct {
    draft_tensor tensors[64];
    int count;
    const char *quantization; // safetensors' _quantization_metadata, with ' for "
    const char *adapter;      // and its lora_adapter_metadata
    buffer metadata;          // GGUF's
    int metadata_count;
    int alignment; // GGUF's; 0 for the usual
} draft;

// `lines` is "NAME [TYPE [SHAPE]], ..." as in "a.weight Q8_0 4x32, a.scale F32 -", where "-" is
// rank 0. The default is F32 6x4. Values are random. Returns the last tensor.
draft_tensor *add(draft *d, const char *prefix, const char *lines);
draft *draft_of(const char *prefix, const char *lines);
void add_note(draft *d, const char *name, const char *json); // a U8 tensor, with ' for "

// Starts an entry, whose value the caller puts into the buffer.
buffer *add_metadata(draft *d, const char *key, uint32_t kind);

buffer as_safetensors(const draft *d);
buffer as_gguf(const draft *d);
buffer with_header(const char *json, size_t data_size); // with ' for "

// These make the folders on the way, and return `path`.
const char *save(const char *path, buffer contents);
const char *save_text(const char *path, const char *json); // with ' for "

checkpoint *must_open(const char *path);
const network *must_load(const char *path, network_role role);
const weight *must_find(const network *net, const char *name);

// All of a weight's values.
float *values_of(const weight *w);

// The lines that were logged since the test began.
const char *logged(void);

#define assert_says(message, ...) check_words(message, (const char *[]){__VA_ARGS__, NULL})
void check_words(const char *message, const char *const *words);

// Opening `path`, or else asking for one of its networks, fails with all of `words` in the message.
#define assert_refused(path, ...) check_refusal(path, (const char *[]){__VA_ARGS__, NULL})
void check_refusal(const char *path, const char *const *words);

// The least that marks each architecture.
#define Z_IMAGE "x_pad_token F32 1x4, cap_pad_token F32 1x4"
#define KLEIN "double_stream_modulation_img.lin.weight, double_stream_modulation_txt.lin.weight"
#define QWEN3 "layers.0.self_attn.q_norm.weight F32 4, layers.0.self_attn.k_norm.weight F32 4"
#define QWEN3_GGUF "blk.0.attn_q_norm.weight F32 4, blk.0.attn_k_norm.weight F32 4"
#define VAE "decoder.mid.block_1.norm1.weight F32 4, decoder.mid.block_1.norm2.weight F32 4"
