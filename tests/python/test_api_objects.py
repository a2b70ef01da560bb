"""Python's functions and objects on thread and process workers."""

import collections
import dataclasses
import decimal
import enum
import fractions
import os
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import galop
from harness import MODES, PROBE, succeed
from package import ENVIRONMENT, fails, script


@pytest.fixture(scope="module", params=MODES)
def shared(request):
    with galop.Session(2, mode=request.param, timeout=30) as session:
        yield session


@pytest.fixture(scope="module")
def processes():
    with galop.Session(2, mode="process", timeout=30) as session:
        yield session


def echo(session):
    """Its result is a dict, so that it comes back as it is."""
    return session.put(lambda *args, **keywords: {"args": args, "keywords": keywords})


def test_python_starts_on_a_worker_only_when_it_is_needed():
    with galop.Session(mode="process") as session:
        maps = Path(f"/proc/{session.load(PROBE).function('pid')().get()}/maps")
        kept = session.put([1, np.ones(2)])
        total = session.function("allreduce_sum")(np.ones(3))
        assert np.from_dlpack(total.get()).tolist() == [1, 1, 1]
        assert "libpython" not in maps.read_text()
        describe = session.put(lambda x: (x[0], sys.executable, sys.prefix, sys.path, sys.argv))
        assert describe(kept).get() == [1, sys.executable, sys.prefix, sys.path, sys.argv]
        assert "libpython" in maps.read_text()


def test_arguments_arrive_as_they_were(shared):
    class Colour(enum.IntEnum):
        RED = 1

    point = collections.namedtuple("point", "x y")
    values = [[], [1, (2.5, "a")], (True, 2), {1: {2}}, 2**70, "nul\0", "\udc80", bytearray(3)]
    values += [1j, fractions.Fraction(1, 3), decimal.Decimal("0.1"), Colour.RED, point(1, 2)]
    values += [collections.OrderedDict(a=Path("b")), range(3), b"x" * (3 << 20), [0.5] * 300_000]
    function = echo(shared)
    for value in values:
        got = function(1, value, self=value).get(1)
        assert got == {"args": (1, value), "keywords": {"self": value}}
        assert type(got["args"][1]) is type(got["keywords"]["self"]) is type(value)
    row, endless = [1], []
    endless.append(endless)
    rows, loop = function([row, row], endless).get()["args"]
    assert rows[0] is rows[1] and loop[0] is loop
    converted = function(Path("a"), np.float32(0.5), (np.int8(1), 2), np.dtype("int8")).get()
    assert repr(converted["args"]) == repr(("a", 0.5, (1, 2), "int8"))
    assert function(galop.AsIs(Path("a"))).get()["args"] == (Path("a"),)


def test_plain_data_travels_both_ways_with_no_pickle(shared, monkeypatch):
    function = echo(shared)
    monkeypatch.delattr(galop._packing, "pack")
    edges = [sign * 2**bits - less for sign in (1, -1) for bits in (31, 63, 200) for less in (0, 1)]
    row, table, nested = [1], {(1, "k"): None, 2.5: b"\0"}, ()
    for _ in range(25):
        nested = (nested,)
    values = [edges, [None, True, False, 0, -0.0, float("nan"), float("-inf")], nested]
    values += [["", "nul\0", "é€😀", b"", (), [], {}], [[row, table], (table, row), [1]]]
    for value in [*values, list(range(100_000))]:
        assert repr(function(x=value).get(1)["keywords"]["x"]) == repr(value)
    first, second, other = function(x=values[-1]).get(1)["keywords"]["x"]
    assert first[0] is second[1] and first[1] is second[0] and other is not first[0]


