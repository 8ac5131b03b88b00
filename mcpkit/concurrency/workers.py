"""The background threads: pools for work that may block, and a timer for deadlines."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import heapq
import inspect
import itertools
import logging
import os
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from mcpkit.concurrency.futures import (
    Condition,
    Future,
    Operation,
    Steps,
    first_of,
    start_thread,
    wait,
)
from mcpkit.deadline import Deadline
from mcpkit.errors import ConfigError, MCPError

T = TypeVar("T")

log = logging.getLogger("mcpkit")

Job = Callable[[], object]

MAX_BACKLOG = 100_000
MAX_BACKLOG_BYTES = 32 * 1024 * 1024
IDLE_SECONDS = 30.0
# Only this many idle threads of a pool wait that long. The rest, left by a burst, end sooner.
_SPARE_THREADS = 4
_SURPLUS_SECONDS = 1.0


class Backlog:
    """A limit in count and in bytes on the jobs that a peer's messages put into one queue."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # guards the rest
        self._count = self._bytes = 0
        self._is_dropping = False

    def offer(self, post: Callable[[Job], object], job: Job, size: int, what: str) -> bool:
        """Pass `job` to `post`, unless too much is waiting. Then a warning names `what`, once."""

        def run() -> None:
            with self._lock:
                self._count, self._bytes = self._count - 1, self._bytes - size
            job()

        with self._lock:
            has_room = self._count < MAX_BACKLOG and self._bytes < MAX_BACKLOG_BYTES
            warns = not (has_room or self._is_dropping)
            self._is_dropping = not has_room or (self._is_dropping and self._count > 0)
            if has_room:
                self._count, self._bytes = self._count + 1, self._bytes + size
        if has_room:
            post(run)
        elif warns:
            post(lambda: log.warning("Dropped %s: they came faster than they were handled", what))
        return has_room


class Workers:
    """Up to `limit` threads, started as needed. With a limit of 1, jobs keep their order.

    The threads are daemons, unlike ``ThreadPoolExecutor``'s, so that a stuck job cannot hold up
    the interpreter's exit. Each ends when it has been idle for a while, or at `close()`.
    """

    def __init__(self, name: str, limit: int) -> None:
        self._name = name
        self._limit = limit
        self._changed = Condition()  # guards everything below
        self._jobs: collections.deque[Callable[[], object]] = collections.deque()
        self._threads: set[threading.Thread] = set()
        self._idle = 0
        self._linger = IDLE_SECONDS
        self._backlog = Backlog()

    def post(self, function: Callable[..., object], *args: Any) -> None:
        """Run `function(*args)` soon, with this thread's context variables. Errors are logged."""
        job = functools.partial(contextvars.copy_context().run, run_logged, function, *args)
        with self._changed:
            if len(self._jobs) < self._idle:
                self._changed.notify()
            elif len(self._threads) < self._limit:
                self._threads.add(start_thread(self._name, self._work))
            self._jobs.append(job)  # last, so that a failed post leaves no job

    def offer(self, job: Job, size: int, what: str) -> bool:
        """Post a job for a peer's message of `size` bytes, unless too many wait. See `Backlog`.

        It gets no context variables, since the message does not say whose call it belongs to.
        """
        return contextvars.Context().run(self._backlog.offer, self.post, job, size, what)

    def submit(self, function: Callable[..., T], *args: Any) -> Future[T]:
        """Run `function(*args)` soon, unless the Future is cancelled first."""
        future: Future[T] = Future()
        self.post(_run_into, future, function, args)
        return future

    def close(self, timeout: float = 1.0) -> None:
        """Finish the queued jobs and end the threads. A job posted later still runs."""
        with self._changed:
            self._linger = 0.0
            self._changed.notify_all()
            threads = list(self._threads)
        join_threads(threads, timeout)

    def _work(self) -> None:
        process = os.getpid()  # in a forked child, the jobs are still the parent's
        while os.getpid() == process and (job := self._next_job()):
            with contextlib.suppress(BaseException):  # even `sys.exit()` must not cost a thread
                job()
            del job  # an idle thread must keep nobody's result alive

    def _next_job(self) -> Callable[[], object] | None:
        with self._changed:
            if threading.current_thread() not in self._threads:
                return None  # see `start_thread`
            self._idle += 1
            linger = self._linger if self._idle <= _SPARE_THREADS else _SURPLUS_SECONDS
            self._changed.wait_for(lambda: self._jobs or not self._linger, linger)
            self._idle -= 1
            if self._jobs:
                return self._jobs.popleft()
            self._threads.discard(threading.current_thread())
            return None


