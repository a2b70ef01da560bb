"""Communicators: every rank runs the same program, and calls collectives itself."""

from __future__ import annotations

import contextlib
import datetime
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, final

from galop import _core
from galop._device import Device, Stream
from galop._error import Code, Error, choose
from galop._rendezvous import Rendezvous
from galop._request import Loan, Request, dense, post, this_thread
from galop._tensor import Array, announce_write, capsule_of, current_stream, lent

Reduction = Literal["sum", "prod", "min", "max", "avg", "and", "or", "xor"]
Counts = Sequence[int] | None
_REDUCTIONS = {"sum": 0, "prod": 1, "min": 2, "max": 3, "avg": 4, "and": 5, "or": 6, "xor": 7}
_ANY_SOURCE = -1
_RAW = (type(datetime.datetime_CAPI), type(None))  # a capsule, and no array
_NOT_TRACEABLE = (
    "a galop.Communicator cannot be part of a graph; "
    'use torch.distributed, after init_process_group("galop")'
)


class _Kind:
    """As galop_op_kind_t."""

    BARRIER, ALLREDUCE, REDUCE, REDUCE_SCATTER, ALLGATHER, BROADCAST = range(6)
    SCATTER, GATHER, ALL_TO_ALL, SEND, RECV = range(6, 11)


class Choice(NamedTuple):
    """How a communicator would run an operation, and why."""

    backend: str
    algorithm: str
    can_capture: bool
    reason: str


def mpi_address(comm: object) -> int:
    """Where an mpi4py communicator keeps its MPI_Comm, or 0 for None."""
    if comm is None:
        return 0
    mpi = sys.modules.get("mpi4py.MPI")
    if not (mpi and isinstance(comm, mpi.Comm)):
        raise TypeError(f"expected a communicator of mpi4py, got {type(comm).__name__}")
    return int(mpi._addressof(comm))


@final
class Bootstrap(_core.Object):
    """How one rank finds the others. `timeout` bounds every wait for them, in seconds."""

    __slots__ = ()

    def __new__(
        cls,
        rank: int,
        size: int,
        all_gather: Callable[[bytes], Iterable[bytes]],
        timeout: float | None = None,
    ) -> Bootstrap:
        """Collective, for ranks on any hosts that can already talk. `all_gather` takes this rank's
        bytes and gives every rank's, in order. It is used only here, and has its own deadline."""
        return _core.bootstrap_create(rank, size, lambda x: b"".join(all_gather(x)), timeout or 0)

    @staticmethod
    def threads(size: int, timeout: float | None = None) -> list[Bootstrap]:
        """One for each of `size` threads."""
        return _core.bootstrap_threads(size, timeout or 0)

    @staticmethod
    def mpi(comm: object = None, timeout: float | None = None) -> Bootstrap:
        """Collective, for all ranks of the MPI job or of an mpi4py communicator, on any hosts."""
        return _core.bootstrap_mpi(mpi_address(comm), timeout or 0)

    @staticmethod
    def from_store(
        store: Any, rank: int, size: int, *, prefix: str = "galop", timeout: float | None = None
    ) -> Bootstrap:
        """Collective, for ranks on any hosts. `store` is as those of torch.distributed, with `set`,
        `get`, `check` and `compare_set`. A prefix serves one set of ranks at a time."""
        with Rendezvous(store, prefix, rank, size, timeout or _core.default_timeout) as rendezvous:
            return Bootstrap(rank, size, rendezvous.all_gather, timeout)

    @staticmethod
    def token() -> bytes:
        """Names ranks that have yet to meet. Any process of their host may make it."""
        return _core.token_create()

    @staticmethod
    def from_token(token: bytes, rank: int, size: int, timeout: float | None = None) -> Bootstrap:
        """Collective, for the ranks of one host that give that token."""
        return _core.bootstrap_token(token, rank, size, timeout or 0)

    @property
    def rank(self) -> int:
        return _core.bootstrap_describe(self)[0]

    @property
    def size(self) -> int:
        return _core.bootstrap_describe(self)[1]

    @property
    def local_rank(self) -> int:
        """Its place among the ranks of its host, as for choosing a GPU."""
        return _core.bootstrap_describe(self)[2]


