"""Choosing what of a conversation the model is shown."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Collection, Sequence

from mcpkit.agent.reading import ResultReader
from mcpkit.agent.window import ContextWindow, size_of
from mcpkit.client.search import Rank
from mcpkit.concurrency.workers import check_callback
from mcpkit.errors import ConfigError
from mcpkit.types import Json

_SMALLEST = 100


@dataclasses.dataclass(frozen=True)
class ContextOptions:
    """The arguments of a `ContextBuilder`."""

    max_chars: int
    max_result_chars: int
    max_tool_chars: int
    rank: Rank | None

    def within(self, limit: int) -> ContextOptions:
        """For a model that takes only `limit` characters."""
        return dataclasses.replace(
            self,
            max_chars=min(self.max_chars, limit),
            max_tool_chars=min(self.max_tool_chars, limit // 2),
        )


class ContextBuilder:
    """Fits a conversation into a budget for each request. The transcript itself stays whole.

    Old results go first, then long arguments and the model's old text, then old calls of read-only
    tools. Only then, and with a warning, do other calls shrink to a count of their names and
    statuses, and the user's messages go, the first one last. System messages, the user's last
    message and the newest step always stay. The model can read a shortened result with the tool
    ``read_result``, which passes no hooks.

    If the API says that a request is too long, the loop asks again with less, and keeps to that
    size from then on.

    Args:
        max_chars: The budget for messages and the tools' definitions, in characters. A token is
            about four. Messages get at least a quarter of it.
        max_result_chars: Longer tool results lose their middle, with a mark that says so.
        max_tool_chars: If the definitions are longer, the model is offered a search of the
            servers' tools in their place.
        rank: Does that search: ``rank(query, tools)`` gives the tools, best first.

    Raises:
        ConfigError: An option is wrong.
    """

    # Defaults for a subclass whose __init__ does not call ours, and for older pickles, which hold
    # the first two under these names.
    _max_chars = 300_000
    _max_result_chars = 40_000
    _max_tool_chars = 100_000
    _rank_tools: Rank | None = None

    def __init__(
        self,
        *,
        max_chars: int = 300_000,
        max_result_chars: int = 40_000,
        max_tool_chars: int = 100_000,
        rank: Rank | None = None,
    ) -> None:
        if min(max_chars, max_result_chars) < _SMALLEST:
            raise ConfigError(f"max_chars and max_result_chars must be {_SMALLEST} or more.")
        if max_tool_chars < 0:
            raise ConfigError("max_tool_chars must be 0 or more.")
        if rank is not None:
            check_callback(rank, "rank=")
        self._max_chars = max_chars
        self._max_result_chars = max_result_chars
        self._max_tool_chars = max_tool_chars
        self._rank_tools = rank

    def build(self, messages: Sequence[Json]) -> list[Json]:
        """The messages to send, given the system prompt and the whole transcript."""
        window = ContextWindow(self._max_result_chars, ResultReader())
        fitted = window.fit(messages, self._max_chars, ())
        window.warn_of_loss()
        return fitted


def options_of(builder: ContextBuilder) -> ContextOptions:
    """A user's builder need only have `build`. It then gets the defaults."""
    if not issubclass(type(builder), ContextBuilder):  # a mock with a spec passes `isinstance`
        builder = ContextBuilder()
    return ContextOptions(
        builder._max_chars, builder._max_result_chars, builder._max_tool_chars, builder._rank_tools
    )


class ConversationContext:
    """What the model is shown of one conversation. It lasts from one run to the next.

    Args:
        limit: The characters that the model is known to take, if it has refused a request.
        names: The names of the tools on offer.

    Attributes:
        size: The characters in the last request, its tools included.
        needs_reader: The model has been shown a shortened result.
    """

    def __init__(self, builder: ContextBuilder, limit: int | None, names: Collection[str]) -> None:
        self.builder = builder
        self.limit = limit
        self.reader = ResultReader(names)
        self.size = 0
        self.needs_reader = False
        options = options_of(builder)
        self.options = options if limit is None else options.within(limit)
        self._window = ContextWindow(options.max_result_chars, self.reader)
        self._copies: list[Json] = []

    @property
    def page_chars(self) -> int:
        """How much of a result the model reads at a time."""
        return min(self.options.max_result_chars, self.options.max_chars // 4)

    def fit(
        self,
        system: list[Json],
        transcript: list[Json],
        tool_chars: int,
        read_only: Collection[str],
        *,
        may_be_edited: bool,
    ) -> list[Json]:
        """The messages for a request whose tools take `tool_chars`."""
        fixed = size_of(system) + tool_chars
        if getattr(self.builder.build, "__func__", None) is ContextBuilder.build:
            room = _room(self.options.max_chars, fixed)
            fitted = self._window.fit(transcript, room, read_only)
            self.size = fixed + self._window.size
            self.needs_reader = self._window.has_cut
            return system + (self._copy(fitted) if may_be_edited else fitted)

        fitted = self.builder.build(system + self._copy(transcript))
        if self.limit is not None:
            self._window = ContextWindow(self.limit, self.reader)
            fitted = self._window.fit(fitted, _room(self.limit, tool_chars), read_only)
        self.size = size_of(fitted) + tool_chars
        self.needs_reader = self.needs_reader or self.reader.is_named_in(fitted)
        return fitted

    def warn_of_loss(self) -> None:
        self._window.warn_of_loss()

    def _copy(self, messages: list[Json]) -> list[Json]:
        """A hook or an adapter may edit its messages, and that must change no later request.

        Comparing is far cheaper than copying, so a copy is used again for as long as it is equal.
        """
        copies = self._copies
        del copies[len(messages) :]
        if copies != messages[: len(copies)]:
            for index, kept in enumerate(copies):
                if kept != messages[index]:
                    copies[index] = copy.deepcopy(messages[index])
        copies += copy.deepcopy(messages[len(copies) :])
        return list(copies)


def _room(budget: int, fixed: int) -> int:
    """What is left for the conversation, which gets at least a quarter of the budget."""
    return max(budget - fixed, budget // 4)
