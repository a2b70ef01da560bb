"""Devices and streams."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
import threading
from collections.abc import Iterator
from typing import Any, Protocol, final

from galop import _core
from galop._error import Code, Error, choose

_TYPES = {"cpu": 1, "cuda": 2, "pinned": 3, "managed": 13}  # DLPack's numbers
_NAMES = {number: name for name, number in _TYPES.items()}
LEGACY_STREAM = 1  # CUDA's default stream, under the handle that DLPack requires for it


@final
class Device(str):
    """One of "cpu", "cuda:N" and, for memory, "pinned:N" and "managed:N". Takes a torch.device."""

    _dlpack: tuple[int, int]

    def __new__(cls, device: object = "cpu") -> Device:
        if isinstance(device, Device):
            return device
        match = re.fullmatch(r"(\w+)(?::([0-9]{1,9}))?", str(device))
        if not match:
            raise Error(f"{device!r} is not a device such as 'cpu' or 'cuda:0'", Code.ARGUMENT)
        return cls._from_dlpack(choose("device", match[1], _TYPES), int(match[2] or 0))

    @staticmethod
    @functools.cache
    def _from_dlpack(kind: int, index: int) -> Device:
        name = f"{_NAMES.get(kind, f'type{kind:d}')}:{index}"
        device = str.__new__(Device, "cpu" if name == "cpu:0" else name)
        device._dlpack = (int(kind), index)
        return device

    @property
    def _has_streams(self) -> bool:
        return self._dlpack[0] in (_TYPES["cuda"], _TYPES["managed"])


def device_count(kind: str = "cuda") -> int:
    """Counts devices. With none, raises an Error that says why."""
    return _core.device_count(Device(kind))


class ForeignStream(Protocol):
    """A stream of PyTorch, CuPy or any other library that has the CUDA stream protocol."""

    def __cuda_stream__(self) -> tuple[int, int]: ...


@final
class Stream(_core.Object):
    """A queue of work on a device. On the CPU, work is done at once."""

    __slots__ = ("_lender",)
    _lender: object  # another library's stream, kept alive

    def __new__(cls, device: object = "cuda") -> Stream:
        return _core.stream_create(Device(device))

    def __del__(self) -> None:
        self._release()  # which may still use the handle, so before the lender goes

    @staticmethod
    def borrow(stream: ForeignStream | int, device: object = "cuda") -> Stream:
        """Wraps a stream of `device`, or its handle. It must outlive what is allocated on it."""
        handle = stream if isinstance(stream, int) else stream.__cuda_stream__()[1]
        if _thread.captured and _thread.captured.handle == handle:
            return _thread.captured
        return _borrow(Device(device)._dlpack[1], handle or LEGACY_STREAM)

    @property
    def device(self) -> Device:
        return _core.stream_device(self)

    @property
    def handle(self) -> int:
        """The CUstream, or 0 on the CPU."""
        return _core.stream_handle(self)

    def sync(self, timeout: float | None = None) -> None:
        """Waits for the queued work. After GPU collectives, use Communicator.sync instead."""
        _core.stream_sync(self, timeout or 0)

    def wait(self, other: Stream) -> None:
        """Makes later work wait for what `other` has queued so far. Does not block."""
        if not self._is(other):
            _core.stream_wait(self, other)

    def _is(self, other: Stream) -> bool:
        """Every GPU's default stream has the same handle."""
        return other.handle == self.handle and other.device == self.device

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


class _Thread(threading.local):
    captured: Stream | None = None


_thread = _Thread()


@contextlib.contextmanager
def standing_in(stream: Stream) -> Iterator[None]:
    """Makes this thread's borrowings of the stream's handle give the stream itself, since only that
    wrapper knows of its capture."""
    outer, _thread.captured = _thread.captured, stream
    try:
        yield
    finally:
        _thread.captured = outer


@functools.lru_cache(maxsize=256)  # pools tell streams apart by their wrappers
def _borrow(gpu: int, handle: int) -> Stream:
    return _core.stream_borrow(Device._from_dlpack(_TYPES["cuda"], gpu), handle)


def default_stream(device: Device) -> Stream | None:
    return Stream.borrow(LEGACY_STREAM, device) if device._has_streams else None


def cupys_stream(cupy: Any, device: Device) -> Stream:
    """Its current one, kept alive: CuPy destroys its streams, and Galop may still follow this."""
    theirs = cupy.cuda.get_current_stream(device._dlpack[1])
    stream = Stream.borrow(theirs.ptr, device)
    if stream is not _thread.captured and not isinstance(theirs, cupy.cuda.ExternalStream):
        stream._lender = theirs
    return stream


def lasting_stream(handle: int, device: Device) -> Stream | None:
    """The stream that a consumer has named, if it is sure to outlive its wrapper."""
    if handle == LEGACY_STREAM:
        return Stream.borrow(handle, device)
    gpu, torch, cupy = device._dlpack[1], sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and torch.cuda.is_initialized():
        theirs = torch.cuda.current_stream(gpu)
        is_external = theirs.stream_id == theirs.cuda_stream  # PyTorch never destroys its own
        if theirs.cuda_stream == handle and not is_external:
            return Stream.borrow(handle, device)
    if cupy:
        theirs = cupy.cuda.get_current_stream(gpu)
        if theirs.ptr == handle and not isinstance(theirs, cupy.cuda.ExternalStream):
            return cupys_stream(cupy, device)
    return None
