"""The one WebSocket connection. It carries messages, and has no idea what is in them."""

from __future__ import annotations

import base64
import collections
import contextlib
import hashlib
import os
import selectors
import socket
import ssl
import sys
import threading
from collections.abc import Callable, Generator, Hashable, Iterator
from typing import Any

from websocket import ABNF

from mcpkit.concurrency.futures import Condition, start_thread
from mcpkit.concurrency.workers import join_threads
from mcpkit.deadline import Deadline
from mcpkit.errors import ConfigError, ConnectionLost, ProtocolError
from mcpkit.lifecycle import reset_after_fork
from mcpkit.protocol.codec import Overflow
from mcpkit.text import excerpt
from mcpkit.wire.http import Credentials, HTTPSession
from mcpkit.wire.http_adapter import take_socket
from mcpkit.wire.sockets import Selector
from mcpkit.wire.urls import as_http, origin, shown

_TEXT, _BINARY, _CLOSE, _PING, _PONG = 1, 2, 8, 9, 10
_NORMAL = (1000).to_bytes(2, "big")
# So many pings in a row may go unanswered: a server may be busy with a tool.
_PINGS = 3
_DAY = 86_400
_CHUNK = 256 * 1024
_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"  # RFC 6455, section 1.3
# On Windows, `select` does not notice that we have shut the socket down.
_WAIT_STEP = 0.1 if sys.platform == "win32" else _DAY
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class WebSocket:
    """One connection to a ws:// or wss:// URL. It is opened once and never reused.

    `options` are those of `HTTPSession`. A ping goes out after `keepalive` seconds of silence.
    A daemon writes, where Ctrl-C cannot cut a frame in half, and ends with the connection. Once it
    is open, one thread must `read` it to its end. In a forked child the connection is closed.

    Args:
        before_write: Given the key of each message just before it is written, on the writer's
            thread. It may block briefly, and may `withdraw` the message.

    Attributes:
        http_url: Where the handshake goes.
    """

    def __init__(
        self,
        url: str,
        *,
        name: str | None = None,
        subprotocol: str | None = None,
        keepalive: float | None = 20.0,
        before_write: Callable[[Hashable], None] = lambda key: None,
        **options: Any,
    ) -> None:
        if origin(url)[0] not in ("ws", "wss"):
            raise ConfigError(f'"{shown(url)}" is not a ws:// or wss:// URL.')
        is_seconds = isinstance(keepalive, int | float) and 0 <= keepalive <= _DAY
        if not (keepalive is None or is_seconds):
            raise ConfigError(f"keepalive= takes seconds up to {_DAY}, or None; not {keepalive!r}.")
        self.name = name or shown(url)
        self.http_url = as_http(url)
        self._http = HTTPSession(self.http_url, name=self.name, **options)
        self._subprotocol = subprotocol
        self._keepalive = keepalive or None
        self._before_write = before_write
        self._silences = 0  # pings in a row that got no answer
        self._changed = Condition()  # guards everything below
        self._unsent: collections.OrderedDict[Hashable, tuple[int, bytes]]
        self._unsent = collections.OrderedDict()
        self._closing = False
        self._stream: Stream | None = None
        self._writer: threading.Thread | None = None
        self._ended = threading.Event()  # set when `read` is over
        reset_after_fork(self._after_fork)

    @property
    def credentials(self) -> Credentials | None:
        """Those that the handshake used, if ``auth=`` is a `LoginAuth`."""
        return self._http.credentials

    def open(self, deadline: Deadline) -> None:
        """Connect, or raise an MCPError."""
        try:
            stream = upgrade(self._http, self._subprotocol, deadline)
        finally:
            self._http.close()
        with self._changed:
            if self._closing:
                stream.close()
                raise self._lost("was closed")
            self._stream = stream
            self._writer = start_thread(f"writer {self.name}", self._write, stream)

    def read(self) -> Generator[tuple[bytearray | Overflow, bool], None, None]:
        """Each message, and whether it came as binary. At the end, it raises ConnectionLost.

        Text is left as its UTF-8 bytes. A message over the size limit comes as `Overflow`.
        """
        stream = self._stream
        assert stream
        reader = FrameReader(lambda: self._receive(stream), self._http.max_size)
        goodbye = ""
        try:
            for opcode, payload in reader.messages():
                if isinstance(payload, Overflow) or opcode in (_TEXT, _BINARY):
                    yield payload, opcode == _BINARY
                elif opcode == _PING:
                    self._queue((self, _PONG), _PONG, bytes(payload))  # only the latest needs one
                elif opcode == _CLOSE:
                    goodbye = _code_and_reason(payload)
                    break
                del payload  # it may be huge, and the next may be long in coming
        except OSError as error:
            raise self._lost(f"broke: {excerpt(error.strerror or str(error))}") from None
        finally:
            self._queue_close(at_once=True)  # what is queued stays, for `withdraw` to find
            join_threads([self._writer], 0.1)
            stream.shut_down()
            join_threads([self._writer], 1.0)
            stream.close()
            self._ended.set()
        detail = f" ({goodbye})" if goodbye else ""
        raise self._lost(f"was closed by the other side{detail}")

    def send(self, data: bytes | str, key: Hashable = None, *, binary: bool = False) -> None:
        """Queue a message, without blocking. Raises ConnectionLost if it was not taken."""
        payload = data.encode() if isinstance(data, str) else data
        opcode = _BINARY if binary else _TEXT
        if key is None:
            key = object()
        if not self._queue(key, opcode, payload):
            raise self._lost("is closed")

    def withdraw(self, key: Hashable) -> bool:
        """Take a message back. False if the other side may have read it."""
        with self._changed:
            return self._unsent.pop(key, None) is not None

    def close(self) -> None:
        """Give queued messages a moment to go out, send a close frame, and end `read`."""
        self._queue_close(at_once=False)
        self._http.close()
        stream = self._stream
        if stream:
            self._ended.wait(0.5)
            stream.shut_down()
            join_threads([self._writer], 1.0)

    def _after_fork(self) -> None:
        self._changed, self._closing, self._stream = Condition(), True, None

    def _queue(self, key: Hashable, opcode: int, payload: bytes) -> bool:
        with self._changed:
            if self._closing:
                return False
            self._unsent[key] = (opcode, payload)
            if opcode in (_PING, _PONG):
                self._unsent.move_to_end(key, last=False)
            self._changed.notify()
            return True

    def _queue_close(self, *, at_once: bool) -> None:
        with self._changed:
            self._closing = True
            self._unsent[self, _CLOSE] = (_CLOSE, _NORMAL)
            self._unsent.move_to_end((self, _CLOSE), last=not at_once)
            self._changed.notify()

    def _write(self, stream: Stream) -> None:
        opcode = None
        try:
            while opcode != _CLOSE:
                with self._changed:
                    self._changed.wait_for(lambda: self._unsent)
                stream.await_room()  # until there is some, the message can still be withdrawn
                opcode = self._write_next(stream)
        except OSError:
            return  # the reader finds out too, after reading what did arrive

    def _write_next(self, stream: Stream) -> int | None:
        """Write the first frame, and give its opcode. None if another has become the first."""
        with self._changed:
            key = next(iter(self._unsent), None)
        self._before_write(key)
        with self._changed:
            if key not in self._unsent or key != next(iter(self._unsent)):
                return None
            opcode, payload = self._unsent.pop(key)
        rest = memoryview(ABNF.create_frame(payload, opcode).format())
        while True:
            rest = rest[stream.write(rest) :]
            if not rest:
                return opcode
            stream.await_room()
            self._silences = 0  # it is reading, and our ping has to wait its turn

    def _receive(self, stream: Stream) -> bytes:
        while True:
            chunk = stream.read(self._keepalive)
            if chunk is not None:
                break
            self._silences += 1
            if self._silences > _PINGS:
                raise TimeoutError(f"{_PINGS} pings went unanswered")
            self._queue((self, _PING), _PING, b"")
        self._silences = 0
        if not chunk:
            raise ConnectionResetError("it ended without a goodbye")
        return chunk

    def _lost(self, how: str) -> ConnectionLost:
        return ConnectionLost(f'The connection to "{self.name}" {how}.', server=self.name)


