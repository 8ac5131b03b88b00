"""Messages as lines on the standard streams of a child process."""

from __future__ import annotations

import collections
import os
import select
import signal
import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

from mcpkit.concurrency.futures import Condition, start_thread
from mcpkit.concurrency.workers import join_threads
from mcpkit.deadline import Deadline
from mcpkit.errors import ConnectFailed, ConnectionLost, ServerExited
from mcpkit.lifecycle import call_blocking, lazy_import, stop_if_forked
from mcpkit.protocol import codec
from mcpkit.transports.base import Channel, Receiver, RequestId
from mcpkit.types import Json
from mcpkit.wire.command import Word, resolve
from mcpkit.wire.environment import child_environment, withheld_logins
from mcpkit.wire.process import Descriptor, Output, Process

_CHUNK = 64 * 1024
# Windows cannot poll a pipe. There a blocked read or write ends when the job object is killed.
_CAN_POLL = hasattr(select, "poll")
# A write this short goes in whole or not at all.
_ATOMIC = select.PIPE_BUF if _CAN_POLL else 0
_POLL_MS = 50


class StdioTransport(Channel):
    """Runs a command. A daemon logs its stderr, and ends when the command does."""

    _writer: PipeWriter
    _drain: threading.Thread | None = None
    _closed = False

    def __init__(
        self,
        command: Sequence[str],
        *,
        name: str,
        max_size: int = codec.MAX_MESSAGE_SIZE,
        env: Mapping[str, object] | None = None,
        cwd: Word | None = None,
        inherit_env: bool = False,
    ) -> None:
        self.name = name
        self._command = command
        self.max_size = max_size
        self._env = child_environment(env or {}, inherit=inherit_env)
        self._cwd = None if cwd is None else os.path.expanduser(cwd)
        self._withheld = withheld_logins(self._env, env or {})
        self._stderr = Output(name, "stderr", command, self._env)
        self._noise = Output(name, "stdout", command, self._env)
        self._starting = threading.Lock()  # so that `close` finds all of a process or none

    def start(self, receiver: Receiver, deadline: Deadline) -> None:
        with self._starting:
            if self._closed:
                raise self._lost("was closed before it started")
            try:
                command = resolve(self._command, self._env, self._cwd)
                self._process = process = Process(command, self._env, self._cwd)
            except (OSError, ValueError) as error:
                message = f'"{self.name}" could not be started: {error}'
                raise ConnectFailed(message, server=self.name) from None
            self._writer = PipeWriter(process.stdin, self.name, on_broken=self._stop)
            stderr = read_chunks(process.stderr, process.gone)
            try:
                self._drain = start_thread(f"stderr {self.name}", self._stderr.drain, stderr)
            except BaseException:  # with no reader, nothing else would end the process
                self.release()
                raise

    def send(self, message: Json, headers: Mapping[str, str], deadline: Deadline | None) -> None:
        # Only our own requests have a deadline; a reply's id is the other side's.
        self._writer.write(codec.encode(message) + b"\n", message["id"] if deadline else None)

    def read(self) -> Iterator[bytes | bytearray | codec.Overflow]:
        process = self._process
        yield from codec.split_lines(read_chunks(process.stdout, process.gone), self.max_size)
        # Its streams close a moment before its exit status and its last output can be had.
        if process.exited.wait(0.5):
            self._writer.close()
            join_threads([self._drain], 0.5)
        raise self._cause_of_end()

    def skipped(self, data: bytes | bytearray) -> None:
        self._noise.add(data)

    def release(self) -> None:
        self._stop()
        join_threads([self._drain], 1.0)
        self._process.release()

    def abort(self, request_id: RequestId) -> bool:
        return self._writer.withdraw(request_id)

    def close(self) -> None:
        with self._starting:
            self._closed = True
        if self._drain:
            self._stop()

    def diagnosis(self) -> str:
        noise = self._noise.quoted("On stdout, which is for messages alone, it wrote:")
        text = self._stderr.quoted("Its last output:") + noise
        if self._withheld:
            names = " and ".join(self._withheld)
            text += f"\nIt got {names} without the login. If it needs that, pass it in env=."
        return text

    def _stop(self) -> None:
        self._process.stop(self._writer.close)

    def _cause_of_end(self) -> ConnectionLost:
        status = self._process.returncode
        if status is None:
            return self._lost(f"closed its output before answering.{self.diagnosis()}")
        how = f"exited with status {status}"
        if status < 0:
            names = {known.value: known.name for known in signal.Signals}
            how = f"was killed by {names.get(-status, f'signal {-status}')}"
        message = f'"{self.name}" {how} before answering.{self.diagnosis()}'
        return ServerExited(
            message, server=self.name, returncode=status, stderr=self._stderr.tail()
        )

    def _lost(self, what: str) -> ConnectionLost:
        return ConnectionLost(f'"{self.name}" {what}', server=self.name)


