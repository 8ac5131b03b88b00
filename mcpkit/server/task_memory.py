"""Sharing out the memory for tasks among their owners, on a server that has no store."""

from __future__ import annotations

import collections
import json
import threading
import time

from mcpkit.lifecycle import reset_after_fork
from mcpkit.server.outcomes import busy
from mcpkit.types import Json

_MAX_BYTES = 256 * 1024 * 1024
# Of what all other owners leave, one may fill this much before no more of their tasks begin,
# and this much with the results of those that had begun.
_SHARE_TO_BEGIN = 1 / 2
_SHARE_TO_FINISH = 7 / 8
# A record that only says how a task ended is always taken.
_SMALL_BYTES = 1000


class NoRoom(Exception):
    """A task's record does not fit into its owner's share."""


class TaskMemory:
    """Counts the bytes of each owner's records. No owner can leave the others without room."""

    def __init__(self) -> None:
        # The owner, size and expiry of each task. All live equally long, so the oldest is first.
        self._tasks: collections.OrderedDict[str, tuple[str, int, float]] = (
            collections.OrderedDict()
        )
        self._owned: collections.Counter[str] = collections.Counter()
        self._total = 0
        self._after_fork()
        reset_after_fork(self._after_fork)

    def _after_fork(self) -> None:
        self._lock = threading.Lock()  # guards the other fields

    def require_room(self, owner: str) -> None:
        """Raise RemoteError if no more of this owner's tasks may begin."""
        with self._lock:
            self._forget_expired()
            if self._owned[owner] + _SMALL_BYTES > _SHARE_TO_BEGIN * self._left_to(owner):
                raise busy("Too many tasks: yours fill the memory of a server that has no store=")

    def count(self, record: Json) -> None:
        """Count the newest form of a record. Raises NoRoom."""
        task_id, owner, size = record["task"]["taskId"], record["owner"], len(json.dumps(record))
        with self._lock:
            growth = size - self._tasks.get(task_id, (owner, 0, 0.0))[1]
            is_over = self._owned[owner] + growth > _SHARE_TO_FINISH * self._left_to(owner)
            if is_over and growth > _SMALL_BYTES:
                raise NoRoom("Results fill the memory for tasks. Give the server a store=.")
            self._tasks[task_id] = owner, size, record["expires"]
            self._owned[owner] += growth
            self._total += growth

    def _left_to(self, owner: str) -> int:
        return _MAX_BYTES - (self._total - self._owned[owner])

    def _forget_expired(self) -> None:
        while self._tasks:
            task_id, (owner, size, expires) = next(iter(self._tasks.items()))
            if expires > time.time():
                return
            del self._tasks[task_id]
            self._total -= size
            self._owned[owner] -= size
            if not self._owned[owner]:
                del self._owned[owner]
