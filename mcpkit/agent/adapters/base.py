"""Asking a model over HTTP: settings, retries and asking again, the same for every API."""

from __future__ import annotations

import abc
import dataclasses
import json
import os
import re
import warnings
from collections.abc import Callable, Collection
from typing import Any
from urllib.parse import urlsplit

from mcpkit.agent.adapters import failures
from mcpkit.agent.adapters.connections import Connections
from mcpkit.agent.adapters.reply import ReplyBuilder
from mcpkit.agent.history import for_origin
from mcpkit.agent.images import with_images, within_limits
from mcpkit.agent.model import ModelError, ModelReply, ModelRequest
from mcpkit.concurrency.workers import Timer
from mcpkit.deadline import Deadline
from mcpkit.errors import ConfigError, ConnectionLost, MCPError, MCPWarning
from mcpkit.protocol import codec
from mcpkit.retry import Retry, check_retry
from mcpkit.retry_loops import BlockingAttempts
from mcpkit.text import excerpt
from mcpkit.types import Json, as_object, objects
from mcpkit.wire.http import HTTP_OPTIONS, HTTPSession, Response
from mcpkit.wire.urls import origin, same_origin, shown

NewBuilder = Callable[[], ReplyBuilder]

_RETRY = Retry(attempts=3, backoff=0.5, max_backoff=8.0)
# What other SDKs call these options. Taken for fields of the request, they would send the
# conversation to the hosted API instead of the user's server, or put a key in the body.
_OUR_NAMES = {
    **dict.fromkeys(("baseurl", "apibase", "apiurl", "url", "host", "endpoint"), "base_url"),
    **dict.fromkeys(("azureendpoint", "openaiapibase", "anthropicapiurl"), "base_url"),
    **dict.fromkeys(("apikey", "key", "authtoken", "openaiapikey", "anthropicapikey"), "api_key"),
    **dict.fromkeys(("defaultheaders", "extraheaders"), "headers"),
    "maxretries": "retry",
}
# Stands among the names of refused fields for the reasoning in earlier messages.
_ECHO = "earlier reasoning"
# Fields by which an API reaches the user's tools, files or stored conversations, or answers twice.
_NOT_FOR_SERVERS = (
    *("tools", "mcp_servers", "web_search_options", "data_sources", "search_parameters", "plugins"),
    *("container", "conversation", "previous_response_id", "prompt", "thread", "n"),
)


class SamplingRequest(ModelRequest):
    """A request that a server wrote. Its class outlives an adapter that wraps one of ours."""


