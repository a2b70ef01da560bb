"""Continues a prompt with a Llama-architecture checkpoint, split over Galop's workers.

This script fetches the checkpoint and turns text into tokens and back. The `llama` program does
the rest, and receives any option that this script does not know.
"""

import argparse
import json
import logging
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import (
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
)
from huggingface_hub.utils.tqdm import disable_progress_bars
from tokenizers import Tokenizer

from toy_checkpoint import write_toy_checkpoint

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEEDED_FILES = ["*config.json", "tokenizer.json", "model*.safetensors", "model*.index.json"]


class RefusalError(Exception):
    """Something that the user can fix, said in one line."""


def fetch(model: str) -> Path | None:
    """Returns the checkpoint's folder, or None if it is not cached and the hub is out of reach."""
    if Path(model).expanduser().is_dir():
        return Path(model).expanduser()
    if model.startswith(("/", ".", "~")):
        raise RefusalError(f"there is no folder {model}")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    if not sys.stderr.isatty():
        disable_progress_bars()
    try:
        return Path(snapshot_download(model, allow_patterns=NEEDED_FILES))
    except (HFValidationError, RepositoryNotFoundError) as error:
        raise RefusalError(
            f"{model} is neither a folder nor a model that you may read on the hub"
        ) from error
    except (LocalEntryNotFoundError, HfHubHTTPError) as error:
        answer = error if isinstance(error, HfHubHTTPError) else error.__cause__
        if isinstance(answer, HfHubHTTPError) and answer.response.status_code < 500:
            raise RefusalError(
                f"the hub refused {model} (HTTP {answer.response.status_code})"
            ) from error
        return None
    except OSError as error:
        raise RefusalError(f"cannot download {model}: {error}") from error
    except Exception as error:  # the HTTP client's own errors, whose types vary by version
        if not type(error).__module__.startswith("http"):
            raise
        return None


def read_tokenizer(folder: Path) -> Tokenizer:
    path = folder / "tokenizer.json"
    try:
        recipe = json.loads(path.read_bytes())
        return Tokenizer.from_str(json.dumps(recipe | {"truncation": None, "padding": None}))
    except Exception as error:  # tokenizers raises the base class
        raise RefusalError(f"cannot read {path}: {error}") from error


def stream_text(command: list[str], tokenizer: Tokenizer, prompt: str, scratch: Path) -> int:
    """Prints the prompt and its continuation as it comes. Returns the program's exit status."""
    ids: list[int] = tokenizer.encode(prompt).ids
    shown = len(tokenizer.decode(ids))
    unprinted = prompt  # held back until the model is known to work
    (scratch / "prompt").write_text(" ".join(map(str, ids)))
    command = [*command, "--input", str(scratch / "prompt")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
        assert run.stdout
        for line in run.stdout:
            ids.append(int(line))
            text = tokenizer.decode(ids).rstrip("\ufffd")  # a character may span tokens
            print(unprinted + text[shown:], end="", flush=True)
            unprinted, shown = "", max(shown, len(text))
    if run.returncode == 0:
        print(tokenizer.decode(ids)[shown:], flush=True)
    return run.returncode if run.returncode >= 0 else 1


def generate(arguments: argparse.Namespace, options: list[str], scratch: Path) -> int:
    folder = fetch(arguments.model)
    if folder is None:
        print(
            f"llama: the Hugging Face hub cannot be reached, so {arguments.model} is not here.\n"
            "llama: running a small generated checkpoint instead; its output is not language.",
            file=sys.stderr,
        )
        folder = write_toy_checkpoint(scratch)
    stats = scratch / "stats.json"
    command = [arguments.program, "generate", "--ids", str(folder), "--stats", str(stats), *options]
    command += ["--mode", arguments.mode, "--workers", arguments.workers]
    if arguments.mode == "mpi":
        launcher = shlex.split(os.environ.get("MPIEXEC", "mpiexec"))
        command = [*launcher, "-n", arguments.workers, *command]
    status = stream_text(command, read_tokenizer(folder), arguments.prompt, scratch)
    if status == 0 and stats.exists():
        milliseconds = json.loads(stats.read_text())["ms_per_token"]
        if milliseconds:
            print(f"[{1000 / milliseconds:.0f} tokens/s]", file=sys.stderr)
    return status


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a hub id or a folder")
    parser.add_argument("--prompt", default="The three laws of motion are")
    parser.add_argument("--workers", default="2")
    parser.add_argument("--mode", default="thread", help="with mpi, $MPIEXEC or mpiexec is run")
    parser.add_argument("--program", default=str(Path(__file__).parents[2] / "build" / "galop"))
    arguments, options = parser.parse_known_args()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            return generate(arguments, options, Path(scratch))
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (RefusalError, OSError) as error:
        print(f"llama: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
