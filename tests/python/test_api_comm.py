import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import galop
from package import fails, on_ranks

RANKS = 3
ROWS = np.arange(RANKS * 6, dtype=np.float64).reshape(RANKS, 6) + 1


def result_of(size, call):
    recv = np.zeros(size)
    call(recv)
    return recv.tolist()


@pytest.mark.parametrize(
    ("op", "reduce"),
    [("sum", np.sum), ("prod", np.prod), ("min", np.min), ("max", np.max), ("avg", np.mean)],
)
def test_reductions(op, reduce):
    expected = reduce(ROWS, axis=0).tolist()

    def rank(comm):
        mine, r = ROWS[comm.rank].copy(), comm.rank
        assert result_of(6, lambda y: comm.allreduce(mine, y, op)) == expected
        reduced = result_of(6, lambda y: comm.reduce(mine, y if r == 1 else None, op, root=1))
        assert reduced == (expected if r == 1 else [0] * 6)
        part = result_of(r + 1, lambda y: comm.reduce_scatter(mine, y, op, [1, 2, 3]))
        assert part == np.split(np.array(expected), [1, 3])[r].tolist()
        comm.allreduce(mine, op=op)
        return mine.tolist()

    assert on_ranks(RANKS, rank) == [expected] * RANKS


@pytest.mark.parametrize(
    ("op", "dtype", "ufunc"),
    [
        ("and", np.int16, np.bitwise_and),
        ("or", np.uint64, np.bitwise_or),
        ("xor", np.bool_, np.logical_xor),
        ("sum", np.bool_, np.logical_or),
        ("prod", np.complex128, np.multiply),
    ],
)
def test_reductions_of_bits_bools_and_complex_numbers(op, dtype, ufunc):
    rows = np.random.default_rng(0).integers(0, 4, (RANKS, 50)).astype(dtype)
    rows = rows + 1j * rows[::-1] if dtype == np.complex128 else rows

    def rank(comm):
        mine = rows[comm.rank].copy()
        comm.allreduce(mine, op=op)
        return mine.tolist()

    assert on_ranks(RANKS, rank) == [ufunc.reduce(rows).tolist()] * RANKS


def test_moves():
    def rank(comm):
        r, everything = comm.rank, ROWS.ravel().tolist()
        mine = ROWS[r].copy()
        mine.flags.writeable = False
        assert result_of(18, lambda y: comm.allgather(mine, y)) == everything
        assert result_of(3, lambda y: comm.allgather(mine[:r], y, [0, 1, 2])) == [7, 13, 14]
        gathered = result_of(18, lambda y: comm.gather(mine, y if r == 2 else None, root=2))
        assert gathered == (everything if r == 2 else [0] * 18)
        assert result_of(6, lambda y: comm.scatter(ROWS if r == 1 else None, y, 1)) == list(mine)
        swapped = result_of(6, lambda y: comm.all_to_all(mine, y))
        assert swapped == ROWS[:, 2 * r : 2 * r + 2].ravel().tolist()
        uneven = result_of(3 * r, lambda y: comm.all_to_all(mine[:3], y, [0, 1, 2], [r] * 3))
        assert uneven == [[], [1, 7, 13], [2, 3, 8, 9, 14, 15]][r]
        shared = mine.copy()
        comm.broadcast(shared, root=2)
        assert shared.tolist() == ROWS[2].tolist()
        if r == 0:
            comm.send(mine, 2)
        if r == 2:
            assert result_of(6, lambda y: comm.recv(y, 0)) == ROWS[0].tolist()
        comm.barrier()
        comm.sync()
        return r, comm.size, comm.backend, comm.device

    assert on_ranks(RANKS, rank) == [(r, RANKS, "shm", "cpu") for r in range(RANKS)]


def test_split():
    def rank(comm):
        part = comm.split(None if comm.rank == 1 else 7, key=-comm.rank)
        return part and (part.rank, part.size, part.device)

    assert on_ranks(RANKS, rank) == [(1, 2, "cpu"), None, (0, 2, "cpu")]


