"""The hook by which a cassette of `mcpkit.testing` gets between every client and its server."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from mcpkit.client.call import Call, Send
from mcpkit.concurrency.futures import Steps
from mcpkit.deadline import Deadline
from mcpkit.types import Json


class Recorder(Protocol):
    """Each method wraps the function that it is given, and may answer in its place."""

    def send(self, chain: Any, send: Send, call: Call) -> Steps[Json]:
        """A link of `chain`, below the user's middleware and the kept listings."""

    def connect(self, chain: Any, connect: Callable[[Call], Steps[Any]], call: Call) -> Steps[Any]:
        """`Chain.connect`."""

    def answer(self, ask: Callable[[], Json], request: Json, waiting: Iterable[Deadline]) -> Json:
        """A server's question, about one of the calls whose deadlines are `waiting`."""

    def replays(self, chain: Any | None) -> bool:
        """See `is_replaying`."""


recorder: Recorder | None = None

# Keyed by id so that `valuerefs()` gives a snapshot in one step, whatever other threads do.
_chains: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def register(chain: Any) -> None:
    _chains[id(chain)] = chain


def is_replaying(chain: Any | None = None) -> bool:
    """Whether a cassette answers in the place of the server of `chain`, or with none, of any."""
    current = recorder
    return current is not None and current.replays(chain)


def set_recorder(new: Recorder | None) -> None:
    """For all clients of this process, those that exist already too."""
    global recorder
    recorder = new
    for reference in _chains.valuerefs():
        if (chain := reference()) is not None:
            chain.forget_listings()  # none may pass between replay and reality
