"""Posted operations: requests, and groups of calls."""

from __future__ import annotations

import contextlib
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any, final

from galop import _core
from galop._error import Code, Error
from galop._tensor import current_stream


def dense(array: Any, is_written: bool) -> tuple[Any, bool]:
    """The array itself, or a dense copy of a strided one, and whether it is that.
    A parameter is detached."""
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):
        array = array.detach() if array.requires_grad else array
        if array.layout != torch.strided or array.is_contiguous():
            return array, False
        strides, copy = array.stride(), array.contiguous
    else:
        flags = getattr(array, "flags", None)  # of NumPy and CuPy
        if getattr(flags, "c_contiguous", True):
            return array, False
        if is_written and not getattr(flags, "writeable", True):
            raise Error("the tensor to write to is read-only", Code.ARGUMENT)
        strides, copy = array.strides, array.copy
    if is_written and any(s == 0 and n > 1 for s, n in zip(strides, array.shape, strict=True)):
        raise Error("the tensor to write to has elements that share memory", Code.ARGUMENT)
    return copy(), True


def copy_back(array: Any, copy: Any) -> None:
    """Gives a strided array the result that its dense copy got."""
    if hasattr(array, "detach"):
        with sys.modules["torch"].inference_mode(array.is_inference()):
            array.detach().copy_(copy)
    else:
        array[...] = copy


class Loan:
    """What operations use until they are done, and the results that must then be copied back."""

    __slots__ = ("_lock", "copies", "operations")

    def __init__(self) -> None:
        self.operations: list[tuple[Any, ...]] = []  # as the extension takes them
        self.copies: list[tuple[Any, Any, bool]] = []  # the last is true for a receive
        self._lock = threading.Lock()

    def end(self, error: BaseException | None = None) -> None:
        """On any thread, any number of times."""
        with self._lock:
            copies, self.copies, self.operations = self.copies, [], []
            for array, copy, _ in copies if error is None else ():
                copy_back(array, copy)
                if stream := current_stream(array):  # which may not be the user's
                    stream.sync()


@final
class Request(_core.Object):
    """Operations that are under way. It keeps their arrays, and dropping it does not cancel them.
    Any thread may use it."""

    __slots__ = ("_callbacks",)
    _callbacks: list[Callable[[Request], object]]
    _callback_lock = threading.RLock()

    def wait(self) -> None:
        """Raises its failure, if it has one."""
        if error := self._end(_core.request_wait(self)):
            raise error

    def done(self) -> bool:
        """Whether it has succeeded or failed. It does not wait."""
        outcome = _core.request_test(self)
        if outcome is False:
            return False
        self._end(outcome)
        return True

    def exception(self) -> Error | None:
        """Waits, and gives its failure."""
        return self._end(_core.request_wait(self))

    @property
    def source(self) -> int | None:
        """Once it is done, the rank that its first receive came from."""
        source = _core.request_source(self)
        return None if source < 0 else source

    def add_done_callback(self, callback: Callable[[Request], object]) -> None:
        """Calls `callback(request)` once it is done, on whichever thread finds that out. That may
        be one that advances the communicator, so it should be brief."""
        with self._callback_lock:
            callbacks = getattr(self, "_callbacks", None)
            if callbacks is None:
                self._callbacks = [callback]
            elif callbacks:
                callbacks.append(callback)
                return
        if callbacks is None:
            _core.request_on_done(self, self._call_back)
        else:
            callback(self)

    def _call_back(self, error: Error | None) -> None:
        self._end(error)
        with self._callback_lock:
            callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            try:
                callback(self)
            except Exception:  # there is no caller to raise it to
                traceback.print_exc()

    def _end(self, error: Error | None) -> Error | None:
        self._owner.end(error)
        return error

    def __del__(self) -> None:
        if self._owner.operations:
            with contextlib.suppress(Error):  # in a forked process
                if not self.done():
                    _core.request_on_done(self, self._owner.end)


def post(
    loan: Loan, streams: contextlib.ExitStack | None, wait: bool, timeout: float | None
) -> Request | None:
    """Starts the loan's operations. Closing `streams` has the arrays' own streams wait for them."""
    request = _core.comm_post(loan.operations, timeout or 0, None if wait else loan)
    if streams:
        streams.close()
    if loan.copies:
        copies, loan.copies = loan.copies, []
        for array, copy, is_transfer in copies:
            if wait or (not is_transfer and current_stream(array)):  # it is there, or queued
                copy_back(array, copy)
            else:
                loan.copies.append((array, copy, is_transfer))
    return request


class _Thread(threading.local):
    group: Group | None = None


this_thread = _Thread()


@final
class Group:
    """What `group` gives. With `wait=False`, `request` stands for its calls after the block."""

    def __init__(self, wait: bool, timeout: float | None) -> None:
        self.request: Request | None = None
        self._wait, self._timeout = wait, timeout
        self._loan = Loan()
        self._streams = contextlib.ExitStack()  # that must wait for the work

    def __enter__(self) -> Group:
        if this_thread.group is None:
            this_thread.group = self
        return this_thread.group

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if this_thread.group is not self:
            return
        this_thread.group = None
        operations = self._loan.operations
        try:
            if error is None:
                self.request = post(self._loan, self._streams, self._wait, self._timeout)
        except BaseException as failure:
            error = failure
            raise
        finally:
            for operation in operations if error else ():
                operation[0]._abort_for(error)
            self._loan = Loan()


def group(*, wait: bool = True, timeout: float | None = None) -> Group:
    """In a `with` block, collects this thread's calls on any communicators, and starts them at its
    end. Their sends and receives advance together, and they may be of several ranks. An inner group
    is part of the outer one."""
    return Group(wait, timeout)
