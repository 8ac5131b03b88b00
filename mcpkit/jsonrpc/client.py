"""JSON-RPC for programs that have no use for MCP."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Callable
from typing import Any

from mcpkit.concurrency.futures import Steps, run
from mcpkit.concurrency.workers import Scheduler, check_callback
from mcpkit.deadline import DEFAULT, Deadline, Seconds
from mcpkit.errors import ConnectionLost
from mcpkit.jsonrpc.endpoint import Endpoint
from mcpkit.lifecycle import Closing, close_at_exit, reset_after_fork
from mcpkit.protocol.codec import to_json
from mcpkit.transports.base import Transport
from mcpkit.transports.choose import Target, choose_route
from mcpkit.transports.keywords import TransportKeywords, Unpack
from mcpkit.types import Json


class JsonRpcClient(Closing):
    """One JSON-RPC 2.0 connection, opened at once. It neither retries nor reconnects.

    Args:
        target: A command or URL as for `connect()`, whose options also apply, or a Transport.
        name: What errors and logs call the other side.
        timeout: Seconds that a request may take, unless it says otherwise.
        on_request: ``(method, params) -> result``, for the other side's requests. Raise
            RemoteError to answer with an error.
        on_notification: ``(method, params)``, called in order of arrival.
        cancel_method: The notification that tells the other side to stop a request that timed
            out or was cancelled, such as "$/cancelRequest". Its params are ``{"id": ...}``.

    Raises:
        ConfigError: The target or an option is wrong.
        MCPError: The connection could not be opened.
    """

    def __init__(
        self,
        target: Target | Transport,
        *,
        name: str | None = None,
        timeout: float | None = 30.0,
        on_request: Callable[[str, Any], Any] | None = None,
        on_notification: Callable[[str, Any], object] | None = None,
        cancel_method: str | None = None,
        **transport_options: Unpack[TransportKeywords],
    ) -> None:
        for what, callback in (("on_request=", on_request), ("on_notification=", on_notification)):
            if callback is not None:
                check_callback(callback, what)
        if not isinstance(target, Transport):
            target = choose_route(target, name, dict(transport_options)).open()
        self.name = target.name = name or target.name
        self.timeout = timeout
        self._endpoint = endpoint = _PlainEndpoint(target, Scheduler(self.name))
        endpoint.on_request, endpoint.on_notification = on_request, on_notification
        if cancel_method:
            endpoint.send_cancellation = lambda id: endpoint.notify(cancel_method, {"id": id})
        close_at_exit(endpoint)
        reset_after_fork(endpoint._after_fork)
        try:
            endpoint.open(Deadline(timeout))
        except BaseException:
            self.close()
            raise

    def request(self, method: str, params: Any = None, *, timeout: Seconds = DEFAULT) -> Any:
        """Send `method` with `params`, and return the result.

        Raises:
            RemoteError: The other side answered with an error.
            Timeout: No answer came within `timeout` seconds.
            ConnectionLost: The connection has ended.
        """
        return run(self._exchange(method, params, timeout))

    def submit(
        self, method: str, params: Any = None, *, timeout: Seconds = DEFAULT
    ) -> concurrent.futures.Future[Any]:
        """Like `request`, but return at once. The Future times out, and can be cancelled.

        Raises:
            InvalidArguments: `params` is not JSON.
            MCPError: From the Future, as for `request`.
        """
        return self._endpoint.scheduler.start(self._exchange(method, params, timeout))

    def notify(self, method: str, params: Any = None) -> None:
        """Send `method` with `params`, and expect no answer.

        Raises:
            ConnectionLost: The connection has ended.
        """
        self._endpoint.notify(method, to_json(params, "params", self.name))

    def close(self) -> None:
        """Fail what is pending and end the connection. Safe from any thread, and twice."""
        self._endpoint.close()

    def _exchange(self, method: str, params: Any, timeout: Seconds) -> Steps[Any]:
        deadline = Deadline(self.timeout if timeout is DEFAULT else timeout)
        return self._endpoint.exchange(method, to_json(params, "params", self.name), deadline)


class _PlainEndpoint(Endpoint):
    on_request: Callable[[str, Any], Any] | None
    on_notification: Callable[[str, Any], object] | None
    _inherited = False

    def request_received(self, request: Json) -> Any:
        if self.on_request is None:
            return super().request_received(request)
        return to_json(self.on_request(request["method"], request.get("params")), "result")

    def notification_received(self, method: str, params: Any) -> None:
        if self.on_notification:
            self.deliver(self.on_notification, method, params)

    def close(self) -> None:
        if not self._inherited:
            super().close()
            self.scheduler.close()

    def _after_fork(self) -> None:
        self._inherited = True
        message = f'The connection to "{self.name}" belongs to the parent process. Open a new one.'
        self.ended = ConnectionLost(message, server=self.name)
