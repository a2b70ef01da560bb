"""Galop's memory resources as PyTorch's CUDA allocator.

PyTorch's plug-in interface carries allocation, streams and graphs. The rest of its allocator is a
C++ class whose layout changes with each release, but PyTorch reaches it from Python. So the modules
here replace those Python entry points instead.
"""

import contextlib
from collections.abc import Iterator

import torch

from galop import Code, Error, Resource, Stream
from galop.torch._allocator import private_pools, sharing, statistics
from galop.torch._allocator.server import Server, load, servers


def _serves_pytorch() -> bool:
    return bool(servers)


@contextlib.contextmanager
def _allocating_for_graph(stream: Stream) -> Iterator[None]:
    """Has this thread allocate on `stream`, which Galop is capturing."""
    switch = load()[0].galop_torch_set_captured
    outer = switch(stream._address)
    try:
        yield
    finally:
        switch(outer)


def use_allocator(resource: Resource, *others: Resource) -> None:
    """Makes PyTorch take all its GPU memory from these resources, one for each GPU that it will
    use. Call it once, before PyTorch first uses CUDA."""
    resources = [resource, *others]
    if not all(each.device._has_streams for each in resources):
        raise Error("PyTorch's CUDA allocator needs resources of GPU memory", Code.ARGUMENT)
    if len({each.device._dlpack[1] for each in resources}) < len(resources):
        raise Error("two of the resources are of one GPU", Code.ARGUMENT)
    if torch.cuda.is_initialized() or servers:
        raise Error("PyTorch already has its CUDA allocator", Code.STATE)
    torch.cuda.memory.change_current_allocator(load()[1])
    servers.update((each.device._dlpack[1], Server(each)) for each in resources)
    for part in (private_pools, sharing, statistics):
        part.install()
