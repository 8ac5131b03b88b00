"""The chain that every call goes down.

Each link takes the rest of the chain and a `Call`, and gives the wire's result. To send something
else than it was given, it sends a copy. Only `_choose_session` adds to the call itself.
"""

from __future__ import annotations

import dataclasses
import functools
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from mcpkit.client import handlers, recording
from mcpkit.client.call import Call, Reuse, Send, identity_of
from mcpkit.client.connector import Dialer, Handshake
from mcpkit.client.eras import Era
from mcpkit.client.listing import KINDS, TOOLS, Kind, Listing, read_pages
from mcpkit.client.options import Options
from mcpkit.client.session import Session, listing_request
from mcpkit.client.sessions import SessionTable
from mcpkit.client.tasks import TaskRequired, is_about_task, with_task_field
from mcpkit.concurrency.futures import Steps
from mcpkit.deadline import Deadline
from mcpkit.errors import (
    UNSUPPORTED_VERSION,
    ClientClosed,
    ConfigError,
    InvalidArguments,
    InvalidResult,
    MCPError,
    MCPWarning,
    ProtocolError,
    RemoteError,
    SessionExpired,
    Timeout,
    ToolError,
    UnknownTool,
    note_outcome,
)
from mcpkit.lifecycle import OPENTELEMETRY, lazy_import
from mcpkit.protocol import HARMLESS_METHODS
from mcpkit.protocol.headers import argument_headers
from mcpkit.retry import Attempts
from mcpkit.text import excerpt, printable, suggestion
from mcpkit.transports.base import Route
from mcpkit.transports.choose import Local
from mcpkit.types import Json, Tool, ToolResult, as_object, detached
from mcpkit.wire.identity import Identity

if TYPE_CHECKING:
    from mcpkit.client.reports import Reports
    from mcpkit.client.task_link import TaskLink

T = TypeVar("T")
Link = Callable[[Send, Call], Steps[Json]]


class _Challenge(Exception):
    """The server refused a request unprocessed, and the cause has been mended."""

    def __init__(self, error: MCPError) -> None:
        self.error = error


