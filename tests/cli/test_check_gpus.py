"""The script behind `make check-gpus`, and its report."""

import sys

import pytest

from harness import BUILD, ROOT, run, stand_in


def check(report, *arguments, **options):
    script = [sys.executable, ROOT / "bench/check_gpus.py", "--build", BUILD, "--report", report]
    return run(*script, *arguments, **options).returncode, report.read_text()


@pytest.mark.gpu
def test_threads_and_processes_are_checked_and_timed(tmp_path):
    options = ["--max-bytes=1K", "--tests=test_case and copies", "allreduce"]
    status, report = check(tmp_path / "report.md", *options)
    assert status == 0, report
    assert "All results are right" in report and " passed" in report
    assert report.count("cuda, one-shot") == 2


def test_failures_are_in_the_report(tmp_path):
    """Our kernels do not run under the stand-in driver, so their results are wrong."""
    options = ["--max-bytes=1K", "--tests=", "allgather"]
    status, report = check(tmp_path / "report.md", *options, env=stand_in(2))
    assert status == 1
    assert "FAILED: 2 thread ranks, 2 process ranks." in report
    assert "cuda:1: Stand-in" in report and "allgather on cuda: " in report
