"""Which of the caller's options each server of a file gets. A secret goes to one server only."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from mcpkit.errors import ConfigError
from mcpkit.lifecycle import lazy_import
from mcpkit.text import excerpt, is_secret
from mcpkit.types import Json
from mcpkit.wire.urls import as_http, same_origin


def options_by_server(servers: Mapping[str, Json], options: Json) -> dict[str, Json]:
    """The options for each server, with ``headers``, ``auth`` and ``env`` by id taken apart.

    Raises:
        ConfigError: A secret would reach several origins or commands, or an id is unknown.
    """
    by_id = {name: given for name, given in options.items() if _is_by_id(name, given, servers)}
    shared = {name: given for name, given in options.items() if name not in by_id}
    ids = ", ".join(map(excerpt, servers))
    for name, given in by_id.items():
        if not given.keys() <= servers.keys():
            raise ConfigError(f"The keys of {name}= must be among these servers: {ids}.")
        # None may be a failed look-up, which must not act with the file's own credentials.
        if name != "auth" and not all(isinstance(value, Mapping) for value in given.values()):
            raise ConfigError(f"By server id, {name}= takes a dict for each server.")
    secret = _secret_for_several(servers, shared)
    if secret:
        raise ConfigError(
            f"{secret} would go to several servers: {ids}. Take one server, with servers=[...] or "
            'as the command\'s TARGET, or give it by id, as in headers={"id": {...}}.'
        )
    return {
        id: shared | {name: given[id] for name, given in by_id.items() if id in given}
        for id in servers
    }


def _is_by_id(name: str, given: object, ids: Iterable[str]) -> bool:
    if not (isinstance(given, Mapping) and given):
        return False
    if name in ("headers", "env"):
        has_dicts = any(isinstance(value, Mapping) for value in given.values())
        return has_dicts or any(given.get(id, "") is None for id in ids)
    return name == "auth"


def _secret_for_several(servers: Mapping[str, Json], options: Json) -> str | None:
    """Words for a secret in `options` that more than one party would get."""
    commands = [settings for settings in servers.values() if "command" in settings]
    if len(commands) > 1:
        for name in options.get("env") or ():
            if is_secret(name):
                return f"The variable {excerpt(name)}"
    urls = [as_http(settings["url"]) for settings in servers.values() if "url" in settings]
    if all(same_origin(urls[0], url) for url in urls[1:]):
        return None
    session = options.get("session")
    named = {name.lower() for name in options.get("credential_headers") or ()}
    for name in (*(options.get("headers") or ()), *getattr(session, "headers", ())):
        if is_secret(name) or name.lower() in named:
            return f"The header {excerpt(name)}"
    for name in dict(getattr(session, "params", None) or {}):
        if is_secret(name) or name.lower() in named:
            return f"The session's parameter {excerpt(name)}"
    for cookie in getattr(session, "cookies", ()):
        if not cookie.domain:  # requests sends such a one to every host
            return f"The session's cookie {excerpt(cookie.name)}, which names no domain,"
    if any(map(_is_one_credential, (options.get("auth"), getattr(session, "auth", None)))):
        return "The credential in auth="
    return None


def _is_one_credential(auth: Any) -> bool:
    """An OAuth is none, since it logs in to each server, unless its secret would go to each."""
    if auth is None:
        return False
    with lazy_import("mcpkit.auth.oauth"):
        from mcpkit.auth.oauth import suits_any_server

    return not suits_any_server(auth)
