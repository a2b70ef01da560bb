"""Tensor caches that TVM itself wrote load right, and damaged ones are refused by name."""

import json
import os
import resource
import shutil
import sys

import numpy as np
import pytest
from arrays import DTYPES, assert_same, listing, round_trip, sample
from safetensors.numpy import save_file

from harness import DEVICES, galop, galop_refuses

# Not in the order of their names, and the first leaves the others unaligned.
TENSORS = {
    "odd": sample(3, "i1"),
    "cube": sample((5, 7, 9)),
    "edges": np.array([np.inf, -np.inf, np.nan, -0.0, 3.4e38, 1e-40], "f4"),
    "none": sample((0, 2)),
    "scalar": sample(()),
    "long rows": sample((2, 1100003)),
    "short rows": sample((150001, 5)),
    **{f"as {dtype}": sample((2, 3), dtype) for dtype in DTYPES if dtype[0] != "c"},
}


def tvmjs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "torch", None)  # TVM imports it if it can, which takes seconds
        return pytest.importorskip("tvm.contrib.tvmjs", reason="apache-tvm is not installed")


def dump(tensors, folder, encoding, shard_cap_mb=1):
    notes = {"bits": float("nan"), "most": -float("inf"), "seed": 2**70, "text": 'NaN\0\\"[' * 200}
    tvmjs().dump_tensor_cache(tensors, str(folder), encoding, notes, shard_cap_mb, False)
    return folder


def as_tvm_decodes(array, encoding):
    if encoding == "raw" or array.dtype != "f4":
        return array
    halves = tvmjs()._convert_f32_to_bf16(array.reshape(-1))
    return tvmjs()._convert_bf16_to_f32(halves).reshape(array.shape)


@pytest.fixture(scope="module", params=["raw", "f32-to-bf16"])
def cache(request, tmp_path_factory):
    folder = dump(TENSORS, tmp_path_factory.mktemp("tvm") / "cache", request.param)
    return folder, {name: as_tvm_decodes(array, request.param) for name, array in TENSORS.items()}


@pytest.fixture
def small(tmp_path):
    return dump({"b": sample((4, 8)), "a": sample(100, "i4")}, tmp_path / "small", "f32-to-bf16")


def test_every_tensor_is_read_bit_for_bit(cache, tmp_path):
    folder, tensors = cache
    names = [tensor["name"] for tensor in listing(folder)]
    outputs = [word for name in names for word in ("--output", tmp_path / f"{name}.npy")]
    galop("run", "builtin", "identity", "--weights", folder, *outputs)
    for name, expected in tensors.items():
        got = np.load(tmp_path / f"{name}.npy")
        assert_same(got, expected)
        assert got.tobytes() == expected.tobytes()


@pytest.mark.parametrize("device", DEVICES)
def test_slices_on_any_axis(cache, device):
    folder, tensors = cache
    for name, axis in [("cube", 0), ("cube", 1), ("cube", -1), ("long rows", 1), ("short rows", 1)]:
        got = round_trip(folder.with_name(f"cache:{name}"), axis, 3, "--device", device)
        assert_same(got, tensors[name])


def test_positions_follow_the_records(cache):
    folder, _ = cache
    files = json.loads((folder / "tensor-cache.json").read_text())["records"]
    listed = sorted(listing(folder / "tensor-cache.json"), key=lambda tensor: tensor["position"])
    assert [(t["position"], t["name"]) for t in listed] == list(
        enumerate(record["name"] for file in files for record in file["records"])
    )


def test_the_old_name_and_the_bfloat16_view(small):
    before = listing(small)
    halved = listing(small / "tensor-cache-b16.json")[1]
    assert (halved["dtype"], halved["bytes"], before[1]["bytes"]) == ("bfloat16", 64, 128)
    text = (small / "tensor-cache.json").read_text()
    (small / "tensor-cache.json").unlink()
    (small / "ndarray-cache.json").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert listing(small) == before
    save_file({"x": sample(1)}, small / "x.safetensors")
    galop_refuses(["inspect", small], "both safetensors and ndarray-cache.json")


def test_more_files_than_a_process_may_open(tmp_path):
    tensors = {f"param_{i}": np.full(2, i, "i4") for i in range(200)}
    dump(tensors, tmp_path / "many", "raw", shard_cap_mb=0)
    assert len(list(tmp_path.glob("many/*.bin"))) == len(tensors)
    options = ["--workers", 2, "--input", "many:param_199", "--output", "x.npy"]
    galop(
        *["run", "builtin", "identity", *options],
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
    )
    assert_same(np.load(tmp_path / "x.npy"), tensors["param_199"])


@pytest.mark.parametrize(
    ("in_file", "in_tensor", "fragment"),
    [
        ({"dataPath": "../small/params_shard_0.bin"}, {}, "outside its folder"),
        ({"dataPath": "gone.bin"}, {}, "No such file"),
        ({"dataPath": "params_shard_0.bin\0"}, {}, "No such file"),
        ({"dataPath": 0}, {}, "valid dataPath"),
        ({"format": "zip"}, {}, "format 'zip'"),
        ({"records": None}, {}, "must be a list"),
        ({"nbytes": 465}, {}, "has 464 bytes"),
        ({}, {"byteOffset": 401}, "cut short: tensor 'b'"),
        ({}, {"byteOffset": 2**63 - 2}, "cut short: tensor 'b'"),
        ({}, {"byteOffset": 2**64}, "\"byteOffset\" of tensor 'b' must be an integer"),
        ({}, {"byteOffset": -1}, "\"byteOffset\" of tensor 'b' must be an integer"),
        ({}, {"nbytes": 128}, "its shape needs 64"),
        ({}, {"shape": [1] * 65}, "the limit is 64"),
        ({}, {"dtype": "int3"}, "dtype int3"),
        ({}, {"format": "q4"}, "format 'q4'"),
        ({}, {"name": "a"}, "tensor 'a' is in both"),
    ],
)
def test_a_bad_record_is_refused(small, in_file, in_tensor, fragment):
    index = json.loads((small / "tensor-cache.json").read_text())
    index["records"][0]["records"][0] |= in_tensor
    index["records"][0] |= in_file
    (small / "tensor-cache.json").write_text(json.dumps(index))
    galop_refuses(["inspect", small], fragment)


def test_a_bad_data_file_is_named(small, tmp_path):
    data = small / "params_shard_0.bin"
    shutil.move(data, tmp_path / "blob")
    data.symlink_to(tmp_path / "blob")
    assert len(listing(small)) == 2
    os.truncate(data, 463)
    galop_refuses(["inspect", small], data, "cut short: tensor 'a'")
    data.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 464\n")
    galop_refuses(["inspect", small], data, "Git LFS pointer")
