"""The loop of a batch. It runs in the caller's thread."""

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
from typing import Any, cast

from mcpkit.client.batch.checkpoint import Checkpoint
from mcpkit.client.batch.destination import Destination
from mcpkit.client.batch.job import Job
from mcpkit.client.batch.pacing import Pacer
from mcpkit.client.batch.results import Status
from mcpkit.concurrency.futures import SIGNAL_POLL, Future, failed
from mcpkit.deadline import Deadline
from mcpkit.errors import (
    AuthError,
    ClientClosed,
    ConnectFailed,
    HTTPError,
    InvalidArguments,
    MCPError,
    RemoteError,
    Timeout,
    ToolError,
    UnknownTool,
)
from mcpkit.journal.claims import Verdict
from mcpkit.journal.header import HiddenByMiddleware
from mcpkit.journal.outcomes import (
    UNSENT,
    Outcome,
    cancelled,
    is_outage,
    is_task_lost,
    outcome_of_error,
)
from mcpkit.journal.rule import Action
from mcpkit.lifecycle import is_under_gevent, lazy_import, stop_if_forked
from mcpkit.retry import Attempts, Retry
from mcpkit.types import ToolResult

log = logging.getLogger("mcpkit")

# A round is the calls sent since the last failure. The calls that were in flight at that moment
# fail for the same reason, so their failures are not counted again.
_MAX_REFUSED_ROUNDS = 8
_MAX_UNANSWERED_ROUNDS = 3
_MAX_PAUSE = 300.0
# Seconds between looks at the rows that another process has in flight.
_LOOK_AGAIN = 0.1
# The errors that any other row would meet too.
_FOR_EVERY_ROW = (AuthError, ConnectFailed, ClientClosed, UnknownTool, HiddenByMiddleware)

# What wakes the loop: a call that has ended, or None for Ctrl-C.
_Event = Future[ToolResult] | None


