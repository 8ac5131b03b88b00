"""The tool calls of one model turn: checked one by one, then run side by side."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from mcpkit.agent import review
from mcpkit.agent.calls import CallState, Stage, unique_id
from mcpkit.agent.calls_made import as_text
from mcpkit.agent.control import CallScope, RunControl, active_call
from mcpkit.agent.hooks import HookManager
from mcpkit.agent.model import Agent, Event, ToolCall, expect
from mcpkit.agent.results import error_if_unknown, failure, may_have_run, result_of_error
from mcpkit.agent.schemas import original_arguments
from mcpkit.agent.spans import CallSpan
from mcpkit.concurrency.futures import failed
from mcpkit.deadline import Deadline
from mcpkit.errors import ConnectionLost, Timeout
from mcpkit.storage.store import StoreError
from mcpkit.text import excerpt, suggestion
from mcpkit.types import Json, Tool, ToolResult

Submit = Callable[[ToolCall], concurrent.futures.Future[ToolResult]]


class Dispatcher:
    """How a turn reaches its tools. This one keeps no record; a run has a subclass.

    Attributes:
        is_stored: What `save` is given outlives a crash, and a later turn can carry on from it.
    """

    is_stored = False

    def __init__(self, control: RunControl, submit: Submit, max_parallel: int) -> None:
        self.control = control
        self.max_parallel = max_parallel
        self._submit = submit

    def scope_for(self, state: CallState) -> CallScope:
        return CallScope(self.control, state.call)

    def submit(self, state: CallState, scope: CallScope) -> concurrent.futures.Future[ToolResult]:
        return self._submit(state.call)

    def may_repeat(self, state: CallState) -> bool:
        """Whether running the call twice does no harm."""
        return False

    def await_progress(self, state: CallState) -> None:
        """Wait until the progress that came before the call's result has been posted."""

    def tell_parents(self, state: CallState) -> None:
        """If the run is a sub-agent, say how a call stands."""

    def save(self, states: list[CallState]) -> None:
        """Record the new states of these calls."""


class _Running(NamedTuple):
    future: concurrent.futures.Future[ToolResult]
    scope: CallScope


