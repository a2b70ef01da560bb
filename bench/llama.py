"""`galop generate` against llama.cpp and the floor that memory sets, in turns."""

import os
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

import peers
from llama_engines import SHORT, Case, Galop, LlamaBench
from llama_weights import Weights
from rows import Row, make_row

TOLERANCE = 0.25  # the logits' deviation is about 1, so a wrong token is about 4 below the best


@dataclass
class Plan:
    device: str
    cores: list[int]
    tokens: int  # decoded in a sample
    rounds: int
    repeats: int  # samples in a round
    ours: list[tuple[int, list[int]]]  # for each process: workers, and its prompts' lengths
    theirs: list[str]  # for each process: llama-bench's options


def plan_for(host: str) -> Plan | None:
    """`host` is gpu, or cpu and a number of cores. None if there is no such hardware here."""
    cores = sorted(os.sched_getaffinity(0))
    if host == "gpu":
        theirs = [
            "-p 0 -n 32 -d 0,2048 -ub 2048 -fa on,off",
            "-p 2048 -n 0 -ub 512,2048 -fa on,off",
        ]
        plan = Plan("cuda", cores, 32, 3, 3, [(n, [SHORT, 2048]) for n in (1, 2)], theirs)
        return plan if torch.cuda.is_available() else None
    count = int(host.removeprefix("cpu"))
    # The long context has processes of its own, which read it once.
    tests = ["-p 0 -n 16", "-p 0 -n 16 -d 1024", "-p 256 -n 0"]
    theirs = [f"{test} -t {count} -fa {flash}" for test in tests for flash in ["on", "off"]]
    plan = Plan("cpu", cores[:count], 16, 5, 1, [(count, [SHORT, 256]), (count, [1024])], theirs)
    return plan if count <= len(cores) else None


def rate_meter(device: str) -> Callable[[], float]:
    """Gives bytes read in a millisecond, by the faster of a sum and a matrix-vector product."""
    if device == "cpu":  # NumPy asks for huge pages
        matrix = torch.from_numpy(np.ones((1 << 15, 1 << 14), np.float32))
    else:
        matrix = torch.ones((1 << 16, 1 << 14), device=device)

    def seconds(read: Callable[[], Any]) -> float:
        repeats = 1 if device == "cpu" else 16  # queued together, which hides their launches
        start = time.perf_counter()
        torch.stack([read() for _ in range(repeats)]).cpu()
        return (time.perf_counter() - start) / repeats

    reads = [matrix.sum, lambda: matrix.mv(matrix[0])[0]] * 2
    return lambda: float(matrix.nbytes / min(map(seconds, reads)) / 1e3)


def check(reference: Any, prompt: list[int], answers: set[tuple[int, ...]]) -> None:
    """Every token must be the best in float32, or as near as bfloat16 allows."""
    for answer in answers:
        ids = torch.tensor([[*prompt, *answer]], device=reference.device)
        logits = reference(ids[:, :-1], logits_to_keep=len(answer), use_cache=False).logits[0]
        shortfall = (logits.max(-1).values - logits.gather(1, ids.T[len(prompt) :])[:, 0]).max()
        if not shortfall <= TOLERANCE:
            raise RuntimeError(f"Galop chose a token {shortfall:.3g} below the best")


def fastest(theirs: list[LlamaBench], case: Case) -> tuple[str, list[float]]:
    """The settings with the lowest median, and their samples."""
    found = {key[1]: x for peer in theirs for key, x in peer.samples.items() if key[0] == case}
    return min(found.items(), key=lambda item: statistics.median(item[1]))


def in_the_running(theirs: list[LlamaBench], peer: LlamaBench) -> bool:
    return any(
        min(samples) < 1.1 * min(fastest(theirs, case)[1])
        for (case, _), samples in peer.samples.items()
    )


def measure(
    plan: Plan, program: Path, weights: Weights, folder: Path
) -> tuple[list[Galop], list[LlamaBench], list[float]]:
    """Gives the engines, which hold their samples, and the rates at which memory was read."""
    vocabulary = range(weights.config.vocab_size)
    prompts = {n: random.Random(n).sample(vocabulary, n) for _, x in plan.ours for n in x}
    answers: dict[int, set[tuple[int, ...]]] = defaultdict(set)
    peer_program, read_rate = peers.build_llama_bench(plan.device), rate_meter(plan.device)
    ours, theirs, rates = [], [], []
    with ExitStack() as stack:
        for workers, _ in plan.ours:
            options = [f"--device={plan.device}", f"--workers={workers}"]
            ours.append(Galop(plan.cores, program, folder, plan.tokens, *options))
            stack.enter_context(closing(ours[-1]))
        for engine, (_, lengths) in zip(ours, plan.ours, strict=True):
            for length in lengths:  # a warm-up, as llama-bench has
                engine.answer(prompts[length])
            engine.samples.clear()
        for round_ in range(plan.rounds):
            for i, test in enumerate(plan.theirs):
                if round_ == 0:
                    test += f" -r {plan.repeats}"
                    theirs.append(LlamaBench(plan.cores, peer_program, folder, plan.rounds, test))
                    stack.enter_context(closing(theirs[-1]))
                if round_ < 2 or in_the_running(theirs, theirs[i]):
                    theirs[i].run_round()
            for engine, (_, lengths) in zip(ours, plan.ours, strict=True):
                for length in lengths * plan.repeats:
                    answers[length].add(engine.answer(prompts[length]))
            rates.append(read_rate())
            time.sleep(0.2)  # until PyTorch's threads stop spinning
    for length, prompt in prompts.items():
        check(weights.reference, prompt, answers[length])
    return ours, theirs, rates


def compare(name: str, plan: Plan, program: Path, weights: Weights, folder: Path) -> Iterator[Row]:
    ours, theirs, rates = measure(plan, program, weights, folder)
    cases = dict.fromkeys(case for peer in theirs for case, _ in peer.samples)
    for engine, (workers, _) in zip(ours, plan.ours, strict=True):
        for case in filter(engine.samples.__contains__, cases):
            label = f"decode after {case.length}" if case.decoding else f"prompt of {case.length}"
            label = label.removesuffix(f" after {SHORT}")
            if workers != plan.ours[0][0]:
                label += f", {workers} workers"
            unit, times = "ms/token" if case.decoding else "ms", engine.samples[case]
            settings, peer_times = fastest(theirs, case)
            yield make_row(name, label, unit, times, f"llama.cpp, {settings}", peer_times)
            if label == "decode":
                floor = [weights.bytes_per_token() / rate for rate in rates]
                floor_name = f"floor, at {statistics.median(rates) / 1e6:.4g} GB/s"
                yield make_row(name, label, unit, times, floor_name, floor)


def benchmark(build: Path, names: list[str]) -> Iterator[Row]:
    """A name is llama_HOST_SHAPE."""
    for name in names:
        _, host, shape = name.split("_")
        if not (plan := plan_for(host)):
            print(f"{name} is skipped: this host lacks the hardware", file=sys.stderr)
            continue
        torch.set_num_threads(len(plan.cores))
        with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
            weights = Weights(shape, plan.device)
            weights.save(Path(scratch))
            rows = list(compare(name, plan, build / "galop", weights, Path(scratch)))
        torch.cuda.empty_cache()
        yield from rows
