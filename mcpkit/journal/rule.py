"""The one rule: what a call does about the record that it finds. docs/crashes.md has its table."""

from __future__ import annotations

import dataclasses
import enum

from mcpkit.errors import ConfigError, InvalidArguments, MCPError
from mcpkit.journal.names import differing_role
from mcpkit.journal.record import StoredCall
from mcpkit.text import excerpt

#: The statuses of a call for which the tool has done nothing.
NOT_BEGUN = frozenset({"unsent", "refused"})


class Action(enum.Enum):
    SEND = enum.auto()  # claim the record, and send the call
    COLLECT = enum.auto()  # claim the record, and wait for its task
    REUSE = enum.auto()  # give the recorded result or error
    WAIT = enum.auto()  # a live process has the call in flight
    IN_DOUBT = enum.auto()  # it may have run, and must not run again


class OtherOwner(ConfigError):
    """The record was made for another server or user."""


@dataclasses.dataclass(slots=True, eq=False)
class Intent:
    """A call that someone wants to make. Most fields are those of its `StoredCall`.

    Attributes:
        name: Of that record in the store.
        repeatable: Running it twice does no harm, by promise 5.
        redo: The user asks to send it again, if its record still has this claim and status.
        known_as: The hash that the same arguments had under an earlier conversion.
    """

    name: str
    tool: str
    key: str | None
    arguments: str
    owner: str
    needed_while: str | None = None
    repeatable: bool = False
    redo: tuple[tuple[str, int], str] | None = None
    known_as: str | None = None
    as_sent: str | None = None


def decide(intent: Intent, record: StoredCall | None) -> Action | MCPError:
    """What to do, or the error with which to refuse."""
    if record is None:
        return Action.SEND
    if record.key != intent.key:
        return ConfigError(f'Another batch has given keys to the rows of "{excerpt(intent.tool)}".')
    if record.status == "unsent":
        return Action.SEND
    if record.owner != intent.owner:
        return _other_owner(intent, record)

    is_redone = _is_redone(intent, record)
    if _has_other_arguments(intent, record):
        if is_redone or not may_have_begun(record):
            return Action.SEND
        return _other_arguments(intent, record)

    if record.status == "running":
        return Action.WAIT
    if record.status != "unknown":
        return Action.SEND if is_redone else Action.REUSE
    if record.task:
        return Action.COLLECT
    return Action.SEND if may_send_again(intent, record) else Action.IN_DOUBT


def may_send_again(intent: Intent, unknown: StoredCall) -> bool:
    """For a call that may have run, and has no task that could tell."""
    return intent.repeatable or _is_redone(intent, unknown)


def may_have_begun(record: StoredCall) -> bool:
    """Whether the tool may have done anything for this record's call."""
    return record.status not in NOT_BEGUN


def label(tool: str, key: str | None) -> str:
    """How an error names a record, at the start of a sentence."""
    if key is None:
        return f'A row of "{excerpt(tool)}"'
    return f'The key "{excerpt(key)}" of "{excerpt(tool)}"'


def _has_other_arguments(intent: Intent, record: StoredCall) -> bool:
    # Middleware may add an argument, such as an account, that makes equal calls different.
    if intent.as_sent and record.as_sent and intent.as_sent != record.as_sent:
        return True
    return record.arguments not in (intent.arguments, intent.known_as)


def _is_redone(intent: Intent, record: StoredCall) -> bool:
    return intent.redo == (record.claim, record.shown_status)


def _other_owner(intent: Intent, record: StoredCall) -> OtherOwner:
    role = differing_role(intent.owner, record.owner)
    advice = "If it is the same call, another key or store would run it twice."
    if role == "user":
        advice += " To keep a user's records when their token changes, give user= from the start."
    return OtherOwner(
        f"{label(intent.tool, intent.key)} was used for another {role}, and that call is "
        f"{record.shown_status}. Nothing was sent now. {advice}"
    )


def _other_arguments(intent: Intent, record: StoredCall) -> InvalidArguments:
    advice = "A new call needs a new key."
    if record.arguments == intent.arguments:
        advice = (
            "Only what middleware made of them differs. If it is the same call, a new key would "
            "run it twice: mcpkit.Journal has its outcome. A time stamp or nonce belongs in "
            "call.meta or call.headers."
        )
    return InvalidArguments(
        f"{label(intent.tool, intent.key)} was used with other arguments, and that call is "
        f"{record.status}. Nothing was sent now. {advice}",
        outcome_unknown=record.status in ("running", "unknown"),
    )
