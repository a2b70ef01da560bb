"""A group's work on CUDA tensors.

PyTorch does not say which GPU a rank will use, so channels are made at first use: one for
collectives, and one for each pair that sends, since the other ranks may never call.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

import galop
from galop import Stream
from galop.torch._channel import Channel
from galop.torch._operation import Batch, Operation, transfer
from galop.torch._work import HostWork, Posted, StreamWork, Work

Connect = Callable[[torch.device, Sequence[int] | None], Channel]


def _current_stream(device: torch.device) -> Stream:
    return Stream.borrow(torch._C._cuda_getCurrentRawStream(device.index), device)


def _require_no_capture(what: str) -> None:
    if torch.cuda.is_current_stream_capturing():
        raise RuntimeError(f"{what} cannot be captured in a graph; run the code once before")


class _Pair:
    """It connects on a thread, or ranks that each send to the next would wait in a circle."""

    def __init__(self, device: torch.device, connect: Callable[[], Channel]) -> None:
        self._device, self._thread = device, ThreadPoolExecutor(1, "galop-connect")
        self.connected = self._thread.submit(connect)
        self._latest: Future[Any] = self.connected
        self.stream = torch.cuda.Stream(device, priority=-1)

    def ready(self) -> Channel:
        self._latest.result()
        self._thread.shutdown(wait=False)
        return self.connected.result()

    def post(self, batch: Batch, timeout: float | None) -> Posted | Future[Posted]:
        def start(channel: Channel, stream: Stream) -> Posted:
            return channel, channel.start(batch, timeout=timeout, stream=stream)

        if self._latest.done():
            return start(self.ready(), _current_stream(self._device))
        self.stream.wait_stream(torch.cuda.current_stream(self._device))
        own = Stream.borrow(self.stream.cuda_stream, self._device)
        self._latest = self._thread.submit(lambda: start(self.connected.result(), own))
        return self._latest


class _CapturedTransfer(Work):
    """A send or receive in a capture. The first wait queues all such at once, since in a graph only
    those of one group advance together."""

    def __init__(self, gpu: Gpu, results: Sequence[Tensor]) -> None:
        super().__init__(results)
        self._gpu = gpu

    def _wait(self) -> None:
        self._gpu.queue_captured_transfers()


class Gpu:
    def __init__(self, device: torch.device, rank: int, connect: Connect) -> None:
        self.device, self._rank, self._connect = device, rank, connect
        self._stream = torch.cuda.Stream(device, priority=-1)  # for asynchronous collectives
        self._all: Channel | None = None
        self._pairs: dict[int, _Pair] = {}
        self._captured: list[tuple[_Pair, Batch]] = []

    def channels(self) -> list[Channel]:
        pairs = [pair.connected for pair in self._pairs.values()]
        ready = [pair.result() for pair in pairs if pair.done() and not pair.exception()]
        return [self._all, *ready] if self._all else ready

    def connected(self) -> Channel:
        """Collective, the first time."""
        if not self._all:
            _require_no_capture("a group's first collective")
            self._all = self._connect(self.device, None)
        return self._all

    def sync(self) -> None:
        """Waits for the queued collectives."""
        if self._all:
            self._all.sync()

    def run(self, operations: Sequence[Operation], timeout: float | None) -> None:
        """Queues collectives on the current stream."""
        batch = Batch(operations, self.device)
        self.connected().start(batch, timeout=timeout, stream=_current_stream(self.device))
        batch.finish()

    def post(
        self, operations: Sequence[Operation], results: Sequence[Tensor], timeout: float | None
    ) -> Work:
        """Queues collectives beside the current stream, after what that has now."""
        self._stream.wait_stream(torch.cuda.current_stream(self.device))
        with torch.cuda.stream(self._stream):
            self.run(operations, timeout)
            return StreamWork(results, operations, self.connected(), self._stream)

    def transfer(
        self, kind: str, tensor: Tensor, peer: int, tag: int, timeout: float | None
    ) -> Work:
        members = sorted({self._rank, peer})
        is_captured = torch.cuda.is_current_stream_capturing()
        operation = transfer(kind, tensor, members.index(peer), tag, is_posted=not is_captured)
        batch = Batch([operation], self.device)
        if peer not in self._pairs:
            _require_no_capture("the first transfer between two ranks")
            self._pairs[peer] = _Pair(self.device, lambda: self._connect(self.device, members))
        if is_captured:
            self._captured.append((self._pairs[peer], batch))
            return _CapturedTransfer(self, [tensor])
        return HostWork([tensor], batch, self._pairs[peer].post(batch, timeout))

    def queue_captured_transfers(self) -> None:
        captured, self._captured = self._captured, []
        if not captured:
            return
        current, pairs = torch.cuda.current_stream(self.device), {pair for pair, _ in captured}
        for pair in pairs:
            pair.stream.wait_stream(current)
        with galop.group():
            for pair, batch in captured:
                pair.ready().start(
                    batch, stream=Stream.borrow(pair.stream.cuda_stream, self.device)
                )
        for pair in pairs:
            current.wait_stream(pair.stream)
        for _, batch in captured:
            batch.finish()
