"""Writes the module. A server's text enters it only as an identifier, a literal or a docstring."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from mcpkit.stubs.hints import Property, Record, ToolHints, class_name
from mcpkit.text import identifier, identifiers, printable
from mcpkit.types import Tool

MARK = "Written by `mcpkit stubs`"

# The names that the module itself uses. A tool or an argument of such a name would hide them.
_RESERVED = frozenset(
    {"self", "mcpkit", "list", "dict", "str", "int", "float", "bool", "Tools", "TypedResult"}
    | {"Any", "Generic", "Literal", "NotRequired", "TypedDict", "TypeVar", "cast"}
)

_HEAD = f'''\
"""The tools of an MCP server, with types. {MARK}: run that again, and do not edit."""

from __future__ import annotations
'''

_COMMON = '''\
import mcpkit

_OMITTED: Any = object()
_Structured = TypeVar("_Structured")
_Data = TypeVar("_Data")


class TypedResult(mcpkit.ToolResult, Generic[_Structured, _Data]):
    """The result of a tool that declares its shape."""

    @property
    def structured(self) -> _Structured:
        return cast("_Structured", super().structured)

    def json(self) -> _Data:
        return cast("_Data", super().json())
'''

_TOOLS = '''\
class Tools:
    """A method for each tool. Only the arguments that are given are sent."""

    def __init__(self, client: mcpkit.Client) -> None:
        self._client = client

    def _call(self, name: str, arguments: dict[str, Any]) -> mcpkit.ToolResult:
        given = {key: value for key, value in arguments.items() if value is not _OMITTED}
        return self._client.call(name, given)
'''


def module_source(tools: Iterable[Tool]) -> str:
    """The same tools give the same text, in whatever order they are listed."""
    by_name = {tool.name: tool for tool in tools}
    spelled = identifiers(by_name, _RESERVED)
    # Records are named in CamelCase, so they can clash only with a method that is.
    type_names = {*_RESERVED, *(method for method in spelled if method[0].isupper())}
    hints = {
        method: ToolHints(by_name[spelled[method]], class_name(method) or "Tool", type_names)
        for method in sorted(spelled)
    }
    records = [record for each in hints.values() for record in each.records]
    methods = [
        textwrap.indent(_method(method, name, hints[method]), "    ")
        for method, name in sorted(spelled.items())
    ]
    classes = [_record(record, type_names) for record in records]
    body = "\n\n".join([_COMMON, *classes, "\n".join([_TOOLS, *methods])])
    return "\n".join([_HEAD, *_imports(body, records), body])


def _imports(body: str, records: list[Record]) -> Iterable[str]:
    """Only what is used, so that the module passes its user's linter."""
    literal = "Literal, " if "Literal[" in body else ""
    yield f"from typing import Any, Generic, {literal}TypeVar, cast\n"
    if records:
        has_optional = any(not member.required for one in records for member in one.members)
        yield f"from typing_extensions import {'NotRequired, ' if has_optional else ''}TypedDict\n"


def _record(record: Record, type_names: set[str]) -> str:
    if all(identifier(m.name) == m.name and m.name not in type_names for m in record.members):
        lines = [f"class {record.name}(TypedDict):"]
        for member in record.members:
            lines.append(f"    {member.name}: {_qualified(member, member.hint.source)}")
            lines += [f"    {_docstring(member.description)}"] if member.description else []
    else:
        lines = [f"{record.name} = TypedDict(", f"    {record.name!r},", "    {"]
        for member in record.members:
            lines.append(
                f"        {member.name!r}: {_qualified(member, repr(member.hint.source))},"
            )
        lines += ["    },", ")"]
    return "\n".join(lines) + "\n"


def _qualified(member: Property, source: str) -> str:
    return source if member.required else f"NotRequired[{source}]"


def _method(method: str, name: str, hints: ToolHints) -> str:
    parameters = ["self", "*"] if hints.arguments else ["self"]
    sent = []
    for spelling, member in hints.arguments.items():
        default = "" if member.required else " = _OMITTED"
        parameters.append(f"{spelling}: {member.hint.source}{default}")
        sent.append(f"{member.name!r}: {spelling}")
    if hints.takes_more:
        parameters.append("**_others: Any")
        sent.append("**_others")
    returns, value = "mcpkit.ToolResult", f"self._call({name!r}, _arguments)"
    result = hints.result
    if result:
        # Whether json() removes a {"result": ...} wrapper depends on the reply.
        is_wrapper = any([m.name for m in each.members] == ["result"] for each in result.records)
        returns = f"TypedResult[{result.source}, {'Any' if is_wrapper else result.source}]"
        value = f"TypedResult({value})"
    body = [
        _docstring(hints.docstring()),
        _listing("_arguments: dict[str, Any] = {", sent, "}"),
        f"return {value}",
    ]
    head = _listing(f"def {method}(", parameters, f") -> {returns}:")
    return "\n".join([head, textwrap.indent("\n".join(body), "    ")]) + "\n"


def _listing(start: str, items: list[str], end: str) -> str:
    """On one line if that is short, and else with a line for each item."""
    line = f"{start}{', '.join(items)}{end}"
    return line if len(line) <= 80 else "\n".join([start, *(f"    {i}," for i in items), end])


def _docstring(text: str) -> str:
    escaped = printable(text).replace("\\", "\\\\").replace('"""', '\\"\\"\\"')
    if "\n" in escaped:
        escaped += "\n"
    elif escaped.endswith('"'):  # which would join the closing quotes
        escaped += " "
    return f'"""{escaped}"""'
