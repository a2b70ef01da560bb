"""Introducing ranks through a key-value store of torch.distributed.

A collective of the process group would not do. It waits by the group's timeout and not by ours, and
one that is given up leaves the group out of step.
"""

from __future__ import annotations

import time
from typing import Any

from galop._error import Code, Error

_POLL_SECONDS = 0.005
_LONGEST_POLL_SECONDS = 0.25  # a longer one means that this process was stopped


class Rendezvous:
    """One attempt to meet. The first rank to leave it, in any way, opens the next."""

    def __init__(self, store: Any, prefix: str, rank: int, size: int, timeout: float) -> None:
        self._store, self._rank, self._size, self._timeout = store, rank, size, timeout
        self._prefix, self._attempt_key = prefix, f"{prefix}/attempt"
        self._attempt: str = store.compare_set(self._attempt_key, "", "0").decode()
        self._round = 0

    def __enter__(self) -> Rendezvous:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._store.compare_set(self._attempt_key, self._attempt, str(int(self._attempt) + 1))

    def all_gather(self, mine: bytes) -> list[bytes]:
        self._round += 1
        keys = [
            f"{self._prefix}/{self._attempt}/{self._round}/{rank}" for rank in range(self._size)
        ]
        self._store.set(keys[self._rank], mine)
        waited = 0.0
        while True:
            began = time.monotonic()
            is_over = self._store.get(self._attempt_key).decode() != self._attempt
            if self._store.check(keys):
                return [self._store.get(key) for key in keys]
            if (is_over or waited > self._timeout) and (missing := self._missing(keys)):
                when = "before another rank gave up" if is_over else f"after {self._timeout:g} s"
                raise Error(f"rank {missing[0]} has not arrived {when}", Code.TIMEOUT)
            time.sleep(_POLL_SECONDS)
            waited += min(time.monotonic() - began, _LONGEST_POLL_SECONDS)

    def _missing(self, keys: list[str]) -> list[int]:
        return [rank for rank, key in enumerate(keys) if not self._store.check([key])]
