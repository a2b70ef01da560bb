"""Checks the GPU collectives on all of this host's GPUs, and times ours beside NCCL's.

With one GPU, NCCL's ranks are processes that talk through loopback: the results are then checked,
but the times mean nothing.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from rows import markdown

COLLECTIVES = ["allreduce", "allgather", "reduce_scatter", "broadcast", "all_to_all", "send_recv"]
MOST_RANKS = 8


def galop(build: Path, *arguments: object, environment: dict[str, str] | None = None) -> Any:
    command = [str(word) for word in (build / "galop", *arguments, "--json")]
    return json.loads(
        subprocess.run(command, check=True, stdout=subprocess.PIPE, env=environment).stdout
    )


def compare(build: Path, name: str, workers: int, largest: str, share: bool) -> list[list[str]]:
    """`galop bench` checks every result."""
    environment = os.environ | ({"GALOP_WORKER": f"{build}/tests/own-host-worker"} if share else {})
    options = [
        "--device=cuda",
        "--mode=process",
        f"--workers={workers}",
        "--min-bytes=1K",
        f"--max-bytes={largest}",
    ]
    ours, theirs = (
        galop(build, "bench", name, *options, f"--backend={backend}", environment=environment)
        for backend in ("cuda", "nccl")
    )
    return [
        [
            name,
            str(a["bytes"]),
            f"{a['time_us']:.2f}",
            f"{b['time_us']:.2f}",
            f"{b['time_us'] / a['time_us']:.2f}",
            a["method"],
        ]
        for a, b in zip(ours, theirs, strict=True)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--max-bytes", help="64M by default, and 16K with one GPU")
    parser.add_argument(
        "names", nargs="*", default=COLLECTIVES, help="collectives of `galop bench`"
    )
    arguments = parser.parse_args()
    gpus = len(galop(arguments.build, "info")["gpus"])
    workers, share = min(max(gpus, 2), MOST_RANKS), gpus < 2
    largest = arguments.max_bytes or ("16K" if share else "64M")
    lines = [["Collective", "Bytes", "Galop (us)", "NCCL (us)", "Ratio", "Galop's method"]]
    try:
        for name in arguments.names:
            lines += compare(arguments.build.resolve(), name, workers, largest, share)
    except subprocess.CalledProcessError:
        return 1  # it has said why
    print(markdown(lines))
    place = "one GPU, so the times mean nothing" if share else f"{workers} GPUs"
    print(f"\nAll results are right, for {workers} ranks on {place}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
