"""Sockets whose use another thread can cancel at any moment, from the name look-up onwards."""

from __future__ import annotations

import contextlib
import errno
import os
import selectors
import socket
import sys
import weakref
from typing import Any

from mcpkit.concurrency.futures import Condition, Future, try_start_thread
from mcpkit.concurrency.workers import Timer
from mcpkit.deadline import Deadline
from mcpkit.lifecycle import is_under_gevent, no_fork, reset_after_fork

if sys.platform == "linux":
    import fcntl
    import termios
elif sys.platform == "win32":
    from mcpkit.wire.windows import cancel_io

# Unlike the default selector, these need no descriptor of their own.
Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)

_LONGEST_WAIT = 1_000_000.0  # a longer one overflows on some platforms
# How long one address is tried alone before the next is tried beside it (RFC 8305).
_HEAD_START = 0.25
# TLS may write this many bytes by itself, on finding that the other side has closed.
_LONGEST_ALERT = 128


class CancelToken:
    """Lets any thread end the network operation that one thread is blocked in.

    Closing a socket does not wake its reader, so it is shut down. That is done through a
    duplicate, which stays valid when TLS takes the socket over or its owner closes it.

    Attributes:
        deadline: When the operation should end. `cancel_at` enforces it, or the token's owner.
        cancelled: `cancel()` was called. It is final.
        sent: How many requests have begun to go out, and may have been processed.
        socket_timeout: The limit for each read or write. It cannot bound a whole operation, so it
            is normally too long to matter.
    """

    cancelled = False
    sent = 0
    # With any limit, Python waits in `select`, which on Windows does not notice a shutdown.
    socket_timeout: float | None = None if sys.platform == "win32" else _LONGEST_WAIT
    _presumed = False
    _socket: object = None
    _duplicate: socket.socket | None = None
    _alarm: tuple[Timer, int] | None = None

    def __init__(self, deadline: Deadline) -> None:
        self.deadline = deadline
        self._changed = Condition()  # guards `cancelled`, the sockets, and each rise of `sent`

    def cancel(self) -> bool:
        """End the operation, without blocking. True if nothing was sent, or will be."""
        with self._changed:
            self.cancelled = True
            if self._duplicate:
                with contextlib.suppress(OSError):
                    self._duplicate.shutdown(socket.SHUT_RDWR)
                if sys.platform == "win32":  # there a shutdown fails only later reads and writes
                    cancel_io(self._duplicate.fileno())
            self.finish()
            self._changed.notify_all()
            return not self.sent

    def cancel_at(self, deadline: Deadline, timer: Timer) -> None:
        """Cancel when `deadline` expires, instead of at an earlier call's deadline."""
        self._clear_alarm()
        self.deadline = deadline
        if deadline.expired():
            self.cancel()
        elif deadline.seconds is not None:
            key = timer.try_set(deadline, self.cancel)
            if key is None:  # with no timer, the best we can do is to limit each read and write
                self.socket_timeout = deadline.seconds
            else:
                self._alarm = timer, key

    def check(self) -> None:
        """Raise ConnectionAbortedError if cancelled."""
        if self.cancelled:
            raise ConnectionAbortedError("cancelled")

    def sleep(self, seconds: float) -> bool:
        """Wait that long, unless cancelled. Returns whether to go on."""
        with self._changed:
            return not self._changed.wait_for(lambda: self.cancelled, min(seconds, _LONGEST_WAIT))

    def presume_sent(self) -> None:
        """Count a request that is handed to code which may send it without calling `attach`."""
        with self._changed:
            self.check()
            self.sent += 1
            self._presumed = True

    def stop_presuming(self) -> None:
        """That request has reached a connection of ours, which counts it when it is written."""
        if self._presumed:
            self.sent -= 1
            self._presumed = False

    def attach(self, sock: Any, *, sending: bool = False) -> None:
        """Make `sock` the socket to shut down. Raises if already cancelled."""
        with self._changed:
            self.check()
            self.detach(self._socket)
            self._duplicate = socket.fromfd(sock.fileno(), socket.AF_INET, socket.SOCK_STREAM)
            self._socket = sock
            if sending:
                self.sent += 1
            _open_sockets.add(self._duplicate)
            _open_sockets.add(getattr(sock, "socket", sock))  # TLS within TLS wraps the socket

    def detach(self, sock: object) -> None:
        """Leave `sock` alone from now on, so that it can serve another request."""
        if self._duplicate:
            with self._changed:
                if self._duplicate and sock is self._socket:
                    self._duplicate.close()
                    self._duplicate = self._socket = None

    def finish(self) -> None:
        """Let go of the socket and the alarm. The token can then serve a further request."""
        self._clear_alarm()
        self.detach(self._socket)

    def _clear_alarm(self) -> None:
        if self._alarm:
            timer, key = self._alarm
            timer.cancel(key)

    def resolve(self, host: str, port: int) -> list[Any]:
        """The addresses of `host`. Cancelling ends the wait, but nothing ends the look-up."""
        with contextlib.suppress(socket.gaierror):
            return socket.getaddrinfo(host, port, 0, socket.SOCK_STREAM, 0, socket.AI_NUMERICHOST)
        found: Future[list[Any]] = Future()

        def look_up() -> None:
            try:
                found.resolve(socket.getaddrinfo(host, port, 0, socket.SOCK_STREAM))
            except Exception as error:
                found.fail(error)
            with self._changed:
                self._changed.notify_all()

        if not try_start_thread(f"resolver {host}", look_up):
            look_up()
        with self._changed:
            self._changed.wait_for(lambda: self.cancelled or found.done())
        self.check()
        return found.result()

    def closed_before_arrival(self) -> bool:
        """After an end with no response: had the server closed before the request arrived?

        The proof is an orderly end that left the request unacknowledged, and then a reset, which
        takes a round trip. The end alone may come from a server that still reads. A reset alone,
        which TLS also reports as an end, may follow the reading of unacknowledged bytes.
        """
        patience, sock = Deadline(1.0), self._duplicate
        if sys.platform == "linux" and sock:
            with contextlib.suppress(OSError, ValueError):  # `cancel()` closes the duplicate
                while not patience.expired():
                    error = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
                    unacknowledged = fcntl.ioctl(sock, termios.TIOCOUTQ, bytes(4))
                    if int.from_bytes(unacknowledged, sys.byteorder) <= _LONGEST_ALERT:
                        break
                    if error:  # a reset leaves EPIPE only if it came after an orderly end
                        return error == errno.EPIPE
                    self.sleep(0.01)
        return False


