"""Files that the first release wrote, which every later one must open. Never write them anew."""

from pathlib import Path

import numpy as np
import pytest

from harness import BUILD, galop, succeed

HERE = Path(__file__).parent
TOOL = BUILD / "tests" / "module_tool"


def test_an_array(tmp_path):
    galop(
        "run", "builtin", "identity", "--input", HERE / "array.npy", "--output", tmp_path / "y.npy"
    )
    read = np.load(tmp_path / "y.npy")
    assert (read.dtype, read.tolist()) == (np.float16, [[0, 1, 2], [3, 4, 5]])


@pytest.mark.parametrize(("step", "name"), [("load", "module.ptx"), ("deserialize", "module.bin")])
def test_a_cuda_module(tmp_path, step, name):
    """Declaring a kernel again succeeds only if the table has that very signature."""
    declare = ["declare", "scale", "handle float32 int32", "blockIdx.x threadIdx.x"]
    succeed(TOOL, step, HERE / name, "save", tmp_path / "k.ptx", *declare)
    assert (tmp_path / "k.ptx").read_bytes() == (HERE / "module.ptx").read_bytes()
    assert '"threadIdx.x"' in (tmp_path / "k.tvm_meta.json").read_text()
