"""Functions, and the registry of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, final

from galop import _core

registered: set[str] = set()  # the names of those that are in Python


@final
class Function(_core.Object):
    """A function of a module, or a Python callable that Galop can call."""

    __slots__ = ()

    def __new__(cls, body: Callable[..., object], name: str | None = None) -> Function:
        function = _core.function_create(name or name_of(body), body)
        function._is_python = True
        return function

    def __call__(self, *args: object) -> Any:
        """Runs it on this thread, without the GIL."""
        return _core.function_call(self, args)


def name_of(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def register(name: str, function: Callable[..., object] | None) -> None:
    """Lets the workers in this process find `function` by name. None removes it."""
    if function is not None and not isinstance(function, Function):
        function = Function(function, name)
    _core.function_register(name, function)
    if function and function._is_python:
        registered.add(name)
    else:
        registered.discard(name)
