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

from mcpkit.agent.calls import unique_id
from mcpkit.agent.calls_made import CallsMade
from mcpkit.agent.hooks import HookManager, hooks_of
from mcpkit.agent.model import Agent, Event, RunResult, ToolCall, Usage
from mcpkit.concurrency.futures import SIGNAL_POLL, Expired, Future
from mcpkit.concurrency.workers import Pool
from mcpkit.deadline import Deadline
from mcpkit.errors import ConfigError
from mcpkit.journal.ledger import Ledger
from mcpkit.lifecycle import stop_if_forked
from mcpkit.types import Json

T = TypeVar("T")

active: contextvars.ContextVar[RunControl | None] = contextvars.ContextVar("run", default=None)
active_call: contextvars.ContextVar[CallScope | None] = contextvars.ContextVar("call", default=None)


class ActiveRun(Protocol):
    """A run that is under way, as `current_run` gives it.

    Attributes:
        agent: The `Agent` of its loop.
        session_id: Its session, or None. A sub-agent has that of its parent.
    """

    agent: Agent
    session_id: str | None

    @property
    def call_id(self) -> str | None:
        """In a local tool, the `ToolCall.call_id` of its call; elsewhere None.

        It is the same after a crash, so it can serve as an idempotency key.
        """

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
    run = active_call.get() or active.get()
    if run is None:
        raise ConfigError("current_run() works only in a hook or local tool of an AgenticLoop.")
    return run


class RunCancelled(Exception):
    """Raised where a cancelled run waits, as `Expired` is at its deadline."""


