"""A fault that passes has no lasting effect, and each error says what became of its call."""

import contextlib
import itertools
import threading

import pytest

import mcpkit
from mcpkit import errors
from mcpkit.client import eras, handlers, reports
from tests.support.many_users import PerUser
from tests.support.scripted_http import keep as keep
from tests.support.task_server import QUESTION, Refusal, TaskServer
from tests.support.waiting import eventually

DOWN = Refusal(-32603, "The store is down")


def fail_first(server, handler, refusal=DOWN):
    """Have one of a TaskServer's handlers refuse its first request."""
    usual = getattr(server, handler)

    def refuse(request, params):
        setattr(server, handler, usual)
        raise refusal

    setattr(server, handler, refuse)


def answering(keep, serve):
    """A server of sessions, where `serve(message)` may give a reply's result or error."""
    site = keep(PerUser())
    usual = site.answer

    def answer(name, message):
        own = serve(message)
        return {"jsonrpc": "2.0", "id": message["id"], **own} if own else usual(name, message)

    site.answer = answer
    return site


# Tasks.


@pytest.mark.parametrize(
    ("is_extension", "handler"),
    [(True, "on_tasks_get"), (False, "on_tasks_get"), (False, "on_tasks_result")],
)
def test_internal_error_about_a_task_does_not_end_it(keep, is_extension, handler):
    server = keep(TaskServer(is_extension))
    fail_first(server, handler)
    assert keep(mcpkit.connect(server.url)).call("required").text == "the report"
    assert (server.runs, server.received("tasks/cancel")) == (1, [])


@pytest.mark.parametrize(
    ("is_extension", "handler"),
    [(True, "on_tasks_get"), (False, "on_tasks_get"), (False, "on_tasks_result")],
)
@pytest.mark.parametrize("kind", ["text/html", "application/json"])
def test_garbled_reply_about_a_task_does_not_end_it(keep, is_extension, handler, kind):
    server = keep(TaskServer(is_extension))
    usual = getattr(server, handler)

    def garble(request, params):
        setattr(server, handler, usual)
        request.reply(200, b"<p>Back in a moment", Content_Type=kind)

    setattr(server, handler, garble)
    assert keep(mcpkit.connect(server.url)).call("required").text == "the report"
    assert (server.runs, server.received("tasks/cancel")) == (1, [])


def test_answer_that_was_not_stored_is_sent_again_without_asking_again(keep):
    server, asked = keep(TaskServer(True)), []
    fail_first(server, "on_tasks_update")
    client = keep(
        mcpkit.connect(server.url, on_elicitation=lambda p: asked.append(p) or {"name": "A"})
    )
    assert client.call("required", {"states": ["ask", "completed"]}).text == "A"
    assert (len(asked), len(server.received("tasks/update"))) == (1, 2)


@pytest.mark.parametrize("is_extension", [True, False])
def test_task_that_never_stops_asking_is_cancelled(keep, monkeypatch, is_extension):
    monkeypatch.setattr(handlers, "MAX_ROUNDS", 3)
    server, asked, keys = keep(TaskServer(is_extension)), [], itertools.count()

    def poll(request, params):
        questions = {"inputRequests": {str(next(keys)): QUESTION}} if is_extension else {}
        return {**server.describe(params["taskId"]), "status": "input_required", **questions}

    def ask_on_stream(request, params):
        meta = {"io.modelcontextprotocol/related-task": {"taskId": params["taskId"]}}
        question = {**QUESTION, "params": {**QUESTION["params"], "_meta": meta}}
        request.stream()
        for _ in range(4):
            server.answered.clear()
            request.write({"jsonrpc": "2.0", "id": params["taskId"], **question})
            if len(asked) < 3:
                server.answered.wait(30)
        request.wait_for_hangup()

    server.on_tasks_get, server.on_tasks_result = poll, ask_on_stream
    server.on_tasks_update = lambda request, params: {}
    client = keep(mcpkit.connect(server.url, on_elicitation=asked.append, timeout=None))
    with pytest.raises(mcpkit.ProtocolError, match="3 times over") as caught:
        client.call("required")
    assert caught.value.outcome_unknown and len(asked) == 3
    eventually(lambda: server.received("tasks/cancel"))


def test_task_whose_outcome_the_server_lost_may_have_run(keep):
    server = keep(TaskServer(True))
    lost = {"code": -32603, "message": "Its worker died", "data": {errors.OUTCOME: errors.UNKNOWN}}
    server.on_tasks_get = lambda request, params: {"status": "failed", "error": lost}
    with pytest.raises(mcpkit.RemoteError, match="worker died") as caught:
        keep(mcpkit.connect(server.url)).call("required")
    assert caught.value.outcome_unknown and server.runs == 1


# Not sent.


