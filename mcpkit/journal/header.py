"""The one record that describes a whole journal: its version, its salt and its tools."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable

from mcpkit.errors import ConfigError
from mcpkit.journal.names import HEADER, Hasher
from mcpkit.storage.records import Records
from mcpkit.text import excerpt
from mcpkit.types import Json

VERSION = 2

#: What a tool's records are known by: the user's "keys", their "arguments", or "ids" that mcpkit
#: makes. Or `under(other)`: it has none, since middleware sends it for calls of the other.
Naming = str
_UNDER = "under "


def under(tool: str) -> Naming:
    return _UNDER + tool


class HiddenByMiddleware(ConfigError):
    """Middleware changes a call in such a way that its record could not be found again."""


class Header:
    """A header as it was read.

    Attributes:
        tools: The `Naming` of each tool that has been called.
        padded: For a tool, the lengths of the numbers in its keys that begin with a zero.
        created: When the journal was begun, by `time.time()`.
    """

    def __init__(self, fields: Json, records: Records) -> None:
        if fields.get("version") != VERSION:
            raise ConfigError(f"The journal in {records} was written by a newer mcpkit. Upgrade.")
        try:
            self.hasher = Hasher(fields["salt"])
            self.tools: dict[str, Naming] = dict(fields["tools"])
            self.padded: dict[str, list[int]] = dict(fields.get("padded", {}))
            self.created = float(fields["created"])
        except (KeyError, TypeError, ValueError):
            raise records.damaged(HEADER, "it is not a journal's header") from None

    def lacks(self, tool: str, naming: Naming) -> bool:
        """Whether `adding_tool` would change it."""
        recorded = self.tools.get(tool)
        return recorded is None or (recorded == "ids" and naming != "ids")

    def check(self, tool: str, naming: Naming) -> None:
        """Raise ConfigError if the tool's records are known in another way, and so not found."""
        recorded, name = self.tools.get(tool, naming), excerpt(tool)
        if recorded == naming or "ids" in (recorded, naming):
            return
        if (recorded, naming) == ("keys", "arguments"):
            raise ConfigError(f'The calls of "{name}" were recorded by key. Pass the same key=.')
        if (recorded, naming) == ("arguments", "keys"):
            raise ConfigError(
                f'A batch has recorded rows of "{name}" here without keys. Use another store, or '
                "first run that batch again with key=."
            )
        renaming = recorded if recorded.startswith(_UNDER) else naming
        other = excerpt(renaming.removeprefix(_UNDER))
        raise HiddenByMiddleware(
            f"Middleware sends one tool in place of another, so this store would know some calls "
            f'of "{name}" as "{other}" and others not, and a key could run once under each name. '
            "This request was not sent. Keep to the name by which this store first knew the tool. "
            "Middleware that needs another tool first can use client.call()."
        )


def new_fields(salt: str | None = None) -> Json:
    salt = salt or secrets.token_hex(16)
    return {"version": VERSION, "salt": salt, "created": time.time(), "tools": {}}


def adding_tool(tool: str, naming: Naming, replace: bool) -> Callable[[Json | None], Json]:
    """A change for `Records.update`. Without `replace`, only "ids" gives way to another naming."""

    def change(fields: Json | None) -> Json:
        fields = fields or new_fields()
        if replace or fields["tools"].get(tool, "ids") == "ids":
            fields["tools"][tool] = naming
        return fields

    return change


def adding_widths(tool: str, widths: set[int]) -> Callable[[Json | None], Json]:
    """A change for `Records.update`."""

    def change(fields: Json | None) -> Json:
        fields = fields or new_fields()
        padded = fields.setdefault("padded", {})
        padded[tool] = sorted(widths.union(padded.get(tool, ())))
        return fields

    return change
