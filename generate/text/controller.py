"""This side of the socket to the `galop` program. text.h describes what passes over it."""

import json
import os
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any


class StoppedError(Exception):
    """The program has failed, and will say why."""


class Controller:
    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self.lines = self.socket.makefile("rb")
        self.stats: dict[str, Any] = {}  # of the latest answer

    def read(self) -> bytes:
        if not (line := self.lines.readline()):
            raise StoppedError
        return line

    def check_config(self, folder: Path) -> None:
        self.socket.sendall(os.fsencode(folder) + b"\0")
        self.read()

    def load_weights(self) -> None:
        self.socket.sendall(b"\n")
        self.read()

    def answer(self, prompt: Sequence[int]) -> Iterator[int]:
        self.socket.sendall(" ".join(map(str, prompt)).encode() + b"\n")
        while not (line := self.read()).startswith(b"{"):
            yield int(line)
        self.stats = json.loads(line)
