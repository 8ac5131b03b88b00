"""A passing failure leaves rows unsent, and nothing around a checkpoint makes a row run twice."""

import contextlib
import sqlite3
import threading

import pytest

import mcpkit
from benchmarks.echo_server import answer
from mcpkit.errors import BUSY, OUTCOME
from tests.support.harness import GEVENT
from tests.support.scripted_http import Scripted
from tests.support.task_server import TaskServer
from tests.support.waiting import eventually

pytestmark = pytest.mark.crossing

QUICK = mcpkit.Retry(backoff=0.001, max_backoff=0.002)
ROWS = [{"text": str(number)} for number in range(300)]


@pytest.mark.parametrize("error", [RuntimeError("vault"), mcpkit.StoreError("The store is down.")])
def test_middleware_that_raises_before_it_sends_leaves_rows_unsent(scorer, checkpoint, error):
    def broken(call, send):
        if call.tool:
            raise error
        return send(call)

    client = mcpkit.Client(scorer.server, middleware=[broken])
    with client, pytest.warns(mcpkit.MCPWarning, match="300 rows unsent"):
        run = client.batch("score", ROWS, checkpoint=checkpoint, max_in_flight=4)
    assert run.error is error
    assert scorer.client.batch("score", ROWS[:50], checkpoint=checkpoint).sent == 50


def test_credentials_that_only_tool_calls_get_need_a_user(checkpoint):
    callers = []

    def script(request):
        if request.message.get("method") == "tools/call":
            callers.append(request.headers["Authorization"])
        request.reply(200, answer(request.message))

    def sign(call, send):
        if call.tool:
            call.headers["Authorization"] = "Bearer a"
        return send(call)

    rows = [{"message": "hi"}]
    with Scripted(script) as server, mcpkit.connect(server.url, middleware=[sign]) as client:
        with pytest.warns(mcpkit.MCPWarning, match="not to listings"):
            run = client.batch("echo", rows, checkpoint=checkpoint)
        assert (run.counts["unsent"], callers) == (1, [])

        client.with_options(user="a").batch("echo", rows, checkpoint=checkpoint, adopt=True)
        with pytest.raises(mcpkit.ConfigError, match="another user"):
            client.with_options(user="b").batch("echo", rows, checkpoint=checkpoint)
    assert callers == ["Bearer a"]


def test_middleware_may_refuse_many_rows_and_stop_no_other(scorer):
    def picky(call, send):
        if call.tool and call.params["arguments"]["text"] != "19":
            raise mcpkit.InvalidArguments("Not this one.")
        return send(call)

    with mcpkit.Client(scorer.server, middleware=[picky]) as client:
        run = client.batch("score", ROWS[:20], max_in_flight=1)
    assert (run.error, run.counts["unsent"], scorer.ran) == (None, 19, ["19"])


def test_middleware_that_raises_after_it_sends_stops_the_batch(scorer):
    def broken(call, send):
        return send(call)["misspelt"] if call.tool else send(call)

    client = mcpkit.Client(scorer.server, middleware=[broken])
    with client, pytest.warns(mcpkit.MCPWarning):
        run = client.batch("score", ROWS, max_in_flight=1)
    assert run.counts["unknown"] == len(scorer.ran) == 8


@pytest.mark.parametrize(("refusals", "status"), [(3, "done"), (10**6, "unsent")])
@pytest.mark.filterwarnings("ignore:The batch stopped")
def test_a_busy_server_is_waited_for_and_fails_no_row(checkpoint, refusals, status):
    left = iter(range(refusals))

    def script(request):
        if request.message.get("method") == "tools/call" and next(left, None) is not None:
            error = {"code": -32603, "message": "Too many tasks", "data": {OUTCOME: BUSY}}
            request.reply(200, {"jsonrpc": "2.0", "id": request.message["id"], "error": error})
        else:
            request.reply(200, answer(request.message))

    with Scripted(script) as server, mcpkit.connect(server.url, retry=QUICK) as client:
        run = client.batch("echo", [{"message": "hi"}] * 5, checkpoint=checkpoint)
    assert run.counts[status] == mcpkit.Journal(checkpoint).counts[status] == 5


def test_a_row_whose_outcome_the_server_lost_is_unknown_and_not_redone_as_failed(checkpoint):
    server, ran = mcpkit.Server("s"), []

    @server.tool
    def pay() -> None:
        ran.append(1)
        raise mcpkit.Timeout("The bank did not answer.", outcome_unknown=True)

    with mcpkit.connect(server) as client:
        for _ in range(2):
            [row] = client.batch("pay", [{}], checkpoint=checkpoint, redo=["failed"])
            assert (row.status, row.error.outcome_unknown, ran) == ("unknown", True, [1])


def test_a_refused_or_lost_row_leaves_neither_its_values_nor_the_address(checkpoint):
    def script(request):
        if request.message.get("method") == "tools/call":
            request.reply(502, {"echo": request.message})
        else:
            request.reply(200, answer(request.message))

    rows = [{"message": 4111111111111111}, {"message": "swordfish"}]
    with Scripted(script) as server, mcpkit.connect(server.url) as client:
        for _ in range(2):
            run = client.batch("echo", rows, checkpoint=checkpoint)
            assert [type(row.error) for row in run] == [mcpkit.InvalidArguments, mcpkit.HTTPError]
    stored = checkpoint.read_bytes()
    assert [word for word in (b"41111111", b"swordfish", b"127.0.0.1") if word in stored] == []


