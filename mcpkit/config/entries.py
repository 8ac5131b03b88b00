"""Turns one server's entry, as any program writes it, into mcpkit's settings."""

from __future__ import annotations

import re
from pathlib import Path

from mcpkit.config.dialects import Dialect
from mcpkit.config.fields import Fields
from mcpkit.config.files import read_env_file
from mcpkit.config.variables import Variables, getenv
from mcpkit.errors import ConfigError
from mcpkit.text import excerpt, suggestion
from mcpkit.types import Json, as_object
from mcpkit.wire.command import split_command

URL_KEYS = ("httpUrl", "url", "serverUrl")

_TRANSPORTS = {
    # Editors fall back from "http" to SSE. None makes our client do the same.
    "http": None,
    "remote": None,
    "streamablehttp": "http",
    "sse": "sse",
    "ws": "websocket",
    "websocket": "websocket",
}
_OAUTH_KEYS = {
    "client_id": ("clientId", "CLIENT_ID", "client_id", "oauthClientId"),
    "issuer": ("issuer",),
    "client_secret": ("clientSecret", "CLIENT_SECRET", "client_secret"),
    "redirect_uri": ("redirectUri", "redirect_uri"),
}
_ALLOW_KEYS = ("includeTools", "enabledTools", "enabled_tools", "allowedTools")
_DENY_KEYS = ("excludeTools", "disabledTools", "disabled_tools", "blockedTools", "deniedTools")
# To ignore a misspelling of one of these would allow what the user has forbidden.
_LIMIT_KEYS = {*_ALLOW_KEYS, *_DENY_KEYS, "enabled", "disabled", "sandboxEnabled"}
_DEFAULT_SECONDS = 30.0
# Programs have many keys of their own, so only a near miss is taken for a typo.
_TYPO_LIKENESS = 0.8


