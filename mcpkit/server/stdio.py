"""Serving over this process's own standard input and output."""

from __future__ import annotations

import contextlib
import functools
import os
import select
import sys
import threading
from collections.abc import Iterator, Mapping

from mcpkit import telemetry
from mcpkit.concurrency.futures import SIGNAL_POLL
from mcpkit.deadline import Deadline
from mcpkit.errors import ConnectionLost
from mcpkit.lifecycle import call_blocking
from mcpkit.protocol.codec import Overflow, encode, split_lines
from mcpkit.server.connection import ServerConnection
from mcpkit.server.messages import too_large
from mcpkit.server.methods import Methods
from mcpkit.transports.base import Receiver, Transport
from mcpkit.types import Json

# For calls under way when the input ends, as in `echo REQUEST | server`.
_GRACE_SECONDS = 3.0

# The descriptors from `claim_streams_early`, until `serve_stdio` takes them.
_claimed_early: list[tuple[int, int]] = []


def serve_stdio(name: str, methods: Methods, workers: int, max_size: int) -> None:
    """Read on this thread until the input ends, or Ctrl-C."""
    source, sink = _claimed_early.pop() if _claimed_early else _claim_streams()
    if os.isatty(source):  # someone has started it by hand, and would think it stuck
        print(f'"{name}" is waiting for an MCP client on stdin. Ctrl-C ends it.', file=sys.stderr)
    transport = _StdoutTransport(name, sink)
    connection = ServerConnection(transport, methods, workers, network_transport="pipe")
    chunks = iter(functools.partial(_read, source), b"")
    record_duration = telemetry.time_session("server", {"network.transport": "pipe"})
    try:
        with contextlib.suppress(KeyboardInterrupt, ConnectionError):
            for line in split_lines(chunks, max_size):
                if isinstance(line, Overflow):
                    if line.end:  # the id may be there
                        connection.refuse(too_large(max_size), line)
                elif line and not line.isspace():
                    connection.receive(line)
            connection.drain(_GRACE_SECONDS)
    finally:
        connection.close()
        record_duration(None)
        os.close(source)


@contextlib.contextmanager
def claim_streams_early() -> Iterator[None]:
    """Keep stdin and stdout for `serve_stdio` from here on. A failed block gives them back."""
    stdout = sys.stdout
    _claimed_early.append(_claim_streams())
    try:
        yield
    except BaseException:
        sys.stdout = stdout
        if _claimed_early:
            for standard, claimed in enumerate(_claimed_early.pop()):
                os.dup2(claimed, standard)
                os.close(claimed)
        raise


def _read(descriptor: int) -> bytes:
    if os.name != "posix":  # Windows cannot poll a pipe.
        return call_blocking(os.read, descriptor, 1 << 16)
    # `os.read` alone would miss a Ctrl-C that lands just before it, and gevent does not patch it.
    while not select.select([descriptor], [], [], SIGNAL_POLL)[0]:
        pass
    return os.read(descriptor, 1 << 16)


def _claim_streams() -> tuple[int, int]:
    """Move stdin and stdout to new descriptors, where no other code or child process uses them."""
    source, sink = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout.flush()  # only now, so that what was printed earlier goes to stderr too
    sys.stdout = sys.stderr
    return source, sink


class _StdoutTransport(Transport):
    """Its `send` blocks, so a client that does not read pauses the tools and fills no queue."""

    def __init__(self, name: str, descriptor: int) -> None:
        self.name = name
        self._descriptor: int | None = descriptor
        self._writing = threading.Lock()  # keeps lines whole, and guards `_descriptor`

    def start(self, receiver: Receiver, deadline: Deadline) -> None:
        """It is open already."""

    def send(self, message: Json, headers: Mapping[str, str], deadline: Deadline | None) -> None:
        rest = memoryview(encode(message) + b"\n")
        with self._writing, contextlib.suppress(OSError):
            while rest and self._descriptor is not None:
                rest = rest[os.write(self._descriptor, rest) :]
        if rest:
            raise ConnectionLost("The client has gone.")

    def close(self) -> None:
        if self._writing.acquire(timeout=1.0):  # else a write is stuck, and exiting will end it
            if self._descriptor is not None:
                os.close(self._descriptor)
            self._descriptor = None
            self._writing.release()
