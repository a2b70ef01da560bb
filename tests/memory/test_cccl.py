"""galop/cccl.hpp, with the RMM and Thrust of the wheel that bench/peers.py installs."""

import re

import pytest

from harness import BUILD, ROOT, succeed

RMM, LOGGER = ROOT / ".deps/rmm/librmm", ROOT / ".deps/rmm/rapids_logger"


def setting(name):
    return re.search(rf"^{name}:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)[1]


@pytest.mark.gpu
def test_both_ways(tmp_path):
    if not RMM.exists():
        pytest.skip("RMM is not installed: run bench/peers.py")
    headers = [RMM / "include/rapids", RMM / "include", LOGGER / "include", ROOT / "include"]
    succeed(
        setting("NVCC"),
        *("-std=c++20", "-arch=native", "--cudart=shared", "-o", tmp_path / "cccl"),
        ROOT / "tests/memory/cccl.cu",
        *(f"-I{folder}" for folder in [*headers, setting("DLPACK_INCLUDE_DIR")]),
        *(
            flag
            for folder in [RMM / "lib64", LOGGER / "lib64", BUILD]
            for flag in (f"-L{folder}", f"-Xlinker=-rpath={folder}")
        ),
        *("-Xlinker=--disable-new-dtags", "-lrmm", "-lrapids_logger", "-lgalop"),
    )
    succeed(tmp_path / "cccl")
