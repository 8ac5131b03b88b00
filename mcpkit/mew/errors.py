"""What only a MEW space can raise. Time-outs, lost connections and MCP errors are mcpkit's own.

* :exc:`mcpkit.MCPError`
    * :exc:`Refused`
    * :exc:`ProposalRejected`
    * :exc:`ProposalClosed`
    * :exc:`mcpkit.Timeout`
        * :exc:`ProposalExpired`
        * :exc:`NotInSpace` (also :exc:`mcpkit.ConnectionLost`)
"""

from __future__ import annotations

from mcpkit.errors import ConnectionLost, MCPError, Timeout
from mcpkit.mew.envelope import Envelope
from mcpkit.text import excerpt


class Refused(MCPError):
    """The gateway refused a join or an envelope, or would have. Nobody else saw it.

    Attributes:
        code: The gateway's name for the cause, such as "capability_violation".
    """

    def __init__(
        self, message: str, *, code: str = "capability_violation", server: str | None = None
    ) -> None:
        super().__init__(message, server=server)
        self.code = code


class ProposalRejected(MCPError):
    """Someone said no to our proposal.

    Attributes:
        by: Who did.
        reason: Why, in their words.
    """

    def __init__(self, message: str, *, by: str, reason: str, server: str | None = None) -> None:
        super().__init__(message, server=server)
        self.by = by
        self.reason = reason


class ProposalClosed(MCPError):
    """The proposal has been withdrawn, rejected or fulfilled, so it cannot be decided now."""


class ProposalExpired(Timeout):
    """Nobody decided our proposal in time. With `outcome_unknown`, somebody still could."""

    def __str__(self) -> str:
        return str(self.args[0])  # which says exactly what may still happen


class NotInSpace(Timeout, ConnectionLost):
    """The participant that we asked is not there. With `outcome_unknown`, our proposal is open.

    It is a Timeout, because waiting would end in one, and programs catch that for an absent peer.
    """

    def __str__(self) -> str:
        return str(self.args[0])


def refusal_from(error: Envelope, what: str, server: str) -> MCPError:
    """The exception for a `system/error`. `what` names what the gateway refused."""
    payload = error.payload
    code = excerpt(str(payload.get("code") or payload.get("error")))
    why = excerpt(str(payload.get("message") or payload.get("error")), 500)
    if code == "proposal_closed":
        return ProposalClosed(why, server=server)
    return Refused(f"The gateway refused {what}: {why}", code=code, server=server)
