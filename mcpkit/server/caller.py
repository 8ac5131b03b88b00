"""What the server knows about the sender of one request."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from mcpkit import protocol
from mcpkit.concurrency.futures import Future
from mcpkit.errors import INVALID_PARAMS, UNSUPPORTED_VERSION, RemoteError
from mcpkit.server.users import scopes_of
from mcpkit.types import Json, as_object

T = TypeVar("T")

VERSIONS = [*protocol.STATELESS_VERSIONS, *protocol.SESSION_VERSIONS]

_IN_SESSION = (None, *protocol.SESSION_VERSIONS)
_STATELESS_ONLY = ("server/discover", "subscriptions/listen")


@dataclasses.dataclass(repr=False, slots=True)  # the environ holds the caller's token
class CallerInfo:
    """Each transport fills in what it can. The defaults suit one that only carries replies."""

    #: Sends a notification about this request.
    notify: Callable[[str, Json], None] = lambda method, params: None
    #: Ends when the caller has cancelled the request, or has disconnected.
    cancellation: Future[None] = dataclasses.field(default_factory=Future)
    #: Sends a request to a client that has a session, and waits for the result.
    ask: Callable[[str, Json], Any] | None = None
    #: Whether changes can be announced to it.
    can_subscribe: bool = False
    #: Whether it may read an exception's text, which can hold a query or a password.
    sees_exceptions: bool = True
    #: Signs the answers that a stateless client carries between rounds of input.
    signing_key: bytes | None = None
    environ: dict[str, Any] | None = None
    user: Any = None
    #: What `authenticate=` returned. `user` differs from it only by a `JWTVerifier`'s `user=`.
    account: Any = None
    #: What each `allow=` function has said of the user, by the function's id.
    verdicts: dict[int, bool] = dataclasses.field(default_factory=dict)
    #: Set when the request is refused for want of one of these scopes.
    scopes_needed: Sequence[str] = ()
    network_transport: str | None = None
    # From the session if there is one, else from the request itself.
    stateless: bool = False
    capabilities: Json = dataclasses.field(default_factory=dict)
    log_level: str | None = "info"
    progress_token: str | int | None = None
    meta: Json | None = None  # until it has been read

    def scopes(self) -> frozenset[str]:
        return scopes_of(self.account) or frozenset()

    def span_attributes(self, meta: Json, request_id: Any) -> Json:
        """The request's attributes for OpenTelemetry."""
        environ = self.environ or {}
        version = meta.get(protocol.META_VERSION, environ.get("HTTP_MCP_PROTOCOL_VERSION"))
        return {
            "jsonrpc.request.id": None if request_id is None else str(request_id)[:100],
            "mcp.protocol.version": version if version in VERSIONS else None,
            "network.transport": "tcp" if environ else self.network_transport,
            "network.protocol.name": "http" if environ else None,
            "client.address": environ.get("REMOTE_ADDR"),
        }

    def read_meta(self, method: str, params: Json) -> None:
        """Record what `_meta` says about the sender. Raises RemoteError if it is incomplete."""
        if self.meta is not None:
            return
        meta = self.meta = as_object(params.get("_meta"))
        if type(meta.get("progressToken")) in (str, int):
            self.progress_token = meta["progressToken"]
        version = meta.get(protocol.META_VERSION)
        self.stateless |= method in _STATELESS_ONLY or version not in _IN_SESSION
        if not self.stateless:
            return
        if not isinstance(version, str):
            raise invalid_params(f"_meta lacks {protocol.META_VERSION}")
        if version not in VERSIONS:
            raise unsupported_version(version)
        if not isinstance(meta.get(protocol.META_CAPABILITIES), dict):
            raise invalid_params(f"_meta lacks {protocol.META_CAPABILITIES}")
        self.capabilities = meta[protocol.META_CAPABILITIES]
        level = meta.get(protocol.META_LOG_LEVEL)
        self.log_level = None if level is None else checked_log_level(level)


def bearer_token(environ: dict[str, Any]) -> str | None:
    scheme, _, token = environ.get("HTTP_AUTHORIZATION", "").partition(" ")
    if scheme.lower() != "bearer":
        return None
    return token.strip() or None


def param(params: Json, name: str, kind: type[T], default: T | None = None) -> T:
    """One of the params. Raises RemoteError if it has another type, or is missing and needed."""
    if (value := params.get(name)) is None:
        value = default
    if not isinstance(value, kind):
        raise invalid_params(f"{name} must be {'a string' if kind is str else 'an object'}")
    return value


def checked_log_level(level: Any) -> str:
    if isinstance(level, str) and level in protocol.LOG_LEVELS:
        return level
    raise invalid_params(f"A log level is one of {', '.join(protocol.LOG_LEVELS)}")


def invalid_params(message: str, data: Any = None) -> RemoteError:
    return RemoteError(message, code=INVALID_PARAMS, data=data)


def unsupported_version(version: str) -> RemoteError:
    data = {"supported": VERSIONS, "requested": version[:100]}
    return RemoteError("Unsupported protocol version", code=UNSUPPORTED_VERSION, data=data)
