"""Recording a cassette."""

from __future__ import annotations

import copy
import dataclasses
import os
from collections.abc import Callable, Iterable
from typing import Any

from mcpkit.client.call import Call, Send
from mcpkit.client.chain import Chain
from mcpkit.client.middleware import run_middleware
from mcpkit.concurrency.futures import Steps
from mcpkit.deadline import Deadline
from mcpkit.errors import AuthError, ConnectionLost, MCPError, Timeout
from mcpkit.storage.store import StoreError
from mcpkit.testing import storage
from mcpkit.testing.callers import caller_of
from mcpkit.testing.masking import Masker
from mcpkit.testing.transcript import Exchange, transcribe
from mcpkit.types import Json, Progress, as_object


class CassetteRecorder:
    """Lets calls through, and notes their outcomes. It needs no lock: threads only append."""

    def __init__(self, masker: Masker, is_ignored: Callable[[Chain], bool]) -> None:
        self.pid = os.getpid()
        self._masker = masker
        self._is_ignored = is_ignored
        self._exchanges: list[Exchange] = []  # in the order in which they began
        self._ended: dict[str, list[str]] = {}  # by server, the methods of calls other than lists
        self._open_events: dict[Deadline, list[Json]] = {}  # of each call that is under way
        self._answered: set[str] = set()  # the servers that have taken a request
        self._outages: dict[str, MCPError] = {}  # by server, its last error that may pass

    def send(self, chain: Chain, send: Send, call: Call) -> Steps[Json]:
        if self._is_ignored(chain):
            return (yield from send(call))
        reply = self._begin(chain, call, call.method, storage.params_of(call))
        ended = self._ended.setdefault(call.server, [])
        if storage.is_listing(call.method):
            reply["after"] = len(ended)
            return (yield from self._noted(call.server, reply, send(call)))

        events: list[Json] = reply.setdefault("events", [])
        on_progress = call.options.on_progress

        def progressed(progress: Progress) -> None:
            events.append({k: v for k, v in dataclasses.asdict(progress).items() if v is not None})
            if on_progress:
                on_progress(progress)

        if call.tool or on_progress:
            # Under middleware, even a submitted call gets all its progress before its result.
            watched = call.with_options(on_progress=progressed)
            steps = run_middleware([lambda call, send: send(call)], chain.scheduler, send, watched)
        else:
            steps = send(call)
        self._open_events[call.deadline] = events
        try:
            return (yield from self._noted(call.server, reply, steps))
        finally:
            self._open_events.pop(call.deadline, None)
            ended.append(call.method)

    def connect(
        self, chain: Chain, connect: Callable[[Call], Steps[Any]], call: Call
    ) -> Steps[Any]:
        if self._is_ignored(chain):
            return (yield from connect(call))
        era = None

        def described() -> Steps[Json]:
            nonlocal era
            era = yield from connect(call)
            return {name: getattr(era, name) for name in storage.SERVER_FIELDS}

        reply = self._begin(chain, call, storage.CONNECT, {})
        yield from self._noted(call.server, reply, described())
        return era

    def answer(self, ask: Callable[[], Json], request: Json, waiting: Iterable[Deadline]) -> Json:
        # Before 2026-07-28 a question names no call. It goes to one that has had the fewest.
        candidates = [e for deadline, e in self._open_events.copy().items() if deadline in waiting]
        if not candidates or request.get("method") in ("ping", "roots/list"):
            return ask()
        params = {k: v for k, v in as_object(request.get("params")).items() if k != "_meta"}
        event = {"question": {"method": request["method"], "params": copy.deepcopy(params)}}
        min(candidates, key=lambda events: sum("question" in e for e in events)).append(event)
        answer = ask()
        event["answer"] = self._masker.without_own(answer)
        return answer

    def replays(self, chain: Chain | None) -> bool:
        return False

    def servers(self) -> storage.Servers:
        return transcribe(self._exchanges.copy(), self._masker)

    def outages(self) -> dict[str, MCPError]:
        """By name, why each server that never took a request did not."""
        answered = self._answered.copy()
        return {name: error for name, error in self._outages.copy().items() if name not in answered}

    def _noted(self, server: str, reply: Json, steps: Steps[Json]) -> Steps[Json]:
        """A call that ends otherwise, as by a cancellation, gets neither result nor error."""
        try:
            result = yield from steps
        except MCPError as error:
            reply["error"] = storage.error_to_json(error)
            if may_pass(error) and not error.outcome_unknown:
                self._outages[server] = error
            else:
                self._answered.add(server)
            raise
        self._answered.add(server)
        reply["result"] = copy.deepcopy(result)  # since the caller may change it
        return result

    def _begin(self, chain: Chain, call: Call, method: str, params: Json) -> Json:
        """Note a request. Returns its reply, which is yet to be filled in."""
        self._masker.learn_from(chain, call)
        exchange = Exchange(
            server=call.server,
            caller=caller_of(chain, call, self._masker.names),
            method=method,
            exact_key=storage.request_key(method, params),
            params=self._masker.without_own(params),
            meta=self._masker.without_own(call.meta),
            reply={},
        )
        self._exchanges.append(exchange)
        return exchange.reply


def may_pass(error: MCPError) -> bool:
    """Whether its cause may be gone the next time, so that a replay of it would mislead."""
    return error.transient or isinstance(error, Timeout | ConnectionLost | AuthError | StoreError)
