"""Language models that say what a test wants: each token is followed by the next of a script."""

from dataclasses import replace

import gguf
import numpy as np

from oracles.language_sizes import LanguageModel, gguf_metadata, gguf_shapes

DENSE = LanguageModel("qwen3", 2, 64, 2, 1, 32, 32, vocabulary=0, context=1 << 20, rope_base=1e4)
HYBRID = replace(
    DENSE,
    architecture="qwen35moe",
    head_size=128,
    attention_interval=2,
    key_heads=1,
    value_heads=2,
    delta_head_size=32,
    experts=4,
    chosen=2,
)
START, END = "<|reply|>", "<|im_end|>"
# Its words tell pumice the format of tool calls.
TEMPLATE = (
    "{# tools, <tool_call>, arguments #}"
    "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}"
    "{% if add_generation_prompt %}<|reply|>{% endif %}"
)


def add_vocabulary(writer, script, template):
    kinds = gguf.TokenType
    words = [
        (word, kinds.CONTROL if word in (START, END) else kinds.USER_DEFINED) for word in script
    ]
    words += [(f"<0x{byte:02X}>", kinds.BYTE) for byte in range(256)] + [("▁", kinds.NORMAL)]
    writer.add_tokenizer_model("llama")
    writer.add_token_list([word for word, _ in words])
    writer.add_token_types([int(kind) for _, kind in words])
    writer.add_token_scores([0.0] * len(words))
    writer.add_add_bos_token(False)
    writer.add_add_space_prefix(False)
    writer.add_eos_token_id(script.index(END))
    writer.add_chat_template(template)


def write_puppet(path, words=None, model=DENSE, template=TEMPLATE, loops=False, metadata=None):
    """The words differ from each other. Without any, the file has no vocabulary."""
    script = [START, *(words or []), END]
    model = replace(model, vocabulary=len(script) + 257)
    writer = gguf.GGUFWriter(path, model.architecture)
    writer.kv_data[0].clear()
    for key, value in (gguf_metadata(model) | (metadata or {})).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    if words:
        del writer.kv_data[0]["tokenizer.ggml.model"]
        add_vocabulary(writer, script, template)

    # The layers add nothing, so the output matrix alone leads from a token to the next.
    tensors = {name: np.zeros(shape, np.float32) for name, shape in gguf_shapes(model).items()}
    tensors["output_norm.weight"][:] = 1
    for token in range(len(script) - 1):
        is_last_word = token == len(script) - 2
        tensors["token_embd.weight"][token, token] = 1
        tensors["output.weight"][1 if loops and is_last_word else token + 1, token] = 4
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
