"""Which server a call goes to, and for whom, as JSON data that is the same in any process.

Checkpoints, keys and cassettes compare these. A description may hold secrets, so only a salted
hash of it is ever stored. Changing one makes stored records look like another user's.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from mcpkit.deadline import Deadline
from mcpkit.errors import ConfigError, MCPError
from mcpkit.lifecycle import lazy_import
from mcpkit.transports.base import Route
from mcpkit.transports.keywords import HTTPKeywords
from mcpkit.types import Json
from mcpkit.wire.command import split_command
from mcpkit.wire.identity import Identity, authenticator_of, is_name, suggests_credential
from mcpkit.wire.logins import netrc_login
from mcpkit.wire.urls import as_http

# Headers that change from request to request, or with a program's release, and name nobody.
_NAMES_NOBODY = (
    r"(?i)^(user-agent|connection|accept.*|content-.*|date|baggage|.*-version|(x-)?b3.*)$"
    r"|trace|span.?id|(request|correlation).?id|idempoten|[cx]srf"
)
# Headers of a call that are no credentials, but say for whom the credentials act. A call's others
# are not compared: middleware may add a time or a signature, and no key could then be used again.
_ACTS_FOR = (
    r"user|tenant|account|behalf|workspace|project|company|team|customer|merchant|shop"
    r"|organi[sz]ation|(\b|_)(org|env|environment|stage)(\b|_|id)"
)
# The same for ``meta``, which also holds such things as "userAgent".
_META_ACTS_FOR = rf"(?i)({_ACTS_FOR}).?(id|name)?$"


def describe_server(target: object, route: Route) -> Json:
    """A URL, or a command with its ``cwd`` and ``env`` as given, or else a name.

    Credentials among these are left to `describe_user`, so that ``user=`` can stand for them.
    """
    options = route.options or {}
    if route.url:
        url = urlsplit(route.url)
        query = _query(route, secret=False)
        return {"url": [url.hostname, url.port, url.path.rstrip("/"), query]}
    if isinstance(target, str | os.PathLike | list | tuple):
        cwd = options.get("cwd")
        return _without_empty(
            command=split_command(target),
            cwd=cwd and os.fspath(cwd),
            env=_variables(route, secret=False),
        )
    return {"name": str(getattr(target, "name", route.name))}


def describe_user(
    route: Route,
    identity: Identity,
    headers: Mapping[str, Any],
    deadline: Deadline,
    stand_in: Callable[[Any], Any] | None = None,
    meta: Mapping[str, Any] | None = None,
) -> Json:
    """For whom a call of `identity` with these `headers` of its own is sent. Empty for nobody.

    It has the key "user" if ``user=`` applies, and otherwise holds the credentials. To learn those
    it may block: it reads an OAuth login, or makes one, or runs an ``auth=`` function once.
    `stand_in` describes such an `auth` in our place, so that nothing blocks or runs.
    """
    identity = identity.adding_credentials(headers)
    sent = _telling_headers(route, identity, headers)
    acts_for = {name: one for name, one in (meta or {}).items() if re.search(_META_ACTS_FOR, name)}
    has_own_token = any(map(suggests_credential, identity.without_credentials(headers)))
    if identity.user is not None and not has_own_token:
        lasting = {
            name: value
            for name, value in identity.without_credentials(sent).items()
            if not suggests_credential(name)
        }
        return _without_empty(user=_user_name(identity.user), headers=lasting, meta=acts_for)

    options = route.options or {}
    auth = identity.auth
    if not identity.has_credentials:
        auth = options.get("auth") or getattr(options.get("session"), "auth", None)
    credentials = _without_empty(
        auth=_describe_auth(auth, route, identity, deadline, stand_in),
        login=urlsplit(identity.own_url(route.url)).netloc.rpartition("@")[0],
        query=[pair for pair in _query(route, secret=True) if _is_sent(pair[0], identity)],
        cert=_certificate(options.get("cert")),
        env=_variables(route, secret=True),
    )
    has_given = identity.has_credentials or credentials or any(map(identity.is_credential, sent))
    if route.url and not has_given:
        credentials = _without_empty(login=_netrc(route), cookies=list(route.login_cookies))
    return credentials | _without_empty(headers=sent, meta=acts_for)


def _query(route: Route, *, secret: bool) -> list[list[str]]:
    """The parameters of the URL and the session that hold credentials, or the rest."""
    pairs = parse_qsl(urlsplit(route.url).query, keep_blank_values=True)
    session = (route.options or {}).get("session")
    pairs += dict(getattr(session, "params", None) or {}).items()
    return sorted([name, _text(one)] for name, one in pairs if suggests_credential(name) == secret)


def _is_sent(parameter: str, identity: Identity) -> bool:
    return not (identity.has_credentials and identity.may_be_credential(parameter))


def _netrc(route: Route) -> list[str]:
    session = (route.options or {}).get("session")
    if session and not session.trust_env:
        return []
    return list(netrc_login(route.url) or ())


def _standing_headers(route: Route, identity: Identity) -> Json:
    """Those that go with every request of `identity`."""
    options = route.options or {}
    headers = _lowered(getattr(options.get("session"), "headers", {}))
    headers |= _lowered(options.get("headers") or {})
    if identity.has_credentials:
        headers = identity.without_credentials(headers)
    return headers | _lowered(identity.headers)


def _telling_headers(route: Route, identity: Identity, of_call: Mapping[str, Any]) -> Json:
    """The headers that may tell users apart. In doubt, one of a client or a view does."""
    headers = _standing_headers(route, identity)
    for name, value in _lowered(of_call).items():
        is_telling = identity.is_credential(name) or suggests_credential(name)
        if is_telling or name in headers or re.search(_ACTS_FOR, name):
            headers[name] = value
    return {
        name: _text(value)
        for name, value in sorted(headers.items())
        if value is not None
        and (identity.is_credential(name) or not re.search(_NAMES_NOBODY, name))
    }


def _lowered(headers: Mapping[str, Any]) -> Json:
    return {name.lower(): value for name, value in headers.items()}


def _describe_auth(
    auth: Any,
    route: Route,
    identity: Identity,
    deadline: Deadline,
    stand_in: Callable[[Any], Any] | None,
) -> Any:
    if auth is None:
        return None
    if isinstance(auth, tuple | list):
        return [_text(part) for part in auth]
    # requests' own classes are known so, since Digest signs nothing until it is challenged.
    if hasattr(auth, "username") and hasattr(auth, "password"):
        return [_text(auth.username), _text(auth.password)]
    if stand_in:
        return stand_in(auth)
    login = authenticator_of(auth)
    if login:
        given = route.options or {}
        options = {name: given[name] for name in HTTPKeywords.__optional_keys__ if name in given}
        options["headers"] = _standing_headers(route, identity)
        return login.who(identity.own_url(route.url), deadline, options)
    return _added_by(auth, route)


def _added_by(auth: Any, route: Route) -> Json:
    """What an ``auth=`` function adds to a request. That request is not sent."""
    with lazy_import("requests"):
        import requests

    request = requests.Request("POST", as_http(route.url), data=b"{}").prepare()
    url, before = request.url, dict(request.headers)
    try:
        signed = auth(request)
    except MCPError:
        raise
    except Exception as error:
        message = f"auth= raised {type(error).__name__}, so the call's user is not known."
        raise ConfigError(message, server=route.name) from error
    added = {name: value for name, value in signed.headers.items() if before.get(name) != value}
    return _without_empty(
        headers={name.lower(): _text(value) for name, value in sorted(added.items())},
        url=signed.url if signed.url != url else None,
    )


def _user_name(user: object) -> str:
    """As text, so that 7 and "7" are one user. An object is known by its id, if it has one."""
    if is_name(user):
        return str(user)
    for attribute in ("pk", "id"):
        if getattr(user, attribute, None) is not None:
            return f"{type(user).__name__} {getattr(user, attribute)}"
    if type(user).__repr__ is object.__repr__ and hasattr(user, "__dict__"):
        return f"{type(user).__name__} {vars(user)}"  # its repr would be only an address
    return repr(user)


def _variables(route: Route, *, secret: bool) -> Json:
    """The part of ``env=`` that holds credentials, or the rest. An address is of the rest."""
    variables = {}
    for name, given in sorted(((route.options or {}).get("env") or {}).items()):
        value = None if given is None else _text(given)
        if secret == (suggests_credential(name) and "://" not in str(value)):
            variables[name] = value
    return variables


def _certificate(cert: Any) -> str | None:
    if isinstance(cert, tuple | list):
        return os.fspath(cert[0])
    return os.fspath(cert) if cert else None


def _text(value: object) -> str:
    return (value.decode("latin-1") if isinstance(value, bytes) else str(value)).strip()


def _without_empty(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value}
