"""The two eras of MCP behind one interface, and the handshake that finds a server's.

There are sessions up to 2025-11-25, and then statelessness.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
import re
from typing import Any

from mcpkit import protocol
from mcpkit.client import handlers
from mcpkit.client.call import Call
from mcpkit.client.connection import Connection
from mcpkit.client.listening import ListenRequests
from mcpkit.client.options import Options
from mcpkit.concurrency.futures import Future, Steps, first_of, run, wait
from mcpkit.deadline import Deadline, sharing_pauses
from mcpkit.errors import (
    HEADER_MISMATCH,
    INVALID_PARAMS,
    UNSUPPORTED_VERSION,
    AuthError,
    ConnectFailed,
    ConnectionLost,
    HTTPError,
    MCPError,
    ProtocolError,
    RemoteError,
    Timeout,
)
from mcpkit.protocol import SESSION_VERSIONS, STATELESS_VERSIONS
from mcpkit.protocol.headers import standard_headers
from mcpkit.text import excerpt
from mcpkit.transports.base import RequestId
from mcpkit.types import Json, as_object
from mcpkit.version import __version__

_CLIENT_INFO = {"name": "mcpkit", "version": __version__}

# A server of both eras may answer `initialize` just before the probe. The probe gets this many
# seconds more, or else chance would leave the client on the older revision for good.
_HTTP_GRACE = 2.0
_PIPE_GRACE = 0.1
# What restarted servers answer, as an ordinary error, to a session that they no longer know.
_NO_SESSION = (
    r"(?i)(Bad Request: )?(Server not initialized|Session not found)\.?"
    r'|method "[\w/]+" is invalid during session initialization'
)


class Era:
    """All that differs between ways of speaking MCP. This base class adds nothing to a request."""

    #: Whether headers repeat a request's method, name, and arguments marked `x-mcp-header`.
    mirrors_arguments = False
    #: The cheapest request that a server answers.
    ping_method = "ping"
    #: Whether listings say which tools run as tasks.
    lists_task_support = False
    #: That or `mirrors_arguments`: a call may be refused unless it follows the listing.
    needs_listing = False

    def __init__(self, connection: Connection, version: str, greeting: Json) -> None:
        self.connection = connection
        self.version = version
        self.capabilities = as_object(greeting.get("capabilities"))
        meta = as_object(greeting.get("_meta"))
        self.server_info = as_object(
            meta.get(protocol.META_SERVER_INFO, greeting.get("serverInfo"))
        )
        self.instructions = str(greeting.get("instructions") or "")
        # What every request carries. These win over the call's own.
        self._meta: Json = {}
        self._headers: dict[str, str] = {}

    def begin(self) -> None:
        """Do what follows the handshake, without blocking. Only now may requests be cancelled."""

    def request(self, call: Call, request_id: int | None = None) -> Steps[Any]:
        """Send `call` once on this era's connection, and give the reply's result."""
        params = call.params
        if call.meta or self._meta:
            meta = call.meta | self._meta
            if "_meta" in params:
                meta |= as_object(params["_meta"])
            params = {**params, "_meta": meta}
        headers = self._headers
        if self.mirrors_arguments:
            headers = headers | standard_headers(call.method, params)
        if call.headers:
            headers = call.headers | headers
        return self.connection.exchange(
            call.method, params or None, call.deadline, headers, request_id
        )

    def mend(self, error: MCPError, call: Call) -> bool:
        """Remove the cause of an error that is particular to this era. True to send again."""
        return False

    def may_list_unasked(self) -> bool:
        """Whether we may list tools just to validate a call."""
        return True

    def freshness(self, feature: str, page: Json) -> float:
        """Seconds for which a page of a list may be reused, unless a change is announced."""
        ttl = page.get("ttlMs")
        return ttl / 1000 if isinstance(ttl, (int, float)) and 0 < ttl < 1e15 else 0.0

    def watches(self, feature: str) -> bool:
        """Whether we keep a stream open on which the server announces changes to that list."""
        return False

    def _announces_changes(self, feature: str) -> bool:
        return as_object(self.capabilities.get(feature)).get("listChanged") is True


class SessionEra(Era):
    """`initialize` once, and the server remembers."""

    def __init__(self, connection: Connection, version: str, greeting: Json) -> None:
        super().__init__(connection, version, greeting)
        self._headers = {"MCP-Protocol-Version": version}
        as_tasks = as_object(as_object(self.capabilities.get("tasks")).get("requests"))
        self.needs_listing = self.lists_task_support = "call" in as_object(as_tasks.get("tools"))

    def begin(self) -> None:
        connection, options = self.connection, self.connection.options
        connection.send_cancellation = self._cancel
        connection.notify("notifications/initialized", None, self._headers)
        if options.log_level and "logging" in self.capabilities:
            params, deadline = {"level": options.log_level}, Deadline(options.timeout)
            call = Call(connection.name, "logging/setLevel", params, deadline=deadline)
            connection.scheduler.start(self.request(call))

    def mend(self, error: MCPError, call: Call) -> bool:
        if not (isinstance(error, RemoteError) and re.fullmatch(_NO_SESSION, error.message)):
            return False
        self.connection.retire(error)
        # Unlike an HTTP status, these words could come from a tool that has run.
        return call.method in protocol.HARMLESS_METHODS

    def freshness(self, feature: str, page: Json) -> float:
        # Over HTTP the stream that would announce a change may be missing or broken.
        if self._announces_changes(feature) and not self.connection.transport.is_http:
            return math.inf
        return super().freshness(feature, page)

    def _cancel(self, request_id: RequestId) -> None:
        self.connection.notify("notifications/cancelled", {"requestId": request_id}, self._headers)


class StatelessEra(Era):
    """Every request describes its client, and notifications come on streams that we ask for."""

    ping_method = "server/discover"

    def __init__(self, connection: Connection, version: str, greeting: Json) -> None:
        super().__init__(connection, version, greeting)
        self.needs_listing = self.mirrors_arguments = connection.transport.is_http
        if connection.transport.is_http:
            self._headers = {"MCP-Protocol-Version": version}
        self._meta = _request_meta(connection.options, version)
        self._streams = ListenRequests(connection, super().request)

    def begin(self) -> None:
        if not self.connection.transport.is_http:  # there, closing the request's socket cancels it
            self.connection.send_cancellation = self._cancel
        self._streams.watch_lists(self._announces_changes)

    def watches(self, feature: str) -> bool:
        return self._streams.is_watching_lists() and self._announces_changes(feature)

    def request(self, call: Call, request_id: int | None = None) -> Steps[Any]:
        if call.method in ("resources/subscribe", "resources/unsubscribe"):
            return self._streams.change_subscription(call)
        if call.options.as_task:
            # It is declared on these alone, or the server could make a task of any call.
            extension: Json = {"extensions": {protocol.TASKS_EXTENSION: {}}}
            offered = self._meta[protocol.META_CAPABILITIES] | extension
            meta = {**as_object(call.params.get("_meta")), protocol.META_CAPABILITIES: offered}
            call = dataclasses.replace(call, params={**call.params, "_meta": meta})
        return super().request(call, request_id)

    def mend(self, error: MCPError, call: Call) -> bool:
        is_mismatch = isinstance(error, RemoteError) and error.code == HEADER_MISMATCH
        if is_mismatch and self.mirrors_arguments:
            self.connection.changes["tools"] += 1  # so that the next attempt lists again
            return True
        return False

    def _cancel(self, request_id: RequestId) -> None:
        self.connection.notify("notifications/cancelled", {"requestId": request_id})


def _request_meta(options: Options, version: str) -> Json:
    meta: Json = {
        protocol.META_VERSION: version,
        protocol.META_CLIENT_INFO: _CLIENT_INFO,
        protocol.META_CAPABILITIES: handlers.capabilities(options, version),
    }
    if options.log_level:
        meta[protocol.META_LOG_LEVEL] = options.log_level
    return meta


# The handshake, once for each connection.


class ProbeWasFatal(Exception):
    """The server read `server/discover` and died. Start it again, and do not probe."""


def negotiate(
    connection: Connection, version: str | None, deadline: Deadline, allowed: float
) -> Era:
    """Agree on `version`, or on the newest in common. The caller has `allowed` seconds."""
    try:
        if version is None:
            return _detect(connection, deadline, allowed)
        return _greet(connection, version, deadline)
    except (RemoteError, HTTPError) as error:
        if error.transient:
            raise
        if connection.options.protocol_version:
            error.args = (f"{error.args[0]}\nIt may not speak the revision pinned, {version}.",)
            raise
        # The probe may have met a passing fault, or a server of the other era has taken over.
        if version in STATELESS_VERSIONS:
            return _greet(connection, SESSION_VERSIONS[0], deadline)
        if isinstance(error, RemoteError) and error.code == UNSUPPORTED_VERSION:
            return _greet(connection, STATELESS_VERSIONS[0], deadline)
        raise


def _greet(connection: Connection, version: str, deadline: Deadline) -> Era:
    if version in SESSION_VERSIONS:
        return run(_initialize(connection, version, deadline))
    return run(_discover(connection, version, deadline))


def _detect(connection: Connection, deadline: Deadline, allowed: float) -> Era:
    is_http, start = connection.transport.is_http, connection.scheduler.start
    with contextlib.ExitStack() as cleanup:
        probe = start(_discover(connection, STATELESS_VERSIONS[0], deadline))
        cleanup.callback(probe.cancel)
        # On a pipe, silence is likely an old server ignoring the probe; over HTTP, a slow one.
        if is_http:
            _wait(probe, deadline, min(allowed / 2, 30.0))
        else:
            _wait(probe, deadline, min(allowed / 4, 2.0))
        if probe.done() and not _points_to_sessions(probe):
            return probe.result()

        # Silence may also be any server that is still starting. So ask both ways.
        session = start(_initialize(connection, SESSION_VERSIONS[0], deadline))
        cleanup.callback(session.cancel)
        first_of(probe, session).result()
        if session.done() and session.exception():
            # An older server may ignore the probe for good, but HTTP must answer it.
            _wait(probe, deadline, 30.0 if is_http else 2.0)
        else:
            _wait(probe, deadline, _HTTP_GRACE if is_http else _PIPE_GRACE)
        if probe.done() and not _points_to_sessions(probe):
            # The server has now had both requests, and may have settled on either era.
            again = Deadline(min(deadline.remaining() / 4, 2.0))
            with contextlib.suppress(MCPError):
                return _greet(connection, STATELESS_VERSIONS[0], again)
        return session.result()


def _points_to_sessions(probe: Future[Era]) -> bool:
    """Whether an ended probe calls for `initialize`. Raises what a second try would meet again."""
    error = probe.exception()
    if error is None:
        return False
    if isinstance(error, AuthError) and isinstance(error.__cause__, HTTPError):
        return True  # some gateways answer 401 to any method that they do not know
    if isinstance(error, ConnectionLost) and error.outcome_unknown and error.transient:
        raise ProbeWasFatal from error
    # Any other failure is ours, as of the store of logins, and says nothing of the server.
    of_the_server = (RemoteError, HTTPError, ProtocolError, ConnectionLost, Timeout)
    if not isinstance(error, of_the_server) or isinstance(error, ConnectFailed):
        raise error
    if isinstance(error, NoCommonVersion) or (error.transient and not error.outcome_unknown):
        raise error
    return True


class NoCommonVersion(ProtocolError):
    """The server lists its revisions and we speak none, so `initialize` would not help."""


def _discover(connection: Connection, version: str, deadline: Deadline) -> Steps[Era]:
    probe = Call(connection.name, "server/discover", {}, deadline=deadline)
    send = connection.twice_if_lost(StatelessEra(connection, version, {}).request)
    offered: Any = None
    # A refusal that lists our own version is worth one more try: a fleet may be mid-upgrade.
    for _ in range(2):
        try:
            greeting = yield from send(probe)
        except RemoteError as error:
            if error.code != UNSUPPORTED_VERSION:
                raise
            offered = as_object(error.data).get("supported")
            if isinstance(offered, list) and version in offered:
                continue
        else:
            offered = as_object(greeting).get("supportedVersions")
            if isinstance(offered, list) and version in offered:
                return StatelessEra(connection, version, greeting)
        break
    hopeless = isinstance(offered, list) and not any(one in offered for one in SESSION_VERSIONS)
    raise _mismatch(connection, version, offered, NoCommonVersion if hopeless else ProtocolError)


def _initialize(connection: Connection, version: str, deadline: Deadline) -> Steps[Era]:
    """A server should answer a revision that it lacks with its own. Some refuse it instead."""
    try:
        return (yield from _offer(connection, version, deadline))
    except RemoteError as error:
        if not _refuses_version(error) or connection.options.protocol_version:
            raise
        refusal = error
    supported = as_object(refusal.data).get("supported")
    for other in SESSION_VERSIONS:
        if other == version or (isinstance(supported, list) and other not in supported):
            continue
        try:
            return (yield from _offer(connection, other, deadline))
        except RemoteError as error:
            if not _refuses_version(error):
                raise
    raise refusal


def _refuses_version(error: RemoteError) -> bool:
    if error.code == UNSUPPORTED_VERSION:
        # Without a list, it may speak only the stateless revision.
        return "supported" in as_object(error.data)
    return error.code == INVALID_PARAMS or bool(re.search("(?i)protocol.?version", error.message))


def _offer(connection: Connection, version: str, deadline: Deadline) -> Steps[Era]:
    params = {
        "protocolVersion": version,
        "capabilities": handlers.capabilities(connection.options, version),
        "clientInfo": _CLIENT_INFO,
    }
    greeting = as_object((yield from connection.exchange("initialize", params, deadline)))
    agreed = greeting.get("protocolVersion")
    if agreed not in SESSION_VERSIONS or connection.options.protocol_version not in (None, agreed):
        raise _mismatch(connection, version, agreed, ProtocolError)
    return SessionEra(connection, agreed, greeting)


def _mismatch(
    connection: Connection, ours: str, theirs: Any, kind: type[ProtocolError]
) -> ProtocolError:
    offer = excerpt(str(theirs)) if theirs else "none"
    message = f'"{connection.name}" does not speak MCP {ours}. The revision it offers: {offer}.'
    return kind(message, server=connection.name)


def _wait(future: Future[Any], deadline: Deadline, seconds: float) -> None:
    """Wait that long, but for no more than half of the time that is left."""
    limit = Deadline(min(deadline.remaining() / 2, seconds))
    with sharing_pauses(deadline, limit):
        run(wait(future, limit))