class ServerEntry:
    """One server in a config file. Its command runs in `folder` unless it has a "cwd"."""

    def __init__(
        self, fields: Json, dialect: Dialect, variables: Variables, folder: Path | None
    ) -> None:
        # Older Zed files keep "path", "args" and "env" inside "command".
        nested = as_object(fields.get("command"))
        if nested:
            fields = {**fields, **nested, "command": nested.get("path")}
        # Continue keeps headers in "requestOptions".
        fields = {"headers": as_object(fields.get("requestOptions")).get("headers"), **fields}
        self._fields = Fields(fields, dialect, variables)
        self._written = self._fields.written
        self._dialect = dialect
        self._variables = variables
        self._folder = folder

    def is_enabled(self) -> bool:
        return self._fields.is_enabled()

    def settings(self) -> Json:
        """The entry in the form that `read_config` returns. Raises ConfigError if it is faulty."""
        command, url = self._command(), self._fields.text(*URL_KEYS)
        kind = self._kind()
        if command and url and not kind:
            raise ConfigError('It has both a "command" and a URL. Remove one.')
        if url and kind not in ("stdio", "local"):
            settings = self._remote(url.strip(), kind)
        elif command:
            settings = self._local(*command)
        elif url:
            raise ConfigError(f'Its type is "{kind}", but it has a URL and no "command".')
        elif "settings" in self._written:
            raise ConfigError("It comes from an editor's extension, which alone can start it.")
        elif "uses" in self._written:
            raise ConfigError('It "uses" a block from elsewhere. Write its command or URL here.')
        else:
            raise ConfigError('It has no "command" or "url".')
        settings |= {
            "timeout": self._timeout(),
            "allow": self._allowed_tools(),
            "deny": self._denied_tools(),
        }
        return {name: value for name, value in settings.items() if value is not None}

    def typos(self) -> list[str]:
        """A warning for each unknown key that resembles an absent one. Call `settings` first.

        Raises ConfigError if the absent one sets a limit.
        """
        known = self._fields.known_keys
        missing = known - self._written.keys()
        warnings = []
        for key in self._written:
            if key in known or not key[:1].isalpha():  # "_args" is commented out
                continue
            hint = suggestion(key.lower(), missing & _LIMIT_KEYS, _TYPO_LIKENESS)
            if hint:
                raise ConfigError(f'"{excerpt(key)}" is not a known key.{hint}')
            hint = suggestion(key.lower(), missing, _TYPO_LIKENESS)
            if hint:
                warnings.append(f'"{excerpt(key)}" is ignored.{hint}')
        return warnings

    def _allowed_tools(self) -> list[str] | None:
        lists = {key: self._tool_names(key) for key in _ALLOW_KEYS}
        tools = self._written.get("tools")
        # Other programs keep tables or definitions under this key, but never names.
        is_names = isinstance(tools, list) and all(isinstance(name, str) for name in tools)
        if isinstance(tools, str):
            lists["tools"] = _split_names([self._fields.text("tools")])
        elif is_names or "tools" in self._dialect.own_keys:
            lists["tools"] = self._tool_names("tools")
        given = {key: names for key, names in lists.items() if names is not None}
        narrow = {key: names for key, names in given.items() if "*" not in names}
        if len({frozenset(names) for names in narrow.values()}) > 1:
            raise ConfigError(f"{' and '.join(narrow)} allow different tools. Remove one.")
        return next(iter((narrow or given).values()), None)

    def _tool_names(self, key: str) -> list[str] | None:
        names = self._fields.texts(key)
        return None if names is None else _split_names(names)

    def _denied_tools(self) -> list[str] | None:
        lists = [self._tool_names(key) for key in _DENY_KEYS]
        if all(names is None for names in lists):
            return None
        return [name for names in lists for name in names or ()]

    def _command(self) -> list[str]:
        if isinstance(self._written.get("command"), list):  # OpenCode's includes the arguments
            return self._fields.texts("command") or []
        command = self._fields.text("command")
        return [command.strip()] if command else []

    def _local(self, command: str, *first_args: str) -> Json:
        args = [*first_args, *(self._fields.texts("args") or ())]
        if not args and re.match(r"[^\s/\\]+\s", command):  # Cursor takes a whole command line
            command, *args = split_command(command)
        env: Json = {}
        env_file = self._fields.text("envFile")
        if env_file:
            env |= read_env_file(self._variables.path(env_file))
        for name in self._fields.texts("env_vars") or ():
            value = getenv(name)
            if value is not None:
                env[name] = value
        env |= self._fields.mapping("env", "environment")
        cwd = self._fields.text("cwd")
        folder = self._variables.path(cwd) if cwd else self._folder
        return {
            "command": command,
            "args": args,
            "env": env,
            "cwd": folder and str(folder),
            "sandbox": self._fields.flag("sandboxEnabled", False) or None,
        }

    def _remote(self, url: str, kind: str) -> Json:
        if kind and kind not in _TRANSPORTS:
            raise ConfigError(f'Its type "{excerpt(kind)}" is not stdio, http, sse or ws.')
        if not re.match(r"(https?|wss?)://", url, re.IGNORECASE) and not self._variables.problems:
            raise ConfigError("Its URL must begin with http://, https://, ws:// or wss://.")
        return {
            "url": url,
            "transport": "http" if "httpUrl" in self._written else _TRANSPORTS.get(kind),
            "headers": self._headers(),
            "oauth": self._oauth(),
            "headers_helper": self._written.get("headersHelper"),
        }

    def _headers(self) -> dict[str, str]:
        headers = self._fields.mapping("headers", "http_headers")
        for header, variable in self._fields.mapping("env_http_headers").items():
            value = getenv(variable) if variable else None
            if value and value.strip():  # Codex skips the others
                headers[header] = value
        api_key = self._fields.text("apiKey") if "apiKey" in self._dialect.own_keys else ""
        if api_key:
            headers.setdefault("Authorization", f"Bearer {api_key}")
        token_variable = self._fields.text("bearer_token_env_var")
        if token_variable:
            headers["Authorization"] = f"Bearer {self._variables.environment(token_variable)}"
        return {name: text.strip() for name, text in headers.items() if text is not None}

    def _oauth(self) -> Json | None:
        fields = as_object(self._fields.value("oauth", "auth"))
        scopes = fields.get("scopes", fields.get("scope", self._written.get("scopes")))
        copilots = {key: self._fields.value(key) for key in ("oauthClientId", "oauthRedirectPort")}
        login = Fields({**copilots, **fields, "scopes": scopes}, self._dialect, self._variables)
        settings: Json = {name: login.text(*keys) for name, keys in _OAUTH_KEYS.items()}
        port = login.text("callbackPort", "callback_port", "redirectPort", "oauthRedirectPort")
        if port:
            settings["redirect_uri"] = f"http://localhost:{port}/callback"
        spaced = isinstance(scopes, str)
        settings["scopes"] = login.text("scopes").split() if spaced else login.texts("scopes")
        given = {name: value for name, value in settings.items() if value}
        return given if given and login.is_enabled() else None

    def _timeout(self) -> float | None:
        seconds = self._fields.number("tool_timeout_sec")
        start_ms = self._fields.number("startup_timeout_ms") or self._fields.number(
            "connectionTimeout"
        )
        phases = self._written.get("timeout")
        if isinstance(phases, dict):  # OpenCode's, in milliseconds
            limits = Fields(phases, self._dialect, self._variables)
            seconds = (limits.number("execution") or limits.number("request")) / 1000
            start_ms = max(limits.number("startup"), limits.number("catalog"))
        else:
            timeout = self._fields.number("timeout")
            if timeout > self._dialect.max_seconds:
                timeout /= 1000
            seconds = timeout or seconds
        # A call's time-out includes the server's start, so take the longer of the two.
        start = self._fields.number("startup_timeout_sec") or start_ms / 1000
        if start > (seconds or _DEFAULT_SECONDS):
            return start
        return seconds or None

    def _kind(self) -> str:
        return re.sub("[-_ ]", "", self._fields.text("type", "transportType", "transport").lower())


def _split_names(texts: list[str]) -> list[str]:
    """Names of tools as people type them: "a, b " is two."""
    return [name.strip() for text in texts for name in text.split(",")]
