"""A run's pause, as its messages hold it, and the claim that lets it be resumed only once."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence

from mcpkit.agent import history
from mcpkit.agent.calls import CallState, Stage, unique_id
from mcpkit.agent.calls_made import as_text
from mcpkit.agent.hooks import Block, Decision, decided
from mcpkit.agent.model import ToolCall, expect
from mcpkit.agent.repeats import digest
from mcpkit.agent.results import CHECK_FIRST, failure
from mcpkit.agent.writing import create
from mcpkit.errors import ConfigError
from mcpkit.lifecycle import lazy_import
from mcpkit.protocol.codec import to_json
from mcpkit.storage.records import Records, open_store
from mcpkit.storage.store import StoreError
from mcpkit.types import Json

#: Decisions as a store can hold them, by a call's id: True, new arguments, or why it is refused.
Verdicts = dict[str, bool | Json | str]

_VERSION = 1
_STORE_ID = "agent:store"
_DECIDED_ELSEWHERE = f"The outcome is unknown: this call was decided on elsewhere. {CHECK_FIRST}"


def as_verdicts(decisions: Mapping[str, Decision]) -> Verdicts:
    """A user's decisions, checked and copied."""
    expect(isinstance(decisions, Mapping), "decisions", "a dict by call id", decisions)
    verdicts: Verdicts = {}
    for id, decision in decisions.items():
        wanted = "True, False, a Block or a dict of arguments"
        expect(isinstance(decision, bool | Block | dict), "A decision", wanted, decision)
        if isinstance(decision, Block):
            verdicts[id] = str(decision.reason)
        else:
            verdicts[id] = to_json(decision, "the decision")
    return verdicts


def approves(verdict: object) -> bool:
    return verdict is True or isinstance(verdict, dict)


@dataclasses.dataclass(frozen=True)
class Pause:
    """The calls that a conversation waits on.

    Attributes:
        facts: Its "id", the "store" and "store_id" of its claim, the name of its stored
            "conversation", and the run's "spent" tokens and typed "output". All but the id are
            missing from a pause of mcpkit 0.2.
        states: The deferred calls, and those that are held back behind them.
    """

    facts: Json
    states: list[CallState]

    @classmethod
    def at_end_of(cls, messages: Sequence[Json]) -> Pause | None:
        answered = history.answered_calls(messages)
        marked = [(call, result) for call, result in answered if "pending" in result]
        if not marked:
            return None
        facts = marked[0][1]["pending"].get("pause") or {"id": _id_by_content(messages)}
        return cls(facts, [_state_of(call, result, facts) for call, result in marked])

    def is_at_end_of(self, messages: Sequence[Json]) -> bool:
        other = Pause.at_end_of(messages)
        return other is not None and other.facts["id"] == self.facts["id"]

    def pending(self) -> list[ToolCall]:
        """The calls that need a decision, with those of a sub-agent in place of its own."""
        calls = []
        for state in self.states:
            if state.sub_agent:
                for each in copy.deepcopy(state.sub_agent["calls"]):
                    calls.append(ToolCall(**{**each, "via": tuple(each["via"])}))
            elif state.stage is Stage.DEFERRED:
                calls.append(copy.deepcopy(state.call))
        return calls

    def decided(self, verdicts: Verdicts) -> list[CallState]:
        """The states from which the run goes on. A call with no verdict is new to the hooks."""
        return [_decided(state, verdicts) for state in self.states]

    def dropped(self, may_have_run: bool) -> list[CallState]:
        """The states in which the calls end if the conversation goes on without them."""
        ended = []
        for state in self.states:
            if may_have_run:
                state = state.with_result(failure(_DECIDED_ELSEWHERE + as_text(state.calls_made)))
                unknown = state.unknown | state.fingerprints
                for call in Pause(self.facts, [state]).pending():
                    unknown |= CallState(call=call).with_call(call).fingerprints
                state = dataclasses.replace(state, unknown=unknown)
            ended.append(state.closed())
        return ended


def described(call: ToolCall) -> Json:
    """A sub-agent's pending call, as its parent's pause holds it."""
    fields = ("name", "arguments", "id", "call_id", "via", "repeats_unknown")
    return dict(to_json({name: getattr(call, name) for name in fields}, "the deferred call"))


def _state_of(asked: Json, result: Json, facts: Json) -> CallState:
    mark = result["pending"]
    call = ToolCall(asked["name"], asked["arguments"], id=asked["id"])
    state = CallState(
        call=call,
        stage=Stage.CLEARED if mark.get("is_held") else Stage.DEFERRED,
        unknown=frozenset(result.get("unknown", ())),
        calls_made=tuple(result.get("calls_made", ())),
        sub_agent=mark.get("sub_agent"),
    ).with_call(call)
    final = dataclasses.replace(
        call,
        arguments=copy.deepcopy(mark["arguments"]),
        call_id=mark.get("call_id") or digest([facts["id"], call.id])[:32],
        repeats_unknown=bool(mark.get("repeats_unknown")),
    )
    return state.with_call(final)


