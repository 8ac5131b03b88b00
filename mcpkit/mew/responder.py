"""Answering others' requests, from a Server of our own or from a bridged one."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import functools
import inspect
import logging
from collections.abc import Callable
from typing import Any

from mcpkit.client.client import Client
from mcpkit.concurrency.futures import Future
from mcpkit.concurrency.workers import Lane
from mcpkit.errors import (
    BUSY,
    INVALID_PARAMS,
    INVALID_REQUEST,
    OUTCOME,
    REFUSED,
    UNKNOWN,
    ConnectionLost,
    InvalidArguments,
    MCPError,
    MessageTooLarge,
    RemoteError,
    was_refused,
)
from mcpkit.journal.outcomes import outcome_of_error
from mcpkit.jsonrpc.endpoint import error_reply, reply_to
from mcpkit.mew.envelope import Envelope, compose
from mcpkit.mew.link import GatewayLink
from mcpkit.mew.roster import Roster
from mcpkit.protocol.codec import size_of, to_json
from mcpkit.server.caller import CallerInfo
from mcpkit.server.outcomes import busy
from mcpkit.server.server import Server, answer_request
from mcpkit.types import Json, as_object

log = logging.getLogger("mcpkit.mew")

# The `data` of an error, by what became of the request. Every release reads "outcome_unknown".
_UNKNOWN: Json = {"outcome_unknown": True, OUTCOME: UNKNOWN}
_DATA_BY_STATUS = {"unknown": _UNKNOWN, "unsent": {OUTCOME: BUSY}, "refused": {OUTCOME: REFUSED}}


@dataclasses.dataclass(frozen=True)
class RequestOrigin:
    """Who is behind the request that a tool is answering.

    Attributes:
        sender: Who sent it. For a proposal, that is the approver.
        proposer: Who proposed it; None if nobody did, or if that was before we joined.
        envelope: The request, as `chat(reply_to=...)` takes it.
    """

    sender: str
    proposer: str | None
    envelope: Envelope


_origin: contextvars.ContextVar[RequestOrigin | None] = contextvars.ContextVar("MEW request")


def request_origin() -> RequestOrigin | None:
    """In a tool, prompt or resource: who is asking. None if the request did not come over MEW."""
    return _origin.get(None)


class Responder:
    """Runs each request on a worker, so that a tool may make requests of its own."""

    def __init__(self, link: GatewayLink, workers: Lane, server: Server | Client) -> None:
        self._link = link
        self._server = server
        self._workers = workers
        self._gone: Future[None] = Future()

    def accept(self, request: Envelope, proposer: str | None, too_late: str | None) -> None:
        """Runs on the reader thread. `too_late` says why its proposal is closed, if it is."""
        if str(request.payload.get("method")).startswith("notifications/"):
            return
        origin = RequestOrigin(request.sender, proposer, request)
        job = functools.partial(self._run, origin, self._link.roster)
        if too_late:
            error = RemoteError(too_late, data={"proposal_closed": True})
        elif request.is_oversized:
            message = f"The request is over my limit of {self._link.max_size:,} bytes"
            error = RemoteError(message, data={OUTCOME: REFUSED})
        elif self._workers.offer(job, size_of(request), "requests"):
            return
        else:
            error = busy("Too many requests are waiting")
        self._respond(request, error_reply(None, error))

    def close(self) -> None:
        """Tell the tools that are running that nobody will see their results."""
        self._gone.resolve(None)

    def _run(self, origin: RequestOrigin, roster: Roster | None) -> None:
        # If we have left the space since it came, its sender has been told that it failed.
        if roster is not self._link.roster:
            return
        request, token = origin.envelope, _origin.set(origin)
        try:
            reply = reply_to({"method": "", **request.payload, "id": None}, self._result)
        finally:
            _origin.reset(token)
        try:
            self._respond(request, reply)
        except MessageTooLarge as error:
            self._respond(request, error_reply(None, _result_not_sent(error)))

    def _result(self, request: Json) -> Json:
        method, params = request["method"], request.get("params")
        if not isinstance(method, str):
            raise RemoteError("The method must be a string", code=INVALID_REQUEST)
        if not isinstance(params, (dict, type(None))):
            raise RemoteError("params is not an object", code=INVALID_PARAMS)
        if isinstance(self._server, Client):
            return _forward(self._server, method, params)
        caller = CallerInfo(cancellation=self._gone, sees_exceptions=False)
        return answer_request(self._server, method, params, caller)

    def _respond(self, request: Envelope, reply: Json) -> None:
        # TypeScript participants leave JSON-RPC's own fields out, and so do we for them.
        del reply["jsonrpc"], reply["id"]
        if type(request_id := request.payload.get("id")) in (str, int):
            reply = {"jsonrpc": "2.0", "id": request_id, **reply}
        with contextlib.suppress(ConnectionLost):
            self._link.send(compose("mcp/response", reply, request.sender, request.id))


def _forward(client: Client, method: str, params: Json | None) -> Json:
    try:
        if method == "initialize":  # we already have a session with the server, so answer from it
            return {
                "protocolVersion": client.protocol_version,
                "capabilities": client.capabilities,
                "serverInfo": client.server_info,
            }
        result = client.request(method, params)
    except Exception as error:
        raise _for_the_asker(error) from None
    try:
        return as_object(to_json(result, "the result"))
    except InvalidArguments as error:  # A server may send NaN, which no gateway takes.
        raise _result_not_sent(error) from None


def _for_the_asker(error: Exception) -> RemoteError:
    """A bridged client's error, with what that client knows of whether the request has run."""
    if isinstance(error, RemoteError):
        if not error.outcome_unknown:
            return error
        return RemoteError(error.message, code=error.code, data=as_object(error.data) | _UNKNOWN)
    if isinstance(error, MCPError):
        # The whole space will read this, and later lines may quote the server's stderr.
        summary = str(error).partition("\n")[0]
    else:
        log.error("The bridged client failed", exc_info=error)
        summary = f"Internal error: {type(error).__name__}"
    status = "refused" if was_refused(error) else outcome_of_error(error, had_task=False).status
    return RemoteError(summary, data=_DATA_BY_STATUS.get(status))


def _result_not_sent(cause: MCPError) -> RemoteError:
    message = f"The request has run, but its result could not be sent. {cause}"
    return RemoteError(message, data=_UNKNOWN)


def as_tool(execute: Callable[..., Any], schema: Json | None) -> tuple[Callable[..., Any], Any]:
    """A function and schema for Server, which passes keywords where TypeScript passes one dict."""
    parameters = list(inspect.signature(execute).parameters.values())
    if len(parameters) != 1 or inspect.iscoroutinefunction(execute):
        return execute, schema
    only = parameters[0]
    is_an_argument = only.name in as_object(as_object(schema).get("properties"))
    could_be_a_dict = only.annotation is only.empty or "dict" in str(only.annotation).lower()
    if only.kind > only.POSITIONAL_OR_KEYWORD or is_an_argument or not (schema or could_be_a_dict):
        return execute, schema

    def with_one_dict(**arguments: Any) -> Any:
        return execute(arguments)

    # Not `functools.wraps`, which would bring the signature along.
    for name in ("__module__", "__qualname__", "__doc__"):
        setattr(with_one_dict, name, getattr(execute, name, ""))
    return with_one_dict, schema or {"type": "object", "properties": {}}
