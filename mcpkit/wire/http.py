"""The one way to speak HTTP: requests, with a deadline that holds and errors that are ours.

A request passes three objects. An `HTTPSession` follows redirects and meets challenges. Its
`Sender` (http_sender.py) adds one user's headers, auth and cookies. The `Origin`
(http_adapter.py) has the connections, which all users share. A `CancelToken` (sockets.py) goes
along, so that another thread can break the request off, and learn whether it was sent.
"""

from __future__ import annotations

import contextlib
import copy
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import urlencode, urljoin

from mcpkit.concurrency.workers import Timer
from mcpkit.deadline import Deadline
from mcpkit.errors import ClientClosed, HTTPError, MCPError
from mcpkit.lifecycle import lazy_import, reset_after_fork, stop_if_forked
from mcpkit.protocol import codec
from mcpkit.text import excerpt
from mcpkit.wire import http_errors
from mcpkit.wire.http_settings import HTTP_OPTIONS as HTTP_OPTIONS
from mcpkit.wire.http_settings import HTTPRequest, HTTPSettings
from mcpkit.wire.identity import Identity
from mcpkit.wire.sockets import CancelToken
from mcpkit.wire.sse import EventParser, ServerSentEvent
from mcpkit.wire.urls import origin, same_origin, shown

if TYPE_CHECKING:
    from mcpkit.wire.http_adapter import Origin
    from mcpkit.wire.http_sender import Sender, Sent

# A URL's scheme, host and port.
_Place = tuple[str, str, int]

_MAX_REDIRECTS = 5
_MAX_CHALLENGES = 3
_READ_STEP = 256 * 1024
_COMPRESSED_READ_STEP = 4096  # which zlib can inflate to 4 MB
_UPLOAD_STEP = 64 * 1024
_ERROR_BODY = 64 * 1024
_DRAIN_SECONDS = 0.5


class Credentials(Protocol):
    """Authenticates one session's requests. Called from many threads at once, and may block.

    A wait must end with the deadline, or when the session's `closed` event is set. An MCPError
    that is raised here fails the request, as one that was not processed.

    Attributes:
        login_has_ended: A person whose token was sent has logged out, or been replaced. The
            server may still know them by the session or its cookies, so neither may be used again.
    """

    login_has_ended: bool

    def headers(self, method: str, url: str, deadline: Deadline) -> Mapping[str, str]:
        """What to add to the request that is about to go out."""

    def responded(self, headers: Mapping[str, str]) -> None:
        """Given the headers of every response to such a request, before any `challenged`."""

    def challenged(
        self, status: int, headers: Mapping[str, str], sent: Mapping[str, str], deadline: Deadline
    ) -> bool:
        """A request that carried `sent`, from `headers()`, got a 401 or 403. Send it again?

        Pause `deadline` while a person logs in. One request is offered at most three times.
        """

    def check_login(self) -> None:
        """Bring `login_has_ended` up to date, as `headers` does.

        A connection that proved itself only once asks before each request, even after `close()`.
        """


class Authenticator(Protocol):
    """What stands behind a `LoginAuth`. Unlike a requests auth, it makes requests of its own."""

    def bind(self, url: str, http: HTTPSession) -> Credentials:
        """Called once per session and process, and must not block.

        `http` has the session's settings without `auth`, and is closed with it.
        """


