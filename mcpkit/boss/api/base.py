"""How a declared operation becomes a request: its path, its body and its upload."""

from __future__ import annotations

import functools
import inspect
import mimetypes
import os
import re
import urllib.parse
from collections.abc import Callable
from typing import IO, Any, Literal, TypeVar, cast

from mcpkit.boss.api.docstrings import complete_docstring
from mcpkit.boss.errors import SERVICE
from mcpkit.boss.service import ApiRequest, Service
from mcpkit.deadline import DEFAULT, Deadline
from mcpkit.errors import InvalidArguments, ProtocolError
from mcpkit.protocol.codec import to_json
from mcpkit.text import excerpt
from mcpkit.wire.http import Upload

F = TypeVar("F", bound=Callable[..., Any])
# A path, a file open for reading bytes, or (name, content) with an optional media type after.
File = str | os.PathLike[str] | IO[bytes] | tuple[str, bytes] | tuple[str, bytes, str]


class ApiResource:
    """With a `deadline`, all calls share it. Without, each has the service's own time-out."""

    def __init__(self, service: Service, deadline: Deadline | None = None) -> None:
        self._service = service
        self._deadline = deadline

    def _send(self, request: ApiRequest, kind: str) -> Any:
        if kind == "events":
            return self._service.events(
                request._replace(accept="text/event-stream"), self._deadline
            )
        reply = self._service.fetch(request, self._deadline)
        if kind == "object" and not isinstance(reply, dict | None):
            raise ProtocolError(
                f"{SERVICE} answered {request.method} {request.path} with something other than a "
                f"JSON object: {excerpt(str(reply))}\nIs {self._service.origin} the right address?",
                server=SERVICE,
                outcome_unknown=request.method != "GET",
            )
        return (reply or {}) if kind == "object" else reply


def operation(
    method: str,
    template: str,
    *,
    reply: Literal["object", "any", "events"] = "object",
    in_query: bool = False,
) -> Callable[[F], F]:
    """Make a method that has only a signature and a docstring send its request.

    Positional arguments fill in `template`. Keywords go in camelCase into the body, or into the
    query of a GET. An optional one that is None is left out, unless its default is DEFAULT.
    """

    def decorate(declared: F) -> F:
        signature = inspect.signature(declared)

        @functools.wraps(declared)
        def send(*args: Any, **keywords: Any) -> Any:
            bound = signature.bind(*args, **keywords)
            bound.apply_defaults()
            resource, *ids = bound.args
            path, given = _path(template, ids), dict(bound.kwargs)
            upload = _upload(given.pop("file")) if "file" in given else None
            fields = {
                re.sub("_(.)", lambda letter: letter[1].upper(), name): value
                for name, value in given.items()
                if _is_sent(value, signature.parameters[name])
            }
            place = "query" if in_query or method == "GET" else "body"
            parts = {place: to_json(fields, place, SERVICE)} if given else {}
            request = ApiRequest(method, path, parts.get("query"), parts.get("body"), upload)
            return resource._send(request, reply)

        send.__doc__ = complete_docstring(declared.__doc__, signature, method, template)
        return cast(F, send)

    return decorate


def _is_sent(value: Any, parameter: inspect.Parameter) -> bool:
    takes_null = parameter.default in (parameter.empty, DEFAULT)
    return value is not DEFAULT and (value is not None or takes_null)


def _path(template: str, values: list[object]) -> str:
    """Fill in a path so that each value stays one segment of it."""
    for value in values:
        # Dots mean the same escaped or not, and would turn this operation into another.
        if not isinstance(value, (str, int)) or value in ("", ".", ".."):
            raise InvalidArguments(f"{value!r} cannot stand for an id or a name in {template}.")
    escaped = (urllib.parse.quote(str(value), safe="", errors="replace") for value in values)
    return template.format(*escaped)


def text_at(reply: Any, *keys: str) -> str:
    """A field that the work cannot go on without, such as the id of what was just created."""
    for key in keys:
        reply = reply.get(key) if isinstance(reply, dict) else None
    if not (reply and isinstance(reply, str)):
        message = f'A reply from {SERVICE} lacks "{".".join(keys)}".'
        raise ProtocolError(message, server=SERVICE, outcome_unknown=True)
    return reply


def _upload(file: File | Upload) -> Upload:
    if isinstance(file, Upload):
        return file
    if isinstance(file, tuple):
        kind = file[2] if len(file) > 2 else mimetypes.guess_type(file[0])[0]
        return Upload({"file": (file[0], file[1], kind or "application/octet-stream")})
    if isinstance(file, (str, os.PathLike)):
        try:
            with open(file, "rb") as opened:
                return _upload(opened)
        except OSError as error:
            raise InvalidArguments(f"Cannot upload {file}: {error.strerror}.") from None
    if not hasattr(file, "read"):
        raise InvalidArguments("file= takes a path, an open file, or (name, content).")
    return _upload((os.path.basename(str(getattr(file, "name", "file"))), file.read()))
