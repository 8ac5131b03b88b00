"""What a client and a group of clients have in common."""

from __future__ import annotations

import abc
import concurrent.futures
import contextvars
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

from mcpkit.client.keywords import Arguments as Arguments
from mcpkit.client.keywords import SubmitKeywords
from mcpkit.client.state import HasInternals, internals_of
from mcpkit.errors import ConfigError, MCPError
from mcpkit.lifecycle import UnpickledOnce, lazy_import, stop_if_forked
from mcpkit.transports.keywords import Unpack
from mcpkit.types import Tool, ToolList, ToolResult, field_of

if TYPE_CHECKING:
    from mcpkit.client.batch.destination import Destination
    from mcpkit.client.batch.results import Batch
    from mcpkit.storage.records import StoreOption


class Caller(UnpickledOnce, abc.ABC):
    """Something with tools to call."""

    name: str

    @abc.abstractmethod
    def call(self, name: str | Tool, arguments: Arguments = None) -> ToolResult: ...

    @abc.abstractmethod
    def submit(
        self, name: str | Tool, arguments: Arguments = None, **options: Unpack[SubmitKeywords]
    ) -> concurrent.futures.Future[ToolResult]: ...

    @abc.abstractmethod
    def _known_tools(self, *, refresh: bool = False) -> Mapping[str, Tool]:
        """The tools by name, with no round trip if no change was announced and not `refresh`."""

    @abc.abstractmethod
    def _owner_of(self, name: str, options: Mapping[str, Any]) -> tuple[HasInternals, str]:
        """The client or view for a call with these options of `submit`, and its name there."""

    def _destination(self, name: str, options: dict[str, Any]) -> Destination:
        with lazy_import("mcpkit.client.batch.destination"):
            from mcpkit.client.batch.destination import Destination
        client: Any
        client, own_name = self._owner_of(name, options)
        return Destination(client, internals_of(client).chain.target, own_name, options)

    def _tools_like(self, name: str, *, refresh: bool = False) -> Mapping[str, Tool]:
        """Like `_known_tools`, but free to leave out those that `name` cannot be a spelling of."""
        return self._known_tools(refresh=refresh)

    def _tools_to_search(self) -> Sequence[Tool]:
        """The tools as they are now, not copied."""
        return list(self._known_tools().values())

    def search_tools(
        self,
        query: str,
        *,
        limit: int = 5,
        rank: Callable[[str, ToolList], Iterable[Tool]] | None = None,
    ) -> ToolList:
        """The tools that best fit `query`, best first. Those kept for an app are left out.

        Words are matched by their stems against names, titles and descriptions. Any text is a
        query; its first 200 words count, without the common ones. A tool's exact name finds it
        first.

        Args:
            limit: The most tools to return.
            rank: Use ``rank(query, tools)`` instead, which gives the tools, best first.

        Raises:
            ConfigError: `limit` is not above 0, or `rank` gave something other than tools.
            MCPError: The tools could not be listed, or `query` is not text.
        """
        with lazy_import("mcpkit.client.search"):
            from mcpkit.client.search import search

        return search(self._tools_to_search(), query, limit, rank)

    @overload
    def map(
        self,
        name: str | Tool,
        arguments: Iterable[Arguments],
        *,
        max_in_flight: int = 16,
        return_exceptions: Literal[False] = False,
        progress: bool = False,
        **options: Unpack[SubmitKeywords],
    ) -> Iterator[ToolResult]: ...

    @overload
    def map(
        self,
        name: str | Tool,
        arguments: Iterable[Arguments],
        *,
        max_in_flight: int = 16,
        return_exceptions: bool,
        progress: bool = False,
        **options: Unpack[SubmitKeywords],
    ) -> Iterator[ToolResult | MCPError]: ...

    def map(
        self,
        name: str | Tool,
        arguments: Iterable[Arguments],
        *,
        max_in_flight: int = 16,
        return_exceptions: bool = False,
        progress: bool = False,
        **options: Unpack[SubmitKeywords],
    ) -> Iterator[ToolResult | MCPError]:
        """Call a tool once for each item of `arguments`, side by side, and yield results in order.

        Items are read only as results are taken, so there may be any number of them. If reading
        them is slow, finished results are given between reads. Leaving the loop cancels the calls
        in flight. Other options are those of `submit`, for each call.

        Args:
            max_in_flight: How many calls may be ahead of the loop.
            return_exceptions: Yield a failed call's MCPError in its place, instead of raising it.
            progress: Show a bar.

        Raises:
            MCPError: A call failed. It is raised when the loop reaches that result.
            ConfigError: `max_in_flight` is not above 0.
        """
        with lazy_import("mcpkit.client.map"):
            from mcpkit.client.map import in_order

        _check_window(max_in_flight)
        if "key" in options:
            raise ConfigError("map() takes no key=, which all its calls would share. Use batch().")
        context = contextvars.copy_context()  # the results may be taken later, or by someone else
        results = in_order(
            lambda item: context.run(self.submit, name, item, **options),
            arguments,
            max_in_flight,
            return_exceptions,
        )
        if not progress:
            return results
        with lazy_import("mcpkit.display.bars"):
            from mcpkit.display import bars
        return bars.counted(str(name), results, arguments)

    def batch(
        self,
        name: str | Tool,
        rows: Any,
        *,
        key: str | Sequence[str] | Callable[[dict[str, Any]], Any] | None = None,
        checkpoint: StoreOption | None = None,
        redo: Collection[str] = (),
        new_rows: bool = False,
        adopt: bool = False,
        dry_run: bool = False,
        rate: float | None = None,
        max_in_flight: int = 16,
        progress: bool = False,
        **options: Unpack[SubmitKeywords],
    ) -> Batch:
        """Call a tool once for each row, side by side, and return what became of every row.

        A row's failure does not stop the others. A dead server or refused credentials do, with a
        warning, and the rest is unsent. Other options are those of `submit`, for each call.

        The input is read to its end before anything is sent. Each cell is converted by its
        argument's schema. An empty cell is NaN, NaT, ``pd.NA`` or None; outside a DataFrame, None
        is sent if the argument's type includes null. A schema with no ``properties``, or one that
        states that it allows others, takes all columns. A column that is close to the name of an
        argument with no column gives a warning.

        Calls that were in flight together count as one failure in these rules:

        - At HTTP 429, 503 with ``Retry-After``, or a busy mcpkit server, the batch pauses and
          halves its rate, which then doubles about every 4 s. It stops after 8 pauses with no call
          accepted (or `Retry.attempts`, if more), or if told to wait over 5 minutes. A row refused
          that often stays unsent.
        - After a lost connection or HTTP 502, 503 or 504, it sends one row at a time until the
          server answers, and stops at the third such failure in a row.
        - After three time-outs or HTTP 500s in a row it pings the server, and stops if that fails.
        - It stops after 8 failures in a row of middleware or a handler. A `ToolError` or
          `InvalidArguments` that middleware raises before it sends concerns that row alone.

        Args:
            rows: A pandas or polars DataFrame, or an iterable of mappings, named tuples,
                dataclasses or pydantic models. Empty cells are left out, as are the columns that
                the tool does not take.
            key: What identifies a row: the name of a column or of an index, a list of names, or a
                function that is given the row's cells as a dict. Batches with keys may share a
                checkpoint, which is by default the client's ``store=``.
            checkpoint: A path, a Redis URL or a `Store`, where each row is recorded before it is
                sent. Given the same again, the batch carries on, and runs no row twice.
            redo: Send the rows with these statuses in the checkpoint again, such as ["failed"].
            new_rows: Your word that no row is an edited copy of one that the checkpoint has
                recorded without a key.
            adopt: Use a checkpoint that was made for another server address, other credentials or
                another ``key=`` function.
            dry_run: Give the rows as they stand in the checkpoint, and send nothing. It raises
                the same refusals as a real run.
            rate: The most calls a second.
            max_in_flight: The most calls at a time.
            progress: Show a bar.

        Raises:
            InvalidArguments: The rows cannot be read, or lack a column that the tool needs. A key
                is empty or repeated, or was recorded with other arguments.
            ConfigError: The checkpoint is in use, is not this batch's, or cannot be written. Or it
                cannot tell whether rows without keys have run.
            MCPError: The tool is unknown, or its server could not be reached at the start.
            KeyboardInterrupt: Once the calls in flight have ended; a second Ctrl-C cancels them.
                Like any error raised after sending began, it has the rows so far in `.batch`.
        """
        stop_if_forked()
        with lazy_import("mcpkit.client.batch.run"):
            from mcpkit.client.batch.job import BatchOptions
            from mcpkit.client.batch.run import run_batch

        _check_window(max_in_flight)
        settings = BatchOptions(
            key=key,
            checkpoint=checkpoint,
            redo=[redo] if isinstance(redo, str) else redo,
            new_rows=new_rows,
            adopt=adopt,
            dry_run=dry_run,
            rate=rate,
            max_in_flight=max_in_flight,
            progress=progress,
        )
        tool = field_of(name, "name")
        try:
            return run_batch(tool, self._destination(tool, {**options}), rows, settings)
        except KeyboardInterrupt as interrupt:
            vars(interrupt).setdefault("batch", None)  # it came before the rows were known
            raise


def _check_window(max_in_flight: object) -> None:
    if not (isinstance(max_in_flight, int) and max_in_flight > 0):
        raise ConfigError(f"max_in_flight= takes a number above 0, not {max_in_flight!r}.")
