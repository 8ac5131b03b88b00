"""The eight promises of docs/promises.md, on every transport.

`unruly_remote.serve(kind, harness)` is a context manager that runs `unruly.Unruly(harness.journal,
harness.quirks)` in another process, behind "http", "sse" or "websocket", and sets `harness.target`.
Its channels have the methods of `unruly_stdio.Stdio`: `drop()` cuts only the connection,
`stall()` lasts until `harness.go()`, and a stateless HTTP hang-up calls `Unruly.cancelled`.
"""

import asyncio
import concurrent.futures
import contextlib
import gc
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading

import psutil
import pytest

import mcpkit
from tests.support import unruly_remote
from tests.support.harness import GEVENT_CTRL_C, Harness
from tests.support.waiting import eventually

FORM = {"message": "Name?", "requestedSchema": {"type": "object", "properties": {}}}
ELICIT = {"method": "elicitation/create", "params": FORM}
QUICK = mcpkit.Retry(backoff=0.01)


@pytest.fixture(
    params=[
        "stdio-sessions",
        "stdio-stateless",
        "http-sessions",
        "http-stateless",
        "sse-sessions",
        "websocket-sessions",
    ]
)
def server(request, tmp_path):
    kind, era = request.param.split("-")
    harness = Harness(tmp_path, era)
    with contextlib.ExitStack() as stack:
        if kind != "stdio":
            stack.enter_context(unruly_remote.serve(kind, harness))
        yield stack.enter_context(harness)


def warm(client):
    """A client whose next call goes straight out, so that a short time-out meets the tool."""
    assert client.call("echo", {"message": "ready"}).text == "ready"
    return client


# 1. Readers never run user code.


def test_every_kind_of_callback_may_make_calls(server):
    heard = queue.Queue()

    def echo(word):
        heard.put(client.call("echo", {"message": word}).text)

    client = server.connect(
        on_notification=lambda method, _: method == "notifications/message" and echo("notified"),
        on_elicitation=lambda _: echo("asked"),
    )
    client.call("log", {"lines": ["x"]})
    client.call("ask", ELICIT)
    client.call("progress", {"steps": 1}, on_progress=lambda _: echo("progress"))
    client.submit("progress", {"steps": 1}, on_progress=lambda _: echo("background"))
    client.submit("hang").add_done_callback(lambda _: echo("done"))
    client.call("release")
    words = {heard.get(timeout=30) for _ in range(5)}
    assert words == {"notified", "asked", "progress", "background", "done"}


def test_progress_of_a_blocking_call_comes_in_its_thread_before_the_result(server):
    seen = []
    server.connect().call(
        "progress",
        {"steps": 50},
        on_progress=lambda step: seen.append((step.progress, step.total, threading.get_ident())),
    )
    assert seen == [(step, 50, threading.get_ident()) for step in range(1, 51)]


def test_notifications_keep_their_order_and_a_stuck_handler_blocks_no_call(server):
    seen, gate = queue.Queue(), threading.Event()

    def listen(method, params):
        if method == "notifications/message":
            gate.wait()
            seen.put(params["data"])

    client = server.connect(on_notification=listen)
    assert client.call("log", {"lines": list(range(200))}).text == "done"
    gate.set()
    assert [seen.get(timeout=30) for _ in range(200)] == list(range(200))


def test_calls_work_inside_a_running_event_loop(server):
    async def cell():
        return server.connect().call("echo", {"message": "hi"}).text

    assert asyncio.run(cell()) == "hi"


# 2. One deadline covers a whole call.


def test_timeout_fires_while_server_is_not_reading(server):
    client = warm(server.connect())
    client.call("stall")
    with pytest.raises(TimeoutError):
        client.call("echo", {"message": "x" * 20_000_000}, timeout=0.5)
    server.go()
    assert client.call("echo", {"message": "still in step"}).text == "still in step"


