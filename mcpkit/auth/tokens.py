"""Asking an OAuth 2 authorization server for things (RFC 6749). Nothing here is about MCP."""

from __future__ import annotations

import base64
import dataclasses
import hashlib
import math
import re
import time
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote_plus

from mcpkit.deadline import Deadline
from mcpkit.errors import AuthError, ProtocolError
from mcpkit.text import HIDDEN, excerpt, is_secret
from mcpkit.types import Json, as_object
from mcpkit.wire.http import HTTPSession, Response
from mcpkit.wire.urls import shown

HEADER_SAFE = re.compile(r"[\x21-\x7e]+")
# A kept-alive connection may be closed just as we reuse it, and these requests cannot be repeated.
HEADERS = {"Accept": "application/json", "Connection": "close"}
# RFC 6749 has these for the login page, but token endpoints send them too, with any status.
_PASSING_ERRORS = ("temporarily_unavailable", "server_error")
_RESOURCE_ADVICE = "If it takes no resource parameter, give send_resource=False (or --no-resource)"


class OAuthError(AuthError):
    """An endpoint answered with an OAuth error.

    Attributes:
        code: Its ``error``, such as "invalid_grant" or "authorization_pending".
    """

    def __init__(self, message: str, *, code: str, server: str | None = None) -> None:
        super().__init__(message, server=server)
        self.code = code


Refused = OAuthError  # the name in pickles of the first release


@dataclasses.dataclass(frozen=True, repr=False)
class Grant:
    """What a token endpoint gave. `expires_at` is in Unix seconds, or None if it did not say."""

    access_token: str
    refresh_token: str | None
    expires_at: float | None
    token_type: str = "bearer"
    id_token: str = ""
    issued_token_type: str = ""


def request_token(
    http: HTTPSession,
    endpoint: str,
    form: Mapping[str, str | None],
    deadline: Deadline,
    headers: Mapping[str, str] | None = None,
    responded: Callable[[Mapping[str, str]], None] | None = None,
) -> Grant:
    """Post `form` once, never again: a code or a refresh token may be good for one use only."""
    asked_at = time.time()
    answer = post(http, endpoint, deadline, form=form, headers=headers, responded=responded)
    token, refresh_token = answer.get("access_token"), answer.get("refresh_token")
    if not (isinstance(token, str) and HEADER_SAFE.fullmatch(token)):
        raise AuthError(f"{shown(endpoint)} gave no usable access token.", server=http.name)
    return Grant(
        access_token=token,
        refresh_token=refresh_token if isinstance(refresh_token, str) else None,
        expires_at=_expiry(answer, asked_at),
        token_type=str(answer.get("token_type")).lower(),
        id_token=str(answer.get("id_token") or ""),
        issued_token_type=str(answer.get("issued_token_type") or ""),
    )


def _expiry(answer: Json, asked_at: float) -> float | None:
    try:
        lifetime = float(answer["expires_in"])  # Some servers send a string.
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return asked_at + lifetime if 0 < lifetime < math.inf else None


def post(
    http: HTTPSession,
    endpoint: str,
    deadline: Deadline,
    *,
    form: Mapping[str, str | None] | None = None,
    json: Json | None = None,
    headers: Mapping[str, str] | None = None,
    responded: Callable[[Mapping[str, str]], None] | None = None,
) -> Json:
    """Post a `form=` or `json=`, and return the object that comes back, or raise `OAuthError`.

    `responded` is given the response's headers.
    """
    headers = {**HEADERS, **(headers or {})}
    with http.send("POST", endpoint, deadline, headers=headers, form=form, json=json) as response:
        if responded:
            responded(response.headers)
        answer = json_object(response)
        failure = None if response.ok else response.error()
    # Some servers send their refusals with status 200.
    if not (failure or answer.get("error")):
        return answer
    code = answer.get("error")
    why = describe(answer) if isinstance(code, str) else response.gist()
    if any(secret in str(answer) + why for secret in _secrets(form or {}, headers)):
        why = excerpt(code) if isinstance(code, str) and code.isidentifier() else HIDDEN
    is_passing = code in _PASSING_ERRORS or bool(failure and failure.transient)
    if isinstance(code, str) and not is_passing:
        raise OAuthError(f"{shown(endpoint)} refused: {why}", code=code, server=http.name)
    error = AuthError(f"{shown(endpoint)} answered HTTP {response.status}: {why}", server=http.name)
    error.transient = is_passing
    if failure:
        error.retry_after = failure.retry_after
    raise error


def base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def s256(text: str) -> str:
    """The hash that PKCE and DPoP use."""
    return base64url(hashlib.sha256(text.encode()).digest())


def cannot_log_in(server: str, why: str) -> AuthError:
    return AuthError(f'Cannot log in to "{server}": {why}.', server=server)


def json_object(response: Response) -> Json:
    """The body's fields; none if it is a web page or the like."""
    body = response.read()
    if response.content_type == "application/x-www-form-urlencoded":
        return dict(parse_qsl(body.decode(errors="replace")))
    try:
        return as_object(response.json())
    except ProtocolError:
        return {}


def describe(error: Mapping[str, Any]) -> str:
    """An OAuth error's code and description, fit for a terminal."""
    code, description = error.get("error"), error.get("error_description")
    text = excerpt(f"{code} ({description})" if description else str(code), 300)
    return f"{text}. {_RESOURCE_ADVICE}" if code == "invalid_target" else text


def _secrets(form: Mapping[str, str | None], headers: Mapping[str, str]) -> list[str]:
    """The secrets of a request, which must not reach an error even if the server quotes them."""
    names = [name for name in form if is_secret(name) or name.endswith("code")]
    sent = [form[name] for name in names if not name.endswith("_type")]
    scheme, _, login = headers.get("Authorization", "").partition(" ")
    if scheme == "Basic":
        sent.append(unquote_plus(base64.b64decode(login).decode().partition(":")[2]))
    return [secret for secret in (*sent, login) if secret and len(secret) >= 8]
