"""Asking a model over HTTP: settings, retries and failures, the same for both APIs."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import json
import os
import re
import warnings
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from mcpkit.agent.adapters.reply import ReplyBuilder
from mcpkit.agent.history import for_origin
from mcpkit.agent.images import with_images, within_limits
from mcpkit.agent.model import ModelError, ModelReply, ModelRequest
from mcpkit.client.options import check_retry
from mcpkit.deadline import Deadline
from mcpkit.errors import ConfigError, ConnectionLost, MCPError, MCPWarning
from mcpkit.protocol import codec
from mcpkit.retry import Retry
from mcpkit.text import HIDDEN, excerpt
from mcpkit.types import Json, as_object, objects
from mcpkit.wire.http import HTTP_OPTIONS, HTTPSession, Response, retrying
from mcpkit.wire.urls import origin, shown

NewBuilder = Callable[[], ReplyBuilder]

_RETRY = Retry(attempts=3, backoff=0.5, max_backoff=8.0)
# What other SDKs call these options. Taken for fields of the request, they would send the
# conversation to the hosted API instead of the user's server, or put a key in the body.
_OUR_NAMES = {
    "baseurl": "base_url",
    "apibase": "base_url",
    "url": "base_url",
    "apikey": "api_key",
    "defaultheaders": "headers",
    "maxretries": "retry",
}
_LONGEST_WAIT = 120.0
_TRANSIENT_KINDS = ("overloaded_error", "rate_limit_error", "api_error", "server_error")
_ADVICE = {
    401: " Check the API key.",
    404: " Check the model's name and the base URL, which often ends in /v1.",
}


class HTTPModelAdapter(abc.ABC):
    """Holds only settings: each request has its own connection, so there is nothing to close."""

    _prefix: str  # of its environment variables
    _hosted_url: str

    def __init__(
        self,
        model: str | None,
        base_url: str | None,
        api_key: str | None,
        *,
        stream: bool = True,
        timeout: float | None = 600.0,
        retry: Retry = _RETRY,
        **fields: Any,
    ) -> None:
        for name in fields:
            if ours := _OUR_NAMES.get(name.replace("_", "").lower()):
                raise ConfigError(f"{type(self).__name__} has no {name}=. Use {ours}=.")
        base_url = self._setting(base_url, "BASE_URL") or self._hosted_url
        _, host, port = origin(base_url)
        parts = urlsplit(base_url)
        self._url = parts._replace(path=self._path(parts.path.rstrip("/"))).geturl()
        self._origin = f"{self._prefix.lower()} {host}"
        self._is_hosted = host == origin(self._hosted_url)[1]
        self._model = self._setting(model, "MODEL")
        self._name = self._model or shown(self._url)
        self.span_attributes = {
            "gen_ai.provider.name": self._prefix.lower(),
            "gen_ai.request.model": self._model or None,
            "server.address": host,
            "server.port": port,
        }
        self._api_key = self._setting(api_key, "API_KEY")
        self._stream = stream
        self._timeout = Deadline(timeout).seconds
        self._retry = check_retry(retry)
        self._http = {name: fields.pop(name) for name in HTTP_OPTIONS if name in fields}
        self._fields: Json = codec.to_json(fields, "the options")
        if self._is_hosted:
            self._require("API_KEY", self._api_key or self._http.keys() & {"headers", "auth"})
            self._require("MODEL", self._model)
        self._session()  # so that a bad setting is refused now

    def complete(self, request: ModelRequest, /) -> ModelReply:
        """Send `request` to the model, and wait for its whole reply.

        Raises:
            ModelError: The model's API failed.
        """
        deadline = Deadline(self._timeout)
        while True:
            try:
                return self._post(request, deadline)
            except ModelError as error:
                if (reduced := _without_refused_part(request, error)) is None:
                    raise
                request = reduced

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._model!r} at {shown(self._url)}>"

    def _post(self, request: ModelRequest, deadline: Deadline) -> ModelReply:
        messages = within_limits(list(for_origin(self._origin, request.messages)))
        own, new_builder = self._body(messages, request)
        body = _encoded(self._whole_body(own, request))
        has_streamed = False

        def on_text(text: str) -> None:
            nonlocal has_streamed
            has_streamed = True
            request.on_text(text)

        def attempt() -> ModelReply:
            try:
                with http.send("POST", self._url, deadline, body=body) as response:
                    return self._read(response, new_builder(), on_text)
            except MCPError as error:
                failure = _as_model_error(error, self._api_key)
                failure.transient &= not has_streamed  # text that was shown cannot be taken back
                raise failure from None

        with contextlib.closing(self._session()) as http:
            request.abandoned.add_done_callback(lambda _: http.close())
            return retrying(attempt, self._retry, deadline, harmless=True, stop=http.closed)

    @abc.abstractmethod
    def _path(self, base: str) -> str: ...

    @abc.abstractmethod
    def _headers(self, api_key: str) -> dict[str, str]: ...

    @abc.abstractmethod
    def _body(self, messages: list[Json], request: ModelRequest) -> tuple[Json, NewBuilder]:
        """The fields that are particular to this API, and what makes a reader for the reply."""

    @abc.abstractmethod
    def _token_cap(self) -> str:
        """The name of the field that limits a reply's length."""

    @abc.abstractmethod
    def _tool_choice(self, choice: str) -> Json | str: ...

    def _setting(self, given: str | None, name: str) -> str:
        return (os.environ.get(f"{self._prefix}_{name}", "") if given is None else given).strip()

    def _require(self, name: str, value: object) -> None:
        if not value:
            raise ConfigError(
                f"{shown(self._hosted_url)} needs {self._prefix}_{name} or {name.lower()}=. "
                f"For another server, set {self._prefix}_BASE_URL or base_url=."
            )

    def _session(self) -> HTTPSession:
        ours = {"Content-Type": "application/json", **self._headers(self._api_key)}
        options: Json = self._http | {"headers": ours | dict(self._http.get("headers") or {})}
        return HTTPSession(self._url, name=self._name, **options)

    def _whole_body(self, own: Json, request: ModelRequest) -> Json:
        fields = self._fields | codec.to_json(request.options, "the request's options")
        body = {"model": self._model or None, "stream": self._stream, **own, **fields}
        # Tools that the API runs itself may be among the options. An empty list is refused.
        body["tools"] = [*own["tools"], *(fields.get("tools") or ())] or None
        if request.tool_choice and body["tools"]:  # APIs refuse a choice among no tools
            body["tool_choice"] = self._tool_choice(request.tool_choice)
        if request.temperature is not None:
            body.setdefault("temperature", request.temperature)
        if request.max_tokens is not None:
            cap = self._token_cap()
            body[cap] = min(request.max_tokens, body.get(cap) or request.max_tokens)
        return {name: value for name, value in body.items() if value is not None}

    def _read(
        self, response: Response, builder: ReplyBuilder, on_text: Callable[[str], None]
    ) -> ModelReply:
        name = self._name
        if not response.ok:
            raise _refusal(response, name)
        if response.content_type == "text/event-stream":
            _read_stream(response, builder, on_text, name)
            advice = ""
        else:
            builder.add_whole(_checked(response.read(), name))
            advice = f" Does it speak the API of {type(self).__name__}?"
        reply = builder.reply(self._origin)
        if builder.is_broken(reply):
            if builder.finish_reason:
                advice = f' Its reason was "{excerpt(builder.finish_reason)}".'
            message = f'The reply of "{name}" ended before it was complete.{advice}'
            raise ModelError(message, server=name, transient=True)
        return reply


