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
import math
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

from mcpkit.errors import MISSING_CAPABILITY, OUTCOME, REFUSED, UNKNOWN, RemoteError
from mcpkit.protocol import TASKS_EXTENSION
from mcpkit.server import in_django, in_flask
from mcpkit.server.caller import CallerInfo, bearer_token, param
from mcpkit.server.content import tool_failure
from mcpkit.server.invocation import Invocation
from mcpkit.server.middleware import Wrapping
from mcpkit.server.outcomes import busy
from mcpkit.server.registry import Registration, Registry
from mcpkit.server.rounds import MAX_ROUNDS, InputNeeded, check_answer
from mcpkit.server.task_memory import NoRoom
from mcpkit.server.task_records import TaskRecords, new_id, task_not_found, with_status
from mcpkit.server.task_runner import (
    OUTCOME_LOST,
    WORKER_ENDED,
    Change,
    TaskRunner,
    cancelled,
    failure,
    worker_ended,
)
from mcpkit.server.task_runs import TaskRun
from mcpkit.server.users import CURRENT_USER, lasting_name
from mcpkit.storage.store import StoreError
from mcpkit.types import Json, as_object

log = logging.getLogger("mcpkit.server")

# When the store is back, live workers get this long to say so before any counts as dead.
_RECOVERY_SECONDS = 5.0


class TaskMethods:
    """Starts tasks and answers ``tasks/*``. `is_shared` says that all workers see `records`."""

    def __init__(
        self,
        registry: Registry,
        wrapping: Wrapping,
        records: TaskRecords,
        workers: int,
        *,
        is_shared: bool,
    ) -> None:
        self._registry = registry
        self._wrapping = wrapping
        self._records = records
        self._is_shared = is_shared
        self._workers = workers
        self._runners: dict[int, TaskRunner] = {}
        self._store_failed_at = -math.inf

    @property
    def _runner(self) -> TaskRunner:
        """One for each process, made on first use: after a fork, and after gevent's patching."""
        if (pid := os.getpid()) not in self._runners:
            self._runners.setdefault(pid, TaskRunner(self._records, self._workers))
        return self._runners[pid]

    def close(self) -> None:
        self._runner.close()

    def would_start(self, tool: Registration, caller: CallerInfo) -> bool:
        """Whether a call of `tool` becomes a task."""
        if not (tool.task and _offers_tasks(caller)):
            return False
        # The next poll could reach a process that knows nothing of a task in this one's memory.
        return self._is_shared or not (caller.environ or {}).get("wsgi.multiprocess")

    def call(self, invocation: Invocation) -> Json:
        """Call a tool that can be a task: as one if the client takes tasks, and else directly."""
        tool, caller = invocation.entry, invocation.caller
        if self.would_start(tool, caller):
            return invocation.tool_as_task(functools.partial(self._create, invocation))
        if tool.task != "required":
            return invocation.tool()
        if not caller.stateless:
            result = tool_failure(
                "This tool runs as a task, which takes a client of MCP 2026-07-28."
            )
            return {**result, "_meta": {OUTCOME: REFUSED}}
        require_tasks(caller)
        message = "A server with several processes needs wsgi(store=) to run a task"
        raise RemoteError(message, data={OUTCOME: REFUSED})

    def get(self, params: Json, caller: CallerInfo) -> Json:
        with self._task(params, caller) as record:
            run = record["run"]
            is_recovering = time.monotonic() < self._store_failed_at + _RECOVERY_SECONDS
            if run and not is_recovering and self._runner.has_ended(run):
                record = self._records.change(
                    record, lambda newest: worker_ended(newest) if newest["run"] == run else newest
                )
            task = dict(record["task"])
            if task.get("statusMessage") in (WORKER_ENDED, OUTCOME_LOST) and "error" in task:
                # A record from release 0.2 says this only in words.
                task["error"] = {**task["error"], "data": {OUTCOME: UNKNOWN}}
            return task

    def cancel(self, params: Json, caller: CallerInfo) -> Json:
        with self._task(params, caller) as record:
            self._records.change(record, _cancelled_if_unfinished)
            self._runner.cancel(params["taskId"])
            return {}

    def update(self, params: Json, caller: CallerInfo) -> Json:
        with self._task(params, caller) as record:
            given = param(params, "inputResponses", dict)
            if record["task"]["status"] != "input_required":
                return {}
            size = _size(record["call"]) + _size(given)
            with self._runner.reserve(
                params["taskId"], record["owner"], size, is_first=False
            ) as run:
                self._resume(run, record, given, caller)
            return {}

    def _resume(self, run: TaskRun, record: Json, given: Json, caller: CallerInfo) -> None:
        """Record the answers. Of several updates at once, one then starts its `run`."""
        call = record["call"]

        def claim(newest: Json) -> Json:
            nonlocal call
            changed = _with_answers(given, run.ids, newest)
            call = changed["call"]
            return changed

        function = self._on_own_thread(run, caller, lambda own: self._outcome(None, call, own))
        try:
            record = self._records.change(record, claim)
        except StoreError:
            # The write may have been made all the same, or be made later, and the task would then
            # wait for this run for ever. So the run makes the claim again when the store is back.
            self._runner.start(run, function, claim)
            raise
        if record["run"] == run.ids:
            self._runner.start(run, function)

    @contextlib.contextmanager
    def _task(self, params: Json, caller: CallerInfo) -> Iterator[Json]:
        """The caller's task, if they may still use its tool."""
        require_tasks(caller)
        with self._store_errors_reported():
            record = self._records.owned(param(params, "taskId", str), _owners(caller))
            name = record.get("tool") or as_object(record["call"]).get("tool", "")
            tool = self._registry.tables["tools"].get(name)
            if tool and not tool.permission.is_visible_to(caller):
                raise task_not_found()
            if tool:
                tool.permission.require_scopes(caller)
            yield record

    def _create(self, invocation: Invocation, answers: Json) -> Json:
        tool, caller = invocation.entry, invocation.caller
        arguments = param(invocation.params, "arguments", dict, {})
        call = {"tool": tool.listing["name"], "arguments": arguments, "answers": answers}
        owner = _owners(caller)[0]
        with (
            self._store_errors_reported(),
            self._runner.reserve(new_id(), owner, _size(call), is_first=True) as run,
        ):
            record = self._records.create(run.task_id, owner, call["tool"], run.ids)
            # A caller that gives up before our reply never learns the id, so the task ends too.
            if caller.environ is None:  # over HTTP we never learn of that
                caller.cancellation.watch(lambda _: run.cancellation.resolve(None))
            outcome = functools.partial(self._outcome, tool, call)
            self._runner.start(run, self._on_own_thread(run, caller, outcome))
        return {"resultType": "task", **record["task"]}

    def _on_own_thread(
        self, run: TaskRun, caller: CallerInfo, outcome: Callable[[CallerInfo], Change]
    ) -> Callable[[], Change]:
        """What a thread of the runner is to call, once the request may be over."""
        caller = dataclasses.replace(
            caller, notify=run.notify, cancellation=run.cancellation, progress_token=run.task_id
        )

        def in_site() -> Change:
            caller.user = in_flask.in_own_session(caller.user)
            CURRENT_USER.set(caller.user)
            return outcome(caller)

        function: Callable[[], Change] = functools.partial(outcome, caller)
        if caller.environ is not None:
            function = in_flask.with_own_teardown(in_site, outlives_request=True)
        return in_django.after_commit(functools.partial(in_django.on_our_thread, function))

    def _outcome(self, tool: Registration | None, call: Json, caller: CallerInfo) -> Change:
        """Run the function once, and return how the task's record must change."""
        tool = tool or self._registry.tables["tools"].get(call["tool"])
        if tool is None:
            return failure("The task's tool is no longer offered")
        params = {"name": call["tool"], "arguments": call["arguments"]}
        try:
            invocation = Invocation(tool, "tools/call", params, caller, self._wrapping)
            result = invocation.tool_once(call["answers"])
        except InputNeeded as needed:
            rounds = call.get("rounds", 0) + 1
            if rounds >= MAX_ROUNDS:
                return failure(f"The server asked for input {MAX_ROUNDS} times over")
            status = "input_required"
            details: Json = {"call": {**call, "rounds": rounds}, "inputRequests": needed.questions}
        except RemoteError as error:
            return failure(error.message, error.code, error.data)
        except Exception as error:
            log.exception("A task failed")
            return failure(f"Internal error: {type(error).__name__}", data={OUTCOME: UNKNOWN})
        else:
            status, details = "completed", {"result": {**result, "resultType": "complete"}}
        return functools.partial(with_status, status=status, **details)

    @contextlib.contextmanager
    def _store_errors_reported(self) -> Iterator[None]:
        """The store's address and its error are for the log, not for the client."""
        try:
            yield
        except StoreError as error:
            log.error("%s", error)
            self._store_failed_at = time.monotonic()
            raise busy("The server cannot use its store of tasks. Try again later") from None
        except NoRoom as error:
            raise busy(str(error)) from None


