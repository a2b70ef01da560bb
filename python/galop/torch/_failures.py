"""How a group's failure reaches the program."""

import ctypes
import threading
import time
from collections.abc import Sequence

import torch.distributed

from galop import Communicator, Error

_POLL_SECONDS = 0.25
_GRACE_SECONDS = 1.0  # for the program to learn of a failure from a call of its own


class BackendError(Error, torch.distributed.DistBackendError):  # type: ignore[misc]
    """A failure of the back end, which is a RuntimeError as those of other back ends are."""


class Failures:
    """Makes a group's exceptions, and remembers whether the program has had one."""

    def __init__(self) -> None:
        self.is_reported = False

    def report(self, error: Error, ranks: Sequence[int]) -> BackendError:
        """`ranks` are the communicator's, as the default group numbers them."""
        self.is_reported = True
        kind = error.code.name.lower().replace("_", " ")
        who = f"a group of {len(ranks)}"
        if list(ranks) != list(range(len(ranks))):
            who += f", whose ranks are the world's {', '.join(map(str, ranks))}"
        return BackendError(f"Galop: {kind} in {who}: {error}", error.code)


class _Watchdog:
    """No call waits for GPU work, so none might raise its failure. If none has soon after, this
    thread raises it in the main one, at whatever line that has reached."""

    def __init__(self) -> None:
        self._watched: dict[Communicator, tuple[Failures, Sequence[int]]] = {}
        self._thread: threading.Thread | None = None

    def watch(self, comm: Communicator, failures: Failures, ranks: Sequence[int]) -> None:
        self._watched[comm] = failures, ranks
        if not self._thread:
            self._thread = threading.Thread(target=self._run, name="galop-watchdog", daemon=True)
            self._thread.start()

    def forget(self, comm: Communicator) -> None:
        self._watched.pop(comm, None)

    def _run(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            for comm, (failures, ranks) in self._watched.copy().items():
                try:
                    comm.check()
                except Error as error:
                    time.sleep(_GRACE_SECONDS)
                    if self._watched.pop(comm, None) and not failures.is_reported:
                        _raise_in_main_thread(failures.report(error, ranks))


def _raise_in_main_thread(error: BackendError) -> None:
    def __init__(self: BackendError, *_: object) -> None:  # noqa: N807
        BackendError.__init__(self, str(error), error.code)

    # Python takes only a class for this.
    kind = type(BackendError.__name__, (BackendError,), {"__init__": __init__})
    thread = ctypes.c_ulong(threading.main_thread().ident or 0)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(kind))


watchdog = _Watchdog()
