"""Reading a checkpoint's small files."""

import json
from pathlib import Path
from typing import Any


class RefusalError(Exception):
    """Something that the user can fix, said in one line."""


def read_text(path: Path) -> str:
    if path.exists() and not path.is_file():  # reading a pipe could block for ever
        raise RefusalError(f"{path} is not a regular file")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise RefusalError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    if text.startswith("version https://git-lfs"):
        raise RefusalError(f"{path} is a Git LFS pointer: run `git lfs pull`")
    if "\0" in text:
        raise RefusalError(f"{path} is not UTF-8 text: save it as UTF-8")
    return text


def is_there(path: Path) -> bool:
    """A link that leads nowhere counts, so that it is an error and not an absent file."""
    return path.exists() or path.is_symlink()


def read_settings(path: Path) -> dict[str, Any]:
    """A JSON object, which is empty if there is no such file."""
    if not is_there(path):
        return {}
    try:
        settings = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise RefusalError(f"{path}: bad JSON: {error}") from error
    if not isinstance(settings, dict):
        raise RefusalError(f"{path} is JSON, but not an object")
    return settings
