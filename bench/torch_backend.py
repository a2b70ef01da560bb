"""Through torch.distributed, Galop's back end beside Gloo's and NCCL's. It prints rows as JSON."""

import argparse
import copy
import ctypes
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import launch
import peers
import pretend_hosts
from rows import Row, make_row

NAMES = ["cpu_torch_allreduce", "cpu_torch_ddp_step", "cpu_torch_token", "gpu_torch_allreduce"]
ACROSS_HOSTS = "cpu_hosts_torch_allreduce"  # it divides the host, and so runs alone
HOSTS_SIZES = {"8 B": 8, "16 KiB": 1 << 14, "1 MiB": 1 << 20, "16 MiB": 1 << 24}
SAMPLES = 7
SAMPLE_SECONDS = 0.05
FIRST_NCCL_TO_SHARE_A_GPU = 23200

Way = Callable[[], Any]  # one call or step, which gives its result
Cases = Iterator[tuple[str, Callable[[Any], Way]]]  # each makes a way from a process group


def benchmark(build: Path, names: list[str], rank_counts: list[int]) -> Iterator[Row]:
    environment = os.environ | {"PYTHONPATH": str(build.resolve() / "python")}
    if any(name.startswith("gpu") for name in names) and not launch.why_no_gpu(build):
        peers.install_gpu_collectives()
        environment["LD_PRELOAD"] = str(peers.DEPS / "nccl/lib/libnccl.so.2")
    command = [sys.executable, __file__, *names, "--ranks", *map(str, rank_counts)]
    output = subprocess.check_output(command, env=environment, timeout=1200)
    yield from map(json.loads, output.splitlines())


