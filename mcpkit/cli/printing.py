"""Prints what servers return. Control characters are escaped, so the terminal ignores them."""

from __future__ import annotations

import contextlib
import itertools
import json
import mimetypes
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from mcpkit.text import excerpt, printable
from mcpkit.types import Content, content_summary

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, for other programs."
)
output_option = click.option(
    "-o",
    "--output",
    metavar="FOLDER",
    type=click.Path(file_okay=False, path_type=Path),
    default=".",
    help="Where binary content is saved.  [default: here]",
)


def print_text(text: str) -> None:
    shown = printable(text)
    click.echo(shown, nl=not shown.endswith("\n"))


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def print_entries(entries: Iterable[tuple[str, str]], kind: str) -> None:
    """Each heading on a line of its own, and the start of its description below."""
    entries = list(entries)
    for heading, description in entries:
        print_text(excerpt(heading, 2000))
        if summary := excerpt(description.strip().partition("\n\n")[0], 300):
            print_text(f"    {summary}")
    if not entries:
        click.echo(f"There are no {kind}.", err=True)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    print_text(as_table(rows))


def as_table(rows: Sequence[Sequence[str]]) -> str:
    """The last column is shown in full, with its further lines indented."""
    cells = [[excerpt(cell) for cell in row[:-1]] for row in rows]
    widths = [max(map(len, column)) + 2 for column in zip(*cells, strict=True)]
    lines = []
    for first, row in zip(cells, rows, strict=True):
        last = row[-1].replace("\n", "\n" + " " * sum(widths))
        lines.append(("".join(map(str.ljust, first, widths)) + last).rstrip())
    return "\n".join(lines)


def print_content(pieces: Iterable[Content], label: str, folder: Path) -> None:
    """Print text. Save binary content in a new file named after `label`, and print its path."""
    for piece in pieces:
        if (data := piece.data) is not None:
            path = _save(data, label, piece.mime_type, folder)
            print_text(f"[{excerpt(content_summary(piece, data))}, saved to {path}]")
        elif piece.text or piece.type in ("text", "resource"):
            print_text(piece.text)
        else:
            print_text(f"[{content_summary(piece, None)}]")


def _save(data: bytes, label: str, mime_type: str, folder: Path) -> Path:
    # The name comes from what the user typed: a server must not choose the path.
    name = Path(re.sub(r"[^\w.-]+", "_", label.rpartition("/")[2])[-80:].strip("._-") or "content")
    suffix = mimetypes.guess_extension(mime_type.partition(";")[0].strip())
    if name.suffix and suffix in (None, ".bin"):
        suffix = name.suffix
    stem = name.stem if name.suffix == suffix else name.name
    folder.mkdir(parents=True, exist_ok=True)
    numbers = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    while True:
        path = folder / f"{stem}{next(numbers)}{suffix or '.bin'}"
        with contextlib.suppress(FileExistsError), path.open("xb") as file:
            file.write(data)
            return path
