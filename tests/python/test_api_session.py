import gc
import json
import os
import pickle
import re
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

import galop
from harness import MODES, PROBE, ROOT, succeed
from package import ENVIRONMENT, fails, script


def test_the_manual_shows_the_first_example_and_it_works():
    source = (ROOT / "examples/python/first.py").read_text()
    assert source in (ROOT / "docs/python.md").read_text()
    assert succeed(*script(source), env=ENVIRONMENT).stdout == "[ 3.  6.  9. 12.]\n"


def test_the_codes_are_those_of_the_header():
    header = (ROOT / "include/galop/status.h").read_text()
    codes = {name: int(number) for name, number in re.findall(r"GALOP_ERR_(\w+) = (\d+)", header)}
    assert {code.name: code for code in galop.Code} == codes


def test_values_come_back_as_they_went(session):
    identity = session.function("identity")
    values = [None, True, -(2**63), 1.5, "", "é", b"\0\xff" * 9, (), (2, -3)]
    values += [galop.DType("bfloat16"), galop.Device("cuda:3")]
    for value in values:
        for got in [identity(value).get(2), session.put(value).get(1)]:
            assert (got, type(got)) == (value, type(value))
    assert identity(*values).get() == values
    assert session.put([1, ("a", [2.5])]).get() == [1, ["a", [2.5]]]
    others = [np.int8(3), np.float32(0.5), np.True_, np.dtype("int16"), (np.int64(4),), ROOT]
    assert repr(identity(*others).get()) == repr([3, 0.5, True, "int16", (4,), str(ROOT)])


def test_what_a_function_in_c_cannot_take_is_refused_and_the_session_goes_on(session):
    identity = session.function("identity")
    with fails("ARGUMENT", "NUL"):
        identity("cut\0short")
    with galop.Session() as other, fails("ARGUMENT", "not of this session"):
        identity(other.empty(1, "int8"))
    for worker in [-1, 3]:
        with fails("ARGUMENT", f"no worker {worker}"):
            identity.set(0, worker)
    assert identity(7).get() == 7


@pytest.mark.parametrize(
    ("options", "code", "pattern"),
    [
        ({"workers": 0}, "ARGUMENT", "0 workers"),
        ({"workers": 1000}, "ARGUMENT", "not 1000"),
        ({"workers": 1000, "device_ids": [0] * 1000}, "ARGUMENT", "not 1000"),
        ({"workers": 3, "groups": 2}, "ARGUMENT", "into 2 groups"),
        ({"workers": 2, "device_ids": [0]}, "ARGUMENT", "1 device ids for 2 workers"),
        ({"device_ids": [2**32]}, "ARGUMENT", "no device"),
        ({"device": "cpu:1"}, "ARGUMENT", "no device cpu:1"),
        ({"device": "tpu"}, "ARGUMENT", "unknown device 'tpu'; there are cpu, cuda"),
        ({"mode": "fork"}, "ARGUMENT", "unknown mode 'fork'; there are thread, process"),
        ({"mode": "mpi"}, "ARGUMENT", "use Session.mpi"),
        ({"groups": 0}, "ARGUMENT", "0 groups"),
        ({"backend": "pigeon"}, "NOT_FOUND", "pigeon"),
        ({"timeout": -1}, "ARGUMENT", "timeout"),
        ({"mode": "process", "worker_path": ROOT / "absent"}, "NOT_FOUND", "absent"),
    ],
)
def test_wrong_options_are_refused(options, code, pattern):
    with fails(code, pattern):
        galop.Session(**options)


def test_threads_share_arrays_and_processes_copy_them(session, probe):
    threads = probe("pid")().get() == os.getpid()
    array = np.arange(6.0).reshape(2, 3)
    x = session.put(None)
    x.set(array, 1)
    got = np.from_dlpack(x.get(1))
    assert np.array_equal(got, array)
    assert np.shares_memory(got, array) == threads


