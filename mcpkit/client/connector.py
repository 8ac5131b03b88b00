"""One live connection to a server: opened once for all threads, and again if it dies.

A caller that finds no live connection joins the current attempt to open one, or starts one. The
attempt runs on a worker, where neither Ctrl-C nor one caller's time-out can cut it in half. Each
caller waits for it under its own deadline.
"""

from __future__ import annotations

import contextvars
import logging
import sys
import threading
import time
from collections.abc import Callable

from mcpkit.client import listening
from mcpkit.client.connection import Connection, Subscriptions
from mcpkit.client.eras import Era, ProbeWasFatal
from mcpkit.client.options import Options
from mcpkit.concurrency.futures import Expired, Future, Steps
from mcpkit.concurrency.workers import Scheduler
from mcpkit.deadline import Deadline, sharing_pauses
from mcpkit.errors import ConnectionLost, MCPError, Timeout, copy_of
from mcpkit.jsonrpc.endpoint import client_closed
from mcpkit.lifecycle import OPENTELEMETRY, lazy_import
from mcpkit.protocol import SESSION_VERSIONS
from mcpkit.retry import Attempts, Retry
from mcpkit.transports.base import Route, Transport
from mcpkit.wire.identity import Identity

log = logging.getLogger("mcpkit")

#: Given the revision to speak if it is known, the deadline, and the seconds that the caller has.
Handshake = Callable[[Connection, str | None, Deadline, float], Era]

_RESTART = Retry(backoff=0.05, max_backoff=2.0)
# A server is restarted at once, unless it was started less than this long ago.
_STABLE_AFTER = 5.0
# For a client with no time-out: how long a start may take after its caller has stopped waiting.
_UNATTENDED_START = 30.0
# For a caller with no time-out: a start that takes longer has hung, and is made again.
_LONGEST_START = 300.0


class Dialer:
    """What all the connectors of one client share: the way to the server, and the threads.

    Attributes:
        connects_each_user: Whether identities get connections of their own. With a command, one
            process serves them all.
        has_worked: Some connection has been opened, so the server exists.
        closed: The client is closed, and no connector may open another connection.
    """

    def __init__(
        self, route: Route, options: Options, handshake: Handshake, is_in_process: bool
    ) -> None:
        self.name = route.name
        self.route = route
        self.options = options
        self.handshake = handshake
        self.scheduler = Scheduler(route.name)
        # Many, since each identity may be waiting for its user to log in.
        self.workers = self.scheduler.lane("connector", 256)
        self.connects_each_user = route.takes_identity or is_in_process
        self.has_worked = False
        self.closed = False
        self._is_in_process = is_in_process

    def new_transport(self, identity: Identity, is_own: bool) -> Transport:
        if self.route.takes_identity and not is_own:
            transport = self.route.open(identity=identity)
        elif self._is_in_process and identity.user is not None:
            transport = self.route.open(user=identity.user)
        else:
            transport = self.route.open()
        transport.name = self.name
        return transport


class _ConnectAttempt:
    """One try to connect. It lasts as long as its starter waits, and at least until `minimum`.

    Attributes:
        starter: The deadline of the caller that started it.
        allowed: The seconds that this caller had left.
        minimum: The client's own time-out, counted from the start.
        deadline: The later of the two, which the transport and the handshake are given.
        connection: The one being opened, once there is one.
    """

    def __init__(self, starter: Deadline, timeout: float | None) -> None:
        self.starter = starter
        self.allowed = _LONGEST_START if starter.seconds is None else starter.remaining()
        self.minimum = Deadline(_UNATTENDED_START if timeout is None else timeout)
        self.deadline = Deadline(max(self.allowed, self.minimum.remaining()))
        self.connection: Connection | None = None
        self.future: Future[Era] = Future()


