"""For whom a request is made, and which of its headers are credentials."""

from __future__ import annotations

import abc
import copy
import re
from collections.abc import Iterable, Mapping
from typing import Any

from mcpkit.deadline import DEFAULT
from mcpkit.errors import ConfigError
from mcpkit.lifecycle import lazy_import
from mcpkit.protocol.headers import checked_headers
from mcpkit.text import is_secret

_ALWAYS_CREDENTIALS = frozenset({"authorization", "cookie"})
# What `credential_headers=` replaces. docs/services.md states this rule.
_USUAL_CREDENTIALS = (
    r"^x-token$|(secret|password)$"
    r"|(api|auth|access|private|secret|session|subscription|user)[-_]?(key|token)$"
)
# These look like secrets, but name a thing or serve a proxy, and say nothing of the caller.
_NAMES_A_THING = (
    r"(?i)(partition|routing|shard|cache|sort|row|project|dedup[a-z]*|idempoten[a-z]*|[cx]srf|page"
    r"|continuation|next|cursor|sync|lock|fencing|request|trace|correlation)[-_]?(key|token)$"
    r"|^proxy-authorization$"
)


class Identity:
    """The user, headers and auth that a view or a call adds to its client's. It never changes.

    Two are equal if these are, and they belong to the same client.

    Args:
        client: Tells apart the identities of different clients, whose own credentials may differ.
        user, credential_headers: The client's options of those names.

    Attributes:
        has_credentials: Whether it takes the place of the client's own credentials.
    """

    def __init__(
        self, client: bytes, user: object = None, credential_headers: Iterable[str] | None = None
    ) -> None:
        self.user = user
        self.headers: Mapping[str, Any] = {}
        self.auth: Any = None
        self.has_credentials = False
        self._client = client
        self._credential_names = _checked_names(credential_headers)
        self._set_key()

    def is_credential(self, name: str) -> bool:
        """Whether a header of this name says who the caller is, in place of the client's own."""
        name = name.lower()
        if name in _ALWAYS_CREDENTIALS:
            return True
        if self._credential_names is not None:
            return name in self._credential_names
        return re.search(_USUAL_CREDENTIALS, name) is not None

    def may_be_credential(self, name: str) -> bool:
        """Whether a header or a query's parameter of this name must stay with its own user.

        Too many names are harmless here, so this rule is wider than that of `is_credential`.
        """
        if self.is_credential(name):
            return True
        return self._credential_names is None and suggests_credential(name)

    def without_credentials(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {name: one for name, one in fields.items() if not self.may_be_credential(name)}

    def own_url(self, url: str) -> str:
        """The client's `url`, less its login and keys if this identity replaces those."""
        if not self.has_credentials:
            return url
        with lazy_import("mcpkit.wire.urls"):  # which a command does not need
            from mcpkit.wire.urls import without_login, without_parameters
        return without_parameters(without_login(url), self.may_be_credential)

    def adding(
        self, headers: Mapping[str, Any], auth: Any = DEFAULT, user: object = DEFAULT
    ) -> Identity:
        """This identity with more headers, and with `auth` and `user` where they are given.

        A new `auth` or Authorization header replaces both old ones, and ``auth=None`` removes all
        credentials. New credentials belong to someone else, so they do not inherit `user`.
        """
        replaced = {name.lower() for name in headers}
        if auth is not DEFAULT:
            replaced.add("authorization")
        kept = {name: value for name, value in self.headers.items() if name.lower() not in replaced}
        if auth is None:
            kept = self.without_credentials(kept)

        new = copy.copy(self)
        new.headers = {**kept, **headers}
        if auth is not DEFAULT:
            new.auth = checked_auth(auth)
        elif "authorization" in replaced:
            new.auth = None
        if auth is not DEFAULT or any(map(self.is_credential, headers)):
            new.has_credentials = True
            new.user = None
        elif any(map(suggests_credential, headers)):
            new.user = None
        if user is not DEFAULT:
            new.user = user
        new._set_key()
        return new

    def adding_credentials(self, headers: Mapping[str, Any]) -> Identity:
        """The identity of a call with these headers of its own, of which only credentials count."""
        credentials = {
            name: value
            for name, value in headers.items()
            if self.may_be_credential(name) and (name.lower(), value) not in self._fields
        }
        return self.adding(credentials) if credentials else self

    def _set_key(self) -> None:
        self._fields = frozenset((name.lower(), value) for name, value in self.headers.items())
        # An in-process server keeps the user's object. An equal one may have other rights.
        user = (type(self.user), self.user) if is_name(self.user) else id(self.user)
        self._key = (self._client, self._fields, self.has_credentials, user, type(self.auth))
        self._hash = hash((self._key, _hash_of(self.auth)))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        return isinstance(other, Identity) and (self._key, self.auth) == (other._key, other.auth)

    def __repr__(self) -> str:
        return f"<Identity {self._hash % 2**64:016x}>"


class LoginAuth(abc.ABC):
    """The base of `OAuth` and `UserOAuth`: an ``auth=`` that makes requests of its own."""

    @abc.abstractmethod
    def _authenticator(self) -> Any:
        """The `Authenticator` that does its work. Users do not see it."""


def authenticator_of(auth: object) -> Any:
    """The `Authenticator` (http.py) behind a `LoginAuth`. None for any other ``auth=``."""
    return auth._authenticator() if isinstance(auth, LoginAuth) else None


def is_name(user: object) -> bool:
    """Whether `user` is text or an integer, and not an object for an in-process server."""
    return isinstance(user, str | int) and not isinstance(user, bool)


def suggests_credential(name: str) -> bool:
    """Whether a header, parameter or variable of this name may hold someone's credential."""
    return is_secret(name) and not re.search(_NAMES_A_THING, name)


def checked_auth(auth: Any) -> Any:
    if isinstance(auth, (tuple, list)) and len(auth) == 2:
        if None in auth:  # requests would send the word "None"
            raise ConfigError("The user and the password of auth= must be text, not None.")
        return tuple(auth)
    if isinstance(auth, type):
        raise ConfigError(f"auth= takes an object: write {auth.__name__}(...).")
    if auth is None or callable(auth) or isinstance(auth, LoginAuth):
        return auth
    raise ConfigError(
        "auth= takes mcpkit.OAuth(), a (user, password) pair or a requests auth. "
        'For a token, pass headers={"Authorization": "Bearer ..."}.'
    )


def _checked_names(names: Iterable[str] | None) -> frozenset[str] | None:
    if names is None:
        return None
    is_list = isinstance(names, list | tuple | set | frozenset)
    if not (is_list and all(isinstance(name, str) for name in names)):
        raise ConfigError('credential_headers= takes a list of names, such as ["X-Tenant-Pass"].')
    return frozenset(name.lower() for name in checked_headers(dict.fromkeys(names, "")))


def _hash_of(auth: Any) -> int:
    try:
        return hash(auth)
    except TypeError:  # requests' own auth classes compare by value, but have no hash
        values = getattr(auth, "__dict__", {}).values()
        return hash(tuple(value for value in values if isinstance(value, (str, bytes))))
