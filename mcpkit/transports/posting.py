"""What both HTTP transports do alike: each message is a POST, made on a pooled thread."""

from __future__ import annotations

import abc
import logging
import threading
from collections.abc import Mapping
from typing import NamedTuple, Protocol, cast

from mcpkit.concurrency.workers import Lane, Scheduler
from mcpkit.deadline import Deadline
from mcpkit.errors import ConnectionLost, MCPError, SessionExpired, Timeout, copy_of
from mcpkit.protocol import codec
from mcpkit.protocol.headers import is_protocol_header
from mcpkit.retry import Retry
from mcpkit.retry_loops import BlockingAttempts
from mcpkit.transports.base import Receiver, RequestId, Transport
from mcpkit.transports.pool import SharedPool
from mcpkit.transports.replies import refusal, session_expired
from mcpkit.types import Json
from mcpkit.wire.http import Response
from mcpkit.wire.identity import Identity
from mcpkit.wire.sockets import CancelToken

log = logging.getLogger("mcpkit")

EVENT_STREAM = "text/event-stream"
# For the last cancellations and the DELETE of the session, together.
CLOSING_SECONDS = 1.0

_POST_HEADERS = {"Content-Type": "application/json", "Accept": f"application/json, {EVENT_STREAM}"}
# For a notice, which no caller's deadline covers.
_NOTICE_SECONDS = 30.0
_NOTICE_RETRY = Retry(attempts=3, backoff=0.1)


class _HasThreads(Protocol):
    """Our own receiver, an `Endpoint`, also lends its client's threads. That is not public."""

    scheduler: Scheduler


class Post(NamedTuple):
    """A request on its way."""

    id: RequestId
    method: str
    body: bytes
    headers: Mapping[str, str]
    token: CancelToken

    @property
    def keeps_cookies(self) -> bool:
        """A call's own header may name its user, whose cookies must not go with other calls."""
        return all(map(is_protocol_header, self.headers))


