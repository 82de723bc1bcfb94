"""An optimiser loop that ends at a given time, replaying each step as a CUDA graph."""

import itertools
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

Batch = tuple[Tensor, ...]
Step = Callable[[Batch], Tensor]

WARM_UP_STEPS = 200
DECAY_SHARE = 0.7  # The rate falls to zero over this last share of the time.
STEPS_PER_WAIT = 16  # The host waits this often, so that its clock stays near the GPU's work.
SECONDS_PER_REPORT = 10


def _capture(step: Step, inputs: Batch) -> Step:
    stream = torch.cuda.Stream()
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):  # Libraries and the optimiser allocate on first use.
            step(inputs)
        with torch.cuda.graph(graph, stream=stream):
            loss = step(inputs)
    torch.cuda.synchronize()

    def replay(batch: Batch) -> Tensor:
        for fixed, fresh in zip(inputs, batch, strict=True):
            fixed.copy_(fresh)
        graph.replay()
        return loss

    return replay


def _optimizer(rates: dict[nn.Parameter, float], device: torch.device) -> torch.optim.AdamW:
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for parameter, rate in rates.items():
        groups.setdefault((rate, 0.02 if parameter.ndim > 1 else 0.0), []).append(parameter)
    # A captured step reads its rate from a tensor; a float would be frozen into the graph.
    return torch.optim.AdamW(
        [
            {
                "params": parameters,
                "lr": torch.zeros((), device=device),
                "peak_rate": rate,
                "weight_decay": decay,
            }
            for (rate, decay), parameters in groups.items()
        ],
        betas=(0.9, 0.98),
        fused=True,
        capturable=device.type == "cuda",
    )


def fit(
    name: str,
    rates: dict[nn.Parameter, float],
    draw_batch: Callable[[], Batch],
    loss_of: Callable[..., Tensor],
    deadline: float,
) -> None:
    """Trains each parameter at its peak rate until `deadline`, a time.monotonic() value.

    `loss_of` takes a batch's tensors. It must draw no random numbers and read nothing back.
    """
    device = next(iter(rates)).device
    on_gpu = device.type == "cuda"
    optimizer = _optimizer(rates, device)

    def eager_step(batch: Batch) -> Tensor:
        optimizer.zero_grad(set_to_none=True)
        with torch.autocast(device.type, torch.bfloat16, enabled=on_gpu, cache_enabled=False):
            loss = loss_of(*batch)
        loss.backward()
        nn.utils.clip_grad_norm_(list(rates), 1.0)
        optimizer.step()
        return loss.detach()

    step: Step = eager_step
    if on_gpu:
        try:
            step = _capture(eager_step, draw_batch())
        except RuntimeError as error:
            print(f"{name}: running eager steps, since capture failed: {error}", flush=True)

    start = reported = now = time.monotonic()
    duration = max(deadline - start, 1e-3)
    for count in itertools.count(1):
        left = max(deadline - now, 0) / duration
        share = min(count / WARM_UP_STEPS, left / DECAY_SHARE, 1)
        for group in optimizer.param_groups:
            group["lr"].fill_(share * group["peak_rate"])
        loss = step(draw_batch())
        if count % STEPS_PER_WAIT == 0 and not loss.isfinite().item():
            raise FloatingPointError(f"{name}: the loss is {loss.item()} at step {count}")
        now = time.monotonic()
        if now >= min(deadline, reported + SECONDS_PER_REPORT):
            print(f"{name}: {now - start:.0f} s, step {count}, loss {loss.item():.4f}", flush=True)
            reported = now
        if now >= deadline:
            return
