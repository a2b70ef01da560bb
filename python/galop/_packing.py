"""Pickling for values that Galop has no type for. Arrays and references travel beside the pickle.

A packed value is a list: the mark, the pickle, a list of tensors, and then references.
"""

from __future__ import annotations

import contextvars
import functools
import io
import pickle
import sys
import types
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from galop import _core
from galop._error import Code, Error
from galop._tensor import Tensor, from_dlpack
from galop._worker import current_worker

_SMALL_ARRAY_BYTES = 4096  # a NumPy array below this is quicker to pickle
_HEAP_TYPE = 1 << 9  # in the flags of a class that Python code made

# The classes that a controller has sent by value, and the tokens that name them on both sides.
classes: weakref.WeakValueDictionary[bytes, type] = weakref.WeakValueDictionary()
tokens: weakref.WeakKeyDictionary[type, bytes] = weakref.WeakKeyDictionary()

Reduction = tuple[Callable[..., object], tuple[object, ...]]
ClassReducer = Callable[[type], Reduction | None]


def pack(value: object, reduce_class: ClassReducer | None = None) -> list[object]:
    """`reduce_class` may stand in for a class that cannot be imported by name. Without it this is
    a worker's reply, which names the controller's own classes, and leaves tensors on the CPU."""
    file = io.BytesIO()
    pickler = _pickler_class()(file, reduce_class)
    try:
        pickler.dump(value)
    except Error:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise Error(f"a value cannot be pickled: {cause}", Code.ARGUMENT) from error
    return [_core.MARK, file.getvalue(), pickler.tensors, *pickler.references]


def unpack(payload: bytes | memoryview, attachments: Sequence[Any]) -> Any:
    outer = _attachments.set(attachments)
    try:
        return pickle.loads(payload)
    except Exception as error:
        # Only this call's reference fails, and perhaps nobody will look at it.
        if (worker := current_worker()) and worker.id == 0:
            warnings.warn(f"a call's arguments cannot be unpickled: {error!r}", RuntimeWarning, 1)
        raise
    finally:
        _attachments.reset(outer)


_attachments: contextvars.ContextVar[Sequence[Any]] = contextvars.ContextVar("attachments")


@functools.cache
def _pickler_class() -> Any:
    try:
        import cloudpickle
    except ModuleNotFoundError as error:
        message = "sending Python objects needs cloudpickle: pip install 'galop[workers]'"
        raise Error(message, Code.UNAVAILABLE) from error

    class Pickler(_Reducers, cloudpickle.Pickler):  # type: ignore[misc]
        def __init__(self, file: io.BytesIO, reduce_class: ClassReducer | None) -> None:
            _Reducers.__init__(self, reduce_class)
            cloudpickle.Pickler.__init__(self, file, 4)  # 5 would keep arrays read-only

        def reducer_override(self, value: object) -> object:
            by_value = super().reducer_override
            if not isinstance(value, type):
                return self.reduce(value) or by_value(value)
            if value not in tokens and by_value(value) is NotImplemented:  # it can be imported
                return NotImplemented
            return (value.__flags__ & _HEAP_TYPE and self.reduce_class(value)) or by_value(value)

    return Pickler


class _Reducers:
    def __init__(self, reduce_class: ClassReducer | None) -> None:
        self.reduce_class, self.is_reply = reduce_class or _reduce_known_class, not reduce_class
        self.tensors: list[Tensor] = []
        self.references: list[object] = []

    def reduce(self, value: Any) -> Reduction | None:
        numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
        if isinstance(value, _core.Object):
            return self.reduce_handle(value)
        if numpy and type(value) is numpy.ndarray:
            return self.reduce_numpy(numpy, value)
        if torch and type(value) is torch.Tensor:
            return self.reduce_torch(torch, value)
        return None

    def attach(self, array: Any) -> int:
        self.tensors.append(from_dlpack(array))
        return len(self.tensors) - 1

    def reduce_handle(self, handle: _core.Object) -> Reduction:
        kind = type(handle).__name__
        if isinstance(handle, Tensor):
            on_gpu = handle.device._has_streams
            index = self.attach(_dense(handle).copy("cpu") if on_gpu else _dense(handle))
            return _galop_tensor, (index, on_gpu and not self.is_reply)
        if kind != "Ref" or self.is_reply:
            raise Error(f"a galop.{kind} cannot leave its process", Code.ARGUMENT)
        self.references.append(handle)
        return _reference, (len(self.references),)

    def reduce_numpy(self, numpy: Any, array: Any) -> Reduction | None:
        if array.nbytes < _SMALL_ARRAY_BYTES or array.dtype.hasobject:
            return None
        order = "F" if array.flags.fnc else "C"
        flat = numpy.require(array, requirements=[order, "W"]).reshape(-1, order=order)
        return _numpy_array, (self.attach(flat.view("uint8")), array.dtype, array.shape, order)

    def reduce_torch(self, torch: Any, tensor: Any) -> Reduction | None:
        is_usual = tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)
        if not (is_usual and (tensor.is_cpu or tensor.is_cuda) and tensor.numel()) or vars(tensor):
            return None
        flat = tensor.detach().resolve_conj().resolve_neg().cpu().contiguous().view(-1)
        index = self.attach(flat.as_strided(flat.shape, [1]).view(torch.uint8))
        on_gpu = tensor.is_cuda and not self.is_reply
        return _torch_tensor, (index, tensor.dtype, tensor.shape, on_gpu, tensor.requires_grad)


def _dense(tensor: Tensor) -> Tensor:
    """Only an array library can have made one with strides, so that one is there to copy it."""
    if _core.tensor_is_dense(tensor):
        return tensor
    library = sys.modules.get("cupy" if tensor.device._has_streams else "numpy")
    if library and not tensor.dtype.startswith(("bfloat", "float8")):
        return from_dlpack(library.from_dlpack(tensor).copy())
    return from_dlpack(sys.modules["torch"].from_dlpack(tensor).contiguous())


def _reduce_known_class(cls: type) -> Reduction | None:
    return (_known_class, (tokens[cls],)) if cls in tokens else None


def _known_class(token: bytes) -> type:
    return classes[token]


def _reference(index: int) -> object:
    return _attachments.get()[index]


def _device(on_gpu: bool) -> str:
    worker = current_worker()
    return worker.device if worker and on_gpu else "cpu"


def _galop_tensor(index: int, on_gpu: bool) -> Tensor:
    tensor: Tensor = _attachments.get()[0][index]
    device = _device(on_gpu)
    return tensor if device == "cpu" else tensor.copy(device)


def _numpy_array(index: int, dtype: object, shape: tuple[int, ...], order: Any) -> object:
    import numpy

    tensor = _galop_tensor(index, False)
    # numpy.from_dlpack would give a read-only array before NumPy 2.2.
    interface = {"shape": tensor.shape, "typestr": "|u1", "data": (tensor.address, False)}
    owner = types.SimpleNamespace(tensor=tensor, __array_interface__=interface | {"version": 3})
    flat: Any = numpy.asarray(owner)
    return flat.view(dtype).reshape(shape, order=order)


def _torch_tensor(index: int, dtype: object, shape: object, on_gpu: bool, grad: bool) -> object:
    import torch

    flat = torch.from_dlpack(_galop_tensor(index, False))
    return flat.view(dtype).view(shape).to(_device(on_gpu)).requires_grad_(grad)
