"""Arguments that could be taken for something else."""

import numpy as np
import pytest

import galop
from package import fails, on_ranks


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("allreduce_sum", lambda x: (x,)),
        ("barrier", lambda x: ()),
        ("world_size", lambda x: ()),
        ("symmetric_heap", lambda x: ()),
        ("split", lambda x: ((0, 0), None)),
        ("empty", lambda x: ((1,), galop.DType("int8"), None, True)),
        ("explain", lambda x: ("allreduce", galop.DType("int8"), 1, None)),
    ],
)
def test_the_none_from_a_split_is_no_default_communicator(session, name, arguments):
    x, part = session.empty(1, "float32"), session.function("split")((0, 0, -1))
    assert part.get(2) is None
    session.program(lambda part: session.function(name)(*arguments(x), part))(part)
    with fails("ARGUMENT", "this worker is in no communicator", worker=2):
        session.sync()
    session.recover()
    assert session.function("world_size")(None).get() == 3


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("barrier", (2,), "a bool or a communicator, got 2"),
        ("split", ((1 << 32, 1 << 33, 1 << 34),), "must each fit in 32 bits"),
        ("split", ((0, 0, 0), (1 << 34, 1 << 33, 1 << 32)), "must each fit in 32 bits"),
    ],
)
def test_numbers_are_not_narrowed_to_other_ones(session, name, arguments, message):
    session.function(name)(*arguments)
    with pytest.raises(galop.Error, match=message):
        session.sync()
    session.recover()


def ones(shape):
    return np.ones(shape, np.float32)


PARTED = {
    "allgather": lambda comm, part, whole: comm.allgather(part, whole),
    "gather": lambda comm, part, whole: comm.gather(part, whole),
    "scatter": lambda comm, part, whole: comm.scatter(whole, part),
    "reduce_scatter": lambda comm, part, whole: comm.reduce_scatter(whole, part),
}


@pytest.mark.parametrize("operation", PARTED)
@pytest.mark.parametrize(
    ("part", "whole"),
    [
        ((2, 3), (2, 6)),
        ((3, 2), (3, 4)),
        ((4, 1), (4, 2)),
        ((4,), (4, 2)),
        ((3, 5), (3, 2, 5)),
        ((1, 3, 4), (1, 3, 8)),
        ((3, 2, 5), (3, 4, 5)),
    ],
)
def test_parts_along_a_later_axis_are_refused(operation, part, whole):
    with fails("ARGUMENT", "parts lie along the first axis"):
        on_ranks(2, lambda comm: PARTED[operation](comm, ones(part), ones(whole)))


@pytest.mark.parametrize(
    ("part", "whole"),
    [
        ((2, 3), (4, 3)),
        ((2, 3), (2, 2, 3)),
        ((3, 2), (2, 6)),
        ((2, 3), (12,)),
        ((6,), (3, 4)),
        ((2,), (2, 2)),
        ((1, 3), (1, 6)),
        ((1, 3), (1, 2, 3)),
        ((1, 3, 4), (1, 6, 4)),
    ],
)
def test_parts_that_lie_one_after_another_are_taken(part, whole):
    def rank(comm):
        gathered = ones(whole)
        comm.allgather(ones(part) * comm.rank, gathered)
        return gathered.reshape(2, -1).mean(axis=1).tolist()

    assert on_ranks(2, rank) == [[0, 1]] * 2


def test_an_all_to_all_does_not_swap_axes():
    with fails("ARGUMENT", r"shapes \[8, 3\] and \[4, 6\] contradict"):
        on_ranks(2, lambda comm: comm.all_to_all(ones((4, 6)), ones((8, 3))))


@pytest.mark.parametrize(
    ("send", "residual", "out", "weight", "culprit"),
    [
        ((2, 8), (2, 8), (2, 8), (4,), "send"),
        ((2, 8), (2, 8), (2, 8), (16,), "send"),
        ((2, 8), (8, 2), (2, 8), (8,), "residual"),
        ((16,), (16,), (4, 4), (8,), "out"),
        ((2, 2, 4), (2, 2, 4), (2, 2, 4), (4, 2), "send"),
        ((2, 2, 4), (2, 8), (16,), (2, 4), None),
        ((2, 8), (2, 8), (2, 8), (1, 8), None),
    ],
)
def test_a_norms_rows_are_as_long_as_its_weight(send, residual, out, weight, culprit):
    def rank(comm):
        result = ones(out)
        comm.allreduce_rms_norm(ones(send), ones(residual), 3 * ones(weight), 0, result)
        return set(result.flat)

    if not culprit:
        assert on_ranks(1, rank) == [{3}]
        return
    with fails("ARGUMENT", f"the {culprit} tensor is .*, so its rows do not fit a weight of"):
        on_ranks(1, rank)


def test_a_gpus_number_is_not_taken_for_no_device():
    with fails("ARGUMENT", "unknown device '0'"):
        galop.empty(1, "float32", 0)
    with fails("ARGUMENT", "unknown device '0'"):
        galop.empty(1, "float32").copy(0)
