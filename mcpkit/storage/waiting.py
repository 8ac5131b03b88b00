"""Waiting for a file, store or lock that cannot be used just now."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TypeVar

from mcpkit.deadline import Deadline
from mcpkit.errors import ClientClosed, Timeout
from mcpkit.retry import Retry
from mcpkit.retry_loops import BlockingAttempts

T = TypeVar("T")


def keep_trying(
    action: Callable[[], T], temporary: type[Exception], deadline: Deadline, pause: float
) -> T:
    """Call `action` until it succeeds, waiting up to `pause` seconds after a `temporary` error.

    The last error is raised once `deadline` has passed.
    """
    policy = Retry(backoff=pause, max_backoff=pause)
    return BlockingAttempts(policy, deadline).keep_trying(action, temporary)


def wait_for_lock(
    take: Callable[[], bool],
    place: object,
    deadline: Deadline,
    pause: float,
    stop: threading.Event | None,
) -> None:
    """Call `take` until it is true. Raises Timeout, or ClientClosed once `stop` is set."""

    def attempt() -> None:
        if take():
            return
        if stop and stop.is_set():
            raise ClientClosed(f"Closed while waiting for a lock on {place}.")
        raise Timeout(f"Timed out waiting for another thread or process to unlock {place}.")

    keep_trying(attempt, Timeout, deadline, pause)