def read_chunks(source: Descriptor, stop: Descriptor) -> Iterator[bytes]:
    """Read to the end, or, once `stop` is readable, as much as a pipe can hold."""
    if not _CAN_POLL:
        yield from iter(lambda: call_blocking(os.read, source.number, _CHUNK), b"")
        return
    poller = select.poll()
    poller.register(source.number, select.POLLIN)
    poller.register(stop.number, select.POLLIN)
    last_reads = 16
    while last_reads:
        ready = dict(poller.poll())
        stop_if_forked()
        if source.number not in ready:
            return
        chunk = os.read(source.number, _CHUNK)
        if not chunk:
            return
        if stop.number in ready:  # a grandchild may hold the pipe, and write for ever
            last_reads -= 1
        yield chunk


class PipeWriter:
    """Writes messages whole and in order, and never blocks the sender.

    A short message goes straight into the pipe. Any other is left to a thread, where Ctrl-C
    cannot cut it in half. That daemon starts with the first such message and ends at `close()`,
    or when the pipe breaks, which it reports to `on_broken`.
    """

    def __init__(self, sink: Descriptor, name: str, on_broken: Callable[[], object]) -> None:
        if _CAN_POLL:
            os.set_blocking(sink.number, False)
        self._sink = sink
        self._name = name
        self._on_broken = on_broken
        self._changed = Condition()  # guards everything below
        self._unsent: collections.OrderedDict[Hashable, bytes] = collections.OrderedDict()
        # The latest messages to enter the pipe, with their sizes: more than it can hold.
        self._latest: collections.deque[tuple[Hashable, int]] = collections.deque(maxlen=2048)
        self._writing = False
        self._closed = False
        self._thread: threading.Thread | None = None

    def write(self, data: bytes, key: Hashable = None) -> None:
        """Send `data`. After `close()` it is only kept, for `withdraw(key)` to find."""
        with self._changed:
            if len(data) <= _ATOMIC and not (self._unsent or self._writing or self._closed):
                self._latest.append((key, len(data)))
                try:
                    os.write(self._sink.number, data)
                    return
                except OSError:  # full or broken: the thread deals with both
                    self._latest.pop()
            self._unsent[object() if key is None else key] = data
            if self._thread is None and not self._closed:
                self._thread = start_thread(f"writer {self._name}", self._run)
            self._changed.notify()

    def withdraw(self, key: Hashable) -> bool:
        """Take a message back. False if the other side may have read it."""
        with self._changed:
            return self._unsent.pop(key, None) is not None

    def close(self) -> None:
        """End the stream, after giving queued messages a moment to go out."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        join_threads([self._thread], 0.5)
        with self._changed:
            # On Windows, closing waits for a blocked write. `Process.release` closes it later.
            if self._sink.number >= 0 and (_CAN_POLL or not self._writing):
                self._reclaim_unread()
                self._sink.close()
                self._sink.number = -1
        join_threads([self._thread], 0.5)

    def _run(self) -> None:
        with self._changed:
            if self._thread is not threading.current_thread():
                return  # see `start_thread`
        try:
            while self._await_message():
                self._await_room()  # until there is some, the message can still be withdrawn
                self._write_next()
        except OSError:
            self._on_broken()

    def _await_message(self) -> bool:
        with self._changed:
            self._writing = False
            self._changed.wait_for(lambda: self._unsent or self._closed)
            return bool(self._unsent)

    def _write_next(self) -> None:
        with self._changed:
            if not self._unsent:
                return
            key, data = self._unsent.popitem(last=False)
            self._latest.append((key, len(data)))
            self._writing = True
        rest = memoryview(data)
        try:
            rest = rest[self._write_some(rest) :]
            while rest:
                self._await_room()
                rest = rest[self._write_some(rest) :]
        except BrokenPipeError:
            with self._changed:
                self._unsent[key] = b""  # nobody acts on part of a message
            raise

    def _write_some(self, data: memoryview) -> int:
        stop_if_forked()
        if not _CAN_POLL:
            return call_blocking(os.write, self._sink.number, data)
        with self._changed:  # so that the descriptor is not closed and reused under us
            try:
                return os.write(self._sink.number, data)
            except BlockingIOError:
                return 0

    def _await_room(self) -> None:
        if not _CAN_POLL:
            return
        events = 0
        while not events:  # in short waits, since closing the descriptor does not end one
            events = self._poll(_POLL_MS)
        if events & ~select.POLLOUT:
            raise BrokenPipeError

    def _poll(self, milliseconds: int) -> int:
        number = self._sink.number
        if number < 0:
            return select.POLLNVAL
        poller = select.poll()
        poller.register(number, select.POLLOUT)
        return dict(poller.poll(milliseconds)).get(number, 0)

    def _reclaim_unread(self) -> None:
        """What still lies in a pipe that has no reader left provably never arrived."""
        if sys.platform == "linux" and self._poll(0) & select.POLLERR:
            with lazy_import("fcntl", "termios"):
                import fcntl
                import termios

            count = fcntl.ioctl(self._sink.number, termios.FIONREAD, bytes(4))
            unread = int.from_bytes(count, sys.byteorder)
            while self._latest and self._latest[-1][1] <= unread:
                key, size = self._latest.pop()
                self._unsent[key] = b""
                unread -= size
