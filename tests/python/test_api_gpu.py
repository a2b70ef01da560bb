"""Streams, collectives and PyTorch's allocator on a GPU.

A test of ordering first keeps a stream busy, so that work which failed to wait would run early.
"""

import sys
import threading

import numpy as np
import pytest

import galop
from harness import BUILD, MODES, ROOT, succeed
from package import ENVIRONMENT, on_ranks

pytestmark = pytest.mark.gpu
BUSY_CYCLES = 200_000_000


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def filled_late(torch, value):
    """A tensor that gets its value only after the current stream has been busy."""
    x = torch.zeros(1024, device="cuda").fill_(0)  # loads the kernel, which would wait for the GPU
    torch.cuda.current_stream().synchronize()
    torch.cuda._sleep(BUSY_CYCLES)
    return x.fill_(value)


def test_a_consumer_waits_for_the_producers_stream(torch):
    producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()
    with torch.cuda.stream(producer):
        x = filled_late(torch, 7)
        tensor = galop.from_dlpack(x)
    assert (tensor.device, tensor.stream.handle) == ("cuda:0", producer.cuda_stream)
    with torch.cuda.stream(consumer):
        back = torch.from_dlpack(tensor)
        assert back.data_ptr() == x.data_ptr()
        assert back.cpu().tolist() == [7] * 1024


def test_copies_between_host_and_gpu(torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = galop.from_dlpack(filled_late(torch, 3))
    assert np.from_dlpack(tensor.copy("cpu")).tolist() == [3] * 1024
    assert torch.from_dlpack(galop.from_dlpack(np.arange(3)).copy("cuda")).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "make", [lambda: galop.Resource("cuda").pool(), galop.Resource.driver_pool]
)
def test_pytorch_can_use_a_pools_memory(torch, make):
    pool = make()
    x = torch.from_dlpack(galop.empty(256, "float32", resource=pool, stream=galop.Stream()))
    assert x.fill_(2).sum().item() == 512
    assert pool.stats().live_bytes >= 1024


def test_a_kernel_runs_on_its_arrays_stream(torch):
    module = galop.Module(BUILD / "tests/kernels.ptx")
    scale = module.kernel("scale", ["handle", "float32", "int32"], ["blockIdx.x", "threadIdx.x"])
    module.preload()
    for stream in [None, galop.Stream()]:
        with torch.cuda.stream(torch.cuda.Stream()):
            x = filled_late(torch, 3)
            scale(x, 2.0, 1024, 4, 256, stream=stream)
            assert x.tolist() == [6] * 1024


def test_collectives_run_on_the_current_stream(torch):
    def rank(comm):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = filled_late(torch, comm.rank + 1)
            comm.allreduce(x)
            comm.sync()
            return x.tolist()

    assert on_ranks(2, rank, "cuda:0") == [[3] * 1024] * 2


def test_a_worker_gets_an_array_only_once_it_is_ready(torch):
    with galop.Session(2, device="cuda:0") as session, torch.cuda.stream(torch.cuda.Stream()):
        x = filled_late(torch, 4)
        shared = session.put(x)
        shared.set(x, 1)
        assert shared.get(1).address == x.data_ptr() != shared.get(0).address
        total = session.function("allreduce_sum")(shared)
        assert torch.from_dlpack(total.get()).tolist() == [8] * 1024


@pytest.mark.parametrize("source", ["put", "function"])
def test_a_dropped_array_is_not_reused_while_a_worker_reads_it(torch, source):
    def full(value):
        return torch.full((1024,), float(value), device="cuda")

    def stall_the_worker():
        with torch.cuda.stream(torch.cuda.ExternalStream(galop.current_worker().stream.handle)):
            torch.cuda._sleep(BUSY_CYCLES)

    with galop.Session(device="cuda:0") as session:
        x = session.put(full(4)) if source == "put" else session.put(full)(4)
        is_dropped = threading.Event()
        announce = session.put(is_dropped.set)
        session.put(stall_the_worker)()
        total = session.function("allreduce_sum")(x)
        del x
        announce()
        assert is_dropped.wait(30)
        bystanders = [full(9) for _ in range(8)]
        assert torch.from_dlpack(total.get()).tolist() == [4] * 1024
        assert all(each.eq(9).all() for each in bystanders)


@pytest.mark.parametrize("own_stream", [False, True])
def test_a_workers_tensor_is_not_reused_while_pytorch_reads_it(torch, own_stream):
    stream = torch.cuda.Stream() if own_stream else torch.cuda.default_stream()
    with galop.Session(device="cuda:0") as session, torch.cuda.stream(stream):
        copy, x = torch.ones(1024, device="cuda"), session.empty(1024, "float32")
        x.write(np.full(1024, 4, np.float32))
        shared = torch.from_dlpack(x.get())
        torch.cuda._sleep(BUSY_CYCLES)
        copy.copy_(shared)
        del shared, x
        session.empty(1024, "float32").write(np.full(1024, 9, np.float32))
        assert copy.tolist() == [4] * 1024


@pytest.mark.parametrize("mode", MODES)
def test_a_program_as_a_graph(mode):
    with galop.Session(2, mode=mode, device="cuda:0") as session:
        allreduce, x = session.function("allreduce_sum"), session.empty(4, "int32")
        twice = session.program(lambda x: allreduce(allreduce(x)), graph=True)
        into = np.zeros(4, np.int32)
        for value in range(3):
            x.write(np.full(4, value, np.int32))
            twice(x).read(into)
            assert into.tolist() == [4 * value] * 4


def test_cupy_arrays_pass_both_ways_in_order(torch):
    cupy = pytest.importorskip("cupy")
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = galop.from_dlpack(filled_late(torch, 5))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.from_dlpack(tensor)
        assert x.get().tolist() == [5] * 1024
        back = galop.from_dlpack(x)
        assert (back.address, back.stream.handle) == (tensor.address, stream.ptr)


def test_a_model_trains_to_the_same_losses_on_the_pool():
    example = [sys.executable, ROOT / "examples/python/torch_allocator.py"]
    ours = succeed(*example, env=ENVIRONMENT)
    assert ours.stdout == succeed(*example, "--native", env=ENVIRONMENT).stdout
    assert len(ours.stdout.split()) == 20
    assert "MemoryStats" in ours.stderr and " allocations=0," not in ours.stderr
