"""TVM's Disco on Galop's workers. It has the names and the behaviour of tvm.runtime.disco.

Values are TVM's: its tensors, shapes, dtypes and devices. docs/disco.md lists the differences.
"""

from __future__ import annotations

import importlib
import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import Any, Literal

import tvm
import tvm_ffi

import galop

__all__ = [
    "DModule",
    "DPackedFunc",
    "DRef",
    "ProcessSession",
    "Session",
    "SocketSession",
    "ThreadedSession",
]

REDUCE_OPS = {"sum": 0, "prod": 1, "min": 2, "max": 3, "avg": 4}

_PREFIX = "runtime.disco."
_SAME_IN_BOTH = frozenset([type(None), bool, int, float, str, bytes])

# Galop's values have the layout of TVM's. So one is converted by passing it through a call that is
# made on one side and received on the other.
_passing = threading.local()
tvm_ffi.register_global_func("galop.disco.put", lambda x: setattr(_passing, "x", x), override=True)
tvm_ffi.register_global_func("galop.disco.take", lambda: vars(_passing).pop("x"), override=True)
_get_global = galop.Module.plugin("tvm").function("get_global")
_put, _take = _get_global("galop.disco.put"), _get_global("galop.disco.take")


def _to_tvm(value: object) -> Any:
    if type(value) in _SAME_IN_BOTH:
        return value
    _put(value)
    return vars(_passing).pop("x")


def _from_tvm(value: object) -> object:
    if type(value) in _SAME_IN_BOTH:
        return value
    if isinstance(value, DRef):
        return value._ref
    if isinstance(value, tvm_ffi.Shape):
        return tuple(value)
    _passing.x = value
    return _take()


def _as_tensor(array: Any) -> Any:
    return array if isinstance(array, tvm.runtime.Tensor) else tvm.runtime.tensor(array)


def _is_on_gpu(device: object) -> bool:
    return isinstance(device, tvm_ffi.Device) and device.type == "cuda"


def _on_host(tensor: Any) -> Any:
    return tensor.copyto(tvm.cpu()) if _is_on_gpu(tensor.device) else tensor


def _has_gpu() -> bool:
    try:
        return galop.device_count() > 0
    except galop.Error:
        return False


def _import(module: str, first_worker: int) -> None:
    """Runs on the workers. Those that are processes import this file for it, and so TVM."""
    worker = galop.current_worker()
    if worker and worker.id >= first_worker:
        importlib.import_module(module)


class DRef:
    """Names one value on each worker of a session."""

    __slots__ = ("_ref", "session")

    def __init__(self, ref: galop.Ref, session: Session) -> None:
        self._ref, self.session = ref, session

    def debug_get_from_remote(self, worker_id: int) -> Any:
        """Waits for one worker's value. A thread shares its object, and a process sends a copy."""
        ref = self._ref
        self.session._sync_worker(worker_id)
        return _to_tvm(ref.get(worker_id))

    def debug_copy_from(self, worker_id: int, value: Any) -> None:
        """Copies an array into one worker's tensor. If it has none, the array becomes its value."""
        tensor = _as_tensor(value)
        if self.session._call("galop.disco.is_tensor", self)._ref.get(worker_id):
            self._ref.write(_on_host(tensor), worker_id)
        else:
            self._ref.set(_from_tvm(tensor), worker_id)


class DPackedFunc(DRef):
    """A function on each worker."""

    __slots__ = ()

    def __call__(self, *args: object) -> DRef:
        return self.session.call_packed(self, *args)


class _GlobalFunc(DPackedFunc):
    """It is looked up at its first use, so that getting it does not start the workers."""

    __slots__ = ("name",)

    def __init__(self, name: str, session: Session) -> None:
        self.name, self.session = name, session

    def __getattr__(self, attribute: str) -> galop.Ref:
        if attribute != "_ref":
            raise AttributeError(attribute)
        self._ref = self.session._started().function("galop.disco.get_global_func")(self.name)
        return self._ref


class DModule(DRef):
    """A module on each worker."""

    __slots__ = ()

    def __getitem__(self, name: str) -> DPackedFunc:
        function = self.session._call("ffi.ModuleGetFunction", self, name, False)
        return DPackedFunc(function._ref, self.session)


