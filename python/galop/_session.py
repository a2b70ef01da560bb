"""Sessions: one controller drives many workers."""

from __future__ import annotations

import atexit
import contextlib
import inspect
import math
import os
import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, cast, final

from galop import _core, _function, _sending
from galop._comm import mpi_address
from galop._device import Device
from galop._error import Code, Error, choose
from galop._ref import Ref, one_or_all
from galop._tensor import DType, Shape, as_shape

Mode = Literal["thread", "process"]
_MODES = {"thread": 0, "process": 1}
_MPI, _NETWORK = 2, 3


@final
class Session(_core.Object):
    """Every worker runs every call, in order. One thread at a time may use a session, while any
    others collect results.

    A call returns at once, so its failure is raised by whatever next waits for it or for a later
    call, until `recover`. An exception in a signal handler, such as Ctrl-C's, cancels a wait.
    """

    __slots__ = ("__weakref__", "_interpreters")
    _interpreters: _sending.Interpreters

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
        local_worker0: bool = False,
    ) -> Session:
        """On "cuda" the workers take the GPUs in turn, or `device_ids`; on "cuda:N" they share one.
        `timeout` is the longest that a wait may see no progress, in seconds. With `local_worker0`,
        worker 0 of process workers is a thread of this process."""
        if workers < 1:  # to the library, 0 means the default
            raise Error(f"cannot have {workers} workers", Code.ARGUMENT)
        if str(mode) == "mpi":
            raise Error("use Session.mpi, since only rank 0 gets the session", Code.ARGUMENT)
        number = choose("mode", mode, _MODES)
        path = None if worker_path is None else os.fsencode(worker_path)
        session = _create(
            workers, groups, number, device, device_ids, backend, timeout, path, None, local_worker0
        )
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

    @staticmethod
    def listen(
        address: str,
        workers: int,
        *,
        secret: str | None = None,
        groups: int = 1,
        device: object = "cpu",
        device_ids: Sequence[int] | None = None,
        backend: str = "auto",
        timeout: float | None = None,
        local_worker0: bool = False,
    ) -> Session:
        """Waits for all workers but the first to come to `address`, which is HOST:PORT, by `galop
        worker` on any hosts. They need `secret`, by default $GALOP_SECRET. Worker 0 is a thread of
        this process, but gets and gives copies as the others do, unless `local_worker0`."""
        if workers < 1:
            raise Error(f"cannot have {workers} workers", Code.ARGUMENT)
        given = (workers, groups, _NETWORK, device, device_ids, backend, timeout)
        return cast(Session, _create(*given, None, None, local_worker0, address, secret))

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

    @property
    def replacements(self) -> list[int]:
        """How often `recover` has replaced each worker."""
        return [_core.session_replacements(self, worker) for worker in range(self.workers)]

    def load(self, path: str | os.PathLike[str]) -> Ref:
        """Loads a module on every worker."""
        return _core.session_load(self, os.fsencode(path))

    def function(self, name: str) -> Ref:
        """A registered or built-in function."""
        if name not in _function.registered or self._interpreters.mode == "process":
            return _core.session_function(self, None, name)
        _sending.start(self)
        function = _core.session_function(self, None, name)
        function._is_python = True
        return function

    def empty(self, shape: Shape, dtype: object) -> Ref:
        """An uninitialised tensor on every worker's device."""
        return _core.session_empty(self, as_shape(shape), DType(dtype))

    def put(self, value: object) -> Ref:
        """A new reference whose value on every worker is `value`, as by Ref.set."""
        ref = self.function("identity")()
        return ref if ref._set_as_it_is(value, None) else _sending.put(self, value)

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
        _core.session_sync(self, one_or_all(worker))

    def wait(
        self, refs: Iterable[Ref], timeout: float | None = None, *, worker: int | None = None
    ) -> Ref | None:
        """Gives one of `refs` once it is done on one worker or all, or None after `timeout`.
        Raises if the session has failed in that call or before. Any thread may call it."""
        refs, seconds = tuple(refs), math.inf if timeout is None else timeout
        if not refs or not seconds >= 0:
            raise Error(f"cannot wait {seconds} s for {len(refs)} references", Code.ARGUMENT)
        first = _core.session_wait(self, refs, one_or_all(worker), seconds)
        return refs[first] if first < len(refs) else None

    def cancel(self) -> None:
        """Fails the present and later waits, and skips calls not begun. Any thread may call it."""
        _core.session_cancel(self)

    def recover(self) -> None:
        """Waits for the workers to drain, and forgets the failure. Values stay as they are.
        A dead process is replaced: code and weights come back there, and other values are lost."""
        _sending.prepare_to_recover(self)
        _core.session_recover(self)

    def sleep(self, keep: bool = True) -> None:
        """Waits for the workers, and gives back their physical memory. Values and programs are good
        again after `wake`. Without `keep`, the contents of tensors are lost."""
        _core.session_sleep(self, keep)

    def wake(self) -> None:
        """If a worker has too little memory, raises an Error and stays asleep, losing nothing."""
        _core.session_wake(self)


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
    comm: object,
    local_worker0: bool = False,
    address: str | None = None,
    secret: str | None = None,
) -> Session | None:
    if groups < 1:
        raise Error(f"cannot have {groups} groups", Code.ARGUMENT)
    kind = Device(device)
    ids = kind._dlpack[1] if device_ids is None and ":" in str(device) else device_ids
    session = _core.session_create(
        workers,
        groups,
        mode,
        kind,
        ids,
        backend,
        timeout or 0,
        worker_path,
        mpi_address(comm),
        local_worker0,
        address,
        secret,
    )
    if session:
        kinds = [*_MODES, "mpi", "process"]  # `galop worker` embeds Python, as a process does
        session._interpreters = _sending.Interpreters(kinds[mode], local_worker0)
        _sessions.add(session)
    return session


@atexit.register
def _close_sessions() -> None:
    """While thread workers can still run Python functions and drop arrays."""
    for session in list(_sessions):
        session.__del__()
