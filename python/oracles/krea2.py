"""Krea 2's transformer and its authors' pipeline, to which editing is added here."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from diffusers import FlowMatchEulerDiscreteScheduler, Krea2Pipeline, Krea2Transformer2DModel
from PIL import Image
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

from . import qwen3_vl, wan_autoencoder
from .containers import Shape
from .files import FamilyFiles, NetworkFile, write_network
from .network import HEAD_SIZE, HUGE, Network, Rules
from .reference import Request, running

TAP_COUNT = 12
PRESETS = ["krea2_ostris_edit", "krea2_edit"]

NATIVE: Rules = [
    (r"^img_in", "first"),
    (r"^time_embed\.linear_1", "tmlp.0"),
    (r"^time_embed\.linear_2", "tmlp.2"),
    (r"^time_mod_proj", "tproj.1"),
    (r"^txt_in\.norm\.weight", "txtmlp.0.scale"),
    (r"^txt_in\.linear_1", "txtmlp.1"),
    (r"^txt_in\.linear_2", "txtmlp.3"),
    (r"^text_fusion", "txtfusion"),
    (r"^transformer_blocks", "blocks"),
    (r"^final_layer\.scale_shift_table", "last.modulation.lin"),
    (r"^final_layer\.norm\.weight", "last.norm.scale"),
    (r"^final_layer", "last"),
    (r"scale_shift_table", "mod.lin"),
    (r"to_out\.0", "wo"),
    (r"to_gate", "gate"),
    (r"to_([qkv])", r"w\1"),
    (r"norm_([qk])\.weight", r"qknorm.\1norm.scale"),
    (r"norm1\.weight", "prenorm.scale"),
    (r"norm2\.weight", "postnorm.scale"),
    (r"\.ff\.", ".mlp."),
]


def mlp_width(width: int) -> int:
    return math.ceil(2 * width // 3 * 4 / 128) * 128


@dataclass(frozen=True)
class Krea2(Network):
    width: int = 6144
    layers: int = 28
    kv_heads: int = 12
    text_width: int = 2560
    text_heads: int = 20

    kind = "krea2"
    namings: ClassVar = {"native": NATIVE, "diffusers": []}
    distributions = (
        # Gains count from 1.
        (r"norm_[qk]\.weight", 0.4, 0.2),
        (r"norm\d?\.weight", 0.0, 0.2),
        (r"scale_shift_table", 0.0, 4.0),
        (r"time_mod_proj\.weight", 0.0, 0.8),
        (r"text_fusion.*(to_out|down)", 0.0, 0.7),
        (r"time_embed.*weight|txt_in\.linear.*weight", 0.0, 1.3),
    )
    # The main stack's branches grow alike, and with them the residual stream.
    gains = (
        (r"^(img_in|txt_in\.linear_2|transformer_blocks.*to_v)", HUGE),
        (r"^transformer_blocks.*to_v", 1.5),
        (r"^transformer_blocks.*ff\.gate", 256),
        (r"^transformer_blocks.*ff\.up", HUGE / 256),
    )
    witnesses = (r"ff\.down", r"to_out\.0", r"norm2")

    def module(self) -> Any:
        return Krea2Transformer2DModel(
            num_layers=self.layers,
            num_attention_heads=self.width // HEAD_SIZE,
            num_key_value_heads=self.kv_heads,
            intermediate_size=mlp_width(self.width),
            text_hidden_dim=self.text_width,
            text_num_attention_heads=self.text_heads,
            text_num_key_value_heads=self.text_heads,
            text_intermediate_size=mlp_width(self.text_width),
        )

    def stored_shape(self, name: str, shape: Shape) -> Shape:
        return (math.prod(shape),) if name.endswith(".mod.lin") else shape


SMALL_KREA2 = Krea2(
    256, layers=2, kv_heads=1, text_width=qwen3_vl.SMALL_QWEN3_VL.width, text_heads=1
)


def write_files(folder: Path, name: str = "krea2_turbo", file_type: str = "BF16") -> FamilyFiles:
    return FamilyFiles(
        write_network(folder / name, SMALL_KREA2, file_type),
        qwen3_vl.write_encoder(folder / "qwen3vl", qwen3_vl.SMALL_QWEN3_VL, file_type),
        write_network(folder / "wan_2.1_vae", wan_autoencoder.SMALL_WAN),
    )


def tokens_of(latent: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.pixel_unshuffle(latent, 2).flatten(1).T[None]


def places_of(latent: torch.Tensor, number: int) -> torch.Tensor:
    places = Krea2Pipeline.prepare_position_ids(0, *(n // 2 for n in latent.shape[1:]), "cpu")
    places[:, 0] = number
    return places


@contextmanager
def referring(model: Any, references: Sequence[torch.Tensor], preset: str) -> Iterator[None]:
    """Meanwhile the references' tokens follow the picture's in every pass."""
    count = sum(tokens_of(latent).shape[1] for latent in references)
    activate = torch.nn.GELU("tanh")
    clean = model.time_mod_proj(activate(model.time_embed(torch.zeros(1), torch.float32)))

    def append(_: Any, args: Any, inputs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        tokens = [inputs["hidden_states"], *map(tokens_of, references)]
        places = [inputs["position_ids"], *(places_of(x, k) for k, x in enumerate(references, 1))]
        longer = {"hidden_states": torch.cat(tokens, dim=1), "position_ids": torch.cat(places)}
        return args, inputs | longer

    def modulate_as_clean(_: Any, args: Any) -> Any:
        x, modulation, *rest = args
        rows = [modulation.expand(1, x.shape[1] - count, -1), clean.expand(1, count, -1)]
        return x, torch.cat(rows, dim=1), *rest

    hooks = [
        model.register_forward_pre_hook(append, with_kwargs=True),
        model.register_forward_hook(lambda _, __, out: (out[0][:, : out[0].shape[1] - count],)),
    ]
    if preset == "krea2_ostris_edit":
        hooks += [b.register_forward_pre_hook(modulate_as_clean) for b in model.transformer_blocks]
    yield
    for hook in hooks:
        hook.remove()


def velocity(
    file: NetworkFile,
    latent: np.ndarray,
    text: np.ndarray,
    sigma: float,
    references: Sequence[np.ndarray] = (),
    preset: str = PRESETS[0],
) -> np.ndarray:
    """`text` has each token's taps side by side."""
    x = torch.tensor(latent)
    with running(file) as model, referring(model, list(map(torch.tensor, references)), preset):
        tokens = model(
            hidden_states=tokens_of(x),
            encoder_hidden_states=torch.tensor(text).reshape(1, len(text), TAP_COUNT, -1),
            timestep=torch.tensor([sigma]),
            position_ids=torch.cat([torch.zeros(len(text), 3), places_of(x, 0)]),
        )[0]
    cells = tokens[0].T.reshape(-1, latent.shape[1] // 2, latent.shape[2] // 2)
    return torch.nn.functional.pixel_shuffle(cells, 2).numpy()


def pipeline(encoder: Any, model: Any = None, vae: Any = None, is_turbo: bool = True) -> Any:
    scheduler = FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True, max_image_seq_len=6400)
    words = qwen3_vl.tokenizer()
    built = Krea2Pipeline(scheduler, vae, encoder.model, words, model, is_distilled=is_turbo)
    # The small vocabulary needs more tokens for the template.
    built.prompt_template_encode_start_idx = len(words.encode(built.prompt_template_encode_prefix))
    built.set_progress_bar_config(disable=True)
    return built


