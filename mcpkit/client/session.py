"""What a client keeps for one identity: its connection, and its catalog of listings.

A listing is fetched once for all who need it, in either of two ways. A caller asks for one, as with
`list_tools()`, and waits for it in full. Or a tool call is to be checked against one. That fetch
runs in the background, and the call goes on without it if it fails or is slow.
"""

from __future__ import annotations

import math
import threading
import time
from typing import NamedTuple

from mcpkit.client.call import Call, Reuse, Send
from mcpkit.client.connection import Connection
from mcpkit.client.connector import Connector
from mcpkit.client.eras import Era
from mcpkit.client.listing import KINDS, TOOLS, Kind, Listing, read_pages, reusable
from mcpkit.concurrency.futures import Future, Steps, wait
from mcpkit.deadline import Deadline, sharing_pauses
from mcpkit.errors import ConnectionLost, MCPError, copy_of
from mcpkit.retry import Retry
from mcpkit.types import Json

# A caller that can do without a fetch waits for it only until it is this many seconds old.
_PATIENCE = 5.0
# A fetch in the background may take this long, and after a failure is not tried for as long again.
_BACKGROUND_SECONDS = 30.0
_ONCE = Retry(attempts=1)


class Session:
    """One identity's connector and catalog. The rest tells `SessionTable` when it may be dropped.

    Attributes:
        calls: Those under way. The client's own session, which is never dropped, notes none.
        last_used: When it was last asked for, or a call of it ended.
        has_tasks: It has started a task, which its server may forget with the connection.
    """

    def __init__(self, connector: Connector) -> None:
        self.connector = connector
        self.catalog = Catalog(connector)
        self.calls: set[Call] = set()
        self.last_used = time.monotonic()
        self.has_tasks = False

    def is_idle(self) -> bool:
        return not (self.calls or self.connector.subscriptions or self.connector.is_connecting())


class _Version(NamedTuple):
    """A connection, and how many changes to a list it had seen. Equal ones have the same list."""

    connection: Connection | None
    changes: int


class Fetch:
    """One fetch of a list, which any number of callers may wait for.

    Attributes:
        done: Its `Listing` or its error. It is cancelled if the caller that runs it gives up.
        listing: The result of `done`, once there is one.
        asked_with: What of its request may decide which items the server shows.
        fresh_until: When its time to live ends.
    """

    listing: Listing

    def __init__(self, kind: Kind, call: Call, version: _Version) -> None:
        self.kind = kind
        self.version = version
        self.asked_with = _asked_with(call)
        self.deadline = call.deadline
        self.started = time.monotonic()
        self.fresh_until = math.inf
        self.done: Future[Listing] = Future()

    def has_failed(self) -> bool:
        if not self.done.done():
            return self.deadline.expired()  # as when Ctrl-C came before it could begin
        return self.done.cancelled() or self.done.exception() is not None


