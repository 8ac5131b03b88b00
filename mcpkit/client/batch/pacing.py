"""When a batch may send its next call."""

from __future__ import annotations

import collections
import math

# Waits end a little late. A delay of up to this long is made up for, or high rates are missed.
_CATCH_UP = 0.005
_LEAST_GAP, _GREATEST_GAP = 0.001, 5.0
_SECONDS_TO_DOUBLE = 4.0


class Pacer:
    """Spaces calls evenly: by the user's rate, and wider after the server has asked for that.

    A refusal halves the rate. It then doubles again in every few seconds of accepted calls.
    All times are those of `time.monotonic()`.
    """

    def __init__(self, rate: float | None) -> None:
        self.next_at = -math.inf
        self._gap = self._users_gap = 1 / rate if rate else 0.0
        self._recent: collections.deque[float] = collections.deque(maxlen=64)

    def take(self, now: float) -> bool:
        """Whether a call may go now. If so, it is counted."""
        if now < self.next_at:
            return False
        # After a longer delay the schedule starts again, or calls would go in a burst.
        self.next_at = (self.next_at if now - self.next_at < _CATCH_UP else now) + self._gap
        self._recent.append(now)
        return True

    def pause(self, until: float) -> None:
        self.next_at = max(self.next_at, until)

    def slow_down(self) -> None:
        recent = self._recent
        measured = (recent[-1] - recent[0]) / len(recent) if recent else 0.0
        wider = min(2 * max(self._gap, measured, _LEAST_GAP), _GREATEST_GAP)
        self._gap = max(wider, self._users_gap)
        recent.clear()

    def speed_up(self) -> None:
        if self._gap > self._users_gap:
            narrower = self._gap * 0.5 ** (max(self._gap, _LEAST_GAP) / _SECONDS_TO_DOUBLE)
            self._gap = max(narrower, self._users_gap)
