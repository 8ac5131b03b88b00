"""The `auth=` object for servers that use OAuth."""

from __future__ import annotations

import dataclasses
import os
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path

from mcpkit.auth import actions
from mcpkit.auth.cache import in_data_folder, stored_urls
from mcpkit.auth.registration import import_jwt, signing_key
from mcpkit.auth.settings import Assertion, LoginFunction, Mode, Settings
from mcpkit.errors import ConfigError, LoginRequired
from mcpkit.storage.records import StoreOption, open_store
from mcpkit.transports.keywords import HTTPKeywords, Unpack
from mcpkit.wire.identity import LoginAuth


class OAuth(LoginAuth):
    """Logs in when a server asks, and keeps the tokens fresh: ``connect(url, auth=OAuth())``.

    It holds nothing but these settings, so one can serve many clients, threads and processes.

    The client is `client_id` if that is given, else `client_metadata_url` if the authorization
    server takes such documents, else one that is registered dynamically for each login.

    A token is refreshed within a minute of its expiry, or a quarter of its life if that is less.
    Threads and processes that share a token file share each refresh and login. A refresh goes on if
    its call times out, so that a rotated refresh token is not lost. Refusals are handled so:

    - At a 401 it takes a newer stored token, else refreshes, else logs in, and sends the request
      again. A 401 for the token of a login just made is an `AuthError`.
    - At a 403 with ``insufficient_scope`` it logs in for the earlier scopes and the new ones,
      unless they were asked for already. No other 403 starts a login.
    - While the authorization server is down it tries the old token, and keeps the stored login.
    - If the server names another issuer, it registers and logs in anew.

    A `login` function runs on a thread of its own. Neither it nor the paste prompt of a notebook or
    of Windows can be interrupted, and an answer that comes late is dropped. A connection's
    ``verify``, ``cert`` and ``proxies`` apply to OAuth's requests too, and its ``headers`` go to
    the MCP server's origin only. An answer may take 1 MiB and 20 s.

    Args:
        login: How to get tokens when none are stored. "browser" opens this machine's browser.
            "paste" prints an address, and asks for the one that the login ends on. "never" raises
            AuthError. A function is given the login page's address, and returns the one that it
            ends on. "web" is for the users of a web application: see `for_user`. Nobody is asked
            with "client_credentials" (the client logs in as itself), "jwt_bearer" (by a
            workload's JWT) or "token_exchange" (by a user's single sign-on).
        scopes: What to ask for, as a list or separated by spaces, in place of the server's
            ``scopes_supported``. ``offline_access`` is added to a person's scopes, if there are any
            and the authorization server lists it.
        client_id: A client that you registered with the authorization server.
        client_secret: That client's secret. It needs `issuer`, unless the MCP server is its own
            authorization server, or both are on loopback.
        private_key: That client's RSA, EC or Ed25519 key, as PEM text or a path, to sign JWTs with
            instead. It needs the extra "jwt".
        key_id: The ``kid`` of those JWTs.
        client_metadata_url: Your client ID metadata document, for servers that take one.
        client_name: What the consent page calls a client that is registered automatically.
        issuer: Deal with no authorization server but this one, and tolerate faults in its metadata.
        redirect_uri: Where the login ends. By default ``http://127.0.0.1:PORT/callback``, on a free
            port for the browser and on 47600 otherwise.
        token_file: By default ``$MCPKIT_TOKEN_FILE``, or tokens.json in your data folder.
        login_timeout: Seconds that a person has to log in. A call's own clock stops meanwhile. None
            means no limit, except for "web".
        send_resource: False leaves out the ``resource`` parameter, which Entra may refuse.
        authorize_params: More parameters for the login page, such as Google's ``access_type``.
        store: For "web" and "client_credentials": the path of an SQLite file, a ``redis://`` URL
            or a `Store`. For "web" it is by default logins.db in your data folder.
        dpop: Bind the tokens to a key (RFC 9449) even if the server does not demand it.
        assertion: The JWT for "jwt_bearer", or the ID token, refresh token or SAML assertion
            for "token_exchange": its text, a file that is read for each use, or a function.
        idp_issuer: For "token_exchange", the company's identity provider.
        idp_client_id: The client at that provider, to which the ID token was issued.
        idp_client_secret: That client's secret.

    Raises:
        ConfigError: An argument is wrong, or does not go with the others.
    """

    def __init__(
        self,
        *,
        login: Mode | LoginFunction = "browser",
        scopes: str | Iterable[str] | None = None,
        client_id: str | None = None,
        client_secret: str | None = None,
        private_key: str | bytes | os.PathLike[str] | None = None,
        key_id: str | None = None,
        client_metadata_url: str | None = None,
        client_name: str = "mcpkit",
        issuer: str | None = None,
        redirect_uri: str | None = None,
        token_file: str | os.PathLike[str] | None = None,
        login_timeout: float | None = 300.0,
        send_resource: bool = True,
        authorize_params: Mapping[str, str] | None = None,
        store: StoreOption | None = None,
        dpop: bool = False,
        assertion: Assertion | None = None,
        idp_issuer: str | None = None,
        idp_client_id: str | None = None,
        idp_client_secret: str | None = None,
    ) -> None:
        if dpop:
            import_jwt("dpop=")
        if store is None and login == "web":
            store = in_data_folder("logins.db")
        self._settings = Settings(
            login=login,
            scopes=_scopes(scopes or ()),
            client_id=_text("client_id", client_id),
            client_secret=_text("client_secret", client_secret),
            private_key=_pem(private_key) if private_key else None,
            key_id=_text("key_id", key_id),
            client_metadata_url=_text("client_metadata_url", client_metadata_url),
            client_name=_text("client_name", client_name) or "mcpkit",
            issuer=_text("issuer", issuer),
            redirect_uri=_text("redirect_uri", redirect_uri),
            token_file=_path("token_file", token_file) if token_file else None,
            login_timeout=login_timeout,
            send_resource=bool(send_resource),
            authorize_params=_parameters(authorize_params or {}),
            store=None if store is None else open_store(store),
            dpop=bool(dpop),
            assertion=_assertion(assertion),
            idp_issuer=_text("idp_issuer", idp_issuer),
            idp_client_id=_text("idp_client_id", idp_client_id),
            idp_client_secret=_text("idp_client_secret", idp_client_secret),
        )

    def for_user(self, user: str | int | uuid.UUID) -> UserOAuth:
        """The ``auth=`` for one of your application's users. It is cheap to make for each request.

        A refresh locks that user's logins, so a rotating refresh token is spent once. If a worker
        dies with the lock, the user's next refresh waits for up to 60 s. A store that cannot be
        written is noticed before the refresh token is spent, and one that fails during the refresh
        is waited for. After 15 s the worker keeps the new tokens, and saves them at that user's
        next request to it. If the worker ends first, or another gets that user's request after the
        60 s, the user must log in again.

        A refusal of a token that was just refreshed is a plain `AuthError`, since another login
        would cause a redirect loop. A listing that the server lets clients cache outlasts a logout.

        Args:
            user: Your own ID for them, from your session. It must never pass to another person.
                IDs with the same text, such as 7 and "7", are the same user.

        Raises:
            ConfigError: The ID is empty, or this is neither ``login="web"`` nor a login whose
                `assertion` is a function. That function is given the ID as a string.
        """
        if not (self._settings.login == "web" or callable(self._settings.assertion)):
            raise ConfigError('for_user() needs login="web", or a function as assertion=.')
        # All visitors who are not signed in would share the login of the user None.
        if not isinstance(user, str | int | uuid.UUID) or isinstance(user, bool) or user == "":
            raise ConfigError("for_user() takes a user's ID: a string, an integer or a UUID.")
        return UserOAuth(self._settings, user)

    def log_in(self, url: str, **options: Unpack[HTTPKeywords]) -> None:
        """Log in to the server at `url` now, in place of any earlier login, and store the tokens.

        `options` are `connect`'s ``headers``, ``verify``, ``cert``, ``proxies`` and ``session``.

        Raises:
            AuthError: The login failed.
            ConfigError: The mode is "never", or the token file cannot be used.
        """
        if self._settings.login == "never":
            raise ConfigError('An OAuth with login="never" cannot log in.')
        actions.log_in(self._settings, url, options)

    def log_out(self, url: str, **options: Unpack[HTTPKeywords]) -> bool:
        """Delete the tokens for `url`, and have them revoked. Returns whether there were any.

        `options` are those of `log_in`. A revocation that fails gives an `MCPWarning`.

        Raises:
            ConfigError: An option is wrong, or the token file cannot be used.
        """
        return actions.log_out(self._settings, url, options)

    def __repr__(self) -> str:
        settings = self._settings
        client = f", client_id={settings.client_id!r}" if settings.client_id else ""
        return f"OAuth(login={settings.login!r}{client})"

    def _authenticator(self) -> actions.OAuthAuthenticator:
        return actions.OAuthAuthenticator(self._settings)


