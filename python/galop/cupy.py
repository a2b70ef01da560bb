"""Galop under CuPy. `import galop` alone does not import CuPy."""

from typing import Any

import cupy

from galop import Code, Error, Resource, Tensor, empty
from galop._device import Device, cupys_stream

__all__ = ["use_allocator"]

_PER_THREAD_STREAM = 2


def _allocate(resource: Resource, gpu: int, size: int) -> Tensor:
    stream = cupys_stream(cupy, Device(f"cuda:{gpu}"))
    if stream.handle == _PER_THREAD_STREAM:  # a pool would take all threads' for one stream
        raise Error("unset CUPY_CUDA_PER_THREAD_DEFAULT_STREAM, or use a stream", Code.UNAVAILABLE)
    try:
        return empty(size, "uint8", resource=resource, stream=stream)
    except Error as error:
        if error.code != Code.MEMORY:
            raise
        raise cupy.cuda.memory.OutOfMemoryError(size, resource.stats().live_bytes) from error


def use_allocator(resource: Resource, *others: Resource) -> None:
    """Makes CuPy take its new GPU memory from these resources, one for each GPU that it will use.
    PyTorch can use the same ones."""
    resources = {each.device._dlpack[1]: each for each in (resource, *others)}
    if not all(each.device._has_streams for each in (resource, *others)):
        raise Error("CuPy's allocator needs resources of GPU memory", Code.ARGUMENT)
    if len(resources) <= len(others):
        raise Error("two of the resources are of one GPU", Code.ARGUMENT)

    def allocate(size: int) -> Any:
        gpu = cupy.cuda.runtime.getDevice()
        if gpu not in resources:
            raise Error(f"use_allocator was given no resource for cuda:{gpu}", Code.STATE)
        tensor = _allocate(resources[gpu], gpu, size)
        memory = cupy.cuda.UnownedMemory(tensor.address, size, tensor, gpu)
        return cupy.cuda.MemoryPointer(memory, 0)

    cupy.cuda.set_allocator(allocate)
