"""Running a user's function for one request, and turning its exceptions into errors to send."""

from __future__ import annotations

import dataclasses
import functools
import logging
import sys
import threading
from collections.abc import Callable
from typing import Any

from mcpkit.errors import (
    OUTCOME,
    REFUSED,
    UNKNOWN,
    InvalidArguments,
    MCPError,
    RemoteError,
    ToolError,
)
from mcpkit.protocol.codec import to_json
from mcpkit.server import in_django, in_flask
from mcpkit.server.caller import CallerInfo, invalid_params, param
from mcpkit.server.content import tool_failure, tool_result
from mcpkit.server.context import Context
from mcpkit.server.middleware import Wrapping
from mcpkit.server.outcomes import busy, code_after_run, is_outage, without_denial
from mcpkit.server.registry import Registration
from mcpkit.server.rounds import InputNeeded, with_input
from mcpkit.types import Json, as_object

log = logging.getLogger("mcpkit.server")

#: Makes the wire's result from what a function returned.
ToResult = Callable[[Any], Json]


class _WrongArguments(ToolError):
    """The client's arguments were refused, so the function did not begin."""


@dataclasses.dataclass(slots=True)
class Invocation:
    """One request for one registered function."""

    entry: Registration
    method: str
    params: Json
    caller: CallerInfo
    wrapping: Wrapping
    # What the client is told about a failure follows from these two.
    _has_begun: bool = False
    _may_have_succeeded: bool = False

    def tool(self) -> Json:
        """Run a tool, in as many rounds of input as it takes."""
        try:
            return with_input(self.tool_once, self.method, self.params, self.caller)
        except ToolError as error:  # the client did not answer a question
            return self._failed(error)
        except RemoteError as error:
            if not self._has_begun:
                raise
            raise RemoteError(error.message, code=code_after_run(error), data=error.data) from None

    def tool_once(self, answers: Json) -> Json:
        """Run a tool with these answers. Raises InputNeeded if it wants more."""
        if answers:
            self._has_begun = True  # it ran up to its question
        try:
            if not self.wrapping.middleware:
                return self._tool_reply(answers, self.params)
            send = functools.partial(self._tool_reply, answers)
            return self.wrapping.run(send, self.method, self.params, self.caller)
        except BaseException as error:
            return self._failed(self._failure(error))

    def tool_as_task(self, start: Callable[[Json], Json]) -> Json:
        """Check the arguments and run the tool's `before_task`; then return `start(answers)`."""
        arguments = param(self.params, "arguments", dict, {})
        before_task = self.entry.before_task

        def prepare(answers: Json) -> Json:
            assert before_task
            before_task(Context(self.caller, answers))
            return {}

        def attempt(answers: Json) -> Json:
            try:
                self._bind(arguments, answers)
                if before_task:
                    self._atomically(before_task, prepare, answers)
            except BaseException as error:
                return self._failed(self._failure(error))
            return start(answers)

        return with_input(attempt, self.method, self.params, self.caller)

    def prompt_or_resource(self, arguments_in: Callable[[Json], Json], to_result: ToResult) -> Json:
        """Run a prompt or a resource. Unlike a tool's, its failure is raised as RemoteError."""

        def attempt(answers: Json) -> Json:
            return self._wrapped(lambda given: self._call(arguments_in(given), to_result, answers))

        try:
            return with_input(attempt, self.method, self.params, self.caller)
        except _WrongArguments as error:
            raise invalid_params(str(error)) from None
        except ToolError as error:
            raise RemoteError(error.args[0]) from None

    def completer(self, complete: Callable[[Json], Json]) -> Json:
        """Run the function that finds an argument's completions in the params."""
        try:
            return self._wrapped(
                functools.partial(self._atomically, self.entry.function.original, complete)
            )
        except ToolError as error:
            raise RemoteError(error.args[0]) from None

    @property
    def _name(self) -> str:
        return str(self.entry.listing["name"])

    def _wrapped(self, run: Callable[[Json], Json]) -> Json:
        try:
            return self.wrapping.run(run, self.method, self.params, self.caller)
        except BaseException as error:
            raise self._failure(error) from None

    def _tool_reply(self, answers: Json, params: Json) -> Json:
        try:
            return self._call(param(params, "arguments", dict, {}), self._tool_result, answers)
        except ToolError as error:
            return self._failed(error)

    def _call(self, arguments: Json, to_result: ToResult, answers: Json) -> Json:
        """Run the function once. Its exceptions pass, so that middleware can catch them."""
        # Most servers have no site's database, and are spared looking for a transaction.
        if "django.db" in sys.modules or "flask_sqlalchemy" in sys.modules:
            function = self.entry.function.original
            return self._atomically(function, self._result, arguments, to_result, answers)
        return self._result(arguments, to_result, answers)

    def _atomically(
        self, function: Callable[..., Any], run: Callable[..., Json], *args: Any
    ) -> Json:
        """`run(*args)`, which calls the user's `function`, in the site's transaction."""
        if not self.wrapping.is_atomic:
            return run(*args)
        has_transaction = False

        def inside() -> Json:
            nonlocal has_transaction
            has_transaction = True
            if self.caller.environ is None:
                return run(*args)
            return in_flask.rolling_back(functools.partial(run, *args))

        try:
            return in_django.atomically(function, inside)
        except Exception as error:
            if has_transaction or not is_outage(error):
                raise
            log.error('"%s" cannot begin its transaction', self._name, exc_info=error)
            raise busy("The server cannot use its database. Try again later") from None

    def _result(self, arguments: Json, to_result: ToResult, answers: Json) -> Json:
        call = self._bind(arguments, answers)
        self._has_begun = True
        try:
            value = call()
        except MCPError as error:
            self._may_have_succeeded |= error.outcome_unknown  # in a server that it called
            raise
        try:
            result = to_result(value)
        except InvalidArguments as error:
            raise self._unusable(value, "is not JSON", str(error)) from None
        except ValueError as error:  # as for an integer of thousands of digits
            raise self._unusable(value, "cannot be sent", str(error)) from None
        if not result.get("isError"):
            self._may_have_succeeded = True
        return result

    def _bind(self, arguments: Json, answers: Json) -> Callable[[], Any]:
        if self.entry.function.context_name:
            # A copy, since it may change them, ask for input, and be run again.
            arguments = to_json(arguments, "the arguments")
        try:
            return self.entry.function.bind(arguments, self.caller, answers)
        except InvalidArguments as error:
            raise _WrongArguments(f'Invalid arguments for "{self._name}": {error}') from None

    def _tool_result(self, value: Any) -> Json:
        output = self.entry.output
        result = tool_result(value, self.entry.wraps_result)
        if output and not result.get("isError"):
            structured = result.get("structuredContent")
            if not output.fits(structured):
                problem = str(output.problem(structured))
                raise self._unusable(value, "does not fit the output schema", problem)
        return result

    def _unusable(self, value: Any, fault: str, detail: str) -> ToolError:
        """The error for a function that did its work, and returned what cannot be sent."""
        message = f'"{self._name}" ran, but its result, of type {type(value).__name__}, {fault}.'
        log.error("%s %s", message, detail)
        self._may_have_succeeded = True
        return ToolError(f"{message} {detail}" if self.caller.sees_exceptions else message)

    def _failure(self, error: BaseException) -> ToolError:
        """The error to report for a user's exception. One that is not a failure is raised again."""
        if isinstance(error, MCPError):  # middleware may have called another server
            self._may_have_succeeded |= error.outcome_unknown
        if isinstance(error, ToolError):
            return error
        # An error from another server is not passed on, because its code could make our client
        # believe that nothing has run.
        if isinstance(error, RemoteError) and error.server is None:
            error.data = to_json(error.data, "the error's data")
            if self._may_have_succeeded:
                error.data = {**as_object(error.data), OUTCOME: UNKNOWN}
            elif self._has_begun:
                error.data = without_denial(error.data)
            raise error
        # On the main thread this is how a signal, such as gunicorn's, ends the process.
        on_main_thread = threading.current_thread() is threading.main_thread()
        if isinstance(error, InputNeeded) or (on_main_thread and not isinstance(error, Exception)):
            raise error
        log.error('"%s" failed', self._name, exc_info=error)
        detail = f": {error}" if self.caller.sees_exceptions else ""
        return ToolError(f'"{self._name}" failed with {type(error).__name__}{detail}')

    def _failed(self, error: ToolError) -> Json:
        """A tool's failure is sent as a result, so that a model can read it and mend its call."""
        result = tool_failure(str(error))
        if self._may_have_succeeded:
            result["_meta"] = {OUTCOME: UNKNOWN}
        elif not self._has_begun:
            result["_meta"] = {OUTCOME: REFUSED}
        return result