class HTTPSession:
    """Kept-alive connections to the server at `url`, for any number of threads.

    `options` are those in `HTTP_OPTIONS`, and mean what they do in requests; `verify` may also be
    an SSLContext, and `auth` a `LoginAuth`. A request to another origin gets the TLS and
    proxy settings, but never the headers, auth or cookies. Making a session starts nothing, and
    a forked child gets connections of its own. An `identity` is applied on top of the options.

    Args:
        timer: Enforces the deadlines. By default the session has one of its own.
        closes_idle: If False, an idle connection is kept and reused until `close()`, and no alarm
            is set for it. Only for requests that may be repeated: one may meet the server's close.

    Attributes:
        closed: An event that `close()` sets.
        credentials: What the `Authenticator` gave, once a request has needed it.
    """

    def __init__(
        self,
        url: str,
        *,
        name: str | None = None,
        max_size: int = codec.MAX_MESSAGE_SIZE,
        identity: Identity | None = None,
        timer: Timer | None = None,
        closes_idle: bool = True,
        **options: Any,
    ) -> None:
        codec.check_max_size(max_size)
        self.url = identity.own_url(url) if identity else url
        self.name = name or shown(url)
        self.max_size = max_size
        self._closes_idle = closes_idle
        self._home = origin(url)
        self._settings = HTTPSettings(**options).for_identity(identity)
        self._set_up_connections(timer)
        self._set_up_requests()
        reset_after_fork(self._after_fork)

    def _set_up_connections(self, timer: Timer | None) -> None:
        """What a child shares with its parent."""
        self._origins: dict[_Place, Origin] = {}
        self._timer = timer or Timer(f"timer {self.name}")
        self._owns_origins = True
        self._owns_timer = timer is None

    def _set_up_requests(self) -> None:
        """What a child has for itself."""
        self.closed = threading.Event()
        self.credentials: Credentials | None = None
        self._binding = threading.Lock()  # guards the making of `credentials`
        self._senders: dict[_Place, Sender] = {}
        self._under_way: set[CancelToken] = set()

    def child(self, identity: Identity | None = None) -> HTTPSession:
        """A session on this one's connections, with its own cookies, login and `close()`."""
        child = copy.copy(self)
        if identity:
            child.url = identity.own_url(self.url)
        child._settings = self._settings.for_identity(identity)
        child._owns_origins = child._owns_timer = False
        child._set_up_requests()
        reset_after_fork(child._after_fork)
        return child

    def send(
        self,
        method: str,
        url: str,
        deadline: Deadline,
        *,
        headers: Mapping[str, str] | None = None,
        params: Mapping[str, Any] | None = None,
        json: Any = None,
        form: Mapping[str, Any] | None = None,
        body: bytes | Upload | None = None,
        token: CancelToken | None = None,
        may_log_in: bool = True,
        keeps_cookies: bool = True,
    ) -> Response:
        """Send a request, and return its response, whatever the status, with the body unread.

        Of redirects, only a 307 or 308 within the origin is followed.

        Args:
            deadline: It holds until the response is closed.
            headers: These override the session's, without regard to case.
            token: Lets another thread cancel. That thread must then enforce the deadline too.
            may_log_in: If False, an `Authenticator` supplies headers but is offered no challenge.
            keeps_cookies: If False, cookies are sent, but those that the reply sets are not kept.

        Raises:
            MCPError: No response came. `outcome_unknown` says whether the request may have run.
        """
        stop_if_forked()
        if params:
            url = _with_query(url, params)
        content_type = None
        if json is not None:
            body, content_type = codec.encode(json), "application/json"
        elif form is not None:
            body, content_type = _encoded(form).encode(), "application/x-www-form-urlencoded"
        elif isinstance(body, Upload):
            content_type = body.content_type
        headers = headers or {}
        if content_type:
            headers = {"Content-Type": content_type, **headers}

        is_timed_here = token is None
        token = token or CancelToken(deadline)
        request = HTTPRequest(method, url, headers, body, token, keeps_cookies)
        try:
            self._under_way.add(token)
            if self.closed.is_set():
                token.cancel()
            elif is_timed_here:
                token.cancel_at(deadline, self._timer)
            return self._negotiate(request, may_log_in)
        except BaseException as error:
            self._finish(token)
            if isinstance(error, MCPError) or not isinstance(error, Exception):
                raise
            raise self._failure(error, url, token) from None

    def fetch(self, method: str, url: str, deadline: Deadline, **request: Any) -> Response:
        """Like `send`, but with the body read, and HTTPError for any status but 2xx."""
        with self.send(method, url, deadline, **request) as response:
            response.raise_for_status()
            response.read()
        return response

    def close(self) -> None:
        """Cancel all requests and, unless this is a child, close all connections. It is final."""
        self.closed.set()
        for token in self._under_way.copy():
            token.cancel()
        if self._owns_origins:
            for connections in self._origins.copy().values():
                connections.close()
        if self._owns_timer:
            self._timer.close()

    def _negotiate(self, request: HTTPRequest, may_log_in: bool) -> Response:
        """Send until the answer is neither a redirect to follow nor a challenge that was met."""
        token = request.token
        place = self._home if request.url == self.url else origin(request.url)
        sender = self._senders.get(place) or self._add_sender(place, request.url)
        credentials = None
        if self._settings.authenticator and place == self._home:
            credentials = self._bind()
        redirects_left = _MAX_REDIRECTS
        challenges_left = _MAX_CHALLENGES if may_log_in else 0
        sent_before = token.sent
        while True:
            token.check()
            if credentials:
                proof = credentials.headers(request.method, request.url, token.deadline)
                if credentials.login_has_ended and may_log_in:
                    raise http_errors.login_ended(self.name)
                sent = sender.send(request._replace(headers={**request.headers, **proof}))
                credentials.responded(sent.response.headers)
            else:
                sent = sender.send(request)
            response = Response(self, sender.origin, request, sent)
            status = response.status

            target = response.location if status in (307, 308) else None
            if target and same_origin(request.url, target) and redirects_left:
                redirects_left -= 1
                response._discard()
                token.sent = sent_before  # it was not processed
                request = request._replace(url=target)
            elif status in (401, 403) and credentials and challenges_left:
                challenges_left -= 1
                response._discard()
                token.sent = sent_before
                if not credentials.challenged(status, response.headers, proof, token.deadline):
                    return response
            else:
                return response

    def _add_sender(self, place: _Place, url: str) -> Sender:
        with lazy_import("mcpkit.wire.http_adapter", "mcpkit.wire.http_sender"):
            from mcpkit.wire.http_adapter import Origin
            from mcpkit.wire.http_sender import Sender
        # If two threads race here, `setdefault` gives both the same one.
        if place not in self._origins:
            self._origins.setdefault(
                place, Origin(url, self._settings, self._timer, self._closes_idle)
            )
        if place == self._home:
            sender = Sender(self.url, self._origins[place], self._settings)
        else:
            sender = Sender(url, self._origins[place], HTTPSettings.anonymous())
        return self._senders.setdefault(place, sender)

    def _bind(self) -> Credentials:
        with self._binding:
            if self.credentials is None:
                # The copy shares our connections, and its requests end when we are closed.
                for_login = copy.copy(self)
                for_login._settings = self._settings.without_authenticator()
                for_login._senders = {}
                authenticator: Authenticator = self._settings.authenticator
                self.credentials = authenticator.bind(self.url, for_login)
            return self.credentials

    def _finish(self, token: CancelToken) -> None:
        token.finish()
        self._under_way.discard(token)

    def _failure(self, error: Exception, url: str, token: CancelToken) -> MCPError:
        if self.closed.is_set():
            message = f'The client of "{self.name}" is closed.'
            return ClientClosed(message, server=self.name, outcome_unknown=token.sent > 0)
        connections = self._origins.get(origin(url))
        proxy = connections.proxy if connections else ""
        return http_errors.network_error(error, self.name, url, proxy, token)

    def _after_fork(self) -> None:
        for connections in self._origins.values():
            connections.after_fork()
        for sender in self._senders.values():
            sender.after_fork()
        was_closed = self.closed.is_set()
        self._set_up_connections(None)
        self._set_up_requests()
        if was_closed:
            self.closed.set()


