"""The tools that a model is offered, and how one call of them is started."""

from __future__ import annotations

import concurrent.futures
import contextvars
import copy
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from mcpkit.agent.model import ToolCall, expect
from mcpkit.agent.sources import Clients, ToolSources
from mcpkit.client.group import ClientGroup
from mcpkit.client.keywords import SubmitKeywords
from mcpkit.deadline import DEFAULT, Deadline, Seconds
from mcpkit.errors import ConfigError
from mcpkit.server.server import PrivateServer, Server
from mcpkit.transports.keywords import Unpack
from mcpkit.types import Json, Tool, ToolResult

MAX_PARALLEL = 16
# A function may wait for a run that needs others, so only the runs limit how many there are.
_LOCAL_WORKERS = 100_000

#: While the loop starts a call: its tool's name, and options that an executor need not know of.
call_options: contextvars.ContextVar[tuple[str, Json] | None] = contextvars.ContextVar(
    "call_options", default=None
)

F = TypeVar("F", bound=Callable[..., Any])
Functions = Iterable[Callable[..., Any]] | Server


class ToolRegistry:
    """Local functions under their own names, and servers' tools as ``<id>_<tool>``.

    Args:
        functions: Plain functions, or an `mcpkit.Server` that has them.
        mcp_clients: Clients, which `close()` closes, and groups, which it leaves open.

    Raises:
        ConfigError: A function cannot be served, or two clients have the same id.
    """

    def __init__(self, functions: Functions = (), *, mcp_clients: Clients = ()) -> None:
        if isinstance(functions, Server):
            self._server = functions
        else:
            self._server = PrivateServer("local", workers=_LOCAL_WORKERS)
            for function in functions if isinstance(functions, Iterable) else [functions]:
                self.add(function)
        self._tool_sources = ToolSources(self._server, mcp_clients)

    def add(self, function: F) -> F:
        """Offer one more function, as `Server.tool` does. Also works as a decorator.

        Raises:
            ConfigError: The function cannot be served.
        """
        expect(callable(function), "A tool", "a function (clients go in mcp_clients=)", function)
        self._server.tool(function)
        return function

    def list_tools(self) -> list[Tool]:
        """What the model may call now. The loop asks before each request, and runs no other.

        A tool that its server keeps from models, by ``_meta.ui.visibility``, is left out.

        Raises:
            ClientClosed: The registry is closed.
        """
        return self._tool_sources.list_tools()

    def instructions(self) -> str:
        """The instructions that the servers of the last listing give to a model, as one text."""
        return self._tool_sources.instructions()

    def submit(
        self, name: str, arguments: Json, **options: Unpack[SubmitKeywords]
    ) -> concurrent.futures.Future[ToolResult]:
        """Start one of the listed tools. The options are those of `Client.submit`.

        Raises:
            MCPError: As for `Client.submit`.
        """
        if self._tool_sources.is_sub_agent(name) and options.get("timeout", DEFAULT) is DEFAULT:
            options["timeout"] = None  # it has the deadline of its parent
        for_name, added = call_options.get() or ("", {})
        call_options.set(None)  # they are not for the calls that a local function makes
        given: Any = {**added, **options} if name == for_name else options
        return self._tool_sources.group_for(name).submit(name, arguments, **given)

    def close(self) -> None:
        """End the local functions' threads, and close the clients unless they came as a group."""
        self._tool_sources.close()


def sources_of(registry: ToolRegistry) -> ToolSources:
    """What a run needs of a registry beyond the methods that users may override."""
    return registry._tool_sources


def with_clients(registry: ToolRegistry, clients: Clients) -> ToolRegistry:
    """A registry of the same class and functions, with these clients. Itself, if there are none."""
    # An empty group counts, since it may get members later.
    if not (clients or isinstance(clients, ClientGroup)):
        return registry
    if registry._tool_sources.has_clients:
        raise ConfigError("Give mcp_clients= to the ToolRegistry or to the loop, not to both.")
    extended = copy.copy(registry)
    extended._tool_sources = ToolSources(registry._server, clients)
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

    def __setstate__(self, state: Json) -> None:
        vars(self).update(state)
        if "_max_parallel" in state:  # as 0.1 pickled it
            self.max_parallel = state["_max_parallel"]

    def submit(self, call: ToolCall, tools: ToolRegistry) -> concurrent.futures.Future[ToolResult]:
        """Start `call` without blocking. The Future is cancelled if the run is cut short.

        Args:
            tools: The registry that has the tool.

        Raises:
            MCPError: As for `Client.submit`.
        """
        return tools.submit(call.name, call.arguments, timeout=self._timeout)
