"""The "galop" back end of torch.distributed: its calls, in terms of a communicator's."""

import functools
import math
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor
from torch._C import _distributed_c10d as c10d
from torch.utils.dlpack import to_dlpack

from galop import Code, Error
from galop.torch._group import CPU, Group, is_profiling
from galop.torch._like_cpp import hide_from_dynamo, keep_work_of_join
from galop.torch._operation import Operation, is_ready
from galop.torch._work import Work

_KINDS = c10d.ReduceOp.RedOpType
# By a ReduceOp's hash, which is the number of its kind, and the quickest way to that.
_REDUCTIONS: dict[int, Any] = {
    int(_KINDS.SUM): "sum",
    int(_KINDS.AVG): "avg",
    int(_KINDS.PRODUCT): "prod",
    int(_KINDS.MIN): "min",
    int(_KINDS.MAX): "max",
    int(_KINDS.BAND): "and",
    int(_KINDS.BOR): "or",
    int(_KINDS.BXOR): "xor",
}
_OPTION_FIELDS = {"op": "reduceOp", "root": "rootRank", "timeout": "timeout"}
_MONITOR_TAG = 2**31 - 1
_DONE = Work()

Method = Callable[..., Work]


def _with_options(kind: Any, *names: str) -> Callable[[Method], Method]:
    """For a method that ends in options of that kind. As with PyTorch's own, a caller may leave
    them out, or give the named fields and a timeout in their place."""

    def decorate(method: Method) -> Method:
        count = method.__code__.co_argcount - 1

        @functools.wraps(method)
        def call(*arguments: Any, **keywords: Any) -> Work:
            if isinstance(arguments[-1], kind):
                return method(*arguments)
            options = keywords.pop("opts", None) or kind()
            keywords.update(zip([*names, "timeout"], arguments[count:], strict=False))
            for name, value in keywords.items():
                if value is not None:
                    setattr(options, _OPTION_FIELDS[name], value)
            return method(*arguments[:count], options)

        return call

    return decorate


def _only(tensors: Any) -> Tensor:
    """PyTorch wraps each argument in a list, from when a rank could have several GPUs."""
    if isinstance(tensors, Tensor):
        return tensors
    if len(tensors) != 1:
        raise NotImplementedError(f"the galop back end takes one tensor a rank, not {len(tensors)}")
    return tensors[0]


def _reduction(options: Any) -> dict[str, Any]:
    if name := _REDUCTIONS.get(hash(options.reduceOp)):
        return {"op": name}
    kind, factor = options.reduceOp.__getstate__()
    if kind != _KINDS.PREMUL_SUM:
        raise NotImplementedError(f"the galop back end has no reduction {kind.name}")
    return {"op": "sum", "scale": factor}


def _require(tensor: Tensor, dtype: torch.dtype, count: int) -> None:
    """The communicator checks this too, but a failure there would be the end of the group."""
    if (tensor.dtype, tensor.numel()) != (dtype, count):
        given = f"{tensor.numel()} of {tensor.dtype}"
        raise ValueError(f"the call needs a tensor of {count} elements of {dtype}, not {given}")


