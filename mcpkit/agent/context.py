"""Choosing what of a conversation the model is shown."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Sequence
from typing import Any

from mcpkit.agent.history import last_step, message
from mcpkit.errors import ConfigError
from mcpkit.types import Json

_IMAGE_CHARS = 6000  # about what a large image costs, at four characters a token
_SHORTEST_RESULT = 100
_LEFT_OUT = "[Earlier messages of this conversation were left out to save space.]"


class ContextBuilder:
    """Fits a conversation into a budget for each request. The transcript itself stays whole.

    The oldest exchanges go first, then the oldest tool steps of the current one. System messages,
    the user's last message and the newest step always stay; a call stays with its result.

    Args:
        max_chars: The budget for messages, in characters. A token is about four.
        max_result_chars: Longer tool results lose their middle, with a mark that says so.

    Raises:
        ConfigError: An option is wrong.
    """

    def __init__(self, *, max_chars: int = 300_000, max_result_chars: int = 40_000) -> None:
        if min(max_chars, max_result_chars) < _SHORTEST_RESULT:
            raise ConfigError(f"max_chars and max_result_chars must be {_SHORTEST_RESULT} or more.")
        self._max_chars = max_chars
        self._max_result_chars = max_result_chars

    def build(self, messages: Sequence[Json]) -> list[Json]:
        """The messages to send, given the system prompt and the whole transcript."""
        return _ContextWindow(self._max_chars, self._max_result_chars, copies=False).fit(
            [], messages
        )


def context_for_run(builder: ContextBuilder) -> Callable[[list[Json], list[Json]], list[Json]]:
    """A function of the system prompt and one run's growing transcript, that gives what to send.

    It gives copies, so that a hook or adapter which edits them leaves the transcript alone.
    """
    if getattr(builder.build, "__func__", None) is ContextBuilder.build:
        return _ContextWindow(builder._max_chars, builder._max_result_chars, copies=True).fit
    whole = _ContextWindow(sys.maxsize, sys.maxsize, copies=True)
    return lambda system, transcript: builder.build(whole.fit(system, transcript))


class _ContextWindow:
    """The part of a growing transcript that fits. Each message is measured and copied only once."""

    def __init__(self, max_chars: int, max_result_chars: int, *, copies: bool) -> None:
        self._max_chars = max_chars
        self._max_result_chars = max_result_chars
        self._gives_copies = copies
        self._is_edited = False  # whether someone has changed one of `_copies`
        self._seen = 0  # how many messages of the transcript
        self._system: list[Json] = []
        self._kept: list[Json] = []
        self._copies: list[Json] = []  # of `_kept`
        self._size = 0  # of `_system`, `_kept` and `_note`
        self._prompt = 0  # where the user's last message is in `_kept`
        self._note: list[Json] = []

    def fit(self, system: list[Json], transcript: Sequence[Json]) -> list[Json]:
        room = self._max_chars - _size(system)
        for each in transcript[self._seen :]:
            self._add(each)
            while self._size > room and self._drop_oldest():
                pass
        self._seen = len(transcript)
        if self._is_edited:
            self._copies, self._is_edited = list(map(self._copy, self._kept)), False
        fitted = [*system, *map(self._copy, self._system + self._note), *self._copies]
        if self._size > room:
            # Only the newest step is left, and its results share what room there is.
            lengths = [len(each["content"]) for each in last_step(self._kept)[1:]]
            share = max(_fair_share(lengths, sum(lengths) - self._size + room), _SHORTEST_RESULT)
            whole = (each for each in reversed(transcript) if each["role"] == "tool")
            for back in range(1, len(lengths) + 1):
                fitted[-back] = {**fitted[-back], "content": _cut(next(whole)["content"], share)}
        return fitted

    def _add(self, each: Json) -> None:
        if each["role"] == "tool":
            each = {**each, "content": _cut(each["content"], self._max_result_chars)}
        self._size += _size([each])
        if each["role"] == "system":
            self._system.append(each)
            return
        if _is_prompt(each):
            self._prompt = len(self._kept)
        self._kept.append(each)
        self._copies.append(self._copy(each))

    def _copy(self, each: Json) -> Json:
        copy: Json = watched_copy(each, self._note_edit) if self._gives_copies else each
        return copy

    def _note_edit(self) -> None:
        self._is_edited = True

    def _drop_oldest(self) -> bool:
        """What is left starts with a user's message, as APIs require. False if nothing may go."""
        kept = self._kept
        if self._prompt:
            start, end = 0, next(i for i in range(1, len(kept)) if _is_prompt(kept[i]))
            self._prompt -= end
        else:
            step_starts = (i for i in range(1, len(kept)) if kept[i]["role"] != "tool")
            start, end = next(step_starts, 0), next(step_starts, 0)
        if not end:
            return False
        if not self._note:
            self._note = [message("system", _LEFT_OUT)]
            self._size += len(_LEFT_OUT)
        self._size -= _size(kept[start:end])
        del kept[start:end], self._copies[start:end]
        return True


