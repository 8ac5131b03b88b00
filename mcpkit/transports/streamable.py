"""Streamable HTTP: each message is a POST, answered with one JSON message or a stream of them."""

from __future__ import annotations

import contextlib
import threading
from typing import Any

from mcpkit.deadline import Deadline
from mcpkit.errors import ConnectionLost, MCPError, ProtocolError
from mcpkit.protocol import codec
from mcpkit.text import excerpt
from mcpkit.transports.pool import SharedPool
from mcpkit.transports.posting import EVENT_STREAM, Post, PostingTransport
from mcpkit.transports.replies import session_expired
from mcpkit.transports.streams import SESSION_ID, SessionStreams
from mcpkit.wire.http import Response
from mcpkit.wire.identity import Identity
from mcpkit.wire.sse import UNFINISHED, EventParser, ServerSentEvent

_HANDSHAKE = ("initialize", "server/discover")
# The first calls wait this long for the listening stream, which may bring news of what they do.
# It is short because some proxies hold a stream's headers back until its first event.
_LISTEN_WAIT = 0.25


class SpeaksOldSSE(ProtocolError):
    """A POST was answered as the HTTP+SSE transport answers a GET."""


class StreamableTransport(PostingTransport):
    """The thread that posts a request also reads its answer.

    Only in a session do requests name one, a listening stream opens, and a broken answer can be
    resumed. The transport of an `identity`, of which a client may have thousands, listens only
    once it subscribes.
    """

    is_http = True

    def __init__(self, pool: SharedPool, identity: Identity | None = None) -> None:
        super().__init__(pool, identity)
        self._listening = threading.Lock()  # taken for good by whoever opens the listening stream
        self._tried_listening = threading.Event()

    # Requests.

    def request(self, post: Post) -> None:
        if post.method == "resources/subscribe":
            self._start_listening()
        names_session = self._in_session and SESSION_ID in self._session_headers
        greeted = post.method not in _HANDSHAKE
        with self._post(post, names_session=names_session, greeted=greeted) as response:
            if post.method == "initialize" and response.headers.get(SESSION_ID):
                self._session_headers = {SESSION_ID: response.headers[SESSION_ID]}
            if response.content_type != EVENT_STREAM:
                self._read_json(post, response)
                return
            parser = EventParser(self._http.max_size, early=True)
            if self._read_stream(post, response, parser):
                return
        can_resume = parser.last_id and (self._in_session or post.method == "initialize")
        if not can_resume:
            raise self._lost("ended before the answer came", outcome_unknown=True)
        self._streams().resume(post, parser, self._read_stream)

    def _read_json(self, post: Post, response: Response) -> None:
        body = response.read()
        response.close()  # before the caller wakes, so that its next call finds the connection
        hint = "Is this the URL of its MCP endpoint?"
        if not body:
            what = f"an empty {response.status}. {hint}"
        elif response.content_type == "text/html":
            what = f"a web page ({response.gist()}). {hint}"
        elif self._deliver(post, codec.decode(body, self.name)):
            return
        else:
            what = f"something that is not a reply to it: {response.gist()}"
        message = f'"{self.name}" answered {excerpt(post.method)} with {what}'
        raise ProtocolError(message, server=self.name, outcome_unknown=True)

    def _read_stream(self, post: Post, response: Response, parser: EventParser) -> bool:
        """Pass messages on. True once the answer has come; False if the stream ends first."""
        with contextlib.suppress(ConnectionLost):
            for event in response.events(parser):
                if self._read_event(post, event):
                    response.drain()
                    return True
        return False

    def _read_event(self, post: Post, event: ServerSentEvent) -> bool:
        """Pass on the event's message, if it has one. Returns whether that is the answer."""
        if event.type == "endpoint":
            problem = f'"{self.name}" speaks only HTTP+SSE. Pass transport="sse".'
            raise SpeaksOldSSE(problem, server=self.name)
        if event.type == "message" and not event.data.isspace():
            return self._deliver(post, codec.decode(event.data, self.name))
        if event.type == UNFINISHED:
            try:
                message = codec.decode(event.data, self.name)
            except ProtocolError:
                return False  # more of it is to come, or the stream was cut
            if _holds_reply(post, message):  # any other message comes again, once it is finished
                return self._deliver(post, message)
        return False

    def _deliver(self, post: Post, message: Any) -> bool:
        """Pass on a message that came in answer to `post`. Returns whether it holds the reply."""
        answered = _holds_reply(post, message)
        self._receiver.on_message(message)
        return answered

    # The session.

    def _session_began(self) -> None:
        if self._identity is None:
            self._start_listening()

    def _start_listening(self) -> None:
        if self._in_session and not self._closed:
            if self._listening.acquire(blocking=False):
                self._pool.streams.post(self._listen)
            self._tried_listening.wait(_LISTEN_WAIT)

    def _listen(self) -> None:
        self._streams().listen(self._receiver, self._tried_listening, self._lose_session)

    def _lose_session(self) -> bool:
        """The server has forgotten the session. Returns whether that ends the connection now."""
        # Requests under way learn their own fate first, and later ones are refused unsent.
        self._expired = True
        if self._tokens:
            return False
        self._receiver.on_end(session_expired(self.name))
        return True

    def _streams(self) -> SessionStreams:
        return SessionStreams(self.name, self._http, self._session_headers)

    def _end_session(self, deadline: Deadline) -> None:
        def delete() -> None:
            headers = self._session_headers
            with contextlib.suppress(MCPError):
                self._http.send(
                    "DELETE", self._url, deadline, headers=headers, may_log_in=False
                ).close()

        if SESSION_ID in self._session_headers and not self._expired:
            notices = self._pool.notices
            notices.post_or_run(delete, owner=self)  # on a worker, since a user's auth may block
            notices.wait_until_idle(deadline.remaining(), owner=self)


def _holds_reply(post: Post, message: Any) -> bool:
    """Whether a message or batch answers `post`. An error with no id is given that of `post`."""
    batch = message if isinstance(message, list) else [message]
    answered = False
    for one in batch:
        is_reply = isinstance(one, dict) and ("result" in one or "method" not in one)
        if not is_reply:
            continue
        if one.get("id") is None and "error" in one and "jsonrpc" in one:
            one["id"] = post.id
        if one.get("id") in (post.id, str(post.id)):
            answered = True
    return answered
