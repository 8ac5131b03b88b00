"""A run on a thread of its own: as a Future, or as an iterator of its events."""

from __future__ import annotations

import concurrent.futures
import contextlib
import queue
import threading
from collections.abc import Callable, Generator

from mcpkit.agent.control import RunControl
from mcpkit.agent.model import Event, RunResult
from mcpkit.concurrency.futures import SIGNAL_POLL, Future
from mcpkit.errors import ConnectionLost
from mcpkit.lifecycle import reset_after_fork, stop_if_forked

_CLOSING_SECONDS = 5.0


class RunFuture(Future[RunResult]):
    """The Future of a run in the background. Cancelling it cancels the run."""

    def __init__(self, control: RunControl) -> None:
        super().__init__()
        self.run_ended: Future[None] = Future()
        self._control = control
        self.watch(self._pass_on_cancel)
        reset_after_fork(self._after_fork)

    def settle(self, run: Callable[[], RunResult]) -> None:
        """Do the run in this thread, and end with its outcome."""
        try:
            self.resolve(run())
        except BaseException as error:
            self.fail(error)
        finally:
            self.run_ended.resolve(None)

    def result(self, timeout: float | None = None) -> RunResult:
        """If it was cancelled, wait for the run to end, and give it to the CancelledError."""
        try:
            return super().result(timeout)
        except concurrent.futures.CancelledError as error:
            if self._control.thread is not threading.current_thread():
                self.run_ended.result(timeout)
            vars(error)["result"] = self._control.result
            raise

    def _pass_on_cancel(self, _: object) -> None:
        if self.cancelled():
            self._control.cancel()

    def _after_fork(self) -> None:
        """The run's thread and the callbacks are the parent's, so here the Future just fails."""
        if not self.done():
            Future.__init__(self)
            self.fail(ConnectionLost("This Future is the parent process's.", outcome_unknown=True))
        self.run_ended = Future()
        self.run_ended.resolve(None)


def events_of(control: RunControl, start: Callable[[], RunFuture]) -> Generator[Event, None, None]:
    """The events of the run that `start` begins, and then its end. Closing this cancels the run.

    The run waits at each event until the next is asked for. So a reader that leaves after
    "tool_start" has kept that call from being sent.
    """
    events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
    asked: queue.SimpleQueue[None] = queue.SimpleQueue()
    own_listener = control.on_event

    def hand_over(event: Event) -> None:
        if own_listener:
            own_listener(event)
        events.put(event)
        while not control.must_end():
            with contextlib.suppress(queue.Empty):
                return asked.get(timeout=SIGNAL_POLL)

    control.on_event = hand_over
    future = start()
    try:
        future.run_ended.watch(lambda _: events.put(None))
        while event := _next_event(events, future):
            yield event
            asked.put(None)
        yield Event("end", session_id=control.session_id, result=future.result())
    finally:
        future.cancel()
        asked.put(None)
        concurrent.futures.wait([future.run_ended], timeout=_CLOSING_SECONDS)


def _next_event(events: queue.SimpleQueue[Event | None], future: RunFuture) -> Event | None:
    """None once the run has ended, or has stayed with the parent of a fork."""
    while not (future.run_ended.done() and events.empty()):
        stop_if_forked()
        with contextlib.suppress(queue.Empty):
            return events.get(timeout=SIGNAL_POLL)
    return None
