"""The command itself: its options, its checkpoint and its exit status."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import click

from mcpkit.cli.batch.columns import Conventions, typed_rows
from mcpkit.cli.batch.output import is_outcome, write_outcome
from mcpkit.cli.batch.reading import InputFile, UnreadableInput, read_input
from mcpkit.cli.reporting import MAY_HAVE_RUN, naming_options
from mcpkit.cli.target import TARGET_HELP, ServerOptions, TargetCommand, find_tool, server_options
from mcpkit.client.batch.inputs import plain_name
from mcpkit.client.batch.results import Batch
from mcpkit.errors import MCPError
from mcpkit.journal.viewer import Journal
from mcpkit.schema import Schema
from mcpkit.schema.view import SchemaView
from mcpkit.storage.records import open_store
from mcpkit.text import excerpt, printable

_INPUT = "command/input"  # the record of its input, in a default checkpoint
_FLAGS = {
    "key=": "--key",
    "checkpoint=": "--checkpoint",
    "new_rows=True": "--new-rows",
    "adopt=True": "--adopt",
    "user=": "--user",
    'redo=["failed"]': "--redo failed",
    'redo=["unknown"]': "--redo unknown",
}


def _one_character(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    if text in ("tab", "\\t"):
        return "\t"
    if text is not None and (len(text) != 1 or text in '"\r\n'):
        raise click.BadParameter('give one character, or "tab".')
    return text


@click.command(cls=TargetCommand, epilog=TARGET_HELP)
@click.argument("target")
@click.argument("tool")
@click.argument("file", type=click.File("rb"))
@click.option(
    "-o",
    "--output",
    metavar="OUT",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The rows with their outcomes: JSON lines if it ends in .jsonl, and else CSV.",
)
@click.option(
    "--key", "keys", metavar="COLUMN", multiple=True, help="What a row is known by. Repeatable."
)
@click.option("--checkpoint", metavar="FILE_OR_URL", help="[default: OUT.checkpoint]")
@click.option("--dry-run", is_flag=True, help="Print what would be sent. Send and write nothing.")
@click.option(
    "--redo",
    type=click.Choice(["failed", "unknown"]),
    multiple=True,
    help="Send the rows that have this status again. Repeatable.",
)
@click.option(
    "--new-rows", is_flag=True, help="Rows that the checkpoint lacks are new, not edited."
)
@click.option(
    "--user", metavar="NAME", help="Whose credentials these are, so that they may change."
)
@click.option("--adopt", is_flag=True, help="Use the checkpoint of another address or user.")
@click.option(
    "--rate", type=click.FloatRange(min=0, min_open=True), help="The most calls a second."
)
@click.option("--max-in-flight", type=click.IntRange(min=1), default=16, show_default=True)
@click.option(
    "--progress/--no-progress",
    default=lambda: sys.stderr.isatty(),
    help="Show a bar.  [default: in a terminal]",
)
@click.option("--encoding", default="utf-8", show_default=True, help="That of FILE.")
@click.option("--delimiter", callback=_one_character, help="What separates the cells of FILE.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark of FILE.")
@click.option("--date-format", metavar="FORMAT", help="The dates of FILE, such as %d/%m/%Y.")
@click.option("--allow-totals", is_flag=True, help="Send a row that looks like a total.")
@server_options
def batch(
    target: str,
    tool: str,
    file: BinaryIO,
    output: Path,
    keys: Sequence[str],
    checkpoint: str | None,
    dry_run: bool,
    user: str | None,
    encoding: str,
    delimiter: str | None,
    decimal: str | None,
    date_format: str | None,
    allow_totals: bool,
    servers: ServerOptions,
    **options: Any,
) -> None:
    """Call a tool for each row of a CSV, TSV or JSON lines FILE.

    Each call is recorded in a checkpoint, so the same command carries on after a crash, and runs
    no row twice. The status is 0 if all rows are done, 3 if any may have run but has no answer,
    and else 1.
    """
    name = str(getattr(file, "name", "-"))
    if checkpoint == "" or user == "":  # an unset shell variable
        raise click.UsageError("--checkpoint and --user cannot be empty.")
    # A shell leaves the "~" of --output=~/x as it is, and a store's path has it expanded.
    output = Path(os.path.expanduser(output))
    default_place = f"{output}.checkpoint"
    place = os.path.expanduser(checkpoint or default_place)
    _check_output(output, [Path(name), Path(place)])
    data = file.read()
    with servers.group([target], user=user) as group, naming_options(_FLAGS):
        client, listed = find_tool(group, tool)
        schema = SchemaView(listed.input_schema)
        other_keys = [key for key in keys if not _column_for(key, list(schema.members))]
        source = read_input(data, name, [*schema.members, *other_keys], encoding, delimiter)
        columns = [_key_column(key, source) for key in keys]
        rows = typed_rows(source, schema, columns, Conventions(decimal, date_format, allow_totals))
        _tell_what_is_left_out(source, schema, columns)
        has_records = checkpoint is not None and ("://" in place or Path(place).exists())
        if not has_records and not options["new_rows"]:
            _refuse_earlier_output(source)
        digest = _digest(tool, source)
        send = functools.partial(
            client.batch, tool, rows, key=columns or None, checkpoint=place, **options
        )
        if checkpoint is None:
            _refuse_lost_checkpoint(output, place)
            if _had_other_input(place, digest):
                raise _other_input(place)
        elif columns and not options["new_rows"] and _had_other_input(place, digest):
            _refuse_changed_keys(send(dry_run=True), source, place)
        if not dry_run:
            output.parent.mkdir(parents=True, exist_ok=True)
            if Path(place).resolve() == Path(default_place).resolve():
                _note_input(place, digest)
        try:
            run = send(dry_run=dry_run)
        except (KeyboardInterrupt, MCPError) as error:
            if getattr(error, "batch", None) is None:
                raise
            run = error.batch  # type: ignore[union-attr]
            click.echo(printable(f"Stopped: {str(error) or 'interrupted'}"), err=True)
        if dry_run:
            _print_plan(run, source, Schema(listed.input_schema), options["redo"])
            return
        is_saved = _save(run, source, output)
        _report(run, source, place)
    if run.counts["unknown"]:
        sys.exit(MAY_HAVE_RUN)
    if run.counts["done"] < len(run) or run.error or not is_saved:
        sys.exit(1)


def _check_output(output: Path, others: list[Path]) -> None:
    if str(output) == "-" or (output.exists() and not output.is_file()):
        raise click.BadParameter("it must be a file.", param_hint="--output")
    if output.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet"):
        raise click.BadParameter("name a .csv, .tsv or .jsonl file.", param_hint="--output")
    for other in others:
        both_exist = output.exists() and other.exists()
        if output.resolve() == other.resolve() or (both_exist and output.samefile(other)):
            raise click.BadParameter(f"it would overwrite {other}.", param_hint="--output")


def _column_for(key: str, columns: list[str]) -> str | None:
    if key in columns:
        return key
    return next((name for name in columns if plain_name(name) == plain_name(key)), None)


def _key_column(key: str, source: InputFile) -> str:
    column = _column_for(key, source.columns)
    if column is None:
        problem = f'there is no column "{excerpt(key)}", only {excerpt(", ".join(source.columns))}.'
        raise click.BadParameter(printable(problem), param_hint="--key")
    return column


def _digest(tool: str, source: InputFile) -> str:
    """Of all cells, since next month's rows may differ only in a column that is not sent."""
    rows = sorted(json.dumps(row, sort_keys=True) for row in source.rows)
    return hashlib.sha256("\n".join([tool, *rows]).encode(errors="replace")).hexdigest()


