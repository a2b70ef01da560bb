"""The worker's side of Python values: the functions that _sending.py calls there."""

from __future__ import annotations

import io
import sys
from typing import Any

from galop import _core, _packing
from galop._function import Function, register
from galop._request import dense
from galop._tensor import from_dlpack
from galop._worker import current_worker

_is_embedded = False


def enter(path: list[str], argv: list[str]) -> None:
    """Sets up an interpreter that a worker process has just started."""
    global _is_embedded
    _is_embedded, sys.path[:], sys.argv[:] = True, path, argv
    if isinstance(sys.stdout, io.TextIOWrapper):  # a worker that is killed flushes nothing
        sys.stdout.reconfigure(line_buffering=True)


def start() -> None:
    _core.worker_set_packer(Function(_packing.pack, "get"))


def follow_path(path: list[str]) -> None:
    if _is_embedded:
        sys.path[:] = path


def receive(value: Any) -> object:
    """The value has been unpacked on the way here, as any argument is."""
    return value


def acknowledge(value: object) -> None:
    """As any call does, it fails if its argument has."""


def receive_array(array: Any) -> object:
    worker = current_worker()
    assert worker
    array, _ = dense(array, False)
    if _core.value_travels(array, True) and worker.device != "cpu":
        return from_dlpack(array).copy(worker.device)
    return array


class Definition:
    """A class as the controller sent it. It is unpickled when a call first needs it, so that if
    that fails, the next can try again."""

    def __init__(self, token: bytes, payload: bytes, *attachments: object) -> None:
        self.token, self.payload, self.attachments = token, payload, attachments
        self.cls = _packing.classes.get(token)  # in the controller's process, it is there

    def load(self) -> type:
        if self.cls is None:
            self.cls = _packing.unpack(self.payload, self.attachments)
            _packing.classes[self.token], _packing.tokens[self.cls] = self.cls, self.token
        return self.cls


def method(owner: object, name: str) -> object:
    found = getattr(owner, name, None)
    if not callable(found):
        raise AttributeError(f"a value of type {type(owner).__name__} has no method {name!r}")
    return found


for function in (start, follow_path, receive, receive_array, acknowledge, Definition, method):
    register(f"python_{function.__name__.lower()}", function)
