"""`Journal` shows, settles and prunes records, with no server."""

import contextlib
import datetime
import sqlite3
import time
from pathlib import Path

import pytest

import mcpkit
from mcpkit.client.keys import submit_once
from mcpkit.deadline import Deadline
from mcpkit.journal.ledger import Ledger
from tests.support.stores import DictStore


@pytest.fixture
def client(bank, store):
    """With one call each that is done, failed and unknown."""
    client = bank.client(store)
    client.call("pay", {"order": "a"}, key="a")
    client.call("pay", {"order": "b", "cents": 13}, key="b", check=False)
    bank.leave_unknown(client, "c")
    return client


@pytest.fixture
def journal(client, store):
    return mcpkit.Journal(store)


def test_entries_show_what_became_of_each_call(journal):
    assert journal.counts == {"done": 1, "failed": 1, "unknown": 1, "unsent": 0}
    done, failed, unknown = journal.entries()
    assert (done.key, done.tool, done.status, done.error) == ("a", "pay", "done", None)
    assert done.result.text == "0"
    assert abs(done.started.timestamp() - time.time()) < 600
    assert (type(failed.error), failed.result.text) == (mcpkit.ToolError, "Declined.")
    assert (unknown.result, unknown.error.outcome_unknown) == (None, True)
    assert list(journal.entries(status="unknown")) == [unknown]
    assert list(journal.entries(tool="quote")) == []


@pytest.mark.parametrize(
    ("result", "text", "data"),
    [(None, "", None), ("7", "7", 7), ({"id": 7}, '{"id":7}', {"id": 7}), ([7], "[7]", [7])],
)
def test_a_call_settled_as_done_gives_that_result(bank, client, journal, result, text, data):
    journal.settle("c", "done", result=result)
    got = client.call("pay", {"order": "c"}, key="c")
    assert (got.text, text and got.json(), bank.twice()) == (text, data or "", [])


def test_a_call_settled_as_failed_raises_and_one_settled_as_unsent_is_sent(bank, client, journal):
    journal.settle("c", "failed")
    with pytest.raises(mcpkit.ToolError, match="settled as failed"):
        client.call("pay", {"order": "c"}, key="c")
    journal.settle("c", "unsent")
    assert client.call("pay", {"order": "c"}, key="c").text == "3"


def test_a_row_with_no_key_is_settled_by_its_entry_or_its_id(unruly, store):
    client, rows = unruly().connect(), [{"key": key, "drops": 1} for key in "ab"]
    client.batch("write", rows, checkpoint=store, max_in_flight=1)
    journal = mcpkit.Journal(store)
    first, second = journal.entries(status="unknown")
    journal.settle(first, "done", result="found")
    journal.settle(second.id, "unsent")
    run = client.batch("write", rows, checkpoint=store)
    assert ([row.result.text for row in run], run.sent, first.key) == (["found", "b"], 1, None)


def test_settling_refuses_what_could_be_a_mistake(client, journal):
    client.call("quote", key="c")
    [entry] = journal.entries(status="unknown")
    for call, status, told in [
        ("nobody", "done", "no call"),
        ("c", "done", "tool="),
        ("a", "unsent", "recorded as done"),
        ("b", "unknown", "settled as"),
    ]:
        with pytest.raises(mcpkit.ConfigError, match=told):
            journal.settle(call, status)
    journal.settle("c", "done", tool="pay")
    with pytest.raises(mcpkit.ConfigError, match="has changed"):
        journal.settle(entry, "unsent")
    journal.settle("a", "done")
    assert next(journal.entries()).result.text == "0"


def test_pruning_keeps_what_is_new_open_or_unknown(bank, client, journal):
    bank.start_held(client, "d")
    assert journal.prune(before=datetime.datetime.now() - datetime.timedelta(hours=1)) == 0
    assert journal.prune(before=time.time() + 60) == 2
    assert [entry.key for entry in journal.entries()] == ["c", "d"]
    client.call("pay", {"order": "a"}, key="a")
    assert bank.twice() == ["a"]
    with pytest.raises(mcpkit.ConfigError, match="before="):
        journal.prune(before=datetime.timedelta(days=1))


