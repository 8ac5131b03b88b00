"""Logging in with the OIDC device flow (RFC 8628), and keeping the saved login fresh."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

from mcpkit.auth.renewal import EXCHANGE_SECONDS, Refresher, Tokens
from mcpkit.auth.tokens import Grant, OAuthError, json_object, post, request_token
from mcpkit.auth.urls import is_secure
from mcpkit.boss.address import default_url, origin_of
from mcpkit.boss.config_file import ConfigFile
from mcpkit.boss.debug import log
from mcpkit.boss.errors import SERVICE
from mcpkit.deadline import Deadline
from mcpkit.errors import AuthError, MCPError, Timeout
from mcpkit.retry import Retry
from mcpkit.retry_loops import BlockingAttempts
from mcpkit.text import excerpt
from mcpkit.types import Json
from mcpkit.wire.http import HTTPSession
from mcpkit.wire.urls import same_origin

_SCOPE = "openid profile email offline_access mcpboss.selfservice"
_DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
_REQUEST_SECONDS = 30.0
_INTERVAL = 5.0  # between polls unless the server says, and what "slow_down" adds


def log_in(
    file: ConfigFile, org_id: str, base_url: str | None, invite: Callable[[str, str], object]
) -> bool:
    """Have `invite(url, code)` ask a person, and save the login. Returns whether it is default."""
    # A bad id or a damaged file shows here, before anyone is asked.
    usual_url, saved = default_url(org_id), file.organisations()[0].get(org_id, {})
    base_url = origin_of(base_url or saved.get("baseUrl") or usual_url)
    client = {"client_id": f"{org_id}-cli"}
    with contextlib.closing(HTTPSession(base_url, name=SERVICE)) as http:
        deadline = Deadline(_REQUEST_SECONDS)
        metadata = _discover(http, deadline)
        token_url = _url(metadata, "token_endpoint")
        device_url = _url(metadata, "device_authorization_endpoint")
        offer = post(http, device_url, deadline, form={**client, "scope": _SCOPE})
        page = "verification_uri" + ("_complete" if offer.get("verification_uri_complete") else "")
        invite(_url(offer, page), str(offer.get("user_code")))
        form = {**client, "grant_type": _DEVICE_GRANT, "device_code": offer.get("device_code")}
        grant = _await_approval(http, token_url, form, offer)
    return file.save(org_id, {"tokens": _as_saved(grant)}, base_url=base_url)


def _await_approval(http: HTTPSession, token_url: str, form: Json, offer: Json) -> Grant:
    interval = _seconds(offer.get("interval")) or _INTERVAL
    code_lasts = Deadline(_seconds(offer.get("expires_in")) or 600.0)
    while interval < code_lasts.remaining():
        time.sleep(interval)
        try:
            return request_token(http, token_url, form, Deadline(_REQUEST_SECONDS))
        except OAuthError as refusal:
            if refusal.code == "slow_down":
                interval += _INTERVAL
            elif refusal.code != "authorization_pending":
                raise
        except MCPError as error:
            if not (error.transient or isinstance(error, Timeout)):
                raise
            interval *= 2
    raise AuthError("The code expired before it was confirmed. Log in again.", server=SERVICE)


class StoredLogin(Refresher[Tokens]):
    """The `token()` of an organisation in the file, which is read anew each time."""

    # Older pickles lack these, so each has a default.
    _http_options: Json | None = None
    # The file does not say when a token was issued, which tells how early a short one is due.
    _renewed_at = 0.0

    def __init__(self, file: ConfigFile, org_id: str, base_url: str, http_options: Json) -> None:
        self._http_options = http_options
        self._file = file
        self._org_id = org_id
        self._origin = origin_of(base_url)

    def __call__(self) -> str:
        return self.get(Deadline(_REQUEST_SECONDS), None)

    def get(self, deadline: Deadline, refused: str | None) -> str:
        """A token other than `refused`, which got a 401, if one can be had."""
        seen = self._tokens_of(self._file.entry(self._org_id))
        is_refused = seen.access_token == refused and seen.refresh_token
        if seen.access_token and not (seen.has_expired() or is_refused):
            return self.fresh(seen, deadline).access_token
        renewed = self.renew(seen, deadline)
        if not (renewed and renewed.access_token):
            raise self._ended("is missing or has expired")
        return renewed.access_token

    @contextlib.contextmanager
    def lend(self, seen: Tokens, deadline: Deadline) -> Iterator[Tokens]:
        with self._file.editing_entry(self._org_id, deadline) as entry:
            stored = self._tokens_of(entry)
            before = _as_saved(stored)
            yield stored
            if _as_saved(stored) != before:
                entry["tokens"].update(_as_saved(stored))

    def exchange(self, stored: Tokens) -> bool:
        if not stored.refresh_token:
            return False
        log.debug("Refreshing the login to %r", self._org_id)
        form = {
            "grant_type": "refresh_token",
            "refresh_token": stored.refresh_token,
            "client_id": f"{self._org_id}-cli",
        }
        http = HTTPSession(self._origin, name=SERVICE, **self._http_options or {})
        deadline = Deadline(EXCHANGE_SECONDS)
        try:
            url = _url(_discover(http, deadline), "token_endpoint")
            stored.update(request_token(http, url, form, deadline))
        except OAuthError as refusal:
            raise self._ended(f"could not be renewed: {refusal}") from None
        except MCPError as error:
            error.outcome_unknown = False  # The caller's own request was not sent.
            raise
        finally:
            http.close()
        self._renewed_at = stored.obtained_at
        return True

    def _tokens_of(self, entry: Json) -> Tokens:
        if origin_of(entry.get("baseUrl") or self._origin) != self._origin:
            raise self._ended("is now for another address")
        if entry.get("apiKey"):
            return Tokens(access_token=entry["apiKey"], obtained_at=0.0)
        saved = entry.get("tokens") or {}
        return Tokens(
            access_token=saved.get("access_token") or "",
            refresh_token=saved.get("refresh_token"),
            obtained_at=self._renewed_at,
            expires_at=saved.get("expires_at") or None,
        )

    def _ended(self, why: str) -> AuthError:
        org_id = excerpt(self._org_id)
        message = f'The saved login to "{org_id}" {why}. Run: mcpboss config login {org_id}'
        return AuthError(message, server=SERVICE)


def _discover(http: HTTPSession, deadline: Deadline) -> Json:
    if not is_secure(http.url):
        raise AuthError(f"A login needs https, and {http.url} is not.", server=SERVICE)
    url = f"{http.url}/.well-known/openid-configuration"
    read = functools.partial(
        http.fetch, "GET", url, deadline, headers={"Accept": "application/json"}
    )
    attempts = BlockingAttempts(Retry(), deadline)
    metadata = json_object(attempts.run(read, harmless=True, stop=http.closed))
    issuer = str(metadata.get("issuer"))
    if not same_origin(issuer, http.url):
        message = f'{url} names the issuer "{excerpt(issuer)}". Is the organisation\'s id right?'
        raise AuthError(message, server=SERVICE)
    return metadata


def _url(reply: Json, field: str) -> str:
    url = reply.get(field)
    if not (isinstance(url, str) and is_secure(url)):
        raise AuthError(f'{SERVICE} gave no https address as its "{field}".', server=SERVICE)
    return url


def _seconds(value: Any) -> float | None:
    return float(value) if isinstance(value, (int, float)) and 0 < value < 1e9 else None


def _as_saved(tokens: Grant | Tokens) -> Json:
    return {
        "access_token": tokens.access_token,
        "refresh_token": tokens.refresh_token,
        "expires_at": tokens.expires_at or 0,
    }
