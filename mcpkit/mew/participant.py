"""A member of a space that makes MCP requests, answers them, and decides proposals."""

from __future__ import annotations

import concurrent.futures
import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, overload

from mcpkit.client.client import Client
from mcpkit.client.group import ClientGroup
from mcpkit.client.group.membership import Membership
from mcpkit.client.group.rules import Patterns, make_rules
from mcpkit.concurrency.futures import run
from mcpkit.deadline import DEFAULT, Seconds
from mcpkit.errors import ConfigError, InvalidArguments, MCPError
from mcpkit.mew.capabilities import capability_problem, is_capability, permits
from mcpkit.mew.client import MEWClient, MEWKeywords
from mcpkit.mew.control import ParticipantControl
from mcpkit.mew.envelope import Envelope, Names, check_name, check_names, compose
from mcpkit.mew.handlers import F
from mcpkit.mew.peer import Peer, PeerGroup, PeerTarget
from mcpkit.mew.pending import PendingEnvelopes
from mcpkit.mew.proposals import ProposalTracker
from mcpkit.mew.requester import Requester
from mcpkit.mew.responder import Responder, as_tool
from mcpkit.mew.roster import ParticipantInfo, Roster
from mcpkit.protocol.codec import to_json
from mcpkit.server.server import Server, ToolKeywords
from mcpkit.transports.keywords import Unpack
from mcpkit.types import Json

Params = Mapping[str, Any] | None

_LISTING = {"method": "tools/list"}