def _code_and_reason(close_frame: bytearray) -> str:
    code = int.from_bytes(close_frame[:2], "big") or ""
    return f"{code} {excerpt(close_frame[2:].decode(errors='replace'))}".strip()


class Stream:
    """A socket that never blocks, since TLS must not be read and written at the same moment."""

    def __init__(self, sock: socket.socket, early: bytes) -> None:
        self._socket = sock
        self._early = early
        self._lock = threading.Lock()  # held for each call on the socket
        self._is_shut_down = False

    def read(self, patience: float | None) -> bytes | None:
        """What has arrived, b"" at the end, or None if nothing comes in `patience` seconds."""
        if self._early:
            early, self._early = self._early, b""
            return early
        while True:
            with contextlib.suppress(*_WOULD_BLOCK), self._lock:
                return self._socket.recv(_CHUNK)
            if not self._wait(selectors.EVENT_READ, patience):
                return None

    def write(self, data: memoryview) -> int:
        """Write what there is room for, which may be nothing."""
        with contextlib.suppress(*_WOULD_BLOCK), self._lock:
            return self._socket.send(data[:_CHUNK])
        return 0

    def await_room(self) -> None:
        self._wait(selectors.EVENT_WRITE, None)

    def shut_down(self) -> None:
        """Wake the reader and the writer."""
        self._is_shut_down = True
        with contextlib.suppress(OSError), self._lock:
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # beneath TLS

    def close(self) -> None:
        with self._lock:
            self._socket.close()

    def _wait(self, event: int, patience: float | None) -> bool:
        with Selector() as selector:
            try:
                selector.register(self._socket, event)
            except ValueError:
                raise ConnectionAbortedError("closed") from None
            deadline = Deadline(patience)
            while not selector.select(min(deadline.remaining(), _WAIT_STEP)):
                if self._is_shut_down or deadline.expired():
                    return self._is_shut_down
            return True


