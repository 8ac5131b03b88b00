"""A member of a space that sends and receives envelopes, and knows nothing of MCP."""

from __future__ import annotations

import functools
import logging
import threading
from collections.abc import Callable, Mapping
from typing import Any, Literal, NoReturn, TypedDict, TypeVar

from mcpkit.concurrency.futures import Future, run, wait
from mcpkit.concurrency.workers import Scheduler, run_logged
from mcpkit.deadline import DEFAULT, Deadline, Seconds
from mcpkit.errors import (
    ClientClosed,
    ConfigError,
    InvalidArguments,
    MCPError,
    Timeout,
    copy_of,
)
from mcpkit.lifecycle import close_at_exit, reset_after_fork
from mcpkit.mew.envelope import (
    Envelope,
    Names,
    check_name,
    check_names,
    compose,
    envelope_problem,
    is_from_gateway,
    is_join,
)
from mcpkit.mew.errors import refusal_from
from mcpkit.mew.handlers import F, Handlers
from mcpkit.mew.link import GatewayLink
from mcpkit.mew.roster import ParticipantInfo, Roster
from mcpkit.protocol.codec import to_json
from mcpkit.transports.choose import NotPicklable, refuse_unknown
from mcpkit.transports.keywords import ConnectionKeywords, Unpack
from mcpkit.wire.http import HTTP_OPTIONS
from mcpkit.wire.websocket import WebSocket

log = logging.getLogger("mcpkit.mew")

C = TypeVar("C", bound="MEWClient")


class _JoinKeywords(TypedDict):
    gateway: str
    space: str
    token: str


class MEWKeywords(_JoinKeywords, ConnectionKeywords, total=False):
    """The arguments of `MEWClient`."""

    participant_id: str | None
    timeout: float | None
    reconnect: bool
    keepalive: float | None


