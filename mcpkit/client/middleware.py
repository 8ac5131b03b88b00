"""The link of the chain that runs the user's middleware. Such code may block, unlike steps."""

from __future__ import annotations

import concurrent.futures
import dataclasses
import functools
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any

from mcpkit.client import handlers
from mcpkit.client.call import Call, Middleware, Send
from mcpkit.concurrency.futures import Inbox, Steps, run, wait
from mcpkit.concurrency.workers import Scheduler, run_logged
from mcpkit.deadline import Deadline
from mcpkit.errors import (
    ConfigError,
    InvalidResult,
    MCPError,
    RemoteError,
    Timeout,
    ToolError,
    mark_unsent,
)
from mcpkit.jsonrpc.endpoint import client_closed
from mcpkit.protocol import HARMLESS_METHODS
from mcpkit.protocol.codec import to_json_object
from mcpkit.protocol.headers import checked_headers
from mcpkit.types import Json

# At a time-out or `close()`, `send` raises. Middleware gets this long to deal with that.
_GRACE_SECONDS = 0.5


class AnsweredElsewhere(BaseException):
    """Raised by `send` to leave the middleware, since the call's outcome is recorded already.

    It is no Exception, so that middleware does not take it for a failure to retry or to undo.
    """


def run_middleware(
    middleware: Sequence[Middleware], scheduler: Scheduler, send: Send, call: Call
) -> Steps[Json]:
    """Run it in the thread that waits for `call`, or on a worker if no thread does.

    A handler's call uses a worker too. The call that asked the question may hold the middleware's
    lock until the handler returns, and only a worker can be left behind at the time-out.
    """
    if call.inbox is None:
        lane = scheduler.middleware
    elif handlers.is_in_handler():
        lane = scheduler.lane("middleware", 1)  # the calls that ask may fill the usual lane
    else:
        return _Passage(send, call).run_through(middleware)

    if on_progress := call.options.on_progress:
        call = call.with_options(on_progress=functools.partial(_tell, call.inbox, on_progress))
    if on_task := call.options.on_task:
        call = call.with_options(on_task=functools.partial(_tell, call.inbox, on_task))
    passage = _Passage(send, call)
    job = lane.submit(passage.run_through, middleware, owner=call.identity)
    try:
        yield from scheduler.sleep(call.deadline, unless=job)
        if passage.has_sent() and not job.done():
            yield from wait(job, Deadline(_GRACE_SECONDS))
        if job.done():
            return job.result()
    finally:
        job.cancel()
        passage.give_up()
    late = f'Middleware did not finish {call.method} on "{call.server}" in time.'
    if call.inbox is not None:
        late += " A handler made this call. Does middleware hold a lock for the call that asked?"
    error = client_closed(call.server) if scheduler.closed else Timeout(late, server=call.server)
    error.outcome_unknown = passage.has_sent()
    mark_unsent(error, not passage.has_sent())
    raise error


def _tell(inbox: Inbox | None, callback: Callable[[Any], object], value: Any) -> None:
    """From the worker, run a call's callback as it would run with no middleware."""
    if inbox is None:
        run_logged(callback, value)  # its error must not end a submitted call
    else:
        inbox.put(functools.partial(callback, value))


class _Passage:
    """One call's way through the middleware, which may use `send` often, and from any thread."""

    def __init__(self, send: Send, call: Call) -> None:
        self._send = send
        self._call = call
        self._caller = threading.get_ident()
        self._is_given_up = False
        # These need no lock, since threads only append to them.
        self._inboxes: list[Inbox] = []  # one for each use of `send`
        self._settled: list[type[MCPError]] = []  # how those failed whose outcome is known

    def has_sent(self) -> bool:
        return bool(self._inboxes)

    def give_up(self) -> None:
        """Cancel each request that is under way, and refuse any more."""
        self._is_given_up = True
        for inbox in self._inboxes:
            inbox.put(self._raise_if_given_up)

    def run_through(self, middleware: Sequence[Middleware]) -> Json:
        outermost: Callable[[Call], Json] = self._send_and_wait
        for function in reversed(middleware):
            outermost = functools.partial(_apply, function, outermost)
        try:
            return outermost(self._call)
        except AnsweredElsewhere:
            return {}  # the key that raised it gives the outcome in place of this
        except (ToolError, InvalidResult):
            raise  # these say that a tool ran
        except Exception as error:
            if not self.has_sent():
                mark_unsent(error, True)
            elif len(self._settled) < len(self._inboxes) or self._hides_an_answer(error):
                # It may be about another request or a second try, so it cannot say that none ran.
                mark_unsent(error, False)
                if isinstance(error, MCPError) and self._call.method not in HARMLESS_METHODS:
                    error.outcome_unknown = True
            raise

    def _hides_an_answer(self, error: Exception) -> bool:
        """Whether it replaces the server's own error, which may be that of a tool that ran."""
        was_answered = any(issubclass(kind, RemoteError) for kind in self._settled)
        return was_answered and not isinstance(error, RemoteError)

    def _send_and_wait(self, changed: Call) -> Json:
        call = self._call
        params = to_json_object(changed.params, "params", call.server)
        meta = to_json_object(changed.meta, "meta", call.server)
        headers = checked_headers(changed.headers)
        is_callers = threading.get_ident() == self._caller
        inbox: Inbox = call.inbox if call.inbox and is_callers else queue.SimpleQueue()
        self._inboxes.append(inbox)
        self._raise_if_given_up()
        copy = dataclasses.replace(
            call, method=changed.method, params=params, meta=meta, headers=headers, inbox=inbox
        )
        try:
            return run(self._send(copy), inbox)
        except MCPError as error:
            if not error.outcome_unknown:
                self._settled.append(type(error))
            raise

    def _raise_if_given_up(self) -> None:
        if self._is_given_up:
            raise concurrent.futures.CancelledError


def _apply(function: Middleware, send: Callable[[Call], Json], call: Call) -> Json:
    result = function(call, send)
    if not isinstance(result, dict):
        name, kind = getattr(function, "__name__", "Middleware"), type(result).__name__
        problem = f"{name} must return a dict, such as the result of send(call); not {kind}."
        raise ConfigError(problem, server=call.server, outcome_unknown=True)
    return result
