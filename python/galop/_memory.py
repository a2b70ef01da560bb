"""Memory resources."""

from __future__ import annotations

import os
from typing import NamedTuple, final

from galop import _core
from galop._device import Device, Stream, default_stream
from galop._error import Code, Error


class MemoryStats(NamedTuple):
    """A figure that a resource does not keep is 0."""

    live_bytes: int
    peak_live_bytes: int
    reserved_bytes: int
    peak_reserved_bytes: int
    allocations: int
    upstream_allocations: int
    available_bytes: int
    capacity_bytes: int


@final
class Resource(_core.Object):
    """Hands out memory in stream order. Made by itself, it goes to the system on every call."""

    __slots__ = ()

    def __new__(cls, device: object = "cpu") -> Resource:
        return _core.resource_plain(Device(device))

    @staticmethod
    def driver_pool(
        device: object = "cuda",
        *,
        initial_bytes: int = 0,
        release_threshold: int | None = None,
        max_bytes: int | None = None,
    ) -> Resource:
        """A pool of the CUDA driver's own. By default it keeps all that it has cached."""
        threshold = 0 if release_threshold is None else release_threshold or 1
        return _core.resource_driver_pool(Device(device), initial_bytes, threshold, max_bytes or 0)

    def pool(self, *, max_bytes: int | None = None, slack_percent: int | None = None) -> Resource:
        """A caching pool over this resource."""
        return _core.resource_pool(self, max_bytes or 0, slack_percent or 0)

    def with_statistics(self) -> Resource:
        """This resource, with exact counts of allocations and of live and peak bytes."""
        return _core.resource_statistics(self)

    def with_limit(self, max_bytes: int) -> Resource:
        """The same, refusing to let the live bytes pass `max_bytes`."""
        return _core.resource_limit(self, max_bytes)

    def with_log(self, path: str | os.PathLike[str]) -> Resource:
        """This resource, writing a log for `galop bench alloc --replay`. Trimming flushes it."""
        return _core.resource_log(self, os.fsencode(path))

    @property
    def device(self) -> Device:
        return _core.resource_device(self)

    def stats(self) -> MemoryStats:
        return MemoryStats(*_core.resource_stats(self))

    def trim(self, keep_bytes: int = 0) -> None:
        """Gives cached memory back until at most `keep_bytes` are reserved, or none can go."""
        _core.resource_trim(self, keep_bytes)

    def reset_peaks(self) -> None:
        """Starts both peaks again from the present figures."""
        _core.resource_reset_peaks(self)

    def sleep(self, keep: bool = True) -> None:
        """Waits for the device, and gives back a pool's physical memory. Its addresses stay, so its
        tensors and graphs are good again after `wake`. Without `keep`, their contents are lost."""
        _core.resource_sleep(self, keep)

    def wake(self) -> None:
        """If there is too little memory, raises an Error and stays asleep, with the contents."""
        _core.resource_wake(self)


def default_resource(device: object = "cpu") -> Resource:
    """What tensors and thread workers' pools use when they name no resource."""
    return _core.resource_default(Device(device))


def set_default_resource(device: object, resource: Resource | None) -> None:
    """None restores the plain resource."""
    _core.resource_set_default(Device(device), resource)


def place(
    device: object, resource: Resource | None, stream: Stream | None
) -> tuple[Resource, Stream | None]:
    """Fills in where a new tensor goes, from whichever of the three are given."""
    device = None if device is None else Device(device)
    if resource is None:
        resource = default_resource(device or (stream.device if stream else "cpu"))
    elif device and device != resource.device:
        raise Error(f"the resource is of {resource.device}, not {device}", Code.ARGUMENT)
    return resource, stream or default_stream(resource.device)
