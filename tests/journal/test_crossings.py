"""Keys and batches, crossed with other features and with mishaps. The server's ledger judges."""

import collections
import contextlib
import itertools
import random
import signal
import subprocess
import sys
import threading

import pytest

import mcpkit
import mcpkit.testing
from benchmarks import echo_server
from tests.support.stores import DictStore

pytestmark = pytest.mark.crossing

WAYS = ["calls", "batch with keys", "batch without keys"]
ROWS = [{"order": order} for order in "abcdef"]
DECLINED = "b"


class Shop:
    """Its tools pay at once, as a task, and after a question.

    Attributes:
        paid: How often each order was paid.
        on_payment: Runs within each payment.
    """

    def __init__(self):
        self.paid, self.on_payment = collections.Counter(), lambda order: None
        self.server = mcpkit.Server("shop")

        def pay(order: str) -> str:
            self.paid[order] += 1
            self.on_payment(order)
            if order == DECLINED:
                raise mcpkit.ToolError("Declined.")
            return f"receipt {order}"

        def ask(order: str, context: mcpkit.Context) -> str:
            return pay(order) if context.elicit("Pay?") else "not agreed"

        self.server.tool(pay, name="plain")
        self.server.tool(pay, name="task", task="required")
        self.server.tool(ask, name="question")

    @contextlib.contextmanager
    def caller(self, store, tool, through):
        """What to call, and the name that the tool has there."""
        middleware = [lambda call, send: send(call)] if "middleware" in through else []
        options = {"store": store, "middleware": middleware, "on_elicitation": lambda _: True}
        with mcpkit.Client(self.server, **options) as client:
            caller = client.with_options(user="ann") if "view" in through else client
            if "group" in through:
                caller, tool = mcpkit.ClientGroup({"shop": caller}), f"shop_{tool}"
            yield caller, tool

    def check(self, outcomes):
        """No status is false, and nothing has run twice."""
        for order, (status, text) in outcomes.items():
            if status == "done":
                assert (text, self.paid[order]) == (f"receipt {order}", 1)
            elif status == "failed":
                assert (order, self.paid[order]) == (DECLINED, 1)
            elif status == "unsent":
                assert self.paid[order] == 0
        assert set(self.paid.values()) <= {1}


def pay_all(way, caller, tool, store):
    """The status and the text of each order that the caller was told about."""
    if way == "calls":
        return {row["order"]: pay_one(caller, tool, row) for row in ROWS}
    key = "order" if way == "batch with keys" else None
    try:
        run = caller.batch(tool, ROWS, key=key, checkpoint=store, max_in_flight=2)
    except (mcpkit.StoreError, KeyboardInterrupt) as error:
        run = getattr(error, "batch", None) or []
    return {row.arguments["order"]: (row.status, row.result and row.result.text) for row in run}


def pay_one(caller, tool, row):
    try:
        return "done", caller.call(tool, row, key=row["order"]).text
    except mcpkit.ToolError:
        return "failed", None
    except KeyboardInterrupt:
        return "unknown", None
    except mcpkit.MCPError as error:
        return "unknown" if error.outcome_unknown else "unsent", None


def crossings():
    """Each way with each kind of tool, through a seeded choice of the features between them."""
    chance = random.Random(0)
    for way, tool in itertools.product(WAYS, ["plain", "task", "question"]):
        through = [one for one in ("view", "group", "middleware") if chance.random() < 0.6]
        yield pytest.param(way, tool, through, id="-".join([way, tool, *through]))


class FlakyStore(DictStore):
    """Once three orders are paid, the next write fails: before it is made, or after."""

    def __init__(self, shop, is_made):
        super().__init__()
        self.shop, self.is_made, self.has_failed = shop, is_made, False

    def compare_and_set(self, key, old, new, ttl):
        if self.has_failed or len(self.shop.paid) < 3:
            return super().compare_and_set(key, old, new, ttl)
        self.has_failed = True
        if self.is_made:
            super().compare_and_set(key, old, new, ttl)
        raise ConnectionError


@pytest.mark.parametrize(("way", "tool", "through"), list(crossings()))
def test_a_store_that_fails_for_a_moment_loses_no_outcome(way, tool, through):
    for is_made in (False, True):
        shop = Shop()
        store = FlakyStore(shop, is_made)
        for _ in range(2):
            with shop.caller(store, tool, through) as (caller, name):
                outcomes = pay_all(way, caller, name, store)
            shop.check(outcomes)
        statuses = collections.Counter(status for status, _ in outcomes.values())
        assert store.has_failed and statuses == {"done": 5, "failed": 1}