def test_pruning_keeps_a_call_while_its_run_needs_it(bank, store):
    ledger, client = Ledger(store), bank.client()
    ledger.records.put("run", {})
    submit = lambda watch: client.submit("pay", key=watch)  # noqa: E731
    submit_once(ledger, client, "pay", {}, key="id", submit=submit, needed_while="run").result()
    journal = mcpkit.Journal(store)
    assert journal.prune(before=time.time() + 60) == 0
    assert ledger.records.take("run") == {}
    assert journal.prune(before=time.time() + 60) == 1


def test_a_store_of_two_methods_is_settled_but_not_listed(bank):
    store = DictStore()
    bank.leave_unknown(bank.client(store), "a")
    journal = mcpkit.Journal(store)
    journal.settle("a", "done", result="found")
    assert bank.client(store).call("pay", {"order": "a"}, key="a").text == "found"
    assert all(key.isascii() and len(key) < 200 for key in store.values)
    for use in (lambda: journal.counts, lambda: journal.prune(before=0)):
        with pytest.raises(mcpkit.ConfigError, match="cannot list"):
            use()


def test_a_missing_file_is_reported_and_not_made(store):
    with pytest.raises(mcpkit.ConfigError, match="no journal"):
        mcpkit.Journal(store)
    assert not store.exists()


@pytest.mark.parametrize(
    ("key", "value", "error", "told"),
    [
        ("journal/header", '{"version": 3}', mcpkit.ConfigError, "newer mcpkit"),
        ("journal/header", '{"version": 2}', mcpkit.StoreError, "damaged"),
        ("journal/call/%", "[1]\n", mcpkit.StoreError, "damaged"),
    ],
)
def test_a_damaged_or_newer_journal_sends_nothing(bank, client, store, key, value, error, told):
    with contextlib.closing(sqlite3.connect(store)) as db, db:
        db.execute("UPDATE records SET value = ? WHERE key LIKE ?", (value, key))
    with pytest.raises(error, match=told):
        client.call("pay", {"order": "a"}, key="a")
    assert bank.twice() == []


def test_a_lock_excludes_others_until_its_holder_dies(unruly, store):
    script = unruly().script(f"""
        from mcpkit.journal.ledger import Ledger
        with Ledger({str(store)!r}).lock("session", None):
            print("held")
            input()
    """)
    assert script.stdout.readline() == "held\n"
    ledger = Ledger(store)
    with pytest.raises(mcpkit.Timeout), ledger.lock("session", Deadline(0)):
        pass
    script.kill()
    refused = pytest.raises(mcpkit.Timeout)
    with ledger.lock("session", Deadline(60)), refused, ledger.lock("session", Deadline(0)):
        pass
    with ledger.lock("session", None):  # it raises if the lock is still held
        pass


def test_a_journal_of_version_2_opens_whole(bank, store):
    with contextlib.closing(sqlite3.connect(store)) as db:
        db.executescript(Path(__file__).with_name("journal-2.sql").read_text("utf-8"))
    assert mcpkit.Journal(store).counts == {"done": 5, "failed": 1, "unknown": 1, "unsent": 0}
    client = bank.client(store, user="ann")
    assert client.call("pay", {"order": "a"}, key="a").text == "0"
    rows = [{"order": "b", "cents": 13}, {"order": "c"}, {"order": "d"}]
    run = client.batch("pay", rows, key="order")
    assert [row.status for row in run] == ["failed", "unknown", "done"]
    assert client.batch("quote", [{"order": "e"}] * 2, checkpoint=store).reused == 2
    assert client.call("pay", {"order": "f"}, key="f").text == "0"  # middleware added its cents
    unedited = bank.client(store, user="ann", middleware=[lambda call, send: send(call)])
    with pytest.raises(mcpkit.InvalidArguments, match="other arguments"):
        unedited.call("pay", {"order": "f"}, key="f")
    assert bank.ran == []


def test_settling_by_key_does_not_replace_the_real_result(bank, store):
    client = bank.client(store)
    client.call("pay", key="a")
    with pytest.raises(mcpkit.ConfigError, match="recorded as done"):
        mcpkit.Journal(store).settle("a", "done", result="a guess")
    bank.leave_unknown(client, "b")
    for _ in range(2):
        mcpkit.Journal(store).settle("b", "done", result="receipt 9")
    assert client.call("pay", key="a").text == "0"
