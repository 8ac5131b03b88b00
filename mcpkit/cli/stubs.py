"""`mcpkit stubs`."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from mcpkit.cli.printing import print_text
from mcpkit.cli.target import TARGET_HELP, ServerOptions, TargetCommand, own_tools, server_options
from mcpkit.stubs.drift import changes
from mcpkit.stubs.source import MARK, module_source


@click.command(cls=TargetCommand, epilog=TARGET_HELP)
@click.argument("target")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The module to write.  [default: print it]",
)
@click.option(
    "--check", is_flag=True, help="Write nothing. Fail if FILE no longer fits the server."
)
@server_options
def stubs(target: str, output: Path | None, check: bool, servers: ServerOptions) -> None:
    """Write a Python module with a typed method for each tool."""
    if check and not (output and output.exists()):
        raise click.UsageError("--check needs -o FILE, a module that this command has written.")
    old = output.read_text("utf-8-sig", "replace") if output and output.is_file() else ""
    if (check or old.strip()) and MARK not in old:
        raise click.ClickException(f"{output} was not written by this command. Name another file.")
    with servers.group([target]) as group:
        source = module_source(own_tools(group))
    if output is None:
        click.echo(source.encode(), nl=False)
    elif not check:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_bytes(source.encode())
    else:
        _check(output, old, source)


def _check(path: Path, old: str, new: str) -> None:
    advice = "Run this command without --check to write it again."
    try:
        lines = changes(old, new)
    except (SyntaxError, ValueError) as error:
        raise click.ClickException(f"{path} is not valid Python: {error}. {advice}") from None
    if lines:
        print_text("\n".join([f"The server no longer fits {path}:", *lines, advice]))
        sys.exit(1)