def allreduces(device: str, sizes: dict[str, int]) -> Cases:
    import torch
    import torch.distributed as dist

    def make(count: int, group: Any) -> Way:
        ramp = (torch.arange(count, device=device) % 1000).float()
        dist.all_reduce(x := ramp + group.rank(), group=group)
        if not torch.equal(x, ramp * group.size() + sum(range(group.size()))):
            raise RuntimeError(f"{group.name()} gave a wrong sum")
        return partial(dist.all_reduce, x.zero_(), group=group)  # so that sums stay finite

    for label, size in sizes.items():
        yield label, partial(make, size // 4)


def ddp_steps() -> Cases:
    import torch
    from torch import nn

    model = nn.Sequential(*(x for _ in range(8) for x in (nn.Linear(1024, 1024), nn.ReLU())))
    batch = torch.randn(32, 1024) + torch.distributed.get_rank()

    def make(group: Any) -> Way:
        split = nn.parallel.DistributedDataParallel(copy.deepcopy(model), process_group=group)

        def step() -> Any:
            split.zero_grad()
            split(batch).square().mean().backward()
            return split.module[-2].bias.grad

        return step

    yield "8 layers of 1024, batch 32", make


def tokens() -> Cases:
    """Each rank has its share of a Llama's heads and hidden units, and sums twice in a layer."""
    import torch
    import torch.distributed as dist
    from transformers import LlamaConfig, LlamaModel

    size = dist.get_world_size()
    shape = {"hidden_size": 576, "num_hidden_layers": 30, "head_dim": 64, "vocab_size": 16}
    shape |= {"intermediate_size": 1536 // size, "num_attention_heads": 8 // size}
    share = LlamaModel(LlamaConfig(**shape)).requires_grad_(False)

    def make(group: Any) -> Way:
        model = copy.deepcopy(share)
        for layer in model.layers:
            for last in (layer.self_attn.o_proj, layer.mlp.down_proj):
                last.register_forward_hook(lambda _, __, x: dist.all_reduce(x, group=group))
        return lambda: model(torch.tensor([[1]])).last_hidden_state

    yield "30 layers of 576", make


def microseconds(way: Way, repeats: int, is_gpu: bool) -> float:
    """For each call, on the slowest rank."""
    import torch
    import torch.distributed as dist

    dist.barrier()
    start = time.perf_counter()
    for _ in range(repeats):
        way()
    if is_gpu:
        torch.cuda.synchronize()
    each = torch.tensor((time.perf_counter() - start) / repeats * 1e6)
    dist.all_reduce(each, dist.ReduceOp.MAX)
    return float(each)


def compare(name: str, cases: Cases, peer: Any, peer_name: str) -> Iterator[Row]:
    import torch

    world = torch.distributed.group.WORLD
    time_of = partial(microseconds, is_gpu=name.startswith("gpu"))
    for label, make in cases:
        ways = [make(world), make(peer)]
        torch.testing.assert_close(ways[0](), ways[1](), rtol=1e-3, atol=1e-4)
        repeats = [1, 1]
        for _ in range(2):  # a short run is mostly waking the ranks, so one estimate is too low
            repeats = [1 + int(SAMPLE_SECONDS * 1e6 / x) for x in map(time_of, ways, repeats)]
        samples = [list(map(time_of, ways, repeats)) for _ in range(SAMPLES)]
        ours, theirs = zip(*samples, strict=True)
        busy = 2 * world.size()  # each rank has a second thread that communicates
        yield make_row(name, f"{world.size()} ranks, {label}", "us", ours, peer_name, theirs, busy)


def rows_of(name: str) -> Iterator[Row]:
    import torch
    import torch.distributed as dist

    if name.startswith("cpu"):
        cases = {
            "cpu_torch_allreduce": allreduces("cpu", {"16 KiB": 1 << 14, "16 MiB": 1 << 24}),
            ACROSS_HOSTS: allreduces("cpu", HOSTS_SIZES),
            "cpu_torch_ddp_step": ddp_steps(),
            "cpu_torch_token": tokens(),
        }[name]
        gloo = dist.new_group(backend="gloo")
        yield from compare(name, cases, gloo, f"Gloo (PyTorch {torch.__version__})")
    elif not torch.cuda.is_available():
        print(f"{name} is skipped: PyTorch sees no GPU", file=sys.stderr)
    elif (version := nccl_version()) < FIRST_NCCL_TO_SHARE_A_GPU:
        print(f"{name} is skipped: it needs NCCL 2.32, which LD_PRELOAD can name", file=sys.stderr)
    else:
        cases = allreduces("cuda:0", {"4 KiB": 1 << 12, "16 MiB": 1 << 24})
        peer_name = f"NCCL 2.{version // 100 % 100}.{version % 100} (PyTorch {torch.__version__})"
        yield from compare(name, cases, dist.new_group(backend="nccl"), peer_name)


def nccl_version() -> int:
    version = ctypes.c_int()
    ctypes.CDLL("libnccl.so.2").ncclGetVersion(ctypes.byref(version))
    return version.value


def run_rank(rank: int, size: int, store: str, names: list[str]) -> None:
    import torch

    torch.manual_seed(0)
    os.environ["NCCL_MAX_CTAS"] = str(64 // size)
    if ACROSS_HOSTS in names:
        host = rank // pretend_hosts.RANKS_ON_A_HOST
        os.environ.update(pretend_hosts.ONLY_TCP, GALOP_HOST=str(host))
    torch.distributed.init_process_group("galop", f"file://{store}", rank=rank, world_size=size)
    for name in names:
        for row in rows_of(name):
            if rank == 0:
                print(json.dumps(row), flush=True)
    torch.distributed.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=[*NAMES, ACROSS_HOSTS])
    parser.add_argument("--ranks", type=int, nargs="+", default=[2])
    arguments = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    os.environ.update(NCCL_MULTI_RANK_GPU_ENABLE="1", NCCL_IB_DISABLE="1", NCCL_NVLS_ENABLE="0")
    import torch.multiprocessing

    import galop.torch  # noqa: F401

    for size in arguments.ranks:
        with tempfile.TemporaryDirectory() as folder:
            given = (size, f"{folder}/store", arguments.names)
            torch.multiprocessing.start_processes(run_rank, given, size, start_method="fork")


if __name__ == "__main__":
    main()