def connect(host: str, port: int, token: CancelToken) -> socket.socket:
    """A connection to whichever address of `host` answers first. Raises OSError."""
    addresses = token.resolve(host.strip("[]"), port)
    failure = OSError("it has no address")
    started: list[socket.socket] = []
    try:
        with Selector() as attempts:
            while (addresses or attempts.get_map()) and not token.deadline.expired():
                token.check()
                try:
                    if addresses:
                        family, kind, protocol, _, address = addresses.pop(0)
                        sock = _new_socket(family, kind, protocol)
                        started.append(sock)
                        _raise_for(sock.connect_ex(address))
                        attempts.register(sock, selectors.EVENT_WRITE, sock)
                    for key, _ in attempts.select(_HEAD_START):
                        answered: socket.socket = attempts.unregister(key.fileobj).data
                        _raise_for(answered.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))
                        token.attach(answered)
                        started.remove(answered)  # the others are closed
                        return answered
                except OSError as error:
                    failure = error
        raise failure
    finally:
        for sock in started:
            sock.close()


def _new_socket(family: int, kind: int, protocol: int) -> socket.socket:
    with no_fork:
        sock = socket.socket(family, kind, protocol)
        _open_sockets.add(sock)
    sock.setblocking(False)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # So that a quiet connection is not forgotten by a router, and a dead one is noticed.
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10)):
        with contextlib.suppress(AttributeError, OSError):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return sock


def _raise_for(code: int) -> None:
    """Raise for the error number of a connection that is being made."""
    if code in (0, errno.EINPROGRESS, errno.EWOULDBLOCK):
        return
    if code == errno.ECONNREFUSED:
        raise OSError(code, "Connection refused")
    if sys.platform == "win32":  # `os.strerror` does not know the numbers of its sockets
        raise OSError(code, errno.errorcode.get(code, code))
    raise OSError(code, os.strerror(code))


class _OpenSockets:
    """Every socket of ours. A forked child closes its copies, and writes nothing to them."""

    def __init__(self) -> None:
        self._sockets: set[weakref.ref[socket.socket]] = set()
        reset_after_fork(self._after_fork)

    def add(self, sock: socket.socket) -> None:
        # Not a WeakSet, whose callback is Python code: a Ctrl-C that lands in one is lost.
        self._sockets.add(weakref.ref(sock, self._sockets.discard))

    def _after_fork(self) -> None:
        for reference in list(self._sockets):
            sock = reference()
            if sock and sock.fileno() != -1:
                with contextlib.suppress(OSError):
                    _let_go(sock)


def _let_go(sock: socket.socket) -> None:
    number = sock.detach()
    if is_under_gevent():
        # There `os.close` is put off, and TLS would meanwhile read the parent's replies by number.
        with socket.socket() as unconnected:
            os.dup2(unconnected.fileno(), number, inheritable=False)
    os.close(number)


_open_sockets = _OpenSockets()
