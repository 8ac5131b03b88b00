"""Gives rows their recorded outcomes, and keeps a batch's memory bounded while it does."""

from __future__ import annotations

from typing import cast

from mcpkit.client.batch.job import Job
from mcpkit.client.batch.results import BatchRow, Status, leave_stored
from mcpkit.journal.book import Book
from mcpkit.journal.once import still_in_flight
from mcpkit.journal.outcomes import decode_outcome
from mcpkit.journal.record import StoredCall
from mcpkit.storage.store import StoreError
from mcpkit.types import ToolResult

# So many characters of outcomes stay in memory, so a small batch does not need its file afterwards.
_KEPT = 8_000_000
# Rows are mostly read in order, so this many records are read together.
_READ_AHEAD = 64

_Loaded = tuple[ToolResult | None, BaseException | None]


class StoredOutcomes:
    """The outcomes of one batch's rows. `server` is the name that errors use."""

    def __init__(self, book: Book, server: str) -> None:
        self._book = book
        self._server = server
        self._room = _KEPT
        self._load = self._read  # one bound method for all the rows
        self._stored: list[tuple[str, str, int]] = []  # a record's name, and its claim
        # Each of these is replaced as a whole, so threads may read rows side by side.
        self._page: tuple[int, list[StoredCall | None]] = -1, []
        self._last: tuple[int, _Loaded] = -1, (None, None)

    def restore(self, job: Job, name: str, record: StoredCall) -> None:
        """Give the job's row the outcome of `record`, which can be found under `name`."""
        row = job.row
        job.recorded = row.status = cast(Status, record.row_status)
        if record.status == "running":
            row.result = None
            row.error = still_in_flight(str(record.tool), record.key, self._server)
        elif not self.leave_if_full(row, name, record):
            row.result, row.error = decode_outcome(record, self._server)

    def leave_if_full(self, row: BatchRow, name: str, record: StoredCall) -> bool:
        """Count the outcome of `row`. If there is no room for it, leave it in the checkpoint."""
        if record.status == "unknown":  # it is short, and its record is likely to change
            return False
        self._room -= len(record.text)
        if self._room >= 0:
            return False
        leave_stored(row, self._load, len(self._stored))
        self._stored.append((name, record.holder, record.number))
        return True

    def _read(self, number: int) -> _Loaded:
        last_number, loaded = self._last
        if last_number == number:
            return loaded
        first, records = self._page
        if not first <= number < first + len(records):
            first = number - number % _READ_AHEAD
            names = [name for name, _, _ in self._stored[first : first + _READ_AHEAD]]
            records = self._book.read(names)
            self._page = first, records
        record = records[number - first]
        if not (record and record.outcome and record.claim == self._stored[number][1:]):
            raise StoreError(
                f"This row's result is no longer in the checkpoint {self._book.records}: that has "
                "been moved or pruned, or the row was sent again. Run the batch with dry_run=True "
                "to see the rows as they stand."
            )
        loaded = decode_outcome(record, self._server)
        self._last = number, loaded
        return loaded
