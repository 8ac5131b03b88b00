"""The signing keys that an issuer publishes: finding them, and following their rotation."""

from __future__ import annotations

import contextlib
import logging
import math
import threading
import time

from mcpkit.auth import urls
from mcpkit.deadline import Deadline
from mcpkit.errors import AuthError, ConfigError, MCPError, ProtocolError
from mcpkit.lifecycle import reset_after_fork
from mcpkit.types import Json, as_object
from mcpkit.wire.http import HTTPSession
from mcpkit.wire.urls import shown

log = logging.getLogger("mcpkit.server")

_FRESH_SECONDS = 300.0
_USABLE_SECONDS = 86400.0  # while the issuer is down
_UNKNOWN_KEY_SECONDS = 5.0  # between the fetches that unknown keys cause
_FAILURE_SECONDS = 1.0  # from a failed fetch until the next
_FETCH_SECONDS = 5.0
_MAX_BYTES = 1024 * 1024


class IssuerKeys:
    """One issuer's public keys, as JWKs. A method that needs a fetch raises AuthError if it fails.

    One thread fetches at a time. A thread that has usable keys never waits for another's fetch.
    """

    def __init__(self, issuer: str, jwks_url: str | None) -> None:
        option, url = ("issuer=", issuer) if jwks_url is None else ("jwks_url=", jwks_url)
        if not (isinstance(url, str) and urls.is_secure(url)):
            raise ConfigError(f"{option} takes an https URL, or an http one on this machine.")
        self._issuer = issuer
        self._jwks_url = jwks_url
        self._keys: list[Json] = []
        self._fetched_at = self._failed_at = self._searched_at = -math.inf
        self._after_fork()
        reset_after_fork(self._after_fork)

    def _after_fork(self) -> None:
        self._fetching = threading.Lock()  # guards changes to the keys and the three times

    def current(self) -> list[Json]:
        """The keys, fetched again if they are old."""
        if _age(self._fetched_at) < _FRESH_SECONDS:
            return self._keys
        is_usable = _age(self._fetched_at) < _USABLE_SECONDS
        if self._fetching.acquire(blocking=not is_usable):
            try:
                if _age(self._fetched_at) >= _FRESH_SECONDS:
                    self._fetch()
            except AuthError:
                if not is_usable:
                    raise
            finally:
                self._fetching.release()
        return self._keys

    def newer_than(self, known: list[Json]) -> list[Json]:
        """The keys for a token that none of `known` has signed. Anyone can send such tokens."""
        with self._fetching:
            if self._keys is not known:
                return self._keys
            is_down = self._failed_at > self._fetched_at
            if is_down or _age(self._searched_at) >= _UNKNOWN_KEY_SECONDS:
                self._fetch()
                self._searched_at = time.monotonic()
            return self._keys

    def _fetch(self) -> None:
        if _age(self._failed_at) >= _FAILURE_SECONDS:
            try:
                self._keys = self._download(Deadline(_FETCH_SECONDS))
                self._fetched_at = time.monotonic()
                return
            except MCPError as error:
                log.error("Cannot fetch the keys of %s: %s", shown(self._issuer), error.args[0])
                self._failed_at = time.monotonic()
        unavailable = AuthError(f"The keys of {shown(self._issuer)} cannot be fetched just now.")
        unavailable.transient = True
        raise unavailable

    def _download(self, deadline: Deadline) -> list[Json]:
        home = self._jwks_url or self._issuer
        with contextlib.closing(HTTPSession(home, max_size=_MAX_BYTES)) as http:
            url = self._jwks_url or self._discover(http, deadline)
            keys = as_object(http.fetch("GET", url, deadline).json()).get("keys")
        if not isinstance(keys, list):
            raise AuthError(f"{shown(url)} holds no list of keys.")
        return [key for key in keys if isinstance(key, dict) and key.get("use", "sig") == "sig"]

    def _discover(self, http: HTTPSession, deadline: Deadline) -> str:
        """The URL of the keys, from the issuer's metadata (OpenID Connect, or RFC 8414)."""
        root, tenant = urls.root(self._issuer), urls.path(self._issuer)
        places = [
            f"{root}{tenant}/.well-known/openid-configuration",
            f"{root}/.well-known/oauth-authorization-server{tenant}",
        ]
        for place in places:
            metadata: Json = {}
            with http.send("GET", place, deadline) as response:
                if not response.ok and response.error().transient:
                    raise response.error()
                with contextlib.suppress(ProtocolError):  # many sites answer any path with a page
                    metadata = as_object(response.json()) if response.ok else {}
            url = metadata.get("jwks_uri")
            if not isinstance(url, str):
                continue
            if metadata.get("issuer") != self._issuer:
                raise AuthError(
                    f"It calls itself {metadata.get('issuer')!r}. Give that as issuer=."
                )
            if not urls.is_secure(url):
                raise AuthError(f"Its keys are at {shown(url)}, which is not https.")
            return url
        raise AuthError("It publishes no metadata with a jwks_uri. Give jwks_url=.")


def _age(moment: float) -> float:
    return time.monotonic() - moment
