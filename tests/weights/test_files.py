"""Files from the real writers load right, and damaged ones are refused by name."""

import json
import os
import pickle
import struct

import numpy as np
import pytest
from arrays import DTYPES, assert_same, listing, round_trip, sample
from safetensors import TensorSpec, safe_open, serialize_file
from safetensors.numpy import load_file, save_file

from harness import DEVICES, galop, galop_refuses


@pytest.mark.parametrize("dtype", DTYPES)
def test_npy_in_every_dtype_order_and_layout(tmp_path, dtype):
    for byte_order, layout, axis in [("<", "C", 1), (">", "C", 2), ("<", "F", 0), (">", "F", -2)]:
        array = np.asarray(sample((4, 5, 3), byte_order + dtype), order=layout)
        np.save(tmp_path / "x.npy", array)
        assert_same(round_trip(tmp_path / "x.npy", axis, 3), array)


@pytest.mark.parametrize("device", DEVICES)
def test_npy_that_is_converted_in_many_pieces(tmp_path, device):
    for layout, shape, axis in [
        ("F", (601, 3, 503), 0),
        ("F", (700001, 2), 1),
        ("C", (2, 700001), 1),
    ]:
        array = np.asarray(sample(shape, ">f4"), order=layout)
        np.save(tmp_path / "x.npy", array)
        assert_same(round_trip(tmp_path / "x.npy", axis, 2, "--device", device), array)


def test_a_file_may_have_any_name(tmp_path):
    for name in ["weights", "x.safetensors", "tensor-cache.json", "-é 1:2@0.ptx"]:
        with (tmp_path / name).open("wb") as file:
            np.save(file, sample(3))
        assert_same(round_trip(tmp_path / name), sample(3))
        save_file({"x": sample(4)}, tmp_path / name)
        assert_same(round_trip(tmp_path / name), sample(4))


def test_safetensors_in_every_dtype(tmp_path):
    sizes = {np.dtype(code).name: np.dtype(code).itemsize for code in DTYPES if code != "c16"}
    sizes |= {f"float8_{kind}": 1 for kind in ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]}
    sizes |= {"bfloat16": 2, "float4_e2m1fn_x2": 1}
    data = np.zeros(6, "i8")
    specs = {
        name: TensorSpec(dtype=name, shape=[2, 3], data_ptr=data.ctypes.data, data_len=6 * size)
        for name, size in sizes.items()
    }
    serialize_file(specs, tmp_path / "x")
    assert {t["name"]: (t["dtype"], t["shape"], t["bytes"]) for t in listing(tmp_path / "x")} == {
        name: (name, [2, 3], 6 * size) for name, size in sizes.items()
    }


def test_safetensors_with_odd_names_shapes_and_notes(tmp_path):
    tensors = {"": sample(()), 'é "\\😀': sample((0, 3)), "NaN": sample((1,) * 32), "z": sample(0)}
    save_file(tensors, tmp_path / "x", {"note": "\0[" * 200})
    for name, tensor in tensors.items():
        assert_same(round_trip(tmp_path / f"x:{name}"), tensor)
    save_file({}, tmp_path / "x")
    assert listing(tmp_path / "x") == []


def test_a_header_is_read_as_the_safetensors_package_reads_it(tmp_path):
    def record(dtype, begin, end):
        return json.dumps({"dtype": dtype, "shape": [1], "data_offsets": [begin, end]})

    fields = [("x", "F32", 0, 4), ("x", "I32", 0, 4), (r"x\u0000", "U8", 4, 5)]
    fields += [(r"x\\u0000", "I8", 5, 6)]
    header = ", ".join(f'"{name}": {record(*rest)}' for name, *rest in fields)
    (tmp_path / "x").write_bytes(with_length(f"{{{header}}}") + bytes(range(6)))
    theirs = load_file(tmp_path / "x")
    assert len(theirs) == len(listing(tmp_path / "x")) == 3
    for name, tensor in theirs.items():
        assert_same(round_trip(tmp_path / f"x:{name}".replace("\0", "\ufffd")), tensor)


