"""Under PyTorch, on the CPU."""

import textwrap

import pytest

import galop
from gloo import torchrun
from harness import BUILD, ROOT, succeed
from package import fails, on_ranks

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float8_e4m3fn", "bool"])
def test_tensors_pass_both_ways_with_no_copy(dtype):
    import torch

    theirs = torch.zeros(2, 3, dtype=getattr(torch, dtype)).T
    ours = galop.from_dlpack(theirs)
    assert (ours.dtype, ours.shape) == (galop.DType(theirs.dtype), (3, 2))
    back = torch.from_dlpack(ours)
    assert (back.dtype, back.stride()) == (theirs.dtype, theirs.stride())
    assert back.data_ptr() == ours.address == theirs.data_ptr()


def test_tensors_in_sessions_and_collectives(session):
    import torch

    x = torch.tensor([0.5, 3], dtype=torch.bfloat16)
    total = session.function("allreduce_sum")(session.put(x))
    assert torch.equal(torch.from_dlpack(total.get()), 3 * x)
    assert session.function("empty")(x.shape, x.dtype).get().dtype == "bfloat16"

    def rank(comm):
        mine = x.clone()
        comm.allreduce(mine)
        return mine.tolist()

    assert on_ranks(2, rank) == [[1, 6]] * 2


def saved_by_autograd():
    """Two ones, and a function that says whether autograd knows that they were overwritten."""
    import torch

    saved = torch.ones(2)
    loss = (torch.ones(2, requires_grad=True) * saved).sum()

    def is_stale():
        try:
            loss.backward()
        except RuntimeError as error:
            return "modified by an inplace operation" in str(error)
        return False

    return saved, is_stale


@pytest.mark.parametrize("wrap", [lambda x: x, galop.from_dlpack], ids=["as is", "wrapped"])
@pytest.mark.parametrize(
    ("call", "writers"),
    [
        (lambda comm, x, new: comm.allreduce(x), [0, 1]),
        (lambda comm, x, new: comm.allreduce(x, new(2)), []),
        (lambda comm, x, new: comm.reduce(new(2), x, root=1), [1]),
        (lambda comm, x, new: comm.reduce_scatter(new(4), x), [0, 1]),
        (lambda comm, x, new: comm.allgather(new(1), x), [0, 1]),
        (lambda comm, x, new: comm.broadcast(x), [1]),
        (lambda comm, x, new: comm.scatter(new(4), x), [0, 1]),
        (lambda comm, x, new: comm.gather(new(1), x), [0]),
        (lambda comm, x, new: comm.all_to_all(new(2), x), [0, 1]),
        (lambda comm, x, new: comm.recv(x, 0) if comm.rank else comm.send(x, 1), [1]),
        (lambda comm, x, new: comm.allreduce_rms_norm(x, new(2), new(2), 0), [0, 1]),
        (lambda comm, x, new: comm.allreduce_rms_norm(new(2), x, new(2), 0), [0, 1]),
        (lambda comm, x, new: comm.allreduce_rms_norm(new(2), new(2), x, 0), []),
    ],
)
def test_autograd_learns_of_a_collectives_writes_and_no_others(call, writers, wrap):
    import torch

    def rank(comm):
        saved, is_stale = saved_by_autograd()
        call(comm, wrap(saved), torch.ones)
        return is_stale()

    assert on_ranks(2, rank) == [rank in writers for rank in range(2)]


@pytest.mark.parametrize(
    ("call", "writes"),
    [
        (lambda s, x, other: other.read(x), True),
        (lambda s, x, other: other.write(x), False),
        (lambda s, x, other: s.put(x).write(other.get()), True),
        (lambda s, x, other: s.function("allreduce")(other, 0, False, s.put(x)), True),
        (lambda s, x, other: s.function("allreduce")(s.put(x), 0, False, other), False),
        (lambda s, x, other: s.function("allgather")(other, False, s.put(x)), True),
        (lambda s, x, other: s.function("broadcast")(other, False, s.put(x)), True),
    ],
)
def test_autograd_learns_of_a_sessions_writes_and_no_others(call, writes):
    saved, is_stale = saved_by_autograd()
    with galop.Session() as session:
        call(session, saved, session.empty(2, "float32"))
    assert is_stale() == writes


def test_lazy_signs_are_refused(session):
    import torch

    conjugate = torch.tensor([1 + 2j]).conj()
    for view in [conjugate, conjugate.imag]:
        for take in [
            galop.from_dlpack,
            session.put,
            session.empty(1, view.dtype).write,
            session.empty(1, view.dtype).read,
            lambda x: on_ranks(1, lambda comm: comm.broadcast(x)),
        ]:
            with pytest.raises(BufferError, match="resolve_neg"):
                take(view)
    assert torch.from_dlpack(session.put(conjugate.imag.resolve_neg()).get()).item() == -2


def test_joining_has_a_deadline_and_can_be_tried_again(tmp_path):
    (tmp_path / "join.py").write_text(
        textwrap.dedent("""
        import galop.torch, pytest, torch
        torch.distributed.init_process_group("gloo")
        only_first = torch.distributed.new_group([0])
        if torch.distributed.get_rank() == 0:
            with pytest.raises(galop.Error, match="rank 1 has not arrived after 0.2 s") as caught:
                galop.torch.communicator(timeout=0.2)
            assert caught.value.code == galop.Code.TIMEOUT
            assert galop.torch.communicator(only_first).size == 1
        else:
            with pytest.raises(galop.Error, match="not a member"):
                galop.torch.communicator(only_first)
        torch.distributed.barrier()
        for _ in range(2):
            with galop.torch.communicator() as comm:
                x = torch.ones(1)
                comm.allreduce(x)
                assert x.item() == 2
        torch.distributed.destroy_process_group()
        """)
    )
    command, environment = torchrun(BUILD, 2)
    succeed(*command, tmp_path / "join.py", env=environment)


def test_a_communicator_under_torchrun():
    command, environment = torchrun(BUILD, 2)
    result = succeed(*command, ROOT / "examples/python/data_parallel.py", env=environment)
    lines = sorted(line for line in result.stdout.splitlines() if line.startswith("rank"))
    assert lines == [f"rank {rank} of 2: y = 3.000 x + 2.000" for rank in range(2)]


def test_the_allocator_refuses_host_memory():
    import galop.torch

    with fails("ARGUMENT", "GPU memory"):
        galop.torch.use_allocator(galop.Resource("cpu").pool())


def test_this_pytorch_takes_the_allocator_and_its_hooks():
    import torch

    import galop.torch

    if not (BUILD / "python/galop/torch_allocator.so").exists() or not torch.version.cuda:
        pytest.skip("Galop or PyTorch was built without CUDA")
    library, allocator = galop.torch._allocator.load()
    assert library.galop_torch_serve
    assert type(allocator.allocator()).__name__ == "_CUDAPluggableAllocator"
