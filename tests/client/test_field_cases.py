"""Servers as they are in the field, where that concerns the client and not its transport."""

import itertools
import queue
import threading

import pytest

import mcpkit
from benchmarks.echo_server import answer
from tests.support import unruly_remote
from tests.support.harness import Harness
from tests.support.scripted_http import event
from tests.support.scripted_http import keep as keep
from tests.support.waiting import eventually
from tests.transports.test_remote import HI, rpc_error, says
from tests.transports.test_remote import connect as connect
from tests.transports.test_remote import site as site


def replies(**fields):
    return lambda request: request.reply(200, {"id": request.message["id"], **fields})


# Connecting and staying connected.


@pytest.mark.parametrize("status", [401, 403, 404])
def test_initialize_decides_when_a_gateway_refuses_the_probe_alone(site, connect, status):
    site.next("server/discover", says(status, WWW_Authenticate="Bearer"))
    assert connect(headers={"X-Api-Key": "valid"}).call("echo", HI).text == "hi"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (-32002, "Server not initialized"),
        (-32001, "Session not found"),
        (0, 'method "tools/call" is invalid during session initialization'),
    ],
)
def test_session_lost_with_a_200_is_replaced_and_only_a_read_is_resent(
    site, connect, code, message
):
    client, lost = connect(validate=False), replies(error={"code": code, "message": message})
    site.next("tools/call", lost)
    with pytest.raises(mcpkit.RemoteError):
        client.call("echo", HI)
    assert client.call("echo", HI).text == "hi"
    site.next("tools/list", lost)
    assert client.list_tools()
    assert (len(site.got("initialize")), len(site.got("tools/call"))) == (3, 2)


def listens(*then):
    def script(request):
        wanted, meta = request.message["params"]["notifications"], "io.modelcontextprotocol/"
        params = {
            "notifications": wanted,
            "_meta": {f"{meta}subscriptionId": request.message["id"]},
        }
        accepted = {"method": "notifications/subscriptions/acknowledged", "params": params}
        request.stream(*map(event, (accepted, *then)))

    return script


UPDATE = {"method": "notifications/resources/updated", "params": {"uri": "note://a"}}
BUSY = says(200, rpc_error(-32603, "Busy"))


def test_listen_that_is_refused_once_is_tried_again(site, connect):
    site.stateless, updates = True, queue.Queue()
    site.next("subscriptions/listen", listens(), BUSY, listens(UPDATE))
    connect().subscribe("note://a", updates.put)
    assert updates.get(timeout=30) == "note://a"


def test_lasting_refusal_warns_and_subscribe_works_anew(site, connect, caplog, monkeypatch):
    monkeypatch.setattr("mcpkit.client.listening._RELISTEN", mcpkit.Retry(attempts=2, backoff=0))
    site.stateless, updates = True, queue.Queue()
    site.next("subscriptions/listen", listens(), BUSY, BUSY, listens(UPDATE))
    (client := connect()).subscribe("note://a", updates.put)
    eventually(lambda: "could not be renewed" in caplog.text)
    client.subscribe("note://a", updates.put)
    assert updates.get(timeout=30) == "note://a"


def test_healthy_listen_that_ends_is_reopened_with_no_back_off(site, connect, monkeypatch):
    monkeypatch.setattr("mcpkit.client.listening._HEALTHY_SECONDS", -1)
    monkeypatch.setattr(
        "mcpkit.client.listening._RELISTEN", mcpkit.Retry(backoff=999, max_backoff=999)
    )
    site.stateless, updates = True, queue.Queue()
    site.next("subscriptions/listen", *[listens()] * 5, listens(UPDATE))
    connect().subscribe("note://a", updates.put)
    assert updates.get(timeout=30) == "note://a"


def test_client_that_only_listens_recovers_from_a_lost_session(site, connect):
    heard, gate = queue.Queue(), threading.Event()
    site.next("GET", lambda request: (request.stream(b"retry: 1\n\n"), gate.wait()), says(404))
    site.next("GET", lambda request: request.stream({"jsonrpc": "2.0", "method": "back"}))
    connect(on_notification=lambda method, _: heard.put(method))
    gate.set()
    assert heard.get(timeout=30) == "back" and len(site.got("initialize")) == 2


@pytest.mark.parametrize("kind", ["sse", "websocket"])
def test_subscription_outlives_a_dropped_stream_with_no_further_call(keep, tmp_path, kind):
    keep(unruly_remote.serve(kind, server := Harness(tmp_path)))
    client = keep(server).connect()
    client.subscribe("note://a", print)
    client.submit("drop").exception()
    server.wait_for("listening", 2)