def _cancelled_if_unfinished(record: Json) -> Json:
    is_unfinished = record["task"]["status"] in ("working", "input_required")
    return cancelled(record) if is_unfinished else record


def _with_answers(given: Json, run: Json, record: Json) -> Json:
    """The record with the `given` answers. Once none is missing, `run` is the one to go on."""
    questions = record["task"].get("inputRequests", {})
    new = {key: given[key] for key in questions if key in given}
    if not new:
        return record
    for key, answer in new.items():
        check_answer(questions[key], answer)
    call = {**record["call"], "answers": {**record["call"]["answers"], **new}}
    left = {key: question for key, question in questions.items() if key not in new}
    if left:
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


def _owners(caller: CallerInfo) -> list[str]:
    """The hashes under which the caller owns tasks. New tasks go under the first.

    That is the user's lasting name, if they have one. Their token covers a user who has none, and
    the tasks that release 0.2 stored for a user who was an object.
    """
    name, token = lasting_name(caller.account), bearer_token(caller.environ or {})
    keys: list[dict[str, Any]] = []
    if name is not None:
        keys.append({"user": name})
    elif token is None and caller.account is not None:  # an object in this process
        keys.append({"object": id(caller.account)})
    if token is not None or not keys:
        keys.append({"token": token})
    return [hashlib.sha256(json.dumps(key).encode()).hexdigest() for key in keys]


def _size(data: Json) -> int:
    return len(json.dumps(data))
