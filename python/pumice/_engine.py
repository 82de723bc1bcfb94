"""Devices, and the engine whose models share their memory."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypedDict

from ._handles import Handle
from ._native import Call, PathName, ffi, lib, text

_MOST_ENTRIES = 256


@dataclass(frozen=True)
class Device:
    name: str
    description: str
    kind: str
    tier: str
    memory: int
    is_default: bool


@dataclass(frozen=True)
class Holding:
    """What one network holds on one device."""

    path: str
    role: str
    device: str
    bytes: int
    is_ready: bool


class DeviceOptions(TypedDict, total=False):
    """The fields of pumice_device_options. `cache_folder=None` keeps no kernels."""

    backend: str | None
    tier: str | None
    mask: str | None
    precision: Literal["auto", "exact", "fast"] | None
    cache_folder: PathName | None
    threads: int | None
    params_backend: str | None
    max_vram: str | None
    never_steps_down: bool | None


def _listed(kind: Any, type_name: str, fill: Callable[[Any, int], int]) -> list[Any]:
    def copied(entry: Any) -> Any:
        values = (getattr(entry, name) for name in kind.__annotations__)
        return kind(*(text(value) if isinstance(value, ffi.CData) else value for value in values))

    entries = ffi.new(f"{type_name}[]", _MOST_ENTRIES)
    return [copied(entries[i]) for i in range(fill(entries, _MOST_ENTRIES))]


def devices() -> list[Device]:
    return _listed(Device, "pumice_device_info", lib.pumice_list_devices)


class Engine(Handle):
    """Its models stay loaded between calls, and give way to each other when memory is short."""

    def __init__(self) -> None:
        super().__init__(lambda _: Call().run(lib.pumice_engine_create), lib.pumice_engine_free)

    def holdings(self) -> list[Holding]:
        """The one that was used last comes first."""
        with self._using() as engine:
            return _listed(
                Holding, "pumice_holding", lambda *room: lib.pumice_engine_holdings(engine, *room)
            )

    def unload(self) -> None:
        """Frees the devices' memory. Models load again when they are next used."""
        with self._using() as engine:
            lib.pumice_engine_unload(engine)


def fill_options(call: Call, struct: Any, engine: Any, options: dict[str, Any]) -> None:
    """Fills a model's options, and the device options inside them."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    options = {"cache_folder": cache / "pumice" / "kernels"} | options  # as the program has it
    of_devices = {name: options.pop(name, None) for name in DeviceOptions.__annotations__}
    call.fill(struct.devices, of_devices | {"engine": engine})
    call.fill(struct, options)
