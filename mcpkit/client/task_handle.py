"""The handle of a task, which may outlive its client and its process."""

from __future__ import annotations

import contextlib
import queue
from collections.abc import Mapping

from mcpkit.client.call import Call, OnProgress, Validate, new_call, tool_params
from mcpkit.client.chain import tool_error
from mcpkit.client.keywords import Arguments
from mcpkit.client.state import HasInternals, internals_of
from mcpkit.client.tasks import created_task, status_of, task_request
from mcpkit.concurrency.futures import Future, Inbox, Steps, run
from mcpkit.deadline import DEFAULT, Seconds
from mcpkit.errors import INVALID_PARAMS, InvalidArguments, RemoteError
from mcpkit.lifecycle import lazy_import
from mcpkit.retry import Retry
from mcpkit.types import Json, Tool, ToolResult


class Task:
    """A tool call that runs in the background at its server, from `start_task` or `get_task`.

    It pickles as its client and its id.

    Attributes:
        id: The server's id for it. None if the server answered at once, and made no task. Whoever
            has it may be able to read the result, so it is kept out of logs and reprs.
    """

    # Of the call that started it, where that is known.
    _tool: str | None = None
    _meta: Json | None = None
    _headers: dict[str, str] | None = None
    _result: Json | None = None  # if it was answered at once

    def __init__(self, client: HasInternals, id: str | None) -> None:
        self._client = client
        self.id = id

    def status(self, *, timeout: Seconds = DEFAULT) -> str:
        """Ask the server: "working", "input_required", "completed", "failed" or "cancelled".

        Raises:
            RemoteError: The server does not know the task, as when it has expired.
            MCPError: Any other failure, as for `Client.call`.
        """
        if self.id is None:
            return "completed"
        return status_of(self._request("tasks/get", self.id, timeout), self._client.name)

    def cancel(self, *, timeout: Seconds = DEFAULT) -> None:
        """Ask the server to stop. It may finish all the same. A task that has ended is left so.

        Raises:
            RemoteError: The server does not know the task, as when it has expired.
            MCPError: Any other failure, as for `Client.call`.
        """
        if self.id is None:
            return
        try:
            self._request("tasks/cancel", self.id, timeout)
        except RemoteError as error:
            if error.code != INVALID_PARAMS:
                raise
            # That code means "ended" or "unknown". This raises for the second alone.
            self.status(timeout=timeout)

    def result(
        self,
        timeout: Seconds = DEFAULT,
        *,
        check: bool = True,
        on_progress: OnProgress | None = None,
        progress: bool = False,
    ) -> ToolResult:
        """Wait for the result, and meanwhile answer the task's questions.

        The options are those of `Client.call`, but a time-out or Ctrl-C leaves the task running.

        The first poll goes at once. The pause then doubles from 20 ms up to what the server
        suggests, or 1 s. A poll that is lost, refused for its rate, garbled, answered with an
        internal error or unanswered for 30 s is sent again whatever ``retry=`` says, until the
        time-out or for about an hour.

        Polls carry the ``meta`` and ``headers`` of the call. Each new status message
        goes to `on_progress`; if the server sends no figures, ``.progress`` counts the messages.
        `Client.call` waits for a task in the same way.

        Raises:
            ToolError: The tool failed, and `check` is true.
            TaskCancelled: The task was cancelled.
            RemoteError: The server does not know the task, as when it has expired.
            MCPError: Any other failure, as for `Client.call`.
        """
        call = self._call(queue.SimpleQueue(), timeout, on_progress)
        with contextlib.ExitStack() as stack:
            if progress:
                with lazy_import("mcpkit.display.bars"):
                    from mcpkit.display import bars
                bar = bars.call_bar(self._tool or "task", call.options.on_progress)
                call = call.with_options(on_progress=stack.enter_context(bar))
            return run(self._collect(call, check, owned=False), call.inbox)

    def __repr__(self) -> str:
        # Without the id, which may be all that it takes to read the result.
        return f"<Task {f'{self._tool!r} ' if self._tool else ''}on {self._client.name!r}>"

    def _collect(self, call: Call, check: bool, owned: bool) -> Steps[ToolResult]:
        chain = internals_of(self._client).chain
        if self.id is None:
            result = ToolResult(self._result or {})  # it was checked as it came
        else:
            result = ToolResult((yield from chain.collect_task(chain.send, call, self.id, owned)))
        if check and result.is_error:
            raise tool_error(call, result)
        return result

    def _request(self, method: str, task_id: str, timeout: Seconds) -> Json:
        call = task_request(self._call(queue.SimpleQueue(), timeout), method, task_id)
        return run(internals_of(self._client).chain.send(call), call.inbox)

    def _call(
        self, inbox: Inbox | None, timeout: Seconds, on_progress: OnProgress | None = None
    ) -> Call:
        """The call that the task stands for. It is never sent."""
        server = self._client.name
        options = internals_of(self._client).defaults.updated(
            server, timeout=timeout, meta=self._meta, headers=self._headers, on_progress=on_progress
        )
        if self._tool is None:
            options = options._replace(validate=False)  # we do not know whose schema applies
        return new_call(server, "tools/call", {"name": self._tool or "task"}, options, inbox)


class TaskStarter(HasInternals):
    """A base of `Client`: its methods that give a `Task`."""

    def start_task(
        self,
        name: str | Tool,
        arguments: Arguments = None,
        *,
        timeout: Seconds = DEFAULT,
        retry: Retry | None = None,
        validate: Validate | None = None,
        meta: Arguments = None,
        headers: Mapping[str, str] | None = None,
    ) -> Task:
        """Call a tool as a task, and return once the server has accepted it.

        The task goes on after `close()`. If the server answers at once instead, the task is
        complete and has no id. The options are those of `call`, for the start alone.

        Raises:
            MCPError: As for `call`.
        """
        params = tool_params(self.name, name, arguments)
        options = self._internals.defaults.updated(
            self.name, timeout=timeout, retry=retry, validate=validate, meta=meta, headers=headers
        )
        call = new_call(self.name, "tools/call", params, options, queue.SimpleQueue())
        handle = Task(self, None)
        handle._tool, handle._meta, handle._headers = call.tool, dict(call.meta), dict(call.headers)
        call = call.with_options(as_task=True, on_progress=None)
        answer = run(self._internals.chain.call_tool(call, check=False), call.inbox)
        if task := created_task(answer, call.server):
            handle.id = task["taskId"]
        else:
            handle._result = answer
        return handle

    def get_task(self, task_id: str) -> Task:
        """The handle of a task that was started earlier, perhaps elsewhere. Nothing is sent.

        Raises:
            InvalidArguments: `task_id` is not a string.
        """
        if not isinstance(task_id, str):
            kind = type(task_id).__name__
            raise InvalidArguments(f"A task's id is a string, not {kind}.", server=self.name)
        return Task(self, task_id)


def take_over(client: HasInternals, tool: str, options: Json, task_id: str) -> Future[ToolResult]:
    """Wait for a task as if `submit` had started it with these options. Giving up cancels it."""
    task = Task(client, task_id)
    task._tool, task._meta, task._headers = tool, options.get("meta"), options.get("headers")
    call = task._call(None, options.get("timeout", DEFAULT), options.get("on_progress"))
    return internals_of(client).chain.scheduler.start(task._collect(call, check=True, owned=True))
