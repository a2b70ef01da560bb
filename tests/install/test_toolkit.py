"""Which CUDA toolkit `make run` takes, and which GPUs the kernels are compiled for."""

import re
import shutil

import pytest

from harness import ROOT, run, succeed

TOOLS = ["bash", "dirname", "sed", "head"]


def write_program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def set_up(folder, driver, nvcc=None, conda=True):
    """Runs setup.sh where every tool that could install something only says how it was called."""
    (folder / "scripts").mkdir()
    shutil.copy(ROOT / "scripts/setup.sh", folder / "scripts")
    programs = {"nvidia-smi": f"echo '| Driver Version: 1  CUDA Version: {driver}  |'"}
    programs |= {"python3": 'echo "$@" >> calls'} | dict.fromkeys(["cc", "cmake", "g++"], "")
    programs |= {"nvcc": f"echo 'Cuda compilation tools, release {nvcc}, V'"} if nvcc else {}
    programs |= {"conda": 'echo "$@" >> calls'} if conda else {}
    for name, body in programs.items():
        write_program(folder / "bin" / name, body)
    for name in TOOLS:
        (folder / "bin" / name).symlink_to(shutil.which(name))
    for header in ["stdio.h", "json-c/json.h", "dlpack/dlpack.h"]:
        write_program(folder / ".deps/usr/include" / header, "")
    (folder / "calls").touch()
    environment = {"PATH": str(folder / "bin"), "CUDA_HOME": str(folder)}
    result = run(folder / "scripts/setup.sh", "cuda", env=environment)
    return result, (folder / "calls").read_text()


@pytest.mark.parametrize(
    ("driver", "nvcc", "toolkit"),
    [
        ("13.0", None, "cuda.txt"),
        ("13.1", "12.8", None),
        ("12.6", "12.4", None),
        ("12.6", "13.0", "cuda-version=12.6"),
        ("12.2", None, "cuda-version=12.4"),
    ],
)
def test_the_toolkit_suits_the_driver(tmp_path, driver, nvcc, toolkit):
    result, calls = set_up(tmp_path, driver, nvcc)
    assert result.returncode == 0, result.stderr
    assert re.findall(r"cuda\.txt|cuda-version=\S+", calls) == ([toolkit] if toolkit else [])


@pytest.mark.parametrize(("driver", "advice"), [("11.8", "R525"), ("12.6", "CUDA 12.6 toolkit")])
def test_a_driver_with_no_toolkit_at_hand_gets_advice(tmp_path, driver, advice):
    result, calls = set_up(tmp_path, driver, conda=False)
    assert (result.returncode, calls) == (1, "")
    assert advice in result.stderr


@pytest.mark.parametrize(
    ("known", "machine_code"),
    [("75 80 86 90 100 110 120 121", "sm_80 sm_90 sm_100 sm_120"), ("50 80 90", "sm_80 sm_90")],
)
def test_kernels_are_compiled_for_every_generation_that_nvcc_knows(tmp_path, known, machine_code):
    write_program(tmp_path / "nvcc", f"printf 'sm_%s\\n' {known}")
    script = tmp_path / "show.cmake"
    script.write_text(f"include({ROOT}/cmake/cuda_targets.cmake)\nmessage(${{GALOP_CUDA_TARGETS}})")
    shown = succeed("cmake", f"-DNVCC={tmp_path}/nvcc", "-P", script).stderr
    assert re.findall(r",code=(\w+)", shown) == ["compute_75", "compute_90", *machine_code.split()]
