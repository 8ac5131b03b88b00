"""The public loop: its settings, and the ways to start a run."""

from __future__ import annotations

import concurrent.futures
import contextvars
import functools
import re
import threading
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

from mcpkit.agent.context import ContextBuilder
from mcpkit.agent.control import RunControl, RunFuture, active
from mcpkit.agent.history import last_step, message, read_history
from mcpkit.agent.hooks import Block, Decision, HookManager
from mcpkit.agent.images import ImageSource, read_image
from mcpkit.agent.model import Agent, Event, LLMAdapter, RunResult, check_adapter, expect
from mcpkit.agent.output import TypedOutput
from mcpkit.agent.run import AgentRun, RunSettings
from mcpkit.agent.sessions import Sessions
from mcpkit.agent.tools import Clients, Functions, ToolExecutor, ToolRegistry, with_clients
from mcpkit.concurrency.futures import start_thread
from mcpkit.deadline import DEFAULT, Deadline, Seconds
from mcpkit.errors import ConfigError, ToolError
from mcpkit.lifecycle import Closing
from mcpkit.server import Context
from mcpkit.types import Json

OnEvent = Callable[[Event], object] | None


class AgenticLoop(Closing):
    """A language model that uses the tools of MCP servers. Threads may share it freely.

    Args:
        llm: The model, such as an `OpenAIAdapter`.
        agent: The system prompt.
        mcp_clients: Clients, which `close()` closes, and groups, which it leaves open.
        tools: Plain functions, an `mcpkit.Server`, or a `ToolRegistry`.
        executor: How tool calls are started.
        hooks: What runs around each model call and tool call.
        context: What of the conversation the model is shown.
        max_iterations: How many times one run may ask the model.
        timeout: Seconds for a whole run. None waits for ever.
        on_event: Given each `Event`, in the thread that called `run`.
        stop_on: Tools whose success ends the run. ``*`` and ``?`` are wildcards.
        max_total_tokens: Once a run and its sub-agents have used this many, it asks no more.
        output_retries: How many times a wrong answer to ``output=`` is asked for again.
        server_instructions: Add the servers' instructions to the system prompt.

    Attributes:
        llm, agent, executor, hooks, context: The parts that were given, or their defaults.
        tools: The `ToolRegistry` of the functions and the clients together.

    Raises:
        ConfigError: An option is wrong.
    """

    def __init__(
        self,
        llm: LLMAdapter,
        *,
        agent: Agent | None = None,
        mcp_clients: Clients = (),
        tools: Functions | ToolRegistry = (),
        executor: ToolExecutor | None = None,
        hooks: HookManager | None = None,
        context: ContextBuilder | None = None,
        max_iterations: int = 25,
        timeout: float | None = 600.0,
        on_event: OnEvent = None,
        stop_on: Collection[str] = (),
        max_total_tokens: int | None = None,
        output_retries: int = 2,
        server_instructions: bool = False,
    ) -> None:
        check_adapter(llm)
        expect(isinstance(agent, Agent | None), "agent", "an Agent(prompt=...)", agent)
        expect(isinstance(executor, ToolExecutor | None), "executor", "a ToolExecutor", executor)
        expect(isinstance(hooks, HookManager | None), "hooks", "a HookManager", hooks)
        expect(context is None or hasattr(context, "build"), "context", "a ContextBuilder", context)
        if max_iterations < 1:
            raise ConfigError("max_iterations must be at least 1.")
        if output_retries < 0 or (max_total_tokens is not None and max_total_tokens < 1):
            raise ConfigError("output_retries must be at least 0, and max_total_tokens at least 1.")
        stop_on = [stop_on] if isinstance(stop_on, str) else list(stop_on)
        for name in stop_on:
            expect(isinstance(name, str), "Each of stop_on", "a tool's name", name)
        self.llm = llm
        self.agent = agent or Agent()
        self.executor = executor or ToolExecutor()
        self.hooks = hooks or HookManager()
        self.context = context or ContextBuilder()
        if isinstance(tools, ToolRegistry):
            self.tools = with_clients(tools, mcp_clients)
        else:
            self.tools = ToolRegistry(tools, mcp_clients=mcp_clients)
        self._owns_tools = self.tools is not tools
        self._sessions = Sessions()
        self._settings = functools.partial(
            RunSettings,
            sessions=self._sessions,
            max_iterations=max_iterations,
            stop_on=stop_on,
            output_retries=output_retries,
            server_instructions=server_instructions,
        )
        self._max_total_tokens = max_total_tokens
        self._timeout = Deadline(timeout).seconds  # raises for a bad value
        self._on_event = on_event
        self._submitted: set[RunFuture] = set()

    def run(
        self,
        prompt: str | None,
        session_id: str | None = None,
        *,
        history: Sequence[Json] | None = None,
        timeout: Seconds = DEFAULT,
        on_event: OnEvent = None,
        images: Sequence[ImageSource] = (),
        output: Any = None,
    ) -> RunResult:
        """Give the model a prompt, and run its tool calls until it has answered.

        Reaching a limit returns a result that says which. Ctrl-C and failures are raised, with the
        run so far as their ``.result``. Options that are not given are the loop's.

        Args:
            prompt: What the user says; None goes on with a run that was cut short.
            session_id: Continue the conversation that is kept under this id, or start it.
            history: Continue from these messages instead, an earlier ``result.messages``.
            timeout, on_event: As for `AgenticLoop`.
            images: Shown with the prompt. Each is a path, bytes, or the `Content` of a result.
            output: A type for ``result.value``, such as a dataclass, TypedDict or pydantic model.

        Raises:
            ModelError: The model's API failed.
            ConfigError: The history, an image or `output` cannot be used.
        """
        control = self._control(session_id, timeout, on_event, follows_caller=True)
        return self._prepare(control, history, output, _user_message(prompt, images))()

    def submit(
        self,
        prompt: str | None,
        session_id: str | None = None,
        *,
        history: Sequence[Json] | None = None,
        timeout: Seconds = DEFAULT,
        on_event: OnEvent = None,
        images: Sequence[ImageSource] = (),
        output: Any = None,
    ) -> concurrent.futures.Future[RunResult]:
        """Like `run`, but in a thread of its own, which also runs the hooks. Returns at once.

        Raises:
            ConfigError: The history, an image or `output` cannot be used.
            CancelledError: From the Future, if it was cancelled before the run ended. It has the
                run so far as ``.result``.
            ModelError: From the Future, if the model's API failed.
        """
        control = self._control(session_id, timeout, on_event, follows_caller=False)
        run = self._prepare(control, history, output, _user_message(prompt, images))
        future = RunFuture(control)
        self._submitted.add(future)
        future.run_ended.watch(lambda _: self._submitted.discard(future))
        start_thread("agent run", contextvars.copy_context().run, future.settle, run)
        return future

    def resume(
        self,
        messages: Sequence[Json] | None,
        decisions: Mapping[str, Decision],
        session_id: str | None = None,
        *,
        timeout: Seconds = DEFAULT,
        on_event: OnEvent = None,
        output: Any = None,
    ) -> RunResult:
        """Go on with a paused run, in any process. It ends as `run` does, and may pause again.

        Resuming the same messages twice runs their calls twice.

        Args:
            messages: The paused ``result.messages``; None takes those of the session.
            decisions: By the id of a pending call: True to run it, a dict to run it with these
                arguments, False or a `Block` to refuse it. Others go to `before_tool` again.
            session_id, timeout, on_event, output: As for `run`.

        Raises:
            ConfigError: No call is pending, or a decision is for one that is not. Nothing has run.
        """
        expect(isinstance(decisions, Mapping), "decisions", "a dict by call id", decisions)
        for each in decisions.values():
            wanted = "True, False, a Block or a dict of arguments"
            expect(isinstance(each, bool | Block | dict), "A decision", wanted, each)
        control = self._control(session_id, timeout, on_event, follows_caller=True)
        return self._prepare(control, messages, output, decisions=dict(decisions))()

    def as_tool(self, name: str, description: str | None = None) -> Callable[..., str]:
        """This loop as a sub-agent: a function for another loop's ``tools=``, that takes a prompt.

        Each call is a new conversation, which shares the calling run's deadline, cancellation,
        usage and events. `description` tells the calling model what it is for.

        The 30 s of a local function do not apply, and its `before_tool` hooks stop both clocks. Its
        hooks and tools see the parent's session id. Its events reach the parent's `on_event` in the
        parent's thread. A local tool that calls another loop's `run` itself shares less: that run
        is only cancelled if the parent is cut short.

        Raises:
            ConfigError: `name` is not 1 to 64 letters, digits, underscores and hyphens.
        """
        if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)):
            raise ConfigError(f"A tool's name is up to 64 letters, digits, _ and -; not {name!r}.")

        def tool(prompt: str, context: Context) -> str:
            control = self._control(None, DEFAULT, None, follows_caller=False)
            run = self._prepare(control, None, None, _user_message(prompt, ()))
            control.make_sub_agent(active.get(), name, lambda: context.cancelled)
            result = run()
            if result.finish_reason == "stop_on":
                return "\n".join(each["content"] for each in last_step(result.messages)).strip()
            if result.finish_reason != "stop":
                raise ToolError(f"It did not finish ({result.finish_reason}). {result.output}")
            return result.output

        tool.__name__ = name
        tool.__doc__ = description or f"Give {self.agent.name} a task, and get its answer."
        vars(tool)["is_sub_agent"] = True
        return tool

    def history(self, session_id: str) -> list[Json]:
        """A copy of a session's messages, as its last run left them."""
        return self._sessions.read(session_id)

    def forget(self, session_id: str) -> None:
        """Drop a session's messages. A run of it that is under way still stores its own."""
        self._sessions.forget(session_id)

    def close(self) -> None:
        """Cancel the submitted runs, and close the clients.

        A `ClientGroup` or `ToolRegistry` that was passed in stays open.
        """
        submitted = self._submitted.copy()
        for future in submitted:
            future.cancel()
        concurrent.futures.wait([future.run_ended for future in submitted], timeout=1.0)
        if self._owns_tools:
            self.tools.close()

    def __repr__(self) -> str:
        return f"<AgenticLoop {self.agent.name!r} on {self.llm!r}>"

    def _control(
        self, session_id: str | None, timeout: Seconds, on_event: OnEvent, *, follows_caller: bool
    ) -> RunControl:
        wanted = "text (messages go in history=)"
        expect(isinstance(session_id, Hashable), "session_id", wanted, session_id)
        deadline = Deadline(self._timeout if timeout is DEFAULT else timeout)
        on_event = on_event or self._on_event
        control = RunControl(self.agent, deadline, session_id, on_event, self._max_total_tokens)
        # A run that a tool of another run waits for must not go on after that one is cut short.
        caller = active.get()
        if follows_caller and caller and caller.thread is not threading.current_thread():
            control.cancel_with(caller)
        return control

    def _prepare(
        self,
        control: RunControl,
        history: Sequence[Json] | None,
        output: Any,
        prompt: Json | None = None,
        decisions: Mapping[str, Decision] | None = None,
    ) -> Callable[[], RunResult]:
        """Check a run's arguments now, and return the function that runs it."""
        earlier = None if history is None else read_history(history)
        typed = None if output is None else TypedOutput(output)
        # The public attributes are read now, since users may replace them between runs.
        settings = self._settings(
            llm=self.llm,
            tools=self.tools,
            executor=self.executor,
            hooks=self.hooks,
            context=self.context,
        )
        return functools.partial(AgentRun(settings, control, typed).run, earlier, prompt, decisions)


def _user_message(prompt: str | None, images: Sequence[ImageSource]) -> Json | None:
    if prompt is None and not images:
        return None
    if not (isinstance(prompt, str) and prompt.strip()):
        raise ConfigError("A prompt is a string that is not blank. Messages go in history=.")
    expect(isinstance(images, list | tuple), "images", "a list", images)
    return message("user", prompt, images=[read_image(each) for each in images])
