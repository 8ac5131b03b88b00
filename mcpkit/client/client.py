"""The client that users hold."""

from __future__ import annotations

import concurrent.futures
import functools
import os
import queue
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from mcpkit.client.call import (
    CallOptions,
    Keyed,
    Middleware,
    OnProgress,
    Reuse,
    Validate,
    new_call,
    tool_params,
)
from mcpkit.client.caller import Caller
from mcpkit.client.chain import Chain
from mcpkit.client.eras import Era, negotiate
from mcpkit.client.keywords import Arguments, ClientKeywords
from mcpkit.client.listing import TOOLS, Kind, Listing
from mcpkit.client.options import CallRecord, Options, Roots, checked_user
from mcpkit.client.resources import ResourceMethods
from mcpkit.client.state import ClientState, Internals, internals_of
from mcpkit.client.task_handle import TaskStarter
from mcpkit.client.toolbox import Toolbox
from mcpkit.concurrency.futures import run
from mcpkit.deadline import DEFAULT, Seconds
from mcpkit.errors import (
    METHOD_NOT_FOUND,
    ConfigError,
    InvalidArguments,
    MCPError,
    RemoteError,
    UnknownTool,
)
from mcpkit.lifecycle import Closing, lazy_import, unpickle_once
from mcpkit.protocol.codec import to_json_object
from mcpkit.protocol.headers import checked_headers
from mcpkit.retry import Retry
from mcpkit.storage.store import Store
from mcpkit.transports.choose import Local, NotPicklable, Target, choose_route
from mcpkit.transports.keywords import TransportKeywords, Unpack
from mcpkit.types import Json, Tool, ToolList, ToolResult, detached
from mcpkit.wire.identity import Identity

if TYPE_CHECKING:
    from mcpkit.journal.ledger import Ledger

Headers = Mapping[str, str] | None
C = TypeVar("C", bound="Client")


def connect(target: Target, **options: Unpack[ClientKeywords]) -> Client:
    """Connect to an MCP server now, and return its `Client`, which describes the options.

    `target` is a command (a list, or a string that is split with no shell), a URL, or an
    `mcpkit.Server` in this process. Using ``with`` is optional: the client is closed at exit.

    Raises:
        ConfigError: The target or an option is wrong.
        MCPError: The server could not be started or reached, or the handshake failed.
    """
    client = Client(target, **options)
    try:
        return client.connect()
    except BaseException:
        client.close()
        raise