class Session:
    """A Disco session on the workers of a session of Galop's, such as one under MPI."""

    def __init__(self, workers: galop.Session) -> None:
        self._workers: galop.Session | None = workers
        self._functions: dict[str, galop.Ref] = {}

    def _started(self) -> galop.Session:
        assert self._workers
        return self._workers

    def _call(self, name: str, *args: object) -> DRef:
        """Calls a global function. The cache holds no DRef, which would keep the session open."""
        if name in self._functions:
            return self.call_packed(DRef(self._functions[name], self), *args)
        function = self.get_global_func(name)
        result = self.call_packed(function, *args)
        self._functions[name] = function._ref
        return result

    @property
    def num_workers(self) -> int:
        return self._started().workers

    def shutdown(self) -> None:
        """Lets the queued calls finish, stops the workers, and raises any failure that stands."""
        if self._workers:
            self._workers.close()

    def init_ccl(self, ccl: str, *device_ids: int) -> None:
        """Galop's workers can communicate from their start."""
        if ccl != "nccl":
            raise ValueError(f"Galop stands in for the library 'nccl', and not for {ccl!r}")
        if len(device_ids) < self.num_workers:
            raise ValueError(f"{len(device_ids)} devices are too few: each worker needs one")
        if _has_gpu():
            self._place(device_ids[: self.num_workers])

    def _place(self, device_ids: Sequence[int]) -> None:
        devices = self._call(_PREFIX + "device")._ref.get_all()
        if devices != [f"cuda:{index}" for index in device_ids]:
            raise RuntimeError(
                f"the workers have started on {', '.join(devices)}, and cannot move: "
                "call init_ccl before any function of theirs"
            )

    def get_global_func(self, name: str) -> DPackedFunc:
        """A function of TVM's registry on each worker, or else of Galop's."""
        return _GlobalFunc(name, self)

    def import_python_module(self, module_name: str) -> None:
        """Imports a module on every worker."""
        self._started().put(_import)(module_name, 0)

    def call_packed(self, func: DRef, *args: object) -> DRef:
        """Queues a call on every worker. Each gets its own value in place of a DRef."""
        if not self._workers:
            self._start_for(func, args)
        return DRef(func._ref(*map(_from_tvm, args)), self)

    def _start_for(self, func: DRef, args: Sequence[object]) -> None:
        """Only for a subclass, whose workers start late."""

    def empty(
        self,
        shape: Sequence[int],
        dtype: str,
        device: object = None,
        worker0_only: bool = False,
        in_group: bool = True,
    ) -> DRef:
        """An uninitialised tensor on every worker. With `worker0_only`, all have None but worker 0
        or, with `in_group`, the first of each group."""
        extents = tvm_ffi.Shape(tuple(shape))
        return self._call(_PREFIX + "empty", extents, dtype, device, worker0_only, in_group)

    def load_vm_module(self, path: str, device: object = None) -> DModule:
        """Loads a library on every worker, and starts its VM if it is a Relax model."""
        return DModule(self._call(_PREFIX + "load_vm_module", str(path), device)._ref, self)

    def _sync_worker(self, worker_id: int) -> None:
        self._started().sync(worker_id)

    def _sync_all(self) -> None:
        self._started().sync()

    def sync_worker_0(self) -> None:
        """Waits until worker 0 and its stream have finished every call."""
        (self._workers or self._started()).sync(0)

    def copy_from_worker_0(self, host_array: Any, remote_array: DRef) -> None:
        """Copies worker 0's tensor into one of the controller's, and waits."""
        target = host_array
        if _is_on_gpu(host_array.device):
            target = tvm.runtime.empty(host_array.shape, host_array.dtype)
        self.sync_worker_0()
        remote_array._ref.read(target, 0)
        if target is not host_array:
            target.copyto(host_array)

    def copy_to_worker_0(self, host_array: Any, remote_array: DRef | None = None) -> DRef:
        """Copies a tensor into worker 0's, which by default is a new one, and waits."""
        if remote_array is None:
            remote_array = self.empty(host_array.shape, host_array.dtype, worker0_only=True)
        remote_array._ref.write(_on_host(host_array), 0)
        return remote_array

    def broadcast(self, src: Any, dst: DRef | None = None, in_group: bool = True) -> DRef:
        """Sends an array of the controller's from worker 0 to the others."""
        src = _as_tensor(src)
        dst = dst or self.empty(src.shape, src.dtype)
        self.broadcast_from_worker0(self.copy_to_worker_0(src), dst, in_group)
        return dst

    def scatter(self, src: Any, dst: DRef | None = None, in_group: bool = True) -> DRef:
        """Gives worker w the part `src[w]` of an array of the controller's."""
        src = _as_tensor(src)
        if src.shape[0] != self.num_workers:
            raise ValueError(f"there are {src.shape[0]} parts for {self.num_workers} workers")
        dst = dst or self.empty(src.shape[1:], src.dtype)
        self.scatter_from_worker0(self.copy_to_worker_0(src), dst, in_group)
        return dst

    def broadcast_from_worker0(self, src: DRef, dst: DRef, in_group: bool = True) -> None:
        self._call(_PREFIX + "broadcast_from_worker0", src, in_group, dst)

    def scatter_from_worker0(self, from_array: DRef, to_array: DRef, in_group: bool = True) -> None:
        self._call(_PREFIX + "scatter_from_worker0", from_array, in_group, to_array)

    def gather_to_worker0(self, from_array: DRef, to_array: DRef, in_group: bool = True) -> None:
        self._call(_PREFIX + "gather_to_worker0", from_array, in_group, to_array)

    def allreduce(self, src: DRef, dst: DRef, op: str = "sum", in_group: bool = True) -> None:
        """`op` is "sum", "prod", "min", "max" or "avg"."""
        if op not in REDUCE_OPS:
            raise ValueError(f"there is no reduction {op!r}; there are {', '.join(REDUCE_OPS)}")
        self._call(_PREFIX + "allreduce", src, REDUCE_OPS[op], in_group, dst)

    def allgather(self, src: DRef, dst: DRef, in_group: bool = True) -> None:
        self._call(_PREFIX + "allgather", src, in_group, dst)


