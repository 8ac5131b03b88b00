"""The routing of one space: admit, check each envelope, and pass it to everyone."""

from __future__ import annotations

import itertools
import logging
import threading
from collections.abc import Container
from typing import Any

from mcpkit.errors import InvalidArguments, ProtocolError
from mcpkit.mew.capabilities import covers, is_capability, permits
from mcpkit.mew.envelope import (
    GATEWAY,
    STREAM_GATEWAY,
    Envelope,
    compose,
    envelope_problem,
    is_join,
    new_id,
    now,
    split_stream_frame,
    stamp,
)
from mcpkit.mew.gateway.config import SpaceConfig
from mcpkit.mew.gateway.member import MemberSocket
from mcpkit.mew.proposals import ProposalTracker
from mcpkit.protocol.codec import decode, encode, to_json
from mcpkit.text import excerpt
from mcpkit.types import Json

log = logging.getLogger("mcpkit.mew")

_MAX_ID_LENGTH = 200
_MAX_CAPABILITIES = 1000
_MAX_KEPT_SIZE = 16 * 1024
# The reference gateway acts on these. We do not, and relaying them would suggest that we had.
_UNSUPPORTED = (
    "space/invite",
    "stream/grant-write",
    "stream/revoke-write",
    "stream/transfer-ownership",
)
_MAX_STREAMS_PER_OWNER = 100


class _InvalidFrame(Exception):
    """Raised and caught in this module, where it becomes a `system/error` for the sender."""

    def __init__(self, error: str, message: str, *, sender: str = GATEWAY, **details: Any) -> None:
        super().__init__(message)
        self.sender = sender
        self.payload = {"error": error, "message": message, **details}


