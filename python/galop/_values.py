"""The conversions that the extension leaves to Python."""

import numbers
import os
import sys
from typing import Any

from galop._function import Function
from galop._tensor import DType, Tensor, from_dlpack
from galop._worker import current_worker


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


def lower(value: Any) -> object:
    """Gives a value of one of the kinds that the extension converts by itself."""
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if numpy and isinstance(value, numpy.bool_):
        return bool(value)
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if (numpy and isinstance(value, numpy.dtype)) or (torch and isinstance(value, torch.dtype)):
        return DType(value)
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if not isinstance(value, type):
        if hasattr(value, "__dlpack__"):
            return _hand_over(from_dlpack(value))
        if callable(value):
            return Function(value)
    raise TypeError(f"Galop has no value for {value!r:.80}, of type {type(value).__name__}")
