"""Private SQLite files: opening one, and the `Store` for one machine."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import stat
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from mcpkit.deadline import Deadline
from mcpkit.lifecycle import no_fork
from mcpkit.storage.waiting import keep_trying

if TYPE_CHECKING:
    from sqlite3 import Connection

T = TypeVar("T")

_BUSY_SECONDS = 10.0
_BUSY_POLL = 0.008


class ForeignFile(ValueError):
    """The file holds something else, so it must not be changed."""


def open_database(path: str) -> Connection:
    """Connect to a file that is created, if need be, for its owner alone.

    The connection never waits for a lock, since SQLite's waiting blocks every greenlet.
    """
    with no_fork:
        import sqlite3

        # Only a new file is opened here. Closing a descriptor of one that is in use would release
        # all the locks that this process has on it.
        if not os.path.exists(path):
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise ForeignFile("it is not a regular file")
        if not status.st_size:  # as `touch` leaves it; SQLite's journal gets the same mode
            os.chmod(path, 0o600)
        return sqlite3.connect(path, timeout=0, isolation_level=None)


@dataclasses.dataclass(frozen=True)
class SQLiteFormat:
    """One kind of file: the four bytes that mark it, its version, and the SQL that sets it up."""

    mark: bytes
    version: int
    statements: tuple[str, ...]

    def is_set_up(self, db: Connection) -> bool:
        """False for an empty database. Raises ValueError for one that we must not use."""
        if db.execute("PRAGMA application_id").fetchone()[0] != int.from_bytes(self.mark, "big"):
            if db.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise ForeignFile("it is a database of something else; name a file of its own")
            return False
        if db.execute("PRAGMA user_version").fetchone()[0] != self.version:
            raise ValueError("it was written by a newer mcpkit; upgrade, or name another file")
        return True

    def set_up(self, db: Connection) -> None:
        """Create the tables if the database is empty. Call it in an exclusive transaction."""
        if not self.is_set_up(db):
            db.execute(f"PRAGMA application_id = {int.from_bytes(self.mark, 'big')}")
            db.execute(f"PRAGMA user_version = {self.version}")
            for statement in self.statements:
                db.execute(statement)


_FORMAT = SQLiteFormat(
    b"mcpk",
    version=1,
    statements=(
        "CREATE TABLE records (key TEXT PRIMARY KEY, value TEXT NOT NULL, expires_at REAL)",
        "CREATE INDEX by_expiry ON records (expires_at)",
    ),
)


@dataclasses.dataclass(frozen=True)
class SQLiteStore:
    """A `Store` that opens the file for each operation, so it holds nothing between them."""

    path: str

    def __str__(self) -> str:
        return self.path

    def get(self, key: str) -> str | None:
        return self._transaction(
            "DEFERRED", lambda db: _select(db, key) if _FORMAT.is_set_up(db) else None
        )

    def compare_and_set(
        self, key: str, old: str | None, new: str | None, ttl: float | None
    ) -> bool:
        def write(db: Connection) -> bool:
            _FORMAT.set_up(db)
            if _select(db, key) != old:
                return False
            now = time.time()
            db.execute("DELETE FROM records WHERE key = ? OR expires_at <= ?", (key, now))
            if new is not None:
                expires_at = None if ttl is None else now + ttl
                db.execute("INSERT INTO records VALUES (?, ?, ?)", (key, new, expires_at))
            return True

        return self._transaction("EXCLUSIVE", write)

    def _transaction(self, kind: str, work: Callable[[Connection], T]) -> T:
        with no_fork:
            import sqlite3

        def attempt() -> T:
            try:
                # A child forked while a connection is open would find the file locked for ever.
                with no_fork, contextlib.closing(open_database(self.path)) as db, db:
                    db.execute("PRAGMA secure_delete = ON")  # wipes deleted tokens
                    db.execute(f"BEGIN {kind}")
                    return work(db)
            except sqlite3.OperationalError as error:
                if "locked" in str(error):
                    raise BlockingIOError(str(error)) from None
                raise

        if not os.path.exists(self.path):
            os.makedirs(os.path.dirname(self.path), mode=0o700, exist_ok=True)
        return keep_trying(attempt, BlockingIOError, Deadline(_BUSY_SECONDS), _BUSY_POLL)


def _select(db: Connection, key: str) -> str | None:
    query = "SELECT value FROM records WHERE key = ? AND (expires_at IS NULL OR expires_at > ?)"
    row = db.execute(query, (key, time.time())).fetchone()
    return row[0] if row else None
