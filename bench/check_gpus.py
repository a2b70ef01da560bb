"""Checks the GPU collectives on all of this host's GPUs, and times ours beside NCCL's.

It goes on after a failure, and writes all that it finds in one report. With one GPU, NCCL's ranks
are processes that talk through loopback: the results are then checked, but the times mean nothing.
"""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rows import markdown

ROOT = Path(__file__).parents[1]
COLLECTIVES = ["allreduce", "allgather", "reduce_scatter", "broadcast", "all_to_all", "send_recv"]
SUITES = "conformance or gpu_faults or abandoned or queueing or separate or copies or symmetric"
SETTINGS = ("GALOP_", "NCCL_", "CUDA_VISIBLE_DEVICES")
MOST_RANKS = 8
LONGEST_OUTPUT = 20_000


def run(*command: object, **variables: str) -> subprocess.CompletedProcess[str]:
    words, environment = list(map(str, command)), os.environ | variables
    return subprocess.run(words, capture_output=True, text=True, env=environment, cwd=ROOT)


def quoted(text: str) -> str:
    return f"```\n{text.strip()[-LONGEST_OUTPUT:]}\n```".replace(str(Path.home()), "~")


@dataclass
class Report:
    sections: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def add(self, title: str, text: str, failed: bool = False) -> None:
        self.sections.append(f"## {title}{': FAILED' if failed else ''}\n\n{text}")
        self.failures += [title] * failed
        print(self.sections[-1], end="\n\n", flush=True)


def describe_host(build: Path) -> str:
    lines = [f"Linux {platform.release()}, {platform.machine()}"]
    lines += [f"{name}={value}" for name, value in os.environ.items() if name.startswith(SETTINGS)]
    commands = [
        ["git", "describe", "--always", "--dirty"],
        [str(build / "galop"), "info"],
        ["nvidia-smi", "--query-gpu=name,driver_version,pcie.link.gen.max", "--format=csv"],
        ["nvidia-smi", "topo", "-m"],
    ]
    lines += [run(*command).stdout for command in commands if shutil.which(command[0])]
    return quoted("\n".join(line.rstrip() for line in lines))


@dataclass
class Timing:
    """`galop bench` checks every result."""

    build: Path
    mode: str
    workers: int
    largest: str
    shares_gpu: bool

    def measure(self, name: str, backend: str) -> list[dict[str, Any]]:
        options = [f"--mode={self.mode}", f"--workers={self.workers}", f"--backend={backend}"]
        sizes = ["--min-bytes=1K", f"--max-bytes={self.largest}"]
        command = [self.build / "galop", "bench", name, "--device=cuda", "--json", *options, *sizes]
        own_hosts = {"GALOP_WORKER": f"{self.build}/tests/own-host-worker"}
        result = run(*command, **own_hosts if self.shares_gpu else {})
        result.check_returncode()
        rows: list[dict[str, Any]] = json.loads(result.stdout)
        return rows

    def add_to(self, report: Report, names: list[str], has_nccl: bool) -> None:
        with_nccl = has_nccl and (self.mode == "process" or not self.shares_gpu)
        lines = [["Collective", "Bytes", "Galop (us)", "NCCL (us)", "Ratio", "Galop's method"]]
        errors = []
        for name in names:
            rows: dict[str, list[dict[str, Any]]] = {"cuda": [], "nccl": []}
            for backend in ["cuda", "nccl"][: 1 + with_nccl]:
                try:
                    rows[backend] = self.measure(name, backend)
                except subprocess.CalledProcessError as error:
                    errors.append(f"{name} on {backend}: {error.stderr.strip()}")
            lines += side_by_side(name, rows["cuda"], rows["nccl"])
        text = markdown(lines) + ("\n\n" + quoted("\n".join(errors)) if errors else "")
        report.add(f"{self.workers} {self.mode} ranks", text, bool(errors))


def side_by_side(name: str, ours: list[Any], theirs: list[Any]) -> list[list[str]]:
    by_size = [{row["bytes"]: row for row in rows} for rows in (ours, theirs)]
    lines = []
    for size in sorted(by_size[0] | by_size[1]):
        a, b = (rows.get(size) for rows in by_size)
        times = [f"{row['time_us']:.2f}" if row else "" for row in (a, b)]
        ratio = f"{b['time_us'] / a['time_us']:.2f}" if a and b else ""
        lines.append([name, str(size), *times, ratio, a["method"] if a else ""])
    return lines


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--report", type=Path, help="gpu-report.md in the build by default")
    parser.add_argument("--tests", default=SUITES, help="for pytest's -k; empty for none")
    parser.add_argument("--max-bytes", help="64M by default, and 16K with one GPU")
    parser.add_argument("names", nargs="*", default=COLLECTIVES, help="of `galop bench`")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    info = json.loads(run(build / "galop", "info", "--json").stdout)
    backends = {backend["name"]: backend for backend in info["backends"]}
    gpus, report = len(info["gpus"]), Report()
    report.add("Host", describe_host(build), failed=not backends["cuda"]["usable"])
    if arguments.tests and gpus:
        pytest = [sys.executable, "-m", "pytest", "tests/test_programs.py", "-rfs", "--tb=short"]
        tests = run(*pytest, "-m", "gpu", "-k", arguments.tests, GALOP_BUILD=str(build))
        report.add("Tests", quoted(tests.stdout + tests.stderr), tests.returncode != 0)
    workers, shares_gpu = min(max(gpus, 2), MOST_RANKS), gpus < 2
    largest = arguments.max_bytes or ("16K" if shares_gpu else "64M")
    for mode in ["thread", "process"] if gpus else []:
        timing = Timing(build, mode, workers, largest, shares_gpu)
        timing.add_to(report, arguments.names, backends["nccl"]["usable"])
    place = "one GPU, so the times mean nothing" if shares_gpu else f"{workers} GPUs"
    verdict = f"All results are right, for {workers} ranks on {place}."
    verdict = f"FAILED: {', '.join(report.failures)}." if report.failures else verdict
    path = arguments.report or build / "gpu-report.md"
    path.write_text("\n\n".join(["# Galop on this host's GPUs", verdict, *report.sections]) + "\n")
    print(f"{verdict}\nThe report is {path}.")
    return bool(report.failures)


if __name__ == "__main__":
    sys.exit(main())
