"""Compares a batch's rows with its checkpoint, before anything is sent.

Making a plan only reads, and raises if the batch must be refused. `Plan.record` then writes.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from mcpkit.client.batch.cells import Converter
from mcpkit.client.batch.destination import Destination
from mcpkit.client.batch.inputs import Columns, Table
from mcpkit.client.batch.job import BatchOptions, Job
from mcpkit.client.batch.keying import described
from mcpkit.client.batch.matching import Digests, RowMatcher, all_row_names, read_all
from mcpkit.client.batch.stored import StoredOutcomes
from mcpkit.client.batch.takeover import move_rows
from mcpkit.errors import ConfigError, InvalidArguments, MCPError
from mcpkit.journal.book import Book
from mcpkit.journal.header import Header
from mcpkit.journal.names import PREFIX, call_name, differing_role
from mcpkit.journal.record import StoredCall
from mcpkit.journal.rule import Action, Intent, OtherOwner, decide, label, may_have_begun
from mcpkit.journal.sheet import Sheet
from mcpkit.journal.zeros import padded_widths, respelled_key, respellings
from mcpkit.storage.store import PAGE
from mcpkit.text import excerpt
from mcpkit.types import Json


class Plan(abc.ABC):
    """`compare` gives each job its intent and what is recorded of it, and says if it is due."""

    def __init__(
        self,
        book: Book,
        header: Header,
        outcomes: StoredOutcomes,
        destination: Destination,
        table: Table,
        options: BatchOptions,
    ) -> None:
        self._book, self._header, self._outcomes = book, header, outcomes
        self._table, self._options = table, options
        self._tool = destination.tool.name
        self._is_repeatable = destination.is_repeatable
        self._sheet = Sheet(book.records, self._tool)
        self._settings = self._sheet.read()
        self._conversion: Json = {"schema": destination.converter.schema}
        conversions = self._settings.get("conversions", ())
        self._older = [self._hashing(one) for one in conversions if one != self._conversion]
        self._owner = header.hasher.owner(*destination.describe())
        self._destination = destination
        # The owners whose records become this batch's, and the records that need rewriting.
        self._former_owners: set[str] = set()
        self._adopted: list[str] = []

    @abc.abstractmethod
    def compare(self, jobs: Sequence[Job]) -> None: ...

    @abc.abstractmethod
    def record(self) -> None:
        """Write what later batches must know before the first call is sent."""

    # One row.

    def _intend(self, job: Job, name: str, digest: str | None) -> None:
        job.row.id = name.removeprefix(PREFIX)
        job.intent = Intent(
            name, self._tool, job.key, digest or "", self._owner, repeatable=self._is_repeatable
        )

    def _consider(self, job: Job, record: StoredCall, found_at: str) -> None:
        """Ask the rule about a job that has a record. It is asked again when a row is claimed."""
        intent = job.intent
        assert intent
        if record.status == "unsent":  # it has nothing to show, and the row stays due
            return
        is_changed = record.arguments != intent.arguments
        if is_changed and any(digest(job) == record.arguments for digest in self._older):
            intent.known_as, is_changed = record.arguments, False
        if record.row_status in self._options.redo:
            intent.redo = record.claim, record.row_status

        action = decide(intent, record)
        if isinstance(action, OtherOwner) or record.tool is None:
            self._check_owner(record.owner)
            self._adopted.append(intent.name)
            record = record._replace(owner=self._owner, tool=self._tool)
            action = decide(intent, record)
        if isinstance(action, InvalidArguments):
            raise InvalidArguments(
                f"{label(self._tool, job.key)} is {record.shown_status}, but with other arguments "
                f"than its row has now. Nothing was sent. To run it again with these, pass "
                f'redo=["{record.row_status}"], which applies to all such rows that you give.',
                outcome_unknown=action.outcome_unknown,
            )
        if isinstance(action, MCPError):
            raise action
        if may_have_begun(record) or not is_changed:  # a row that was mended is as good as new
            self._outcomes.restore(job, found_at, record)
        job.is_due = job.has_arguments and action not in (Action.REUSE, Action.IN_DOUBT)

    # Hashes.

    def _digest(self, job: Job) -> str | None:
        if not job.has_arguments:
            return None
        return self._header.hasher.arguments(self._tool, job.row.arguments)

    def _all_digests(self, jobs: Sequence[Job]) -> Digests:
        return [list(map(digest, jobs)) for digest in (self._digest, *self._older)]

    def _hashing(self, conversion: Json) -> Callable[[Job], str | None]:
        """The function that gives the hash that a row had under an earlier conversion."""
        hasher = self._header.hasher
        if "columns" in conversion:
            convert = Columns(*conversion["columns"]).arguments
            hash_of = hasher.arguments_in_format_1
        else:
            convert = Converter(conversion["schema"]).arguments
            hash_of = hasher.arguments

        def digest(job: Job) -> str | None:
            try:
                return hash_of(self._tool, convert(job.cells, self._table))
            except ValueError:  # it could not be sent then
                return None

        return digest

    # Whose records they are.

    def _check_owner(self, owner: str | None) -> None:
        if owner is None or owner == self._owner or owner in self._former_owners:
            return
        if not self._options.adopt and owner != self._owner_in_format_1():
            roles = {differing_role(owner, one) for one in (self._owner, self._owner_in_format_1())}
            role = "user" if "user" in roles else "server"
            raise ConfigError(
                f"{self._book.records} is the checkpoint of another {role}, so its rows say "
                f"nothing about this one's. If it is the same {role} with a new address, folder, "
                "environment or token, pass adopt=True once. Otherwise use another checkpoint, in "
                "which all rows run. A client or view with user= is known by that name, whatever "
                "its token."
            )
        self._former_owners.add(owner)

    def _owner_in_format_1(self) -> str:
        return self._header.hasher.owner(*self._destination.describe_in_format_1())

    def _adopt(self, others: Iterable[tuple[str, StoredCall]]) -> None:
        """Rewrite the records of former owners: those of the jobs, and those among `others`."""

        def adopted(_: str, record: StoredCall | None) -> StoredCall | None:
            if record is None or record.owner not in (self._owner, *self._former_owners):
                return record
            return record.changed(owner=self._owner, tool=self._tool)

        self._book.rewrite(self._adopted, adopted)
        if self._former_owners:
            rest = [
                name
                for name, record in others
                if record.tool == self._tool and record.owner in self._former_owners
            ]
            self._book.rewrite(rest, adopted)

    # Refusals.

    def _refuse_if_ambiguous(self, matcher: RowMatcher, advice: str) -> None:
        if job := matcher.ambiguous_job():
            raise ConfigError(
                f"Row {excerpt(str(job.row.key))} is one of several with equal arguments, whose "
                f"outcomes in {self._book.records} differ. Only some are given now, so there is no "
                f"telling which. Nothing was sent. {advice}"
            )

    def _refuse_if_unmatched(self, matcher: RowMatcher, advice: str) -> None:
        if not (self._options.new_rows or self._is_repeatable) and matcher.has_unmatched():
            raise ConfigError(
                f'{self._book.records} holds rows of "{excerpt(self._tool)}" that ran, or may '
                "have, and that match none of these. If these are edited copies of them, they "
                f"would run twice, so nothing was sent. {advice} If these are other rows, pass "
                "new_rows=True."
            )


class PlanByArguments(Plan):
    """For a batch with no keys. It must hold the lock of the tool's rows."""

    _new_counts: dict[str, int]

    def compare(self, jobs: Sequence[Job]) -> None:
        if way := self._settings.get("keyed_by"):
            raise _other_keying(self._book, self._tool, way)
        self._header.check(self._tool, "arguments")
        self._check_owner(self._settings.get("owner"))

        digests = self._all_digests(jobs)
        matcher = RowMatcher(self._book, self._tool, jobs, digests)
        matched = [(job, name) for job, name in zip(jobs, matcher.names, strict=True) if name]
        self._new_counts = matcher.name_new_rows()
        for job, name, digest in zip(jobs, matcher.names, digests[0], strict=True):
            if name:
                self._intend(job, name, digest)
        records = self._book.read_each([name for _, name in matched])
        for (job, name), record in zip(matched, records, strict=True):
            if record and job.intent:
                job.intent.known_as = record.arguments  # its name shows that they are the same
                self._consider(job, record, name)

        self._refuse_if_ambiguous(matcher, "Give all of them, and add key= to tell them apart.")
        if self._new_counts:
            advice = "To know rows by an id, run the earlier input with key= first."
            self._refuse_if_unmatched(matcher, advice)

    def record(self) -> None:
        self._book.register(self._tool, "arguments", self._header)
        self._adopt(read_all(self._book, all_row_names(self._sheet)))
        self._sheet.update(self._conversion, owner=self._owner)
        self._sheet.add_rows(self._new_counts)