def _read_stream(
    response: Response, builder: ReplyBuilder, on_text: Callable[[str], None], name: str
) -> None:
    try:
        for event in response.events():
            if event.data.strip() == b"[DONE]":
                return
            if event.type == "error":
                raise _reported(event.data, name)
            if text := builder.add(_checked(event.data, name)):
                on_text(text)
            if event.type == "message_stop":
                return
    except ConnectionLost:
        if not builder.finish_reason:  # after that, only the count of tokens is lost
            raise


def _checked(data: bytes | bytearray, name: str) -> Json:
    parsed = as_object(codec.decode(data, name))
    if parsed.get("error"):
        raise _reported(data, name)
    return parsed


def _encoded(body: Json) -> bytes:
    # APIs refuse half a surrogate pair, which any tool's text may hold; here it becomes "?".
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


# What a failure means, and whether to try again.


def _refusal(response: Response, name: str) -> ModelError:
    """The error for a status other than 2xx."""
    http_error, status = response.error(), response.status
    details = _details(http_error.body)
    told = http_error.args[0]
    if "message" in details:
        told = f'"{name}" answered HTTP {status}: {excerpt(str(details["message"]), 500)}'
    error = ModelError(told + _ADVICE.get(status, ""), status=status, server=name)
    error.retry_after = http_error.retry_after
    with contextlib.suppress(ValueError):
        if (milliseconds := float(response.headers.get("retry-after-ms", ""))) >= 0:
            error.retry_after = milliseconds / 1000
    is_soon = (error.retry_after or 0) <= _LONGEST_WAIT
    error.transient = _is_transient(status) and is_soon and not _is_out_of_credit(details)
    return error


def _reported(data: bytes | bytearray, name: str) -> ModelError:
    """The error for one that came inside a 200 response."""
    text = data.decode(errors="replace")
    details = _details(text)
    transient = details.get("type") in _TRANSIENT_KINDS or _is_transient(details.get("code"))
    return ModelError(
        f'"{name}" failed while answering: {excerpt(str(details.get("message") or text), 500)}',
        transient=transient and not _is_out_of_credit(details),
        server=name,
    )


def _without_refused_part(request: ModelRequest, error: ModelError) -> ModelRequest | None:
    """The request without the earlier reasoning or tools' images that `error` complains of.

    They stay in the conversation, so it could otherwise never go on. None if there are none.
    """
    if error.status not in (400, 413, 422):
        return None
    told, messages = str(error).replace(f'"{error.server}"', "").lower(), request.messages
    if re.search("signature|reasoning", told) and any(each.get("echo") for each in messages):
        part, messages = "earlier reasoning", [{**each, "echo": {}} for each in messages]
    elif "image" in told or error.status == 413:
        part = "tools' images"
        messages = [with_images(m, []) if m["role"] == "tool" else m for m in messages]
    if messages == request.messages:
        return None
    warnings.warn(f"Asking again without the {part}: {error}", MCPWarning, stacklevel=2)
    return dataclasses.replace(request, messages=messages)


def _as_model_error(error: MCPError, api_key: str) -> ModelError:
    """One kind of error for callers to catch, which never quotes the key."""
    if not isinstance(error, ModelError):
        error = ModelError(error.args[0], transient=error.transient, server=error.server)
    if len(api_key) >= 8:  # a shorter one is a placeholder, and may be any word
        error.args = (error.args[0].replace(api_key, HIDDEN),)
    return error


def _details(body: str) -> Json:
    try:
        parsed = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    whole = next(iter(objects(parsed)), as_object(parsed))  # Gemini wraps it in a list
    error = whole.get("error", whole)
    return error if isinstance(error, dict) else {"message": error}


def _is_transient(status: Any) -> bool:
    return type(status) is int and (status in (408, 409, 429) or 500 <= status < 600)


def _is_out_of_credit(details: Json) -> bool:
    return "insufficient_quota" in (details.get("code"), details.get("type"))
