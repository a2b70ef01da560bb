"""Galop's memory resources as PyTorch's CUDA allocator."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from galop import Code, Error, Resource, Stream, _core


@functools.cache
def _load() -> tuple[ctypes.CDLL, Any]:
    path = Path(_core.__file__).with_name("torch_allocator.so")
    if not path.exists():
        raise Error(
            "this Galop was built without CUDA, or without a C++ compiler", Code.UNAVAILABLE
        )
    library = ctypes.CDLL(str(path))
    allocator = torch.cuda.memory.CUDAPluggableAllocator(
        str(path), "galop_torch_alloc", "galop_torch_free"
    )
    hooks = allocator.allocator()
    for setter, function in [
        (hooks.set_record_stream_fn, library.galop_torch_record_stream),
        (hooks.set_reset_fn, library.galop_torch_empty_cache),
        (hooks.set_begin_allocate_to_pool, library.galop_torch_refuse_private_pool),
    ]:
        setter(ctypes.cast(function, ctypes.c_void_p).value)
    return library, allocator


def _serves_pytorch() -> bool:
    return bool(_load.cache_info().currsize)


@contextlib.contextmanager
def _allocating_for_graph(stream: Stream) -> Iterator[None]:
    """Has this thread allocate on `stream`, which Galop is capturing."""
    switch = _load()[0].galop_torch_set_captured
    switch.argtypes, switch.restype = [ctypes.c_void_p], ctypes.c_void_p
    outer = switch(stream._address)
    try:
        yield
    finally:
        switch(outer)


def use_allocator(resource: Resource, *others: Resource) -> None:
    """Makes PyTorch take all its GPU memory from these resources, one for each GPU that it will
    use. Call it once, before PyTorch first uses CUDA. `torch.cuda.graph` is refused afterwards."""
    resources = [resource, *others]
    if not all(each.device._has_streams for each in resources):
        raise Error("PyTorch's CUDA allocator needs resources of GPU memory", Code.ARGUMENT)
    if len({each.device._dlpack[1] for each in resources}) < len(resources):
        raise Error("two of the resources are of one GPU", Code.ARGUMENT)
    if torch.cuda.is_initialized() or _serves_pytorch():
        raise Error("PyTorch already has its CUDA allocator", Code.STATE)
    library, allocator = _load()
    for each in resources:
        library.galop_torch_serve(ctypes.c_void_p(each._address))
    torch.cuda.memory.change_current_allocator(allocator)