def test_timeout_fires_while_server_trickles(server):
    with pytest.raises(mcpkit.Timeout, match='"unruly"'):
        warm(server.connect()).call("trickle", timeout=0.3)


def test_futures_time_out_by_themselves_on_one_timer_thread(server):
    client = warm(server.connect())
    futures = [client.submit("hang", timeout=0.3) for _ in range(40)]
    timers = [thread for thread in threading.enumerate() if "timer unruly" in thread.name]
    concurrent.futures.wait(futures)
    assert {type(future.exception()) for future in futures} == {mcpkit.Timeout}
    assert len(timers) <= 1


def test_back_off_that_would_pass_the_deadline_is_not_waited_for(server):
    patient = mcpkit.Retry(backoff=3600, max_backoff=3600)
    with pytest.raises(ConnectionError):
        server.connect().call("read", {"key": "k", "drops": 1}, retry=patient, timeout=600)


def test_clock_stops_while_a_person_is_asked(server):
    def slow_person(_):
        # A clock started later, with the same time on it, runs out while ours must not.
        with pytest.raises(TimeoutError):
            client.call("hang", timeout=2)
        return {"name": "Ada"}

    client = warm(server.connect(on_elicitation=slow_person))
    assert client.call("ask", ELICIT, timeout=2).json()["content"] == {"name": "Ada"}


# 3. Every Future ends exactly once.


def test_all_that_wait_fail_when_the_client_closes(server):
    client = server.connect(timeout=None)
    futures = [client.submit("hang") for _ in range(5)]
    server.wait_for("hanging", 5)
    ended = queue.Queue()
    for future in futures:
        future.add_done_callback(ended.put)
    client.close()
    assert all(isinstance(future.exception(0), mcpkit.ClientClosed) for future in futures)
    assert all(future.exception().outcome_unknown for future in futures)
    assert {ended.get(timeout=30) for _ in futures} == set(futures)
    assert ended.empty()
    with pytest.raises(mcpkit.ClientClosed):
        client.call("echo", {"message": "hi"})


def test_all_that_wait_fail_when_the_server_is_killed(server):
    client = server.connect(timeout=None)
    futures = [client.submit("hang") for _ in range(5)]
    psutil.Process(server.wait_for("hanging", 5)[0]["pid"]).kill()
    for future in futures:
        assert isinstance(future.exception(), ConnectionError)
        assert future.exception().outcome_unknown


def test_closing_ends_a_future_that_is_backing_off(server):
    client = server.connect(timeout=None, retry=mcpkit.Retry(backoff=3600, max_backoff=3600))
    future = client.submit("read", {"key": "k", "drops": 1})
    server.wait_for("ran")
    client.close()
    assert isinstance(future.exception(30), mcpkit.ClientClosed)


# 4. Giving up tells the server, and leaves the client usable.


def test_timeout_cancels_and_the_late_answer_is_dropped(server):
    client = warm(server.connect())
    with pytest.raises(mcpkit.Timeout) as caught:
        client.call("hang", timeout=1)
    assert caught.value.outcome_unknown
    assert server.wait_for("cancelled")[0]["id"] == server.wait_for("hanging")[0]["id"]
    client.call("release")
    warm(client)


def test_cancel_tells_the_server_and_wakes_those_who_wait(server):
    client = server.connect()
    future = client.submit("hang")
    request = server.wait_for("hanging")[0]["id"]
    assert future.cancel() and future.cancel()
    assert concurrent.futures.wait([future], 0).done == {future}
    assert server.wait_for("cancelled")[0]["id"] == request
    warm(client)


def test_ctrl_c_interrupts_the_call_and_not_the_server(server):
    script = server.script(f"""
        import signal
        if gevent := sys.modules.get("gevent"):
            {GEVENT_CTRL_C}
        client = connect(timeout=None)
        before = client.call("pid").text
        try:
            client.call("hang")
        except KeyboardInterrupt:
            print(client.call("pid").text == before)
        sys.stdin.read()
    """)
    server.wait_for("hanging")
    os.killpg(script.pid, signal.SIGINT)  # as a terminal does
    assert script.stdout.readline() == "True\n"
    server.wait_for("cancelled")


