"""Another participant as an ordinary Client, and all the others as a ClientGroup.

A peer is a client with one more transport, and an era that has no handshake.
"""

from __future__ import annotations

import dataclasses
import math
import threading
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, cast

from mcpkit.client.call import Call
from mcpkit.client.caller import Arguments
from mcpkit.client.client import Client
from mcpkit.client.connection import Connection
from mcpkit.client.eras import Era
from mcpkit.client.group import ClientGroup
from mcpkit.client.group.membership import Membership
from mcpkit.client.state import internals_of
from mcpkit.concurrency.futures import Future, Steps, first_of, wait
from mcpkit.deadline import DEFAULT, Deadline, Seconds
from mcpkit.errors import ConfigError, MCPError, copy_of
from mcpkit.mew.errors import ProposalExpired, ProposalRejected, Refused
from mcpkit.mew.requester import EnvelopeTransport, Requester
from mcpkit.retry import Retry
from mcpkit.transports.base import Transport
from mcpkit.transports.choose import NotPicklable
from mcpkit.types import Json, Tool, ToolList

_MAX_OPEN_LISTINGS = 8
_NO_USERS = "MEW's peers are asked as this participant, so they take no headers, auth or user."


@dataclasses.dataclass
class PeerTarget:
    """A `Local` target, so that its client refuses pickling."""

    name: str
    protocol: str
    requester: Requester
    may_list: Callable[[], bool]
    #: The proposals of tools/list that are open, rejected, or answered but not yet read; by cursor.
    listings: dict[str, Future[Json]] = dataclasses.field(default_factory=dict)
    #: Resolved, and replaced, when somebody joins who could approve a listing.
    approver_joined: Future[None] = dataclasses.field(default_factory=Future)

    def __mcpkit_transport__(self, user: object = None) -> Transport:
        if user is not None:
            raise ConfigError(_NO_USERS)
        return self.requester.transport_to(self.name)


class _MEWEra(Era):
    def __init__(self, connection: Connection, target: PeerTarget) -> None:
        # Nobody can be asked what it offers; these two are what every participant answers.
        offers: Json = {"tools": {}, "resources": {}}
        greeting = {"capabilities": offers, "serverInfo": {"name": target.name}}
        super().__init__(connection, target.protocol, greeting)
        self._peer = target
        self._transport = cast(EnvelopeTransport, connection.transport)
        self._lock = threading.Lock()  # held while a listing is proposed

    def request(self, call: Call, request_id: int | None = None) -> Steps[Any]:
        if call.method == "tools/list":
            return self._list_tools(call, request_id)
        return self._send(call, request_id)

    def may_list_unasked(self) -> bool:
        return self._peer.may_list()

    def freshness(self, feature: str, page: Json) -> float:
        # Each listing would need a person's approval, so one serves until the peer joins again.
        if feature == "tools" and not self._peer.may_list():
            return math.inf
        return super().freshness(feature, page)

    def _list_tools(self, call: Call, request_id: int | None) -> Steps[Any]:
        # Without the wait, a gateway's restart would take these tools from a running agent.
        yield from self._peer.requester.await_return(self._peer.name, call.deadline)
        if self._peer.may_list():
            return (yield from self._send(call, request_id))
        return (yield from self._propose_listing(call))

    def _send(self, call: Call, request_id: int | None = None) -> Steps[Any]:
        request_id = request_id or next(self.connection.ids)
        peer = self._peer
        yield from peer.requester.check_presence(peer.name, call.method, call.params, call.deadline)
        return (yield from self._transport.track(request_id, super().request(call, request_id)))

    def _propose_listing(self, call: Call) -> Steps[Json]:
        """All callers share one proposal, which outlives their time-outs: it is asked only once."""
        listings, cursor = self._peer.listings, str(call.params.get("cursor"))
        with self._lock:
            if (proposed := listings.get(cursor)) is None:
                proposed = listings[cursor] = self.connection.scheduler.start(self._propose(call))
        if not (yield from wait(proposed, call.deadline)):
            raise ProposalExpired(
                f'The tools of "{call.server}" were not listed within {call.deadline.seconds:g} s. '
                "The request went as a proposal, which stays open.",
                server=call.server,
            )
        error = proposed.exception()
        if not isinstance(error, ProposalRejected) and listings.get(cursor) is proposed:
            listings.pop(cursor, None)
        if isinstance(error, MCPError):
            raise copy_of(error)
        return proposed.result()

    def _propose(self, call: Call) -> Steps[Json]:
        """Nobody receives what was sent before they joined, so each new approver is asked too."""
        endless = dataclasses.replace(call, deadline=Deadline(None))
        proposals: list[Future[Json]] = []
        try:
            while not (ended := [one for one in proposals if one.done()]):
                joined = self._peer.approver_joined
                proposals.append(self.connection.scheduler.start(self._send(endless)))
                if len(proposals) > _MAX_OPEN_LISTINGS:
                    proposals.pop(0).cancel()
                yield first_of(joined, *proposals), endless.deadline
            return ended[0].result()
        finally:
            for proposal in proposals:
                proposal.cancel()


