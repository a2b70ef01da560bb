"""Runs Galop and its peers side by side, prints a table, and writes bench.json and plots."""

import argparse
import itertools
import json
import platform
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import against_tvm
import alloc_training
import dispatch_python
import gloo
import launch
import peers
import pretend_hosts
import torch_backend
from rows import Row, cores, make_row, table

COLLECTIVES = [
    "allreduce",
    "reduce",
    "reduce_scatter",
    "allgather",
    "broadcast",
    "scatter",
    "gather",
    "all_to_all",
    "send_recv",
    "barrier",
]
GPU_COLLECTIVES = ["gpu_allreduce", "gpu_plain_calls", "gpu_rms_norm", "gpu_processes"]
GPU_PEERS = {
    "flashinfer": f"FlashInfer {peers.FLASHINFER_VERSION}",
    "nccl": f"NCCL {peers.NCCL_VERSION}",
}
LLAMA = [
    *(f"llama_gpu_{shape}" for shape in ["135m", "1b", "8b"]),
    *(f"llama_cpu{count}_{shape}" for count in [2, 8] for shape in ["135m", "1b"]),
]
MPI_NAMES = {"openmpi": "Open MPI", "mpich": "MPICH", "impi": "Intel MPI"}
DEEPSPEED_THREADS = 8

Measurement = tuple[str, str, list[float], list[float]]


def build_program(build: Path, name: str, *settings: str) -> Path:
    subprocess.run(["cmake", *settings, build], check=True, stdout=subprocess.DEVNULL)
    subprocess.run(["cmake", "--build", build, "--target", name], check=True, stdout=sys.stderr)
    return build / "bench" / name


def measure(*command: object) -> Iterator[Measurement]:
    """The programs print lines of name;case;our samples;the peer's samples."""
    words = list(map(str, command))
    output = subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, timeout=1800)
    for line in output.stdout.splitlines():
        name, case, ours, peer = line.split(";")
        yield name, case, list(map(float, ours.split())), list(map(float, peer.split()))


def measure_pooled(launches: int, *command: object) -> Iterator[Measurement]:
    """Pools the samples of several launches, for times that differ from one to the next."""
    for takes in zip(*(measure(*command) for _ in range(launches)), strict=True):
        names, cases, ours, peer = zip(*takes, strict=True)
        yield names[0], cases[0], [*itertools.chain(*ours)], [*itertools.chain(*peer)]


def dispatch(build: Path) -> Iterator[Row]:
    peers.install_tvm()
    program = build_program(build, "dispatch")
    for workers in [1, 2, 4, 8]:
        for name, case, ours, peer in measure(program, peers.DEPS / "tvm" / "lib", workers):
            yield make_row(name, case, "us", ours, f"Disco {peers.TVM_VERSION}", peer, workers + 1)


def replacements(build: Path) -> Iterator[Row]:
    program = build_program(build, "replacement")
    for device in ["cpu"] if launch.why_no_gpu(build) else ["cpu", "cuda"]:
        for name, case, ours, peer in measure(program, device, 64):
            yield make_row(name, case, "ms", ours, "starting one worker", peer)


def round_trips(build: Path) -> Iterator[Row]:
    for name, case, ours, peer in measure(build_program(build, "round_trip")):
        yield make_row(name, case, "us", ours, "POSIX semaphores", peer)


def mpiexec(mpi: str, ranks: int, cores_each: int = 1) -> list[object]:
    """The command that starts ranks on this host, each held to cores of its own."""
    program = [peers.DEPS / mpi / "bin" / "mpiexec", "-n", ranks]
    if mpi == "openmpi":
        return [*program, "--bind-to", "hwthread", "--map-by", "core", "--allow-run-as-root"]
    if mpi == "mpich":
        return [
            *program,
            "--bind-to",
            f"hwthread:{cores_each}",
            *["--map-by", "core"] * (cores_each == 1),
        ]
    settings = [
        f"I_MPI_ROOT={peers.DEPS / mpi}",
        "I_MPI_FABRICS=shm",
        "I_MPI_PIN_PROCESSOR_LIST=allcores",
    ]
    return ["env", *settings, program[0], "-localhost", "127.0.0.1", *program[1:]]


