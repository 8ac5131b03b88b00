"""Many servers behind one set of tool names."""

from __future__ import annotations

import concurrent.futures
import os
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from mcpkit.client.batch.destination import Destination
from mcpkit.client.caller import Arguments, Caller
from mcpkit.client.client import Client
from mcpkit.client.group.member import Member, Offer
from mcpkit.client.group.naming import BARE, Names
from mcpkit.client.group.rules import Patterns, Rule, make_rules
from mcpkit.client.keywords import CallKeywords, StartTaskKeywords, SubmitKeywords
from mcpkit.client.task_handle import Task
from mcpkit.client.toolbox import Toolbox
from mcpkit.concurrency.futures import Future, failed, start_thread
from mcpkit.deadline import DEFAULT, Seconds
from mcpkit.errors import (
    ClientClosed,
    ConfigError,
    InvalidArguments,
    MCPError,
    MCPWarning,
    Timeout,
    UnknownTool,
)
from mcpkit.lifecycle import Closing, unpickle_once
from mcpkit.retry import Retry
from mcpkit.stubs.hints import identifier
from mcpkit.text import excerpt, suggestion
from mcpkit.transports.keywords import Unpack
from mcpkit.types import Json, Tool, ToolList, ToolResult, detached

T = TypeVar("T")

# A broken server must not slow every listing down. It is left alone for a while, and then waited
# for only briefly; it goes on connecting meanwhile.
_REST = 5.0
_SECOND_CHANCE = 1.0


class _Failure(NamedTuple):
    error: MCPError
    when: float


class _NoSuchServer(ConfigError, KeyError):
    """Also a KeyError, as from any mapping."""


