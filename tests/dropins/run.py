"""Runs cases of torch.distributed, each on new ranks, and prints a line for each.

A name is that of a function in a file here, such as calls.collectives, or of a test in PyTorch's
own suite, such as test_broadcast. It may have wildcards, as "calls.*" and "test_*" do.
"""

import argparse
import datetime
import fnmatch
import functools
import gc
import importlib
import inspect
import os
import sys

os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # a process that has started CUDA cannot fork
os.environ["OMP_NUM_THREADS"] = "1"
os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}

import torch
import torch.distributed as dist

import galop.torch  # noqa: F401
from forked import run_jobs


def run_case(case, arguments, rank, folder):
    os.environ |= {"RANK": str(rank), "WORLD_SIZE": str(arguments.ranks), "LOCAL_RANK": "0"}
    if arguments.hosts:
        os.environ["NCCL_HOSTID"] = f"host{rank}"
    store = dist.FileStore(str(folder / "store"), arguments.ranks)
    timeout = datetime.timedelta(seconds=arguments.seconds)
    dist.init_process_group(
        arguments.backend, store=store, rank=rank, world_size=arguments.ranks, timeout=timeout
    )
    case(torch.device("cuda:0" if arguments.device == "cuda" else "cpu"))
    if dist.is_initialized():
        dist.destroy_process_group()


def find_bodies(pattern, arguments):
    if pattern.startswith("test_"):
        import pytorch_suite

        pose = arguments.pose or ("nccl" if arguments.device == "cuda" else "gloo")
        bodies = pytorch_suite.load(arguments.backend, pose, arguments.device, arguments.ranks)
    else:
        module = importlib.import_module(pattern.partition(".")[0])
        bodies = {
            f"{module.__name__}.{name}": functools.partial(run_case, case, arguments)
            for name, case in vars(module).items()
            if inspect.isfunction(case)
            and name[0] != "_"
            and list(inspect.signature(case).parameters) == ["device"]
        }
    found = {name: bodies[name] for name in fnmatch.filter(bodies, pattern)}
    return found or sys.exit(f"no case is named {pattern}")


def on_its_host(body, arguments, rank, folder):
    host = rank * arguments.divide // arguments.ranks
    os.environ |= {"GALOP_HOST": str(host), "UCX_NET_DEVICES": "lo"}
    body(rank, folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--backend", default="galop")
    parser.add_argument("--pose", choices=["gloo", "mpi", "nccl"], help="whose tests of the suite")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="all on one GPU")
    parser.add_argument("--ranks", type=int, default=3)
    parser.add_argument("--hosts", action="store_true", help="NCCL takes each rank for a host")
    parser.add_argument("--divide", type=int, help="Galop takes the ranks for so many hosts")
    parser.add_argument("--jobs", type=int, default=1, help="cases to run at once")
    parser.add_argument("--seconds", type=float, default=120, help="for each case")
    arguments = parser.parse_args()
    if arguments.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    bodies = {}
    for pattern in arguments.names:
        bodies |= find_bodies(pattern, arguments)
    for name, body in bodies.items():
        if arguments.divide and callable(body):
            bodies[name] = functools.partial(on_its_host, body, arguments)
    if arguments.device == "cpu" and any("compiled" in name for name in bodies):
        torch.compile(torch.neg, backend="aot_eager")(torch.ones(1))  # the first takes seconds
    gc.freeze()  # or each rank would copy all of PyTorch's pages
    return run_jobs(bodies, arguments.ranks, arguments.jobs, arguments.seconds)


if __name__ == "__main__":
    sys.exit(main())
