"""PyTorch and CuPy on one pool. test_api_allocators.py runs these in a process of their own, since
PyTorch takes its allocator only before it first uses CUDA."""

import contextlib
import gc
import threading
import time

import pytest
import torch
import torch.multiprocessing
from torch.multiprocessing.reductions import reduce_tensor

import galop
import galop.torch

MIB = 1 << 20
BUSY_CYCLES = 200_000_000


@pytest.fixture(scope="session", autouse=True)
def pool():
    pool = galop.Resource("cuda:0").pool(max_bytes=2048 * MIB)
    galop.torch.use_allocator(pool)
    return pool


def settle():
    """Gives what is live once all that can go has gone."""
    gc.collect()
    torch.cuda.synchronize()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    return torch.cuda.memory_allocated()


def block(mebibytes):
    return torch.empty(mebibytes * MIB, dtype=torch.uint8, device="cuda")


def model():
    torch.manual_seed(0)
    layers = torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.Linear(256, 64)
    return torch.nn.Sequential(*layers).cuda()


def capture(function, **options):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        function()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side, **options):
        result = function()
    return graph, result


def test_it_is_installed_once(pool):
    with pytest.raises(galop.Error, match="already has"):
        galop.torch.use_allocator(pool)


@pytest.mark.parametrize("private", [False, True])
def test_a_block_waits_for_the_streams_that_used_it(private):
    other = torch.cuda.Stream()
    torch.zeros(1, device="cuda").add_(1).clone()  # loading a kernel would wait for the GPU
    with torch.cuda.use_mem_pool(torch.cuda.MemPool()) if private else contextlib.nullcontext():
        x = torch.ones(MIB, device="cuda")
        seen = torch.empty_like(x)
        other.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(other):
            torch.cuda._sleep(BUSY_CYCLES)
            seen.copy_(x)
        x.record_stream(other)
        del x
        torch.zeros(MIB, device="cuda")
    torch.cuda.synchronize()
    assert seen.min().item() == 1


def test_statistics(pool):
    before = settle()
    torch.cuda.reset_peak_memory_stats()
    x, small = block(64), torch.empty(3, device="cuda")
    assert torch.cuda.memory_allocated() == before + 64 * MIB + 512
    assert torch.cuda.memory_reserved() == pool.stats().reserved_bytes >= 64 * MIB
    del x, small
    assert torch.accelerator.memory_allocated() == settle() == before
    assert torch.cuda.max_memory_allocated() == before + 64 * MIB + 512
    assert torch.cuda.max_memory_reserved() >= torch.cuda.memory_reserved() + 64 * MIB
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == before
    assert torch.cuda.max_memory_reserved() == torch.cuda.memory_reserved()
    assert "Allocated memory" in torch.cuda.memory_summary()


def test_running_out_is_pytorchs_own_error():
    refusals = torch.cuda.memory_stats().get("num_ooms", 0)
    with pytest.raises(torch.OutOfMemoryError, match=r"CUDA out of memory.*limit"):
        block(4096)
    torch.cuda.set_per_process_memory_fraction(1e-9)
    with pytest.raises(torch.OutOfMemoryError, match="fraction"):
        block(1)
    torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] == refusals + 2
    assert block(1).zero_().sum().item() == 0


def test_a_graph_keeps_its_memory_and_gives_it_back(pool):
    settle()
    before = pool.stats().live_bytes
    net, x = model().requires_grad_(False), torch.randn(1024, 64, device="cuda")
    graph, (y, noise) = capture(lambda net=net, x=x: (net(x), torch.rand(8, device="cuda")))
    torch.cuda.empty_cache()
    others = [torch.ones(1 << power, device="cuda") for power in range(10, 22)]
    noises = set()
    for _ in range(3):
        x.normal_()
        graph.replay()
        assert torch.equal(y, net(x))
        noises.add(tuple(noise.tolist()))
    assert len(noises) == 3 and all(other.min().item() == 1 for other in others)
    del graph, y, noise, net, x, others
    settle()
    assert pool.stats().live_bytes <= before + 1024  # the random generator keeps two words


def test_graphs_that_share_a_pool_share_their_temporaries(pool):
    x, handle = torch.ones(8 * MIB, device="cuda"), torch.cuda.graph_pool_handle()
    (x * 2).sum()  # loads the kernels
    graphs, totals, sizes = [], [], set()
    for n in range(5):
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1], pool=handle):
            totals.append((x * n).sum())
        sizes.add(pool.stats().live_bytes)
    assert max(sizes) - min(sizes) < MIB
    for graph in graphs:
        graph.replay()
    assert [total.item() for total in totals] == [8 * MIB * n for n in range(5)]


def test_graphed_training_gives_the_same_gradients():
    eager, x = model(), torch.randn(32, 64, device="cuda")
    graphed = torch.cuda.make_graphed_callables(model(), (x,))
    for net in (eager, graphed):
        net(x + 1).square().sum().backward()
    for ours, theirs in zip(graphed.parameters(), eager.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad)


