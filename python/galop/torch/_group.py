"""The life of a process group: its communicators, its work, and its end."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import traceback
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed
from torch import Tensor

from galop import Bootstrap, Communicator, Error
from galop.torch._channel import Channel
from galop.torch._failures import Failures
from galop.torch._gpu import Gpu
from galop.torch._operation import Batch, Operation, transfer
from galop.torch._work import HostWork, JoinedWork, Outstanding, Work

CPU = torch.device("cpu")

_open_groups: list[Group] = []
os.register_at_fork(after_in_child=_open_groups.clear)


class Group(torch.distributed.ProcessGroup):  # type: ignore[misc]
    """A process group that is also its own back end for every device, since PyTorch 2.11 lets
    Python define the first but not the second."""

    supports_coalescing = False  # posted transfers advance together without it
    supports_splitting = True
    supports_time_estimate = _supports_time_estimate = False
    supports_shrinking = False
    options = None

    def __init__(self, store: Any, rank: int, ranks: Sequence[int], timeout: timedelta) -> None:
        """Collective. `ranks` are the members, as the default group numbers them."""
        super().__init__(rank, len(ranks))
        self._rank, self._size, self._name, self._description = rank, len(ranks), "", ""
        self._store, self._ranks, self._group_timeout = store, ranks, timeout
        self._new_timeout: float | None = None  # from set_timeout
        self._failures, self._outstanding = Failures(), Outstanding()
        self._gpu: Gpu | None = None
        self._coalesced: list[Work] | None = None
        self._collectives = self._connect(CPU)
        # So that one thread can send while another is in a collective.
        self._transfers = self._connect(CPU, range(self._size))
        _open_groups.append(self)

    def _connect(self, device: torch.device, senders: Sequence[int] | None = None) -> Channel:
        """One for collectives, or for the transfers among those ranks."""
        members = senders or range(self._size)
        ranks = [self._ranks[member] for member in members]
        purpose = f"{members[0]}-{members[-1]}" if senders else "collectives"
        try:
            bootstrap = Bootstrap.from_store(
                self._store,
                members.index(self._rank),
                len(members),
                prefix=f"galop/{device.type}/{purpose}",
                timeout=self._group_timeout.total_seconds(),
            )
            backend = os.environ.get("GALOP_BACKEND") if device.type == "cuda" else None
            comm = Communicator(bootstrap, device, backend or "auto")
        except Error as error:
            raise self._failures.report(error, ranks) from None
        return Channel(comm, ranks, self._failures)

    def _gpu_for(self, device: torch.device) -> Gpu:
        if device.type != "cuda":
            raise NotImplementedError(f"the galop back end does not take {device.type} tensors")
        if not self._gpu:
            self._gpu = Gpu(device, self._rank, self._connect)
        if device != self._gpu.device:
            raise ValueError(f"this rank of the group uses {self._gpu.device}, not {device}")
        return self._gpu

    def _channels(self) -> list[Channel]:
        return [self._collectives, self._transfers, *(self._gpu.channels() if self._gpu else [])]

    def _seconds(self, options: Any) -> float | None:
        """The call's own deadline, if it has one."""
        seconds: float = options.timeout.total_seconds()
        return seconds if seconds > 0 else self._new_timeout

    def _run(
        self, options: Any, device: torch.device, results: Sequence[Tensor], *operations: Operation
    ) -> Work:
        """Runs collectives, or posts them if `options` say so."""
        timeout = self._seconds(options)
        with _profiled(operations[0].name):
            if device == CPU:
                batch, channel = Batch(operations, device), self._collectives
                if requests := channel.start(batch, timeout=timeout, wait=not options.asyncOp):
                    return self._track(HostWork(results, batch, (channel, requests)))
                batch.finish()
            elif options.asyncOp:
                return self._track(self._gpu_for(device).post(operations, results, timeout))
            else:
                self._gpu_for(device).run(operations, timeout)
        return Work(results)

    def _transfer(self, kind: str, tensor: Tensor, peer: int | None, tag: int) -> Work:
        if peer is not None and not 0 <= peer < self._size:
            raise ValueError(f"a group of {self._size} has no rank {peer}")
        if tag < 0:
            raise ValueError(f"a tag cannot be negative, as {tag} is")
        with _profiled(kind):
            if tensor.is_cpu:
                batch = Batch([transfer(kind, tensor, peer, tag, is_posted=True)], CPU)
                requests = self._transfers.start(batch, timeout=self._new_timeout)
                work: Work = HostWork([tensor], batch, (self._transfers, requests))
            elif peer is None:
                raise NotImplementedError("the galop back end takes any source only on CPUs")
            else:
                gpu = self._gpu_for(tensor.device)
                work = gpu.transfer(kind, tensor, peer, tag, self._new_timeout)
        work.kind, work.source = kind, peer
        return self._track(work)

    def _track(self, work: Work) -> Work:
        if self._coalesced is not None:
            self._coalesced.append(work)
        self._outstanding.add(work)
        if not (self._gpu and torch.cuda.is_current_stream_capturing()):  # which bars asking CUDA
            self._outstanding.prune()
        return work

    def _finish_work(self, *kinds: str) -> None:
        """Waits for all work of those kinds that this rank has started."""
        for work in self._outstanding.take(*kinds):
            work.wait()
        if self._gpu:
            self._gpu.sync()

    def start_coalescing(self, device: torch.device) -> None:
        self._coalesced = []

    def end_coalescing(self, device: torch.device) -> Work:
        works, self._coalesced = self._coalesced or [], None
        return JoinedWork(works)

    _start_coalescing, _end_coalescing = start_coalescing, end_coalescing

    def split_group(
        self,
        ranks: Sequence[int],
        timeout: timedelta | None = None,
        opts: object = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: object = None,
    ) -> Group | None:
        if self._rank not in ranks:
            return None
        store = torch.distributed.PrefixStore(f"split/{'/'.join(map(str, ranks))}", self._store)
        members = [self._ranks[rank] for rank in ranks]
        group = type(self)(store, ranks.index(self._rank), members, timeout or self._group_timeout)
        group._name = group_name or f"{self._name}:split:{list(ranks)}"
        group._description = group_desc or f"{self._description}:split"
        return group

    def set_timeout(self, timeout: timedelta) -> None:
        self._group_timeout, self._new_timeout = timeout, timeout.total_seconds()

    _set_default_timeout = set_timeout

    def abort(self) -> None:
        """Fails the work of every rank, and leaves."""
        if self in _open_groups:
            self._failures.is_reported = True
            for channel in self._channels():
                channel.comm.abort(f"rank {self._rank} aborted the process group")
            self.shutdown()

    def shutdown(self) -> None:
        """Finishes this rank's work but for receives, and leaves. It raises any failure that the
        program has not had yet."""
        if self not in _open_groups:
            return
        _open_groups.remove(self)
        try:
            if not self._failures.is_reported:
                self._finish_work("collective", "send")
        finally:
            self._outstanding.take("collective", "send", "recv")
            for channel in self._channels():
                channel.close()

    # The rest is what PyTorch asks of a group or a back end.

    def get_backend(self, device: torch.device) -> Group:
        return self

    _get_backend = get_backend

    @property
    def _device_types(self) -> list[torch.device]:
        """None while PyTorch makes the group, or it would attach a recorder that needs a back end
        in C++."""
        if self not in torch.distributed.distributed_c10d._world.pg_map:
            return []
        return [CPU, torch.device("cuda")] if torch.cuda.is_available() else [CPU]

    def get_group_store(self) -> Any:
        return self._store

    def eager_connect_single_device(self, device: torch.device) -> None:
        """`bound_device_id` stays unset, or PyTorch would give this group to new ones as a back
        end in C++ to split from."""
        if device.type != "cpu":
            self._gpu_for(device).connected()

    def _set_sequence_number_for_group(self) -> None:
        """Galop numbers its own calls."""

    def getBackendName(self) -> str:  # noqa: N802
        return "galop"

    def getGroupName(self) -> str:  # noqa: N802
        return self._name

    def setGroupName(self, name: str) -> None:  # noqa: N802
        self._name = name

    def getGroupDesc(self) -> str:  # noqa: N802
        return self._description

    def setGroupDesc(self, description: str) -> None:  # noqa: N802
        self._description = description


def is_profiling() -> bool:
    return bool(torch.autograd.profiler._is_profiler_enabled)


def _profiled(name: str) -> Any:
    if is_profiling():
        return torch.profiler.record_function(f"galop:{name}")
    return contextlib.nullcontext()


@atexit.register
def _leave_open_groups() -> None:
    """A program that ends without destroying its groups still finishes their work, or fails."""
    has_crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    try:
        for group in _open_groups[::-1]:
            group._failures.is_reported |= has_crashed
            group.shutdown()
    except Error:
        traceback.print_exc()
        sys.stdout.flush()
        os._exit(1)  # an exit handler has no other way to set the status
