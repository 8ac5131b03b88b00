"""The store for what need not outlive one object."""

from __future__ import annotations

import math
import threading
import time

from mcpkit.lifecycle import reset_after_fork

_SWEEP_SECONDS = 10.0


class MemoryStore:
    """A `Store` for the threads of one process."""

    def __init__(self) -> None:
        self._values: dict[str, tuple[str, float]] = {}
        self._size = 0
        self._swept_at = time.monotonic()
        self._after_fork()
        reset_after_fork(self._after_fork)

    def get(self, key: str) -> str | None:
        value, expires_at = self._values.get(key, (None, math.inf))
        return value if time.monotonic() < expires_at else None

    def compare_and_set(
        self, key: str, old: str | None, new: str | None, ttl: float | None
    ) -> bool:
        with self._lock:
            self._sweep()
            if self.get(key) != old:
                return False
            self._size += len(new or "") - len(self._values.get(key, ("",))[0])
            if new is None:
                self._values.pop(key, None)
            else:
                self._values[key] = new, math.inf if ttl is None else time.monotonic() + ttl
            return True

    def size(self) -> int:
        """The characters in all values."""
        with self._lock:
            self._sweep()
            return self._size

    def _sweep(self) -> None:
        if (now := time.monotonic()) > self._swept_at + _SWEEP_SECONDS:
            self._values = {key: kept for key, kept in self._values.items() if now < kept[1]}
            self._size, self._swept_at = sum(len(value) for value, _ in self._values.values()), now

    def _after_fork(self) -> None:
        self._lock = threading.Lock()  # guards changes to the other fields