class Space:
    """Each connection's thread calls `receive` with its frames, and `leave` at its end."""

    def __init__(self, config: SpaceConfig, max_size: int) -> None:
        # Not in the protocol: the welcome tells participants what they can rely on here.
        self._guarantees = {"max_size": max_size, "enforces_withdrawal": True}
        self._config = config
        # Guards everything below, and gives all participants one order of events. Nothing that
        # runs under it waits.
        self._lock = threading.Lock()
        self._members: dict[str, MemberSocket] = {}
        self._streams = _StreamTable()
        self._proposals = ProposalTracker()

    def receive(self, member: MemberSocket, frame: bytes) -> None:
        envelope = Envelope()
        try:
            stream = split_stream_frame(frame) if member.id else None
            if not stream:
                envelope = _parse(frame)
            with self._lock:
                if member.closing:
                    return
                if stream:
                    self._relay_data(member, stream[0], frame)
                elif member.id:
                    self._relay(member, envelope)
                else:
                    self._admit(member, envelope)
        except _InvalidFrame as refusal:
            log.info('Refused "%s": %s', excerpt(member.id), excerpt(str(refusal)))
            error = compose("system/error", refusal.payload, member.id, envelope.id)
            member.send(encode(stamp(error, refusal.sender)))
            if not member.id:
                member.close_after_queue()

    def leave(self, member: MemberSocket) -> None:
        with self._lock:
            self._remove(member)

    def _admit(self, member: MemberSocket, join: Envelope) -> None:
        if not is_join(join):
            raise _InvalidFrame("invalid_request", "Join first.")
        token, space, name = (
            join.get(field) or join.payload.get(field)
            for field in ("token", "space", "participantId")
        )
        if (account := self._config.account_for(token)) is None:
            raise _InvalidFrame("unauthorized", "The token is wrong or missing.")
        if space not in (None, self._config.space_id):
            raise _InvalidFrame("unknown_space", f'The space here is "{self._config.space_id}".')
        name = name or account.name
        if not (isinstance(name, str) and name.isprintable() and len(name) <= _MAX_ID_LENGTH):
            raise _InvalidFrame("invalid_request", "participantId must be a short line of text.")
        holder = self._members.get(name)
        reserved = name in self._config.names and name != account.name
        if reserved or name in (GATEWAY, STREAM_GATEWAY) or (holder and holder.account != account):
            raise _InvalidFrame("unauthorized", f'The token is not that of "{name}".')
        if holder:
            self._remove(holder)
            message = f'Another connection has joined as "{name}".'
            self._tell(holder, "system/error", {"error": "replaced", "message": message})
            holder.close_after_queue()
        member.id, member.account = name, account
        member.capabilities.add(None, account.capabilities)
        self._welcome(member, active_streams=self._streams.active(), gateway=self._guarantees)
        self._announce("join", _describe(member))
        self._members[name] = member

    def _remove(self, member: MemberSocket) -> None:
        if self._members.get(member.id) is member:
            del self._members[member.id]
            self._streams.close_all_of(member.id)
            self._proposals.note_departure(member.id)
            self._announce("leave", {"id": member.id})

    def _relay(self, member: MemberSocket, sent: Envelope) -> None:
        envelope = stamp({**sent, "id": sent.id or new_id()}, member.id)
        if isinstance(envelope.get("correlation_id"), str):
            envelope["correlation_id"] = [envelope["correlation_id"]]
        _check(member, envelope)
        try:
            frame = encode(envelope)
        except (ValueError, RecursionError):
            raise _malformed("PROCESSING_ERROR", "Message is not plain JSON") from None
        if too_late := self._proposals.note(envelope):
            raise _InvalidFrame("proposal_closed", too_late)
        if envelope.kind == "capability/grant":
            self._grant(member, envelope)
        elif envelope.kind == "capability/revoke":
            if recipient := self._members.get(str(envelope.payload.get("recipient"))):
                recipient.capabilities.revoke(envelope.payload)
        elif envelope.kind == "stream/request":
            opened = self._streams.open(member.id, envelope.payload, self._members)
            answer = compose("stream/open", opened, member.id, envelope.id)
            self._broadcast(encode(stamp(answer, STREAM_GATEWAY)))
        elif envelope.kind == "stream/close":
            self._streams.close(str(envelope.payload.get("stream_id")))
        self._broadcast(frame)

    def _grant(self, granter: MemberSocket, grant: Envelope) -> None:
        name, given = str(grant.payload.get("recipient")), grant.payload.get("capabilities")
        if (recipient := self._members.get(name)) is None:
            raise _InvalidFrame("participant_not_found", f'"{excerpt(name)}" is not in the space.')
        if not (isinstance(given, list) and given and all(map(is_capability, given))):
            raise _InvalidFrame("invalid_request", "A grant needs capabilities, each with a kind.")
        if len(recipient.capabilities.patterns) + len(given) > _MAX_CAPABILITIES:
            raise _InvalidFrame("invalid_request", f"Nobody may hold over {_MAX_CAPABILITIES:,}.")
        for capability in given:
            if not any(covers(own, capability) for own in granter.capabilities.patterns):
                message = f"You cannot grant what you do not hold: {excerpt(str(capability))}"
                raise _InvalidFrame("capability_violation", message, attempted_kind=grant.kind)
        recipient.capabilities.add(grant.id, given)
        self._welcome(recipient)

    def _relay_data(self, member: MemberSocket, stream_id: str, frame: bytes) -> None:
        for name in self._streams.readers(stream_id, member.id) or self._members:
            if reader := self._members.get(name):
                reader.send(frame, text=False)

    def _welcome(self, member: MemberSocket, **more: Any) -> None:
        others = [_describe(other) for other in self._members.values() if other is not member]
        payload = {"you": _describe(member), "participants": others, **more}
        self._tell(member, "system/welcome", payload)

    def _announce(self, event: str, participant: Json) -> None:
        log.info("%s: %s", event, participant["id"])
        presence = compose("system/presence", {"event": event, "participant": participant})
        self._broadcast(encode(stamp(presence, GATEWAY)))

    def _tell(self, member: MemberSocket, kind: str, payload: Json) -> None:
        member.send(encode(stamp(compose(kind, payload, member.id), GATEWAY)))

    def _broadcast(self, frame: bytes) -> None:
        for member in self._members.values():
            member.send(frame)


