"""Users' handlers, by event: functions that they registered, and methods of their subclass."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from mcpkit.concurrency.workers import Lane, check_callback
from mcpkit.protocol.codec import size_of

F = TypeVar("F", bound=Callable[..., object])


class Handlers:
    """Needs no lock: each change to the table, and each copy of it, is one step."""

    def __init__(self) -> None:
        self._added: dict[object, tuple[str, Callable[..., object]]] = {}
        self._has_method: set[str] = set()

    def add(self, event: str, handler: F) -> F:
        # A method that handles an event may pass it on to `super()`, which has nothing to do.
        if callable(handler) or event not in self._has_method:
            check_callback(handler, "The handler")
            self._added[object()] = (event, handler)
        return handler

    def add_method(self, owner: object, base: type, event: str) -> None:
        """If `owner` overrides `base.on_<event>`, make the override a handler."""
        name = f"on_{event}"
        if getattr(type(owner), name) is getattr(base, name):
            return
        method = getattr(owner, name)
        self.add(event, method)
        self._has_method.add(event)

        def register_or_handle(*args: Any, **named: Any) -> object:
            first = next(iter((*args, *named.values())), None)
            return self.add(event, first) if callable(first) else method(*args, **named)

        setattr(owner, name, register_or_handle)  # so that it still serves as a decorator

    def remove(self, handler: Callable[..., object]) -> None:
        for key, (_, added) in self._added.copy().items():
            if added == handler:
                self._added.pop(key, None)

    def call(self, workers: Lane, event: str, *args: Any) -> None:
        for wanted, handler in self._added.copy().values():
            if wanted == event:
                workers.offer(functools.partial(handler, *args), size_of(args), "envelopes")
