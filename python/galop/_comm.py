"""Communicators: every rank runs the same program, and calls collectives itself."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple, final

from galop import _core
from galop._device import Device, Stream
from galop._error import Error, choose
from galop._tensor import Array, announce_write, capsule_of, lent

Reduction = Literal["sum", "prod", "min", "max", "avg", "and", "or", "xor"]
Counts = Sequence[int] | None
_REDUCTIONS = {"sum": 0, "prod": 1, "min": 2, "max": 3, "avg": 4, "and": 5, "or": 6, "xor": 7}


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
        """Collective, for ranks of one host that can already talk. `all_gather` takes this rank's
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


@final
class Communicator(_core.Object):
    """All ranks call the same collectives in the same order, each from one thread at a time.

    Arrays are dense. Where one has a part for each rank, the parts lie along its first axis, and
    are equal unless `counts` gives the elements of each. A call on GPU arrays is queued on their
    library's current stream. Any failure aborts every rank.
    """

    __slots__ = ("_last_stream",)  # the library follows a borrowed stream only while it is held
    _last_stream: Stream | None

    def __new__(
        cls, bootstrap: Bootstrap, device: object = "cpu", backend: str = "auto"
    ) -> Communicator:
        """Collective. `device` is this rank's GPU, if any; CPU arrays always work."""
        return _core.comm_create(bootstrap, Device(device), backend)

    def __enter__(self) -> Communicator:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is not None:
            self._abort_for(error)
        self.close()

    def __del__(self) -> None:
        self._release()  # while its last stream is still held

    def close(self) -> None:
        """Leaves. It is local: a rank that still waits for this one gets an error."""
        self._release()
        self._last_stream = None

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

    def abort(self, reason: str) -> None:
        """Makes every rank's waits fail as cancelled. Any thread may call it."""
        _core.comm_abort(self, reason.replace("\0", " ").encode(errors="backslashreplace"))

    def sync(self) -> None:
        """Waits for this rank's queued GPU collectives, and reports any failure."""
        _core.comm_sync(self)
        self._last_stream = None

    def barrier(self) -> None:
        _core.comm_barrier(self)

    def allreduce(self, send: Array, recv: Array | None = None, op: Reduction = "sum") -> None:
        """In place, unless `recv` is given."""
        self._run("allreduce", send, send if recv is None else recv, op)

    def allreduce_rms_norm(
        self, send: Array, residual: Array, weight: Array, epsilon: float, out: Array | None = None
    ) -> None:
        """Adds the sum of all ranks' `send` to `residual`, and gives the RMSNorm of its rows in
        `out`, or else in `send`."""
        try:
            out = send if out is None else out
            with lent(send, residual, weight, out) as (stream, arrays):
                first, second, third, last = arrays
                announce_write(residual)
                announce_write(out)
                _core.comm_allreduce_rms_norm(self, first, second, third, epsilon, last, stream)
                if stream:
                    self._last_stream = stream
        except BaseException as error:
            self._abort_for(error)
            raise

    def reduce(self, send: Array, recv: Array | None, op: Reduction = "sum", root: int = 0) -> None:
        """Only the root's `recv` is used."""
        self._run("reduce", send, recv, op, root, writes=self.rank == root)

    def reduce_scatter(
        self, send: Array, recv: Array, op: Reduction = "sum", counts: Counts = None
    ) -> None:
        self._run("reduce_scatter", send, recv, op, counts=counts)

    def allgather(self, send: Array, recv: Array, counts: Counts = None) -> None:
        self._run("allgather", send, recv, counts=counts)

    def broadcast(self, array: Array, root: int = 0) -> None:
        """In place."""
        self._run("broadcast", array, array, root=root, writes=self.rank != root)

    def scatter(
        self, send: Array | None, recv: Array, root: int = 0, counts: Counts = None
    ) -> None:
        """Only the root's `send` is used."""
        self._run("scatter", send, recv, root=root, counts=counts)

    def gather(self, send: Array, recv: Array | None, root: int = 0, counts: Counts = None) -> None:
        """Only the root's `recv` is used."""
        self._run("gather", send, recv, root=root, counts=counts, writes=self.rank == root)

    def all_to_all(
        self, send: Array, recv: Array, send_counts: Counts = None, recv_counts: Counts = None
    ) -> None:
        """Part j of rank i's `send` becomes part i of rank j's `recv`."""
        self._run("all_to_all", send, recv, counts=send_counts, recv_counts=recv_counts)

    def send(self, array: Array, to: int) -> None:
        self._run("send", array, None, root=to)

    def recv(self, array: Array, source: int) -> None:
        self._run("recv", None, array, root=source)

    def _run(
        self,
        name: str,
        send: Array | None,
        recv: Array | None,
        op: Reduction = "sum",
        root: int = 0,
        counts: Counts = None,
        recv_counts: Counts = None,
        writes: bool = True,
    ) -> None:
        try:
            if writes:
                announce_write(recv)
            options = (choose("reduction", op, _REDUCTIONS), root, counts, recv_counts)
            if self._owner == "cpu":  # spares asking where the arrays are, which is slow
                first = capsule_of(send)
                second = first if recv is send else capsule_of(recv)
                _core.comm_run(self, name, first, second, None, *options)
                return
            with lent(send, recv) as (stream, (first, second)):
                _core.comm_run(self, name, first, second, stream, *options)
                if stream:
                    self._last_stream = stream
        except BaseException as error:
            self._abort_for(error)
            raise

    def _abort_for(self, error: BaseException) -> None:
        """Frees peers that would wait for this rank. An earlier cause stands."""
        with contextlib.suppress(Error):
            self.abort(f"{type(error).__name__}: {error}")