def rounded(picture: Image.Image, scale: float, unit: int, resample: int) -> Image.Image:
    width, height = (max(int(side * scale / unit + 0.5), 1) * unit for side in picture.size)
    return picture.resize((width, height), resample)


def shown_to_encoder(picture: Image.Image, preset: str) -> Image.Image:
    if preset == "krea2_edit":
        return rounded(picture, 768 / max(picture.size), 32, Image.Resampling.BICUBIC)
    height, width = smart_resize(picture.height, picture.width, 32, 384**2, 1024**2)
    return picture.resize((width, height), Image.Resampling.BICUBIC)


def read(encoder: Any, prompt: str, pictures: Sequence[Image.Image], preset: str) -> torch.Tensor:
    """[1, tokens, taps, width]"""
    built = pipeline(encoder)
    if not pictures:
        states, is_text = built.get_text_hidden_states(prompt, len(prompt.encode()) + 16)
        return states[is_text][None]
    shown = [shown_to_encoder(picture, preset) for picture in pictures]
    labelled = "".join(f"Picture {k + 1}: {qwen3_vl.PICTURE}" for k in range(len(pictures)))
    text = labelled.join([built.prompt_template_encode_prefix, prompt])
    text += built.prompt_template_encode_suffix
    states = qwen3_vl.states(encoder, text, shown, built.text_encoder_select_layers)
    return states[None, built.prompt_template_encode_start_idx :]


def condition(
    encoder: NetworkFile,
    prompt: str,
    pictures: Sequence[Image.Image] = (),
    preset: str = PRESETS[0],
) -> np.ndarray:
    with running(encoder) as model:
        return read(model, prompt, pictures, preset)[0].flatten(1).numpy()


def latent_of(vae: Any, picture: Image.Image, area: int) -> torch.Tensor:
    scale = math.sqrt(min(area, 1024**2) / picture.width / picture.height)
    colours = torch.tensor(np.array(rounded(picture, scale, 16, Image.Resampling.LANCZOS)))
    latent = vae.encode(colours.permute(2, 0, 1)[None, :, None] / 127.5 - 1).latent_dist.mode()
    mean, deviation = wan_autoencoder.statistics(vae)
    return (latent[0, :, 0] - mean) / deviation


def draw(
    files: FamilyFiles,
    request: Request,
    pictures: Sequence[Image.Image] = (),
    preset: str = PRESETS[0],
    is_turbo: bool = True,
) -> np.ndarray:
    """[height, width, 3] bytes."""
    with running(files.diffusion) as model, running(files.encoder) as encoder:
        texts = {"prompt_embeds": request.prompt}
        if request.cfg != 1:
            texts["negative_prompt_embeds"] = request.negative
        inputs = {name: read(encoder, text, pictures, preset) for name, text in texts.items()}
        # The pipeline has one table of positions for both prompts, so the shorter is padded.
        length = max(states.shape[1] for states in inputs.values())
        for name, states in list(inputs.items()):
            inputs[name] = torch.nn.functional.pad(
                states, (0, 0, 0, 0, 0, length - states.shape[1])
            )
            inputs[f"{name}_mask"] = (torch.arange(length) < states.shape[1])[None]

        with running(files.vae) as vae:
            latents = [latent_of(vae, p, request.width * request.height) for p in pictures]
            with referring(model, latents, preset):
                image = pipeline(encoder, model, vae, is_turbo)(
                    width=request.width,
                    height=request.height,
                    num_inference_steps=request.steps,
                    guidance_scale=request.cfg - 1,
                    generator=torch.Generator().manual_seed(request.seed),
                    **inputs,
                ).images[0]
    return np.asarray(image)