class Response:
    """A response whose body is yet to be read, by one thread. Close it, or use ``with``.

    Attributes:
        status: The status code.
        ok: Whether that is 2xx.
        headers: Looked up without regard to case.
        content_type: In lower case, without parameters.
        url: Where it came from, after redirects. It may hold secrets: see `urls.shown`.
        raw: urllib3's response.
    """

    def __init__(self, http: HTTPSession, source: Origin, request: HTTPRequest, sent: Sent) -> None:
        self.raw = sent.response
        self.status: int = self.raw.status
        self.ok = 200 <= self.status < 300
        self.headers: Mapping[str, str] = self.raw.headers
        self.content_type = self.headers.get("Content-Type", "").partition(";")[0].strip().lower()
        self.url = request.url
        self._http = http
        self._origin = source
        self._token = request.token
        self._request_headers = sent.headers
        self._body: bytearray | None = None
        self._closed = False

    def __enter__(self) -> Response:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def location(self) -> str | None:
        """Where a redirect points."""
        if not (300 <= self.status < 400 and "Location" in self.headers):
            return None
        try:
            return urljoin(self.url, self.headers["Location"])
        except ValueError:
            return None

    def chunks(self) -> Iterator[bytes]:
        """The body, decompressed, as it arrives. There is no limit to its size."""
        is_compressed = "Content-Encoding" in self.headers
        step = _COMPRESSED_READ_STEP if is_compressed else _READ_STEP
        try:
            while True:
                chunk = self.raw.read1(step, decode_content=True)
                if not chunk:
                    break
                yield chunk
                self._token.check()  # what is buffered may take long to decompress
                if not is_compressed and self.raw.length_remaining == 0 and self.raw.isclosed():
                    return  # a read that finds nothing costs as much as any other
            # Where the end of the connection ends the body, cancelling looks just the same.
            self._token.check()
        except Exception as error:
            raise self._http._failure(error, self.url, self._token) from None

    def read(self) -> bytes | bytearray:
        """The whole body, or MessageTooLarge."""
        if self._body is None:
            body, limit = bytearray(), self._http.max_size
            for chunk in self.chunks():
                body += chunk
                if len(body) + (self.raw.length_remaining or 0) > limit:
                    raise codec.too_large(self._http.name, limit)
            self._body = body
        return self._body

    def json(self) -> Any:
        """The parsed body, or ProtocolError."""
        return codec.decode(self.read(), self._http.name)

    def events(self, parser: EventParser | None = None) -> Iterator[ServerSentEvent]:
        """The body as server-sent events. The size limit holds for each."""
        parser = parser or EventParser(self._http.max_size)
        for event in parser.parse(self.chunks()):
            if not isinstance(event, ServerSentEvent):
                raise codec.too_large(self._http.name, self._http.max_size)
            yield event

    def start_of_body(self) -> bytes | bytearray:
        """As much of an error's body as is worth reading and can be had. Never raises."""
        if self._body is None:
            self._body = body = bytearray()
            with contextlib.suppress(MCPError):
                for chunk in self.chunks():
                    body += chunk
                    if len(body) > _ERROR_BODY:
                        break
        return self._body[:_ERROR_BODY]

    def gist(self) -> str:
        """The start of the body on one line, without markup."""
        text = self._text()
        if self.content_type == "text/html" or text.lstrip().startswith("<"):
            text = http_errors.without_markup(text)
        return excerpt(text, 300)

    def error(self) -> HTTPError:
        """The exception for this status."""
        location, gist = self.location, self.gist()
        if location:
            target = http_errors.hide_keys_in_path(shown(location), self.url)
            detail = f", pointing to {target}. If you trust that URL, use it instead."
        elif gist:
            detail = f": {gist}"
        else:
            detail = "."
        if self.url.lower().startswith("http:"):  # with no tunnel, this may be the proxy's answer
            detail = http_errors.through(self._origin.proxy) + detail
        wait = self.headers.get("Retry-After", "")
        return http_errors.status_error(self._http.name, self.status, detail, self._text(), wait)

    def raise_for_status(self) -> None:
        if not self.ok:
            raise self.error()

    def set_deadline(self, deadline: Deadline) -> None:
        """Read the rest under another deadline."""
        self._token.cancel_at(deadline, self._http._timer)

    def drain(self) -> None:
        """Skip the rest, so that the connection can be kept, unless it is slow to come."""
        if self.raw.length_remaining != 0:
            self.set_deadline(Deadline(_DRAIN_SECONDS))
        with contextlib.suppress(MCPError):
            for _ in self.chunks():
                pass

    def close(self) -> None:
        """Keep the connection if the body was read to its end, and otherwise drop it."""
        if not self._closed:
            self._closed = True
            self.raw.close()
            self.raw.release_conn()
            self._http._finish(self._token)
            self._origin.mark_used()

    def _discard(self) -> None:
        """Free the connection for the next attempt, but keep enough of the body for `error()`."""
        self.start_of_body()
        self.raw.close()
        self.raw.release_conn()

    def _text(self) -> str:
        text = self.start_of_body().decode(errors="replace")
        return http_errors.hide_secrets(text, self.url, self._request_headers)


class Upload:
    """A multipart body. `fields` maps names to text, or to (file name, bytes, content type).

    `on_progress(sent, total)` is told of bytes, in the thread that sends.
    """

    def __init__(
        self,
        fields: Mapping[str, str | tuple[str, bytes, str]],
        on_progress: Callable[[int, int], object] | None = None,
    ) -> None:
        with lazy_import("urllib3"):
            from urllib3 import encode_multipart_formdata
        self._data, self.content_type = encode_multipart_formdata(fields)
        self._on_progress = on_progress

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[bytes]:
        for start in range(0, len(self), _UPLOAD_STEP):
            yield self._data[start : start + _UPLOAD_STEP]
            if self._on_progress:
                self._on_progress(min(start + _UPLOAD_STEP, len(self)), len(self))


def _with_query(url: str, params: Mapping[str, Any]) -> str:
    query = _encoded(params)
    if not query:
        return url
    separator = "&" if "?" in url else "?"
    return url + separator + query


def _encoded(fields: Mapping[str, Any]) -> str:
    return urlencode({name: one for name, one in fields.items() if one is not None}, doseq=True)
