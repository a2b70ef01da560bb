"""Sleeps and wakes 16 GiB of weights, beside a pinned copy and torch_memory_saver."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

import galop
from rows import Row, make_row

MIB, SAMPLES = 1 << 20, 5
LAYER = [32 * MIB, 8 * MIB, 8 * MIB, 32 * MIB, 112 * MIB, 112 * MIB, 112 * MIB, 8192, 8192]
WEIGHTS = [1536 * MIB, *LAYER * 32, 1536 * MIB]  # Llama 3.1 8B's, with larger embeddings
BARE_CONTEXT = "import galop; s = galop.Stream('cuda'); print(flush=True); input()"


def milliseconds(action: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    action()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e3


def numbered(tensors: list[Any]) -> list[Any]:
    return [tensor.fill_(number % 251) for number, tensor in enumerate(tensors)]


def check(tensors: list[Any]) -> None:
    if any(set(map(int, x.aminmax())) != {number % 251} for number, x in enumerate(tensors)):
        raise SystemExit("a weight changed in its sleep")


def speeds() -> Iterator[Row]:
    from torch_memory_saver import torch_memory_saver as saver

    pool = galop.Resource("cuda:0").pool()
    ours = numbered([torch.from_dlpack(galop.empty(n, "uint8", resource=pool)) for n in WEIGHTS])
    saver.hook_mode = "torch"
    saver.retain_cpu_backup = True  # its fastest setting, and what Galop does
    with saver.region(enable_cpu_backup=True):
        theirs = numbered([torch.empty(n, dtype=torch.uint8, device="cuda") for n in WEIGHTS])
    host = torch.empty(1024 * MIB, dtype=torch.uint8, pin_memory=True)
    device, copies = host.cuda(), range(sum(WEIGHTS) // len(host))
    actions: dict[str, tuple[Callable[[], object], ...]] = {
        "Galop": (pool.sleep, pool.wake),
        "torch_memory_saver": (saver.pause, saver.resume),
        "pinned copy": (
            lambda: [host.copy_(device, non_blocking=True) for _ in copies],
            lambda: [device.copy_(host, non_blocking=True) for _ in copies],
        ),
    }
    times: dict[str, list[list[float]]] = {name: [[], []] for name in actions}
    for _ in range(1 + SAMPLES):
        for name, pair in actions.items():
            for samples, action in zip(times[name], pair, strict=True):
                samples.append(milliseconds(action))
    check(ours)
    check(theirs)
    galops = times.pop("Galop")
    for name, peers in times.items():
        for case, own, peer in zip(("sleep", "wake"), galops, peers, strict=True):
            yield make_row("alloc_sleep", f"{case}, 16 GiB", "ms", own[1:], name, peer[1:])
    first, name = times["torch_memory_saver"][0][:1], "torch_memory_saver"
    yield make_row("alloc_sleep", "first sleep, 16 GiB", "ms", galops[0][:1], name, first)


def used_mib() -> float:
    free, total = torch.cuda.mem_get_info()
    return float(total - free) / MIB


def with_bare_contexts(processes: int) -> float:
    command = [sys.executable, "-c", f"import sys; sys.path = {sys.path!r}; {BARE_CONTEXT}"]
    with contextlib.ExitStack() as stack:
        for _ in range(processes):
            child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            stack.callback(child.communicate, b"\n")
            assert child.stdout and child.stdout.readline()
        return used_mib()


def left_asleep(mode: Any, workers: int = 2) -> Row:
    """The GPU's whole use, this process's context included."""
    bare = with_bare_contexts(workers if mode == "process" else 0)
    with galop.Session(workers, mode=mode, device="cuda") as session:
        weights = [session.empty(size // workers // 4, "float32") for size in WEIGHTS]
        for weight in weights[:4]:
            session.function("allreduce_sum")(weight)
        session.sleep()
        asleep = used_mib()
    case = f"16 GiB, {workers} {mode} workers"
    return make_row("alloc_asleep", case, "MiB", [asleep], "bare contexts", [bare])


def benchmark() -> Iterator[Row]:
    yield left_asleep("process")
    yield left_asleep("thread")
    yield from speeds()
