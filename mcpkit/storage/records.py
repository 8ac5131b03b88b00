"""JSON records and leases on any `Store`. The rest of mcpkit uses a store only through this."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import secrets
import threading
from collections.abc import Callable, Iterator

from mcpkit.deadline import Deadline
from mcpkit.errors import ConfigError
from mcpkit.storage.redis import RedisStore
from mcpkit.storage.sqlite import SQLiteStore
from mcpkit.storage.store import Store, StoreError
from mcpkit.storage.waiting import wait_for_lock
from mcpkit.text import excerpt
from mcpkit.types import Json

StoreOption = str | os.PathLike[str] | Store

_BUILT_IN = (SQLiteStore, RedisStore)
_LEASE_POLL = 0.05
_CONFLICT_SECONDS = 10.0


def open_store(store: StoreOption) -> Records:
    """The records of a `store=` argument. Nothing is opened until they are used.

    Raises:
        ConfigError: It is not a path, a Redis URL or a `Store`.
    """
    if isinstance(store, str) and store.strip().startswith(("redis://", "rediss://", "unix://")):
        return Records(RedisStore(store.strip()))
    if isinstance(store, str | os.PathLike):
        path = os.fspath(store)
        if path.strip() not in ("", ":memory:") and "://" not in path:
            return Records(SQLiteStore(os.path.abspath(os.path.expanduser(path))))
    elif isinstance(store, Store):
        return Records(store)
    raise ConfigError(
        "store= takes the path of a file, a redis:// URL, or an object with the methods get() and "
        "compare_and_set()."
    )


@dataclasses.dataclass(frozen=True, repr=False)
class Records:
    """JSON objects by key. Every method blocks, and raises `StoreError` if the store fails.

    A `ttl` is in seconds from the write; None means that the record never expires.
    """

    store: Store

    def __str__(self) -> str:
        return str(self.store) if isinstance(self.store, _BUILT_IN) else type(self.store).__name__

    def get(self, key: str) -> Json | None:
        return self._parse(key, self._get(key))

    def update(
        self, key: str, change: Callable[[Json | None], Json | None], ttl: float | None = None
    ) -> Json | None:
        """Atomically replace a record with `change(record)`, and return that. None is no record.

        `change` runs again if another writer came first. If it raises, or changes nothing,
        nothing is written and the expiry stays as it was.
        """
        deadline = Deadline(_CONFLICT_SECONDS)
        while not deadline.expired():
            old = self._get(key)
            record = change(self._parse(key, old))
            new = None if record is None else json.dumps(record)
            if new == old or self._set(key, old, new, ttl):
                return record
        raise StoreError(f"The store {self} refused every write for {_CONFLICT_SECONDS:g} s.")

    def put(self, key: str, record: Json, ttl: float | None = None) -> None:
        self.update(key, lambda _: record, ttl)

    def take(self, key: str) -> Json | None:
        """Delete a record and return it. Of all who try at once, one gets it."""
        old = self._get(key)
        return self._parse(key, old) if old and self._set(key, old, None, None) else None

    @contextlib.contextmanager
    def lease(
        self, key: str, seconds: float, deadline: Deadline, stop: threading.Event
    ) -> Iterator[None]:
        """Hold a lock that ends by itself after `seconds`, in case this process dies.

        `deadline` and `stop` end the wait for it. It is not reentrant.
        """
        holder = json.dumps({"holder": secrets.token_hex(16)})

        def take() -> bool:
            return not self._get(key) and self._set(key, None, holder, seconds)

        try:  # This covers the waiting too, since Ctrl-C may come just as the lease is acquired.
            wait_for_lock(take, self, deadline, _LEASE_POLL, stop)
            yield
        finally:
            with contextlib.suppress(StoreError):  # then it expires
                self._set(key, holder, None, None)

    def damaged(self, key: str, why: str) -> StoreError:
        """The error for a record that cannot be used. `why` must not quote a secret."""
        return StoreError(f'The store {self} is damaged at "{key}": {why}. It was left as it is.')

    def _get(self, key: str) -> str | None:
        with self._reporting("read"):
            return self.store.get(key)

    def _set(self, key: str, old: str | None, new: str | None, ttl: float | None) -> bool:
        with self._reporting("write to"):
            return self.store.compare_and_set(key, old, new, ttl)

    @contextlib.contextmanager
    def _reporting(self, verb: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # The text of a database library's error may quote the value, so a user's is left out.
            why = f"it raised {type(error).__name__}"
            if isinstance(self.store, _BUILT_IN):
                why = excerpt(str(error)).rstrip(".")
            raise StoreError(f"Cannot {verb} the store {self}: {why}.") from error

    def _parse(self, key: str, text: str | None) -> Json | None:
        if text is None:
            return None
        with contextlib.suppress(TypeError, ValueError, RecursionError):
            if isinstance(record := json.loads(text), dict):
                return record
        raise self.damaged(key, "the value is not a JSON object")
