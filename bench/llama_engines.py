"""The two programs that generate text, each kept loaded and run one round at a time."""

import json
import math
import signal
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Case(NamedTuple):
    """Reading a prompt of `length` tokens, in ms, or decoding after one, in ms a token."""

    length: int
    decoding: bool


SHORT = 1  # the prompt of plain decoding; llama-bench starts from an empty cache


class Engine:
    def __init__(self, cores: Sequence[int], *command: object) -> None:
        self.command = ["taskset", "-c", ",".join(map(str, cores)), *map(str, command)]
        self.process = subprocess.Popen(
            self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def read_line(self) -> str:
        assert self.process.stdout
        if line := self.process.stdout.readline():
            return str(line)
        raise subprocess.CalledProcessError(self.process.wait(), self.command)

    def close(self) -> None:
        with self.process:
            self.process.kill()


class Galop(Engine):
    def __init__(
        self, cores: Sequence[int], program: Path, folder: Path, tokens: int, *options: str
    ) -> None:
        generate = [program, "generate", "--ids", folder, "--turns", "--ignore-eos"]
        super().__init__(cores, *generate, f"--tokens={tokens + 1}", *options)
        self.samples: dict[Case, list[float]] = defaultdict(list)

    def answer(self, prompt: Sequence[int]) -> tuple[int, ...]:
        """What the prompt shares with the one before it is not read again."""
        print(*prompt, file=self.process.stdin, flush=True)
        tokens = []
        while not (line := self.read_line()).startswith("{"):
            tokens.append(int(line))
        stats = json.loads(line)
        self.samples[Case(len(prompt), decoding=False)].append(stats["prompt_ms"])
        self.samples[Case(len(prompt), decoding=True)].append(stats["ms_per_token"])
        return tuple(tokens)


class LlamaBench(Engine):
    """Runs every mix of the values in `options` in each round, and is stopped between rounds."""

    def __init__(
        self, cores: Sequence[int], program: Path, folder: Path, rounds: int, options: str
    ) -> None:
        # Naming the model again repeats the tests without loading it again.
        models = ",".join([str(folder / "model.gguf")] * rounds)
        super().__init__(cores, program, "-m", models, "-o", "jsonl", *options.split())
        self.tests = math.prod(len(word.split(",")) for word in options.split())
        self.samples: dict[tuple[Case, str], list[float]] = defaultdict(list)

    def run_round(self) -> None:
        self.process.send_signal(signal.SIGCONT)
        results = [self.read_line() for _ in range(self.tests)]
        self.process.send_signal(signal.SIGSTOP)  # while it prepares the next test, untimed
        for result in map(json.loads, results):
            settings = "flash attention" if result["flash_attn"] else "plain attention"
            if result["n_gen"]:
                case = Case(result["n_depth"] or SHORT, decoding=True)
            else:
                case = Case(result["n_prompt"], decoding=False)
                settings += f", batch {min(result['n_ubatch'], case.length)}"
            count = result["n_gen"] or 1
            self.samples[case, settings] += [ns / 1e6 / count for ns in result["samples_ns"]]