def test_an_array_that_is_put_can_be_reduced_in_place(session):
    ones = np.ones(4, np.float32)
    x = session.put(ones)
    session.function("allreduce")(x, 0, False, x)
    assert [np.from_dlpack(x.get(worker)).tolist() for worker in range(3)] == [[3] * 4] * 3
    assert ones.tolist() == [1] * 4


def test_thread_workers_get_copies_of_a_strided_array():
    view = np.arange(24.0).reshape(4, 6)[::-1, 1::2].T
    with galop.Session(2) as session:
        got = np.from_dlpack(session.put(view).get(1))
    assert np.array_equal(got, view)
    assert not np.shares_memory(got, view)


def test_reading_and_writing(session):
    x = session.empty((2, 3), np.int32)
    frozen = np.arange(6, dtype=np.int32)
    frozen.flags.writeable = False
    x.write(frozen)
    x.write(frozen * 10, worker=1)
    into = np.zeros(6, np.int32)
    session.function("allreduce_sum")(x).read(into, worker=2)
    assert into.tolist() == [0, 12, 24, 36, 48, 60]
    with fails("ARGUMENT", "read-only"):
        x.read(frozen)
    with fails("ARGUMENT", "dense"):
        x.write(np.zeros(12, np.int32)[::2])
    with pytest.raises(TypeError, match="supports DLPack, got list"):
        x.write([1, 2])


def test_dropping_a_reference_frees_its_values(session, probe):
    live_bytes = probe("live_bytes")
    x = session.empty(1 << 20, "uint8")
    assert live_bytes().get() == 1 << 20
    del x
    assert live_bytes().get() == 0


def test_a_worker_thread_can_drop_the_last_hold_on_an_array():
    with galop.Session(1) as session:
        array = np.zeros(4)
        watch, ref = weakref.ref(array), session.put(array)
        del array
        assert watch() is not None
        del ref
        session.sync()
        assert watch() is None


def test_a_failure_carries_worker_and_code_until_recovery(session, probe):
    x = probe("ramp")(2)
    probe("fail_on")(1)
    for _ in range(2):
        with fails("FUNCTION", "worker 1: fail_on: as asked", worker=1):
            session.sync()
    with fails("ARGUMENT", "no worker 9"):
        session.sync(9)
    session.recover()
    assert np.from_dlpack(x.get(2)).tolist() == [20, 21]


def test_errors_can_be_pickled():
    error = pickle.loads(pickle.dumps(galop.Error("late", galop.Code.TIMEOUT, 2)))
    assert (str(error), error.code, error.worker) == ("late", galop.Code.TIMEOUT, 2)


def test_leaving_the_block_raises_a_failure_that_nothing_waited_for():
    with fails("FUNCTION", "as asked", worker=0), galop.Session() as session:
        fail_on = session.load(PROBE).function("fail_on")
        fail_on(0)
    with fails("STATE", "closed"):
        fail_on(0)


def test_a_dead_or_late_worker_is_named():
    with fails("PEER_LOST", "signal 9", worker=1), galop.Session(2, mode="process") as session:
        session.load(PROBE).function("signal_on")(1, 9)
    with fails("TIMEOUT", "sleep_on", 1), galop.Session(2, mode="process", timeout=1.5) as session:
        session.load(PROBE).function("sleep_on")(1, 1000)


def test_an_exception_in_the_block_stands_and_ends_stuck_workers():
    with pytest.raises(ZeroDivisionError), galop.Session(2, mode="process") as session:
        probe = session.load(PROBE).function
        pid = probe("pid")().get()
        probe("sleep_on")(0, 1000)
        raise ZeroDivisionError
    assert not Path(f"/proc/{pid}").exists()


@pytest.mark.parametrize("mode", MODES)
def test_a_reference_keeps_its_session_and_the_last_one_closes_it(mode):
    ref = galop.Session(2, mode=mode).put(5)
    gc.collect()
    assert ref.get(1) == 5
    watch = weakref.ref(ref.session)
    del ref
    assert watch() is None


