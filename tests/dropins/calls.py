"""The calls of torch.distributed. Each case runs on every rank; see run.py."""

import threading
import time
import unittest

import torch
import torch._dynamo  # which functional collectives would import on each rank
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp

LARGE = 1 << 20  # elements, more than any queue holds


def place():
    return dist.get_rank(), dist.get_world_size()


def only_on(device, kind):
    if device.type != kind:
        raise unittest.SkipTest(f"it needs {kind} tensors")


def ramp(rank, device, *shape):
    count = torch.Size(shape).numel()
    return (100 * rank + torch.arange(count, device=device) % 97).float().view(shape)


def same(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0, check_stride=False)


def strided(tensor):
    return tensor.mT.contiguous().mT


def _check_collectives(device, layout, is_async):
    rank, size = place()
    each = [ramp(peer, device, 2 * size, 3) for peer in range(size)]
    mine, total = each[rank], sum(each)

    def call(function, *arguments, **keywords):
        work = function(*arguments, **keywords, async_op=is_async)
        assert (work is not None) == is_async
        if work:
            work.wait()

    def new(like=mine):
        return layout(like.clone())

    def blanks():
        return [new(mine * 0) for _ in each]

    call(dist.all_reduce, x := new())
    same(x, total)
    call(dist.reduce, x := new(), 1, ReduceOp.MAX)
    same(x, each[-1] if rank == 1 else mine)
    call(dist.broadcast, x := new(), 1)
    same(x, each[1])
    call(dist.all_gather, parts := blanks(), new())
    same(parts, each)
    call(dist.all_gather_into_tensor, x := new(torch.cat(blanks())), new())
    same(x, torch.cat(each))
    call(dist.reduce_scatter, x := new(), [new(mine + peer) for peer in range(size)])
    same(x, total + size * rank)
    call(dist.reduce_scatter_tensor, x := new(mine[:2]), new())
    same(x, total.chunk(size)[rank])
    call(dist.gather, new(), parts := blanks() if rank == 1 else None, 1)
    same(parts, each if rank == 1 else None)
    call(dist.scatter, x := new(), [new(-part) for part in each] if rank == 1 else None, 1)
    same(x, -mine)
    call(dist.all_to_all, parts := blanks(), [new(mine + peer) for peer in range(size)])
    same(parts, [part + rank for part in each])
    call(dist.all_to_all_single, x := new(), new())
    same(x, torch.cat([part.chunk(size)[rank] for part in each]))
    call(dist.barrier)


def collectives(device):
    for is_async in [False, True]:
        _check_collectives(device, lambda x: x, is_async)


def strided_tensors_and_parameters(device):
    for is_async in [False, True]:
        _check_collectives(device, strided, is_async)
        _check_collectives(device, lambda x: torch.nn.Parameter(strided(x)), is_async)
    with torch.inference_mode():
        _check_collectives(device, strided, is_async=True)
    saved = torch.ones(2, device=device)
    loss = (saved * torch.ones_like(saved, requires_grad=True)).sum()
    dist.broadcast(saved, 0)
    loss.backward()  # as on Gloo, autograd does not count the write
    negated = torch.tensor([1j], device=device).conj().imag
    dist.all_reduce(negated)
    assert negated.item() == -place()[1]
    pending = functional.all_reduce(saved, "max", dist.group.WORLD)
    dist.all_reduce(pending)
    assert pending.tolist() == [place()[1]] * 2


def uneven_parts(device):
    rank, size = place()
    each = [ramp(peer, device, peer) for peer in range(size)]
    dist.all_gather(parts := [part * 0 for part in each], each[rank])
    same(parts, each)
    dist.reduce_scatter(x := each[rank] * 0, each)
    same(x, size * each[rank])
    x = torch.empty(size * rank, 2, device=device)
    send = torch.full((sum(range(size)), 2), float(rank), device=device)
    dist.all_to_all_single(x, send, [rank] * size, list(range(size)))
    assert x[:, 1].tolist() == [peer for peer in range(size) for _ in range(rank)]


