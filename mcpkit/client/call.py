"""One request on its way to a server."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Literal, NamedTuple

from mcpkit.concurrency.futures import Inbox, Steps
from mcpkit.concurrency.workers import check_callback
from mcpkit.deadline import DEFAULT, Deadline, Seconds
from mcpkit.errors import ConfigError, InvalidArguments, MCPError
from mcpkit.protocol.codec import to_json_object
from mcpkit.protocol.headers import checked_headers
from mcpkit.retry import Retry, check_retry
from mcpkit.types import Json, Progress, field_of
from mcpkit.wire.identity import Identity

Validate = bool | Literal["strict"]
OnProgress = Callable[[Progress], object]


class Reuse(enum.Enum):
    """Which kept listing may answer a request for a whole list."""

    CURRENT = enum.auto()  # any, unless the server has announced a change or gone away since
    WATCHED = enum.auto()  # as CURRENT if we would hear of a change, and otherwise as FRESH
    FRESH = enum.auto()  # one that is also within its time to live
    NONE = enum.auto()


class Keyed:
    """A call's ``key=``, with the journal in which it is recorded. This base does nothing."""

    def around_middleware(self, send: Send, call: Call) -> Steps[Json]:
        """A link above the user's middleware, if there is any."""
        return send(call)

    def send(self, chain: Any, send: Send, call: Call) -> Steps[Json]:
        """A link of `chain`, below the user's middleware."""
        return send(call)

    def task_started(self, task_id: str) -> None:
        """The server has made a task of the call. This runs on any thread, and never blocks."""


class CallOptions(NamedTuple):
    """How a call is to be made. A client or view holds one, which its calls start from.

    Attributes:
        identity: That of the client or view that makes the call.
        timeout, retry, validate, meta, headers, on_progress, on_task, key: As for `Client.call`.
        as_task: It asks for a task, or is about one. The chain then does not wait for that task.
        on_send: Told the revision and the id of each request that is sent for it.
        reuse: If set, it asks for all pages of a list, which the session may have kept.
    """

    identity: Identity = Identity(b"")
    timeout: float | None = None
    retry: Retry = Retry()
    validate: Validate = False
    meta: Mapping[str, Any] = {}
    headers: Mapping[str, str] = {}
    on_progress: OnProgress | None = None
    on_task: Callable[[str], object] | None = None
    key: Keyed | None = None
    as_task: bool = False
    on_send: Callable[[str, int], object] | None = None
    reuse: Reuse | None = None

    def updated(
        self,
        server: str,
        *,
        timeout: Seconds = DEFAULT,
        retry: Retry | None = None,
        validate: Validate | None = None,
        meta: Any = None,
        headers: Any = None,
        on_progress: OnProgress | None = None,
        on_task: Callable[[str], object] | None = None,
    ) -> CallOptions:
        """These options with those that a user gave, which are checked here."""
        given: Json = {}
        if timeout is not DEFAULT:
            given["timeout"] = Deadline(timeout).seconds
        if retry is not None:
            given["retry"] = check_retry(retry)
        if validate is not None:
            given["validate"] = check_validate(validate)
        if meta is not None:
            given["meta"] = {**self.meta, **to_json_object(meta, "meta", server)}
        if headers is not None:
            given["headers"] = checked_headers(headers)
        if on_progress is not None:
            check_callback(on_progress, "on_progress=")
            given["on_progress"] = on_progress
        if on_task is not None:
            check_callback(on_task, "on_task=")
            given["on_task"] = on_task
        return self._replace(**given) if given else self

    def for_request(self) -> CallOptions:
        """These options for a request that is no tool call, such as a listing or a poll."""
        return self._replace(validate=False, on_progress=None, on_task=None, key=None)


@dataclasses.dataclass(eq=False, repr=False)
class Call:
    """One request, as middleware sees it. Middleware may change `params`, `meta` and `headers`.

    An `MCPError` that middleware raises after the tool may have run gets `outcome_unknown` set.
    With middleware, 256 submitted calls of one view run at once, and more wait. Middleware sees a
    `Client.call` that became a task once, with its final result. For a `Task` it sees the start,
    and then each ``tasks/*`` request. It sees a listing once, with the items of all pages.

    Middleware, ``auth=``, callbacks, handlers and in-process tools see the caller's context
    variables, unless the server's message names no call. `Client.map` keeps those with which it was
    called. ``auth=`` signs the handshake and the listening stream in the context of the call that
    opened the connection or, when the client reconnects by itself, of its last `Client.subscribe`.

    Attributes:
        server: The client's name.
        method: The JSON-RPC method, such as "tools/call".
        params: Its params. A tool's arguments are ``params["arguments"]``.
        meta: What joins the request's ``_meta``.
        headers: HTTP headers for this request alone.

    The other fields are for mcpkit itself.
    """

    server: str
    method: str
    params: Json
    meta: Json = dataclasses.field(default_factory=dict)
    headers: dict[str, str] = dataclasses.field(default_factory=dict)
    deadline: Deadline = dataclasses.field(default_factory=lambda: Deadline(None))
    options: CallOptions = CallOptions()  # noqa: RUF009  # it never changes
    # The queue of the thread that waits for this call. None if no thread does.
    inbox: Inbox | None = None
    # The errors after which it was sent again. Copies of the call share this list.
    retried: list[MCPError] = dataclasses.field(default_factory=list)
    # The `Session` of its identity, once the chain has chosen that. Its module imports this one.
    session: Any = None

    def with_options(self, **changes: Any) -> Call:
        """For mcpkit itself: a copy with other `CallOptions`."""
        return dataclasses.replace(self, options=self.options._replace(**changes))

    @property
    def identity(self) -> Hashable:
        """For whom the call is made: its view's `user`, `auth` and `headers`, and its credentials.

        A cache must key on it. It is opaque, and means nothing in another process.
        """
        return identity_of(self)

    @property
    def tool(self) -> str | None:
        """The name of the tool that is called, or None for any other method."""
        return self.params.get("name") if self.method == "tools/call" else None

    def __repr__(self) -> str:
        # Without params, meta and headers, which may hold secrets.
        return f"<Call {self.tool or self.method!r} on {self.server!r}>"


def identity_of(call: Call) -> Identity:
    """`Call.identity`, whose type is not public."""
    return call.options.identity.adding_credentials(call.headers)


def new_call(
    server: str, method: str, params: Json, options: CallOptions, inbox: Inbox | None
) -> Call:
    """Make a call, and start its clock."""
    meta, headers = dict(options.meta), dict(options.headers)
    return Call(
        server, method, params, meta, headers, Deadline(options.timeout), options, inbox, []
    )


def tool_params(server: str, tool: object, arguments: object) -> Json:
    """The params of a "tools/call". `tool` is a name, or the tool as it was listed."""
    name = tool if isinstance(tool, str) else field_of(tool, "name")
    if not isinstance(name, str):
        raise InvalidArguments(f"A tool's name is a string, not {name!r}.", server=server)
    # A copy, so that what is sent or sent again is what the caller had at this moment.
    return {"name": name, "arguments": to_json_object(arguments, "arguments", server)}


def check_validate(validate: Validate) -> Validate:
    if validate not in (True, False, "strict"):
        raise ConfigError(f"validate={validate!r} is not one of (True, False, 'strict').")
    return validate


#: The rest of the chain, as a link sees it.
Send = Callable[[Call], Steps[Json]]
#: A user's function, given a call and the blocking function that sends it.
Middleware = Callable[[Call, Callable[[Call], Json]], Json]
