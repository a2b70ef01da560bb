"""Turning text into tokens, and tokens into text as they come."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer

from files import RefusalError, is_there, read_settings, read_text

TOKEN_FIELDS = ("content", "single_word", "lstrip", "rstrip", "normalized", "special")


def add_tokens(tokenizer: Tokenizer, added: dict[str, Any]) -> None:
    """Some fine-tunes list their own tokens only in tokenizer_config.json."""
    for number, fields in sorted(added.items(), key=lambda item: int(item[0])):
        token = AddedToken(**{key: fields[key] for key in TOKEN_FIELDS if key in fields})
        tokenizer.add_tokens([token])
        if (found := tokenizer.token_to_id(token.content)) != int(number):
            raise ValueError(f"{token.content!r} is token {number}, but {found} in tokenizer.json")


def read_tokenizer(folder: Path) -> Tokenizer:
    path = folder / "tokenizer.json"
    if not is_there(path):
        raise RefusalError(
            f"{folder} has no tokenizer.json; transformers' AutoTokenizer writes one from other "
            "forms, with save_pretrained"
        )
    recipe = read_text(path)
    settings = read_settings(folder / "tokenizer_config.json")
    try:
        tokenizer = Tokenizer.from_str(recipe)
        path = folder / "tokenizer_config.json"
        add_tokens(tokenizer, settings.get("added_tokens_decoder") or {})
    except Exception as error:  # tokenizers raises the base class
        raise RefusalError(f"cannot read {path}: {error}") from error
    tokenizer.no_truncation()  # these three are for training
    tokenizer.no_padding()
    if getattr(tokenizer.model, "dropout", None):
        tokenizer.model.dropout = None
    return tokenizer


def decode_stream(
    tokenizer: Tokenizer, before: Sequence[int], tokens: Iterable[int]
) -> Iterator[str]:
    """The text that the tokens add to those before, in pieces.

    A token's text can depend on the one before it, and a character can span tokens. So each piece
    is decoded after the tokens of the last one, and waits until it ends in a whole character.
    """
    context, waiting = list(before), []
    known = len(tokenizer.decode(context))
    for token in tokens:
        waiting.append(token)
        piece = tokenizer.decode(context + waiting)[known:]
        if piece and not piece.endswith("\ufffd"):
            yield piece
            context, waiting = waiting, []
            known = len(tokenizer.decode(context))
    yield tokenizer.decode(context + waiting)[known:]