class UserOAuth(LoginAuth):
    """What `OAuth.for_user` gives. Two are equal if their settings and their user are.

    It pickles. The `options` of its methods are those of `OAuth.log_in`.

    Attributes:
        user: The ID that it was made for.
    """

    def __init__(self, settings: Settings, user: str | int | uuid.UUID) -> None:
        self._shared = settings
        self.user = user

    def login_url(self, url: str, **options: Unpack[HTTPKeywords]) -> str:
        """Begin a new login to the MCP server at `url`. Returns where to send the user.

        Raises:
            MCPError: The server or its authorization server could not be asked.
            ConfigError: The mode is not "web", or an option is wrong.
            StoreError: The store failed.
        """
        try:
            actions.log_in(self._web_settings(), url, options)
        except LoginRequired as needed:
            return needed.url
        raise AssertionError("a web login always needs the user")

    def finish(self, callback_url: str, **options: Unpack[HTTPKeywords]) -> str:
        """Finish a login, on any worker or machine. Returns the URL of the MCP server.

        Args:
            callback_url: The address that the browser came back to, with its query.

        Raises:
            AuthError: The user or the provider refused; or the login has expired, was finished
                already, or was begun for another user.
            ConfigError: The mode is not "web", or an option is wrong.
            StoreError: The store failed.
        """
        return actions.finish(self._web_settings(), str(callback_url), options)

    def log_out(self, url: str | None = None, **options: Unpack[HTTPKeywords]) -> bool:
        """Like `OAuth.log_out`, for all workers at once. With no `url`, of every server.

        Raises:
            ConfigError: The mode is not "web", or an option is wrong.
            StoreError: The store failed.
        """
        settings = self._web_settings()
        urls = [url] if url else stored_urls(settings)
        had_tokens = False
        for one in urls:
            had_tokens |= actions.log_out(settings, one, options)
        return had_tokens

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, UserOAuth):
            return NotImplemented
        same_settings = self._shared is other._shared or self._shared == other._shared
        return same_settings and str(self.user) == str(other.user)

    def __hash__(self) -> int:
        return hash(str(self.user))

    def __repr__(self) -> str:
        return f"OAuth(login={self._shared.login!r}).for_user({self.user!r})"

    def _authenticator(self) -> actions.OAuthAuthenticator:
        return actions.OAuthAuthenticator(self._own_settings())

    def _own_settings(self) -> Settings:
        return dataclasses.replace(self._shared, user=str(self.user))

    def _web_settings(self) -> Settings:
        if self._shared.login != "web":
            raise ConfigError('Only with login="web" does a user log in and out.')
        return self._own_settings()