def test_a_mempool_keeps_its_blocks_apart(pool):
    settle()
    before = pool.stats().live_bytes
    private = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(private):
        assert private.use_count() == 2
        address = block(32).data_ptr()
        elsewhere = []
        thread = threading.Thread(target=lambda: elsewhere.append(block(32).data_ptr()))
        thread.start()
        thread.join()
    settle()
    assert address not in (block(32).data_ptr(), *elsewhere)
    with torch.cuda.use_mem_pool(private):
        survivor = block(32).fill_(1)
    assert survivor.data_ptr() == address
    del private
    settle()
    assert survivor.min().item() == 1
    del survivor
    settle()
    assert pool.stats().live_bytes == before


@pytest.mark.parametrize(
    "options", [{"backend": "cudagraphs"}, {"mode": "reduce-overhead"}], ids=["trees", "inductor"]
)
def test_compiled_graphs_that_branch_after_a_replay(options):
    from torch._inductor import config
    from torch._inductor.cudagraph_trees import get_manager

    def first(x):
        return x.sin() * 2, x + 1

    def second(y):
        return (y * y).cos()

    def third(y):
        return y.exp() - y

    torch.compiler.reset()
    one, two, three = (torch.compile(each, **options) for each in (first, second, third))
    with config.patch({"triton.slow_path_cudagraph_asserts": True, "compile_threads": 1}):
        for compiled, plain in [(two, second)] * 3 + [(three, third)] * 3 + [(two, second)]:
            torch.compiler.cudagraph_mark_step_begin()
            x = torch.randn(4096, device="cuda", requires_grad="backend" in options)
            kept, y = one(x)
            z = compiled(y)
            del y
            torch.testing.assert_close((kept, z), (first(x)[0], plain(x + 1)))
            if x.requires_grad:
                expected = torch.autograd.grad((first(x)[0] + plain(x + 1)).sum(), x)
                torch.testing.assert_close(torch.autograd.grad((kept + z).sum(), x), expected)
        assert get_manager(0, create_if_none_exists=False).debug_checkpointing_counter > 0
    del kept, z
    torch.compiler.reset()


@pytest.mark.parametrize("keep", [True, False])
def test_a_model_and_its_graph_sleep(pool, keep):
    net, x = model().requires_grad_(False), torch.randn(16, 64, device="cuda")
    graph, y = capture(lambda: net(x))
    saved, inputs = {name: value.cpu() for name, value in net.state_dict().items()}, x.cpu()
    expected = net(x).cpu()
    pool.sleep(keep)
    assert torch.cuda.memory_reserved() == 0
    with pytest.raises(RuntimeError, match="asleep"):
        block(1)
    pool.wake()
    if not keep:
        net.load_state_dict(saved)
        x.copy_(inputs)
    graph.replay()
    assert torch.equal(y.cpu(), expected) and torch.equal(net(x).cpu(), expected)


def consume(inbox, outbox):
    """Under PyTorch's own allocator."""
    view, parameter, empty = inbox.get()
    outbox.put((view.tolist(), type(parameter), parameter.requires_grad, empty.shape))
    view.add_(1)
    torch.cuda.synchronize()
    outbox.put("written")
    inbox.get()
    outbox.put(view.tolist())
    del view, parameter
    outbox.put("released")


def test_multiprocessing():
    before, context = settle(), torch.multiprocessing.get_context("spawn")
    inbox, outbox = context.SimpleQueue(), context.Queue()
    child = context.Process(target=consume, args=(inbox, outbox), daemon=True)
    child.start()
    x = torch.zeros(3, 4, device="cuda").add_(0)
    torch.cuda._sleep(BUSY_CYCLES)
    x.add_(2)
    inbox.put((x[1:, ::2], torch.nn.Parameter(torch.ones(2, device="cuda")), x.new_empty(0, 3)))
    assert outbox.get(timeout=60) == ([[2, 2]] * 2, torch.nn.Parameter, True, (0, 3))
    assert outbox.get(timeout=60) == "written" and x[2].tolist() == [3, 2, 3, 2]
    del x
    torch.zeros(3, 4, device="cuda").sum().item()
    inbox.put(None)
    assert (outbox.get(timeout=60), outbox.get(timeout=60)) == ([[3, 3]] * 2, "released")
    child.join()
    deadline = time.monotonic() + 10
    while torch.cuda.memory_allocated() != before:
        assert time.monotonic() < deadline


def test_a_handle_can_be_opened_again_while_its_tensor_lives():
    x = torch.arange(4, device="cuda")
    rebuild, fields = reduce_tensor(x)
    assert [rebuild(*fields).tolist() for _ in range(3)] == [[0, 1, 2, 3]] * 3


def test_cupy_shares_the_pool(pool):
    cupy = pytest.importorskip("cupy")
    import galop.cupy

    galop.cupy.use_allocator(pool)
    address, growths = block(100).data_ptr(), pool.stats().upstream_allocations
    x = cupy.full(100 * MIB, 3, "uint8")
    assert (x.data.ptr, pool.stats().upstream_allocations) == (address, growths)
    assert torch.from_dlpack(x).max().item() == 3
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(4096 * MIB, "uint8")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        y = x[:8] + x[:8] + x[:8]
        stream.begin_capture()
        y = x[:8] + x[:8] + x[:8]
        graph = stream.end_capture()
        others = [cupy.zeros(8, "uint8") for _ in range(4)]
        graph.launch(stream)
        assert y.tolist() == [9] * 8 and not any(other.any() for other in others)