@pytest.mark.skipif(
    sys.version_info[:2] == (3, 14), reason="its own `with lock:` can keep the lock"
)
def test_interrupts_at_any_moment_leave_no_half_message_and_no_held_lock(server):
    output = server.output_of("""
        import random, signal, sys
        from concurrent.futures import ThreadPoolExecutor
        # Python itself drops an interrupt that lands in a finalizer, and says so on stderr.
        sys.unraisablehook = lambda e: e.exc_type is KeyboardInterrupt or sys.__unraisablehook__(e)
        client = connect()
        before = client.call("pid").text
        client.call("echo", {"message": "x" * 100_000})
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        def interrupt_in(seconds):
            signal.setitimer(signal.ITIMER_REAL, seconds)
        if gevent := sys.modules.get("gevent"):  # where a raw signal can break gevent itself
            def interrupt_in(seconds, timer=gevent.Timeout(0.0001, KeyboardInterrupt)):
                timer.start() if seconds else timer.cancel()
        random.seed(1)
        interrupted = 0
        for size in [10, 10, 10, 100_000] * 50:
            try:
                interrupt_in(random.uniform(0.00001, 0.0005))
                client.call("echo", {"message": "x" * size})
                interrupt_in(0)
            except KeyboardInterrupt:
                interrupted += 1
        with ThreadPoolExecutor() as other_thread:
            after = other_thread.submit(client.call, "pid").result().text
        print(interrupted > 0, after == before)
    """)
    assert output == ["True", "True"]


# 5. A tool never runs twice by our doing.


def test_writing_tool_is_not_repeated_after_a_dropped_connection(server):
    client = server.connect(retry=QUICK)
    with pytest.raises(ConnectionError, match="outcome is unknown") as caught:
        client.call("write", {"key": "k", "drops": 1})
    assert caught.value.outcome_unknown
    warm(client)
    assert server.runs("k") == 1


def test_read_only_tool_is_repeated_blocking_or_not(server):
    client = server.connect(retry=QUICK)
    assert client.call("read", {"key": "a", "drops": 2}).text == "a"
    assert client.submit("read", {"key": "b", "drops": 1}).result().text == "b"
    assert (server.runs("a"), server.runs("b")) == (3, 2)


def test_caller_may_allow_a_repeat_and_limit_it(server):
    client = server.connect()
    allowed = mcpkit.Retry(attempts=2, backoff=0.01, idempotent=True)
    assert client.call("write", {"key": "a", "drops": 1}, retry=allowed).text == "a"
    with pytest.raises(ConnectionError):
        client.call("write", {"key": "b", "drops": 9}, retry=allowed)
    assert (server.runs("a"), server.runs("b")) == (2, 2)


# 6. Shared between threads; its own in each process.


def test_32_threads_on_one_client_each_get_their_own_answers(server):
    client = server.client()

    def work(thread):
        words = [f"{thread}-{number}" for number in range(15)]
        return [client.call("echo", {"message": word}).text for word in words] == words

    with concurrent.futures.ThreadPoolExecutor(32) as pool:
        assert all(pool.map(work, range(32)))
    assert len(server.received("initialize")) <= 1
    assert len(server.events("started")) == 1


def test_calls_run_side_by_side(server):
    results = server.connect().map("meet", [{"parties": 8, "n": n} for n in range(8)])
    assert [result.text for result in results] == list("01234567")


def test_forked_workers_make_their_own_connections_and_spare_the_parents(server):
    output = server.output_of("""
        import multiprocessing, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        client = connect()
        waiting = client.submit("meet", {"parties": 2, "n": 7})
        def work(word):
            return client.call("echo", {"message": word}).text
        forking = multiprocessing.get_context("fork")
        if "gevent" in sys.modules:  # where any Pool hangs
            for words in "ab", "cd":
                (worker := forking.Process(target=lambda: print(*map(work, words)))).start()
                worker.join()
        else:
            pool = forking.Pool(2)
            print(*pool.map(work, "abcd"))
            pool.close()
            pool.join()
        client.call("meet", {"parties": 2})
        print(waiting.result().text)
    """)
    assert output == ["a", "b", "c", "d", "7"]


