"""Hearing from a server between calls: its streams of news, and what a new connection renews."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from mcpkit.client.call import Call
from mcpkit.client.connection import FEATURES, Connection
from mcpkit.concurrency.futures import Expired, Future, Steps
from mcpkit.concurrency.workers import Scheduler
from mcpkit.deadline import Deadline
from mcpkit.errors import MCPError, ProtocolError, RemoteError, Timeout
from mcpkit.retry import ENDLESS, Attempts, Retry
from mcpkit.types import Json

log = logging.getLogger("mcpkit")

#: An era's `request`, given the call and the request's id, if that is chosen already.
SendOnce = Callable[[Call, int | None], Steps[Any]]

_RECONNECT = Retry(attempts=ENDLESS, max_backoff=30.0)
_RELISTEN = Retry(attempts=4, max_backoff=30.0)
# A stream that lasted this long was healthy, and is opened again at once.
_HEALTHY_SECONDS = 0.5


class ListenRequests:
    """The streams of one stateless connection. Each is a ``subscriptions/listen`` left open."""

    def __init__(self, connection: Connection, request: SendOnce) -> None:
        self._connection = connection
        self._request = request
        self._streams: dict[str, Future[None]] = {}  # by URI
        self._list_stream: Future[None] | None = None

    def watch_lists(self, announces_changes: Callable[[str], bool]) -> None:
        """Open a stream for the lists whose changes the server announces, if there are any."""
        wanted = {f"{one}ListChanged": True for one in FEATURES if announces_changes(one)}
        if wanted and self._connection.watches_lists:
            call = Call(self._connection.name, "subscriptions/listen", {"notifications": wanted})
            self._list_stream = self._connection.scheduler.start(self._listen(call, Future()))

    def is_watching_lists(self) -> bool:
        return self._list_stream is not None and not self._list_stream.done()

    def change_subscription(self, call: Call) -> Steps[Json]:
        """Each subscription is a stream of its own."""
        uri, name = str(call.params.get("uri")), call.server
        if old := self._streams.pop(uri, None):
            old.cancel()
        if call.method == "resources/unsubscribe":
            return {}
        params = {"notifications": {"resourceSubscriptions": [uri]}}
        listen = Call(name, "subscriptions/listen", params, call.meta, call.headers)
        acknowledged: Future[Json] = Future()
        stream = self._connection.scheduler.start(self._listen(listen, acknowledged))
        try:
            if not (yield acknowledged, call.deadline).get("resourceSubscriptions"):
                raise ProtocolError(f'"{name}" declined the subscription.', server=name)
            self._streams[uri] = stream
        except Expired:
            message = f'"{name}" did not finish {call.method} within {call.deadline.seconds:g} s.'
            raise Timeout(message, server=name) from None
        finally:
            if self._streams.get(uri) is not stream:
                stream.cancel()
        return {}

    def _listen(self, call: Call, acknowledged: Future[Json]) -> Steps[None]:
        """Keep a stream open for as long as the connection lasts, unless the server refuses it."""
        connection = self._connection
        attempts = Attempts(_RELISTEN, healthy_after=_HEALTHY_SECONDS)
        refusals = 0  # in a row

        def note_opening(accepted: Future[Json]) -> None:
            if not accepted.cancelled() and accepted.exception() is None:
                attempts.opened()

        while True:
            stream = next(connection.ids)
            # The first stream's acknowledgement is the caller's, and later ones are ours.
            accepted = Future() if acknowledged.done() else acknowledged
            accepted.watch(note_opening)
            connection.acknowledgements[stream] = accepted
            try:
                yield from self._request(call, stream)
            except MCPError as error:
                accepted.fail(error)
                is_refused = isinstance(error, RemoteError)
                if connection.ended or (is_refused and acknowledged.exception()):
                    return
                refusals = refusals + 1 if is_refused and accepted.exception() else 0
                if refusals == _RELISTEN.attempts:
                    self._give_up_listening(call, error)
                    return
            finally:
                del connection.acknowledgements[stream]
            if delay := attempts.delay_to_reopen():
                yield from connection.scheduler.sleep(Deadline(delay))
            connection.changes.update(FEATURES)  # we may have missed some

    def _give_up_listening(self, call: Call, error: MCPError) -> None:
        for uri in call.params["notifications"].get("resourceSubscriptions", ()):
            self._connection.subscriptions.pop(uri, None)  # so that `subscribe` asks anew
        self._connection.deliver(log.warning, "A subscription could not be renewed: %s", error)


def reconnect(
    scheduler: Scheduler,
    connect: Callable[[Deadline], Steps[Any]],
    is_listening: Callable[[], bool],
) -> Steps[None]:
    """Connect anew for a user who waits for news, and so may make no call that would."""
    attempts = Attempts(_RECONNECT)

    def choose_delay(error: MCPError) -> float | None:
        return attempts.delay_after(error, harmless=True) if is_listening() else None

    try:
        yield from scheduler.repeat(lambda: connect(Deadline(None)), choose_delay)
    except MCPError as error:
        if is_listening():
            scheduler.notifications.post(log.warning, "Stopped listening: %s", error)


def renew_subscription(connection: Connection, request: SendOnce, uri: str) -> Steps[None]:
    """Subscribe on a new connection. If the server refuses, the subscription is dropped."""
    deadline = Deadline(connection.options.timeout)
    call = Call(connection.name, "resources/subscribe", {"uri": uri}, deadline=deadline)
    attempts = Attempts(connection.options.retry, deadline)

    def subscribe() -> Steps[None]:
        if uri in connection.subscriptions:
            yield from request(call, None)

    def choose_delay(error: MCPError) -> float | None:
        return None if connection.ended else attempts.delay_after(error, harmless=True)

    try:
        yield from connection.scheduler.repeat(subscribe, choose_delay)
    except MCPError as error:
        if not connection.ended:  # or else the next connection will try again
            connection.subscriptions.pop(uri, None)
            connection.deliver(log.warning, "A subscription could not be renewed: %s", error)