def cpu_collectives(
    build: Path, names: list[str], mpis: list[str], rank_counts: list[int]
) -> Iterator[Row]:
    for mpi in mpis:
        version = peers.MPI_VERSIONS[mpi]
        peers.install_mpi(mpi)
        program = build_program(build, f"collectives-{mpi}")
        for ranks in rank_counts:
            for name, case, ours, peer in measure(*mpiexec(mpi, ranks), program, *names):
                yield make_row(f"cpu_{name}", case, "us", ours, f"{MPI_NAMES[mpi]} {version}", peer)


def against_deepspeed(build: Path, rank_counts: list[int]) -> Iterator[Row]:
    if "avx512bw" not in Path("/proc/cpuinfo").read_text():
        print("cpu_allreduce_deepspeed is skipped: it needs AVX-512", file=sys.stderr)
        return
    peers.install_mpi("mpich")
    peers.install_deepspeed()
    program = build_program(build, "collectives-deepspeed")
    for ranks, threads in itertools.product(rank_counts, [1, DEEPSPEED_THREADS]):
        if ranks * threads > cores():
            continue
        command = ["env", f"OMP_NUM_THREADS={threads}", *mpiexec("mpich", ranks, threads), program]
        peer_name = f"DeepSpeed {peers.DEEPSPEED_VERSION}"
        for name, case, ours, peer in measure(*command, "allreduce"):
            kind = name.removeprefix("allreduce") + (f"_{threads}_threads" if threads > 1 else "")
            yield make_row(f"cpu_allreduce_deepspeed{kind}", case, "us", ours, peer_name, peer)


def across_hosts(build: Path, mpis: list[str]) -> Iterator[Row]:
    for mpi in mpis:
        peers.install_mpi(mpi)
        program = build_program(build, f"collectives-{mpi}", "-DGALOP_TESTS=ON")
        script = f"{build.resolve()}/tests/two-hosts-{mpi}"
        # Linux's default. Under BBR, which some machines use, MPI's large messages are slower.
        launcher = ["env", "CONGESTION_CONTROL=cubic", script, "-n"]
        if subprocess.run([*launcher, "2", "true"], check=False).returncode:
            print("cpu_hosts is skipped with one rank a host", file=sys.stderr)
            return
        peer_name = f"{MPI_NAMES[mpi]} {peers.MPI_VERSIONS[mpi]}"
        command = ["env", "UCX_NET_DEVICES=wire", program]
        for name, case, ours, peer in measure_pooled(7, *launcher, 2, *command, *COLLECTIVES):
            yield make_row(f"cpu_hosts_{name}", case, "us", ours, peer_name, peer)
        for name, case, ours, peer in measure(*launcher, 8, *command, "traffic"):
            yield make_row(name, case, "MiB", ours, peer_name, peer)


def across_pretend_hosts(build: Path, mpi: str, ranks: int) -> Iterator[Row]:
    peers.install_mpi(mpi)
    program = build_program(build, f"collectives-{mpi}")
    peer_name = f"{MPI_NAMES[mpi]} {peers.MPI_VERSIONS[mpi]}"
    with tempfile.TemporaryDirectory() as scratch:
        launcher = pretend_hosts.mpiexec(build, mpi, ranks, scratch)
        for name, case, ours, peer in measure(*launcher, program, "allreduce", "traffic"):
            if name == "traffic":
                yield make_row("loopback_traffic", case, "MiB", ours, peer_name, peer)
            else:
                yield make_row(f"cpu_hosts_{name}", case, "us", ours, peer_name, peer, ranks)


def allocation(build: Path) -> Iterator[Row]:
    import torch

    import alloc_trace  # it imports PyTorch, which takes seconds

    if not torch.cuda.is_available():
        print("alloc is skipped: PyTorch sees no GPU", file=sys.stderr)
        return
    peers.install_rmm()
    program = build_program(build, "alloc", f"-DTORCH_FOLDER={Path(torch.__file__).parent}")
    for peer_name, case, ours, peer in measure(program):
        yield make_row("alloc", case, "us", ours, peer_name, peer, 8 if "8 threads" in case else 1)
    yield from alloc_trace.benchmark(build)
    yield from alloc_training.benchmark(build)
    sys.path += [str(build.resolve() / "python"), str(peers.install_torch_memory_saver())]
    import alloc_sleep  # it imports this build's package

    yield from alloc_sleep.benchmark()


