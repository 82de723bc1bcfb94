"""The C library, and one call into it. Every layout is read from the header that came with it."""

import logging
import os
import re
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import cffi

PathName = str | os.PathLike[str]

FOLDER = Path(os.environ.get("PUMICE_NATIVE") or Path(__file__).with_name("native"))
_HEADER = (FOLDER / "pumice.h").read_text(encoding="utf-8")
VERSION: str = re.findall(r'#define PUMICE_VERSION "(.*)"', _HEADER)[0]

ffi: Any = cffi.FFI()
ffi.cdef(re.sub(r"(?ms)^#ifdef __cplusplus$.*?^#endif$|^#.*?$", "", _HEADER))
lib: Any = ffi.dlopen(str(FOLDER / "libpumice.so"))


class Error(Exception):
    """The library's message, which names the cause."""


class OutOfMemory(Error, MemoryError):
    """No plan fits the memory that is free."""


class Cancelled(Error):
    """The call's `cancel` event was set."""


_ERRORS = {lib.PUMICE_OUT_OF_MEMORY: OutOfMemory, lib.PUMICE_CANCELLED: Cancelled}


def text(pointer: Any) -> str:
    return ffi.string(pointer).decode(errors="replace")


def enum_word(type_name: str, value: int, prefix: str = "PUMICE_") -> Any:
    return ffi.typeof(type_name).elements[value].removeprefix(prefix).lower()


def check_names(options: Mapping[str, Any], known: Any) -> None:
    """`known` is a TypedDict, which by itself binds only type checkers."""
    if unknown := sorted(options.keys() - known.__annotations__):
        names = ", ".join(sorted(known.__annotations__))
        raise TypeError(f"there is no option {unknown[0]!r}; there are {names}")


class _Running(threading.local):
    call: "Call | None" = None


_running = _Running()


def _keep_exception(kind: Any, exception: BaseException, traceback: Any) -> None:
    """An exception cannot pass through C, so it stops the call and is raised after it."""
    if _running.call and not _running.call.exception:
        _running.call.exception = exception


class Call:
    """Keeps alive what a call's structs point to, and turns its failure into an exception."""

    def __init__(self, cancel: threading.Event | None = None) -> None:
        self.exception: BaseException | None = None
        self._cancel = cancel
        self._kept: list[Any] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Callbacks refer to the call, so without this its pictures wait for the collector."""
        self._kept.clear()

    def keep(self, value: Any) -> Any:
        self._kept.append(value)
        return value

    def new(self, type_name: str, initial: Any = None) -> Any:
        return self.keep(ffi.new(type_name, initial))

    def string(self, value: PathName, name: str) -> Any:
        if not isinstance(value, str | os.PathLike):
            raise TypeError(f"{name} must be text, not {type(value).__name__}")
        encoded = os.fspath(value).encode(errors="surrogateescape")
        if b"\0" in encoded:
            raise ValueError(f"{name} has a NUL character")
        return self.new("char[]", encoded)

    def fill(self, struct: Any, values: Mapping[str, Any]) -> None:
        """Sets fields by their names in the header. None leaves one as it is."""
        for name, value in values.items():
            if value is None:
                continue
            field = getattr(struct, name)
            if isinstance(field, ffi.CData) and ffi.typeof(field) is ffi.typeof("char *"):
                value = self.string(value, name)
            try:
                setattr(struct, name, value)
            except (TypeError, OverflowError) as problem:
                raise type(problem)(f"{name}: {problem}") from None

    def callback(self, type_name: str, function: Callable[..., Any], failure: Any = None) -> Any:
        return self.keep(ffi.callback(type_name, function, failure, _keep_exception))

    def stop_function(self) -> Any:
        """Python handles signals only while it runs, so this is also what lets Ctrl-C in."""
        return self.callback("pumice_stop_function", lambda _: self.should_stop(), True)

    def should_stop(self) -> bool:
        return self.exception is not None or (self._cancel is not None and self._cancel.is_set())

    def run(self, function: Any, *arguments: Any, free: Callable[[Any], None] | None = None) -> Any:
        """`free` releases a result that an exception keeps from being returned."""
        error = ffi.new("pumice_error *")
        outer, _running.call = _running.call, self
        try:
            result = function(*arguments, error)
        finally:
            _running.call = outer
        if self.exception:
            if free:
                free(result)
            raise self.exception
        if error.status != lib.PUMICE_OK:
            raise _ERRORS.get(error.status, Error)(text(error.message))
        return result


_LEVELS = {lib.PUMICE_LOG_DEBUG: logging.DEBUG, lib.PUMICE_LOG_INFO: logging.INFO}


def _log(level: int, line: Any, context: Any) -> None:
    logging.getLogger("pumice").log(_LEVELS.get(level, logging.WARNING), "%s", text(line))


_log_function = ffi.callback("pumice_log_function", _log, None, _keep_exception)
lib.pumice_set_log(_log_function, ffi.NULL)
