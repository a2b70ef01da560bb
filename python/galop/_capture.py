"""Python functions that run while a worker captures a graph.

A graph holds addresses. An array library that got a temporary's memory back would hand it out
again, and each launch would then overwrite its new owner. So for the length of such a call,
PyTorch and CuPy work in the captured stream, and take memory that stays with the graph.
"""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from galop import _core
from galop._device import Stream, standing_in
from galop._error import Code, Error
from galop._tensor import empty, from_dlpack
from galop._worker import Worker, current_worker

_LIBRARIES = ("torch", "cupy")


class _PrivatePool:
    """A private pool of PyTorch's caching allocator, like that of a torch.cuda.CUDAGraph.
    torch.cuda.MemPool would not do: it cannot be dropped while another thread captures."""

    def __init__(self, torch: Any, gpu: int) -> None:
        self.calls, self.key = torch._C, (gpu, torch.cuda.graph_pool_handle())

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        self.calls._cuda_beginAllocateCurrentThreadToPool(*self.key)
        weakref.finalize(self, self.calls._cuda_releasePool, *self.key).atexit = False
        try:
            yield
        finally:
            self.calls._cuda_endAllocateToPool(*self.key)


_pools: weakref.WeakValueDictionary[int, _PrivatePool] = weakref.WeakValueDictionary()


def _torch_memory(torch: Any, stream: Stream) -> contextlib.AbstractContextManager[None]:
    ours = sys.modules.get("galop.torch._allocator")
    if ours and ours._serves_pytorch():
        scope: contextlib.AbstractContextManager[None] = ours._allocating_for_graph(stream)
        return scope
    backend = torch.cuda.get_allocator_backend()
    if backend == "cudaMallocAsync":  # whose allocations the driver makes part of the graph
        return contextlib.nullcontext()
    if backend != "native":
        raise Error(f"PyTorch's {backend} allocator cannot keep memory for a graph", Code.STATE)
    graph = _core.stream_capture(stream)
    pool = _pools.get(graph)
    if not pool:
        pool = _pools[graph] = _PrivatePool(torch, stream.device._dlpack[1])
        _core.stream_capture_keep(stream, _core.function_create("pool", pool.in_use))
    return pool.in_use()


def _as_cupys(cupy: Any, stream: Stream) -> Any:
    if hasattr(cupy.cuda.Stream, "from_external"):  # since CuPy 14
        return cupy.cuda.Stream.from_external(stream)
    return cupy.cuda.ExternalStream(stream.handle, stream.device._dlpack[1])


def _cupy_memory(cupy: Any, worker: Worker) -> contextlib.AbstractContextManager[None]:
    def allocate(size: int) -> Any:
        if cupy.cuda.get_current_stream().ptr != worker.stream.handle:
            raise Error("a graph can allocate only on its worker's stream", Code.STATE)
        tensor = empty(size, "uint8", resource=worker.resource, stream=worker.stream)
        memory = cupy.cuda.UnownedMemory(tensor.address, size, tensor, worker.device._dlpack[1])
        return cupy.cuda.MemoryPointer(memory, 0)

    scope: contextlib.AbstractContextManager[None] = cupy.cuda.using_allocator(allocate)
    return scope


@contextlib.contextmanager
def _capturing() -> Iterator[None]:
    worker = current_worker()
    assert worker
    stream, gpu = worker.stream, worker.device._dlpack[1]
    torch, cupy = loaded = [sys.modules.get(name) for name in _LIBRARIES]
    with contextlib.ExitStack() as stack:
        stack.enter_context(standing_in(stream))
        if torch and torch.cuda.is_available():
            stack.enter_context(torch.cuda.stream(torch.cuda.ExternalStream(stream.handle, gpu)))
            stack.enter_context(_torch_memory(torch, stream))
        if cupy:
            stack.enter_context(_as_cupys(cupy, stream))
            stack.enter_context(_cupy_memory(cupy, worker))
        yield
    for name, module in zip(_LIBRARIES, loaded, strict=True):
        if not module and name in sys.modules:
            raise Error(f"import {name} before a graph is captured, not during it", Code.STATE)


def _ready(value: Any) -> object:
    """Takes over arrays while the captured stream is still their library's current one."""
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        return (list if isinstance(value, list) else tuple)(map(_ready, value))
    return from_dlpack(value) if hasattr(value, "__dlpack__") else value


def call_in_capture(function: Any, arguments: tuple[object, ...], keywords: Any) -> object:
    """The extension calls this in place of `function`."""
    with _capturing():
        return _ready(function(*arguments, **keywords or {}))
