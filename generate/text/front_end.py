"""What the user of `galop generate` types and sees."""

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from chat import ChatTemplate, Message, find_template
from controller import Controller
from files import RefusalError
from tokens import decode_stream, read_tokenizer


def locate(model: str) -> tuple[Path, Callable[[], None]]:
    """The checkpoint's folder, and a function that fetches its weights if they are not there."""
    if not model:
        raise RefusalError("the model's name is empty")
    if (folder := Path(model).expanduser() if model.startswith("~/") else Path(model)).is_dir():
        return folder, lambda: None
    if folder.exists():
        raise RefusalError(f"{model} is a file: give the checkpoint's folder")
    if model.startswith(("/", ".", "~")):
        raise RefusalError(f"there is no folder {model}")
    import hub  # which is slow to import

    folder = hub.fetch_settings(model)
    return folder, lambda: hub.fetch_weights(model, folder)


def checked(prompt: str) -> str:
    """Python turns bytes that are not UTF-8 into lone surrogates."""
    if any(letter == "\0" or "\ud800" <= letter <= "\udfff" for letter in prompt):
        raise RefusalError("the prompt is not UTF-8 text")
    return prompt


def read_input() -> str:
    text = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape") if sys.stdin else ""
    return text.replace("\r\n", "\n").removesuffix("\n")


def show(pieces: Iterable[str], lead: str = "") -> str:
    """Prints text as it comes, and gives it. The lead waits until the model is known to work."""
    shown: list[str] = []
    try:
        for piece in pieces:
            print(piece if shown else lead + piece, end="", flush=True)
            shown.append(piece)
    finally:
        if shown:
            print(flush=True)
    return "".join(shown)


def report(stats: dict[str, Any], chat: bool) -> None:
    def count(tokens: int) -> str:
        return f"{tokens} token{'s' * (tokens != 1)}"

    read, per_token = stats["prompt_tokens"], stats["ms_per_token"]
    parts = [f"prompt: {count(read)}, {1000 * read / stats['prompt_ms']:.1f} tokens/s"]
    parts.append(f"decoding: {count(stats['new_tokens'])}")
    if per_token:
        parts[-1] += f", {1000 / per_token:.1f} tokens/s"
    if "seed" in stats:
        parts.append(f"seed: {stats['seed']}")
    if chat and not stats["ended"]:
        parts.append("cut short: see --tokens")
    print(f"[{'; '.join(parts)}]", file=sys.stderr)


class FrontEnd:
    def __init__(self, controller: Controller, model: str) -> None:
        self.controller = controller
        self.folder, self.fetch_weights = locate(model)
        controller.check_config(self.folder)
        self.tokenizer = read_tokenizer(self.folder)

    def load(self) -> None:
        self.fetch_weights()
        self.controller.load_weights()

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        try:
            encoding = self.tokenizer.encode(text, add_special_tokens=add_special_tokens)
        except Exception as error:  # tokenizers raises the base class
            raise RefusalError(f"the tokenizer failed on the prompt: {error}") from error
        if not encoding.ids:
            raise RefusalError("the prompt is empty")
        return list(encoding.ids)

    def reply(self, prompt: list[int]) -> str:
        text = show(decode_stream(self.tokenizer, [], self.controller.answer(prompt)))
        report(self.controller.stats, chat=True)
        return text

    def continue_text(self, text: str) -> None:
        prompt = self.encode(text, add_special_tokens=True)
        self.load()
        added = show(decode_stream(self.tokenizer, prompt, self.controller.answer(prompt)), text)
        if not added and self.controller.stats["ended"] and find_template(self.folder)[1]:
            print("galop: the model added nothing; to ask it, use --chat", file=sys.stderr)
        report(self.controller.stats, chat=False)

    def answer(self, question: str) -> None:
        if not question:
            raise RefusalError("the prompt is empty")
        text = ChatTemplate(self.folder).render([{"role": "user", "content": question}])
        prompt = self.encode(text, add_special_tokens=False)  # the template has them
        self.load()
        self.reply(prompt)

    def converse(self) -> None:
        template = ChatTemplate(self.folder)
        messages: list[Message] = []
        with contextlib.suppress(ImportError):
            importlib.import_module("readline")  # gives input() editing and history
        self.load()
        print("Type a message. Ctrl-D ends the conversation.", file=sys.stderr)
        while (line := ask()) is not None:
            if line.strip():
                messages.append({"role": "user", "content": checked(line)})
                prompt = self.encode(template.render(messages), add_special_tokens=False)
                messages.append({"role": "assistant", "content": self.reply(prompt)})


def ask() -> str | None:
    """The user's next line, or None at the end. Standard output gets the sign only on a screen."""
    try:
        if sys.stdout.isatty():
            return input("> ")
        print("> ", end="", file=sys.stderr, flush=True)
        return input()
    except EOFError:
        print(file=sys.stderr)
        return None


def generate(controller: Controller, model: str, form: str, prompt: str | None = None) -> None:
    if form == "conversation":
        FrontEnd(controller, model).converse()
        return
    prompt = checked(read_input() if prompt is None else prompt)
    front_end = FrontEnd(controller, model)
    (front_end.answer if form == "chat" else front_end.continue_text)(prompt)
