"""Sleep and tickets."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import galop
from harness import DEVICES, ROOT, succeed
from package import ENVIRONMENT, fails, script


def test_a_pool_sleeps_and_wakes():
    pool = galop.Resource("cpu").pool()
    tensor = galop.empty(4, "int32", resource=pool)
    np.from_dlpack(tensor)[:] = 5
    pool.sleep()
    for use in (lambda: galop.empty(1, "int32", resource=pool), tensor.copy, tensor.share):
        with fails("STATE", "asleep"):
            use()
    pool.wake()
    assert np.from_dlpack(tensor).tolist() == [5] * 4
    pool.sleep(keep=False)
    assert pool.stats().reserved_bytes == 0


def test_a_collective_refuses_sleeping_memory():
    pool = galop.Resource("cpu").pool()
    array = np.from_dlpack(galop.empty(4, "int32", resource=pool))
    pool.sleep()
    with galop.Communicator(galop.Bootstrap.threads(1)[0]) as comm, fails("STATE", "asleep"):
        comm.allreduce(array)


def test_a_session_sleeps_and_wakes(session):
    x = session.put(np.ones(2, "float32"))
    allreduce = session.function("allreduce_sum")
    session.sleep()
    with fails("STATE", "asleep"):
        allreduce(x)
    session.wake()
    assert np.from_dlpack(allreduce(x).get()).tolist() == [3, 3]


def test_a_worker_that_dies_in_its_sleep_is_replaced():
    with galop.Session(2, mode="process") as session:
        pid, x = session.put(os.getpid), session.put(np.ones(2, "float32"))
        victim = pid().get(1)
        session.sleep()
        os.kill(victim, signal.SIGKILL)
        with pytest.raises(galop.Error, match="worker 1"):
            session.wake()
        session.recover()
        assert pid().get(1) != victim
        assert np.from_dlpack(x.get(0)).tolist() == [1, 1]


def test_a_strided_view_is_opened_as_it_is():
    whole = np.from_dlpack(galop.empty((3, 4), "int32", resource=galop.Resource("cpu").pool()))
    whole[:] = np.arange(12).reshape(3, 4)
    ticket = galop.from_dlpack(whole[::-2, 1:]).share(keep=True)
    source = f"""
        import galop, numpy
        view = numpy.from_dlpack(galop.open_ticket({ticket!r}))
        print(view.tolist())
        view[0, 0] = -1
        """
    assert succeed(*script(source), env=ENVIRONMENT).stdout == "[[9, 10, 11], [1, 2, 3]]\n"
    assert whole[2, 1] == -1
    with fails("FORMAT", "32 bytes, not 31"):
        galop.open_ticket(ticket[1:])


@pytest.mark.heavy
@pytest.mark.parametrize("device", DEVICES)
def test_new_weights_are_split_differently(device):
    if device == "cuda":
        pytest.importorskip("cupy")
    example = ROOT / "examples/python/new_weights.py"
    parts = [[[c, c + 1]] * 2 + [[c + 10, c + 11]] * 2 for c in (0, 2, 4)]
    result = succeed(sys.executable, example, device, env=ENVIRONMENT)
    assert result.stdout.splitlines() == list(map(str, parts))


@pytest.mark.gpu
@pytest.mark.parametrize("upstream", ["", ".with_statistics()"], ids=["pages", "segments"])
def test_a_gpus_tensor_outlives_its_exporter(upstream):
    source = f"""
        import galop, torch
        x = galop.empty(1 << 20, "int32", resource=galop.Resource("cuda"){upstream}.pool())
        torch.from_dlpack(x).fill_(7)
        print(x.share().hex())
        input()
        """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(script(source), env=ENVIRONMENT, text=True, **pipes) as exporter:
        tensor = galop.open_ticket(bytes.fromhex(exporter.stdout.readline()))
        exporter.kill()
    assert (np.from_dlpack(tensor.copy("cpu")) == 7).all()
