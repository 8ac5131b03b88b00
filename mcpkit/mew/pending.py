"""Which envelope, of all that a space carries, answers which of our requests and proposals.

The gateway sends every envelope to everyone, its sender included, and in one order. So the echo of
our own envelope tells us who received it, and what came before it.
"""

from __future__ import annotations

import dataclasses
import functools
import threading
from typing import Literal

from mcpkit.concurrency.workers import Timer
from mcpkit.deadline import Deadline
from mcpkit.errors import ConnectionLost, MCPError, Timeout, copy_of
from mcpkit.mew.envelope import Envelope, is_from_gateway
from mcpkit.mew.errors import NotInSpace, ProposalExpired, ProposalRejected, refusal_from
from mcpkit.mew.link import GatewayLink
from mcpkit.mew.results import noting_changes, reply_fields
from mcpkit.mew.roster import Roster
from mcpkit.protocol.codec import too_large
from mcpkit.text import excerpt, suggestion
from mcpkit.transports.base import Receiver, RequestId
from mcpkit.types import Json

# A proposal is withdrawn this long before its deadline, so that the gateway can confirm it in time.
_WITHDRAW_SECONDS, _WITHDRAW_FRACTION = 1.0, 0.2

Withdrawal = Literal["none", "sent", "final"]
_WITHDRAWAL_TEXTS: dict[Withdrawal, str] = {
    "none": "could not be withdrawn without the mcp/withdraw capability. "
    "So it may still be approved, and would then run.",
    "sent": "was withdrawn. The gateway did not guarantee that, so it could still be approved.",
    "final": "was withdrawn. It has not run, and will not.",
}


@dataclasses.dataclass(slots=True, eq=False)
class PendingEnvelope:
    """One envelope that we sent, and how far it has got."""

    receiver: Receiver
    request_id: RequestId
    peer: str
    sent: Envelope
    deadline: Deadline | None
    is_echoed: bool = False
    #: The request that the peer is to answer: the echo of ours, or somebody's fulfilment.
    asked: Envelope | None = None
    peer_left: bool = False
    #: "final" once a gateway that refuses late fulfilments has echoed it before any came.
    withdrawal: Withdrawal = "none"
    alarm: int = -1

    @property
    def awaits_approval(self) -> bool:
        return self.sent.kind == "mcp/proposal" and self.asked is None

    @property
    def what(self) -> str:
        return excerpt(self.sent.payload["method"])

    def explain(self, error: Timeout) -> Timeout:
        """The error for a proposal whose time has run out; `error` itself in any other case."""
        was_recalled = not error.outcome_unknown and self.withdrawal != "final"
        if self.sent.kind != "mcp/proposal" or isinstance(error, NotInSpace) or was_recalled:
            return error
        if self.asked:
            error.args = (f'{error.args[0]} "{excerpt(self.asked.sender)}" had approved it.',)
            return error
        seconds = (self.deadline.seconds or 0) if self.deadline else 0
        return ProposalExpired(
            f'Nobody approved {self.what} for "{self.peer}" within {seconds:.3g} s. '
            f"It went as a proposal, and {_WITHDRAWAL_TEXTS[self.withdrawal]}",
            server=self.peer,
            outcome_unknown=self.withdrawal != "final",
        )


def absence(target: str, roster: Roster) -> str:
    close = suggestion(target, roster.others)
    return f'"{excerpt(target)}" cannot be asked. Nobody of that id is in the space.{close}'


