"""Our client at an authorization server: getting its ID, and authenticating as it."""

from __future__ import annotations

import base64
import dataclasses
import secrets
import time
from typing import Any
from urllib.parse import quote_plus

from mcpkit.auth import tokens, urls
from mcpkit.auth.discovery import Authority
from mcpkit.auth.settings import Settings
from mcpkit.deadline import Deadline
from mcpkit.errors import AuthError, ConfigError
from mcpkit.lifecycle import lazy_import
from mcpkit.types import Json
from mcpkit.wire.http import HTTPSession
from mcpkit.wire.urls import shown

_SECRET_METHODS = ("client_secret_basic", "client_secret_post")
# Not a standard's name. Some servers need the ID in the body as well, and others refuse that.
_BASIC_WITH_ID = "client_secret_basic+client_id"
_EC_ALGORITHMS = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}
_ASSERTION_SECONDS = 300


@dataclasses.dataclass(frozen=True, repr=False)
class OAuthClient:
    """A client of one authorization server. `auth_method` is as RFC 7591 names them."""

    client_id: str
    client_secret: str | None
    auth_method: str


def configured_client(settings: Settings, authority: Authority) -> OAuthClient | None:
    """The client that the settings name, if this authorization server can take it."""
    if settings.client_id and settings.private_key:
        return OAuthClient(settings.client_id, None, "private_key_jwt")
    if settings.client_id:
        return secret_client(settings.client_id, settings.client_secret, authority)
    takes_urls = authority.metadata.get("client_id_metadata_document_supported") is True
    if settings.client_metadata_url and takes_urls:
        return OAuthClient(settings.client_metadata_url, None, "none")
    return None


def secret_client(client_id: str, secret: str | None, authority: Authority) -> OAuthClient:
    offered = authority.supported("token_endpoint_auth_methods")
    return OAuthClient(client_id, secret, _method(secret, offered))


def register(
    http: HTTPSession,
    authority: Authority,
    name: str,
    redirect_uri: str,
    scopes: list[str],
    deadline: Deadline,
) -> OAuthClient:
    """Register a new client (RFC 7591)."""
    advice = "Register a client there yourself, and give its client_id= (or --client-id)"
    endpoint = authority.endpoint("registration")
    if not endpoint:
        why = f"{shown(authority.issuer)} takes no new clients. {advice}"
        raise tokens.cannot_log_in(http.name, why)
    offered = authority.supported("token_endpoint_auth_methods")
    # A program on a user's machine can keep no secret, so it takes one only if it must.
    preferred = "none", "client_secret_post", "client_secret_basic"
    wanted = next((method for method in preferred if method in offered), "none")
    description = {
        "client_name": name,
        "application_type": "native" if urls.is_loopback(redirect_uri) else "web",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": wanted,
    }
    if scopes:
        description["scope"] = " ".join(scopes)
    grants = authority.supported("grant_types")
    if grants and "refresh_token" not in grants:
        description["grant_types"] = ["authorization_code"]
    try:
        answer = _post_description(http, endpoint, description, deadline)
        client_id, secret = answer.get("client_id"), answer.get("client_secret") or None
        if not (client_id and isinstance(client_id, str) and isinstance(secret, str | None)):
            raise AuthError(f"{shown(endpoint)} gave no usable client ID")
    except AuthError as error:
        why = f"{str(error).rstrip('.')}. {'Try again later' if error.transient else advice}"
        raise tokens.cannot_log_in(http.name, why) from None
    method = answer.get("token_endpoint_auth_method")
    if not (secret and method in ("none", *_SECRET_METHODS)):
        method = _method(secret, offered if wanted == "none" else [wanted])
    return OAuthClient(client_id, secret, str(method))


def _post_description(
    http: HTTPSession, endpoint: str, description: Json, deadline: Deadline
) -> Json:
    try:
        return tokens.post(http, endpoint, deadline, json=description)
    except AuthError as error:
        if error.transient or "scope" not in description:
            raise
    # Keycloak's default policy refuses any scope that the realm does not define, even "openid".
    # A client that is registered with none may ask for all of the realm's.
    without_scope = {name: value for name, value in description.items() if name != "scope"}
    return tokens.post(http, endpoint, deadline, json=without_scope)


def variants(client: OAuthClient) -> list[OAuthClient]:
    """`client`, and then the other ways to send its secret. Metadata often lists a wrong one."""
    methods = ["client_secret_basic", _BASIC_WITH_ID, "client_secret_post"]
    if client.auth_method not in methods:
        return [client]
    others = [one for one in methods if one != client.auth_method]
    return [client, *(dataclasses.replace(client, auth_method=method) for method in others)]


def authentication(
    client: OAuthClient, settings: Settings, issuer: str
) -> tuple[dict[str, str], dict[str, str]]:
    """The form fields and the headers that authenticate a request as `client`."""
    form = {"client_id": client.client_id} if client.client_id else {}
    secret = client.client_secret or ""
    if client.auth_method in ("client_secret_basic", _BASIC_WITH_ID):
        pair = f"{quote_plus(client.client_id)}:{quote_plus(secret)}"
        headers = {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
        return form if client.auth_method == _BASIC_WITH_ID else {}, headers
    if client.auth_method == "client_secret_post":
        form["client_secret"] = secret
    elif client.auth_method == "private_key_jwt" and settings.private_key:
        form["client_assertion_type"] = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
        form["client_assertion"] = _assertion(settings, settings.private_key, issuer)
    return form, {}


def import_jwt(feature: str) -> Any:
    """PyJWT, which `feature` needs, and with it the modules of `cryptography` that we use."""
    try:
        with lazy_import("cryptography.hazmat.primitives.serialization", "jwt"):
            import cryptography.hazmat.primitives.serialization  # noqa: F401
            import jwt
    except ImportError:
        message = f'{feature} needs the "jwt" extra. In mcpkit\'s folder: pip install ".[jwt]"'
        raise ConfigError(message) from None
    return jwt


def signing_key(pem: str, name: str = "private_key=") -> tuple[Any, str]:
    """The key, and the JWT algorithm that goes with it."""
    import_jwt(name)
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        key = load_pem_private_key(pem.encode(), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise ConfigError(f"{name} is not a PEM private key without a password.") from None
    if isinstance(key, rsa.RSAPrivateKey):
        return key, "RS256"
    if isinstance(key, ed25519.Ed25519PrivateKey):
        return key, "EdDSA"
    if isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name in _EC_ALGORITHMS:
        return key, _EC_ALGORITHMS[key.curve.name]
    raise ConfigError(f"{name} must be an RSA, P-256, P-384, P-521 or Ed25519 key.")


def _assertion(settings: Settings, pem: str, issuer: str) -> str:
    """A short-lived JWT for this issuer alone (RFC 7523)."""
    key, algorithm = signing_key(pem)
    import jwt  # which signing_key has loaded

    now = int(time.time())
    claims = {
        "iss": settings.client_id,
        "sub": settings.client_id,
        "aud": issuer,
        "iat": now,
        "exp": now + _ASSERTION_SECONDS,
        "jti": secrets.token_urlsafe(16),
    }
    return jwt.encode(claims, key, algorithm, {"kid": settings.key_id} if settings.key_id else None)


def _method(secret: str | None, offered: list[str]) -> str:
    if not secret:
        return "none"
    usable = [method for method in (*_SECRET_METHODS, "none") if method in offered]
    return usable[0] if usable else "client_secret_basic"