def _decided(state: CallState, verdicts: Verdicts) -> CallState:
    call = state.call
    if state.sub_agent:
        ids = [each["id"] for each in state.sub_agent["calls"] if each["id"] in verdicts]
        own = {id.removeprefix(f"{call.id}."): verdicts[id] for id in ids}
        sub_agent = {**state.sub_agent, "decisions": own}
        return dataclasses.replace(state, stage=Stage.CLEARED, sub_agent=sub_agent)
    if state.stage is Stage.CLEARED:
        return state
    if call.id not in verdicts:
        return state.at(Stage.NEW)
    verdict = verdicts[call.id]
    state = state.with_call(decided(call, Block(verdict) if isinstance(verdict, str) else verdict))
    return dataclasses.replace(state, stage=Stage.CLEARED, is_approved=approves(verdict))


def _id_by_content(messages: Sequence[Json]) -> str:
    """The id of a pause of mcpkit 0.2, from the last prompt on.

    Between two resumes a user may cut the history, or change system messages and their own fields.
    """
    prompts = [index for index, each in enumerate(messages) if each["role"] == "user"]
    exchange = [each for each in messages[max(prompts, default=0) :] if each["role"] != "system"]
    fields = ("role", "content", "tool_calls", "tool_call_id", "pending")
    return digest([[each.get(name) or None for name in fields] for each in exchange])[:32]


class PauseClaims:
    """Where pauses are claimed: in a loop's store, or else in a file in the user's data folder.

    A claim is one record, which only one process can create. In a loop's store it also holds the
    verdicts until the conversation has them, so that a run can carry on after a crash.
    """

    def __init__(self, records: Records | None) -> None:
        self._given = records

    def new_pause(self) -> Json:
        """The facts that tie a new pause to this place."""
        return {"id": unique_id(), **self._place()}

    def is_home_of(self, pause: Pause) -> bool:
        home = self._home_of(pause)
        with self._opened() as records:
            own = records.get(_STORE_ID)
        return own is not None and own["id"] == home["store_id"]

    def check_home(self, pause: Pause) -> None:
        """Raise ConfigError if the pause has to be claimed somewhere else."""
        if not self.is_home_of(pause):
            how = "made" if "store_id" in pause.facts else "first taken up"
            raise ConfigError(
                f"This pause must be claimed in {self._home_of(pause).get('store')}, where it was "
                f"{how}, and this loop has a different store ({self._given or default_store()}). "
                "It could run twice. Give all the loops of a service the same store=."
            )

    def find(self, pause: Pause) -> Json | None:
        """Its claim, if any: whether it "approves", and its "conversation" and "verdicts"."""
        with self._opened() as records:
            claim = records.get(_key_of(pause))
        if claim is not None and claim.get("version") != _VERSION:
            raise records.damaged(_key_of(pause), "it was written by a newer mcpkit")
        return claim

    def claim(
        self, pause: Pause, verdicts: Verdicts, conversation: str | None, *, runs_calls: bool
    ) -> bool:
        """True for the one caller that may go on with `pause`."""
        # The id makes it differ from every other process's.
        claim: Json = {"version": _VERSION, "id": unique_id(), "approves": runs_calls}
        if conversation is not None:
            claim |= {"conversation": conversation, "verdicts": verdicts}
        with self._opened() as records:
            return create(records, _key_of(pause), claim)

    def erase_verdicts(self, pause: Pause) -> None:
        """A claim is kept for good, so the arguments and reasons in it would outlive `forget`."""

        def without_verdicts(claim: Json | None) -> Json | None:
            return claim and {name: claim[name] for name in ("version", "id", "approves")}

        with contextlib.suppress(StoreError), self._opened() as records:
            records.update(_key_of(pause), without_verdicts)

    def _place(self) -> Json:
        """The "store" and "store_id" of this place. The id is made on first use."""
        with self._opened() as records:
            create(records, _STORE_ID, {"version": _VERSION, "id": unique_id()})
            own = records.get(_STORE_ID)
        assert own is not None
        return {"store": str(records), "store_id": own["id"]}

    def _home_of(self, pause: Pause) -> Json:
        """The place of its claim, as `_place` gives one.

        A pause of mcpkit 0.2 names none. So the file in the data folder, which all of a user's
        loops can see, gives it to the first store that asks.
        """
        if "store_id" in pause.facts:
            return pause.facts
        here = {"version": _VERSION, **self._place()}
        try:
            shared = open_store(default_store())
            return shared.update(f"{_key_of(pause)}:home", lambda home: home or here) or here
        except StoreError:  # a service with a store may have no home folder to write to
            return here

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Records]:
        if self._given is not None:
            yield self._given
            return
        try:
            yield open_store(default_store())
        except StoreError as error:
            advice = "A pause is claimed there. Give the loop a store= instead."
            raise StoreError(f"{error} {advice}") from error.__cause__


def default_store() -> str:
    """The path of the store in the user's data folder."""
    with lazy_import("platformdirs"):
        import platformdirs

    return os.path.join(platformdirs.user_data_dir("mcpkit", appauthor=False), "agent.db")


def _key_of(pause: Pause) -> str:
    return f"agent:pause:{digest(pause.facts['id'])[:32]}"