class PendingEnvelopes:
    """The requests and proposals of one participant that await their outcome."""

    def __init__(self, link: GatewayLink, timer: Timer) -> None:
        self._link = link
        self._timer = timer
        self._lock = threading.Lock()  # guards the next three; never held during a callback
        self._open: dict[str, PendingEnvelope] = {}
        self._fulfilments: dict[str, PendingEnvelope] = {}
        self._closed: MCPError | None = None

    def open(self, entry: PendingEnvelope) -> None:
        with self._lock:
            if self._closed:
                raise copy_of(self._closed)
            self._open[entry.sent.id] = entry
        try:
            self._link.send(entry.sent, entry.sent.id)
        except MCPError:
            self._take(entry)
            raise

    def abandon(self, entry: PendingEnvelope) -> bool:
        """Forget an envelope, and return whether it provably has no effect.

        A proposal is withdrawn. MEW has no way to cancel a request.
        """
        if not self._take(entry):
            return False
        if self._link.recall(entry.sent.id):
            return True
        is_late = entry.deadline and entry.deadline.expired()
        self._withdraw(entry, "timeout" if is_late else "no_longer_needed")
        return entry.withdrawal == "final"

    def fail_all(self, error: MCPError) -> None:
        for entry in self._snapshot():
            failure = copy_of(error, outcome_unknown=not self.abandon(entry))
            entry.receiver.on_failure(entry.request_id, failure)

    def close(self, why: MCPError) -> None:
        with self._lock:
            self._closed = why
        self.fail_all(why)

    def _withdraw(self, entry: PendingEnvelope, reason: str) -> None:
        # Under the lock, or the reader could see the echo before we have recorded the sending.
        with self._lock:
            if (
                entry.awaits_approval
                and entry.withdrawal == "none"
                and self._link.send_if_possible("mcp/withdraw", {"reason": reason}, entry.sent.id)
            ):
                entry.withdrawal = "sent"

    def _withdraw_before_deadline(self, entry: PendingEnvelope) -> None:
        if entry.deadline is None or entry.deadline.seconds is None:
            return
        margin = min(_WITHDRAW_SECONDS, entry.deadline.seconds * _WITHDRAW_FRACTION)
        if (left := entry.deadline.remaining() - margin) <= 0:
            return self._withdraw(entry, "timeout")
        with self._lock:
            if entry.sent.id in self._open:
                again = functools.partial(self._withdraw_before_deadline, entry)
                entry.alarm = self._timer.set(Deadline(left), again)

    # On the reader thread.

    def note(self, envelope: Envelope) -> None:
        cause = envelope.correlation_id
        if entry := self._open.get(envelope.id):
            if envelope.kind == entry.sent.kind and not entry.is_echoed:
                self._echoed(entry, envelope)
        elif entry := self._open.get(cause) or self._fulfilments.get(cause):
            if envelope.kind == "mcp/response":
                self._responded(entry, envelope)
            elif envelope.kind == "system/error" and is_from_gateway(envelope):
                self._fail(entry, refusal_from(envelope, entry.sent.kind, entry.peer))
            elif entry.awaits_approval:
                self._decided(entry, envelope)

    def note_departure(self, participant_id: str) -> None:
        for entry in self._snapshot():
            if entry.sent.to != [participant_id]:
                continue
            entry.peer_left = True
            if entry.asked:
                message = f'"{entry.peer}" left the space before answering.'
                self._fail(entry, ConnectionLost(message, server=entry.peer, outcome_unknown=True))
            elif entry.is_echoed:  # before the echo, it may yet rejoin in time to receive it
                self._fail_if_absent(entry)

    def _echoed(self, entry: PendingEnvelope, echo: Envelope) -> None:
        """The gateway has accepted it, and all who are in the space right now have been sent it."""
        entry.is_echoed = True
        if (roster := self._link.roster) and entry.peer in roster:  # it may have rejoined
            entry.peer_left = False
        if echo.kind == "mcp/request":
            entry.asked = echo
        elif echo.kind != "mcp/proposal":  # a grant, say, which nobody answers
            return self._reply(entry, {"result": {"id": echo.id}})
        elif self._link.enforces_withdrawal:
            self._withdraw_before_deadline(entry)
        self._fail_if_absent(entry)

    def _decided(self, entry: PendingEnvelope, decision: Envelope) -> None:
        if decision.kind == "mcp/reject":
            by, reason = decision.sender, str(decision.payload.get("reason") or "")
            message = (
                f'"{excerpt(by)}" rejected the proposal of {entry.what} '
                f'to "{entry.peer}": {excerpt(reason, 2000) or "no reason was given"}'
            )
            self._fail(entry, ProposalRejected(message, by=by, reason=reason, server=entry.peer))
        elif decision.kind == "mcp/request" and decision.is_for(entry.sent.to[0]):
            with self._lock:
                if entry.sent.id in self._open:
                    entry.asked = decision
                    self._fulfilments.setdefault(decision.id, entry)
            self._fail_if_absent(entry)
        elif decision.kind == "mcp/withdraw" and self._link.enforces_withdrawal:
            with self._lock:
                if (roster := self._link.roster) and decision.sender == roster.id:
                    entry.withdrawal = "final"
            self._fail_if_absent(entry, even_if_back=entry.peer_left)

    def _responded(self, entry: PendingEnvelope, response: Envelope) -> None:
        asked = entry.asked or entry.sent
        is_answer = asked.kind == "mcp/request" and response.correlation_id == asked.id
        if not (is_answer and entry.sent.is_for(response.sender)):
            return
        if response.is_oversized:
            return self._fail(entry, too_large(entry.peer, self._link.max_size))
        reply = reply_fields(entry.sent.payload, response)
        if entry.sent.kind == "mcp/proposal":
            reply = noting_changes(reply, entry.sent, asked)
        self._reply(entry, reply)

    def _fail_if_absent(self, entry: PendingEnvelope, *, even_if_back: bool = False) -> None:
        """Called just as an envelope is relayed: a peer that is not here now never receives it."""
        roster, to = self._link.roster, entry.sent.to
        if not (roster and len(to) == 1 and (roster.knows_everyone or entry.peer_left)):
            return
        if to[0] in roster and not even_if_back:
            return
        left = f'"{entry.peer}" has left the space.'
        problem = left if entry.peer_left else absence(to[0], roster)
        self._withdraw(entry, "no_longer_needed")
        if not entry.awaits_approval:
            outcome = "The request has not run."
        elif entry.withdrawal == "sent" and self._link.enforces_withdrawal:
            return  # the echo of the withdrawal brings us back here
        else:
            outcome = f"The proposal {_WITHDRAWAL_TEXTS[entry.withdrawal]}"
        is_open = entry.awaits_approval and entry.withdrawal != "final"
        error = NotInSpace(f"{problem} {outcome}", server=entry.peer, outcome_unknown=is_open)
        self._fail(entry, error)

    def _reply(self, entry: PendingEnvelope, fields: Json) -> None:
        if self._take(entry):
            entry.receiver.on_message({"id": entry.request_id, **fields})

    def _fail(self, entry: PendingEnvelope, error: MCPError) -> None:
        if self._take(entry):
            entry.receiver.on_failure(entry.request_id, error)

    def _take(self, entry: PendingEnvelope) -> bool:
        """Stop waiting for an envelope. Only one caller gets True."""
        with self._lock:
            if self._open.pop(entry.sent.id, None) is None:
                return False
            if entry.asked:
                self._fulfilments.pop(entry.asked.id, None)
        self._timer.cancel(entry.alarm)
        return True

    def _snapshot(self) -> list[PendingEnvelope]:
        with self._lock:
            return list(self._open.values())
