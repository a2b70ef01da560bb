"""Galop under PyTorch. `import galop` alone does not import PyTorch."""

from typing import Any

import torch
import torch.distributed

from galop import Bootstrap, Code, Communicator, Error
from galop.torch import _entry_point
from galop.torch._allocator import use_allocator

__all__ = ["communicator", "use_allocator"]

_entry_point.register()


def communicator(
    group: Any = None,
    *,
    device: object = "cpu",
    backend: str = "auto",
    timeout: float | None = None,
) -> Communicator:
    """Collective. A communicator of the ranks of a process group.
    `torch.distributed` only introduces them; it takes no part in the collectives. `timeout`
    bounds every wait for a rank, this one included."""
    rank, size = torch.distributed.get_rank(group), torch.distributed.get_world_size(group)
    if rank < 0:
        raise Error("this process is not a member of that group", Code.ARGUMENT)
    store = torch.distributed.distributed_c10d._get_process_group_store(
        group or torch.distributed.group.WORLD
    )
    bootstrap = Bootstrap.from_store(store, rank, size, timeout=timeout)
    return Communicator(bootstrap, device, backend)
