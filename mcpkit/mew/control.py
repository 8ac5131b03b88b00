"""Being paused, resumed, asked for our status and shut down by others."""

from __future__ import annotations

import threading
from collections.abc import Callable

from mcpkit.concurrency.workers import Timer
from mcpkit.deadline import Deadline
from mcpkit.mew.envelope import Envelope, Names
from mcpkit.mew.link import GatewayLink


class ParticipantControl:
    """Answers `participant/*` as TypeScript participants do, where our capabilities allow."""

    def __init__(self, link: GatewayLink, timer: Timer, shut_down: Callable[[], object]) -> None:
        self._link = link
        self._timer = timer
        self._shut_down = shut_down
        self._lock = threading.Lock()  # guards the next three, and keeps reports in order
        self.pause: Envelope | None = None
        self._alarm = -1
        self._closed = False

    def handle(self, order: Envelope, our_id: str) -> None:
        """Runs on the reader thread."""
        with self._lock:
            if self._closed or not order.is_for(our_id):
                return
            if order.kind == "participant/request-status":
                self._report(order, to=order.sender)
            elif order.kind == "participant/pause":
                self._set_pause(order)
                self._report(order)
            elif order.kind == "participant/resume" and not _is_expiry_notice(order):
                self._set_pause(None)
                self._report(order)
            elif order.kind == "participant/shutdown":
                self._report(order, status="shutting_down")
                self._shut_down()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._set_pause(None)

    def _set_pause(self, order: Envelope | None) -> None:
        self._timer.cancel(self._alarm)
        self.pause = order
        seconds = order.payload.get("timeout_seconds") if order else None
        if order and isinstance(seconds, (int, float)) and 0 < seconds < 1e9:
            self._alarm = self._timer.set(Deadline(seconds), lambda: self._expire(order))

    def _expire(self, order: Envelope) -> None:
        with self._lock:
            if self.pause is order:
                self.pause = None
                self._report(order)
                notice = {"reason": "timeout"}
                self._link.send_if_possible("participant/resume", notice, order.id, order.sender)

    def _report(self, order: Envelope, *, to: Names = None, status: str | None = None) -> None:
        status = status or ("paused" if self.pause else "active")
        # The counts are of a language model's context, and we hold none.
        report = {"tokens": 0, "messages_in_context": 0, "status": status}
        self._link.send_if_possible("participant/status", report, order.id, to)


def _is_expiry_notice(resume: Envelope) -> bool:
    """Whether its sender only reports, as `_expire` does, that its own pause has run out."""
    return bool(resume.correlation_id) and resume.payload.get("reason") == "timeout"
