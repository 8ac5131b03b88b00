"""Finds the records of rows that have no key, by their arguments.

Equal rows have one hash, and are told apart only by their order: the nth has the nth record.
"""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterable, Iterator, Sequence

from mcpkit.client.batch.job import Job
from mcpkit.journal.book import Book
from mcpkit.journal.names import row_name
from mcpkit.journal.record import StoredCall
from mcpkit.journal.sheet import Sheet
from mcpkit.storage.store import PAGE

#: For each way in which cells have been converted, newest first: each job's hash, if it has one.
Digests = Sequence[Sequence[str | None]]


class RowMatcher:
    """Gives each job at most one of the tool's recorded rows, and each of those to one job.

    Args:
        taken: The names of rows that are not to be had.

    Attributes:
        names: For each job, the name of its row's record. None for a row that is new.
    """

    def __init__(
        self,
        book: Book,
        tool: str,
        jobs: Sequence[Job],
        digests: Digests,
        taken: Collection[str] = (),
    ) -> None:
        self._book, self._tool, self._sheet = book, tool, Sheet(book.records, tool)
        self._jobs, self._digests, self._taken = jobs, digests, taken
        wanted = {digest for column in digests for digest in column}
        self._counts = {digest: count for digest, count in self._sheet.rows() if digest in wanted}
        self._used: collections.Counter[str] = collections.Counter()
        self.names: list[str | None] = [None] * len(jobs)
        for column in digests if self._counts else ():
            for at, digest in enumerate(column):
                if digest in self._counts and digest and not self.names[at]:
                    self.names[at] = self._take(digest)

    def name_new_rows(self) -> dict[str, int]:
        """Give names to the new rows. Returns the counts for `Sheet.add_rows`."""
        counts: dict[str, int] = {}
        for at, digest in enumerate(self._digests[0]):
            if digest and not self.names[at]:
                number = counts.get(digest) or self._counts.get(digest, 0)
                self.names[at], counts[digest] = row_name(digest, number), number + 1
        return counts

    def ambiguous_job(self) -> Job | None:
        """One that could as well be an equal row which was not given, and has another status.

        Call it once each job has what was `recorded` for it.
        """
        spare = [(digest, name) for digest in self._counts for name in self._spare(digest)]
        statuses: dict[str | None, set[str | None]] = collections.defaultdict(set)
        records = self._book.read_each([name for _, name in spare])
        for (digest, _), record in zip(spare, records, strict=True):
            statuses[digest].add(_recorded_status(record))
        for column in self._digests if spare else ():
            for job, own_digest in zip(self._jobs, column, strict=True):
                if statuses.get(own_digest, set()) - {job.recorded}:
                    return job
        return None

    def has_unmatched(self) -> bool:
        """Whether a row of the tool that is done or unknown belongs to none of the jobs."""
        names = (
            name for digest, count in self._sheet.rows() for name in self._spare(digest, count)
        )
        return any(
            record.tool in (None, self._tool) and _recorded_status(record) in ("done", "unknown")
            for _, record in read_all(self._book, names)
        )

    def _take(self, digest: str) -> str | None:
        while self._used[digest] < self._counts[digest]:
            name = row_name(digest, self._used[digest])
            self._used[digest] += 1
            if name not in self._taken:
                return name
        return None

    def _spare(self, digest: str, count: int | None = None) -> Iterator[str]:
        for number in range(self._used[digest], count or self._counts[digest]):
            if (name := row_name(digest, number)) not in self._taken:
                yield name


def all_row_names(sheet: Sheet) -> Iterator[str]:
    """A name may come twice."""
    return (row_name(digest, number) for digest, count in sheet.rows() for number in range(count))


def read_all(book: Book, names: Iterable[str]) -> Iterator[tuple[str, StoredCall]]:
    """Those of the names that have a record, and that record. It reads only as far as is asked."""
    names = iter(names)
    while page := [name for _, name in zip(range(PAGE), names, strict=False)]:
        for name, record in zip(page, book.read(page), strict=True):
            if record:
                yield name, record


def _recorded_status(record: StoredCall | None) -> str | None:
    """As in `Job.recorded`."""
    if record is None or record.status == "unsent":
        return None
    return record.row_status
