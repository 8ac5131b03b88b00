"""One user's tokens in a `store=`, and the leases that stand in for a file's locks."""

from __future__ import annotations

import contextlib
import functools
import os
import secrets
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import TypeVar

from mcpkit.auth.accounts import digest
from mcpkit.deadline import Deadline
from mcpkit.retry import Retry
from mcpkit.retry_loops import BlockingAttempts
from mcpkit.storage.records import Records
from mcpkit.storage.store import StoreError
from mcpkit.storage.waiting import wait_for_lock
from mcpkit.types import Json

T = TypeVar("T")

# Longer than a refresh and its saving can take, so that a lease ends early only with its holder.
_LEASE_SECONDS = 60.0
# How long the holder of a lease waits for a store that fails. Giving up blocks that user's other
# workers until the lease expires.
OUTAGE_SECONDS = 15.0
_POLL = 0.05

_PROGRAM = secrets.token_hex(16)
# The holders of the leases that this process is using. Any other lease of this process could not
# be given back, and may be taken over.
_in_use: set[str] = set()


class SecretRecord:
    """A `Place` for the logins of `user`. A service's have the user None.

    A failure of the store is a transient StoreError. `stop` ends the waits for it to come back.
    """

    def __init__(self, records: Records, user: str | None, stop: threading.Event) -> None:
        self._records = records
        self._name = f"logins/{digest(user)}"
        self._stop = stop

    def __str__(self) -> str:
        return f"A login in {self._records}"

    @property
    def key(self) -> Hashable:
        return id(self._records), self._name

    def read(self) -> Json:
        with _as_outage():
            return self._records.get(self._name) or {}

    @contextlib.contextmanager
    def locked(
        self, deadline: Deadline, stop: threading.Event | None = None, *, purpose: str = ""
    ) -> Iterator[None]:
        """Hold a lock that ends by itself, in case this process dies."""
        key = f"{self._name}/{purpose or 'edit'}"
        holder = _this_process() + secrets.token_hex(16)
        is_store_down = False
        try:  # This covers the waiting too, since Ctrl-C may come just as the lease is taken.
            _in_use.add(holder)
            take = functools.partial(self._take, key, holder)
            wait_for_lock(take, self._records, deadline, _POLL, stop)
            yield
        except StoreError as error:
            is_store_down = error.transient
            raise
        finally:
            _in_use.discard(holder)
            # After a failed save the lease stays, so that no other worker spends a refresh token
            # whose successor is known only here.
            if not is_store_down:
                self._give_back(key, holder)

    @contextlib.contextmanager
    def replacing(self) -> Iterator[tuple[Json, Callable[[Json], None]]]:
        """Taking the lease has shown that the store can be written."""
        stored = self._patiently(self.read)

        def replace(content: Json) -> None:
            def change(now: Json | None) -> Json | None:
                if (now or {}) != stored:  # The lease has expired, and someone else has written.
                    return now
                return content if content.get("logins") else None

            self._patiently(lambda: self._update(self._name, change))

        yield stored, replace

    def damaged(self, why: str) -> StoreError:
        return self._records.damaged(self._name, why)

    def _take(self, key: str, holder: str) -> bool:
        ours = {"holder": holder}

        def change(lease: Json | None) -> Json | None:
            return ours if lease is None or _is_abandoned(lease) else lease

        return self._update(key, change, _LEASE_SECONDS) == ours

    def _give_back(self, key: str, holder: str) -> None:
        def change(lease: Json | None) -> Json | None:
            return None if lease == {"holder": holder} else lease

        with contextlib.suppress(StoreError):  # Then it expires.
            self._patiently(lambda: self._update(key, change))

    def _update(
        self, key: str, change: Callable[[Json | None], Json | None], ttl: float | None = None
    ) -> Json | None:
        with _as_outage():
            return self._records.update(key, change, ttl)

    def _patiently(self, action: Callable[[], T]) -> T:
        attempts = BlockingAttempts(Retry(backoff=_POLL, max_backoff=0.5), Deadline(OUTAGE_SECONDS))
        return attempts.keep_trying(action, StoreError, self._stop)


def _this_process() -> str:
    return f"{_PROGRAM}:{os.getpid()}:"


def _is_abandoned(lease: Json) -> bool:
    holder = str(lease.get("holder"))
    return holder.startswith(_this_process()) and holder not in _in_use


@contextlib.contextmanager
def _as_outage() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        error.transient = True
        raise