class Connector:
    """Keeps one identity connected.

    Args:
        is_own: It is the client's own. Only that one listens for news that nobody subscribed to.

    Attributes:
        era: That of the last connection that was opened. Its connection may have ended since.
        known_version: The revision that was last agreed on, which saves the next handshake a probe.
        subscriptions: The user's callbacks by URI, which are renewed on each new connection.
    """

    def __init__(self, dialer: Dialer, identity: Identity, is_own: bool) -> None:
        self.name = dialer.name
        self.scheduler = dialer.scheduler
        self.identity = identity
        self.known_version: str | None = None
        self.subscriptions: Subscriptions = {}
        self._dialer = dialer
        self._options = dialer.options
        self._is_own = is_own
        self._context = contextvars.Context()  # for `auth=`, when we reconnect with no caller

        self._lock = threading.Lock()  # guards changes to the next four
        self.era: Era | None = None
        self._attempt: _ConnectAttempt | None = None
        self._unclosed: list[Connection] = []
        self._closed = threading.Event()

        # Only the current attempt uses these.
        self._restarts = Attempts(_RESTART, healthy_after=_STABLE_AFTER)
        self._started_at: float | None = None

    def live(self) -> Era | None:
        """The era of the connection, if there is one that still takes requests."""
        era = self.era
        return era if era and not era.connection.ended else None

    def connect(self, deadline: Deadline) -> Steps[Era]:
        """The era of the live connection, which is opened first if need be."""
        while True:
            with self._lock:
                if self._is_closed():
                    raise client_closed(self.name)
                if era := self.live():
                    return era
                attempt = self._attempt or self._start_attempt(deadline)
            try:
                return (yield from self._wait_for(attempt, deadline))
            except (Expired, Timeout):
                if deadline.expired():
                    raise self._not_ready(deadline) from None
                # The attempt ran out of its own time. We have time left, so start another.

    def is_connecting(self) -> bool:
        return self._attempt is not None

    def is_running(self) -> bool:
        return self.is_connecting() or bool(self._unclosed)

    def holds_socket(self) -> bool:
        """Whether the connection keeps a socket or a thread while it is idle. HTTP does not."""
        era = self.live()
        return era is not None and not era.connection.transport.is_http

    def keep_context(self) -> None:
        """Reconnect with this thread's context variables.

        Only for a listener, since they may hold all of a web request.
        """
        self._context = contextvars.copy_context()

    def disown(self) -> None:
        """In a forked child: let go of the parent's connection, and open no other."""
        self._lock = threading.Lock()
        self.era = None
        self._closed = threading.Event()
        self._closed.set()

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            attempt = self._attempt
            connections = list(self._unclosed)
        if attempt:
            attempt.future.fail(client_closed(self.name))
        for connection in connections:
            connection.close()

    def _is_closed(self) -> bool:
        return self._closed.is_set() or self._dialer.closed

    # The side of the callers.

    def _start_attempt(self, deadline: Deadline) -> _ConnectAttempt:
        attempt = _ConnectAttempt(deadline, self._options.timeout)
        self._dialer.workers.post(self._run_attempt, attempt)
        self._attempt = attempt
        return attempt

    def _wait_for(self, attempt: _ConnectAttempt, deadline: Deadline) -> Steps[Era]:
        try:
            with sharing_pauses(attempt.deadline, deadline):  # the attempt may need a login
                era: Era = yield attempt.future, deadline
            return era
        except Timeout:
            raise
        except MCPError as error:
            # A server that has never worked is a mistake to report, not a fault to wait out.
            is_hopeless = isinstance(error, ConnectionLost) and not self._dialer.has_worked
            transient = error.transient and not is_hopeless
            raise copy_of(error, outcome_unknown=False, transient=transient) from None
        finally:
            if attempt.starter is deadline and not attempt.future.done():
                self.scheduler.start(self._end_unattended(attempt))

    def _end_unattended(self, attempt: _ConnectAttempt) -> Steps[None]:
        """Its starter has given up. The server may go on starting, for the next call to find."""
        with sharing_pauses(attempt.deadline, attempt.minimum):
            yield from self.scheduler.sleep(attempt.minimum, unless=attempt.future)
        if self._end_attempt(attempt, None):
            attempt.future.fail(self._not_ready(attempt.minimum))
            if attempt.connection:
                self._dialer.workers.post_or_run(attempt.connection.close)

    def _end_attempt(self, attempt: _ConnectAttempt, era: Era | None) -> bool:
        """Record how an attempt ended. False if it had ended before."""
        with self._lock:
            if self._attempt is not attempt:
                return False
            self._attempt = None
            if era:
                self.era = era
            return True

    def _not_ready(self, deadline: Deadline) -> Timeout:
        heard = "".join(last.transport.diagnosis() for last in self._unclosed[-1:])
        message = f'"{self.name}" was not ready within {deadline.seconds or 0:g} s.{heard}'
        return Timeout(message, server=self.name)

    # The side of the worker.

    def _run_attempt(self, attempt: _ConnectAttempt) -> None:
        previous = self.era
        try:
            self._pause_before_restart()
            try:
                era = self._open(attempt, self._options.protocol_version or self.known_version)
            except ProbeWasFatal:
                era = self._open(attempt, SESSION_VERSIONS[0])
        except BaseException as error:
            if self._end_attempt(attempt, None):
                if not isinstance(error, ConnectionLost):
                    self.known_version = None  # a server of the other era may have replaced it
                attempt.future.fail(error)
            return
        if not self._end_attempt(attempt, era):
            self._discard(era.connection)
            return
        self.known_version = era.version
        self._dialer.has_worked = True
        attempt.future.resolve(era)
        self._watch_for_end(era)
        if previous:
            self._report_reconnection(previous.connection, era.connection)
            self._discard(previous.connection)

    def _pause_before_restart(self) -> None:
        """A server that keeps dying soon after its start is restarted ever more slowly."""
        if self._started_at is not None:
            delay = self._restarts.delay_to_reopen()
            if self._restarts.failures > 1:  # the first restart is made at once
                self._closed.wait(max(self._started_at + delay - time.monotonic(), 0.0))
        self._started_at = time.monotonic()
        self._restarts.opened()

    def _open(self, attempt: _ConnectAttempt, version: str | None) -> Era:
        transport = self._dialer.new_transport(self.identity, self._is_own)
        connection = Connection(transport, self.scheduler, self._options, self.subscriptions)
        connection.watches_lists = self._is_own
        with self._lock:
            # It is not the current attempt if it was given up, or if Ctrl-C came as it was posted.
            if self._is_closed() or self._attempt is not attempt:
                raise client_closed(self.name)
            self._unclosed.append(connection)
            attempt.connection = connection
        try:
            connection.open(attempt.deadline)
            era = self._dialer.handshake(connection, version, attempt.deadline, attempt.allowed)
            era.begin()
        except BaseException:
            self._dialer.workers.post_or_run(self._discard, connection)
            raise
        for uri in list(self.subscriptions):
            self.scheduler.start(listening.renew_subscription(connection, era.request, uri))
        return era

    def _report_reconnection(self, old: Connection, new: Connection) -> None:
        log.info('Connected anew to "%s" after %s', self.name, type(old.ended).__name__)
        if self._options.on_reconnect:
            new.deliver(self._options.on_reconnect, old.ended)

    def _discard(self, connection: Connection) -> None:
        connection.close_when_idle()
        with self._lock:
            self._unclosed.remove(connection)

    # Keeping a listener connected. It may make no call that would reconnect.

    def _is_listening(self) -> bool:
        """Whether the user waits for news from a URL."""
        wants_news = self.subscriptions or (self._options.on_notification and self._is_own)
        return bool(wants_news) and self._dialer.route.takes_identity and not self._is_closed()

    def _watch_for_end(self, era: Era) -> None:
        if OPENTELEMETRY in sys.modules:
            with lazy_import("mcpkit.client.tracing"):
                from mcpkit.client.tracing import time_connection
            time_connection(self._dialer.route, era)
        if self._is_listening():
            self.keep_context()

        def on_end(_: Future[MCPError]) -> None:
            if self._is_listening():
                steps = listening.reconnect(self.scheduler, self.connect, self._is_listening)
                self._context.copy().run(self.scheduler.start, steps)

        era.connection.end.watch(on_end)
