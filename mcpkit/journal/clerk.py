"""The thread that looks after one holder's claims.

It renews the holder's lease, tries failed writes again, and does the store's work for single calls.
So a slow store cannot stretch a call's deadline, and calls that come together share one flush.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import logging
import threading
from collections.abc import Iterator
from typing import Any

from mcpkit.concurrency.futures import Condition, Future, start_thread
from mcpkit.concurrency.workers import join_threads
from mcpkit.deadline import Deadline
from mcpkit.errors import ConfigError, MCPError, copy_of
from mcpkit.journal.book import Book
from mcpkit.journal.claims import Claim, Claims, Verdict
from mcpkit.journal.header import Header
from mcpkit.journal.names import call_name
from mcpkit.journal.outcomes import UNSENT, Outcome
from mcpkit.journal.rule import Intent, may_have_begun
from mcpkit.journal.zeros import padded_widths, respelled_arguments, respelled_key, respellings
from mcpkit.storage.records import Records
from mcpkit.storage.store import Change, StoreError
from mcpkit.types import Json

log = logging.getLogger("mcpkit")

# How often the thread sees to the lease, and tries a failed write again.
_TICK = 0.25
_MOST_PER_WRITE = 64
_CLOSING_SECONDS = 2.0
_RESPELLING_ADVICE = (
    "Their arguments agree too. Spell the key as before or, if this is another call, put a letter "
    "in its key."
)


@dataclasses.dataclass(frozen=True, repr=False)
class KeyedCall:
    """A single call with a key, before anything of it is hashed. See `Intent` for the fields.

    Attributes:
        owner: The descriptions of its server and user. None for a key that mcpkit made, which
            nobody else can have.
        as_sent: The arguments as they left the middleware, if there is any.
    """

    tool: str
    key: str
    arguments: Json
    owner: tuple[Any, Any] | None
    needed_while: str | None = None
    repeatable: bool = False
    as_sent: Json | None = None


_Asker = tuple[KeyedCall, Future[Verdict]]


class Clerk:
    """One holder in one store. Its thread runs only while there is a claim, a hold or a write."""

    def __init__(self, records: Records) -> None:
        self.book = Book(records)
        self.claims = Claims(self.book)
        self._changed = Condition()  # guards the fields below
        self._thread: threading.Thread | None = None
        self._last_thread: threading.Thread | None = None  # it may still be ending
        self._askers: collections.deque[_Asker] = collections.deque()
        self._reporters: list[Future[None]] = []
        self._holds: set[object] = set()
        self._failed_changes: list[Change] = []
        self._closing: Deadline | None = None

    # These never block.

    def ask(self, call: KeyedCall) -> Future[Verdict]:
        """Apply the rule to `call`. If the Future is cancelled in time, no claim is left."""
        future: Future[Verdict] = Future()
        with self._changed:
            self._wake()
            self._askers.append((call, future))
        return future

    def note_task(self, claim: Claim, task_id: str) -> None:
        if claim.task != task_id:
            claim.task = task_id
            self._write_soon(claim)

    def end(self, claim: Claim, outcome: Outcome) -> Future[None]:
        """Record how a call ended. The Future resolves after the first try, even a failed one."""
        claim.outcome = outcome
        return self._write_soon(claim)

    # These block.

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keep the lease, and keep the store open. Raises StoreError or ConfigError."""
        hold = object()
        self.book.header()
        self.book.presence.renew_if_due()
        try:
            with self._changed:
                self._holds.add(hold)
                self._wake()
            with self.book.records.kept_open():
                yield
        finally:
            with self._changed:
                self._holds.discard(hold)
                self._changed.notify()

    def write_in_the_end(self, changes: list[Change]) -> None:
        """Make the changes now or, if the store fails, once it is back. Use it while `held`."""
        try:
            self.book.records.swap_texts(changes, flush=False)
        except StoreError:
            with self._changed:
                self._failed_changes += changes

    def close(self) -> None:
        """Give what is still open or unwritten a moment, and end the thread."""
        with self._changed:
            self._closing = self._closing or Deadline(_CLOSING_SECONDS)
            self._changed.notify()
            thread = self._last_thread
        join_threads([thread], _CLOSING_SECONDS + 2 * _TICK)

    # The thread.

    def _write_soon(self, claim: Claim) -> Future[None]:
        tried: Future[None] = Future()
        self.claims.report(claim)
        with self._changed:
            try:
                self._wake()
                self._reporters.append(tried)
            except RuntimeError:  # Python is exiting. The record stays open, and so is unknown.
                tried.resolve(None)
        return tried

    def _wake(self) -> None:
        self._changed.notify()
        if self._thread is None:
            self._thread = self._last_thread = start_thread("journal", self._run)

    def _run(self) -> None:
        try:
            self._serve()
        except KeyboardInterrupt:  # under gevent it lands in any greenlet, and the work must go on
            log.warning("Ctrl-C reached the journal instead of your code.")
            with self._changed:
                self._thread = None
                self._wake()

    def _serve(self) -> None:
        while True:
            with self._changed:
                if self._thread is not threading.current_thread():
                    return  # see `start_thread`
                if not (self._askers or self._reporters) and self._is_needed():
                    self._changed.wait(_TICK)
                if not (self._askers or self._reporters or self._is_needed()):
                    self._thread = None
                    return
                count = min(len(self._askers), _MOST_PER_WRITE)
                askers = [self._askers.popleft() for _ in range(count)]
                reporters, self._reporters = self._reporters, []
                changes, self._failed_changes = self._failed_changes, []
            try:
                self._answer([(call, future) for call, future in askers if not future.done()])
                self._keep_up(is_awaited=bool(reporters))
                self.write_in_the_end(changes)
            finally:
                for tried in reporters:
                    tried.resolve(None)

    def _is_needed(self) -> bool:
        if self._closing and self._closing.expired():
            return False
        return bool(self._holds or self._failed_changes or self.claims.are_open)

    def _answer(self, askers: list[_Asker]) -> None:
        if not askers:
            return
        try:
            intents = self._intents(askers)
            verdicts = self.claims.claim(list(intents.values()))
        except Exception as error:
            for _, future in askers:
                future.fail(copy_of(error) if isinstance(error, MCPError) else error)
            return
        except KeyboardInterrupt:
            for _, future in askers:
                future.fail(StoreError("The journal was interrupted. Nothing was sent."))
            raise
        for future, verdict in zip(intents, verdicts, strict=True):
            if not future.resolve(verdict) and verdict.claim:
                self.end(verdict.claim, UNSENT)

    def _intents(self, askers: list[_Asker]) -> dict[Future[Verdict], Intent]:
        # The header is read each time, since the store may have been emptied or replaced.
        header = self.book.begin()
        intents = {}
        for call, future in askers:
            try:
                header = self._register(call, header)
                if call.owner and not call.repeatable:
                    self._refuse_if_respelled(call, header)
                intents[future] = _intent(call, header)
            except ConfigError as refusal:
                future.resolve(Verdict(refusal, None, None))
        return intents

    def _register(self, call: KeyedCall, header: Header) -> Header:
        """Put into the header what later calls need in order to find this one's record."""
        if call.owner is None:
            return self.book.register(call.tool, "ids", header)
        header = self.book.register(call.tool, "keys", header)
        return self.book.note_widths(call.tool, padded_widths([call.key]), header)

    def _refuse_if_respelled(self, call: KeyedCall, header: Header) -> None:
        """Orders 007 and 7 may both be real, so the arguments too must be the same but for that."""
        widths = header.padded.get(call.tool)
        others = respellings(call.key, widths) if widths else []
        if not others:
            return
        own, *records = self.book.read([call_name(call.tool, key) for key in (call.key, *others)])
        if own and may_have_begun(own):
            return
        for other, record in zip(others, records, strict=True):
            if record and may_have_begun(record):
                alike = call.arguments, respelled_arguments(call.arguments, call.key, other)
                if record.arguments in [header.hasher.arguments(call.tool, one) for one in alike]:
                    raise respelled_key(call.key, record, _RESPELLING_ADVICE)

    def _keep_up(self, is_awaited: bool) -> None:
        try:
            if self.claims.are_unwritten:
                self.claims.commit()
            if self._holds or self.claims.are_open:
                self.book.presence.renew_if_due()
        except Exception as error:  # the thread must outlive any failure of the store
            if is_awaited:
                log.warning("A call's outcome is not recorded yet. Trying again. %s", error)


def _intent(call: KeyedCall, header: Header) -> Intent:
    return Intent(
        call_name(call.tool, call.key),
        call.tool,
        call.key,
        header.hasher.arguments(call.tool, call.arguments),
        header.hasher.owner(*call.owner) if call.owner else "",
        call.needed_while,
        call.repeatable,
        as_sent=None if call.as_sent is None else header.hasher.arguments(call.tool, call.as_sent),
    )
