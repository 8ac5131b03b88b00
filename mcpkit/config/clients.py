"""Makes a client for each server in a config file."""

from __future__ import annotations

import dataclasses
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from mcpkit.client.client import Client
from mcpkit.client.group import ClientGroup, with_rules
from mcpkit.client.group.rules import Patterns
from mcpkit.client.keywords import SharedKeywords
from mcpkit.config.reading import blocked_message, read_config
from mcpkit.errors import ConfigError, MCPWarning
from mcpkit.lifecycle import no_fork
from mcpkit.text import excerpt
from mcpkit.transports.keywords import Unpack
from mcpkit.types import Json

_FOR_COMMANDS = ("env", "cwd", "inherit_env")
_FOR_HTTP = ("headers", "auth", "verify", "cert", "proxies", "session", "max_connections")
_FOR_URLS = (*_FOR_HTTP, "transport")


def from_config(
    path: str | os.PathLike[str],
    *,
    servers: Iterable[str] | None = None,
    allow: Patterns = None,
    deny: Patterns = None,
    dialect: str | None = None,
    inputs: Mapping[str, object] | None = None,
    **options: Unpack[SharedKeywords],
) -> ClientGroup:
    """A group of the servers in a file. Each starts when it is first used.

    A faulty entry, such as one with an unset variable, raises ConfigError when its server is used.

    Args:
        servers: Take only the servers of these names.
        allow, deny: As for `ClientGroup`. The file's own lists apply as well.
        dialect, inputs: As for `read_config`.
        **options: Options of `Client`, for each server that they apply to. They replace the
            file's settings, except that ``env`` and ``headers`` are added to the file's.

    Raises:
        ConfigError: The file cannot be read, or lacks one of `servers`.
    """
    listed = read_config(path, dialect=dialect, inputs=inputs)
    if listed.pop("", None):
        warnings.warn(f"{path} has a server with no name. It is skipped.", MCPWarning, stacklevel=2)
    if servers is not None:
        names = [servers] if isinstance(servers, str) else servers
        listed = {name: listed.get(name) or _missing(name, path, listed) for name in names}
    group = ClientGroup(
        {name: _client(name, path, settings, {**options}) for name, settings in listed.items()},
        allow={name: settings["allow"] for name, settings in listed.items() if "allow" in settings},
        deny={name: settings["deny"] for name, settings in listed.items() if "deny" in settings},
    )
    return with_rules(group, allow, deny)


def with_saved_login(url: str, options: Json, **oauth: Any) -> Json:
    """Add the login that `mcpkit login` stored, unless the URL or the options have credentials."""
    has_header = "authorization" in map(str.lower, options.get("headers") or ())
    if has_header or "@" in url.split("/")[2] or options.keys() & {"auth", "session"}:
        return options
    with no_fork:
        from mcpkit.auth import OAuth
    return {**options, "auth": OAuth(login="never", **oauth)}


@dataclasses.dataclass(frozen=True)
class _Blocked:
    """The target of a client whose entry is faulty: connecting raises. Pickles name this class."""

    server: str
    message: str

    def __call__(self) -> NoReturn:
        raise ConfigError(self.message, server=self.server)


def _client(name: str, path: str | os.PathLike[str], settings: Json, options: Json) -> Client:
    problem = settings.get("error")
    if not problem:
        try:
            return _usable_client(name, settings, options)
        except ConfigError as error:
            problem = blocked_message(name, path, str(error))
    # If the fault is in the caller's options and not in the file, Client raises it again here.
    common = _without(options, (*_FOR_COMMANDS, *_FOR_URLS, "max_size"))
    return Client(_Blocked(name, problem), name=name, **common)


def _usable_client(name: str, settings: Json, options: Json) -> Client:
    is_remote = "url" in settings
    merged = _without(settings, ("command", "args", "url", "oauth", "allow", "deny"))
    for option, value in _without(options, _FOR_COMMANDS if is_remote else _FOR_URLS).items():
        adds = option in ("env", "headers")
        merged[option] = {**merged[option], **(value or {})} if adds else value
    if is_remote:
        merged = with_saved_login(settings["url"], merged, **settings.get("oauth", {}))
        return Client(settings["url"], name=name, **merged)
    return Client([settings["command"], *settings["args"]], name=name, **merged)


def _without(options: Json, names: tuple[str, ...]) -> Json:
    return {name: value for name, value in options.items() if name not in names}


def _missing(name: str, path: str | os.PathLike[str], listed: Iterable[str]) -> NoReturn:
    known = ", ".join(map(excerpt, listed)) or "none"
    raise ConfigError(f'{path} has no enabled server "{excerpt(name)}". It has: {known}.')
