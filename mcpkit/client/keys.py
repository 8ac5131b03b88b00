"""Calls with a ``key=``: single ones and an agent's, each run at most once."""

from __future__ import annotations

import concurrent.futures
import dataclasses
import queue
from collections.abc import Callable
from typing import Any

from mcpkit.client.call import Call, Keyed, Send, new_call, tool_params
from mcpkit.client.chain import Chain
from mcpkit.client.performer import InChain, OnChain, TaskListener, find_owner
from mcpkit.client.state import HasInternals, internals_of
from mcpkit.client.task_handle import take_over
from mcpkit.concurrency.futures import Future, Inbox, Steps, first_of, run, wait
from mcpkit.deadline import Deadline
from mcpkit.errors import ConfigError, MCPError, ToolError
from mcpkit.journal.clerk import KeyedCall
from mcpkit.journal.ledger import Ledger
from mcpkit.journal.names import key_text
from mcpkit.journal.once import once
from mcpkit.lifecycle import lazy_import
from mcpkit.types import Json, ToolResult


def keyed(key: Any, ledger: Ledger | None, chain: Chain, tool: str) -> Keyed:
    """The option for a ``key=`` as it was given, for one call of `tool`.

    Raises:
        ConfigError: The client has no store.
        InvalidArguments: The key is empty, or is not of a kind that can be one.
    """
    if ledger is None:
        message = (
            'key= needs a store to record the call in, such as connect(..., store="calls.db").'
        )
        raise ConfigError(message, server=chain.name)
    if not chain.options.middleware:
        return _Key(ledger, key_text(key), tool)
    with lazy_import("mcpkit.client.keyed_middleware"):
        from mcpkit.client.keyed_middleware import KeyAroundMiddleware
    return KeyAroundMiddleware(ledger.clerk, key_text(key), tool)


@dataclasses.dataclass(frozen=True)
class _Key(Keyed):
    ledger: Ledger
    key: str
    tool: str

    def send(self, chain: Chain, send: Send, call: Call) -> Steps[Json]:
        call = call.with_options(key=None)
        owner = yield from find_owner(chain, call)
        keyed_call = KeyedCall(self.tool, self.key, call.params["arguments"], owner)
        return (yield from once(self.ledger.clerk, keyed_call, InChain(chain, call, send)))


# For an agent, which makes its calls through code that users may replace.


class TaskWatch(TaskListener):
    """The ``key=`` of an agent's call, which also keeps middleware from repeating it."""

    def around_middleware(self, send: Send, call: Call) -> Steps[Json]:
        with lazy_import("mcpkit.client.keyed_middleware"):
            from mcpkit.client.keyed_middleware import MiddlewareWatch, Requests
        watch = MiddlewareWatch(Requests(str(call.tool)), self.on_task, may_answer_unsent=True)
        return watch.around_middleware(send, call.with_options(key=watch))


Submit = Callable[[TaskWatch], concurrent.futures.Future[ToolResult]]


def submit_once(
    ledger: Ledger,
    client: HasInternals,
    tool: str,
    arguments: Json,
    *,
    key: str,
    submit: Submit,
    needed_while: str | None = None,
    may_resend: bool = True,
) -> Future[ToolResult]:
    """Have `submit` make a call at most once, under a key that mcpkit has made. It never blocks.

    A failed result is returned, not raised. Cancelling the Future cancels that of `submit`.

    Args:
        client, tool: They give the time-out, collect a task, and say whether repeating is safe.
        submit: It runs on a worker, and should pass what it is given to the client as ``key=``.
        needed_while: The record is not pruned while the store has this key.
        may_resend: False keeps an unknown call unknown, even if repeating it is safe.
    """
    call = _call_of(client, tool, None)
    call.params["arguments"] = arguments
    keyed_call = KeyedCall(tool, key, arguments, None, needed_while)

    def steps() -> Steps[ToolResult]:
        performer = _Submitted(client, call, submit, may_resend)
        return ToolResult((yield from once(ledger.clerk, keyed_call, performer)))

    return internals_of(client).chain.scheduler.start(steps())


def may_repeat(client: HasInternals, tool: str) -> bool:
    """Whether promise 5 lets a call be sent again when its outcome is unknown. It blocks."""
    call = _call_of(client, tool, queue.SimpleQueue())
    try:
        return run(internals_of(client).chain.may_repeat(call), call.inbox)
    except MCPError:
        return False


def _call_of(client: HasInternals, tool: str, inbox: Inbox | None) -> Call:
    """It carries the client's time-out, retry policy and identity."""
    return new_call(client.name, "tools/call", {"name": tool}, internals_of(client).defaults, inbox)


class _Submitted(OnChain):
    """Makes the call by a function that gives a Future."""

    def __init__(self, client: HasInternals, call: Call, submit: Submit, may_resend: bool) -> None:
        super().__init__(internals_of(client).chain, call)
        self._client, self._submit, self._may_resend = client, submit, may_resend

    def may_repeat(self) -> Steps[bool]:
        return self._may_resend and (yield from super().may_repeat())

    def send(self, on_task: Callable[[str], None]) -> Steps[Json]:
        started: Future[concurrent.futures.Future[ToolResult]] = Future()

        def start() -> None:
            if started.done():
                return
            try:
                future = self._submit(TaskWatch(on_task))
            except BaseException as error:
                started.fail(error)
            else:
                if not started.resolve(future):
                    future.cancel()

        self._chain.scheduler.handlers.post(start, owner=self._call.identity)
        try:
            future = yield started, Deadline(None)
        except GeneratorExit:
            if not started.cancel() and not started.exception():
                started.result().cancel()
            raise
        return (yield from _result_of(future))

    def collect(self, task_id: str) -> Steps[Json]:
        chain, tool = self._chain, str(self._call.tool)
        if not chain.options.middleware:
            return _result_of(take_over(self._client, tool, {}, task_id))
        with lazy_import("mcpkit.client.keyed_middleware"):
            from mcpkit.client.keyed_middleware import MiddlewareWatch, Requests
        call = self._call.with_options(key=MiddlewareWatch(Requests(tool), lambda _: None, task_id))
        call.params = tool_params(call.server, tool, call.params["arguments"])  # a copy
        return chain.send(call)


def _result_of(future: concurrent.futures.Future[ToolResult]) -> Steps[Json]:
    try:
        yield from wait(first_of(future), Deadline(None))  # it times out by itself
    finally:
        future.cancel()
    error = future.exception()
    if isinstance(error, ToolError) and error.result is not None and not error.outcome_unknown:
        return dict(error.result)
    return future.result()
