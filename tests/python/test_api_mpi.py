import importlib.util

import pytest

import galop
from harness import BUILD, MPIS, launch, succeed
from package import ENVIRONMENT, script

pytestmark = pytest.mark.heavy


def lines_of(mpi, ranks, source, **variables):
    result = launch(f"mpiexec-{mpi}", ranks, *script(source), env=ENVIRONMENT | variables)
    assert result.returncode == 0, result.stderr
    return sorted(result.stdout.splitlines())


@pytest.mark.parametrize("mpi", MPIS)
def test_a_session_and_then_a_communicator(mpi):
    source = """
        import galop, numpy as np
        galop.register("inverse", lambda: 1 / (galop.current_worker().id - 2))
        if session := galop.Session.mpi():
            with session:
                total = session.function("allreduce_sum")(session.put(np.ones(1)))
                class Note(dict):
                    pass
                reply = session.put(lambda note, *, x: Note(note, x=x))(Note(a=1), x=np.ones(999))
                assert [(type(x), x["a"], x["x"].sum()) for x in reply.get_all()] == [
                    (Note, 1, 999)
                ] * 3
                try:
                    session.function("inverse")()
                    session.sync()
                except galop.Error as error:
                    assert type(error.__cause__) is ZeroDivisionError
                    session.recover()
                    print(f"session {np.asarray(total.get(1))} {error.worker}\\n", end="")
        bootstrap = galop.Bootstrap.mpi()
        x = np.array([bootstrap.local_rank])
        galop.Communicator(bootstrap).allreduce(x)
        print(f"rank {bootstrap.rank} of {bootstrap.size} {x}\\n", end="")
        """
    ranks = [f"rank {rank} of 3 [3]" for rank in range(3)]
    assert lines_of(mpi, 3, source) == [*ranks, "session [3.] 2"]


@pytest.mark.parametrize("mpi", MPIS)
def test_the_communicators_of_mpi4py(mpi):
    plugin = BUILD / f"galop-{mpi}.so"
    if not importlib.util.find_spec("mpi4py") or not plugin.exists():
        pytest.skip("mpi4py or this MPI is not installed")
    words = succeed("ldd", plugin).stdout.split()
    library = next(word for word in words if word.startswith("/") and "/libmpi" in word)
    source = """
        import galop
        from mpi4py import MPI
        rank = MPI.COMM_WORLD.rank
        half = MPI.COMM_WORLD.Split(rank // 2)
        comm = galop.Communicator(galop.Bootstrap.mpi(half))
        comm.barrier()
        if session := galop.Session.mpi(half):
            print(f"{rank} {comm.size} {session.function('world_size')().get()}\\n", end="")
        """
    assert lines_of(mpi, 3, source, MPI4PY_LIBMPI=library) == ["0 2 2", "2 1 1"]


def test_anything_else_is_no_communicator():
    for create in [galop.Session.mpi, galop.Bootstrap.mpi]:
        with pytest.raises(TypeError, match="mpi4py, got int"):
            create(4)
