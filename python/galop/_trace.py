"""Timelines that Perfetto opens."""

import contextlib
import os
from collections.abc import Iterator

from galop import _core
from galop._error import Error
from galop._session import Session


@contextlib.contextmanager
def trace(path: str | os.PathLike[str], session: Session | None = None) -> Iterator[None]:
    """Writes what the session's workers do during the block, or with None what this thread does.
    A session that has failed can give its timeline only once it has recovered."""
    name = os.fsencode(path)
    _core.trace_begin(session)
    try:
        yield
    except BaseException as error:
        # A session's timeline waits for its queued calls, and Ctrl-C should not.
        if session is None or isinstance(error, Exception):
            with contextlib.suppress(Error):
                _core.trace_end(session, name)
        raise
    _core.trace_end(session, name)