class Client(Caller, ResourceMethods, TaskStarter, Closing):
    """A client of one MCP server. It connects on first use; threads may share it freely.

    A call is sent unchecked, and is not refused, in these cases:

    - The listing of tools fails. It is then not tried again for 30 s.
    - The listing takes over half the call's time, or over 5 s. The first one over stateless HTTP
      may take 30 s, since it names headers that calls must send.
    - The schema is invalid, or refers to a URL.
    - The check takes over 0.2 s of processor time. That schema then gets less time with each call.

    To find the revision it sends ``server/discover``, and then ``initialize`` if the server
    refuses, dies, or is silent for a quarter of the time-out, 2 s at most (over HTTP half, 30 s at
    most). A late answer to the first still counts, for a moment. The outcome is kept for
    reconnections.

    If 100,000 notifications or progress reports, or 32 MiB of them, wait for a slow callback, more
    are dropped with a warning. A call that is asked for input 100 times fails.

    Args:
        target: A command (a list, or a string to split), a URL, an `mcpkit.Server`, or a
            function that makes a `Transport`.
        name: What errors and logs call the server.
        id: The prefix of its tools in a group; by default, the name.
        timeout: Seconds for a whole call, retries included. None waits for ever.
        retry: When and how often to try again.
        validate: Check arguments before sending, and warn of results that do not fit their
            schema. "strict" raises for those instead.
        protocol_version: Speak this revision only, instead of finding the newest in common.
        log_level: Ask the server for its log messages from this level up, such as "info".
        roots: The folders or URIs that the server may work in, or a function that gives them.
        on_sampling: Given a sampling request's params, returns text or a whole result.
        on_elicitation: Given an elicitation's params, returns the form's fields, True to accept its
            defaults, None to decline, or a whole result such as ``{"action": "cancel"}``. Fields
            that are left out get their defaults.
        on_progress: Given each `Progress` of calls that name no callback of their own.
        on_notification: Given the method and params of every notification, in order.
        on_reconnect: Given the error that ended a connection, once a new one has replaced it.
        on_call: Given a `CallRecord` of each finished tool call.
        middleware: Functions ``(call, send) -> result`` that wrap every request, outermost first.
        user: Your lasting name for whoever the credentials belong to, as text or an integer. It is
            never sent. Checkpoints, keys and cassettes compare it in place of the credentials. For
            a `Server` in this process it may be any object, and is that server's `current_user()`.
        credential_headers: The headers, and parameters of the URL's query, that are credentials,
            beside ``Authorization`` and ``Cookie``. By default ``X-Api-Key`` and the like.
        store: Where calls with a ``key=`` are recorded: a path, a Redis URL or a `Store`.
        **transport_options: ``max_size`` (bytes per message); for a command ``env``, ``cwd`` and
            ``inherit_env``; for a URL ``headers``, ``auth``, ``verify``, ``cert``, ``proxies``,
            ``session``, ``transport`` and ``max_connections``.

    Attributes:
        tools: A `Toolbox`, which has each tool as a function.

    Raises:
        ConfigError: The target or an option is wrong.
    """

    _handshake = staticmethod(negotiate)
    _parent: Client | None = None  # for a view, the client that it was made from

    def __init__(
        self,
        target: Target,
        *,
        name: str | None = None,
        id: str | None = None,
        timeout: float | None = 30.0,
        retry: Retry | None = None,
        validate: Validate = True,
        protocol_version: str | None = None,
        log_level: str | None = None,
        roots: Roots | Callable[[], Roots] | None = None,
        on_sampling: Callable[[Json], Any] | None = None,
        on_elicitation: Callable[[Json], Any] | None = None,
        on_progress: OnProgress | None = None,
        on_notification: Callable[[str, Json], object] | None = None,
        on_reconnect: Callable[[MCPError], object] | None = None,
        on_call: Callable[[CallRecord], object] | None = None,
        middleware: Sequence[Middleware] = (),
        user: object = None,
        credential_headers: Sequence[str] | None = None,
        store: str | os.PathLike[str] | Store | None = None,
        **transport_options: Unpack[TransportKeywords],
    ) -> None:
        self._route = choose_route(target, name or id, dict(transport_options))
        self._target, self._transport_options = target, dict(transport_options)
        self.name = self._route.name
        self.id = id or self.name
        retry = Retry() if retry is None else retry
        roots = list(roots) if isinstance(roots, Iterator) else roots
        user = checked_user(user, isinstance(target, Local))
        given = locals()
        self._options = Options(**{name: given[name] for name in Options.__dataclass_fields__})
        self._pickle_key = os.urandom(16)
        identity = Identity(os.urandom(16), user, credential_headers)
        defaults = CallOptions(identity, timeout, retry, validate, on_progress=on_progress)
        state = ClientState(
            functools.partial(Chain, target, self._route, self._options, self._handshake, identity),
            None if store is None else _ledger_in(store),
        )
        self._internals = Internals(self.name, state, defaults)
        # An attribute and not a property, which completers would not look into.
        self.tools = Toolbox(self, self._known_tools, self._tools_like)

    # Tools.

    def call(
        self,
        name: str | Tool,
        arguments: Arguments = None,
        *,
        timeout: Seconds = DEFAULT,
        retry: Retry | None = None,
        validate: Validate | None = None,
        check: bool = True,
        on_progress: OnProgress | None = None,
        progress: bool = False,
        meta: Arguments = None,
        headers: Headers = None,
        on_task: Callable[[str], object] | None = None,
        key: Any = None,
    ) -> ToolResult:
        """Call a tool and wait for its result. Options that are not given are the client's.

        Args:
            name: The tool's name, or the tool as it was listed.
            arguments: A mapping, a dataclass or a pydantic model.
            timeout, retry, validate: As for `Client`.
            check: Raise ToolError if the tool reports failure; otherwise return that result.
            on_progress: Given each `Progress`, in this thread and before the result.
            progress: Show the server's progress as a bar.
            meta: Joins the request's ``_meta``.
            headers: HTTP headers for this call alone.
            on_task: Given the id of the call's task, if the server demands one.
            key: Your name for this call, such as an order's id. The client's ``store=`` records
                it, so that it runs at most once, in any process. It then gives what was recorded.

        Raises:
            ToolError: The tool reported failure.
            UnknownTool: The server lists no such tool.
            InvalidArguments: The arguments do not fit, or `key` was used with others. Nothing
                was sent.
            ConfigError: There is no store for `key`, or it belongs to another server or user.
            StoreError: The store failed. Nothing was sent.
            Timeout: The time ran out.
            MCPError: Of the kind that names the cause. Its `outcome_unknown` says whether the
                tool may have run.
        """
        params = tool_params(self.name, name, arguments)
        options = self._internals.defaults.updated(
            self.name,
            timeout=timeout,
            retry=retry,
            validate=validate,
            meta=meta,
            headers=headers,
            on_progress=on_progress,
            on_task=on_task,
        )
        if key is not None:
            options = options._replace(key=self._keyed(key, params["name"]))
        call = new_call(self.name, "tools/call", params, options, queue.SimpleQueue())
        try:
            if not progress:
                return run(self._chain.call_tool(call, check), call.inbox)
            with lazy_import("mcpkit.display.bars"):
                from mcpkit.display import bars
            with bars.call_bar(params["name"], options.on_progress) as show:
                call = call.with_options(on_progress=show)
                return run(self._chain.call_tool(call, check), call.inbox)
        except (InvalidArguments, UnknownTool) as mistake:
            # The fault is in the caller's line, not in our frames.
            raise mistake.with_traceback(None) from mistake.__cause__

    def submit(
        self,
        name: str | Tool,
        arguments: Arguments = None,
        *,
        timeout: Seconds = DEFAULT,
        retry: Retry | None = None,
        validate: Validate | None = None,
        check: bool = True,
        on_progress: OnProgress | None = None,
        meta: Arguments = None,
        headers: Headers = None,
        on_task: Callable[[str], object] | None = None,
        key: Any = None,
    ) -> concurrent.futures.Future[ToolResult]:
        """Like `call`, but return at once. The Future times out and retries by itself.

        It can be cancelled until it ends, so the tool of a cancelled Future may have run.

        Raises:
            InvalidArguments: The arguments are not JSON.
            ConfigError: An option is wrong.
            MCPError: From the Future, as for `call`.
        """
        chain, params = self._chain, tool_params(self.name, name, arguments)
        options = self._internals.defaults.updated(
            self.name,
            timeout=timeout,
            retry=retry,
            validate=validate,
            meta=meta,
            headers=headers,
            on_progress=on_progress,
            on_task=on_task,
        )
        if key is not None:
            options = options._replace(key=self._keyed(key, params["name"]))
        call = new_call(self.name, "tools/call", params, options, None)
        return chain.scheduler.start(chain.call_tool(call, check))

    def list_tools(self, *, refresh: bool = False, timeout: Seconds = DEFAULT) -> ToolList:
        """Every tool, from all pages: up to 10,000 pages and 128 MiB. The list is yours to edit.

        It is reused for the ``ttlMs`` that the server gives. In a session on a pipe or WebSocket
        whose server announces changes, it is reused until the server announces one.

        Args:
            refresh: Ask the server again.
            timeout: Seconds for all of it; by default, the client's.

        Raises:
            MCPError: The request failed.
        """
        return ToolList(map(Tool, self._items(TOOLS, refresh, timeout)))

    # Any request.

    def request(
        self,
        method: str,
        params: Arguments = None,
        *,
        timeout: Seconds = DEFAULT,
        retry: Retry | None = None,
        on_progress: OnProgress | None = None,
        meta: Arguments = None,
        headers: Headers = None,
    ) -> Json:
        """Send any JSON-RPC `method` with `params`, and return the wire's result.

        The options are those of `call`.

        Raises:
            RemoteError: The server answered with an error.
            MCPError: Any other failure, as for `call`.
        """
        if not isinstance(method, str):
            raise InvalidArguments(f"A method is a string, not {method!r}.", server=self.name)
        sent = to_json_object(params, "params", self.name)
        options = self._internals.defaults.for_request()
        if method == "tools/call":
            options = options._replace(on_progress=self._internals.defaults.on_progress)
        options = options.updated(
            self.name,
            timeout=timeout,
            retry=retry,
            meta=meta,
            headers=headers,
            on_progress=on_progress,
        )
        call = new_call(self.name, method, sent, options, queue.SimpleQueue())
        return run(self._chain.send(call), call.inbox)

    def ping(self, *, timeout: Seconds = DEFAULT) -> float:
        """Seconds for one round trip to the server, on any revision. Connecting is not counted.

        Raises:
            MCPError: The server did not answer within `timeout`, or cannot be reached.
        """
        chain = self._chain
        call = self._internals.new_request("ping", timeout, queue.SimpleQueue())
        # Middleware may hold the only credentials. We can then connect only below it.
        may_sign = chain.options.middleware and chain.route.takes_identity
        if self._internals.session.connector.live() or not may_sign:
            call.method = run(chain.connect(call)).ping_method
        starts = [time.perf_counter()]
        call = call.with_options(on_send=lambda *_: starts.append(time.perf_counter()))
        try:
            run(chain.send(call), call.inbox)
        except RemoteError as error:
            if error.code != METHOD_NOT_FOUND:  # which is an answer all the same
                raise
        return time.perf_counter() - starts[-1]

    # Many users.

    def with_options(
        self: C,
        *,
        headers: Headers = None,
        auth: Any = DEFAULT,
        user: object = DEFAULT,
        meta: Arguments = None,
        timeout: Seconds = DEFAULT,
        retry: Retry | None = None,
    ) -> C:
        """A view of this client with other options, cheap enough to make for each web request.

        Views with equal `user`, `headers` and `auth` share a session, cookies and listings. Others
        share only sockets and threads. Closing a view closes nothing.

        A view of a view adds to it, and a new `auth` or ``Authorization`` header replaces both old
        ones. A view opens no listening stream until it subscribes, and until then hears only what
        answers its calls. Its subscriptions last until `unsubscribe`. The client's callbacks serve
        all views. Closing the client gives the server five seconds in all to hear that the sessions
        have ended.

        ``max_connections`` counts for each identity. All together may have 256 more calls under
        way, and 256 may be connecting at once.

        Args:
            headers: Sent with everything, the handshake too. A credential among them replaces
                the client's own credentials.
            auth: As for the client, whose credentials it replaces. With None the view has none.
            user: As for the client. A view with new credentials does not inherit it.
            meta: Joins the ``_meta`` of each call.
            timeout: For calls that name none.
            retry: Likewise.

        Raises:
            ConfigError: An option is wrong, or the server has no URL to send headers or auth to.
        """
        identity = self._internals.defaults.identity
        if user is not DEFAULT:
            user = checked_user(user, isinstance(self._target, Local))
        if (headers or auth is not DEFAULT) and not self._route.takes_identity:
            message = f'"{self.name}" is not reached by a URL, so it takes no headers or auth.'
            raise ConfigError(message, server=self.name)
        if headers or auth is not DEFAULT or user is not DEFAULT:
            identity = identity.adding(checked_headers(headers or {}), auth, user)
        defaults = self._internals.defaults.updated(
            self.name, timeout=timeout, retry=retry, meta=meta
        )
        # Of the same class, so that a subclass's methods still apply.
        view = object.__new__(type(self))
        vars(view).update(vars(self))
        view._parent = self if self._parent is None else self._parent
        defaults = defaults._replace(identity=identity)
        view._internals = Internals(self.name, self._internals.state, defaults)
        view.tools = Toolbox(view, view._known_tools, view._tools_like)
        return view

    # The connection.

    def connect(self: C, *, timeout: Seconds = DEFAULT) -> C:
        """Connect now, if not connected, instead of on first use.

        Raises:
            MCPError: It failed, or took longer than `timeout` seconds.
        """
        self._connected(timeout)
        return self

    @property
    def protocol_version(self) -> str:
        """The revision of MCP in use."""
        return self._connected().version

    @property
    def server_info(self) -> Json:
        """What the server says of itself: ``name``, ``version`` and perhaps more."""
        return self._connected().server_info

    @property
    def capabilities(self) -> Json:
        """What the server says that it offers, such as "tools" and "prompts"."""
        return self._connected().capabilities

    @property
    def instructions(self) -> str:
        """The server's advice to language models, or an empty string."""
        return self._connected().instructions

    @property
    def closed(self) -> bool:
        """Whether `close()` has been called."""
        return self._internals.state.closed

    def close(self) -> None:
        """Fail what is pending and end the server. Safe from any thread, and twice."""
        if self._parent is None:
            self._chain.sessions.close()

    def __repr__(self) -> str:
        if self.closed:
            state = "closed"
        elif self._internals.session.connector.live():
            state = "connected"
        else:
            state = "idle"
        return f"<{type(self).__name__} {self.name!r}, {state}>"

    # Other processes.

    def __reduce__(self) -> tuple[Any, ...]:
        if self._parent is not None:
            defaults, identity = self._internals.defaults, self._internals.defaults.identity
            options = {name: getattr(defaults, name) for name in ("timeout", "retry", "meta")}
            options |= {"headers": identity.headers, "user": identity.user}
            if identity.has_credentials:
                options["auth"] = identity.auth
            return _view_with, (self._parent, options)
        if isinstance(self._target, Local):
            message = f'The client of "{self.name}" cannot be pickled: it lives in this process.'
            raise NotPicklable(message, server=self.name)
        settings = {"name": self.name, "id": self.id, **vars(self._options)}
        if self._internals.ledger:
            settings["store"] = self._internals.ledger.records.store
        recipe = (type(self), self._target, settings | self._transport_options, self.closed)
        if self.closed:
            return _rebuild, recipe
        return unpickle_once, (self._pickle_key, _rebuild, *recipe)

    # Helpers.

    @property
    def _chain(self) -> Chain:
        state = self._internals.state  # `Internals.chain` written out, since every call comes here
        return state.chain or state.start()

    def _keyed(self, key: Any, tool: str) -> Keyed:
        if isinstance(key, Keyed):  # a batch or an agent records the call itself
            return key
        with lazy_import("mcpkit.client.keys"):
            from mcpkit.client.keys import keyed
        return keyed(key, self._internals.ledger, self._chain, tool)

    def _owner_of(self, name: str, options: Mapping[str, Any]) -> tuple[Client, str]:
        return view_for(self, options), name

    def _connected(self, timeout: Seconds = DEFAULT) -> Era:
        return run(self._chain.connect(self._internals.new_request("ping", timeout, None)))

    def _list(self, kind: Kind, reuse: Reuse, timeout: Seconds = DEFAULT) -> Listing:
        call = self._internals.new_request(kind.method, timeout, queue.SimpleQueue())
        return run(self._chain.listing(kind, call, reuse), call.inbox)

    def _items(self, kind: Kind, refresh: bool, timeout: Seconds) -> list[Json]:
        return detached(self._list(kind, Reuse.NONE if refresh else Reuse.FRESH, timeout).items)

    def _known_tools(self, *, refresh: bool = False) -> Mapping[str, Tool]:
        return self._list(TOOLS, Reuse.NONE if refresh else Reuse.CURRENT).by_name

    def _tools_to_search(self) -> Sequence[Tool]:
        return list(self._list(TOOLS, Reuse.WATCHED).by_name.values())

    def _tools_like(self, name: str, *, refresh: bool = False) -> Mapping[str, Tool]:
        # So that `client.tools.add(...)` is one request to middleware, and not two.
        listing = self._internals.session.catalog.current_tools()
        if listing and name in listing.by_name and not refresh:
            return listing.by_name
        return self._known_tools(refresh=refresh)


def view_for(client: Client, options: Mapping[str, Any]) -> Client:
    """The client or view whose listings apply to a call with these options of `submit`."""
    headers = checked_headers(options["headers"]) if options.get("headers") else {}
    is_own = internals_of(client).defaults.identity.may_be_credential
    credentials = {name: value for name, value in headers.items() if is_own(name)}
    return client.with_options(headers=credentials) if credentials else client


def _ledger_in(store: str | os.PathLike[str] | Store) -> Ledger:
    with lazy_import("mcpkit.journal.ledger"):
        from mcpkit.journal.ledger import Ledger
    return Ledger(store)


def _rebuild(kind: type[Client], target: Target, settings: Json, closed: bool) -> Client:
    client = kind.__new__(kind)
    Client.__init__(client, target, **settings)
    if closed:
        client.close()
    return client


def _view_with(client: Client, options: Json) -> Client:
    return client.with_options(**options)


def _rebuild_view(client: Client, options: Json) -> Client:
    """Pickles from release 0.2 name this. In them ``auth=None`` means that none was given."""
    if options["auth"] is None:
        del options["auth"]
    return client.with_options(**options)
