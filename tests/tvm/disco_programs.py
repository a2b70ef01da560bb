"""Programs for Disco, on galop.disco. test_disco.py runs them in a process of their own.

Process workers import this file too, for its global functions.
"""

import gc
import json
import os
import socket
import subprocess
import sys
import weakref

import numpy as np
import pytest
import tvm
from tvm.contrib import tvmjs
from tvm_ffi import Shape, register_global_func

import galop
from galop import disco

GALOP = [sys.executable, "-m", "galop"]
X = np.arange(12, dtype="float32").reshape(2, 2, 3)


@register_global_func("echo")
def echo(*args):
    return args[0] if len(args) == 1 else list(args)


@register_global_func("test.pid")
def pid():
    return os.getpid()


@register_global_func("test.host")
def host():
    return os.environ.get("GALOP_HOST", "first")


@register_global_func("test.twice")
def twice(x):
    return tvm.runtime.tensor(2 * x.numpy(), x.device)


def start_socket_session(request, each):
    """Its second node is another part of this host."""
    if "ucx: usable" not in subprocess.check_output([*GALOP, "info"], text=True):
        pytest.skip("it needs UCX")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    os.environ["GALOP_SECRET"] = "a secret of this test"
    command = [*GALOP, "worker", f"127.0.0.1:{port}", f"--workers={each}"]
    node = subprocess.Popen(command, env=os.environ | {"GALOP_HOST": "second"})
    request.addfinalizer(lambda: node.wait(30))
    return disco.SocketSession(2, each, 1, "127.0.0.1", port)


@pytest.fixture(scope="module", params=["thread", "process", "socket"])
def session(request):
    if request.param == "thread":
        made = disco.ThreadedSession(num_workers=2)
    elif request.param == "process":
        made = disco.ProcessSession(num_workers=2, entrypoint=__name__)
    else:
        made = start_socket_session(request, 1)
        made.import_python_module(__name__)
    made.early = made.get_global_func("echo")  # neither of these may start the workers
    made.import_python_module("colorsys")
    made.init_ccl(tvm.get_global_func("runtime.disco.compiled_ccl")(), 0, 0)
    yield made
    made.shutdown()


def on_each(dref):
    values = map(dref.debug_get_from_remote, range(dref.session.num_workers))
    return [value if value is None else value.numpy().tolist() for value in values]


def test_it_has_every_name_of_tvms():
    import tvm.runtime.disco.session as theirs

    for name in disco.__all__:
        public = {x for x in vars(getattr(theirs, name)) if not x.startswith("_")}
        assert public <= set(dir(getattr(disco, name)))


def test_a_socket_session_has_its_own_nodes_workers_first(request):
    session = start_socket_session(request, 2)
    session.import_python_module(__name__)
    hosts = session.get_global_func("test.host")()
    assert list(map(hosts.debug_get_from_remote, range(4))) == ["first"] * 2 + ["second"] * 2
    session.shutdown()


def test_values_are_tvms(session):
    values = [None, True, 3, 0.5, "a long string", b"\0b", tvm.cpu(), tvm.DataType("float16")]
    for value in [*values, Shape([1, 2]), Shape([])]:
        for worker in range(2):
            got = session.early(value).debug_get_from_remote(worker)
            assert got == value and isinstance(got, type(value))
    pair = session.early(session.broadcast(X), 7).debug_get_from_remote(1)
    assert isinstance(pair[0], tvm.runtime.Tensor) and pair[1] == 7


def test_worker_0_is_in_this_process(session):
    pids = session.get_global_func("test.pid")()
    assert pids.debug_get_from_remote(0) == os.getpid()
    is_here = pids.debug_get_from_remote(1) == os.getpid()
    assert is_here == isinstance(session, disco.ThreadedSession)

    x = session.broadcast(X)
    x.debug_get_from_remote(0).copyfrom(-X)
    host = tvm.runtime.empty(X.shape, "float32")
    session.copy_from_worker_0(host, session.get_global_func("test.twice")(x))
    assert host.numpy().tolist() == (-2 * X).tolist()


