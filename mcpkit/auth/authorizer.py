"""Keeping one server's requests supplied with a token: reuse, else renew, else log in."""

from __future__ import annotations

import contextlib
import dataclasses
import shlex
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Literal

from mcpkit.auth.accounts import names_subject
from mcpkit.auth.cache import TokenCache
from mcpkit.auth.challenge import Challenge, challenge_of
from mcpkit.auth.discovery import Authority, Discovery, trust_advice
from mcpkit.auth.dpop import ProofSigner
from mcpkit.auth.flows import Flows
from mcpkit.auth.login import Login
from mcpkit.auth.login_refresher import LoginRefresher
from mcpkit.auth.renewal import EXCHANGE_SECONDS
from mcpkit.auth.settings import Settings
from mcpkit.auth.urls import is_loopback, root
from mcpkit.auth.web import PendingLogins
from mcpkit.deadline import Deadline
from mcpkit.errors import AuthError, ConfigError, LoginRequired, Timeout, copy_of
from mcpkit.storage.store import StoreError
from mcpkit.text import excerpt, printable
from mcpkit.wire.http import HTTPSession
from mcpkit.wire.urls import shown

Remedy = Literal["reuse", "renewal", "login"]

_MAX_ANSWER = 1024 * 1024

# By token file and server, when and how the last interactive login failed in this process.
_failures: dict[object, tuple[float, AuthError]] = {}


@dataclasses.dataclass
class _Attempt:
    """The request that this thread is making, so that a remedy that failed is not tried again."""

    sent_at: float = float("inf")
    remedy: Remedy | None = None  # what gave it the token that it carries
    next_remedy: Remedy | None = None


