"""Sessions: one controller drives many workers."""

from __future__ import annotations

import atexit
import contextlib
import inspect
import os
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Literal, cast, final

from galop import _core
from galop._comm import mpi_address
from galop._device import Device
from galop._error import Code, Error, choose
from galop._tensor import Array, DType, Shape, announce_write, as_shape, capsule_of

Mode = Literal["thread", "process"]
_MODES = {"thread": 0, "process": 1}
_MPI = 2
_ALL_WORKERS = -1


def _one_or_all(worker: int | None) -> int:
    if worker is not None and worker < 0:
        raise Error(f"there is no worker {worker}", Code.ARGUMENT)
    return _ALL_WORKERS if worker is None else worker


@final
class Session(_core.Object):
    """Every worker runs every call, in order. One thread at a time may use a session.

    A call returns at once, so its failure is raised by the next method that waits, and by all later
    ones until `recover`. An exception in a signal handler, such as Ctrl-C's, cancels a wait.
    """

    __slots__ = ("__weakref__",)

    def __new__(
        cls,
        workers: int = 1,
        *,
        groups: int = 1,
        mode: Mode = "thread",
        device: object = "cpu",
        device_ids: Sequence[int] | None = None,
        backend: str = "auto",
        timeout: float | None = None,
        worker_path: str | os.PathLike[str] | None = None,
    ) -> Session:
        """On "cuda" the workers take the GPUs in turn, or `device_ids`; on "cuda:N" they share one.
        `timeout` is the longest that a wait may see no progress, in seconds."""
        if workers < 1:  # to the library, 0 means the default
            raise Error(f"cannot have {workers} workers", Code.ARGUMENT)
        if str(mode) == "mpi":
            raise Error("use Session.mpi, since only rank 0 gets the session", Code.ARGUMENT)
        number = choose("mode", mode, _MODES)
        path = None if worker_path is None else os.fsencode(worker_path)
        session = _create(workers, groups, number, device, device_ids, backend, timeout, path)
        return cast(Session, session)

    @staticmethod
    def mpi(
        comm: object = None,
        *,
        groups: int = 1,
        device: object = "cpu",
        device_ids: Sequence[int] | None = None,
        backend: str = "auto",
        timeout: float | None = None,
    ) -> Session | None:
        """Collective. Makes a worker of each rank of the MPI job, or of an mpi4py communicator.
        Rank 0 gets the session. The others serve until it closes, and then get None."""
        workers = 0 if device_ids is None else len(device_ids)
        return _create(workers, groups, _MPI, device, device_ids, backend, timeout, None, comm)

    def __enter__(self) -> Session:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """After an exception, the queued calls are cancelled and that exception stands.
        Exceptions that only stop early, such as that of sys.exit(0), count as none."""
        exits_cleanly = isinstance(error, SystemExit) and error.code in (None, 0)
        if error is None or exits_cleanly or isinstance(error, GeneratorExit):
            self.close()
            return
        with contextlib.suppress(Error):
            self.cancel()
            self.close()

    def __del__(self) -> None:
        try:
            self.close()
        except Exception as error:
            if getattr(error, "worker", None) is not None:  # there is no caller to raise it to
                warnings.warn(f"a session ended with a failure: {error}", RuntimeWarning, 1)

    def close(self) -> None:
        """Lets the queued calls finish, stops the workers, and raises any failure that stands."""
        _core.session_close(self)

    @property
    def workers(self) -> int:
        return _core.session_workers(self)

    def load(self, path: str | os.PathLike[str]) -> Ref:
        """Loads a module on every worker."""
        return _core.session_load(self, os.fsencode(path))

    def function(self, name: str) -> Ref:
        """A registered or built-in function."""
        return _core.session_function(self, None, name)

    def empty(self, shape: Shape, dtype: object) -> Ref:
        """An uninitialised tensor on every worker's device."""
        return _core.session_empty(self, as_shape(shape), DType(dtype))

    def put(self, value: object) -> Ref:
        """A new reference whose value on every worker is `value`, as by Ref.set."""
        ref = self.function("identity")()
        ref.set(value)
        return ref

    def program(self, body: Callable[..., Ref | None], *, graph: bool = False) -> Ref:
        """Records the calls that `body` makes, and gives a function that replays them. `body` gets
        a reference for each parameter that has no default, and may not wait. With `graph`, GPU
        workers capture the replay as a CUDA graph."""
        count = sum(
            each.kind <= each.POSITIONAL_OR_KEYWORD and each.default is each.empty
            for each in inspect.signature(body).parameters.values()
        )
        parameters = _core.program_begin(self, count)
        try:
            return _core.program_end(self, body(*parameters), graph)
        except BaseException:
            with contextlib.suppress(Error):
                _core.program_end(self, None, False)
            raise

    def bind(self, cores: Sequence[int]) -> None:
        """Pins worker w to `cores[w]`."""
        _core.session_bind(self, cores)

    def sync(self, worker: int | None = None) -> None:
        """Waits until one worker or all, and their streams, have finished every call."""
        _core.session_sync(self, _one_or_all(worker))

    def cancel(self) -> None:
        """Fails the present and later waits, and skips calls not begun. Any thread may call it."""
        _core.session_cancel(self)

    def recover(self) -> None:
        """Waits for the workers to drain, and forgets the failure. Values stay as they are."""
        _core.session_recover(self)


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


def _create(
    workers: int,
    groups: int,
    mode: int,
    device: object,
    device_ids: Sequence[int] | None,
    backend: str,
    timeout: float | None,
    worker_path: bytes | None,
    comm: object = None,
) -> Session | None:
    if groups < 1:
        raise Error(f"cannot have {groups} groups", Code.ARGUMENT)
    kind = Device(device)
    ids = kind._dlpack[1] if device_ids is None and ":" in str(device) else device_ids
    session = _core.session_create(
        workers, groups, mode, kind, ids, backend, timeout or 0, worker_path, mpi_address(comm)
    )
    if session:
        _sessions.add(session)
    return session


@atexit.register
def _close_sessions() -> None:
    """While thread workers can still run Python functions and drop arrays."""
    for session in list(_sessions):
        session.__del__()


@final
class Ref(_core.Object):
    """Names one value on each worker of a session. The values go when the reference does."""

    __slots__ = ()

    @property
    def session(self) -> Session:
        session: Session = self._owner
        return session

    def __call__(self, *args: object) -> Ref:
        """Queues a call. Arguments are references, None, numbers, str, bytes, DType, Device and
        tuples of ints, which are shapes."""
        return _core.ref_call(self, args)

    def function(self, name: str) -> Ref:
        """A function of the module that this refers to."""
        return _core.session_function(self.session, self, name)

    def get(self, worker: int = 0) -> Any:
        """Waits for one worker's value. A thread shares its tensor; a process sends a CPU copy."""
        return _core.ref_get(self, _one_or_all(worker))

    def set(self, value: object, worker: int | None = None) -> None:
        """Replaces the value of one worker or all, and waits. A process gets a copy on its device.
        A thread shares an array's memory, or gets a copy if another worker would share it too."""
        _core.ref_set(self, _one_or_all(worker), value)

    def read(self, into: Array, worker: int = 0) -> None:
        """Waits, and copies one worker's tensor into a CPU array of the same dtype and size."""
        announce_write(into)
        _core.ref_read(self, _one_or_all(worker), capsule_of(into))

    def write(self, array: Array, worker: int | None = None) -> None:
        """Copies a CPU array into the tensor of one worker or all, and waits."""
        _core.ref_write(self, _one_or_all(worker), capsule_of(array))
