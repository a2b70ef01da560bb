"""Trains a model on sequences of varying lengths, on Galop's pool and on PyTorch's allocator.

Each allocator has a process of its own, and they take turns at the same batches.
"""

import contextlib
import json
import math
import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from rows import Row, make_row

TURNS, STEPS, BATCH, LENGTHS = 7, 8, 4, (32, 1024)
SETTINGS = {"Galop": "", "PyTorch": "", "PyTorch, expandable": "expandable_segments:True"}


def train(name: str) -> None:
    """Takes a turn for each line of input, and prints its figures."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    from checkpoints import SMOLLM2_SHAPE

    if name == "Galop":
        import galop.torch

        galop.torch.use_allocator(galop.Resource("cuda:0").pool())
    torch.manual_seed(0)
    torch.backends.cuda.enable_cudnn_sdp(False)  # it would spend the time planning for each length
    with torch.device("cuda"):
        model = LlamaForCausalLM(LlamaConfig(**SMOLLM2_SHAPE)).to(torch.bfloat16)
    optimizer, lengths = torch.optim.AdamW(model.parameters()), random.Random(0)
    for _ in sys.stdin:
        start = time.perf_counter()
        for _ in range(STEPS):
            ids = torch.randint(1000, (BATCH, lengths.randint(*LENGTHS)), device="cuda")
            loss = model(ids, labels=ids).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        figures = {"loss": loss.item(), "ms": (time.perf_counter() - start) * 1e3 / STEPS}
        print(json.dumps(figures | {"MiB": torch.cuda.max_memory_reserved() / 2**20}), flush=True)


def benchmark(build: Path) -> Iterator[Row]:
    turns: dict[str, list[dict[str, float]]] = {name: [] for name in SETTINGS}
    environment = os.environ | {"PYTHONPATH": str(build / "python")}
    with contextlib.ExitStack() as stack:
        trainers = {
            name: stack.enter_context(
                subprocess.Popen(
                    [sys.executable, __file__, name],
                    env=environment | {"PYTORCH_CUDA_ALLOC_CONF": setting},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                )
            )
            for name, setting in SETTINGS.items()
        }
        for _ in range(1 + TURNS):
            for name, trainer in trainers.items():
                assert trainer.stdin and trainer.stdout
                trainer.stdin.write(b"\n")
                trainer.stdin.flush()
                turns[name].append(json.loads(trainer.stdout.readline()))
    ours, case = turns.pop("Galop"), "varying lengths"
    for name, theirs in turns.items():
        if not math.isclose(ours[-1]["loss"], theirs[-1]["loss"], rel_tol=0.02):
            raise SystemExit(f"the losses differ: {ours[-1]}, and {theirs[-1]} on {name}")
        times = [[turn["ms"] for turn in each[1:]] for each in (ours, theirs)]
        yield make_row("alloc_train_step", case, "ms", times[0], name, times[1])
        peaks = [ours[-1]["MiB"]], [theirs[-1]["MiB"]]
        yield make_row("alloc_train_reserve", case, "MiB", peaks[0], name, peaks[1])


if __name__ == "__main__":
    train(sys.argv[1])
