"""A space's name, and who may join it with what capabilities."""

from __future__ import annotations

import difflib
import hashlib
import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mcpkit.errors import ConfigError, InvalidArguments
from mcpkit.lifecycle import lazy_import
from mcpkit.mew.capabilities import capability_problem
from mcpkit.protocol.codec import to_json
from mcpkit.storage.secret_file import write_private
from mcpkit.text import excerpt
from mcpkit.types import Json

_EVERYONE_MAY_ANSWER = {"id": "mcp-response", "kind": "mcp/response"}


class Account(NamedTuple):
    """An entry under `participants`."""

    name: str
    capabilities: list[Json]


class SpaceConfig:
    """What a space.yaml says, or a dict of the same form. Keys for other programs are ignored."""

    def __init__(self, source: str | os.PathLike[str] | Mapping[str, Any]) -> None:
        self._path = None if isinstance(source, Mapping) else Path(source).expanduser()
        self._origin = str(self._path or "The space")
        top = self._section(self._load(source), "the top level", "space participants defaults")
        space_id = self._section(top.get("space"), "space", "id").get("id")
        if type(space_id) not in (str, int) or space_id == "":
            raise self._error("space.id", "must be given, as in `space: {id: demo}`")
        self.space_id = str(space_id)
        listed = self._section(top.get("defaults"), "defaults", "capabilities").get("capabilities")
        defaults = self._capabilities(listed, "defaults")
        entries = self._section(top.get("participants"), "participants", "")
        if not entries:
            raise self._error("participants", "must list someone, or nobody could join")
        self.names = set(entries)
        # By digest, so that the time a look-up takes says nothing about the tokens.
        self._accounts: dict[bytes, Account] = {}
        tokenless = []
        for name, value in entries.items():
            where = f"participants.{excerpt(name)}"
            entry = self._section(value, where, "tokens capabilities")
            own = entry.get("capabilities")
            account = Account(name, defaults if own is None else self._capabilities(own, where))
            tokens = self._tokens(name, entry.get("tokens"), f"{where}.tokens")
            for token in tokens:
                if (first := self._accounts.setdefault(_digest(token), account)) is not account:
                    raise self._error(where, f'has the same token as "{excerpt(first.name)}"')
            if not tokens:
                tokenless.append(account)
        # Last, so that a file with a mistake in it leaves nothing behind.
        for account in tokenless:
            self._accounts[_digest(self._new_token(account.name))] = account

    def account_for(self, token: Any) -> Account | None:
        return self._accounts.get(_digest(token)) if isinstance(token, str) else None

    def _load(self, source: object) -> Any:
        if self._path:
            with lazy_import("mcpkit.mew.gateway.space_file"):
                from mcpkit.mew.gateway.space_file import read_space_file
            source = read_space_file(self._path)
        try:
            return to_json(source, "space")
        except InvalidArguments as error:
            raise ConfigError(f"{self._origin} is not plain data. {error}") from None

    def _section(self, value: Any, where: str, keys: str) -> Json:
        if value is None:
            return {}
        if not isinstance(value, dict):
            raise self._error(where, "must be made of `name: value` lines")
        missing = [key for key in keys.split() if key not in value]
        for key in value:
            # A misspelt `payload` or `capabilities` would silently change what is allowed.
            if meant := difflib.get_close_matches(key.lower(), missing, n=1, cutoff=0.8):
                raise self._error(where, f'has "{excerpt(key)}" where "{meant[0]}" is expected')
        return value

    def _capabilities(self, listed: Any, owner: str) -> list[Json]:
        where = f"{owner}.capabilities"
        if not isinstance(listed, (list, type(None))):
            raise self._error(where, "must be a list, with lines such as `- kind: chat`")
        for number, capability in enumerate(listed or (), 1):
            entry = f"entry {number} of {where}"
            if problem := capability_problem(self._section(capability, entry, "kind payload")):
                raise self._error(entry, problem)
        own = listed or []
        return own if _EVERYONE_MAY_ANSWER in own else [*own, _EVERYONE_MAY_ANSWER]

    def _tokens(self, name: str, listed: Any, where: str) -> list[str]:
        if listed is None:
            listed = []
        tokens = listed if isinstance(listed, list) else [listed]
        if not all(isinstance(token, str) and token.strip() for token in tokens):
            raise self._error(where, "must be text, and not empty: put each in quotes")
        kept = os.environ.get(f"MEW_TOKEN_{name.upper().replace('-', '_')}")
        if not kept and (file := self._token_file(name)) and file.exists():
            try:
                kept = file.read_text("utf-8-sig").strip()
            except (OSError, ValueError):
                kept = None
            if not kept:
                raise ConfigError(f"{file} does not hold a token as readable UTF-8 text.")
        return [*tokens, kept] if kept else tokens

    def _token_file(self, name: str) -> Path | None:
        if self._path is None or set(name) & set("/\\:\0"):
            return None
        hidden = self._path.parent / ".mew"
        return (hidden if hidden.is_dir() else self._path.parent) / "tokens" / f"{name}.token"

    def _new_token(self, name: str) -> str:
        if (file := self._token_file(name)) is None:
            raise self._error(f"participants.{excerpt(name)}", "needs `tokens`")
        token = secrets.token_urlsafe(32)
        try:
            if not file.parent.exists():
                file.parent.mkdir(mode=0o700)
                (file.parent / ".gitignore").write_text("*\n")
            write_private(file, token.encode())
        except OSError as error:
            raise ConfigError(f"Cannot write a new token to {file}: {error.strerror}.") from None
        return token

    def _error(self, where: str, problem: str) -> ConfigError:
        return ConfigError(f"{self._origin}: {where} {problem}.")


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="surrogatepass")).digest()
