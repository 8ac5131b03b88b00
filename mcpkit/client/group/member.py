"""One client as its group sees it: its allowed tools, under the group's names."""

from __future__ import annotations

import concurrent.futures
import functools
import queue
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from mcpkit.client.call import Call, Reuse
from mcpkit.client.client import Client, view_for
from mcpkit.client.group.naming import ToolNames, has_digest
from mcpkit.client.group.rules import Rule
from mcpkit.client.keywords import Arguments
from mcpkit.client.listing import TOOLS, Kind, Listing
from mcpkit.client.session import Session
from mcpkit.client.state import Internals, internals_of
from mcpkit.client.task_handle import Task
from mcpkit.concurrency.futures import Future, Inbox, Steps, failed, first_of, run
from mcpkit.deadline import DEFAULT, Deadline, Seconds
from mcpkit.errors import METHOD_NOT_FOUND, RemoteError, UnknownTool
from mcpkit.protocol.codec import to_json_object
from mcpkit.text import excerpt, suggestion
from mcpkit.types import Json, Tool, ToolResult

T = TypeVar("T")
Tools = Mapping[str, Tool]  # by the group's names


class _Exported(NamedTuple):
    """The allowed tools of one listing."""

    listing: Listing | None
    tools: Tools  # renamed
    originals: Tools  # as the server lists them


_NO_TOOLS = _Exported(None, {}, {})