class Chain:
    """The links between a client and its server. Any number of calls, of any users, may be in it.

    Attributes:
        send: The whole chain. It takes a `Call`, and gives the steps of its result.
        is_recorded: A cassette may stand in for the server.
        is_traced: Its requests get spans.
    """

    is_recorded = is_traced = True

    def __init__(
        self,
        target: object,
        route: Route,
        options: Options,
        handshake: Handshake,
        identity: Identity,
    ) -> None:
        self.name = route.name
        self.route = route
        self.options = options
        self.target = target
        self._dialer = Dialer(route, options, handshake, isinstance(target, Local))
        self.scheduler = self._dialer.scheduler
        self.sessions = SessionTable(self._dialer, identity)
        self._identity = identity
        # Records need one lane, to keep their order. Spans do not, so they may make this later.
        self._reports = self._new_reports() if options.on_call else None

        # The pages of a listing enter here, so they never pass through middleware.
        self._below_listings = _linked(
            self._record,
            self._trace,
            self._check_result,
            self._use_task,
            self._supply_input,
            self._retry,
            self._check_call,
            end=self._exchange,
        )
        outer: list[Link] = [self._choose_session, self._use_key]
        if options.middleware:  # without it, `listing` goes straight to the session's catalog
            outer = [self._run_middleware, *outer, self._use_listings]
        self.send = _linked(*outer, end=self._below_listings)

        self._task_link: TaskLink | None = None
        recording.register(self)

    @property
    def closed(self) -> bool:
        return self._dialer.closed

    # What a client does with its chain.

    def call_tool(self, call: Call, check: bool) -> Steps[ToolResult]:
        """Send a "tools/call". With `check`, a tool's failure is raised."""
        steps = self._call_tool(call, check)
        if self._reports and self.options.on_call:
            return self._reports.recorded(self.options.on_call, steps, call)
        return steps

    def _call_tool(self, call: Call, check: bool) -> Steps[ToolResult]:
        try:
            result = ToolResult((yield from self.send(call)))
        except (InvalidArguments, UnknownTool) as mistake:
            # The fault is the caller's, and a Future's traceback would show every link.
            raise mistake.with_traceback(None) from mistake.__cause__
        if check and result.get("isError"):
            raise tool_error(call, result)
        return result

    def collect_task(self, send: Send, call: Call, task_id: str, owned: bool = True) -> Steps[Json]:
        """The result of a task that was started for `call`, polled through `send`.

        Giving up cancels the task if it is `owned`.
        """
        if call.session is None:
            call.session = self.sessions.find(identity_of(call))
        result = yield from self._tasks().collect(send, call, task_id, owned)
        _check_output(call, result)
        return result

    def listing(self, kind: Kind, call: Call, reuse: Reuse) -> Steps[Listing]:
        """A whole list, as the caller of `call` is to see it."""
        if self.options.middleware:
            # It may change for whom the list is asked, or edit the result.
            pages = yield from read_pages(kind, call.with_options(reuse=reuse), self.send)
            return Listing(kind, pages)
        get = functools.partial(self._get_listing, kind, reuse)
        return (yield from self._choose_session(get, call))

    def connect(self, call: Call) -> Steps[Era]:
        """Connect under the deadline and retry policy of `call`, which is not sent."""

        def connect_once(call: Call) -> Steps[Era]:
            session: Session = call.session
            return session.connector.connect(call.deadline)

        connect = functools.partial(self._retry, connect_once)
        if recording.recorder:
            connect = functools.partial(recording.recorder.connect, self, connect)
        return self._choose_session(connect, call)

    # What keys, batches, cassettes and MEW's peers need of it.

    def describe_server(self) -> Json:
        with lazy_import("mcpkit.client.descriptions"):
            from mcpkit.client.descriptions import describe_server
        return describe_server(self.target, self.route)

    def describe_user(self, call: Call, stand_in: Callable[[Any], Any] | None = None) -> Json:
        """For whom `call` would be sent as it stands. This may block, and may log in."""
        with lazy_import("mcpkit.client.descriptions"):
            from mcpkit.client.descriptions import describe_user
        identity = call.options.identity
        return describe_user(self.route, identity, call.headers, call.deadline, stand_in, call.meta)

    def may_repeat(self, call: Call) -> Steps[bool]:
        """Whether a call that may have run can be sent again.

        A server's word that a tool is harmless to repeat counts only in a fresh listing.
        """
        if call.tool is None or call.options.retry.idempotent:
            return True
        try:
            if call.session is None:  # it has yet to pass the middleware
                request = listing_request(call, call.deadline)
                request.inbox = call.inbox
                listing = yield from self.listing(TOOLS, request, Reuse.FRESH)
            else:
                listing = yield from self._list_tools_for(call, Reuse.FRESH)
        except MCPError as error:
            if error.transient or isinstance(error, (Timeout, ClientClosed)):
                raise
            return False
        return call.tool in listing.by_name and listing.by_name[call.tool].idempotent

    def answer(self, questions: Json, call: Call) -> Steps[Json]:
        """The answers of the user's handlers to the questions that a server asks about `call`."""
        return handlers.answer_all(self.options, self.scheduler, questions, call)

    def last_tools(self) -> Mapping[str, Tool] | None:
        """The client's own last listing of tools, by name, however old it is."""
        listing = self.sessions.own.catalog.last_tools()
        return listing.by_name if listing else None

    def forget_listings(self) -> None:
        for session in self.sessions.all():
            session.catalog.clear()

    def mark_listings_outdated(self) -> None:
        for session in self.sessions.all():
            session.catalog.mark_outdated()

    # The links, outermost first. A feature that most calls do not use has a file of its own, and
    # its link here only decides whether to enter it.

    def _run_middleware(self, send: Send, call: Call) -> Steps[Json]:
        with lazy_import("mcpkit.client.middleware"):
            from mcpkit.client.middleware import run_middleware
        through = functools.partial(run_middleware, self.options.middleware, self.scheduler, send)
        key = call.options.key
        return key.around_middleware(through, call) if key else through(call)

    def _choose_session(self, send: Callable[[Call], Steps[T]], call: Call) -> Steps[T]:
        if call.headers or call.options.identity is not self._identity:
            return self.sessions.send(send, call)
        call.session = self.sessions.own
        return send(call)

    def _use_key(self, send: Send, call: Call) -> Steps[Json]:
        key = call.options.key
        return key.send(self, send, call) if key else send(call)

    def _use_listings(self, send: Send, call: Call) -> Steps[Json]:
        reuse = call.options.reuse
        if reuse is None or call.method not in KINDS:
            return send(call)
        return self._listing_as_result(KINDS[call.method], reuse, call)

    def _record(self, send: Send, call: Call) -> Steps[Json]:
        recorder = recording.recorder
        return recorder.send(self, send, call) if recorder else send(call)

    def _trace(self, send: Send, call: Call) -> Steps[Json]:
        if OPENTELEMETRY not in sys.modules:
            return send(call)
        with lazy_import("mcpkit.client.tracing"):
            from mcpkit.client.tracing import trace, untraced
        if not self.is_traced:
            return untraced(send, call)
        self._reports = self._reports or self._new_reports()
        return trace(self.route, self._reports, send, call)

    def _check_result(self, send: Send, call: Call) -> Steps[Json]:
        result = yield from send(call)
        kind = result.get("resultType", "complete")
        if (call.options.as_task or kind == "task") and is_about_task(call, result):
            return result
        if kind != "complete":
            raise _violation(call, f"the unknown resultType {excerpt(repr(kind))}")
        _check_output(call, result)
        return result

    def _use_task(self, send: Send, call: Call) -> Steps[Json]:
        try:
            return (yield from send(call))
        except (RemoteError, TaskRequired) as error:
            refusal = error
        return (yield from self._tasks().run_if_demanded(refusal, send, call))

    def _supply_input(self, send: Send, call: Call) -> Steps[Json]:
        result = yield from send(call)
        if result.get("resultType") != "input_required":
            return result
        return (yield from handlers.supply_input(self.options, self.scheduler, send, call, result))

    def _retry(self, send: Callable[[Call], Steps[Any]], call: Call) -> Steps[Any]:
        """Send the call again after a failure, as far as promise 5 and its policy allow."""
        try:
            return (yield from send(call))
        except (_Challenge, MCPError) as error:
            failure = error
        return (yield from self._send_again(send, call, failure))

    def _send_again(
        self, send: Callable[[Call], Steps[Any]], call: Call, failure: _Challenge | MCPError
    ) -> Steps[Any]:
        session: Session = call.session
        attempts = Attempts(call.options.retry, call.deadline)
        challenges_met: set[object] = set()
        unanswered: MCPError | None = None  # the last error after which the call may have run
        while True:
            if isinstance(failure, _Challenge):
                # Each kind is met once, at once, and whatever the policy.
                error, kind = failure.error, getattr(failure.error, "code", None)
                delay = None if kind in challenges_met else 0.0
                challenges_met.add(kind)
            else:
                error = failure
                is_marked = session.catalog.is_repeatable(call.tool)
                harmless = is_marked or call.method in HARMLESS_METHODS
                delay = attempts.delay_after(error, harmless=harmless)
            if error.outcome_unknown:
                unanswered = error
            if delay is None:
                error.outcome_unknown = unanswered is not None
                raise error
            call.retried.append(error)
            if delay:
                yield from self.scheduler.sleep(Deadline(delay))
            try:
                if unanswered is None or (yield from self.may_repeat(call)):
                    return (yield from send(call))
            except (_Challenge, MCPError) as next_failure:
                failure = next_failure
            else:
                raise unanswered

    def _check_call(self, send: Send, call: Call) -> Steps[Json]:
        """Refuse a tool call that does not fit the listing, and add the headers that it names."""
        if call.method != "tools/call":
            return send(call)
        # Usually the listing is current and the call fits it, so there is nothing to wait for.
        # This is `current_tools()` written out, since every call passes here.
        session: Session = call.session
        era, fetch = session.connector.era, session.catalog.last.get(TOOLS)
        if era and fetch and not era.connection.ended:
            is_current = fetch.version == (era.connection, era.connection.changes["tools"])
            if is_current and not _refusal(call, fetch.listing):
                return send(_as_listed(call, fetch.listing, era) if era.needs_listing else call)
        return self._list_and_check(send, call)

    def _list_and_check(self, send: Send, call: Call) -> Steps[Json]:
        began = time.monotonic()
        session: Session = call.session
        catalog = session.catalog
        era = session.connector.live() or (yield from session.connector.connect(call.deadline))
        if call.options.validate or era.needs_listing:
            listing = catalog.current_tools()
            if listing is None:
                listing = yield from catalog.tools_if_quick(call, self._below_listings, era)
            if _refusal(call, listing):
                # The server may have changed without saying so. Only a new listing may refuse.
                listing = yield from catalog.tools_if_quick(call, self._below_listings, era, began)
                if refusal := _refusal(call, listing):
                    raise refusal
        # An outdated listing cannot refuse a call, but is still the best word on how to send it.
        if last := catalog.last_tools():
            call = _as_listed(call, last, era)
        return (yield from send(call))

    def _exchange(self, call: Call) -> Steps[Json]:
        """The end of the chain: one request on the live connection, and its reply."""
        session: Session = call.session
        era = session.connector.era
        if era is None or era.connection.ended:
            era = yield from session.connector.connect(call.deadline)
        connection, options = era.connection, call.options
        request_id = next(connection.ids)
        if options.on_send:
            options.on_send(era.version, request_id)
        if call.headers and not connection.transport.is_http:
            _refuse_credentials(call)
        try:
            if options.on_progress:
                sink = connection.progress_sink(options.on_progress, call.inbox)
                connection.progress_sinks[request_id] = sink
                meta = {**as_object(call.params.get("_meta")), "progressToken": request_id}
                call = dataclasses.replace(call, params={**call.params, "_meta": meta})
            result = yield from era.request(call, request_id)
        except MCPError as error:
            if not error.outcome_unknown and _mend(error, era, call):
                raise _Challenge(error) from None
            raise
        finally:
            connection.progress_sinks.pop(request_id, None)
        if not isinstance(result, dict):
            raise _violation(call, "a result that is not an object")
        return result

    def _new_reports(self) -> Reports:
        with lazy_import("mcpkit.client.reports"):
            from mcpkit.client.reports import Reports
        return Reports(self.scheduler)

    def _tasks(self) -> TaskLink:
        """Made on first need. If two threads each make one, both work and both are closed."""
        if self._task_link is None:
            with lazy_import("mcpkit.client.task_link"):
                from mcpkit.client.task_link import TaskLink
            link = TaskLink(self.answer, self._list_tools_for)
            self.sessions.before_close.append(link.owned.release_all)
            self._task_link = link
        return self._task_link

    # Listings, for a call that has its session.

    def _get_listing(self, kind: Kind, reuse: Reuse, call: Call) -> Steps[Listing]:
        session: Session = call.session
        return session.catalog.get(kind, call, self._below_listings, reuse)

    def _listing_as_result(self, kind: Kind, reuse: Reuse, call: Call) -> Steps[Json]:
        """All pages as one. It is a copy, since middleware may edit it."""
        listing = yield from self._get_listing(kind, reuse, call)
        [fields] = detached([listing.other_fields])
        return {**fields, kind.field: detached(listing.items)}

    def _list_tools_for(self, call: Call, reuse: Reuse) -> Steps[Listing]:
        return self._get_listing(TOOLS, reuse, listing_request(call, call.deadline))


