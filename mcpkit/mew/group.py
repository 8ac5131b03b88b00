"""The others in a space as one ClientGroup, whose members change as they come and go."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from mcpkit.client.caller import Arguments
from mcpkit.client.group import ClientGroup
from mcpkit.client.group.membership import Membership
from mcpkit.client.group.rules import Patterns, make_rules
from mcpkit.deadline import DEFAULT, Seconds
from mcpkit.errors import ConfigError
from mcpkit.mew.peer import Peer
from mcpkit.retry import Retry
from mcpkit.transports.choose import NotPicklable
from mcpkit.types import Json, ToolList

GetPeers = Callable[[], dict[str, Peer]]


def group_of_peers(get_peers: GetPeers, allow: Patterns, deny: Patterns) -> PeerGroup:
    # The lists may name participants that have not joined yet.
    named = [id for given in (allow, deny) if isinstance(given, Mapping) for id in given]
    return PeerGroup(get_peers, Membership({}, make_rules(named, allow, deny)))


class PeerGroup(ClientGroup):
    """Each operation works on the peers that `get_peers()` gives at its start.

    It needs no lock: a race only builds one `Membership` too many.
    """

    def __init__(self, get_peers: GetPeers, membership: Membership) -> None:
        self._get_peers = get_peers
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
        auth: Any = None,
        meta: Arguments = None,
        timeout: Seconds = DEFAULT,
        retry: Retry | None = None,
    ) -> ClientGroup:
        """A view, as from `ClientGroup.with_options`, that follows the space too."""
        if headers or auth is not None:
            raise ConfigError("MEW's peers are not reached by a URL, so take no headers or auth.")
        options: Json = {"meta": meta, "timeout": timeout, "retry": retry}
        views: dict[Peer, Peer] = {}

        def get_views() -> dict[str, Peer]:
            nonlocal views
            peers = self._peers()
            views = now = {p: views.get(p) or p.with_options(**options) for p in peers.values()}
            return {id: now[peer] for id, peer in peers.items()}

        return PeerGroup(get_views, self._membership.derive(get_views()))

    def connect(self, *, timeout: Seconds = DEFAULT) -> ClientGroup:
        """Returns this group. A peer has no connection of its own to open."""
        return self

    def close(self) -> None:
        """Stop following the space. The clients stay open, since they are the participant's."""
        self._closed = True

    def __reduce__(self) -> NoReturn:
        raise NotPicklable("The peers of a MEW participant cannot be pickled.")

    def _peers(self) -> dict[str, Peer]:
        return {} if self._closed else self._get_peers()

    def _current(self) -> Membership:
        membership, peers = self._membership, self._peers()
        if peers != membership.clients:
            for id in membership.clients.keys() - peers.keys():
                membership.forget_failure(id)  # if it joins again, it is asked at once
            self._membership = membership = membership.derive(peers)
        return membership
