"""Requests from Python to process workers and their replies, beside vLLM's MessageQueue.

The queues are laid out as in vLLM's executor: one that broadcasts requests, and one from each
worker for its replies. Both sides run `answer` on every worker, and collect every reply.
"""

import json
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import peers
from rows import Row, make_row

WORKERS = [1, 4, 8]
SAMPLES, TRIPS = 15, 1000
SLOT_BYTES = 1 << 16  # of a queue; its default of 24 MiB would not fit a container's /dev/shm

# Each takes about 1 KiB as a pickle. The second is what a scheduler sends for one step.
REQUESTS = {
    "bytes": bytes(range(256)) * 4,
    "dict": {
        "ids": [f"request-{number:08x}" for number in range(16)],
        "tokens": list(range(40_000, 40_016)),
        "positions": list(range(300, 316)),
        "temperatures": [0.7] * 16,
        "blocks": [list(range(1000 + 8 * row, 1008 + 8 * row)) for row in range(16)],
    },
}


def answer(request: Any) -> object:
    return request[-16:] if isinstance(request, bytes) else request["tokens"]


def benchmark(build: Path) -> Iterator[Row]:
    path = os.pathsep.join(map(str, [build.resolve() / "python", peers.install_vllm()]))
    environment = os.environ | {"PYTHONPATH": path, "VLLM_LOGGING_STREAM": "ext://sys.stderr"}
    output = subprocess.check_output([sys.executable, __file__], env=environment, timeout=600)
    yield from map(json.loads, output.splitlines())


def serve(queue_class: Any, rank: int, controller: Connection) -> None:
    requests, replies = (
        queue_class.create_from_handle(controller.recv(), rank),
        queue_class(1, 1, max_chunk_bytes=SLOT_BYTES),
    )
    controller.send(replies.export_handle())
    requests.wait_until_ready()
    replies.wait_until_ready()
    while controller.recv():  # blocks between samples, where a reader would spin beside Galop's
        while (request := requests.dequeue(indefinite=True)) is not None:
            replies.enqueue(answer(request))


class Executor:
    """vLLM's side."""

    def __init__(self, workers: int) -> None:
        from vllm.distributed.device_communicators.shm_broadcast import MessageQueue

        context = multiprocessing.get_context("fork")
        self.pipes, self.processes = [], []
        for rank in range(workers):
            ours, theirs = context.Pipe()
            process = context.Process(target=serve, args=(MessageQueue, rank, theirs), daemon=True)
            process.start()
            self.pipes.append(ours)
            self.processes.append(process)
        self.requests = MessageQueue(workers, workers, max_chunk_bytes=SLOT_BYTES)
        self.tell(self.requests.export_handle())
        self.replies = [MessageQueue.create_from_handle(pipe.recv(), 0) for pipe in self.pipes]
        for queue in [self.requests, *self.replies]:
            queue.wait_until_ready()

    def tell(self, message: object) -> None:
        for pipe in self.pipes:
            pipe.send(message)

    def round_trip(self, request: object) -> list[object]:
        self.requests.enqueue(request)
        return [queue.dequeue() for queue in self.replies]

    def close(self) -> None:
        self.tell(False)
        for process in self.processes:
            process.join()


def microseconds(round_trip: Callable[[object], object], request: object, workers: int) -> float:
    for _ in range(TRIPS // 10):  # the workers have been asleep
        round_trip(request)
    start = time.perf_counter()
    replies = [round_trip(request) for _ in range(TRIPS)]
    seconds = time.perf_counter() - start
    assert replies == [[answer(request)] * workers] * TRIPS
    return seconds / TRIPS * 1e6


def compare(workers: int) -> Iterator[Row]:
    import galop

    executor = Executor(workers)
    with galop.Session(workers, mode="process") as session:
        function = session.put(answer)
        for kind, request in REQUESTS.items():
            ours, theirs = [], []
            for _ in range(SAMPLES):
                ours.append(microseconds(lambda x: function(x).get_all(), request, workers))
                executor.tell(True)
                theirs.append(microseconds(executor.round_trip, request, workers))
                executor.requests.enqueue(None)
            case = f"1 KiB {kind}, {workers} worker{'s' * (workers > 1)}"
            peer = f"vLLM {peers.VLLM_VERSION}"
            yield make_row("dispatch_python", case, "us", ours, peer, theirs, workers + 1)
    executor.close()


if __name__ == "__main__":
    for count in WORKERS:
        for row in compare(count):
            print(json.dumps(row), flush=True)