def test_collectives(session):
    device = session.get_global_func("runtime.disco.device")().debug_get_from_remote(1)
    assert device.type == os.environ["EXPECTED_DEVICE"]
    parts, part = session.scatter(X), session.empty((2, 3), "float32")
    assert on_each(parts) == X.tolist()
    for op, reduce in [("sum", np.sum), ("prod", np.prod), ("min", np.min), ("avg", np.mean)]:
        session.allreduce(parts, part, op)
        assert on_each(part) == [reduce(X, axis=0).tolist()] * 2
    whole = session.empty(X.shape, X.dtype)
    session.allgather(parts, whole)
    assert on_each(whole) == [X.tolist()] * 2
    other_shape = session.empty((2, 6), X.dtype)  # only the number of elements counts
    session.allgather(parts, other_shape)
    session.scatter_from_worker0(other_shape, part)
    assert on_each(part) == X.tolist()
    first = session.empty(X.shape, "float32", worker0_only=True)
    session.gather_to_worker0(parts, first)
    assert on_each(first) == [X.tolist(), None]

    first.debug_copy_from(0, X.ravel() + 1)  # into the tensor, which keeps its shape
    first.debug_copy_from(1, X[0])  # in place of None
    assert on_each(first) == [(X + 1).tolist(), X[0].tolist()]


def test_a_model_with_a_collective(session):
    model = session.load_vm_module("sharded2.so")
    x, up, down = (np.load(f"mlp{i}.npy") for i in range(3))
    parts = [np.stack(np.split(up, 2, axis=1)), np.stack(np.split(down, 2))]
    y = model["mlp"](session.broadcast(x), *map(session.scatter, parts))
    np.testing.assert_allclose(on_each(y)[1], np.load("mlp.npy"), rtol=0, atol=1e-4)
    assert model["absent"].debug_get_from_remote(1) is None
    assert isinstance(model.debug_get_from_remote(0), tvm.runtime.Module)


def test_groups():
    session = disco.Session(galop.Session(4, groups=2))
    x = session.scatter(np.float32([[1], [2], [4], [8]]), in_group=False)
    session.allreduce(x, x)
    assert on_each(x) == [[3], [3], [12], [12]]
    session.get_global_func("runtime.disco.nccl.test_worker2_sends_to_worker0")(x)
    assert on_each(x) == [[12], [3], [12], [12]]
    session.get_global_func("runtime.disco.nccl.test_send_to_next_group_recv_from_prev_group")(x)
    assert on_each(x) == [[12], [3], [12], [3]]


def test_mistakes_are_errors():
    with pytest.raises(ValueError, match="3 workers into 2 groups"):
        disco.ThreadedSession(3, 2)
    session = disco.ThreadedSession(2)
    with pytest.raises(ValueError, match="1 devices are too few"):
        session.init_ccl("nccl", 0)
    with pytest.raises(ValueError, match="3 parts for 2 workers"):
        session.scatter(X.T)
    session.sync_worker_0()
    if os.environ["EXPECTED_DEVICE"] == "cuda":
        with pytest.raises(RuntimeError, match="started on cpu, cpu"):
            session.init_ccl("nccl", 0, 0)
    session.get_global_func("absent")()
    with pytest.raises(galop.Error, match="neither Galop nor TVM has a function 'absent'"):
        session.sync_worker_0()
    with pytest.raises(galop.Error, match="'absent'"):
        session.shutdown()


def test_a_session_ends_with_its_last_reference():
    gc.disable()
    session = disco.ThreadedSession(2)
    x, alive = session.broadcast(X), weakref.ref(session._workers)
    del session
    assert on_each(x) == [X.tolist()] * 2
    del x
    assert not alive()
    gc.enable()


