"""The unruly server over Streamable HTTP (both eras), HTTP+SSE and WebSocket.

Over HTTP, a reply that comes first goes out as JSON, and otherwise a stream.
"""

import atexit
import contextlib
import functools
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
from websockets import ConnectionClosed
from websockets.sync import server as websockets

from tests.support.unruly import Unruly
from tests.support.waiting import eventually

URLS = {
    "http": "http://127.0.0.1:{}/mcp",
    "sse": "http://127.0.0.1:{}/sse",
    "websocket": "ws://127.0.0.1:{}/mcp",
}
LAUNCHING = threading.Lock()


@contextlib.contextmanager
def serve(kind, harness, port=0):
    """Run the server in another process, and point `harness` at it. Gives the port.

    Given a `port` that is taken, an HTTP server stands by until it is free.
    """
    pid, port = start(kind, port, str(harness.journal), *harness.quirks)
    harness.target = URLS[kind].format(port)
    harness.process = process = psutil.Process(pid)
    try:
        yield port
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
        # Not `process.wait()`, whose descriptor gevent would close only during the next test.
        eventually(lambda: not process.is_running())


def start(*arguments):
    """Gives the process id and the port."""
    with LAUNCHING:
        process = launcher()
        print(json.dumps(arguments), file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())


@functools.cache
def launcher():
    """One for all tests: forking it costs a tenth of starting Python for each of them."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-m", __name__]
    process = subprocess.Popen(command, cwd=Path(__file__).parents[2], text=True, **pipes)
    atexit.register(process.communicate)
    return process


class Channel:
    """What all channels share. A client that has gone is no error."""

    unruly = None
    stalled = False

    def __init__(self, sock):
        self.socket = sock
        self.lock = threading.RLock()
        self.gone = False

    def send(self, message):
        self.write(json.dumps(message, ensure_ascii=False).encode())

    def drop(self):
        self.gone = True
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def stall(self):
        Channel.stalled = True

    def trickle(self):
        while not self.gone:
            self.drip()
            time.sleep(0.01)

    def put(self, data):
        try:
            with self.lock:
                self.socket.sendall(data)
        except OSError:
            self.gone = True

    @classmethod
    def wait_while_stalled(cls):
        while cls.stalled and not os.path.exists(f"{cls.unruly.journal}.go"):
            time.sleep(0.01)


class Stream(Channel):
    """The response to one HTTP request."""

    def __init__(self, sock, headers=""):
        super().__init__(sock)
        self.headers = headers
        self.begun = False

    def write(self, data):
        self.chunk(b"data: %s\n\n" % data.rstrip(b"\n"))

    def drip(self):
        self.chunk(b" ")

    def head(self, kind, body=b""):
        self.begun = True
        self.put(f"HTTP/1.1 200 OK\r\n{self.headers}Content-Type: {kind}\r\n\r\n".encode() + body)

    def begin(self):
        if not self.begun:
            self.head("text/event-stream\r\nTransfer-Encoding: chunked")

    def chunk(self, data):
        with self.lock:
            if not self.gone:
                self.begin()
                self.put(b"%x\r\n%s\r\n" % (len(data), data))


class Answer(Stream):
    """The response to a POST, which ends with the reply."""

    replied = False

    def send(self, message):
        with self.lock:
            if "method" in message:
                return super().send(message)
            if self.begun:
                super().send(message)
                self.chunk(b"")
            elif not self.gone:
                data = json.dumps(message, ensure_ascii=False).encode()
                self.head(f"application/json\r\nContent-Length: {len(data)}", data)
            self.replied = self.gone = True


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    sessions = {}  # noqa: RUF012

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def status(self, code):
        self.wfile.write(b"HTTP/1.1 %d X\r\nContent-Length: 0\r\n\r\n" % code)

    def message(self):
        Channel.wait_while_stalled()
        size = int(self.headers["Content-Length"])
        if len(body := self.rfile.read(size)) < size:
            raise ConnectionResetError
        return json.loads(body)

    def wait_for_input(self):
        """Until the client hangs up or sends its next request."""
        select.select([self.connection], [], [])


class Streamable(Handler):
    def do_POST(self):
        unruly, message, headers = Channel.unruly, self.message(), ""
        known = self.headers["Mcp-Session-Id"] in self.sessions
        if message.get("method") == "initialize" and not unruly.stateless:
            self.sessions[session := os.urandom(8).hex()] = None
            headers = f"Mcp-Session-Id: {session}\r\n"
        elif not (unruly.stateless or known or message.get("method") == "server/discover"):
            return self.status(404)
        stream = Answer(self.connection, headers)
        if not (work := unruly.receive(message, stream)):
            return self.status(202)
        threading.Thread(target=work, daemon=True).start()
        self.wait_for_input()
        with stream.lock:
            if not stream.replied:
                self.close_connection = stream.gone = True
                if unruly.stateless:
                    unruly.cancelled(message["id"])

    def do_GET(self):
        self.status(405)

    def do_DELETE(self):
        self.sessions.pop(self.headers["Mcp-Session-Id"], None)
        self.status(200)


class OldSSE(Handler):
    def do_GET(self):
        path = f"/messages?session={os.urandom(8).hex()}"
        self.sessions[path] = stream = Stream(self.connection)
        stream.chunk(f"event: endpoint\ndata: {path}\n\n".encode())
        self.wait_for_input()
        del self.sessions[path]
        self.close_connection = stream.gone = True

    def do_POST(self):
        message = self.message()
        if not (stream := self.sessions.get(self.path)):
            return self.status(405 if self.path == "/sse" else 404)
        work = Channel.unruly.receive(message, stream)
        self.status(202)
        return work and threading.Thread(target=work, daemon=True).start()


class Socket(Channel):
    def __init__(self, connection):
        super().__init__(connection.socket)
        self.connection = connection

    def write(self, data):
        with contextlib.suppress(ConnectionClosed):
            self.connection.send(data.rstrip(b"\n"), text=True)

    def trickle(self):
        self.put(b"\x81\x7f" + (1 << 20).to_bytes(8, "big"))
        super().trickle()

    def drip(self):
        self.put(b" ")


def talk(connection):
    channel = Socket(connection)
    with contextlib.suppress(ConnectionClosed):
        for data in connection:
            Channel.wait_while_stalled()
            if work := Channel.unruly.receive(json.loads(data), channel):
                threading.Thread(target=work, daemon=True).start()


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def serve_forever(self):
        while not self.socket.getsockname()[1]:
            time.sleep(0.2)
            with contextlib.suppress(OSError):
                self.server_bind()
                self.server_activate()
        super().serve_forever()


def run_server(lifeline, kind, port, journal, *quirks):
    Channel.unruly, address = Unruly(journal, quirks), ("127.0.0.1", port)
    if kind == "websocket":
        limitless = {"max_size": None, "ping_interval": None, "compression": None}
        server = websockets.serve(talk, *address, subprotocols=["mcp"], **limitless)
    else:
        server = Server(address, Streamable if kind == "http" else OldSSE, port == 0)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(json.dumps([os.getpid(), port or server.socket.getsockname()[1]]), flush=True)
    os.read(lifeline, 1)
    os._exit(0)


def launch_servers():
    """Starts one for each line of input. They end with this process, and it with the tests."""
    lifeline, held = os.pipe()
    if os.name == "posix":
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that a killed server leaves no zombie
    for line in sys.stdin:
        if os.name == "nt":
            subprocess.Popen([sys.executable, "-m", __spec__.name, line], stdin=lifeline, stdout=1)
        elif os.fork() == 0:
            os.close(held)
            run_server(lifeline, *json.loads(line))


if __name__ == "__main__":
    if sys.argv[1:]:
        run_server(0, *json.loads(sys.argv[1]))
    launch_servers()
