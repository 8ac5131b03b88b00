"""Many servers behind one set of tool names."""

from __future__ import annotations

import concurrent.futures
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from mcpkit.client.call import Reuse
from mcpkit.client.caller import Caller
from mcpkit.client.client import Client
from mcpkit.client.group.membership import Membership
from mcpkit.client.group.naming import LOCAL
from mcpkit.client.group.rules import Patterns, Rule, make_rules
from mcpkit.client.keywords import Arguments, CallKeywords, KeyedKeywords, StartTaskKeywords
from mcpkit.client.listing import PROMPTS, RESOURCES, TEMPLATES, Kind
from mcpkit.client.state import internals_of
from mcpkit.client.task_handle import Task
from mcpkit.client.toolbox import Toolbox
from mcpkit.concurrency.futures import failed, try_start_thread
from mcpkit.deadline import DEFAULT, Seconds
from mcpkit.errors import ClientClosed, ConfigError, MCPError, UnknownTool
from mcpkit.lifecycle import Closing, lazy_import, unpickle_once
from mcpkit.retry import Retry
from mcpkit.text import excerpt
from mcpkit.transports.keywords import Unpack
from mcpkit.types import (
    Content,
    Json,
    Prompt,
    PromptList,
    PromptResult,
    Resource,
    ResourceList,
    ResourceResult,
    ResourceTemplate,
    Tool,
    ToolList,
    ToolResult,
    detached,
    field_of,
)
from mcpkit.wire.identity import LoginAuth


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
    _parent: ClientGroup | None = None  # for a view, the group that it was made from

    def __init__(
        self,
        clients: Iterable[Client] | Mapping[str, Client] = (),
        *,
        allow: Patterns = None,
        deny: Patterns = None,
    ) -> None:
        by_id = _by_id(clients)
        self._set_up(Membership(by_id, make_rules(by_id, allow, deny)))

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
        name = _name_of(name)
        return self._current().owner(name).for_call(options).call(name, arguments, options)

    def submit(
        self, name: str | Tool, arguments: Arguments = None, **options: Unpack[KeyedKeywords]
    ) -> concurrent.futures.Future[ToolResult]:
        """Like `call`, but return at once. The options are those of `Client.submit`.

        Raises:
            MCPError: As for `Client.submit`.
        """
        name = _name_of(name)
        try:
            owner = self._current().owner(name)
        except UnknownTool as error:
            return failed(error)
        return owner.for_call(options).submit(name, arguments, options)

    def start_task(
        self, name: str | Tool, arguments: Arguments = None, **options: Unpack[StartTaskKeywords]
    ) -> Task:
        """Call a tool as a task. The options are those of `Client.start_task`.

        Raises:
            MCPError: As for `call`.
        """
        name = _name_of(name)
        return self._current().owner(name).for_call(options).start_task(name, arguments, options)

    def list_tools(self, *, refresh: bool = False, timeout: Seconds = DEFAULT) -> ToolList:
        """The tools of all servers, asked side by side, under the group's names.

        A server that fails is left out, with a warning and an entry in `errors`. Listings skip it
        for five seconds, and then wait only a second for it. With `refresh` or `timeout` they
        always try it, and wait in full.

        Raises:
            ClientClosed: The group is closed.
        """
        self._refuse_if_closed()
        reuse = Reuse.NONE if refresh else Reuse.FRESH
        return ToolList(map(Tool, detached(self._current().list_tools(reuse, timeout))))

    def resolve(self, name: str | Tool, *, timeout: Seconds = DEFAULT) -> tuple[Client, Tool]:
        """The client behind one of the group's names, and the tool as its server lists it.

        Raises:
            UnknownTool: The group offers no tool of that `name`.
            MCPError: Its server could not be asked within `timeout`.
        """
        name = _name_of(name)
        owner = self._current().owner(name)
        [tool] = detached([owner.find(name, timeout)])
        return owner.client, Tool(tool)

    # Resources and prompts. The lists `allow` and `deny` do not apply to them.

    def list_resources(
        self, *, refresh: bool = False, timeout: Seconds = DEFAULT
    ) -> ResourceList[Resource]:
        """The resources of all servers, named ``<id>_<name>``. The rest is as for `list_tools`.

        Raises:
            ClientClosed: The group is closed.
        """
        return ResourceList(map(Resource, self._items(RESOURCES, refresh, timeout)))

    def list_resource_templates(
        self, *, refresh: bool = False, timeout: Seconds = DEFAULT
    ) -> ResourceList[ResourceTemplate]:
        """The templates of all servers, named ``<id>_<name>``. The rest is as for `list_tools`.

        Raises:
            ClientClosed: The group is closed.
        """
        return ResourceList(map(ResourceTemplate, self._items(TEMPLATES, refresh, timeout)))

    def read_resource(
        self, uri: str | Resource | Content, *, timeout: Seconds = DEFAULT
    ) -> ResourceResult:
        """The contents of a resource as the group listed it, or of a `uri` that one server lists.

        Raises:
            ConfigError: No server lists it, or several do.
            MCPError: Any other failure, as for `Client.read_resource`.
        """
        self._refuse_if_closed()
        name = uri.name if isinstance(uri, Resource) else ""
        client = self._current().find_resource(field_of(uri, "uri"), name, timeout)
        return client.read_resource(uri, timeout=timeout)

    def list_prompts(self, *, refresh: bool = False, timeout: Seconds = DEFAULT) -> PromptList:
        """The prompts of all servers, named ``<id>_<name>``. The rest is as for `list_tools`.

        Raises:
            ClientClosed: The group is closed.
        """
        return PromptList(map(Prompt, self._items(PROMPTS, refresh, timeout)))

    def get_prompt(
        self, name: str | Prompt, arguments: Arguments = None, *, timeout: Seconds = DEFAULT
    ) -> PromptResult:
        """The prompt that the group lists as `name`, filled in with `arguments`.

        Raises:
            ConfigError: The name is no server's.
            MCPError: Any other failure, as for `Client.get_prompt`.
        """
        client, own_name = self._current().find_prompt(field_of(name, "name"), timeout)
        return client.get_prompt(own_name, arguments, timeout=timeout)

    # Many users.

    def with_options(
        self,
        *,
        headers: Mapping[str, Mapping[str, str]] | None = None,
        auth: Any = DEFAULT,
        user: object = DEFAULT,
        meta: Arguments = None,
        timeout: Seconds = DEFAULT,
        retry: Retry | None = None,
    ) -> ClientGroup:
        """A group of views of the same clients, as from `Client.with_options`.

        Args:
            headers: By server id, so that one server's token never goes to another.
            auth: Also by server id. ``OAuth.for_user(...)`` may be given for all, since it logs
                in to each server separately. None leaves no server with a URL any credentials.
            user, meta, timeout, retry: As for `Client.with_options`, for all servers.

        Raises:
            ConfigError: As `Client.with_options` does, or for a key that is no server's id.
        """
        auths = self._auth_per_server(auth)
        headers = self._per_server("headers", {} if headers is None else headers)
        if None in headers.values():  # such as a failed look-up, which must not act as the service
            raise ConfigError("On a group, headers= takes a dict for each server; not None.")
        common: Json = {"user": user, "meta": meta, "timeout": timeout, "retry": retry}
        views = {
            id: client.with_options(headers=headers.get(id), auth=auths.get(id, DEFAULT), **common)
            for id, client in clients_of(self).items()
        }
        return _rebuild_view(self, views)

    # The servers.

    def connect(self, *, timeout: Seconds = DEFAULT) -> ClientGroup:
        """Connect all now, side by side. One that fails gives a warning and is in `errors`.

        Raises:
            ClientClosed: The group is closed.
        """
        self._refuse_if_closed()
        self._current().connect(timeout)
        return self

    @property
    def errors(self) -> dict[str, MCPError]:
        """By id, why a server was left out of the last `connect` or listing."""
        return self._current().errors()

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
        for id, client in clients_of(self).items():
            if thread := try_start_thread(f"closing {id}", client.close):
                threads.append(thread)
            else:
                client.close()
        for thread in threads:
            thread.join()

    def __getitem__(self, id: str) -> Client:
        clients = clients_of(self)
        if id not in clients:
            known = ", ".join(map(excerpt, clients)) or "none"
            raise _NoSuchServer(f'There is no server "{id}". The servers are: {known}.')
        return clients[id]

    def __iter__(self) -> Iterator[str]:
        return iter(clients_of(self))

    def __len__(self) -> int:
        return len(clients_of(self))

    def __repr__(self) -> str:
        return f"<ClientGroup {list(self)}{', closed' if self.closed else ''}>"

    def __reduce__(self) -> tuple[Any, ...]:
        membership = self._current()
        if self._parent is not None:
            return _rebuild_view, (self._parent, membership.clients)
        recipe = (membership.clients, membership.rules, membership.names.reserved, self.closed)
        if self.closed:
            return _rebuild, recipe
        return unpickle_once, (self._pickle_key, _rebuild, *recipe)

    # What `Caller` needs.

    def _owner_of(self, name: str, options: Mapping[str, Any]) -> tuple[Client, str]:
        owner = self._current().owner(name).for_call(options)
        return owner.client, owner.find(name, DEFAULT).name

    def _known_tools(self, *, refresh: bool = False) -> Mapping[str, Tool]:
        self._refuse_if_closed()
        membership = self._current()
        return membership.known_tools(membership.members.values(), refresh)

    def _tools_to_search(self) -> Sequence[Tool]:
        self._refuse_if_closed()
        return self._current().list_tools(Reuse.WATCHED, DEFAULT)

    def _tools_like(self, name: str, *, refresh: bool = False) -> Mapping[str, Tool]:
        return self._current().tools_like(name, refresh)

    # Helpers.

    def _items(self, kind: Kind, refresh: bool, timeout: Seconds) -> list[Json]:
        self._refuse_if_closed()
        listed = self._current().list_others(kind, Reuse.NONE if refresh else Reuse.FRESH, timeout)
        return [
            {**item, "name": member.name_for(item)}
            for member, items in listed.items()
            for item in detached(items)
        ]

    def _set_up(self, membership: Membership, closed: bool = False) -> None:
        self._membership = membership
        self._closed = closed
        self._pickle_key = os.urandom(16)
        self.tools = Toolbox(self, self._known_tools, self._tools_like)

    def _current(self) -> Membership:
        """The members now. A subclass whose members come and go overrides this."""
        return self._membership

    def _auth_per_server(self, auth: Any) -> Mapping[str, Any]:
        if auth is DEFAULT:
            return {}
        if auth is None:
            routes = {id: internals_of(one).chain.route for id, one in clients_of(self).items()}
            return {id: None for id, route in routes.items() if route.takes_identity}
        if isinstance(auth, LoginAuth) and hasattr(auth, "user"):  # from `OAuth.for_user`
            if len(self) > 1:
                _refuse_shared_secret(auth)
            return dict.fromkeys(self, auth)
        return self._per_server("auth", auth)

    def _per_server(self, option: str, given: Any) -> Mapping[str, Any]:
        if isinstance(given, Mapping) and given.keys() <= set(self):
            return given
        raise ConfigError(
            f"On a group, {option}= maps server ids to values, so that one server's credentials "
            f"never go to another. The ids are: {', '.join(map(excerpt, self))}."
        )

    def _refuse_if_closed(self) -> None:
        if self.closed:
            raise ClientClosed("The group is closed.")