class Turn:
    """Runs the calls of one reply, from whatever stage each has reached.

    It can be interrupted anywhere. So before each step, a call is put in the stage that would be
    true if the run ended during that step.
    """

    def __init__(self, states: Sequence[CallState], dispatcher: Dispatcher) -> None:
        self.states = list(states)
        self._dispatcher = dispatcher
        self._control = dispatcher.control
        self._saved = list(states)
        self._running: dict[int, _Running] = {}
        self._spans: dict[int, CallSpan] = {}  # of the calls that have begun and not ended

    @property
    def is_waiting(self) -> bool:
        """Whether a call waits for a decision."""
        return any(state.stage is Stage.DEFERRED for state in self.states)

    def check(self) -> None:
        """Put the new calls to the `before_tool` hooks."""
        with self._control.clock_stopped():
            for index, state in enumerate(self.states):
                if state.stage is not Stage.NEW:
                    continue
                self._control.check()
                if self._control.is_stopped:
                    return
                self.states[index] = self._checked(state)
                if self.states[index].stage is Stage.DEFERRED:
                    CallSpan(state.call).end(state.call, "deferred")

    def run(self) -> None:
        """Check and run the calls. Raises what `RunControl.check` does, having cancelled them."""
        try:
            # In Python 3.11, Ctrl-C can skip the `finally` of a `try` that starts with a loop.
            self.check()
            self._run_all()
        except BaseException:
            with contextlib.suppress(StoreError):  # what ended the run is the better error
                self._cut_short()
            raise

    def _checked(self, state: CallState) -> CallState:
        if state.call.result is not None:
            return state.at(Stage.CLEARED)
        return review.before_tool(self._control, state, lambda: self._dispatcher.may_repeat(state))

    def _run_all(self) -> None:
        ready = (Stage.CLEARED, Stage.STARTED, Stage.RETURNED)
        waiting = collections.deque(i for i, each in enumerate(self.states) if each.stage in ready)
        while waiting or self._spans:
            self._control.check()
            if self._control.is_stopped and waiting:
                waiting.clear()
            elif waiting and len(self._running) < self._dispatcher.max_parallel:
                index = waiting.popleft()
                if not self._is_held(index):
                    self._start(index)
            else:
                self._control.wait()

    def _is_held(self, index: int) -> bool:
        """Calls that are to run in order wait behind one that is deferred."""
        state = self.states[index]
        if self._dispatcher.max_parallel > 1 or state.stage is not Stage.CLEARED:
            return False
        is_behind = any(each.stage is Stage.DEFERRED for each in self.states[:index])
        return is_behind and state.call.result is None

    def _start(self, index: int) -> None:
        state = self.states[index]
        self._control.emit(Event("tool_start", call=state.call))
        self._control.check()  # whoever got the event may have cancelled the run
        self._spans[index] = span = CallSpan(state.call)
        if state.call.result is not None:
            self._end(index, state, "refused" if state.call.result.is_error else "done")
            return
        self._save(starting=index)
        self._set(index, state.at(Stage.STARTED))
        # A parent that ended before it was told of this call would not know that it may have run.
        if self._control.must_end():
            self._set(index, state)
            return
        scope = self._dispatcher.scope_for(state)
        try:
            future = span.context.run(self._submit, state, scope)
        except Exception as error:
            future = failed(error)
        is_future = isinstance(future, concurrent.futures.Future)
        expect(is_future, "What an executor's submit() returns", "a Future", future)
        self._running[index] = _Running(future, scope)
        future.add_done_callback(lambda _: self._post_finish(index, state))

    def _submit(self, state: CallState, scope: CallScope) -> concurrent.futures.Future[ToolResult]:
        active_call.set(scope)
        return self._dispatcher.submit(state, scope)

    def _post_finish(self, index: int, state: CallState) -> None:
        if not self._control.cancelled.is_set():
            self._dispatcher.await_progress(state)
        self._control.post(lambda: self._finish(index))

    def _finish(self, index: int) -> None:
        if index not in self._running:
            return
        future, scope = self._running.pop(index)
        state = self.states[index]
        # A sub-agent may still be adding to this, from its own thread.
        if of_sub_agent := list(scope.unknown.copy().values()):
            state = dataclasses.replace(state, unknown=frozenset().union(*of_sub_agent))
        state = dataclasses.replace(state, calls_made=scope.made.lines() or state.calls_made)
        self._set(index, state)
        if scope.failure is not None:
            raise scope.failure
        if future.cancelled() or not future.done():
            self._end_unknown(index, state)
            return
        error = future.exception() or error_if_unknown(future.result())
        if error and state.is_sub_agent and self._control.must_end():
            self._end_unknown(index, state)  # it has not failed by itself
            return

        state = dataclasses.replace(state, usage=scope.sub_agent_usage, sub_agent=scope.paused)
        if isinstance(error, StoreError) and self._dispatcher.is_stored:
            raise error  # the call stays open, and the journal tells later whether it ran
        # An approved call whose server is down waits for another resume.
        if scope.paused is not None or (state.is_approved and _was_not_reached(error)):
            self._set(index, state.at(Stage.DEFERRED))
            self._spans.pop(index).end(state.call, "deferred")
        elif error is None:
            # If a hook that redacts the result raises, the model must not see the result.
            self._set(index, state.at(Stage.RETURNED))
            state = state.with_result(future.result())
            self._end(index, state, "failed" if future.result().is_error else "done")
        elif may_have_run(error):
            state = dataclasses.replace(state, unknown=state.all_unknown())
            result = failure(result_of_error(error).text + as_text(state.calls_made))
            self._end(index, state.with_result(result), "unknown")
        else:
            self._set(index, state.at(Stage.RETURNED))
            self._end(index, state.with_result(result_of_error(error)), "failed")

    def _end_unknown(self, index: int, state: CallState) -> None:
        if self._dispatcher.is_stored and self._control.must_end():
            # It stays open, since the journal may know more when the run is carried on.
            self._spans.pop(index).end(state.call, "unknown")
            self._control.emit(Event("tool_end", call=state.outcome()))
        else:
            self._end(index, state.closed(), "unknown")

    def _end(self, index: int, state: CallState, outcome: str) -> None:
        state = state.at(Stage.ENDED)
        call = state.outcome()
        if not state.is_built_in:
            call = review.after_tool(self._control, call)
        self._set(index, dataclasses.replace(state, call=call))
        self._spans.pop(index).end(call, outcome)
        self._save()
        self._control.emit(Event("tool_end", call=call))

    def _set(self, index: int, state: CallState) -> None:
        """Change a call's state, and tell the parents, which may end before this run does."""
        self.states[index] = state
        if state.stage is Stage.ENDED:
            self._control.unknown.update(state.unknown)
        self._dispatcher.tell_parents(state)

    def _save(self, starting: int | None = None) -> None:
        """Store what has changed. A call is stored as started before it can be sent."""
        if not self._dispatcher.is_stored:
            return
        changed = []
        for index, state in enumerate(self.states):
            saved = self._saved[index]
            if index == starting and state.stage is not Stage.STARTED:
                state = state.at(Stage.STARTED)
            elif state is saved or (state.stage is saved.stage is Stage.STARTED):
                continue
            self._saved[index] = state
            changed.append(state)
        if changed:
            self._dispatcher.save(changed)

    def _cut_short(self) -> None:
        self._control.cancel()
        try:
            for running in self._running.values():
                running.future.cancel()
            for index in list(self._running):
                self._finish(index)
        finally:
            for index, span in self._spans.items():
                span.end(self.states[index].call, "unknown")


def new_state(call: ToolCall, tools: Mapping[str, Tool]) -> CallState:
    """The first state of a call that the model made while it was offered `tools`."""
    call = dataclasses.replace(call, call_id=unique_id(), tool=tools.get(call.name))
    state = CallState(call=call).with_call(call)
    if call.result is not None:
        return state
    if call.tool is None:
        name = excerpt(call.name)
        return state.with_result(failure(f'There is no tool "{name}".{suggestion(name, tools)}'))
    arguments = original_arguments(call.tool.input_schema, call.arguments)
    return state.with_call(dataclasses.replace(call, arguments=arguments))


def run_calls(
    calls: Sequence[ToolCall],
    tools: Sequence[Tool],
    submit: Submit,
    hooks: HookManager,
    max_parallel: int,
) -> list[Json]:
    """The tool messages that answer `calls`, outside any run. A deferred call is not run."""
    control = RunControl(Agent(), Deadline(None), hooks)
    by_name = {tool.name: tool for tool in tools}
    states = [new_state(call, by_name) for call in calls]
    turn = Turn(states, Dispatcher(control, submit, max_parallel))
    turn.run()
    return [state.message() for state in turn.states]


def _was_not_reached(error: BaseException | None) -> bool:
    return isinstance(error, ConnectionLost | Timeout) and not may_have_run(error)
