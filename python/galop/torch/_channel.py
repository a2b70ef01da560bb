"""One of a group's communicators."""

import threading
from collections.abc import Sequence
from typing import Any

from galop import Code, Communicator, Error, Request
from galop.torch._failures import Failures, watchdog
from galop.torch._operation import Batch


class Channel:
    """Any thread may use it, as it may a process group. Failures come out as the back end's."""

    def __init__(self, comm: Communicator, ranks: Sequence[int], failures: Failures) -> None:
        """`ranks` are the members, as the default group numbers them."""
        self.comm, self._ranks, self._failures = comm, ranks, failures
        self.lock = threading.RLock()
        if comm.device != "cpu":
            watchdog.watch(comm, failures, ranks)

    def report(self, error: Error) -> Error:
        return self._failures.report(error, self._ranks)

    def start(self, batch: Batch, **keywords: Any) -> list[Request]:
        try:
            with self.lock:
                return batch.start(self.comm, **keywords)
        except Error as error:
            raise self.report(error) from None

    def sync(self) -> None:
        try:
            with self.lock:
                self.comm.sync()
        except Error as error:
            raise self.report(error) from None

    def failure(self) -> Error | None:
        try:
            self.comm.check()
        except Error as error:
            return None if error.code == Code.STATE else error  # it was closed after its work
        return None

    def close(self) -> None:
        watchdog.forget(self.comm)
        with self.lock:
            self.comm.close()
