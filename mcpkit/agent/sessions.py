"""The conversations that a loop remembers."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator

from mcpkit.agent.control import RunControl
from mcpkit.concurrency.futures import Condition
from mcpkit.types import Json

_POLL = 0.05  # how soon a run that waits for its session notices that it must end


class Sessions:
    """Transcripts by id. Runs of one session take turns; different sessions never wait."""

    def __init__(self) -> None:
        self._changed = Condition()  # guards both tables
        self._transcripts: dict[str, list[Json]] = {}
        self._busy: dict[str, object] = {}

    def read(self, id: str) -> list[Json]:
        with self._changed:
            transcript = self._transcripts.get(id, [])
        return copy.deepcopy(transcript)

    def forget(self, id: str) -> None:
        with self._changed:
            self._transcripts.pop(id, None)

    @contextlib.contextmanager
    def continued(self, id: str, control: RunControl) -> Iterator[None]:
        """Wait for the session, give the run its messages, and store them however the run ends."""
        messages, owner, loaded = control.result.messages, object(), False
        try:
            with self._changed:
                try:
                    while self._busy.setdefault(id, owner) is not owner:
                        control.check()
                        self._changed.wait(_POLL)
                finally:  # a run that never gets its turn still returns the conversation
                    messages[:] = self.read(id)
                loaded = True
            yield
        finally:
            with self._changed:
                if self._busy.get(id) is owner:
                    del self._busy[id]
                    self._changed.notify_all()
                if loaded:
                    self._transcripts[id] = copy.deepcopy(messages)