@pytest.mark.parametrize(
    "change",
    [{"cwd": "/"}, {"env": {"STAGE": "production"}}, {"env": {"API_TOKEN": "bob"}}],
    ids=str,
)
def test_another_folder_or_environment_is_refused(unruly, checkpoint, change):
    server, rows = unruly(), [{"key": "k"}]
    server.connect().batch("write", rows, checkpoint=checkpoint)
    with pytest.raises(mcpkit.ConfigError, match=r"adopt=True.*user="):
        server.connect(**change).batch("write", rows, checkpoint=checkpoint)


def test_another_token_is_refused_unless_user_names_its_holder(tmp_path):
    def reused(token, name, **options):
        with mcpkit.Client(server.url, headers={"Authorization": token}, **options) as client:
            return client.batch("echo", [{"message": "hi"}], checkpoint=tmp_path / name).reused

    with Scripted(lambda request: request.reply(200, answer(request.message))) as server:
        assert [reused("old", "a"), reused("old", "b", user="ann")] == [0, 0]
        with pytest.raises(mcpkit.ConfigError, match="another user"):
            reused("new", "a")
        assert reused("new", "b", user="ann") == 1


def test_a_copied_checkpoint_still_keeps_out_a_second_batch_and_loses_nothing(
    unruly, checkpoint, tmp_path_factory
):
    server, rows = unruly(), [{"key": number} for number in range(40)]
    backup = str(tmp_path_factory.mktemp("backup") / "copy")
    script = server.script(f"""
        import shutil
        def copy_then_die(call, send):
            key = call.tool and call.params["arguments"]["key"]
            if key == 10:
                shutil.copytree({str(checkpoint.parent)!r}, {backup!r})
                print("copied")
                input()
            if key == 30:
                os._exit(1)
            return send(call)
        client = connect(middleware=[copy_then_die])
        client.batch("write", {rows}, checkpoint={str(checkpoint)!r}, max_in_flight=1)
    """)
    assert script.stdout.readline() == "copied\n"
    with pytest.raises(mcpkit.ConfigError, match="in use by another"):
        server.connect().batch("write", rows, checkpoint=checkpoint)
    with contextlib.closing(sqlite3.connect(checkpoint)) as viewer:
        viewer.execute("SELECT count(*) FROM records").fetchone()
    script.communicate("\n")
    run = server.connect().batch("write", rows, checkpoint=checkpoint)
    assert (run.counts["done"], run[30].status) == (39, "unknown")
    assert len(server.events("ran")) == 39


def test_a_child_forked_by_another_greenlet_sends_and_records_nothing(unruly, checkpoint):
    server = unruly()
    server.first_line = GEVENT
    script = server.script(f"""
        import gevent
        client, rows = connect(), [{{"key": number}} for number in range(100)]
        batch = gevent.spawn(client.batch, "write", rows, checkpoint={str(checkpoint)!r}, rate=200)
        while "ran" not in open({str(server.journal)!r}).read():
            gevent.sleep(0.01)
        if (child := os.fork()) == 0:
            gevent.sleep(1)
            os._exit(0)
        print(batch.get().counts["done"], os.waitpid(child, 0)[1])
    """)
    assert script.communicate()[0].split() == ["100", "0"]
    assert len(server.events("ran")) == mcpkit.Journal(checkpoint).counts["done"] == 100


def test_a_tasks_id_reaches_the_checkpoint_while_callbacks_are_stuck(checkpoint):
    stuck, seen = threading.Event(), []

    def wait(event):
        seen.append(event)
        stuck.wait()

    def recorded():
        with contextlib.closing(sqlite3.connect(checkpoint)) as db:
            text = str(db.execute("SELECT value FROM records").fetchall())
        return all(task_id in text for task_id in server.tasks)

    with TaskServer(True) as server, mcpkit.connect(server.url, on_call=wait) as client:
        rows = [{"states": ["hold"]}] * 3
        options = {"checkpoint": checkpoint, "on_task": wait}
        batch = threading.Thread(target=client.batch, args=("required", rows), kwargs=options)
        batch.start()
        try:
            eventually(lambda: len(server.tasks) == 3 and seen and recorded())
        finally:
            stuck.set()
            server.release()
            batch.join()


def test_a_result_that_is_not_as_promised_is_not_redone_as_a_failure(bank, checkpoint):
    def expect_more(call, send):
        result = send(call)
        if call.tool:
            raise mcpkit.InvalidResult("There is no receipt.", result=mcpkit.ToolResult(result))
        return result

    client = bank.client(middleware=[expect_more])
    for _ in range(2):
        [row] = client.batch("pay", [{"order": "a"}], checkpoint=checkpoint, redo=["failed"])
        assert (row.status, row.result.text) == ("unknown", "0")
    assert bank.ran == ["a"]


def test_a_result_that_cannot_be_stored_costs_no_other_row_its_record(bank, checkpoint):
    def spoil(call, send):
        result = send(call)
        if call.tool and call.params["arguments"]["order"] == "b":
            result["self"] = result
        return result

    rows = [{"order": order} for order in "abc"]
    bank.client(middleware=[spoil]).batch("pay", rows, checkpoint=checkpoint)
    run = bank.client().batch("pay", rows, checkpoint=checkpoint)
    assert [row.status for row in run] == ["done", "unknown", "done"]
    assert sorted(bank.ran) == ["a", "b", "c"]


def test_a_tenant_in_meta_does_not_get_anothers_rows(bank, checkpoint):
    bank.client().batch("pay", [{}], checkpoint=checkpoint, meta={"tenant": "a"})
    with pytest.raises(mcpkit.ConfigError, match="another user"):
        bank.client().batch("pay", [{}], checkpoint=checkpoint, meta={"tenant": "b"})