class ClientGroup(Caller, Closing):
    """Any number of clients, whose tools are called as ``<id>_<tool>``.

    Each connects on first use, and a call waits for no server but its own. ``group[id]`` is a
    client, and iterating gives the ids. Closing the group closes its clients.

    Args:
        clients: Clients, each under its own `id`; or a mapping from ids to clients.
        allow: Offer only these tools: a list of the group's names, or a mapping from ids to
            lists of those servers' own names. ``*`` and ``?`` are wildcards.
        deny: Never offer these, in the same forms. Denial wins.

    Raises:
        ConfigError: Two clients have the same id, or a list is wrong.
    """

    name = "group"
    _parent: ClientGroup | None = None  # of a view

    def __init__(
        self,
        clients: Iterable[Client] | Mapping[str, Client] = (),
        *,
        allow: Patterns = None,
        deny: Patterns = None,
    ) -> None:
        by_id = _by_id(clients)
        self._assemble(by_id, make_rules(by_id, allow, deny), ())

    # Tools.

    def call(
        self, name: str | Tool, arguments: Arguments = None, **options: Unpack[CallKeywords]
    ) -> ToolResult:
        """Call the tool that the group lists as `name`, and wait for its result.

        The arguments and options are those of `Client.call`.

        Raises:
            UnknownTool: The group offers no such tool.
            MCPError: Any other failure, as for `Client.call`.
        """
        name = _own_name(name)
        return self._owner(name).for_call(options).call(name, arguments, {**options})

    def submit(
        self, name: str | Tool, arguments: Arguments = None, **options: Unpack[SubmitKeywords]
    ) -> concurrent.futures.Future[ToolResult]:
        """Like `call`, but return at once. The options are those of `Client.submit`.

        Raises:
            MCPError: As for `Client.submit`.
        """
        name = _own_name(name)
        try:
            owner = self._owner(name)
        except UnknownTool as error:
            return failed(error)
        return owner.for_call(options).submit(name, arguments, {**options})

    def start_task(
        self, name: str | Tool, arguments: Arguments = None, **options: Unpack[StartTaskKeywords]
    ) -> Task:
        """Call a tool as a task. The options are those of `Client.start_task`.

        Raises:
            MCPError: As for `call`.
        """
        name = _own_name(name)
        owner = self._owner(name).for_call(options)
        tool = owner.find(name, options.get("timeout", DEFAULT))
        return owner.client.start_task(tool.name, arguments, **options)

    def list_tools(self, *, refresh: bool = False, timeout: Seconds = DEFAULT) -> ToolList:
        """The tools of all servers, asked side by side, under the group's names.

        A server that fails is left out, with a warning and an entry in `errors`. Listings skip it
        for five seconds, and then wait only a second for it. With `refresh` or `timeout` they
        always try it, and wait in full.

        Raises:
            ClientClosed: The group is closed.
        """
        self._refuse_if_closed()
        insist = refresh or timeout is not DEFAULT
        listings = self._start_listings(self._members.values(), refresh, timeout, insist)
        offers = self._gather(listings, insist).values()
        return ToolList(map(Tool, detached([tool for offer in offers for tool in offer.values()])))

    def resolve(self, name: str | Tool, *, timeout: Seconds = DEFAULT) -> tuple[Client, Tool]:
        """The client behind one of the group's names, and the tool as its server lists it.

        Raises:
            UnknownTool: The group offers no tool of that `name`.
            MCPError: Its server could not be asked within `timeout`.
        """
        name = _own_name(name)
        owner = self._owner(name)
        [tool] = detached([owner.find(name, timeout)])
        return owner.client, Tool(tool)

    def with_options(
        self,
        *,
        headers: Mapping[str, Mapping[str, str]] | None = None,
        auth: Any = None,
        meta: Arguments = None,
        timeout: Seconds = DEFAULT,
        retry: Retry | None = None,
    ) -> ClientGroup:
        """A group of views of the same clients, as from `Client.with_options`.

        Args:
            headers: By server id, so that one server's token never goes to another.
            auth: Likewise; or ``OAuth.for_user(...)`` for all, since it logs in to each apart.

        Raises:
            ConfigError: As `Client.with_options` does, or for a key that is no server's id.
        """
        is_for_user = hasattr(auth, "user") and hasattr(auth, "_bind")
        auths = dict.fromkeys(self, auth) if is_for_user else self._per_server("auth", auth)
        headers = self._per_server("headers", headers)
        common: Json = {"meta": meta, "timeout": timeout, "retry": retry}
        views = {
            id: client.with_options(headers=headers.get(id), auth=auths.get(id), **common)
            for id, client in self._clients().items()
        }
        return _rebuild_view(self, views)

    # The servers.

    def connect(self, *, timeout: Seconds = DEFAULT) -> ClientGroup:
        """Connect all now, side by side. One that fails gives a warning and is in `errors`.

        Raises:
            ClientClosed: The group is closed.
        """
        self._refuse_if_closed()
        starts = {id: member.start_connecting(timeout) for id, member in self._members.items()}
        self._gather(starts, insist=True)
        return self

    @property
    def errors(self) -> dict[str, MCPError]:
        """By id, why a server was left out of the last `connect` or listing."""
        failures = self._failures.copy()
        return {id: failures[id].error for id in self._members if id in failures}

    @property
    def closed(self) -> bool:
        """Whether `close()` has been called."""
        return self._parent.closed if self._parent is not None else self._closed

    def close(self) -> None:
        """Close every client, side by side. Closing a view closes nothing."""
        if self._parent is not None:
            return
        self._closed = True
        threads = []
        for id, client in self._clients().items():
            try:
                threads.append(start_thread(f"closing {id}", client.close))
            except RuntimeError:  # Python 3.12 starts no thread from `atexit`
                client.close()
        for thread in threads:
            thread.join()

    def __getitem__(self, id: str) -> Client:
        if id not in self._members:
            known = ", ".join(map(excerpt, self)) or "none"
            raise _NoSuchServer(f'There is no server "{id}". The servers are: {known}.')
        return self._members[id].client

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __repr__(self) -> str:
        return f"<ClientGroup {list(self)}{', closed' if self.closed else ''}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._parent is not None:
            return _rebuild_view, (self._parent, self._clients())
        recipe = (self._clients(), self._rules, self._names.reserved, self.closed)
        return (
            (_rebuild, recipe)
            if self.closed
            else (unpickle_once, (self._pickle_key, _rebuild, *recipe))
        )

    # For the rest of mcpkit.

    def _joined(self, local: Client) -> ClientGroup:
        """A group of the same clients and `local`, whose tools keep their names and pass no rules.

        It lists `local` at once, so that none of those names is taken for another's.
        """
        clients = {BARE: local, **self._clients()}
        return _rebuild(clients, self._rules, local._known_tools(), self.closed)

    def _narrowed(self, allow: Patterns, deny: Patterns) -> ClientGroup:
        """A group of the same clients, under these lists as well."""
        rules = self._rules + make_rules(self._members, allow, deny)
        return _rebuild(self._clients(), rules, self._names.reserved, self.closed)

    def _permits(self, id: str, tool: str) -> bool:
        """Whether the allow and deny lists let a server's tool of that name be called."""
        return self._members[id].permits(tool)

    def _destination(self, name: str, options: dict[str, Any]) -> Destination:
        owner = self._owner(name).for_call(options)
        return owner.client._destination(owner.find(name, DEFAULT).name, options)

    def _known_tools(self, *, refresh: bool = False) -> Mapping[str, Tool]:
        self._refuse_if_closed()
        return self._tools_of(self._members.values(), refresh)

    def _tools_like(self, name: str, *, refresh: bool = False) -> Mapping[str, Tool]:
        spelled = identifier(name)
        likely = [
            member
            for member in self._members.values()
            if member.id == BARE or spelled.startswith(identifier(member.prefix))
        ]
        if len(likely) != 1:
            return self._tools_of(likely, refresh)
        [member] = likely
        try:
            offer = None if refresh else member.current()
            return offer or member.start_listing(refresh, DEFAULT).result()
        except MCPError:
            # Leave it to the call, which needs the prefix as it is really spelled.
            guess = member.prefix + name[len(identifier(member.prefix)) :]
            return {name: Tool(name=name if name.startswith(member.prefix) else guess)}

    # Helpers.

    def _assemble(
        self, clients: Mapping[str, Client], rules: tuple[Rule, ...], reserved: Iterable[str]
    ) -> None:
        self._names = names = Names(clients, reserved)
        self._rules = rules
        self._members = {
            id: Member(id, client, names, () if id == BARE else rules)
            for id, client in clients.items()
        }
        self._failures: dict[str, _Failure] = {}
        self._closed = False
        self._pickle_key = os.urandom(16)
        self.tools = Toolbox(self)

    def _clients(self) -> dict[str, Client]:
        return {id: member.client for id, member in self._members.items()}

    def _per_server(self, option: str, given: Any) -> Mapping[str, Any]:
        if given is None or (isinstance(given, Mapping) and given.keys() <= self._members.keys()):
            return given or {}
        raise ConfigError(
            f"On a group, {option}= maps server ids to values, so that one server's credentials "
            f"never go to another. The ids are: {', '.join(map(excerpt, self))}."
        )

    def _owner(self, name: str) -> Member:
        if not isinstance(name, str):
            raise InvalidArguments(f"A tool's name is a string, not {name!r}.")
        if (id := self._names.owner(name)) is not None:
            return self._members[id]
        listed = [
            known for one in self._members.values() for known in one.current_for_anyone() or ()
        ]
        prefixes = ", ".join(self._names.prefixes.values()) or "(it has no servers)"
        hint = suggestion(name, listed) or f" Its names begin with one of: {prefixes}"
        raise UnknownTool(f'The group has no tool "{excerpt(name)}".{hint}')

    def _tools_of(self, members: Iterable[Member], refresh: bool) -> dict[str, Tool]:
        known = {member.id: None if refresh else member.current_for_anyone() for member in members}
        unknown = [self._members[id] for id, offer in known.items() if offer is None]
        known |= self._gather(self._start_listings(unknown, refresh, DEFAULT, False), False)
        return {name: tool for offer in known.values() for name, tool in (offer or {}).items()}

    def _start_listings(
        self, members: Iterable[Member], refresh: bool, timeout: Seconds, insist: bool
    ) -> dict[str, Future[Offer]]:
        """To `insist` is to treat a server that failed last time like any other."""
        listings = {}
        for member in members:
            failure = None if insist else self._failures.get(member.id)
            if failure is None:
                listings[member.id] = member.start_listing(refresh, timeout)
            elif time.monotonic() - failure.when > _REST or member.current() is not None:
                listings[member.id] = member.start_listing(refresh, _SECOND_CHANCE)
        return listings

    def _gather(self, futures: Mapping[str, Future[T]], insist: bool) -> dict[str, T]:
        """The results of those that succeed. Each ends by its own deadline."""
        results = {}
        try:
            for id, future in futures.items():
                try:
                    results[id] = future.result()
                    self._failures.pop(id, None)
                except MCPError as error:
                    earlier = self._failures.get(id)
                    # The end of a second chance says less than the failure before it.
                    is_brief = earlier and not insist and isinstance(error, Timeout)
                    cause = earlier.error if earlier and is_brief else error
                    self._failures[id] = _Failure(cause, time.monotonic())
                    if not earlier:
                        warnings.warn(f'Going on without "{id}": {error}', MCPWarning, stacklevel=3)
        finally:
            for future in futures.values():
                future.cancel()
        return results

    def _refuse_if_closed(self) -> None:
        if self.closed:
            raise ClientClosed("The group is closed.")