def clients_of(group: ClientGroup) -> Mapping[str, Client]:
    """Its clients by id. Unlike ``group[id]``, this is safe while members come and go."""
    return group._current().clients


def server_of(group: ClientGroup, name: str) -> str | None:
    """The id of the server whose tool this would be. No server is asked."""
    return group._current().names.owner(name)


def with_rules(
    group: ClientGroup, allow: Patterns, deny: Patterns, more: Iterable[Any] = ()
) -> ClientGroup:
    """A group of the same clients, under these lists as well as its own.

    `more` are further rules: objects with the method `Rule.passes`.
    """
    membership = group._current()
    rules = (*make_rules(membership.clients, allow, deny), *more)
    return _new_group(membership.derive(membership.clients, more_rules=rules), group.closed)


def with_local_client(group: ClientGroup, local: Client) -> ClientGroup:
    """A group of the same clients and `local`, whose tools get no prefix and obey no list.

    It lists `local` at once, so that none of those names is taken for another server's.
    """
    membership = group._current()
    clients = {LOCAL: local, **membership.clients}
    reserved = [tool.name for tool in local.tools]
    return _new_group(membership.derive(clients, reserved=reserved), group.closed)


def _refuse_shared_secret(auth: object) -> None:
    with lazy_import("mcpkit.auth.oauth"):
        from mcpkit.auth.oauth import UserOAuth, suits_any_server
    if isinstance(auth, UserOAuth) and not suits_any_server(auth):
        raise ConfigError(
            "The OAuth's client secret would go to several servers. Give it an issuer=, or give "
            'it by id, as in auth={"id": ...}.'
        )


def _name_of(tool: str | Tool) -> str:
    return tool.name if isinstance(tool, Tool) else tool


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
        if not isinstance(id, str) or id == LOCAL:
            raise ConfigError(f"A server's id is a string that is not empty; not {id!r}.")
        if by_id.setdefault(id, client) is not client:
            raise ConfigError(f'Two clients have the id "{id}". Give each its own with id=.')
    return by_id


def _new_group(membership: Membership, closed: bool) -> ClientGroup:
    group = ClientGroup.__new__(ClientGroup)
    group._set_up(membership, closed)
    return group


# Pickles name the next two functions.


def _rebuild(
    clients: Mapping[str, Client], rules: tuple[Rule, ...], reserved: Iterable[str], closed: bool
) -> ClientGroup:
    return _new_group(Membership(clients, rules, reserved), closed)


def _rebuild_view(parent: ClientGroup, views: Mapping[str, Client]) -> ClientGroup:
    group = _new_group(parent._current().derive(views), closed=False)
    group._parent = parent
    return group
