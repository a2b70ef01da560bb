"""A small inference engine: a Llama model, tensor-parallel in PyTorch, on process workers.

It serves several requests at once under asyncio, and streams their tokens. It answers each prompt
twice. The second time a worker is killed midway, and the tokens must be the same.

    python engine.py [MODEL] [--workers N] [--device cuda] [--tokens N] [--prompt TEXT]...
"""

import argparse
import asyncio
import itertools
import os
import signal
import sys
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import galop

PROMPTS = ["The three laws of motion are", "A recipe for pancakes:", "def fibonacci(n):"]


def load_shard(folder: Path) -> object:
    from llama_shard import Shard  # only the workers import PyTorch

    return Shard(folder)


class Engine:
    def __init__(self, session: galop.Session, folder: Path) -> None:
        self.session = session
        # Loading may take any time, and a worker that replaces another does it again.
        load = session.put(load_shard).options(timeout=float("inf"), restore=True)
        shard = load(folder=folder)
        self.step, self.forget = shard.method("step"), shard.method("forget")
        self.numbers = itertools.count()
        self.recoveries = 0

    async def generate(self, prompt: list[int], count: int) -> AsyncIterator[int]:
        """Greedy decoding. The steps of all requests take turns in the session's queue."""
        inputs = [prompt]  # of each step
        request, known, recoveries = next(self.numbers), 0, self.recoveries
        try:
            while len(inputs) <= count:
                # After a recovery, the new worker lacks this request's keys and values. Running
                # the same steps again gives it the same bits, which one long step would not.
                if recoveries != self.recoveries:
                    known, recoveries = 0, self.recoveries
                position = sum(map(len, inputs[:known]))
                try:
                    token = await self.step(request, position, inputs[known:])
                except galop.Error as error:
                    if recoveries == self.recoveries:  # else another request has seen to it
                        self.recover(error)
                    continue
                known = len(inputs)
                inputs.append([token])
                yield token
        finally:
            self.forget(request)

    def recover(self, error: galop.Error) -> None:
        """Holds up the event loop, so that no request queues a step meanwhile."""
        if error.code != galop.Code.PEER_LOST:
            raise error
        start = time.monotonic()
        self.session.recover()
        self.recoveries += 1
        print(f"{error}\nreplaced in {time.monotonic() - start:.2f} s", file=sys.stderr)


async def answer_all(
    engine: Engine, prompts: list[list[int]], count: int, on_token: Callable[[int, int], None]
) -> list[list[int]]:
    async def answer(number: int, prompt: list[int]) -> list[int]:
        tokens = []
        async for token in engine.generate(prompt, count):
            tokens.append(token)
            on_token(number, token)
        return tokens

    return await asyncio.gather(*itertools.starmap(answer, enumerate(prompts)))


def main() -> None:
    from huggingface_hub import snapshot_download
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tokens", type=int, default=24)
    parser.add_argument("--prompt", action="append")
    options = parser.parse_args()
    folder = Path(options.model)
    if not folder.is_dir():
        files = ["config.json", "tokenizer.json", "model*.safetensors*"]
        folder = Path(snapshot_download(options.model, allow_patterns=files))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    texts = options.prompt or PROMPTS
    prompts = [tokenizer.encode(text).ids for text in texts]

    with galop.Session(options.workers, mode="process", device=options.device) as session:
        engine = Engine(session, folder.resolve())
        victim = session.put(os.getpid)().get(options.workers - 1)
        streamed = itertools.count()

        def show(number: int, token: int) -> None:
            print(f"{number}:{tokenizer.decode([token])!r}", end=" ", flush=True)

        def show_and_kill(number: int, token: int) -> None:
            show(number, token)
            if next(streamed) == (len(prompts) * options.tokens - 1) // 2:
                print(flush=True)
                os.kill(victim, signal.SIGKILL)

        calm = asyncio.run(answer_all(engine, prompts, options.tokens, show))
        print("\n")
        troubled = asyncio.run(answer_all(engine, prompts, options.tokens, show_and_kill))
        print("\n")

    for text, tokens in zip(texts, troubled, strict=True):
        print(text + tokenizer.decode(tokens), end="\n\n")
    if troubled != calm:
        sys.exit("the tokens differ")
    print(f"the same tokens, with {engine.recoveries} worker replaced")


if __name__ == "__main__":
    main()
