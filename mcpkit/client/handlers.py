"""Answering a server's questions with the user's plain functions, the same in both eras."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import functools
import os
import re
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from mcpkit.client import recording
from mcpkit.client.call import Call, Send
from mcpkit.client.options import Options
from mcpkit.concurrency.futures import Steps
from mcpkit.concurrency.workers import Scheduler
from mcpkit.deadline import Deadline
from mcpkit.errors import (
    METHOD_NOT_FOUND,
    ConfigError,
    MCPError,
    ProtocolError,
    RemoteError,
    Timeout,
)
from mcpkit.jsonrpc.endpoint import client_closed
from mcpkit.lifecycle import lazy_import
from mcpkit.protocol import HARMLESS_METHODS
from mcpkit.protocol.codec import to_json
from mcpkit.retry import Attempts, Retry
from mcpkit.text import excerpt
from mcpkit.types import Json, as_object

#: How often one call or task may ask for input.
MAX_ROUNDS = 100

_POLLING = Retry(backoff=0.02, max_backoff=1.0)
_ACTIONS = ("accept", "decline", "cancel")
_OPTION_FOR = {
    "sampling/createMessage": "on_sampling",
    "elicitation/create": "on_elicitation",
    "roots/list": "roots",
}

# The thread in which a handler runs. Work that the handler starts inherits the variable too.
_handlers_thread: contextvars.ContextVar[int] = contextvars.ContextVar("handlers_thread")


def capabilities(options: Options, version: str) -> Json:
    """What to tell the server that it may ask for."""
    offered: Json = {}
    if options.on_sampling:
        offered["sampling"] = {}
    if options.on_elicitation:
        offered["elicitation"] = {"form": {}, "url": {}} if version >= "2025-11-25" else {}
    if options.roots is not None:
        offered["roots"] = {}
    return offered


def _missing_option(options: Options, method: Any) -> str | None:
    """Why `method` cannot be answered, if it cannot."""
    option = _OPTION_FOR.get(str(method))
    if option is None:
        return f"{excerpt(str(method))}, which this client does not know"
    return f"{method}, but {option}= was not given" if getattr(options, option) is None else None


def check_rounds(rounds: int, server: str) -> None:
    """Questions stop a call's clock, so only this limit ends a server that never stops asking."""
    if rounds > MAX_ROUNDS:
        message = f'"{server}" answered with a request for input {MAX_ROUNDS} times over.'
        raise ProtocolError(message, server=server, outcome_unknown=True)


def supply_input(
    options: Options, scheduler: Scheduler, send: Send, call: Call, result: Json
) -> Steps[Json]:
    """Send `call` again with our answers, for as long as its result asks for input."""
    rounds = 0
    polling = Attempts(_POLLING)
    try:
        while result.get("resultType") == "input_required":
            rounds += 1
            check_rounds(rounds, call.server)
            questions = as_object(result.get("inputRequests"))
            answers = yield from answer_all(options, scheduler, questions, call)
            if not answers:  # the server only wants to be asked again
                pause = min(polling.next_delay(), call.deadline.remaining())
                yield from scheduler.sleep(Deadline(pause))
            added = {"inputResponses": answers or None, "requestState": result.get("requestState")}
            params = {name: value for name, value in call.params.items() if name not in added}
            params |= {name: value for name, value in added.items() if value is not None}
            result = yield from send(dataclasses.replace(call, params=params))
    except MCPError as error:
        # The tool ran up to its question, so it may have changed something.
        error.outcome_unknown |= call.method not in HARMLESS_METHODS
        raise
    return result


