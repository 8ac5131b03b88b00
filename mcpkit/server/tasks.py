"""The Tasks extension: a tool's call returns at once, and the client polls for its outcome.

A task that waits for input holds no thread. The worker that receives the last answer runs the
function again from its first line, as for any other round of input.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import json
import logging
import os
from collections.abc import Iterator

from mcpkit.errors import MISSING_CAPABILITY, RemoteError
from mcpkit.protocol import TASKS_EXTENSION
from mcpkit.server.caller import CallerInfo, bearer_token, param
from mcpkit.server.content import tool_failure
from mcpkit.server.invocation import Invocation
from mcpkit.server.registry import Registration, Registry
from mcpkit.server.rounds import InputNeeded, check_answer
from mcpkit.server.task_records import TaskRecords, new_id, with_status
from mcpkit.server.task_runner import Change, TaskRun, TaskRunner, cancelled, failure, worker_ended
from mcpkit.storage.store import StoreError
from mcpkit.types import Json, as_object

log = logging.getLogger("mcpkit.server")


class TaskMethods:
    """Starts tasks and answers ``tasks/*``. `is_shared` says that all workers see `records`."""

    def __init__(
        self, registry: Registry, records: TaskRecords, workers: int, *, is_shared: bool
    ) -> None:
        self._registry = registry
        self._records = records
        self._is_shared = is_shared
        self._workers = workers
        self._runners: dict[int, TaskRunner] = {}

    @property
    def _runner(self) -> TaskRunner:
        """One for each process, made on first use: after a fork, and after gevent's patching."""
        if (pid := os.getpid()) not in self._runners:
            self._runners.setdefault(pid, TaskRunner(self._records, self._workers))
        return self._runners[pid]

    def close(self) -> None:
        self._runner.close()

    def call(self, invocation: Invocation, arguments: Json) -> Json:
        """Call a tool that can be a task: as one if the client takes tasks, and else directly."""
        tool, caller = invocation.entry, invocation.caller
        # The next poll could reach a process that knows nothing of a task in this one's memory.
        is_reachable = self._is_shared or not (caller.environ or {}).get("wsgi.multiprocess")
        if _offers_tasks(caller) and is_reachable:
            start = functools.partial(self._create, tool, arguments, caller)
            return invocation.tool_as_task(arguments, start)
        if tool.task != "required":
            return invocation.tool(arguments)
        if not caller.stateless:
            return tool_failure("This tool runs as a task, which takes a client of MCP 2026-07-28.")
        require_tasks(caller)
        raise RemoteError("A server with several processes needs wsgi(store=) to run a task")

    def get(self, params: Json, caller: CallerInfo) -> Json:
        with self._task(params, caller) as record:
            if (run := record["run"]) and self._runner.is_dead(run["worker"]):
                record = self._records.change(
                    record, lambda newest: worker_ended(newest) if newest["run"] == run else newest
                )
            return dict(record["task"])

    def cancel(self, params: Json, caller: CallerInfo) -> Json:
        with self._task(params, caller) as record:
            self._records.change(record, lambda r: cancelled(r) if r["run"] or r["call"] else r)
            self._runner.cancel(params["taskId"])
            return {}

    def update(self, params: Json, caller: CallerInfo) -> Json:
        with self._task(params, caller) as record:
            given = param(params, "inputResponses", dict)
            if not record["call"]:
                return {}
            with self._runner.reserve(params["taskId"], _size(record["call"])) as run:
                change = functools.partial(_with_answers, given, run.ids)
                record = self._records.change(record, change)
                if record["run"] == run.ids:  # true for only one of several concurrent updates
                    self._start(run, record["call"], caller)
            return {}

    @contextlib.contextmanager
    def _task(self, params: Json, caller: CallerInfo) -> Iterator[Json]:
        require_tasks(caller)
        with _store_errors_reported(caller):
            yield self._records.owned(param(params, "taskId", str), _owner(caller))

    def _create(
        self, tool: Registration, arguments: Json, caller: CallerInfo, answers: Json
    ) -> Json:
        call = {"tool": tool.listing["name"], "arguments": arguments, "answers": answers}
        with _store_errors_reported(caller), self._runner.reserve(new_id(), _size(call)) as run:
            record = self._records.create(run.task_id, _owner(caller), run.ids)
            # A caller that gives up before our reply never learns the id, so the task ends too.
            caller.cancellation.watch(lambda _: run.cancellation.resolve(None))
            self._start(run, call, caller, tool)
        return {"resultType": "task", **record["task"]}

    def _start(
        self, run: TaskRun, call: Json, caller: CallerInfo, tool: Registration | None = None
    ) -> None:
        tool = tool or self._registry.tables["tools"].get(call["tool"])
        caller = dataclasses.replace(
            caller, notify=run.notify, cancellation=run.cancellation, progress_token=run.task_id
        )
        self._runner.start(run, functools.partial(_outcome, tool, call, caller))


def _outcome(tool: Registration | None, call: Json, caller: CallerInfo) -> Change:
    """Run the function once, and return how the task's record must change."""
    if tool is None:
        return failure("The task's tool is no longer offered")
    try:
        invocation = Invocation(tool, "tools/call", {}, caller)
        result = invocation.tool_once(call["arguments"], call["answers"])
    except InputNeeded as needed:
        status, details = "input_required", {"call": call, "inputRequests": needed.questions}
    except RemoteError as error:
        return failure(error.message, error.code, error.data)
    except Exception as error:
        log.exception("A task failed")
        return failure(f"Internal error: {type(error).__name__}")
    else:
        status, details = "completed", {"result": {**result, "resultType": "complete"}}
    return functools.partial(with_status, status=status, **details)


def _with_answers(given: Json, run: Json, record: Json) -> Json:
    """The record with the `given` answers. Once none is missing, `run` is the one to go on."""
    questions = record["task"].get("inputRequests", {})
    if not (new := {key: given[key] for key in questions if key in given}):
        return record
    for key, answer in new.items():
        check_answer(questions[key], answer)
    call = {**record["call"], "answers": {**record["call"]["answers"], **new}}
    if left := {key: question for key, question in questions.items() if key not in new}:
        return with_status(record, "input_required", call=call, inputRequests=left)
    return with_status(record, "working", run=run, call=call)


def _offers_tasks(caller: CallerInfo) -> bool:
    return caller.stateless and TASKS_EXTENSION in as_object(caller.capabilities.get("extensions"))


def require_tasks(caller: CallerInfo) -> None:
    """Raise RemoteError unless the request declares the extension."""
    if not _offers_tasks(caller):
        data: Json = {"requiredCapabilities": {"extensions": {TASKS_EXTENSION: {}}}}
        message = "This needs the Tasks extension, which the client does not offer."
        raise RemoteError(message, code=MISSING_CAPABILITY, data=data)


def _owner(caller: CallerInfo) -> str:
    """A hash of the user if that is a name or number, which outlives a token; else of the token."""
    is_named = type(caller.user) in (str, int)
    who = {"user": caller.user} if is_named else {"token": bearer_token(caller.environ or {})}
    return hashlib.sha256(json.dumps(who).encode()).hexdigest()


def _size(call: Json) -> int:
    return len(json.dumps(call))


@contextlib.contextmanager
def _store_errors_reported(caller: CallerInfo) -> Iterator[None]:
    """The store's address and its error are for the log, not for the client."""
    try:
        yield
    except StoreError as error:
        log.error("%s", error, exc_info=isinstance(error.__cause__, MemoryError))
        caller.may_retry = True
        raise RemoteError("The server cannot use its store of tasks. Try again later") from None