def _refuse_earlier_output(source: InputFile) -> None:
    """To mend the failed rows in OUT and run that is natural, and would send the others again."""
    names = {name.replace("batch_", ""): name for name in source.columns}
    if "status" not in names or "error" not in names:
        return
    for row, line in zip(source.rows, source.lines, strict=True):
        if row.get(names["status"]) in ("done", "unknown"):
            raise UnreadableInput(
                line,
                "its status says that an earlier batch has sent it. To carry on, give that "
                "batch's --checkpoint. If the rows are for another job, give --new-rows.",
            )


def _refuse_lost_checkpoint(output: Path, checkpoint: str) -> None:
    if not Path(checkpoint).exists() and is_outcome(output):
        raise click.ClickException(
            f"{output} is the outcome of an earlier batch, but there is no {checkpoint}, so its "
            "rows would be sent again. To carry on, give that batch's --checkpoint. For a new "
            f"job, give another -o or delete {output}. Nothing was sent."
        )


def _had_other_input(checkpoint: str, digest: str) -> bool:
    """Whether it is a default checkpoint, and has records of another input."""
    if "://" in checkpoint or not Path(checkpoint).exists():
        return False
    if next(Journal(checkpoint).entries(), None) is None:
        return False
    recorded = open_store(checkpoint).get(_INPUT)
    return recorded is not None and recorded.get("digest") != digest


