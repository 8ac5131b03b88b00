"""The gate that keeps `fork()` out, lazy imports, and greenlets that a fork copies."""

import ast
import importlib
import os
import sys
import threading

import pytest

from mcpkit.lifecycle import lazy_import, no_fork
from tests.support.harness import GEVENT
from tests.support.paths import ROOT
from tests.support.waiting import eventually
from tests.transports.test_remote import Site, says

pytestmark = [
    pytest.mark.crossing,
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
]


class Inside(threading.Thread):
    """A thread that stays inside `block()` until the `with` around it ends."""

    def __init__(self, block):
        super().__init__()
        self.block, self.entered, self.leave = block, threading.Event(), threading.Event()

    def run(self):
        with self.block():
            self.entered.set()
            self.leave.wait()

    def __enter__(self):
        self.start()
        self.entered.wait()
        return self

    def __exit__(self, *_):
        self.leave.set()
        self.join()


BLOCKS = pytest.mark.parametrize(
    "block", [lambda: no_fork, lambda: lazy_import("never.loaded")], ids=["gate", "import"]
)


def test_a_thread_inside_the_gate_holds_up_no_call(unruly):
    with Inside(lambda: no_fork):
        assert unruly().connect().call("echo", {"message": "hi"}).text == "hi"


def test_a_slow_import_holds_up_neither_the_gate_nor_a_loaded_module():
    with Inside(lambda: lazy_import("never.loaded")), no_fork, lazy_import("json"):
        assert importlib.import_module("json") is sys.modules["json"]


@BLOCKS
def test_fork_waits_for_the_thread_inside_and_others_pass_meanwhile(block):
    statuses = []

    def fork():
        if (child := os.fork()) == 0:
            with block():  # the child can use it too
                os._exit(0 if inside.leave.is_set() else 1)
        statuses.append(os.waitpid(child, 0)[1])

    forker = threading.Thread(target=fork)
    with Inside(block) as inside:
        forker.start()
        eventually(lambda: no_fork._forking)
        with no_fork:
            forker.join(0.1)
    forker.join()
    assert statuses == [0]


def imported_by(block):
    for node in ast.walk(block):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_each_lazy_import_names_modules_that_its_block_loads():
    """Under a wrong name, the block would go unguarded, or wait for other imports each time."""
    checked = 0
    for path in (ROOT / "mcpkit").rglob("*.py"):
        text = path.read_text("utf-8")
        for node in ast.walk(ast.parse(text)) if "with lazy_import(" in text else ():
            call = node.items[0].context_expr if isinstance(node, ast.With) else None
            if isinstance(call, ast.Call) and ast.unparse(call.func) == "lazy_import":
                named = {one.value for one in call.args if isinstance(one, ast.Constant)}
                assert named <= set(imported_by(node)), path
                checked += 1
    assert checked


@pytest.mark.parametrize(
    "work",
    [
        "[client.call('echo', row) for row in rows()]",
        "[client.submit('echo', row).result() for row in rows()]",
        "list(client.map('echo', rows()))",
    ],
)
def test_a_greenlet_that_another_ones_fork_copies_sends_nothing(unruly, work):
    pytest.importorskip("gevent")
    server = unruly()
    server.first_line = GEVENT
    output = server.output_of(f"""
        import gevent, gevent.event, logging, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        halfway, forked, stopped = (gevent.event.Event() for _ in range(3))
        logging.getLogger("mcpkit").addFilter(lambda record: stopped.set())
        client = connect()
        def rows():
            for n in range(6):
                if n == 3:
                    halfway.set()
                    forked.wait()
                yield {{"message": str(n)}}
        worker = gevent.spawn(lambda: {work})
        halfway.wait()
        child = os.fork()
        forked.set()
        if child == 0:
            gevent.wait([stopped, worker], count=1)
            print(gevent.spawn(client.call, "echo", {{"message": "new"}}).get().text)
            print(client.call("echo", {{"message": "forker"}}).text)
            client.close()
            os._exit(0)
        os.waitpid(child, 0)
        print(len(worker.get()))
    """)
    assert output == ["new", "forker", "6"]
    sent = [one["params"]["arguments"]["message"] for one in server.received("tools/call")]
    assert sorted(sent) == [*"012345", "forker", "new"]


