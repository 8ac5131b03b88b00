"""From an MCP server's URL to its authorization server (RFC 9728, RFC 8414, OpenID Connect).

A server with no resource metadata is taken to be its own authorization server, as in 2025-03-26. If
it has no metadata at all, /authorize, /token and /register are used. Metadata under a gateway's
stage, as in /prod/.well-known/..., is found too.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterable
from typing import Any

from mcpkit.auth import urls
from mcpkit.auth.challenge import Challenge
from mcpkit.auth.tokens import HEADERS, cannot_log_in, json_object
from mcpkit.deadline import Deadline
from mcpkit.errors import AuthError
from mcpkit.text import excerpt
from mcpkit.types import Json
from mcpkit.wire.http import HTTPSession
from mcpkit.wire.urls import is_this_machine, same_origin, shown

_MAX_REDIRECTS = 3
_ENDPOINTS = [f"{one}_endpoint" for one in ("authorization", "token", "registration", "revocation")]
_RESOURCE = "/.well-known/oauth-protected-resource"
_OAUTH = "/.well-known/oauth-authorization-server"
_DPOP_REQUIRED = "dpop_bound_access_tokens_required"
_OPENID = "/.well-known/openid-configuration"


@dataclasses.dataclass(frozen=True)
class Authority:
    """The authorization server of one MCP server. Its `metadata` has been checked.

    Attributes:
        issuer: Its name in stored logins. Given `issuer=`, the metadata may have another.
        resource: What the tokens are for, in the server's own spelling.
        scopes: What the server says that basic use takes.
        guessed: Nothing was published, so the endpoints are the defaults of 2025-03-26.
        needs_dpop: The server takes no bearer tokens.
    """

    issuer: str
    resource: str
    scopes: list[str]
    metadata: Json
    guessed: bool = False
    needs_dpop: bool = False

    def endpoint(self, kind: str) -> str | None:
        return self.metadata.get(f"{kind}_endpoint") or None

    def supported(self, what: str) -> list[str]:
        return _strings(self.metadata.get(f"{what}_supported"))


class Discovery:
    """Finds the authorization server of the MCP server at `url`.

    `trusted` is the user's `issuer=`. Only that one is accepted, and its metadata may then have
    the faults that real providers' metadata has.
    """

    def __init__(
        self, http: HTTPSession, url: str, deadline: Deadline, trusted: str | None = None
    ) -> None:
        self._http = http
        self._url = url
        self._deadline = deadline
        self._trusted = trusted

    def find(self, challenge: Challenge) -> Authority:
        base = self._check(urls.root(self._url))
        described = self._resource_metadata(base, challenge.metadata_url)
        resources = _strings(described.get("resource")) or [urls.without_query(self._url)]
        resource = next((one for one in resources if urls.covers(one, self._url)), None)
        if resource is None:
            raise self._error(f"its metadata is that of another server, {shown(resources[0])}")

        # Before 2025-06-18, a server was its own authorization server.
        listed = _strings(described.get("authorization_servers")) or [self._trusted or base]
        named, metadata = self._choose(listed)
        if metadata:
            scopes = " ".join(_strings(described.get("scopes_supported"))).split()
            needs_dpop = challenge.needs_dpop or described.get(_DPOP_REQUIRED) is True
            issuer = self._issuer(named, metadata)
            return Authority(issuer, resource, scopes, metadata, needs_dpop=needs_dpop)
        if described or named != base:
            raise self._error(f"its authorization server, {shown(named)}, publishes no metadata")
        defaults = {
            "authorization_endpoint": f"{base}/authorize",
            "token_endpoint": f"{base}/token",
            "registration_endpoint": f"{base}/register",
            "code_challenge_methods_supported": ["S256"],
        }
        return Authority(base, resource, [], defaults, guessed=True)

    def metadata(self, issuer: str) -> Json:
        """What `issuer` publishes, or {}. Its endpoints have been checked."""
        base, tenant = urls.root(self._check(issuer)), urls.path(issuer)
        places = [
            f"{base}{_OAUTH}{tenant}",
            f"{base}{_OPENID}{tenant}",
            f"{base}{tenant}{_OPENID}",
        ]
        metadata = self._first(places, "token_endpoint")
        if tenant and not metadata:  # where no specification puts it, but some providers do
            metadata = self._first([f"{base}{tenant}{_OAUTH}"], "token_endpoint")
        for name in _ENDPOINTS:
            endpoint = metadata.get(name)
            if endpoint:
                if self._trusted and isinstance(endpoint, str):
                    metadata[name] = urls.resolve(f"{base}{tenant}/", endpoint)
                elif str(endpoint).startswith("/"):
                    raise self._distrust(issuer, "has relative endpoints")
                self._check(metadata[name])
        return metadata

    def _resource_metadata(self, base: str, hint: str | None) -> Json:
        path = urls.path(self._url)
        places = [urls.resolve(self._url, hint)] if hint else []
        places += [f"{base}{_RESOURCE}{path}", f"{base}{_RESOURCE}"]
        described = self._first(places, "resource")
        if described:
            return described
        # A gateway may serve everything under a stage, such as /prod. Since that is a guess, a
        # failure there does not count as an outage.
        places = [
            f"{base}{stage}{_RESOURCE}{rest}"
            for stage in urls.parents(self._url)
            for rest in (path.removeprefix(stage), "")
        ]
        with contextlib.suppress(AuthError):
            return self._first(places, "resource")
        return {}

    def _choose(self, listed: list[str]) -> tuple[str, Json]:
        """One of the authorization servers that the MCP server lists, and its metadata."""
        trusted = self._trusted
        for named in listed:
            if trusted is None or urls.same_issuer(named, trusted):
                return named, self.metadata(named)
        assert trusted
        # The server may list another address of the trusted provider, whose metadata says so.
        for named in listed:
            if same_origin(named, trusted):
                metadata = self.metadata(named)
                claimed = str(metadata.get("issuer")).removesuffix("/")
                if urls.fits_issuer(claimed, trusted.removesuffix("/")):
                    return named, metadata
        raise self._error(f"it uses {shown(listed[0])}, and not issuer={trusted!r}")

    def _issuer(self, named: str, metadata: Json) -> str:
        claimed = metadata.get("issuer")
        if isinstance(claimed, str) and urls.same_issuer(claimed, self._trusted or named):
            return claimed
        if self._trusted:
            return self._trusted
        fault = f"names another issuer, {excerpt(str(claimed))}" if claimed else "names no issuer"
        raise self._distrust(named, fault)

    def _distrust(self, issuer: str, fault: str) -> AuthError:
        return self._error(f"the metadata of {shown(issuer)} {fault}. {trust_advice(issuer)}")

    def _first(self, places: Iterable[str], field: str) -> Json:
        """The first document that has `field`, or {}. Many sites answer any path with a page."""
        failure = None
        for place in dict.fromkeys(places):
            for _ in range(_MAX_REDIRECTS + 1):
                self._check(place)
                with self._http.send("GET", place, self._deadline, headers=HEADERS) as got:
                    document = json_object(got)
                if not got.location:
                    break
                place = got.location
            if got.ok and any(_strings(document.get(field))):
                return document
            if not got.ok and got.error().transient:
                failure = self._error(f"{shown(place)} answered HTTP {got.status}")
                failure.transient = True
        if failure:  # The document may exist, so the older defaults must not be used.
            raise failure
        return {}

    def _check(self, url: Any) -> str:
        if not (isinstance(url, str) and urls.is_secure(url)):
            raise self._error(f"OAuth needs https, except on localhost, and not {shown(str(url))}")
        if is_this_machine(url) and not is_this_machine(self._url):
            raise self._error(f"it is remote, yet points to this machine, at {shown(url)}")
        return url

    def _error(self, why: str) -> AuthError:
        return cannot_log_in(self._http.name, why)


def trust_advice(issuer: str) -> str:
    return f"If you trust this provider, give issuer={shown(issuer)!r} (or --issuer)"


def _strings(value: Any) -> list[str]:
    """The strings of a list. Servers also send one string for a list, and a list for one."""
    return [one for one in (value if isinstance(value, list) else [value]) if isinstance(one, str)]
