"""The torch.distributed back end and libnccl, under the programs that use them."""

import os
import re
import sys
from pathlib import Path

import pytest

from harness import BUILD, ROOT, SANITIZED, find_package, galop, galop_refuses, run, succeed
from hosts import need_ucx

HERE = Path(__file__).parent
PROJECT = ROOT / "pyproject.toml"
LIBRARY = BUILD / "nccl/libnccl.so.2"
UNDER_GALOP = [BUILD / "galop", "nccl"]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(BUILD / "python"), "NCCL_SOCKET_IFNAME": "lo"}

is_full = pytest.mark.skipif("GALOP_TEST_FULL" not in os.environ, reason="set GALOP_TEST_FULL")
preloads = pytest.mark.skipif(SANITIZED, reason="a sanitized library needs its runtime first")


def passed(*arguments, before=(), **settings):
    """The names of the cases of run.py that ran and passed. None may fail."""
    command = [*before, sys.executable, HERE / "run.py", *arguments]
    result = run(*command, env=ENVIRONMENT | settings, timeout=1800)
    assert result.returncode == 0, result.stdout + result.stderr
    return set(re.findall(r"^passed (\S+)", result.stdout, re.MULTILINE))


@pytest.mark.heavy
def test_the_back_end_on_cpus():
    from_pytorch = [
        "test_DistributedDataParallelCPU",
        "test_all_gather_coalesced_simple",
        "test_all_reduce_coalesced_max",
        "test_batch_isend_irecv_gloo_tags",
        "test_get_future",
        "test_scatter_object_list",
        "test_send_recv_any_source",
    ]
    names = ["ddp", "ddp_with_uneven_inputs", "ddp_compiled", "fsdp2", "dtensor", "pipeline"]
    frameworks = [f"frameworks.{name}" for name in [*names, "traced_and_compiled"]]
    named = [*from_pytorch, *frameworks, "frameworks.a_communicator_in_compiled_code"]
    assert passed("calls.*", "failures.*", *named) > {*named, "calls.collectives"}


@pytest.mark.heavy
@pytest.mark.parametrize("hosts", [2, 4])
def test_the_back_end_across_hosts(hosts):
    """They are parts of this one. tests/hosts runs torchrun on hosts with their own networks."""
    need_ucx()
    cases = ["calls.*", "failures.*", "frameworks.ddp"] if hosts == 2 else ["failures.*"]
    ran = passed(*cases, "--ranks=4", f"--divide={hosts}")
    assert ran > {"failures.a_late_rank_is_named", "failures.a_dead_rank_is_named"}


@pytest.mark.heavy
def test_pytorch_finds_the_installed_back_end_by_itself(tmp_path):
    (tmp_path / "galop-0.dist-info").mkdir()
    (tmp_path / "galop-0.dist-info/METADATA").write_text("Name: galop\n")
    points = re.findall(r'^"(torch[\w.]+)"\.galop = "(.+)"', PROJECT.read_text(), re.MULTILINE)
    text = "".join(f"[{group}]\ngalop = {target}\n" for group, target in points)
    (tmp_path / "galop-0.dist-info/entry_points.txt").write_text(text)
    script = """if True:
        import torch
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("galop", store=store, rank=0, world_size=1)
        torch.distributed.all_reduce(torch.ones(1), async_op=True)
        print(torch.distributed.group.WORLD.name())"""
    result = succeed(sys.executable, "-c", script, cwd=tmp_path, env=ENVIRONMENT)
    assert (result.stdout, result.stderr) == ("galop\n", "")


@pytest.mark.heavy
@is_full
@pytest.mark.parametrize(
    ("options", "least"),
    [
        (["--pose=gloo", "--ranks=4"], 105),
        (["--pose=gloo", "--ranks=4", "--divide=2"], 105),
        (["--pose=mpi"], 85),
        pytest.param(["--device=cuda", "--ranks=2"], 40, marks=pytest.mark.gpu),
    ],
)
def test_all_of_pytorchs_suite(options, least):
    assert len(passed("test_*", "--jobs=2", *options)) >= least


