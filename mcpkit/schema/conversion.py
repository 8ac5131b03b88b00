"""Text as the value that a schema asks for: a model's "3", a cell's "TRUE", a typed "[1, 2]".

Text that cannot be read as such a value stays as it is, so that validation reports it.
"""

from __future__ import annotations

import json
import math
import re
from typing import Any

from mcpkit.errors import InvalidArguments
from mcpkit.protocol.codec import MAX_DEPTH, to_json
from mcpkit.schema.view import Json, SchemaView, type_of
from mcpkit.text import excerpt

_WORDS = {"true": True, "false": False, "null": None, "none": None}
_INTEGER = r"([+-]?[0-9]+)(\.0*)?"
_NUMBER = r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?"


def converted(value: Any, view: SchemaView, depth: int = MAX_DEPTH) -> Any:
    """JSON data with each string read as JSON, at any depth, where the schema allows no string.

    `value` itself is not changed, though the result may share parts with it.
    """
    if not view.schema or depth == 0:
        return value
    if isinstance(value, str) and not view.allows("string"):
        value = _read(value, view)
    if isinstance(value, dict):
        return {name: converted(item, view.member(name), depth - 1) for name, item in value.items()}
    if isinstance(value, list):
        return [converted(item, view.item(at), depth - 1) for at, item in enumerate(value)]
    return value


def from_text(text: str, view: SchemaView) -> Any:
    """What a person means by `text`, where there are no quotes to tell 7 from "7".

    If the schema allows a string and something else, or names no type, text that is JSON is
    taken for that.
    """
    if not view.allows("string"):
        return converted(text, view)
    try:
        value = parse_strictly(text)
    except ValueError:
        return text
    if isinstance(value, str) or not view.allows(type_of(value)):
        return text
    if "string" in view.types and isinstance(value, float) and repr(value) != text:
        return text  # as a number, "1.10" or a long amount would lose digits
    return converted(value, view)


def parse_strictly(text: str | bytes) -> Any:
    """JSON that can be sent on, and in which no member is given twice. Raises ValueError."""
    try:
        value = json.loads(
            text, object_pairs_hook=_without_repeats, parse_float=_number, parse_constant=_number
        )
        return to_json(value, "it")
    except (RecursionError, InvalidArguments):
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep") from None


def json_problem(error: ValueError) -> str:
    """Why `parse_strictly` refused a text. It quotes too little of it to show a secret."""
    if not isinstance(error, json.JSONDecodeError):
        return excerpt(str(error))
    found = error.doc[error.pos : error.pos + 2].strip()
    if not error.doc.strip():
        return "it is empty"
    if found == "``":
        return "a code fence (```) is no part of JSON"
    if found in ("//", "/*") or found.startswith("#"):
        return "JSON allows no comments"
    if found[:1] in ("}", "]") and error.doc[: error.pos].rstrip().endswith(","):
        return "JSON allows no comma after the last item"
    return f"it is not JSON ({error.msg}, at character {error.colno})"


def _number(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{excerpt(text, 20)} is not a JSON number")
    if abs(number) < 2**53:
        return number
    whole = re.fullmatch(_INTEGER, text)  # a long id that was written with ".0" would be rounded
    return int(whole[1]) if whole else number


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    members: Json = {}
    for name, value in pairs:
        if name in members:
            raise ValueError(f'"{excerpt(name)}" is given twice')
        members[name] = value
    return members


def _read(text: str, view: SchemaView) -> Any:
    try:
        value = _parse_loosely(text.strip())
    except ValueError:
        return text
    return value if view.allows(type_of(value)) else text


def _parse_loosely(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    whole = re.fullmatch(_INTEGER, text)
    if whole:
        return int(whole[1])  # not by way of a float, which would round a long id
    if re.fullmatch(_NUMBER, text):
        return _number(text)
    return parse_strictly(text)
