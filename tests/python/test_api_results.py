"""Collecting results as they finish, deadlines, and replacing a worker."""

import asyncio
import math
import os
import queue
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import galop
from harness import MODES
from package import fails


@pytest.fixture(scope="module", params=MODES)
def shared(request):
    with galop.Session(2, mode=request.param, timeout=30) as session:
        yield session


@pytest.fixture
def gate(tmp_path):
    """A function that holds worker 1 until the file exists, and the file."""
    path = tmp_path / "open"

    def hold():
        while galop.current_worker().id == 1 and not path.exists():
            time.sleep(0.002)
        return "through"

    yield hold, path
    path.touch()


def test_a_result_is_collected_while_a_later_call_runs(shared, gate):
    hold, same = shared.put(gate[0]), shared.put(lambda x: x)
    values = [7, {"small": 1}, {"large": "x" * 100_000}, {"set": {1}}, b"y" * (2 << 20)]
    results, array, held = [same(value) for value in values], same(np.ones(5000)), hold()
    assert [result.get(1) for result in results] == values
    assert np.from_dlpack(array.get(1)).sum() == 5000
    assert held.get(0) == "through" and held.done(0)
    assert not held.done() and not held.wait(0.01) and shared.wait([held], 0) is None
    assert shared.wait([held, array]) is array
    gate[1].touch()
    assert held.wait() and held.done()


def test_awaiting_leaves_the_loop_free(shared, gate):
    hold, double = shared.put(gate[0]), shared.put(lambda x: 2 * x)

    async def main():
        early, held = double(1), hold()
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(held, 0.02)
        assert await early == 2
        asyncio.get_running_loop().call_soon(gate[1].touch)
        return await asyncio.gather(held, *map(double, range(300)))

    assert asyncio.run(main()) == ["through", *range(0, 600, 2)]


def test_awaiting_raises_any_workers_failure_but_not_a_later_one(shared):
    divide = shared.put(lambda x: 1 / (x - galop.current_worker().id))

    async def main():
        good, bad = divide(2), divide(1)
        with fails("FUNCTION", "ZeroDivisionError", worker=1):
            await bad
        assert await good == 0.5 and bad.done()

    asyncio.run(main())
    shared.recover()


def test_one_thread_submits_while_others_collect(shared):
    square, pending = shared.put(lambda x, size: {"y": x * x, "pad": "p" * size}), queue.Queue()

    def collect(_):
        return [x for x, ref in iter(pending.get, None) if ref.get(x % 2)["y"] == x * x]

    with ThreadPoolExecutor(3) as threads:
        collected = threads.map(collect, range(3))
        try:
            for x in range(300):
                pending.put((x, square(x, size=x * 40)))
        finally:
            for _ in range(3):
                pending.put(None)
        assert sorted(x for each in collected for x in each) == list(range(300))


def test_a_call_has_its_own_deadline_and_can_report_progress():
    def work(steps):
        for _ in range(steps):
            time.sleep(0.05)
            galop.progress()

    with galop.Session(timeout=0.3) as session:
        sleep = session.put(time.sleep)
        sleep.options(timeout=math.inf)(0.5).get()
        session.put(work)(10).get()
        with fails("ARGUMENT", "must be positive"):
            sleep.options(timeout=0)
        with fails("TIMEOUT", "no progress for 0.05 s.*'sleep'", worker=0):
            sleep.options(timeout=0.05)(0.25).get()
        session.recover()


def test_a_replacement_has_the_code_and_what_was_to_be_restored():
    class Model:
        def __init__(self, scale):
            self.scale = scale

        def total(self, x):
            y = np.array([self.scale * x])
            galop.current_worker().world.allreduce(y)
            return int(y[0])

    with galop.Session(2, mode="process", timeout=30) as session:
        make, pid = session.put(Model), session.put(os.getpid)
        total = make.options(restore=True)(scale=3).method("total")
        state, before = session.put({"steps": 1}), pid().get_all()
        finished = total(1)
        finished.wait()
        os.kill(before[1], signal.SIGKILL)
        with fails("PEER_LOST", "signal 9", worker=1):
            total(2).get()
        assert finished.get() == 6
        session.recover()
        after = pid().get_all()
        assert after[0] == before[0] and after[1] != before[1] and session.replacements == [0, 1]
        assert total(2).get_all() == [12, 12]
        assert state.get(0) == {"steps": 1}
        with fails("STATE", "lost", worker=1):
            state.get(1)
        state.set(state.get(0), worker=1)
        assert state.get(1) == {"steps": 1}


def test_a_worker_that_keeps_dying_ends_in_an_error():
    with pytest.raises(galop.Error), galop.Session(mode="process") as session:
        die = session.put(os._exit)
        with pytest.raises(galop.Error, match="keeps dying"):
            for _ in range(20):
                with fails("PEER_LOST", "exited with status 3", worker=0):
                    die(3).get()
                session.recover()
        assert session.replacements == [5]


def test_python_starts_after_a_cancel_that_skipped_its_start():
    with galop.Session(mode="process") as session:
        session.cancel()
        with fails("CANCELLED", "cancelled"):
            session.put(abs)
        session.recover()
        assert session.put(abs)(-1).get() == 1
