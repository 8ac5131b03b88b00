"""The tools that one run has, from step to step."""

from __future__ import annotations

import warnings

from mcpkit.agent.control import RunControl
from mcpkit.agent.tools import ToolRegistry, sources_of
from mcpkit.errors import MCPError, MCPWarning
from mcpkit.types import Tool


class RunTools:
    """Lists a registry's tools, without losing those of a server that goes down during the run.

    A model whose tools vanish makes up an answer. One whose call fails is told why.

    Attributes:
        servers: By a tool's name, the id of its server. Local functions have none.
    """

    def __init__(self, registry: ToolRegistry, control: RunControl) -> None:
        self.servers: dict[str, str] = {}
        self._registry = registry
        self._sources = sources_of(registry)
        self._control = control
        self._last: list[Tool] | None = None

    def for_model(self) -> list[Tool]:
        if self._last is None:
            # A group warns only when a server first fails, which may have been in another run.
            failed_before = self._sources.failed_servers()
            tools = self.reachable()
            for id, error in self._sources.failed_servers().items():
                if id in failed_before:
                    warnings.warn(f'Going on without "{id}": {error}', MCPWarning, stacklevel=2)
        else:
            tools = self._with_lost(self.reachable(), self._last)
        self._last = tools
        return list(tools)

    def reachable(self) -> list[Tool]:
        """The tools of the servers that answer now."""
        tools = self._control.in_worker(self._registry.list_tools)
        self.servers |= self._sources.servers_of(tools)
        return tools

    def by_name(self, needed: set[str]) -> dict[str, Tool]:
        """As `reachable`, but trying hard to reach the `needed` tools."""
        tools = {tool.name: tool for tool in self.reachable()}
        if needed <= tools.keys() or not self._sources.failed_servers():
            return tools
        self._control.in_worker(self._sources.retry_failed_servers)
        return {tool.name: tool for tool in self.reachable()}

    def failures(self) -> list[MCPError]:
        """Why servers were left out of the last listing."""
        return list(self._sources.failed_servers().values())

    def _with_lost(self, tools: list[Tool], last: list[Tool]) -> list[Tool]:
        """The order stays as it was, since a provider's cache depends on it."""
        failed = self._sources.failed_servers()
        if not failed:
            return tools
        current = {tool.name: tool for tool in tools}
        kept = [t for t in last if t.name in current or self.servers.get(t.name) in failed]
        return list(({tool.name: tool for tool in kept} | current).values())