def launches(build: Path) -> Iterator[Row]:
    if reason := launch.why_no_gpu(build):
        print(f"launch is skipped: {reason}", file=sys.stderr)
        return
    peers.install_tvm()
    program = build_program(build, "launch")
    for peer_name, case, ours, peer in measure(program, peers.DEPS / "tvm" / "lib"):
        version = f" {peers.TVM_VERSION}" if peer_name == "TVM" else ""
        yield make_row("launch", case, "us", ours, peer_name + version, peer)
    yield from launch.against_python(program)


def gpu_collectives(build: Path) -> Iterator[Row]:
    if reason := launch.why_no_gpu(build):
        print(f"gpu_ is skipped: {reason}", file=sys.stderr)
        return
    peers.install_gpu_collectives()
    program = build_program(build, "gpu_collectives")
    for mode, ranks in itertools.product(["threads", "processes"], [2, 4, 8]):
        for title, case, ours, peer in measure(program, mode, ranks):
            name, peer_name = title.split()
            yield make_row(name, case, "us", ours, GPU_PEERS[peer_name], peer)


def run_all(build: Path, only: str, mpis: list[str], rank_counts: list[int]) -> Iterator[Row]:
    def wanted(name: str) -> bool:
        return name.startswith(tuple(only.split(",")))

    if wanted("dispatch"):
        yield from dispatch(build)
    if wanted("dispatch_python"):
        yield from dispatch_python.benchmark(build)
    if wanted("dispatch_replacement"):
        yield from replacements(build)
    if wanted("round_trip"):
        yield from round_trips(build)
    # Before the peers in Python, which leave a CUDA context in this process.
    if any(map(wanted, GPU_COLLECTIVES)):
        yield from gpu_collectives(build)
    if wanted("launch"):
        yield from launches(build)
    names = [name for name in COLLECTIVES if wanted(f"cpu_{name}")]
    if names:
        yield from cpu_collectives(build, names, mpis, rank_counts)
    if wanted("cpu_hosts"):
        with_tcp = [mpi for mpi in mpis if mpi != "impi"]
        yield from across_hosts(build, with_tcp)
        for ranks in pretend_hosts.rank_counts():
            for mpi in with_tcp:
                yield from across_pretend_hosts(build, mpi, ranks)
            yield from torch_backend.benchmark(build, [torch_backend.ACROSS_HOSTS], [ranks])
    if wanted("cpu_allreduce_deepspeed"):
        yield from against_deepspeed(build, rank_counts)
    if wanted("cpu_allreduce_gloo"):
        yield from gloo.benchmark(build, rank_counts)
    for name in filter(wanted, against_tvm.NAMES):
        yield from against_tvm.benchmark(build, name)
    if names := [name for name in torch_backend.NAMES if wanted(name)]:
        yield from torch_backend.benchmark(build, names, rank_counts)
    if wanted("alloc"):
        yield from allocation(build)
    if wanted("weights"):
        import weights  # it imports NumPy and safetensors

        yield from weights.benchmark(build_program(build, "weights"))
    if names := [name for name in LLAMA if wanted(name)]:
        import llama  # it imports PyTorch, which takes seconds

        yield from llama.benchmark(build, names)


def draw_plots(rows: list[Row], folder: Path) -> None:
    try:
        import plots
    except ModuleNotFoundError as error:
        print(f"no plots are drawn: {error}", file=sys.stderr)
        return
    if plots.draw_all(rows, folder):
        print(f"the plots are in {folder}", file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--only", default="", help="prefixes of names, separated by commas")
    mpis = [mpi for mpi in MPI_NAMES if mpi != "impi" or platform.machine() == "x86_64"]
    parser.add_argument("--mpi", nargs="+", choices=mpis, default=mpis)
    parser.add_argument(
        "--ranks",
        type=int,
        nargs="+",
        default=[2, *(count for count in (4, 8) if count <= cores())],
        help="for CPU collectives; by default 2, 4 and 8, as far as there are cores",
    )
    arguments = parser.parse_args()
    rows: list[Row] = []
    for row in run_all(arguments.build, arguments.only, arguments.mpi, arguments.ranks):
        rows.append(row)
        text = ",\n".join(map(json.dumps, rows))  # after every row, in case a later one fails
        (arguments.build / "bench.json").write_text(f"[\n{text}\n]\n")
    if not rows:
        print(f"no benchmark that can run here starts with '{arguments.only}'", file=sys.stderr)
        return 1
    print(table(rows))
    draw_plots(rows, arguments.build / "plots")
    return 0


if __name__ == "__main__":
    sys.exit(main())
