"""The tool `read_result`, with which a model reads on in a result that was cut or left out."""

from __future__ import annotations

import collections
import json
import re
from collections.abc import Collection, Sequence

from mcpkit.agent import history
from mcpkit.agent.model import unused_name
from mcpkit.agent.results import failure, text_result
from mcpkit.schema import Schema
from mcpkit.schema.conversion import converted
from mcpkit.schema.view import SchemaView
from mcpkit.text import excerpt
from mcpkit.types import Json, Tool, ToolResult

_ARGUMENTS = {
    "type": "object",
    "properties": {
        "id": {"type": "string", "description": "The id that the shortened result names."},
        "offset": {"type": "integer", "minimum": 0, "description": "The character to start at."},
        "find": {"type": "string", "description": "Show only the places that hold this text."},
    },
    "required": ["id"],
}
_AROUND = 200  # characters on each side of what was found
_START_OF_ERROR = 100


class ResultReader:
    """Writes the marks in shortened results, and answers the calls that follow them.

    Args:
        taken: The names of the other tools.
    """

    def __init__(self, taken: Collection[str] = ()) -> None:
        self.name = unused_name("read_result", taken)

    def tool(self) -> Tool:
        description = "Read more of an earlier tool result that was cut or left out."
        return Tool(name=self.name, description=description, inputSchema=_ARGUMENTS)

    @staticmethod
    def id_of(call_id: str, occurrence: int) -> str:
        """A history from elsewhere may use one id for several calls."""
        return call_id if occurrence == 1 else f"{call_id}#{occurrence}"

    def cut(self, id: str, text: str, limit: int) -> str:
        """`text` without its middle, in `limit` characters."""

        def mark(offset: int) -> str:
            whole = f"the whole result has {len(text):,} characters"
            return f"\n[cut here: {whole}; see {self._usage(id, offset)}]\n"

        spare = max(limit - len(mark(limit)), 0)
        head = spare - spare // 4
        tail = max(limit - head - len(mark(head)), 0)
        return text[:head] + mark(head) + text[len(text) - tail :]

    def left_out(self, id: str, result: Json) -> Json:
        """The message that stands for `result`. It still tells how the call ended."""
        text = f"[Left out to save space. {self._usage(id)} gives it.]"
        if result.get("is_error"):
            text = f"{result['content'][:_START_OF_ERROR]} {text}"
        if history.status_of(result) == "outcome unknown":
            text = f"Outcome unknown. {text}"
        shown = {**result, "content": text}
        shown.pop("images", None)
        return shown

    def is_named_in(self, messages: Sequence[Json]) -> bool:
        mark = f"{self.name}(id="
        return any(each["role"] == "tool" and mark in each["content"] for each in messages)

    def answer(self, arguments: Json, transcript: Sequence[Json], limit: int) -> ToolResult:
        """The result of one call, with about `limit` characters at most."""
        given = {name: value for name, value in arguments.items() if value is not None}
        given = converted(given, SchemaView(_ARGUMENTS))
        if problem := Schema(_ARGUMENTS, trusted=True).problem(given):
            return failure(f"Wrong arguments for {self.name}: {problem}")
        id, offset = given["id"], int(given.get("offset", 0))
        result = self._find(id, transcript)
        if result is None:
            return failure(f'This conversation has no result with the id "{excerpt(id)}".')
        text = result["content"]
        page = max(limit - len(self._rest(id, len(text), len(text))), _AROUND // 4)
        if given.get("find"):
            return text_result(self._places(text, given["find"], offset, page))
        if offset > len(text):
            return failure(f"That result has only {len(text):,} characters.")
        end = offset + page
        rest = self._rest(id, end, len(text)) if end < len(text) else ""
        answer = text_result(text[offset:end] + rest)
        for image in result.get("images", ()) if offset == 0 else ():
            piece = {"type": "image", "mimeType": image["mime_type"], "data": image["data"]}
            answer["content"].append(piece)
        return answer

    def _find(self, id: str, transcript: Sequence[Json]) -> Json | None:
        seen: collections.Counter[str] = collections.Counter()
        for each in transcript:
            if each["role"] == "tool":
                seen[each["tool_call_id"]] += 1
                if self.id_of(each["tool_call_id"], seen[each["tool_call_id"]]) == id:
                    return each
        return None

    def _places(self, text: str, wanted: str, offset: int, page: int) -> str:
        pattern = re.compile(re.escape(wanted), re.IGNORECASE)
        around = min(_AROUND, page // 4)
        shown = ""
        offset = min(offset, len(text))
        while match := pattern.search(text, offset):
            start, offset = max(match.start() - around, 0), match.end() + around
            place = f"[At offset {start}]\n{text[start:offset]}\n"
            if shown and len(shown) + len(place) > page:
                return f"{shown}[There are more. Search again with offset={match.start()}.]"
            shown += place
        return shown or f'"{excerpt(wanted)}" does not occur there.'

    def _rest(self, id: str, offset: int, length: int) -> str:
        return f"\n[... of {length:,} characters; {self._usage(id, offset)} reads on.]"

    def _usage(self, id: str, offset: int = 0) -> str:
        where = f", offset={offset}" if offset else ""
        return f"{self.name}(id={json.dumps(id)}{where})"
