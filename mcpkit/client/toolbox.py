"""`client.tools`: each tool as a Python function, with a signature and a docstring."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Mapping
from inspect import Parameter, Signature
from typing import Any

from mcpkit.client.caller import Caller
from mcpkit.client.keywords import CallKeywords
from mcpkit.errors import InvalidArguments, MCPError, UnknownTool
from mcpkit.lifecycle import lazy_import
from mcpkit.text import excerpt, identifier, identifiers, suggestion
from mcpkit.types import Tool, ToolList, ToolResult, detached

_FindTools = Callable[..., Mapping[str, Tool]]  # see the methods of the same names in `Caller`

_OPTIONS = frozenset(CallKeywords.__annotations__)


class _NoSuchTool(UnknownTool, AttributeError):
    """Also an AttributeError, for `hasattr` and for completers."""


class _Default(enum.Enum):
    """The default of an optional argument for which the server names none.

    It is an enum so that a copy is the same object, and a framework's JSON Schema shows null.
    """

    OMITTED = None

    def __repr__(self) -> str:
        return "..."


class Toolbox:
    """A server's tools as functions: ``tools.get_sum(a=1, b=2)`` or ``tools["get-sum"](...)``.

    Every keyword goes to the tool, and only those given are sent. An option of `Client.call`, such
    as ``timeout`` or ``key``, raises `InvalidArguments` unless the tool takes it.

    ``client.tools`` and ``group.tools`` are of this type. Iterating gives each `Tool`, and ``in``
    tests a name. An unknown name raises `UnknownTool`. A function raises as `Client.call` does.
    """

    def __init__(self, caller: Caller, known_tools: _FindTools, tools_like: _FindTools) -> None:
        self._caller = caller
        self._known_tools = known_tools
        self._tools_like = tools_like
        self._spelled: tuple[object, dict[str, str]] = (None, {})
        self._functions: dict[str, tuple[Tool, Callable[..., ToolResult]]] = {}

    def __getattr__(self, name: str) -> Callable[..., ToolResult]:
        if name.startswith("_"):  # IPython and pickle probe for these; that must start nothing
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, name: str) -> Callable[..., ToolResult]:
        if not isinstance(name, str):
            raise InvalidArguments(f"A tool's name is a string, not {name!r}.")
        for refresh in (False, True):
            try:
                tools = self._tools_like(name, refresh=refresh)
            except MCPError:
                # A failed listing never blocks a call; if the server is down, the call says so.
                return _function(self._caller, Tool(name=name))
            if tool := self._find(name, tools):
                return self._function_of(tool)
        server, near = self._caller.name, suggestion(name, self._spellings(tools))
        raise _NoSuchTool(f'"{server}" has no tool "{excerpt(name)}".{near}', server=server)

    def __iter__(self) -> Iterator[Tool]:
        return map(Tool, detached(list(self._known_tools().values())))

    def __contains__(self, name: str) -> bool:
        return self._find(name, self._known_tools()) is not None

    def __dir__(self) -> list[str]:
        try:
            return list(identifiers(self._known_tools()))
        except MCPError:
            return []

    def _ipython_key_completions_(self) -> list[str]:
        return list(self._known_tools())

    def _repr_html_(self) -> str:
        tools = self._known_tools()
        spelled = sorted(identifiers(tools).items())
        return ToolList(Tool(tools[name], name=python) for python, name in spelled)._repr_html_()

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._caller, "tools")

    def __repr__(self) -> str:
        return f"<The tools of {self._caller.name!r}>"

    def _find(self, name: str, tools: Mapping[str, Tool]) -> Tool | None:
        original = name if name in tools else self._spellings(tools).get(name)
        return None if original is None else tools[original]

    def _function_of(self, tool: Tool) -> Callable[..., ToolResult]:
        made = self._functions.get(tool.name)
        if made is None or (made[0] is not tool and made[0] != tool):
            self._functions[tool.name] = made = (tool, _function(self._caller, tool))
        return made[1]

    def _spellings(self, tools: Mapping[str, Tool]) -> dict[str, str]:
        spelled = self._spelled  # read once: another thread may be asking about other tools
        if spelled[0] is not tools:
            self._spelled = spelled = (tools, identifiers(tools))
        return spelled[1]


def _function(caller: Caller, tool: Tool) -> Callable[..., ToolResult]:
    """Frameworks read the signature, the annotations or the docstring, so all three agree."""
    with lazy_import("mcpkit.stubs.hints"):
        from mcpkit.schema.view import SchemaView
        from mcpkit.stubs.hints import ToolHints

    hints = ToolHints(tool)
    wire_names = {spelling: member.name for spelling, member in hints.arguments.items()}

    view = SchemaView(tool.input_schema)
    takes_any = view.takes_others or "properties" not in view.keywords

    def function(**arguments: Any) -> ToolResult:
        # The server would ignore it, and the call would go without its time-out or its key.
        if not takes_any and (options := _OPTIONS.intersection(arguments).difference(wire_names)):
            raise InvalidArguments(
                f'"{excerpt(tool.name)}" has no argument "{min(options)}". For that option, use '
                f"call(name, arguments, {min(options)}=...).",
                server=caller.name,
            )
        # A framework may fill in the signature's defaults itself.
        given = {name: value for name, value in arguments.items() if value is not _Default.OMITTED}
        return caller.call(tool.name, {wire_names.get(name, name): given[name] for name in given})

    parameters = [
        Parameter(
            name,
            Parameter.KEYWORD_ONLY,
            default=Parameter.empty
            if member.required
            else member.schema.get("default", _Default.OMITTED),
            annotation=member.hint.value,
        )
        for name, member in hints.arguments.items()
    ]
    function.__name__ = function.__qualname__ = identifier(tool.name)
    function.__doc__ = hints.docstring()
    function.__annotations__ = {p.name: p.annotation for p in parameters} | {"return": ToolResult}
    function.__signature__ = Signature(parameters, return_annotation=ToolResult)  # type: ignore[attr-defined]
    return function