@pytest.mark.parametrize(
    ("dtype", "shape", "reason"),
    [
        ("F6_E2M3", [4], "6-bit floats"),
        ("F6_E3M2", [2, 2], "6-bit floats"),
        ("F4", [2, 3], "not whole bytes"),
        ("U8", [1] * 64 + [3], "more than 64 dimensions"),
    ],
)
def test_a_tensor_that_cannot_be_held_does_not_stop_the_rest(tmp_path, dtype, shape, reason):
    header = {
        "__metadata__": None,
        "odd": {"dtype": dtype, "shape": shape, "data_offsets": [0, 3]},
        "none": {"dtype": "F64", "shape": [0, 2**40], "data_offsets": [3, 3], "note": [1.5]},
        "x": {"dtype": "I16", "shape": [2], "data_offsets": [3, 7]},
    }
    path = tmp_path / "x"
    path.write_bytes(with_length(f" \n{json.dumps(header)}\t\n ") + bytes(range(7)))
    with safe_open(path, "numpy") as theirs:
        assert [tensor["name"] for tensor in listing(path)] == theirs.keys()
        assert_same(round_trip(tmp_path / "x:x"), theirs.get_tensor("x"))
    galop_refuses(["run", "builtin", "identity", "--input", f"{path}:odd"], "'odd'", reason)


def test_a_header_length_is_not_taken_for_another_format(tmp_path):
    for start in [b"\x80\x02", b"{ ", b"//", b"/*", b"\xff\xfe", b"\x1f\x8b\x08"]:
        (tmp_path / "x").write_bytes(safetensors_bytes(int.from_bytes(start, "little")))
        assert [tensor["name"] for tensor in listing(tmp_path / "x")] == ["x"]


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (7,), (1,) * 32])
def test_npy_in_every_version_and_odd_shape(tmp_path, version, shape):
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array(file, sample(shape), version)
    assert_same(round_trip(tmp_path / "x.npy"), sample(shape))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((2, 9), 0), ((300000, 7), 1), ((700, 1001), 1), ((700, 9001), 1), ((2, 7000001), 1)],
)
def test_each_worker_gets_its_slice(tmp_path, device, shape, axis):
    array = sample(shape)
    save_file({"x": array}, tmp_path / "x.safetensors")
    assert_same(round_trip(tmp_path / "x.safetensors", axis, 3, "--device", device), array)


def test_slices_are_those_of_array_split(tmp_path):
    np.save(tmp_path / "x.npy", sample((2, 11)))
    galop(
        "run",
        "builtin",
        "identity",
        "--workers",
        4,
        "--input",
        "x.npy@1",
        "--output",
        "y.npy",
        cwd=tmp_path,
    )
    assert_same(np.load(tmp_path / "y.npy"), np.array_split(sample((2, 11)), 4, axis=1)[0])


@pytest.fixture
def checkpoint(tmp_path):
    """Two shards and their index, as links into a folder of blobs, like the hub's cache."""
    tensors = {f"layer.{i}": sample((i + 1, 2), DTYPES[i]) for i in range(12)}
    shard_of = {name: f"model-{i % 2}.safetensors" for i, name in enumerate(tensors)}
    folder = tmp_path / "model"
    folder.mkdir()
    for shard in set(shard_of.values()):
        own = {name: tensor for name, tensor in tensors.items() if shard_of[name] == shard}
        save_file(own, tmp_path / f"blob-{shard}", {"format": "np"})
        (folder / shard).symlink_to(tmp_path / f"blob-{shard}")
    text = json.dumps({"weight_map": shard_of, "metadata": {}}, indent=2).replace("\n", "\r\n")
    (folder / "model.safetensors.index.json").write_bytes(text.encode("utf-8-sig"))
    return folder, tensors


def test_a_sharded_checkpoint_is_passed_in_natural_order(checkpoint, tmp_path):
    folder, tensors = checkpoint
    outputs = [word for name in tensors for word in ("--output", tmp_path / f"{name}.npy")]
    galop("run", "builtin", "identity", "--weights", folder, *outputs)
    for name, tensor in tensors.items():
        assert_same(np.load(tmp_path / f"{name}.npy"), tensor)
    (folder / "model.safetensors.index.json").unlink()
    listed = listing(folder)
    assert [(t["name"], t["dtype"], tuple(t["shape"])) for t in listed] == [
        (name, tensor.dtype.name, tensor.shape) for name, tensor in tensors.items()
    ]


def test_a_damaged_checkpoint_names_file_and_tensor(checkpoint):
    folder, _ = checkpoint
    shard, index = folder / "model-1.safetensors", folder / "model.safetensors.index.json"
    os.truncate(shard, shard.stat().st_size - 1)
    galop_refuses(["inspect", folder], shard, "cut short", "tensor 'layer.")
    shard.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\n")
    galop_refuses(["inspect", folder], shard, "Git LFS pointer")
    shard.resolve().unlink()
    galop_refuses(["inspect", folder], shard, "a link to a file that is not there")
    shard.unlink()
    galop_refuses(["inspect", folder], shard, "No such file")
    os.mkfifo(shard)
    galop_refuses(["inspect", folder], shard, "not a regular file")
    blob = folder.parent / "blob-model-0.safetensors"
    for target in [f"../{blob.name}", f".//../{blob.name}", str(blob), "..", "a/..", 3, ""]:
        index.write_text(json.dumps({"weight_map": {"layer.0": target}}))
        galop_refuses(["inspect", folder], "no file name" if target in (3, "") else "outside")
    index.write_text(json.dumps({"weight_map": {"x": "model-0.safetensors"}}))
    galop_refuses(["inspect", folder], "lacks tensor 'x'")


