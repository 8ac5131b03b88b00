"""What happens to clients when the process forks or exits, and when they are unpickled."""

from __future__ import annotations

import atexit
import contextlib
import functools
import logging
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

log = logging.getLogger("mcpkit")

#: Any use of OpenTelemetry loads this module. Until then, our own code for it stays unloaded.
OPENTELEMETRY = "opentelemetry.context"


class _ForkGate:
    """Any number of threads may be inside at once, and `fork()` waits until none is.

    A thread that is inside holds a lock of its own, so it holds up nobody but a thread that forks.

    Attributes:
        importing: Held while a module loads, and through a fork. See `lazy_import`.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.importing = threading.RLock()
        self._entrance = threading.RLock()  # guards additions to `_locks`; held through a fork
        # By thread. Only a `with` block keeps its lock alive.
        self._locks: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._forking: dict[int, contextlib.ExitStack] = {}  # by thread, the locks that it took

    # `with` gets the lock's own methods, which are in C, so that Ctrl-C cannot leave it held.

    @property
    def __enter__(self) -> Callable[[], object]:
        return self._own_lock().__enter__

    @property
    def __exit__(self) -> Callable[..., None]:
        return self._own_lock().__exit__

    def _own_lock(self) -> threading.RLock:
        thread = threading.get_ident()
        lock: threading.RLock | None = self._locks.get(thread)
        if lock is None:
            with self._entrance:
                lock = self._locks[thread] = threading.RLock()
        return lock

    def close(self) -> None:
        """Before a fork: wait until no other thread is inside, and keep them all out."""
        taken = self._forking[threading.get_ident()] = contextlib.ExitStack()
        # Slow work is first waited for with the gate open, so that other threads go on meanwhile.
        for lock in self._locks_inside():
            with lock:
                pass
        with self.importing:
            pass
        taken.enter_context(self._entrance)
        for lock in self._locks_inside():
            taken.enter_context(lock)
        taken.enter_context(self.importing)

    def open(self) -> None:
        """After a fork, in the parent."""
        self._forking.pop(threading.get_ident()).close()

    def _locks_inside(self) -> list[threading.RLock]:
        with self._entrance:
            return list(self._locks.values())


#: `with no_fork:` keeps `fork()` out, and no other thread. It is for work of which a child must
#: not inherit half: a descriptor that is not yet listed for closing, or an open transaction.
#: Nothing inside may fork, since two threads that did so would wait for each other.
no_fork = _ForkGate()


def lazy_import(*modules: str) -> contextlib.AbstractContextManager[object]:
    """Wraps the statements that import `modules` on first need. They stay plain, and so typed.

    Modules load one at a time, and never during a fork. Two threads that enter one package by
    different modules can deadlock, and a child forked in the middle of an import can never finish
    it. Nothing is waited for if the modules are loaded already, so name each one that the block
    imports, unless another that you name loads it.
    """
    if all(module in sys.modules for module in modules):
        return contextlib.nullcontext()
    return no_fork.importing


class Closable(Protocol):
    def close(self) -> None: ...


class Closing:
    """Makes a class that has `close()` a context manager."""

    def __enter__(self: T) -> T:
        return self

    def __exit__(self: Any, *_: object) -> None:
        self.close()


class UnpickledOnce:
    """The base of what `unpickle_once` makes."""

    _pickle_key: bytes  # the same for the original and its copies in other processes


# Keyed by id so that `valuerefs()` gives a snapshot in one step, whatever other threads do.
_to_close: weakref.WeakValueDictionary[int, Closable] = weakref.WeakValueDictionary()
# An object and its method's function. Not a `WeakMethod`, which can print an error at exit.
_to_reset: dict[int, tuple[weakref.ref[Any], Callable[[Any], object]]] = {}
_hooked_worker: int | None = None
_greenlets: set[Any] = set()
_stopped: list[Any] = []  # kept, since collecting a greenlet resumes it
# The id of the process that a greenlet belongs to, where that is known. See `_own_process`.
_process_of: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
_first_to_fork: int | None = None  # the process in which we began to note each greenlet's start
_forker: Any = None  # the greenlet that is forking now
# Held strongly: a worker drops its task's arguments, and the next task wants the same connection.
_unpickled: dict[bytes, Any] = {}


def close_at_exit(thing: Closable) -> None:
    """Close `thing` when this process ends. A forked child must ask again for itself."""
    global _hooked_worker
    _to_close[id(thing)] = thing
    # The workers of multiprocessing end without running atexit.
    process = sys.modules.get("multiprocessing.process")
    if process and _hooked_worker != os.getpid() and process.parent_process():
        _hooked_worker = os.getpid()
        with lazy_import("multiprocessing.util"):
            from multiprocessing.util import Finalize
        Finalize(None, _close_all, exitpriority=0)


def reset_after_fork(method: Any) -> None:
    """Call a bound method in every child forked while its object lives. An object has one such.

    It runs alone. It lets go of the parent's things, and takes no inherited lock.
    """
    thing = method.__self__
    forget = functools.partial(_to_reset.pop, id(thing))
    _to_reset[id(thing)] = weakref.ref(thing, forget), method.__func__


def unpickle_once(key: bytes, build: Callable[..., Any], *settings: Any) -> Any:
    """This process's open copy of a client or group. `build(*settings)` makes it if need be."""
    if (copy := _unpickled.get(key)) is not None:
        if not copy.closed:
            return copy
        _unpickled.pop(key, None)
    copy = build(*settings)
    copy._pickle_key = key
    # Building connects nothing, so two threads that race here waste nothing.
    return _unpickled.setdefault(key, copy)


