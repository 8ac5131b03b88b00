"""The tool that a batch calls, and all that the batch needs of its client."""

from __future__ import annotations

import contextlib
import functools
import queue
from collections.abc import Callable
from typing import Any

from mcpkit.client.batch.cells import Converter
from mcpkit.client.batch.old_owner import old_server, old_user
from mcpkit.client.call import Call, Keyed, Reuse, Send, identity_of, new_call
from mcpkit.client.chain import Chain
from mcpkit.client.listing import TOOLS
from mcpkit.client.performer import TaskListener, describe_owner
from mcpkit.client.state import internals_of
from mcpkit.client.task_handle import take_over
from mcpkit.concurrency.futures import Future, Steps, run
from mcpkit.deadline import DEFAULT
from mcpkit.errors import ConfigError, MCPError, UnknownTool
from mcpkit.journal.claims import Claim
from mcpkit.journal.clerk import Clerk
from mcpkit.journal.header import HiddenByMiddleware
from mcpkit.lifecycle import lazy_import
from mcpkit.retry import Retry
from mcpkit.text import excerpt, suggestion
from mcpkit.types import Json, Tool, ToolResult
from mcpkit.wire.identity import Identity, LoginAuth


class Destination:
    """One tool of one `Client`, with the user's options of `submit`.

    Attributes:
        tool: The tool as its server lists it.
        retry, timeout: Those of each call.
        store: The client's own, if it has one.
        is_repeatable: Promise 5 lets a row be sent again when its outcome is unknown.
    """

    def __init__(self, client: Any, target: Any, name: str, options: Json) -> None:
        internals = internals_of(client)
        self._defaults = internals.defaults.updated(
            client.name,
            timeout=options.get("timeout", DEFAULT),
            retry=options.get("retry"),
            headers=options.get("headers"),
            meta=options.get("meta"),
        )
        self.server_name = client.name
        self.retry, self.timeout = self._defaults.retry, self._defaults.timeout
        self.store = internals.ledger.records.store if internals.ledger else None
        self.tool = _find_tool(client, name)
        self.converter = Converter(self.tool.input_schema)
        self.is_repeatable = self.tool.idempotent or self.retry.idempotent
        auth = self._defaults.identity.auth or (internals.chain.route.options or {}).get("auth")
        self._has_login = isinstance(auth, LoginAuth)
        self._described: tuple[Json, Json] | None = None
        # The batch's identity, if middleware may yet send its calls for someone else.
        self._nameless: Identity | None = None
        # For whom middleware sent the listing, until a tool call has been seen to agree.
        self._listed_for: Json | None = None
        self._has_middleware = bool(internals.chain.options.middleware)
        self._client = client
        self._target = target
        self._name = name
        self._options: Json = options | {"check": True}  # a row keeps the error and the result

    def describe(self) -> tuple[Json, Json]:
        """The server and the user, as JSON data that tells each from others. It holds secrets."""
        self._described = self._described or self._describe_now()
        return self._described

    def check_user(self) -> None:
        """Raise MCPError if calls would now be sent for someone else. Only a login can change."""
        if self._has_login and self.describe() != self._describe_now():
            message = f'Someone else has logged in to "{self.server_name}" since this batch began.'
            raise ConfigError(message, server=self.server_name)

    def describe_in_format_1(self) -> tuple[Any, Any]:
        user = old_user(self._defaults.identity, self._defaults.headers)
        return old_server(self._target, self.server_name), user

    def submitter(self, retry: Retry) -> Callable[..., Future[ToolResult]]:
        """The client's `submit` with the tool and the options filled in, and `retry` as its own."""
        view = self._client.with_options(retry=retry)
        return functools.partial(view.submit, self._name, **{**self._options, "retry": None})

    def watch(self, clerk: Clerk, claim: Claim) -> Keyed:
        """The ``key=`` for the call of a row that is recorded under `describe()`."""
        on_task = functools.partial(clerk.note_task, claim)
        if not self._has_middleware:
            return TaskListener(on_task)
        with lazy_import("mcpkit.client.keyed_middleware"):
            from mcpkit.client.keyed_middleware import MiddlewareWatch, Requests
        requests = Requests(self._name, None if claim.intent.key is None else clerk.book)
        return MiddlewareWatch(requests, on_task, claim.task, self._check_identity)

    def collect(self, task_id: str, arguments: Json, watch: Keyed | None) -> Future[ToolResult]:
        """Wait for a task that an earlier batch started. `watch` is that of the row's claim."""
        if not self._has_middleware:
            return take_over(self._client, self._name, self._options, task_id)
        # Middleware must get the result as that of the call, to edit it as it would have.
        return self.submitter(self.retry)(arguments, key=watch)

    def is_alive(self) -> bool:
        with contextlib.suppress(MCPError):
            self._client.ping()
            return True
        return False

    def _check_identity(self, call: Call) -> None:
        if self._listed_for is not None and self._sent_for(call) == self._listed_for:
            self._listed_for = None  # a token may be renewed from now on
        is_other = self._listed_for is not None
        if is_other or (self._nameless is not None and identity_of(call) != self._nameless):
            raise HiddenByMiddleware(
                "Middleware adds credentials or a user's name to tool calls and not to listings, "
                "so the checkpoint cannot tell this user's rows from another's. Add the same to "
                "every request, or give the client or view a user=.",
                server=call.server,
            )

    def _sent_for(self, call: Call) -> Json:
        # Middleware cannot change `auth=`, so that need not be run.
        return internals_of(self._client).chain.describe_user(call, lambda _: "auth")

    def _describe_now(self) -> tuple[Json, Json]:
        chain, options = internals_of(self._client).chain, self._defaults.for_request()
        call = new_call(self.server_name, TOOLS.method, {}, options, queue.SimpleQueue())
        if self._has_middleware:
            # It may add credentials, or name a user. A listing is the harmless way to see which.
            witness, given = _Witness(call), identity_of(call)
            run(chain.listing(TOOLS, call.with_options(key=witness), Reuse.CURRENT), call.inbox)
            call = witness.call
            if given.user is None and identity_of(call) == given:
                self._nameless = given
            if given.user is None and self._described is None:
                self._listed_for = self._sent_for(call)
        return describe_owner(chain, call)


class _Witness(Keyed):
    """Stands in the place of a key, below the middleware, and notes the call that arrives there."""

    def __init__(self, call: Call) -> None:
        self.call = call

    def send(self, chain: Chain, send: Send, call: Call) -> Steps[Json]:
        self.call = call
        return send(call.with_options(key=None))


def _find_tool(client: Any, name: str) -> Tool:
    # A fresh listing, since it decides which columns go and whether repeating is safe.
    tools: dict[str, Tool] = {tool.name: tool for tool in client.list_tools(refresh=True)}
    if name not in tools:
        message = f'"{client.name}" has no tool "{excerpt(name)}".{suggestion(name, tools)}'
        raise UnknownTool(message, server=client.name)
    return tools[name]