RANDOM = np.random.default_rng(0)
WEIGHTS = {name: RANDOM.normal(size=(4, 12, 8)).astype("float16") for name in "abcde"}
SHARDERS = {
    "blocks": lambda w: np.concatenate([np.split(b, 2, 1) for b in np.split(w, [8], 1)], 2),
    "columns": lambda w: np.stack(np.split(w, 2, 2)),
    "halved": lambda w: np.stack(np.split(w, 2, 2)) / 2,
}
given_whole = []


def register_sharder(name):
    def shard(whole, parts):
        given_whole.extend(k for k, w in WEIGHTS.items() if np.array_equal(w, whole.numpy()))
        parts.copyfrom(SHARDERS[name](whole.numpy()))

    register_global_func(name, shard)


for sharder in SHARDERS:
    register_sharder(sharder)


def describe(name, stages, sharder=None):
    shape = SHARDERS[sharder](WEIGHTS[name]).shape if sharder else (2, "any", 12, 8)
    steps = [{"func_name": sharder, "out_shape": shape, "out_dtype": "float16"}] if sharder else []
    fields = {"shape": shape[1:], "dtype": "float16", "pipeline_stages": stages, "preprocs": steps}
    return {"name": name} | fields


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    """Loads weights for a library that has nothing but _metadata, and gives each worker's."""
    parameters = [
        describe("a", [0], "blocks"),
        describe("b", [1], "blocks"),
        describe("c", [0, 1], "columns"),
        describe("d", [1], "halved"),
        describe("e", [0]),
    ]
    metadata = {"tensor_parallel_shards": 2, "pipeline_parallel_stages": 2, "params": parameters}
    builder, library = tvm.relax.BlockBuilder(), tmp_path_factory.mktemp("library") / "empty.so"
    with builder.function("_metadata", []):
        builder.emit_func_output(tvm.ir.StringImm(json.dumps(metadata)))
    tvm.compile(builder.get(), "llvm").export_library(str(library))

    def load(weights, groups=2):
        folder = str(tmp_path_factory.mktemp("weights"))
        tvmjs.dump_tensor_cache(weights, folder, "raw", show_progress=False)
        with galop.Session(4, groups=groups) as workers:
            session = disco.Session(workers)
            function = session.get_global_func("mlc.multi_gpu.LoadMultiGPU")
            arrays = function(folder, session.load_vm_module(library), "{}")
            return [
                [None if x is None else x.numpy().tolist() for x in arrays.debug_get_from_remote(w)]
                for w in range(4)
            ]

    return load


def test_each_worker_reads_its_own_part_of_mlcs_weights(load):
    sharders = {"a": "blocks", "b": "blocks", "c": "columns", "d": "halved"}
    parts = {name: SHARDERS[sharder](WEIGHTS[name]) for name, sharder in sharders.items()}
    a, b, c, d = (part.tolist() for part in parts.values())
    expected = [[a[rank], None, c[rank], None, WEIGHTS["e"].tolist()] for rank in range(2)]
    expected += [[None, b[rank], c[rank], d[rank], None] for rank in range(2)]
    assert load(WEIGHTS) == expected
    assert given_whole == ["d", "d"]

    presharded = {f"{name}_shard-{rank}": parts[name][rank] for name in parts for rank in range(2)}
    assert load(presharded | {"e": WEIGHTS["e"]}) == expected


def test_weights_that_do_not_fit_the_library_are_refused(load):
    with pytest.raises(galop.Error, match="compiled for 2 groups of 2 workers, not 1 of 4"):
        load(WEIGHTS, groups=1)
    with pytest.raises(galop.Error, match="'e': it is float32, and the library wants float16"):
        load(WEIGHTS | {"e": WEIGHTS["e"].astype("float32")})
    with pytest.raises(galop.Error, match="'e': the library wants another shape"):
        load(WEIGHTS | {"e": WEIGHTS["e"][:, :6].copy()})
    with pytest.raises(galop.Error, match="cannot load 'b'"):
        load({name: weight for name, weight in WEIGHTS.items() if name != "b"})