def is_under_gevent() -> bool:
    """Whether gevent has made threads into greenlets."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and monkey.is_module_patched("threading")


def call_blocking(function: Callable[..., T], *args: Any) -> T:
    """Call a function whose wait gevent cannot patch, so that it holds up no other greenlet."""
    if not is_under_gevent():
        return function(*args)
    with lazy_import("gevent.threadpool"):
        from gevent.threadpool import ThreadPoolExecutor
    # The wait may last for ever, so it must not take one of the ten threads that gevent shares.
    with ThreadPoolExecutor(1) as pool:
        result: T = pool.submit(function, *args).result()
        return result


def stop_if_forked() -> None:
    """Under gevent, never return in a child that another greenlet has forked.

    A fork ends all other threads, but copies all greenlets, and each copy would repeat its
    original's calls. So a copy is stopped as a thread would be: it raises nothing, since its
    handlers would record outcomes that are the parent's to record.

    Every call, HTTP request, wait and start of a thread passes here. Long work calls this too, when
    it begins and before each write to a store.
    """
    if "gevent" not in sys.modules or not is_under_gevent():  # the first test is the quicker
        return
    if _own_process() == os.getpid():
        return
    gevent = sys.modules["gevent"]
    current = gevent.getcurrent()
    if current not in _stopped:  # one of our own is there already, and is only unwinding
        _stopped.append(current)
        log.warning(
            "Stopped a greenlet that fork() copied from the parent process, since it would repeat "
            "the parent's calls. To call from a child, use the greenlet that forked, or a new one."
        )
    while True:
        gevent.get_hub().switch()


def _own_process() -> int:
    """The id of the process that the current greenlet belongs to.

    From the first fork on, gevent tells us of each `Greenlet` that starts, so an unknown one is
    older than that. Nothing tells of a raw greenlet, which belongs where it first gets here.
    """
    gevent, process = sys.modules["gevent"], os.getpid()
    current = gevent.getcurrent()
    if current is _forker or current is gevent.get_hub():
        return process
    if _first_to_fork is not None and isinstance(current, gevent.Greenlet):
        process = _first_to_fork
    return _process_of.setdefault(current, process)


def _note_start(greenlet: Any) -> None:
    """It belongs where its starter does, since what a copy starts does the parent's work too."""
    _process_of[greenlet] = _own_process()


def run_as_greenlet(target: Callable[..., object], *args: Any) -> None:
    """Under gevent our threads are greenlets, which outlive a fork. The child must stop them."""
    gevent, process = sys.modules["gevent"], os.getpid()
    current = gevent.getcurrent()
    _greenlets.add(current)
    try:
        target(*args)
    finally:
        while os.getpid() != process:  # `threading` has forgotten it, and would fail if it returned
            with contextlib.suppress(gevent.GreenletExit):
                gevent.get_hub().switch()
        _greenlets.discard(current)


def _close_all() -> None:
    # Newest first, since a later thing may depend on an earlier one.
    for reference in reversed(_to_close.valuerefs()):
        if (thing := reference()) is not None:
            try:
                thing.close()
            except Exception:  # the others must still be closed
                log.exception("Closing at exit failed")


def _before_fork() -> None:
    global _first_to_fork, _forker
    no_fork.close()
    if is_under_gevent():
        gevent = sys.modules["gevent"]
        # Now, since other hooks may start greenlets in the child before ours runs.
        gevent.Greenlet.add_spawn_callback(_note_start)
        _first_to_fork = _first_to_fork or os.getpid()
        _forker = gevent.getcurrent()
        _process_of.setdefault(gevent.get_hub().parent, os.getpid())  # the main one, which is raw


def _in_parent() -> None:
    global _forker
    _forker = None
    no_fork.open()


def _in_child() -> None:
    no_fork.reset()
    _to_close.clear()
    for reference, reset in _to_reset.copy().values():
        if (thing := reference()) is not None:
            try:
                reset(thing)
            except Exception:  # the others must still let go, or the child would repeat calls
                log.exception("Letting go of the parent's things after fork() failed")
    if is_under_gevent():
        _stop_our_greenlets()


def _stop_our_greenlets() -> None:
    global _forker
    gevent = sys.modules["gevent"]
    forker, _forker = gevent.getcurrent(), None
    _process_of[forker] = os.getpid()
    for greenlet in _greenlets - {forker}:
        _process_of[greenlet] = os.getppid()
        gevent.kill(greenlet)
        _stopped.append(greenlet)
    _greenlets.clear()


atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    # Fork hooks run newest first. Ours must precede logging's, whose lock an import may need.
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