def _make_dense(loan: Loan, arrays: Sequence[Any], writes: bool, receives: bool) -> list[Any]:
    """Takes and gives `send`, `recv`, and a norm's residual and weight."""
    send, recv, residual, weight = arrays

    def output(array: Any) -> Any:
        made, is_copy = dense(array, writes)
        if writes:
            announce_write(array)
            if is_copy:
                loan.copies.append((array, made, receives))
        return made

    out = None if recv is None else output(recv)
    first = out if send is recv else dense(send, False)[0]
    if residual is None and weight is None:
        return [first, out, None, None]
    return [first, out, output(residual), dense(weight, False)[0]]


def _lend_scale(scale: Array, stream: Stream | None) -> object:
    return capsule_of(dense(scale, False)[0], current_stream(scale) and stream)


def _posted(request: Request | None) -> Request:
    assert request  # a group has refused `wait=False`
    return request


@final
class Communicator(_core.Object):
    """All ranks call the same collectives in the same order, each from one thread at a time.

    Where an array has a part for each rank, the parts lie along its first axis, and are equal
    unless `counts` gives the elements of each. A strided array goes through a dense copy. A call on
    GPU arrays is queued on `stream`, or else on their library's current one. DLPack capsules may
    stand for all of a call's arrays; nothing then orders streams. Any failure aborts every rank.

    With `wait=False`, a call gives a Request. `timeout` is its own deadline in seconds, in place of
    the communicator's, and `math.inf` sets none.
    """

    __slots__ = ()

    def __new__(
        cls, bootstrap: Bootstrap, device: object = "cpu", backend: str = "auto"
    ) -> Communicator:
        """Collective. `device` is this rank's GPU, if any; CPU arrays always work."""
        return _core.comm_create(bootstrap, Device(device), backend)

    @staticmethod
    def all(
        devices: Iterable[object], backend: str = "auto", timeout: float | None = None
    ) -> list[Communicator]:
        """A rank on each device, all in this process. One thread can drive them, by posting."""
        return _core.comm_create_all([Device(device) for device in devices], backend, timeout or 0)

    def __enter__(self) -> Communicator:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is not None:
            self._abort_for(error)
        self.close()

    def __del__(self) -> None:
        self._release()  # while its last stream is still held

    def close(self) -> None:
        """Leaves, once its requests are dropped too, and cancels what is still posted. It is local:
        a rank that still waits for this one gets an error."""
        self._release()

    @property
    def rank(self) -> int:
        return _core.comm_describe(self)[0]

    @property
    def size(self) -> int:
        return _core.comm_describe(self)[1]

    @property
    def backend(self) -> str:
        return _core.comm_describe(self)[2]

    @property
    def device(self) -> Device:
        return Device(self._owner)

    def explain(self, operation: str, dtype: str, count: int, op: Reduction = "sum") -> Choice:
        """For an operation such as "allreduce" on its device, with parts of `count` elements."""
        reduction = choose("reduction", op, _REDUCTIONS)
        return Choice(*_core.comm_explain(self, operation, dtype, count, reduction))

    def split(self, color: int | None, key: int = 0) -> Communicator | None:
        """Collective. Ranks of one colour form a communicator, ordered by key. None joins none."""
        return _core.comm_split(self, -1 if color is None else color, key)

    def subset(self, ranks: Iterable[int]) -> Communicator:
        """A communicator of those ranks, in that order. Only they call it, with the same list. It
        works after a failure too, except in a session."""
        return _core.comm_subset(self, list(ranks))

    def lost(self) -> list[int]:
        """The ranks that are known to have died or closed the communicator."""
        return [rank for rank in range(self.size) if _core.comm_rank_is_lost(self, rank)]

    def shrink(self) -> Communicator:
        """The subset of the ranks that are not lost, all of which call it."""
        return self.subset(sorted(set(range(self.size)) - set(self.lost())))

    def check(self) -> None:
        """Raises the communicator's failure, if it has one. Any thread may call it."""
        _core.comm_status(self)

    def abort(self, reason: str) -> None:
        """Makes every rank's waits fail as cancelled. Any thread may call it."""
        _core.comm_abort(self, reason.replace("\0", " ").encode(errors="backslashreplace"))

    def sync(self) -> None:
        """Waits for this rank's queued GPU collectives, and reports any failure."""
        _core.comm_sync(self)

    def barrier(self, *, wait: bool = True, timeout: float | None = None) -> Request | None:
        return self._run(_Kind.BARRIER, None, None, wait, timeout, None)

    def allreduce(
        self,
        send: Array,
        recv: Array | None = None,
        op: Reduction = "sum",
        *,
        scale: float | Array | None = None,
        wait: bool = True,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> Request | None:
        """In place, unless `recv` is given. `scale`, a number or an array of one element,
        multiplies this rank's input first."""
        recv = send if recv is None else recv
        return self._run(_Kind.ALLREDUCE, send, recv, wait, timeout, stream, op, scale=scale)

    def allreduce_rms_norm(
        self,
        send: Array,
        residual: Array,
        weight: Array,
        epsilon: float,
        out: Array | None = None,
        *,
        wait: bool = True,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> Request | None:
        """Adds the sum of all ranks' `send` to `residual`, and gives the RMSNorm of its rows in
        `out`, or else in `send`."""
        out, norm = send if out is None else out, (residual, weight, epsilon)
        return self._run(_Kind.ALLREDUCE, send, out, wait, timeout, stream, norm=norm)

    def reduce(
        self,
        send: Array,
        recv: Array | None,
        op: Reduction = "sum",
        root: int = 0,
        *,
        scale: float | Array | None = None,
        wait: bool = True,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> Request | None:
        """Only the root's `recv` is used."""
        recv = recv if self.rank == root else None
        return self._run(_Kind.REDUCE, send, recv, wait, timeout, stream, op, root, scale=scale)

    def reduce_scatter(
        self,
        send: Array,
        recv: Array,
        op: Reduction = "sum",
        counts: Counts = None,
        *,
        scale: float | Array | None = None,
        wait: bool = True,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> Request | None:
        return self._run(
            _Kind.REDUCE_SCATTER, send, recv, wait, timeout, stream, op, counts=counts, scale=scale
        )

    def allgather(
        self,
        send: Array,
        recv: Array,
        counts: Counts = None,
        *,
        wait: bool = True,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> Request | None:
        return self._run(_Kind.ALLGATHER, send, recv, wait, timeout, stream, counts=counts)

    def broadcast(
        self,
        array: Array,
        root: int = 0,
        *,
        wait: bool = True,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> Request | None:
        """In place."""
        return self._run(
            _Kind.BROADCAST,
            array,
            array,
            wait,
            timeout,
            stream,
            root=root,
            writes=self.rank != root,
        )

    def scatter(
        self,
        send: Array | None,
        recv: Array,
        root: int = 0,
        counts: Counts = None,
        *,
        wait: bool = True,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> Request | None:
        """Only the root's `send` is used."""
        return self._run(_Kind.SCATTER, send, recv, wait, timeout, stream, root=root, counts=counts)

    def gather(
        self,
        send: Array,
        recv: Array | None,
        root: int = 0,
        counts: Counts = None,
        *,
        wait: bool = True,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> Request | None:
        """Only the root's `recv` is used."""
        recv = recv if self.rank == root else None
        return self._run(_Kind.GATHER, send, recv, wait, timeout, stream, root=root, counts=counts)

    def all_to_all(
        self,
        send: Array,
        recv: Array,
        send_counts: Counts = None,
        recv_counts: Counts = None,
        *,
        wait: bool = True,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> Request | None:
        """Part j of rank i's `send` becomes part i of rank j's `recv`."""
        return self._run(
            _Kind.ALL_TO_ALL,
            send,
            recv,
            wait,
            timeout,
            stream,
            counts=send_counts,
            recv_counts=recv_counts,
        )

    def send(
        self,
        array: Array,
        to: int,
        tag: int = 0,
        *,
        wait: bool = True,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> Request | None:
        return self._run(_Kind.SEND, array, None, wait, timeout, stream, root=to, tag=tag)

    def recv(
        self,
        array: Array,
        source: int | None,
        tag: int = 0,
        *,
        wait: bool = True,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> Request | None:
        """With None for `source`, from any rank."""
        root = _ANY_SOURCE if source is None else source
        return self._run(_Kind.RECV, None, array, wait, timeout, stream, root=root, tag=tag)

    def isend(
        self,
        array: Array,
        to: int,
        tag: int = 0,
        *,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> Request:
        return _posted(self.send(array, to, tag, wait=False, timeout=timeout, stream=stream))

    def irecv(
        self,
        array: Array,
        source: int | None,
        tag: int = 0,
        *,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> Request:
        """With None for `source`, from any rank, which the request's `source` then names."""
        return _posted(self.recv(array, source, tag, wait=False, timeout=timeout, stream=stream))

    def _run(
        self,
        kind: int,
        send: Any,
        recv: Any,
        wait: bool,
        timeout: float | None,
        stream: Stream | None,
        op: Reduction = "sum",
        root: int = 0,
        tag: int = 0,
        counts: Counts = None,
        recv_counts: Counts = None,
        norm: tuple[Array, Array, float] | None = None,
        writes: bool = True,
        scale: Any = None,
    ) -> Request | None:
        if (torch := sys.modules.get("torch")) and torch.compiler.is_dynamo_compiling():
            torch._dynamo.graph_break(msg=_NOT_TRACEABLE)
            given = (kind, send, recv, wait, timeout, stream, op, root, tag, counts, recv_counts)
            run: Callable[..., Request | None] = torch.compiler.disable(Communicator._run)
            return run(self, *given, norm, writes, scale)
        try:
            group = this_thread.group
            if group and (not wait or timeout):
                raise Error("a group takes `wait` and `timeout` for all its calls", Code.ARGUMENT)
            residual, weight, epsilon = norm or (None, None, 0.0)
            details = (
                kind,
                choose("reduction", op, _REDUCTIONS),
                root,
                tag,
                counts,
                recv_counts,
                epsilon,
            )
            if hasattr(scale, "__dlpack__"):
                scale = _lend_scale(
                    scale, stream or (None if type(send) in _RAW else current_stream(send))
                )
            arrays: Sequence[Any] = (send, recv, residual, weight)
            are_capsules = type(send) in _RAW and type(recv) in _RAW and not norm
            if are_capsules and wait and not group:
                return _core.comm_post(
                    [(self, stream, *arrays, scale, *details)], timeout or 0, None
                )
            loan, streams = (group._loan, group._streams) if group else (Loan(), None)
            if not are_capsules:
                arrays = _make_dense(loan, arrays, writes, kind == _Kind.RECV)
                if self._owner == "cpu":  # spares asking where the arrays are, which is slow
                    first = capsule_of(arrays[0])
                    second = first if recv is send else capsule_of(arrays[1])
                    arrays = [first, second, *(map(capsule_of, arrays[2:]) if norm else arrays[2:])]
                else:
                    streams = streams or contextlib.ExitStack()
                    stream, arrays = streams.enter_context(lent(*arrays, stream=stream))
            loan.operations.append((self, stream, *arrays, scale, *details))
            return None if group else post(loan, streams, wait, timeout)
        except BaseException as error:
            self._abort_for(error)
            raise

    def _abort_for(self, error: BaseException) -> None:
        """Frees peers that would wait for this rank. An earlier cause stands."""
        if isinstance(error, Error) and re.match(r"(\w+: )?aborted\b", str(error)):
            return  # they are free, and aborting would spoil a session's finished results
        with contextlib.suppress(Error):
            self.abort(f"{type(error).__name__}: {error}")
