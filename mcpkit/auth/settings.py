"""The arguments of `OAuth`, checked once."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable
from typing import Literal, get_args
from urllib.parse import urlsplit

from mcpkit.auth.accounts import digest
from mcpkit.auth.urls import is_loopback, is_secure
from mcpkit.concurrency.workers import check_callback
from mcpkit.deadline import Deadline
from mcpkit.errors import ConfigError
from mcpkit.storage.records import Records

Mode = Literal[
    "browser", "paste", "never", "web", "client_credentials", "jwt_bearer", "token_exchange"
]
LoginFunction = Callable[[str], str]
Assertion = str | os.PathLike[str] | Callable[..., str]

_ASSERTION_MODES = ("jwt_bearer", "token_exchange")
#: In these modes nobody is asked to log in.
SERVICE_MODES = ("client_credentials", *_ASSERTION_MODES)
# The options that some modes need, and the options that only some modes take.
_NEEDED = {
    "web": ("redirect_uri", "login_timeout"),
    "jwt_bearer": ("assertion",),
    "token_exchange": ("assertion", "idp_issuer", "idp_client_id"),
}
_ONLY_FOR = {
    "store": ("web", "client_credentials"),
    "token_file": ("browser", "paste", "never", "client_credentials"),
    "assertion": _ASSERTION_MODES,
    "idp_issuer": ("token_exchange",),
    "idp_client_id": ("token_exchange",),
    "idp_client_secret": ("token_exchange",),
}

_OWN_PARAMETERS = {"response_type", "client_id", "redirect_uri", "state", "scope"}
_OWN_PARAMETERS |= {"code_challenge", "code_challenge_method"}


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Settings:
    """The docstring of `OAuth` describes each field. Pickles name this class by its path."""

    login: Mode | LoginFunction
    scopes: tuple[str, ...]
    client_id: str | None
    client_secret: str | None
    private_key: str | None
    key_id: str | None
    client_metadata_url: str | None
    client_name: str
    issuer: str | None
    redirect_uri: str | None
    token_file: str | None
    login_timeout: float | None
    # Pickles of the first release lack these, so each needs a default.
    send_resource: bool = True
    authorize_params: tuple[tuple[str, str], ...] = ()
    store: Records | None = None
    dpop: bool = False
    assertion: Assertion | None = None
    idp_issuer: str | None = None
    idp_client_id: str | None = None
    idp_client_secret: str | None = None
    user: str | None = None  # set by `for_user`

    @property
    def is_service(self) -> bool:
        return self.login in SERVICE_MODES

    def proof_hash(self) -> str | None:
        """Tells one secret or key of a service from another."""
        if self.login != "client_credentials":
            return None
        return digest(self.client_id, self.client_secret or self.private_key)

    def __post_init__(self) -> None:
        Deadline(self.login_timeout)  # which refuses what is no time-out
        if callable(self.login):
            check_callback(self.login, "login=")
        elif self.login not in get_args(Mode):
            raise ConfigError(f"login={self.login!r} is not a function or in {get_args(Mode)}.")
        self._check_mode()
        self._check_credentials()
        self._check_urls()
        taken = _OWN_PARAMETERS.intersection(dict(self.authorize_params))
        if taken:
            raise ConfigError(f'authorize_params= cannot set "{min(taken)}", which mcpkit sets.')

    def _check_mode(self) -> None:
        mode = "paste" if callable(self.login) else self.login
        for name in _NEEDED.get(mode, ()):
            if not getattr(self, name):
                raise ConfigError(f'login="{mode}" needs {name}=.')
        for name, modes in _ONLY_FOR.items():
            if getattr(self, name) and mode not in modes:
                raise ConfigError(f"{name}= is only for login={' or '.join(map(repr, modes))}.")
        if self.store and self.token_file:
            raise ConfigError("Give store= or token_file=, not both.")
        if callable(self.assertion):
            check_callback(self.assertion, "assertion=")

    def _check_credentials(self) -> None:
        if self.client_secret and self.private_key:
            raise ConfigError("Give client_secret= or private_key=, not both.")
        has_proof = self.client_secret or self.private_key
        if has_proof and not self.client_id:
            raise ConfigError("client_secret= and private_key= need the client_id= they belong to.")
        if self.login == "client_credentials" and not has_proof:
            raise ConfigError(
                'login="client_credentials" needs client_id=, and client_secret= or private_key=.'
            )

    def _check_urls(self) -> None:
        for name in ("issuer", "idp_issuer", "redirect_uri", "client_metadata_url"):
            url = getattr(self, name)
            if url and not is_secure(url):
                raise ConfigError(f"{name}= must be an https URL, or an http one on localhost.")
        if self.client_metadata_url:
            parts = urlsplit(self.client_metadata_url)
            if parts.scheme != "https" or not parts.path.strip("/"):
                raise ConfigError("client_metadata_url= must be an https URL with a path.")
        uri = self.redirect_uri
        if uri and self.login == "browser" and not (is_loopback(uri) and uri.startswith("http:")):
            raise ConfigError(
                "A browser login needs a redirect_uri= like http://127.0.0.1:8400/callback. "
                'For any other, use login="paste", or login="web" in a web application.'
            )