class HTTPModelAdapter(abc.ABC):
    """What the built-in adapters share. Any number of threads may use one."""

    _prefix: str  # of its environment variables
    _hosted_url: str
    _is_key_withheld = False
    # What we added by ourselves and this endpoint has refused. A race costs one request more.
    _refused: frozenset[str] = frozenset()

    def __init__(
        self,
        model: str | None,
        base_url: str | None,
        api_key: str | None,
        *,
        timeout: float | None = 600.0,
        retry: Retry = _RETRY,
        **fields: Any,
    ) -> None:
        self._check_options(base_url, fields)
        base_url = self._setting(base_url, "BASE_URL") or self._hosted_url
        _, host, port = origin(base_url)
        self._is_hosted = f".{host}".endswith(f".{origin(self._hosted_url)[1]}")  # or a region's
        self._http = {name: fields.pop(name) for name in HTTP_OPTIONS if name in fields}
        self._fields: Json = codec.to_json(fields, "the options")
        parts = urlsplit(base_url)
        self._url = parts._replace(path=self._path(parts.path.rstrip("/"))).geturl()
        self._origin = f"{self._prefix.lower()} {host}"
        self._model = self._setting(model, "MODEL")
        self._name = self._model or shown(self._url)
        self.span_attributes = {
            "gen_ai.provider.name": self._prefix.lower(),
            "gen_ai.request.model": self._model or None,
            "server.address": host,
            "server.port": port,
        }
        self._api_key = self._setting(api_key, "API_KEY")
        if api_key is None and self._api_key and not self._may_have_environments_key():
            self._api_key, self._is_key_withheld = "", True
        self._timeout = Deadline(timeout).seconds
        self._retry = check_retry(retry)
        if self._is_hosted and not self._is_key_withheld:
            self._require("API_KEY", self._api_key or self._http.keys() & {"headers", "auth"})
            self._require("MODEL", self._model)
        self._new_session()  # so that a bad setting is refused now
        self._connections = Connections()

    def complete(self, request: ModelRequest, /) -> ModelReply:
        """Send `request` to the model, and wait for its whole reply.

        Raises:
            ModelError: The model's API failed.
        """
        deadline, omitted = Deadline(self._timeout), set(self._refused)
        lasting: set[str] = set()
        while True:
            body, new_builder = self._whole_body(request, omitted)
            try:
                reply = self._post(body, new_builder, request, deadline)
            except ModelError as error:
                if part := self._refused_part(error, body, request, omitted):
                    omitted.add(part)
                    if _is_lasting(part, error):
                        lasting.add(part)
                    continue
                reduced = _without_refused_images(request, error)
                if reduced is None:
                    error.args = (error.args[0] + self._advice(error),)
                    raise
                request = reduced
            else:
                self._refused |= lasting  # only now do we know that going without them helped
                return reply

    def close(self) -> None:
        """Close the connections that are kept between requests. The adapter stays usable."""
        self._connections.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._model!r} at {shown(self._url)}>"

    def __getstate__(self) -> Json:
        return {name: value for name, value in vars(self).items() if name != "_connections"}

    def __setstate__(self, state: Json) -> None:
        vars(self).update(state, _connections=Connections())
        if state.get("_stream") is False:  # older pickles keep it apart from the other fields
            self._fields = {"stream": False, **self._fields}

    # What each API supplies.

    @abc.abstractmethod
    def _path(self, base: str) -> str: ...

    @abc.abstractmethod
    def _headers(self, api_key: str) -> dict[str, str]: ...

    @abc.abstractmethod
    def _default_fields(self) -> Json:
        """Fields that we add unasked. The user may replace them, and an endpoint refuse them."""

    @abc.abstractmethod
    def _body(
        self, messages: list[Json], request: ModelRequest, fields: Json
    ) -> tuple[Json, NewBuilder]:
        """What `fields` will be laid over, and what makes a reader for the reply."""

    @abc.abstractmethod
    def _token_caps(self) -> tuple[str, ...]:
        """The names of the field that limits a reply's length, the likeliest first."""

    @abc.abstractmethod
    def _tool_choice(self, choice: str) -> Json | str: ...

    # Settings.

    def _check_options(self, base_url: str | None, fields: Json) -> None:
        """Refuse what would send the key and the conversation to the hosted API by mistake."""
        if base_url is not None and not base_url.strip():
            raise ConfigError("base_url= is empty. Give a URL, or leave it out for the default.")
        for name, value in fields.items():
            ours = _OUR_NAMES.get(name.replace("_", "").lower())
            is_url = isinstance(value, str) and value.startswith(("http://", "https://"))
            if not ours and is_url and base_url is None and name not in HTTP_OPTIONS:
                ours = "base_url"
            if ours:
                raise ConfigError(f"{type(self).__name__} has no {name}=. Use {ours}=.")

    def _setting(self, given: str | None, name: str) -> str:
        return (os.environ.get(f"{self._prefix}_{name}", "") if given is None else given).strip()

    def _require(self, name: str, value: object) -> None:
        if not value:
            raise ConfigError(
                f"{shown(self._hosted_url)} needs {self._prefix}_{name} or {name.lower()}=. "
                f"For another server, set {self._prefix}_BASE_URL or base_url=."
            )

    def _may_have_environments_key(self) -> bool:
        """That key is for its maker, or for the server that the environment names beside it."""
        scheme, _, port = origin(self._url)
        hosted_scheme, _, hosted_port = origin(self._hosted_url)
        is_maker = self._is_hosted and (scheme, port) == (hosted_scheme, hosted_port)
        return is_maker or same_origin(self._url, self._setting(None, "BASE_URL"))

    def _new_session(self) -> HTTPSession:
        ours = {"Content-Type": "application/json", **self._headers(self._api_key)}
        options: Json = self._http | {"headers": ours | dict(self._http.get("headers") or {})}
        # Nobody has to close an adapter, so it keeps no thread between requests. A closed timer
        # has one only while an alarm is set.
        timer = Timer(f"timer {self._name}")
        timer.close()
        return HTTPSession(self._url, name=self._name, timer=timer, closes_idle=False, **options)

    # One request.

    def _given_fields(self, request: ModelRequest) -> Json:
        own = self._fields
        if isinstance(request, SamplingRequest):
            own = {name: value for name, value in own.items() if name not in _NOT_FOR_SERVERS}
        given: Json = own | codec.to_json(request.options, "the request's options")
        return given

    def _whole_body(
        self, request: ModelRequest, omitted: Collection[str]
    ) -> tuple[Json, NewBuilder]:
        messages = within_limits(list(for_origin(self._origin, request.messages)))
        if _ECHO in omitted:
            messages = [{**each, "echo": {}} for each in messages]
        given = self._given_fields(request)
        defaults = {"stream": True, **self._default_fields()}
        fields = {name: value for name, value in defaults.items() if name not in omitted} | given
        own, new_builder = self._body(messages, request, fields)
        body = {"model": self._model or None, **own, **fields}
        # Tools that the API runs itself may be among the fields.
        body["tools"] = [*own["tools"], *(fields.get("tools") or ())]
        if not body["tools"]:  # APIs refuse an empty list, and a choice among no tools
            body.update(tools=None, tool_choice=None)
        elif request.tool_choice:
            body["tool_choice"] = self._tool_choice(request.tool_choice)
        if not body.get("stream"):
            body["stream_options"] = None
        if request.temperature is not None:
            body.setdefault("temperature", request.temperature)
        if request.max_tokens is not None:
            cap = self._token_cap(given, omitted)
            body[cap] = min(request.max_tokens, body.get(cap) or request.max_tokens)
        return {name: value for name, value in body.items() if value is not None}, new_builder

    def _token_cap(self, given: Json, omitted: Collection[str]) -> str:
        """The name that the user chose, or else the first that the endpoint has not refused."""
        names = self._token_caps()
        chosen = [name for name in names if given.get(name)]
        accepted = [name for name in names if name not in omitted]
        return (chosen or accepted or names)[0]

    def _post(
        self, body: Json, new_builder: NewBuilder, request: ModelRequest, deadline: Deadline
    ) -> ModelReply:
        encoded, has_streamed = _encoded(body), False

        def on_text(text: str) -> None:
            nonlocal has_streamed
            has_streamed = True
            request.on_text(text)

        def attempt() -> ModelReply:
            builder = new_builder()
            builder.on_reasoning = request.on_reasoning
            try:
                with http.send("POST", self._url, deadline, body=encoded) as response:
                    return self._read(response, builder, on_text)
            except MCPError as error:
                failure = failures.as_model_error(error, self._api_key)
                failure.transient &= not has_streamed  # text that was shown cannot be taken back
                if _has_remote_servers(body) and _may_have_begun(error):
                    failure.transient = failure.overflow = False  # either would have it asked again
                    failure.outcome_unknown = True
                raise failure from None

        with self._connections.borrow(self._new_session, request.abandoned) as http:
            attempts = BlockingAttempts(self._retry, deadline)
            return attempts.run(attempt, harmless=True, stop=http.closed)

    def _read(
        self, response: Response, builder: ReplyBuilder, on_text: Callable[[str], None]
    ) -> ModelReply:
        name = self._name
        if not response.ok:
            raise failures.refusal(response, name)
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

    # After a refusal.

    def _refused_part(
        self, error: ModelError, body: Json, request: ModelRequest, omitted: Collection[str]
    ) -> str | None:
        """The name of what `error` complains of, if we added that ourselves and can go without."""
        ours = {"stream", *self._default_fields()}
        if len(self._token_caps()) > 1 and failures.is_unknown_field(error):
            ours.update(self._token_caps())  # it then goes under its other name
        ours &= body.keys() - self._given_fields(request).keys() - set(omitted)
        if field := failures.first_named(ours, error):
            return field
        has_echo = _ECHO not in omitted and any(each.get("echo") for each in request.messages)
        names_echo = re.search(r"signature|reasoning|encrypted|\brs_", failures.complaint(error))
        if has_echo and names_echo and not error.overflow:
            # It stays in the conversation, which could otherwise never go on.
            warnings.warn(f"Asking again without the {_ECHO}: {error}", MCPWarning, stacklevel=3)
            return _ECHO
        return None

    def _advice(self, error: ModelError) -> str:
        if error.status in (401, 403) and self._is_key_withheld:
            return (
                f" No key was sent: {self._prefix}_API_KEY goes only to {shown(self._hosted_url)} "
                f"and to {self._prefix}_BASE_URL. Give api_key=, or set {self._prefix}_BASE_URL "
                "to this server."
            )
        if error.status == 401:
            return f" Check the API key, which is api_key= or {self._prefix}_API_KEY."
        if error.status == 404:
            return " Check the model's name and the base URL, which often ends in /v1."
        return ""


