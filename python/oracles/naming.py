"""The names under which files are published, derived from those of diffusers and transformers."""

import re
from dataclasses import dataclass

import numpy as np

from .containers import Shape
from .network import Network, Weights, shapes


@dataclass(frozen=True)
class Entry:
    """One tensor of a file."""

    shape: Shape
    parts: list[str]  # the reference's tensors that it stacks
    swaps_halves: bool
    is_transposed: bool


def place_in_stack(part: str) -> int:
    """Queries, keys and values, then the rest in the module's order."""
    found = re.findall(r"[_.]([qkv])[._]", part)
    return "qkv".index(found[0]) if found else 3


def entries(network: Network, naming: str) -> dict[str, Entry]:
    groups: dict[str, list[str]] = {}
    for part in shapes(network):
        name = part
        for pattern, replacement in network.namings[naming]:
            name = re.sub(pattern, replacement, name)
        groups.setdefault(name, []).append(part)

    found = {}
    for name, parts in groups.items():
        parts.sort(key=place_in_stack)
        shape = shapes(network)[parts[0]]
        if len(parts) > 1:
            shape = (sum(shapes(network)[part][0] for part in parts), *shape[1:])
        is_transposed = network.is_transposed(name)
        shape = network.stored_shape(name, shape[::-1] if is_transposed else shape)
        found[name] = Entry(shape, parts, network.swaps_halves(name), is_transposed)
    return found


def swapped(values: np.ndarray, entry: Entry) -> np.ndarray:
    return np.roll(values, len(values) // 2, axis=0) if entry.swaps_halves else values


def renamed(network: Network, naming: str, weights: Weights) -> Weights:
    stored = {}
    for name, entry in entries(network, naming).items():
        parts = [weights[part].T if entry.is_transposed else weights[part] for part in entry.parts]
        values = np.concatenate([part.ravel() for part in parts])
        stored[name] = swapped(values.reshape(entry.shape), entry)
    return stored


def restored(network: Network, naming: str, stored: Weights) -> Weights:
    """The inverse of `renamed`."""
    weights = {}
    for name, entry in entries(network, naming).items():
        values = swapped(stored[name].T if entry.is_transposed else stored[name], entry).ravel()
        for part in entry.parts:
            shape = shapes(network)[part]
            piece, values = np.split(values, [int(np.prod(shape))])
            weights[part] = piece.reshape(shape)
    return weights
