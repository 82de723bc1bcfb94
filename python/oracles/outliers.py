"""Weights that fit f16 and drive activations far past it, as trained models' do."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .network import F16_SMALLEST_NORMAL, Network, Weights, seeded_weights

F16_MAX = 65504.0


def planted_weights(network: Network) -> Weights:
    weights = {name: values.copy() for name, values in seeded_weights(network).items()}
    for name, values in weights.items():
        for pattern, gain in network.gains:
            if re.search(pattern, name):
                values *= gain
    network.plant(weights)
    for name, values in weights.items():
        sizes = np.abs(values[values != 0])
        assert np.all((sizes >= F16_SMALLEST_NORMAL) & (sizes <= F16_MAX)), name
    return weights


@contextmanager
def must_overflow_f16(network: Network, module: Any) -> Iterator[None]:
    """Asserts that the passes run inside take every witness to five times f16's limit."""
    peaks = dict.fromkeys(network.witnesses, 0.0)

    def watcher(pattern: str) -> Any:
        def watch(_: Any, inputs: Any) -> None:
            peaks[pattern] = max(peaks[pattern], float(inputs[0].abs().max()))

        return watch

    hooks = [
        part.register_forward_pre_hook(watcher(pattern))
        for name, part in module.named_modules()
        for pattern in peaks
        if re.search(pattern + "$", name)
    ]
    yield
    for hook in hooks:
        hook.remove()
    assert min(peaks.values()) > 5 * F16_MAX, peaks
