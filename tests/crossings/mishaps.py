"""What goes wrong on a payday. Each mishap takes a `Day`, and returns what a test should judge.

Starting a process is most of a test's cost, so one process serves many days. See `main`.
"""

import contextlib
import ctypes
import json
import logging
import os
import pickle
import random
import signal
import sqlite3
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import mcpkit
from mcpkit.lifecycle import is_under_gevent
from mcpkit.storage.memory import MemoryStore
from tests.crossings.payday import ORDERS, Day


def none(day):
    return day.pay()


def fork(day):
    """Both processes return."""
    with day.cassette():
        with day.connected() as (caller, work):
            caller.list_tools()
            child = os.fork()
            told = work()
        if child:
            assert os.waitpid(child, 0)[1] == 0
            return {"told": told, "child_wrote_tape": day.tape.exists()}
    report(day, {"told": told})
    sys.exit()


def press_ctrl_c():
    if os.name == "nt":  # The test has given this process a console of its own.
        kernel = ctypes.WinDLL("kernel32")
        kernel.SetConsoleCtrlHandler(None, False)  # An ancestor may have turned Ctrl-C off.
        kernel.GenerateConsoleCtrlEvent(signal.CTRL_C_EVENT, 0)
    else:
        os.kill(os.getpid(), signal.SIGINT)


def ctrl_c(day):
    def interrupt():
        awaited = {day.held}
        if day.work == "batch" and os.name == "nt" and is_under_gevent():
            awaited = set(range(ORDERS))  # There it defers only a Ctrl-C that comes while it waits.
        while not awaited <= set(day.paid):
            time.sleep(0.005)
        try:
            press_ctrl_c()
        except KeyboardInterrupt:
            print("Ctrl-C missed the main greenlet: its handler is gone.", file=sys.stderr)
            os._exit(1)

    def release(message, *_):
        if "Waiting for the calls in flight" in message:  # as a batch does
            day.hold.unlink()

    day.hold.touch()
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        with mock.patch.object(logging.getLogger("mcpkit"), "warning", release):
            day.pay()
    except KeyboardInterrupt:
        return {"paid": day.paid, "has_tape": day.tape.exists(), "told": day.pay()}


class FlakyStore:
    """Two writes in a row fail. With `is_written`, they are made all the same."""

    def __init__(self, first, is_written):
        self.failures = 0
        self._writes, self._failing, self._is_written = 0, (first, first + 1), is_written
        self._inner, self._lock = MemoryStore(), threading.Lock()
        self.get = self._inner.get

    def compare_and_set(self, *change):
        time.sleep(0)  # Other greenlets run while a real store answers.
        with self._lock:
            self._writes += 1
            if self._writes not in self._failing:
                return self._inner.compare_and_set(*change)
            if self._is_written:
                self._inner.compare_and_set(*change)
            self.failures += 1
            raise ConnectionError


def failing_store(day, is_written):
    store = FlakyStore(1 + int(day.luck * (2 * ORDERS - 1)), is_written)
    told, paid = None, []
    for _ in range(3):
        try:
            told = day.pay(store)
            break
        except mcpkit.StoreError:
            paid = day.paid
    again = told if day.is_taped else day.pay(store)
    return {"paid": paid, "told": told, "again": again, "failures": store.failures}


def store_failing_either_way(day):
    return failing_store(day, is_written=random.Random(day.luck).random() < 0.5)


@contextlib.contextmanager
def file_size_limit():
    """Yields a function after which no file can be written."""
    import resource

    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        yield lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, usual[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@contextlib.contextmanager
def page_limit():
    """Yields a function after which no database can grow. SQLite then reports a full disk."""
    connect, is_full = sqlite3.connect, threading.Event()

    def connect_with_limit(*args, factory, **options):
        class Limited(factory):
            def execute(self, statement, *values):
                if is_full.is_set() and statement.startswith("BEGIN"):
                    super().execute("PRAGMA max_page_count = 1")  # means its present size
                return super().execute(statement, *values)

        db = connect(*args, factory=Limited, **options)
        db.execute("PRAGMA page_size = 512")  # so that a new record needs a new page
        return db

    with mock.patch("sqlite3.connect", connect_with_limit):
        yield is_full.set


@mock.patch("mcpkit.agent.writing._PATIENCE_SECONDS", 0.02)
@mock.patch("mcpkit.journal.clerk._CLOSING_SECONDS", 0.05)
def full_disk(day):
    """It fills at the first reply."""

    def fill_after(call, send):
        result = send(call)
        if call.tool:
            fill()
        return result

    try:
        with page_limit() if os.name == "nt" else file_size_limit() as fill:
            day.pay(middleware=[fill_after])
    except mcpkit.StoreError:
        return day.paid


@contextlib.contextmanager
def short_pauses():
    with (
        mock.patch("mcpkit.agent.writing._PAUSE_SECONDS", 0.005),
        mock.patch("mcpkit.client.task_link._FIRST_PAUSE", 0.002),
        mock.patch("mcpkit.journal.clerk._TICK", 0.02),
    ):
        yield


def report(day, outcome):
    os.write(1, json.dumps([day.folder.name, outcome]).encode() + b"\n")


def main(file):
    """The file has a mishap and its days. If the mishap is None, they wait to be killed."""
    mishap, days = pickle.loads(Path(file).read_bytes())
    with short_pauses():
        if mishap is None:
            threads = [threading.Thread(target=Day.pay, args=[day]) for day in days]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        else:
            for day in days:
                report(day, mishap(day))
