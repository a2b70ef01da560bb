"""Timelines, NVTX ranges and the log, from the command line."""

import json
import os

import numpy as np
import pytest

from harness import BUILD, DEVICES, MODES, PROBE, galop, galop_refuses, launch, run


def sum_job(folder, *more):
    np.save(folder / "x.npy", np.ones((3, 1000), np.float32))
    return ["run", "builtin", "allreduce_sum", "--input", f"{folder}/x.npy@0", *more]


def events_in(path, **wanted):
    events = json.loads(path.read_text())["traceEvents"]
    return [event for event in events if wanted.items() <= event.items()]


def assert_has_the_sum(path, place=""):
    names = [(event["args"]["name"], event["pid"]) for event in events_in(path, ph="M")]
    assert names == [("worker", 0), ("worker", 1), ("worker", 2)]
    for track in range(3):
        [call] = events_in(path, pid=track, name="allreduce_sum")
        [inner] = events_in(path, pid=track, cat="collective")
        assert inner["name"] == f"allreduce(sum, 1000 of float32{place})"
        assert call["ts"] <= inner["ts"] < inner["ts"] + inner["dur"] <= call["ts"] + call["dur"]
        live = [event["args"]["live bytes"] for event in events_in(path, pid=track, ph="C")]
        assert live[:3] == [0, 4096, 8192]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("device", DEVICES)
def test_each_worker_has_a_track(tmp_path, mode, device):
    trace = tmp_path / "trace.json"
    galop(*sum_job(tmp_path, "--workers", 3, "--mode", mode, "--device", device, "--trace", trace))
    assert_has_the_sum(trace, ", on the GPU" if device == "cuda" else "")


def test_ranks_on_two_hosts_share_a_file(tmp_path):
    job = sum_job(tmp_path, "--mode", "mpi", "--trace", tmp_path / "trace.json")
    result = launch("two-hosts-mpich", 3, BUILD / "galop", *job)
    assert result.returncode == 0, result.stderr
    assert_has_the_sum(tmp_path / "trace.json")


def test_a_failed_run_is_traced_too(tmp_path):
    job = ["run", PROBE, "fail_silently", "--trace", tmp_path / "trace.json"]
    galop_refuses(job, "fail_silently: returned -1")
    assert len(events_in(tmp_path / "trace.json", name="fail_silently")) == 1


def test_a_trace_that_cannot_be_written_does_not_lose_the_results(tmp_path):
    job = sum_job(tmp_path, "--output", tmp_path / "y.npy", "--trace", tmp_path / "no/trace.json")
    galop_refuses(job, "cannot write", "no/trace.json")
    assert np.load(tmp_path / "y.npy").sum() == 3000


@pytest.mark.parametrize("device", DEVICES)
def test_a_profiler_gets_nested_nvtx_ranges(tmp_path, device):
    tool = BUILD / "tests" / "nvtx_tool.so"
    if not tool.exists():
        pytest.skip("this build found no NVTX headers")
    job = sum_job(tmp_path, "--device", device, "--output", tmp_path / "y.npy")
    lines = galop(*job, env=os.environ | {"NVTX_INJECTION64_PATH": str(tool)}).stdout
    assert "push allreduce_sum\npush allreduce\npop\npop\n" in lines
    assert lines.count("push") == lines.count("pop")


@pytest.mark.parametrize(
    ("level", "seen"),
    [
        ("", []),
        ("error", ["error"]),
        ("INFO", ["error", "info"]),
        ("debug", ["error", "info", "debug"]),
    ],
)
def test_the_log_has_what_its_level_asks_for(level, seen):
    environment = os.environ | {"GALOP_LOG": level}
    log = run(BUILD / "galop", "run", PROBE, "fail_silently", env=environment).stderr
    lines = {
        "error": "error: rank 0: returned -1 with no message",
        "info": "info: a communicator of 1 on cpu uses the shm back end",
        "debug": "debug: fail_silently",
    }
    assert [name for name, line in lines.items() if line in log] == seen


def test_an_unknown_log_level_is_pointed_out():
    log = galop("run", "builtin", "identity", env=os.environ | {"GALOP_LOG": "7"}).stderr
    assert "GALOP_LOG takes off, error, warning, info or debug, not '7'" in log
