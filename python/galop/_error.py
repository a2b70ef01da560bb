"""Failures."""

import contextlib
import enum
import traceback
from collections.abc import Mapping
from types import TracebackType
from typing import Any, TypeVar

T = TypeVar("T")


class Code(enum.IntEnum):
    """The statuses of the C API."""

    ARGUMENT = 1
    STATE = 2
    NOT_FOUND = 3
    FORMAT = 4
    MEMORY = 5
    SYSTEM = 6
    UNAVAILABLE = 7
    DEVICE = 8
    FUNCTION = 9
    TIMEOUT = 10
    CANCELLED = 11
    MISMATCH = 12
    PEER_LOST = 13


class Error(Exception):
    """Any failure of Galop's. `worker` is the session's worker that it is about, if any.

    If a Python function raised there, the message ends with the whole traceback, and `__cause__` is
    a copy of the exception, provided that it can be pickled.
    """

    def __init__(self, message: str, code: int = Code.FUNCTION, worker: int | None = None) -> None:
        super().__init__(message)
        self.code = Code(code)
        self.worker = worker


def describe(error: BaseException, trace: TracebackType | None, on_worker: bool) -> tuple[Any, ...]:
    """The extension calls this when a function raises, for a status, a message and the details."""
    from galop import _packing

    def encode(text: str) -> bytes:
        return text.replace("\0", "\\0").encode(errors="backslashreplace")

    code, summary = Code.FUNCTION, f"{type(error).__name__}: {error}"
    if isinstance(error, Error):
        code, summary = error.code if error.code in list(Code) else code, str(error)
    elif frames := traceback.extract_tb(trace):
        summary += f" ({frames[-1].filename}, line {frames[-1].lineno})"
    if not on_worker:
        return code, encode(summary), None
    whole = "".join(traceback.format_exception(type(error), error, trace))
    details: list[object] = [encode(summary), encode(whole)]
    if not isinstance(error, Error):
        with contextlib.suppress(Error):
            details += _packing.pack(error)[1:]
    return code, encode(summary), details


def make(message: str, code: int, worker: int, details: Any) -> Error:
    """The extension calls this for the exception to raise."""
    error = Error(message, code, None if worker < 0 else worker)
    match details:
        # By now another thread may have recovered, and the details be of a later failure.
        case [bytes(summary), bytes(whole), *packed] if summary.decode()[:64] in message:
            from galop import _packing

            error.args = (f"{message}\n\nOn the worker:\n{whole.decode().rstrip()}",)
            with contextlib.suppress(Exception):
                error.__cause__ = _packing.unpack(packed[0], packed[1:])
    return error


def choose(what: str, name: str, choices: Mapping[str, T]) -> T:
    if name not in choices:
        raise Error(f"unknown {what} {name!r}; there are {', '.join(choices)}", Code.ARGUMENT)
    return choices[name]
