"""The conversions that the extension leaves to Python."""

import contextlib
import os
import sys
from typing import Any, Generic, TypeVar, final

from galop._error import Error
from galop._tensor import DType, Tensor, from_dlpack, refuse_lazy_sign
from galop._worker import current_worker

T = TypeVar("T")


@final
class AsIs(Generic[T]):
    """Return or put `AsIs(x)` to have the reference hold `x` itself, though Galop has a type for
    it: a list that functions will change, or an array that should stay its own library's."""

    def __init__(self, value: T) -> None:
        self.value = value


def _hand_over(tensor: Tensor) -> Tensor:
    """A value has no stream, so whoever gets it must be able to use it at once."""
    if stream := tensor.stream:
        worker = current_worker()
        if worker and worker.device._has_streams:
            worker.stream.wait(stream)
            tensor._record_use(worker.stream)
        else:
            stream.sync()
    return tensor


def lower_scalar(value: Any) -> object:
    """Gives Galop's form of a path, a dtype, a shape or a NumPy scalar, or else the value."""
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if numpy and isinstance(value, numpy.generic) and value.dtype.kind in "biuf":
        return float(value) if value.dtype.kind == "f" else value.item()
    if (numpy and isinstance(value, numpy.dtype)) or (torch and isinstance(value, torch.dtype)):
        with contextlib.suppress(Error):
            return DType(value)
    if torch and isinstance(value, torch.Size):
        return tuple(value)
    if numpy and type(value) is tuple and all(isinstance(x, int | numpy.integer) for x in value):
        return tuple(map(lower_scalar, value))
    return os.fsdecode(value) if isinstance(value, os.PathLike) else value


def lower(value: Any) -> object:
    """Gives a value of one of the kinds that the extension converts by itself, if there is one."""
    if isinstance(value, AsIs):
        return (value.value,)
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if not hasattr(type(value), "__dlpack__") or hasattr(type(value), "mask"):
        return lower_scalar(value)
    refuse_lazy_sign(value)
    try:
        tensor = from_dlpack(value)
    except (BufferError, Error, RuntimeError, TypeError, ValueError):
        return value  # read-only, part of a graph of gradients, or of a dtype that DLPack lacks
    return _hand_over(tensor)