def _malformed(code: str, problem: str) -> _InvalidFrame:
    """For these the reference gateway puts its prose in `error`, and the name in `code`."""
    return _InvalidFrame(problem, problem, code=code)


def _parse(frame: bytes) -> Envelope:
    try:
        message = decode(frame, "")
    except ProtocolError:
        raise _malformed("PROCESSING_ERROR", "Message is not valid JSON") from None
    if not isinstance(message, dict):
        raise _malformed("VALIDATION_ERROR", "Message must be an object")
    return Envelope(message)


def _check(member: MemberSocket, envelope: Envelope) -> None:
    kind, held = envelope.kind, member.capabilities.patterns
    if problem := envelope_problem(envelope):
        raise _malformed("VALIDATION_ERROR", problem)
    if envelope["from"] != member.id:
        raise _InvalidFrame("invalid_request", f'"from" must be "{member.id}".')
    if not kind or is_join(envelope):
        raise _InvalidFrame("invalid_request", "After joining, every message needs a kind.")
    if kind.startswith("system/") and kind != "system/heartbeat":
        raise _InvalidFrame("invalid_request", f"{excerpt(kind)} is reserved for the gateway.")
    if not permits(held, kind, envelope.get("payload")):
        message = f"You have no capability for this {excerpt(kind)}."
        raise _InvalidFrame(
            "capability_violation", message, attempted_kind=kind, your_capabilities=held
        )
    if kind in _UNSUPPORTED:
        raise _InvalidFrame("invalid_request", f"This gateway does not support {kind}.")
    if kind.startswith(("capability/", "stream/request")) and not _is_small(envelope.payload):
        raise _InvalidFrame("invalid_request", "The payload is too large, or nested too deeply.")


def _is_small(payload: Json) -> bool:
    """Whether it is small enough to be stored, and repeated in every welcome."""
    try:
        return len(encode(to_json(payload, "payload"))) <= _MAX_KEPT_SIZE
    except InvalidArguments:
        return False


def _describe(member: MemberSocket) -> Json:
    return {"id": member.id, "capabilities": member.capabilities.patterns}


class _StreamTable:
    """The open streams. Each has one writer, its owner. The space's lock guards them."""

    def __init__(self) -> None:
        self._open: dict[str, Json] = {}
        self._numbers = itertools.count(1)

    def active(self) -> list[Json]:
        return list(self._open.values())

    def open(self, owner: str, request: Json, present: Container[str]) -> Json:
        """Open a stream, and return the payload of its `stream/open`."""
        target = request.get("target") or []
        if not isinstance(target, list):
            raise _InvalidFrame("invalid_request", "target must be a list of participants.")
        if absent := [name for name in target if not (isinstance(name, str) and name in present)]:
            message = "One or more target participants do not exist in space"
            raise _InvalidFrame("target_not_found", message, targets=absent)
        owned = sum(stream["owner"] == owner for stream in self._open.values())
        if owned >= _MAX_STREAMS_PER_OWNER:
            raise _InvalidFrame("invalid_request", f"You have {owned} streams open already.")
        stream_id = f"stream-{next(self._numbers)}"
        facts = {"stream_id": stream_id, "owner": owner, "authorized_writers": [owner]}
        self._open[stream_id] = {**request, **facts, "created": now()}
        return {**facts, "encoding": "text", **({"target": target} if target else {})}

    def readers(self, stream_id: str, writer: str) -> set[str]:
        """Who gets the data that `writer` sends; empty for everyone."""
        stream = self._open.get(stream_id)
        if stream is None or stream["owner"] != writer:
            shown = excerpt(stream_id)
            message = f"You are not authorized to write to stream {shown}"
            raise _InvalidFrame(
                "unauthorized_stream_write", message, sender=STREAM_GATEWAY, stream_id=shown
            )
        return set(stream.get("target") or ())

    def close(self, stream_id: str) -> None:
        self._open.pop(stream_id, None)

    def close_all_of(self, owner: str) -> None:
        self._open = {key: one for key, one in self._open.items() if one["owner"] != owner}
