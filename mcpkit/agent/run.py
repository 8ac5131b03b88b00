"""One run: ask the model, run its tool calls, and again, until something ends it."""

from __future__ import annotations

import contextlib
import dataclasses
import fnmatch
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from mcpkit.agent import history
from mcpkit.agent.context import ContextBuilder, context_for_run
from mcpkit.agent.control import RunCancelled, RunControl
from mcpkit.agent.hooks import Decision, HookManager, run_after_model, run_before_model
from mcpkit.agent.model import (
    Event,
    LLMAdapter,
    ModelError,
    ModelReply,
    ModelRequest,
    ToolCall,
    with_distinct_ids,
)
from mcpkit.agent.model import RunResult as RunResult  # released pickles name it here
from mcpkit.agent.output import TypedOutput
from mcpkit.agent.results import failure
from mcpkit.agent.sessions import Sessions
from mcpkit.agent.spans import complete_in_span, run_span
from mcpkit.agent.tools import ToolExecutor, ToolRegistry
from mcpkit.agent.turn import Turn
from mcpkit.concurrency.futures import Expired, Future
from mcpkit.concurrency.workers import Workers
from mcpkit.errors import ConfigError, InvalidResult, ToolError
from mcpkit.types import Json, Tool

T = TypeVar("T")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings:
    """What a run takes from its loop. `AgenticLoop` describes each."""

    llm: LLMAdapter
    tools: ToolRegistry
    executor: ToolExecutor
    hooks: HookManager
    context: ContextBuilder
    sessions: Sessions
    max_iterations: int
    stop_on: Sequence[str]
    output_retries: int
    server_instructions: bool