def _is_prompt(each: Json) -> bool:
    return each["role"] == "user" and not each.get("reminder")


def _fair_share(lengths: list[int], room: int) -> int:
    """The longest that a result may be, if the short ones leave their spare room to the long."""
    for done, length in enumerate(sorted(lengths)):
        if length > (share := room // (len(lengths) - done)):
            return share
        room -= length
    return max(lengths, default=0)


def _cut(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    mark = f"\n[... cut here: the whole result has {len(text):,} characters ...]\n"
    tail = (limit - len(mark)) // 4
    return text[: limit - len(mark) - tail] + mark + text[-tail:]


def _size(messages: Sequence[Json]) -> int:
    size = 0
    for each in messages:
        size += len(each["content"]) + _IMAGE_CHARS * len(each.get("images", ()))
        size += sum(len(json.dumps(each[name])) for name in ("tool_calls", "echo") if name in each)
    return size


# A hook or adapter may edit the messages of a request, and that must change no later request.
# Copying or comparing all the messages for each request would make a run's cost quadratic in its
# steps. So requests share one copy of each message, which is made anew only after an edit.


def watched_copy(value: Any, on_edit: Callable[[], object]) -> Any:
    """A deep copy whose dicts and lists call `on_edit` before they change."""
    copy: _WatchedDict | _WatchedList
    if isinstance(value, dict):
        copy = _WatchedDict({key: watched_copy(item, on_edit) for key, item in value.items()})
    elif isinstance(value, list):
        copy = _WatchedList(watched_copy(item, on_edit) for item in value)
    else:
        return value
    copy.on_edit = on_edit
    return copy


def _reporting(*methods: Callable[..., Any]) -> list[Any]:
    def wrap(method: Callable[..., Any]) -> Callable[..., Any]:
        def edit(self: _WatchedDict | _WatchedList, /, *args: Any, **options: Any) -> Any:
            self.on_edit()
            return method(self, *args, **options)

        return edit

    return [wrap(method) for method in methods]


class _WatchedDict(dict[str, Any]):
    __slots__ = ("on_edit",)
    on_edit: Callable[[], object]

    __setitem__, __delitem__, __ior__ = _reporting(dict.__setitem__, dict.__delitem__, dict.__ior__)
    clear, pop, popitem = _reporting(dict.clear, dict.pop, dict.popitem)
    setdefault, update = _reporting(dict.setdefault, dict.update)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # whoever copies or pickles it gets a plain one


class _WatchedList(list[Any]):
    __slots__ = ("on_edit",)
    on_edit: Callable[[], object]

    __setitem__, __delitem__ = _reporting(list.__setitem__, list.__delitem__)
    __iadd__, __imul__, sort = _reporting(list.__iadd__, list.__imul__, list.sort)
    append, extend, insert = _reporting(list.append, list.extend, list.insert)
    clear, pop, remove, reverse = _reporting(list.clear, list.pop, list.remove, list.reverse)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)