@pytest.mark.skipif(sys.platform == "win32", reason="It sends a signal to one thread.")
@pytest.mark.parametrize(("way", "tool", "through"), list(crossings()))
def test_ctrl_c_leaves_at_most_its_own_call_unknown(way, tool, through, store):
    shop, was_handled = Shop(), threading.Event()

    def interrupt(order):
        if order == "c":
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            was_handled.wait()

    def handler(number, frame):
        was_handled.set()
        raise KeyboardInterrupt

    shop.on_payment = interrupt
    previous = signal.signal(signal.SIGINT, handler)
    try:
        for _ in range(2):
            with shop.caller(store, tool, through) as (caller, name):
                outcomes = pay_all(way, caller, name, store)
            shop.check(outcomes)
    finally:
        signal.signal(signal.SIGINT, previous)
    unfinished = {
        order for order, (status, _) in outcomes.items() if status in ("unknown", "unsent")
    }
    assert len(outcomes) == len(shop.paid) == len(ROWS)
    assert unfinished <= ({"c"} if way == "calls" else set())


@pytest.mark.parametrize("way", WAYS)
def test_what_a_cassette_replays_is_never_taken_for_paid(way, tmp_path):
    shop, seen = Shop(), []
    for store in (tmp_path / "recorded.db", tmp_path / "replayed.db"):
        cassette = mcpkit.testing.cassette(tmp_path / "shop.json")
        with cassette, shop.caller(store, "question", ["view"]) as (caller, name):
            seen += [pay_all(way, caller, name, store) for _ in range(2)]
    shop.check(seen[0])
    assert seen == seen[:1] * 4 and seen[0]["a"] == ("done", "receipt a")
    refused = pytest.raises(mcpkit.ConfigError, match="another server")
    with shop.caller(store, "question", ["view"]) as (caller, name), refused:
        if way == "calls":
            caller.call(name, ROWS[0], key="a")
        else:
            pay_all(way, caller, name, store)


# Greenlets of a parent and of its child race for the same keys, in calls and in a batch.
RACERS = """
from gevent import monkey
monkey.patch_all()
import gevent, os, sys, mcpkit

server = mcpkit.Server("shop")

@server.tool
def pay(order: int) -> int:
    with open("paid.log", "a") as log:
        print(order, file=log)
    gevent.sleep(0.001)
    return order

client = mcpkit.Client(server, store="calls.db")
client.call("pay", {"order": 0}, key=0)
child = os.fork()
calls = [gevent.spawn(client.call, "pay", {"order": n}, key=n) for n in range(1, 30, 2)]
run = client.batch("pay", [{"order": n} for n in range(30)], key="order")
assert [row.result.text for row in run] == [str(n) for n in range(30)]
assert [call.get().text for call in calls] == [str(n) for n in range(1, 30, 2)]
client.close()
sys.exit(child and os.waitpid(child, 0)[1] != 0)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="It forks.")
def test_greenlets_on_both_sides_of_a_fork_pay_each_key_once(tmp_path):
    pytest.importorskip("gevent")
    subprocess.run([sys.executable, "-c", RACERS], cwd=tmp_path, check=True)
    assert sorted(map(int, (tmp_path / "paid.log").read_text().split())) == list(range(30))
    assert mcpkit.Journal(tmp_path / "calls.db").counts["done"] == 30


# The fork comes when the reader has been woken for a reply, and has not yet read it.
FORKED_AT_A_REPLY = """
from gevent import monkey
monkey.patch_all()
import gevent, os, signal, sys, mcpkit

signal.alarm(60)  # a read of a reply that the child took would block all greenlets
hold_all_greenlets = monkey.get_original("time", "sleep")
with mcpkit.connect([sys.executable, "-S", sys.argv[1]]) as client:
    client.call("echo", {"message": "first"})
    gevent.idle()
    future = client.submit("echo", {"message": "paid"})
    hold_all_greenlets(0.1)
    gevent.sleep(1e-6)
    if (child := os.fork()) == 0:
        gevent.idle()
        os._exit(0)
    monkey.get_original("os", "waitpid")(child, 0)
    print(future.result().text)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="It forks.")
def test_a_child_of_a_fork_under_gevent_takes_no_reply_of_its_parent():
    pytest.importorskip("gevent")
    command = [sys.executable, "-c", FORKED_AT_A_REPLY, echo_server.__file__]
    assert subprocess.check_output(command, text=True) == "paid\n"
