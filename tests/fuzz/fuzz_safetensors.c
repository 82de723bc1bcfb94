// A header's length may be left as zeros, and a zero byte then ends the header. Mutations that
// change the length would otherwise seldom get past it.
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"

enum { LENGTH_BYTES = 8 };

static buffer without_length(const draft *d) {
    buffer file = as_safetensors(d), out = {0};
    uint64_t length;
    memcpy(&length, file.bytes, sizeof length);
    put_number(&out, 0, LENGTH_BYTES);
    put(&out, file.bytes + LENGTH_BYTES, length);
    put_number(&out, 0, 1);
    put(&out, file.bytes + LENGTH_BYTES + length, file.size - LENGTH_BYTES - length);
    return out;
}

void add_seeds(void) {
    // It lies beside every input, and makes a language model of those that have the tensors.
    save_text("config.json", "{'model_type':'qwen3','num_hidden_layers':1,'head_dim':32,"
                             "'max_position_embeddings':64,'rms_norm_eps':1e-6,"
                             "'tie_word_embeddings':true}");
    add_seed(without_length(draft_of("model.", QWEN3 ", embed_tokens.weight")));
    add_network_seeds(without_length);
    draft *d = draft_of("", Z_IMAGE ", layers.0.attention.qkv.weight U8, "
                                    "layers.0.attention.qkv.weight_scale F32 6x1, "
                                    "x_embedder.weight I8 2x4, x_embedder.scale_weight BF16 -");
    d->quantization = "{'layers':{'layers.0.attention.qkv':{'format':'float8_e4m3fn'}}}";
    add_note(d, "x_embedder", "{'format':'int8_tensorwise','params':{'convrot':false}}");
    add_seed(without_length(d));
    add_seed(as_safetensors(d));
    add_seed(without_length(draft_of("", QWEN3 ", layers.0.mlp.up_proj._weight_qdata F8_E5M2, "
                                               "layers.0.mlp.up_proj._weight_scale F32 -")));
}

void try_input(const uint8_t *bytes, size_t size) {
    static const uint8_t zeros[LENGTH_BYTES];
    const uint8_t *end = size > LENGTH_BYTES && memcmp(bytes, zeros, LENGTH_BYTES) == 0
                             ? memchr(bytes + LENGTH_BYTES, 0, size - LENGTH_BYTES)
                             : NULL;
    if (!end) {
        use_checkpoint(as_file(bytes, size));
        return;
    }
    size_t start = (size_t)(end - bytes);
    uint64_t length = start - LENGTH_BYTES;
    uint8_t *file = malloc(size);
    REQUIRE(file);
    memcpy(file, bytes, start);
    memcpy(file, &length, LENGTH_BYTES);
    memcpy(file + start, end + 1, size - start - 1);
    use_checkpoint(as_file(file, size - 1));
    free(file);
}