class AgentRun:
    """Hooks and events run in the caller's thread, and whatever may block in a worker thread.

    So the deadline, cancelling and Ctrl-C take effect at once, even if an adapter ignores them.
    A method that returns text or None returns the run's finish reason, if the run is to end.
    """

    def __init__(self, settings: RunSettings, control: RunControl, output: TypedOutput | None):
        self._settings = settings
        self._control = control
        self._result = control.result
        # Read now: a sub-agent later takes its parent's id, but must not continue that session.
        self._session_id = control.session_id
        self._output = output
        self._fit = context_for_run(settings.context)
        self._worker = Workers("agent", 1)
        self._streamed: list[str] = []

    def run(
        self,
        earlier: list[Json] | None,
        prompt: Json | None,
        decisions: Mapping[str, Decision] | None,
    ) -> RunResult:
        """Go on from the `earlier` messages, or the session's, with a `prompt` or `decisions`."""
        control, result = self._control, self._result
        with run_span(control):
            try:
                with control.running(), self._session():
                    messages = result.messages if earlier is None else earlier
                    result.messages[:] = _starting_messages(messages, prompt, decisions)
                    result.finish_reason = self._to_end(decisions)
            except Expired:
                result.finish_reason = "timeout"
            except RunCancelled:
                result.finish_reason = "cancelled"
            except BaseException as error:
                result.finish_reason = "error" if isinstance(error, Exception) else "interrupted"
                if isinstance(error, ToolError | InvalidResult):  # they have a `result` already
                    vars(error).setdefault("tool_result", error.result)
                vars(error)["result"] = result
                raise
        return result

    def _session(self) -> contextlib.AbstractContextManager[None]:
        if self._session_id is None:
            return contextlib.nullcontext()
        return self._settings.sessions.continued(self._session_id, self._control)

    def _to_end(self, decisions: Mapping[str, Decision] | None) -> str:
        try:
            reason = None if decisions is None else self._resume(decisions)
            while reason is None:
                reason = self._limit_reached() or self._step()
            return reason
        finally:
            self._worker.close(timeout=0)

    def _limit_reached(self) -> str | None:
        if self._control.is_over_budget():
            return "max_total_tokens"
        if self._result.iterations >= self._settings.max_iterations:
            return "max_iterations"
        return None

    def _step(self) -> str | None:
        request, output = self._request(), self._output
        if self._control.is_stopped:
            return "stopped"
        reply = self._reply_to(request)
        calls = reply.tool_calls
        if reply.finish_reason in ("length", "refusal"):
            # Even a call that looks whole may have lost its arguments.
            cut_off = failure(f"Not run. The reply was cut off ({reply.finish_reason}).")
            calls = [dataclasses.replace(call, result=cut_off) for call in calls]
        step = [history.assistant_message(reply)]
        if reason := self._run_calls(step, len(self._result.messages), calls, request.tools, {}):
            return reason
        if output and output.failures > self._settings.output_retries:
            return "invalid_output"
        if output and output.reminder:
            self._result.messages.append(history.message("user", output.reminder, reminder=True))
            return None
        goes_on = reply.finish_reason == "pause" or (reply.finish_reason == "stop" and calls)
        return None if goes_on else reply.finish_reason

    def _resume(self, decisions: Mapping[str, Decision]) -> str | None:
        messages = self._result.messages
        tools = self._in_worker(self._settings.tools.list_tools)
        step, calls = history.last_step(messages), history.pending_calls(messages)
        return self._run_calls(step, len(messages) - len(step), calls, tools, decisions)

    def _request(self) -> ModelRequest:
        settings, output = self._settings, self._output
        tools, prompts = self._in_worker(settings.tools.list_tools), [self._control.agent.prompt]
        if settings.server_instructions:
            prompts.append(self._in_worker(settings.tools.instructions))
        if output:
            tools = [*tools, output.tool(tools)]
            prompts.append(f"Give your final answer by calling the tool {output.name}.")
        prompt = "\n\n".join(filter(None, prompts))
        system = [history.message("system", prompt)] if prompt else []
        choice = output.name if output and output.reminder else None
        request = ModelRequest(self._fit(system, self._result.messages), tools, tool_choice=choice)
        return run_before_model(settings.hooks, request)

    def _reply_to(self, request: ModelRequest) -> ModelReply:
        """The model's reply, as the hooks and the check of a typed answer leave it."""
        output = self._output
        self._result.iterations += 1
        try:
            reply = self._ask(request)
        except ModelError as error:
            if not (error.status == 400 and output and request.tool_choice == output.name):
                raise
            # Models that think before they answer refuse to be made to call a tool.
            reply = self._ask(dataclasses.replace(request, tool_choice=None))
        self._control.add_usage(reply.usage)
        reply = run_after_model(self._settings.hooks, reply)
        self._result.output = reply.text
        if reply.text and not self._streamed:
            self._show_text(reply.text)
        if output:
            reply = output.check(reply)
            self._result.output, self._result.value = output.answer or (reply.text, None)
        return dataclasses.replace(reply, tool_calls=with_distinct_ids(reply.tool_calls))

    def _ask(self, request: ModelRequest) -> ModelReply:
        abandoned: Future[None] = Future()
        request = dataclasses.replace(request, on_text=self._post_text, abandoned=abandoned)
        self._streamed = []
        try:
            return self._in_worker(functools.partial(complete_in_span, self._settings.llm, request))
        except BaseException:
            abandoned.resolve(None)
            self._result.output = "".join(self._streamed)
            raise

    def _run_calls(
        self,
        step: Sequence[Json],
        start: int,
        calls: Sequence[ToolCall],
        tools: Sequence[Tool],
        decisions: Mapping[str, Decision],
    ) -> str | None:
        """Run `calls`. Write `step` and their results into the transcript, from `start` on."""
        settings, result = self._settings, self._result
        executor = settings.executor
        turn = Turn(
            calls, lambda c: executor.submit(c, settings.tools), settings.hooks, self._control
        )
        try:
            turn.run(tools, executor.max_parallel, decisions)
        finally:
            answers = {each["tool_call_id"]: each for each in step[1:]}
            answers |= {call.id: history.tool_message(call) for call in turn.outcomes}
            # One statement, so that Ctrl-C cannot leave a call without its result.
            result.messages[start:] = [step[0], *answers.values()]
            pending = {call.id: call for call in turn.pending}
            result.tool_calls += [call for call in turn.outcomes if call.id not in pending]
        if pending:
            answers |= {id: history.pending_message(call) for id, call in pending.items()}
            result.messages[start:] = [step[0], *answers.values()]
            result.pending = turn.pending
            return "paused"
        if self._control.is_stopped:
            return "stopped"
        answered = history.answered_calls(result.messages)
        done = [name for name, answer in answered if not answer.get("is_error")]
        is_last = any(fnmatch.fnmatchcase(name, p) for name in done for p in settings.stop_on)
        return "stop_on" if is_last else None

    def _in_worker(self, work: Callable[[], T]) -> T:
        self._control.check()
        return self._control.wait_for(self._worker.submit(work))

    def _post_text(self, text: str) -> None:
        self._control.post(functools.partial(self._show_text, text))

    def _show_text(self, text: str) -> None:
        self._streamed.append(text)
        self._control.emit(Event("text", text=text))


def _starting_messages(
    messages: list[Json], prompt: Json | None, decisions: Mapping[str, Decision] | None
) -> list[Json]:
    pending = [call.id for call in history.pending_calls(messages)]
    if prompt is not None:
        for each in history.last_step(messages):
            each.pop("pending", None)  # the user has moved on, so those calls will never run
        return [*messages, prompt]
    if not messages:
        raise ConfigError("There is no conversation to go on with. Give a prompt.")
    if decisions is None and pending:
        raise ConfigError("The run is paused. Call resume(), or give a prompt to drop its calls.")
    if decisions is not None and not pending:
        raise ConfigError("No call is pending. resume() takes the messages of a paused run.")
    if unknown := [id for id in decisions or () if id not in pending]:
        raise ConfigError(f"No pending call has the id {unknown[0]!r}. Their ids are {pending}.")
    return messages
