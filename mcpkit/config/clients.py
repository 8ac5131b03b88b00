"""Makes a client for each server in a config file."""

from __future__ import annotations

import dataclasses
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

from mcpkit.client.call import Call, Middleware
from mcpkit.client.client import Client
from mcpkit.client.group import ClientGroup, with_rules
from mcpkit.client.group.rules import Patterns
from mcpkit.client.keywords import SharedKeywords
from mcpkit.config.reading import blocked_message, read_config
from mcpkit.config.sharing import options_by_server
from mcpkit.config.tool_limit import tool_limit
from mcpkit.errors import ConfigError, MCPWarning
from mcpkit.lifecycle import lazy_import
from mcpkit.text import excerpt
from mcpkit.transports.keywords import Unpack
from mcpkit.types import Json

_FOR_COMMANDS = ("env", "cwd", "inherit_env")
_FOR_HTTP = ("headers", "auth", "verify", "cert", "proxies", "session", "max_connections")
_FOR_URLS = (*_FOR_HTTP, "transport")
_NOT_OPTIONS = (
    *("command", "args", "url", "oauth", "headers_helper"),
    *("allow", "deny", "permissions", "sandbox"),
)


def from_config(
    path: str | os.PathLike[str],
    *,
    servers: Iterable[str] | None = None,
    allow: Patterns = None,
    deny: Patterns = None,
    dialect: str | None = None,
    inputs: Mapping[str, object] | None = None,
    unsandboxed: bool = False,
    **options: Unpack[SharedKeywords],
) -> ClientGroup:
    """A group of the servers in a file. Each starts when it is first used.

    A faulty entry, such as one with an unset variable, raises ConfigError when its server is used.

    Args:
        servers: Take only the servers of these names.
        allow, deny: As for `ClientGroup`. The file's own limits apply as well, and to
            ``group[id]`` too.
        dialect, inputs: As for `read_config`.
        unsandboxed: Run a server that the file puts in a sandbox, although mcpkit has none.
        **options: Options of `Client`, for each server that they apply to. They replace the
            file's settings, except that ``env`` and ``headers`` are added to the file's. These two
            and ``auth`` may also be given by server id, as in ``headers={"id": {...}}``.

    Raises:
        ConfigError: The file cannot be read, or lacks one of `servers`. Or a secret that is not
            given by id would reach several origins or commands.
    """
    listed = read_config(path, dialect=dialect, inputs=inputs)
    if listed.pop("", None):
        warnings.warn(f"{path} has a server with no name. It is skipped.", MCPWarning, stacklevel=2)
    if servers is not None:
        names = [servers] if isinstance(servers, str) else servers
        listed = {name: listed.get(name) or _missing(name, path, listed) for name in names}
    clients = {}
    limits = []
    for name, given in options_by_server(listed, {**options}).items():
        settings = listed[name]
        problem = settings.get("error") or _unmet_need(name, path, settings, given, unsandboxed)
        limit = tool_limit(name, settings)
        if limit:
            limits.append(limit)
            given = _with_middleware(given, limit)
        clients[name] = _client(name, path, settings, given, problem)
    return with_rules(ClientGroup(clients), allow, deny, limits)


def with_saved_login(url: str, options: Json, **oauth: Any) -> Json:
    """Add the login that `mcpkit login` stored, unless the URL or the options have credentials."""
    credentials = {"authorization", *map(str.lower, options.get("credential_headers") or ())}
    has_header = not credentials.isdisjoint(map(str.lower, options.get("headers") or ()))
    if has_header or "@" in url.split("/")[2] or options.keys() & {"auth", "session"}:
        return options
    with lazy_import("mcpkit.auth"):
        from mcpkit.auth import OAuth
    return {**options, "auth": OAuth(login="never", **oauth)}


@dataclasses.dataclass(frozen=True)
class _Blocked:
    """The target of a client whose entry is faulty: connecting raises. Pickles name this class."""

    server: str
    message: str

    def __call__(self) -> NoReturn:
        raise ConfigError(self.message, server=self.server)

    def refuse_keys(self, call: Call, send: Callable[[Call], Json]) -> Json:
        """Middleware. The journal would take this for another server, and advise a new key."""
        return self() if call.options.key else send(call)


def _unmet_need(
    name: str, path: str | os.PathLike[str], settings: Json, options: Json, unsandboxed: bool
) -> str | None:
    """Why a server cannot be used as its file means it to be, if that is so."""
    if settings.get("sandbox") and not unsandboxed:
        problem = (
            "The file asks for a sandbox, and mcpkit has none. To run it with all your rights, "
            "pass unsandboxed=True, or --unsandboxed."
        )
    elif "headers_helper" in settings and not (options.get("headers") or options.get("auth")):
        problem = (
            'Its headers come from a program ("headersHelper"), which mcpkit does not run. '
            "Give them with headers=, or -H."
        )
    else:
        return None
    return blocked_message(name, path, problem)


def _client(
    name: str, path: str | os.PathLike[str], settings: Json, options: Json, problem: str | None
) -> Client:
    if not problem:
        try:
            return _usable_client(name, settings, options)
        except ConfigError as error:
            problem = blocked_message(name, path, str(error))
    # If the fault is in the caller's options and not in the file, Client raises it again here.
    common = _without(options, (*_FOR_COMMANDS, *_FOR_URLS, "max_size"))
    blocked = _Blocked(name, problem)
    if common.get("store") is not None:
        common = _with_middleware(common, blocked.refuse_keys)
    return Client(blocked, name=name, **common)


def _usable_client(name: str, settings: Json, options: Json) -> Client:
    is_remote = "url" in settings
    merged = _without(settings, _NOT_OPTIONS)
    for option, value in _without(options, _FOR_COMMANDS if is_remote else _FOR_URLS).items():
        if option == "headers":
            replaced = {header.lower() for header in value or ()}
            kept = {
                key: text for key, text in merged[option].items() if key.lower() not in replaced
            }
            merged[option] = {**kept, **(value or {})}
        elif option == "env":
            merged[option] = {**merged[option], **(value or {})}
        else:
            merged[option] = value
    if is_remote:
        merged = with_saved_login(settings["url"], merged, **settings.get("oauth", {}))
        return Client(settings["url"], name=name, **merged)
    return Client([settings["command"], *settings["args"]], name=name, **merged)


def _with_middleware(options: Json, innermost: Middleware) -> Json:
    given = options.get("middleware", ())
    if not isinstance(given, list | tuple):
        return options  # which Client refuses
    return {**options, "middleware": [*given, innermost]}


def _without(options: Json, names: tuple[str, ...]) -> Json:
    return {name: value for name, value in options.items() if name not in names}


def _missing(name: str, path: str | os.PathLike[str], listed: Iterable[str]) -> NoReturn:
    known = ", ".join(map(excerpt, listed)) or "none"
    raise ConfigError(f'{path} has no enabled server "{excerpt(name)}". It has: {known}.')