def _other_input(checkpoint: str) -> click.ClickException:
    return click.ClickException(
        f"{checkpoint} is the checkpoint of a batch with another input. For a new job, whose "
        "rows must all be sent, give another --checkpoint or -o. If you have only corrected "
        f"or added rows, give --checkpoint {checkpoint}. Nothing was sent."
    )


def _refuse_changed_keys(plan: Batch, source: InputFile, checkpoint: str) -> None:
    """A spreadsheet in which one row is corrected may save every id or date in another way."""
    given = {row.id for row in plan}
    new_lines = [
        line for row, line in zip(plan, source.lines, strict=True) if row.status == "unsent"
    ]
    for entry in Journal(checkpoint).entries() if new_lines else ():
        has_run = entry.status in ("done", "unknown", "running")
        if has_run and entry.key and entry.id not in given:
            raise UnreadableInput(
                new_lines[0],
                f'this row is not sent yet, and the key "{excerpt(entry.key)}", which is '
                f"{entry.status}, is gone from the file. If keys are now spelt in another way, "
                "their rows would run twice. Restore them or, if they are not, give --new-rows.",
            )


def _note_input(checkpoint: str, digest: str) -> None:
    """Before the first row goes, since the batch may never reach its end."""
    open_store(checkpoint).put(_INPUT, {"digest": digest})


def _tell_what_is_left_out(source: InputFile, schema: SchemaView, keys: list[str]) -> None:
    if source.skipped:
        click.echo(f"Skipped {source.skipped} row(s) above the header.", err=True)
    members = schema.members
    unused = [name for name in source.columns if name not in members and name not in keys]
    unfilled = [name for name in members if name not in source.columns]
    if unused and unfilled and not schema.takes_others:  # one may have been meant for the other
        click.echo(f"Columns that are not sent: {excerpt(', '.join(unused), 500)}.", err=True)
        click.echo(f"Arguments with no column: {excerpt(', '.join(unfilled), 500)}.", err=True)


def _save(run: Batch, source: InputFile, output: Path) -> bool:
    """A failure is only reported, so that the exit status can still tell of unknown rows."""
    try:
        write_outcome(output, source, run)
    except (OSError, MCPError) as error:
        advice = "The same command writes it from the checkpoint, and runs no row twice."
        click.echo(printable(f"Error: Cannot write {output}: {error}\n{advice}"), err=True)
        return False
    return True


def _print_plan(run: Batch, source: InputFile, schema: Schema, redo: Sequence[str]) -> None:
    for row, line in zip(run, source.lines, strict=True):
        if row.status == "failed" and not row.arguments:  # its cells could not be converted
            click.echo(printable(f"Line {line} would fail: {row.error}"), err=True)
        elif row.status not in ("unsent", *redo):
            continue
        elif problem := schema.problem(row.arguments):
            click.echo(printable(f"Line {line} would fail: {problem}"), err=True)
        else:
            click.echo(json.dumps(row.arguments))
    click.echo(f"Nothing was sent. As it stands: {_counts(run)}.", err=True)


def _report(run: Batch, source: InputFile, checkpoint: str) -> None:
    lines = [f"{_counts(run)}; {run.sent:,} sent now, {run.reused:,} from the checkpoint."]
    for status in ("failed", "unknown"):
        for row, line in zip(run, source.lines, strict=True):
            if row.status == status:
                lines.append(f"The first {status} row, on line {line}: {excerpt(str(row.error))}")
                break
    if run.counts["unknown"]:
        shown = "URL" if "://" in checkpoint else checkpoint  # a URL may hold a password
        join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
        lines.append(f"Find out whether they ran, and settle them: mcpkit journal {join([shown])}")
    click.echo(printable("\n".join(lines)), err=True)


def _counts(run: Batch) -> str:
    counted = [f"{count:,} {status}" for status, count in run.counts.items() if count]
    return ", ".join(counted) or "no rows"