def _own_name(name: str | Tool) -> str:
    return name.name if isinstance(name, Tool) else name


def _by_id(clients: Iterable[Client] | Mapping[str, Client]) -> dict[str, Client]:
    if isinstance(clients, Mapping):
        pairs = list(clients.items())
    else:
        listed = clients if isinstance(clients, Iterable) else [clients]
        pairs = [(getattr(client, "id", None), client) for client in listed]
    by_id: dict[str, Client] = {}
    for id, client in pairs:
        if not isinstance(client, Client):
            kind = type(client).__name__
            raise ConfigError(f"A group is made of clients, not of a {kind}. Use mcpkit.Client().")
        if not isinstance(id, str) or id == BARE:
            raise ConfigError(f"A server's id is a string that is not empty; not {id!r}.")
        if by_id.setdefault(id, client) is not client:
            raise ConfigError(f'Two clients have the id "{id}". Give each its own with id=.')
    return by_id


def _rebuild(
    clients: Mapping[str, Client], rules: tuple[Rule, ...], reserved: Iterable[str], closed: bool
) -> ClientGroup:
    group = ClientGroup.__new__(ClientGroup)
    group._assemble(clients, rules, reserved)
    group._closed = closed
    return group


def _rebuild_view(parent: ClientGroup, views: Mapping[str, Client]) -> ClientGroup:
    group = _rebuild(views, parent._rules, parent._names.reserved, closed=False)
    group._parent = parent
    return group
