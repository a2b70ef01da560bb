"""The allocator's C++ half, python/torch_allocator."""

import ctypes
import functools
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import torch

from galop import Code, Error, Resource, Stream, _core

PoolId = tuple[int, int]

_TICKET_BYTES, _COUNT_WORDS = 32, 37
_ERROR_CONSTRUCTOR = (  # c10::Error::Error(c10::SourceLocation, std::string)
    "_ZN3c105ErrorC1ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
)
_OUT_OF_MEMORY_TYPE = "_ZTIN3c1016OutOfMemoryErrorE"
_SIGNATURES: dict[str, list[Any]] = {  # the result, then the parameters
    "set_errors": [None, c_void_p, c_void_p],
    "serve": [c_void_p, c_void_p, c_void_p],
    "set_captured": [c_void_p, c_void_p],
    "message": [c_char_p],
    "share": [c_int, c_void_p, c_void_p, c_size_t, c_void_p, c_void_p],
    "add_users": [c_int, c_void_p, c_void_p, c_int],
    "live_blocks": [c_size_t, c_void_p, c_void_p, c_void_p, c_size_t],
    "revive": [c_int, c_void_p, c_void_p, c_void_p, c_size_t],
    "free_revived": [None, c_void_p, c_void_p, c_size_t],
    "counts": [None, c_void_p, c_void_p],
    "reset_counts": [None, c_void_p, c_bool],
    "set_limit": [None, c_void_p, c_uint64],
}


@functools.cache
def load() -> tuple[ctypes.CDLL, Any]:
    """The library, and PyTorch's allocator over it."""
    path = Path(_core.__file__).with_name("torch_allocator.so")
    if not path.exists():
        raise Error(
            "this Galop was built without CUDA, or without a C++ compiler", Code.UNAVAILABLE
        )
    library = ctypes.CDLL(str(path))
    for name, (result, *parameters) in _SIGNATURES.items():
        function = getattr(library, f"galop_torch_{name}")
        function.restype, function.argtypes = result, parameters
    try:
        c10 = ctypes.CDLL("libc10_cuda.so")  # which importing PyTorch has loaded
        library.galop_torch_set_errors(c10[_ERROR_CONSTRUCTOR], c10[_OUT_OF_MEMORY_TYPE])
    except (OSError, AttributeError) as error:
        message = f"the allocator needs PyTorch 2.7 or later, built for CUDA ({error})"
        raise Error(message, Code.UNAVAILABLE) from None
    allocator = torch.cuda.memory.CUDAPluggableAllocator(
        str(path), "galop_torch_alloc", "galop_torch_free"
    )
    hooks = allocator.allocator()
    for setter, function in [
        (hooks.set_record_stream_fn, library.galop_torch_record_stream),
        (hooks.set_reset_fn, library.galop_torch_empty_cache),
        (hooks.set_begin_allocate_to_pool, library.galop_torch_begin_route),
        (hooks.set_end_allocate_to_pool_fn, library.galop_torch_end_route),
        (hooks.set_release_pool, library.galop_torch_release_pool),
    ]:
        setter(ctypes.cast(function, c_void_p).value)
    return library, allocator


class Server:
    """One GPU's memory. server.h describes the methods."""

    def __init__(self, resource: Resource) -> None:
        self.resource, self.library = resource, load()[0]
        self.memory_fraction = 1.0
        # The same wrapper as Galop's and CuPy's arrays have, so that they all share free blocks.
        default_stream = Stream.borrow(0, f"cuda:{resource.device._dlpack[1]}")
        self.address = self.library.galop_torch_serve(resource._address, default_stream._address)

    def _check(self, status: int) -> None:
        if status:
            raise Error(self.library.galop_torch_message().decode(), Code(status))

    def share(self, address: int, size: int, stream: int) -> bytes:
        ticket = ctypes.create_string_buffer(_TICKET_BYTES)
        self._check(self.library.galop_torch_share(self.address, address, size, stream, ticket))
        return ticket.raw

    def add_users(self, pool: PoolId, change: int) -> int:
        return int(self.library.galop_torch_add_users(self.address, (c_uint64 * 2)(*pool), change))

    def live_blocks(self, pool: PoolId) -> dict[int, int]:
        """Their sizes, by address."""
        room, count = -1, 0
        while count > room:
            room, words = count, (c_uint64 * (2 * count))()
            count = self.library.galop_torch_live_blocks(
                self.address, (c_uint64 * 2)(*pool), words, room
            )
        return dict(zip(words[: 2 * count : 2], words[1 : 2 * count : 2], strict=True))

    def revive(self, pool: PoolId, address: int, size: int) -> None:
        pool_id = (c_uint64 * 2)(*pool)
        self._check(self.library.galop_torch_revive(self.address, pool_id, address, size))

    def free_revived(self, address: int, size: int) -> None:
        self.library.galop_torch_free_revived(self.address, address, size)

    def counts(self) -> list[int]:
        words = (c_uint64 * _COUNT_WORDS)()
        self.library.galop_torch_counts(self.address, words)
        return list(words)

    def reset_counts(self, *, peaks: bool) -> None:
        self.library.galop_torch_reset_counts(self.address, peaks)

    def set_limit(self, size: int) -> None:
        self.library.galop_torch_set_limit(self.address, size)


servers: dict[int, Server] = {}  # by GPU


def server_of(gpu: int) -> Server:
    if gpu not in servers:
        raise Error(f"use_allocator was given no resource for cuda:{gpu}", Code.STATE)
    return servers[gpu]


def replace(owner: object, **functions: object) -> None:
    """Puts these in the place of PyTorch's own."""
    for name, function in functions.items():
        setattr(owner, name, function)
