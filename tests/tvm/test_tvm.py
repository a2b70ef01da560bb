"""The TVM plug-in, on models that TVM's compiler builds here."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from harness import (
    BUILD,
    DEVICES,
    MODES,
    ROOT,
    SANITIZED,
    SKIPPED,
    assert_refused,
    find_package,
    galop,
    gpu_arch,
    run,
    succeed,
    without_torch,
)

TVM = find_package("tvm")
PRECOMPILED = (
    ROOT / ".deps" / "tvm" / "models"
)  # by `make offline-deps`, for a GPU host without TVM
CASES = BUILD / "tests" / "tvm_cases"
FFI_LIBRARY = BUILD / "tests" / "ffi_library.so"
SITE = Path(TVM.origin).parents[1] if TVM else PRECOMPILED.parent
AXES = {"mlp": ["", "@1", "@0"], "attention": ["", "@1", "@1", "@1", "@0"]}
TOLERANCES = {"mlp": 1e-4, "attention": 1e-3}


def need_compiler():
    if not TVM:
        pytest.skip("needs TVM: run `scripts/setup.sh tvm`")


@pytest.fixture(autouse=True)
def _environment(monkeypatch, request):
    if not request.node.get_closest_marker("gpu") or not PRECOMPILED.exists():
        need_compiler()
    monkeypatch.setenv("GALOP_TVM", str(SITE))
    for name in ("TVM_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)


def compile_models(folder, *arch):
    need_compiler()
    succeed(sys.executable, Path(__file__).with_name("models.py"), folder, *arch)


@pytest.fixture(scope="module")
def models(made_once):
    return made_once("tvm-cpu", compile_models)


@pytest.fixture(scope="module")
def gpu_models(made_once):
    if not TVM and PRECOMPILED.exists():
        return PRECOMPILED
    return made_once("tvm-gpu", lambda folder: compile_models(folder, gpu_arch()))


def results(folder, library, function, inputs, count, *options):
    """Each result of `galop run`, joined over the workers along axis 0."""
    outputs = [folder / f"out{i}.npy" for i in range(count)]
    files = [f"--input={name}" for name in inputs] + [f"--output={path}@0" for path in outputs]
    galop("run", library, function, *files, *options)
    return [np.load(path) for path in outputs]


def check_sharded(scratch, library, function, workers, *options):
    folder = library.parent
    inputs = [f"{folder / function}{i}.npy{axis}" for i, axis in enumerate(AXES[function])]
    (joined,) = results(scratch, library, function, inputs, 1, "--workers", workers, *options)
    first, *others = np.split(joined, workers)
    expected = np.load(folder / f"{function}.npy")
    assert np.abs(expected).max() > 1
    np.testing.assert_allclose(first, expected, rtol=0, atol=TOLERANCES[function])
    assert all(other.tobytes() == first.tobytes() for other in others)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("workers", [2, 4])
@pytest.mark.parametrize("function", AXES)
def test_a_sharded_model_gives_the_whole_ones_result(models, tmp_path, function, workers, mode):
    check_sharded(tmp_path, models / f"sharded{workers}.so", function, workers, "--mode", mode)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("function", AXES)
def test_a_sharded_model_on_a_gpu(gpu_models, tmp_path, function, mode):
    check_sharded(
        tmp_path, gpu_models / "sharded2.so", function, 2, "--mode", mode, "--device=cuda"
    )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("library", ["compiled.so", "ipc.so"])
def test_other_ways_to_compile_a_model(models, tmp_path, library, mode):
    mark = {"compiled.so": b"__vmtir__mlp", "ipc.so": b"runtime.disco.cuda_ipc.alloc_storage"}
    assert mark[library] in (models / library).read_bytes()
    check_sharded(tmp_path, models / library, "mlp", 2, "--mode", mode)


def test_a_model_that_asks_for_tvms_graphs_runs_without_them(models, tmp_path):
    assert b"cuda_graph.run_or_capture" in (models / "graph.so").read_bytes()
    np.save(tmp_path / "x.npy", np.float32([1, -2, 3, 0]))
    (y,) = results(tmp_path, models / "graph.so", "chain", [tmp_path / "x.npy"], 1)
    assert y.tolist() == [-6, -12, -18, 0]


def collective(models, tmp_path, function, count, workers, *options):
    """Each worker's input, and each result as a list over the workers."""
    x = np.random.default_rng(2).integers(-9, 9, (workers, 4, 8)).astype(np.float32)
    np.save(tmp_path / "x.npy", x.reshape(-1, 8))
    library, inputs = models / f"sharded{workers}.so", [f"{tmp_path}/x.npy@0"]
    joined = results(tmp_path, library, function, inputs, count, "--workers", workers, *options)
    return x, [np.stack(np.split(result, workers)).tolist() for result in joined]


