"""Python values to JSON data, JSON data to bytes and back, and bytes to lines."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import json
import math
import os
import re
import reprlib
import sys
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any, NamedTuple

from mcpkit.errors import ConfigError, InvalidArguments, MessageTooLarge, ProtocolError
from mcpkit.text import excerpt, is_secret

MAX_DEPTH = 200

_PLAIN = frozenset({str, int, bool, type(None)})
_NAMES = frozenset({str})


class _NotJson(Exception):
    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.is_secret = False
        self.path = ""  # grows on the way out, so that good values pay nothing for it


def to_json(value: Any, what: str, server: str | None = None) -> Any:
    """A deep copy of `value` made of JSON's types alone. `what` names it in the error.

    It converts tuples, sets, mappings, paths, dates, enums, UUIDs, decimals, dataclasses,
    pydantic models and numpy.
    """
    try:
        return _convert(value, MAX_DEPTH)
    except _NotJson as error:
        to = f' to "{server}"' if server else ""
        problem = "its value is not JSON" if error.is_secret else error.problem
        message = f"Cannot send {what}{error.path[:100]}{to}: {problem}."
        raise InvalidArguments(message, server=server) from None


def to_json_object(value: Any, what: str, server: str) -> dict[str, Any]:
    """Like `to_json`, for what must be an object. None gives an empty one."""
    if type(value) is dict:
        flat = value.copy()
        if _NAMES.issuperset(map(type, flat)) and _PLAIN.issuperset(map(type, flat.values())):
            return flat  # the usual case, found without a loop in Python
    copy = {} if value is None else to_json(value, what, server)
    if not isinstance(copy, dict):
        message = f'The {what} for "{server}" must be a dict, not {type(value).__name__}.'
        raise InvalidArguments(message, server=server)
    return copy


def _convert(value: Any, depth: int) -> Any:
    if type(value) in _PLAIN:
        return value
    if depth == 0:
        raise _NotJson(f"it contains itself, or is nested more than {MAX_DEPTH} deep")
    key: Any = None
    try:
        if isinstance(value, dict):
            members = {}
            for key, item in value.items():
                name = key if type(key) is str else _member_name(key)
                members[name] = item if type(item) in _PLAIN else _convert(item, depth - 1)
            return members
        if isinstance(value, (list, tuple)):
            items = []
            for key, item in enumerate(value):  # noqa: B007  (the handler reads it)
                items.append(_convert(item, depth - 1))
            return items
    except _NotJson as error:
        error.path = f"[{key!r}]{error.path}"
        error.is_secret |= is_secret(str(key))
        raise
    if isinstance(value, float):
        if not math.isfinite(value):
            raise _NotJson(f"{float(value)} is not a JSON number")
        return float(value)
    return _convert(_simpler(value), depth - 1)


def _member_name(key: Any) -> str:
    name = _convert(key, 2)
    if type(name) not in (str, int):
        raise _NotJson(f"the key {reprlib.repr(key)} is not a string")
    return str(name)


def _known_time(text: str) -> str:
    if text == "NaT":
        raise _NotJson("NaT is not a date; send None for a missing one")
    return text


def _simpler(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        with contextlib.suppress(TypeError):  # sorted, so that every process sends the same
            return sorted(value)
        return list(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    dates = sys.modules.get("datetime")  # if nobody has loaded it, there are no dates
    if dates and isinstance(value, (dates.date, dates.time)):
        return _known_time(value.isoformat())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if is_model(type(value)):
        return _model_as_json(value)
    # Recognised by name, so that nobody pays for importing them.
    origin = type(value).__module__.partition(".")[0]
    if origin in ("uuid", "decimal"):
        return str(value)
    # For numpy's dates ("M") and durations ("m"), `tolist()` may give bare nanoseconds.
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    if origin == "numpy" and kind == "M":
        return list(value) if value.ndim else _known_time(str(value))
    if origin in ("numpy", "pandas") and kind != "m" and hasattr(value, "tolist"):
        return value.tolist()
    raise _NotJson(f"{reprlib.repr(value)} ({type(value).__name__}) is not JSON")


def is_model(kind: Any) -> bool:
    """Whether it is a pydantic model's class, found out without importing pydantic."""
    return isinstance(kind, type) and hasattr(kind, "model_json_schema")