class Timer:
    """Calls back when deadlines expire. A callback must neither block nor raise.

    The daemon thread starts with the first alarm, and ends at `close()` or soon after none is left.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._changed = Condition()  # guards the heap and the thread
        self._heap: list[tuple[float, int]] = []
        self._thread: threading.Thread | None = None
        # An alarm rings only if the timer's thread pops it from here before `cancel` does.
        self._alarms: dict[int, tuple[Deadline, Callable[[], object]]] = {}
        self._keys = itertools.count()
        self._closed = False

    def set(self, deadline: Deadline, callback: Callable[[], object]) -> int:
        """Call `callback()` when `deadline` expires. Returns the key for `cancel()`."""
        key = next(self._keys)
        entry = (time.monotonic() + deadline.remaining(), key)
        try:
            with self._changed:
                if len(self._heap) > 2 * len(self._alarms) + 1000:
                    self._heap = sorted(old for old in self._heap if old[1] in self._alarms)
                self._alarms[key] = (deadline, callback)
                heapq.heappush(self._heap, entry)
                if self._thread is None:
                    self._thread = start_thread(self._name, self._run)
                elif self._heap[0] is entry:
                    self._changed.notify()
        except BaseException:
            self.cancel(key)  # nobody else knows it
            raise
        return key

    def cancel(self, key: int) -> None:
        self._alarms.pop(key, None)
        if self._closed:
            with self._changed:
                self._changed.notify()

    def close(self) -> None:
        """End the thread, once the alarms still set have been cancelled or have rung."""
        with self._changed:
            self._closed = True
            self._changed.notify()
            thread = self._thread
        join_threads([thread], 1.0)

    def _run(self) -> None:
        while callback := self._next_due():
            callback()
            del callback

    def _next_due(self) -> Callable[[], object] | None:
        with self._changed:
            if self._thread is not threading.current_thread():
                return None  # see `start_thread`
            while self._heap and (self._alarms or not self._closed):
                due, key = self._heap[0]
                if (wait := due - time.monotonic()) > 0:
                    if not self._changed.wait(min(wait, IDLE_SECONDS)) and not self._alarms:
                        self._heap.clear()
                    continue
                heapq.heappop(self._heap)
                if (alarm := self._alarms.get(key)) is None:
                    continue
                if left := alarm[0].remaining():  # it was paused
                    heapq.heappush(self._heap, (time.monotonic() + left, key))
                elif self._alarms.pop(key, None):
                    return alarm[1]
            self._thread = None
            return None


class Scheduler:
    """The threads of one client: a timer, and four pools for users' code.

    None has a thread until it is needed. The pools are apart because a job in one may wait for a
    job in another: a done-callback may make a call that needs a handler.
    """

    def __init__(self, name: str) -> None:
        self.timer = Timer(f"timer {name}")
        self.callbacks = Workers(f"callbacks {name}", 16)
        self.handlers = Workers(f"handlers {name}", 64)
        self.middleware = Workers(f"middleware {name}", 256)
        self.notifications = Workers(f"notifications {name}", 1)
        self.closed = False
        self._sleepers: set[Future[None]] = set()

    def start(self, steps: Steps[T]) -> Future[T]:
        """Run steps in the background. Up to their first wait, they run here and now."""
        return Operation(steps, self.timer, self.callbacks.post)

    def sleep(self, until: Deadline, *, unless: Future[Any] | None = None) -> Steps[None]:
        """Wait for `until`, or less if `unless` ends or the scheduler closes."""
        awake = first_of(unless) if unless else Future()
        try:
            self._sleepers.add(awake)
            if not self.closed:
                yield from wait(awake, until)
        finally:
            self._sleepers.discard(awake)

    def retry(
        self, attempt: Callable[[], Steps[T]], choose_delay: Callable[[MCPError, int], float | None]
    ) -> Steps[T]:
        """Run `attempt()` until it succeeds, or `choose_delay(error, failures)` gives None."""
        failures = 0
        while True:
            try:
                return (yield from attempt())
            except MCPError as error:
                if (delay := choose_delay(error, failures := failures + 1)) is None:
                    raise
            yield from self.sleep(Deadline(delay))

    def close(self) -> None:
        """Wake the sleepers, so that they find their client closed, and end the threads."""
        self.closed = True
        for awake in self._sleepers.copy():
            awake.resolve(None)
        pools = (self.middleware, self.timer, self.handlers, self.notifications, self.callbacks)
        for threads in pools:
            threads.close()


def run_logged(function: Callable[..., object], *args: Any) -> None:
    """Run a callback whose failure must not become that of the work it is told about."""
    try:
        function(*args)
    except Exception:
        log.exception("A callback failed")


def _run_into(future: Future[T], function: Callable[..., T], args: Any) -> None:
    if not future.done():
        try:
            future.resolve(function(*args))
        except BaseException as error:
            future.fail(error)


def join_threads(threads: Iterable[threading.Thread | None], timeout: float) -> None:
    """Wait for these threads, `timeout` seconds in all. The caller may be one of them."""
    deadline = Deadline(timeout)
    for thread in threads:
        if thread is not None and thread is not threading.current_thread():
            thread.join(deadline.remaining())


def check_callback(function: object, what: str) -> None:
    """Refuse a user's function when it is given, rather than on some thread when it is needed."""
    if not callable(function):
        raise ConfigError(f"{what} must be a function, not {type(function).__name__}.")
    for layer in (function, type(function).__call__):
        if inspect.iscoroutinefunction(layer) or inspect.isasyncgenfunction(layer):
            raise ConfigError(
                f"{what} is an `async def`, and mcpkit calls plain functions on threads. "
                "Make it a `def`, which may use asyncio.run() inside."
            )
