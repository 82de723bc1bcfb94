"""Lifetimes. An engine, its models and their conversations are a family, which the library wants
used by one thread at a time, and freed children first."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from ._native import Error


class _Family:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.is_busy = False
        self.dropped: deque[_Node] = deque()

    def free_dropped(self) -> None:
        """The collector runs anywhere, even inside a callback. A call in progress sweeps later."""
        if not self.lock.acquire(blocking=False):
            return
        try:
            while self.dropped and not self.is_busy:
                with self.turn():
                    self.dropped.popleft().free()
        finally:
            self.lock.release()

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self.lock:
            if self.is_busy:
                raise Error("a callback may not use or close its own model or engine")
            try:
                self.is_busy = True
                yield
            finally:
                self.is_busy = False


class _Node:
    def __init__(self, pointer: Any, release: Callable[[Any], None], family: _Family) -> None:
        self.pointer = pointer
        self.release = release
        self.family = family
        self.children: set[_Node] = set()
        self.siblings: set[_Node] = set()

    def free(self) -> None:
        while self.children:
            self.children.pop().free()
        self.siblings.discard(self)
        pointer, self.pointer = self.pointer, None
        if pointer is not None:
            self.release(pointer)

    def drop(self) -> None:
        self.family.dropped.append(self)
        self.family.free_dropped()


class Handle:
    """An object of the library. It is freed by `close`, by `with`, or when nothing refers to it."""

    def __init__(
        self,
        create: Callable[[Any], Any],
        release: Callable[[Any], None],
        parent: "Handle | None" = None,
    ) -> None:
        """`create` is given the parent's pointer."""
        self._parent = parent  # which so outlives this object
        self._node: _Node
        if parent:
            with parent._using() as pointer:
                self._node = _Node(create(pointer), release, parent._node.family)
                self._node.siblings = parent._node.children
                self._node.siblings.add(self._node)
        else:
            self._node = _Node(create(None), release, _Family())
        weakref.finalize(self, self._node.drop)

    @contextmanager
    def _using(self) -> Iterator[Any]:
        try:
            with self._node.family.turn():
                if self._node.pointer is None:
                    raise Error(f"this {type(self).__name__} is closed")
                yield self._node.pointer
        finally:
            self._node.family.free_dropped()

    def close(self) -> None:
        """Also closes what was opened on it. It waits for a call in another thread."""
        with self._node.family.turn():
            self._node.free()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError(f"a {type(self).__name__} cannot be copied or sent to another process")
