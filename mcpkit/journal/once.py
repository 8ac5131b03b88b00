"""One call with a key, from its claim to its recorded outcome."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Protocol

from mcpkit.concurrency.futures import Expired, Steps, wait
from mcpkit.deadline import Deadline
from mcpkit.errors import MCPError, Timeout, ToolError
from mcpkit.journal.claims import Claim, Verdict
from mcpkit.journal.clerk import Clerk, KeyedCall
from mcpkit.journal.outcomes import (
    UNSENT,
    Outcome,
    cancelled,
    decode_outcome,
    is_task_lost,
    outcome_of_error,
    outcome_of_result,
)
from mcpkit.journal.record import StoredCall
from mcpkit.journal.rule import Action, label
from mcpkit.journal.zeros import RespelledKey
from mcpkit.retry import Attempts, Retry
from mcpkit.types import Json

# The pauses between looks at a call that is in flight elsewhere.
_LOOKING = Retry(backoff=0.02, max_backoff=0.25)
# The wait for an outcome to be written, when the call's own time has run out.
_GRACE_SECONDS = 1.0


class Performer(Protocol):
    """The part of a call that the journal leaves to others."""

    server: str
    deadline: Deadline

    def send(self, on_task: Callable[[str], None]) -> Steps[Json]:
        """Make the call. `on_task` never blocks, and takes the id of its task."""

    def collect(self, task_id: str) -> Steps[Json]: ...

    def may_repeat(self) -> Steps[bool]: ...

    def sleep(self, seconds: float) -> Steps[None]:
        """Raises ClientClosed if the client is closed meanwhile."""


def once(clerk: Clerk, call: KeyedCall, performer: Performer) -> Steps[Json]:
    """The call's result, from its record or from `performer`, by the rule."""
    found = yield from claim_or_find(clerk, call, performer)
    if isinstance(found, StoredCall):
        return recorded(found, performer.server)
    return (yield from _perform(clerk, found, performer))


def claim_or_find(clerk: Clerk, call: KeyedCall, performer: Performer) -> Steps[Claim | StoredCall]:
    """The claim, which must be ended, or else the record that answers the call."""
    looks, may_have_run = Attempts(_LOOKING), False
    while True:
        try:
            verdict = yield from _ask(clerk, call, performer)
            if verdict.action is Action.WAIT:
                may_have_run = True
                yield from _pause(looks.next_delay(), call, performer)
                continue
        except MCPError as error:
            error.server = performer.server
            error.outcome_unknown |= may_have_run
            raise
        action, record, claim = verdict.action, verdict.record, verdict.claim
        if claim:
            return claim
        may_have_run = may_have_run or action is Action.IN_DOUBT
        # Whether repeating is safe may take a request to find out, so it is asked only now.
        could_repeat = action is Action.IN_DOUBT or isinstance(action, RespelledKey)
        if could_repeat and (yield from surely(performer.may_repeat())):
            call = dataclasses.replace(call, repeatable=True)
        elif isinstance(action, MCPError):
            action.server = performer.server
            raise action
        else:
            assert record
            return record


def still_in_flight(tool: str, key: str | None, server: str) -> Timeout:
    message = f"{label(tool, key)} is still in flight in another thread or process."
    return Timeout(message, server=server, outcome_unknown=True)


def _pause(seconds: float, call: KeyedCall, performer: Performer) -> Steps[None]:
    yield from performer.sleep(min(seconds, performer.deadline.remaining()))
    if performer.deadline.expired():
        raise still_in_flight(call.tool, call.key, performer.server)


def _ask(clerk: Clerk, call: KeyedCall, performer: Performer) -> Steps[Verdict]:
    asked = clerk.ask(call)
    try:
        verdict: Verdict = yield asked, performer.deadline
        return verdict
    except BaseException as error:
        if not asked.cancel() and not asked.exception() and (claim := asked.result().claim):
            clerk.end(claim, UNSENT)
        if isinstance(error, Expired):
            late = f"The store {clerk.book.records} did not answer in time. Nothing was sent."
            raise Timeout(late) from None
        raise


def _perform(clerk: Clerk, claim: Claim, performer: Performer) -> Steps[Json]:
    try:
        result = yield from send_or_collect(clerk, claim, performer)
    except Exception as error:
        outcome = outcome_of_error(error, had_task=claim.task is not None)
        yield from finish(clerk, claim, outcome, error, performer.deadline)
        raise
    except BaseException:  # Ctrl-C, or cancel()
        clerk.end(claim, cancelled())
        raise
    yield from finish(clerk, claim, outcome_of_result(result), None, performer.deadline)
    return result


def finish(
    clerk: Clerk, claim: Claim, outcome: Outcome, error: Exception | None, deadline: Deadline
) -> Steps[None]:
    """Record the outcome. `error`, which the caller will get, is told if that is unknown."""
    # The caller gets its answer even if the store is slow, or has failed.
    yield from wait(clerk.end(claim, outcome), Deadline(max(deadline.remaining(), _GRACE_SECONDS)))
    status = outcome.status
    if status == "unsent" and claim.before:  # the record is as it was
        status = claim.before.status
    if isinstance(error, MCPError) and status == "unknown":
        error.outcome_unknown = True


def send_or_collect(clerk: Clerk, claim: Claim, performer: Performer) -> Steps[Json]:
    """Collect the claim's task if it has one that is not lost, or else send its call."""

    def may_send_again() -> Steps[bool]:
        if not claim.intent.repeatable:
            claim.intent.repeatable = yield from surely(performer.may_repeat())
        return claim.may_replace_task

    if claim.task:
        try:
            result = yield from performer.collect(claim.task)
            is_lost = outcome_of_result(result).status == "unknown"
            if not (is_lost and (yield from may_send_again())):
                return result
        except MCPError as error:
            if not (is_task_lost(error) and (yield from may_send_again())):
                raise
        claim.task = None
    return (yield from performer.send(lambda task_id: clerk.note_task(claim, task_id)))


def surely(asking: Steps[bool]) -> Steps[bool]:
    """The answer, or False if asking fails. That error would pass for the call's own."""
    try:
        return (yield from asking)
    except MCPError:
        return False


def recorded(record: StoredCall, server: str) -> Json:
    """Give the record's result, or raise its error."""
    result, error = decode_outcome(record, server)
    # A failed result is returned as the server gave it. `check=` decides whether it is raised.
    is_returned = isinstance(error, ToolError) and result is not None and result.is_error
    if error and (error.outcome_unknown or not is_returned):
        raise error
    assert result is not None
    return result