def _has_remote_servers(body: Json) -> bool:
    """Whether the API calls MCP servers by itself. Asking again could run their tools twice."""
    is_server = (tool.get("type") == "mcp" for tool in objects(body.get("tools")))
    return bool(body.get("mcp_servers")) or any(is_server)


def _may_have_begun(error: MCPError) -> bool:
    if not isinstance(error, ModelError):
        return error.outcome_unknown
    return error.status is None or error.status >= 500


def _is_lasting(part: str, error: ModelError) -> bool:
    """Whether other conversations would be refused for `part` too."""
    return failures.is_unknown_field(error) if part == _ECHO else not error.overflow


def _without_refused_images(request: ModelRequest, error: ModelError) -> ModelRequest | None:
    """The request without tools' images, if it has any and `error` may be about them."""
    if not (error.status == 413 or "image" in failures.complaint(error)):
        return None
    messages = [with_images(m, []) if m["role"] == "tool" else m for m in request.messages]
    if messages == request.messages:
        return None
    warnings.warn(f"Asking again without the tools' images: {error}", MCPWarning, stacklevel=3)
    return dataclasses.replace(request, messages=messages)


def _read_stream(
    response: Response, builder: ReplyBuilder, on_text: Callable[[str], None], name: str
) -> None:
    try:
        for event in response.events():
            if event.data.strip() == b"[DONE]":
                break
            if event.type == "error":
                raise failures.reported(event.data.decode(errors="replace"), name)
            if text := builder.add(_checked(event.data, name)):
                on_text(text)
            if builder.has_ended or event.type == "message_stop":
                break
    except ConnectionLost:
        if not builder.finish_reason:  # after that, only the count of tokens is lost
            raise
    else:
        response.drain()  # so that the connection can be kept


def _checked(data: bytes | bytearray, name: str) -> Json:
    parsed = as_object(codec.decode(data, name))
    if parsed.get("error") or parsed.get("type") == "error":
        raise failures.reported(data.decode(errors="replace"), name)
    if error := as_object(parsed.get("response")).get("error"):  # an event of the Responses API
        raise failures.reported(json.dumps({"error": error}), name)
    return parsed


def _encoded(body: Json) -> bytes:
    # APIs refuse half a surrogate pair, which any tool's text may hold; here it becomes "?".
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