class MEWClient:
    """A connection to a MEW space. Threads may share it, and `with` connects and disconnects.

    A subclass may write a handler as a method, such as ``on_message(self, envelope)``, and the name
    still registers other handlers.

    Args:
        gateway: The gateway's ws:// or wss:// URL.
        space: The id of the space.
        token: What decides our capabilities.
        participant_id: What others call us; by default, the gateway chooses.
        timeout: Seconds for connecting, and for a request. None waits for ever.
        reconnect: Join again after a lost connection, until `disconnect()`. The waits grow from 0.2
            to 5 seconds.
        keepalive: Seconds of silence before a ping; three unanswered ones end the connection.
        **connection_options: ``max_size``, ``headers``, ``verify``, ``cert`` and ``proxies``.

    Raises:
        ConfigError: An option is wrong.
    """

    _state: Literal["closed", "open", "leaving"]

    def __init__(
        self,
        *,
        gateway: str,
        space: str,
        token: str,
        participant_id: str | None = None,
        timeout: float | None = 30.0,
        reconnect: bool = True,
        keepalive: float | None = 20.0,
        **connection_options: Unpack[ConnectionKeywords],
    ) -> None:
        self._join = {"type": "join", "space": space, "token": token}
        if participant_id is not None:
            self._join["participantId"] = participant_id
        for name, value in {"gateway": gateway, **self._join}.items():
            if not (isinstance(value, str) and value):
                raise ConfigError(f"The {name} must be a string, and not an empty one.")
        refuse_unknown({**connection_options}, (*HTTP_OPTIONS, "max_size"), "MEW")
        self._new_socket = functools.partial(
            WebSocket, gateway.strip(), keepalive=keepalive, **connection_options
        )
        self._timeout = Deadline(timeout).seconds
        self._reconnect = reconnect
        self._handlers = Handlers()
        for event in ("message", "presence", "disconnect"):
            self._handlers.add_method(self, MEWClient, event)
        self._reset()
        reset_after_fork(self._after_fork)

    # Joining and leaving.

    def connect(self: C, *, timeout: Seconds = DEFAULT) -> C:
        """Join the space, and return once welcomed. While reconnecting, wait for that.

        Raises:
            Refused: The gateway refused the join.
            MCPError: It could not be reached, or did not answer within `timeout`.
        """
        deadline = self._deadline(timeout)
        with self._lock:
            if self._state == "leaving":
                raise ClientClosed("Cannot connect while disconnecting.", server=self._link.name)
            is_new = self._state == "closed"
            if is_new:
                self._set_up()
                self._state = "open"
                self._link.start(deadline)
            link = self._link
        close_at_exit(self)
        try:
            link.await_welcome(deadline)
            if is_new:
                self.on_ready()
        except BaseException:
            if is_new:
                self.disconnect()
            raise
        return self

    def disconnect(self) -> None:
        """Leave, and fail what is pending. Safe from any thread, and twice; `connect` undoes it."""
        self._leave(None)

    def close(self) -> None:
        """The same as `disconnect`."""
        self.disconnect()

    def wait(self, *, timeout: float | None = None) -> None:
        """Block until we have left the space for good.

        Raises:
            Timeout: We have not left within `timeout` seconds.
            MCPError: What ended the connection, if nobody asked us to leave.
        """
        left = self._left
        if not run(wait(left, Deadline(timeout))):
            raise Timeout(f"Still in the space after {timeout:g} s.", server=self._link.name)
        if error := left.result():
            raise copy_of(error)

    def on_ready(self) -> None:
        """For subclasses: we have joined, or joined again. `connect` returns after this."""

    def on_shutdown(self) -> None:
        """For subclasses: we are about to leave, and can still send unless the gateway is gone."""

    # The space.

    @property
    def connected(self) -> bool:
        """Whether we are in the space right now."""
        return self._link.roster is not None

    @property
    def participant_info(self) -> ParticipantInfo:
        """Our id and capabilities, grants included. Outside the space we have none."""
        if roster := self._link.roster:
            return ParticipantInfo(roster.id, list(roster.capabilities.patterns))
        return ParticipantInfo(self._join.get("participantId", ""), [])

    @property
    def participants(self) -> dict[str, ParticipantInfo]:
        """The others in the space, by id, with their capabilities as last announced."""
        roster = self._link.roster
        return dict(roster.others) if roster else {}

    def can_send(self, kind: str, payload: Any = None) -> bool:
        """Whether the gateway would let an envelope of this `kind` and `payload` pass.

        Raises:
            InvalidArguments: `kind` is empty, or is not a string.
        """
        return self._link.can_send(check_name(kind, "A kind"), payload)

    def send(
        self,
        kind: str | Mapping[str, Any],
        payload: Any = None,
        *,
        to: Names = None,
        correlation_id: Names = None,
    ) -> Envelope:
        """Send an envelope, given as its kind and payload or as a dict, and return it whole.

        It does not wait. If the gateway refuses it, a `system/error` reaches `on_message`.

        Args:
            to: The ids of the participants that it is meant for; by default, all.
            correlation_id: The ids of the envelopes that it answers.

        Raises:
            InvalidArguments: This is not a valid envelope.
            ConnectionLost: We are not connected.
        """
        given = dict(kind) if isinstance(kind, Mapping) else {"kind": kind}
        to = check_names(given.pop("to", to))
        cause = check_names(given.pop("correlation_id", correlation_id), "A correlation_id")
        fields = Envelope(to_json(compose("", payload, to, cause) | given, "envelope"))
        # Checked here, since a gateway's error for these does not name the envelope.
        if problem := envelope_problem(fields):
            raise InvalidArguments(f"Cannot send this envelope: {problem}.")
        if is_join(fields) or not fields.kind:
            raise InvalidArguments("Cannot send this envelope: it needs a kind.")
        return self._link.send(fields)

    def send_stream_data(self, stream_id: str, data: bytes | str) -> None:
        """Write `data` to a stream that a `stream/request` has opened.

        Raises:
            InvalidArguments: `stream_id` cannot be the id of a stream.
            ConnectionLost: We are not connected.
        """
        if "#" in check_name(stream_id, "A stream's id"):
            raise InvalidArguments(f"{stream_id!r} is not the id of a stream.")
        content = data.encode() if isinstance(data, str) else data
        self._link.send_frame(b"#%s#%s" % (stream_id.encode(), content))

    # Handlers run one at a time, in order of arrival, and never on the reader thread.
    # A subclass may instead write the handler as a method, such as `on_message(self, envelope)`.

    def on_message(self, handler: F) -> F:
        """Call `handler(envelope)` for all that arrives, our own too. Serves as a decorator.

        Stream frames have the kind "stream/data", and ``stream_id`` and ``data`` (bytes) in their
        payload. An envelope nested over 210 deep, or over ``max_size``, arrives without its payload
        or not at all.

        Raises:
            ConfigError: `handler` is not a plain function.
        """
        return self._handlers.add("message", handler)

    def on_presence(self, handler: F) -> F:
        """Call `handler(event, participant)` when another joins or leaves: "join" or "leave".

        Raises:
            ConfigError: `handler` is not a plain function.
        """
        return self._handlers.add("presence", handler)

    def on_disconnect(self, handler: F) -> F:
        """Call `handler(error)` whenever the connection is lost.

        Raises:
            ConfigError: `handler` is not a plain function.
        """
        return self._handlers.add("disconnect", handler)

    def remove_handler(self, handler: Callable[..., object]) -> None:
        """Stop calling a handler, whatever it was added for."""
        self._handlers.remove(handler)

    def __enter__(self: C) -> C:
        return self.connect()

    def __exit__(self, *_: object) -> None:
        self.disconnect()

    def __repr__(self) -> str:
        who, state = self.participant_info.id, "in" if self.connected else "not in"
        return f"<{type(self).__name__} {who!r}, {state} {self._join['space']!r}>"

    def __reduce__(self) -> NoReturn:
        message = "A member of a MEW space cannot be pickled: two with one id displace each other."
        raise NotPicklable(message, server=self._link.name)

    # For subclasses.

    def _deadline(self, timeout: Seconds) -> Deadline:
        return Deadline(self._timeout if timeout is DEFAULT else timeout)

    def _reset(self) -> None:
        self._lock = threading.Lock()  # guards the state, and the replacing of the link
        self._state = "closed"
        self._set_up()
        self._left.resolve(None)

    def _set_up(self) -> None:
        """Make what lasts from `connect` to `disconnect`."""
        callbacks = self._rejoined, self._received, self._lost
        self._link = GatewayLink(self._new_socket, self._join, self._reconnect, *callbacks)
        self._scheduler = Scheduler(self._join.get("participantId", self._link.name))
        self._left: Future[MCPError | None] = Future()

    def _tear_down(self, why: MCPError) -> None:
        """End what `_set_up` made, while envelopes can still be sent."""

    def _leave(self, cause: MCPError | None) -> None:
        with self._lock:
            if self._state != "open":
                return
            self._state = "leaving"
            link, scheduler, left = self._link, self._scheduler, self._left
        why = ClientClosed(f'We have disconnected from "{link.name}".', server=link.name)
        try:
            if link.has_joined:
                run_logged(self.on_shutdown)
        finally:
            self._tear_down(why)
            link.close(why)
            with self._lock:
                self._state = "closed"
            scheduler.close()
            left.resolve(cause)

    def _after_fork(self) -> None:
        # The child does not join: the gateway would disconnect the parent, which has the same id.
        _inherited.append(vars(self).copy())
        self._reset()

    # What the link reports.

    def _rejoined(self) -> None:
        self._scheduler.handlers.post(self.on_ready)

    def _received(self, envelope: Envelope, roster: Roster) -> None:
        kind = envelope.kind
        if kind == "capability/grant" and roster.capabilities.assign_grant(envelope.id):
            self._link.send_if_possible("capability/grant-ack", {"status": "accepted"}, envelope.id)
        elif kind == "capability/revoke" and envelope.payload.get("recipient") == roster.id:
            roster.capabilities.revoke(envelope.payload)
        elif kind.startswith("system/") and is_from_gateway(envelope):
            if kind == "system/welcome":
                roster.note_welcome(envelope)
            elif kind == "system/presence" and (change := roster.note_presence(envelope)):
                self._presence_changed(*change)
            elif kind == "system/error":
                log.info("%s", refusal_from(envelope, "an envelope", self._link.name))
        self._interpret(envelope, roster)
        self._handlers.call(self._scheduler.notifications, "message", envelope)

    def _interpret(self, envelope: Envelope, roster: Roster) -> None:
        """Runs on the reader thread, before any handler sees the envelope."""

    def _presence_changed(self, event: str, who: ParticipantInfo) -> None:
        self._handlers.call(self._scheduler.notifications, "presence", event, who)

    def _lost(self, error: MCPError, final: bool) -> None:
        self._handlers.call(self._scheduler.notifications, "disconnect", copy_of(error))
        if final:
            self._leave(error)


# A forked child never frees its parent's state: finalizers could wait for locks held at the fork.
_inherited: list[object] = []
