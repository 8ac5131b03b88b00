"""The loop of a batch. It runs in the caller's thread, and starts no other."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import logging
import math
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from mcpkit.client.batch.checkpoint import Checkpoint, Job
from mcpkit.client.batch.destination import Destination
from mcpkit.client.batch.pacing import Pacer
from mcpkit.client.batch.results import Status
from mcpkit.concurrency.futures import SIGNAL_POLL, Future, failed
from mcpkit.errors import (
    AuthError,
    ClientClosed,
    ConfigError,
    ConnectFailed,
    ConnectionLost,
    HTTPError,
    InvalidArguments,
    MCPError,
    Timeout,
    UnknownTool,
)
from mcpkit.retry import Retry, backoff
from mcpkit.types import ToolResult

log = logging.getLogger("mcpkit")

# A round is the calls sent since the last failure. The calls that were in flight at that moment
# fail for the same reason, so their failures are not counted again.
_MAX_REFUSED_ROUNDS = 8
_MAX_UNANSWERED_ROUNDS = 3
_MAX_PAUSE = 300.0

# What wakes the loop: a call that has ended, a job and the id of its task, or None for Ctrl-C.
_Event = Future[ToolResult] | tuple[Job, str] | None


def is_rate_limit(error: BaseException) -> bool:
    """Whether the server refused a call unprocessed, and asks us to slow down."""
    if not isinstance(error, HTTPError) or error.outcome_unknown:
        return False
    return error.status == 429 or error.retry_after is not None


class _RetryExceptRateLimits(Retry):
    """Does not retry after a rate limit, since the batch then slows all its calls."""

    def _covers(self, error: MCPError) -> bool:
        return error.transient and not is_rate_limit(error)


class _FailedRounds:
    """Counts the consecutive rounds that failed."""

    def __init__(self) -> None:
        self.rounds = 0
        self._last = -math.inf

    def add(self, sent_at: float) -> bool:
        """Note the failure of a call sent at that time. True if it begins a new round."""
        if sent_at < self._last:
            return False
        self.rounds, self._last = self.rounds + 1, time.monotonic()
        return True


@dataclasses.dataclass(kw_only=True)
class BatchSender:
    """Sends `waiting`, and gives each job's row its outcome.

    Attributes:
        resend_unknown: Send a row again if its earlier task cannot be collected.
        on_outcome: Given the status of each row that ends.
        stopped_by: Why no more calls are sent.
    """

    destination: Destination
    waiting: collections.deque[Job]
    checkpoint: Checkpoint | None
    pacer: Pacer
    max_in_flight: int
    resend_unknown: bool
    on_outcome: Callable[[Status], object]
    stopped_by: BaseException | None = None

    def __post_init__(self) -> None:
        names = [field.name for field in dataclasses.fields(Retry)]
        policy = {name: getattr(self.destination.retry, name) for name in names}
        self._retry = _RetryExceptRateLimits(**policy)
        self._in_flight: dict[Future[ToolResult], tuple[Job, float]] = {}
        self._collecting: set[Job] = set()
        self._events: queue.SimpleQueue[_Event] = queue.SimpleQueue()
        self._maybe_sent: list[Job] = []  # they have no Future that gives their outcome
        self._refused, self._unanswered = _FailedRounds(), _FailedRounds()
        self._window = self.max_in_flight
        self._interrupts: list[KeyboardInterrupt] = []
        self._to_raise: BaseException | None = None

    def run(self) -> None:
        """Return when no call is in flight and no more will be sent.

        Raises:
            KeyboardInterrupt: After the calls in flight have ended, or were cancelled by a second.
            ConfigError: The checkpoint cannot be written.
        """
        with _deferred_interrupts(self._interrupt):
            try:
                while self._in_flight or (self.waiting and not self.stopped_by):
                    self._send_due()
                    self._receive()
                    if self._interrupts:
                        if len(self._interrupts) > 1:
                            break
                        self._announce_interrupt()
            finally:
                self._abandon()
                if self.checkpoint:
                    self._write(self.checkpoint.finish)
        if error := next(iter(self._interrupts), self._to_raise):
            raise error

    # Sending.

    def _send_due(self) -> None:
        """Record and send what the window and the pace allow, in one commit with the outcomes."""
        room = 0 if self.stopped_by else self._window - len(self._in_flight)
        now = time.monotonic()
        due: list[Job] = []
        while len(due) < room and self.waiting and self.pacer.take(now):
            due.append(self.waiting.popleft())
        if checkpoint := self.checkpoint:
            for job in due:
                checkpoint.note_sent(job)
            self._write(lambda: checkpoint.reserve(due, self.waiting))
            self._write(checkpoint.commit)
        for job in due:
            if self.stopped_by:
                self._not_sent(job, None)
            else:
                self._send(job)

    def _send(self, job: Job) -> None:
        def on_task(task_id: str) -> None:
            self._events.put((job, task_id))

        self._maybe_sent = [job]
        sent_at = time.monotonic()
        try:
            if job.task:
                self._collecting.add(job)
                future = self.destination.collect(job.task)
            else:
                future = self.destination.submit(job.row.arguments, self._retry, on_task)
        except InvalidArguments as error:
            future = failed(error)
        except Exception as error:  # an option is wrong, and would be for every row
            self._maybe_sent = []
            self._abort(error)
            self._not_sent(job, None)
            return
        self._in_flight[future] = job, sent_at
        self._maybe_sent = []
        future.watch(self._events.put)

    # Receiving.

    def _receive(self) -> None:
        """Wait for an event, or until the next call is due. Then handle all waiting events."""
        timeout = SIGNAL_POLL
        if not self.stopped_by and self.waiting and len(self._in_flight) < self._window:
            timeout = min(timeout, max(self.pacer.next_at - time.monotonic(), 0))
        elif not self._in_flight:
            return
        with contextlib.suppress(queue.Empty):
            event = self._events.get(timeout=timeout)
            while True:
                if isinstance(event, tuple):
                    self._note_task(*event)
                elif event is not None:
                    self._call_ended(event)
                event = self._events.get_nowait()

    def _note_task(self, job: Job, task_id: str) -> None:
        # This event comes through a worker, so the call may have ended first.
        if self.checkpoint and any(job is sent for sent, _ in self._in_flight.values()):
            job.task = task_id
            self.checkpoint.note_sent(job)

    def _call_ended(self, future: Future[ToolResult]) -> None:
        job, sent_at = self._in_flight[future]
        error = future.exception()
        if error is None:
            self._answered()
            self._end(job, "done", future.result(), None)
        elif not isinstance(error, MCPError):  # from the user's middleware or handler
            self._end(job, "unknown", None, error)
        elif is_rate_limit(error):
            self._rate_limited(job, sent_at, error)
        elif job in self._collecting and error.outcome_unknown and self.resend_unknown:
            self._resend_if_gone(job, sent_at, error)
        else:
            self._failed(job, sent_at, error)
        del self._in_flight[future]

    def _failed(self, job: Job, sent_at: float, error: MCPError) -> None:
        is_outage = _is_outage(error)
        is_fatal = isinstance(error, AuthError | ConnectFailed | ClientClosed | UnknownTool)
        if error.outcome_unknown:
            self._end(job, "unknown", None, error)
        elif is_outage or is_fatal:
            self._not_sent(job, error)
        else:
            self._end(job, "failed", getattr(error, "result", None), error)
        if is_fatal:
            self._stop(error)
        elif is_outage:
            self._not_answered(sent_at, error)
        elif not isinstance(error, InvalidArguments):
            self._answered()

    def _resend_if_gone(self, job: Job, sent_at: float, error: MCPError) -> None:
        if _is_outage(error) or isinstance(error, AuthError):
            self._failed(job, sent_at, error)  # the task may still be there for the next batch
        else:
            self._collecting.remove(job)
            job.task = None
            self.waiting.appendleft(job)

    def _answered(self) -> None:
        self._refused.rounds = self._unanswered.rounds = 0
        self._window = self.max_in_flight
        self.pacer.speed_up()

    def _not_answered(self, sent_at: float, error: MCPError) -> None:
        """Stop if the server keeps failing, since it would make every row unknown."""
        may_be_row_specific = isinstance(error, Timeout) or getattr(error, "status", None) == 500
        if not self._unanswered.add(sent_at) or self.stopped_by:
            return
        if not may_be_row_specific:
            self._window = 1  # until it answers again
        if self._unanswered.rounds >= _MAX_UNANSWERED_ROUNDS:
            if may_be_row_specific and self.destination.is_alive():
                self._unanswered.rounds = 0
            else:
                self._stop(error)

    def _rate_limited(self, job: Job, sent_at: float, error: MCPError) -> None:
        limit = max(self._retry.attempts, _MAX_REFUSED_ROUNDS)
        self._not_sent(job, error)
        job.refusals += 1
        if job.refusals < limit:
            self.waiting.appendleft(job)
        pause = error.retry_after or 0.0
        if self._refused.add(sent_at):
            pause = pause or backoff(self._retry, self._refused.rounds)
            if self._refused.rounds == 1:  # while nothing is accepted, the rate is not the cause
                self.pacer.slow_down()
        self.pacer.pause(time.monotonic() + pause)
        if self._refused.rounds >= limit or pause > _MAX_PAUSE:
            self._stop(error)

    def _end(
        self, job: Job, status: Status, result: ToolResult | None, error: BaseException | None
    ) -> None:
        row = job.row
        row.status, row.result, row.error = status, result, error
        if status != "unknown":
            job.task = None
        if self.checkpoint:
            self.checkpoint.note_outcome(job)
        self.on_outcome(status)

    def _not_sent(self, job: Job, error: MCPError | None) -> None:
        """The call was not processed, so its row keeps the status that it had before."""
        if job.row.status == "unsent":
            job.row.error = error
        if self.checkpoint:
            self.checkpoint.note_outcome(job)

    # Stopping.

    def _stop(self, cause: BaseException) -> None:
        self.stopped_by = self.stopped_by or cause

    def _abort(self, error: Exception) -> None:
        """Stop, and raise `error` once the calls in flight have ended."""
        self._to_raise = self._to_raise or error
        self._stop(error)

    def _write(self, write: Callable[[], None]) -> None:
        try:
            write()
        except ConfigError as error:
            self._abort(error)

    def _interrupt(self, interrupt: KeyboardInterrupt) -> None:
        """Runs in a signal handler, between any two steps of the loop."""
        self._interrupts.append(interrupt)
        self._stop(interrupt)
        self._events.put(None)

    def _announce_interrupt(self) -> None:
        if self._in_flight and self._to_raise is not self._interrupts[0]:
            self._to_raise = self._interrupts[0]
            waiting = "Waiting for the calls in flight (%d). Interrupt again to cancel them."
            log.warning(waiting, len(self._in_flight))

    def _abandon(self) -> None:
        """Cancel what is still in flight."""
        for future, (job, _) in list(self._in_flight.items()):
            if future.cancel():
                self._maybe_sent.append(job)
            else:
                self._call_ended(future)
        for job in self._maybe_sent:
            self._end(job, "unknown", None, MCPError("It was cancelled.", outcome_unknown=True))


def _is_outage(error: MCPError) -> bool:
    """Whether the failure may be the whole server's, and says nothing about the row."""
    return isinstance(error, ConnectionLost | Timeout) or error.transient


@contextlib.contextmanager
def _deferred_interrupts(on_interrupt: Callable[[KeyboardInterrupt], None]) -> Iterator[None]:
    """Pass on what Ctrl-C would raise, so that it never lands between a call and its record."""
    previous = signal.getsignal(signal.SIGINT)
    if not callable(previous) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def handler(number: int, frame: Any) -> None:
        try:
            previous(number, frame)
        except KeyboardInterrupt as interrupt:
            on_interrupt(interrupt.with_traceback(None))

    signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