class Authorizer:
    """The `Credentials` of one session.

    It has no lock of its own, so it is safe across a fork. Threads and processes both use the
    cache's locks, and whoever gets one first checks whether the last holder has done the work.
    """

    def __init__(self, settings: Settings, url: str, http: HTTPSession) -> None:
        if settings.login == "web" and settings.user is None:
            raise ConfigError('With login="web", use oauth.for_user(user_id) in place of oauth.')
        http.max_size = _MAX_ANSWER
        self.cache = TokenCache(settings, url, http.closed)
        self.flows = Flows(settings, http)
        self._settings = settings
        self._http = http
        self._signer = ProofSigner()
        self._per_thread = threading.local()
        self._login: Login | None = None
        self.login_has_ended = False
        self._refresher = LoginRefresher(self.cache, self.flows)

    @property
    def _attempt(self) -> _Attempt:
        attempt: _Attempt = self._per_thread.__dict__.setdefault("attempt", _Attempt())
        return attempt

    def headers(self, method: str, url: str, deadline: Deadline) -> Mapping[str, str]:
        attempt = self._attempt
        attempt.remedy, attempt.next_remedy = attempt.next_remedy, None
        attempt.sent_at = time.monotonic()
        login = self._login
        # A person may have logged out, or in as someone else, in another process.
        if not (login and self._settings.is_service):
            login = self._reread_login()
        if login:
            login = self._refresher.fresh(login, deadline)
        self._login = login
        if not login:
            return {}
        if not login.dpop_key:
            return {"Authorization": f"Bearer {login.access_token}"}
        proof = self._signer.proof(login.dpop_key, method, url, login.access_token)
        return {"Authorization": f"DPoP {login.access_token}", "DPoP": proof}

    def responded(self, headers: Mapping[str, str]) -> None:
        self._signer.responded(headers)

    def challenged(
        self, status: int, headers: Mapping[str, str], sent: Mapping[str, str], deadline: Deadline
    ) -> bool:
        challenge = challenge_of(headers)
        if challenge.needs_nonce and "DPoP" in sent:  # the token was not refused
            self._attempt.next_remedy = self._attempt.remedy
            return "DPoP-Nonce" in headers
        if status == 403 and not challenge.lacks_scope:
            return False
        refused = sent.get("Authorization", "").partition(" ")[2]
        with _before_sending():
            self._login, self._attempt.next_remedy = self._remedy(challenge, refused, deadline)
        return True

    def check_login(self) -> None:
        if self._login and not self._settings.is_service:
            self._reread_login()

    def _reread_login(self) -> Login | None:
        """The stored login. If it is not that of the last request, `login_has_ended` is set."""
        used = self._login
        with _before_sending():
            stored = self.stored_login()
        if used is None or stored is used or self._settings.is_service:
            return stored
        if stored is None or stored.owner() != used.owner():
            self.login_has_ended = True
        return stored

    def stored_login(self) -> Login | None:
        """The login that the next request would carry."""
        return self._if_sufficient(self.cache.current())

    def ensure_login(self, challenge: Challenge | None, deadline: Deadline) -> Login | None:
        """Log in now if a later request could lead to that. None if the server has no logins."""
        if challenge is None and not self._may_be_asked_later():
            return None
        return self._remedy(challenge or Challenge(), "", deadline)[0]

    def _may_be_asked_later(self) -> bool:
        """Some servers answer anyone's ping and listings, and demand a login only for a call."""
        if self._settings.login == "never":
            return False
        try:
            return not self._discover(Challenge()).guessed
        except AuthError as error:
            if error.transient:
                raise
            return False

    def log_in(self, challenge: Challenge | None) -> None:
        """Log in anew, whatever is stored. `challenge` is None if the server made none."""
        authority = self._discover(challenge or Challenge())
        if challenge is None and authority.guessed:
            raise self._error("asks for no login, and names no authorization server.")
        held = self.cache.find(authority.issuer, authority.resource)
        scopes = self._scopes(challenge or Challenge(), authority, None)
        self._obtain(authority, scopes, held, Deadline(self._settings.login_timeout))

    def _remedy(
        self, challenge: Challenge, refused: str, deadline: Deadline
    ) -> tuple[Login, Remedy]:
        """The login to try now that the token `refused` has failed, and how it was got."""
        current = self.stored_login()
        if current and current.access_token != refused:
            return current, "reuse"
        if self._settings.login == "never" and not self.cache.may_have_login():
            raise self._needs_login([])

        # Asked each time, since a server may have moved to another issuer.
        authority = self._discover(challenge)
        held = self.cache.find(authority.issuer, authority.resource)
        scopes = self._scopes(challenge, authority, held)
        if held and self._if_sufficient(held) and (held.dpop_key or not authority.needs_dpop):
            if held.access_token != refused:
                return self.cache.link(held, deadline), "reuse"
            self._check_for_loop(challenge, held, scopes)
            if not challenge.lacks_scope and self._attempt.remedy != "renewal":
                endpoint = authority.metadata["token_endpoint"]
                seen = dataclasses.replace(held, token_endpoint=endpoint)
                renewed = self._refresher.renew(seen, deadline)
                if renewed:
                    return renewed, "renewal"
        if self._settings.login == "never":
            raise self._needs_login(scopes if challenge.lacks_scope else [])
        login = self._obtain(authority, scopes, held, deadline, is_step_up=challenge.lacks_scope)
        return login, "login"

    def _check_for_loop(self, challenge: Challenge, held: Login, scopes: list[str]) -> None:
        """Raise if another login for `scopes` would only be refused as `held` was."""
        why = f" It says: {excerpt(challenge.description)}" if challenge.description else ""
        if not set(scopes) <= set(held.scopes):
            return
        if challenge.lacks_scope:
            needed = excerpt(" ".join(challenge.scopes)) or "a scope"
            raise self._error(f"needs {needed}, which was asked for at login but not granted.{why}")
        # A web login ends in another request, so only a renewal shows that new tokens do not help.
        last_resort = "renewal" if self._settings.login == "web" else "login"
        if self._attempt.remedy == last_resort:
            raise self._error(f"refuses a token that was just issued for it.{why}")

    def _obtain(
        self,
        authority: Authority,
        scopes: list[str],
        known: Login | None,
        deadline: Deadline,
        *,
        is_step_up: bool = False,
    ) -> Login:
        """A new login in place of `known`. Concurrent callers share one login."""
        self._check_issuer(authority)
        if self._settings.login == "web":
            page = PendingLogins(self._settings).begin(
                self.cache.url, self.flows, authority, scopes
            )
            message = f'"{self._http.name}" needs a login. Send the user to this error\'s url.'
            raise LoginRequired(message, url=page, server=self._http.name)
        with contextlib.ExitStack() as stack:
            limit = deadline
            if not self._settings.is_service:
                stack.enter_context(deadline.paused())
                limit = Deadline(self._settings.login_timeout)
            try:
                stack.enter_context(self.cache.login_lock(authority.resource, limit))
            except Timeout:
                if self._settings.is_service:
                    raise
                raise self.flows.login_timed_out() from None
            held = self.cache.find(authority.issuer, authority.resource)
            # Another caller may have logged in while this one waited for the lock.
            if held and (known is None or held.obtained_at != known.obtained_at):
                if set(scopes) <= set(held.scopes):
                    return self.cache.link(held, limit)
                scopes = _union(held.scopes, scopes)
            if self._settings.is_service:
                login = self.flows.for_service(authority, scopes)
            else:
                login = self._ask_user(authority, scopes, limit)
            if is_step_up and held and not names_subject(login.owner()):
                login.account = held.owner()  # The person at work has only granted more scopes.
            return self.cache.save(login, Deadline(2 * EXCHANGE_SECONDS))

    def _ask_user(self, authority: Authority, scopes: list[str], limit: Deadline) -> Login:
        # Requests that waited for a login which failed get its error, and open no second page.
        failed_at, failure = _failures.get(self.cache.key, (0.0, None))
        if failure and failed_at > self._attempt.sent_at:
            raise copy_of(failure)
        try:
            return self.flows.authorization_code(authority, scopes, limit)
        except AuthError as error:
            error.transient = False  # a retry would ask the user to log in again
            _failures[self.cache.key] = (time.monotonic(), copy_of(error))
            raise

    def _discover(self, challenge: Challenge) -> Authority:
        with self.flows.time_limit() as limit:
            search = Discovery(self._http, self.cache.url, limit, self._settings.issuer)
            return search.find(challenge)

    def _check_issuer(self, authority: Authority) -> None:
        """A client that was registered by hand belongs to one issuer, and so does its secret."""
        last = self.cache.current()
        if self._settings.client_id and last and last.issuer != authority.issuer:
            raise self._error(
                f"has moved from {shown(last.issuer)} to {shown(authority.issuer)}, which is not "
                "where client_id= was used so far. If the client is registered there, name it as "
                "issuer=."
            )
        if self._settings.client_secret and not self._settings.issuer:
            issuer, url = authority.issuer, self.cache.url
            if root(issuer) != root(url) and not (is_loopback(issuer) and is_loopback(url)):
                raise self._error(
                    f"asks for the client secret to be sent to {shown(issuer)}, which is another "
                    f"site. It was not sent. {trust_advice(issuer)}."
                )

    def _scopes(self, challenge: Challenge, authority: Authority, held: Login | None) -> list[str]:
        wanted = _union(list(self._settings.scopes), challenge.scopes) or authority.scopes
        return _union(held.scopes if held else [], wanted)

    def _if_sufficient(self, login: Login | None) -> Login | None:
        """`login`, or None if a new login would meet `scopes=` or `dpop=` and this one does not."""
        settings = self._settings
        wanted = () if settings.login == "never" else settings.scopes
        if login and set(wanted) <= set(login.scopes) and (login.dpop_key or not settings.dpop):
            return login
        return None

    def _needs_login(self, scopes: list[str]) -> AuthError:
        settings, url = self._settings, self.cache.url
        words = ["mcpkit", "login", f"{shown(url)}?..." if "?" in url else shown(url)]
        for option, value in {
            "--scope": " ".join(scopes or settings.scopes),
            "--client-id": settings.client_id,
            "--client-secret": settings.client_secret and "...",
            "--client-metadata-url": settings.client_metadata_url,
            "--issuer": settings.issuer,
            "--redirect-uri": settings.redirect_uri,
            "--token-file": settings.token_file,
        }.items():
            if value:
                words += [option, value]
        if not settings.send_resource:
            words.append("--no-resource")
        if settings.dpop:
            words.append("--dpop")
        for name, value in settings.authorize_params:
            words += ["--authorize-param", f"{name}={value}"]
        need = "a login with more scopes" if scopes else "a login"
        return self._error(f"needs {need}. To log in, run: {printable(shlex.join(words))}")

    def _error(self, what: str) -> AuthError:
        return AuthError(f'"{self._http.name}" {what}', server=self._http.name)


@contextlib.contextmanager
def _before_sending() -> Iterator[None]:
    """A server may have a store too, so say that this one's failure stopped the request."""
    try:
        yield
    except StoreError as error:
        error.args = (f"{error.args[0]} It holds the logins, so the request did not run.",)
        raise


def _union(first: list[str], second: list[str]) -> list[str]:
    return list(dict.fromkeys(first + second))