def _linked(*links: Link, end: Send) -> Send:
    send = end
    for link in reversed(links):
        send = functools.partial(link, send)
    return send


def _mend(error: MCPError, era: Era, call: Call) -> bool:
    """Remove the cause of a refusal, if we can, so that the request can be sent again."""
    # Older servers may use this code for an error of their own, after running a tool.
    is_version = isinstance(error, RemoteError) and error.code == UNSUPPORTED_VERSION
    if is_version and "supported" in as_object(getattr(error, "data", None)):
        call.session.connector.known_version = None
    elif not isinstance(error, SessionExpired):
        return era.mend(error, call)
    era.connection.retire(error)
    return True


def _check_output(call: Call, result: Json) -> None:
    session: Session = call.session
    fetch = session.catalog.last.get(TOOLS)
    if fetch is None or not call.options.validate:
        return
    tool = fetch.listing.tools.get(call.params.get("name", ""))
    if tool is None or tool.output is None or result.get("isError"):
        return
    problem: str | None = "there is no structured content"
    if "structuredContent" in result:
        problem = tool.output.problem(result["structuredContent"])
    if problem:
        message = f"The result of {_label(call)} does not fit its schema: {problem}"
        if call.options.validate == "strict":
            raise InvalidResult(message, result=ToolResult(result), server=call.server)
        warnings.warn(message, MCPWarning, stacklevel=1)