class RunControl:
    """The clock, the result so far, and the one place where a run's thread waits.

    Other threads `post` jobs, such as events, and the run's thread runs them while it waits.

    Attributes:
        spent: The tokens that it used before its last pause, which count against its budget.
        unknown: The fingerprints of the calls with an unknown outcome, its sub-agents' too.
        caller: For a sub-agent, the call that it serves.
        made: For a sub-agent, the calls that it has begun.
        sub_agents: For the outermost run, those under way at any depth.
        thread: The run's own, while it runs.
        stored_as: The name of its conversation in a store, once it has had its turn.
    """

    def __init__(
        self,
        agent: Agent,
        deadline: Deadline,
        hooks: HookManager,
        session_id: str | None = None,
        on_event: Callable[[Event], object] | None = None,
        max_total_tokens: int | None = None,
    ) -> None:
        self.agent = agent
        self.deadline = deadline
        self.hooks = hooks_of(hooks)
        self.session_id = session_id
        self.on_event = on_event
        self.result = RunResult()
        self.spent = 0
        self.unknown: set[str] = set()
        self.id = unique_id()
        self.caller: CallScope | None = None
        self.made: CallsMade | None = None
        self.sub_agents: set[RunControl] = set()
        self.thread: threading.Thread | None = None
        self.stored_as: str | None = None
        self.cancelled = threading.Event()
        self._is_stopped = False
        self._max_total_tokens = max_total_tokens
        self._jobs: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._worker = Pool().lane("agent", 1)
        self._counting = threading.Lock()  # guards `result.usage`, which sub-agents add to
        self._cancellation: Future[None] = Future()
        self._cancellation.watch(self._note_cancellation)
        self._is_call_cancelled: Callable[[], bool] = lambda: False

    # From any thread.

    @property
    def call_id(self) -> None:
        return None

    @property
    def usage(self) -> Usage:
        return self.result.usage

    @property
    def is_stopped(self) -> bool:
        return any(run._is_stopped for run in self.lineage())

    @property
    def has_listener(self) -> bool:
        return any(run.on_event for run in self.lineage())

    @property
    def has_budget(self) -> bool:
        return any(run._max_total_tokens for run in self.lineage())

    def stop(self) -> None:
        self._is_stopped = True

    def cancel(self) -> None:
        self._cancellation.resolve(None)

    def post(self, job: Callable[[], object]) -> None:
        self._jobs.put(job)

    def check(self) -> None:
        """Raise Expired or RunCancelled if the run must end at once."""
        stop_if_forked()
        for run in reversed(self.lineage()):
            if run.deadline.expired():
                raise Expired
            if run._cancellation.done() or run._is_call_cancelled():
                raise RunCancelled

    def must_end(self) -> bool:
        try:
            self.check()
        except (Expired, RunCancelled):
            return True
        return False

    def lineage(self) -> list[RunControl]:
        """This run, its parent, and so on."""
        runs = [self]
        while (caller := runs[-1].caller) is not None:
            runs.append(caller.run)
        return runs

    def callers(self) -> list[CallScope]:
        """The call that this sub-agent serves, the one that its parent serves, and so on."""
        return [run.caller for run in self.lineage() if run.caller is not None]

    # Before the run begins.

    def cancel_with(self, other: RunControl) -> None:
        """Be cancelled if `other` is cut short."""
        other._cancellation.watch(lambda _: self.cancel())

    def make_sub_agent(self, caller: CallScope | None, is_cancelled: Callable[[], bool]) -> None:
        """Share the deadline, usage, events, hooks and session id of the calling run."""
        self.caller = caller
        self.made = CallsMade() if caller is None else caller.made
        self._is_call_cancelled = is_cancelled
        if caller is not None:
            self.session_id = caller.session_id
            self.unknown = caller.run.unknown
            self.cancel_with(caller.run)

    # From the run's own thread.

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self.thread = threading.current_thread()
        own, outer_call = active.set(self), active_call.set(None)
        try:
            yield
        except BaseException:
            self.cancel()  # and with it the runs that its tools began
            raise
        finally:
            self.thread = None
            self._worker.pool.close(timeout=0)
            active_call.reset(outer_call)
            active.reset(own)

    def wait(self) -> None:
        """Run one posted job, if one comes soon."""
        try:
            job = self._jobs.get(timeout=min(self.deadline.remaining(), SIGNAL_POLL))
        except queue.Empty:
            return
        stop_if_forked()
        job()

    def wait_for(self, future: concurrent.futures.Future[T]) -> T:
        """The result of `future`. One that has arrived is returned even if time is up."""
        future.add_done_callback(self._wake)
        while not (future.done() and self._jobs.empty()):
            if not future.done():
                self.check()
            self.wait()
        return future.result()

    def in_worker(self, work: Callable[[], T]) -> T:
        """Do what may block on another thread, so that the run can still end at once."""
        self.check()
        return self.wait_for(self._worker.submit(work))

    def in_thread_of(self, run: RunControl, work: Callable[[], T]) -> T:
        """Have this run or a parent do `work`. An exception in it ends that one."""
        if run is self:
            return work()
        outcome: Future[T] = Future()

        def job() -> None:
            if not outcome.done():
                outcome.resolve(work())

        # The parent may be busy asking a person about another call.
        with self.deadline.paused():
            try:
                run.post(job)
                return self.wait_for(outcome)
            finally:
                outcome.cancel()

    @contextlib.contextmanager
    def clock_stopped(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for run in self.lineage():
                stack.enter_context(run.deadline.paused())
            yield

    def emit(self, event: Event) -> None:
        event = dataclasses.replace(event, session_id=self.session_id)
        if self.on_event:
            self.on_event(event)
        if self.caller is not None:
            call = event.call and self.caller.outward(event.call)
            event = dataclasses.replace(event, call=call, via=(self.caller.call.name, *event.via))
            self.caller.run.post(functools.partial(self.caller.run.emit, event))

    def add_usage(self, usage: Usage) -> None:
        for run in self.lineage():
            with run._counting:
                run.result.usage += usage

    def is_over_budget(self) -> bool:
        for run in self.lineage():
            limit = run._max_total_tokens
            if limit is not None and run.spent + run.usage.total_tokens >= limit:
                return True
        return False

    def _note_cancellation(self, _: object) -> None:
        self.cancelled.set()
        self._wake(None)

    def _wake(self, _: object) -> None:
        self.post(lambda: None)


@dataclasses.dataclass(eq=False)
class CallScope:
    """A call that is under way: what its local tool knows of the run, and what a sub-agent reports.

    Attributes:
        is_sub_agent: The tool is a sub-agent, and not a function that happens to use one. Only then
            can the sub-agent pause the run, or be carried on.
        sub_agent: As in `CallState`, if its sub-agent is to be resumed.
        ledger: The run's journal, if it has a store.
        is_stored: The run's conversation is in that store, so its sub-agent's must be.
        only_settles: The run was abandoned. Its sub-agent is only to find out how its calls ended.
        unknown: By a sub-agent's `call_id`, the fingerprints of what may have run.
        made: The sub-agent's `RunControl.made`.
        paused: As `CallState.sub_agent`, once the sub-agent has paused.
        failure: An error after which the sub-agent can be carried on, so this run ends with it.
    """

    run: RunControl
    call: ToolCall
    is_sub_agent: bool = False
    sub_agent: Json | None = None
    ledger: Ledger | None = None
    is_stored: bool = False
    only_settles: bool = False
    # The sub-agent's thread sets these.
    unknown: dict[str, frozenset[str]] = dataclasses.field(default_factory=dict)
    made: CallsMade = dataclasses.field(default_factory=CallsMade)
    paused: Json | None = None
    failure: Exception | None = None
    sub_agent_usage: Usage = dataclasses.field(default_factory=Usage)

    def __post_init__(self) -> None:
        self.agent = self.run.agent
        self.session_id = self.run.session_id

    def __repr__(self) -> str:
        return f"<The run of {self.agent.name!r}, in a call of {self.call.name!r}>"

    @property
    def call_id(self) -> str:
        return self.call.call_id

    @property
    def usage(self) -> Usage:
        return self.run.usage

    def stop(self) -> None:
        self.run.stop()

    def outward(self, call: ToolCall) -> ToolCall:
        """A sub-agent's call as this call's run sees it."""
        id, via = f"{self.call.id}.{call.id}", (self.call.name, *call.via)
        return dataclasses.replace(call, id=id, via=via)
