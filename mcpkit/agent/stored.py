"""Conversations in a store, each as a log of entries. A later release must read them.

Under ``agent:NAME:`` are ``head``, which has the log's id; ``ID:0``, ``ID:1`` and so on, each a
`LogEntry`; and ``open``, while the journal's records of its calls are still needed.

An entry is created once and never changed, so a step writes only what is new. A process that has
lost its turn cannot create an entry that the next one has, and stops there.

A conversation is forgotten by one write, which puts a list of its parts in the head. Whoever has it
next deletes those that are left.
"""

from __future__ import annotations

import contextlib
import dataclasses
import numbers
import uuid
from collections.abc import Collection, Hashable, Iterator

from mcpkit.agent.calls import CallState, Stage, unique_id
from mcpkit.agent.control import RunControl
from mcpkit.agent.conversation import Conversation, LogEntry, Reply, RunStart
from mcpkit.agent.model import ToolCall, Usage
from mcpkit.agent.repeats import digest
from mcpkit.agent.writing import create
from mcpkit.deadline import Deadline
from mcpkit.errors import ClientClosed, ConfigError, Timeout
from mcpkit.journal.ledger import Ledger
from mcpkit.lifecycle import stop_if_forked
from mcpkit.protocol.codec import to_json
from mcpkit.storage.records import Records
from mcpkit.storage.store import StoreError
from mcpkit.types import Json, ToolResult

VERSION = 1

_CACHED = 64  # conversations; any other is read again from its first entry


def name_of(kind: str, id: Hashable) -> str:
    """The name of a conversation in a store. Its `kind` is "session", "key" or "call"."""
    # Two objects of another class may have the same text, as two users do who share a name.
    if not isinstance(id, str | numbers.Integral | uuid.UUID):
        raise ConfigError(
            f"With store=, a {kind} is named by text, an integer or a UUID, not by a "
            f"{type(id).__name__}."
        )
    return digest([kind, str(id)])[:32]


class StoredConversations:
    """Conversations by name. Runs of one take turns, in all the processes that share the store."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        # Needs no lock: whoever uses an entry takes it out first.
        self._cache: dict[str, tuple[Conversation, _StoredLog]] = {}

    def messages(self, name: str) -> list[Json]:
        """The conversation's messages so far, which must not be edited."""
        with self._opened(name) as (conversation, _):
            return list(conversation.messages)

    def forget(self, name: str, deadline: Deadline) -> None:
        """Delete a conversation and those of its sub-agents, once no run of it is under way.

        Raises:
            Timeout: A run still had it at the deadline.
        """
        with self.ledger.lock(f"agent:{name}", deadline), self._opened(name) as (conversation, log):
            log.mark_forgotten(conversation.sub_agents)
            self._delete_remains(log, deadline)

    @contextlib.contextmanager
    def turn(self, name: str, control: RunControl) -> Iterator[Conversation]:
        """Wait until no other run has the conversation, and read what is new in it."""
        with contextlib.ExitStack() as stack:
            try:
                lock = self.ledger.lock(f"agent:{name}", control.deadline, control.cancelled)
                stack.enter_context(lock)
            except (Timeout, ClientClosed):
                control.check()
                raise
            conversation, log = stack.enter_context(self._opened(name))
            self._delete_remains(log, control.deadline)
            control.stored_as = name
            yield conversation
            if not conversation.open_calls():
                log.release_calls()

    def _delete_remains(self, log: _StoredLog, deadline: Deadline) -> None:
        if log.remains is None:
            return
        for call_id in log.remains["sub_agents"]:
            self.forget(name_of("call", call_id), deadline)
        log.delete_remains()

    @contextlib.contextmanager
    def _opened(self, name: str) -> Iterator[tuple[Conversation, _StoredLog]]:
        """After an exception it is not kept, since it may differ from what the store has."""
        conversation, log = self._cache.pop(name, (None, None))
        if conversation is None or log is None or not log.is_current():
            log = _StoredLog(self.ledger.records, name)
            conversation = Conversation(log)
        for entry in log.new_entries():
            conversation.apply(entry)
        yield conversation, log
        if log.is_sound:
            self._cache[name] = conversation, log
            for oldest in list(self._cache)[:-_CACHED]:
                self._cache.pop(oldest, None)


