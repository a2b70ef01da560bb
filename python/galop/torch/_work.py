"""What asynchronous calls return."""

from __future__ import annotations

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent import futures
from datetime import timedelta
from itertools import islice
from typing import Any

import torch
import torch.distributed
from torch import Tensor

from galop import Code, Error, Request
from galop.torch._channel import Channel
from galop.torch._failures import BackendError
from galop.torch._operation import Batch

_POLL_SECONDS = 0.001

# A future's callbacks may wait for other work, as DDP's hooks do, so each needs a free thread.
_callbacks = futures.ThreadPoolExecutor(1024, "galop-future")


class Work(torch.distributed.Work):  # type: ignore[misc]
    """Work that is done. Subclasses replace the methods that begin with an underscore."""

    kind = "collective"  # or "send" or "recv"
    source: int | None = None  # of a receive

    def __init__(self, results: Sequence[Tensor] = ()) -> None:
        super().__init__()
        self._results = list(results)
        self.outstanding: Outstanding | None = None

    def _test(self) -> bool:
        """Whether it has ended, well or not."""
        return True

    def _wait(self) -> None:
        """Makes the results safe to use, for this thread and its current stream."""

    def _failure(self, reports: bool) -> Error | None:
        """Comes after either of those. `reports` says that the program gets to see it."""
        return None

    def _when_ended(self, function: Callable[[], object]) -> None:
        """Calls it on a thread that may wait, once `_wait` would hardly block."""
        function()

    def is_completed(self) -> bool:
        return self._test()

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Error | None:
        return self._failure(reports=True) if self._test() else None

    def result(self) -> list[Tensor]:
        return self._results

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout:
            deadline = time.monotonic() + timeout.total_seconds()
            while not self._test():
                if time.monotonic() > deadline:
                    message = f"the work is not done after {timeout.total_seconds():g} s"
                    raise BackendError(f"Galop: timeout in wait: {message}", Code.TIMEOUT)
                time.sleep(_POLL_SECONDS)
        self._wait()
        if self.outstanding:
            self.outstanding.remove(self)
        if error := self._failure(reports=True):
            raise error
        return True

    def synchronize(self) -> None:
        self.wait()

    def block_current_stream(self) -> None:
        self.wait()

    def get_future(self) -> Any:
        ended = _future_for(self._results)
        # Only a callback's exception fails a future in the eyes of C++, such as DDP's reducer.
        future = ended.then(lambda _: self.wait() and self._results)
        self._when_ended(lambda: ended.set_result(None))
        return future


def _future_for(tensors: Sequence[Tensor]) -> Any:
    return torch.futures.Future(devices=list({x.device for x in tensors if x.is_cuda}))


class Outstanding:
    """A group's work that nobody has waited for. Holding it keeps its tensors alive."""

    def __init__(self) -> None:
        self._works: OrderedDict[Work, None] = OrderedDict()
        self._lock = threading.RLock()

    def add(self, work: Work) -> None:
        work.outstanding = self
        with self._lock:
            self._works[work] = None

    def prune(self) -> None:
        """Looks at the two oldest but the newest, so that dropped work does not pile up."""
        with self._lock:
            oldest = list(islice(self._works, max(0, min(2, len(self._works) - 1))))
            for each in oldest:
                self._works.move_to_end(each)
        for each in oldest:
            if each._test() and not each._failure(reports=False):
                self.remove(each)

    def remove(self, work: Work) -> None:
        with self._lock:
            self._works.pop(work, None)

    def take(self, *kinds: str) -> list[Work]:
        with self._lock:
            works = [work for work in self._works if work.kind in kinds]
            for work in works:
                del self._works[work]
        return works


Posted = tuple[Channel, list[Request]]


class HostWork(Work):
    """Requests, which the host waits for. They are a future while their channel is being made."""

    def __init__(
        self, results: Sequence[Tensor], batch: Batch, posted: Posted | futures.Future[Posted]
    ) -> None:
        super().__init__(results)
        self._batch: Batch | None = batch  # until it has ended
        self._posted, self._lock = posted, threading.Lock()
        self._error: Error | None = None

    def _test(self) -> bool:
        if isinstance(self._posted, futures.Future):
            if not self._posted.done():
                return False
            self._await_posting()
        if isinstance(self._posted, tuple) and not all(x.done() for x in self._posted[1]):
            return False
        self._wait()
        return True

    def _await_posting(self) -> None:
        if isinstance(posted := self._posted, futures.Future):
            try:
                self._posted = posted.result()
            except Error as error:
                self._error = error

    def _wait(self) -> None:
        self._await_posting()
        if not isinstance(self._posted, tuple):
            return
        channel, requests = self._posted
        for request in requests:
            self._error = request.exception() or self._error
            self.source = request.source if self.source is None else self.source
        with self._lock:
            batch, self._batch = self._batch, None
            self._posted = channel, []  # or the communicator could not be closed
            if batch and not self._error and batch.finish() and self._results[0].is_cuda:
                torch.cuda.current_stream(self._results[0].device).synchronize()

    def _failure(self, reports: bool) -> Error | None:
        if self._error and reports and isinstance(self._posted, tuple):
            return self._posted[0].report(self._error)
        return self._error

    def _when_ended(self, function: Callable[[], object]) -> None:
        posted = self._posted
        if self._test():
            function()
        elif isinstance(posted, tuple):
            posted[1][-1].add_done_callback(lambda _: _callbacks.submit(function))
        else:
            _callbacks.submit(function)

    def source_rank(self) -> int:
        if self.kind != "recv" or self.source is None:
            raise RuntimeError("only a receive has a source, once it is done")
        return self.source

    _source_rank = source_rank


class StreamWork(Work):
    """Work queued on a stream of the group's, which other streams wait for."""

    def __init__(
        self, results: Sequence[Tensor], used: object, channel: Channel, stream: torch.cuda.Stream
    ) -> None:
        """`used` holds tensors whose memory the caller's stream must not reuse yet."""
        super().__init__(results)
        self._used, self._channel, self._stream = used, channel, stream
        self._event = stream.record_event()
        self._is_captured = torch.cuda.is_current_stream_capturing()

    def _is_in_finished_graph(self) -> bool:
        return self._is_captured and not torch.cuda.is_current_stream_capturing()

    def _test(self) -> bool:
        return self._is_in_finished_graph() or bool(self._event.query())

    def _wait(self) -> None:
        if not self._is_in_finished_graph():
            torch.cuda.current_stream(self._stream.device).wait_event(self._event)
        self._used = None

    def _failure(self, reports: bool) -> Error | None:
        error = self._channel.failure()
        return self._channel.report(error) if error and reports else error

    def get_future(self) -> Any:
        """Complete at once, as NCCL's is: whoever uses its value waits in a stream."""
        if self._failure(reports=False):
            return super().get_future()
        future = _future_for(self._results)
        with torch.cuda.stream(self._stream):
            future.set_result(self._results)
        return future


class JoinedWork(Work):
    """Several, as one."""

    def __init__(self, works: Sequence[Work]) -> None:
        super().__init__([tensor for work in works for tensor in work.result()])
        self._works = works

    def _test(self) -> bool:
        return all(work._test() for work in self._works)

    def _wait(self) -> None:
        for work in self._works:
            work.wait()

    def _failure(self, reports: bool) -> Error | None:
        return next(filter(None, (work._failure(reports) for work in self._works)), None)

    def _when_ended(self, function: Callable[[], object], first: int = 0) -> None:
        if first == len(self._works):
            function()
        else:
            self._works[first]._when_ended(lambda: self._when_ended(function, first + 1))