def _model_as_json(model: Any) -> Any:
    """A None that nobody set is left out: many servers refuse null for an optional member."""

    def pruned(whole: Any, given: Any) -> Any:
        if isinstance(whole, dict) and isinstance(given, dict):
            kept = (name for name in whole if name in given or whole[name] is not None)
            return {name: pruned(whole[name], given.get(name)) for name in kept}
        if isinstance(whole, list) and isinstance(given, list) and len(whole) == len(given):
            return list(map(pruned, whole, given))
        return whole

    try:
        given = model.model_dump(mode="json", by_alias=True, exclude_unset=True)
        return pruned(model.model_dump(mode="json", by_alias=True), given)
    except ValueError as error:
        raise _NotJson(f"{type(model).__name__} is not JSON ({excerpt(str(error))})") from None


MAX_MESSAGE_SIZE = 256 * 1024 * 1024

# ASCII output survives any peer's idea of text, and lone surrogates.
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode
_decode = json.JSONDecoder().decode

_VERSION = rb'\s*"jsonrpc"\s*:\s*"2.0"\s*'
_ID = rb'\s*"id"\s*:\s*(\d{1,18})\s*'
_ID_FIRST = rb'\s*\{(?:%s,)?%s,(?:%s,)?\s*"(?:result|error)"' % (_VERSION, _ID, _VERSION)
_ID_LAST = rb'[]}"]\s*,%s(?:,%s)?\}\s*\Z' % (_ID, _VERSION)


def size_of(value: Any) -> int:
    """Roughly how many bytes of memory JSON data takes."""
    total, todo = 0, [value]
    while todo:
        item = todo.pop()
        total += 50 + (len(item) if isinstance(item, (str, bytes, bytearray)) else 0)
        if isinstance(item, dict):
            todo += (*item, *item.values())
        elif isinstance(item, (list, tuple)):
            todo += item
    return total


def encode(message: Any) -> bytes:
    """One line of JSON, without its newline. `message` is plain JSON data already."""
    try:
        return _encode(message).encode()
    except ValueError as error:  # an integer of thousands of digits
        raise InvalidArguments(f"Cannot send the message: {error}") from None


def decode(data: bytes | bytearray, server: str) -> Any:
    """Parse what `server` sent. Bytes that are not UTF-8 become U+FFFD."""
    try:
        return _decode(data.decode(errors="replace"))
    except RecursionError:
        message = f'"{server}" sent a message that is nested too deeply to read.'
        raise MessageTooLarge(message, server=server, outcome_unknown=True) from None
    except ValueError as error:
        message = f'"{server}" sent something that is not JSON: {error}'
        raise ProtocolError(message, server=server, outcome_unknown=True) from None


def check_max_size(max_size: object) -> None:
    if not (isinstance(max_size, int) and max_size > 0):
        raise ConfigError(f"max_size= takes a number of bytes, not {max_size!r}.")


def too_large(server: str, limit: int) -> MessageTooLarge:
    message = f'"{server}" sent a message of over {limit:,} bytes. To take it, raise max_size=.'
    return MessageTooLarge(message, server=server, outcome_unknown=True)


def reply_after_noise(line: bytes | bytearray) -> Any:
    """The reply in a line that began with something printed without a newline, or None."""
    with contextlib.suppress(ProtocolError):
        if (start := line.find(b'{"')) > 0:
            message = decode(line[start:], "")
            return message if "jsonrpc" in message and "method" not in message else None
    return None


def reply_id(data: bytes | bytearray) -> int | None:
    """The id of a reply that cannot be parsed, if it stands at either edge, as is usual."""
    start, end = bytes(data[:256]), bytes(data[-256:])
    may_be_last = b'"method"' not in start + end
    match = re.match(_ID_FIRST, start) or (may_be_last and re.search(_ID_LAST, end))
    return int(match[1]) if match else None


_EDGE = 256


class Overflow(NamedTuple):
    """One edge of a line that is over the limit: first its start, then, if it ends, its end."""

    edge: bytes


def split_lines(chunks: Iterable[bytes], limit: int) -> Iterator[bytes | bytearray | Overflow]:
    """The lines in `chunks`, without their newlines. Only the LF byte ends a line."""
    partial = bytearray()
    skipping = False
    for chunk in chunks:
        *ended, rest = chunk.split(b"\n")
        for piece in ended:
            if not partial and len(piece) <= limit:
                yield piece
                continue
            partial += piece
            if not skipping and len(partial) <= limit:
                yield partial
            else:
                if not skipping:
                    yield Overflow(bytes(partial[:_EDGE]))
                yield Overflow(bytes(partial[-_EDGE:]))
            partial, skipping = bytearray(), False
        partial += rest
        if not skipping and len(partial) > limit:
            skipping = True
            yield Overflow(bytes(partial[:_EDGE]))
        if skipping:
            partial = partial[-_EDGE:]
    if partial:
        yield Overflow(bytes(partial)) if skipping else partial
