"""Chat templates. One is a program that came with a download, so it runs in Jinja's sandbox."""

import json
import resource
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from files import RefusalError, is_there, read_settings, read_text

MAX_SECONDS = 5  # of CPU time
MAX_BYTES = 1 << 30

Message = dict[str, str]


class GenerationTag(Extension):
    """{% generation %} marks the assistant's part for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> jinja2.nodes.Node:
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), True))


class Variables(Namespace):
    """A namespace through which a template cannot give Python special methods to call."""

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("__") and name != "__class__":
            raise AttributeError(name)
        return super().__getattribute__(name)


def raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def sandbox() -> jinja2.Environment:
    """It has the settings and the names that templates expect from transformers."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[GenerationTag, "jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = to_json
    environment.globals.update(
        dict=lambda *pairs, **items: dict(*pairs, **items),  # not the class, with its methods
        namespace=Variables,
        raise_exception=raise_exception,
        strftime_now=lambda layout: time.strftime(layout),
    )
    return environment


@contextmanager
def bounded() -> Iterator[None]:
    """The sandbox does not limit time or memory."""

    def give_up(*_: object) -> NoReturn:
        raise TimeoutError(f"it takes more than {MAX_SECONDS} seconds")

    limits = resource.getrlimit(resource.RLIMIT_AS)
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    if not 0 <= limits[0] <= in_use + MAX_BYTES:
        resource.setrlimit(resource.RLIMIT_AS, (in_use + MAX_BYTES, limits[1]))
    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS, 0.1)  # again, if Jinja catches the error
    try:
        yield
    except MemoryError as error:
        raise MemoryError(f"it needs more than {MAX_BYTES >> 20} MiB") from error
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_AS, limits)


def find_template(folder: Path) -> tuple[Path, Any]:
    """The file that has the template, and its source or None."""
    if is_there(path := folder / "chat_template.jinja"):
        return path, read_text(path)
    source = read_settings(path := folder / "tokenizer_config.json").get("chat_template")
    if isinstance(source, list):
        source = {str(x.get("name")): x.get("template") for x in source if isinstance(x, dict)}
    return path, source.get("default") if isinstance(source, dict) else source


def special_tokens(folder: Path) -> dict[str, str]:
    """Such as bos_token, which templates use by name."""
    settings = read_settings(folder / "tokenizer_config.json")
    if "added_tokens_decoder" not in settings:  # the older layout
        settings |= read_settings(folder / "special_tokens_map.json")
    if isinstance(extra := settings.get("extra_special_tokens"), dict):
        settings |= extra
    tokens = {
        name: value.get("content") if isinstance(value, dict) else value
        for name, value in settings.items()
        if name.endswith("_token")
    }
    return {name: token for name, token in tokens.items() if isinstance(token, str)}


class ChatTemplate:
    def __init__(self, folder: Path) -> None:
        self.path, self.source = find_template(folder)
        if not (self.source and isinstance(self.source, str)):
            raise RefusalError(f"{folder} has no chat template: leave out --chat")
        self.tokens = special_tokens(folder)

    def render(self, messages: list[Message]) -> str:
        """The conversation as the model expects it, up to where the next answer begins."""
        given = {"messages": messages, "tools": None, "documents": None}
        try:
            with bounded():
                template = sandbox().from_string(self.source)
                return template.render(self.tokens | given, add_generation_prompt=True)
        except Exception as error:  # a template can raise any
            raise RefusalError(f"the chat template in {self.path} failed: {error}") from error