@pytest.mark.heavy
@is_full
def test_inductor_and_a_real_model(real_checkpoint):
    if not find_package("accelerate"):
        pytest.skip("transformers' tp_plan needs accelerate")
    names = {"frameworks.compiled_by_inductor", "smollm2.under_tp_plan"}
    assert passed(*names, GALOP_TEST_MODEL=str(real_checkpoint)) == names


@pytest.mark.gpu
@pytest.mark.heavy
@pytest.mark.parametrize("cases", ["calls.*", "failures.*", "frameworks.[dfpt]*"])
def test_the_back_end_on_a_gpu(cases):
    assert len(passed(cases, "--device=cuda", "--jobs=2")) >= 5


@pytest.mark.gpu
@pytest.mark.heavy
@pytest.mark.parametrize("ranks", [2, 4])
def test_pytorchs_nccl_back_end(ranks):
    names = {"calls.collectives", "calls.captured_in_a_graph", "calls.all_send_first"}
    names |= {"calls.a_row_has_the_same_sum_in_any_batch", "calls.a_bound_device_and_split_groups"}
    names |= {"frameworks.ddp", "nccl_failures.ranks_that_disagree"}
    options = ["--backend=nccl", "--device=cuda", f"--ranks={ranks}", "--jobs=2"]
    assert passed(*names, *options, before=UNDER_GALOP) == names


@pytest.mark.gpu
@pytest.mark.heavy
@pytest.mark.parametrize(
    ("backend", "case"),
    [("auto", "collectives"), ("strict", "a_row_has_the_same_sum_in_any_batch")],
)
def test_several_hosts_hand_over_to_the_real_nccl(backend, case):
    names = {f"calls.{case}", "calls.captured_in_a_graph"}
    options = ["--backend=nccl", "--device=cuda", "--hosts"]
    assert passed(*names, *options, before=[*UNDER_GALOP, "--backend", backend]) == names


@pytest.mark.gpu
@pytest.mark.heavy
@pytest.mark.parametrize("ranks", [2, 4])
def test_cupy(ranks):
    if not find_package("cupy"):
        pytest.skip("CuPy is not installed")
    succeed(*UNDER_GALOP, sys.executable, HERE / "cupy_ranks.py", ranks, env=ENVIRONMENT)


def symbols(option, *libraries):
    return set(re.findall(r" (p?nccl\w+)$", succeed("nm", "-D", option, *libraries).stdout, re.M))


def test_the_library_has_all_that_pytorch_imports_and_nccl_declares():
    folder = Path(find_package("torch").origin).parent
    header = folder.parent / "nvidia/nccl/include/nccl.h"
    if not header.exists():
        pytest.skip("this PyTorch has no NCCL")
    imported = symbols("--undefined-only", *folder.glob("lib/libtorch*.so"))
    declared = set(re.findall(r"^\w[\w *]+?\b(p?nccl\w+)\(", header.read_text(), re.MULTILINE))
    assert "ncclAlltoAll" in imported and "pncclAllReduce" in declared
    assert (imported | declared) - symbols("--defined-only", LIBRARY) == set()


@preloads
def test_galop_nccl_puts_its_library_first():
    script = """if True:
        import ctypes, os, sys
        nccl = ctypes.CDLL("libnccl.so.2")
        nccl.ncclGetLastError.restype = ctypes.c_char_p
        print(nccl.ncclDevCommCreate(None, None, None), nccl.ncclGetLastError(None).decode())
        print(os.environ["GALOP_BACKEND"], os.environ["GALOP_TIMEOUT"], *sys.argv[1:])
        sys.exit(7)"""
    options = ["--backend", "strict", "--timeout=2.5"]
    result = run(*UNDER_GALOP, *options, sys.executable, "-c", script, "--help")
    lines = ["5 Galop: ncclDevCommCreate is not supported", "strict 2.5 --help"]
    assert (result.returncode, result.stdout.splitlines()) == (7, lines)


def test_galop_nccl_refuses():
    assert "COMMAND" in galop("nccl", "--help").stdout
    galop_refuses(["nccl"], "name a command", status=2)
    galop_refuses(["nccl", "--backend", "fast", "true"], "unknown back end 'fast'", status=2)
    galop_refuses(["nccl", ROOT / "absent"], "cannot run", "No such file")