class Member:
    """Translates names between a group and one client.

    It needs no lock: its one cached value is replaced whole, and can be computed again.
    """

    def __init__(self, id: str, client: Client, names: ToolNames, rules: tuple[Rule, ...]) -> None:
        self.id = id
        self.client = client
        self.prefix = names.prefixes[id]
        self._names = names
        self._rules = rules
        self._last = _NO_TOOLS

    @property
    def _internals(self) -> Internals:
        """Looked up only when needed, so that a mock can stand for a client that is only called."""
        return internals_of(self.client)

    @property
    def session(self) -> Session:
        return self._internals.session

    @property
    def has_middleware(self) -> bool:
        """It may send a listing for another user, or edit it. So each one must pass through it."""
        return bool(self._internals.chain.options.middleware)

    def allows(self, tool: str) -> bool:
        exported = self._names.export(self.id, tool)
        return all(rule.passes(self.id, tool, exported) for rule in self._rules)

    def for_call(self, options: Mapping[str, Any]) -> Member:
        """The member for a call with these options, whose credentials may show it other tools."""
        if not options.get("headers"):
            return self
        view = view_for(self.client, options)
        return self if view is self.client else Member(self.id, view, self._names, self._rules)

    def call(self, name: str, arguments: Arguments, options: Mapping[str, Any]) -> ToolResult:
        return self._block_on(self.client.call, name, arguments, options)

    def start_task(self, name: str, arguments: Arguments, options: Mapping[str, Any]) -> Task:
        return self._block_on(self.client.start_task, name, arguments, options)

    def submit(
        self, name: str, arguments: Arguments, options: Mapping[str, Any]
    ) -> concurrent.futures.Future[ToolResult]:
        try:
            tool = self._original_name(name)
        except UnknownTool as error:
            return failed(error)
        scheduler = self._internals.chain.scheduler
        if tool is not None:
            future = self.client.submit(tool, arguments, **options)
            return scheduler.start(self._outcome(future, name))
        listing = self._listing_call(options.get("timeout", DEFAULT), None)
        copy = to_json_object(arguments, "arguments", self.client.name)

        def steps() -> Steps[ToolResult]:
            tool = (yield from self._find(name, listing)).name
            timed = _with_time_left(options, listing.deadline)
            # On a worker, since a subclass's `submit` is the user's code.
            submit = functools.partial(self.client.submit, tool, copy, **timed)
            job = scheduler.handlers.submit(submit, owner=listing.identity)
            try:
                future = yield job, Deadline(None)
            except GeneratorExit:
                job.watch(lambda _: job.exception() or job.result().cancel())
                raise
            return (yield from self._outcome(future, name))

        return scheduler.start(steps())

    def find(self, name: str, timeout: Seconds) -> Tool:
        """The server's tool for the group's `name`. If it is not known, list the tools again."""
        return run(self._find(name, self._listing_call(timeout, queue.SimpleQueue())))

    def current_tools(self) -> Tools | None:
        """The tools last listed, unless the server has announced a change or gone away since."""
        listing = self.session.catalog.current_tools()
        return self._export(listing).tools if listing else None

    def shared_tools(self) -> Tools | None:
        """Like `current_tools`, but None if middleware could give each user other tools."""
        return None if self.has_middleware else self.current_tools()

    def start_listing(self, reuse: Reuse, timeout: Seconds) -> Future[Tools]:
        def steps(call: Call) -> Steps[Tools]:
            return (yield from self._list(reuse, call)).tools

        return self._internals.chain.scheduler.start(steps(self._listing_call(timeout, None)))

    def start_listing_others(
        self, kind: Kind, reuse: Reuse, timeout: Seconds
    ) -> Future[list[Json]]:
        """Its prompts, resources or templates, as the server names them. They are not copied."""
        chain = self._internals.chain

        def steps(call: Call) -> Steps[list[Json]]:
            try:
                return (yield from chain.listing(kind, call, reuse)).items
            except RemoteError as error:
                if error.code != METHOD_NOT_FOUND:
                    raise
                return []

        return chain.scheduler.start(steps(self._internals.new_request(kind.method, timeout, None)))

    def name_for(self, item: Json) -> str:
        """The group's name for a prompt or a resource. It need not be one that a model accepts."""
        own = str(item.get("name", ""))
        name = self.prefix + own
        if self._names.owner(name) == self.id and not has_digest(name):
            return name
        return self._names.export(self.id, own)

    def start_connecting(self, timeout: Seconds) -> Future[object]:
        chain = self._internals.chain
        return chain.scheduler.start(chain.connect(self._listing_call(timeout, None)))

    def _block_on(
        self, method: Callable[..., T], name: str, arguments: Arguments, options: Mapping[str, Any]
    ) -> T:
        """Look up the server's name and call `method` with it, under one time-out."""
        tool = self._original_name(name)
        if tool is None:
            listing = self._listing_call(options.get("timeout", DEFAULT), queue.SimpleQueue())
            tool = run(self._find(name, listing)).name
            options = _with_time_left(options, listing.deadline)
        try:
            return method(tool, arguments, **options)
        except UnknownTool as error:
            raise self._in_group_names(error, name) from None

    def _find(self, name: str, listing: Call) -> Steps[Tool]:
        exported = _NO_TOOLS
        if self.session.catalog.current_tools():
            exported = yield from self._list(Reuse.CURRENT, listing)
        if name not in exported.tools:
            exported = yield from self._list(Reuse.NONE, listing)
        if name not in exported.tools:
            raise self._missing(name, exported.tools)
        return exported.originals[name]

    def _listing_call(self, timeout: Seconds, inbox: Inbox | None) -> Call:
        return self._internals.new_request(TOOLS.method, timeout, inbox)

    def _outcome(
        self, future: concurrent.futures.Future[ToolResult], name: str
    ) -> Steps[ToolResult]:
        try:
            yield first_of(future), Deadline(None)  # it times out by itself
            return future.result()
        except UnknownTool as error:
            raise self._in_group_names(error, name) from None
        finally:
            future.cancel()

    def _list(self, reuse: Reuse, call: Call) -> Steps[_Exported]:
        try:
            listing = yield from self._internals.chain.listing(TOOLS, call, reuse)
        except RemoteError as error:
            if error.code != METHOD_NOT_FOUND:
                raise
            return _NO_TOOLS  # a server may offer only resources or prompts
        return self._export(listing)

    def _export(self, listing: Listing | None) -> _Exported:
        if listing is None:
            return _NO_TOOLS
        last = self._last  # read once: with middleware, another user's listing may replace it
        if listing is not last.listing:
            originals = {
                self._names.export(self.id, name): tool
                for name, tool in listing.by_name.items()
                if self.allows(name)
            }
            tools = {name: Tool(tool, name=name) for name, tool in originals.items()}
            self._last = last = _Exported(listing, tools, originals)
        return last

    def _original_name(self, name: str) -> str | None:
        """What the server calls this tool, if that can be told without asking it."""
        if known := self._last.originals.get(name):
            return known.name
        if has_digest(name):
            return None
        tool = name.removeprefix(self.prefix)
        if not self.allows(tool):
            raise self._unknown(f'may not be asked for "{excerpt(tool)}": the group rules it out.')
        return tool

    def _in_group_names(self, error: UnknownTool, name: str) -> UnknownTool:
        """The client's error suggests the server's names. Suggest the group's instead."""
        listing = self.session.catalog.last_tools()
        if listing is None or name in (tools := self._export(listing).tools):
            return error  # a callback raised it, about some other tool
        return self._missing(name, tools)

    def _missing(self, name: str, tools: Tools) -> UnknownTool:
        return self._unknown(f'has no tool "{excerpt(name)}".{suggestion(name, tools)}')

    def _unknown(self, problem: str) -> UnknownTool:
        return UnknownTool(f'"{self.client.name}" {problem}', server=self.client.name)


def _with_time_left(options: Mapping[str, Any], deadline: Deadline) -> Mapping[str, Any]:
    return options if deadline.seconds is None else {**options, "timeout": deadline.remaining()}
