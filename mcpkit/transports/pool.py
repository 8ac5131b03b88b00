"""What the HTTP transports of one client share."""

from __future__ import annotations

import threading
from typing import Any

from mcpkit.concurrency.workers import Lane, Scheduler
from mcpkit.deadline import Deadline
from mcpkit.errors import ConfigError
from mcpkit.lifecycle import reset_after_fork
from mcpkit.wire.http import HTTPSession
from mcpkit.wire.identity import Identity

# One identity may have this many notifications and replies under way.
_NOTICES = 16
# Threads for the other identities of a client, when one uses all of its own. See `Lane`.
_FOR_OTHERS = 256
# Each transport opens only a few streams, so these need no real limit.
_STREAMS = 100_000


class SharedPool:
    """The sockets and lanes that all transports of one client use. The last to leave closes them.

    Raises ConfigError for a bad option.

    Attributes:
        closing: After this, a transport that closes no longer tells the server.
        calls, notices, streams: The lanes for requests, for notifications and replies, and for
            standing streams. They are there once a transport has joined.
    """

    calls: Lane
    notices: Lane
    streams: Lane

    def __init__(self, url: str, name: str, max_connections: int = 100, **options: Any) -> None:
        if not (isinstance(max_connections, int) and max_connections > 0):
            raise ConfigError(f"max_connections= takes a number above 0, not {max_connections!r}.")
        self.url, self.name, self.max_connections = url, name, max_connections
        self._options = options
        self._http = HTTPSession(url, name=name, **options)
        self._after_fork()
        reset_after_fork(self._after_fork)

    def join(
        self, transport: object, identity: Identity | None, scheduler: Scheduler
    ) -> HTTPSession:
        """A session for `transport` alone, on the shared sockets and the client's threads."""
        with self._lock:
            if not self._members:
                self._http = HTTPSession(
                    self.url, name=self.name, timer=scheduler.timer, **self._options
                )
                self.calls = scheduler.lane("calls", self.max_connections, for_others=_FOR_OTHERS)
                self.notices = scheduler.lane("notices", _NOTICES, for_others=_FOR_OTHERS)
                self.streams = scheduler.lane("streams", _STREAMS)
            self._members.add(transport)
            return self._http.child(identity)

    def limit_closing(self, deadline: Deadline) -> None:
        self.closing = deadline

    def leave(self, transport: object) -> None:
        with self._lock:
            self._members.discard(transport)
            if self._members:
                return
            http = self._http
        http.close()

    def _after_fork(self) -> None:
        self._lock = threading.Lock()  # guards the members, the session and the lanes
        self.closing = Deadline(None)
        self._members: set[object] = set()
