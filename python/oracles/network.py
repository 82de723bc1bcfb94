"""What every reference network has: a module, names in files, and seeded weights."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, ClassVar

import numpy as np
import torch

from .blocks import generator
from .containers import Shape

Weights = dict[str, np.ndarray]  # f32, under the names of diffusers and transformers

# Substitutions, applied in order. Tensors that end with one name are stacked, queries first.
Rules = Sequence[tuple[str, str]]

HEAD_SIZE = 128
F16_SMALLEST_NORMAL = 2.0**-14
HUGE = 2.0**17


class Network(ABC):
    """A subclass is a frozen dataclass of sizes, whose defaults are the published ones."""

    kind: ClassVar[str]
    # "native" is what the models' authors and ComfyUI publish.
    namings: ClassVar[Mapping[str, Rules]] = {"native": [], "diffusers": []}
    gguf_naming: ClassVar[str] = "native"
    distributions: ClassVar[Sequence[tuple[str, float, float]]] = ()
    # Outliers: factors for whole tensors, and the modules whose input must then pass f16's limit.
    gains: ClassVar[Sequence[tuple[str, float]]] = ()
    witnesses: ClassVar[Sequence[str]] = ()

    @abstractmethod
    def module(self) -> Any: ...

    def is_stored(self, name: str) -> bool:
        return True

    def plant(self, weights: Weights) -> None:
        """Plants the outliers that `gains` cannot."""
        return

    def gguf_metadata(self) -> dict[str, Any]:
        return {}

    # These are given a tensor's name in the file.

    def stored_shape(self, name: str, shape: Shape) -> Shape:
        return shape

    def swaps_halves(self, name: str) -> bool:
        return False

    def is_transposed(self, name: str) -> bool:
        return False


@cache
def shapes(network: Network) -> dict[str, Shape]:
    with torch.device("meta"):
        found = {name: tuple(t.shape) for name, t in network.module().state_dict().items()}
    return {name: shape for name, shape in found.items() if network.is_stored(name)}


# After a network's own, the first pattern that matches gives a tensor's mean and deviation. A
# matrix's deviation is divided by the root of its inputs, so that it is a gain.
DISTRIBUTIONS = [
    (r"running_var", 3.0, 0.5),
    (r"running_mean", 0.0, 0.3),
    (r"num_batches_tracked", 0.0, 0.0),
    (r"pad_token", 0.0, 16.0),
    (r"\.bias$", 0.0, 0.1),
    # Scores then have a deviation of about 2, so that a query picks a few keys.
    (r"(norm_(added_)?[qk]|[qk]_norm)\.weight", 1.4, 0.2),
    (r"attentions\.0\.to_[qk]\.weight", 0.0, 1.4),
    (r"norm(_out|\d)?\.weight|cap_embedder\.0", 1.0, 0.2),
    # An offset, as in trained models: prompt weights divide by the mean of the states.
    (r"embed_tokens", 0.3, 8.0),
    (r"decoder\.conv_out", 0.0, 0.55),
    (r"down_proj", 0.0, 0.4),
    # Klein hears of the prompt mostly through attention to its padding.
    (r"\.attn\.to_out", 0.0, 2.5),
    (r"modulation|norm_out\.linear", 0.0, 0.8),
    (r"timestep_embedder", 0.0, 1.6),
    (r"", 0.0, 1.0),
]


def distribution(network: Network, name: str, shape: Shape) -> tuple[float, float]:
    rows = [*network.distributions, *DISTRIBUTIONS]
    mean, deviation = next(row[1:] for row in rows if re.search(row[0], name))
    return mean, deviation / math.sqrt(math.prod(shape[1:]))


def normal(label: str, shape: Shape, mean: float = 0.0, deviation: float = 1.0) -> np.ndarray:
    values = mean + deviation * np.clip(generator(label).standard_normal(shape), -3, 3)
    return np.where(np.abs(values) < F16_SMALLEST_NORMAL, 0, values).astype(np.float32)


@cache
def seeded_weights(network: Network) -> Weights:
    """Shared between callers, who must not change them."""
    return {
        n: normal(n, shape, *distribution(network, n, shape))
        for n, shape in shapes(network).items()
    }


def loaded(network: Network, weights: Weights) -> Any:
    """The f32 module that holds `weights`."""
    assert {name: values.shape for name, values in weights.items()} == shapes(network)
    module = network.module()
    module.load_state_dict({name: torch.tensor(v) for name, v in weights.items()}, strict=False)
    return module.eval().requires_grad_(False)