def reductions(device):
    rank, size = place()
    premultiplied = dist._make_nccl_premul_sum
    for op, value, wanted in [
        (ReduceOp.PRODUCT, 2, 2**size),
        (ReduceOp.MIN, rank + 0.5, 0.5),
        (ReduceOp.AVG, 2.0 * rank, size - 1.0),
        (ReduceOp.BOR, 1 << rank, 2**size - 1),
        (ReduceOp.BAND, 4 + rank % 2, 4),
        (ReduceOp.BXOR, 1, size % 2),
        (ReduceOp.SUM, rank == 1, True),
        (ReduceOp.SUM, 1 + 2j, size * (1 + 2j)),
        (premultiplied(0.5), 4.0, 2.0 * size),
        (premultiplied(torch.tensor([0.25], device=device)), 4.0, 1.0 * size),
    ]:
        dist.all_reduce(x := torch.tensor(value, device=device), op)
        assert x.item() == wanted, op


def a_row_has_the_same_sum_in_any_batch(device):
    rank, size = place()
    torch.manual_seed(0)
    each = torch.randn(size, 300, 1000).bfloat16()
    in_rank_order = sum(part.float() for part in each).bfloat16()
    for rows in [1, 7, 300]:
        dist.all_reduce(x := each[rank, :rows].to(device, copy=True))
        same(x.cpu(), in_rank_order[:rows])
    x = torch.empty(300 // size, 1000, dtype=torch.bfloat16, device=device)
    dist.reduce_scatter_tensor(x, each[rank].to(device))
    same(x.cpu(), in_rank_order.chunk(size)[rank])
    dist.reduce(x := each[rank].to(device, copy=True), 1)
    same(x.cpu(), in_rank_order if rank == 1 else each[rank])


def work_returns_before_the_peers_call(device):
    rank, size = place()
    store = dist.distributed_c10d._get_default_store()
    dist.all_reduce(torch.ones(1, device=device))
    x = strided(torch.ones(2, 2, device=device))
    if rank:
        store.wait(["posted"])
    work = dist.all_reduce(x, async_op=True)
    if rank == 0:
        assert not work.is_completed()
        store.set("posted", "")

    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    assert work.get_future().then(again).wait().tolist() == [[size**2] * 2] * 2
    while not work.is_completed():
        time.sleep(0.001)
    dist.all_reduce(x, async_op=True)  # and dropped
    dist.barrier()
    assert x.tolist() == [[size**3] * 2] * 2


def all_send_first(device):
    rank, size = place()
    after, before = (rank + 1) % size, (rank - 1) % size
    for _ in range(2):
        x = torch.zeros(LARGE // 2, 2, device=device)
        x = x if dist.get_backend() == "nccl" else strided(x)  # that one ignores strides
        sent = ramp(rank, device, LARGE // 2, 2)
        operations = [dist.P2POp(dist.isend, sent, after), dist.P2POp(dist.irecv, x, before)]
        for work in dist.batch_isend_irecv(operations):
            work.wait()
        same(x, ramp(before, device, LARGE // 2, 2))


def two_ranks_send_while_the_rest_wait(device):
    rank, _ = place()
    if rank == 0:
        works = [dist.isend(torch.full((3,), tag, device=device), 1, tag=tag) for tag in [5, 0, 7]]
        assert all(work.wait() for work in works)
    for tag in [7, 0, 5] if rank == 1 else []:
        x = torch.full((3,), -1, device=device)
        assert dist.recv(x, 0, tag=tag) == 0
        assert x.tolist() == [tag] * 3
    dist.barrier()


def any_source(device):
    only_on(device, "cpu")
    rank, size = place()
    x = torch.tensor(rank)
    if rank:
        dist.send(x, 0, tag=3)
    else:
        got = sorted((dist.recv(x, tag=3), x.item()) for _ in range(1, size))
        assert got == [(peer, peer) for peer in range(1, size)]
    dist.barrier()
    dist.irecv(x)  # which nothing matches, and which must not hold up the end


def one_thread_sends_while_another_is_in_a_collective(device):
    rank, size = place()
    x, y = torch.ones(1, device=device), torch.tensor(rank, device=device)
    if rank == 0:
        threading.Timer(0.05, dist.send, [y, 1]).start()
    if rank == 1:
        dist.recv(y, 0)
        assert y.item() == 0
    dist.all_reduce(x)
    assert x.item() == size


def coalescing_and_objects(device):
    rank, size = place()
    for named in [None, device]:
        xs = [torch.ones(count, device=device) for count in (1, 5)]
        with dist._coalescing_manager(device=named, async_ops=True) as manager:
            for x in xs:
                dist.all_reduce(x)
        manager.wait()
        assert torch.cat(xs).tolist() == [size] * 6
    dist.all_gather_object(objects := [None] * size, {"rank": "x" * rank})
    assert objects == [{"rank": "x" * peer} for peer in range(size)]
    assert dist.group.WORLD.allreduce(xs[0], ReduceOp.PRODUCT).wait()
    assert xs[0].item() == size**size


def groups_that_only_members_make(device):
    rank, size = place()
    members = [0, size - 1]
    for _ in range(2 if rank in members else 0):  # under one name
        group = dist.new_group(members, use_local_synchronization=True)
        dist.all_reduce(x := torch.tensor(rank, device=device), group=group)
        assert x.item() == size - 1
        dist.destroy_process_group(group)
    dist.barrier()


def a_bound_device_and_split_groups(device):
    rank, size = place()
    store, backend = dist.distributed_c10d._get_default_store(), dist.get_backend()
    is_old = torch.__version__ < "2.16"
    if is_old:
        only_on(device, "cuda")
    dist.destroy_process_group()
    store, bound = dist.PrefixStore("again", store), torch.device(device.type, 0)
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, device_id=bound)
    dist.all_reduce(x := torch.tensor(1, device=device), group=dist.new_group())
    assert x.item() == size
    if is_old:  # it cannot split a Python back end, and crashes on a second world of NCCL's
        return
    halves = [list(range(first, size, 2)) for first in range(2)]
    dist.all_reduce(x := torch.tensor(rank, device=device), group=dist.split_group(None, halves))
    assert x.item() == sum(halves[rank % 2])


def work_follows_its_stream_and_overlaps_compute(device):
    only_on(device, "cuda")
    rank, size = place()
    store = dist.distributed_c10d._get_default_store()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        dist.all_reduce(x := torch.zeros(LARGE, device=device))
        assert (x + 1).sum().item() == LARGE  # which loads those kernels
        if rank:
            store.wait(["computed"])
        torch.cuda._sleep(10**7)
        work = dist.all_reduce(x.add_(1), async_op=True)
        if rank == 0:
            stream.synchronize()
            store.set("computed", "")
        work.wait()
        assert x.sum().item() == size * LARGE


def captured_in_a_graph(device):
    only_on(device, "cuda")
    rank, size = place()
    x, passed = torch.ones(2, LARGE, device=device)
    parts = [torch.empty(2, device=device) for _ in range(size)]

    def step():
        dist.all_reduce(x)
        dist.all_gather(parts, x[:2] + rank, async_op=True).wait()
        send = dist.P2POp(dist.isend, x + rank, (rank + 1) % size)
        for work in dist.batch_isend_irecv(
            [send, dist.P2POp(dist.irecv, passed, (rank - 1) % size)]
        ):
            work.wait()

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    for value in [2, 3]:
        x.fill_(value)
        graph.replay()
        dist.all_reduce(x)
        assert [part[1].item() for part in parts] == [size * value + peer for peer in range(size)]
        assert passed[-1].item() == size * value + (rank - 1) % size
        assert x[-1].item() == size * size * value
    del graph
