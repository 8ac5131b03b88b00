"""Keeps a server to the tools that its config file allows, however its client is reached."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from mcpkit.client.call import Call
from mcpkit.client.group.rules import Rule
from mcpkit.config.limits import Permissions, is_permitted
from mcpkit.errors import UnknownTool
from mcpkit.text import excerpt
from mcpkit.types import Json, objects


@dataclasses.dataclass(frozen=True)
class ToolLimit:
    """A rule for the group, and middleware for the client. Pickles name this class."""

    id: str
    lists: tuple[Rule, ...]
    permissions: tuple[Permissions, ...]

    def passes(self, id: str, tool: str, exported: str) -> bool:
        return id != self.id or self._allows(tool)

    def __call__(self, call: Call, send: Callable[[Call], Json]) -> Json:
        tool = str(call.params.get("name"))
        if call.method == "tools/call" and not self._allows(tool):
            raise UnknownTool(
                f'"{call.server}" may not be asked for "{excerpt(tool)}": its config file rules '
                "it out.",
                server=call.server,
            )
        result = send(call)
        if call.method != "tools/list":
            return result
        listed = objects(result.get("tools"))
        return {**result, "tools": [one for one in listed if self._allows(str(one.get("name")))]}

    def _allows(self, tool: str) -> bool:
        name = f"{self.id}_{tool}"
        is_listed = all(rule.passes(self.id, tool, name) for rule in self.lists)
        return is_listed and all(is_permitted(name, rules) for rules in self.permissions)


def tool_limit(id: str, settings: Json) -> ToolLimit | None:
    """The limit in a server's settings. None if they allow every tool."""
    lists = []
    if "*" not in settings.get("allow", ["*"]):
        lists.append(Rule(True, id, tuple(settings["allow"])))
    if settings.get("deny"):
        lists.append(Rule(False, id, tuple(settings["deny"])))
    permissions = tuple(settings.get("permissions", ()))
    return ToolLimit(id, tuple(lists), permissions) if lists or permissions else None
