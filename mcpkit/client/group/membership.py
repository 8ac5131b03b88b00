"""The members of a group: which of them has a tool, and listing all of them side by side."""

from __future__ import annotations

import inspect
import time
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar

from mcpkit.client.call import Reuse
from mcpkit.client.client import Client
from mcpkit.client.group.member import Member, Tools
from mcpkit.client.group.naming import LOCAL, ToolNames, has_digest
from mcpkit.client.group.rules import Rule
from mcpkit.client.listing import PROMPTS, RESOURCES, Kind
from mcpkit.client.session import Session
from mcpkit.concurrency.futures import Future
from mcpkit.deadline import DEFAULT, Seconds
from mcpkit.errors import (
    ConfigError,
    ConnectionLost,
    InvalidArguments,
    MCPError,
    MCPWarning,
    Timeout,
    UnknownTool,
    copy_of,
)
from mcpkit.text import excerpt, identifier, suggestion
from mcpkit.types import Json, Tool

T = TypeVar("T")
#: Starts one listing of one member.
_Start = Callable[[Member, Reuse, Seconds], Future[T]]

# A broken server must not slow every listing down. Listings skip it for this many seconds.
_SKIP_SECONDS = 5.0
# After that they wait this long for it. It goes on connecting in the background.
_SHORT_TIMEOUT = 1.0


class _Failure(NamedTuple):
    error: MCPError
    when: float