class ProcessGroupGalop(Group):
    def _parts(self, tensors: Any) -> Sequence[Tensor]:
        """A tensor for each rank."""
        is_flat = tensors and isinstance(tensors[0], Tensor)
        parts: Sequence[Tensor] = tensors if is_flat else _only(tensors)
        if len(parts) != self._size:
            raise ValueError(f"the list has {len(parts)} tensors for a group of {self._size}")
        return parts

    def _counts(self, parts: Sequence[Tensor], mine: Tensor) -> list[int] | None:
        _require(parts[self._rank], mine.dtype, mine.numel())
        counts = [part.numel() for part in parts]
        return counts if len(set(counts)) > 1 else None

    def _equal_parts(self, tensors: Any, mine: Tensor) -> Sequence[Tensor]:
        parts = self._parts(tensors)
        for part in parts:
            _require(part, mine.dtype, mine.numel())
        return parts

    def _root(self, options: Any) -> int:
        root: int = options.rootRank
        if not 0 <= root < self._size:
            raise ValueError(f"a group of {self._size} has no rank {root}")
        return root

    @_with_options(c10d.AllreduceOptions, "op")
    def allreduce(self, tensors: Any, options: Any) -> Work:
        tensor = _only(tensors)
        op = _REDUCTIONS.get(hash(options.reduceOp))
        if op and not options.asyncOp and tensor.is_cpu and is_ready(tensor) and not is_profiling():
            channel, timeout = self._collectives, self._seconds(options)
            try:  # the general way would take longer than a small sum does
                with channel.lock:
                    channel.comm.allreduce(to_dlpack(tensor), None, op, timeout=timeout)
            except Error as error:
                raise channel.report(error) from None
            return _DONE
        operation = Operation("allreduce", tensor, tensor, _reduction(options))
        return self._run(options, tensor.device, [tensor], operation)

    @_with_options(c10d.AllreduceCoalescedOptions)
    def allreduce_coalesced(self, tensors: list[Tensor], options: Any) -> Work:
        operations = [Operation("allreduce", x, x, _reduction(options)) for x in tensors]
        return self._run(options, tensors[0].device, tensors, *operations)

    @_with_options(c10d.ReduceOptions, "root", "op")
    def reduce(self, tensors: Any, options: Any) -> Work:
        tensor, root = _only(tensors), self._root(options)
        keywords = _reduction(options) | {"root": root}
        operation = Operation("reduce", tensor, tensor if root == self._rank else None, keywords)
        return self._run(options, tensor.device, [tensor], operation)

    @_with_options(c10d.BroadcastOptions, "root")
    def broadcast(self, tensors: Any, options: Any) -> Work:
        tensor, root = _only(tensors), self._root(options)
        send, recv = (tensor, None) if root == self._rank else (None, tensor)
        operation = Operation("broadcast", send, recv, {"root": root})
        return self._run(options, tensor.device, [tensor], operation)

    @_with_options(c10d.AllgatherOptions)
    def allgather(self, outputs: Any, inputs: Any, options: Any) -> Work:
        parts, mine = self._parts(outputs), _only(inputs)
        operation = Operation("allgather", mine, parts, {"counts": self._counts(parts, mine)})
        return self._run(options, mine.device, parts, operation)

    @_with_options(c10d.AllgatherOptions)
    def allgather_coalesced(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], options: Any
    ) -> Work:
        """`outputs` has a list like `inputs` for each rank."""
        operations = [
            Operation("allgather", mine, self._equal_parts(parts, mine), {})
            for mine, *parts in zip(inputs, *outputs, strict=True)
        ]
        results = [tensor for tensors in outputs for tensor in tensors]
        return self._run(options, inputs[0].device, results, *operations)

    @_with_options(c10d.AllgatherOptions)
    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], options: Any
    ) -> Work:
        operations = []
        for whole, mine in zip(outputs, inputs, strict=True):
            _require(whole, mine.dtype, mine.numel() * self._size)
            operations.append(Operation("allgather", mine, whole, {}))
        return self._run(options, inputs[0].device, outputs, *operations)

    @_with_options(c10d.AllgatherOptions)
    def all_gather_single(self, whole: Tensor, mine: Tensor, options: Any) -> Work:
        return self.all_gather_single_coalesced([whole], [mine], options)

    @_with_options(c10d.ReduceScatterOptions, "op")
    def reduce_scatter(self, outputs: Any, inputs: Any, options: Any) -> Work:
        mine, parts = _only(outputs), self._parts(inputs)
        keywords = _reduction(options) | {"counts": self._counts(parts, mine)}
        operation = Operation("reduce_scatter", parts, mine, keywords)
        return self._run(options, mine.device, [mine], operation)

    @_with_options(c10d.ReduceScatterOptions)
    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], options: Any
    ) -> Work:
        operations = []
        for mine, whole in zip(outputs, inputs, strict=True):
            _require(whole, mine.dtype, mine.numel() * self._size)
            operations.append(Operation("reduce_scatter", whole, mine, _reduction(options)))
        return self._run(options, inputs[0].device, outputs, *operations)

    @_with_options(c10d.ReduceScatterOptions)
    def reduce_scatter_single(self, mine: Tensor, whole: Tensor, options: Any) -> Work:
        return self.reduce_scatter_single_coalesced([mine], [whole], options)

    @_with_options(c10d.GatherOptions, "root")
    def gather(self, outputs: Any, inputs: Any, options: Any) -> Work:
        mine, root = _only(inputs), self._root(options)
        parts = self._equal_parts(outputs, mine) if root == self._rank else None
        operation = Operation("gather", mine, parts, {"root": root})
        return self._run(options, mine.device, parts or [], operation)

    @_with_options(c10d.GatherOptions)
    def gather_single(self, whole: Tensor, mine: Tensor, options: Any) -> Work:
        root = self._root(options)
        if root == self._rank:
            _require(whole, mine.dtype, mine.numel() * self._size)
        operation = Operation("gather", mine, whole if root == self._rank else None, {"root": root})
        return self._run(options, mine.device, [whole], operation)

    @_with_options(c10d.ScatterOptions, "root")
    def scatter(self, outputs: Any, inputs: Any, options: Any) -> Work:
        mine, root = _only(outputs), self._root(options)
        parts = self._equal_parts(inputs, mine) if root == self._rank else None
        operation = Operation("scatter", parts, mine, {"root": root})
        return self._run(options, mine.device, [mine], operation)

    @_with_options(c10d.AllToAllOptions)
    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], options: Any) -> Work:
        keywords = {
            "send_counts": [part.numel() for part in self._parts(inputs)],
            "recv_counts": [part.numel() for part in self._parts(outputs)],
        }
        operation = Operation("all_to_all", inputs, outputs, keywords)
        return self._run(options, inputs[0].device, outputs, operation)

    @_with_options(c10d.AllToAllOptions)
    def all_to_all_single(
        self, recv: Tensor, send: Tensor, recv_rows: list[int], send_rows: list[int], options: Any
    ) -> Work:
        _require(recv, send.dtype, recv.numel())
        keywords = {
            "send_counts": self._counts_of_rows(send, send_rows),
            "recv_counts": self._counts_of_rows(recv, recv_rows),
        }
        return self._run(
            options, recv.device, [recv], Operation("all_to_all", send, recv, keywords)
        )

    def _counts_of_rows(self, tensor: Tensor, rows: Sequence[int]) -> list[int]:
        split = rows or [len(tensor) // self._size] * self._size
        if len(split) != self._size or sum(split) != len(tensor) or min(split) < 0:
            how = f"as {list(rows)}" if rows else "equally"
            raise ValueError(f"cannot split {len(tensor)} rows {how} among {self._size} ranks")
        return [count * math.prod(tensor.shape[1:]) for count in split]

    # The names before PyTorch 2.16.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    gather_into_tensor = gather_single
    alltoall_base = all_to_all_single

    def send(self, tensors: list[Tensor], dstRank: int, tag: int) -> Work:  # noqa: N803
        return self._transfer("send", _only(tensors), dstRank, tag)

    def recv(self, tensors: list[Tensor], srcRank: int, tag: int) -> Work:  # noqa: N803
        return self._transfer("recv", _only(tensors), srcRank, tag)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Work:
        return self._transfer("recv", _only(tensors), None, tag)

    @_with_options(c10d.BarrierOptions)
    def barrier(self, options: Any) -> Work:
        """One that blocks also waits for earlier collectives, as Gloo's does, and for the current
        stream, as NCCL's does."""
        if not options.asyncOp:
            self._finish_work("collective")
            if self._gpu:
                torch.cuda.current_stream(self._gpu.device).synchronize()
        return self._run(options, CPU, [], Operation("barrier", None, None, {}))

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        """Rank 0 names the ranks that are late. Programs look for Gloo's words, so it has those."""
        seconds = (self._group_timeout if timeout is None else timeout).total_seconds()
        signal = torch.zeros(1)
        if self._rank:
            try:
                self.send([signal], 0, _MONITOR_TAG).wait()
                self.recv([signal], 0, _MONITOR_TAG).wait()
            except Error as error:
                what = f"Rank {self._rank} successfully reached monitoredBarrier, but received"
                what += f" errors while waiting for send/recv from rank 0: {error}"
                raise self._transfers.report(Error(what, error.code)) from None
        elif complaint := self._await_peers(seconds, wait_all_ranks):
            self._transfers.comm.abort(complaint)
            raise self._transfers.report(Error(complaint, Code.TIMEOUT))
        else:
            for work in [self.send([signal], peer, _MONITOR_TAG) for peer in range(1, self._size)]:
                work.wait()

    def _await_peers(self, seconds: float, names_all: bool) -> str | None:
        """Says what went wrong, if anything did."""
        if seconds <= 0 and self._size > 1:
            return "Rank 0 timed out in monitoredBarrier after 0 ms"
        deadline = time.monotonic() + seconds
        late = {x: self.recv([torch.zeros(1)], x, _MONITOR_TAG) for x in range(1, self._size)}
        while time.monotonic() < deadline and not all(x.is_completed() for x in late.values()):
            time.sleep(0.001)
        ranks = [str(x) for x, work in late.items() if not work.is_completed() or work.exception()]
        if not ranks:
            return None
        who = f"Ranks {', '.join(ranks)}" if names_all else f"Rank {ranks[0]}"
        return f"{who} failed to pass monitoredBarrier in {seconds * 1000:.0f} ms"


hide_from_dynamo(Group)
hide_from_dynamo(Work)
keep_work_of_join()


def create_group(options: Any) -> ProcessGroupGalop:
    ranks = options.global_ranks_in_group or range(options.group_size)
    return ProcessGroupGalop(options.store, options.group_rank, ranks, options.timeout)
