"""A JSON file of secrets: private to its owner, changed under a lock, never half written."""

from __future__ import annotations

import contextlib
import functools
import glob
import json
import os
import stat
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from mcpkit.deadline import Deadline
from mcpkit.errors import ConfigError
from mcpkit.lifecycle import lazy_import
from mcpkit.storage.waiting import keep_trying, wait_for_lock

T = TypeVar("T")

_MAX_SIZE = 16 * 1024 * 1024
_LOCK_POLL = 0.02
# How much an edit may add to the file and still be sure of room on the disk.
_RESERVED = 64 * 1024
_DRAFT_SUFFIX = "[a-z0-9_]" * 8  # as `mkstemp` makes it

# Windows refuses to replace a file that is open, and to open one that is being replaced. Even
# stat() opens it. Our threads take turns by this lock; for other processes, we wait and try again.
_SHARING_SECONDS = 5.0 if sys.platform == "win32" else 0.0
_sharing = threading.Lock() if sys.platform == "win32" else contextlib.nullcontext()


class SecretFile:
    """One JSON object on disk. Threads and forks may share it. It raises ConfigError."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.abspath(os.path.expanduser(path)))

    def __str__(self) -> str:
        return str(self.path)

    @property
    def key(self) -> Path:
        return self.path

    def read(self) -> dict[str, Any]:
        """The content; empty if there is none yet. Writes are atomic, so this needs no lock."""

        def read_bytes() -> bytes:
            # A pipe would block the read, and a write would put secrets in place of a device.
            if not stat.S_ISREG(self.path.stat().st_mode):
                raise OSError("it is not a regular file")
            with open(self.path, "rb") as file:
                return file.read(_MAX_SIZE + 1)

        try:
            data = _when_not_in_use(read_bytes)
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise self._cannot("read", error) from None
        if len(data) > _MAX_SIZE:
            raise self.damaged(f"it is over {_MAX_SIZE:,} bytes long")
        try:
            content = json.loads(data) if data.strip() else {}  # from bytes, it skips a BOM
        except json.JSONDecodeError as error:
            raise self.damaged(f"it is not JSON ({error})") from None
        except (ValueError, RecursionError):  # Their text would quote the file.
            raise self.damaged("it cannot be read as JSON") from None
        if not isinstance(content, dict):
            raise self.damaged("it does not hold a JSON object")
        return content

    @contextlib.contextmanager
    def replacing(self) -> Iterator[tuple[dict[str, Any], Callable[[dict[str, Any]], None]]]:
        """Under the lock: the content, and a function that replaces it, with room reserved."""
        for draft in self.drafts():  # Under the lock, they are those of killed processes.
            with contextlib.suppress(OSError):
                draft.unlink()
        content = self.read()

        def replace(new: dict[str, Any]) -> None:
            try:
                replace_bytes(_encode(new))
            except OSError as error:
                raise self._cannot("write", error) from None

        with contextlib.ExitStack() as stack:
            try:
                size = len(_encode(content)) + _RESERVED
                replace_bytes = stack.enter_context(_draft(self._target(), size))
            except OSError as error:
                raise self._cannot("write", error) from None
            yield content, replace

    def drafts(self) -> list[Path]:
        """The files that writes of this one have begun, and not finished. They may hold secrets."""
        target = self._target()
        return list(target.parent.glob(f".{glob.escape(target.name)}.{_DRAFT_SUFFIX}"))

    def damaged(self, why: str) -> ConfigError:
        """The error for content that cannot be used. `why` must not quote a secret."""
        return ConfigError(
            f"{self.path} is damaged: {why}. It was left as it is. "
            "Mend it, or delete it and log in again."
        )

    @contextlib.contextmanager
    def locked(
        self, deadline: Deadline, stop: threading.Event | None = None, *, purpose: str = ""
    ) -> Iterator[None]:
        """Hold the lock for editing or, given a `purpose`, one of that name beside it."""
        with lazy_import("filelock"):
            import filelock

        target = self._target()
        # A lock object of its own for each use, so that threads exclude each other as processes do.
        name = f"{target}.{purpose}.lock" if purpose else f"{target}.lock"
        lock = filelock.FileLock(name, mode=0o600)
        take = functools.partial(self._try_to_take, lock, target.parent)
        try:  # This covers the waiting too, since Ctrl-C may come just as the lock is acquired.
            wait_for_lock(take, self.path, deadline, _LOCK_POLL, stop)
            yield
        finally:
            lock.release()

    def _target(self) -> Path:
        return Path(os.path.realpath(self.path))  # so that a symbolic link stays one

    def _try_to_take(self, lock: Any, folder: Path) -> bool:
        import filelock

        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except filelock.Timeout:
            return False
        except OSError as error:
            raise self._cannot("lock", error) from None
        return True

    def _cannot(self, verb: str, error: OSError) -> ConfigError:
        return ConfigError(f"Cannot {verb} {self.path}: {error.strerror or error}.")


def write_private(target: Path, data: bytes) -> None:
    """Replace `target` in one step with a file that only its owner can read."""
    with _draft(target, 0) as replace:
        replace(data)


@contextlib.contextmanager
def _draft(target: Path, size: int) -> Iterator[Callable[[bytes], None]]:
    """Take `size` bytes of the disk, and give a function that replaces `target` with new data."""

    def write(data: bytes) -> None:
        with open(draft, "r+b") as file:  # "wb" would give up the reserved room
            file.write(data)
            file.truncate()
            os.fsync(file.fileno())

    def replace(data: bytes) -> None:
        write(data)
        _when_not_in_use(lambda: os.replace(draft, target))

    # mkstemp makes the file 0600 from its first moment.
    descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
    try:
        os.close(descriptor)
        write(os.urandom(size))  # a file system that compresses would give zeros no room
        yield replace
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)


def _when_not_in_use(action: Callable[[], T]) -> T:
    def attempt() -> T:
        with _sharing:
            return action()

    return keep_trying(attempt, PermissionError, Deadline(_SHARING_SECONDS), _LOCK_POLL)


def _encode(content: dict[str, Any]) -> bytes:
    return f"{json.dumps(content, indent=2)}\n".encode()
