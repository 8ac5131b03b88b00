"""A limit in bytes on what waits in a queue."""

from __future__ import annotations

import threading

_STALL_SECONDS = 1.0
_BYTES_PER_ITEM = 500  # roughly what Python needs for one, so the limit bounds their number too


class ByteLimit:
    """Slows a producer to its consumer's pace, and refuses items once the consumer stalls."""

    def __init__(self, limit: int) -> None:
        self._room = limit
        self._changed = threading.Condition()  # guards both fields
        self._is_stalled = False

    def admit(self, size: int) -> bool:
        """Count an item in, unless the queue stays full for a second. One item always fits."""
        with self._changed:
            if self._room <= 0 and not self._is_stalled:
                self._changed.wait_for(lambda: self._room > 0, _STALL_SECONDS)
            self._is_stalled = self._room <= 0
            if not self._is_stalled:
                self._room -= size + _BYTES_PER_ITEM
            return not self._is_stalled

    def release(self, size: int) -> None:
        """Count an admitted item out."""
        with self._changed:
            self._room += size + _BYTES_PER_ITEM
            self._changed.notify_all()