class PostingTransport(Transport):
    """Posts requests and notices. A subclass says where the answer to a request comes from.

    A notice is a notification or a reply. Up to `max_connections` requests are under way, and more
    wait their turn. Notices and streams never wait for them, since a request may need those.

    A session begins when `notifications/initialized` is sent, which no request may overtake.
    """

    def __init__(self, pool: SharedPool, identity: Identity | None = None) -> None:
        self.name = pool.name
        self._pool = pool
        self._identity = identity
        self._session_headers: dict[str, str] = {}
        self._in_session = False
        self._expired = False  # the server has forgotten the session
        # Needs no lock: whoever pops an entry decides what is reported of that request.
        self._tokens: dict[RequestId, CancelToken] = {}
        self._ready = threading.Event()  # clear while the session is beginning
        self._ready.set()
        self._lock = threading.Lock()  # guards the next two; held throughout `start` and `close`
        self._started = False
        self._closed = False

    def start(self, receiver: Receiver, deadline: Deadline) -> None:
        with self._lock:
            if self._closed:
                raise self._lost("is closed")
            self._receiver = receiver
            scheduler = cast(_HasThreads, receiver).scheduler
            self._http = self._pool.join(self, self._identity, scheduler)
            self._url = self._http.url  # where messages are posted
            self._started = True

    def send(self, message: Json, headers: Mapping[str, str], deadline: Deadline | None) -> None:
        if self._closed:
            raise self._lost("is closed")
        body = codec.encode(message)
        method = message.get("method", "") if isinstance(message, dict) else ""
        if deadline:  # only a request has one
            post = Post(message["id"], method, body, headers, CancelToken(deadline))
            self._tokens[post.id] = post.token
            self._lane_for(post).post(self._run, post, owner=self)
        elif method == "notifications/initialized":
            self._ready.clear()
            self._session_headers = {**headers, **self._session_headers}
            self._in_session = True
            self._pool.notices.post(self._begin_session, body, owner=self)
        else:
            self._pool.notices.post(self._notify, body, headers, owner=self)

    def abort(self, request_id: RequestId) -> bool:
        token = self._tokens.pop(request_id, None)
        return token is not None and token.cancel()

    def close(self) -> None:
        with self._lock:
            was_closed, self._closed = self._closed, True
            if not self._started:
                return
            try:
                for token in self._tokens.copy().values():
                    token.cancel()
                if not was_closed:
                    deadline = Deadline(min(CLOSING_SECONDS, self._pool.closing.remaining()))
                    # The last cancellations get a moment to go out.
                    self._pool.notices.wait_until_idle(deadline.remaining() / 2, owner=self)
                    self._end_session(deadline)
            finally:
                self._http.close()
                self._ready.set()
        self._pool.leave(self)

    # For subclasses.

    @abc.abstractmethod
    def request(self, post: Post) -> None:
        """Post a request from this thread and pass on what comes back, or raise."""

    def _session_began(self) -> None:
        """The server has been sent `notifications/initialized`. Requests still wait."""

    def _end_session(self, deadline: Deadline) -> None:
        """Tell the server that we are closing."""

    # Requests.

    def _lane_for(self, post: Post) -> Lane:
        if post.method == "subscriptions/listen":  # its answer is a stream that never ends
            return self._pool.streams
        return self._pool.calls

    def _run(self, post: Post) -> None:
        if not self._ready.is_set():
            self._ready.wait()
        failure = None
        try:
            self.request(post)
        except MCPError as error:
            failure = error
        except BaseException as error:  # even running out of memory must not leave a call waiting
            failure = self._lost(f"met a {type(error).__name__}", outcome_unknown=True)
        was_aborted = self._tokens.pop(post.id, None) is None  # then whoever did that reports why
        if failure and not was_aborted and not self._closed:
            self._receiver.on_failure(post.id, failure)
        del failure  # or its traceback and this frame would keep each other alive

    def _post(self, post: Post, *, names_session: bool, greeted: bool) -> Response:
        """The open response to a request that the server has accepted. See `refusal`."""
        if self._expired:
            raise session_expired(self.name)
        headers = {**_POST_HEADERS, **post.headers}
        if self._in_session:
            headers.update(self._session_headers)
        response = self._http.send(
            "POST",
            self._url,
            post.token.deadline,
            headers=headers,
            body=post.body,
            token=post.token,
            may_log_in=post.method != "subscriptions/listen",  # it is renewed in the background
            keeps_cookies=post.keeps_cookies,
        )
        if response.ok:
            return response
        with response:
            error = refusal(response, self._pool.url, in_session=names_session, greeted=greeted)
        if isinstance(error, SessionExpired):
            self._expired = True
        raise error

    # Notices.

    def _notify(
        self, body: bytes, headers: Mapping[str, str], *, may_log_in: bool = False
    ) -> MCPError | None:
        """Post a notification or a reply. Nobody waits for it, so a failure is only returned."""
        deadline = Deadline(_NOTICE_SECONDS)
        headers = {**_POST_HEADERS, **headers, **self._session_headers}

        def post() -> None:
            with self._http.send(
                "POST", self._url, deadline, headers=headers, body=body, may_log_in=may_log_in
            ) as response:
                if not response.ok:
                    raise refusal(response, self._pool.url)
                response.drain()

        try:
            BlockingAttempts(_NOTICE_RETRY, deadline).run(
                post, harmless=False, stop=self._http.closed
            )
        except MCPError as error:
            log.debug("A notification or reply was not delivered: %s", error)
            return error
        return None

    def _begin_session(self, initialized: bytes) -> None:
        try:
            error = self._notify(initialized, {}, may_log_in=True)
            if error and (error.transient or isinstance(error, Timeout)):
                self._receiver.on_end(copy_of(error, transient=True))
            else:  # some servers refuse the notification, and work all the same
                self._session_began()
        finally:
            self._ready.set()

    def _lost(self, how: str, *, outcome_unknown: bool = False) -> ConnectionLost:
        message = f'The connection to "{self.name}" {how}.'
        return ConnectionLost(message, server=self.name, outcome_unknown=outcome_unknown)
