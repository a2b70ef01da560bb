"""Which NCCL Galop opens when a library of that name is already in the process."""

import pytest

from harness import BUILD, SANITIZED, run, stand_in, succeed

REAL = BUILD / "tests/stand_in/nccl.so"
IMPOSTOR = "int galop_nccl_front_end; int ncclGetVersion(void) { return 3; }"
pytestmark = pytest.mark.skipif(SANITIZED, reason="sanitizers refuse deep binding")


@pytest.fixture
def preloaded(tmp_path):
    """An environment with a library like Galop's own libnccl, whose ncclGetVersion fails."""
    if not REAL.exists():
        pytest.skip("this build has no NCCL")
    ours = tmp_path / "libnccl.so.2"
    flags = ["-shared", "-fPIC", "-Wl,-soname,libnccl.so.2", "-x", "c"]
    succeed("cc", *flags, "-", "-o", ours, stdin=IMPOSTOR)
    return stand_in(2) | {"LD_PRELOAD": str(ours)}


def test_nccls_calls_to_itself_do_not_land_in_ours(preloaded):
    options = ["--device=cuda", "--backend=nccl", "--workers=2", "--max-bytes=8"]
    result = run(BUILD / "galop", "bench", "allgather", *options, env=preloaded)
    assert result.returncode == 0, result.stderr


def test_ours_is_never_taken_for_nccl(preloaded):
    named = preloaded | {"GALOP_NCCL": preloaded["LD_PRELOAD"]}
    assert "libnccl.so.2 is Galop's own" in succeed(BUILD / "galop", "info", env=named).stdout
    del preloaded["GALOP_NCCL"]  # the one that the build found then serves
    assert "back end nccl: usable" in succeed(BUILD / "galop", "info", env=preloaded).stdout
