"""Jobs under mpiexec. The session and communicator suites have MPI variants of their own."""

import os
import time

import numpy as np
import pytest

from harness import BUILD, MPIS, PROBE, assert_refused, launch, run

GALOP = BUILD / "galop"


def galop_run(mpi, ranks, *arguments, **options):
    return launch(f"mpiexec-{mpi}", ranks, GALOP, "run", *arguments, "--mode", "mpi", **options)


@pytest.mark.parametrize("mpi", MPIS)
@pytest.mark.parametrize(
    "case", ["adopt", "places", "failures", "fates", "progress", "bounded", "sessions"]
)
def test_a_program_with_its_own_mpi(mpi, case):
    result = launch(f"mpiexec-{mpi}", 4, BUILD / "tests" / f"own-mpi-{mpi}", case)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr


@pytest.mark.parametrize("mpi", MPIS)
def test_a_sum_across_two_hosts_has_the_bits_of_one_host(mpi, tmp_path):
    x = np.random.default_rng(0).standard_normal((5, 100_001), np.float32)
    np.save(tmp_path / "x.npy", x)
    files = ["--input", f"{tmp_path}/x.npy@0", "--output", f"{tmp_path}/y.npy@0"]
    environment = os.environ | {"TRAFFIC_FILE": str(tmp_path / "traffic")}
    job = [GALOP, "run", "builtin", "allreduce_sum", "--mode", "mpi", *files]
    result = launch(f"two-hosts-{mpi}", 5, *job, env=environment)
    assert result.returncode == 0, result.stderr
    in_rank_order = x[0] + x[1] + x[2] + x[3] + x[4]
    assert np.load(tmp_path / "y.npy").tobytes() == np.tile(in_rank_order, 5).tobytes()
    assert int((tmp_path / "traffic").read_text()) > 2 * x[0].nbytes


@pytest.mark.parametrize("mpi", MPIS)
def test_a_function_error_is_reported_once(mpi):
    result = galop_run(mpi, 3, PROBE, "fail_silently")
    assert result.returncode == 1
    assert result.stderr.count("fail_silently: returned -1 with no message") == 1


@pytest.mark.parametrize("mpi", MPIS)
@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("last_is_killed", "Killed"),
        ("last_exits", "worker 2 has exited in the middle of the session"),
        ("last_stops", "worker 2 has not arrived, its latest call is 'last_stops'"),
        ("hang", "worker 0 has not arrived, its latest call is 'hang'"),
    ],
)
def test_a_lost_rank_ends_the_job_with_a_message(mpi, function, message):
    started = time.monotonic()
    result = galop_run(mpi, 3, PROBE, function, "--timeout", 1.5)
    assert result.returncode != 0
    assert message in result.stdout + result.stderr
    assert time.monotonic() - started < 20


@pytest.mark.parametrize("mpi", MPIS)
def test_the_workers_must_be_the_ranks(mpi):
    result = galop_run(mpi, 2, "builtin", "identity", "--workers", 3)
    assert result.returncode == 1
    assert "3 workers were asked for, and the MPI job has 2 ranks" in result.stderr


def test_a_launcher_of_another_mpi_is_noticed():
    if not (BUILD / "galop-openmpi.so").exists():
        pytest.skip("this build found no Open MPI")
    environment = os.environ | {"GALOP_MPI": "openmpi"}
    result = galop_run("mpich", 2, "builtin", "identity", env=environment)
    assert result.returncode == 1
    assert "the launcher started 2 ranks, but MPI sees only one" in result.stderr


def test_an_unknown_mpi_is_refused():
    job = [GALOP, "run", "builtin", "identity", "--mode", "mpi"]
    assert_refused(run(*job, env=os.environ | {"GALOP_MPI": "x"}), "openmpi or mpich, not 'x'")


def test_a_back_end_for_one_host_is_refused_on_two():
    job = [GALOP, "run", "builtin", "identity", "--mode", "mpi", "--backend", "shm"]
    result = launch("two-hosts-mpich", 2, *job)
    assert result.returncode == 1
    assert "the shm back end needs all ranks on one host" in result.stderr
