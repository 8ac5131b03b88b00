"""Trying again: the policy, and the one object that counts attempts and chooses each delay."""

from __future__ import annotations

import dataclasses
import os
import sys
import time

from mcpkit.deadline import Deadline
from mcpkit.errors import ConfigError, MCPError

#: For `Retry(attempts=)`, where only a deadline or closing ends the attempts.
ENDLESS = sys.maxsize

# A stream that stayed open this long was healthy. Some servers end each of theirs on purpose.
_HEALTHY_SECONDS = 0.25


@dataclasses.dataclass(frozen=True, kw_only=True)
class Retry:
    """How a client, or one call, tries again after a passing failure.

    A request is repeated only if it provably was not processed, or if repeating it is harmless.
    All attempts and waits share the call's one time-out.

    Args:
        attempts: Tries in all, the first included; 1 turns retries off.
        backoff: The longest first wait, in seconds. It doubles each time, and half is jitter.
        max_backoff: Where the doubling stops.
        idempotent: Your word that running the call twice does no harm, so that it is also
            repeated when its outcome is unknown.

    Raises:
        ConfigError: `attempts` is below 1, a wait is negative, or `idempotent` is not a bool.
    """

    attempts: int = 6
    backoff: float = 0.2
    max_backoff: float = 5.0
    idempotent: bool = False

    def __post_init__(self) -> None:
        if not (self.attempts >= 1 and self.backoff >= 0 and self.max_backoff >= 0):  # or NaN
            raise ConfigError(f"{self} needs at least one attempt, and no negative wait.")
        if self.idempotent not in (True, False, None):  # the text "false" would run a tool twice
            raise ConfigError(f"idempotent= takes True or False, not {self.idempotent!r}.")

    def _covers(self, error: MCPError) -> bool:
        """Whether another attempt could work. A batch narrows it, to pace all its calls."""
        return error.transient


def check_retry(retry: object) -> Retry:
    """Refuse what a user gave as ``retry=``, unless it is a policy."""
    if not isinstance(retry, Retry):
        raise ConfigError(
            f"retry= takes an mcpkit.Retry, such as Retry(attempts=3); not {retry!r}."
        )
    return retry


class Attempts:
    """One series of attempts under a policy. Only one thread uses it at a time.

    Blocking code uses the subclass `BlockingAttempts`, and steps go to `Scheduler.repeat`.
    A loop that keeps something open calls `opened` and `delay_to_reopen`.

    Args:
        healthy_after: What stays open for this many seconds has worked, and resets the count.

    Attributes:
        failures: How many attempts in a row have failed.
        outcome_unknown: Whether any attempt given to `delay_after` may have been processed.
    """

    def __init__(
        self,
        policy: Retry,
        deadline: Deadline | None = None,
        *,
        healthy_after: float = _HEALTHY_SECONDS,
    ) -> None:
        self._policy = policy
        self._deadline = deadline or Deadline(None)
        self._healthy_after = healthy_after
        self._opened_at: float | None = None
        self.failures = 0
        self.outcome_unknown = False

    def reset(self) -> None:
        """Start the count and the back-off again, since an attempt has made progress."""
        self.failures = 0

    def is_spent(self) -> bool:
        """Whether as many attempts have failed as the policy allows."""
        return self.failures >= self._policy.attempts

    def next_delay(self) -> float:
        """Count a failure, and give the jittered back-off. It never gives up."""
        self.failures += 1
        doublings = min(self.failures - 1, 100)
        longest = min(self._policy.backoff * 2.0**doublings, self._policy.max_backoff)
        # Not from `random`, whose sequence belongs to the user's program, which may have seeded it.
        jitter = int.from_bytes(os.urandom(2), "big") / 2**16
        return longest * (1 + jitter) / 2

    def delay_after(self, error: MCPError, *, harmless: bool = False) -> float | None:
        """Count a failed request, and give the seconds to wait before the next, or None to give up.

        This is promise 5: a request that may have run is repeated only if that is `harmless`, or
        the policy says so.
        """
        self.outcome_unknown |= error.outcome_unknown
        delay = self.next_delay()
        is_safe = harmless or self._policy.idempotent or not error.outcome_unknown
        if self.is_spent() or not is_safe or not self._policy._covers(error):
            return None
        if error.retry_after is not None:
            delay = error.retry_after
        if delay >= self._deadline.remaining():
            return None  # better the real error now than a time-out later
        return delay

    def opened(self) -> None:
        """Note that a stream, connection or process has just been opened."""
        self._opened_at = time.monotonic()

    def delay_to_reopen(self) -> float:
        """Seconds to wait after it has ended or failed to open; 0 if it was healthy."""
        opened_at, self._opened_at = self._opened_at, None
        if opened_at is not None and time.monotonic() - opened_at >= self._healthy_after:
            self.reset()
            return 0.0
        return self.next_delay()
