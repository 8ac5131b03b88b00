"""What an `OAuth` does outside any client: logging in and out, and telling who is logged in."""

from __future__ import annotations

import base64
import contextlib
import functools
import warnings

from mcpkit.auth.accounts import account_of, names_subject
from mcpkit.auth.assertions import read_assertion
from mcpkit.auth.authorizer import Authorizer
from mcpkit.auth.challenge import Challenge, challenge_of
from mcpkit.auth.code_flow import read_answer
from mcpkit.auth.renewal import EXCHANGE_SECONDS
from mcpkit.auth.secret_record import OUTAGE_SECONDS
from mcpkit.auth.settings import Settings
from mcpkit.auth.web import PendingLogins
from mcpkit.deadline import Deadline
from mcpkit.errors import AuthError, ConfigError, MCPError, MCPWarning
from mcpkit.retry import ENDLESS, Retry
from mcpkit.retry_loops import BlockingAttempts
from mcpkit.transports.keywords import HTTPKeywords
from mcpkit.types import Json
from mcpkit.wire.http import HTTPSession, Response
from mcpkit.wire.urls import as_http, shown

# A request that does nothing, to get the server's challenge.
_PING = {"jsonrpc": "2.0", "id": 0, "method": "ping"}
_ACCEPT = {"Accept": "application/json, text/event-stream"}
_UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": base64.b64encode(bytes(16)).decode(),  # The answer to it is not checked.
    "Sec-WebSocket-Protocol": "mcp",
}
# Long enough for the lease of a worker that died to expire.
_LOCK_SECONDS = 4 * EXCHANGE_SECONDS
_SAVE_RETRY = Retry(attempts=ENDLESS, backoff=0.05, max_backoff=0.5)


class OAuthAuthenticator:
    """What the rest of mcpkit asks of an `OAuth` or a `UserOAuth`. `authenticator_of` gives it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def bind(self, url: str, http: HTTPSession) -> Authorizer:
        return Authorizer(self._settings, url, http)

    def holder(self) -> Json:
        """As much of `who` as the settings tell, for a cassette's replay, which has no login."""
        settings = self._settings
        known = {"client": settings.client_id, "user": settings.user, "file": settings.token_file}
        if settings.assertion and not callable(settings.assertion):
            return {**known, "assertion": str(settings.assertion)}
        return known

    def who(self, url: str, deadline: Deadline, options: HTTPKeywords) -> Json | None:
        """For whom calls to `url` are made, the same in every process and after every refresh.

        None is nobody. It reads the stored login. If there is none it logs in, as the call that
        follows would, so it may block, and raise whatever a call raises. `options` are the
        client's.
        """
        settings = self._settings
        known: Json = {"client": settings.client_id, "user": settings.user}
        if settings.assertion and settings.user is None:
            return {**known, "account": account_of(read_assertion(settings, shown(url)))}
        if settings.assertion:
            return known
        with _session(url, options) as http:
            authorizer = Authorizer(settings, http.url, http)
            login = authorizer.stored_login()
            if not login and (settings.login != "never" or authorizer.cache.may_have_login()):
                login = authorizer.ensure_login(_challenge(http, url, deadline), deadline)
        if login is None:
            return None
        if settings.is_service:
            return known
        if settings.user is not None and not names_subject(login.owner()):
            return known  # The application's ID for the user lasts from one login to the next.
        return {**known, "account": login.owner()}


def log_in(settings: Settings, url: str, options: HTTPKeywords) -> None:
    with _session(url, options) as http:
        authorizer = Authorizer(settings, http.url, http)
        authorizer.log_in(_challenge(http, url, Deadline(EXCHANGE_SECONDS)))


def finish(settings: Settings, callback_url: str, options: HTTPKeywords) -> str:
    """Finish a web login. Returns the URL of its MCP server."""
    answer = read_answer(callback_url)
    url, pending = PendingLogins(settings).take(answer.get("state", ""))
    with _session(url, options) as http:
        authorizer = Authorizer(settings, url, http)
        login = authorizer.flows.finish(pending, answer)
        # The code is spent, so a store that fails for a moment is waited for.
        save = functools.partial(authorizer.cache.save, login, Deadline(_LOCK_SECONDS))
        BlockingAttempts(_SAVE_RETRY, Deadline(OUTAGE_SECONDS)).run(save, harmless=True)
    return url


def log_out(settings: Settings, url: str, options: HTTPKeywords) -> bool:
    with _session(url, options) as http:
        authorizer = Authorizer(settings, http.url, http)
        logins = authorizer.cache.clear(Deadline(_LOCK_SECONDS))
        for login in logins:
            try:
                authorizer.flows.revoke(login)
            except AuthError as error:
                message = f"The tokens were deleted here, but not revoked: {error}"
                warnings.warn(message, MCPWarning, stacklevel=3)
    return bool(logins)


def _challenge(http: HTTPSession, url: str, deadline: Deadline) -> Challenge | None:
    """What the server says to a request with no token. None if it lets that pass."""
    try:
        with _knock(http, url, deadline) as response:
            if response.status >= 500 or response.location:
                raise response.error()
    except MCPError as error:
        error.outcome_unknown = False  # That request changes nothing.
        raise
    return challenge_of(response.headers) if response.status == 401 else None


def _knock(http: HTTPSession, url: str, deadline: Deadline) -> Response:
    if url.strip().lower().startswith("ws"):  # A WebSocket server answers only a handshake.
        return http.send("GET", http.url, deadline, headers=_UPGRADE)
    return http.send("POST", http.url, deadline, headers=_ACCEPT, json=_PING)


def _session(url: str, options: HTTPKeywords) -> contextlib.closing[HTTPSession]:
    url = url.strip()
    unknown = set(options) - HTTPKeywords.__optional_keys__
    if unknown:
        raise ConfigError(f"{min(unknown)}= is not an option for logging in or out.")
    return contextlib.closing(HTTPSession(as_http(url), name=shown(url), **options))