def test_future_inherited_through_fork_fails_in_the_child_alone(server):
    output = server.output_of("""
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        client = connect(timeout=None)
        waiting = client.submit("meet", {"parties": 2, "n": 7})
        waiting.add_done_callback(lambda _: print("callback"))
        if (child := os.fork()) == 0:
            print(type(waiting.exception()).__name__, waiting.exception().outcome_unknown)
            os._exit(0)
        os.waitpid(child, 0)
        client.call("meet", {"parties": 2})
        client.close() if waiting.result().text == "7" else sys.exit(1)
    """)
    assert output == ["ConnectionLost", "True", "callback"]


def test_unpickled_client_is_one_per_process_with_its_own_connection(server):
    client = server.connect()
    pickled = pickle.dumps(client)
    with pickle.loads(pickled) as copy:
        assert copy is pickle.loads(pickled) and copy is not client
        warm(copy)
    warm(client).close()
    assert pickle.loads(pickle.dumps(client)).closed


# 7. Nothing outlives close().


def test_close_leaves_no_thread_descriptor_or_child(server):
    me = psutil.Process()

    def holdings():
        descriptors = me.num_fds() if psutil.POSIX else None
        return set(threading.enumerate()), descriptors, set(me.children(recursive=True))

    gc.collect()
    before = holdings()
    client = server.connect(on_notification=lambda *_: None, on_elicitation=lambda _: {})
    client.call("log", {"lines": ["x"]})
    client.call("ask", ELICIT)
    client.call("echo", {"message": "x" * 200_000})
    client.submit("hang").add_done_callback(lambda _: None)
    server.wait_for("hanging")
    client.close()
    eventually(lambda: holdings() == before, "everything is given back")


def test_close_works_in_any_order_from_any_thread_and_twice(server):
    first, second = server.connect(), server.connect()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(mcpkit.Client.close, [first] * 4))
    future = warm(second).submit("hang")
    future.add_done_callback(lambda _: second.close())
    future.cancel()
    eventually(lambda: second.closed)
    assert first.closed


def test_interpreter_exits_quietly_with_calls_pending(server):
    source = """
        client = connect(timeout=None)
        client.submit("hang").add_done_callback(lambda future: None)
        print(client.call("echo", {"message": "bye"}).text)
    """
    assert server.output_of(source) == ["bye"]


# 8. Importing costs nothing.


def test_import_starts_no_thread_and_loads_no_third_party_package():
    source = """if True:
        import sys, threading
        before = set(sys.modules)
        import mcpkit
        loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(threading.active_count(), *(loaded - sys.stdlib_module_names), "asyncio" in loaded)
    """
    output = subprocess.check_output([sys.executable, "-c", source], text=True)
    assert output.split() == ["1", "mcpkit", "False"]


def test_first_call_to_a_command_loads_no_feature_that_it_does_not_use():
    source = """if True:
        import sys
        before = set(sys.modules)
        import mcpkit
        with mcpkit.connect([sys.executable, "-m", "mcpkit.demo"]) as client:
            client.call("add", {"a": 2, "b": 3})
        print(*set(sys.modules) - before)
    """
    loaded = set(subprocess.check_output([sys.executable, "-c", source], text=True).split())
    features = ["telemetry", "display", "journal", "schema.view", "schema.full", "wire.http"]
    features += [f"client.{one}" for one in ("batch", "middleware", "reports", "task_link")]
    assert "mcpkit.client.chain" in loaded
    assert loaded & {"base64", "urllib.parse", *(f"mcpkit.{one}" for one in features)} == set()