def test_arrays_travel_beside_the_pickle_and_arrive_writable(shared):
    big = np.arange(600_000.0).reshape(1000, 600)
    frozen = big.copy()
    frozen.flags.writeable = False
    arrays = [big, big.T, big[::-2, 1::3], frozen, big[0, :3], big.astype(">i4"), np.array([{}])]
    arrays += [np.zeros(999, "i1,f8"), np.arange(999).astype("datetime64[s]"), np.empty((0, 2))]
    assert len(galop._packing.pack(arrays)[1]) < 4096
    got = echo(shared)(arrays).get(1)["args"][0]
    for ours, theirs in zip(arrays, got, strict=True):
        assert np.array_equal(ours, theirs) and ours.dtype == theirs.dtype
        assert theirs.flags.writeable and not np.shares_memory(ours, theirs)


def test_a_strided_array_reaches_a_process_as_a_dense_tensor():
    x = np.arange(6.0).reshape(2, 3).T
    with galop.Session(2, mode="process") as session:
        total = session.function("allreduce_sum")(session.put(x))
        assert np.array_equal(np.from_dlpack(total.get()), 2 * x)


def test_each_worker_gets_a_copy_of_the_arguments_as_they_were_at_the_call(shared):
    def add_id(request):
        request["x"] += galop.current_worker().id + 1
        return float(request["x"].sum())

    request = {"x": np.zeros(1000)}
    result = shared.put(add_id)(request)
    request["x"] += 5
    assert result.get_all() == [1000, 2000]


def test_results_that_are_arrays_are_tensors_whatever_their_strides(shared):
    view = shared.put(lambda: np.arange(6.0).reshape(2, 3)[::-1, 1:])().get(1)
    assert np.from_dlpack(view).tolist() == [[4, 5], [1, 2]]
    put = shared.put(np.arange(6.0)[::2])
    assert np.from_dlpack(put.get(1)).tolist() == [0, 2, 4]
    masked = shared.put(lambda: np.ma.array([1, 2], mask=[0, 1]))().get()
    assert masked.tolist() == [1, None]


@pytest.mark.heavy
def test_pytorchs_tensors_and_models():
    torch = pytest.importorskip("torch")
    model = torch.nn.Linear(40, 3)
    x = torch.randn(40, 5).bfloat16().T
    odd = [x, x[0, 0], x[:0], x > 0, torch.tensor([1 + 2j]).conj(), x.float().to_sparse()]
    with galop.Session(mode="process") as session:
        for ours, theirs in zip(odd, echo(session)(*odd).get()["args"], strict=True):
            assert ours.dtype == theirs.dtype and torch.equal(ours.to_dense(), theirs.to_dense())
        held = session.put(model)
        y = held(x.float()).get()
        assert y.requires_grad
        torch.testing.assert_close(y, model(x.float()))
        assert torch.equal(held.get().weight, model.weight)


def test_a_reference_holds_any_object(shared):
    class Counter:
        def __init__(self, start):
            self.count, self.lock = start + galop.current_worker().id, threading.Lock()

        def __call__(self, by=1):
            self.count += by

        def read(self):
            return self.count

    counter = shared.put(Counter)(start=10)
    counter(by=5)
    assert counter.method("read")().get_all() == [15, 16]
    nested = shared.put(lambda box, other: box["counters"][0].count + other.count)
    assert nested({"counters": [counter]}, other=counter).get_all() == [30, 32]
    items = shared.put(galop.AsIs([]))
    items.method("append")(7)
    assert items.get_all() == [[7], [7]]


def test_a_get_sees_what_later_calls_did_to_the_object(shared):
    state = shared.put(dict)(n=0)
    assert state.get() == {"n": 0}
    state.method("update")(n=1)
    assert state.get() == {"n": 1}


def test_objects_are_put_set_and_passed_through_c(shared):
    ref = shared.put({"a": 1})
    ref.set({"b": 2}, worker=1)
    assert ref.get_all() == [{"a": 1}, {"b": 2}]
    assert shared.function("identity")({"c": [3]}).get(1) == {"c": [3]}
    with pytest.raises(TypeError, match="only a Python function takes keyword"):
        shared.function("identity")(x=1)


