"""Replaying a cassette."""

from __future__ import annotations

import copy
import types
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from mcpkit.client.call import Call, Send
from mcpkit.client.chain import Chain
from mcpkit.concurrency.futures import Steps
from mcpkit.deadline import Deadline
from mcpkit.errors import MCPError
from mcpkit.jsonrpc.endpoint import client_closed
from mcpkit.testing import storage, version1
from mcpkit.testing.callers import caller_of
from mcpkit.testing.index import SHOWN, Missing, RequestIndex
from mcpkit.testing.known import Secrets
from mcpkit.testing.masking import Masker
from mcpkit.text import excerpt
from mcpkit.types import Json, Progress


class NotRecorded(MCPError, AssertionError):
    """A cassette has no reply for this call. Nothing was sent."""


class CassettePlayer:
    """Answers calls from a recording. It needs no lock: threads only append and count."""

    def __init__(self, path: Path, masker: Masker, is_ignored: Callable[[Chain], bool]) -> None:
        self._path = path
        self._masker = masker
        self._is_ignored = is_ignored
        self._version, servers = storage.load(path)
        self._servers = {
            name: RequestIndex(requests) for name, requests in servers.items() if requests
        }
        self._ended: dict[str, list[str]] = {}  # by server, the methods of calls other than lists

    def send(self, chain: Chain, send: Send, call: Call) -> Steps[Json]:
        if self._is_ignored(chain):
            return (yield from send(call))
        try:
            return (yield from self._replay(chain, call, call.method, storage.params_of(call)))
        finally:
            if not storage.is_listing(call.method):
                self._ended.setdefault(call.server, []).append(call.method)
                chain.forget_listings()  # The recording may have another list from here on.

    def connect(
        self, chain: Chain, connect: Callable[[Call], Steps[Any]], call: Call
    ) -> Steps[Any]:
        if self._is_ignored(chain):
            return (yield from connect(call))
        return types.SimpleNamespace(**(yield from self._replay(chain, call, storage.CONNECT, {})))

    def answer(self, ask: Callable[[], Json], request: Json, waiting: Iterable[Deadline]) -> Json:
        return ask()

    def replays(self, chain: Chain | None) -> bool:
        return chain is None or not self._is_ignored(chain)

    def _replay(self, chain: Chain, call: Call, method: str, params: Json) -> Steps[Json]:
        if chain.closed:
            raise client_closed(call.server)
        self._masker.learn_from(chain, call)
        shown = storage.request_key(method, self._hidden(params))
        caller = caller_of(chain, call, self._masker.names) if self._version > 1 else None
        try:
            replies = self._index(call.server).find(self._keys(method, params), shown, caller)
        except Missing as missing:
            raise self._missing(call.server, str(missing)) from None
        ended = len(self._ended.get(call.server, ()))
        reply = copy.deepcopy(replies.next(ended, self._hidden(call.meta)))

        is_finished = "result" in reply or "error" in reply
        for event in reply.get("events", ()):
            if "question" in event:
                yield from self._ask(chain, call, event, is_finished)
            else:
                _report(chain, call, event)
        if "result" in reply:
            return dict(reply["result"])
        if "error" in reply:
            raise storage.error_from_json(reply["error"], call.server)
        yield from chain.scheduler.sleep(call.deadline)  # for the caller to give up again
        if chain.closed:
            raise client_closed(call.server)
        raise self._missing(call.server, f"only a cancelled call of {excerpt(shown, SHOWN)}")

    def _index(self, server: str) -> RequestIndex:
        for name in (server, storage.without_local_port(server)):
            if name in self._servers:
                return self._servers[name]
        known = ", ".join(f'"{excerpt(name)}"' for name in self._servers) or "none"
        raise Missing(f"no such server. Its servers are: {known}.")

    def _keys(self, method: str, given: Json) -> list[str]:
        """The keys under which the cassette may have what the program gives."""
        if self._version == 1:
            # Its recorder knew fewer of the client's secrets, and left the others in requests.
            forms = self._hidden(given), version1.masked(given, Secrets())
        else:
            # A short placeholder may equal an ordinary argument, so that is tried as it is first.
            forms = given, self._masker.without_own(given)
        return [storage.request_key(method, form) for form in forms]

    def _hidden(self, given: Json) -> Any:
        if self._version == 1:
            return version1.masked(given, self._masker.known)
        self._masker.learn(given)
        return self._masker.hidden(self._masker.without_own(given))

    def _ask(self, chain: Chain, call: Call, event: Json, is_finished: bool) -> Steps[None]:
        try:
            answers = yield from chain.answer({"question": event["question"]}, call)
        except Exception:
            if "answer" in event or not is_finished:
                raise
            return  # The handler failed in the recording too, and the call went on.
        if "answer" in event and not self._is_recorded_answer(answers["question"], event):
            given = excerpt(str(self._hidden(answers["question"])), SHOWN)
            recorded = excerpt(str(event["answer"]), SHOWN)
            raise self._missing(call.server, f"not the answer\n    {given}\nbut\n    {recorded}")

    def _is_recorded_answer(self, answer: Json, event: Json) -> bool:
        keys = self._keys("answer", answer)
        if "digests" in event:
            return any(storage.digest(key) in event["digests"] for key in keys)
        return storage.request_key("answer", event["answer"]) in keys

    def _missing(self, server: str, what: str) -> NotRecorded:
        advice = "To record it again, delete it or set MCPKIT_CASSETTE=record."
        message = f'For "{server}", the cassette {self._path} has {what}\n{advice}'
        return NotRecorded(message, server=server)


def _report(chain: Chain, call: Call, event: Json) -> None:
    on_progress = call.options.on_progress
    if on_progress is None:
        return
    progress = Progress(event["progress"], event.get("total"), event.get("message"))
    if call.inbox is None:
        chain.scheduler.notifications.post(on_progress, progress)
    else:
        on_progress(progress)
