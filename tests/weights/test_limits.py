"""Past a limit the refusal costs little, and within them the cost keeps in step with the job."""

import json
import os
import resource
import struct

import numpy as np
import pytest
from safetensors.numpy import save_file

from harness import BUILD, SANITIZED, assert_refused, run

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(SANITIZED, reason="a sanitizer cannot start under a cap on memory"),
]
MIB = 1 << 20


def inspect(path, mebibytes):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (mebibytes * MIB, mebibytes * MIB))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))  # ends what is quadratic

    return run(BUILD / "galop", "inspect", path, preexec_fn=cap)


def npy_start(header, length=None):
    return b"\x93NUMPY\x02\x00" + struct.pack("<I", length or len(header)) + header


@pytest.mark.parametrize(
    ("start", "size", "fragment"),
    [
        (lambda: struct.pack("<Q", 100_000_001) + b"{", 1 << 32, "the limit is 100000000"),
        (lambda: b'{"weight_map": ', 1 << 32, "the limit is 100000000"),
        (lambda: struct.pack("<Q", 99_000_000) + b"{", 100, "cut short"),
        (lambda: b'{"a":' + b"[" * 1_000_000, None, "limit of 128 levels"),
        (lambda: b'{"a":[' + b"{}," * 4_000_000, None, "the limit of 4000000"),
        (lambda: npy_start(b"{", 2**32 - 1), 1 << 33, "the limit is 1048576"),
        (
            lambda: npy_start(b"{'descr':'<f4','fortran_order':False,'shape':(%b)}" % (b"1," * 65)),
            1000,
            "65 dimensions; the limit is 64",
        ),
    ],
    ids=["header", "index", "claimed header", "depth", "values", "npy header", "dimensions"],
)
def test_past_a_limit(tmp_path, start, size, fragment):
    (tmp_path / "x").write_bytes(start())
    if size:
        os.truncate(tmp_path / "x", size)
    assert_refused(inspect(tmp_path / "x", 16), tmp_path / "x", fragment)


@pytest.mark.parametrize(("item", "count"), [([{}], 500_000), ("x", 9 * MIB)])
def test_running_out_of_memory_within_the_limits(tmp_path, item, count):
    (tmp_path / "x").write_text(json.dumps({"metadata": item * count}))
    for mebibytes in [12, 20, 24]:
        assert_refused(inspect(tmp_path / "x", mebibytes), "out of host memory")


@pytest.mark.parametrize(("count", "files"), [(10_000, 1), (100_000, 1), (100_000, 200)])
def test_memory_grows_in_step_with_the_tensors(tmp_path, count, files):
    tensor = np.zeros((1, 1), "f2")
    names = [f"model.layers.{i // 999}.mlp.experts.{i % 999}.weight" for i in range(count)]
    for file in range(files):
        save_file(dict.fromkeys(names[file::files], tensor), tmp_path / str(file))
    index = {"weight_map": {name: str(i % files) for i, name in enumerate(names)}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    result = inspect(tmp_path, 2 + count * 2560 // MIB)
    assert result.returncode == 0, result.stderr
    assert [line.split()[0] for line in result.stdout.splitlines()] == [*names, str(count)]
