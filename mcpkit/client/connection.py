"""One MCP connection: a JSON-RPC endpoint that knows what a server's messages mean."""

from __future__ import annotations

import collections
import concurrent.futures
import contextvars
import functools
import logging
from collections.abc import Callable
from typing import Any, TypeVar

from mcpkit.client import handlers
from mcpkit.client.call import OnProgress
from mcpkit.client.options import Options
from mcpkit.concurrency.futures import Future, Inbox, Steps
from mcpkit.concurrency.workers import Backlog, Scheduler
from mcpkit.errors import ConnectionLost, MCPError, RemoteError, copy_of
from mcpkit.jsonrpc.endpoint import Endpoint
from mcpkit.protocol import LOG_LEVELS, META_SUBSCRIPTION
from mcpkit.retry import Attempts, Retry
from mcpkit.text import excerpt, without_secrets
from mcpkit.transports.base import RequestId, Transport
from mcpkit.types import Json, Progress, as_object

T = TypeVar("T")

server_log = logging.getLogger("mcpkit.log")

Subscriptions = dict[str, Callable[[str], object]]

#: The capabilities whose lists may change.
FEATURES = ("tools", "prompts", "resources")

_LIST_CHANGES = {f"notifications/{feature}/list_changed": feature for feature in FEATURES}
_RELATED_TASK = "io.modelcontextprotocol/related-task"
_TWICE = Retry(attempts=2, backoff=0)


class Connection(Endpoint):
    """Lives from one start of the transport to its end."""

    def __init__(
        self,
        transport: Transport,
        scheduler: Scheduler,
        options: Options,
        subscriptions: Subscriptions,
    ) -> None:
        super().__init__(transport, scheduler)
        self.options = options
        self.subscriptions = subscriptions
        # By "tools", "prompts" or "resources": how often that list has changed or may have, and
        # what that count was when the server last said so itself.
        self.changes: collections.Counter[str] = collections.Counter()
        self.announced: collections.Counter[str] = collections.Counter()
        # Both by request id. These run on the reader thread, so they only pass things on.
        self.progress_sinks: dict[RequestId, OnProgress] = {}
        self.acknowledgements: dict[RequestId, Future[Json]] = {}
        # For each task that a call waits for, by id: how many questions it has sent as requests.
        self.task_questions: dict[str, int] = {}
        # Whether to keep a stream open for changes to the lists.
        self.watches_lists = True
        # Resolves to the reason, once it takes no more requests.
        self.end: Future[MCPError] = Future()

    def twice_if_lost(self, send: Callable[[T], Steps[Any]]) -> Callable[[T], Steps[Any]]:
        """`send`, for our own harmless requests, which no retry policy covers.

        Over HTTP, one can be lost, or fail at a gateway, while the connection lives on.
        """

        def twice(request: T) -> Steps[Any]:
            attempts = Attempts(_TWICE)

            def choose_delay(error: MCPError) -> float | None:
                if error.outcome_unknown and not self.ended:
                    return attempts.delay_after(error, harmless=True)
                return None

            return self.scheduler.repeat(lambda: send(request), choose_delay)

        return twice

    def progress_sink(self, callback: OnProgress, inbox: Inbox | None) -> OnProgress:
        """Passes progress from the reader to the thread that waits, or else to a worker."""
        context, backlog = contextvars.copy_context(), Backlog()

        def sink(progress: Progress) -> None:
            job = functools.partial(callback, progress)
            size, what = len(progress.message or ""), f'progress reports from "{self.name}"'
            if inbox is None:
                self.scheduler.notifications.offer(lambda: context.run(job), size, what)
            else:
                backlog.offer(inbox.put, job, size, what)

        return sink

    def retire(self, reason: MCPError) -> None:
        """Take no new requests, but let each that is under way get its own reply or error."""
        self.ended = self.ended or copy_of(reason, transient=True)
        self.end.resolve(reason)

    def on_end(self, error: MCPError) -> None:
        super().on_end(error)
        self.end.resolve(error)

    def close_when_idle(self) -> None:
        for stream in list(self.acknowledgements):  # these never end by themselves
            self._end_stream(stream)
        concurrent.futures.wait([reply for reply, _ in list(self.pending.values())])
        self.close()

    def request_received(self, request: Json) -> Any:
        self._count_question(request)
        # A session's request does not say which call it serves, so all their clocks stop.
        waiting = {deadline for _, deadline in list(self.pending.values())}
        return handlers.answer(self.options, request, waiting)

    def notification_received(self, method: str, params: Any) -> None:
        params = as_object(params)
        if method == "notifications/progress":
            self._progressed(params)
        elif method == "notifications/message":
            level = LOG_LEVELS.get(str(params.get("level")), logging.INFO)
            if server_log.isEnabledFor(level):
                text = excerpt(str(without_secrets(params.get("data"))), 2000)
                self.deliver(server_log.log, level, "%s: %s", self.name, text)
        elif feature := _LIST_CHANGES.get(method):
            self.changes[feature] += 1
            self.announced[feature] = self.changes[feature]
        elif method == "notifications/resources/updated":
            self._updated(str(params.get("uri")))
        elif method == "notifications/subscriptions/acknowledged":
            stream = _key(as_object(params.get("_meta")).get(META_SUBSCRIPTION))
            if acknowledgement := self.acknowledgements.get(stream):
                acknowledgement.resolve(as_object(params.get("notifications")))
        elif method == "notifications/cancelled":
            self._end_stream(_key(params.get("requestId")))
        if self.options.on_notification:
            self.deliver(self.options.on_notification, method, params)

    def _count_question(self, request: Json) -> None:
        meta = as_object(as_object(request.get("params")).get("_meta"))
        task_id = str(as_object(meta.get(_RELATED_TASK)).get("taskId"))
        if (asked := self.task_questions.get(task_id)) is not None:
            self.task_questions[task_id] = asked + 1
            if asked >= handlers.MAX_ROUNDS:
                raise RemoteError("This task has asked too many questions")

    def _end_stream(self, stream: RequestId) -> None:
        if stream in self.acknowledgements:
            message = f'The stream of notifications from "{self.name}" ended.'
            self.on_failure(stream, ConnectionLost(message, server=self.name))

    def _progressed(self, params: Json) -> None:
        sink = self.progress_sinks.get(_key(params.get("progressToken")))
        done, total, message = (params.get(field) for field in ("progress", "total", "message"))
        if sink and isinstance(done, (int, float)):
            total = total if isinstance(total, (int, float)) else None
            sink(Progress(done, total, message if isinstance(message, str) else None))

    def _updated(self, uri: str) -> None:
        for subscribed, callback in list(self.subscriptions.items()):
            # The update may name something inside the resource that was subscribed to.
            if uri == subscribed or uri.startswith(subscribed.removesuffix("/") + "/"):
                self.deliver(callback, uri)


def _key(value: Any) -> RequestId:
    return value if isinstance(value, (int, str)) else ""
