"""Joins or starts Ray, and finds where engines can run."""

import logging
import os
from dataclasses import dataclass
from typing import Any
from unittest import mock

import pumice

_LOCAL_ENVIRONMENT = {
    # Despite its name, on Linux too this keeps every port on loopback. It also keeps Ray from
    # finding its own address by way of 8.8.8.8.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray would kill a worker when the machine's memory is nearly full, which pumice plans for.
    "RAY_memory_monitor_refresh_ms": "0",
}
_OBJECT_STORE_BYTES = 256 << 20  # it carries only the pictures in flight


@dataclass(frozen=True)
class Seat:
    """The place of one engine."""

    node: str
    host: str
    backend: str
    ray_gpus: int

    def __str__(self) -> str:
        return f"{self.backend} on {self.host}"


def connect(address: str | None) -> None:
    """Ray reads its environment as it is imported, so this must be the first to import it."""
    if not address:
        os.environ.update(_LOCAL_ENVIRONMENT)
    import ray
    from ray._private.node import Node

    if address:
        ray.init(address, logging_level=logging.ERROR)
        return
    # Even with the dashboard and statistics off, the API server asks the clouds' metadata
    # addresses where it is, and no setting stops that. So it is not started. TPUs ask there too.
    with mock.patch.object(Node, "start_api_server"):
        ray.init(
            "local",
            num_cpus=0,  # or a worker is started for each core
            resources={"TPU": 0},
            object_store_memory=_OBJECT_STORE_BYTES,
            include_dashboard=False,
            logging_level=logging.ERROR,
        )


def on_node(node: str, ray_gpus: int) -> dict[str, Any]:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    strategy = NodeAffinitySchedulingStrategy(node, soft=False)
    return {"num_cpus": 0, "num_gpus": ray_gpus, "scheduling_strategy": strategy}


def backends_of(devices: list[pumice.Device], ray_gpus: int) -> list[str]:
    """One for each device of the best kind. Under CUDA, Ray shows a worker only its own GPU."""
    best = next(device for device in devices if device.is_default)
    family = best.name.rstrip("0123456789")
    if family == "cuda" and ray_gpus:
        return ["cuda0"] * ray_gpus
    return [
        each.name for each in devices if each.name.startswith(family) and each.kind == best.kind
    ]


def find_seats(backends: list[str] | None, is_local: bool) -> list[Seat]:
    """`backends` are each node's. Without them, the CPUs work only if no node has a GPU."""
    import ray

    nodes = [node for node in ray.nodes() if node["Alive"]]
    counts = [int(node["Resources"].get("GPU", 0)) for node in nodes]
    if backends:
        chosen = [backends] * len(nodes)
    elif is_local:
        chosen = [backends_of(pumice.devices(), counts[0])]
    else:
        survey = ray.remote(pumice.devices)
        answers = [
            survey.options(**on_node(node["NodeID"], min(count, 1))).remote()
            for node, count in zip(nodes, counts, strict=True)
        ]
        try:
            chosen = list(map(backends_of, ray.get(answers), counts))
        except ray.exceptions.RayError as problem:
            raise pumice.Error(f"a node cannot run pumice: {problem}") from None
    seats = [
        Seat(node["NodeID"], node["NodeManagerAddress"], name, int(name != "cpu" and i < count))
        for node, count, names in zip(nodes, counts, chosen, strict=True)
        for i, name in enumerate(names)
    ]
    on_gpus = [seat for seat in seats if seat.backend != "cpu"]
    return seats if backends or not on_gpus else on_gpus
