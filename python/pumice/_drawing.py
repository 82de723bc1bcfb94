"""Image models."""

import math
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, TypedDict, Unpack

from PIL import Image

from ._engine import DeviceOptions, Engine, fill_options
from ._handles import Handle
from ._native import FOLDER, Call, PathName, check_names, enum_word, lib, text
from ._pictures import Picture, to_native, to_pillow

_MOST_PIXELS_FROM_REFERENCE = 2048 * 2048


class ImageOptions(DeviceOptions, total=False):
    """The fields of pumice_model_options."""

    diffusion_model: PathName | None
    text_encoder: PathName | None
    vae: PathName | None
    tokenizer: PathName | None
    clip_l: PathName | None
    clip_g: PathName | None
    t5: PathName | None
    vision: PathName | None
    type: str | None
    type_rules: str | None


@dataclass(frozen=True)
class Progress:
    stage: Literal["encoding", "encoding_pictures", "sampling", "decoding"]
    picture: int
    done: int
    total: int
    seconds: float  # that the last step took


class Hires(TypedDict, total=False):
    """The fields of pumice_hires."""

    scale: float
    width: int
    height: int
    steps: int
    strength: float
    upscaler: str


class DrawOptions(TypedDict, total=False):
    """The fields of pumice_image_request. What is left out or None is the model's own."""

    negative_prompt: str | None
    literal_prompt: bool | None
    width: int | None
    height: int | None
    steps: int | None
    cfg_scale: float | None
    guidance: float | None
    seed: int | None
    sampler: str | None
    scheduler: str | None
    rng: str | None
    sampler_rng: str | None
    sigmas: Sequence[float] | None
    flow_shift: float | None
    eta: float | None
    clip_skip: int | None
    prediction: str | None
    decode_pixels: int | None
    loras: Mapping[Any, float] | None  # a strength for each path

    references: Sequence[Picture] | None
    keeps_reference_size: bool | None
    reference_preset: str | None
    numbers_references: bool | None
    image_cfg_scale: float | None
    start: Picture | None
    mask: Picture | None
    strength: float | None
    hires: Hires | None

    progress: Callable[[Progress], object] | None
    preview: Callable[[Image.Image, int], object] | None
    preview_interval: int | None
    cancel: threading.Event | None


class ImageModel(Handle):
    """Weights load when they are first needed. Without an engine, they unload after each stage."""

    def __init__(
        self,
        checkpoint: PathName | None = None,
        *,
        engine: Engine | None = None,
        **options: Unpack[ImageOptions],
    ) -> None:
        check_names(options, ImageOptions)

        def create(engine_pointer: Any) -> Any:
            call = Call()
            files = call.new("pumice_model_options *")
            fill_options(call, files, engine_pointer, {**options, "checkpoint": checkpoint})
            return call.run(lib.pumice_image_model_open, files, free=lib.pumice_image_model_close)

        super().__init__(create, lib.pumice_image_model_close, engine)
        self._side: int = lib.pumice_image_defaults().width

    @classmethod
    def sample(cls, *, engine: Engine | None = None, **options: Unpack[DeviceOptions]) -> Self:
        """The small model that comes with pumice. It draws emoji by their names, at 128x128."""
        model = cls(
            diffusion_model=FOLDER / "sample" / "diffusion.gguf",
            text_encoder=FOLDER / "sample" / "encoder.safetensors",
            vae=FOLDER / "sample" / "vae.safetensors",
            engine=engine,
            **options,
        )
        model._side = 128
        return model

    def draw(self, prompt: str, **options: Unpack[DrawOptions]) -> Image.Image:
        """The image's `info` has its "seed", and its settings as "parameters"."""
        return self.draw_batch(prompt, 1, **options)[0]

    def draw_batch(
        self, prompt: str, count: int, **options: Unpack[DrawOptions]
    ) -> list[Image.Image]:
        """Picture i has the seed `seed + i`."""
        check_names(options, DrawOptions)
        fields: dict[str, Any] = {**options, "prompt": prompt, "batch_count": count}

        def free(pictures: Any) -> None:
            lib.pumice_pictures_free(pictures, count)

        with Call(fields.pop("cancel", None)) as call, self._using() as model:
            request = call.new("pumice_image_request *", lib.pumice_image_defaults())
            _take_pictures(call, request, fields)
            fields |= _size(request, fields.get("width"), fields.get("height"), self._side)
            _take_lists(call, request, fields)
            _take_callbacks(call, request, fields)
            call.fill(request, fields)
            call.run(lib.pumice_image_resolve, model, request)
            pictures = call.run(lib.pumice_draw, model, request, free=free)
            try:
                return [_labelled(pictures[i], request) for i in range(count)]
            finally:
                free(pictures)


