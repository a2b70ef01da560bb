"""Downloading a checkpoint from the Hugging Face hub, into that library's cache."""

import glob
import logging
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from huggingface_hub import constants, get_session, snapshot_download
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
)
from huggingface_hub.utils.tqdm import disable_progress_bars

from files import RefusalError, read_settings

INDEX = "model.safetensors.index.json"
MLC_CONFIG = "mlc-chat-config.json"
MLC_INDEXES = ["tensor-cache.json", "ndarray-cache.json"]
SMALL_FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    INDEX,
    MLC_CONFIG,
    *MLC_INDEXES,
]


class UnreachableError(RefusalError):
    def __init__(self, model: str) -> None:
        super().__init__(
            f"{model} is neither a folder nor in the cache, and the Hugging Face hub cannot be "
            "reached"
        )


def limit_wait(request: Any) -> None:
    """The library sets no deadline on listing a model's files, and a hub can fall silent."""
    limits = request.extensions["timeout"]
    limits.update({step: x or constants.HF_HUB_DOWNLOAD_TIMEOUT for step, x in limits.items()})


def download(model: str, names: Iterable[str], revision: str | None = None) -> Path:
    """Fetches those of the files that the model has, and gives their folder."""
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    if not (sys.stderr and sys.stderr.isatty()):
        disable_progress_bars()
    if limit_wait not in (hooks := get_session().event_hooks["request"]):
        hooks.append(limit_wait)
    patterns = [glob.escape(name) for name in names]
    try:
        return Path(snapshot_download(model, revision=revision, allow_patterns=patterns))
    except GatedRepoError as error:
        raise RefusalError(
            f"{model} is gated: accept its terms on the hub, and run `hf auth login`"
        ) from error
    except (HFValidationError, RepositoryNotFoundError) as error:
        raise RefusalError(
            f"{model} is neither a folder nor a model that you may read on the hub"
        ) from error
    except (LocalEntryNotFoundError, HfHubHTTPError) as error:
        answer = error if isinstance(error, HfHubHTTPError) else error.__cause__
        if isinstance(answer, HfHubHTTPError) and (code := answer.response.status_code) < 500:
            raise RefusalError(
                f"{model} is not a folder, and the hub refused it (HTTP {code})"
            ) from error
        raise UnreachableError(model) from error
    except OSError as error:
        raise RefusalError(f"cannot download {model}: {error}") from error
    except Exception as error:  # the HTTP client's own errors, whose types vary by version
        if not type(error).__module__.startswith("http"):
            raise
        raise UnreachableError(model) from error


def fetch_settings(model: str) -> Path:
    """Fetches all but the weights, and gives the checkpoint's folder."""
    return download(model, SMALL_FILES)


def fetch_converted_weights(model: str, folder: Path) -> None:
    """Those of MLC-LLM."""
    index = next(filter(None, (read_settings(folder / name) for name in MLC_INDEXES)), {})
    try:
        names = {str(record["dataPath"]) for record in index["records"]}
    except (KeyError, TypeError) as error:
        raise RefusalError(f"{model} has no {MLC_INDEXES[0]} that lists its files") from error
    download(model, names, folder.name)


def fetch_weights(model: str, folder: Path) -> None:
    """Fetches the files that transformers would read, at the folder's revision, and no others."""
    if (folder / MLC_CONFIG).exists():
        fetch_converted_weights(model, folder)
        return
    chosen = read_settings(folder / "config.json").get("transformers_weights")
    whole = chosen or "model.safetensors"
    download(model, [whole], folder.name)
    index = whole if whole.endswith(".json") else INDEX
    if index == whole or not (folder / whole).exists():
        shards = read_settings(folder / index).get("weight_map")
        if not isinstance(shards, dict):
            raise RefusalError(f"{model} has no {whole} on the hub, and no index of shards")
        download(model, set(map(str, shards.values())), folder.name)
