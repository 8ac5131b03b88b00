"""Claiming records, and recording how their calls ended. Each write is a compare-and-set."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import threading
import time
from collections.abc import Sequence

from mcpkit.errors import MCPError
from mcpkit.journal.book import Book, text_of
from mcpkit.journal.outcomes import UNSENT, Outcome, storable
from mcpkit.journal.record import StoredCall, new_record
from mcpkit.journal.rule import Action, Intent, decide, may_send_again
from mcpkit.storage.store import Change

_CLAIMING = (Action.SEND, Action.COLLECT)


@dataclasses.dataclass(slots=True, eq=False)
class Claim:
    """The right to send one call, or to collect its task.

    Attributes:
        record: As it was last written or read under this claim.
        before: What it replaced. That is put back if the call is not sent after all.
        task, outcome: What its owner has reported.
        is_recorded: The outcome is in the store.
    """

    intent: Intent
    record: StoredCall
    before: StoredCall | None
    task: str | None = None
    outcome: Outcome | None = None
    is_recorded: bool = False

    @property
    def may_replace_task(self) -> bool:
        """Whether the call may be sent anew, if the task that it came to collect is lost."""
        return self.before is not None and may_send_again(self.intent, self.before)


@dataclasses.dataclass(slots=True)
class Verdict:
    """What `decide` said about the record that was found, and the claim if it called for one."""

    action: Action | MCPError
    record: StoredCall | None
    claim: Claim | None


class Claims:
    """The claims of one holder. `report` never blocks; other methods do, and may raise StoreError.

    What could not be written stays, and goes with the next write.
    """

    def __init__(self, book: Book) -> None:
        self._book = book
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()  # held through a write, so that a claim's writes keep order
        self._open: set[Claim] = set()
        self._reported: collections.deque[Claim] = collections.deque()

    @property
    def are_open(self) -> bool:
        """Whether any claim still needs the holder's lease."""
        return bool(self._open)

    @property
    def are_unwritten(self) -> bool:
        return bool(self._reported)

    def report(self, claim: Claim) -> None:
        """Have the claim's task or outcome written with the next write."""
        self._reported.append(claim)

    def commit(self) -> None:
        """Write what has been reported."""
        with self._lock:
            self._write([], flush=False)

    def claim(
        self, intents: Sequence[Intent], expected: Sequence[StoredCall | None] | None = None
    ) -> list[Verdict]:
        """Apply the rule to each intent, and make the claims that it calls for.

        `expected` are the records as they were last seen. They save a read if they still hold.
        After a StoreError nothing is claimed.
        """
        verdicts: dict[Intent, Verdict] = {}
        attempted: list[Claim] = []
        with self._lock:
            try:
                self._book.presence.renew_if_due()  # before any record names this holder
                if expected is not None:
                    verdicts = self._attempt(intents, expected, attempted, is_guess=True)
                while len(verdicts) < len(intents):
                    left = [intent for intent in intents if intent not in verdicts]
                    records = self._book.read([intent.name for intent in left])
                    verdicts |= self._attempt(left, records, attempted, is_guess=False)
            except BaseException:
                for claim in attempted:  # a write that failed may have been made all the same
                    claim.outcome = UNSENT
                    self.report(claim)
                raise
        return [verdicts[intent] for intent in intents]

    def reserve(self, intents: Sequence[Intent]) -> list[StoredCall | None]:
        """Mark the records of calls that will soon be sent, in one flush, and give them.

        A flush takes as long as dozens of calls, and a claim of a marked record needs none. If the
        machine restarts, each record that is still marked is unknown. A mark keeps out nobody.
        """
        mark = self._book.reservation()
        records = self._book.read([intent.name for intent in intents])
        marked: dict[int, StoredCall] = {}
        for at, (intent, record) in enumerate(zip(intents, records, strict=True)):
            if record is None:
                fields = intent.tool, intent.key, intent.arguments, intent.owner
                marked[at] = new_record("unsent", *fields, reserved=mark)
            elif not record.reserved and decide(intent, record) is Action.SEND:
                marked[at] = record.changed(reserved=mark)
        changes: list[Change] = [
            (intents[at].name, text_of(records[at]), marked[at].text) for at in marked
        ]
        made = self._book.records.swap_texts(changes)
        for at in itertools.compress(marked, made):
            records[at] = marked[at]
        return records

    def unreserve(self, names: Sequence[str]) -> None:
        """Take the marks off these records, whose calls this holder will not send."""

        def unmarked(_: str, record: StoredCall | None) -> StoredCall | None:
            return record.changed(reserved=None) if record and record.reserved else record

        self._book.rewrite(names, unmarked)

    def _attempt(
        self,
        intents: Sequence[Intent],
        records: Sequence[StoredCall | None],
        attempted: list[Claim],
        is_guess: bool,
    ) -> dict[Intent, Verdict]:
        """The verdicts that stand. A guess stands only if a write confirms it."""
        verdicts = {}
        claims: list[Claim] = []
        changes: list[Change] = []
        needs_flush = False
        for intent, record in zip(intents, records, strict=True):
            action = decide(intent, record)
            if action in _CLAIMING:
                claim = self._new_claim(intent, record, action)
                attempted.append(claim)
                self._open.add(claim)
                claims.append(claim)
                changes.append((intent.name, text_of(record), claim.record.text))
                needs_flush = needs_flush or record is None or not record.reserved
                verdicts[intent] = Verdict(action, record, claim)
            elif not is_guess:
                verdicts[intent] = Verdict(action, record, None)
        for claim, is_made in zip(claims, self._write(changes, needs_flush), strict=True):
            if not is_made:
                self._open.discard(claim)
                del verdicts[claim.intent]
        return verdicts

    def _new_claim(self, intent: Intent, before: StoredCall | None, action: object) -> Claim:
        task, started = None, time.time_ns() // 1_000_000
        if before and before.task and action is Action.COLLECT:
            task, started = before.task, before.started or started
        record = new_record(
            "running",
            intent.tool,
            intent.key,
            intent.arguments,
            intent.owner,
            self._book.presence.holder,
            next(self._numbers),
            started,
            task,
            needed_while=intent.needed_while,
            as_sent=intent.as_sent,
        )
        return Claim(intent, record, before, task)

    def _write(self, others: list[Change], flush: bool) -> list[bool]:
        """Write the reports, and then `others`. Tells which of those were made."""
        reported = [self._reported.popleft() for _ in range(len(self._reported))]
        try:
            overtaken, made = self._write_once(reported, others, flush)
            while overtaken:
                overtaken, _ = self._write_once(self._still_ours(overtaken), [], flush=False)
        except BaseException:
            self._reported.extend(claim for claim in reported if claim in self._open)
            raise
        return made

    def _write_once(
        self, claims: list[Claim], others: list[Change], flush: bool
    ) -> tuple[list[Claim], list[bool]]:
        """Gives the claims whose records someone else has changed, and the fate of `others`."""
        updates: list[tuple[Claim, StoredCall, bool]] = []
        changes: list[Change] = []
        for claim in dict.fromkeys(claims):
            outcome = claim.outcome  # read once, since its owner may set it at any time
            new = _next_record(claim, outcome) if claim in self._open else None
            if new:
                updates.append((claim, new, outcome is not None))
                changes.append((claim.intent.name, claim.record.text, new.text))
            elif outcome:
                self._open.discard(claim)
        made = self._book.records.swap_texts(changes + others, flush=flush)
        overtaken = []
        for (claim, new, is_last), is_made in zip(updates, made, strict=False):
            if not is_made:
                overtaken.append(claim)
                continue
            claim.record = new
            if is_last:
                claim.is_recorded = True
                self._open.discard(claim)
        return overtaken, made[len(changes) :]

    def _still_ours(self, claims: list[Claim]) -> list[Claim]:
        """Those whose records no later claim has taken. The others never write again."""
        ours = []
        records = self._book.read([claim.intent.name for claim in claims])
        for claim, record in zip(claims, records, strict=True):
            if record and record.claim == claim.record.claim and record.status != "moved":
                claim.record = record
                ours.append(claim)
            else:
                self._open.discard(claim)
        return ours


def _next_record(claim: Claim, outcome: Outcome | None) -> StoredCall | None:
    """What the claim's record should now be. None if it should stay."""
    record = claim.record
    if outcome and outcome.status in ("done", "failed", "refused"):
        # An answer is also written over what a person has settled meanwhile, since it is the truth.
        return record.ended(*storable(outcome))
    if record.status != "running":
        return None
    if outcome is None:
        return record.changed(task=claim.task)
    if outcome.status == "unknown":
        return record.ended(*storable(outcome), claim.task)
    if claim.before:
        return claim.before.changed(reserved=None)
    return record.changed(status="unsent")
