"""Trying again in code that blocks, such as a request to a model or a write to a store."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TypeVar

from mcpkit.errors import MCPError
from mcpkit.lifecycle import lazy_import
from mcpkit.retry import Attempts

T = TypeVar("T")


class BlockingAttempts(Attempts):
    """`Attempts` that run the loop themselves, and sleep in the caller's thread."""

    def run(
        self, request: Callable[[], T], *, harmless: bool, stop: threading.Event | None = None
    ) -> T:
        """Call `request()` until it succeeds, `delay_after` gives up, or `stop` is set.

        The last error is raised, with `outcome_unknown` set if any attempt may have run.
        """

        def choose_delay(error: BaseException) -> float | None:
            if not isinstance(error, MCPError):
                return None
            return self.delay_after(error, harmless=harmless)

        try:
            return _run_blocking(request, choose_delay, stop)
        except MCPError as error:
            error.outcome_unknown |= self.outcome_unknown
            raise

    def keep_trying(
        self,
        action: Callable[[], T],
        temporary: type[Exception],
        stop: threading.Event | None = None,
    ) -> T:
        """Call `action()` again after each `temporary` error, such as that of a busy lock.

        The last error is raised once the deadline has passed or `stop` is set. The policy gives
        only the back-off.
        """

        def choose_delay(error: BaseException) -> float | None:
            if not isinstance(error, temporary) or self._deadline.expired():
                return None
            return min(self.next_delay(), self._deadline.remaining())

        return _run_blocking(action, choose_delay, stop)


def _run_blocking(
    action: Callable[[], T],
    choose_delay: Callable[[BaseException], float | None],
    stop: threading.Event | None,
) -> T:
    """The one blocking loop. Setting `stop` cuts a wait short, and makes the next try the last."""
    stop = stop or threading.Event()
    delay: float | None = None

    def should_retry(error: BaseException) -> bool:
        nonlocal delay
        delay = choose_delay(error)
        return delay is not None and not stop.is_set()

    # tenacity is slow to import, so a first attempt that succeeds goes without it.
    try:
        return action()
    except Exception as error:
        if not should_retry(error):
            raise
    stop.wait(delay)
    with lazy_import("tenacity"):
        import tenacity
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(should_retry),
        wait=lambda retry_state: delay or 0.0,
        sleep=tenacity.sleep_using_event(stop),
    )
    return retrying(action)
