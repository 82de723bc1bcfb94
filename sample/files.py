"""The sample model's four files, written and read back."""

from pathlib import Path

import gguf
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from torch import Tensor, nn

from sample.encoder import SharedEmbedding, TextEncoder
from sample.transformer import Transformer
from sample.vae import Decoder

DIFFUSION = "diffusion.gguf"
ENCODER = "encoder.safetensors"
TOKENIZER = "tokenizer.json"
VAE = "vae.safetensors"

LARGE_MATRIX = 256 * 256  # From this many weights on, a matrix is stored as Q8_0.


def _save_halves(tensors: dict[str, Tensor], prefix: str, path: Path) -> None:
    halves = {prefix + name: t.detach().cpu().half().contiguous() for name, t in tensors.items()}
    save_file(halves, path)
    path.chmod(0o644)  # safetensors leaves a file that only its owner can read.


def _load_floats(path: Path, prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): t.float() for name, t in load_file(path).items()}


def save_tokenizer(tokenizer: Tokenizer, folder: Path) -> None:
    tokenizer.save(str(folder / TOKENIZER), pretty=False)


def load_tokenizer(folder: Path) -> Tokenizer:
    return Tokenizer.from_file(str(folder / TOKENIZER))


def save_decoder(decoder: Decoder, folder: Path) -> None:
    _save_halves(decoder.state_dict(), "decoder.", folder / VAE)


def load_decoder(folder: Path) -> Decoder:
    decoder = Decoder()
    decoder.load_state_dict(_load_floats(folder / VAE, "decoder."))
    return decoder


def save_encoder(encoder: TextEncoder, embedding: SharedEmbedding, folder: Path) -> None:
    tensors = {name: t for name, t in encoder.state_dict().items() if "embed_tokens" not in name}
    _save_halves({**tensors, "embed_tokens.weight": embedding.table()}, "model.", folder / ENCODER)


def load_encoder(folder: Path) -> TextEncoder:
    tensors = _load_floats(folder / ENCODER, "model.")
    tokens, width = tensors["embed_tokens.weight"].shape
    encoder = TextEncoder(nn.Embedding(tokens, width))
    encoder.load_state_dict(tensors)
    return encoder


def save_transformer(transformer: Transformer, folder: Path) -> None:
    q8_0 = gguf.GGMLQuantizationType.Q8_0
    writer = gguf.GGUFWriter(folder / DIFFUSION, "lumina2")  # As published Z-Image files say.
    for name, tensor in transformer.state_dict().items():
        values = tensor.cpu().numpy()
        if values.size >= LARGE_MATRIX:
            writer.add_tensor(name, gguf.quantize(values, q8_0), raw_dtype=q8_0)
        else:
            writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def load_transformer(folder: Path) -> Transformer:
    stored = gguf.GGUFReader(folder / DIFFUSION).tensors
    transformer = Transformer()
    transformer.load_state_dict(
        {t.name: torch.tensor(gguf.dequantize(t.data, t.tensor_type)) for t in stored}
    )
    return transformer