def on_each(parts):
    return np.stack(parts).tolist()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("workers", [2, 4])
def test_compiled_collectives(models, tmp_path, workers, mode):
    x, moved = collective(models, tmp_path, "moves", 5, workers, "--mode", mode)
    gathered, broadcast, rows, columns, own_rows = moved
    assert gathered == on_each([np.concatenate(x)] * workers)
    assert broadcast == on_each([x[0]] * workers)
    assert rows == on_each(np.split(x[0], workers, axis=0))
    assert columns == on_each(np.split(x[0], workers, axis=1))
    assert own_rows == on_each([np.split(x[w], workers)[w] for w in range(workers)])

    x, reduced = collective(models, tmp_path, "reductions", 5, workers, "--mode", mode)
    for got, reduce in zip(reduced, [np.sum, np.prod, np.min, np.max, np.mean], strict=True):
        assert got == on_each([reduce(x, axis=0)] * workers)


@pytest.mark.parametrize("mode", MODES)
def test_compiled_collectives_in_groups(models, tmp_path, mode):
    x, got = collective(models, tmp_path, "in_pairs", 3, 4, "--groups=2", "--mode", mode)
    pairs = [x[:2], x[:2], x[2:], x[2:]]
    assert got[0] == on_each([pair.sum(axis=0) for pair in pairs])
    assert got[1] == on_each([x.sum(axis=0)] * 4)
    assert got[2] == on_each([np.concatenate(pair) for pair in pairs])


def cases():
    for case in succeed(CASES).stdout.split():
        yield pytest.param(
            case, marks=[getattr(pytest.mark, m) for m in ("gpu", "heavy") if m in case]
        )


@pytest.mark.parametrize("case", list(cases()))
def test_case(case, request):
    folder = request.getfixturevalue("gpu_models" if re.search("gpu|cuda", case) else "models")
    result = run(CASES, case, cwd=folder)
    if result.returncode == SKIPPED:
        pytest.skip(result.stderr.strip())
    assert result.returncode == 0, result.stdout + result.stderr
    assert "[  PASSED  ] 1 test(s)." in result.stdout + result.stderr


def test_inspect_lists_what_can_be_called(models):
    def inspect(path):
        listing = json.loads(galop("inspect", path, "--json").stdout)
        return listing["kind"], " ".join(listing["functions"])

    assert inspect(models / "sharded2.so") == ("relax", "attention in_pairs mlp moves reductions")
    assert "mlp" in inspect(models / "compiled.so")[1].split()
    assert inspect(models / "loops.so") == ("tvm-ffi", "flip_squares hook")
    assert inspect(FFI_LIBRARY)[1].startswith("add_one apply fail_silently ")


@pytest.mark.heavy
def test_a_gpu_model_can_be_inspected_anywhere_and_is_refused_by_cpu_workers(gpu_models):
    library = gpu_models / "sharded2.so"
    assert galop("inspect", library).stdout == "attention\nmlp\nnegate\n"
    assert_refused(run(BUILD / "galop", "run", library, "mlp"), library, "compiled for CUDA")


def test_a_library_may_have_any_name(tmp_path):
    shutil.copy(FFI_LIBRARY, tmp_path / "lib x.so.1")
    np.save(tmp_path / "x.npy", np.float32([1, 2]))
    (y,) = results(tmp_path, tmp_path / "lib x.so.1", "add_one", [tmp_path / "x.npy"], 1)
    assert y.tolist() == [2, 3]


