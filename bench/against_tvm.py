"""Galop beside TVM's own runtime, both driven from Python, in a process of their own.

dispatch_disco is a call and a sync on two process workers. llama_library_* is decoding with the
library of examples/tvm/compile_llama.py: by `galop generate` on one worker, and by a loop over
TVM's VM.
"""

import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import launch
from llama_engines import Case, Galop
from rows import Row, cores, make_row

NAMES = ["dispatch_disco", "llama_library_cpu", "llama_library_gpu"]
SAMPLES, TRIPS = 9, 1000
TOKENS, PAGE = 64, 16
MAX_THREADS = 8
SPIN_SECONDS = 0.5  # after which the other side's TVM threads have gone to sleep


def benchmark(build: Path, name: str) -> Iterator[Row]:
    reason = launch.why_no_gpu(build) if name.endswith("gpu") else None
    if reason or not importlib.util.find_spec("tvm"):
        print(f"{name} is skipped: {reason or 'run scripts/setup.sh tvm'}", file=sys.stderr)
        return
    path = [build.resolve() / "python", *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))}
    with tempfile.TemporaryDirectory() as scratch:
        if name != "dispatch_disco":
            prepare_model(build, Path(scratch), name.endswith("gpu"))
        command = [sys.executable, __file__, name, str(build / "galop"), scratch]
        output = subprocess.check_output(command, env=environment, timeout=600)
    yield from map(json.loads, output.splitlines())


def prepare_model(build: Path, folder: Path, on_gpu: bool) -> None:
    from llama_weights import Weights  # it imports PyTorch, which takes seconds

    weights = Weights("135m", "cpu")
    weights.config.save_pretrained(folder)
    weights.save_safetensors(folder / "model.safetensors")
    example = Path(__file__).parents[1] / "examples/tvm/compile_llama.py"
    command: list[str | Path] = [sys.executable, example, folder, folder / "model.so"]
    if on_gpu:
        info = json.loads(subprocess.check_output([build / "galop", "info", "--json"]))
        command += ["--arch", re.findall(r"sm_\d+", info["gpus"][0]["features"])[0]]
    subprocess.run(command, check=True)


def microseconds(function: Any, sync: Callable[[], None]) -> float:
    for trips in [TRIPS // 10, TRIPS]:  # the workers have been asleep
        start = time.perf_counter()
        for number in range(trips):
            result = function(number)
            sync()
        seconds = time.perf_counter() - start
    assert [result.debug_get_from_remote(worker)[0] for worker in range(2)] == [TRIPS - 1] * 2
    return seconds / TRIPS * 1e6


def dispatch() -> Iterator[Row]:
    import tvm
    import tvm.runtime.disco.session as theirs

    from galop import disco as ours

    importlib.reload(theirs._ffi_api)  # `import tvm` fills it before Disco's library is open
    sessions = [ours.ProcessSession(2), theirs.ProcessSession(2)]
    functions = [session.get_global_func("ffi.Shape") for session in sessions]
    for case, sync in [("worker 0", "sync_worker_0"), ("both workers", "_sync_all")]:
        samples: list[list[float]] = [[], []]
        for _ in range(SAMPLES):
            for side, session in enumerate(sessions):
                samples[side].append(microseconds(functions[side], getattr(session, sync)))
        case, peer = f"a call, and a sync of {case}", f"Disco {tvm.__version__}"
        yield make_row("dispatch_disco", case, "us", samples[0], peer, samples[1], 3)
    for session in sessions:
        session.shutdown()


class BareVM:
    """The steps of MLC-LLM's engine, with no session."""

    def __init__(self, folder: Path, device: str) -> None:
        import tvm
        from tvm.runtime.vm import VirtualMachine

        import galop

        self.tvm, self.device = tvm, tvm.device(device)
        self.vm = VirtualMachine(tvm.runtime.load_module(str(folder / "model.so")), self.device)
        weights = galop.Weights(folder)
        self.parameters = tvm.runtime.convert(
            [
                tvm.runtime.from_dlpack(weights.read(each["name"])).copyto(self.device)
                for each in json.loads(self.vm["_metadata"]())["params"]
            ]
        )
        sizes = [1, TOKENS + 1, TOKENS + 1, PAGE, 0]
        self.cache = self.vm["create_tir_paged_kv_cache"](*(self.shape(x) for x in sizes))

    def shape(self, *extents: int) -> Any:
        return self.tvm.runtime.ShapeTuple(extents)

    def answer(self, token: int) -> tuple[tuple[int, ...], float]:
        """The new tokens, and the ms for each after the first."""
        import numpy as np

        names = ["clear", "add_sequence", "begin_forward", "end_forward"]
        clear, add, begin, end = (
            self.tvm.get_global_func(f"vm.builtin.kv_state_{name}") for name in names
        )
        embed, decode = self.vm["embed"], self.vm["decode"]
        reshape = self.tvm.get_global_func("vm.builtin.reshape")
        sequences, lengths = self.shape(0), self.shape(1)
        ids = self.tvm.runtime.empty([1], "int32", self.device)
        clear(self.cache)
        add(self.cache, 0)
        tokens, times = [token], []
        for _ in range(TOKENS + 1):
            rows = embed(ids.copyfrom(np.array(tokens[-1:], "int32")), self.parameters)
            begin(self.cache, sequences, lengths)
            output = decode(reshape(rows, self.shape(1, *rows.shape)), self.cache, self.parameters)
            end(self.cache)
            tokens.append(int(output[0].numpy().argmax()))
            times.append(time.perf_counter())
        return tuple(tokens[1:]), (times[-1] - times[0]) / TOKENS * 1e3


def decoding(name: str, program: Path, folder: Path) -> Iterator[Row]:
    device = "cuda" if name.endswith("gpu") else "cpu"
    threads = min(cores(), MAX_THREADS) if device == "cpu" else 1
    os.environ["TVM_NUM_THREADS"] = str(threads)  # for both sides
    options = ["--library", str(folder / "model.so"), "--device", device]
    ours = Galop(sorted(os.sched_getaffinity(0)), program, folder, TOKENS, *options)
    theirs, samples = BareVM(folder, device), []
    for first_token in range(SAMPLES + 1):
        time.sleep(SPIN_SECONDS)
        tokens, milliseconds = theirs.answer(first_token)
        time.sleep(SPIN_SECONDS)
        assert ours.answer([first_token]) == tokens
        samples.append(milliseconds)
    ours.close()
    case, peer = f"135m, {TOKENS} tokens", f"TVM {theirs.tvm.__version__}'s VM"
    warm = ours.samples[Case(1, decoding=True)][1:]
    yield make_row(name, case, "ms/token", warm, peer, samples[1:], threads)


def main(name: str, program: str, folder: str) -> None:
    rows = dispatch() if name == "dispatch_disco" else decoding(name, Path(program), Path(folder))
    for row in rows:
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
