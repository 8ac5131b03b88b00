"""Which proposals are still open. All members receive envelopes in one order, so they agree."""

from __future__ import annotations

import collections
import dataclasses
import threading

from mcpkit.mew.envelope import Envelope
from mcpkit.mew.errors import ProposalClosed
from mcpkit.text import excerpt

MAX_REMEMBERED = 10_000

#: What becomes of a proposal, by the kind of the envelope that decides it.
OUTCOMES = {"mcp/request": "approved", "mcp/reject": "rejected", "mcp/withdraw": "withdrawn"}


@dataclasses.dataclass(slots=True)
class _ProposalState:
    proposer: str
    outcome: str | None = None
    #: True once we have begun to decide it, or may have missed another's decision.
    unclaimable: bool = False


class ProposalTracker:
    """The outcomes of the latest proposals.

    Others choose the ids, which may be huge. So a proposal is known by the hash of its id.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()  # guards the records
        self._records: collections.OrderedDict[int, _ProposalState] = collections.OrderedDict()

    def note(self, envelope: Envelope) -> str | None:
        """Update the records. For a fulfilment that comes too late, return why."""
        if envelope.kind == "mcp/proposal":
            self._add(envelope)
        elif envelope.kind in OUTCOMES and envelope.correlation_id:
            return self._decide(envelope)
        return None

    def _add(self, proposal: Envelope) -> None:
        with self._lock:
            self._records.setdefault(hash(proposal.id), _ProposalState(_short(proposal.sender)))
            if len(self._records) > MAX_REMEMBERED:
                self._records.popitem(last=False)

    def _decide(self, decision: Envelope) -> str | None:
        """The first decision stands. Only its proposer can withdraw a proposal."""
        with self._lock:
            record = self._records.get(hash(decision.correlation_id))
            if record is None:
                return None
            if record.outcome is None:
                if decision.kind != "mcp/withdraw" or record.proposer == _short(decision.sender):
                    record.outcome = OUTCOMES[decision.kind]
            elif decision.kind == "mcp/request":
                return f"The proposal was already {record.outcome}, so this request did not run."
        return None

    def proposer(self, fulfilment: Envelope) -> str | None:
        """Who made the proposal that this request fulfils, if we heard one."""
        with self._lock:
            record = self._records.get(hash(fulfilment.correlation_id))
        return record.proposer if record and fulfilment.correlation_id else None

    def note_departure(self, participant_id: str) -> None:
        with self._lock:
            for record in self._records.values():
                if record.proposer == _short(participant_id):
                    record.outcome = record.outcome or "abandoned by its proposer"

    def note_disconnection(self) -> None:
        """We may miss a withdrawal while disconnected, so no earlier proposal can be decided."""
        with self._lock:
            for record in self._records.values():
                record.unclaimable = True

    def claim(self, proposal: Envelope) -> None:
        """Reserve a proposal for the one caller that will decide it, or raise ProposalClosed."""
        with self._lock:
            record = self._records.get(hash(proposal.id))
            if record and not (record.outcome or record.unclaimable):
                record.unclaimable = True
                return
        outcome = "is no longer open"
        if record and record.outcome:
            outcome = f"was already {record.outcome}"
        raise ProposalClosed(f'The proposal of "{excerpt(proposal.sender)}" {outcome}.')


def _short(participant_id: str) -> str:
    is_short = len(participant_id) <= 200
    return participant_id if is_short else f"{participant_id[:200]}...{hash(participant_id)}"
