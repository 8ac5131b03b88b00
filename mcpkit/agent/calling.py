"""The tools' half of a step: sending a reply's calls, through the journal if there is a store."""

from __future__ import annotations

import concurrent.futures
import contextlib
import dataclasses
import fnmatch
import functools
from collections.abc import Mapping, Sequence

from mcpkit.agent import history
from mcpkit.agent.calls import NOT_STARTED, CallState, Stage, unique_id
from mcpkit.agent.calls_made import CallsMade
from mcpkit.agent.control import CallScope, RunControl
from mcpkit.agent.conversation import Conversation, LogEntry
from mcpkit.agent.listing import RunTools
from mcpkit.agent.model import Event, ToolCall
from mcpkit.agent.output import TypedOutput
from mcpkit.agent.results import failure
from mcpkit.agent.settings import RunSettings
from mcpkit.agent.stored import StoredConversations, name_of
from mcpkit.agent.tools import call_options, sources_of
from mcpkit.agent.turn import Dispatcher, Turn
from mcpkit.client.keys import TaskWatch, may_repeat, submit_once
from mcpkit.client.state import internals_of
from mcpkit.concurrency.futures import Future
from mcpkit.errors import MCPError
from mcpkit.journal.ledger import Ledger
from mcpkit.storage.store import StoreError
from mcpkit.types import Json, Progress, Tool, ToolResult

_PROGRESS_SECONDS = 0.5
_BEGUN = (Stage.STARTED, Stage.RETURNED)