def suits_any_server(auth: object) -> bool:
    """Whether `auth` may be given to servers at several origins, and leaks to none of them.

    An OAuth logs in to each separately. But with no ``issuer=``, its client secret would go to
    each server that is its own authorization server.
    """
    if isinstance(auth, OAuth):
        settings = auth._settings
    elif isinstance(auth, UserOAuth):
        settings = auth._shared
    else:
        return False
    return bool(settings.issuer or not settings.client_secret)


def _text(option: str, value: object) -> str | None:
    """Without the space around it, such as the newline of a secret that was read from a file."""
    if not isinstance(value, str | None):
        raise ConfigError(f"{option}= takes a string, not {type(value).__name__}.")
    return (value or "").strip() or None


def _path(option: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ConfigError(f"{option}= takes a path, not {type(value).__name__}.")
    return os.path.abspath(os.path.expanduser(value))


def _scopes(scopes: object) -> tuple[str, ...]:
    listed = scopes if isinstance(scopes, Iterable) and not isinstance(scopes, str) else [scopes]
    return tuple(word for item in listed for word in (_text("scopes", item) or "").split())


def _parameters(given: object) -> tuple[tuple[str, str], ...]:
    if not isinstance(given, Mapping):
        raise ConfigError(f"authorize_params= takes a dict, not {type(given).__name__}.")
    return tuple((str(name), _text("authorize_params", one) or "") for name, one in given.items())


def _assertion(given: Assertion | None) -> Assertion | None:
    if callable(given):
        return given
    text = _text("assertion", os.fspath(given) if isinstance(given, os.PathLike) else given)
    # A token is in base64url, which has no slash.
    if text and (isinstance(given, os.PathLike) or {"/", "\\"} & set(text) or os.path.isfile(text)):
        return Path(_path("assertion", text))
    return text


def _pem(key: str | bytes | os.PathLike[str]) -> str:
    pem = key.decode(errors="replace") if isinstance(key, bytes) else key
    if not (isinstance(pem, str) and "-----BEGIN" in pem):
        try:
            with open(_path("private_key", pem), encoding="utf-8-sig", errors="replace") as file:
                pem = file.read(1024 * 1024)
        except OSError as error:  # Its text quotes the path, which may be a malformed key.
            message = f"private_key= is neither PEM text nor a file to read: {error.strerror}."
            raise ConfigError(message) from None
    signing_key(pem)  # so that a bad key fails here, and not at the first call
    return pem