def test_faults_are_reported_in_one_line(models, tmp_path):
    def attempt(library, *arguments):
        return run(BUILD / "galop", "run", library, *arguments)

    library = models / "sharded2.so"
    whole = [f"--input={models}/mlp{i}.npy" for i in range(3)]
    assert_refused(attempt(library, "main"), "no function 'main'", "mlp")
    assert_refused(attempt(library, "mlp", whole[0]), "expects 3 arguments")
    assert_refused(attempt(library, "mlp", *whole, "--workers=2"), "mlp", "128 vs. 64")

    image = library.read_bytes()
    magic = (0xD225DE2F4214151E).to_bytes(8, "little")
    for damaged, fragment in [
        (image[: len(image) // 2], "cut short"),
        (image.replace(magic, bytes(8)), "Invalid VM file format"),
        (image.replace(b"relax.VMExecutable", b"relax.VMExecutabl_"), "relax.VMExecutabl_"),
        (image.replace(b"FromCStrParts", b"FromCStrPartz"), "undefined symbol"),
    ]:
        (tmp_path / "damaged.so").write_bytes(damaged)
        assert_refused(attempt(tmp_path / "damaged.so", "mlp"), "damaged.so", fragment)


def link_packages(site, *names):
    site.mkdir(parents=True)
    for name in names:
        (site / name).symlink_to(SITE / name)
    return site


@pytest.mark.parametrize("mode", MODES)
def test_without_tvm_the_message_says_what_to_install(models, tmp_path, monkeypatch, mode):
    command = [BUILD / "galop", "run", models / "misc.so", "twice", "--mode", mode]
    monkeypatch.setenv("GALOP_TVM", str(tmp_path))
    assert_refused(run(*command), "misc.so was built with TVM", "pip install apache-tvm")

    monkeypatch.setenv("GALOP_TVM", str(link_packages(tmp_path / "site", "tvm_ffi")))
    assert_refused(run(*command), "only tvm-ffi is installed", "pip install apache-tvm")
    assert galop("run", FFI_LIBRARY, "rank", "--mode", mode).stdout == "0\n"


@pytest.mark.parametrize("variable", ["GALOP_TVM", "PYTHONPATH", "VIRTUAL_ENV", "PATH"])
def test_tvm_is_found_in_the_active_environment(tmp_path, monkeypatch, variable):
    prefix = tmp_path / "an [odd] name"
    site = link_packages(prefix / "lib/python3.99/site-packages", "tvm", "tvm_ffi")
    (site / "apache_tvm-0.27.9.dist-info").mkdir()
    (prefix / "bin").mkdir()
    (prefix / "bin/python3").touch()
    for name in ("GALOP_TVM", "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    lists = {"PYTHONPATH": f"{tmp_path}::{site}", "PATH": f"{prefix}/bin:{os.environ['PATH']}"}
    monkeypatch.setenv(variable, lists.get(variable, str(prefix)))
    result = galop("run", BUILD / "galop-tvm.so", "check", "--mode=process")
    assert result.stdout.startswith("TVM 0.27.9, tvm-ffi 0.1.")


@pytest.mark.parametrize(
    ("version", "ffi"), [("0.26.0", "0.1.14"), ("0.27.0", "0.1.13.post3"), ("0.27.0", "0.1.140")]
)
def test_other_releases_are_refused_by_name(tmp_path, monkeypatch, version, ffi):
    site = link_packages(tmp_path / "site", "tvm", "tvm_ffi")
    (site / f"apache_tvm-{version}.dist-info").mkdir()
    (site / f"apache_tvm_ffi-{ffi}.dist-info").mkdir()
    monkeypatch.setenv("GALOP_TVM", str(site))
    result = run(BUILD / "galop", "run", FFI_LIBRARY, "rank")
    assert_refused(result, f"apache-tvm {version} with apache-tvm-ffi {ffi},", "pip install")


APART = """
import ctypes, sys
for path in sys.argv[1:]:
    galop = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
sys.exit(galop.galop_module_load(b"misc.so", ctypes.byref(ctypes.c_void_p())))
"""


@pytest.mark.skipif(SANITIZED, reason="Python cannot load a sanitized library")
def test_the_loaded_runtime_is_used_though_another_lies_beside_tvm_ffi(models, tmp_path):
    runtime = shutil.copy(SITE / "tvm/lib/libtvm_runtime.so", tmp_path)
    libraries = [SITE / "tvm_ffi/lib/libtvm_ffi.so", runtime, BUILD / "libgalop.so"]
    succeed(sys.executable, "-c", APART, *libraries, cwd=models)


COEXISTENCE = """
import ctypes, importlib, sys
sys.modules["torch"] = None
def start_plugin():
    galop, module = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
    assert galop.galop_module_load(b"loops.so", ctypes.byref(module)) == 0
if sys.argv[2] == "before":
    start_plugin()
import numpy, tvm
from tvm.runtime.disco import ThreadedSession, _ffi_api
importlib.reload(_ffi_api)  # `import tvm` fills it before Disco's library is open
start_plugin()
vm = tvm.relax.VirtualMachine(tvm.runtime.load_module("misc.so"), tvm.cpu())
print(vm["twice"](tvm.runtime.tensor(numpy.ones(4, "float32"))).numpy().sum())
session = ThreadedSession(num_workers=2)
print(session.get_global_func("runtime.disco.worker_rank")().debug_get_from_remote(1))
"""


@pytest.mark.skipif(SANITIZED, reason="Python cannot load a sanitized library")
@pytest.mark.parametrize("order", ["before", "after"])
def test_tvm_itself_still_works_in_the_same_process(models, order):
    result = succeed(sys.executable, "-c", COEXISTENCE, BUILD / "libgalop.so", order, cwd=models)
    assert result.stdout == "8.0\n1\n"


@pytest.mark.heavy
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_example(tmp_path, device):
    arch, option = (["--arch", gpu_arch()], [device]) if device == "cuda" else ([], [])
    if TVM:
        succeed(sys.executable, ROOT / "examples/tvm/compile.py", tmp_path, "--workers=3", *arch)
    else:
        shutil.copytree(PRECOMPILED / "example", tmp_path, dirs_exist_ok=True)
    succeed(BUILD / "tvm-mlp", tmp_path, 3, *option)
    y = np.load(tmp_path / "y.npy")
    np.testing.assert_allclose(y, np.load(tmp_path / "expected.npy"), rtol=0, atol=1e-4)

    inputs = ["--input=x.npy", "--input=weights:param_0@1", "--input=weights:param_1@0"]
    options = ["--workers=3", "--device", device, "--output=z.npy"]
    galop("run", "mlp.so", "main", *inputs, *options, cwd=tmp_path)
    assert np.load(tmp_path / "z.npy").tobytes() == y.tobytes()


@pytest.fixture(params=DEVICES)
def disco_device(request, monkeypatch):
    """Disco's workers take a GPU if they see one. The models for it are in the working folder."""
    if SANITIZED:
        pytest.skip("neither Python nor TVM is sanitized")
    if request.param == "cpu":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.chdir(request.getfixturevalue("models" if request.param == "cpu" else "gpu_models"))
    return request.param


@pytest.mark.heavy
@pytest.mark.parametrize("mode", MODES)
def test_a_cpp_engine_gets_a_disco_session(disco_device, mode):
    if not (engine := BUILD / "tests" / "disco_engine").exists():
        pytest.skip("this build found no C++ compiler, or no headers of TVM's")
    assert succeed(engine, mode).stdout == f"{disco_device}\n"


@pytest.mark.heavy
def test_disco_programs_in_python(disco_device, tmp_path):
    need_compiler()
    programs = Path(__file__).with_name("disco_programs.py")
    environment = without_torch(tmp_path, BUILD / "python") | {"EXPECTED_DEVICE": disco_device}
    options = ["-q", "-c", os.devnull, "--noconftest", "-p", "no:cacheprovider"]
    environment.pop("PYTEST_ADDOPTS", None)
    result = run(sys.executable, "-m", "pytest", *options, programs, env=environment)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.heavy
@pytest.mark.skipif(SANITIZED, reason="neither Python nor TVM is sanitized")
def test_the_disco_example(tmp_path):
    need_compiler()
    environment = without_torch(tmp_path, BUILD / "python") | {"CUDA_VISIBLE_DEVICES": ""}
    result = succeed(sys.executable, ROOT / "examples/python/disco_session.py", env=environment)
    assert result.stdout == "[4. 6.]\n"


def test_every_worker_function_of_disco_is_served_and_documented():
    """The names come from the source files in TVM's wheel."""
    sources = (SITE / "tvm/src/runtime/extra").rglob("*.cc")
    stems = ["builtin", "loader", "cuda_ipc_memory", "custom_allreduce", "init", "memory_allocator"]
    text = "".join(path.read_text() for path in sources if path.stem in stems)
    names = set(re.findall(r'\.def(?:_packed)?\(\s*"runtime\.disco\.([\w.]+)"', text))
    assert {"allreduce", "ShardLoader", "cuda_ipc.alloc_storage", "nvshmem.empty"} <= names
    assert names <= set(re.findall(r'X\("([\w.]+)"', (ROOT / "plugins/tvm/disco.h").read_text()))
    assert names <= set(re.findall(r"`([\w.]+)[`(]", (ROOT / "docs/tvm.md").read_text()))