class Catalog:
    """The last listing of each kind. `send`, where it is taken, is the chain below the catalog.

    Attributes:
        last: The newest fetch of each kind that succeeded, even if it is outdated.
    """

    def __init__(self, connector: Connector) -> None:
        self._connector = connector
        self._lock = threading.Lock()  # guards changes to the rest
        self.last: dict[Kind, Fetch] = {}
        self._newest: dict[Kind, Fetch] = {}  # which may be under way, or have failed
        self._in_background: Fetch | None = None  # the last that was started for a tool call

    def clear(self) -> None:
        with self._lock:
            self.last, self._newest, self._in_background = {}, {}, None

    def mark_outdated(self) -> None:
        """Take every listing as outdated, as if the server had announced a change."""
        if era := self._connector.live():
            era.connection.changes.update({kind.feature for kind in KINDS.values()})

    def last_tools(self) -> Listing | None:
        fetch = self.last.get(TOOLS)
        return fetch.listing if fetch else None

    def current_tools(self) -> Listing | None:
        """The last listing, whatever its time to live, unless the server has changed or gone."""
        fetch = self.last.get(TOOLS)
        return fetch.listing if fetch and self._is_current(fetch) else None

    def is_repeatable(self, name: str | None) -> bool:
        """Whether the last listing marks a tool as harmless, and no change was announced since."""
        fetch = self.last.get(TOOLS)
        if fetch is None or name not in fetch.listing.by_name:
            return False
        connection, changes = fetch.version
        if connection and connection.announced["tools"] > changes:
            return False
        return fetch.listing.by_name[name].idempotent

    # For a caller that asks for a listing.

    def get(self, kind: Kind, call: Call, send: Send, reuse: Reuse) -> Steps[Listing]:
        """The listing that `call` asks for: one that `reuse` allows, or else a new one."""
        if reuse is not Reuse.NONE:
            fetch = self.last.get(kind)
            if fetch and self._is_young_enough(fetch, reuse) and self._answers(fetch, call):
                return fetch.listing
            fetch = self._newest.get(kind)
            if fetch and not fetch.done.done() and self._answers(fetch, call):
                has_ended = yield from self._wait(fetch, call, _PATIENCE)
                if has_ended and not fetch.has_failed():
                    return fetch.listing
        with self._lock:
            fetch = self._newest[kind] = Fetch(kind, call, self._version(kind))
        return (yield from self._run(fetch, call, send))

    def _is_young_enough(self, fetch: Fetch, reuse: Reuse) -> bool:
        if reuse is Reuse.CURRENT or time.monotonic() < fetch.fresh_until:
            return True
        era = self._connector.live()
        return reuse is Reuse.WATCHED and era is not None and era.watches(fetch.kind.feature)

    # For a tool call that is to be checked.

    def tools_if_quick(
        self, call: Call, send: Send, era: Era, since: float | None = None
    ) -> Steps[Listing | None]:
        """A current listing to check `call` against, or None if none comes soon.

        With `since`, only one that began after that moment, and with the headers of `call`.
        """
        if not era.may_list_unasked() or self._has_just_failed():
            return None
        request = listing_request(call, Deadline(_BACKGROUND_SECONDS))
        with self._lock:
            fetch = self._newest.get(TOOLS)
            is_new = fetch is None or not self._can_check(fetch, request, since)
            if fetch is None or is_new:
                fetch = Fetch(TOOLS, request, self._version(TOOLS))
                self._newest[TOOLS] = self._in_background = fetch
        if is_new:
            steps = self._run(fetch, request, era.connection.twice_if_lost(send))
            self._connector.scheduler.start(steps)

        # A call can do without validation, but may be refused without its tool's headers or task.
        is_needed = era.needs_listing and TOOLS not in self.last
        patience = _BACKGROUND_SECONDS if is_needed else _PATIENCE
        has_ended = yield from self._wait(fetch, call, patience)
        if not has_ended or fetch.done.cancelled():
            return None
        error = fetch.done.exception()
        if isinstance(error, MCPError) and _is_unreachable(error):
            raise copy_of(error)  # the call would fail in the same way
        return None if error else fetch.listing

    def _can_check(self, fetch: Fetch, request: Call, since: float | None) -> bool:
        if fetch.has_failed():
            return False
        if since is None:
            return self._is_current(fetch)
        return fetch.started >= since and self._answers(fetch, request)

    def _has_just_failed(self) -> bool:
        """Whether listing failed a moment ago, so that each call should not try it again."""
        fetch = self._in_background
        if fetch is None or fetch is not self._newest.get(TOOLS) or not fetch.done.done():
            return False
        error = None if fetch.done.cancelled() else fetch.done.exception()
        if error is None or _is_unreachable(error):
            return False
        connection, changes = fetch.version
        if connection is None or connection.changes["tools"] > changes:
            return False
        return time.monotonic() < fetch.started + _PATIENCE + _BACKGROUND_SECONDS

    # For both.

    def _wait(self, fetch: Fetch, call: Call, patience: float) -> Steps[bool]:
        """Wait until `fetch` is `patience` seconds old, and for at most half of the call's time."""
        left = max(fetch.started + patience - time.monotonic(), 0.0)
        limit = Deadline(min(left, call.deadline.remaining() / 2))
        # The fetch may need a login, which stops every clock.
        with sharing_pauses(fetch.deadline, limit), sharing_pauses(fetch.deadline, call.deadline):
            return fetch.done.done() or (yield from wait(fetch.done, limit))

    def _run(self, fetch: Fetch, call: Call, send: Send) -> Steps[Listing]:
        """Read the pages, keep the listing, and tell those who wait for it."""
        kind = fetch.kind

        def send_page(request: Call) -> Steps[Json]:
            page = yield from send(request)
            era = self._connector.live()
            if era and request is call and era.connection is not fetch.version.connection:
                fetch.version = _Version(era.connection, 0)  # it was opened for this first page
            lifetime = era.freshness(kind.feature, page) if era else 0.0
            fetch.fresh_until = min(fetch.fresh_until, time.monotonic() + lifetime)
            return page

        try:
            pages = yield from read_pages(kind, call, send_page)
            era = self._connector.era
            mirroring = era.connection if era and era.mirrors_arguments else None
            fetch.listing = Listing(kind, pages, mirroring)
            with self._lock:
                if self.last.get(kind, fetch).started <= fetch.started:
                    self.last[kind] = fetch
            fetch.done.resolve(fetch.listing)
            return fetch.listing
        except MCPError as error:
            fetch.done.fail(copy_of(error))
            raise
        finally:
            fetch.done.cancel()  # if it has not ended, as after Ctrl-C

    def _version(self, kind: Kind) -> _Version:
        era = self._connector.live()
        if era is None:
            return _Version(None, 0)
        return _Version(era.connection, era.connection.changes[kind.feature])

    def _is_current(self, fetch: Fetch) -> bool:
        return fetch.version == self._version(fetch.kind)

    def _answers(self, fetch: Fetch, call: Call) -> bool:
        """Whether the server would show `call` the same items."""
        return self._is_current(fetch) and fetch.asked_with == _asked_with(call)


def listing_request(served: Call, deadline: Deadline) -> Call:
    """A request for the tools that `served` may call. It is tried once, on any thread."""
    options = served.options.for_request()._replace(retry=_ONCE, as_task=False, on_send=None)
    meta, headers = reusable(served.meta), reusable(served.headers)
    request = Call(served.server, TOOLS.method, {}, meta, headers, deadline, options)
    request.session = served.session
    return request


def _asked_with(call: Call) -> tuple[Json, Json, Json]:
    return call.params, reusable(call.meta), reusable(call.headers)


def _is_unreachable(error: BaseException | None) -> bool:
    """The listing never got to the server, so its failure says nothing about listing."""
    return isinstance(error, ConnectionLost) and not error.outcome_unknown
