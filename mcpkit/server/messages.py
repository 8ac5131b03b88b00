"""Reading what a client sent, strictly, and saying what is wrong with it."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

from mcpkit.errors import INVALID_REQUEST, PARSE_ERROR, RemoteError
from mcpkit.jsonrpc.endpoint import error_reply
from mcpkit.protocol.codec import size_of
from mcpkit.server.outcomes import busy
from mcpkit.types import Json, as_object

MAX_NESTING = 100
MAX_BATCH = 1000
_MAX_BATCH_REPLY_BYTES = 16 * 1024 * 1024


def _number(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text[:20]} is not a finite number")
    if abs(number) >= 2**53:
        # A long id or amount that was written with ".0" must not become its neighbour.
        whole = re.fullmatch(r"(-?[0-9]+)\.0+", text)
        if whole and int(whole[1]) != number:
            return int(whole[1])
    return number


_decode = json.JSONDecoder(parse_constant=_number, parse_float=_number).decode


def parse(data: bytes | bytearray) -> Any:
    """A message or a batch. Raises RemoteError."""
    message = _parse_json(data)
    if isinstance(message, list) and not 0 < len(message) <= MAX_BATCH:
        raise invalid_request(f"a batch holds from 1 to {MAX_BATCH} messages")
    return message


def _parse_json(data: bytes | bytearray) -> Any:
    """Strict JSON, or RemoteError. Nothing is repaired, since a tool would act on a wrong guess."""
    try:
        message = _decode(data.decode().removeprefix("\ufeff"))
        too_deep = data.count(b"[") + data.count(b"{") > MAX_NESTING and _is_too_deep(message)
    except RecursionError:
        too_deep = True
    except ValueError as error:
        raise RemoteError(f"Parse error: {error}", code=PARSE_ERROR) from None
    if too_deep:
        raise invalid_request(f"it is nested more than {MAX_NESTING} deep")
    return message


def _is_too_deep(message: Any) -> bool:
    level = [message] if isinstance(message, (dict, list)) else []
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
    return bool(level)


def batch_replies(jobs: Iterable[Callable[[RemoteError | None], Json | None]]) -> list[Json]:
    """The replies to a batch. They are all held in memory, so past a size no more requests run.

    A job that is given an error answers with it, and does not run its request.
    """
    replies, size, error = [], 0, None
    for job in jobs:
        if size > _MAX_BATCH_REPLY_BYTES:
            error = busy("The replies to this batch are too large. Send this request again")
        reply = job(error)
        if reply:
            replies.append(reply)
            size += size_of(reply)
    return replies


def malformed_reply(message: Any) -> Json | None:
    """The error reply for a malformed message; None for a request, notification or reply."""
    if not isinstance(message, dict):
        problem = "it is not an object"
    elif "method" not in message and ("result" in message or "error" in message):
        return None  # if both sides answered bad replies, they would never stop
    elif message.get("jsonrpc") != "2.0":
        problem = 'jsonrpc is not "2.0"'
    elif not isinstance(message.get("method"), str):
        problem = "method is not a string"
    elif type(message.get("id", 0)) not in (str, int):
        problem = "id is not a string or an integer"
    else:
        return None
    return refusal(invalid_request(problem), as_object(message).get("id"))


def is_request(message: Json) -> bool:
    return "method" in message and "id" in message


def needs_reply(message: Any) -> bool:
    return (isinstance(message, dict) and is_request(message)) or bool(malformed_reply(message))


def refusal(error: RemoteError, request_id: Any = None) -> Json:
    """An error reply. MCP leaves out an id that could not be read, where JSON-RPC has null."""
    reply = error_reply(request_id, error)
    if type(request_id) not in (str, int):
        del reply["id"]
    return reply


def invalid_request(problem: str) -> RemoteError:
    return RemoteError(f"Invalid request: {problem}", code=INVALID_REQUEST)


def too_large(limit: int) -> RemoteError:
    return invalid_request(f"it is over the server's limit of {limit:,} bytes")