@pytest.mark.parametrize(
    ("mistake", "pattern"),
    [
        (lambda comm: comm.allreduce([1.0]), "supports DLPack, got list"),
        (lambda comm: comm.allreduce(np.broadcast_to(1.0, 1)), "read-only"),
        (lambda comm: comm.allreduce(np.broadcast_to(1.0, (2, 2))), "read-only"),
        (lambda comm: comm.allreduce(np.ones(1), op="mean"), "unknown reduction 'mean'"),
        (lambda comm: comm.allgather(np.ones(1), np.ones(2), [1]), "1 counts for 2 ranks"),
        (lambda comm: comm.allreduce(np.ones(2)), "disagree"),
        (lambda comm: comm.abort("enough") or comm.barrier(), "enough"),
    ],
)
def test_one_ranks_mistake_is_every_ranks_error(mistake, pattern):
    def rank(comm):
        with pytest.raises((galop.Error, TypeError), match=pattern):
            mistake(comm) if comm.rank else comm.allreduce(np.ones(1))

    on_ranks(2, rank)


def test_an_exception_in_the_block_reaches_the_peers():
    def rank(comm):
        if comm.rank:
            raise KeyError("missing")
        with fails("CANCELLED", "rank 1: KeyError: 'missing'"):
            comm.barrier()

    with pytest.raises(KeyError):
        on_ranks(2, rank)


def test_a_rank_traces_its_own_thread(tmp_path):
    def rank(comm):
        with galop.trace(tmp_path / f"{comm.rank}.json"):
            comm.allreduce(np.ones(4))
        return (tmp_path / f"{comm.rank}.json").read_text().count("allreduce(sum, 4 of float64)")

    assert on_ranks(2, rank) == [1, 1]


def test_a_closed_communicator_says_so():
    (comm,) = on_ranks(1, lambda comm: comm)
    with fails("STATE", "closed"):
        comm.allreduce(np.ones(1))


def test_ranks_meet_through_a_callback():
    posted, barrier = [None] * RANKS, threading.Barrier(RANKS, timeout=30)

    def rank(r):
        def all_gather(mine):
            posted[r] = mine
            barrier.wait()
            everyones = list(posted)
            barrier.wait()
            return everyones

        x = np.full(2, r + 1)
        galop.Communicator(galop.Bootstrap(r, RANKS, all_gather)).allreduce(x)
        return x.tolist()

    with ThreadPoolExecutor(RANKS) as threads:
        assert list(threads.map(rank, range(RANKS))) == [[6, 6]] * RANKS


def test_a_faulty_callback_is_reported():
    with pytest.raises(ZeroDivisionError):
        galop.Bootstrap(0, 2, lambda mine: 1 / 0)
    with fails("FUNCTION", r"gave \d+ bytes, not \d+ from each of 2 ranks"):
        galop.Bootstrap(0, 2, lambda mine: [mine])
    with fails("ARGUMENT", "not 100000"):
        galop.Bootstrap.threads(100_000)


def test_the_fused_norm_and_its_explanation():
    weight = np.float32([1, 2, 3])
    added = ROWS.sum(axis=0).reshape(2, 3) + 1
    expected = added / np.sqrt((added**2).mean(axis=1, keepdims=True) + 0.5) * weight

    def rank(comm):
        x, residual = ROWS[comm.rank].astype(np.float32), np.ones(6, np.float32)
        comm.allreduce_rms_norm(x, residual, weight, 0.5)
        assert residual.tolist() == added.ravel().tolist()
        np.testing.assert_allclose(x, expected.ravel(), rtol=1e-6)
        return comm.explain("allreduce", "float32", 6)[:3]

    assert on_ranks(RANKS, rank) == [("shm", "on the host", False)] * RANKS


@pytest.mark.parametrize("dtype", [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)])
def test_an_average_of_integers_does_not_wrap(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max

    def rank(comm):
        x = np.array([high, low, high - (comm.rank == 0), low + (comm.rank == 0)], dtype)
        comm.allreduce(x, op="avg")
        return x.tolist()

    assert on_ranks(3, rank) == [[high, low, high - 1, low + 1 if low else 0]] * 3
