"""The global options, and what they govern: the form of output, questions and progress.

Results go to stdout as one document. Everything else goes to stderr.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import click

from mcpkit.cli.printing import as_table, print_text
from mcpkit.lifecycle import lazy_import
from mcpkit.text import excerpt, printable
from mcpkit.types import Json, Progress


def with_global_options(command: click.Command) -> click.Command:
    """Accept them at every level, since the official command line takes them anywhere."""
    click.option(
        "-f",
        "--format",
        type=click.Choice(["table", "json", "yaml"]),
        expose_value=False,
        callback=_remember,
        help="The form of the output.  [default: table]",
    )(command)
    click.option(
        "--non-interactive",
        is_flag=True,
        expose_value=False,
        callback=_remember,
        help="Ask nothing. Implied by CI, or by having no terminal.",
    )(command)
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            with_global_options(subcommand)
    return command


def _remember(ctx: click.Context, option: click.Parameter, value: Any) -> None:
    if value:
        ctx.meta[f"mcpboss.{option.name}"] = value


def _option(name: str) -> Any:
    return click.get_current_context().meta.get(f"mcpboss.{name}")


def is_interactive() -> bool:
    at_terminal = all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout))
    return at_terminal and not (_option("non_interactive") or os.environ.get("CI"))


def ask(question: str, instead: str, *, hide: bool = False) -> str:
    """Ask a person or, where there is none, say what to give `instead`."""
    if not is_interactive():
        raise click.UsageError(f"Give {instead}.")
    return str(click.prompt(question, hide_input=hide, err=True)).strip()


def note(message: str) -> None:
    click.echo(printable(message), err=True)


def show(data: Any, text: str | None = None) -> None:
    """Print a result: `data` as JSON or YAML, or `text` for people, who otherwise get YAML."""
    form = _option("format") or "table"
    if form == "json":
        click.echo(json.dumps(data, separators=(",", ":")))
    elif form == "table" and text is not None:
        print_text(text)
    else:
        print_text(as_yaml(data, allow_unicode=form == "table"))


def as_yaml(data: Any, *, allow_unicode: bool = True) -> str:
    with lazy_import("yaml"):
        import yaml
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=allow_unicode)


def table(rows: list[Json], empty: str, **columns: str) -> str:
    """`columns` maps each field to its heading."""
    if not rows:
        return empty
    cells = [[_cell(row.get(name)) for name in columns] for row in rows]
    return as_table([list(columns.values()), *cells])


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "Yes" if value else "No"
    return "" if value is None else excerpt(str(value))


@contextlib.contextmanager
def bar(**options: Any) -> Iterator[Any]:
    """A progress bar that only a person sees."""
    with lazy_import("tqdm"):
        import tqdm

    with tqdm.tqdm(disable=not is_interactive(), leave=False, **options) as shown:
        yield shown


@contextlib.contextmanager
def deployment_progress() -> Iterator[Callable[[Progress], None]]:
    """An `on_progress` that draws the upload as a bar, and prints each stage once."""
    stage = None

    def report(progress: Progress) -> None:
        nonlocal stage
        if progress.message != stage:
            stage = progress.message
            upload.clear()
            note(stage or "")
        if progress.total and progress.progress != upload.n:
            upload.total = progress.total
            upload.update(progress.progress - upload.n)

    with bar(unit="B", unit_scale=True, delay=0.2) as upload:
        yield report
