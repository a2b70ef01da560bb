import json
import os
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

from harness import BUILD, DEVICES, MODES, PROBE, ROOT, galop, galop_refuses, run, succeed

X = np.arange(1, 13, dtype=np.float32).reshape(3, 4)
COLLECTIVES = """barrier allreduce reduce reduce_scatter allgather broadcast scatter gather
    all_to_all send_recv"""


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)


@pytest.mark.parametrize("comments", ["// a\n", "/* b */", " // c\r\n/* d\n*/\n" * 50], ids=len)
def test_inspect_looks_past_comments(comments, tmp_path):
    (tmp_path / "code").write_text(comments + ".version 8.0\n.target sm_90\n.entry k() {}\n")
    assert "k" in galop("inspect", "code").stdout.split()
    (tmp_path / "index.json").write_text(comments + '{"weight_map": {}}')
    result = run(BUILD / "galop", "inspect", "index.json")
    assert result.returncode == 1
    assert "PTX" not in result.stderr


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mode", MODES)
def test_allreduce_of_rows(mode, device):
    options = ["--workers", 3, "--mode", mode, "--device", device]
    galop("run", "builtin", "allreduce_sum", *options, "--input", "x.npy@0", "--output", "y.npy@0")
    np.testing.assert_array_equal(np.load("y.npy"), np.tile(X.sum(0), (3, 1)))


@pytest.mark.parametrize(
    ("name", "reduce"), [("prod", np.prod), ("min", np.min), ("max", np.max), ("avg", np.mean)]
)
def test_other_reductions_within_groups(name, reduce):
    options = ["--workers", 4, "--groups", 2, "--input", "x.npy@1", "--output", "y.npy@-1"]
    galop("run", "builtin", f"allreduce_{name}", *options)
    np.testing.assert_array_equal(np.load("y.npy"), reduce(X.reshape(3, 2, 2), 2).repeat(2, 1))


def test_file_names_may_hold_separators():
    shutil.copy("x.npy", "a:b@1")
    save_file({"t:u": 2 * X, "v": X}, "c:d@2.safetensors")
    inputs = ["--input", "a:b@1", "--input", "a:b@1@0", "--input", "c:d@2.safetensors:t:u@1"]
    outputs = ["--output", "whole@me.npy", "--output", "first.npy", "--output", "twice.npy@1"]
    galop("run", "builtin", "identity", "--workers", 3, *inputs, *outputs)
    for name, expected in [("whole@me.npy", X), ("first.npy", X[:1]), ("twice.npy", 2 * X)]:
        np.testing.assert_array_equal(np.load(name), expected)


