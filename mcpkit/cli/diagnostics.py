"""Shows a server's stderr, its log messages and the wire, which the library sends to `logging`."""

from __future__ import annotations

import collections
import contextlib
import logging
from collections.abc import Iterator

import click

from mcpkit.cli.reporting import ToolMayHaveRun
from mcpkit.errors import MCPError
from mcpkit.text import printable

_KEPT_LINES = 50
_TRACE = "mcpkit.wire"
_SERVER_OUTPUT = ("mcpkit.stderr", "mcpkit.stdout", "mcpkit.log")


@contextlib.contextmanager
def server_output(*, verbose: bool, trace: bool) -> Iterator[None]:
    """Print servers' output as it comes if `verbose`, and otherwise its end if the block fails."""
    handler = _OutputHandler(verbose)
    names = (*_SERVER_OUTPUT, _TRACE) if trace else _SERVER_OUTPUT
    with contextlib.ExitStack() as undo:
        for logger in map(logging.getLogger, names):
            undo.callback(logger.setLevel, logger.level)
            undo.callback(logger.removeHandler, handler)
            logger.setLevel(logging.DEBUG)
            logger.addHandler(handler)
        try:
            yield
        except (MCPError, ToolMayHaveRun) as error:
            handler.print_kept(str(error))
            raise


class _OutputHandler(logging.Handler):
    """Prints warnings and the wire at once, and keeps the last of the other lines."""

    def __init__(self, verbose: bool) -> None:
        super().__init__()
        self._verbose = verbose
        self._kept: collections.deque[str] = collections.deque(maxlen=_KEPT_LINES)

    def emit(self, record: logging.LogRecord) -> None:
        is_log = record.name == "mcpkit.log"
        kind = record.levelname.lower() if is_log else record.name.removeprefix("mcpkit.")
        line = printable(f"[{kind}] {record.getMessage()}")
        if self._verbose or record.name == _TRACE or record.levelno >= logging.WARNING:
            with contextlib.suppress(OSError):  # a closed stderr must not stop the reader thread
                click.echo(line, err=True)
        else:
            self._kept.append(line)

    def print_kept(self, error: str) -> None:
        lines = list(self._kept.copy())
        # The error of a server that died quotes its last lines already.
        while lines and f"\n  {lines[-1].partition(': ')[2][:200]}" in error:
            lines.pop()
        for line in lines:
            click.echo(line, err=True)
