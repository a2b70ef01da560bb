"""GPU cases that NVIDIA's memory checker must find clean, with no leaks."""

import shutil

import pytest

from harness import BUILD, run

CASES = [
    ("pool", "a_graph_keeps_its_blocks_while_it_lives/gpu-mapped"),
    ("pool", "idle_pages_between_live_blocks_are_moved/gpu-mapped"),
    ("resources", "conforms/gpu-pool"),
    ("resources", "conforms/gpu-pool-on-driver"),
    ("resources", "conforms/gpu-pool-on-pinned"),
    ("resources", "conforms/gpu-managed"),
    ("symmetric", "clearing_frees_only_what_is_idle_and_memory_stays_flat/gpu-process"),
    ("conformance", "ranks/gpu-thread-1"),
    ("conformance", "moderate_sizes/gpu-process"),
    ("builtin_collectives", "collectives_act_within_a_group_or_across_all/gpu-process"),
]


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="compute-sanitizer is missing")
@pytest.mark.parametrize(("program", "case"), CASES)
def test_is_clean(program, case):
    options = ["--leak-check=full", "--error-exitcode=9", "--target-processes=all"]
    result = run("compute-sanitizer", *options, BUILD / "tests" / f"test_{program}", case)
    assert result.returncode == 0, result.stdout[:3000] + result.stderr
    assert "ERROR SUMMARY: 0 errors" in result.stdout
