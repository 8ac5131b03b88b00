"""The public loop: its settings, and the ways to start a run."""

from __future__ import annotations

import concurrent.futures
import contextlib
import contextvars
import copy
import dataclasses
import functools
import re
import threading
from collections.abc import Callable, Collection, Generator, Hashable, Iterator, Mapping, Sequence
from typing import Any

from mcpkit.agent import subagents
from mcpkit.agent.adapters.base import HTTPModelAdapter
from mcpkit.agent.background import RunFuture, events_of
from mcpkit.agent.context import ContextBuilder
from mcpkit.agent.control import RunCancelled, RunControl, active, active_call
from mcpkit.agent.conversation import Conversation
from mcpkit.agent.history import message, read_history
from mcpkit.agent.hooks import Decision, HookManager
from mcpkit.agent.images import ImageSource, read_image
from mcpkit.agent.model import (
    Agent,
    Event,
    LLMAdapter,
    RunResult,
    ToolCall,
    check_adapter,
    expect,
    share_messages,
)
from mcpkit.agent.output import TypedOutput
from mcpkit.agent.pauses import Pause, PauseClaims, as_verdicts
from mcpkit.agent.run import TakeTurn, run_to_end
from mcpkit.agent.sessions import Sessions
from mcpkit.agent.settings import ModelLimit, RunRequest, RunSettings
from mcpkit.agent.sources import Clients
from mcpkit.agent.stored import StoredConversations, name_of
from mcpkit.agent.tools import Functions, ToolExecutor, ToolRegistry, with_clients
from mcpkit.concurrency.futures import Expired, start_thread
from mcpkit.deadline import DEFAULT, Deadline, Seconds
from mcpkit.errors import ConfigError, InvalidArguments, Timeout
from mcpkit.journal.ledger import Ledger
from mcpkit.journal.names import key_text
from mcpkit.lifecycle import Closing
from mcpkit.server import Context
from mcpkit.storage.records import StoreOption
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
        store: A path, a Redis URL or a `Store`. Sessions, the claims of pauses and a journal of
            the calls are kept there, so that a run can carry on after a crash. It holds messages
            and arguments in clear.
        max_iterations: How many times one run may ask the model.
        timeout: Seconds for a whole run. None waits for ever.
        on_event: Given each `Event`, in the thread that called `run`.
        stop_on: Tools whose success ends the run. ``*`` and ``?`` are wildcards.
        max_total_tokens: Once a run and its sub-agents have used this many, it asks no more.
            The count goes on across a pause.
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
        store: StoreOption | None = None,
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
        self._ledger = None if store is None else Ledger(store)
        self._stored = self._ledger and StoredConversations(self._ledger)
        self._claims = PauseClaims(self._ledger.records if self._ledger else None)
        self._limit = ModelLimit(llm)
        self._settings = functools.partial(
            RunSettings,
            claims=self._claims,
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
        key: str | int | None = None,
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
            key: The run's name within its session; it needs ``store=``. Given again, the run
                carries on where it was cut short, or gives its result if it has finished or is
                paused. If a new prompt has taken its place, it ends as "cancelled".
            history: Continue from these messages instead, an earlier ``result.messages``.
            timeout, on_event: As for `AgenticLoop`.
            images: Shown with the prompt. Each is a path, bytes, or the `Content` of a result.
            output: A type for ``result.value``, such as a dataclass, TypedDict or pydantic model.
                Or a JSON Schema, and then the value is JSON data.

        Raises:
            ModelError: The model's API failed.
            ConfigError: The history, an image or `output` cannot be used, or `key` belongs to
                another prompt.
            StoreError: The store failed. No call is sent that it has not recorded.
        """
        control = self._control(session_id, timeout, on_event, follows_caller=True)
        return self._prepare(control, self._request(prompt, key, history, images, output))()

    def submit(
        self,
        prompt: str | None,
        session_id: str | None = None,
        *,
        key: str | int | None = None,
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
        run = self._prepare(control, self._request(prompt, key, history, images, output))
        return self._start(control, run, contextvars.copy_context())

    def stream(
        self,
        prompt: str | None,
        session_id: str | None = None,
        *,
        key: str | int | None = None,
        history: Sequence[Json] | None = None,
        timeout: Seconds = DEFAULT,
        on_event: OnEvent = None,
        images: Sequence[ImageSource] = (),
        output: Any = None,
    ) -> Generator[Event, None, None]:
        """Like `run`, but yield each `Event`. The last is "end", and has the ``result``.

        The run begins when the first event is asked for, in a thread of its own, and waits at each
        event until the next is asked for. Closing the iterator cancels it.

        Raises:
            ConfigError: The history, an image or `output` cannot be used.
            MCPError: From the iterator, as for `run`.
        """
        control = self._control(session_id, timeout, on_event, follows_caller=True)
        run = self._prepare(control, self._request(prompt, key, history, images, output))
        start = functools.partial(self._start, control, run, contextvars.copy_context())
        return events_of(control, start)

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

        A pause can be decided only once. It is claimed in the loop's store, or with none, in a
        file in the user's data folder. An approved call whose server is down stays pending.

        Args:
            messages: The paused ``result.messages``; None takes those of the session.
            decisions: By the id of a pending call: True to run it, a dict to run it with these
                arguments, False or a `Block` to refuse it. Others go to `before_tool` again.
            session_id, timeout, on_event: As for `run`.
            output: By default, that of the paused run. In another process the value has that type
                only if it is a class at the top of a loaded module, and is JSON data if not.

        Raises:
            ConfigError: No call is pending, a decision is for one that is not, the pause has been
                decided already, or it was made with another store. Nothing has run.
        """
        request = self._request(None, None, messages, (), output)
        request = dataclasses.replace(request, verdicts=as_verdicts(decisions))
        control = self._control(session_id, timeout, on_event, follows_caller=True)
        return self._prepare(control, request)()

    def pending(self, session_id: str) -> list[ToolCall]:
        """The calls of a session that wait for a decision, as in ``result.pending``.

        Raises:
            StoreError: The store failed.
        """
        pause = Pause.at_end_of(self._messages_of(session_id))
        return [] if pause is None or self._claims.find(pause) else pause.pending()

    def as_tool(self, name: str, description: str | None = None) -> Callable[..., str]:
        """This loop as a sub-agent: a function for another loop's ``tools=``, that takes a prompt.

        Each call is a new conversation, which shares the calling run's deadline, cancellation,
        usage, events, tool hooks and store. If it pauses, so does that run.
        `description` tells the calling model what it is for.

        The 30 s of a local function do not apply, and its `before_tool` hooks stop both clocks. Its
        hooks and tools see the parent's session id. Its events reach the parent's `on_event` in the
        parent's thread. A local tool that calls another loop's `run` itself shares less: that run
        is only cancelled if the parent is cut short. One run may have 256 sub-agents at a time.

        Raises:
            ConfigError: `name` is not 1 to 64 letters, digits, underscores and hyphens.
        """
        if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)):
            raise ConfigError(f"A tool's name is up to 64 letters, digits, _ and -; not {name!r}.")

        def tool(prompt: str, context: Context) -> str:
            caller = active_call.get()
            control = self._control(None, DEFAULT, None, follows_caller=False)
            control.make_sub_agent(caller, lambda: context.cancelled)
            request = subagents.request_for(_user_message(prompt, ()), caller)
            return subagents.answer_of(self._prepare(control, request), control)

        tool.__name__ = name
        tool.__doc__ = description or f"Give {self.agent.name} a task, and get its answer."
        vars(tool)["is_sub_agent"] = True
        return tool

    def history(self, session_id: str) -> list[Json]:
        """A copy of a session's messages, as its last run left them, or as far as they are stored.

        Raises:
            StoreError: The store failed.
        """
        return copy.deepcopy(self._messages_of(session_id))

    def forget(self, session_id: str | None = None, *, key: str | int | None = None) -> None:
        """Drop a session's messages and its runs' keys. A key that is forgotten runs again.

        With a store, this waits for a run of the session that is under way, and the journal keeps
        the calls' results until it is pruned. With none, such a run goes on, and is not kept.

        Args:
            key: Drop the run that had this key and no session, instead.

        Raises:
            StoreError: The store failed. Calling it again deletes the rest.
            Timeout: A run still had the session after the loop's time-out.
            ConfigError: It was given both or neither, or, with a store, was called from within a
                run of that session.
        """
        if (session_id is None) == (key is None):
            raise ConfigError("forget() takes a session, or the key= of a run that had none.")
        key = self._key_text(key)
        if not self._stored:
            self._sessions.forget(session_id)
            return
        name = name_of("session", session_id) if key is None else name_of("key", key)
        run = active.get()
        if run and any(each.thread and each.stored_as == name for each in run.lineage()):
            raise ConfigError("A run cannot forget its own stored session. Do so after it.")
        try:
            self._stored.forget(name, Deadline(self._timeout))
        except Timeout:
            raise Timeout("The session is still in use, so it was not forgotten.") from None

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
        if self._ledger:
            self._ledger.close()
        if isinstance(self.llm, HTTPModelAdapter):
            self.llm.close()  # only its idle connections, so other loops can go on using it

    def __repr__(self) -> str:
        return f"<AgenticLoop {self.agent.name!r} on {self.llm!r}>"

    def _control(
        self, session_id: str | None, timeout: Seconds, on_event: OnEvent, *, follows_caller: bool
    ) -> RunControl:
        wanted = "text (messages go in history=)"
        expect(isinstance(session_id, Hashable), "session_id", wanted, session_id)
        deadline = Deadline(self._timeout if timeout is DEFAULT else timeout)
        on_event = on_event or self._on_event
        budget = self._max_total_tokens
        control = RunControl(self.agent, deadline, self.hooks, session_id, on_event, budget)
        # A run that a tool of another run waits for must not go on after that one is cut short.
        caller = active.get()
        if follows_caller and caller and caller.thread is not threading.current_thread():
            control.cancel_with(caller)
        return control

    def _request(
        self,
        prompt: str | None,
        key: str | int | None,
        history: Sequence[Json] | None,
        images: Sequence[ImageSource],
        output: Any,
    ) -> RunRequest:
        return RunRequest(
            prompt=_user_message(prompt, images),
            history=None if history is None else read_history(history),
            key=self._key_text(key),
            output=None if output is None else TypedOutput(output),
        )

    def _key_text(self, key: str | int | None) -> str | None:
        if key is None:
            return None
        if not self._stored:
            raise ConfigError("key= needs a loop that has a store=.")
        try:
            return key_text(key)
        except InvalidArguments as error:
            raise ConfigError(str(error)) from None

    def _prepare(self, control: RunControl, request: RunRequest) -> Callable[[], RunResult]:
        """The function that does a run. Users may replace the attributes between two runs."""
        if self._limit.llm is not self.llm:
            self._limit = ModelLimit(self.llm)
        caller = control.caller
        settings = self._settings(
            llm=self.llm,
            tools=self.tools,
            executor=self.executor,
            context=self.context,
            limit=self._limit,
            ledger=(caller and caller.ledger) or self._ledger,
        )
        take_turn: TakeTurn = functools.partial(self._conversation_for, request)
        return functools.partial(run_to_end, settings, control, request, take_turn)

    def _start(
        self, control: RunControl, run: Callable[[], RunResult], context: contextvars.Context
    ) -> RunFuture:
        future = RunFuture(control)
        self._submitted.add(future)
        future.run_ended.watch(lambda _: self._submitted.discard(future))
        start_thread("agent run", context.run, future.settle, run)
        return future

    @contextlib.contextmanager
    def _conversation_for(self, request: RunRequest, control: RunControl) -> Iterator[Conversation]:
        with contextlib.ExitStack() as stack:
            try:
                conversation = stack.enter_context(self._turn(request, control))
            except (Expired, RunCancelled):  # a run that never gets its turn still has the messages
                if control.caller is None and control.session_id is not None:
                    share_messages(control.result, self._messages_of(control.session_id))
                raise
            yield conversation

    def _turn(
        self, request: RunRequest, control: RunControl
    ) -> contextlib.AbstractContextManager[Conversation]:
        caller, session_id = control.caller, control.session_id
        if caller is not None:
            # A sub-agent has its parent's session id, but a conversation of its own.
            if caller.ledger and request.key is not None:
                stored = StoredConversations(caller.ledger)
                return stored.turn(name_of("call", request.key), control)
        elif self._stored and (name := _stored_name(self._stored, request, session_id)):
            return self._stored.turn(name, control)
        elif session_id is not None:
            return self._sessions.turn(session_id, control)
        return contextlib.nullcontext(Conversation())

    def _messages_of(self, session_id: str) -> list[Json]:
        if self._stored:
            return self._stored.messages(name_of("session", session_id))
        return self._sessions.messages(session_id)


def _stored_name(
    stored: StoredConversations, request: RunRequest, session_id: str | None
) -> str | None:
    """The name of the run's conversation in the store. None if nothing could find it again."""
    if session_id is not None:
        return name_of("session", session_id)
    if request.key is not None:
        return name_of("key", request.key)
    if request.verdicts is None:
        return None
    # A pause is resumed where it was stored, so that its session and its key see the outcome.
    pause = Pause.at_end_of(request.history or [])
    if pause is None or "conversation" not in pause.facts:
        return None
    name: str = pause.facts["conversation"]
    return name if pause.is_at_end_of(stored.messages(name)) else None


def _user_message(prompt: str | None, images: Sequence[ImageSource]) -> Json | None:
    if prompt is None and not images:
        return None
    if not (isinstance(prompt, str) and prompt.strip()):
        raise ConfigError("A prompt is a string that is not blank. Messages go in history=.")
    expect(isinstance(images, list | tuple), "images", "a list", images)
    return message("user", prompt, images=[read_image(each) for each in images])