@pytest.mark.parametrize("limit", ["_LONGEST_START", "_UNATTENDED_START"])
def test_client_with_no_time_out_recovers_from_a_start_that_hangs(unruly, monkeypatch, limit):
    monkeypatch.setattr("mcpkit.client.connector._UNATTENDED_START", 0.2)
    server = unruly("hang=1")
    client = server.client(timeout=None)
    if limit == "_LONGEST_START":
        monkeypatch.setattr("mcpkit.client.connector._LONGEST_START", 2)
    else:
        first = client.submit("pid")
        server.wait_for("started")
        first.cancel()
    assert client.call("echo", HI).text == "hi" and len(server.events("started")) >= 2


def test_hint_past_its_time_to_live_is_confirmed_before_a_repeat(site, connect):
    def lists(read_only):
        tool = {"name": "echo", "annotations": {"readOnlyHint": read_only}}
        return replies(result={"tools": [tool], "ttlMs": 0.001})

    site.stateless = True
    site.next("tools/list", lists(True), lists(False))
    site.next("tools/call", lambda request: request.drop())
    with pytest.raises(mcpkit.ConnectionLost, match="outcome is unknown"):
        connect().call("echo", HI)
    assert (len(site.got("tools/list")), len(site.got("tools/call"))) == (2, 1)


@pytest.mark.parametrize("method", ["resources/read", "prompts/get", "tools/list", "x/y"])
def test_unknown_result_type_is_an_error_for_every_method(site, connect, method):
    site.next(method, replies(result={"resultType": "something"}))
    with pytest.raises(mcpkit.ProtocolError, match="unknown resultType"):
        connect().request(method)


# Values.


@pytest.mark.parametrize("kind", ["resources", "prompts", "tools"])
def test_null_is_an_empty_list(site, connect, kind):
    site.next(f"{kind}/list", replies(result={kind: None, "nextCursor": None}))
    assert getattr(connect(), f"list_{kind}")() == []


def test_listed_things_stand_for_their_names(unruly):
    client = unruly().connect()
    [resource], [prompt] = client.list_resources(), client.list_prompts()
    assert client.read_resource(resource).text == "A note."
    assert client.get_prompt(prompt, {"who": "Ada"}).json() == {"who": "Ada"}
    assert client.complete("who", "A", prompt=prompt) == ["Ada"]
    client.subscribe(resource, print), client.unsubscribe(resource)
    for source in client, mcpkit.ClientGroup({"u": client}):
        [tool] = [one for one in source.list_tools() if one.name.endswith("echo")]
        results = [source.call(tool, HI), source.submit(tool, HI).result(), *source.map(tool, [HI])]
        assert [result.text for result in results] == ["hi"] * 3
        assert source.batch(tool, [HI])[0].status == "done"


def test_group_runs_a_subclasss_own_submit(unruly):
    class Counting(mcpkit.Client):
        def submit(self, name, arguments=None, **options):
            seen.append(name)
            return super().submit(name, arguments, **options)

    seen = []
    with mcpkit.ClientGroup({"u": Counting(unruly().target)}) as group:
        assert group.submit("u_echo", HI).result().text == "hi" and seen == ["echo"]


# Floods.


@pytest.fixture
def small_backlog(monkeypatch):
    monkeypatch.setattr("mcpkit.concurrency.workers.MAX_BACKLOG_BYTES", 200_000)


def test_notifications_that_wait_are_limited_in_bytes(unruly, small_backlog, caplog):
    gate, seen = threading.Event(), []
    client = unruly().connect(on_notification=lambda _, params: seen.append(gate.wait()))
    client.call("log", {"lines": ["x" * 50_000] * 40})
    gate.set()
    eventually(lambda: "came faster" in caplog.text)
    client.close()
    assert 1 <= len(seen) <= 5 and caplog.text.count("came faster") == 1


@pytest.mark.parametrize("blocking", [False, True])
def test_progress_that_waits_is_limited_in_bytes(site, connect, small_backlog, blocking):
    gate, seen = threading.Event(), []

    def floods(request):
        token = request.message["params"]["_meta"]["progressToken"]
        params = {"progressToken": token, "progress": 1, "message": "x" * 50_000}
        reports = [{"method": "notifications/progress", "params": params}] * 40
        request.stream(*reports, {"id": "last", "method": "ping"}, answer(request.message))

    site.next("tools/call", floods)
    site.next("POST", lambda request: (gate.set(), request.reply(202)))  # the answer to the ping
    client, options = connect(), {"on_progress": lambda _: seen.append(gate.wait())}
    client.call("echo", HI, **options) if blocking else client.submit(
        "echo", HI, **options
    ).result()
    gate.wait()
    client.close()
    assert 1 <= len(seen) <= 5


def test_endless_large_pages_are_limited_in_bytes(site, connect, monkeypatch):
    monkeypatch.setattr("mcpkit.client.listing._MAX_BYTES", 1_000_000)
    tools, cursors = [{"name": "a", "description": "x" * 100_000}], itertools.count()
    pages = [replies(result={"tools": tools, "nextCursor": next(cursors)}) for _ in range(11)]
    site.next("tools/list", *pages)
    with pytest.raises(mcpkit.ProtocolError, match="pages that never end"):
        connect().list_tools()
