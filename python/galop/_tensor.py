"""Tensors, and their exchange with other libraries through DLPack.

On a GPU, Galop works on an array in the stream that the array's library is using at the time.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterable, Iterator
from typing import Any, Protocol, SupportsIndex, final

from galop import _core
from galop._device import (
    LEGACY_STREAM,
    Device,
    Stream,
    cupys_stream,
    default_stream,
    lasting_stream,
)
from galop._memory import Resource, place

Shape = SupportsIndex | Iterable[SupportsIndex]
_NO_SYNC = -1  # as the stream of __dlpack__
_ANYWHERE = contextlib.nullcontext()


class Array(Protocol):
    """A Tensor, or an array of NumPy, PyTorch, CuPy or any other library that speaks DLPack."""

    def __dlpack__(self, /) -> Any: ...
    def __dlpack_device__(self, /) -> tuple[int, int]: ...


@final
class DType(str):
    """An element type's name, such as "float32". Takes NumPy's and PyTorch's dtypes too."""

    __slots__ = ()

    def __new__(cls, dtype: object) -> DType:
        name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
        return _core.dtype_parse(name)

    @staticmethod
    def _named(name: str) -> DType:
        return str.__new__(DType, name)


@final
class Tensor(_core.Object):
    """Memory with a shape and a dtype. To compute on it, pass it to a library's `from_dlpack`."""

    __slots__ = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return _core.tensor_describe(self)[0]

    @property
    def dtype(self) -> DType:
        return _core.tensor_describe(self)[1]

    @property
    def device(self) -> Device:
        return _core.tensor_describe(self)[2]

    @property
    def address(self) -> int:
        """That of the first element."""
        return _core.tensor_describe(self)[3]

    @property
    def nbytes(self) -> int:
        return _core.tensor_describe(self)[4]

    @property
    def stream(self) -> Stream | None:
        """The stream that orders work on it, or None for host memory."""
        if not self.device._has_streams:
            return None
        stream: Stream | None = self._owner
        return stream or default_stream(self.device)

    def copy(self, device: object = None) -> Tensor:
        """A new tensor with the same elements. A copy to or from the host waits."""
        target = self.device if device is None else Device(device)
        stream = self.stream if target == self.device else None
        copy = empty(self.shape, self.dtype, target, stream=stream)
        with lent(copy, self) as (stream, capsules):
            _core.tensor_copy(capsules[0], capsules[1], stream)
        if stream and not (copy.stream and self.stream):
            stream.sync()
        return copy

    def share(self, *, keep: bool = False, stream: Stream | None = None) -> bytes:
        """A ticket with which any process of this host and user can open a tensor from a pool. It
        is good while anyone holds this tensor; with `keep`, at least until it is first opened.
        Openers see the work that `stream`, or the tensor's own, has now."""
        return _core.ticket_create(self, stream or self.stream, keep)

    def _record_use(self, stream: Stream) -> None:
        """Keeps the memory from reuse while `stream` has work for it."""
        if not self._owner or not self._owner._is(stream):
            _core.tensor_record_use(self, stream)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device._dlpack

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        device = Device._from_dlpack(*dl_device) if dl_device else self.device
        if device != self.device and copy is False:
            raise BufferError(f"a tensor on {self.device} cannot be on {device} without a copy")
        tensor = self.copy(device) if copy or device != self.device else self
        if stream != _NO_SYNC and (ours := tensor.stream):
            Stream.borrow(stream or LEGACY_STREAM, device).wait(ours)
            if theirs := lasting_stream(stream or LEGACY_STREAM, device):
                tensor._record_use(theirs)
        return _core.tensor_export(tensor, bool(max_version and max_version[0] >= 1))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        numpy = sys.modules["numpy"]  # which is the caller
        array = numpy.from_dlpack(self)
        return numpy.array(array, dtype, copy=copy) if copy is not None else array

    def __repr__(self) -> str:
        return f"<galop.Tensor {self.dtype}{list(self.shape)} on {self.device}>"


def as_shape(shape: Shape) -> tuple[SupportsIndex, ...]:
    return tuple(shape) if isinstance(shape, Iterable) else (shape,)


def empty(
    shape: Shape,
    dtype: object,
    device: object = None,
    *,
    resource: Resource | None = None,
    stream: Stream | None = None,
) -> Tensor:
    """An uninitialised tensor, allocated and later freed on `stream`."""
    return _core.tensor_create(as_shape(shape), DType(dtype), *place(device, resource, stream))


