"""Libraries that are rebuilt while the process runs, or built with -Ofast."""

import ctypes
import os
from pathlib import Path

import numpy as np
import pytest

import galop
from harness import BUILD, ROOT, find_package, run, succeed
from package import ENVIRONMENT, script

SOURCES = {
    "galop": """#include <galop/galop.h>
        static galop_status_t f(void *c, const galop_value_t *a, int32_t n, galop_value_t *out) {
          static _Atomic int calls;
          *out = galop_int(100 * VERSION + calls++);
          return GALOP_OK;
        }
        GALOP_MODULE({"f", f})""",
    "tvm-ffi": """int __tvm_ffi_f(void *self, void *args, int count, long out[2]) {
          static _Atomic int calls;
          out[0] = 1, out[1] = 100 * VERSION + calls++;
          return 0;
        }""",
}
needs_tvm = pytest.mark.skipif(not find_package("tvm_ffi"), reason="needs tvm-ffi")
KINDS = ["galop", pytest.param("tvm-ffi", marks=needs_tvm)]


def build(path, kind, version, *flags):
    includes = [f"-I{ROOT / folder}" for folder in ("include", ".deps/usr/include")]
    options = ["-shared", "-fPIC", f"-DVERSION={version}", *includes, *flags, "-o", path]
    plain = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    succeed("cc", "-x", "c", "-", *options, f"-L{BUILD}", "-lgalop", stdin=SOURCES[kind], env=plain)
    return path


@pytest.mark.parametrize("kind", KINDS)
def test_a_rebuilt_library_runs_its_new_code(session, tmp_path, kind):
    functions = [session.load(build(tmp_path / "m.so", kind, 1)).function("f")]
    for version in (2, 3):
        session.sync()
        functions.append(session.load(build(tmp_path / "m.so", kind, version)).function("f"))
    assert [f().get(worker) // 100 for f in functions for worker in (0, 2)] == [1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("kind", KINDS)
def test_an_unchanged_library_keeps_its_statics(tmp_path, kind):
    path = build(tmp_path / "m.so", kind, 1)
    assert galop.Module(path).function("f")() == 100
    os.utime(path, (1, 1))
    assert galop.Module(path).function("f")() == 101
    assert galop.Module(path.rename(tmp_path / "moved.so")).function("f")() == 102


def test_an_old_copy_that_the_program_opened_itself_is_passed_over(tmp_path):
    ctypes.CDLL(build(tmp_path / "m.so", "galop", 1))
    assert galop.Module(build(tmp_path / "m.so", "galop", 2)).function("f")() == 200


@pytest.mark.parametrize("version", [1, 2])
def test_a_library_that_was_overwritten_in_place_is_refused(tmp_path, version):
    new = build(tmp_path / "new.so", "galop", version)
    path = build(tmp_path / "m.so", "galop", 1)
    source = f"""import galop, os, shutil
galop.Module("{path}")
shutil.copyfile("{new}", "{path}")
try:
    galop.Module("{path}")
except galop.Error as error:
    print(error, flush=True)
os._exit(0)  # the library's destructors are gone too"""
    assert "m.so was overwritten in place" in run(*script(source), env=ENVIRONMENT).stdout


@pytest.mark.parametrize("kind", KINDS)
def test_fast_math_in_a_library_leaves_subnormals_alone(tmp_path, kind):
    startup = succeed("cc", "-print-file-name=crtfastmath.o").stdout.strip()
    if not Path(startup).exists():
        pytest.skip("this compiler has no start-up code for fast math")
    galop.Module(build(tmp_path / "m.so", kind, 1, "-x", "none", startup))
    tiny = np.uint32([1000]).view(np.float32)
    assert (tiny + tiny).view(np.uint32) == 2000
