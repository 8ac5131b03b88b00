"""A journal as a client, a batch or an agent holds it, and locks that a dead process loses."""

from __future__ import annotations

import contextlib
import json
import secrets
import threading
from collections.abc import Iterator

from mcpkit.deadline import Deadline
from mcpkit.journal.clerk import Clerk
from mcpkit.journal.names import name_of
from mcpkit.journal.presence import is_running
from mcpkit.lifecycle import reset_after_fork
from mcpkit.storage.records import StoreOption, open_store
from mcpkit.storage.waiting import wait_for_lock
from mcpkit.types import Json

_LOCK_POLL = 0.05


class LockInUse(Exception):
    """A live process has the lock."""


class Ledger:
    """The journal in `store`, which is not opened until it is used. Threads may share it.

    Its methods block, and raise StoreError if the store fails, or ConfigError if it is unfit.

    Raises:
        ConfigError: `store` is not a path, a Redis URL or a `Store`.
    """

    def __init__(self, store: StoreOption) -> None:
        self.records = open_store(store)
        reset_after_fork(self._after_fork)

    @property
    def clerk(self) -> Clerk:
        """This process's. Made on first use, since gunicorn patches locks only after its fork."""
        clerk: Clerk | None = vars(self).get("_clerk")
        # Of two threads that race, the first wins.
        return clerk or vars(self).setdefault("_clerk", Clerk(self.records))

    @contextlib.contextmanager
    def lock(
        self, name: str, deadline: Deadline | None, stop: threading.Event | None = None
    ) -> Iterator[None]:
        """Hold a lock against all threads and processes. A dead holder loses it.

        With no `deadline`, it waits only until it knows whether the present holder is alive.

        Raises:
            Timeout, ClientClosed: `deadline` passed, or `stop` was set.
            LockInUse: There is no `deadline`, and the lock is in use.
        """
        clerk, records = self.clerk, self.records
        presence = clerk.book.presence
        lock = name_of("lock", name)
        mine = json.dumps({"holder": presence.holder, "turn": secrets.token_hex(8)})
        last_lease: Json | None = None

        def take() -> bool:
            nonlocal last_lease
            [text] = records.get_texts([lock])
            taken = records.parse(lock, text)
            lease = taken and presence.lease_of(taken["holder"])
            if not lease:
                return records.swap_texts([(lock, text, mine)], flush=False)[0]
            was_renewed = last_lease not in (None, lease)
            if deadline is None and (was_renewed or is_running(lease)):
                raise LockInUse
            last_lease = lease
            return False

        with clerk.held():
            try:  # This covers the waiting too, since Ctrl-C may come just as the lock is taken.
                wait_for_lock(take, records, deadline or Deadline(None), _LOCK_POLL, stop)
                yield
            finally:
                if clerk is self.clerk:  # in a forked child, the lock is still the parent's
                    clerk.write_in_the_end([(lock, mine, None)])

    def close(self) -> None:
        """Record the outcomes of the calls that have ended, and end the thread."""
        if clerk := vars(self).get("_clerk"):
            clerk.close()

    def _after_fork(self) -> None:
        vars(self).pop("_clerk", None)  # a child is another holder
