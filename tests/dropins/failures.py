"""What goes wrong. Each case runs on every rank; see run.py."""

import atexit
import datetime
import os
import time
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import distribute_tensor

from calls import only_on, place


def fails(pattern):
    return pytest.raises(dist.DistBackendError, match=pattern)


def _warm_up(device, group=None):
    dist.all_reduce(torch.ones(1, device=device), group=group)
    dist.barrier(group)


def _settle(device, group=None):
    """On a GPU, it is the next call that fails."""
    if device.type == "cuda":
        torch.cuda.synchronize()
        dist.all_reduce(torch.ones(1, device=device), group=group)


def _uneven(device):
    return torch.ones(4 + (dist.get_rank() == 1), device=device)


def _post_uneven(tensor):
    """Rank 1 is last, or another rank's call could fail at once."""
    rank, size = place()
    store = dist.distributed_c10d._get_default_store()
    if rank == 1:
        store.wait([f"posted{peer}" for peer in range(size) if peer != 1])
    work = dist.all_reduce(tensor, async_op=True)
    store.set(f"posted{rank}", "")
    return work


def refusals_leave_the_group_whole(device):
    _, size = place()
    x = torch.ones(size + 1, device=device)
    mesh = dist.init_device_mesh(device.type, (size,))
    for pattern, call in [
        ("sparse tensors", lambda: dist.all_reduce(x.to_sparse())),
        ("meta tensors", lambda: dist.all_reduce(x.to("meta"))),
        ("a DTensor", lambda: dist.all_reduce(distribute_tensor(x, mesh))),
        ("one tensor a rank", lambda: dist.group.WORLD.allreduce([x, x])),
        ("needs a tensor of", lambda: dist.all_gather_into_tensor(x.clone(), x)),
        ("cannot split", lambda: dist.all_to_all_single(x.clone(), x)),
        (f"no rank {size}", lambda: dist.group.WORLD.broadcast(x, size)),
    ]:
        with pytest.raises((NotImplementedError, ValueError), match=pattern):
            call()
    dist.all_reduce(x)
    assert x[0].item() == size


def ranks_that_disagree_fail_only_their_group(device):
    group = dist.new_group()
    _warm_up(device, group)
    with fails("ranks disagree.*rank 1"):
        dist.all_reduce(_uneven(device), group=group)
        _settle(device, group)
    _warm_up(device)


def a_future_fails(device):
    only_on(device, "cpu")
    work = _post_uneven(_uneven(device))
    with pytest.raises(RuntimeError, match="ranks disagree"):
        work.get_future().wait()
    assert not work.is_success()


def a_late_rank_is_named(device):
    rank, _ = place()
    group = dist.new_group()
    _warm_up(device, group)
    group.set_timeout(datetime.timedelta(seconds=0.3))
    if rank != 1:
        with fails("timeout.*rank 1"):
            dist.all_reduce(torch.ones(1, device=device), group=group)
            _settle(device, group)
    dist.barrier()
    with fails("timeout.*rank 1"):
        dist.all_reduce(torch.ones(1, device=device), group=group)


def a_wait_has_its_own_timeout(device):
    rank, size = place()
    x, other = torch.ones(1, device=device), dist.new_group()
    _warm_up(device)
    if rank == 0:
        work = dist.all_reduce(x, async_op=True)
        with fails("not done after 0.05 s"):
            work.wait(datetime.timedelta(seconds=0.05))
    dist.barrier(other)
    (work if rank == 0 else dist.all_reduce(x, async_op=True)).wait()
    assert x.item() == size


def a_dead_rank_is_named(device):
    _warm_up(device)
    if dist.get_rank() == 1:
        os._exit(0)
    with fails("rank 1"):
        dist.all_reduce(torch.ones(1, device=device))
        _settle(device)


def an_abort_frees_the_peers(device):
    _warm_up(device)
    if dist.get_rank() == 1:
        time.sleep(0.1)
        dist.distributed_c10d._abort_process_group()
        return
    with fails("rank 1 aborted"):
        dist.all_reduce(torch.ones(1, device=device))
        _settle(device)


def a_failure_that_nobody_waits_for_comes_at_the_end(device):
    _warm_up(device)
    _post_uneven(_uneven(device))
    with fails("ranks disagree"):
        dist.destroy_process_group()


def or_at_exit(device):
    _warm_up(device)
    _post_uneven(_uneven(device))
    with mock.patch("os._exit") as end:
        atexit._run_exitfuncs()
    end.assert_called_once_with(1)


def or_interrupts_the_program(device):
    only_on(device, "cuda")
    _warm_up(device)
    with fails("ranks disagree"):
        dist.all_reduce(_uneven(device))
        for _ in range(1000):
            time.sleep(0.01)
