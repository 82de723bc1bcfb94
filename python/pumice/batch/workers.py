"""Keeps an engine in each seat busy. Pictures come back here to be written, so each is written
once, and the nodes need no shared folder."""

import logging
import os
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ray
from PIL import Image
from ray.exceptions import RayError, RayTaskError

import pumice

from .cluster import Seat, on_node
from .folder import Job

MOST_ATTEMPTS = 3

log = logging.getLogger(__package__)


class Worker:
    def open(self, options: dict[str, Any]) -> int:
        """Returns the id of its process."""
        options = dict(options, engine=pumice.Engine())
        if options.get("checkpoint") == "sample":
            del options["checkpoint"]
            self._model = pumice.ImageModel.sample(**options)
        else:
            self._model = pumice.ImageModel(**options)
        return os.getpid()

    def draw(self, prompt: str, options: dict[str, Any]) -> Image.Image:
        return self._model.draw(prompt, **options)


@dataclass(frozen=True)
class _Task:
    seat: Seat
    worker: Any
    job: Job | None  # None while the model opens
    attempt: int = 1  # at opening


def _cause(problem: RayError) -> str:
    cause = problem.cause if isinstance(problem, RayTaskError) else problem
    return str(cause).strip().partition("\n")[0]


class Pool:
    def __init__(self, seats: list[Seat], model: dict[str, Any], jobs: list[Job]) -> None:
        self._model = model
        self._waiting = deque(jobs)
        self._running: dict[Any, _Task] = {}
        self._idle: list[_Task] = []
        self._deaths: Counter[int] = Counter()
        for seat in seats:
            self._start(seat)

    def results(self) -> Iterator[tuple[Job, Image.Image | str]]:
        """Each job's picture, or why it has none. It ends early if no engine is left."""
        while self._waiting or any(task.job for task in self._running.values()):
            if not self._running:
                return
            (ready,), _ = ray.wait(list(self._running))
            task = self._running.pop(ready)
            outcome = None
            if task.job:
                outcome = self._drawn(task, ready)
            else:
                self._opened(task, ready)
            while self._idle and self._waiting:
                free, job = self._idle.pop(), self._waiting.popleft()
                drawing = free.worker.draw.remote(job.row.prompt, job.options)
                self._running[drawing] = _Task(free.seat, free.worker, job)
            if task.job and outcome is not None:
                yield task.job, outcome

    def _start(self, seat: Seat, attempt: int = 1) -> None:
        worker: Any = ray.remote(Worker).options(**on_node(seat.node, seat.ray_gpus)).remote()
        opening = worker.open.remote(self._model | {"backend": seat.backend})
        self._running[opening] = _Task(seat, worker, None, attempt)

    def _opened(self, task: _Task, ready: Any) -> None:
        try:
            log.info("%s is ready, as process %d", task.seat, ray.get(ready))
            self._idle.append(task)
        except RayError as problem:
            if isinstance(problem, RayTaskError) or task.attempt == MOST_ATTEMPTS:
                log.error("%s is left out: %s", task.seat, _cause(problem))
            else:
                self._start(task.seat, task.attempt + 1)

    def _drawn(self, task: _Task, ready: Any) -> Image.Image | str | None:
        """None if the job is to be tried again."""
        assert task.job
        try:
            outcome: Image.Image | str = ray.get(ready)
        except RayTaskError as problem:
            outcome = _cause(problem)
        except RayError:
            number = task.job.row.number
            log.warning("%s died on row %d, and is started again", task.seat, number)
            ray.kill(task.worker)  # it may only be out of reach, and still hold its GPU
            self._start(task.seat)
            self._deaths[number] += 1
            if self._deaths[number] == MOST_ATTEMPTS:
                return f"{MOST_ATTEMPTS} workers died while drawing it"
            self._waiting.appendleft(task.job)
            return None
        self._idle.append(task)
        return outcome
