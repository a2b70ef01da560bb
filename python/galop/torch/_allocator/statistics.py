"""torch.cuda.memory_stats, with all that reads it, and the memory fraction."""

from typing import Any

import torch

from galop.torch._allocator.server import replace, server_of, servers

_FIGURES = ("current", "peak", "allocated", "freed")
_SIZES = ("all", "small_pool", "large_pool")
_NONE = dict.fromkeys(_FIGURES, 0)


def _undivided(tally: dict[str, int]) -> dict[str, dict[str, int]]:
    return {"all": tally, "small_pool": _NONE, "large_pool": tally}


def _stats(gpu: int) -> dict[str, Any]:
    """A figure that has no meaning for Galop's pools is 0."""
    if gpu not in servers:
        return {}
    words, resource = iter(servers[gpu].counts()), servers[gpu].resource.stats()
    blocks, sizes, requested = (
        {size: {figure: next(words) for figure in _FIGURES} for size in _SIZES} for _ in range(3)
    )
    reserved = _NONE | {
        "current": resource.reserved_bytes,
        "peak": resource.peak_reserved_bytes,
        "allocated": resource.reserved_bytes,
    }
    return {
        **dict.fromkeys(("allocation", "active"), blocks),
        **dict.fromkeys(("allocated_bytes", "active_bytes"), sizes),
        **dict.fromkeys(("segment", "inactive_split", "inactive_split_bytes"), _undivided(_NONE)),
        **dict.fromkeys(("oversize_allocations", "oversize_segments"), _NONE),
        **dict.fromkeys(("num_alloc_retries", "num_sync_all_streams", "num_device_free"), 0),
        "requested_bytes": requested,
        "reserved_bytes": _undivided(reserved),
        "num_ooms": next(words),
        "num_device_alloc": resource.upstream_allocations,
        "max_split_size": -1,
    }


def _reset_peaks(gpu: int) -> None:
    if gpu in servers:
        servers[gpu].reset_counts(peaks=True)
        servers[gpu].resource.reset_peaks()


def _reset_totals(gpu: int) -> None:
    if gpu in servers:
        servers[gpu].reset_counts(peaks=False)


def _set_fraction(fraction: float, gpu: int) -> None:
    server = server_of(gpu)
    server.memory_fraction = fraction
    server.set_limit(int(fraction * torch.cuda.get_device_properties(gpu).total_memory))


def install() -> None:
    replace(
        torch._C,
        _cuda_memoryStats=_stats,
        _cuda_resetPeakMemoryStats=_reset_peaks,
        _cuda_resetAccumulatedMemoryStats=_reset_totals,
        _accelerator_getDeviceStats=_stats,
        _accelerator_resetPeakStats=_reset_peaks,
        _accelerator_resetAccumulatedStats=_reset_totals,
        _cuda_setMemoryFraction=_set_fraction,
        _cuda_getMemoryFraction=lambda gpu: server_of(gpu).memory_fraction,
    )
