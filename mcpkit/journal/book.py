"""Reading and rewriting a journal's records. Nothing here claims a call."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Sequence

from mcpkit.journal import format1
from mcpkit.journal.header import Header, Naming, adding_tool, adding_widths, new_fields
from mcpkit.journal.names import CALLS, HEADER, PREFIX, ROWS, name_of
from mcpkit.journal.presence import Presence, boot_time, is_same_boot
from mcpkit.journal.record import StoredCall, parse_record
from mcpkit.storage.records import Records
from mcpkit.storage.store import PAGE, ForeignFile, StoreError
from mcpkit.types import Json


class Book:
    """The records in one store, as they stand. Its methods block, and may raise StoreError.

    A record that a dead process left running is read as unknown.
    """

    def __init__(self, records: Records) -> None:
        self.records = records
        self.presence = Presence(records)
        self._is_checked = False

    def header(self) -> Header | None:
        """None if nothing has been recorded. Call it before any other method.

        Raises:
            ConfigError: The store cannot hold a journal, or holds that of a newer mcpkit.
        """
        if not self._is_checked:
            self._check_store()
            self._is_checked = True
        [text] = self.records.get_texts([HEADER])
        fields = self.records.parse(HEADER, text)
        return None if fields is None else Header(fields, self.records)

    def begin(self) -> Header:
        """The header, which is made if need be."""
        return self.header() or self._update_header(lambda fields: fields or new_fields())

    def register(self, tool: str, naming: Naming, header: Header) -> Header:
        """List a tool, unless `header` shows it already. Gives the header as it then is.

        Raises:
            ConfigError: The tool's records are known in another way.
        """
        if header.lacks(tool, naming):
            header = self._update_header(adding_tool(tool, naming, replace=False))
        header.check(tool, naming)
        return header

    def note_widths(self, tool: str, widths: set[int], header: Header) -> Header:
        """Add to `Header.padded`, unless `header` has them all. Gives the header as it then is."""
        if widths.issubset(header.padded.get(tool, ())):
            return header
        return self._update_header(adding_widths(tool, widths))

    def switch_to_keys(self, tool: str) -> None:
        self._update_header(adding_tool(tool, "keys", replace=True))

    def read(self, names: Sequence[str]) -> list[StoredCall | None]:
        return self._interpret(names, self.records.get_texts(names))

    def read_each(self, names: Sequence[str]) -> Iterator[StoredCall | None]:
        """Like `read`, but it holds only a few records at a time."""
        for start in range(0, len(names), PAGE):
            yield from self.read(names[start : start + PAGE])

    def scan(self) -> Iterator[tuple[str, StoredCall]]:
        """Every record, and its name. Raises ConfigError for a store that cannot list them."""
        for page in self.records.scan(PREFIX):
            texts = {name: text for name, text in page if name.startswith((CALLS, ROWS))}
            records = self._interpret(list(texts), list(texts.values()))
            for name, record in zip(texts, records, strict=True):
                if record and record.status != "moved":
                    yield name, record

    def rewrite(
        self, names: Sequence[str], change: Callable[[str, StoredCall | None], StoredCall | None]
    ) -> None:
        """Atomically replace each record with `change(name, record)`, and flush. None is no record.

        `change` runs again if another writer came first.
        """
        for start in range(0, len(names), PAGE):
            left = names[start : start + PAGE]
            while left:
                changes = []
                for name, old in zip(left, self.read(left), strict=True):
                    new = change(name, old)
                    if new is not old:
                        changes.append((name, text_of(old), text_of(new)))
                made = self.records.swap_texts(changes)
                left = [one[0] for one, is_made in zip(changes, made, strict=True) if not is_made]

    def reservation(self) -> str:
        """The mark of a record that is reserved now. See `Claims.reserve`."""
        return f"{self.presence.holder} {boot_time():.0f} {self._file}"

    @functools.cached_property
    def _file(self) -> str:
        return name_of("file", os.path.realpath(self.records.path or ""))[-8:]

    def _update_header(self, change: Callable[[Json | None], Json]) -> Header:
        return Header(self.records.update(HEADER, change) or {}, self.records)

    def _check_store(self) -> None:
        self.records.check_durable()
        try:
            self.records.get_texts([HEADER])
        except StoreError as error:
            if not isinstance(error.__cause__, ForeignFile):
                raise
            self.records.upgrade_file(format1.upgrade)

    def _interpret(self, names: Sequence[str], texts: list[str | None]) -> list[StoredCall | None]:
        dead: set[str] = set()
        while True:
            records = list(map(self._parse, names, texts))
            vouching = [record and self._vouched_for_by(record) for record in records]
            newly_dead = self.presence.dead_among({one for one in vouching if one} - dead)
            if not newly_dead:
                break
            # A holder may have recorded its outcome and ended since the records were read.
            dead |= newly_dead
            texts = self.records.get_texts(names)
        for at, (record, holder) in enumerate(zip(records, vouching, strict=True)):
            if record and holder in dead:
                records[at] = record._replace(status="unknown", reserved=None)
            elif record and holder and record.reserved and holder != self.presence.holder:
                # Its lease may have outlived a quick restart, so the row is left to its holder.
                records[at] = record._replace(status="running", holder=holder, reserved=None)
        return records

    def _vouched_for_by(self, record: StoredCall) -> str | None:
        """The holder that must be alive for the record to mean what it says."""
        if record.status == "running":
            return record.holder
        if record.reserved:
            holder, booted, file = record.reserved.split()
            # Its claim may have been lost in a power cut, or left behind in SQLite's log.
            if not is_same_boot(float(booted)) or file != self._file:
                return holder
        return None

    def _parse(self, name: str, text: str | None) -> StoredCall | None:
        try:
            return None if text is None else parse_record(text)
        except (ValueError, TypeError):
            raise self.records.damaged(name, "it is not the record of a call") from None


def text_of(record: StoredCall | None) -> str | None:
    return None if record is None else record.text
