"""Seeded LoRAs and their kin as trainers name them, and the weights that merging them gives."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from .containers import write_safetensors
from .files import NetworkFile
from .naming import Entry, entries, swapped
from .network import Network, Weights, normal, seeded_weights, shapes
from .storage import store

RANK, ALPHA = 6, 3.0
SIZE = 0.25  # of a change, beside its weight


@dataclass(frozen=True)
class Style:
    """How a trainer spells a module and its two matrices."""

    naming: str
    prefix: str
    separator: str = "."
    up: str = "lora_up.weight"
    down: str = "lora_down.weight"

    def key(self, name: str) -> str:
        return self.prefix + name.removesuffix(".weight").replace(".", self.separator)


COMFY = Style("native", "diffusion_model.")
KOHYA = Style("native", "lora_unet_", "_")
PEFT = Style("diffusers", "transformer.", up="lora_B.weight", down="lora_A.weight")
LYCORIS = Style("diffusers", "lycoris_", "_")
ONE_TRAINER = Style("diffusers", "lora_transformer_", "_")
STYLES = {"comfy": COMFY, "kohya": KOHYA, "peft": PEFT, "lycoris": LYCORIS, "one": ONE_TRAINER}


@dataclass(frozen=True)
class Site:
    """One matrix of a naming, which may stack several of the reference's."""

    network: Network
    entry: Entry
    label: str  # the same for all namings of a matrix, so that they get the same change

    @property
    def weight(self) -> np.ndarray:
        parts = [seeded_weights(self.network)[part] for part in self.entry.parts]
        return swapped(np.concatenate([part.reshape(len(part), -1) for part in parts]), self.entry)

    def inputs(self, name: str, rows: int) -> np.ndarray:
        return halves(normal(f"{self.label} {name}", (rows, *self.entry.shape[1:])))

    def outputs(self, name: str, gain: float, is_relative: bool = True) -> np.ndarray:
        weights = seeded_weights(self.network)
        parts = [
            normal(f"{self.label} {name} {part}", (len(weights[part]), RANK))
            * (gain * float(weights[part].std()) if is_relative else gain)
            for part in self.entry.parts
        ]
        return swapped(halves(np.concatenate(parts)), self.entry)


def halves(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float16).astype(np.float32)


def flat(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), -1)


# Each kind gives a module's tensors, and the change that they stand for.
Made = tuple[Weights, np.ndarray]
UNIT = RANK / ALPHA / math.sqrt(RANK)


def lora(site: Site, style: Style) -> Made:
    up, down = site.outputs("up", SIZE * UNIT), site.inputs("down", RANK)
    pointwise = up.reshape(*up.shape, *[1] * (down.ndim - 2))
    tensors = {style.up: pointwise, style.down: down, "alpha": np.array(ALPHA, np.float32)}
    return tensors, up @ flat(down) * (ALPHA / RANK)


def loha(site: Site, style: Style) -> Made:
    a, b = site.outputs("a", SIZE * UNIT), flat(site.inputs("b", RANK))
    c, d = site.outputs("c", RANK**-0.5, is_relative=False), flat(site.inputs("d", RANK))
    tensors = {"hada_w1_a": a, "hada_w1_b": b, "hada_w2_a": c, "hada_w2_b": d}
    return tensors | {"alpha": np.array(ALPHA, np.float32)}, (a @ b) * (c @ d) * (ALPHA / RANK)


def lokr(site: Site, style: Style) -> Made:
    rows, cols = site.weight.shape
    outer = (math.gcd(rows, 4), math.gcd(site.entry.shape[1], 8))
    w1 = halves(normal(f"{site.label} w1", outer, 0, SIZE * UNIT * float(site.weight.std())))
    a = halves(normal(f"{site.label} a", (rows // outer[0], RANK)))
    b = halves(normal(f"{site.label} b", (RANK, cols // outer[1])))
    tensors = {"lokr_w1": w1, "lokr_w2_a": a, "lokr_w2_b": b, "alpha": np.array(ALPHA, np.float32)}
    return tensors, np.kron(w1, a @ b) * (ALPHA / RANK)


def diff(site: Site, style: Style) -> Made:
    change = halves(lora(site, style)[1])
    return {"diff": change.reshape(site.entry.shape)}, change


def dora(site: Site, style: Style) -> Made:
    """For a model that holds the seeded weights."""
    tensors, change = lora(site, style)
    own, changed = site.weight, site.weight + change
    stretch = normal(f"{site.label} length", (len(own), 1), 1, SIZE / 2)
    lengths = halves(np.linalg.norm(own, axis=1, keepdims=True) * stretch)
    whole = changed * lengths / np.linalg.norm(changed, axis=1, keepdims=True)
    return tensors | {"dora_scale": lengths}, whole - own


KINDS: dict[str, Callable[[Site, Style], Made]] = {
    kind.__name__: kind for kind in (lora, loha, lokr, diff, dora)
}


@dataclass(frozen=True)
class Adapter:
    tensors: Weights
    changes: Weights  # under the reference's names

    def write(self, path: Path, others: Sequence["Adapter"] = ()) -> Path:
        tensors = {name: t for adapter in (self, *others) for name, t in adapter.tensors.items()}
        return write_safetensors(path, store(tensors, "F16").tensors)


def seeded_adapter(
    network: Network, kind: str = "lora", style: Style = COMFY, seed: str = "", modules: str = ""
) -> Adapter:
    """Changes every matrix and filter that has a weight of which `modules` finds the name."""
    labels = {part: e.parts[0] for e in entries(network, "native").values() for part in e.parts}
    tensors: Weights = {}
    changes: Weights = {}
    for name, entry in entries(network, style.naming).items():
        is_matrix = name.endswith(".weight") and len(entry.shape) > 1 and not entry.is_transposed
        if not is_matrix or not any(re.search(modules, part) for part in entry.parts):
            continue
        site = Site(network, entry, f"{seed} {labels[entry.parts[0]]}")
        made, change = KINDS[kind](site, style)
        tensors |= {f"{style.key(name)}.{leaf}": values for leaf, values in made.items()}
        rest = swapped(change, entry)
        for part in entry.parts:
            piece, rest = np.split(rest, [shapes(network)[part][0]])
            changes[part] = piece.reshape(shapes(network)[part])
    return Adapter(tensors, changes)


def merged(file: NetworkFile, *adapters: tuple[Adapter, float]) -> NetworkFile:
    """The reference's view of a file, with each adapter added at its strength, in f32."""
    weights = dict(file.weights)
    for adapter, strength in adapters:
        for name, change in adapter.changes.items():
            weights[name] = (weights[name] + strength * change).astype(np.float32)
    return replace(file, weights=weights)
