"""The conversations that a loop with no store remembers."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Hashable, Iterator

from mcpkit.agent.control import RunControl
from mcpkit.agent.conversation import Conversation, LogEntry
from mcpkit.concurrency.futures import Condition
from mcpkit.lifecycle import reset_after_fork
from mcpkit.types import Json

_POLL = 0.05  # how soon a run that waits for its session notices that it must end


@dataclasses.dataclass
class _Holder:
    """The run that has a session."""

    is_forgotten: bool = False


class Sessions:
    """Conversations by id. Runs of one session take turns; different sessions never wait."""

    def __init__(self) -> None:
        self._transcripts: dict[Hashable, list[Json]] = {}  # as their last runs left them
        self._idle: dict[Hashable, Conversation] = {}
        self._after_fork()
        reset_after_fork(self._after_fork)

    def messages(self, id: Hashable) -> list[Json]:
        """The session's messages, which must not be edited."""
        return self._transcripts.get(id, [])

    def forget(self, id: Hashable) -> None:
        with self._changed:
            self._transcripts.pop(id, None)
            self._idle.pop(id, None)
            if id in self._busy:
                self._busy[id].is_forgotten = True

    @contextlib.contextmanager
    def turn(self, id: Hashable, control: RunControl) -> Iterator[Conversation]:
        """Wait for the session, and keep its conversation however the run ends."""
        holder, conversation = _Holder(), None
        try:
            with self._changed:
                while self._busy.setdefault(id, holder) is not holder:
                    control.check()
                    self._changed.wait(_POLL)
                conversation = self._idle.pop(id, None) or self._rebuilt(id)
            yield conversation
        finally:
            with self._changed:
                if self._busy.get(id) is holder:
                    del self._busy[id]
                    self._changed.notify_all()
                if conversation is not None and not holder.is_forgotten:
                    self._transcripts[id] = list(conversation.messages)
                    self._idle[id] = conversation

    def _rebuilt(self, id: Hashable) -> Conversation:
        conversation = Conversation()
        conversation.apply(LogEntry(history=self.messages(id)))
        return conversation

    def _after_fork(self) -> None:
        """A run that was under way stays with the parent, so its session is free here."""
        self._changed = Condition()  # guards changes to the three tables
        self._busy: dict[Hashable, _Holder] = {}
