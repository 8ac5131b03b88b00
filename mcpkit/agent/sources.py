"""Where a registry's tools come from: the server of its local functions, and groups of clients."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mcpkit.client.client import Client
from mcpkit.client.group import ClientGroup, clients_of, server_of, with_local_client
from mcpkit.client.state import internals_of
from mcpkit.errors import ClientClosed, MCPError
from mcpkit.server.server import Server, tool_functions
from mcpkit.types import Tool

Clients = ClientGroup | Client | Iterable[Client | ClientGroup] | Mapping[str, Client]


class ToolSources:
    """Lists the tools, and remembers which group has each. Threads may share it."""

    def __init__(self, server: Server, clients: Clients) -> None:
        self._server = server
        self._own_group, self._given_groups = _as_groups(clients)
        has_own = len(self._own_group) > 0 or not self._given_groups
        self._groups = [self._own_group, *self._given_groups] if has_own else self._given_groups
        self._local = Client(server)
        internals_of(self._local).mark_as_local()
        # As of the last listing:
        self._local_names: set[str] = set()
        self._owners: dict[str, ClientGroup] = {}  # by the tool's name
        self._listed_groups = self._groups

    @property
    def has_clients(self) -> bool:
        return bool(self._own_group or self._given_groups)

    def list_tools(self) -> list[Tool]:
        if self._local.closed:
            raise ClientClosed("The agent's tools are closed. Make a new loop or registry.")
        tools: list[Tool] = []
        owners: dict[str, ClientGroup] = {}
        groups = self._current_groups()
        for group in groups:
            for tool in group.list_tools():
                if tool.for_model and tool.name not in owners:
                    owners[tool.name] = group
                    tools.append(tool)
        # Another run may still be using an earlier listing, of another user.
        self._owners, self._listed_groups = self._owners | owners, groups
        return tools

    def instructions(self) -> str:
        parts = {}
        for group in self._listed_groups:
            for id, client in clients_of(group).items():
                with contextlib.suppress(MCPError):  # the server has failed since
                    if id not in group.errors and (text := client.instructions.strip()):
                        source = f'the server "{id}"' if id else "the local tools"
                        parts[id] = f"Instructions from {source}:\n{text}"
        return "\n\n".join(parts.values())

    def is_sub_agent(self, name: str) -> bool:
        """Whether the tool came from `AgenticLoop.as_tool`."""
        return getattr(tool_functions(self._server).get(name), "is_sub_agent", False)

    def group_for(self, name: str) -> ClientGroup:
        return self._owners.get(name, self._listed_groups[0])

    def client_for(self, name: str) -> Client:
        """The client that would be sent this tool's calls. No server is asked."""
        group = self.group_for(name)
        return clients_of(group).get(server_of(group, name) or "", self._local)

    def name_at_server(self, name: str) -> str:
        """What the tool's own server calls it, as far as that can be found out."""
        try:
            return self.group_for(name).resolve(name)[1].name
        except MCPError:
            return name

    def servers_of(self, tools: Sequence[Tool]) -> dict[str, str]:
        """By name, the id of the server that has each of these tools. Local ones are left out."""
        owners = self._owners
        ids = {t.name: server_of(owners[t.name], t.name) for t in tools if t.name in owners}
        return {name: id for name, id in ids.items() if id}

    def failed_servers(self) -> dict[str, MCPError]:
        """By id, why a server was left out of the last listing."""
        return {id: error for group in self._groups for id, error in group.errors.items()}

    def retry_failed_servers(self) -> None:
        """Ask them in full now. A listing skips them for a while."""
        for group in self._groups:
            if group.errors:
                group.list_tools(refresh=True)

    def close(self) -> None:
        self._local.close()
        self._own_group.close()

    def _current_groups(self) -> list[ClientGroup]:
        """Functions may be added, and a group's members may come and go, between two requests."""
        names = set(tool_functions(self._server))
        if not names:  # their server is then never started
            return self._groups
        if names != self._local_names:
            self._local.list_tools(refresh=True)
            self._local_names = names
        return [with_local_client(group, self._local) for group in self._groups]


def _as_groups(clients: Clients) -> tuple[ClientGroup, list[ClientGroup]]:
    """A new group of the single clients, and the groups that were given."""
    if isinstance(clients, Mapping):
        return ClientGroup(clients), []
    if isinstance(clients, ClientGroup):
        return ClientGroup(), [clients]
    listed: list[Any] = list(clients) if isinstance(clients, Iterable) else [clients]
    groups = [each for each in listed if isinstance(each, ClientGroup)]
    return ClientGroup(each for each in listed if each not in groups), groups
