"""A call with a key runs at most once, and its caller is told what became of it."""

import concurrent.futures
import contextlib
import datetime
import decimal
import os
import pickle
import signal
import sqlite3
import subprocess
import sys
import threading
import uuid

import pytest

import mcpkit
from benchmarks.echo_server import answer
from mcpkit.journal.names import key_text
from tests.support.bank import Bank
from tests.support.scripted_http import Scripted
from tests.support.stores import DictStore
from tests.support.task_server import TaskServer
from tests.support.waiting import eventually


def test_a_key_gives_the_recorded_result_in_any_client(bank, store):
    first = bank.client(store).call("pay", {"order": "a", "cents": 5}, key="a")
    group = mcpkit.ClientGroup({"b": bank.client(store)})
    same = {"cents": 5.0, "order": "a"}
    assert bank.client(store).submit("pay", same, key="a").result() == first
    assert bank.client(store).with_options(timeout=9).call("pay", same, key="a") == first
    assert group.call("b_pay", same, key="a") == first
    assert bank.ran == ["a"]
    bank.client(store).call("quote", same, key="a")  # another tool has keys of its own
    assert bank.ran == ["a", "a"]


@pytest.mark.parametrize(
    "keys",
    [
        [17, 17.0, "17", " 17 ", decimal.Decimal("17.00"), (17,)],
        [1.5, "1.5", decimal.Decimal("1.50")],
        [1e-10, "1e-10"],
        [datetime.date(2026, 1, 2), datetime.datetime(2026, 1, 2), "2026-01-02"],
        [uuid.UUID(int=1), str(uuid.UUID(int=1))],
        [("a", 1), ["a", 1.0], '["a", "1"]'],
    ],
    ids=range(6),
)
def test_a_key_is_the_same_however_it_was_read(keys):
    assert len(set(map(key_text, keys))) == 1


@pytest.mark.parametrize(
    "key",
    ["", " ", (), ("a", None), float("nan"), True, 2.0**53, b"a", 10**5000,
     float("inf"), *map(decimal.Decimal, ["Infinity", "sNaN", "1e999999"])],
    ids=range(13),
)  # fmt: skip
def test_what_cannot_be_a_key_is_refused(bank, store, key):
    with pytest.raises(mcpkit.InvalidArguments, match="key"):
        bank.client(store).call("pay", key=key)
    assert bank.ran == []


def test_a_key_may_be_a_cell_of_pandas():
    pandas, numpy = pytest.importorskip("pandas"), pytest.importorskip("numpy")
    cells = [numpy.int64(17), numpy.float64(1.5), pandas.Timestamp("2026-01-02")]
    assert list(map(key_text, cells)) == ["17", "1.5", "2026-01-02"]
    for empty in (pandas.NA, pandas.NaT):
        with pytest.raises(mcpkit.InvalidArguments, match="empty"):
            key_text(empty)


def test_a_key_needs_a_store_and_a_call_with_no_key_does_not_touch_it(bank, store):
    with pytest.raises(mcpkit.ConfigError, match="store="):
        bank.client().call("pay", key="a")
    with pytest.raises(mcpkit.ConfigError, match="batch"):
        bank.client(store).map("pay", [{}], key="a")
    bank.client(store).call("pay")
    assert (bank.ran, store.exists()) == ([""], False)


def test_a_failure_is_recorded_and_raised_again(bank, store):
    client, errors = bank.client(store), []
    for _ in range(2):
        with pytest.raises(mcpkit.ToolError) as raised:
            client.call("pay", {"cents": 13}, key="a")
        errors.append((str(raised.value), raised.value.result))
    assert errors[0] == errors[1]
    assert client.call("pay", {"cents": 13}, key="a", check=False).is_error
    assert len(bank.ran) == 1


def test_other_arguments_are_refused_unless_the_tool_never_began(bank, store):
    client = bank.client(store)
    for validate in (True, False):  # refused by the client, and then by the server
        with pytest.raises(mcpkit.InvalidArguments if validate else mcpkit.ToolError):
            client.call("pay", {"cents": [validate]}, key="a", validate=validate)
    client.call("pay", {"cents": 13}, key="a", check=False)
    with pytest.raises(mcpkit.InvalidArguments, match="other arguments") as raised:
        client.call("pay", {"cents": 5}, key="a")
    assert not raised.value.outcome_unknown
    bank.leave_unknown(client, "b")
    with pytest.raises(mcpkit.InvalidArguments, match="other arguments") as raised:
        client.call("pay", {"cents": 5}, key="b")
    assert raised.value.outcome_unknown
    assert bank.ran == ["", "b"]


