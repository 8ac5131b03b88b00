"""What travels through a space: envelopes of JSON, and frames of stream data."""

from __future__ import annotations

import datetime
import os
import re
from collections.abc import Collection, Sequence
from typing import Any

from mcpkit.errors import InvalidArguments
from mcpkit.text import excerpt
from mcpkit.types import Json, View, as_object

# Newest first.
PROTOCOLS = ("mew/v0.4", "mew/v0.3")
# The gateway signs with the second when it speaks of streams.
GATEWAY, STREAM_GATEWAY = "system:gateway", "gateway"

Names = str | Sequence[str] | None

_STREAM_FRAME = re.compile(rb"#([^#]*)#")


class Envelope(View):
    """One message in a space: the wire's dict, with its fields made safe to read."""

    __slots__ = ()

    #: Whether its payload was left out, because the envelope was over our `max_size`.
    is_oversized = False

    @property
    def id(self) -> str:
        """What replies name in their `correlation_id`."""
        return self._string("id")

    @property
    def kind(self) -> str:
        """What it is, such as "chat" or "mcp/request"."""
        return self._string("kind")

    @property
    def sender(self) -> str:
        """The wire's ``from``."""
        return self._string("from")

    @property
    def to(self) -> list[str]:
        """Whom it is meant for; empty for everyone. Everyone receives it either way."""
        return _names(self.get("to"))

    @property
    def correlation_id(self) -> str:
        """The id of the envelope that it answers, or an empty string."""
        return next(iter(_names(self.get("correlation_id"))), "")

    @property
    def payload(self) -> Json:
        """Its content; empty if it has none."""
        return as_object(self.get("payload"))

    def is_for(self, participant_id: str) -> bool:
        """Whether it is meant for this participant, alone or among others."""
        return not self.get("to") or participant_id in self.to

    def __repr__(self) -> str:
        return f"<Envelope {excerpt(self.kind)} from {excerpt(self.sender)!r}>"


class OversizedEnvelope(Envelope):
    __slots__ = ()

    is_oversized = True


def _names(value: Any) -> list[str]:
    names = value if isinstance(value, list) else [value]
    return [name for name in names if isinstance(name, str)]


def check_name(name: object, what: str = "A participant's id") -> str:
    if not (isinstance(name, str) and name):
        raise InvalidArguments(f"{what} must be a string that is not empty: {excerpt(repr(name))}")
    return name


def check_names(names: object, what: str = "A participant's id") -> list[str]:
    """One name, several or none, as a list."""
    if isinstance(names, Collection) and not isinstance(names, str):
        return [check_name(name, what) for name in names]
    return [check_name(names, what)] if names else []


def compose(kind: str, payload: Any, to: Names = None, correlation_id: Names = None) -> Json:
    """The fields that a sender chooses, with a new id."""
    fields: Json = {"id": new_id(), "kind": kind}
    # Always lists: given a string, TypeScript participants look for their id inside it.
    for name, value in (("to", to), ("correlation_id", correlation_id)):
        if value:
            fields[name] = [value] if isinstance(value, str) else list(value)
    if payload is not None:
        fields["payload"] = payload
    return fields


def stamp(fields: Json, sender: str, protocol: str = PROTOCOLS[0]) -> Envelope:
    """An envelope of `fields`, with the protocol, time and sender filled in where missing."""
    return Envelope({"protocol": protocol, "ts": now(), "from": sender, **fields})


def now() -> str:
    moment = datetime.datetime.now(datetime.timezone.utc)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def new_id() -> str:
    return os.urandom(16).hex()


def envelope_problem(envelope: Envelope) -> str | None:
    """Why a gateway would call this envelope invalid, in its own words."""
    if envelope.get("protocol") and envelope["protocol"] not in PROTOCOLS:
        return f"Invalid protocol version: {excerpt(str(envelope['protocol']))}"
    if envelope.kind == "chat" and not envelope.payload.get("text"):
        return "Chat message requires payload.text"
    if envelope.kind == "mcp/request" and not envelope.payload.get("method"):
        return "MCP request requires payload.method"
    return None


def is_join(envelope: Envelope) -> bool:
    return envelope.get("type") == "join" or envelope.kind == "system/join"


def is_from_gateway(envelope: Envelope) -> bool:
    # Its validation errors have no sender at all.
    return envelope.get("from") in (GATEWAY, STREAM_GATEWAY, None)


def split_stream_frame(frame: bytes) -> tuple[str, bytes] | None:
    """The id and data of ``#<id>#<data>``, or None for any other frame."""
    match = _STREAM_FRAME.match(frame)
    return (match[1].decode(errors="replace"), frame[match.end() :]) if match else None
