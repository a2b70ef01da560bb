"""Python functions in programs that are captured as graphs."""

import numpy as np
import pytest

import galop
from harness import succeed
from package import ENVIRONMENT, on_ranks, script

pytestmark = pytest.mark.gpu

# The bystanders take what memory the library has cached for the worker's stream.
REPLAYS = """
    import galop, numpy as np
    {prepare}
    bystanders = []

    def step(x):
        with own_stream():
            temporary = library.from_dlpack(x) * 2
            galop.current_worker().world.allreduce(temporary)
            return temporary + 1

    def surround():
        with own_stream():
            bystanders.extend(full(7) for _ in range(16))

    with galop.Session(2, device="cuda:0") as session:
        x, into = session.empty(1024, "float32"), np.zeros(1024, np.float32)
        function, fill_up = session.put(step), session.put(surround)
        program = session.program(lambda x: function(function(x)), graph=True)
        for value in range(3):
            x.write(np.full(1024, value, np.float32))
            program(x).read(into)
            assert (into == 4 * (4 * value + 1) + 1).all(), into
            fill_up()
            session.sync()
        assert all((each == 7).all() for each in bystanders)
        bystanders.clear()
        del program
        session.sync()
        {afterwards}
    """
TORCH = """
    import torch as library
    full = lambda value: library.full((1024,), float(value), device="cuda")
    own_stream = lambda: library.cuda.stream(
        library.cuda.ExternalStream(galop.current_worker().stream.handle))
    """
CUPY = """
    import cupy as library
    full = lambda value: library.full(1024, value, "float32")
    own_stream = lambda: library.cuda.Stream.from_external(galop.current_worker().stream)
    """


@pytest.mark.parametrize(
    ("library", "prepare", "afterwards"),
    [
        ("torch", TORCH, "library.cuda.empty_cache(); assert not library.cuda.memory_reserved()"),
        (
            "torch",
            TORCH + "import galop.torch; galop.torch.use_allocator(galop.Resource('cuda').pool())",
            "pass",
        ),
        ("cupy", CUPY, "pass"),
    ],
    ids=["torch", "torch on a pool", "cupy"],
)
def test_replays_leave_other_tensors_alone(library, prepare, afterwards):
    pytest.importorskip(library)
    succeed(*script(REPLAYS.format(prepare=prepare, afterwards=afterwards)), env=ENVIRONMENT)


def test_work_on_pytorchs_current_stream_is_captured():
    torch = pytest.importorskip("torch")
    count = torch.zeros(1, device="cuda")
    torch.cuda.synchronize()
    with galop.Session(device="cuda:0") as session:
        add_one = session.put(lambda: count.add_(torch.ones(1, device="cuda")))
        program = session.program(lambda: add_one(), graph=True)
        assert [np.from_dlpack(program().get().copy("cpu")).item() for _ in range(3)] == [1, 2, 3]


def test_a_library_that_is_first_imported_during_a_capture_is_refused():
    pytest.importorskip("torch")
    source = """
        import galop, pytest

        def step():
            import torch

        with galop.Session(device="cuda:0") as session:
            function = session.put(step)
            session.program(lambda: function(), graph=True)()
            with pytest.raises(galop.Error, match="import torch before a graph is captured"):
                session.sync()
            session.recover()
        """
    succeed(*script(source), env=ENVIRONMENT)


def test_pytorch_captures_collectives_that_mix_with_plain_calls():
    torch = pytest.importorskip("torch")

    def rank(comm):
        x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
        x += 0  # which loads the kernel
        for turn in range(comm.size):  # PyTorch allows a process one capture at a time
            comm.barrier()
            if turn == comm.rank:
                with torch.cuda.graph(graph):
                    comm.allreduce(x)
                    x += 1  # only the collectives order it with the other streams
                    comm.allreduce(x)
        comm.barrier()
        for _ in range(2):
            with torch.cuda.stream(torch.cuda.Stream()):
                graph.replay()
            comm.allreduce(x)  # on the default stream, which the threads share
        assert x.tolist() == [100] * 4

    on_ranks(2, rank, "cuda:0")