def test_call_for_which_the_server_is_too_busy_is_unsent_and_sent_again(keep):
    server = keep(TaskServer(True))
    client = keep(mcpkit.connect(server.url))
    busy = Refusal(-32603, "Too many tasks", {errors.OUTCOME: errors.BUSY})
    fail_first(server, "on_tools_call", busy)
    assert errors.was_unsent(client.submit("optional", retry=mcpkit.Retry(attempts=1)).exception())
    fail_first(server, "on_tools_call", busy)
    assert (client.call("optional").text, server.runs) == ("at once", 1)


def test_middlewares_own_exception_is_unsent_only_before_send():
    server, shared = mcpkit.Server("s"), KeyError("no quota")
    server.add_tool(lambda: "paid", name="pay")

    def fail(call, send):
        if call.meta["after"]:
            send(call)
        raise shared

    with mcpkit.connect(server, middleware=[fail]) as client:
        for after in False, True, False:
            error = client.submit("pay", meta={"after": after}).exception()
            assert errors.was_unsent(error) is not after


# The handshake.


@pytest.mark.parametrize("data", [None, {"supported": ["2025-06-18"]}])
def test_server_that_refuses_all_but_an_older_revision_is_offered_that(keep, data):
    def serve(message):
        if message["method"] != "initialize":
            return None
        if (version := message["params"]["protocolVersion"]) == "2025-06-18":
            return {"result": {"protocolVersion": version, "capabilities": {}}}
        return {"error": {"code": -32602, "message": "Unsupported protocol version", "data": data}}

    site = answering(keep, serve)
    assert keep(mcpkit.connect(site.url)).protocol_version == "2025-06-18"
    with pytest.raises(mcpkit.RemoteError, match="pinned"):
        mcpkit.connect(site.url, protocol_version="2025-11-25")


def test_server_that_refuses_every_revision_gives_its_first_refusal(keep):
    def serve(message):
        return {"error": {"code": -32602, "message": str(message["params"].get("protocolVersion"))}}

    with pytest.raises(mcpkit.RemoteError, match="2025-11-25"):
        mcpkit.connect(answering(keep, serve).url)


@pytest.mark.parametrize("kind", [mcpkit.StoreError, mcpkit.ConfigError])
def test_fault_of_our_own_during_the_handshake_pins_no_old_revision(keep, kind):
    site, faults = keep(PerUser()), [kind("The store of logins is down.")]
    site.stateless = True

    def sign(request):
        if faults:
            raise faults.pop()
        return request

    client = keep(mcpkit.Client(site.url, auth=sign))
    with pytest.raises(kind):
        client.connect()
    assert (client.protocol_version, site.got("initialize")) == ("2026-07-28", [])


@pytest.mark.parametrize("status", [500, 502, 504])
def test_gateways_fault_in_the_probe_pins_no_old_revision(keep, status):
    site = keep(PerUser())
    site.stateless = True

    def fail_once(request):
        site.faults.clear()
        request.reply(status)

    site.faults["nobody"] = fail_once
    assert keep(mcpkit.connect(site.url)).protocol_version == "2026-07-28"


def test_probe_that_initialize_overtakes_pins_no_old_revision(keep, monkeypatch):
    site, overtaken = keep(PerUser()), threading.Event()
    site.stateless = True
    monkeypatch.setattr(eras, "_HTTP_GRACE", 60.0)
    first_of = eras.first_of

    def note_first(*futures):
        first = first_of(*futures)
        first.watch(lambda _: overtaken.set())
        return first

    def serve(request):
        if request.message.get("method") == "server/discover":
            overtaken.wait(30)
        site.serve(request)

    monkeypatch.setattr(eras, "first_of", note_first)
    site.faults["nobody"] = serve
    client = keep(mcpkit.Client(site.url))
    with contextlib.suppress(mcpkit.Timeout):
        client.connect(timeout=0.05)  # so hurried that it soon asks both ways
    assert client.protocol_version == "2026-07-28" and site.got("initialize")


# Slow observers.


def test_slow_on_call_delays_no_task_id_and_its_queue_is_bounded(keep, monkeypatch):
    monkeypatch.setattr(reports, "_MOST_WAITING", 2)
    server, gate, records, told = keep(TaskServer(True)), threading.Event(), [], threading.Event()

    def on_call(record):
        records.append(record)
        gate.wait(60)

    client = keep(mcpkit.connect(server.url, on_call=on_call, timeout=60))
    client.submit("optional").result()
    eventually(lambda: records)
    for _ in range(2):
        client.submit("optional").result()
    late = client.submit("required", on_task=lambda _: told.set())
    assert told.wait(30) and eventually(lambda: len(client._internals.chain._reports._waiting) == 3)
    assert not late.done()
    gate.set()
    assert late.result().text == "the report" and len(records) == 4