def _refusal(call: Call, listing: Listing | None) -> MCPError | None:
    if listing is None or not call.options.validate:
        return None
    name = call.params.get("name", "")
    tool = listing.tools.get(name)
    if tool is None:
        message = f'"{call.server}" has no tool "{excerpt(name)}".{suggestion(name, listing.tools)}'
        return UnknownTool(message, server=call.server)
    problem = tool.input.problem(call.params.get("arguments", {}), call.deadline.remaining() / 2)
    if problem is None:
        return None
    return InvalidArguments(f"Wrong arguments for {_label(call)}: {problem}", server=call.server)


def _as_listed(call: Call, listing: Listing, era: Era) -> Call:
    """`call` with what the listing asks for: the headers that mirror its arguments, or a task."""
    tool = listing.tools.get(call.params.get("name", ""))
    if (
        tool
        and era.lists_task_support
        and (call.options.as_task or tool.task_support == "required")
    ):
        return with_task_field(call, tool.task_support)
    if not (tool and era.mirrors_arguments and tool.mirrored):
        return call
    mirrored = argument_headers(tool.mirrored, call.params.get("arguments"))
    return dataclasses.replace(call, headers=call.headers | mirrored)


def _refuse_credentials(call: Call) -> None:
    if name := next(filter(call.options.identity.may_be_credential, call.headers), None):
        message = f'"{call.server}" is not reached by a URL, so {name} cannot be sent.'
        raise ConfigError(message, server=call.server)


def tool_error(call: Call, result: ToolResult) -> ToolError:
    message = f"{_label(call)} failed: {printable(result.text[:2000])}"
    return note_outcome(ToolError(message, result=result, server=call.server), result.get("_meta"))


def _violation(call: Call, what: str) -> ProtocolError:
    message = f'"{call.server}" answered {excerpt(call.method)} with {what}.'
    return ProtocolError(message, server=call.server, outcome_unknown=True)


def _label(call: Call) -> str:
    return f'"{excerpt(str(call.tool))}" on "{call.server}"'