def from_dlpack(array: Array) -> Tensor:
    """A tensor over the array's own memory, which must be writable. It keeps the array alive."""
    if isinstance(array, Tensor):
        return array
    stream = current_stream(array)
    tensor = _core.tensor_import(capsule_of(array, stream), stream)
    if _is_pytorchs(array):
        _core.tensor_observe_writes(tensor, functools.partial(announce_write, array))
    return tensor


def open_ticket(
    ticket: bytes, *, stream: Stream | None = None, timeout: float | None = None
) -> Tensor:
    """A tensor over the memory that `Tensor.share` named, which outlives its exporter. A GPU's
    memory is opened on the GPU of `stream`, or else on the one that holds it."""
    return _core.ticket_open(ticket, stream, timeout or 0)


def _is_pytorchs(array: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def announce_write(array: Array | None) -> None:
    """Tells autograd that Galop writes to the array, so that it refuses a value that it saved."""
    if isinstance(array, Tensor):
        _core.tensor_announce_write(array)
    elif _is_pytorchs(array):
        sys.modules["torch"].autograd.graph.increment_version(array)


def _require_array(array: object) -> None:
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"expected an array that supports DLPack, got {type(array).__name__}")


def current_stream(array: Array) -> Stream | None:
    """The stream on which to queue work for the array."""
    if isinstance(array, Tensor):
        if stream := array.stream:
            array._record_use(stream)  # a worker's tensor is freed on another
        return stream
    _require_array(array)
    device = Device._from_dlpack(*array.__dlpack_device__())
    if not device._has_streams:
        return None
    if _is_pytorchs(array):
        handle = sys.modules["torch"].cuda.current_stream(device._dlpack[1]).cuda_stream
        return Stream.borrow(handle, device)
    cupy = sys.modules.get("cupy")
    if cupy and isinstance(array, cupy.ndarray):
        return cupys_stream(cupy, device)
    return default_stream(device)


def refuse_lazy_sign(array: Any) -> None:
    if _is_pytorchs(array) and (array.is_neg() or array.is_conj()):
        raise BufferError(
            "the tensor's memory lacks a sign that PyTorch applies lazily: "
            "pass tensor.resolve_conj().resolve_neg()"
        )


def capsule_of(array: Any, stream: Stream | None = None) -> object:
    """The array as the extension takes it, with `stream`, of its GPU, made to wait for it."""
    if array is None or (stream is None and isinstance(array, Tensor)):
        return array
    _require_array(array)
    refuse_lazy_sign(array)
    handle = stream.handle if stream else None
    with _on_its_gpu(array):
        try:
            return array.__dlpack__(stream=handle, max_version=(1, 1), copy=False)
        except TypeError:  # a library from before DLPack 1.0
            return array.__dlpack__(stream=handle)


def _on_its_gpu(array: Any) -> Any:
    """PyTorch exports only from the current GPU, and CuPy orders only that one's stream."""
    if _is_pytorchs(array):
        cuda = sys.modules["torch"].cuda
        if array.is_cuda and array.get_device() != cuda.current_device():
            return cuda.device(array.get_device())
    elif (cupy := sys.modules.get("cupy")) and isinstance(array, cupy.ndarray):
        return cupy.cuda.Device(array.device.id)
    return _ANYWHERE


def _capsule_for(stream: Stream | None, array: Array | None, own: Stream | None) -> object:
    """DLPack's streams are those of the array's GPU, so one of another must wait by an event."""
    if not own or not stream or own.device == stream.device:
        return capsule_of(array, own and stream)
    capsule = capsule_of(array, own)
    stream.wait(own)
    return capsule


@contextlib.contextmanager
def lent(
    *arrays: Array | None, stream: Stream | None = None
) -> Iterator[tuple[Stream | None, list[object]]]:
    """Gives a stream for work on the arrays, and their capsules. Their streams then wait for it."""
    streams = [None if array is None else current_stream(array) for array in arrays]
    stream = stream or next(filter(None, streams), None)
    yield stream, [_capsule_for(stream, x, own) for x, own in zip(arrays, streams, strict=True)]
    for own in streams:
        if own and stream:
            own.wait(stream)