class RunDispatcher(Dispatcher):
    """Runs the calls of one run, and records how far each has come in its conversation.

    Attributes:
        output: The run's typed answer, which a pause must remember.
    """

    def __init__(
        self,
        settings: RunSettings,
        control: RunControl,
        conversation: Conversation,
        tools: RunTools,
    ) -> None:
        submit = functools.partial(_submit, settings)
        super().__init__(control, submit, settings.executor.max_parallel)
        self.is_stored = conversation.log is not None
        self.output: TypedOutput | None = None
        self._settings = settings
        self._conversation = conversation
        self._tools = tools
        self._sources = sources_of(settings.tools)
        self._only_settles = False

    # For the run.

    def located(self, states: Sequence[CallState], tools: Mapping[str, Tool]) -> list[CallState]:
        """The states with what only a listing can tell: their tool, and its name at its server."""
        sources = self._sources
        names = {s.call.name for s in states if s.call.name in tools and not s.server_name}
        found = {name: name for name in names}
        for name in names & self._tools.servers.keys():
            found[name] = self.control.in_worker(functools.partial(sources.name_at_server, name))
        located = []
        for state in states:
            call = dataclasses.replace(state.call, tool=tools.get(state.call.name))
            server_name = state.server_name or found.get(call.name, "")
            state = dataclasses.replace(state, server_name=server_name)
            if state.stage not in _BEGUN:  # a call that has begun is recorded as what it was then
                state = dataclasses.replace(state, is_sub_agent=sources.is_sub_agent(call.name))
            located.append(state.with_call(call))
        return located

    def run(self, turn: Turn) -> str | None:
        """Run the turn's calls. Gives the finish reason, if they end the run."""
        try:
            turn.run()
            is_paused = turn.is_waiting and not self.control.is_stopped
            pause = self._new_pause() if is_paused else None
            self.save([_settled(state, pause) for state in turn.states])
        except BaseException:
            with contextlib.suppress(StoreError):  # what ended the run is the better error
                # With a store they stay open, and the run can carry on from there.
                self.save([s if self.is_stored else _settled(s, None) for s in turn.states])
            raise
        if is_paused:
            return "paused"
        if self.control.is_stopped:
            return "stopped"
        return "stop_on" if self._has_last_result() else None

    def settle(self, states: Sequence[CallState]) -> None:
        """End the open calls of an abandoned run as the journal knows them. Nothing is sent."""
        begun = [state for state in states if self.is_stored and state.stage in _BEGUN]
        self.save([state.closed() for state in states if state not in begun])
        self._only_settles = True
        try:
            self.run(Turn([dataclasses.replace(each, is_approved=False) for each in begun], self))
        finally:
            self._only_settles = False

    # For a turn.

    def scope_for(self, state: CallState) -> CallScope:
        made = self.control.made
        return CallScope(
            self.control,
            state.call,
            is_sub_agent=state.is_sub_agent,
            sub_agent=state.sub_agent,
            ledger=self._settings.ledger,
            is_stored=self.is_stored,
            only_settles=self._only_settles,
            made=made.below(state.call.id) if made else CallsMade(),
        )

    def submit(self, state: CallState, scope: CallScope) -> concurrent.futures.Future[ToolResult]:
        call, ledger, log = state.call, self._settings.ledger, self._conversation.log
        if ledger and state.is_sub_agent and not self._sources.is_sub_agent(call.name):
            _read_sub_agent(ledger, scope)
            raise MCPError("This sub-agent is no longer on offer.", outcome_unknown=True)
        if ledger is None or state.is_sub_agent:  # a sub-agent has its own calls recorded
            return self._send(call)
        # A settled call is recorded as refused, so that a stalled process cannot send it after all.
        send = _refuse if self._only_settles else functools.partial(self._send, call)
        return submit_once(
            ledger,
            self._sources.client_for(call.name),
            state.server_name or call.name,
            call.arguments,
            key=call.call_id,
            submit=send,
            needed_while=log.open_key if log else None,
            may_resend=not self._only_settles,
        )

    def may_repeat(self, state: CallState) -> bool:
        client = self._sources.client_for(state.call.name)
        name = state.server_name or state.call.name
        return self.control.in_worker(lambda: may_repeat(client, name))

    def await_progress(self, state: CallState) -> None:
        if self.control.has_listener:
            # A Future's progress comes by the lane of notifications, which keeps its order.
            scheduler = internals_of(self._sources.client_for(state.call.name)).chain.scheduler
            scheduler.notifications.wait_until_idle(_PROGRESS_SECONDS)

    def tell_parents(self, state: CallState) -> None:
        for caller in self.control.callers():
            caller.unknown[state.call.call_id] = state.all_unknown()
        if self.control.made is not None:
            for call, _ in history.answered_calls(self._conversation.messages):
                if call["id"] == state.call.id:
                    self.control.made.note(call, state.message())

    def save(self, states: list[CallState]) -> None:
        step = self._conversation.step
        if changed := [state for state in states if state is not step.get(state.call.id)]:
            self._conversation.record(LogEntry(calls=changed))

    # Helpers.

    def _send(
        self, call: ToolCall, watch: TaskWatch | None = None
    ) -> concurrent.futures.Future[ToolResult]:
        options: Json = {} if watch is None else {"key": watch}
        if self.control.has_listener:
            options["on_progress"] = functools.partial(self._post_progress, call)
        call_options.set((call.name, options))
        return self._submit(call)

    def _post_progress(self, call: ToolCall, progress: Progress) -> None:
        event = Event("tool_progress", call=call, progress=progress)
        self.control.post(functools.partial(self.control.emit, event))
        if own := internals_of(self._sources.client_for(call.name)).defaults.on_progress:
            own(progress)

    def _new_pause(self) -> Json:
        if self.control.caller is not None:  # the outermost run's pause is the one to be claimed
            facts: Json = {"id": unique_id()}
        else:
            facts = self._settings.claims.new_pause()
        facts["spent"] = self.control.spent + self.control.usage.total_tokens
        if self._conversation.log is not None:
            facts["conversation"] = self._conversation.log.name
        if self.output is not None:
            facts["output"] = self.output.described
        return facts

    def _has_last_result(self) -> bool:
        answered = history.answered_calls(self._conversation.messages)
        own = {id for id, state in self._conversation.step.items() if state.is_built_in}
        done = [c["name"] for c, r in answered if not r.get("is_error") and c["id"] not in own]
        patterns = self._settings.stop_on
        return any(fnmatch.fnmatchcase(name, pattern) for name in done for pattern in patterns)


def _submit(settings: RunSettings, call: ToolCall) -> concurrent.futures.Future[ToolResult]:
    return settings.executor.submit(call, settings.tools)


def _read_sub_agent(ledger: Ledger, scope: CallScope) -> None:
    """Tell `scope` what the store has of a sub-agent that cannot go on."""
    messages = StoredConversations(ledger).messages(name_of("call", scope.call_id))
    for call, result in history.all_calls(messages):
        scope.made.note(call, result)
        scope.unknown[call["id"]] = history.unknown_in(call, result)


def _refuse(watch: object) -> concurrent.futures.Future[ToolResult]:
    refusal: Future[ToolResult] = Future()
    refusal.resolve(failure(NOT_STARTED))
    return refusal


def _settled(state: CallState, pause: Json | None) -> CallState:
    """The state in which a call leaves its turn: ended, or waiting in `pause`."""
    if state.stage is Stage.ENDED:
        return state
    return state.closed() if pause is None else dataclasses.replace(state, pause=pause)
