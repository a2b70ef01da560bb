"""CUDA modules between Galop and the real TVM, both ways and byte for byte."""

import ctypes
import json
import os
import re
import sys

import pytest
from cuda_tool import HERE, PTX, SCALE, tool, toolkit

from harness import BUILD, find_package, succeed

pytestmark = pytest.mark.heavy

AXES = ["blockIdx", "threadIdx", "clusterCtaIdx", "preferredClusterCtaIdx"]
FLAGS = ["cooperative_launch", "programtic_dependent_launch", "required_block_dimension"]
EVERY_TAG = [f"{name}.{axis}" for name in AXES for axis in "xyz"]
EVERY_TAG += [f"tirx.use_{name}" for name in [*FLAGS, "dyn_shared_memory"]]


def library_path(folder):
    """TVM's CUDA library needs a libcuda.so.1 even to read a module; the toolkit's stub will do."""
    libraries = next(toolkit().glob("lib*/libcudart.so.*")).parent
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        if not (libraries / "stubs" / "libcuda.so").exists():
            pytest.skip("TVM's CUDA library needs a driver, or a toolkit with its stub")
        (folder / "libcuda.so.1").symlink_to(libraries / "stubs" / "libcuda.so")
    return os.pathsep.join(filter(None, [f"{folder}:{libraries}", os.getenv("LD_LIBRARY_PATH")]))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if not find_package("tvm"):
        pytest.skip("apache-tvm is not installed")
    folder = tmp_path_factory.mktemp("tvm")
    search = {"LD_LIBRARY_PATH": library_path(folder)}
    search["PATH"] = os.pathsep.join([str(toolkit() / "bin"), os.environ["PATH"]])
    (folder / "k.ptx").write_text(PTX)
    tile = ["declare", "tile", "uint32 tensormap", " ".join(EVERY_TAG)]
    idle = ["declare", "idle", "", ""]
    writes = ["save", folder / "ours-ptx.ptx", "serialize", folder / "ours-ptx.bin"]
    tool("load", folder / "k.ptx", *tile, *SCALE, *idle, *writes)
    for image in ["sm_90.cubin", "fatbin"]:
        path = BUILD / "tests" / f"kernels.{image}"
        tool("load", path, *SCALE, "serialize", folder / f"ours-{path.suffix[1:]}.bin")
    succeed(sys.executable, HERE / "tvm_peer.py", folder, env=os.environ | search)
    return folder


def same(a, b):
    return a.read_bytes() == b.read_bytes()


@pytest.mark.parametrize("kind", ["ptx", "cubin", "fatbin"])
def test_tvm_reads_our_bytes_and_writes_the_same(folder, kind):
    assert same(folder / f"reread-ours-{kind}.bin", folder / f"ours-{kind}.bin")


def test_tvm_reads_our_files_and_writes_the_same(folder):
    assert same(folder / "from-files-ours-ptx.bin", folder / "ours-ptx.bin")
    theirs, ours = (  # TVM and some versions of json-c break the line in an empty list
        re.sub(r"\[\s+\]", "[]", (folder / f"{name}-ptx.tvm_meta.json").read_text())
        for name in ("rewritten-ours", "ours")
    )
    assert theirs == ours


@pytest.mark.parametrize(
    ("name", "extension"),
    [("nvrtc", "cubin"), ("nvcc", "fatbin"), ("tvm_add", "ptx"), ("source", "cu")],
)
def test_we_read_tvms_bytes_and_write_the_same(folder, tmp_path, name, extension):
    theirs, code = folder / f"{name}.bin", tmp_path / f"k.{extension}"
    tool("deserialize", theirs, "serialize", tmp_path / "direct", "save", code)
    tool("load", code, "serialize", tmp_path / "through_files")
    assert same(tmp_path / "direct", theirs)
    assert same(tmp_path / "through_files", theirs)


def table_of(path, scratch, *steps):
    tool("deserialize", path, *steps, "save", scratch / "k")
    return json.loads((scratch / "k.tvm_meta.json").read_text())["func_info"]


def test_tvms_source_compiles_to_the_kernels_of_its_table(folder, tmp_path):
    ours = table_of(folder / "source.bin", tmp_path, "compile", "sm_90a")
    assert ours == table_of(folder / "nvrtc.bin", tmp_path)
    assert len(ours) >= 3


def test_the_committed_sample_has_the_table_that_tvm_writes(folder, tmp_path):
    assert table_of(HERE / "tvm_add.bin", tmp_path) == table_of(folder / "tvm_add.bin", tmp_path)
