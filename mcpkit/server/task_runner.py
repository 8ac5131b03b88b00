"""Running this process's tasks in the background, and keeping their records current."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import logging
import threading
import time
from collections.abc import Callable, Iterator

from mcpkit.concurrency.futures import start_thread
from mcpkit.concurrency.workers import Pool
from mcpkit.deadline import Deadline
from mcpkit.errors import BUSY, INTERNAL_ERROR, OUTCOME, UNKNOWN, RemoteError
from mcpkit.lifecycle import close_at_exit
from mcpkit.retry import Retry
from mcpkit.retry_loops import BlockingAttempts
from mcpkit.server import in_django
from mcpkit.server.task_memory import NoRoom
from mcpkit.server.task_records import WORKER_SECONDS, TaskRecords, new_id, with_status
from mcpkit.server.task_runs import TaskRun, UnfinishedRuns
from mcpkit.storage.store import StoreError
from mcpkit.types import Json

log = logging.getLogger("mcpkit.server")

#: Given a task's record, returns the record that should replace it.
Change = Callable[[Json], Json]

WORKER_ENDED = "The task's worker ended. It may have run in part, and is not run again"
OUTCOME_LOST = "The task has run, but its outcome could not be stored"

_TICK_SECONDS = 1.0


class TaskRunner:
    """Runs tasks on a pool. Each owner runs up to `workers` at once, and owners take turns.

    While any is unfinished, a watcher thread renews this worker's record in the store, writes
    status messages, and looks for cancellations.
    """

    def __init__(self, records: TaskRecords, workers: int) -> None:
        self._records = records
        self._worker = new_id()
        self._renewed_at = -_TICK_SECONDS
        self._changed = threading.Condition()  # guards the two below, and each run's job and turn
        self._runs = UnfinishedRuns()
        self._watcher: threading.Thread | None = None
        connections = in_django.smallest_pool()
        if connections:  # the lane runs up to three times `workers`, and requests need one too
            workers = min(workers, max(1, (connections - 1) // 3))
        self._pool = Pool()
        self._lane = self._pool.lane("tasks", workers, for_others=workers)
        self._pool.close()  # so that its threads end as soon as they are idle
        close_at_exit(self)

    @contextlib.contextmanager
    def reserve(self, task_id: str, owner: str, size: int, *, is_first: bool) -> Iterator[TaskRun]:
        """Room for a run, kept if the block calls `start`. Raises RemoteError if there is none."""
        run = TaskRun(task_id, owner, {"id": new_id(), "worker": self._worker}, size, is_first)
        with self._changed:
            self._watcher = self._watcher or start_thread("task watcher", self._watch)
            self._runs.add(run)
        try:
            self._renew()  # before a record names this worker
            yield run
        finally:
            if run.job is None:
                self._forget(run)

    def start(
        self, run: TaskRun, function: Callable[[], Change], claim: Change | None = None
    ) -> None:
        """Queue `function`, which returns how the task's record is to change.

        It runs only if the record names this run. A `claim` is applied to the record first.
        """
        run.job = functools.partial(contextvars.copy_context().run, self._run, run, function, claim)
        try:
            contextvars.Context().run(self._lane.post, self._take_turn, run, owner=run.owner)
        except BaseException:
            self._forget(run)
            raise

    def cancel(self, task_id: str) -> None:
        """Cancel the task's run if it is in this process. In another, the watcher does so."""
        with self._changed:
            runs = [run for run in self._runs.by_id.values() if run.task_id == task_id]
            self._withdraw(runs)
        for run in runs:
            run.cancellation.resolve(None)

    def has_ended(self, ids: Json) -> bool:
        """Whether the run with these `ids` can no longer write its outcome."""
        if ids["worker"] != self._worker:
            return not self._records.is_alive(ids["worker"])
        with self._changed:
            return ids["id"] not in self._runs.by_id

    def close(self) -> None:
        """This process is ending, so its unfinished tasks fail."""
        with self._changed:
            runs = list(self._runs.by_id.values())
            self._withdraw(runs)
        with contextlib.suppress(StoreError):  # other workers then see that this one is dead
            for run in runs:
                never_began = run.is_first and not run.has_turn
                self._write(run, _never_began if never_began else worker_ended)
        for run in runs:
            run.cancellation.resolve(None)
        self._pool.close()

    def _withdraw(self, runs: list[TaskRun]) -> None:
        """With the lock held: see that those of `runs` which have had no turn never get one."""
        for run in runs:
            if not run.has_turn:
                self._forget(run)

    def _take_turn(self, run: TaskRun) -> None:
        with self._changed:
            job = run.job
            run.has_turn = job is not None and run.ids["id"] in self._runs.by_id
        if job and run.has_turn:
            job()

    def _run(self, run: TaskRun, function: Callable[[], Change], claim: Change | None) -> None:
        try:
            # It may have been cancelled while it waited, or been reported as lost.
            _until_stored(lambda: self._confirm(run, claim))
            self._finish(run, self._outcome(run, function))
        finally:
            in_django.close_connections()  # a user's store may be in the site's database
            self._forget(run)

    def _confirm(self, run: TaskRun, claim: Change | None) -> None:
        if claim and (record := self._records.get(run.task_id)):
            self._records.change(record, claim)
        self._refresh(run)
        run.is_confirmed = True

    def _outcome(self, run: TaskRun, function: Callable[[], Change]) -> Change:
        if run.cancellation.done():
            return cancelled
        if run.is_first:
            try:
                self._records.require_room(run.owner)
            except RemoteError as error:
                return failure(error.message, error.code, error.data)
        change = function()
        return cancelled if run.cancellation.done() else change

    def _finish(self, run: TaskRun, change: Change) -> None:
        """Write the outcome, however long the store is down. If it refuses it, record the loss."""

        def write_outcome() -> None:
            self._write(run, change)

        try:
            try:
                _until_stored(write_outcome, WORKER_SECONDS)
            except StoreError:
                # Once a small write works, one more failure is the outcome's own fault.
                _until_stored(lambda: self._records.renew_worker(self._worker))
                write_outcome()
        except (StoreError, NoRoom) as error:
            log.error("The outcome of a task is lost: %s", error)
            _until_stored(lambda: self._write(run, _outcome_lost))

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
            message = run.status_message
            return with_status(
                record, "working", run=run.ids, call=record["call"], statusMessage=message
            )

        with contextlib.suppress(NoRoom):  # the message is not worth a failure
            if not self._write(run, with_message):  # it was cancelled, expired or counts as lost
                run.cancellation.resolve(None)

    def _watch(self) -> None:
        while self._next_tick():
            with self._changed:
                running = [run for run in self._runs.by_id.values() if run.is_confirmed]
            try:
                self._renew()
                for run in running:
                    self._renew()
                    if not run.cancellation.done():
                        self._refresh(run)
            except StoreError as error:
                log.warning("Cannot update a running task: %s", error)
            in_django.close_connections()

    def _next_tick(self) -> bool:
        """Wait for the watcher's next round. False, which ends it, once no run is left."""
        with self._changed:
            if self._changed.wait_for(lambda: not self._runs.by_id, _TICK_SECONDS):
                self._watcher = None
            return self._watcher is not None

    def _renew(self) -> None:
        now = time.monotonic()
        if now >= self._renewed_at + _TICK_SECONDS:
            self._records.renew_worker(self._worker)
            self._renewed_at = now

    def _forget(self, run: TaskRun) -> None:
        with self._changed:
            self._runs.discard(run)
            self._changed.notify()


def _until_stored(write: Callable[[], object], seconds: float | None = None) -> None:
    policy = Retry(backoff=_TICK_SECONDS, max_backoff=_TICK_SECONDS)
    BlockingAttempts(policy, Deadline(seconds)).keep_trying(write, StoreError)


def cancelled(record: Json) -> Json:
    return with_status(record, "cancelled")


def failure(message: str, code: int = INTERNAL_ERROR, data: object = None) -> Change:
    error = {"code": code, "message": message, **({} if data is None else {"data": data})}
    return lambda record: with_status(record, "failed", error=error, statusMessage=message)


worker_ended = failure(WORKER_ENDED, data={OUTCOME: UNKNOWN})
_outcome_lost = failure(OUTCOME_LOST, data={OUTCOME: UNKNOWN})
_never_began = failure("The task's worker ended before the task began", data={OUTCOME: BUSY})
