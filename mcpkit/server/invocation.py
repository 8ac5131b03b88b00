"""Running a user's function for one request, and turning its exceptions into errors to send."""

from __future__ import annotations

import dataclasses
import functools
import logging
import threading
from collections.abc import Callable
from typing import Any

from mcpkit.errors import InvalidArguments, RemoteError, ToolError
from mcpkit.protocol.codec import to_json
from mcpkit.server.caller import CallerInfo, invalid_params
from mcpkit.server.content import tool_failure, tool_result
from mcpkit.server.context import Context
from mcpkit.server.registry import Registration
from mcpkit.server.rounds import InputNeeded, with_input
from mcpkit.types import Json

log = logging.getLogger("mcpkit.server")

#: Makes the wire's result from what a function returned.
ToResult = Callable[[Any], Json]


@dataclasses.dataclass
class Invocation:
    """One request for one registered function."""

    entry: Registration
    method: str
    params: Json
    caller: CallerInfo

    def tool(self, arguments: Json) -> Json:
        """Run a tool, in as many rounds of input as it takes."""
        return _failure_as_result(lambda: self._run(arguments, self._checked_result))

    def tool_once(self, arguments: Json, answers: Json) -> Json:
        """Run a tool with these answers. Raises InputNeeded if it wants more."""
        return _failure_as_result(lambda: self._attempt(arguments, self._checked_result, answers))

    def tool_as_task(self, arguments: Json, start: Callable[[Json], Json]) -> Json:
        """Check the arguments and run the tool's `before_task`; then return `start(answers)`."""

        def attempt(answers: Json) -> Json:
            self._bind(arguments, answers)
            try:
                if self.entry.before_task:
                    self.entry.before_task(Context(self.caller, answers))
            except BaseException as error:
                raise self._failure(error) from None
            return start(answers)

        return _failure_as_result(
            lambda: with_input(attempt, self.method, self.params, self.caller)
        )

    def prompt_or_resource(self, arguments: Json, to_result: ToResult) -> Json:
        """Run a prompt or a resource. Unlike a tool's, its failure is raised as RemoteError."""
        try:
            return self._run(arguments, to_result)
        except InvalidArguments as error:
            raise invalid_params(str(error)) from None
        except ToolError as error:
            raise RemoteError(str(error)) from None

    def completer(self, find: Callable[[], list[str]]) -> list[str]:
        """Run the function that finds an argument's completions."""
        try:
            return find()
        except BaseException as error:
            raise RemoteError(str(self._failure(error))) from None

    @property
    def _name(self) -> str:
        return str(self.entry.listing["name"])

    def _run(self, arguments: Json, to_result: ToResult) -> Json:
        attempt = functools.partial(self._attempt, arguments, to_result)
        return with_input(attempt, self.method, self.params, self.caller)

    def _attempt(self, arguments: Json, to_result: ToResult, answers: Json) -> Json:
        """Raises InvalidArguments before the function runs, and ToolError or RemoteError after."""
        call = self._bind(arguments, answers)
        try:
            return to_result(call())
        except BaseException as error:
            raise self._failure(error) from None

    def _bind(self, arguments: Json, answers: Json) -> Callable[[], Any]:
        try:
            return self.entry.function.bind(arguments, self.caller, answers)
        except InvalidArguments as error:
            raise InvalidArguments(f'Invalid arguments for "{self._name}": {error}') from None
        except BaseException as error:  # from a dataclass's own code
            raise self._failure(error) from None

    def _failure(self, error: BaseException) -> ToolError:
        """The error to report for a user's exception. One that is not a failure is raised again."""
        if isinstance(error, ToolError):
            return error
        # An error from another server is not passed on, because its code could make our client
        # believe that nothing has run.
        if isinstance(error, RemoteError) and error.server is None:
            error.data = to_json(error.data, "the error's data")
            raise error
        # On the main thread this is how a signal, such as gunicorn's, ends the process.
        on_main_thread = threading.current_thread() is threading.main_thread()
        if isinstance(error, InputNeeded) or (on_main_thread and not isinstance(error, Exception)):
            raise error
        log.error('"%s" failed', self._name, exc_info=error)
        detail = f": {error}" if self.caller.sees_exceptions else ""
        return ToolError(f'"{self._name}" failed with {type(error).__name__}{detail}')

    def _checked_result(self, value: Any) -> Json:
        result = tool_result(value)
        schema = None if result.get("isError") else self.entry.output
        if problem := schema and schema.problem(result.get("structuredContent")):
            raise TypeError(f"The result does not fit the output schema: {problem}")
        return result


def _failure_as_result(run: Callable[[], Json]) -> Json:
    """A tool's failure is sent as a result, so that a model can read it and correct its call."""
    try:
        return run()
    except (InvalidArguments, ToolError) as error:
        return tool_failure(str(error))