class MEWParticipant(MEWClient):
    """A `MEWClient` that speaks MCP. It takes the same arguments, and one more.

    It answers requests on up to 64 threads, and handles up to 16 proposals at once.

    It obeys ``participant/pause``, ``resume`` and ``shutdown``, and answers these and
    ``request-status`` if it may send ``participant/status``. Messages about a model's context
    (``participant/forget``, ``compact``, ``clear``, ``restart``) reach `on_message` and are not
    answered.

    Args:
        server: What answers others' requests: a `Server`, or the `Client` of any MCP server to
            bridge. By default, a new Server that `tool` and `register_tool` add to.

    Raises:
        ConfigError: An option is wrong.
    """

    def __init__(
        self, *, server: Server | Client | None = None, **options: Unpack[MEWKeywords]
    ) -> None:
        if not isinstance(server, (Server, Client, type(None))):
            raise ConfigError("server= takes an mcpkit.Server, or what mcpkit.connect() returns.")
        self.server = server or Server(options.get("participant_id") or "participant")
        super().__init__(**options)
        self._handlers.add_method(self, MEWParticipant, "proposal")

    # What we offer.

    @overload
    def tool(self, function: F, /, **options: Unpack[ToolKeywords]) -> F: ...
    @overload
    def tool(self, name: str = ..., /, **options: Unpack[ToolKeywords]) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, **options: Unpack[ToolKeywords]) -> Any:
        """Decorate a function to offer it as a tool, with the options of `mcpkit.Server.add_tool`.

        Raises:
            ConfigError: The function cannot be served, or this participant bridges a client.
        """
        return self._own_server().tool(function, **options)

    def register_tool(
        self,
        *,
        name: str,
        execute: Callable[..., Any],
        description: str | None = None,
        input_schema: Json | None = None,
    ) -> None:
        """Offer a tool. The other arguments are those of `mcpkit.Server.add_tool`.

        Args:
            execute: The function. It gets the arguments as one dict if it has a single parameter
                that is not one of the tool's arguments or, with no schema, is not annotated as
                anything but a dict. Otherwise it gets them as keywords.

        Raises:
            ConfigError: The function cannot be served, or this participant bridges a client.
        """
        function, schema = as_tool(execute, input_schema)
        self._own_server().add_tool(
            function, name=name, description=description, input_schema=schema
        )

    def register_resource(
        self,
        *,
        uri: str,
        read: Callable[..., Any],
        name: str | None = None,
        description: str | None = None,
        mime_type: str | None = None,
    ) -> None:
        """Offer a resource. `read()` returns text, bytes or JSON data.

        The other arguments are those of `mcpkit.Server.resource`.

        Raises:
            ConfigError: The function cannot be served, or this participant bridges a client.
        """
        details: Json = {"name": name or uri, "description": description, "mime_type": mime_type}
        self._own_server().resource(uri, **details)(read)

    # What we ask.

    def request(
        self, target: str, method: str, params: Params = None, *, timeout: Seconds = DEFAULT
    ) -> Json:
        """Ask a participant, directly if we may and else by proposal, and return the MCP result.

        Only the addressed participant's response counts. A tool's bare value becomes text content,
        and an object becomes ``structuredContent`` too. A paused participant never answers, nor
        does a TypeScript one for ``ping``, ``initialize`` or ``prompts/list``.

        A proposal is withdrawn up to 1 s (a fifth of the time-out) early, so that the embedded
        gateway can confirm it. If the approver changed the request, the result has
        ``["_meta"]["mew/changed"]``, with ``by``, ``method`` and ``params``, and an error's message
        says so.

        An oversized message fails only its own request. The embedded gateway states its limit, and
        for others 100 MiB is assumed. A result that is too large to send is a `RemoteError` with
        `outcome_unknown`. A request over the participant's `max_size` is refused and does not run.

        Args:
            target: The participant's id.
            method, params: The MCP request, such as "tools/call".
            timeout: Seconds, including the wait for a person's decision.

        Raises:
            Refused: We may neither ask nor propose.
            NotInSpace: The participant is not there.
            ProposalRejected: Someone said no.
            Timeout: No answer came. It is a `ProposalExpired` if nobody decided.
            RemoteError: The participant answered with an error. A code that is text, such as
                "ENOENT", is in ``.data["code"]``.
            MessageTooLarge: The request is over the gateway's limit, or the answer over `max_size`.
            ConnectionLost: The gateway went away, the participant left, or we are not connected.
        """
        deadline = self._deadline(timeout)
        return run(self._requester.request(target, method, params, deadline))

    def submit(
        self, target: str, method: str, params: Params = None, *, timeout: Seconds = DEFAULT
    ) -> concurrent.futures.Future[Json]:
        """Like `request`, but return at once. Cancelling the Future withdraws a proposal.

        Raises:
            MCPError: From the Future, as for `request`.
        """
        deadline = self._deadline(timeout)
        return self._scheduler.start(self._requester.request(target, method, params, deadline))

    def peer(self, participant_id: str) -> Client:
        """A participant as an ordinary `Client`, which lasts until we disconnect.

        All who ask for that id share it. It does not retry unless a call says so.

        If we may not send ``tools/list`` directly, calls go unvalidated and ``tools`` lists
        nothing. ``list_tools()`` is then a proposal, made once each time that we or the peer join,
        and its result is kept until ``refresh=True``. It stays open after a time-out, so a late
        approval counts, and an approver who joins meanwhile is asked too. A rejected refresh loses
        no tools. After a rejection, a group asks again only with ``refresh=True``.

        Raises:
            InvalidArguments: The id is empty, or is not a string.
            ConnectionLost: We are not connected.
        """
        check_name(participant_id)
        self._link.require_roster()
        self._kept_peers.add(participant_id)
        return self._peer(participant_id)

    def peers(
        self, ids: Names = None, *, allow: Patterns = None, deny: Patterns = None
    ) -> ClientGroup:
        """The others in the space, as a group that follows their comings and goings, and ours.

        When our connection is lost, it keeps its members. A listing waits for us to rejoin, and
        then up to 10 s for each of them. One that is not back fails as any server of a group does.

        Args:
            ids: Only these participants, whenever they are here.
            allow, deny: Which of their tools to offer, as for `ClientGroup`.

        Raises:
            InvalidArguments: An id is empty, or is not a string.
            ConfigError: `allow` or `deny` is wrong.
        """
        wanted = None if ids is None else check_names(ids)

        def present() -> dict[str, Peer]:
            here = sorted(self._link.expected_members())
            return {id: self._peer(id) for id in here if id and (wanted is None or id in wanted)}

        # The lists may name participants that have not joined yet.
        named = [id for given in (allow, deny) if isinstance(given, Mapping) for id in given]
        return PeerGroup(present, Membership({}, make_rules(named, allow, deny)))

    def chat(
        self,
        text: str,
        to: Names = None,
        *,
        format: str | None = None,
        reply_to: Envelope | str | None = None,
    ) -> Envelope:
        """Say something, to everyone unless `to` says otherwise.

        Args:
            format: "markdown", if it is that.
            reply_to: The envelope that this answers, or its id. Others see it as `correlation_id`.

        Raises:
            Refused: We may not chat, or are paused.
        """
        cause = reply_to.get("id") if isinstance(reply_to, Mapping) else reply_to
        payload = {"text": text, "format": format} if format else {"text": text}
        self._requester.check("chat", payload)
        return self.send("chat", payload, to=to, correlation_id=cause)

    # What we decide.

    def on_proposal(self, handler: F) -> F:
        """Call `handler(proposal)` for each proposal of another. Several may run at once.

        Raises:
            ConfigError: `handler` is not a plain function.
        """
        return self._handlers.add("proposal", handler)

    def fulfill(
        self, proposal: Envelope, *, arguments: Params = None, timeout: Seconds = DEFAULT
    ) -> Json:
        """Make the request that was proposed, and return the result, which the proposer gets too.

        `arguments` replace those of a proposed tool call, and the proposer is told so.

        Raises:
            ProposalClosed: `proposal` has been withdrawn, rejected or fulfilled.
            MCPError: The request failed, as for `request`.
        """
        deadline = self._deadline(timeout)
        return run(self._requester.fulfill(_proposal(proposal), arguments, deadline))

    def reject(self, proposal: Envelope, reason: str = "declined") -> None:
        """Say no to a proposal. The proposer is told the `reason`.

        Raises:
            ProposalClosed: It has been withdrawn, rejected or fulfilled.
            Refused: We may not reject proposals.
        """
        proposal, payload = _proposal(proposal), {"reason": str(reason)}
        self._requester.check("mcp/reject", payload)
        self._proposals.claim(proposal)
        self._send_confirmed("mcp/reject", payload, proposal.sender, proposal.id)

    def grant(self, recipient: str, capabilities: Sequence[Mapping[str, Any]]) -> str:
        """Give capabilities until the recipient leaves. Returns the grant's id, once it holds.

        Raises:
            InvalidArguments: A capability is malformed, or would allow more than it seems to.
            Refused: The gateway refused the grant.
        """
        given = _capabilities(capabilities)
        for number, capability in enumerate(given, 1):
            if problem := capability_problem(capability):
                raise InvalidArguments(f"Capability {number} of the grant {problem}.")
        payload = {"recipient": recipient, "capabilities": given}
        return self._send_confirmed("capability/grant", payload, recipient)

    def revoke(self, recipient: str, grant: str | Sequence[Mapping[str, Any]]) -> None:
        """Take back from `recipient` a grant, given by its id or by the same capabilities.

        They must be written exactly as they were granted. Revoking what was never granted does
        nothing.

        Raises:
            Refused: The gateway refused.
        """
        payload: Json = {"recipient": recipient}
        if isinstance(grant, str):
            payload["grant_id"] = grant
        else:
            payload["capabilities"] = _capabilities(grant)
        self._send_confirmed("capability/revoke", payload, recipient)

    @property
    def paused(self) -> bool:
        """Whether another has paused us. We then neither take requests nor make them, nor chat."""
        return self._control.pause is not None

    def _send_confirmed(self, kind: str, payload: Json, to: str, cause: str | None = None) -> str:
        fields, deadline = compose(kind, payload, check_name(to), cause), self._deadline(DEFAULT)
        return run(self._requester.send_confirmed(fields, deadline))

    def _peer(self, participant_id: str) -> Peer:
        with self._lock:
            peer = self._peers.get(participant_id)
            has_left = self._state != "open"
            if peer is None or (peer.closed and not has_left):
                may_list = functools.partial(self.can_send, "mcp/request", _LISTING)
                target = PeerTarget(participant_id, self._link.protocol, self._requester, may_list)
                peer = self._peers[participant_id] = Peer(target, self._timeout)
                self._all_peers[id(peer)] = peer
                if has_left:  # nothing else would close it
                    peer.close()
        return peer

    def _own_server(self) -> Server:
        if not isinstance(self.server, Server):
            raise ConfigError("A participant that bridges another server has no tools of its own.")
        return self.server

    # Receiving, on the reader thread.

    def _interpret(self, envelope: Envelope, roster: Roster) -> None:
        kind = envelope.kind
        too_late = self._proposals.note(envelope)
        self._pending.note(envelope)
        if kind == "mcp/request" and envelope.is_for(roster.id) and not self.paused:
            self._responder.accept(envelope, self._proposals.proposer(envelope), too_late)
        elif kind == "mcp/proposal" and envelope.sender != roster.id:
            self._handlers.call(self._proposal_workers, "proposal", envelope)
        elif kind.startswith("participant/") and envelope.sender != roster.id:
            self._control.handle(envelope, roster.id)

    def _presence_changed(self, event: str, who: ParticipantInfo) -> None:
        if event == "leave":
            self._proposals.note_departure(who.id)
            self._pending.note_departure(who.id)
            if who.id not in self._kept_peers:  # or ids that come and go would pile up
                self._peers.pop(who.id, None)
        elif peer := self._peers.get(who.id):
            peer.forget_listings()
        if event == "join" and permits(who.capabilities, "mcp/request", _LISTING):
            for peer in self._peers.copy().values():
                peer.note_new_approver()
        super()._presence_changed(event, who)

    def _lost(self, error: MCPError, final: bool) -> None:
        self._pending.fail_all(error)
        self._proposals.note_disconnection()
        for peer in self._peers.copy().values():
            peer.forget_listings()
        super()._lost(error, final)

    # From `connect` to `disconnect`.

    def _set_up(self) -> None:
        super()._set_up()
        self._pending = PendingEnvelopes(self._link, self._scheduler.timer)
        self._proposals = ProposalTracker()
        self._peers: dict[str, Peer] = {}  # additions are guarded by the client's lock
        self._kept_peers: set[str] = set()  # those that `peer` has given out
        # With those that were dropped when they left, for as long as a user holds them.
        self._all_peers: weakref.WeakValueDictionary[int, Peer] = weakref.WeakValueDictionary()
        # A lane of their own, since proposal handlers may wait for a person.
        self._proposal_workers = self._scheduler.lane("proposals", 16)
        shut_down = functools.partial(self._scheduler.callbacks.post, self.disconnect)
        self._control = ParticipantControl(self._link, self._scheduler.timer, shut_down)
        self._requester = Requester(
            self._link, self._scheduler, self._pending, self._proposals, self._control
        )
        self._responder = Responder(self._link, self._scheduler.handlers, self.server)

    def _tear_down(self, why: MCPError) -> None:
        self._pending.close(why)
        self._responder.close()
        self._control.close()
        for reference in self._all_peers.valuerefs():
            if (peer := reference()) is not None:
                peer.close()


def _proposal(given: object) -> Envelope:
    if not isinstance(given, Mapping):
        raise InvalidArguments("A proposal is the whole envelope, as `on_proposal` is given it.")
    return given if isinstance(given, Envelope) else Envelope(given)


def _capabilities(given: object) -> list[Json]:
    listed = to_json(given, "capabilities")
    if not (isinstance(listed, list) and listed and all(map(is_capability, listed))):
        raise InvalidArguments('Capabilities are a list, such as [{"kind": "mcp/request"}].')
    return listed