class Peer(Client):
    """The client of one participant."""

    def __init__(self, target: PeerTarget, timeout: float | None) -> None:
        self._peer = target
        self._handshake = lambda connection, *_: _MEWEra(connection, target)
        # No retries: if a request goes as a proposal, a retry would ask a person twice.
        super().__init__(target, timeout=timeout, retry=Retry(attempts=1))

    def list_tools(self, *, refresh: bool = False, timeout: Seconds = DEFAULT) -> ToolList:
        """Every tool. Unlike a group, this proposes a listing again after its rejection."""
        self.forget_listing_outcomes(only_failed=not refresh)
        return super().list_tools(refresh=refresh, timeout=timeout)

    def _known_tools(self, *, refresh: bool = False) -> Mapping[str, Tool]:
        # Completers, notebooks and `tools.x` come here without being asked to list.
        if self._peer.may_list():
            return super()._known_tools(refresh=refresh)
        if (tools := internals_of(self).chain.last_tools()) is not None:
            return tools
        message = (
            f'The tools of "{self.name}" may not be listed directly. list_tools() proposes it.'
        )
        raise Refused(message, server=self.name)

    def forget_listing_outcomes(self, *, only_failed: bool = False) -> None:
        for cursor, proposed in self._peer.listings.copy().items():
            if proposed.done() and (proposed.exception() or not only_failed):
                self._peer.listings.pop(cursor, None)

    def note_new_approver(self) -> None:
        joined, self._peer.approver_joined = self._peer.approver_joined, Future()
        joined.resolve(None)

    def forget_listings(self) -> None:
        """The peer or we have joined again, so its tools may have changed."""
        self.forget_listing_outcomes()
        internals_of(self).chain.mark_listings_outdated()


class PeerGroup(ClientGroup):
    """A group whose members come and go. Each operation takes them from `get_peers()` at its start.

    It needs no lock: a race only builds one `Membership` too many.
    """

    def __init__(
        self,
        get_peers: Callable[[], dict[str, Peer]],
        membership: Membership,
        parent: PeerGroup | None = None,
    ) -> None:
        self._get_peers = get_peers
        self._parent = parent
        self._set_up(membership)

    def list_tools(self, *, refresh: bool = False, timeout: Seconds = DEFAULT) -> ToolList:
        """The tools of all who are here. A rejected listing is proposed again only by `refresh`."""
        if refresh:
            for peer in self._peers().values():
                peer.forget_listing_outcomes()
        return super().list_tools(refresh=refresh, timeout=timeout)

    def with_options(
        self,
        *,
        headers: Mapping[str, Mapping[str, str]] | None = None,
        auth: Any = DEFAULT,
        user: object = DEFAULT,
        meta: Arguments = None,
        timeout: Seconds = DEFAULT,
        retry: Retry | None = None,
    ) -> ClientGroup:
        """A view, as from `ClientGroup.with_options`, that follows the space too."""
        if headers or auth not in (None, DEFAULT) or user not in (None, DEFAULT):
            raise ConfigError(_NO_USERS)
        options: Json = {"meta": meta, "timeout": timeout, "retry": retry}
        views: dict[Peer, Peer] = {}

        def get_views() -> dict[str, Peer]:
            nonlocal views
            peers = self._peers()
            views = now = {p: views.get(p) or p.with_options(**options) for p in peers.values()}
            return {id: now[peer] for id, peer in peers.items()}

        return PeerGroup(get_views, self._membership.derive(get_views()), parent=self)

    def connect(self, *, timeout: Seconds = DEFAULT) -> ClientGroup:
        """Returns this group. A peer has no connection of its own to open."""
        return self

    def close(self) -> None:
        """Stop following the space. The clients stay open, since they are the participant's."""
        self._closed = True

    def __reduce__(self) -> NoReturn:
        raise NotPicklable("The peers of a MEW participant cannot be pickled.")

    def _peers(self) -> dict[str, Peer]:
        return {} if self.closed else self._get_peers()

    def _current(self) -> Membership:
        membership, peers = self._membership, self._peers()
        if peers != membership.clients:
            for id in membership.clients.keys() - peers.keys():
                membership.forget_failure(id)  # if it joins again, it is asked at once
            self._membership = membership = membership.derive(peers)
        return membership
