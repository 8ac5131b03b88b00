"""Offering a model more tools than a request can hold, behind two: one finds, and one calls.

Only the request and the reply are translated. The transcript, hooks and events have the real calls.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from mcpkit.agent.model import ModelReply, ModelRequest, ToolCall, unused_name
from mcpkit.agent.results import failure, text_result
from mcpkit.agent.schemas import portable
from mcpkit.client.search import Rank, search
from mcpkit.types import Json, Tool

_RESULTS = 5  # for one search
_LONGEST_CONTENTS = 20_000  # characters of names in the description of the search
_LOCAL = "local functions"


class _Folded(NamedTuple):
    direct: list[Tool]
    hidden: list[Tool]
    search: Tool
    call: Tool

    @property
    def offered(self) -> list[Tool]:
        return [self.search, self.call, *self.direct]


class Folding:
    """Folds the requests of one run, one at a time.

    Its methods take `servers`: for each tool that may be folded, the id of its server.

    Attributes:
        max_chars: Tools whose definitions are longer than this in all are folded.
    """

    def __init__(
        self, *, max_chars: int, max_tools: int | None = None, rank: Rank | None = None
    ) -> None:
        self.max_chars = max_chars
        self._max_tools = max_tools
        self._rank = rank
        self._sizes: dict[str, tuple[Tool, int]] = {}
        self._folded: _Folded | None = None  # of the last request

    def size(self, tools: Sequence[Tool], servers: Mapping[str, str]) -> int:
        """How many characters the definitions take that the model is offered for `tools`."""
        folded = self._split(tools, servers)
        return sum(map(self._size_of, folded.offered if folded else tools))

    def fold(self, request: ModelRequest, servers: Mapping[str, str]) -> ModelRequest:
        """The request for the model, which is `request` itself if its tools fit."""
        self._folded = folded = self._split(request.tools, servers)
        if folded is None:
            return request
        offered = {tool.name for tool in folded.offered}
        messages = [_as_asked(each, offered, folded.call.name) for each in request.messages]
        chosen = [tool for tool in folded.hidden if tool.name == request.tool_choice]
        return dataclasses.replace(request, messages=messages, tools=folded.offered + chosen)

    def unfold(self, reply: ModelReply) -> ModelReply:
        """The reply to the last request, with the real calls, and each search answered."""
        if self._folded is None:
            return reply
        calls = [self._unfolded(call, self._folded) for call in reply.tool_calls]
        return dataclasses.replace(reply, tool_calls=calls)

    def _split(self, tools: Sequence[Tool], servers: Mapping[str, str]) -> _Folded | None:
        is_too_many = self._max_tools is not None and len(tools) > self._max_tools
        if not is_too_many and sum(map(self._size_of, tools)) <= self.max_chars:
            return None
        direct = [tool for tool in tools if tool.name not in servers]
        if self._max_tools is not None:
            # Room stays for our two and a chosen tool. The loop's own tools come last, and stay.
            direct = direct[max(len(direct) + 3 - self._max_tools, 0) :]
        kept = {tool.name for tool in direct}
        hidden = [tool for tool in tools if tool.name not in kept]
        if not hidden:
            return None
        taken = {tool.name for tool in tools}
        search_name, call_name = unused_name("search_tools", taken), unused_name("call_tool", taken)
        room = min(max(self.max_chars // 2, 1000), _LONGEST_CONTENTS)
        finder = _search_tool(search_name, call_name, _contents(hidden, servers, room))
        return _Folded(direct, hidden, finder, _call_tool(call_name, search_name))

    def _size_of(self, tool: Tool) -> int:
        known = self._sizes.get(tool.name)
        if known is None or known[0] != tool:
            self._sizes[tool.name] = known = (tool, len(_as_json(_definition(tool))))
        return known[1]

    def _unfolded(self, call: ToolCall, folded: _Folded) -> ToolCall:
        if call.name == folded.call.name and call.result is None:
            call = _inner_call(call)
        if call.name != folded.search.name or call.result is not None:
            return call
        query = call.arguments.get("query")
        if not isinstance(query, str):
            return dataclasses.replace(call, result=failure('Not run. Give "query", as text.'))
        found = search(folded.hidden, query, _RESULTS, self._rank)
        text = _as_json(list(map(_definition, found))) if found else "No tool has those words."
        return dataclasses.replace(call, result=text_result(text))


def _inner_call(call: ToolCall) -> ToolCall:
    name = call.arguments.get("name")
    # Arguments that stand beside the name would be lost, and the tool would run without them.
    if not (name and isinstance(name, str)) or call.arguments.keys() - {"name", "arguments"}:
        problem = 'Not run. Give only "name", and all the arguments of that tool in "arguments".'
        return dataclasses.replace(call, result=failure(problem))
    inner = ToolCall.parse(name, call.arguments.get("arguments"))
    return dataclasses.replace(call, name=name, arguments=inner.arguments, result=inner.result)


def _as_asked(message: Json, offered: Collection[str], call_name: str) -> Json:
    """The message with each call of a hidden tool in the form that the model should go on using."""
    if not message.get("tool_calls"):
        return message
    calls = []
    for call in message["tool_calls"]:
        if call["name"] not in offered:
            arguments = {"name": call["name"], "arguments": call["arguments"]}
            call = {**call, "name": call_name, "arguments": arguments}
        calls.append(call)
    return {**message, "tool_calls": calls}


def _contents(tools: Sequence[Tool], servers: Mapping[str, str], room: int) -> str:
    """A line for each server: with its tools' names if all fit in `room`, or else their number."""
    by_server: dict[str, list[str]] = {}
    for tool in tools:
        by_server.setdefault(servers.get(tool.name, _LOCAL), []).append(tool.name)
    named = "\n".join(f"{server}: {' '.join(names)}" for server, names in by_server.items())
    if len(named) <= room:
        return named
    counted = "\n".join(f"{server}: {len(names)} tools" for server, names in by_server.items())
    if len(counted) <= _LONGEST_CONTENTS:
        return counted
    return counted[:_LONGEST_CONTENTS].rpartition("\n")[0] + "\nand more"


def _search_tool(name: str, call_name: str, contents: str) -> Tool:
    description = (
        f"Find tools, and get their definitions. Then run one with {call_name}. Search before you "
        f"say that something cannot be done. The tools are those of these servers:\n{contents}"
    )
    query = {"type": "string", "description": "A few words for what to do, or a tool's name."}
    schema = {"type": "object", "properties": {"query": query}, "required": ["query"]}
    return Tool(
        name=name, description=description, inputSchema=schema, annotations={"readOnlyHint": True}
    )


def _call_tool(name: str, search_name: str) -> Tool:
    properties = {
        "name": {"type": "string", "description": "The tool's name."},
        "arguments": {
            "type": "object",
            "description": "Its arguments, as its inputSchema describes them.",
            "additionalProperties": True,
        },
    }
    schema = {"type": "object", "properties": properties, "required": ["name", "arguments"]}
    description = f"Run a tool whose definition you have from {search_name}."
    return Tool(name=name, description=description, inputSchema=schema)


def _definition(tool: Tool) -> Json:
    schema = portable(tool.input_schema)
    return {"name": tool.name, "description": tool.description, "inputSchema": schema}


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
