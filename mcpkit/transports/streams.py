"""The streams that Streamable HTTP opens with a GET: the rest of an answer, and unasked news."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Mapping

from mcpkit.deadline import Deadline
from mcpkit.errors import ConnectionLost, HTTPError, MCPError, ProtocolError
from mcpkit.retry import Attempts, Retry
from mcpkit.transports.base import Receiver
from mcpkit.transports.posting import EVENT_STREAM, Post
from mcpkit.transports.replies import is_session_lost, pass_on
from mcpkit.wire.http import HTTPSession, Response
from mcpkit.wire.sockets import CancelToken
from mcpkit.wire.sse import EventParser

log = logging.getLogger("mcpkit")

SESSION_ID = "Mcp-Session-Id"

#: Passes a stream's messages on. True once the answer has come; False if the stream ends first.
ReadAnswer = Callable[[Post, Response, EventParser], bool]

_RESUME_RETRY = Retry(attempts=4, backoff=0.1, max_backoff=2.0)
_LISTEN_RETRY = Retry(max_backoff=30.0)
_LONGEST_PAUSE = 3600.0


class SessionStreams:
    """Opens the streams of the session that `headers` name, and again when they end."""

    def __init__(self, name: str, http: HTTPSession, headers: Mapping[str, str]) -> None:
        self._name = name
        self._http = http
        self._headers = headers

    def resume(self, post: Post, parser: EventParser, read_answer: ReadAnswer) -> None:
        """Ask for the rest of a stream, for as long as the server has it. Never post again."""
        # A server may end any number of streams that have no news, but may fail only a few.
        without_news = Attempts(_RESUME_RETRY)
        failed = Attempts(_RESUME_RETRY, post.token.deadline)
        after_failure = 0.0
        while True:
            pause = _pause(parser, without_news, without_news.next_delay())
            if not post.token.sleep(max(after_failure, pause)):
                return  # the request was given up
            last_seen = parser.last_id
            try:
                with self._open(parser, post.token, post.keeps_cookies) as response:
                    if read_answer(post, response, parser):
                        return
                failed.reset()
                after_failure = 0.0
            except MCPError as error:
                after_failure = self._delay_to_resume(error, failed)
            if parser.last_id != last_seen:
                without_news.reset()

    def listen(
        self, receiver: Receiver, tried: threading.Event, lose_session: Callable[[], bool]
    ) -> None:
        """Keep a stream open for what the server says unasked, unless it offers none.

        Args:
            tried: It is set once the first try has worked or failed.
            lose_session: Told that the server has forgotten the session. True ends the listening.
        """
        parser = EventParser(self._http.max_size)
        attempts = Attempts(_LISTEN_RETRY)
        has_worked = False
        while True:
            retry_after = 0.0
            try:
                with self._open(parser, CancelToken(Deadline(None))) as response:
                    has_worked = True
                    tried.set()
                    attempts.opened()
                    for event in parser.parse(response.chunks()):
                        attempts.reset()
                        pass_on(event, receiver, self._http.max_size)
            except MCPError as error:
                tried.set()
                if not self._should_listen_again(error, parser, has_worked, lose_session):
                    log.debug("No listening stream: %s", error.args[0])
                    return
                retry_after = min(error.retry_after or 0.0, _LONGEST_PAUSE)
            pause = _pause(parser, attempts, attempts.delay_to_reopen())
            if self._http.closed.wait(max(retry_after, pause)):
                return

    def _delay_to_resume(self, error: MCPError, failed: Attempts) -> float:
        """Seconds to wait after a failure to resume. Raises if the request must be given up."""
        if isinstance(error, ProtocolError) and error.outcome_unknown:
            raise error  # the answer came, and cannot be read
        delay = failed.delay_after(error, harmless=True)
        if delay is None:
            message = (
                f'The connection to "{self._name}" ended before the answer came, '
                f"and was not resumed: {error.args[0].rstrip('.')}."
            )
            raise ConnectionLost(message, server=self._name, outcome_unknown=True) from None
        return delay

    def _should_listen_again(
        self,
        error: MCPError,
        parser: EventParser,
        has_worked: bool,
        lose_session: Callable[[], bool],
    ) -> bool:
        if error.transient:
            return True
        if not has_worked:
            return False  # the server offers none
        if not isinstance(error, HTTPError):
            return True  # a proxy's page during a deployment, say
        is_lost = is_session_lost(error, SESSION_ID in self._headers, greeted=True)
        if is_lost and not parser.last_id and lose_session():
            return False
        if error.status != 401:  # the next call renews an expired token
            parser.last_id = ""  # the server may only have forgotten this event
        return error.status != 405

    def _open(
        self, parser: EventParser, token: CancelToken, keeps_cookies: bool = True
    ) -> Response:
        """GET a stream from where `parser` left off, or raise."""
        headers = {**self._headers, "Accept": EVENT_STREAM}
        if parser.last_id:
            # Headers go out as Latin-1, so this sends the id's own UTF-8 bytes.
            headers["Last-Event-ID"] = parser.last_id.encode().decode("latin-1")
        response = self._http.send(
            "GET",
            self._http.url,
            token.deadline,
            headers=headers,
            token=token,
            may_log_in=False,
            keeps_cookies=keeps_cookies,
        )
        if response.ok and response.content_type == EVENT_STREAM:
            return response
        with response:
            if response.ok:
                raise ProtocolError(f'"{self._name}" offers no stream.', server=self._name)
            error = response.error()
            error.transient |= response.status == 409  # it thinks that our last stream is open
            raise error


def _pause(parser: EventParser, attempts: Attempts, backoff: float) -> float:
    """Seconds before reopening a stream: what the server asked for, or else our `backoff`."""
    if parser.retry is None:
        return backoff
    if attempts.failures > 1:  # a server that asks for no pause must not cause a busy loop
        return min(max(parser.retry, 0.1), _LONGEST_PAUSE)
    return min(parser.retry, _LONGEST_PAUSE)
