"""Requests to the REST API: the token, what may be sent again, and how a reply is read."""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeVar

from mcpkit.boss.address import origin_of
from mcpkit.boss.debug import log
from mcpkit.boss.errors import SERVICE, add_advice
from mcpkit.boss.login import StoredLogin
from mcpkit.boss.settings import Config
from mcpkit.deadline import Deadline
from mcpkit.errors import ConfigError, ConnectFailed, HTTPError, MCPError, Timeout
from mcpkit.protocol import codec
from mcpkit.protocol.headers import checked_headers
from mcpkit.retry import Retry
from mcpkit.retry_loops import BlockingAttempts
from mcpkit.types import Json, as_object
from mcpkit.wire.http import HTTPSession, Response, Upload

T = TypeVar("T")
Reader = Callable[[Response], T]


class ApiRequest(NamedTuple):
    method: str
    path: str
    query: Json | None = None
    body: Json | None = None
    upload: Upload | None = None
    accept: str = "*/*"


class Service:
    """One organisation's API. A call without a deadline of its own gets `timeout`."""

    def __init__(
        self, config: Config, timeout: float | None, retry: Retry, http_options: Json
    ) -> None:
        self.origin = origin_of(config.base_url)
        self._token = config.token
        self._timeout = Deadline(timeout).seconds  # which checks it
        self._retry = retry
        self._http = HTTPSession(self.origin, name=SERVICE, **http_options)
        self._refused: str | None = None  # the last token that got a 401

    def fetch(self, call: ApiRequest, deadline: Deadline | None) -> Any:
        """The reply as JSON data, text or bytes, by its media type; None if it is empty."""
        # Within a long wait, such as a query's, one dead connection must not use up all the time.
        limit = self._timeout if deadline and call.method == "GET" else None
        return self._request(call, _content, deadline or Deadline(self._timeout), limit)

    def events(self, call: ApiRequest, deadline: Deadline | None) -> Generator[Json, None, None]:
        deadline = deadline or Deadline(self._timeout)
        with self._request(call, lambda opened: opened, deadline, None) as response:
            for event in response.events():
                if event.type == "DeploymentLogPayload":
                    yield as_object(codec.decode(event.data, SERVICE))

    def pause(self, seconds: float) -> None:
        self._http.closed.wait(seconds)

    def close(self) -> None:
        self._http.close()

    def _request(
        self, call: ApiRequest, read: Reader[T], deadline: Deadline, limit: float | None
    ) -> T:
        """`limit` is the seconds that one attempt may take, if it may not use all of `deadline`."""
        is_read = call.method == "GET"

        def attempt(token: str) -> T:
            own = Deadline(min(deadline.remaining(), limit)) if limit else deadline
            try:
                return self._attempt(call, token, read, own)
            except Timeout as error:
                if limit:  # There may be time for another attempt.
                    error.transient = True
                raise

        def send(token: str) -> T:
            once = functools.partial(attempt, token)
            attempts = BlockingAttempts(self._retry, deadline)
            return attempts.run(once, harmless=is_read, stop=self._http.closed)

        token = self._current_token(deadline)
        try:
            return send(token)
        except HTTPError as error:
            if not (is_read and error.status == 401 and isinstance(self._token, StoredLogin)):
                raise
            renewed = self._current_token(deadline)
            if renewed == token:
                raise
        return send(renewed)

    def _attempt(self, call: ApiRequest, token: str, read: Reader[T], deadline: Deadline) -> T:
        try:
            response = self._http.send(
                call.method,
                f"{self.origin}/api/v1{call.path}",
                deadline,
                headers=checked_headers(
                    {"Accept": call.accept, "Authorization": f"Bearer {token}"}
                ),
                params=call.query,
                json=call.body,
                body=call.upload,
            )
            # No query and no body: either may hold a secret under any name.
            log.debug("%s %s: %d", call.method, call.path, response.status)
            if not response.ok:
                with response:
                    raise response.error()
            return read(response)
        except MCPError as error:
            self._annotate(error, call, token)
            raise

    def _annotate(self, error: MCPError, call: ApiRequest, token: str) -> None:
        if call.method == "GET":
            error.outcome_unknown = False  # a read changes nothing
        elif not isinstance(error, ConnectFailed):
            error.transient = False  # the service documents no refusal that is safe to repeat
        if not isinstance(error, HTTPError):
            log.debug("%s %s: %s", call.method, call.path, type(error).__name__)
        elif error.status == 401:
            self._refused = token
            add_advice(error, "Check the API key, or run: mcpboss config login")

    def _current_token(self, deadline: Deadline) -> str:
        if isinstance(self._token, StoredLogin):
            return self._token.get(deadline, self._refused).strip()
        token = self._token()
        if not (isinstance(token, str) and token.strip()):
            raise ConfigError(f"The API key or token for {SERVICE} is empty, or is not text.")
        return token.strip()


def _content(response: Response) -> Any:
    with response:
        data, kind = response.read(), response.content_type
    if not data:
        return None
    if kind.endswith("json"):
        return response.json()
    is_text = kind.startswith("text/") or kind.endswith("xml")
    return data.decode(errors="replace") if is_text else bytes(data)
