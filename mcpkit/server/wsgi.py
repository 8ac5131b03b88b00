"""Streamable HTTP as a WSGI application. With no sessions, any worker can take any request."""

from __future__ import annotations

import base64
import dataclasses
import functools
import http
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mcpkit.concurrency.futures import Future
from mcpkit.errors import HEADER_MISMATCH, METHOD_NOT_FOUND, MISSING_CAPABILITY, RemoteError
from mcpkit.jsonrpc.endpoint import reply_to
from mcpkit.protocol import META_VERSION, SESSION_VERSIONS, STATELESS_VERSIONS
from mcpkit.protocol.codec import encode
from mcpkit.protocol.headers import Path, argument_headers, encode_value, standard_headers
from mcpkit.server import in_django, messages
from mcpkit.server.access import AccessPolicy, HTTPRefusal
from mcpkit.server.caller import CallerInfo, unsupported_version
from mcpkit.server.event_stream import EventStreamBody
from mcpkit.server.methods import Methods
from mcpkit.server.outcomes import is_busy
from mcpkit.server.registry import Registration
from mcpkit.server.users import user_of
from mcpkit.types import Json, as_object

Environ = dict[str, Any]
#: The body, status and headers, in the order in which a Flask view returns them.
Response = tuple[Iterator[bytes], int, dict[str, str]]

_STATUS_LINES = {status.value: f"{status.value} {status.phrase}" for status in http.HTTPStatus}
_STATELESS_STATUS = {METHOD_NOT_FOUND: 404, MISSING_CAPABILITY: 400}
_JSON = "application/json"
_STREAM_HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-cache, no-transform",
    "X-Accel-Buffering": "no",
}
# Only a stream can find that its client has gone, so other requests are spared a Future each.
_NEVER: Future[None] = Future()
_ENCODED = re.compile(r"=\?base64\?(.*)\?=")


@dataclasses.dataclass(eq=False, repr=False)
class WSGIApplication:
    """What ``Server.wsgi()`` returns. Call it as WSGI, or use `respond` in a framework's view."""

    _methods: Methods
    _access: AccessPolicy
    _signing_key: bytes | None
    _max_size: int

    def __call__(self, environ: Environ, start_response: Callable[..., Any]) -> Iterator[bytes]:
        """Answer a request as a WSGI application."""
        body, status, headers = self.respond(environ)
        start_response(_STATUS_LINES[status], list(headers.items()))
        return body

    @property
    def django_view(self) -> Callable[..., Any]:
        """The application as a Django view, for WSGI or ASGI: ``path("mcp", mcp.django_view)``."""
        return in_django.make_view(self.respond)

    def respond(self, environ: Environ, body: bytes | None = None) -> Response:
        """Answer the request in the WSGI `environ` with ``(chunks, status, headers)``.

        Give the request's `body` if the framework has read it already.
        """
        message = None
        try:
            if (metadata := self._access.metadata) and metadata.is_requested(environ):
                self._access.check_host(environ)  # it is public, so any page may read it
                return _json(metadata.document(environ), 200, {"Access-Control-Allow-Origin": "*"})
            account = self._access.check(environ)
            caller = CallerInfo(
                cancellation=_NEVER,
                sees_exceptions=False,
                signing_key=self._signing_key,
                environ=environ,
                user=user_of(account),
                account=account,
            )
            in_django.note_thread()
            message = messages.parse(self._body(environ, body))
            if isinstance(message, list):
                return self._batch(message, caller)
            return self._single(message, caller)
        except HTTPRefusal as error:
            return _json(messages.refusal(error), error.status, error.headers)
        except RemoteError as error:
            reply = messages.refusal(error, as_object(message).get("id"))
            return _unavailable(reply) if is_busy(reply) else _json(reply, 400)

    def _body(self, environ: Environ, given: bytes | None) -> bytes:
        if environ["REQUEST_METHOD"] != "POST":
            raise HTTPRefusal(405, "This is an MCP endpoint, which takes POST", {"Allow": "POST"})
        # No HTML form can send this type, so no CSRF token is needed.
        kind = environ.get("CONTENT_TYPE", "")
        if kind != _JSON and kind.partition(";")[0].strip().lower() != _JSON:
            raise HTTPRefusal(415, "Content-Type must be application/json")
        body = _read(environ, self._max_size) if given is None else given
        if body is None or len(body) > self._max_size:
            raise HTTPRefusal(413, messages.too_large(self._max_size).message)
        return body

    def _single(self, message: Any, caller: CallerInfo) -> Response:
        if refusal := messages.malformed_reply(message):
            return _json(refusal, 400)
        if not messages.is_request(message):
            return _accepted()
        method, params = message["method"], as_object(message.get("params"))
        entry = self._methods.registry.target(method, params, caller)
        _check_headers(method, params, entry.mirrored if entry else {}, caller)
        if entry and entry.function.context_name and self._may_stream(method, entry, caller):
            stream = EventStreamBody(functools.partial(self._reply, message, caller), caller)
            if (reply := stream.early_reply()) is None:
                return stream, 200, dict(_STREAM_HEADERS)
        else:
            reply = self._reply(message, caller)
        if "error" not in reply:
            return _json(reply)
        if caller.scopes_needed:
            return _json(reply, 403, self._step_up(caller, caller.scopes_needed))
        if is_busy(reply):
            return _unavailable(reply)
        if caller.stateless:
            return _json(reply, _STATELESS_STATUS.get(reply["error"]["code"], 200))
        return _json(reply)

    def _may_stream(self, method: str, entry: Registration, caller: CallerInfo) -> bool:
        """Whether the request will run the entry's function, for a client that takes a stream."""
        if method == "completion/complete" or entry.permission.lacks_scopes(caller):
            return False
        if entry.task == "required" or self._methods.tasks.would_start(entry, caller):
            return False
        return _takes_streams(caller.environ or {})

    def _batch(self, batch: list[Any], caller: CallerInfo) -> Response:
        """Only 2025-03-26 has batches. They are answered in turn, with no stream."""
        replies, jobs = [], []
        for one in batch:
            if refusal := messages.malformed_reply(one):
                replies.append(refusal)
            elif messages.is_request(one):
                self._check_batched(one, dataclasses.replace(caller))
                # An earlier request of the batch may change what the user is allowed.
                own = dataclasses.replace(caller, verdicts={})
                jobs.append(functools.partial(self._reply, one, own))
        replies += messages.batch_replies(jobs)
        return _json(replies) if replies else _accepted()

    def _check_batched(self, request: Json, caller: CallerInfo) -> None:
        """Raise RemoteError, before any request has run, if this one spoils its whole batch."""
        method, params = request["method"], as_object(request.get("params"))
        _check_headers(method, params, {}, caller)
        if caller.stateless:
            raise messages.invalid_request("this revision of MCP has no batches")
        entry = self._methods.registry.target(method, params, caller)
        if entry and entry.permission.lacks_scopes(caller):
            challenge = self._step_up(caller, entry.permission.scopes)
            raise HTTPRefusal(403, "A request of this batch needs more scopes", challenge)

    def _step_up(self, caller: CallerInfo, needed: Sequence[str]) -> dict[str, str]:
        """It also names our scopes that the caller has, or the next token would lose those."""
        kept = sorted(caller.scopes() & self._methods.registry.scopes())
        return self._access.step_up(caller.environ or {}, [*kept, *needed])

    def _reply(self, request: Json, caller: CallerInfo, error: RemoteError | None = None) -> Json:
        if error:
            return messages.refusal(error, request["id"])
        parts = request["method"], request.get("params"), caller, request["id"]
        return reply_to(request, lambda _: self._methods.answer(*parts))


