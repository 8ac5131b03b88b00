"""A batch's use of the journal: it claims each row before the send, and records the outcome."""

from __future__ import annotations

import contextlib
import itertools
import os
import time
from collections.abc import Iterable, Iterator, Sequence

from mcpkit.client.batch.destination import Destination
from mcpkit.client.batch.inputs import Table
from mcpkit.client.batch.job import BatchOptions, Job
from mcpkit.client.batch.plan import Plan, PlanByArguments, PlanByKeys, has_rows_without_keys
from mcpkit.client.batch.results import BatchRow
from mcpkit.client.batch.stored import StoredOutcomes
from mcpkit.client.call import Keyed
from mcpkit.deadline import Deadline
from mcpkit.errors import ConfigError
from mcpkit.journal.claims import Claim, Verdict
from mcpkit.journal.ledger import Ledger, LockInUse
from mcpkit.journal.outcomes import Outcome
from mcpkit.journal.record import StoredCall
from mcpkit.journal.rule import Intent
from mcpkit.storage.records import StoreOption
from mcpkit.storage.store import ForeignFile, StoreError
from mcpkit.types import Json

# One flush of a file reserves the calls that will go in about this time.
_SECONDS_PER_FLUSH = 0.5
_MOST_RESERVED = 4096


class CheckpointError(ConfigError, StoreError):
    """The checkpoint is down, full, damaged or in use."""


class Checkpoint:
    """Only the batch's own thread uses it, but for a `watch`. Its methods raise ConfigError."""

    def __init__(self, store: StoreOption, destination: Destination) -> None:
        self._ledger = Ledger(store)
        self._clerk = self._ledger.clerk
        self._records = self._ledger.records
        self._destination = destination
        self._outcomes = StoredOutcomes(self._clerk.book, destination.server_name)
        self._cleanup = contextlib.ExitStack()
        self._takeover = contextlib.ExitStack()  # the locks that a keyed batch needs only to plan
        self._plan: Plan | None = None
        self._ended: list[tuple[BatchRow, Claim]] = []  # their outcomes are not written yet
        self._reserved: dict[Job, StoredCall | None] = {}
        self._claims_since_flush = 0
        self._flushed_at = 0.0
        path = self._records.path
        if path and not os.path.isdir(os.path.dirname(path)):
            raise CheckpointError(f"Cannot open the checkpoint {path}: there is no such folder.")

    def close(self) -> None:
        with contextlib.closing(self._ledger), self._cleanup:
            self._takeover.close()

    # Before the first call.

    def compare(
        self, jobs: Sequence[Job], table: Table, options: BatchOptions, keyed_by: Json | None
    ) -> None:
        """Give the rows what is recorded of them, and find those that are due. See `Plan`."""
        book, tool = self._clerk.book, self._destination.tool.name
        with self._explained("open"):
            header = book.header() if options.dry_run else book.begin()
            if header is None:
                return
            takes_over = keyed_by is not None and has_rows_without_keys(book, header, tool)
            if not options.dry_run:
                self._hold(tool, is_keyed=keyed_by is not None, takes_over=takes_over)
            parts = book, header, self._outcomes, self._destination, table, options
            if keyed_by is None:
                self._plan = PlanByArguments(*parts)
            else:
                self._plan = PlanByKeys(*parts, keyed_by=keyed_by, takes_over=takes_over)
            self._plan.compare(jobs)

    def begin(self) -> None:
        assert self._plan
        with self._explained("write"), self._takeover:
            self._plan.record()
        self._plan = None

    def _hold(self, tool: str, is_keyed: bool, takes_over: bool) -> None:
        self._cleanup.enter_context(self._clerk.held())
        try:
            if not is_keyed:
                self._cleanup.enter_context(self._ledger.lock(f"rows of {tool}", None))
            elif takes_over:
                # Keyed batches wait for each other here, but not for one that has no keys.
                self._takeover.enter_context(self._ledger.lock(f"keys for {tool}", Deadline(None)))
                self._takeover.enter_context(self._ledger.lock(f"rows of {tool}", None))
        except LockInUse:
            raise CheckpointError(
                f"{self._records} is in use by another batch. Only batches with key= can share a "
                "checkpoint."
            ) from None

    # Calls. An outcome is written with the next `claim`.

    def claim(self, jobs: list[Job], following: Iterable[Job]) -> list[Verdict]:
        """Apply the rule to `jobs`. Those that are to be sent or collected get their `claim`."""
        with self._explained("write"):
            if self._records.path and not all(job in self._reserved for job in jobs):
                self._reserve(jobs, following)
            expected = [self._reserved.get(job) for job in jobs]
            verdicts = self._clerk.claims.claim(_intents(jobs), expected)
        self._claims_since_flush += len(jobs)
        for job, verdict in zip(jobs, verdicts, strict=True):
            self._reserved.pop(job, None)
            job.claim = verdict.claim
        self._release_outcomes()
        return verdicts

    def restore(self, job: Job, record: StoredCall) -> None:
        assert job.intent
        self._outcomes.restore(job, job.intent.name, record)

    def watch(self, claim: Claim) -> Keyed:
        """The ``key=`` for the call of that claim."""
        return self._destination.watch(self._clerk, claim)

    def end(self, job: Job, outcome: Outcome) -> None:
        claim, job.claim = job.claim, None
        assert claim
        claim.outcome = outcome
        self._clerk.claims.report(claim)
        if outcome.status != "unsent":
            self._ended.append((job.row, claim))

    def finish(self) -> None:
        """Write the last outcomes, and record that no other call was sent."""
        with self._explained("write"):
            self._clerk.claims.commit()
            self._release_outcomes()
            self._clerk.claims.unreserve([intent.name for intent in _intents(self._reserved)])

    def _reserve(self, jobs: list[Job], following: Iterable[Job]) -> None:
        # As many as will go before the next flush, if the pace since the last one holds.
        seconds = max(time.monotonic() - self._flushed_at, _SECONDS_PER_FLUSH / 32)
        size = min(int(self._claims_since_flush * _SECONDS_PER_FLUSH / seconds), _MOST_RESERVED)
        soon = [*jobs, *itertools.islice(following, size)]
        new = [job for job in soon if job not in self._reserved]
        self._reserved.update(dict.fromkeys(new))  # first, since a failed write may have been made
        self._reserved.update(zip(new, self._clerk.claims.reserve(_intents(new)), strict=True))
        self._claims_since_flush, self._flushed_at = 0, time.monotonic()

    def _release_outcomes(self) -> None:
        for row, claim in self._ended:
            if claim.is_recorded:
                self._outcomes.leave_if_full(row, claim.intent.name, claim.record)
        self._ended.clear()

    @contextlib.contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            place, cause = str(self._records), error.__cause__
            if isinstance(cause, ForeignFile) or "not a database" in str(cause):
                message = f"{place} is not a batch's checkpoint. It was left as it is."
            elif isinstance(cause, BlockingIOError):
                message = f"{place} is in use by another batch or program."
            elif f"the store {place}: " in str(error):
                reason = str(error).partition(f"the store {place}: ")[2]
                message = f"Cannot {verb} the checkpoint {place}: {reason}"
            else:
                raise
            raise CheckpointError(message) from cause


def _intents(jobs: Iterable[Job]) -> list[Intent]:
    return [job.intent for job in jobs if job.intent]