def answer_all(options: Options, scheduler: Scheduler, questions: Json, call: Call) -> Steps[Json]:
    """The answers to the questions that a server asks about `call`, by key. Workers find them."""
    answers = {}
    for key, question in questions.items():
        if reason := _missing_option(options, as_object(question).get("method")):
            raise ProtocolError(f'"{call.server}" asks for {reason}.', server=call.server)
        ask = functools.partial(answer, options, question, [call.deadline])
        job = scheduler.handlers.submit(ask, owner=call.options.identity)
        yield from scheduler.sleep(call.deadline, unless=job)
        if job.cancel():
            if scheduler.closed:
                raise client_closed(call.server)
            seconds = call.deadline.seconds or 0
            late = f'"{call.server}" did not finish {call.method} within {seconds:g} s.'
            raise Timeout(late, server=call.server)
        answers[key] = job.result()
    return answers


def answer(options: Options, request: Json, waiting: Iterable[Deadline]) -> Json:
    """The result for a server's request. The `waiting` clocks stop while a person is asked."""
    ask, recorder = functools.partial(_answer, options, request, waiting), recording.recorder
    token = _handlers_thread.set(threading.get_ident())
    try:
        return recorder.answer(ask, request, waiting) if recorder else ask()
    finally:
        _handlers_thread.reset(token)


def is_in_handler() -> bool:
    """Whether this thread is answering a server's question, for which some call waits."""
    return _handlers_thread.get(None) == threading.get_ident()


def _answer(options: Options, request: Json, waiting: Iterable[Deadline]) -> Json:
    method, params = request.get("method"), as_object(request.get("params"))
    result: Json
    if method == "ping":
        result = {}
    elif method == "sampling/createMessage" and options.on_sampling:
        result = _sampled(options.on_sampling(params))
    elif method == "elicitation/create" and options.on_elicitation:
        with contextlib.ExitStack() as pauses:
            for deadline in waiting:
                pauses.enter_context(deadline.paused())
            result = _elicited(options.on_elicitation(params), params)
    elif method == "roots/list" and options.roots is not None:
        roots = options.roots() if callable(options.roots) else options.roots
        listed = [roots] if isinstance(roots, (str, os.PathLike)) else roots
        result = {"roots": [_root(root) for root in listed]}
    else:
        raise RemoteError(f"Method not found: {method}", code=METHOD_NOT_FOUND)
    return as_object(to_json(result, f"the answer to {method}"))


def _sampled(reply: Any) -> Json:
    if isinstance(reply, str):
        reply = {"content": {"type": "text", "text": reply}, "stopReason": "endTurn"}
    return {"role": "assistant", "model": "unknown", **reply}


def _elicited(reply: Any, params: Json) -> Json:
    fields = as_object(as_object(params.get("requestedSchema")).get("properties"))
    if reply is None or reply is False:
        return {"action": "decline"}
    reply = {} if reply is True else reply
    if not isinstance(reply, Mapping):
        kind = type(reply).__name__
        raise ConfigError(f"on_elicitation must return a dict, True or None; not {kind}.")
    if "action" in reply and "action" not in fields and reply["action"] not in _ACTIONS:
        # As the form's content, a misspelt refusal would accept.
        raise ConfigError(f'The "action" that on_elicitation returns must be one of {_ACTIONS}.')
    # A form may have a field of its own named "action".
    is_whole = reply.get("action") in _ACTIONS and ("action" not in fields or "content" in reply)
    result: Json = dict(reply) if is_whole else {"action": "accept", "content": reply}
    if params.get("mode") == "url":
        result.pop("content", None)
    elif result["action"] == "accept":
        specs = {name: as_object(field) for name, field in fields.items()}
        defaults = {name: spec["default"] for name, spec in specs.items() if "default" in spec}
        result["content"] = {**defaults, **(result.get("content") or {})}
    return result


def _root(root: str | os.PathLike[str] | Json) -> Json:
    with lazy_import("pathlib"):
        import pathlib

    if isinstance(root, dict):
        return root
    if isinstance(root, str) and re.match(r"\w{2,}://", root):
        return {"uri": root}
    path = pathlib.Path(root).expanduser().resolve()
    return {"uri": path.as_uri(), "name": path.name}
