"""The controller's side of Python values: starting Python on workers, and sending them there."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
import sysconfig
from pathlib import Path
from typing import TYPE_CHECKING, Any

from galop import _core, _packing, _serving
from galop._error import Code, Error
from galop._values import AsIs, lower_scalar

if TYPE_CHECKING:
    from galop._ref import Ref
    from galop._session import Session

_SETUP = _core.RESTORE | _core.UNRECORDED  # for what every worker must always have


class Interpreters:
    """What a session's workers have been sent. It holds nothing that keeps the session open."""

    def __init__(self, mode: str, local_worker0: bool) -> None:
        self.mode, self.local_worker0, self.started = mode, local_worker0, False
        self.path: list[str] | None = None  # the workers' sys.path, if that is known
        self.functions: dict[str, Ref] = {}
        self.definitions: dict[type, Ref | None] = {}  # None while it is being pickled
        self.setup: list[Ref] = []  # a replacement repeats only calls whose references live


def prepare_to_recover(session: Session) -> None:
    """A failure may have kept workers from calls that set them up, which are then made anew."""
    state = session._interpreters
    with contextlib.suppress(Error):
        if not state.setup or session.wait(state.setup[-1:], 0):
            return
    state.started, state.functions, state.definitions = False, {}, {}


def _set_up(session: Session, function: Ref, *args: object) -> Ref:
    ref = _core.ref_disown(_core.session_submit(session, function, args, _SETUP))
    session._interpreters.setup.append(ref)
    return ref


def _python_library() -> Path:
    name = f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0"
    for folder in (sysconfig.get_config_var("LIBDIR"), Path(sys.base_prefix, "lib")):
        if (path := Path(folder, name)).exists():
            return path
    raise Error(
        f"process workers need {name} to run Python: install it (Debian's and Ubuntu's package is "
        f"libpython{sysconfig.get_python_version()}), or build Python with --enable-shared",
        Code.UNAVAILABLE,
    )


def _import_path() -> list[str]:
    return [entry for entry in sys.path if isinstance(entry, str)]


def _embed(session: Session) -> None:
    package = Path(_core.__file__).parent
    source = f"""if True:
        import sys
        sys.path[:] = {[*_import_path(), str(package.parent)]!a}
        import galop._serving
        galop._serving.enter({_import_path()!a}, {list(sys.argv)!a})"""
    library = str(_python_library())
    start = session.load(package / "embed.so").function("start_python")
    _set_up(session, start, library, sys.executable, bool(sys.flags.utf8_mode), source)


def start(session: Session) -> None:
    """Makes sure that the workers have Python, and can send its objects back."""
    state = session._interpreters
    if state.started:
        return
    if state.mode == "process":
        state.path = None if state.setup else list(sys.path)
        _embed(session)
    state.started = True
    if state.mode != "thread":
        _set_up(session, _function(session, "start"))


def _function(session: Session, name: str) -> Ref:
    """One of _serving.py's."""
    start(session)
    state = session._interpreters
    if name not in state.functions:
        function = _core.ref_disown(_core.session_function(session, None, f"python_{name}"))
        function._is_python, state.functions[name] = True, function
        state.setup.append(function)
    return state.functions[name]


def _reduce_class(session: Session, cls: type) -> _packing.Reduction | None:
    """A class of a script or notebook is sent once, and keeps its identity both ways."""
    state = session._interpreters
    if cls not in state.definitions:
        token = _packing.tokens.setdefault(cls, os.urandom(16))
        _packing.classes[token], state.definitions[cls] = cls, None
        try:
            packed = [b""] if state.mode == "thread" else _pack(session, cls)[1:]
            state.definitions[cls] = _set_up(
                session, _function(session, "definition"), token, *packed
            )
        except BaseException:
            del state.definitions[cls]
            raise
    definition = state.definitions[cls]
    return (_serving.Definition.load, (definition,)) if definition else None


def _pack(session: Session, value: object) -> list[object]:
    start(session)
    state = session._interpreters
    if state.mode == "process" and state.path != sys.path:
        _set_up(session, _function(session, "follow_path"), _import_path())
        state.path = list(sys.path)
    return _packing.pack(value, functools.partial(_reduce_class, session))


def pack_arguments(session: Session, args: tuple[object, ...], keywords: object) -> tuple[Any, ...]:
    """The extension calls this for a Python function's arguments, unless they are plain data. The
    string makes process workers follow the working folder, in case one of them is a path."""
    args = tuple(arg.value if isinstance(arg, AsIs) else lower_scalar(arg) for arg in args)
    if not keywords and _core.are_simple(args):
        return args
    return (*_pack(session, (args, keywords)), "")


def send(session: Session, value: object, flags: int = 0) -> Ref:
    """Queues giving every worker its own copy of `value`."""
    name = "receive_array" if hasattr(type(value), "__dlpack__") else "receive"
    packed = tuple(_pack(session, ((value,), {})))
    return _core.session_submit(session, _function(session, name), packed, flags)


def put(session: Session, value: object) -> Ref:
    """Sends `value`, and waits to hear whether the workers could unpickle it."""
    ref = send(session, value, _core.RESTORE if _is_code(value) else 0)
    _core.session_submit(session, _function(session, "acknowledge"), (ref,), 0).get_all()
    return ref


def _is_code(value: object) -> bool:
    """Whether it is a function or a class, which a replacement gets again. An object's method or
    a callable object, such as a model, may have changed since it was sent."""
    if isinstance(value, functools.partial):
        return _is_code(value.func)
    is_method = inspect.ismethod(value) and not isinstance(value.__self__, type)
    return callable(value) and hasattr(value, "__name__") and not is_method


def arguments_for_c(
    session: Session, args: tuple[object, ...], keywords: object
) -> tuple[Any, ...]:
    """The extension calls this for any other function's arguments, unless they are simple."""
    if keywords:
        raise TypeError("only a Python function takes keyword arguments")
    return tuple(arg if _core.value_travels(arg, True) else send(session, arg) for arg in args)


def method(session: Session, owner: Ref, name: str) -> Ref:
    return _core.session_submit(session, _function(session, "method"), (owner, name), _core.RESTORE)
