"""References: a value on each worker of a session."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, final

from galop import _core, _sending
from galop._error import Code, Error
from galop._tensor import Array, announce_write, capsule_of

if TYPE_CHECKING:
    import asyncio

    from galop._session import Session

_ALL_WORKERS = -1


def one_or_all(worker: int | None) -> int:
    if worker is not None and worker < 0:
        raise Error(f"there is no worker {worker}", Code.ARGUMENT)
    return _ALL_WORKERS if worker is None else worker


@final
class Ref(_core.Object):
    """Names one value on each worker of a session. The values go when the reference does.

    Any thread may use `done`, `wait`, `get`, `get_all`, `read` and `await`, at any time.
    """

    __slots__ = ()

    @property
    def session(self) -> Session:
        session: Session = self._owner
        return session

    def __call__(self, /, *args: object, **keywords: object) -> Ref:
        """Queues a call. Each worker gets its own copy of the arguments as they are now, and its
        own value in place of a reference. Only Python functions take keywords."""
        return _core.ref_call(self, args, keywords)

    def options(self, *, timeout: float | None = None, restore: bool = False) -> Callable[..., Ref]:
        """This function, with options for its calls.

        `timeout` stands in for the session's while a call runs; math.inf sets none. With `restore`,
        a worker that replaces another repeats the call, alone, so it must not communicate.
        """
        if timeout is not None and not timeout > 0:
            raise Error(f"a timeout must be positive, not {timeout}", Code.ARGUMENT)
        return lambda *args, **keywords: _core.ref_call(self, args, keywords, timeout or 0, restore)

    def function(self, name: str) -> Ref:
        """A function of the module that this refers to."""
        return _core.session_function(self.session, self, name)

    def method(self, name: str) -> Ref:
        """A method of the Python object that this refers to."""
        return _sending.method(self.session, self, name)

    def done(self, worker: int | None = None) -> bool:
        """Whether its call has returned on one worker or all, or has failed, or never will run."""
        return _core.ref_done(self, one_or_all(worker))

    def wait(self, timeout: float | None = None, *, worker: int | None = None) -> bool:
        """As Session.wait for this one. Gives whether it is done."""
        return self.session.wait([self], timeout, worker=worker) is not None

    def get(self, worker: int = 0) -> Any:
        """Waits for one worker's value, and not for later calls unless they may change it.
        A thread shares its tensor or object; a process sends a copy, with tensors on the CPU."""
        return _core.ref_get(self, one_or_all(worker))

    def get_all(self) -> list[Any]:
        """Every worker's value, in order."""
        return _core.ref_get_all(self)

    def __await__(self) -> Generator[Any, None, Any]:
        """Waits until the call is done on all workers, and gives worker 0's value. Cancelling the
        task leaves the call to run."""
        import asyncio  # it takes long to import

        future = asyncio.get_running_loop().create_future()

        def collect() -> None:  # on the session's thread, so that a long copy holds up no task
            value, failure = None, None
            try:
                self.wait()
                value = self.get()
            except Exception as error:
                failure = error
            with contextlib.suppress(RuntimeError):  # the loop is closed
                future.get_loop().call_soon_threadsafe(_settle, future, value, failure)

        _core.ref_notify(self, collect)
        return future.__await__()

    def set(self, value: object, worker: int | None = None) -> None:
        """Replaces the value of one worker or all, and waits. A process gets a copy on its device.
        One thread shares an array's memory or an object; several get copies."""
        if not self._set_as_it_is(value, worker):
            _core.ref_set(self, one_or_all(worker), _sending.put(self.session, value))
            self._is_python = True

    def _set_as_it_is(self, value: object, worker: int | None) -> bool:
        """False if it must be pickled."""
        state = self.session._interpreters
        only = 0 if self.session.workers == 1 else worker
        shares = state.mode == "thread" or (state.local_worker0 and only == 0)
        if not (shares and only is not None) and not _core.value_travels(value, not shares):
            return False
        _core.ref_set(self, one_or_all(worker), value)
        is_python = value._is_python if isinstance(value, _core.Object) else callable(value)
        self._is_python = is_python or (self._is_python and worker is not None)
        return True

    def read(self, into: Array, worker: int = 0) -> None:
        """Waits, and copies one worker's tensor into a CPU array of the same dtype and size."""
        announce_write(into)
        _core.ref_read(self, one_or_all(worker), capsule_of(into))

    def write(self, array: Array, worker: int | None = None) -> None:
        """Copies a CPU array into the tensor of one worker or all, and waits."""
        _core.ref_write(self, one_or_all(worker), capsule_of(array))


def _settle(future: asyncio.Future[Any], value: object, failure: Exception | None) -> None:
    if future.cancelled():
        return
    if failure:
        future.set_exception(failure)
    else:
        future.set_result(value)