class Membership:
    """A fixed set of clients, with the group's rules and a record of those that have failed.

    Args:
        clients: By id.
        reserved: The names of the tools of the member `LOCAL`.
    """

    def __init__(
        self, clients: Mapping[str, Client], rules: tuple[Rule, ...], reserved: Iterable[str] = ()
    ) -> None:
        self.clients = clients
        self.rules = rules
        self.names = ToolNames(clients, reserved)
        self.members = {
            id: Member(id, client, self.names, () if id == LOCAL else rules)
            for id, client in clients.items()
        }
        # A client has one session for each identity. So one user's failure is not held against
        # another, and the entry goes when the identity is dropped.
        self._failures: weakref.WeakKeyDictionary[Session, _Failure] = weakref.WeakKeyDictionary()

    def derive(
        self,
        clients: Mapping[str, Client],
        *,
        more_rules: tuple[Rule, ...] = (),
        reserved: Iterable[str] | None = None,
    ) -> Membership:
        """A membership of `clients` that has our rules, and shares our record of failures."""
        reserved = self.names.reserved if reserved is None else reserved
        derived = Membership(clients, self.rules + more_rules, reserved)
        derived._failures = self._failures
        return derived

    def owner(self, name: str) -> Member:
        """The member whose tool this would be. No server is asked."""
        if not isinstance(name, str):
            raise InvalidArguments(f"A tool's name is a string, not {name!r}.")
        if (id := self.names.owner(name)) is not None:
            return self.members[id]
        listed = [known for one in self.members.values() for known in one.shared_tools() or ()]
        prefixes = ", ".join(self.names.prefixes.values()) or "(it has no servers)"
        hint = suggestion(name, listed) or f" Its names begin with one of: {prefixes}"
        raise UnknownTool(f'The group has no tool "{excerpt(name)}".{hint}')

    def errors(self) -> dict[str, MCPError]:
        failures = {id: self._failures.get(one.session) for id, one in self.members.items()}
        return {id: failure.error for id, failure in failures.items() if failure}

    def forget_failure(self, id: str) -> None:
        self._failures.pop(self.members[id].session, None)

    def connect(self, timeout: Seconds) -> None:
        starts = {one: one.start_connecting(timeout) for one in self.members.values()}
        self._gather(starts, waits_in_full=True)

    def list_tools(self, reuse: Reuse, timeout: Seconds) -> list[Tool]:
        listed = self._list_all(Member.start_listing, reuse, timeout)
        return [tool for tools in listed.values() for tool in tools.values()]

    def list_others(self, kind: Kind, reuse: Reuse, timeout: Seconds) -> dict[Member, list[Json]]:
        """The prompts, resources or templates of each member, as its server names them."""

        def start(member: Member, reuse: Reuse, timeout: Seconds) -> Future[list[Json]]:
            return member.start_listing_others(kind, reuse, timeout)

        return self._list_all(start, reuse, timeout)

    def find_prompt(self, name: str, timeout: Seconds) -> tuple[Client, str]:
        """The client whose prompt the group lists as `name`, and that server's name for it."""
        id = self.names.owner(name) if isinstance(name, str) else None
        if id is not None:
            member = self.members[id]
            if not has_digest(name):
                return member.client, name.removeprefix(member.prefix)
            for item in member.start_listing_others(PROMPTS, Reuse.FRESH, timeout).result():
                if member.name_for(item) == name:
                    return member.client, item["name"]
        raise ConfigError(f'The group has no prompt "{excerpt(str(name))}". See list_prompts().')

    def find_resource(self, uri: str, name: str, timeout: Seconds) -> Client:
        """The client that lists `uri`. No other is told it, since a URI may be private."""
        if name and (id := self.names.owner(name)) is not None:
            member = self.members[id]
            items = member.start_listing_others(RESOURCES, Reuse.CURRENT, timeout).result()
            if any(item.get("uri") == uri and member.name_for(item) == name for item in items):
                return member.client
        owners = [
            member
            for member, items in self.list_others(RESOURCES, Reuse.FRESH, timeout).items()
            if any(item.get("uri") == uri for item in items)
        ]
        if len(owners) != 1:
            count = (
                "Several servers of the group list" if owners else "No server of the group lists"
            )
            raise ConfigError(f"{count} that URI. Choose one, with group[id].read_resource(uri).")
        return owners[0].client

    def known_tools(self, members: Iterable[Member], refresh: bool) -> Tools:
        """The tools of `members`. Unless `refresh`, only those with no current list are asked."""
        known = {one: None if refresh else one.shared_tools() for one in members}
        unknown = [one for one, tools in known.items() if tools is None]
        reuse = Reuse.NONE if refresh else Reuse.CURRENT
        known |= self._list_quickly(Member.start_listing, unknown, reuse)
        return {name: tool for tools in known.values() for name, tool in (tools or {}).items()}

    def tools_like(self, name: str, refresh: bool) -> Tools:
        """The tools of the members whose prefix `name` has, as it is spelled in Python."""
        spelled = identifier(name)
        likely = [
            member
            for member in self.members.values()
            if member.id == LOCAL or spelled.startswith(identifier(member.prefix))
        ]
        if len(likely) != 1:
            return self.known_tools(likely, refresh)
        [member] = likely
        try:
            if refresh:
                return member.start_listing(Reuse.NONE, DEFAULT).result()
            return member.current_tools() or member.start_listing(Reuse.CURRENT, DEFAULT).result()
        except MCPError:
            # Let the call report the failure. It needs the prefix in its original spelling.
            guess = member.prefix + name[len(identifier(member.prefix)) :]
            return {name: Tool(name=name if name.startswith(member.prefix) else guess)}

    def _list_all(self, start: _Start[T], reuse: Reuse, timeout: Seconds) -> dict[Member, T]:
        members = self.members.values()
        if reuse is Reuse.NONE or timeout is not DEFAULT:
            listings = {member: start(member, reuse, timeout) for member in members}
            return self._gather(listings, waits_in_full=True)
        return self._list_quickly(start, members, reuse)

    def _list_quickly(
        self, start: _Start[T], members: Iterable[Member], reuse: Reuse
    ) -> dict[Member, T]:
        """Members that failed last time are skipped, or get a short time-out."""
        listings = {}
        for member in members:
            failure = self._failures.get(member.session)
            if failure is None:
                listings[member] = start(member, reuse, DEFAULT)
            elif not _should_skip(member, failure):
                listings[member] = start(member, reuse, _SHORT_TIMEOUT)
        return self._gather(listings, waits_in_full=False)

    def _gather(
        self, futures: Mapping[Member, Future[T]], *, waits_in_full: bool
    ) -> dict[Member, T]:
        """The results of those that succeed. Each Future ends by its own deadline."""
        results = {}
        try:
            for member, future in futures.items():
                try:
                    results[member] = future.result()
                    self._failures.pop(member.session, None)
                except MCPError as error:
                    self._note_failure(member, error, waits_in_full)
        finally:
            for future in futures.values():
                future.cancel()
        return results

    def _note_failure(self, member: Member, error: MCPError, waited_in_full: bool) -> None:
        earlier = self._failures.get(member.session)
        if earlier and not waited_in_full and isinstance(error, Timeout):
            error = earlier.error  # which says more than the end of the short time-out
        # A copy has no traceback, whose frames would keep the session alive.
        self._failures[member.session] = _Failure(copy_of(error), time.monotonic())
        if not earlier:
            message = f'Going on without "{member.id}": {error}'
            warnings.warn(message, MCPWarning, stacklevel=_level_of_user())


def _level_of_user() -> int:
    """The `stacklevel` of the nearest caller outside mcpkit, for a warning of our caller's."""
    level, frame = 0, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("mcpkit."):
        level, frame = level + 1, frame.f_back
    return level


def _should_skip(member: Member, failure: _Failure) -> bool:
    if time.monotonic() - failure.when > _SKIP_SECONDS or member.current_tools() is not None:
        return False
    # If middleware sets the credentials, the server may have refused only another user.
    is_down = isinstance(failure.error, Timeout | ConnectionLost)
    return is_down or not member.has_middleware