def test_a_local_class_is_sent_once_and_comes_back_as_itself(shared):
    @dataclasses.dataclass
    class Node:
        value: int
        rest: object = None

        def grown(self):
            return Node(self.value + 1, self)

    method = Node.grown
    assert shared.put(lambda node: node.grown())(Node(1)).get(1) == Node(2, Node(1))
    assert Node.grown is method
    assert len(galop._sending.pack_arguments(shared, (Node(1),), {})[1]) < 400


def test_programs_take_python_values(shared):
    class Scale:
        by = 3

    scale = shared.put(lambda x, options, *, how: x * how.by + options["plus"])
    program = shared.program(lambda x: scale(x, {"plus": 1}, how=Scale()))
    assert [program(x).get(1) for x in range(2)] == [1, 4]


def test_an_exception_arrives_whole(shared):
    class RefusalError(Exception):
        pass

    def dive(depth):
        if depth:
            return rise(depth - 1)
        try:
            return {}["missing"]
        except KeyError as error:
            raise RefusalError("x" * 3000 + " the end") from error

    def rise(depth):
        return galop.current_worker().id and dive(depth)

    result = shared.put(dive)(50)
    for wait in [shared.sync, lambda: result.get(1), shared.recover, lambda: result.get(1)]:
        if wait == shared.recover:
            wait()
            continue
        with pytest.raises(galop.Error, match="RefusalError: xxx") as caught:
            wait()
        text, cause = str(caught.value), caught.value.__cause__
        assert text.count(", in rise") == 50 and "KeyError: 'missing'" in text
        assert text.endswith("the end") and caught.value.worker == 1
        assert type(cause) is RefusalError


@pytest.mark.filterwarnings("ignore:a call's arguments cannot be unpickled")
def test_a_value_that_cannot_travel_fails_only_its_request(shared):
    class Poison:
        def __reduce__(self):
            return int, ("no number",)

    function = echo(shared)
    with fails("ARGUMENT", "cannot be pickled: TypeError.*lock"):
        function([threading.Lock()])
    with fails("ARGUMENT", "a galop.Session cannot leave"):
        function({"session": shared})
    for request in [function(Poison()), function(function(x=Poison()))]:
        with fails("FUNCTION", "no number", worker=0):
            request.get()
    with pytest.raises(galop.Error, match="no number"):
        shared.put(Poison())
    shared.sync()
    assert function(1).get()["args"] == (1,)


def test_a_result_that_cannot_travel_fails_only_its_request(processes):
    lock = processes.put(threading.Lock)()
    with fails("ARGUMENT", "cannot be pickled: TypeError.*lock", worker=1):
        lock.get(1)
    assert lock.method("acquire")().get_all() == [True, True]


def test_workers_follow_the_import_path_and_the_folder(processes, tmp_path, monkeypatch):
    read = processes.put(lambda *, name: Path(name).read_text())
    (tmp_path / "late_module.py").write_text("def five(): return 5")
    monkeypatch.chdir(tmp_path)
    assert read(name="late_module.py").get(1).startswith("def five")
    monkeypatch.syspath_prepend(tmp_path)
    assert processes.put(__import__("late_module").five)().get(1) == 5
    assert processes.put(os.getpid)().get() != os.getpid()


def test_a_call_that_is_dropped_unseen_warns():
    class Poison:
        def __reduce__(self):
            return int, ("no number",)

    with pytest.warns(RuntimeWarning, match="no number"), galop.Session() as session:
        session.put(print)(Poison())


def test_a_scripts_functions_run_and_the_workers_end_as_python_does():
    source = """
        import atexit, galop
        GREETING = "\\u00e9"
        def greet():
            atexit.register(print, "bye")
            print(GREETING)
        with galop.Session(mode="process") as session:
            session.put(greet)()
        """
    result = succeed(*script(source), env=ENVIRONMENT | {"LC_ALL": "C"})
    assert (result.stdout, result.stderr) == ("é\nbye\n", "")