def _read(environ: Environ, limit: int) -> bytes | None:
    """The body, or a little over `limit` bytes of it; None if it is known to be longer."""
    length = environ.get("CONTENT_LENGTH") or ""
    if not length and environ.get("wsgi.input_terminated"):
        return bytes(environ["wsgi.input"].read(limit + 1))
    if not (length.isascii() and length.isdigit()):
        raise HTTPRefusal(400 if length else 411, "A valid Content-Length is required")
    if len(length) > 18 or int(length) > limit:
        return None
    body: bytes = environ["wsgi.input"].read(int(length))
    if len(body) < int(length):
        raise HTTPRefusal(400, "The body was cut short, or the site read it without passing it on")
    return body


def _takes_streams(environ: Environ) -> bool:
    accepted = environ.get("HTTP_ACCEPT", "*/*").lower()
    return any(kind in accepted for kind in ("text/event-stream", "text/*", "*/*"))


def _json(reply: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    body = encode(reply)
    own = {"Content-Type": "application/json", "Content-Length": str(len(body))}
    return iter([body]), status, own | (headers or {})


def _unavailable(reply: Json) -> Response:
    return _json(reply, 503, {"Retry-After": "1"})


def _accepted() -> Response:
    return iter([b""]), 202, {"Content-Type": "text/plain", "Content-Length": "0"}


def _check_headers(
    method: str, params: Json, mirrored: dict[str, Path], caller: CallerInfo
) -> None:
    """Raise RemoteError unless the MCP headers agree with the body, since proxies trust them.

    It also records in `caller` whether the request is stateless.
    """
    environ = caller.environ or {}
    announced = environ.get("HTTP_MCP_PROTOCOL_VERSION", "").strip() or None
    stated = as_object(params.get("_meta")).get(META_VERSION)
    if isinstance(stated, str) and stated != announced:
        raise _mismatch("MCP-Protocol-Version")
    caller.stateless = announced in STATELESS_VERSIONS
    caller.read_meta(method, params)
    if not caller.stateless:
        if announced and announced not in SESSION_VERSIONS and method != "initialize":
            raise unsupported_version(announced)
        return
    if method == "tools/call" and not mirrored and _names_tool(environ, params.get("name")):
        return
    wanted = standard_headers(method, params)
    if mirrored:
        wanted |= argument_headers(mirrored, params.get("arguments"))
    for name in (*wanted, *mirrored):
        sent, value = environ.get(_environ_key(name)), wanted.get(name)
        if sent != value and not _means_the_same(sent, value):
            raise _mismatch(name)


def _names_tool(environ: Environ, name: Any) -> bool:
    """The usual case, found quickly: the headers of a call whose name needs no encoding."""
    is_plain = isinstance(name, str) and name.isascii() and name.isidentifier()
    sent = environ.get("HTTP_MCP_METHOD"), environ.get("HTTP_MCP_NAME")
    return is_plain and sent == ("tools/call", name)


@functools.cache
def _environ_key(header: str) -> str:
    return "HTTP_" + header.upper().replace("-", "_")


def _means_the_same(sent: str | None, wanted: str | None) -> bool:
    if sent is None or wanted is None:
        return False
    sent = sent.strip(" \t")
    if sent == wanted:
        return True
    if encoded := _ENCODED.fullmatch(sent):  # a client may encode what needs no encoding
        try:
            return encode_value(base64.b64decode(encoded[1], validate=True).decode()) == wanted
        except ValueError:
            return False
    # A client may write the integer 5 as "5.0".
    return wanted.lstrip("-").isdecimal() and bool(re.fullmatch(rf"{wanted}\.0+", sent))


def _mismatch(name: str) -> RemoteError:
    message = f"Header mismatch: {name} is missing, malformed or differs from the body"
    return RemoteError(message, code=HEADER_MISMATCH)
