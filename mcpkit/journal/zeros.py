"""Keys that differ only in leading zeros. Spreadsheets and pandas make 7 of the id 007."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterable

from mcpkit.errors import ConfigError
from mcpkit.journal.record import StoredCall
from mcpkit.journal.rule import label
from mcpkit.text import excerpt
from mcpkit.types import Json, as_object

# In a key as text: a number that is all of the key, or all of one of its parts.
_NUMBER = r'(?<![^"])([0-9]+)(?![^"])'
_PADDED_NUMBER = r'(?m)(?<![^"\n])0[0-9]+(?![^"\n])'
_MOST_RESPELLINGS = 64


class RespelledKey(ConfigError):
    """A new key may be one that has run, and has since lost or gained zeros."""


def padded_widths(keys: Iterable[str]) -> set[int]:
    """The lengths of the numbers in these keys that begin with a zero."""
    return set(map(len, re.findall(_PADDED_NUMBER, "\n".join(keys))))


def respellings(key: str, widths: Collection[int]) -> list[str]:
    """The keys that differ from `key` only in that numbers have no zeros in front, or `widths`."""
    pieces = re.split(_NUMBER, key)
    choices = [[piece] for piece in pieces]
    for at in range(1, len(pieces), 2):
        bare = pieces[at].lstrip("0") or "0"
        choices[at] = list(dict.fromkeys([bare, *map(bare.zfill, widths)]))
    spellings = map("".join, itertools.islice(itertools.product(*choices), _MOST_RESPELLINGS))
    return [one for one in spellings if one != key]


def respelled_arguments(arguments: Json, key: str, other: str) -> Json:
    """`arguments`, with each that is one of the numbers in `key` spelt as it is in `other`."""
    spellings = dict(zip(re.findall(_NUMBER, key), re.findall(_NUMBER, other), strict=True))
    return {
        name: spellings.get(value, value) if isinstance(value, str) else value
        for name, value in as_object(arguments).items()
    }


def respelled_key(key: str, record: StoredCall, advice: str) -> RespelledKey:
    return RespelledKey(
        f"{label(str(record.tool), record.key)} is {record.shown_status}, and the new key "
        f'"{excerpt(key)}" differs from it only in leading zeros. Nothing was sent. {advice}'
    )
