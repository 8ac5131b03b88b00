"""What a journal knows about the batches of one tool, beside the records of their rows."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from mcpkit.journal.names import name_of
from mcpkit.storage.records import Records
from mcpkit.types import Json

_ROWS_PER_PAGE = 4096


class Sheet:
    """One record of settings, and the list of the rows that have no key.

    The settings are ``keyed_by``; the ``owner`` of rows with no key; and ``conversions``, each way
    in which cells have been made into arguments, newest first.

    The list gives, for each hash of arguments, how many equal rows a batch has been given. It
    includes those that were never sent, and it works on a store that cannot list its keys.
    """

    def __init__(self, records: Records, tool: str) -> None:
        self._records = records
        self._name = sheet_name(tool)

    def read(self) -> Json:
        return self._records.get(self._name) or {}

    def update(self, conversion: Json, **settings: Any) -> Json:
        """Set these settings, and add `conversion`. A ``keyed_by`` that is set is not replaced."""

        def change(old: Json | None) -> Json:
            old = old or {}
            earlier = [one for one in old.get("conversions", ()) if one != conversion]
            first = {"keyed_by": old["keyed_by"]} if old.get("keyed_by") else {}
            return {**old, **settings, **first, "conversions": [conversion, *earlier]}

        return self._records.update(self._name, change) or {}

    def replace_keying(self, keyed_by: Json) -> None:
        self._records.update(self._name, lambda old: {**(old or {}), "keyed_by": keyed_by})

    def has_rows(self) -> bool:
        return self._records.get_texts([f"{self._name}/0"]) != [None]

    def rows(self) -> Iterator[tuple[str, int]]:
        """Each hash and its count. A hash comes again if its count has grown."""
        for number in itertools.count():
            page = self._records.get(f"{self._name}/{number}")
            if page is None:
                return
            yield from page.items()

    def add_rows(self, counts: Mapping[str, int]) -> None:
        numbers = itertools.count()
        for page in pages_of(counts):
            while not self._records.create(f"{self._name}/{next(numbers)}", page):
                pass

    def forget_rows(self) -> None:
        for number in itertools.count():
            if self._records.take(f"{self._name}/{number}") is None:
                return


def sheet_name(tool: str) -> str:
    return name_of("sheet", tool)


def pages_of(counts: Mapping[str, int]) -> Iterator[Json]:
    items = iter(counts.items())
    while page := dict(itertools.islice(items, _ROWS_PER_PAGE)):
        yield page