def is_rate_limit(error: BaseException) -> bool:
    """Whether the server refused a call unprocessed, and asks us to slow down."""
    if not isinstance(error, HTTPError | RemoteError) or error.outcome_unknown:
        return False
    if isinstance(error, RemoteError):
        return error.transient  # mcpkit's own server has said that it is busy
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
        on_outcome: Given the status of each row that ends.
        stopped_by: Why no more calls are sent.
    """

    destination: Destination
    waiting: collections.deque[Job]
    checkpoint: Checkpoint | None
    pacer: Pacer
    max_in_flight: int
    on_outcome: Callable[[Status], object] = lambda _: None
    stopped_by: BaseException | None = None

    def __post_init__(self) -> None:
        names = [field.name for field in dataclasses.fields(Retry)]
        policy = {name: getattr(self.destination.retry, name) for name in names}
        self._retry = _RetryExceptRateLimits(**policy)
        self._backoff = Attempts(self._retry)
        self._submit = self.destination.submitter(self._retry)
        self._in_flight: dict[Future[ToolResult], tuple[Job, float]] = {}
        self._collecting: set[Job] = set()
        self._elsewhere: list[Job] = []  # another process has them in flight
        self._look_again_at = 0.0
        self._events: queue.SimpleQueue[_Event] = queue.SimpleQueue()
        self._starting: collections.deque[Job] = collections.deque()  # claimed, and not yet sent
        self._maybe_sent: list[Job] = []  # they have no Future that gives their outcome
        self._refused = _FailedRounds()
        self._unanswered = _FailedRounds()
        self._held_back = _FailedRounds()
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
                while self._in_flight or self._has_more():
                    self._send_due()
                    self._receive()
                    if self._interrupts:
                        if len(self._interrupts) > 1:
                            break
                        self._announce_interrupt()
            finally:
                self._abandon()
                self._finish()
        if error := next(iter(self._interrupts), self._to_raise):
            raise error

    def _has_more(self) -> bool:
        return bool(self.waiting or self._elsewhere) and not self.stopped_by

    # Sending.

    def _send_due(self) -> None:
        """Claim and send what the window and the pace allow, in one write with the outcomes."""
        room = 0 if self.stopped_by else self._window - len(self._in_flight)
        now = time.monotonic()
        if self._elsewhere and not self.waiting and now >= self._look_again_at:
            self.waiting.extend(self._elsewhere)
            self._elsewhere, self._look_again_at = [], now + _LOOK_AGAIN
        due: list[Job] = []
        while len(due) < room and self.waiting and self.pacer.take(now):
            due.append(self.waiting.popleft())
        if due and not self._is_same_user():
            due = []
        if self.checkpoint:
            self._claim(self.checkpoint, due)
        else:
            self._starting.extend(due)
        while self._starting:
            job = self._starting.popleft()
            if self.stopped_by:
                self._not_sent(job, None)
            else:
                self._send(job)

    def _is_same_user(self) -> bool:
        try:
            self.destination.check_user()
        except MCPError as error:
            self._stop(error)
            return False
        return True

    def _claim(self, checkpoint: Checkpoint, due: list[Job]) -> None:
        try:
            verdicts = checkpoint.claim(due, self.waiting)
            self._starting.extend(job for job in due if job.claim)
            for job, verdict in zip(due, verdicts, strict=True):
                if not job.claim:
                    self._not_ours(checkpoint, job, verdict)
        except MCPError as error:
            self._abort(error)

    def _not_ours(self, checkpoint: Checkpoint, job: Job, verdict: Verdict) -> None:
        """Another process has claimed the row since the plan was made."""
        if isinstance(verdict.action, MCPError):
            raise verdict.action
        assert verdict.record
        checkpoint.restore(job, verdict.record)
        if verdict.action is Action.WAIT:
            job.patience = job.patience or Deadline(self.destination.timeout)
            if not job.patience.expired():
                self._elsewhere.append(job)
                return
        self.on_outcome(job.row.status)

    def _send(self, job: Job) -> None:
        claim, watch = job.claim, None
        if self.checkpoint and claim:
            watch = self.checkpoint.watch(claim)
        self._maybe_sent = [job]
        sent_at = time.monotonic()
        try:
            if claim and claim.task:
                self._collecting.add(job)
                future = self.destination.collect(claim.task, job.row.arguments, watch)
            else:
                future = self._submit(job.row.arguments, key=watch)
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
        if self._has_more() and len(self._in_flight) < self._window:
            due_at = self.pacer.next_at if self.waiting else self._look_again_at
            timeout = min(timeout, max(due_at - time.monotonic(), 0))
        elif not self._in_flight:
            return
        events = []
        try:
            events.append(self._events.get(timeout=timeout))
            while True:
                events.append(self._events.get_nowait())
        except queue.Empty:
            pass
        except KeyboardInterrupt as interrupt:  # On Windows, gevent's handler comes before ours.
            self._interrupt(interrupt)
        stop_if_forked()
        for event in events:
            if event is not None:
                self._call_ended(event)

    def _call_ended(self, future: Future[ToolResult]) -> None:
        job, sent_at = self._in_flight.pop(future)
        error = future.exception()
        if error is None:
            self._answered()
            self._end(job, Outcome("done", future.result()))
        elif is_rate_limit(error):
            self._rate_limited(job, sent_at, cast(MCPError, error))
        elif is_task_lost(error) and self._may_send_again(job):
            self._collecting.remove(job)
            assert job.claim
            job.claim.task = None
            self._send(job)
        else:
            self._failed(job, sent_at, error)

    def _may_send_again(self, job: Job) -> bool:
        """Whether a row whose earlier task cannot be collected is to be sent."""
        if job not in self._collecting or self.stopped_by:
            return False
        assert job.claim
        return job.claim.may_replace_task

    def _failed(self, job: Job, sent_at: float, error: BaseException) -> None:
        outcome = outcome_of_error(error, had_task=bool(job.claim and job.claim.task))
        if outcome.status == "unsent":
            self._not_sent(job, error)
        else:
            self._end(job, outcome)

        if isinstance(error, _FOR_EVERY_ROW):
            self._stop(error)
        elif isinstance(error, MCPError) and is_outage(error):
            self._not_answered(sent_at, error)
        elif isinstance(error, InvalidArguments | ToolError) and outcome.result is None:
            pass  # the schema or middleware has refused this row, which says nothing of others
        elif outcome.status == "unsent" or not isinstance(error, MCPError):
            # Middleware, a handler or a login has failed, and may do so for every row.
            self._held_back.add(sent_at)
            if self._held_back.rounds >= _MAX_REFUSED_ROUNDS:
                self._stop(error)
        else:
            self._answered()

    def _answered(self) -> None:
        self._refused.rounds = self._unanswered.rounds = self._held_back.rounds = 0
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
            if self._refused.rounds == 1:  # while nothing is accepted, the rate is not the cause
                self.pacer.slow_down()
                self._backoff.reset()
            backoff = self._backoff.next_delay()
            pause = pause or backoff
        self.pacer.pause(time.monotonic() + pause)
        if self._refused.rounds >= limit or pause > _MAX_PAUSE:
            self._stop(error)

    def _end(self, job: Job, outcome: Outcome) -> None:
        row = job.row
        status: Any = "failed" if outcome.status == "refused" else outcome.status
        row.status, row.result, row.error = status, outcome.result, outcome.error
        job.was_sent = job not in self._collecting and not isinstance(row.error, InvalidArguments)
        if self.checkpoint:
            self.checkpoint.end(job, outcome)
        self.on_outcome(row.status)

    def _not_sent(self, job: Job, error: BaseException | None) -> None:
        """The call was not processed, so its row keeps the status that it had before."""
        self._collecting.discard(job)
        before = job.claim and job.claim.before
        if self.checkpoint:
            if before and before.status == "unknown":  # it may have become so since the plan
                self.checkpoint.restore(job, before)
            elif job.row.status == "unknown":  # another process had it, and has not sent it
                job.row.status, job.recorded = "unsent", None
            self.checkpoint.end(job, UNSENT)
        if job.row.status == "unsent":
            job.row.error = error

    # Stopping.

    def _stop(self, cause: BaseException) -> None:
        self.stopped_by = self.stopped_by or cause

    def _abort(self, error: Exception) -> None:
        """Stop, and raise `error` once the calls in flight have ended."""
        self._to_raise = self._to_raise or error
        self._stop(error)

    def _finish(self) -> None:
        try:
            if self.checkpoint:
                self.checkpoint.finish()
        except MCPError as error:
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
        if self._in_flight:
            self._stop(MCPError("The batch was given up."))
        for future, (job, _) in list(self._in_flight.items()):
            if future.cancel():
                self._maybe_sent.append(job)
            else:
                self._call_ended(future)
        for job in self._maybe_sent:
            self._end(job, cancelled())
        for job in self._starting:
            self._not_sent(job, None)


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

    with _gevents_handler_restored() if is_under_gevent() else contextlib.nullcontext():
        signal.signal(signal.SIGINT, handler)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)


@contextlib.contextmanager
def _gevents_handler_restored() -> Iterator[None]:
    """`gevent.signal_handler` sets a handler in C. `signal` replaces it, and cannot put it back."""
    with lazy_import("ctypes"):
        import ctypes

    address, number = ctypes.c_void_p, ctypes.c_int
    get_handler = ctypes.PYFUNCTYPE(address, number)(("PyOS_getsig", ctypes.pythonapi))
    set_handler = ctypes.PYFUNCTYPE(address, number, address)(("PyOS_setsig", ctypes.pythonapi))
    handler = get_handler(signal.SIGINT)
    try:
        yield
    finally:
        set_handler(signal.SIGINT, handler)
