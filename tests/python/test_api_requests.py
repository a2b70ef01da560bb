"""Posting, groups, strided arrays, and communicators that members alone make."""

import gc
import math
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import galop
from package import fails, on_ranks

LARGE = 300_000


@pytest.fixture
def comms():
    return galop.Communicator.all(["cpu"] * 2, timeout=30)


def test_two_ranks_both_send_first():
    def rank(comm):
        peer, got = 1 - comm.rank, np.zeros((2, LARGE))
        sent = [comm.isend(np.full(LARGE, comm.rank + tag, float), peer, tag) for tag in (0, 5)]
        comm.recv(got[1], peer, tag=5)
        received = comm.irecv(got[0], None)
        for request in [*sent, received]:
            request.wait()
        return received.source, received.done(), got.min(axis=1).tolist()

    assert on_ranks(2, rank) == [(1, True, [1, 6]), (0, True, [0, 5])]


def test_a_posted_collective_is_done_once_all_have_posted(comms):
    x = np.ones((2, 4))
    first = comms[0].allreduce(x[0], wait=False, timeout=math.inf)
    assert not first.done()
    comms[1].allreduce(x[1])
    assert first.exception() is None
    assert x.tolist() == [[2] * 4] * 2


def test_callbacks_run_with_no_further_call(comms):
    called, seen = threading.Event(), []
    request = comms[0].barrier(wait=False, timeout=0.05)
    request.add_done_callback(lambda done: seen.append(done.exception().code))
    request.add_done_callback(lambda _: called.set())
    assert called.wait(30)
    request.add_done_callback(seen.append)
    assert seen == [galop.Code.TIMEOUT, request]
    with fails("TIMEOUT", "barrier is not done after 0.05 s"):
        request.wait()
    with fails("TIMEOUT", "aborted by rank 0"):
        comms[1].check()


def test_a_dropped_request_keeps_its_array_until_it_is_done(comms):
    x, y, freed = np.arange(LARGE), np.zeros(LARGE, int), threading.Event()
    weakref.finalize(x, freed.set)
    comms[0].isend(x, 1)
    del x
    gc.collect()
    assert not freed.is_set()
    comms[1].recv(y, 0)
    assert (y == np.arange(LARGE)).all()
    assert freed.wait(30)


def test_closing_cancels_a_receive_that_was_dropped(comms):
    comms[0].irecv(np.zeros(1), 1)
    comms[0].close()
    comms[1].check()
    assert comms[1].lost() == [0]
    assert comms[1].shrink().size == 1


@pytest.mark.parametrize("wait", [True, False])
def test_one_thread_drives_two_ranks_in_a_group(comms, wait):
    x, y = np.repeat([[1.0], [2.0]], LARGE, axis=1), np.zeros((LARGE, 2))
    sums = np.ones((2, 3))
    with galop.group(wait=wait) as group:
        for r, comm in enumerate(comms):
            comm.send(x[r], 1 - r)
            with galop.group():
                comm.recv(y[:, r], 1 - r)
            comm.allreduce(sums[r])
    assert (group.request is None) == wait
    wait or group.request.wait()
    assert (y == [2, 1]).all()
    assert (sums == 2).all()


def test_an_exception_in_a_group_aborts_its_communicators(comms):
    with fails("ARGUMENT", "a group takes `wait`"), galop.group():
        comms[0].barrier()
        comms[0].isend(np.zeros(1), 1)
    with fails("CANCELLED", "a group takes `wait`"):
        comms[1].barrier()


@pytest.mark.parametrize("wait", [True, False])
def test_strided_arrays(wait):
    def rank(comm):
        x, rows = np.arange(12.0).reshape(3, 4), np.zeros((2, 6))
        requests = [
            comm.allreduce(x[:, ::2], wait=wait),
            comm.allgather(x[::-1, 1:2], rows.T[:, :1], wait=wait),
        ]
        for request in filter(None, requests):
            request.wait()
        return x[2].tolist(), rows.tolist()

    assert on_ranks(2, rank) == [([16, 9, 20, 11], [[9, 5, 1] * 2, [0] * 6])] * 2


@pytest.mark.parametrize(
    ("dtype", "scale"), [(float, 0.5), (float, 3), (int, 3), (float, np.array([0.25]))]
)
def test_a_scale_multiplies_one_ranks_input(comms, dtype, scale):
    x = np.ones((2, 3), dtype)
    with galop.group():
        comms[0].allreduce(x[0], scale=scale)
        comms[1].allreduce(x[1])
    assert (x == 1 + scale).all()
    alone = galop.Communicator.all(["cpu"])[0]
    alone.reduce(x[0], x[1], scale=scale)
    assert (x[1] == (1 + scale) * scale).all()


def test_capsules_stand_for_arrays(comms):
    x = np.ones((2, 3))
    request = comms[0].allreduce(x[0].__dlpack__(), wait=False)
    comms[1].allreduce(x[1].__dlpack__())
    request.wait()
    assert (x == 2).all()


def test_ranks_meet_by_a_token_and_make_a_subset():
    token = galop.Bootstrap.token()

    def rank(r):
        comm = galop.Communicator(galop.Bootstrap.from_token(token, r, 3))
        return None if r == 1 else comm.subset([2, 0]).rank

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(rank, range(3))) == [1, None, 0]
    with fails("ARGUMENT", "no token"):
        galop.Bootstrap.from_token(b"galop", 0, 1)


@pytest.mark.heavy
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_parameters_and_strided_tensors_of_pytorch(device):
    torch = pytest.importorskip("torch")
    store = torch.distributed.HashStore()

    def rank(r):
        comm = galop.Communicator(galop.Bootstrap.from_store(store, r, 2, timeout=30), device)
        weight = torch.nn.Parameter(torch.arange(6.0, device=device).reshape(2, 3))
        got = torch.zeros(3, 2, device=device)
        comm.allreduce(weight)
        comm.allreduce(weight.t(), wait=False).wait()
        requests = [comm.isend(weight, 1 - r, tag=1), comm.irecv(got.t(), 1 - r, tag=1)]
        for request in requests:
            request.wait()
        comm.barrier()
        with fails("ARGUMENT", "share memory") if r else fails("CANCELLED", "share memory"):
            comm.allreduce(got[:1].expand(2, 2)) if r else comm.barrier()
        return weight.requires_grad, got.t().tolist()

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(rank, range(2))) == [(True, [[0, 4, 8], [12, 16, 20]])] * 2