class PlanByKeys(Plan):
    """For a batch with keys. If it `takes_over` rows that have none, it must hold their lock."""

    def __init__(self, *parts: Any, keyed_by: Json, takes_over: bool) -> None:
        super().__init__(*parts)
        self._keyed_by, self._takes_over = keyed_by, takes_over
        # The keys of rows that had none, by the names of their records.
        self._moves: dict[str, str] = {}
        self._widths = set(self._header.padded.get(self._tool, ()))

    def compare(self, jobs: Sequence[Job]) -> None:
        self._check_keying(self._settings)
        if not self._takes_over:
            self._header.check(self._tool, "keys")
        for job in jobs:
            self._intend(job, call_name(self._tool, str(job.key)), self._digest(job))
        unrecorded = []
        names = [job.intent.name for job in jobs if job.intent]
        for job, name, record in zip(jobs, names, self._book.read_each(names), strict=True):
            if record:
                self._consider(job, record, name)
            else:
                unrecorded.append(job)
        keys = {str(job.key) for job in jobs}
        self._widths |= padded_widths(keys)
        if self._widths and not (self._options.new_rows or self._is_repeatable):
            self._refuse_respelled(unrecorded, keys)
        if self._takes_over:
            self._take_over(unrecorded)

    def record(self) -> None:
        if not self._takes_over:
            self._book.register(self._tool, "keys", self._header)
        self._book.note_widths(self._tool, self._widths, self._header)
        way = self._keyed_by
        settings = self._sheet.update(self._conversion, keyed_by=way)
        self._check_keying(settings)  # another batch may have been first
        if settings["keyed_by"] != way:
            self._sheet.replace_keying(way)
        if self._takes_over:
            move_rows(self._book, self._tool, self._moves)
            self._end_takeover()
        self._adopt(self._book.scan() if self._book.records.can_scan else ())

    def _check_keying(self, settings: Json) -> None:
        way = self._keyed_by
        recorded = settings.get("keyed_by", way)
        is_adopted = self._options.adopt and "function" in way and "function" in recorded
        if recorded != way and not is_adopted:
            raise _other_keying(self._book, self._tool, recorded)

    def _refuse_respelled(self, jobs: list[Job], given: set[str]) -> None:
        advice = "Spell the keys as before or, if these are other rows, pass new_rows=True."
        for start in range(0, len(jobs), PAGE):
            new_keys = {
                call_name(self._tool, other): str(job.key)
                for job in jobs[start : start + PAGE]
                for other in respellings(str(job.key), self._widths)
                if other not in given
            }
            for name, record in read_all(self._book, new_keys):
                if may_have_begun(record):
                    raise respelled_key(new_keys[name], record, advice)

    def _take_over(self, jobs: list[Job]) -> None:
        """Find the records that these jobs' rows had without keys."""
        taken = set()
        for name, record in read_all(self._book, all_row_names(self._sheet)):
            if record.key is not None:
                taken.add(name)
                if record.status != "moved":  # an earlier batch ended in the middle of the move
                    self._moves[name] = record.key
        half_moved = {key: name for name, key in self._moves.items()}
        sources = {job: half_moved[job.key] for job in jobs if job.key in half_moved}

        rest = [job for job in jobs if job not in sources]
        matcher = RowMatcher(self._book, self._tool, rest, self._all_digests(rest), taken)
        sources |= {job: name for job, name in zip(rest, matcher.names, strict=True) if name}
        records = self._book.read_each(list(sources.values()))
        for (job, name), found in zip(sources.items(), records, strict=True):
            self._moves[name] = str(job.key)
            if found and job.intent:
                job.intent.known_as = found.arguments
                found_at = name if self._options.dry_run else job.intent.name
                self._consider(job, found._replace(key=job.key), found_at)

        advice = "Run the earlier input with this key= first, so that its rows get their keys."
        self._refuse_if_ambiguous(matcher, advice)
        is_first = "keyed_by" not in self._settings
        if is_first or any(job.has_arguments and job not in sources for job in rest):
            self._refuse_if_unmatched(matcher, advice)

    def _end_takeover(self) -> None:
        moved, left = [], set()
        for name, record in read_all(self._book, all_row_names(self._sheet)):
            if record.status == "moved":
                moved.append(name)
            elif record.tool in (None, self._tool):
                left.add(record.shown_status)
        # A single call with a key cannot look for its row among these, so until now it is refused.
        if left <= {"unsent", "failed"}:
            self._book.switch_to_keys(self._tool)
        if left <= {"unsent"}:
            self._sheet.forget_rows()
            self._book.rewrite(moved, lambda *_: None)


def has_rows_without_keys(book: Book, header: Header, tool: str) -> bool:
    return header.tools.get(tool) == "arguments" or Sheet(book.records, tool).has_rows()


def _other_keying(book: Book, tool: str, recorded: Json) -> ConfigError:
    advice = "Pass the same key=."
    if "function" in recorded:
        advice += " If it has been rewritten, and still gives the same keys, pass adopt=True once."
    return ConfigError(
        f'{book.records} knows the rows of "{excerpt(tool)}" by {described(recorded)}. Known in '
        f"another way, they would run again. {advice}"
    )
