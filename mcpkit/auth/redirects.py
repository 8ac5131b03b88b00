"""Sending the user to a login page, and receiving the redirect that ends the login."""

from __future__ import annotations

import builtins
import concurrent.futures
import contextlib
import os
import select
import selectors
import socket
import sys
import types
from collections.abc import Callable
from urllib.parse import urlsplit

from mcpkit.auth.code_flow import Answer, read_answer
from mcpkit.auth.settings import Settings
from mcpkit.auth.tokens import cannot_log_in
from mcpkit.concurrency.workers import Pool
from mcpkit.errors import AuthError, MCPError
from mcpkit.lifecycle import lazy_import, no_fork, reset_after_fork
from mcpkit.text import excerpt

#: Gives the seconds to wait before asking again, and raises once the login must end.
Poll = Callable[[], float]

# Nothing listens here: the user copies the address from the browser.
_DEFAULT_REDIRECT = "http://127.0.0.1:47600/callback"
_MAX_REQUEST = 64 * 1024
_MAX_CONNECTIONS = 32


class ManualRedirect:
    """One login whose redirect URL is pasted by the user, or returned by a `login=` function."""

    def __init__(self, settings: Settings, server: str, poll: Poll) -> None:
        self.redirect_uri = settings.redirect_uri or _DEFAULT_REDIRECT
        self._server = server
        self._poll = poll
        self._function = settings.login if callable(settings.login) else self._ask_to_paste
        # Opening a browser and a login= function cannot be interrupted, so they get a thread.
        self._worker = Pool().lane(f"login {server}", 1)

    def authorize(self, url: str, state: str) -> Answer:
        """The parameters with which the authorization server answered the request at `url`."""
        job = self._worker.submit(self._function, url)
        while not job.done():
            concurrent.futures.wait([job], self._poll())
        error = job.exception()
        if error and not isinstance(error, MCPError):
            why = f"the login= function raised {excerpt(repr(error))}"
            raise cannot_log_in(self._server, why) from error
        answer = read_answer(str(job.result()).strip())
        if answer.get("state") != state:
            raise AuthError(
                f'That address does not answer this login to "{self._server}". It should start '
                f"with {self.redirect_uri} and hold state={state}.",
                server=self._server,
            )
        return answer

    def close(self) -> None:
        self._worker.pool.close(timeout=0.2)

    def _ask_to_paste(self, url: str) -> str:
        _tell(
            f'To log in to "{self._server}", open this address in any browser:\n\n{url}\n\n'
            "You will end on a page that may fail to load. Copy its address and paste it here."
        )
        line = ""
        try:
            while not line.strip():
                line = self._read_line()
        except (EOFError, OSError, NotImplementedError):  # the last is a notebook's with no user
            message = f'The login to "{self._server}" needs a pasted address, but has no input.'
            raise AuthError(message, server=self._server) from None
        return line

    def _read_line(self) -> str:
        # An abandoned input() would take the program's next line, so we read only bytes that are
        # ready. That cannot be done on Windows, nor where a notebook has replaced `input`.
        can_wait = False
        if isinstance(builtins.input, types.BuiltinFunctionType):
            with contextlib.suppress(OSError, TypeError, ValueError):
                select.select([sys.stdin], [], [], 0)
                can_wait = True
        if not can_wait:
            return input()
        line = b""
        while not line.endswith(b"\n") and len(line) < _MAX_REQUEST:
            while not select.select([sys.stdin], [], [], self._poll())[0]:
                pass
            byte = os.read(sys.stdin.fileno(), 1)
            if not byte:
                break
            line += byte
        if not line:
            raise EOFError
        return line.decode(errors="replace")


class LoopbackRedirect(ManualRedirect):
    """Opens this machine's browser, and listens on loopback for it to come back (RFC 8252)."""

    def __init__(self, settings: Settings, server: str, poll: Poll) -> None:
        super().__init__(settings, server, poll)
        self._requests: dict[socket.socket, bytes] = {}
        uri = settings.redirect_uri or "http://127.0.0.1:0"
        try:
            self._listener = _listen(uri)
        except OSError as error:
            raise cannot_log_in(server, f"cannot listen at {uri} ({error.strerror})") from None
        port = self._listener.getsockname()[1]
        self.redirect_uri = settings.redirect_uri or f"http://127.0.0.1:{port}/callback"
        reset_after_fork(self._close_sockets)

    def authorize(self, url: str, state: str) -> Answer:
        with lazy_import("webbrowser"):
            import webbrowser

        _tell(f'Log in to "{self._server}" in your browser. If none opens, go to:\n\n{url}\n')
        self._worker.post(webbrowser.open, url)
        # Browsers open spare connections and leave them silent, so all are read side by side.
        with selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            while True:
                for ready, _ in selector.select(self._poll()):
                    if ready.fileobj is self._listener:
                        self._accept(selector)
                        continue
                    answer = self._receive(ready.data, selector, state)
                    if answer:
                        return answer

    def close(self) -> None:
        self._close_sockets()
        super().close()

    def _close_sockets(self) -> None:
        for connection in (self._listener, *self._requests):
            connection.close()

    def _accept(self, selector: selectors.BaseSelector) -> None:
        with contextlib.suppress(OSError):
            connection, _ = self._listener.accept()
            if len(self._requests) >= _MAX_CONNECTIONS:
                connection.close()
                return
            connection.setblocking(False)
            self._requests[connection] = b""
            selector.register(connection, selectors.EVENT_READ, connection)

    def _receive(
        self, connection: socket.socket, selector: selectors.BaseSelector, state: str
    ) -> Answer | None:
        answer = None
        with contextlib.suppress(OSError):
            more = connection.recv(_MAX_REQUEST)
            request = self._requests[connection] = self._requests[connection] + more
            if more and b"\r\n\r\n" not in request and len(request) < _MAX_REQUEST:
                return None
            target = request.decode(errors="replace").partition(" ")[2].partition(" ")[0]
            parameters = read_answer(target)
            if parameters.get("state") != state:
                connection.sendall(_page("404 Not Found", "No login waits for this address."))
            else:
                answer = parameters
                outcome = "You can close this page" if "code" in answer else "The login failed"
                connection.sendall(_page("200 OK", f"{outcome}. Go back to your program."))
        selector.unregister(connection)
        del self._requests[connection]
        connection.close()
        return answer


def _listen(uri: str) -> socket.socket:
    parts = urlsplit(uri)
    host = "127.0.0.1" if parts.hostname == "localhost" else str(parts.hostname)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with no_fork:
        listener = socket.create_server(
            (host, 80 if parts.port is None else parts.port), family=family
        )
    listener.setblocking(False)
    return listener


def _page(status: str, text: str) -> bytes:
    return (
        f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(text)}\r\n"
        f"Cache-Control: no-store\r\nConnection: close\r\n\r\n{text}"
    ).encode()


def _tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