class _StoredLog:
    """The entries of one conversation.

    Attributes:
        is_sound: False once a write has failed or was interrupted, or it has been forgotten.
        remains: What is still to be deleted of a forgotten conversation of this name: its log's
            "id", its number of "entries", and the call ids of its "sub_agents".
    """

    def __init__(self, records: Records, name: str) -> None:
        self.name = name
        self.is_sound = True
        self._records = records
        self._head_key = f"agent:{name}:head"
        head = self._read_head()
        self._id: str | None = head.get("id")
        self.remains: Json | None = head.get("remains")
        self._count = 0
        self._holds_calls = False

    @property
    def open_key(self) -> str:
        return f"agent:{self.name}:open"

    def is_current(self) -> bool:
        head = self._read_head()
        return (head.get("id"), head.get("remains")) == (self._id, self.remains)

    def new_entries(self) -> Iterator[LogEntry]:
        while self._id is not None:
            key = self._key(self._id, self._count)
            record = self._records.get(key)
            if record is None:
                return
            try:
                entry = _entry_from(self._checked(key, record))
            except (LookupError, TypeError, ValueError, AttributeError):
                raise self._records.damaged(key, "it is not an entry of a conversation") from None
            self._count += 1
            yield entry

    def append(self, entry: LogEntry) -> None:
        stop_if_forked()
        if not self.is_sound:
            raise StoreError(f"An earlier write to the store {self._records} failed.")
        self.is_sound = False
        record = {"version": VERSION, **_entry_as_json(entry)}
        if self._id is None:
            self._id = unique_id()
            self._create(self._head_key, {"version": VERSION, "id": self._id})
        if not self._holds_calls and any(state.stage is Stage.STARTED for state in entry.calls):
            create(self._records, self.open_key, {"version": VERSION})
            self._holds_calls = True
        self._create(self._key(self._id, self._count), record)
        self._count += 1
        self.is_sound = True

    def release_calls(self) -> None:
        """Let `Journal.prune` forget the calls, whose results are all in the log."""
        self._holds_calls = False
        if self.is_sound:
            with contextlib.suppress(StoreError):  # the records are then only kept for longer
                self._records.take(self.open_key)

    def mark_forgotten(self, sub_agents: Collection[str]) -> None:
        self.is_sound = False
        if self._id is not None:
            self.remains = {"id": self._id, "entries": self._count, "sub_agents": [*sub_agents]}
            self._records.put(self._head_key, {"version": VERSION, "remains": self.remains})

    def delete_remains(self) -> None:
        """The head goes last, since nothing else names the entries."""
        assert self.remains is not None
        for number in range(self.remains["entries"]):
            self._records.take(self._key(self.remains["id"], number))
        self._records.take(self.open_key)
        self._records.take(self._head_key)
        self.remains = None

    def _create(self, key: str, record: Json) -> None:
        if not create(self._records, key, record):
            raise StoreError(
                f"Another process has taken over this conversation in {self._records}, since this "
                "one gave no sign of life for too long. This run stops here."
            )

    def _read_head(self) -> Json:
        head = self._records.get(self._head_key)
        return {} if head is None else self._checked(self._head_key, head)

    def _checked(self, key: str, record: Json) -> Json:
        if record.get("version") != VERSION:
            raise self._records.damaged(key, "it was written by a newer mcpkit")
        return record

    def _key(self, id: str, number: int) -> str:
        return f"agent:{self.name}:{id}:{number}"


# The fields of an entry as JSON. What is empty is left out.


def _entry_as_json(entry: LogEntry) -> Json:
    record = _filled(
        messages=entry.messages,
        calls=[_state_as_json(state) for state in entry.calls],
        finish_reason=entry.finish_reason,
    )
    if entry.history is not None:
        record["history"] = entry.history
    if entry.start is not None:
        record["start"] = dataclasses.asdict(entry.start)
    if entry.reply is not None:
        record["reply"] = dataclasses.asdict(entry.reply)
    return record


def _entry_from(record: Json) -> LogEntry:
    start, reply = record.get("start"), record.get("reply")
    return LogEntry(
        history=record.get("history"),
        start=start and RunStart(**start),
        messages=record.get("messages", []),
        reply=reply and Reply(**{**reply, "usage": Usage(**reply["usage"])}),
        calls=[_state_from(each) for each in record.get("calls", ())],
        finish_reason=record.get("finish_reason"),
    )


def _state_as_json(state: CallState) -> Json:
    call = state.call
    record = _filled(
        stage=state.stage.value,
        id=call.id,
        call_id=call.call_id,
        name=call.name,
        arguments=call.arguments,
        repeats_unknown=call.repeats_unknown,
        server_name=state.server_name,
        fingerprints=sorted(state.fingerprints),
        unknown=sorted(state.unknown),
        is_approved=state.is_approved,
        is_built_in=state.is_built_in,
        is_sub_agent=state.is_sub_agent,
        calls_made=state.calls_made,
        sub_agent=state.sub_agent,
        pause=state.pause,
    )
    if call.result is not None:
        record["result"] = call.result
    if state.usage.total_tokens:
        record["usage"] = dataclasses.asdict(state.usage)
    return dict(to_json(record, "the call"))


def _state_from(record: Json) -> CallState:
    call = ToolCall(
        record.get("name", ""),
        record.get("arguments", {}),
        id=record["id"],
        call_id=record["call_id"],
        repeats_unknown=record.get("repeats_unknown", False),
        result=ToolResult(record["result"]) if "result" in record else None,
    )
    return CallState(
        call=call,
        stage=Stage(record["stage"]),
        server_name=record.get("server_name", ""),
        fingerprints=frozenset(record.get("fingerprints", ())),
        unknown=frozenset(record.get("unknown", ())),
        is_approved=record.get("is_approved", False),
        is_built_in=record.get("is_built_in", False),
        is_sub_agent=record.get("is_sub_agent", False),
        usage=Usage(**record.get("usage", {})),
        calls_made=tuple(record.get("calls_made", ())),
        sub_agent=record.get("sub_agent"),
        pause=record.get("pause"),
    )


def _filled(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}
