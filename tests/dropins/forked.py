"""Running ranks as forks of this process, which has imported PyTorch once for all of them."""

import faulthandler
import os
import signal
import sys
import tempfile
import time
import traceback
import unittest
from pathlib import Path

SKIPPED = 77


def _run_rank(body, rank, folder, seconds):
    with (folder / f"{rank}.log").open("w") as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
    faulthandler.enable()
    faulthandler.dump_traceback_later(seconds, exit=True)
    status = 0
    try:
        body(rank, folder)
    except unittest.SkipTest as reason:
        print(reason)
        status = SKIPPED
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


class Job:
    """Calls body(rank, folder) in `size` new processes. The folder is theirs to share."""

    def __init__(self, name, size, body, seconds):
        self.name, self.began = name, time.monotonic()
        self._folder = tempfile.TemporaryDirectory()
        self._running, self._statuses = {}, {}
        sys.stdout.flush()
        for rank in range(size):
            pid = os.fork() or _run_rank(body, rank, Path(self._folder.name), seconds)
            self._running[pid] = rank

    def outcome(self):
        """None until it is over, and then "passed", "skipped" or "failed" with a reason."""
        for pid in list(self._running):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                self._statuses[self._running.pop(pid)] = os.waitstatus_to_exitcode(status)
        for rank, status in self._statuses.items():
            if status == SKIPPED:
                return self._end("skipped", self._log(rank).splitlines()[-1])
            if status:
                return self._end("failed", f"rank {rank} ended with {status}:\n{self._log(rank)}")
        return None if self._running else self._end("passed", "")

    def _log(self, rank):
        return (Path(self._folder.name) / f"{rank}.log").read_text(errors="replace").strip()

    def _end(self, *outcome):
        for pid in self._running:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        self._folder.cleanup()
        return outcome


def run_jobs(bodies, size, at_once, seconds):
    """Runs a job for each named body, prints a line for each, and gives the exit status.
    A body that is a string says why it is skipped."""
    waiting, running, has_failed = list(bodies.items()), [], False
    while waiting or running:
        if waiting and len(running) < at_once:
            name, body = waiting.pop(0)
            if isinstance(body, str):
                print(f"skipped {name} {body}")
                continue
            running.append(Job(name, size, body, seconds))
        time.sleep(0.01)
        for job in list(running):
            if outcome := job.outcome():
                running.remove(job)
                verdict, reason = outcome
                print(f"{verdict} {job.name} {time.monotonic() - job.began:.1f}s {reason}".strip())
                has_failed |= verdict == "failed"
    return int(has_failed)