def test_programs(session, probe):
    add = probe("add")

    @session.program
    def twice_plus(x, y, extra=1):
        return add(add(add(x, x), y), extra)

    assert [twice_plus(x, 100).get(2) for x in range(3)] == [101, 103, 105]
    with fails("STATE", "nothing may wait"):
        session.program(lambda x: x.get())
    with pytest.raises(TypeError, match=r"expected a galop\.Ref"):
        session.program(lambda: 5)
    assert twice_plus(1, 1).get() == 4


def test_a_timeline_is_written_even_if_the_block_raises(session, probe, tmp_path):
    add = probe("add")
    with pytest.raises(KeyError), galop.trace(tmp_path / "trace.json", session):
        add(1, 2)
        raise KeyError
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(event.get("name") == "add" for event in events) == session.workers
    with fails("NOT_FOUND", "absent"), galop.trace(tmp_path / "absent/trace.json", session):
        pass


def test_workers_can_be_pinned(session, probe):
    core = min(os.sched_getaffinity(0))
    session.bind([core] * 3)
    assert probe("core")().get(2) == core
    with fails("ARGUMENT", "too few"):
        session.bind([core])


def test_python_functions_run_on_thread_workers():
    def group_sum(x, scale):
        worker = galop.current_worker()
        total = np.from_dlpack(x) * scale + worker.id
        worker.group.allreduce(total)
        return total, (worker.group_id, worker.groups, worker.world.size), worker.device

    galop.register("group_sum", group_sum)
    with galop.Session(4, groups=2) as session:
        result = session.function("group_sum")(session.put(np.ones(2)), 10)
        total, place, device = result.get(3)
        assert (np.asarray(total).tolist(), place, device) == ([25, 25], (1, 2, 4), "cpu")
        galop.register("group_sum", None)
        with pytest.raises(galop.Error, match="no function 'group_sum'"):
            session.function("group_sum").get()
        session.recover()
    assert galop.current_worker() is None


def test_a_python_function_that_raises_frees_its_peers():
    def divide():
        worker = galop.current_worker()
        1 / (worker.id - 1)
        worker.world.barrier()

    pattern = r"worker 1: divide: ZeroDivisionError: .*test_api_session.py, line \d+"
    with fails("FUNCTION", pattern, worker=1), galop.Session(3) as session:
        session.put(divide)()


def test_a_second_thread_is_refused_but_may_cancel():
    waiting, done, errors = threading.Event(), threading.Event(), []

    def wait():
        with pytest.raises(galop.Error) as caught:
            while True:
                waiting.set()
                try:
                    session.sync()
                except galop.Error as error:
                    if error.code != galop.Code.STATE:
                        raise
        errors.append(caught.value.code)

    with galop.Session() as session:
        session.put(lambda: done.wait(30))()
        thread = threading.Thread(target=wait)
        thread.start()
        with fails("STATE", "in use by another thread"):
            while waiting.wait(30) and not done.wait(0.01):
                session.function("identity")
        session.cancel()
        thread.join()
        done.set()
        session.recover()
    assert errors == [galop.Code.CANCELLED]


@pytest.mark.parametrize("kind", [galop.Object, galop.Ref, galop.Tensor, galop.Kernel])
def test_handles_cannot_be_made_empty(kind):
    with pytest.raises(TypeError):
        kind()
    with pytest.raises(TypeError):
        object.__new__(kind)


def test_an_interrupt_ends_a_threads_trace(tmp_path):
    with pytest.raises(KeyboardInterrupt), galop.trace(tmp_path / "first.json"):
        raise KeyboardInterrupt
    with galop.trace(tmp_path / "second.json"):
        pass
    assert sorted(path.name for path in tmp_path.iterdir()) == ["first.json", "second.json"]


@pytest.mark.parametrize("code", [0, -1, "text", None])
def test_an_error_with_a_spoilt_code_still_fails_the_call(code):
    def body():
        error = galop.Error("spoilt")
        error.code = code
        raise error

    with pytest.raises(galop.Error, match="spoilt") as raised:
        galop.Function(body)()
    assert raised.value.code == galop.Code.FUNCTION
