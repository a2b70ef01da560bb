"""Running the built programs from tests."""

import contextlib
import importlib.util
import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = ROOT / os.environ.get("GALOP_BUILD", "build")
PROBE = BUILD / "tests" / "probe.so"
SANITIZED = "GALOP_SANITIZE:STRING=\n" not in (BUILD / "CMakeCache.txt").read_text()
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
MODES = ["thread", "process"]
MPIS = ["openmpi", "mpich"]
SKIPPED = 77

# Older sanitizers, GCC 12's among them, take a library's thread-local storage for one of glibc 2.19
# if it lies 16 bytes into a page, and then crash on a header that is not there. They need not look:
# that storage comes from malloc, which they follow anyway.
for variable in ("ASAN_OPTIONS", "TSAN_OPTIONS"):
    os.environ[variable] = f"intercept_tls_get_addr=0:{os.environ.get(variable, '')}"

if SANITIZED:  # UCX would patch mmap, as ThreadSanitizer has done already
    os.environ["UCX_MEM_EVENTS"] = "no"

os.environ["GALOP_CACHE"] = str(BUILD / "tests" / "cache")  # and not the user's


def find_package(name):
    """Its spec if it is installed. A folder of tests with the same name does not count."""
    spec = importlib.util.find_spec(name)
    return spec if spec and spec.origin else None


def stand_in(gpus, **settings):
    """An environment in which programs find the stand-in driver; links="pcie" is STAND_IN_LINKS."""
    folder = BUILD / "tests" / "stand_in"
    if not (folder / "libcuda.so.1").exists():
        pytest.skip("this build has no CUDA, and so no stand-in driver")
    environment = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"}
    path = ":".join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    chosen = {f"STAND_IN_{k.upper()}": str(v) for k, v in (settings | {"gpus": gpus}).items()}
    return environment | chosen | {"LD_LIBRARY_PATH": path, "GALOP_NCCL": f"{folder}/nccl.so"}


def without_torch(scratch, *folders):
    """An environment for Python, with `folders` on its path, in which PyTorch cannot be imported.
    tvm-ffi would spend seconds on that, in every process."""
    (scratch / "hidden").mkdir(exist_ok=True)
    (scratch / "hidden/torch.py").write_text("raise ImportError")
    path = [scratch / "hidden", *folders, *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))}


def start(*command, **options):
    """Starts a program in a session of its own, so that all its descendants can be found."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        list(map(str, command)), text=True, start_new_session=True, **pipes | options
    )


def is_zombie(pid):
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].startswith(b" Z")


def family(process):
    """The live processes in the session that `start` made."""
    members = []
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):  # noqa: PTH208
        with contextlib.suppress(OSError):  # any process may end meanwhile
            if os.getsid(pid) == process.pid and not is_zombie(pid):
                members.append(pid)
    return members


def end_family(process):
    for pid in family(process):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)
    return condition()


def run(*command, stdin="", timeout=240, **options):
    """Runs a program to its end, and checks that it leaves no process behind."""
    with start(*command, **options) as process:
        try:
            stdout, stderr = process.communicate(stdin, timeout)
            assert family(process) == []
        finally:
            end_family(process)
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def succeed(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stderr
    return result


def launch(launcher, ranks, *command, **options):
    """Runs an MPI job through one of the launchers that tests/mpi makes."""
    if not (BUILD / "tests" / launcher).exists():
        pytest.skip("this build found no such MPI")
    result = run(BUILD / "tests" / launcher, "-n", ranks, *command, **{"timeout": 90} | options)
    if result.returncode == SKIPPED:
        pytest.skip(result.stderr.strip())
    return result


def galop(*arguments, **options):
    return succeed(BUILD / "galop", *arguments, **options)


def gpu_arch():
    gpus = json.loads(galop("info", "--json").stdout)["gpus"]
    return re.search(r"sm_\d+", gpus[0]["features"])[0] if gpus else "sm_90"


def assert_refused(result, *fragments, status=1):
    """One line on standard error, holding every fragment, and nothing on standard output."""
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    assert len(result.stderr.splitlines()) == 1, result.stderr
    for fragment in fragments:
        assert str(fragment) in result.stderr


def galop_refuses(arguments, *fragments, status=1, **options):
    assert_refused(run(BUILD / "galop", *arguments, **options), *fragments, status=status)