def upgrade(http: HTTPSession, subprotocol: str | None, deadline: Deadline) -> Stream:
    """Open a WebSocket at the session's URL.

    The handshake is a request like any other, so deadline, TLS, proxies and auth all apply.
    """
    key = base64.b64encode(os.urandom(16))
    headers = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": key.decode(),
    }
    if subprotocol:
        headers["Sec-WebSocket-Protocol"] = subprotocol
    proof = base64.b64encode(hashlib.sha1(key + _GUID, usedforsecurity=False).digest()).decode()
    with http.send("GET", http.url, deadline, headers=headers) as response:
        if response.status >= 300:
            raise response.error()
        if response.status != 101 or response.headers.get("Sec-WebSocket-Accept") != proof:
            message = f'"{http.name}" is not a WebSocket server. Try its http:// or https:// URL.'
            raise ProtocolError(message, server=http.name)
        return Stream(*take_socket(response.raw))


_EDGE = 2048  # enough for the ids and names at the start of a MEW envelope
_LONGEST_CONTROL = 125


class FrameReader:
    """Reads from `receive`, which returns at least one byte or raises."""

    def __init__(self, receive: Callable[[], bytes], limit: int) -> None:
        self._receive = receive
        self._limit = limit
        self._chunk = memoryview(b"")

    def messages(self) -> Iterator[tuple[int, bytearray | Overflow]]:
        """Whole messages and control frames, with their opcodes. One too long gives its edges."""
        kind: int | None = None  # the opcode of the message that is being gathered
        message = bytearray()  # only its end, once it is over the limit
        start = b""  # that of a message which is over the limit
        while True:
            final, opcode, length = self._next_header(continuing=kind is not None)
            if opcode >= ABNF.OPCODE_CLOSE:
                yield opcode, self._read(length)
                continue
            kind = kind or opcode
            for piece in self._pieces(length):
                message += piece
                if not start and len(message) > self._limit:
                    start = bytes(message[:_EDGE])
                    yield kind, Overflow(start)
                if start:
                    message = message[-_EDGE:]
            if final:
                yield kind, Overflow(start, bytes(message)) if start else message
                kind, message, start = None, bytearray(), b""

    def _next_header(self, *, continuing: bool) -> tuple[bool, int, int]:
        """Whether the frame is its message's last, its opcode, and its length (RFC 6455, 5.2)."""
        first, second = self._read(2)
        final, reserved, opcode = bool(first & 0x80), first & 0x70, first & 0x0F
        masked, length = second & 0x80, second & 0x7F
        if length == 126:
            length = int.from_bytes(self._read(2), "big")
        elif length == 127:
            length = int.from_bytes(self._read(8), "big")
        if opcode >= ABNF.OPCODE_CLOSE:
            in_order = final and length <= _LONGEST_CONTROL
        else:
            in_order = continuing == (opcode == ABNF.OPCODE_CONT)
        if masked or reserved or opcode not in ABNF.OPCODES or not in_order:
            raise ConnectionError("it sent a frame that the WebSocket protocol does not allow")
        return final, opcode, length

    def _read(self, length: int) -> bytearray:
        return bytearray().join(self._pieces(length))

    def _pieces(self, length: int) -> Iterator[memoryview]:
        while length:
            chunk = self._chunk or memoryview(self._receive())
            piece, self._chunk = chunk[:length], chunk[length:]
            length -= len(piece)
            yield piece
