"""Signals, forks and exits, each in a Python of its own."""

import signal
import time

import pytest

from harness import MODES, PROBE, end_family, family, run, start, succeed
from package import ENVIRONMENT, script

STUCK = f"""
import galop
with galop.Session(2, mode=MODE, timeout=100) as session:
    sleep_on = session.load({str(PROBE)!r}).function("sleep_on")
    session.sync()
    sleep_on(0, 100)
    print("waiting")
"""
WAITS = {
    "sync": STUCK + "    session.sync()",
    "get": STUCK + "    sleep_on(0, 0).get()",
    "full queue": STUCK + "    while True: sleep_on(0, 0)",
    "recover": STUCK + "    session.recover()",
    "close": STUCK,
}
LONELY = "import galop\nours, theirs = galop.Bootstrap.threads(2, 100)\n"


def interrupt(source):
    """Presses Ctrl-C once the script waits, and gives what it wrote to standard error."""
    source = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n" + source
    with start(*script(source), env=ENVIRONMENT) as process:
        try:
            assert process.stdout.readline() == "waiting\n", process.stderr.read()
            time.sleep(0.2)
            process.send_signal(signal.SIGINT)
            _, stderr = process.communicate(timeout=20)
            assert family(process) == []
        finally:
            end_family(process)
    assert process.returncode == -signal.SIGINT, stderr
    assert stderr.endswith("KeyboardInterrupt\n")
    assert "galop._error.Error" not in stderr


@pytest.mark.parametrize(("wait", "mode"), [("sync", "thread"), *((x, "process") for x in WAITS)])
def test_ctrl_c_interrupts_a_session(wait, mode):
    interrupt(f"MODE = {mode!r}" + WAITS[wait])


def test_ctrl_c_interrupts_the_start_of_a_session(tmp_path):
    worker = tmp_path / "worker"
    worker.write_text("#!/bin/sh\necho waiting\nexec sleep 100\n")
    worker.chmod(0o755)
    interrupt(f"import galop; galop.Session(mode='process', worker_path={str(worker)!r})")


def test_ctrl_c_interrupts_a_rank_that_waits_for_its_peer():
    interrupt(LONELY + "print('waiting'); galop.Communicator(ours)")


def test_a_handler_that_does_not_raise_leaves_the_wait_alone():
    source = f"""
        import galop, signal
        def handle(*_):
            try:
                session.close()
            except galop.Error as error:
                print(error)
        signal.signal(signal.SIGALRM, handle)
        with galop.Session() as session:
            session.load({str(PROBE)!r}).function("sleep_on")(0, 0.6)
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            session.sync()
            print("finished")
        """
    assert succeed(*script(source), env=ENVIRONMENT).stdout.splitlines() == [
        "the session is in use by another thread or an outer call",
        "finished",
    ]


def test_an_interrupted_session_recovers():
    source = f"""
        import galop, signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with galop.Session(2, mode="process") as session:
            x = session.put("kept")
            session.load({str(PROBE)!r}).function("sleep_on")(1, 0.8)
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.2)
                session.sync()
            except KeyboardInterrupt:
                session.recover()
                print(x.get(1))
        """
    assert succeed(*script(source), env=ENVIRONMENT).stdout == "kept\n"


@pytest.mark.parametrize("mode", MODES)
def test_a_forked_child_leaves_the_session_alone(mode):
    source = f"""
        import galop, os, sys
        session = galop.Session(2, mode={mode!r})
        x = session.put(5)
        if os.fork() == 0:
            try:
                x.get()
            except galop.Error as error:
                print(error)
            sys.exit()
        os.wait()
        print(x.get(1))
        """
    output = succeed(*script(source), env=ENVIRONMENT).stdout
    assert output == "a Ref cannot be used in a forked process\n5\n"


def test_a_session_left_open_finishes_its_calls_at_exit():
    source = """
        import galop, time
        session = galop.Session()
        late = session.put(lambda: time.sleep(0.1) or print("finished"))
        late()
        """
    result = run(*script(source), env=ENVIRONMENT)
    assert (result.returncode, result.stdout, result.stderr) == (0, "finished\n", "")


def test_a_clean_exit_from_the_block_finishes_the_calls():
    source = """
        import galop, sys, time
        with galop.Session() as session:
            pause, save = session.put(time.sleep), session.put(print)
            pause(0.2)
            save("saved")
            sys.exit()
        """
    assert succeed(*script(source), env=ENVIRONMENT).stdout == "saved\n"


def test_a_failure_that_no_wait_has_seen_is_reported_at_exit():
    source = """
        import galop
        session = galop.Session()
        session.put(lambda: 1 / 0)()
        """
    stderr = succeed(*script(source), env=ENVIRONMENT).stderr
    assert "a session ended with a failure: worker 0" in stderr
    assert "ZeroDivisionError" in stderr


def test_the_package_imports_no_array_library():
    source = "import galop, sys; print({'numpy', 'torch', 'cupy'} & set(sys.modules))"
    assert succeed(*script(source), env=ENVIRONMENT).stdout == "set()\n"
