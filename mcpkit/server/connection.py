"""Serving one client for as long as it stays connected: over stdio, or in this process."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from mcpkit.concurrency.futures import Future, first_of
from mcpkit.concurrency.workers import MAX_BACKLOG, Scheduler
from mcpkit.deadline import Deadline
from mcpkit.errors import METHOD_NOT_FOUND, ConnectionLost, MCPError, RemoteError, ToolError
from mcpkit.jsonrpc.endpoint import Endpoint, reply_to
from mcpkit.protocol import LOG_LEVELS, META_SUBSCRIPTION
from mcpkit.protocol.codec import Overflow, salvage
from mcpkit.server import in_django, messages
from mcpkit.server.backlog import ByteLimit
from mcpkit.server.caller import CallerInfo, param
from mcpkit.server.methods import SLOW, Methods
from mcpkit.server.outcomes import busy
from mcpkit.server.registry import Registry
from mcpkit.server.tasks import require_tasks
from mcpkit.transports.base import RequestId, Transport
from mcpkit.types import Json, as_object

_MAX_WAITING_BYTES = 64 * 1024 * 1024
_SUBSCRIBING = ("subscriptions/listen", "resources/subscribe", "resources/unsubscribe")
# The members of a subscription's filter.
_LISTS = ("toolsListChanged", "promptsListChanged", "resourcesListChanged")
_URIS = "resourceSubscriptions"
# Takes the place of a stream's id, for what a client with a session subscribes to.
_SESSION = None


class _ReplyJob(NamedTuple):
    """The work of answering one message.

    Attributes:
        make: Gives the reply, or None. It is a job of `messages.batch_replies`.
        is_slow: It runs a served function.
    """

    make: Callable[[RemoteError | None], Json | None]
    is_slow: bool


def _ready(reply: Json) -> _ReplyJob:
    return _ReplyJob(lambda _: reply, is_slow=False)


class ServerConnection(Endpoint):
    """The server's side of one connection.

    The reading thread only dispatches messages, so it sees a cancellation at once. Users'
    functions run on a bounded pool. One more thread answers the other requests, in order.

    Args:
        network_transport: What OpenTelemetry calls the transport.
        user: Whom all the requests are for.
        may_begin: Asked about each tool call when its turn comes. False drops the call.
    """

    def __init__(
        self,
        transport: Transport,
        methods: Methods,
        workers: int,
        *,
        network_transport: str | None = None,
        user: object = None,
        may_begin: Callable[[RequestId], bool] = lambda request_id: True,
    ) -> None:
        super().__init__(transport, Scheduler(f"serving {transport.name}"))
        self.send_cancellation = self._send_cancellation
        self._methods = methods
        self._network_transport = network_transport
        self._user = user
        self._may_begin = may_begin
        self._calls = self.scheduler.lane("calls", workers)
        self._quick_requests = self.scheduler.notifications
        self._waiting = ByteLimit(_MAX_WAITING_BYTES)  # of messages that no thread has begun
        self._subscriptions = ChangeNotifier(methods.registry, self._notify_quietly, user)
        self._signing_key = os.urandom(32)
        # Needs no lock: the reading thread adds a request, and its job takes it out.
        self._unanswered: dict[RequestId, CallerInfo] = {}
        # What a client that has a session has told us. Only the reading thread uses these.
        self._capabilities: Json = {}
        self._log_level = "info"

    def receive(self, data: bytes | bytearray) -> None:
        """Take one message or batch, from the one thread that reads."""
        try:
            message = messages.parse(data)
        except RemoteError as error:
            return self.refuse(error, data)
        is_batch = isinstance(message, list)
        batch = message if is_batch else [message]
        # Replies and notifications are always taken, since a running function may wait for them.
        needs_reply = any(map(messages.needs_reply, batch))
        has_room = needs_reply and self._waiting.admit(len(data))
        dispatched = [self._dispatch(one, has_room) for one in batch]
        jobs = [job for job in dispatched if job]
        if jobs:
            self._queue(jobs, is_batch, admitted_size=len(data) if has_room else None)

    def refuse(self, error: RemoteError, message: bytes | bytearray | Overflow) -> None:
        """Answer a message that cannot be parsed, under its id if that can be read."""
        members = salvage(message)
        reply = messages.refusal(error, members.get("id") if "method" in members else None)
        has_room = self._waiting.admit(0)
        self._queue([_ready(reply)], is_batch=False, admitted_size=0 if has_room else None)

    def drain(self, grace: float) -> None:
        """The input has ended. Give the requests that are not cancelled `grace` seconds."""
        for request_id in list(self.pending):
            self.on_failure(request_id, ConnectionLost("The client has gone."))
        deadline = Deadline(grace)
        self._quick_requests.wait_until_idle(deadline.remaining())
        callers = list(self._unanswered.values())
        if not callers or not all(caller.cancellation.done() for caller in callers):
            self._calls.wait_until_idle(deadline.remaining())

    def close(self) -> None:
        self._subscriptions.close()
        for caller in list(self._unanswered.values()):
            caller.cancellation.resolve(None)
        self.scheduler.close()  # first, so that a reply that is being written gets out whole
        super().close()

    def notification_received(self, method: str, params: Any) -> None:
        request_id = as_object(params).get("requestId")
        if method == "notifications/initialized":
            self._subscriptions.begin_session()
        elif method == "notifications/cancelled" and isinstance(request_id, (str, int)):
            if caller := self._unanswered.get(request_id):
                caller.cancellation.resolve(None)
            self._subscriptions.end(request_id)

    def _send_cancellation(self, request_id: RequestId) -> None:
        self._notify_quietly("notifications/cancelled", {"requestId": request_id})

    def _dispatch(self, message: Any, has_room: bool) -> _ReplyJob | None:
        if refusal := messages.malformed_reply(message):
            return _ready(refusal)
        if not messages.is_request(message):
            self.on_message(message)
            return None
        if message["id"] in self._unanswered:
            return _ready(messages.refusal(messages.invalid_request("its id is in use")))
        if not has_room or len(self._unanswered) >= MAX_BACKLOG:
            return _ready(messages.refusal(busy("Too many requests are waiting"), message["id"]))
        self._remember_session(message["method"], as_object(message.get("params")))
        caller = self._unanswered[message["id"]] = CallerInfo(
            notify=self._notify_quietly,
            can_subscribe=True,
            user=self._user,
            account=self._user,
            network_transport=self._network_transport,
            signing_key=self._signing_key,
            capabilities=self._capabilities,
            log_level=self._log_level,
        )
        caller.ask = functools.partial(self._ask, caller.cancellation)
        respond = functools.partial(self._respond, message, caller)
        return _ReplyJob(respond, is_slow=message["method"] in SLOW)

    def _remember_session(self, method: str, params: Json) -> None:
        """Done while reading, since the client may send its next request before our reply."""
        if method == "initialize":
            self._capabilities = as_object(params.get("capabilities"))
        elif method == "logging/setLevel" and str(params.get("level")) in LOG_LEVELS:
            self._log_level = params["level"]

    def _respond(self, request: Json, caller: CallerInfo, error: RemoteError | None) -> Json | None:
        def handle(request: Json) -> Json | None:
            if error:
                raise error
            if request["method"] in _SUBSCRIBING:
                return self._subscriptions.answer(request, caller)
            parts = request["method"], request.get("params"), caller, request["id"]
            return in_django.on_our_thread(self._methods.answer, *parts)

        if request["method"] == "tools/call" and not self._may_begin(request["id"]):
            caller.cancellation.resolve(None)
        try:
            reply = None if caller.cancellation.done() else reply_to(request, handle)
        finally:
            del self._unanswered[request["id"]]
        stays_open = reply is not None and reply.get("result", {}) is None
        return None if stays_open or caller.cancellation.done() else reply

    def _queue(self, jobs: list[_ReplyJob], is_batch: bool, admitted_size: int | None) -> None:
        if admitted_size is None:
            # These are refusals. Writing them here stops our reading if the client does not read.
            self._reply(jobs, is_batch, None)
        else:
            pool = self._calls if any(job.is_slow for job in jobs) else self._quick_requests
            pool.post(self._reply, jobs, is_batch, admitted_size)

    def _reply(self, jobs: list[_ReplyJob], is_batch: bool, admitted_size: int | None) -> None:
        if admitted_size is not None:
            self._waiting.release(admitted_size)
        makers = [job.make for job in jobs]
        reply = messages.batch_replies(makers) if is_batch else makers[0](None)
        if reply:
            with contextlib.suppress(ConnectionLost):
                self.send(reply)

    def _notify_quietly(self, method: str, params: Json) -> None:
        with contextlib.suppress(ConnectionLost):
            self.notify(method, params)

    def _ask(self, cancellation: Future[None], method: str, params: Json) -> Any:
        forever = Deadline(None)  # a person is answering, and the client decides when to give up
        answer = self.scheduler.start(self.exchange(method, params, forever))
        first_of(answer, cancellation).result()
        if answer.cancel():
            raise ToolError("The request was cancelled.")
        try:
            return answer.result()
        except MCPError as error:
            reason = error.message if isinstance(error, RemoteError) else error
            raise ToolError(f"The client did not answer {method}: {reason}") from None


class ChangeNotifier:
    """Tells one client of the changes that it subscribes to.

    The thread that makes a change sends the notification, so that arrives before its reply.
    """

    def __init__(
        self, registry: Registry, notify: Callable[[str, Json], None], user: object
    ) -> None:
        self._registry = registry
        self._user = user
        self._notify = notify
        self._filters: dict[RequestId | None, Json] = {}  # by stream id, or _SESSION
        self._in_order = threading.Lock()  # keeps announcements behind an acknowledgement
        registry.watchers.add(self._changed)

    def begin_session(self) -> None:
        self._filters[_SESSION] = dict.fromkeys(_LISTS, True)

    def answer(self, request: Json, caller: CallerInfo) -> Json | None:
        """The result of a method in _SUBSCRIBING; None for a stream, which stays open."""
        method, params = request["method"], as_object(request.get("params"))
        caller.read_meta(method, params)
        if method == "subscriptions/listen":
            wanted = param(params, "notifications", dict)
            if "taskIds" in wanted:
                require_tasks(caller)  # The acknowledgement omits them, so the client polls.
            self._listen(request["id"], wanted)
            if caller.cancellation.done():  # `end` came before the stream's filter was stored
                self.end(request["id"])
            return None
        if caller.stateless:
            raise RemoteError(f"Method not found: {method}", code=METHOD_NOT_FOUND)
        uris = self._filters.setdefault(_SESSION, {}).setdefault(_URIS, set())
        uri = param(params, "uri", str)
        if method == "resources/subscribe":
            uris.add(uri)
        else:
            uris.discard(uri)
        return {}

    def end(self, stream: RequestId) -> None:
        self._filters.pop(stream, None)

    def close(self) -> None:
        self._registry.watchers.discard(self._changed)

    def _listen(self, stream: RequestId, wanted: Json) -> None:
        agreed: Json = {name: True for name in _LISTS if wanted.get(name) is True}
        if isinstance(wanted.get(_URIS), list):
            agreed[_URIS] = [uri for uri in wanted[_URIS] if isinstance(uri, str)]
        with self._in_order:
            self._send(stream, "subscriptions/acknowledged", {"notifications": agreed})
            self._filters[stream] = agreed

    def _changed(self, feature: str, uri: str | None) -> None:
        with self._in_order:
            filters = list(self._filters.items())
        for stream, wanted in filters:
            if uri is None and f"{feature}ListChanged" in wanted:
                self._send(stream, f"{feature}/list_changed", {})
            elif uri in wanted.get(_URIS, ()) and self._may_watch(str(uri)):
                self._send(stream, "resources/updated", {"uri": uri})

    def _may_watch(self, uri: str) -> bool:
        try:
            return self._registry.may_watch(uri, CallerInfo(user=self._user, account=self._user))
        except RemoteError:  # it must not fail the function that announces the change
            return False

    def _send(self, stream: RequestId | None, name: str, params: Json) -> None:
        meta = {} if stream is _SESSION else {"_meta": {META_SUBSCRIPTION: stream}}
        self._notify(f"notifications/{name}", {**params, **meta})
