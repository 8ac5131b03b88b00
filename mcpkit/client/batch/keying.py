"""A batch's ``key=``: the key of each row, and the way of keying that its checkpoint remembers."""

from __future__ import annotations

import dis
import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

from mcpkit.client.batch.job import Job
from mcpkit.errors import ConfigError, InvalidArguments
from mcpkit.journal.names import key_text
from mcpkit.text import excerpt, suggestion
from mcpkit.types import Json


def give_keys(jobs: Sequence[Job], key: Any) -> Json:
    """Returns the way of keying: JSON data that tells this ``key=`` from another.

    Raises:
        InvalidArguments: A key is missing, empty or repeated.
        ConfigError: `key` is not a ``key=``, or would give other keys in the next run.
    """
    if callable(key):
        _give_each(jobs, key)
        return {"function": _fingerprint(key, _probe(key, jobs[0]) if jobs else [])}
    given = key if isinstance(key, list | tuple) else [key]
    if not given or not all(type(name) in (str, int) for name in given):
        raise ConfigError("key= takes the name of a column, a list of names, or a function.")
    names = [str(name) for name in given]
    _give_each(jobs, _column_reader(names, jobs))
    return {"columns": names}


def described(way: Json) -> str:
    if "function" in way:
        return "a function"
    return " and ".join(f'"{excerpt(name)}"' for name in way["columns"])


def _give_each(jobs: Sequence[Job], read: Callable[[Json], Any]) -> None:
    first_rows: dict[str, Any] = {}
    for job in jobs:
        place, value = job.row.key, read(job.cells)
        try:
            job.key = key_text(value)
        except InvalidArguments as error:
            raise InvalidArguments(f"Row {excerpt(str(place))}: {error}") from None
        if job.key in first_rows:
            raise InvalidArguments(
                f"Rows {excerpt(str(first_rows[job.key]))} and {excerpt(str(place))} have the same "
                f'key, "{excerpt(job.key)}". Each row needs its own. Nothing was sent.'
            )
        first_rows[job.key] = place
        job.row.key = value


def _column_reader(names: list[str], jobs: Sequence[Job]) -> Callable[[Json], Any]:
    for name in names:
        if jobs and not any(name in job.cells for job in jobs):
            hint = suggestion(name, jobs[0].cells)
            raise InvalidArguments(f'The rows have no column or index "{excerpt(name)}".{hint}')
    if len(names) == 1:
        return lambda cells: cells.get(names[0])
    return lambda cells: tuple(cells.get(name) for name in names)


class _WatchedCells(dict[str, Any]):
    """A row's cells, which note the columns that are read."""

    def __init__(self, cells: Json) -> None:
        super().__init__(cells)
        self.read: list[str] = []

    def __getitem__(self, name: str) -> Any:
        self.read.append(str(name))
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.read.append(str(name))
        return super().get(name, default)

    def values(self) -> Any:
        self.read += self
        return super().values()

    def items(self) -> Any:
        self.read += self
        return super().items()


def _probe(function: Any, job: Job) -> list[str]:
    """Call the function on one row again. Returns the columns that it reads."""
    cells = _WatchedCells(job.cells)
    if key_text(function(cells)) != job.key or _uses_hash(function):
        raise ConfigError(
            "The key= function must give a row the same key in every run, or the row would run "
            "again. A random number, the time, a counter and hash() do not. Nothing was sent."
        )
    return cells.read


def _uses_hash(function: Any) -> bool:
    """The hash of a text is another in each process."""
    code = getattr(function, "__code__", None)
    if code is None or "hash" in function.__globals__:
        return False
    steps = dis.get_instructions(code)
    return any(step.opname == "LOAD_GLOBAL" and step.argval == "hash" for step in steps)


def _fingerprint(function: Any, columns: list[str]) -> str:
    """Of the names and the text in its code, and the other columns that it was seen to read.

    Those are the same in any version of Python. The columns tell ``itemgetter("a")`` from
    ``itemgetter("b")``. One that the code names is left out, since only some rows may need it.
    """
    while isinstance(function, functools.partial):
        function = function.func
    code = getattr(function, "__code__", None)
    if code is None:
        words = [type(function).__name__]
    else:
        texts = [one for one in code.co_consts if isinstance(one, str) and one != function.__doc__]
        words = [*code.co_names, *(text for text in texts if "<locals>" not in text)]
    words += [name for name in dict.fromkeys(columns) if name not in words]
    return hashlib.blake2b(ascii(words).encode(), digest_size=8).hexdigest()
