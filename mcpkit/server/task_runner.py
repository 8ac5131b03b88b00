"""Running this process's tasks in the background, and keeping their records current."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import threading
import time
from collections.abc import Callable, Iterator

from mcpkit.concurrency.futures import Future, start_thread
from mcpkit.concurrency.workers import Workers
from mcpkit.deadline import Deadline
from mcpkit.errors import INTERNAL_ERROR, RemoteError
from mcpkit.lifecycle import close_at_exit
from mcpkit.server.task_records import WORKER_SECONDS, TaskRecords, new_id, with_status
from mcpkit.storage.store import StoreError
from mcpkit.storage.waiting import keep_trying
from mcpkit.types import Json

log = logging.getLogger("mcpkit.server")

#: Given a task's record, returns the record that should replace it.
Change = Callable[[Json], Json]

_MAX_UNFINISHED = 1000
_MAX_UNFINISHED_BYTES = 64 * 1024 * 1024  # of their arguments
_TICK_SECONDS = 1.0


@dataclasses.dataclass(eq=False)
class TaskRun:
    """One run of a task's function. A task that asks for input has one for each round."""

    task_id: str
    ids: Json  # of this run and of its worker, as the task's record holds them
    size: int  # of its arguments and answers, in bytes
    cancellation: Future[None] = dataclasses.field(default_factory=Future)
    is_started: bool = False
    status_message: str | None = None

    def notify(self, method: str, params: Json) -> None:
        """Tasks have no notifications, so progress becomes the status message."""
        if method == "notifications/progress":
            counted = " of ".join(str(params[n]) for n in ("progress", "total") if n in params)
            self.status_message = str(params.get("message", counted))[:1000]


class TaskRunner:
    """Runs tasks on a pool.

    While any is unfinished, a watcher thread renews this worker's record in the store, writes
    status messages, and looks for cancellations.
    """

    def __init__(self, records: TaskRecords, workers: int) -> None:
        self._records = records
        self._worker = new_id()
        self._renewed_at = -_TICK_SECONDS
        self._changed = threading.Condition()  # guards the two below
        self._runs: set[TaskRun] = set()
        self._watcher: threading.Thread | None = None
        self._pool = Workers("tasks", workers)
        self._pool.close()  # so that its threads end as soon as they are idle
        close_at_exit(self)

    @contextlib.contextmanager
    def reserve(self, task_id: str, size: int) -> Iterator[TaskRun]:
        """Room for a run, kept if the block calls `start`. Raises RemoteError if there is none."""
        run = TaskRun(task_id, {"id": new_id(), "worker": self._worker}, size)
        with self._changed:
            waiting = sum(one.size for one in self._runs)
            if len(self._runs) >= _MAX_UNFINISHED or waiting >= _MAX_UNFINISHED_BYTES:
                raise RemoteError("Too many tasks are unfinished. Try again later")
            self._watcher = self._watcher or start_thread("task watcher", self._watch)
            self._runs.add(run)
        try:
            self._renew()  # before a record names this worker
            yield run
        finally:
            if not run.is_started:
                self._forget(run)

    def start(self, run: TaskRun, function: Callable[[], Change]) -> None:
        """Run `function`, which returns how the task's record is to change."""
        self._pool.post(self._run, run, function)
        run.is_started = True

    def cancel(self, task_id: str) -> None:
        """Cancel the task's run if it is in this process. In another, the watcher does so."""
        for run in self._unfinished():
            if run.task_id == task_id:
                run.cancellation.resolve(None)

    def is_dead(self, worker: str) -> bool:
        return worker != self._worker and not self._records.is_alive(worker)

    def close(self) -> None:
        """This process is ending, so its unfinished tasks fail."""
        runs = self._unfinished()
        with contextlib.suppress(StoreError):  # other workers then see that this one is dead
            for run in runs:
                self._write(run, worker_ended)
        for run in runs:
            run.cancellation.resolve(None)
        self._pool.close()

    def _run(self, run: TaskRun, function: Callable[[], Change]) -> None:
        try:
            with contextlib.suppress(StoreError):  # it may have been cancelled while it queued
                self._refresh(run)
            change = None if run.cancellation.done() else function()
            self._finish(run, cancelled if change is None or run.cancellation.done() else change)
        finally:
            self._forget(run)

    def _finish(self, run: TaskRun, change: Change) -> None:
        """Write the outcome. If the store stays down, record its loss once the store is back."""

        def write(change: Change, deadline: Deadline) -> None:
            keep_trying(lambda: self._write(run, change), StoreError, deadline, _TICK_SECONDS)

        try:
            write(change, Deadline(WORKER_SECONDS))
        except StoreError as error:
            log.error("The outcome of a task is lost: %s", error)
            write(_outcome_lost, Deadline(None))  # it is small, so a nearly full store may take it

    def _write(self, run: TaskRun, change: Change) -> bool:
        """Apply `change` if the task still waits for this run, and say whether it did."""
        record = self._records.get(run.task_id)
        if record is None or record["run"] != run.ids:
            return False
        self._records.change(record, lambda new: change(new) if new["run"] == run.ids else new)
        return True

    def _refresh(self, run: TaskRun) -> None:
        def with_message(record: Json) -> Json:
            if run.status_message == record["task"].get("statusMessage"):
                return record
            return with_status(record, "working", run=run.ids, statusMessage=run.status_message)

        if not self._write(run, with_message):  # it was cancelled, has expired, or counts as failed
            run.cancellation.resolve(None)

    def _watch(self) -> None:
        while self._next_tick():
            for run in self._unfinished():
                try:
                    self._renew()
                    if run.is_started and not run.cancellation.done():
                        self._refresh(run)
                except StoreError as error:
                    log.warning("Cannot update a running task: %s", error)
                    break

    def _next_tick(self) -> bool:
        """Wait for the watcher's next round. False, which ends it, once no run is left."""
        with self._changed:
            if self._changed.wait_for(lambda: not self._runs, _TICK_SECONDS):
                self._watcher = None
            return self._watcher is not None

    def _renew(self) -> None:
        if (now := time.monotonic()) >= self._renewed_at + _TICK_SECONDS:
            self._records.renew_worker(self._worker)
            self._renewed_at = now

    def _unfinished(self) -> list[TaskRun]:
        with self._changed:
            return list(self._runs)

    def _forget(self, run: TaskRun) -> None:
        with self._changed:
            self._runs.discard(run)
            self._changed.notify()


def cancelled(record: Json) -> Json:
    return with_status(record, "cancelled")


def failure(message: str, code: int = INTERNAL_ERROR, data: object = None) -> Change:
    error = {"code": code, "message": message, **({} if data is None else {"data": data})}
    return lambda record: with_status(record, "failed", error=error, statusMessage=message)


worker_ended = failure("The task's worker ended. It may have run in part, and is not run again")
_outcome_lost = failure("The task has run, but its outcome could not be stored")
