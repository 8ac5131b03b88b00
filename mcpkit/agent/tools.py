"""The tools that a model is offered, and how one call of them is started."""

from __future__ import annotations

import concurrent.futures
import contextlib
import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from mcpkit.agent.model import ToolCall, expect
from mcpkit.client.client import Client, chain_of
from mcpkit.client.group import ClientGroup, clients_of, with_local_client
from mcpkit.client.keywords import SubmitKeywords
from mcpkit.deadline import DEFAULT, Deadline, Seconds
from mcpkit.errors import ClientClosed, ConfigError, MCPError
from mcpkit.server.server import Server, tool_names
from mcpkit.transports.keywords import Unpack
from mcpkit.types import Json, Tool, ToolResult

MAX_PARALLEL = 16

F = TypeVar("F", bound=Callable[..., Any])
Functions = Iterable[Callable[..., Any]] | Server
Clients = ClientGroup | Client | Iterable[Client | ClientGroup] | Mapping[str, Client]


class ToolRegistry:
    """Local functions under their own names, and servers' tools as ``<id>_<tool>``.

    Args:
        functions: Plain functions, or an `mcpkit.Server` that has them.
        mcp_clients: Clients, which `close()` closes, and groups, which it leaves open.

    Raises:
        ConfigError: A function cannot be served, or two clients have the same id.
    """

    _owners: dict[str, ClientGroup]  # by the tool's name

    def __init__(self, functions: Functions = (), *, mcp_clients: Clients = ()) -> None:
        self._sub_agents: set[str] = set()
        if isinstance(functions, Server):
            self._server = functions
        else:
            self._server = Server("local")
            for function in functions if isinstance(functions, Iterable) else [functions]:
                self.add(function)
        self._open(mcp_clients)

    def add(self, function: F) -> F:
        """Offer one more function, as `Server.tool` does. Also works as a decorator.

        Raises:
            ConfigError: The function cannot be served.
        """
        expect(callable(function), "A tool", "a function (clients go in mcp_clients=)", function)
        self._server.tool(function)
        if getattr(function, "is_sub_agent", False):
            self._sub_agents.add(function.__name__)
        return function

    def list_tools(self) -> list[Tool]:
        """What the model may call now. The loop asks before each request, and runs no other.

        Raises:
            ClientClosed: The registry is closed.
        """
        if self._local.closed:
            raise ClientClosed("The agent's tools are closed. Make a new loop or registry.")
        tools: list[Tool] = []
        owners: dict[str, ClientGroup] = {}
        groups = self._current_groups()
        for group in groups:
            for tool in group.list_tools():
                if tool.name not in owners:
                    owners[tool.name] = group
                    tools.append(tool)
        self._owners, self._first_group = owners, groups[0]
        return tools

    def instructions(self) -> str:
        """The instructions that the servers of the last listing give to a model, as one text."""
        parts = {}
        for group in dict.fromkeys(self._owners.values()):
            for id, client in clients_of(group).items():
                with contextlib.suppress(MCPError):  # the server has failed since
                    if id not in group.errors and (text := client.instructions.strip()):
                        source = f'the server "{id}"' if id else "the local tools"
                        parts[id] = f"Instructions from {source}:\n{text}"
        return "\n\n".join(parts.values())

    def submit(
        self, name: str, arguments: Json, **options: Unpack[SubmitKeywords]
    ) -> concurrent.futures.Future[ToolResult]:
        """Start one of the listed tools. The options are those of `Client.submit`.

        Raises:
            MCPError: As for `Client.submit`.
        """
        if name in self._sub_agents and options.get("timeout", DEFAULT) is DEFAULT:
            options["timeout"] = None  # it has the deadline of its parent
        return self._owners.get(name, self._first_group).submit(name, arguments, **options)

    def close(self) -> None:
        """End the local functions' threads, and close the clients unless they came as a group."""
        self._local.close()
        self._own_group.close()

    def _open(self, clients: Clients) -> None:
        self._own_group, self._given_groups = _as_groups(clients)
        has_own = len(self._own_group) > 0 or not self._given_groups
        self._groups = [self._own_group, *self._given_groups] if has_own else self._given_groups
        self._local = Client(self._server)
        chain_of(self._local).is_recorded = False  # these functions are part of the user's program
        # As of the last listing:
        self._local_names: set[str] = set()
        self._owners = {}
        self._first_group = self._groups[0]  # takes the names that were not listed

    def _current_groups(self) -> list[ClientGroup]:
        """Functions may be added, and a group's members may come and go, between two requests."""
        names = tool_names(self._server)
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


def with_clients(registry: ToolRegistry, clients: Clients) -> ToolRegistry:
    """A registry of the same class and functions, with these clients. Itself, if there are none."""
    # An empty group counts, since it may get members later.
    if not (clients or isinstance(clients, ClientGroup)):
        return registry
    if registry._own_group or registry._given_groups:
        raise ConfigError("Give mcp_clients= to the ToolRegistry or to the loop, not to both.")
    extended = copy.copy(registry)
    extended._open(clients)
    return extended


class ToolExecutor:
    """Starts tool calls. Override `submit` to cache, reroute or retry them.

    Of a result, the model gets text and the text of resources; structured content as JSON, unless
    the text says the same; images; a link's name and URI; and a line that names any other content.

    Args:
        max_parallel: How many calls of one turn run at once. With 1 they run in order.
        timeout: Seconds for each call; by default, its client's time-out.

    Raises:
        ConfigError: An option is wrong.
    """

    # Defaults for a subclass whose __init__ does not call ours.
    max_parallel = MAX_PARALLEL
    _timeout: Seconds = DEFAULT

    def __init__(self, *, max_parallel: int = MAX_PARALLEL, timeout: Seconds = DEFAULT) -> None:
        if max_parallel < 1:
            raise ConfigError("max_parallel must be at least 1.")
        if timeout is not DEFAULT:
            Deadline(timeout)
        self.max_parallel = max_parallel
        self._timeout = timeout

    def submit(self, call: ToolCall, tools: ToolRegistry) -> concurrent.futures.Future[ToolResult]:
        """Start `call` without blocking. The Future is cancelled if the run is cut short.

        Args:
            tools: The registry that has the tool.

        Raises:
            MCPError: As for `Client.submit`.
        """
        return tools.submit(call.name, call.arguments, timeout=self._timeout)
