"""What the end of a call says about whether its tool ran, and how that is stored.

It is stored as JSON and not as a pickle, so that opening a file never runs code. What the server
answered is kept. The text of any other error is not, since it may quote the arguments, the
server's address or its log.
"""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from mcpkit.errors import (
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    OUTCOME,
    REFUSED,
    UNKNOWN,
    AuthError,
    ConnectionLost,
    HTTPError,
    InvalidArguments,
    InvalidResult,
    MCPError,
    MessageTooLarge,
    RemoteError,
    Timeout,
    ToolError,
    stored_error,
    stored_name,
    was_refused,
    was_unsent,
)
from mcpkit.journal.record import StoredCall
from mcpkit.storage.store import StoreError
from mcpkit.text import excerpt, printable
from mcpkit.types import Json, ToolResult, as_object

_BAD_REQUEST_STATUSES = (400, 413, 422)
_SETTLING = "Find out whether it ran, and settle it with mcpkit.Journal or `mcpkit journal`."

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=str).encode


class Outcome(NamedTuple):
    """How a call ended. The status is that of its `StoredCall`."""

    status: str
    result: Any = None
    error: BaseException | None = None


UNSENT = Outcome("unsent")


def cancelled() -> Outcome:
    return Outcome("unknown", None, MCPError("It was cancelled.", outcome_unknown=True))


def outcome_of_result(result: Json) -> Outcome:
    if not result.get("isError"):
        return Outcome("done", result)
    said = as_object(result.get("_meta")).get(OUTCOME)
    if said == UNKNOWN:
        return Outcome("unknown", result)
    return Outcome("refused" if said == REFUSED else "failed", result)


def outcome_of_error(error: BaseException, had_task: bool) -> Outcome:
    """Only an answer about the call itself is a failure. After any other it may still be sent."""
    if was_unsent(error):
        status = "unsent"
    elif not isinstance(error, MCPError) or error.outcome_unknown:
        status = "unknown"
    elif isinstance(error, InvalidResult):
        status = "unknown"  # the tool reported no failure, and a failed row invites a redo
    elif had_task:
        status = "failed"
    elif _is_refusal(error):
        status = "refused"
    elif isinstance(error, ToolError | RemoteError):
        status = "failed"
    else:
        status = "unsent"
    result = error.result if isinstance(error, ToolError | InvalidResult) else None
    return Outcome(status, result, error)


def _is_refusal(error: MCPError) -> bool:
    if isinstance(error, HTTPError):
        return error.status in _BAD_REQUEST_STATUSES
    if isinstance(error, RemoteError):
        return was_refused(error) or error.code in (INVALID_PARAMS, METHOD_NOT_FOUND)
    if isinstance(error, ToolError):
        return was_refused(error)
    return isinstance(error, InvalidArguments | MessageTooLarge)


def is_outage(error: MCPError) -> bool:
    """Whether the failure may be the whole server's, and says nothing about the call."""
    return isinstance(error, ConnectionLost | Timeout) or error.transient


def is_task_lost(error: BaseException) -> bool:
    """Whether collecting a task failed in such a way that a later try would fail too."""
    if not (isinstance(error, MCPError) and error.outcome_unknown):
        return False
    return not (is_outage(error) or isinstance(error, AuthError | StoreError))


def withhold_result(error: InvalidResult) -> None:
    """Keep its result out of the store. The caller still finds it on the error."""
    vars(error)["_mcpkit_withheld"] = True


def encode_outcome(outcome: Outcome) -> str:
    _, result, error = outcome
    if error and "_mcpkit_withheld" in vars(error):
        result = None
    if error is None or (isinstance(error, ToolError) and result is not None):
        return _encode([result, None])  # a ToolError is made again from its result
    if not isinstance(error, MCPError):
        return _encode([None, ["MCPError", f"The call raised {type(error).__name__}.", {}]])
    kept = (
        ("code", "message", "data") if isinstance(error, RemoteError) else ("status", "returncode")
    )
    fields = {name: getattr(error, name) for name in kept if hasattr(error, name)}
    return _encode([result, [stored_name(error), None, fields]])


def storable(outcome: Outcome) -> tuple[str, str]:
    """Its status and its text. One that middleware left with no JSON form must not block others."""
    try:
        return outcome.status, encode_outcome(outcome)
    except (TypeError, ValueError, RecursionError):
        return "unknown", _encode([None, ["MCPError", "Its result is not JSON data.", {}]])


def decode_outcome(
    record: StoredCall, server: str | None
) -> tuple[ToolResult | None, MCPError | None]:
    """The result and the error of a record. `server` is the name for the error to use.

    Raises:
        StoreError: The record is damaged.
    """
    label = f'"{excerpt(str(record.tool))}"' + (f' on "{server}"' if server else "")
    try:
        stored_result, stored = json.loads(record.outcome or "[null,null]")
        result = None if stored_result is None else ToolResult(stored_result)
        error = _decode_error(stored, result, label, server) if stored else None
    except (ValueError, TypeError, KeyError):
        raise StoreError(f"The recorded outcome of a call of {label} is damaged.") from None
    # Middleware may have raised a ToolError with a result that the server gave as a success.
    if error is None and result is not None and (result.is_error or record.status == "failed"):
        message = f"{label} failed: {printable(result.text[:2000])}"
        error = ToolError(message, result=result, server=server)
    if record.status == "unknown":
        error = error or MCPError(f"An earlier call of {label} has no answer.", server=server)
        error.args = (f"{error.args[0]} {_SETTLING}",)
        error.outcome_unknown = True
    return result, error


def _decode_error(
    stored: Any, result: ToolResult | None, label: str, server: str | None
) -> MCPError:
    name, message, fields = stored
    if message is None and name == "RemoteError":
        return RemoteError(
            fields["message"], code=fields["code"], data=fields["data"], server=server
        )
    if message is None and name == "InvalidArguments":
        message = f"An earlier call of {label} was refused: its arguments did not fit the schema."
    elif message is None:
        what = f"HTTP {fields['status']}" if "status" in fields else name
        message = f"An earlier call of {label} ended with {what}."
    blank = {"server": server, "result": result, "body": "", "stderr": ""}
    return stored_error(name, message, blank | fields)