@pytest.mark.parametrize(
    ("first", "then"), [("007", 7), (7, "007"), ("07", "0007"), (("a", "007"), ("a", 7))]
)
def test_a_key_that_has_lost_or_gained_its_zeros_pays_nothing(bank, store, first, then):
    client = bank.client(store)
    client.call("pay", {"order": "a"}, key=first)
    with pytest.raises(mcpkit.ConfigError, match="leading zeros"):
        client.call("pay", {"order": "a"}, key=then)
    assert bank.ran == ["a"]
    for key in (first, then):  # reading twice does no harm
        client.call("quote", {"order": "q"}, key=key)
    for _ in range(2):  # other arguments show that it is another order
        client.call("pay", {"order": "b"}, key=then)
    assert bank.ran == ["a", "q", "q", "b"]


def test_lost_zeros_are_noticed_in_arguments_and_between_batches_and_calls(bank, store):
    client = bank.client(store)
    client.batch("pay", [{"order": "007"}], key="order")
    client.call("pay", {"order": "00008"}, key="00008")
    with pytest.raises(mcpkit.ConfigError, match="leading zeros"):
        client.call("pay", {"order": "7"}, key=7)
    with pytest.raises(mcpkit.ConfigError, match="leading zeros"):
        client.batch("pay", [{"order": "8"}], key="order")
    client.call("pay", {"order": "7"}, key="n7")
    assert bank.ran == ["007", "00008", "7"]


def test_another_server_or_user_gets_neither_the_result_nor_a_run(bank, store):
    client = bank.client(store)
    client.with_options(user="ann").call("pay", key="a")
    with pytest.raises(mcpkit.ConfigError, match="another user"):
        client.with_options(user="bob").call("pay", key="a")
    with contextlib.closing(Bank("other")) as other:
        with pytest.raises(mcpkit.ConfigError, match="another server"):
            other.client(store, user="ann").call("pay", key="a")
        assert (bank.ran, other.ran) == ([""], [])


def test_the_user_is_the_one_that_middleware_sends_the_call_for(store):
    token = "ann-secret"

    def sign(call, send):
        call.headers["Authorization"] = f"Bearer {token}"
        return send(call)

    with (
        Scripted(lambda request: request.reply(200, answer(request.message))) as server,
        mcpkit.Client(server.url, store=store, middleware=[sign]) as client,
    ):
        client.call("echo", {"message": "hi"}, key="a")
        client.batch("echo", [{"message": "hi", "id": "b"}], key="id")
        token = "bob-secret"
        with pytest.raises(mcpkit.ConfigError, match="another user"):
            client.call("echo", {"message": "hi"}, key="a")
        with pytest.raises(mcpkit.ConfigError, match="another user"):
            client.batch("echo", [{"message": "hi", "id": "b"}], key="id")
    assert b"secret" not in store.read_bytes()


def test_a_call_in_flight_is_waited_for_within_the_deadline(bank, store):
    first, gate = bank.start_held(bank.client(store), "a")
    other = bank.client(store)
    for timeout in (0.3, 2, 20):  # on a busy machine, the time may pass before the store answers
        error = other.submit("pay", {"order": "a"}, key="a", timeout=timeout).exception()
        if "still in flight" in str(error):
            break
    assert isinstance(error, mcpkit.Timeout) and "still in flight" in str(error)
    assert error.outcome_unknown
    second = other.submit("pay", {"order": "a"}, key="a")
    gate.set()
    assert (second.result(), bank.ran) == (first.result(), ["a"])


