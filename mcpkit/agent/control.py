"""What can be done to a run while it is under way, from its own thread or from others."""

from __future__ import annotations

import concurrent.futures
import contextlib
import contextvars
import dataclasses
import functools
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

from mcpkit.agent.model import Agent, Event, RunResult, Usage
from mcpkit.concurrency.futures import SIGNAL_POLL, Expired, Future
from mcpkit.deadline import Deadline
from mcpkit.errors import ConfigError, ConnectionLost
from mcpkit.lifecycle import reset_after_fork

T = TypeVar("T")

active: contextvars.ContextVar[RunControl | None] = contextvars.ContextVar("run", default=None)


class ActiveRun(Protocol):
    """A run that is under way, as `current_run` gives it.

    Attributes:
        agent: The `Agent` of its loop.
        session_id: Its session, or None. A sub-agent has that of its parent.
    """

    agent: Agent
    session_id: str | None

    @property
    def usage(self) -> Usage:
        """The tokens that it has used so far."""

    def stop(self) -> None:
        """End it as "stopped". A reply or tool call that has begun finishes; no other begins."""


def current_run() -> ActiveRun:
    """The run that called this hook, local tool, adapter or `on_event`.

    Raises:
        ConfigError: It was called anywhere else.
    """
    if (run := active.get()) is None:
        raise ConfigError("current_run() works only in a hook or local tool of an AgenticLoop.")
    return run


class RunCancelled(Exception):
    """Raised where a cancelled run waits, as `Expired` is at its deadline."""


class RunControl:
    """The clock, the result so far, and the one place where a run's thread waits.

    Other threads `post` jobs, such as events, and the run's thread runs them while it waits.
    """

    def __init__(
        self,
        agent: Agent,
        deadline: Deadline,
        session_id: str | None = None,
        on_event: Callable[[Event], object] | None = None,
        max_total_tokens: int | None = None,
    ) -> None:
        self.agent = agent
        self.session_id = session_id
        self.result = RunResult()
        self.is_stopped = False
        self.thread: threading.Thread | None = None  # the run's own, while it runs
        self._deadline = deadline
        self._on_event = on_event
        self._max_total_tokens = max_total_tokens
        self._jobs: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._counting = threading.Lock()  # guards `result.usage`, which sub-agents add to
        self._cancelled: Future[None] = Future()
        self._cancelled.watch(self._wake)
        # For a sub-agent:
        self._parent: RunControl | None = None
        self._tool_name = ""
        self._is_call_cancelled: Callable[[], bool] = lambda: False

    # From any thread.

    @property
    def usage(self) -> Usage:
        return self.result.usage

    def stop(self) -> None:
        self.is_stopped = True

    def cancel(self) -> None:
        self._cancelled.resolve(None)

    def post(self, job: Callable[[], object]) -> None:
        self._jobs.put(job)

    def check(self) -> None:
        """Raise Expired or RunCancelled if the run must end at once."""
        if self._parent:
            self._parent.check()
        if self._deadline.expired():
            raise Expired
        if self._cancelled.done() or self._is_call_cancelled():
            raise RunCancelled

    # Before the run begins.

    def cancel_with(self, other: RunControl) -> None:
        """Be cancelled if `other` is cut short."""
        other._cancelled.watch(lambda _: self.cancel())

    def make_sub_agent(
        self, parent: RunControl | None, tool_name: str, is_call_cancelled: Callable[[], bool]
    ) -> None:
        """Share the deadline, usage, events and session id of the run that called the tool."""
        self._parent = parent
        self._tool_name = tool_name
        self._is_call_cancelled = is_call_cancelled
        if parent:
            self.session_id = parent.session_id
            self.cancel_with(parent)

    # From the run's own thread.

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self.thread, token = threading.current_thread(), active.set(self)
        try:
            yield
        except BaseException:
            self.cancel()  # and with it the runs that its tools began
            raise
        finally:
            self.thread = None
            active.reset(token)

    def wait(self) -> None:
        """Run one posted job, if one comes soon."""
        try:
            job = self._jobs.get(timeout=min(self._deadline.remaining(), SIGNAL_POLL))
        except queue.Empty:
            return
        job()

    def wait_for(self, future: concurrent.futures.Future[T]) -> T:
        """The result of `future`. One that has arrived is returned even if time is up."""
        future.add_done_callback(self._wake)
        while not (future.done() and self._jobs.empty()):
            if not future.done():
                self.check()
            self.wait()
        return future.result()

    @contextlib.contextmanager
    def clock_stopped(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for run in self._with_parents():
                stack.enter_context(run._deadline.paused())
            yield

    def emit(self, event: Event) -> None:
        event = dataclasses.replace(event, session_id=self.session_id)
        if self._on_event:
            self._on_event(event)
        if self._parent:
            event = dataclasses.replace(event, via=(self._tool_name, *event.via))
            self._parent.post(functools.partial(self._parent.emit, event))

    def add_usage(self, usage: Usage) -> None:
        for run in self._with_parents():
            with run._counting:
                run.result.usage += usage

    def is_over_budget(self) -> bool:
        limits = ((run.usage, run._max_total_tokens) for run in self._with_parents())
        return any(limit and usage.total_tokens >= limit for usage, limit in limits)

    def _with_parents(self) -> list[RunControl]:
        return [self, *(self._parent._with_parents() if self._parent else ())]

    def _wake(self, _: object) -> None:
        self.post(lambda: None)


class RunFuture(Future[RunResult]):
    """The Future of a run in the background. Cancelling it cancels the run."""

    def __init__(self, control: RunControl) -> None:
        super().__init__()
        self.run_ended: Future[None] = Future()
        self._control = control
        self.watch(lambda _: control.cancel() if self.cancelled() else None)
        reset_after_fork(self)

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

    def _after_fork(self) -> None:
        """The run's thread and the callbacks are the parent's, so here the Future just fails."""
        if not self.done():
            Future.__init__(self)
            self.fail(ConnectionLost("This Future is the parent process's.", outcome_unknown=True))
        self.run_ended = Future()
        self.run_ended.resolve(None)
