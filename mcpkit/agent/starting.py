"""How a run begins: with a prompt, from a pause, or where an earlier process left it."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Sequence

from mcpkit.agent import history
from mcpkit.agent.calling import RunDispatcher
from mcpkit.agent.calls import CallState, Stage
from mcpkit.agent.control import RunControl
from mcpkit.agent.conversation import Conversation, LogEntry, RunRecord, RunStart
from mcpkit.agent.listing import RunTools
from mcpkit.agent.output import TypedOutput
from mcpkit.agent.pauses import Pause, PauseClaims, Verdicts, approves
from mcpkit.agent.repeats import digest
from mcpkit.agent.settings import RunRequest
from mcpkit.agent.turn import Turn
from mcpkit.client.recording import is_replaying
from mcpkit.errors import ConfigError, ConnectionLost, MCPWarning
from mcpkit.types import Json

_DECIDED = (
    "This pause has already been decided, so nothing was run. If the run that resumed it was cut "
    "short, go on with run(None, session_id)."
)


class Start:
    """Brings a conversation to the point where the model is to be asked.

    A method that returns text or None returns the run's finish reason, if the run is to end.

    Attributes:
        record: The run, once it is known.
        output: Its typed answer, as given now or earlier.
    """

    def __init__(
        self,
        request: RunRequest,
        control: RunControl,
        conversation: Conversation,
        claims: PauseClaims,
        tools: RunTools,
        calls: RunDispatcher,
    ) -> None:
        self.record: RunRecord | None = None
        self.output = request.output
        self._request = request
        self._control = control
        self._conversation = conversation
        self._tools = tools
        self._calls = calls
        # The outermost run's claim covers the pauses of its sub-agents.
        self._claims = claims if control.caller is None else None
        self._stored_name = conversation.log.name if conversation.log else None
        given = request.history
        self._messages = conversation.messages if given is None else given
        self._new_history = None if given == conversation.messages else given

    def run(self) -> str | None:
        request, conversation = self._request, self._conversation
        self._check_replay()
        if request.key in conversation.keyed_runs:
            return self._again(conversation.keyed_runs[request.key])
        if request.only_settles:
            return "cancelled"
        if request.prompt is not None:
            self._begin(request.prompt)
            return None
        if not self._messages:
            raise ConfigError("There is no conversation to go on with. Give a prompt.")
        pause = Pause.at_end_of(self._messages)
        if request.verdicts is not None:
            return self._resume(pause, request.verdicts)

        last = conversation.run
        is_unfinished = last is not None and not last.is_finished and request.history is None
        if pause and not (is_unfinished and self._own_verdicts(pause) is not None):
            raise ConfigError(
                "The run is paused. Call resume(), or give a prompt to drop its calls."
            )
        if last and is_unfinished and self._calls.is_stored and request.key is None:
            return self._carry_on(last)
        if last and is_unfinished:
            self._restore_output(last.start.output)
        self._begin(None)
        return None

    def _check_replay(self) -> None:
        """Nothing runs in a replay, so its stored results must not pass for real ones."""
        last = self._conversation.run
        if self._stored_name and last and last.start.is_replay != is_replaying():
            when = "while a cassette was replayed" if last.start.is_replay else "with real servers"
            raise ConfigError(
                f"This conversation was stored {when}, and one cannot hold both real and replayed "
                "calls. Nothing was run. Give each test a store of its own."
            )

    def _again(self, record: RunRecord) -> str | None:
        """The run's key is known."""
        prompt = self._request.prompt
        if prompt is not None and digest(prompt) != record.start.prompt:
            raise ConfigError(
                f"The key {self._request.key!r} belongs to a run with another prompt. Nothing was "
                "run. Give each prompt a key of its own."
            )
        self._new_history, self._messages = None, self._conversation.messages
        is_latest = record is self._conversation.run and record.messages is self._messages
        if is_latest and not record.is_finished:
            return self._carry_on(record)
        self._adopt(record)
        return record.finish_reason if record.is_finished else "cancelled"

    def _begin(self, prompt: Json | None) -> None:
        """Start a new run. What the last one left open is settled first."""
        conversation = self._conversation
        pause = Pause.at_end_of(self._messages)
        dropped = pause.dropped(may_have_run=not self._drop(pause)) if pause else []
        if self._new_history is not None or dropped:
            conversation.record(LogEntry(history=self._new_history, calls=dropped))
        self._settle_open_calls()
        described = self.output.described if self.output else None
        asked = digest(prompt) if prompt else None
        start = RunStart(
            key=self._request.key, prompt=asked, output=described, is_replay=is_replaying()
        )
        self._start(LogEntry(start=start, messages=[prompt] if prompt else []))

    def _drop(self, pause: Pause) -> bool:
        """Refuse the calls of `pause`. False if someone else may have run them, or still may."""
        claims = self._claims
        if claims is None:
            return True
        if not claims.is_home_of(pause):
            return False
        refusals: Verdicts = {call.id: False for call in pause.pending()}
        if claims.claim(pause, refusals, self._stored_name, runs_calls=False):
            return True
        # A resume of this conversation that left the pause in place had not sent anything.
        is_own = self._new_history is None and self._own_verdicts(pause) is not None
        return is_own or not (claims.find(pause) or {}).get("approves")

    def _resume(self, pause: Pause | None, verdicts: Verdicts) -> str | None:
        if pause is None:
            raise ConfigError("No call is pending. resume() takes the messages of a paused run.")
        pending = [call.id for call in pause.pending()]
        if unknown := [id for id in verdicts if id not in pending]:
            raise ConfigError(
                f"No pending call has the id {unknown[0]!r}. Their ids are {pending}."
            )
        if self._claims:
            self._claims.check_home(pause)
            if self._claims.find(pause):
                raise ConfigError(_DECIDED)

        states = self._located(pause.states)
        verdicts = _without_unreachable(verdicts, states)
        self._restore_output(pause.facts.get("output"))
        self._start(LogEntry(history=self._new_history, start=self._start_after(pause)))
        turn = Turn(_decided(pause, states, verdicts), self._calls)
        if not verdicts:
            turn.check()
            if [state.stage for state in turn.states] == [state.stage for state in states]:
                return "paused"  # nothing is decided, so the pause stays as it is
        # After a refusal too, a sub-agent goes on, and so does a call that was held back.
        runs_calls = any(state.call.result is None for state in turn.states)
        claims = self._claims
        if claims and not claims.claim(pause, verdicts, self._stored_name, runs_calls=runs_calls):
            raise ConfigError(_DECIDED)
        self._save_decided(pause, verdicts, turn.states)
        return self._calls.run(turn)

    def _save_decided(self, pause: Pause, verdicts: Verdicts, states: list[CallState]) -> None:
        self._calls.save(states)  # all at once, so that none of them stays in the pause
        has_text = any(not isinstance(verdict, bool) for verdict in verdicts.values())
        if self._claims and self._stored_name and has_text:
            self._claims.erase_verdicts(pause)

    def _start_after(self, pause: Pause) -> RunStart:
        """The run keeps its key if the pause is this conversation's own."""
        last, is_own = self._conversation.run, pause.is_at_end_of(self._conversation.messages)
        return dataclasses.replace(
            last.start if last and is_own else RunStart(key=self._request.key),
            output=self.output.described if self.output else None,
            spent=pause.facts.get("spent", 0),
            is_replay=is_replaying(),
        )

    def _carry_on(self, record: RunRecord) -> str | None:
        """Go on with a stored run that has not finished."""
        request = self._request
        pause = Pause.at_end_of(self._messages)
        if pause and request.verdicts is not None and not request.only_settles:
            # A sub-agent, whose parent keeps the decisions. It may have used some before a crash.
            pending = {call.id for call in pause.pending()}
            verdicts = {id: each for id, each in request.verdicts.items() if id in pending}
            return self._resume(pause, verdicts)
        self._adopt(record)
        if request.only_settles:
            self._settle_open_calls()
            return "cancelled"
        if pause is None:
            states = self._located(self._conversation.open_calls())
            self._require_servers(states)
        elif (own := self._own_verdicts(pause)) is not None:
            states = _decided(pause, self._located(pause.states), own)
            self._save_decided(pause, own, states)
        elif self._claims and self._claims.find(pause):
            raise ConfigError(
                "This run's pause was resumed outside its session, so it cannot go on here. "
                "Give a new prompt."
            )
        else:
            return "paused"
        if not record.calls and not states:
            return record.reply.finish_reason
        return self._calls.run(Turn(states, self._calls)) or record.reply.finish_reason

    def _require_servers(self, states: Sequence[CallState]) -> None:
        """Going on without an open call's server would give up the call, or its task, for good."""
        missing = [s.call.name for s in states if s.call.tool is None and s.call.result is None]
        failed = self._tools.failures()
        if not (missing and failed):
            return
        error = ConnectionLost(
            f'The run cannot carry on with its call of "{missing[0]}" while a server is down. Try '
            f"again, or give a new prompt. {failed[0]}"
        )
        for caller in self._control.callers():
            caller.failure = error
        raise error from failed[0]

    def _own_verdicts(self, pause: Pause) -> Verdicts | None:
        """The decisions with which this conversation has claimed `pause`, if it has."""
        if self._claims is None or self._stored_name is None:
            return None
        claim = self._claims.find(pause) or {}
        return claim["verdicts"] if claim.get("conversation") == self._stored_name else None

    def _settle_open_calls(self) -> None:
        if states := self._conversation.open_calls():
            self._calls.settle(self._located(states))
        self._note_unknown()

    def _located(self, states: Sequence[CallState]) -> list[CallState]:
        if not states:
            return []
        needed = {state.call.name for state in states if state.call.result is None}
        return self._calls.located(states, self._tools.by_name(needed))

    def _start(self, entry: LogEntry) -> None:
        self._conversation.record(entry)
        assert self._conversation.run is not None
        self._adopt(self._conversation.run)

    def _adopt(self, record: RunRecord) -> None:
        """Take up the run's counts, and what the conversation knows."""
        control = self._control
        self.record = record
        self._restore_output(record.start.output)
        self._calls.output = self.output
        if self.output:
            self.output.failures = record.reply.failures
        control.spent = record.start.spent
        control.result.iterations, control.result.output = record.iterations, record.output
        control.add_usage(sum((state.usage for state in record.calls.values()), record.usage))
        self._note_unknown()
        if control.made is not None:
            for call, result in history.all_calls(self._conversation.messages):
                control.made.note(call, result)

    def _note_unknown(self) -> None:
        unknown = frozenset(self._conversation.unknown())
        self._control.unknown.update(unknown)
        callers = self._control.callers()
        for caller in callers:  # the key only has to differ from those of other calls
            caller.unknown[f"{callers[0].call_id} at its start"] = unknown

    def _restore_output(self, described: Json | None) -> None:
        if self.output is None and described is not None:
            self.output = TypedOutput.restored(described)


def _without_unreachable(verdicts: Verdicts, states: Sequence[CallState]) -> Verdicts:
    """An approved call whose tool is missing stays pending, since its server may be down."""
    missing = {state.call.id: state.call.name for state in states if state.call.tool is None}
    kept = {}
    for id, verdict in verdicts.items():
        name = missing.get(id)
        if name is not None and approves(verdict):
            message = f'The call of "{name}" stays pending, since no server offers that tool now.'
            warnings.warn(message, MCPWarning, stacklevel=2)
        else:
            kept[id] = verdict
    return kept


def _decided(pause: Pause, states: list[CallState], verdicts: Verdicts) -> list[CallState]:
    """The states to go on from. A call whose tool is missing waits on, unless it is refused."""
    decided = dataclasses.replace(pause, states=states).decided(verdicts)
    for index, state in enumerate(decided):
        if state.call.tool is None and state.call.result is None:
            decided[index] = states[index].at(Stage.DEFERRED)
    return decided