def test_a_result_with_no_output_is_described():
    assert galop("run", "builtin", "world_size", "--workers", 3).stdout == "3\n"
    assert galop("run", "builtin", "identity", "--input", "x.npy").stdout == "float32 [3, 4]\n"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("arguments", "fragment"),
    [
        ("builtin identity --input missing.npy", "missing.npy: No such file"),
        ("builtin identity --input cut.npy", "cut.npy is cut short"),
        ("builtin identity --input x.npy@2", "no axis 2"),
        ("builtin identity --input two.safetensors", "holds 2 tensors: name one"),
        ("builtin identity --input two.safetensors:c", "no tensor 'c'"),
        ("builtin identity --input x.npy --output y.npy --output z.npy", "1 results for 2 outputs"),
        ("builtin identity --input x.npy@0 --output y.npy@1", "cannot join"),
        ("builtin identity --input x.npy --output nowhere/y.npy", "cannot write nowhere/y.npy"),
        ("builtin nope", "no function 'nope'"),
        ("builtin allreduce_avg --input two.safetensors:b --output y.npy", "bool"),
        ("builtin allreduce_sum --input x.npy@0 --output y.npy", "ranks disagree"),
        ("builtin allreduce_sum", "takes 1 to 2 arguments, got 0"),
        ("builtin identity --backend nope", "there are auto, strict, shm"),
        ("missing.so f", "missing.so: No such file"),
        ("cut.so f", "cut.so is cut short"),
        ("x.npy f", "x.npy is not a shared library"),
    ],
)
def test_a_failure_is_one_message_and_keeps_old_output(tmp_path, mode, arguments, fragment):
    (tmp_path / "cut.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-4])
    (tmp_path / "cut.so").write_bytes(PROBE.read_bytes()[:9000])
    (tmp_path / "y.npy").write_text("precious")
    save_file({"a": X, "b": X > 3}, "two.safetensors")
    before = set(tmp_path.iterdir())
    galop_refuses(["run", *arguments.split(), "--workers", 2, "--mode", mode], fragment)
    assert (tmp_path / "y.npy").read_text() == "precious"
    assert set(tmp_path.iterdir()) == before


def test_cuda_with_no_gpu():
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    galop_refuses(["run", "builtin", "identity", "--device", "cuda"], "CUDA", env=hidden)


def test_a_crash_or_a_hang_ends_the_run():
    galop_refuses(["run", PROBE, "crash", "--mode", "process"], "killed by signal 9", "'crash'")
    result = run(BUILD / "galop", "run", PROBE, "hang", "--mode", "process", "--timeout", 2)
    assert result.returncode == 1
    assert "worker 0 has not arrived, its latest call is 'hang'" in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "frobnicate",
        "info extra",
        "inspect",
        "run builtin",
        "run builtin identity --workers 0",
        "run builtin identity --workers",
        "run builtin identity --workers 4 --groups 3",
        "run builtin identity --mode fibre",
        "run builtin identity --timeout soon",
        "run builtin identity --colour",
        "bench nope",
        "bench allreduce --max-bytes 4X",
    ],
)
def test_wrong_usage(arguments):
    galop_refuses(arguments.split(), "--help", status=2)


@pytest.mark.parametrize("command", [[], ["info"], ["inspect"], ["run"], ["bench"]])
def test_help(command):
    assert galop(*command, "--help").stdout.startswith("Usage: galop")


def test_info_and_inspect():
    assert "back end shm: usable" in galop("info").stdout
    assert json.loads(galop("info", "--json").stdout)["cpu"]["processors"] >= 1
    assert "ramp" in galop("inspect", PROBE).stdout.split()
    assert "allreduce_avg" in json.loads(galop("inspect", "builtin", "--json").stdout)["functions"]
    assert galop("inspect", "x.npy").stdout == "array  float32   [3, 4]\n1 tensor, 48 bytes\n"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", COLLECTIVES.split())
def test_bench_checks_and_reports_each_collective(name, device):
    options = ["--workers", 3, "--device", device, "--min-bytes", "96K", "--max-bytes", "384K"]
    rows = json.loads(galop("bench", name, *options, "--json").stdout)
    assert [row["bytes"] for row in rows] == ([0] if name == "barrier" else [96 << 10, 384 << 10])
    assert all(row["time_us"] > 0 for row in rows)


@pytest.mark.parametrize("device", DEVICES)
def test_bench_alloc(tmp_path, device):
    rows = json.loads(galop("bench", "alloc", "--device", device, "--json").stdout)
    assert [row["case"] for row in rows] == ["one size", "random sizes"]
    log = ROOT / "tests/memory/sample_log.csv"
    options = ["--device", device, "--replay", log, "--json"]
    (row,) = json.loads(galop("bench", "alloc", *options).stdout)
    assert (row["peak_live_bytes"], row["peak_reserved_bytes"]) == (3001000, 6 << 20)


def test_bench_dispatch():
    lines = galop("bench", "dispatch", "--workers", 1).stdout.splitlines()
    assert [line[:14] for line in lines[1:]] == ["pipelined call", "call plus sync"]


def test_an_installed_copy_finds_its_worker_after_a_move(tmp_path):
    succeed("cmake", "--install", BUILD, "--prefix", tmp_path / "a")
    moved = (tmp_path / "a").rename(tmp_path / "b")
    command = ["run", "builtin", "world_size", "--workers", 2, "--mode", "process"]
    assert succeed(moved / "bin" / "galop", *command).stdout == "2\n"