class _LateSession(Session):
    """Galop's workers have their devices from the start, and a Disco program names those later. So
    they start at init_ccl, or else when they are first needed."""

    def __init__(self, count: int, groups: int, mode: Literal["thread", "process"]) -> None:
        if count < 1 or groups < 1 or count % groups:
            raise ValueError(f"cannot divide {count} workers into {groups} groups")
        self._workers, self._functions = None, {}
        self._count, self._groups, self._mode = count, groups, mode
        self._imports: list[tuple[str, int]] = []  # each with the first worker that makes it

    def _create(self, device: str, device_ids: Sequence[int] | None) -> galop.Session:
        return galop.Session(
            self._count,
            groups=self._groups,
            mode=self._mode,
            device=device,
            device_ids=device_ids,
            local_worker0=self._mode == "process",
        )

    def _start(self, device: str, device_ids: Sequence[int] | None = None) -> galop.Session:
        self._workers = self._create(device, device_ids)
        for module, first_worker in self._imports:
            self._workers.put(_import)(module, first_worker)
        return self._workers

    def _started(self) -> galop.Session:
        return self._workers or self._start("cpu")

    def _start_for(self, func: DRef, args: Sequence[object]) -> None:
        """In TVM, a worker can be told of a GPU by a call too."""
        gpus = [device for device in args if _is_on_gpu(device)]
        if isinstance(func, _GlobalFunc) and func.name.startswith(_PREFIX + "nvshmem.init_"):
            self._start("cuda")
        elif gpus:
            self._start(str(_from_tvm(gpus[0])))

    def _place(self, device_ids: Sequence[int]) -> None:
        if self._workers:
            super()._place(device_ids)
        else:
            self._start("cuda", device_ids)

    @property
    def num_workers(self) -> int:
        return self._count

    def import_python_module(self, module_name: str) -> None:
        if self._workers:
            super().import_python_module(module_name)
        else:
            self._imports.append((module_name, 0))


class ThreadedSession(_LateSession):
    """Every worker is a thread of this process."""

    def __init__(self, num_workers: int, num_groups: int = 1) -> None:
        super().__init__(num_workers, num_groups, "thread")


class ProcessSession(_LateSession):
    """Worker 0 is a thread of this process. The others are processes, which import `entrypoint`."""

    def __init__(
        self, num_workers: int, num_groups: int = 1, entrypoint: str = "tvm.exec.disco_worker"
    ) -> None:
        super().__init__(num_workers, num_groups, "process")
        self._imports.append((entrypoint, 1))


class SocketSession(_LateSession):
    """This host is the first node, and starts its own workers. On each other node, run
    `galop worker HOST:PORT --workers N`. All need the same $GALOP_SECRET."""

    def __init__(
        self, num_nodes: int, num_workers_per_node: int, num_groups: int, host: str, port: int
    ) -> None:
        super().__init__(num_nodes * num_workers_per_node, num_groups, "process")
        self._address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        self._neighbours = num_workers_per_node - 1  # of worker 0, which is a thread
        self._imports.append(("tvm.exec.disco_worker", 1))

    def _create(self, device: str, device_ids: Sequence[int] | None) -> galop.Session:
        command = [sys.executable, "-m", "galop", "worker", self._address]
        started = [subprocess.Popen(command) for _ in range(self._neighbours)]
        for process in started:  # each ends with the session
            threading.Thread(target=process.wait, daemon=True).start()
        try:
            return galop.Session.listen(
                self._address,
                self._count,
                groups=self._groups,
                device=device,
                device_ids=device_ids,
                local_worker0=True,
            )
        except BaseException:
            for process in started:
                process.kill()
            raise