def _take_pictures(call: Call, request: Any, fields: dict[str, Any]) -> None:
    given = fields.pop("references", None) or []
    if isinstance(given, str | os.PathLike | Image.Image):
        raise TypeError("references must be a list of pictures")
    references = [call.keep(to_native(picture)) for picture in given]
    request.references = call.new("pumice_picture[]", [picture[0] for picture in references])
    request.reference_count = len(references)
    for name in ("start", "mask"):
        if (picture := fields.pop(name, None)) is not None:
            setattr(request, name, call.keep(to_native(picture)))


def _size(request: Any, width: int | None, height: int | None, side: int) -> dict[str, int]:
    """As on the command line, a side that is not given follows the input picture."""
    if not request.start and not request.reference_count:
        return {"width": width or side, "height": height or side}
    model = request.start or request.references
    scale = width / model.width if width else height / model.height if height else 1
    if not (width or height or request.start):
        scale = min(math.sqrt(_MOST_PIXELS_FROM_REFERENCE / (model.width * model.height)), 1)
    return {
        "width": width or max(int(model.width * scale + 0.5), 1),
        "height": height or max(int(model.height * scale + 0.5), 1),
    }


def _take_lists(call: Call, request: Any, fields: dict[str, Any]) -> None:
    if (sigmas := fields.pop("sigmas", None)) is not None:
        request.sigmas, request.sigma_count = call.new("float[]", list(sigmas)), len(sigmas)
    loras = fields.pop("loras", None) or {}
    rows = [(call.string(path, "a LoRA's path"), strength) for path, strength in loras.items()]
    request.loras, request.lora_count = call.new("pumice_lora[]", rows), len(rows)
    if (hires := fields.pop("hires", None)) is not None:
        check_names(hires, Hires)
        call.fill(request.hires, {**hires, "is_on": True})


def _take_callbacks(call: Call, request: Any, fields: dict[str, Any]) -> None:
    progress, preview = fields.pop("progress", None), fields.pop("preview", None)

    def report(now: Any, context: Any) -> bool:
        if progress:
            stage = enum_word("pumice_stage", now.stage)
            progress(Progress(stage, now.picture, now.done, now.total, now.seconds))
        return not call.should_stop()

    def show(picture: Any, step: int, context: Any) -> None:
        preview(to_pillow(picture), step)

    request.should_stop = call.stop_function()
    request.progress = call.callback("pumice_progress_function", report, False)
    if preview:
        request.preview = call.callback("pumice_preview_function", show)


def _labelled(picture: Any, request: Any) -> Image.Image:
    """The settings are in A1111's form, with the values that were used."""
    sampler = " ".join(text(name) for name in (request.sampler, request.scheduler) if name)
    lines = [text(request.prompt) if request.prompt else ""]
    if request.negative_prompt and text(request.negative_prompt):
        lines.append(f"Negative prompt: {text(request.negative_prompt)}")
    guidance = "" if math.isnan(request.guidance) else f"Guidance: {request.guidance:g}, "
    lines.append(
        f"Steps: {request.steps}, CFG scale: {request.cfg_scale:g}, {guidance}"
        f"Seed: {picture.seed}, Size: {request.width}x{request.height}, "
        f"RNG: {text(request.rng)}, Sampler: {sampler}, Version: pumice"
    )
    image = to_pillow(picture)
    image.info.update(seed=picture.seed, parameters="\n".join(lines))
    return image
