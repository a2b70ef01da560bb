"""What a function can know about the worker that runs it."""

from typing import NamedTuple

from galop import _core
from galop._comm import Communicator
from galop._device import Device, Stream
from galop._memory import Resource


class Worker(NamedTuple):
    """For use on the worker's own thread only."""

    id: int
    workers: int
    group_id: int
    groups: int
    device: Device
    stream: Stream
    resource: Resource
    world: Communicator
    group: Communicator


def progress() -> None:
    """Restarts the deadline of the call that is running. Off a worker it does nothing."""
    _core.worker_progress()


def current_worker() -> Worker | None:
    """None on a thread that is no worker."""
    fields = _core.worker_current()
    return None if fields is None else Worker(*fields)
