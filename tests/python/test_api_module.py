import os

import numpy as np
import pytest

import galop
from harness import BUILD, PROBE, ROOT
from package import fails

SCALE = "scale", ["handle", "float32", "int32"], ["blockIdx.x", "threadIdx.x"]


def test_modules_and_functions_without_a_session():
    module = galop.Module(PROBE)
    assert (module.kind, module.names()[0]) == ("library", "stop_job_on")
    with fails("STATE", "not a worker"):
        module.function("add")(1, 2)
    assert module.function("pid")() == os.getpid()
    assert galop.Function(lambda f, x: f(x) + 1)(lambda x: x * 2, 20) == 41
    with fails("NOT_FOUND", "no function 'absent'"):
        module.function("absent")
    with fails("UNAVAILABLE", "no absent plug-in"):
        galop.Module.plugin("absent")


def test_a_kernel_needs_its_signature_and_a_gpu_stream():
    if not (BUILD / "tests/kernels.ptx").exists():
        pytest.skip("this build has no CUDA")
    module = galop.Module.from_image((BUILD / "tests/kernels.ptx").read_text())
    assert (module.kind, sorted(module.names())[0]) == ("ptx", "scale")
    with pytest.raises(galop.Error, match="signature"):
        module.kernel("scale")()
    with pytest.raises(galop.Error, match="float33"):
        module.kernel("scale", ["handle", "float33"])
    scale = module.kernel(*SCALE)
    with fails("ARGUMENT", "stream"):
        scale(np.ones(4, np.float32), 2.0, 4, 1, 32)


def test_source_compiles_and_keeps_its_signatures_in_a_file(tmp_path):
    text = (ROOT / "tests/module/kernels.cu").read_text().replace("*= factor", "*= FACTOR")
    source = galop.Module.from_source(text)
    source.kernel(*SCALE)
    try:
        compiled = source.compile("sm_90", "-DFACTOR=factor")
    except galop.Error as error:
        if error.code != galop.Code.UNAVAILABLE:
            raise
        pytest.skip(str(error))
    with pytest.raises(galop.Error, match="FACTOR"):
        source.compile("sm_90")
    compiled.save(tmp_path / "kernels.cubin")
    loaded = galop.Module(tmp_path / "kernels.cubin")
    assert loaded.kind == "cubin"
    with fails("ARGUMENT", r"it takes \(handle, float32, int32, blockIdx"):
        loaded.kernel("scale")()
