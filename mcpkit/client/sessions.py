"""One client for many users: each identity has a session, on the client's threads and sockets."""

from __future__ import annotations

import collections
import dataclasses
import sys
import time
import weakref
from collections.abc import Callable
from typing import TypeVar

from mcpkit.client.call import Call, identity_of
from mcpkit.client.connector import Connector, Dialer
from mcpkit.client.session import Session
from mcpkit.concurrency.futures import Condition, Steps
from mcpkit.deadline import Deadline
from mcpkit.errors import ConfigError
from mcpkit.lifecycle import lazy_import
from mcpkit.wire.identity import Identity

T = TypeVar("T")

#: Past this many, the least recently used idle identity is dropped, and its session ended.
MAX_IDENTITIES = 2000
# How many of the oldest are looked at for each new one, so that busy ones cost little.
_CANDIDATES = 16
# A session that holds a socket and a thread of its own is dropped after this many idle seconds.
_IDLE_SECONDS = 300.0
# At `close()`, this many sessions are ended at once, and all within this many seconds.
_CLOSERS = 32
_CLOSING_SECONDS = 5.0

# The tables of this process whose sessions hold sockets. They share `_socket_limit()` evenly.
_with_sockets: weakref.WeakSet[SessionTable] = weakref.WeakSet()


class SessionTable:
    """The sessions of one client, by identity.

    Attributes:
        own: That of the client itself.
        before_close: Functions that `close()` runs first, while they can still send.
        after_close: Those that it runs last, once every call has failed.
    """

    def __init__(self, dialer: Dialer, identity: Identity) -> None:
        self.own = Session(Connector(dialer, identity, is_own=True))
        self.before_close: list[Callable[[], object]] = []
        self.after_close: list[Callable[[], object]] = []
        self._dialer = dialer
        self._lock = Condition()  # guards the rest
        self._others: collections.OrderedDict[Identity, Session] = collections.OrderedDict()
        self._unclosed: set[Connector] = set()  # of the others, and of those being dropped
        self._limit: int | None = None  # set once a session is seen to hold a socket
        self._idle_alarm: int | None = None

    def find(self, identity: Identity, busy_with: Call | None = None) -> Session:
        """The session of `identity`, made if need be. Making it connects nothing.

        It is not dropped until `busy_with` has been taken out of its `calls`.
        """
        if identity == self.own.connector.identity or not self._dialer.connects_each_user:
            return self.own
        with self._lock:
            if self._dialer.closed:
                return self.own  # which refuses every call
            session = self._others.get(identity) or self._add(identity)
            self._others.move_to_end(identity)  # the table is in order of last use
            session.last_used = time.monotonic()
            if busy_with:
                session.calls.add(busy_with)
        return session

    def send(self, send: Callable[[Call], Steps[T]], call: Call) -> Steps[T]:
        """Send a copy of `call` that has its session, and keep that session meanwhile."""
        call = self._with_final_identity(call)
        call.session = session = self.find(call.options.identity, busy_with=call)
        session.has_tasks |= call.options.as_task
        try:
            return (yield from send(call))
        finally:
            if session is not self.own:
                self._release(session, call)

    def all(self) -> list[Session]:
        with self._lock:
            return [self.own, *self._others.values()]

    def is_running(self) -> bool:
        """Whether `close()` has anything to end. It takes no lock."""
        return not self._dialer.closed and (self.own.connector.is_running() or bool(self._unclosed))

    def close(self) -> None:
        for step in self.before_close:
            step()
        with self._lock:
            self._dialer.closed = True
            _with_sockets.discard(self)
            others = list(self._unclosed)
            if self._idle_alarm is not None:
                self._dialer.scheduler.timer.cancel(self._idle_alarm)
        self.own.connector.close()
        if others:
            self._close_side_by_side(others)
        self._dialer.scheduler.close()
        for step in self.after_close:
            step()

    def disown(self) -> None:
        """In a forked child. A call that was under way as it forked must not be sent again."""
        self._lock = Condition()
        self._dialer.closed = True
        _with_sockets.discard(self)
        for connector in (self.own.connector, *self._unclosed):
            connector.disown()

    def _with_final_identity(self, call: Call) -> Call:
        """A copy in which the call's own credentials, or its middleware's, are its identity's."""
        if not self._dialer.route.takes_identity:
            return dataclasses.replace(call)
        identity = identity_of(call)
        if identity is not call.options.identity and call.method == "resources/subscribe":
            message = "To subscribe for a user, call subscribe() on their with_options() view."
            raise ConfigError(message, server=call.server)
        # The session sends them now. As headers of the call, they would cost it its cookies.
        headers = identity.without_credentials(call.headers)
        options = call.options._replace(identity=identity)
        return dataclasses.replace(call, headers=headers, options=options)

    def _release(self, session: Session, call: Call) -> None:
        with self._lock:
            session.calls.discard(call)
            session.last_used = time.monotonic()
            if session.connector.holds_socket():
                self._limit = self._limit or _socket_limit()
                _with_sockets.add(self)
                self._watch_idle(_IDLE_SECONDS)

    def _drop_idle(self) -> None:
        """Runs on the timer's thread."""
        with self._lock:
            self._idle_alarm = None
            for identity, session in list(self._others.items()):
                is_old = time.monotonic() - session.last_used >= _IDLE_SECONDS
                if is_old and session.is_idle() and not session.has_tasks:
                    self._drop(identity)
            if self._others:
                self._watch_idle(_IDLE_SECONDS / 4)

    def _close_one(self, connector: Connector) -> None:
        connector.close()
        with self._lock:
            self._unclosed.discard(connector)

    def _close_side_by_side(self, connectors: list[Connector]) -> None:
        self._dialer.route.limit_closing(Deadline(_CLOSING_SECONDS))
        closers = self._dialer.scheduler.lane("closing", _CLOSERS)
        for connector in connectors:
            closers.post_or_run(self._close_one, connector)
        closers.wait_until_idle(2 * _CLOSING_SECONDS)

    # The rest is called with the lock held.

    def _add(self, identity: Identity) -> Session:
        self._make_room()
        connector = Connector(self._dialer, identity, is_own=False)
        connector.known_version = self.own.connector.known_version
        self._unclosed.add(connector)
        session = self._others[identity] = Session(connector)
        return session

    def _make_room(self) -> None:
        limit = MAX_IDENTITIES
        if self._limit:
            limit = self._limit // max(len(_with_sockets), 1)
        for _ in range(min(_CANDIDATES, len(self._others))):
            if len(self._others) < limit:
                return
            identity, oldest = next(iter(self._others.items()))
            if oldest.is_idle():
                self._drop(identity)
            else:
                self._others.move_to_end(identity)

    def _drop(self, identity: Identity) -> None:
        session = self._others.pop(identity)
        self._dialer.workers.post_or_run(self._close_one, session.connector)

    def _watch_idle(self, seconds: float) -> None:
        if self._idle_alarm is None and not self._dialer.closed:
            timer = self._dialer.scheduler.timer
            self._idle_alarm = timer.try_set(Deadline(seconds), self._drop_idle)


def _socket_limit() -> int:
    """How many idle sessions may hold a socket: a quarter of what the process may have open."""
    if sys.platform == "win32":
        return MAX_IDENTITIES
    with lazy_import("resource"):
        import resource

    allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if allowed == resource.RLIM_INFINITY:
        return MAX_IDENTITIES
    return min(allowed // 4, MAX_IDENTITIES)