def test_a_folder_of_other_weights_says_what_they_are(tmp_path):
    galop_refuses(["inspect", tmp_path], "holds no .safetensors file")
    (tmp_path / "pytorch_model.bin").write_bytes(pickle.dumps({}))
    galop_refuses(["inspect", tmp_path], "pytorch_model.bin is a pickle")
    (tmp_path / "model.gguf").write_bytes(b"GGUF\x03" + bytes(32))
    galop_refuses(["inspect", tmp_path], "model.gguf is a GGUF file")
    save_file({"x": sample(1)}, tmp_path / "model.safetensors")
    (tmp_path / "._model.safetensors").write_bytes(b"left by macOS")
    assert len(listing(tmp_path)) == 1


@pytest.mark.parametrize("name", ["x.npy", "x.safetensors"])
def test_every_cut_is_refused(tmp_path, name):
    path = tmp_path / name
    np.save(path, sample(3)) if name == "x.npy" else save_file({"x": sample(3)}, path)
    for size in reversed(range(path.stat().st_size)):
        os.truncate(path, size)
        galop_refuses(["inspect", path], path)


def safetensors_bytes(length=0, **record):
    header = json.dumps({"x": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | record})
    return with_length(header.ljust(length)) + bytes(8)


def with_length(header):
    return struct.pack("<Q", len(header)) + header.encode()


def two_bytes_at(*starts):
    records = {
        f"t{i}": {"dtype": "U8", "shape": [2], "data_offsets": [start, start + 2]}
        for i, start in enumerate(starts)
    }
    return with_length(json.dumps(records)) + bytes(max(starts) + 2)


@pytest.mark.parametrize(
    ("contents", "fragment"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"GGUF\x03\x00\x00\x00" + bytes(32), "GGUF"),
        *[(pickle.dumps({"a": 1}, protocol), "pickle") for protocol in (0, 2, 3, 4, 5)],
        (b"PK\x03\x04" + bytes(32), "PyTorch pickle"),
        (b"<!DOCTYPE html><html>", "web page"),
        ('{"weight_map": {}}'.encode("utf-16"), "UTF-16"),
        (b'{"weight_map": {},\n "a" 1}', "line 2, column 6"),
        (b'{"weight_map": {}} {"weight_map": {}}', "column 20: more follows"),
        (b'{"weight_map": {}}\0{}', "more follows"),
        (b'{"weight_map": {}', "unexpected end"),
        (b'{"weight_map": {"\xe9": "x"}}', "invalid utf-8"),
        (b'{"hidden_size": 1}', "not an index"),
        (two_bytes_at(1, 0), "tensor 't0' overlaps"),
        (two_bytes_at(0, 3), "tensor 't1' has unused bytes"),
        (two_bytes_at(0) + b"more", "its header says"),
        (safetensors_bytes(data_offsets=[8, 0]), "valid data_offsets"),
        (safetensors_bytes(dtype="F7"), "dtype F7"),
        (safetensors_bytes(dtype="\x1b[2J\n"), "dtype ?[2J?,"),
        (safetensors_bytes(shape=[1]), "its shape needs 4"),
        (safetensors_bytes(shape=[-2]), "valid shape"),
        (safetensors_bytes(shape=[2**40, 2**40]), "overflows"),
        (safetensors_bytes(data_offsets=[2**63 - 10, 2**63 - 2]), "cut short"),
        (safetensors_bytes(shape=[0, 2**64 + 2], data_offsets=[0, 0]), "valid shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_contents_are_named(tmp_path, contents, fragment):
    (tmp_path / "x").write_bytes(contents)
    galop_refuses(["inspect", tmp_path / "x"], fragment)


@pytest.mark.parametrize(
    "array", [np.array(["text"]), np.zeros(2, [("shape", "i4")]), np.array([None])]
)
def test_npy_of_other_things_than_numbers_is_refused(tmp_path, array):
    np.save(tmp_path / "x.npy", array)
    galop_refuses(["inspect", tmp_path / "x.npy"], "not a number type")