def test_a_copied_greenlet_sends_nothing_although_it_had_not_used_mcpkit(unruly):
    pytest.importorskip("gevent")
    server = unruly()
    # This hook is older than mcpkit's, so it runs first in the child.
    hook = "import os; hook = list; os.register_at_fork(after_in_child=lambda: hook())"
    server.first_line = f"{GEVENT}; {hook}"
    output = server.output_of("""
        import gevent, gevent.event, logging, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        client = connect()
        forked, started = gevent.event.Event(), []
        stopped = []
        logging.getLogger("mcpkit").addFilter(stopped.append)
        def send(message):
            forked.wait()
            client.call("echo", {"message": message})
        def delegate():
            forked.wait()
            gevent.spawn(send, "delegated").get()
        def hook():
            started.append(gevent.spawn(send, "hook"))
        waiting = [gevent.spawn(send, "waiting"), gevent.spawn(delegate)]
        gevent.sleep(0)
        waiting.append(gevent.spawn(send, "not begun"))
        child = os.fork()
        forked.set()
        if child == 0:
            gevent.joinall([*started, gevent.spawn(send, "new")], raise_error=True)
            print(len(stopped))
            client.close()
            os._exit(0)
        gevent.joinall([*waiting, gevent.spawn(send, "parent's new")], raise_error=True)
        os.waitpid(child, 0)
    """)
    sent = [one["params"]["arguments"]["message"] for one in server.received("tools/call")]
    assert sorted(sent) == ["delegated", "hook", "new", "not begun", "parent's new", "waiting"]
    assert output == ["3"]


def test_the_main_greenlet_is_a_copy_too_if_another_one_forks(unruly):
    pytest.importorskip("gevent")
    server = unruly()
    server.first_line = GEVENT
    server.output_of("""
        import gevent, logging, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        logging.getLogger("mcpkit").addFilter(lambda record: os._exit(0))  # it was stopped
        child = gevent.spawn(os.fork).get()
        with connect() as client:
            client.call("write", {"key": "k"})
        if child:
            os.waitpid(child, 0)
    """)
    assert server.runs("k") == 1


def test_calls_that_a_fork_catches_on_their_way_out_are_sent_once(unruly):
    """They are past the start of their call, and wait for a lock or for a thread to start."""
    pytest.importorskip("gevent")
    runner = unruly()
    runner.first_line = GEVENT
    with Site() as site:
        site.stateless = True
        runner.output_of(f"""
            import gevent, warnings
            warnings.simplefilter("ignore", DeprecationWarning)
            def send(name):
                return client.call("echo", {{"message": name}})
            for turns in range(1, 4):
                client = mcpkit.connect({site.url!r})
                send(f"first {{turns}}")
                workers = [gevent.spawn(send, f"{{turns}}-{{n}}") for n in range(6)]
                for _ in range(turns):
                    gevent.sleep(0)
                if (child := os.fork()) == 0:
                    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # it logs each stop
                    send(f"child {{turns}}")
                    client.close()
                    os._exit(0)
                gevent.joinall(workers, raise_error=True)
                os.waitpid(child, 0)
                client.close()
        """)
    sent = [one.message["params"]["arguments"]["message"] for one in site.got("tools/call")]
    assert len(sent) == len(set(sent)) == 24


def test_a_hook_that_fails_in_the_child_does_not_keep_the_others_from_running(unruly):
    output = unruly().output_of("""
        import logging, warnings
        from mcpkit.lifecycle import reset_after_fork
        logging.getLogger("mcpkit").addHandler(logging.NullHandler())
        warnings.simplefilter("ignore", DeprecationWarning)
        class Faulty:
            def _after_fork(self):
                raise ValueError
        faulty = Faulty()
        reset_after_fork(faulty._after_fork)
        client = connect()
        if (child := os.fork()) == 0:
            print("idle" in repr(client), flush=True)
            os._exit(0)
        os.waitpid(child, 0)
    """)
    assert output == ["True"]


def test_a_call_that_is_backing_off_is_not_sent_again_by_the_child(unruly):
    pytest.importorskip("gevent")
    runner = unruly()
    runner.first_line = GEVENT
    with Site() as site:
        site.stateless = True
        site.next("tools/call", says(429, Retry_After=1))
        output = runner.output_of(f"""
            import gevent, gevent.event, logging, warnings
            from mcpkit.concurrency.workers import Scheduler
            warnings.simplefilter("ignore", DeprecationWarning)
            backing_off, stopped = gevent.event.Event(), gevent.event.Event()
            logging.getLogger("mcpkit").addFilter(lambda record: stopped.set())
            client, sleep = mcpkit.connect({site.url!r}), Scheduler.sleep
            client.list_tools()
            def noted_sleep(self, until, unless=None):
                if until.seconds == 1:
                    backing_off.set()
                return sleep(self, until, unless=unless)
            Scheduler.sleep = noted_sleep
            worker = gevent.spawn(client.call, "echo", {{"message": "once"}})
            backing_off.wait()
            if (child := os.fork()) == 0:
                gevent.wait([stopped, worker], count=1)
                print(worker.ready())
                os._exit(0)
            os.waitpid(child, 0)
            print(worker.get().text)
        """)
    assert (output, len(site.got("tools/call"))) == (["False", "once"], 2)