def test_of_many_threads_with_one_key_one_sends(bank, store):
    clients = [bank.client(store) for _ in range(2)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        calls = [
            pool.submit(clients[n % 2].call, "pay", {"order": str(n // 8)}, key=n // 8)
            for n in range(40)
        ]
    assert len({call.result().text for call in calls}) == 5
    assert sorted(bank.ran) == list("01234")


def test_an_unknown_call_is_sent_again_only_if_promise_5_allows(bank, store):
    client = bank.client(store)
    bank.leave_unknown(client, "a")
    with pytest.raises(mcpkit.MCPError, match="settle") as raised:
        client.call("pay", {"order": "a"}, key="a")
    assert (raised.value.outcome_unknown, bank.ran) == (True, ["a"])
    client.call("pay", {"order": "a"}, key="a", retry=mcpkit.Retry(idempotent=True))
    bank.leave_unknown(client, "b", tool="quote")
    client.call("quote", {"order": "b"}, key="b")
    assert bank.ran == ["a", "a", "b", "b"]


def test_a_call_that_never_reached_its_server_is_sent_the_next_time(store):
    statuses = [401, 404, 429]

    def script(request):
        if request.message.get("method") == "tools/call" and statuses:
            request.reply(statuses.pop())
        else:
            request.reply(200, answer(request.message))

    once = mcpkit.Retry(attempts=1)
    with Scripted(script) as server, mcpkit.Client(server.url, store=store, retry=once) as client:
        while statuses:
            with pytest.raises(mcpkit.MCPError):
                client.call("echo", {"message": "hi"}, key="a")
        assert client.call("echo", {"message": "hi"}, key="a").text == "hi"


def test_a_killed_process_leaves_its_call_unknown(unruly, store):
    server = unruly()
    script = server.script(f"connect(store={str(store)!r}).call('hang', key='a')")
    server.wait_for("hanging")
    waiting = server.connect(store=store).submit("hang", key="a")
    assert mcpkit.Journal(store).counts["running"] == 1
    script.kill()
    assert waiting.exception().outcome_unknown
    assert len(server.events("hanging")) == 1


def test_ctrl_c_leaves_the_call_unknown_and_the_client_usable(unruly, store):
    server = unruly()
    script = server.script(f"""
        client = connect(store={str(store)!r})
        try:
            client.call("hang", key="a")
        except KeyboardInterrupt:
            print(client.call("echo", {{"message": "usable"}}, key="b").text)
        input()
    """)
    server.wait_for("hanging")
    script.send_signal(signal.SIGINT)
    assert script.stdout.readline() == "usable\n"
    assert mcpkit.Journal(store).counts == {"done": 1, "failed": 0, "unknown": 1, "unsent": 0}


def test_closing_the_client_records_its_pending_calls_and_ends_the_thread(bank, store):
    client = bank.client(store)
    future, gate = bank.start_held(client, "a")
    threading.Timer(0.2, gate.set).start()  # an in-process server waits for its tool
    client.close()
    assert "mcpkit journal" not in [thread.name for thread in threading.enumerate()]
    [entry] = mcpkit.Journal(store).entries()
    assert entry.status == ("unknown" if future.exception() else "done")
    with pytest.raises(mcpkit.ClientClosed):
        client.call("pay", key="b")


def test_a_store_that_fails_before_the_send_stops_it(bank):
    store = DictStore()
    client = bank.client(store)
    store.failure = OSError()
    with pytest.raises(mcpkit.StoreError) as raised:
        client.call("pay", key="a")
    assert (raised.value.outcome_unknown, bank.ran) == (False, [])
    store.failure = None
    assert client.call("pay", key="a").text == "0"


def test_a_store_that_fails_after_the_send_costs_no_result_and_gets_it_later(bank):
    store = DictStore()
    future, gate = bank.start_held(bank.client(store), "a")
    store.failure = OSError()
    gate.set()
    assert future.result().text == "0"
    store.failure = None
    assert bank.client(store).call("pay", {"order": "a"}, key="a").text == "0"


def test_a_slow_store_does_not_stretch_the_deadline_or_leave_a_claim(bank, store):
    client = bank.client(store)
    client.call("pay", key="first")
    with contextlib.closing(sqlite3.connect(store)) as db:
        db.execute("BEGIN IMMEDIATE")
        with pytest.raises(mcpkit.Timeout, match="Nothing was sent") as raised:
            client.call("pay", {"order": "a"}, key="a", timeout=0.2)
    assert not raised.value.outcome_unknown
    client.call("pay", {"order": "a"}, key="a")
    assert bank.ran == ["", "a"]


def test_a_stalled_process_records_its_outcome_but_not_over_a_later_claim(bank, monkeypatch):
    store = DictStore()
    journal = mcpkit.Journal(store)
    held = [bank.start_held(bank.client(store), order) for order in "ab"]
    with pytest.raises(mcpkit.ConfigError, match="in flight"):
        journal.settle("a", "unsent")
    with monkeypatch.context() as patch:
        patch.setattr("mcpkit.journal.presence.Presence.lease_of", lambda *_: None)
        journal.settle("a", "unsent")
        journal.settle("b", "unsent")
    client = bank.client(store)
    assert client.call("pay", {"order": "b"}, key="b").text == "2"
    for future, gate in held:
        gate.set()
        future.result()
    assert [client.call("pay", {"order": one}, key=one).text for one in "ab"] == ["0", "2"]


def test_the_task_of_a_killed_process_is_collected(store):
    held = {"states": ["hold"]}
    with TaskServer(True) as server:
        client = f"mcpkit.connect({server.url!r}, store={str(store)!r})"
        source = f"import mcpkit; {client}.call('required', {held}, key='a')"
        with subprocess.Popen([sys.executable, "-c", source]) as process:
            eventually(lambda: server.tasks)
            eventually(lambda: next(iter(server.tasks)).encode() in store.read_bytes())
            eventually(lambda: mcpkit.Journal(store).counts)  # the write has been committed
            process.kill()
        server.release()
        with mcpkit.connect(server.url, store=store) as client:
            assert client.call("required", held, key="a").text == "the report"
        assert server.runs == 1


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_forked_or_unpickled_client_shares_the_records(unruly, store):
    server = unruly()
    client = server.connect(store=store)
    pending = client.submit("hang", key="held")
    server.wait_for("hanging")
    if (child := os.fork()) == 0:
        try:
            client.call("write", {"key": "a"}, key="a")
            client.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert mcpkit.Journal(store).counts["running"] == 1
    with pickle.loads(pickle.dumps(client)) as copy:
        assert copy.call("write", {"key": "a"}, key="a").text == "a"
    assert (server.runs("a"), pending.cancel()) == (1, True)
