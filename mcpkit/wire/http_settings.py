"""What goes into an HTTP request: the options of its session, checked once, and its own parts."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from mcpkit.errors import ConfigError
from mcpkit.protocol.headers import checked_headers
from mcpkit.text import excerpt
from mcpkit.wire.identity import Identity, authenticator_of, checked_auth

if TYPE_CHECKING:
    from mcpkit.wire.sockets import CancelToken

HTTP_OPTIONS = ("headers", "auth", "verify", "cert", "proxies", "session")

#: While a cassette records, it is told the credentials that each request carried, to hide them.
credential_watchers: list[Callable[[Mapping[str, str]], None]] = []


class HTTPRequest(NamedTuple):
    """One HTTP request, before the session's headers, auth and cookies are added."""

    method: str
    url: str
    headers: Mapping[str, str]
    body: Any  # bytes, an `Upload` or None
    token: CancelToken
    keeps_cookies: bool


class HTTPSettings:
    """The options named in `HTTP_OPTIONS`. None leaves one to `session` and the environment.

    Attributes:
        auth, authenticator: What ``auth=`` gave: a requests auth, or else an `Authenticator`.
        identity: The one that `for_identity` has applied, if any.
        may_find_login: Whether a login may come from the session, the URL or ~/.netrc.
    """

    identity: Identity | None = None

    def __init__(
        self,
        *,
        headers: Mapping[str, object] | None = None,
        auth: Any = None,
        verify: Any = None,
        cert: Any = None,
        proxies: Mapping[str, str] | None = None,
        session: Any = None,
    ) -> None:
        if not isinstance(headers, Mapping | None) or not isinstance(proxies, Mapping | None):
            raise ConfigError("headers= and proxies= each take a dict.")
        self.session = _checked_session(session)
        self.headers = checked_headers(headers or {})
        self._set_auth(checked_auth(auth))
        self.may_find_login = self.authenticator is None
        self.verify = _checked_verify(verify)
        self.cert = _checked_cert(cert)
        self.proxies = _checked_proxies(proxies or {})

    def for_identity(self, identity: Identity | None) -> HTTPSettings:
        """With the identity's headers added. If it has credentials, they replace all of ours."""
        if identity is None:
            return self
        new = copy.copy(self)
        new.identity = identity
        if identity.has_credentials:
            new.headers = identity.without_credentials(self.headers)
            new._set_auth(identity.auth)
            new.may_find_login = False
        new.headers = {**new.headers, **identity.headers}
        return new

    def without_authenticator(self) -> HTTPSettings:
        """For the requests that the authenticator itself makes."""
        new = copy.copy(self)
        new.authenticator = None
        return new

    @classmethod
    def anonymous(cls) -> HTTPSettings:
        """For another origin than the session's, which gets no header, login or cookie."""
        new = cls()
        new.may_find_login = False
        return new

    def _set_auth(self, auth: Any) -> None:
        self.authenticator = authenticator_of(auth)
        self.auth = None if self.authenticator else auth


def _checked_session(session: Any) -> Any:
    if isinstance(session, type):
        raise ConfigError(f"session= takes an object: write {session.__name__}(...).")
    if not (session is None or hasattr(session, "get_adapter")):
        raise ConfigError(f"session= takes a requests.Session, not a {type(session).__name__}.")
    return session


def _checked_verify(verify: Any) -> Any:
    is_context = hasattr(verify, "wrap_socket")  # asked so, to leave `ssl` unloaded
    if verify is None or isinstance(verify, bool) or is_context:
        return verify
    return _existing("verify", verify)


def _checked_cert(cert: Any) -> Any:
    if not cert:
        return None
    if isinstance(cert, (tuple, list)) and len(cert) == 2:
        return tuple(_existing("cert", path) for path in cert)
    return _existing("cert", cert)


def _checked_proxies(proxies: Mapping[str, str]) -> dict[str, str]:
    """Refuse an entry that requests would pass over in silence, and so go round the proxy."""
    for key, url in proxies.items():
        if not isinstance(key, str) or key.endswith("://") or not isinstance(url, str | None):
            raise ConfigError('proxies= takes a dict like {"https": "http://proxy:3128"}.')
        meant = re.sub("^ws", "http", key.lower()).removesuffix("_proxy")
        if meant.partition(":")[0] in ("http", "https", "all") and meant not in proxies:
            raise ConfigError(f'In proxies=, write "{excerpt(meant)}" for "{excerpt(key)}".')
    return dict(proxies)


def _existing(option: str, path: Any) -> str:
    if not isinstance(path, (str, os.PathLike)):
        raise ConfigError(f"{option}= takes the path of a file, not a {type(path).__name__}.")
    full: str = os.path.abspath(os.path.expanduser(path))
    if not (path and os.path.exists(full)):
        name = "the text of a PEM file" if "-----" in full else f'"{excerpt(full)}"'
        raise ConfigError(f"{option}= takes the path of a file that exists, not {name}.")
    return full
