"""Installs Galop in each of its ways, and uses it as a user would, outside the checkout."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from default_model import DEFAULT_MODEL
from harness import BUILD, ROOT, SANITIZED, assert_refused, run, succeed

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(SANITIZED, reason="a user's program would need the sanitizer's runtime"),
]
OFFLINE = ROOT / ".deps/usr"
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("GALOP_", "MAKE", "PYTHONPATH", "CMAKE_BUILD_"))
} | {"CMAKE_PREFIX_PATH": f"{OFFLINE}:{os.environ.get('CMAKE_PREFIX_PATH', '')}"}
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
NO_NETWORK = ["--no-index", "--no-build-isolation", "--no-cache-dir"]
PYTHON_JOB = """
import galop
with galop.Session(4, mode="process") as session:
    print(session.load("module.so").function("sum_of_ids")().get(3))
"""


def output_of(*command, cwd=None, **variables):
    environment = ENVIRONMENT | {name: str(value) for name, value in variables.items()}
    result = run(*command, cwd=cwd, env=environment)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def user(tmp_path):
    """The folder of a user's project."""
    return shutil.copytree(Path(__file__).with_name("user"), tmp_path / "user")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """This build, installed and then moved."""
    folder = tmp_path_factory.mktemp("install")
    succeed("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the sources alone."""
    folder = tmp_path_factory.mktemp("source") / "galop"
    folder.mkdir()
    for entry in ROOT.iterdir():
        if entry.is_file() and not entry.name.startswith("."):
            shutil.copy(entry, folder)
        elif not entry.name.startswith((".", "build")) and not (entry / "CMakeCache.txt").exists():
            shutil.copytree(
                entry, folder / entry.name, ignore=shutil.ignore_patterns("__pycache__")
            )
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in [["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Sources"]]:
        succeed(*git, *command)
    return folder


def library_folder(prefix):
    return next(prefix.rglob("libgalop.so")).parent


def compile_with(prefix, package, *arguments, cwd, compiler="cc"):
    search = library_folder(prefix) / "pkgconfig"
    flags = output_of("pkg-config", "--cflags", "--libs", package, PKG_CONFIG_PATH=search)
    rpath = [f"-Wl,-rpath,{search.parent}"] if package == "galop" else []
    output_of(compiler, *arguments, *shlex.split(flags), *rpath, cwd=cwd)


def compile_module(prefix, user):
    compile_with(prefix, "galop", "-shared", "-fPIC", "module.c", "-o", "module.so", cwd=user)


def assert_job_runs(program, modes=("thread", "process")):
    for mode in modes:
        assert output_of(program, program.with_name("module.so"), mode, cwd="/") == "6\n"


def assert_command_runs(command, user, **variables):
    job = ["run", "module.so", "sum_of_ids", "--workers", 4, "--mode", "process"]
    assert "6" in output_of(command, *job, cwd=user, **variables).split()


def test_the_installed_files(prefix):
    libraries = library_folder(prefix)
    assert "[libgalop.so.0]" in output_of("readelf", "-d", libraries / "libgalop.so")
    plugins = {path.name for path in BUILD.glob("galop-*.so")}
    assert {path.name for path in (libraries / "galop").glob("*.so")} == plugins
    for path in [prefix / "bin/galop", libraries / "galop/galop-worker", *prefix.rglob("*.so")]:
        assert str(BUILD) not in output_of("readelf", "-d", path)
    for path in (libraries / "galop").glob("*.so"):
        assert output_of(prefix / "bin/galop", "inspect", path)


def test_the_installed_nccl_is_found_only_by_its_command(prefix):
    library = library_folder(prefix) / "galop/nccl/libnccl.so.2"
    assert list(prefix.rglob("libnccl*")) == [library]
    assert str(library) in output_of(prefix / "bin/galop", "nccl", "cat", "/proc/self/maps")


def test_the_installed_command_generates_text(prefix, toy):
    command = [prefix / "bin/galop", "generate", toy, "--prompt", "abc", "--tokens", 4]
    assert re.fullmatch("abc.{4}\n", output_of(*command, cwd="/", GALOP_PYTHON=sys.executable))


def test_both_libraries_show_only_the_public_functions(prefix):
    def symbols(*arguments):
        lines = output_of("nm", "--defined-only", "--extern-only", *arguments).splitlines()
        return {line.split()[2] for line in lines if len(line.split()) == 3}

    shared = symbols("--dynamic", library_folder(prefix) / "libgalop.so")
    assert symbols(library_folder(prefix) / "libgalop.a") == shared
    headers = "".join(path.read_text() for path in (prefix / "include/galop").iterdir())
    assert "galop_version" in shared
    assert [x for x in shared if not x.startswith("galop_") or f"{x}(" not in headers] == []


@pytest.mark.parametrize(("compiler", "standard"), [("cc", "c11"), ("c++", "c++11")])
def test_each_header_compiles_alone(prefix, tmp_path, compiler, standard):
    strict = ["-fsyntax-only", "-Wall", "-Wextra", "-Wshadow", "-Wpedantic", "-Werror"]
    sources = []
    for header in (prefix / "include/galop").glob("*.h"):
        sources.append(tmp_path / f"{header.stem}.c")
        sources[-1].write_text(f"#include <galop/{header.name}>\nextern int something;\n")
    arguments = [f"-std={standard}", *strict, *sources]
    compile_with(prefix, "galop", *arguments, cwd=tmp_path, compiler=compiler)


@pytest.mark.parametrize("compiler", ["cc", "c++"])
@pytest.mark.parametrize("package", ["galop", "galop-static"])
def test_a_program_through_pkg_config(prefix, user, package, compiler):
    compile_with(prefix, package, "job.c", "-o", "job", cwd=user, compiler=compiler)
    module = ["-shared", "-fPIC", "module.c", "-o", "module.so"]
    compile_with(prefix, "galop", *module, cwd=user, compiler=compiler)
    assert ("libgalop" in output_of("readelf", "-d", user / "job")) == (package == "galop")
    assert_job_runs(user / "job", ["thread", "process", "self"])


def test_a_program_through_find_package(prefix, user):
    output_of("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=user)
    output_of("cmake", "--build", "build", cwd=user)
    assert "libgalop" not in output_of("readelf", "-d", user / "build/job-static")
    assert_job_runs(user / "build/job")
    assert_job_runs(user / "build/job-static")


def test_a_library_found_by_a_relative_path_still_finds_its_worker(prefix):
    source = """
import ctypes, os
library = ctypes.CDLL("./libgalop.so.0")
os.chdir("/")
options = (ctypes.c_int32 * 6)(24, 0, 2, 1, 1)  # the size, then 2 workers in 1 group, as processes
session = ctypes.c_void_p()
print(library.galop_session_create(options, ctypes.byref(session)))
print(library.galop_session_close(session))
"""
    assert output_of(sys.executable, "-c", source, cwd=library_folder(prefix)) == "0\n0\n"


def test_make_install_with_no_cuda_toolkit_and_no_mpi(source, user, tmp_path):
    not_found = "-DNVCC=OFF -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON"
    flags = f"-DCMAKE_BUILD_TYPE=None -DGALOP_EXAMPLES=OFF {not_found}"
    settings = [f"BUILD={tmp_path}/build", f"PREFIX={tmp_path}/prefix", f"CMAKE_FLAGS={flags}"]
    output_of("make", "install", *settings, cwd=source)
    shutil.rmtree(tmp_path / "build")
    command = tmp_path / "prefix/bin/galop"
    backends = {x["name"]: x for x in json.loads(output_of(command, "info", "--json"))["backends"]}
    assert backends["shm"]["usable"]
    assert "install the CUDA toolkit" in backends["cuda"]["reason"]
    assert "install libopenmpi-dev" in backends["mpi"]["reason"]
    compile_module(tmp_path / "prefix", user)
    assert_command_runs(command, user)


@pytest.fixture(scope="module")
def wheel(source, made_once):
    pytest.importorskip("scikit_build_core")

    def make(folder):
        kernels = f"-Ccmake.define.GALOP_KERNELS_FROM={BUILD}"  # they are slow to compile again
        output_of(*PIP, "wheel", *NO_NETWORK, kernels, "--wheel-dir", folder, source)

    tree = succeed("git", "-C", source, "rev-parse", "HEAD^{tree}").stdout.strip()
    (path,) = made_once(f"wheel-{tree}", make).glob("galop-*-cp310-abi3-linux_*.whl")
    return path


def new_environment(venv, *requirement):
    output_of(sys.executable, "-m", "venv", "--without-pip", venv)
    output_of(*PIP, "--python", venv / "bin/python", "install", *requirement)
    return venv


def test_pip_installs_a_wheel_that_needs_nothing_else(wheel, user, toy):
    venv = new_environment(toy / "venv", "--no-index", wheel)
    (package,) = venv.glob("lib/python*/site-packages/galop")
    assert (package / "py.typed").exists() and (package / "include/dlpack/dlpack.h").exists()
    for line in output_of("ldd", package / "_core.abi3.so", package / "bin/galop").splitlines():
        assert str(package) in line or ("json-c" not in line and "galop" not in line)
    compile_module(package, user)
    assert output_of(venv / "bin/python", "-c", PYTHON_JOB, cwd=user) == "6\n"
    assert_command_runs(venv / "bin/galop", user)
    generate = [venv / "bin/galop", "generate", toy]
    assert len(succeed(*generate, "--ids", stdin="1", env=ENVIRONMENT).stdout.split()) == 64
    refusal = run(*generate, "--prompt", "a", env=ENVIRONMENT)
    assert_refused(refusal, venv, "pip install 'galop[generate]'")


def test_the_extra_generates_text(wheel, real_checkpoint, tmp_path):
    if run(*PIP, "index", "versions", "--retries=0", "jinja2").returncode:
        pytest.skip("pip cannot reach its index")
    venv = new_environment(tmp_path / "venv", "--no-compile", f"{wheel}[generate]")
    (tmp_path / "tokenizers.py").write_text("raise SystemExit('a file of the user was imported')")
    command = [venv / "bin/galop", "generate", DEFAULT_MODEL, "--chat", "--workers", 3]
    answer = output_of(*command, "--prompt", "What is the capital of France?", cwd=tmp_path)
    assert answer == "The capital of France is Paris.\n"


@pytest.mark.gpu
def test_a_wheel_finds_cublas_in_its_environment(wheel, toy):
    nvidia = next((Path(x, "nvidia") for x in sys.path if Path(x, "nvidia").is_dir()), None)
    if not (nvidia and any(nvidia.glob("*/lib/libcublas.so.*"))):
        pytest.skip("NVIDIA's cuBLAS wheel is not installed")
    venv = new_environment(toy / "venv", "--no-index", wheel)
    (site,) = venv.glob("lib/python*/site-packages")
    (site / "nvidia").symlink_to(nvidia)
    command = [venv / "bin/galop", "generate", "--ids", toy, "--device", "cuda"]
    search = [x for x in os.environ.get("LD_LIBRARY_PATH", "").split(":") if x]
    search = ":".join(x for x in search if not any(Path(x).glob("libcublas.so*")))
    logged = ENVIRONMENT | {"LD_DEBUG": "libs", "LD_LIBRARY_PATH": search}
    log = succeed(*command, stdin="1 " * 100, env=logged).stderr
    assert re.search(rf"calling init: {re.escape(str(site))}/.*/libcublas\.so", log)


def test_pip_installs_a_git_url(source, user, tmp_path):
    quickly = ["-Ccmake.build-type=None", "-Ccmake.define.GALOP_CUDA=OFF"]
    site = tmp_path / "site"
    output_of(*PIP, "install", *NO_NETWORK, *quickly, "--target", site, f"git+{source.as_uri()}")
    output_of("cmake", "-B", ".", f"-DCMAKE_PREFIX_PATH={site / 'galop'}", cwd=user)
    output_of("cmake", "--build", ".", "--target", "module", cwd=user)
    assert output_of(sys.executable, "-c", PYTHON_JOB, cwd=user, PYTHONPATH=site) == "6\n"


def test_pip_says_which_libraries_are_missing(source, tmp_path):
    hidden = [f"-Ccmake.define.CMAKE_FIND_ROOT_PATH={tmp_path}"]
    hidden.append("-Ccmake.define.CMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY")
    result = run(*PIP, "wheel", *NO_NETWORK, *hidden, source, cwd=tmp_path, env=ENVIRONMENT)
    assert result.returncode == 1
    assert "apt-get install libdlpack-dev libjson-c-dev" in result.stderr
