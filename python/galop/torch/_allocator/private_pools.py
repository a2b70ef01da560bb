"""torch.cuda.MemPool, and the checkpoints of torch.compile's CUDA graphs.

Those graphs share one private pool. A replay's results lie in it, though they were never allocated.
So before it captures another graph after a replay, PyTorch has the blocks that were live at the end
of the replayed one made live again, until their tensors go.
"""

import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

from galop import Code, Error
from galop.torch._allocator.server import PoolId, replace, server_of


class MemPool:
    """As PyTorch's, whose constructor refuses any allocator but its own."""

    allocator = allocator_device = None

    def __init__(
        self, allocator: object = None, use_on_oom: bool = False, no_split: bool = False
    ) -> None:
        if allocator is not None or use_on_oom or no_split:
            raise Error(
                "under Galop's allocator, a MemPool takes no allocator and no options",
                Code.UNAVAILABLE,
            )
        self.id: PoolId = torch.cuda.graph_pool_handle()
        self._server = server_of(torch.cuda.current_device())
        self._server.add_users(self.id, 1)
        weakref.finalize(self, self._server.add_users, self.id, -1).atexit = False

    def use_count(self) -> int:
        return self._server.add_users(self.id, 0)


class _Checkpoint(NamedTuple):
    pool: PoolId
    blocks: dict[int, int]


_revived: dict[int, Callable[[], None]] = {}  # what frees each such block, by its address
_owners: dict[int, Callable[[], None]] = {}  # the same, by the storage that lies there


def _take_checkpoint(gpu: int, pool: PoolId) -> _Checkpoint:
    return _Checkpoint(pool, server_of(gpu).live_blocks(pool))


def _free_revived(gpu: int, address: int, size: int, owner: int | None) -> None:
    del _revived[address]
    if owner:
        del _owners[owner]
    server_of(gpu).free_revived(address, size)


def _restore(gpu: int, state: _Checkpoint, stale: list[int], owners: Iterable[int] = ()) -> None:
    if stale:
        raise Error("Galop's allocator cannot take memory from live tensors", Code.UNAVAILABLE)
    storages = [torch.UntypedStorage._new_with_weak_ptr(owner) for owner in owners]
    by_address = {storage.data_ptr(): storage for storage in storages}
    server = server_of(gpu)
    for address, size in state.blocks.items() - server.live_blocks(state.pool).items():
        server.revive(state.pool, address, size)
        if (storage := by_address.get(address)) is None:
            _revived[address] = functools.partial(_free_revived, gpu, address, size, None)
        else:  # its Python object lives as long as the storage does
            free = weakref.finalize(storage, _free_revived, gpu, address, size, storage._cdata)
            free.atexit = False
            _revived[address] = _owners[storage._cdata] = free


def _has_live_blocks(gpu: int, pool: PoolId, expected: set[int]) -> bool:
    return server_of(gpu).live_blocks(pool).keys() == expected


def install() -> None:
    calls: Any = torch._C
    free_block = calls._cuda_cudaCachingAllocator_raw_delete
    free_storage, owns_block = calls._free_And_Remove_DeleterFn, calls._has_Standard_Deleter
    replace(
        calls,
        _cuda_getCheckpointState=_take_checkpoint,
        _cuda_setCheckpointPoolState=_restore,
        _cuda_checkPoolLiveAllocations=_has_live_blocks,
        _cuda_cudaCachingAllocator_raw_delete=lambda address: (
            _revived[address]() if address in _revived else free_block(address)
        ),
        _free_And_Remove_DeleterFn=lambda storage: (
            _owners[storage]() if storage in _owners else free_storage(storage)
        ),
        _has_Standard_Deleter=lambda storage: storage in _owners or owns_block(storage),
    )
    for module in (torch.cuda, torch.cuda.memory):
        replace(module, MemPool=MemPool)
