"""What is particular to servers behind a URL. test_promises.py has what all transports share."""

import concurrent.futures
import contextlib
import copy
import functools
import itertools
import json
import pathlib
import pickle
import queue
import subprocess
import sys
import threading
import time

import pytest
import requests

import mcpkit
from benchmarks.echo_server import answer
from mcpkit.retry import Attempts
from tests.support import unruly_remote
from tests.support.harness import Harness
from tests.support.scripted_http import Scripted, event, unanswered_port
from tests.support.scripted_http import keep as keep
from tests.support.waiting import eventually

HI = {"message": "hi"}
QUICK = mcpkit.Retry(backoff=0.01)


class Site(Scripted):
    """A well-behaved server, but for the `faults` that are queued by method or verb."""

    def __init__(self):
        super().__init__(self.respond)
        self.stateless, self.session, self.faults = False, None, {}
        self.numbers = itertools.count(1)

    def next(self, what, *scripts):
        self.faults.setdefault(what, []).extend(scripts)

    def got(self, what):
        return [seen for seen in self.seen if seen.message.get("method", seen.verb) == what]

    def respond(self, request):
        method = request.message.get("method", request.command)
        if faults := self.faults.get(method):
            faults.pop(0)(request)
        elif self.stateless and method == "initialize":
            request.reply(400, rpc_error(-32022, "No", data={"supported": ["2026-07-28"]}))
        elif method == "initialize":
            self.session = f"s{next(self.numbers)}"
            request.reply(200, answer(request.message), Mcp_Session_Id=self.session)
        elif not self.stateless and "Mcp-Session-Id" not in request.headers:
            request.reply(400, rpc_error(-32000, "Bad Request: Server not initialized"))
        elif request.headers["Mcp-Session-Id"] != self.session:
            request.reply(404)
        elif "id" in request.message and "method" in request.message:
            request.reply(200, answer(request.message))
        else:
            request.reply(405 if method == "GET" else 202)


def rpc_error(code, message, **more):
    return {"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message, **more}}


def says(*args, **headers):
    return lambda request: request.reply(*args, **headers)


def streams(*pieces):
    return lambda request: request.stream(*pieces)


@pytest.fixture
def site(keep):
    return keep(Site())


@pytest.fixture
def connect(keep, site):
    return lambda **options: keep(mcpkit.connect(f"{site.url}/mcp", **{"retry": QUICK, **options}))


either_era = pytest.mark.parametrize("stateless", [False, True], ids=["sessions", "stateless"])


def fails(client, kind, match=None):
    """One call fails so, having gone out once, and the next works."""
    with pytest.raises(kind, match=match) as caught:
        client.call("echo", HI, timeout=None)
    assert client.call("echo", HI).text == "hi"
    return caught.value


# Replies.


@either_era
def test_http_error_fails_that_call_alone(site, connect, stateless):
    site.stateless = stateless
    client = connect()
    site.next("tools/call", says(500, rpc_error(-32603, "Disk full")))
    assert fails(client, mcpkit.RemoteError, r"Disk full \(HTTP 500\)").code == -32603
    site.next("tools/call", says(502, b"<html><body><h1>Upstream is down</h1></body></html>"))
    assert fails(client, mcpkit.HTTPError, "502 Bad Gateway: Upstream is down").outcome_unknown
    site.next("tools/call", says(408))  # which time-out middleware sends while the tool runs
    assert fails(client, mcpkit.HTTPError, "408").outcome_unknown
    assert len(site.got("tools/call")) == 6


@pytest.mark.parametrize(
    ("script", "kind", "words"),
    [
        (streams(), mcpkit.ConnectionLost, "ended before the answer"),
        (streams(b'data: {"jsonrpc"'), mcpkit.ConnectionLost, "ended before the answer"),
        (streams(b"data: {oops\n\n"), mcpkit.ProtocolError, "not JSON"),
        (streams(b"data: " + b"x" * 5000), mcpkit.MessageTooLarge, "max_size"),
        (says(200, b"x" * 5000), mcpkit.MessageTooLarge, "max_size"),
        (says(200, b"[" * 3000), mcpkit.ProtocolError, "deeply|not JSON"),
        (says(200, b"{oops"), mcpkit.ProtocolError, "not JSON"),
        (says(200, {"status": "fine"}), mcpkit.ProtocolError, "not a reply.*fine"),
        (says(200, b"<p>Sign in</p>", Content_Type="text/html"), mcpkit.ProtocolError, "Sign in"),
        (says(202), mcpkit.ProtocolError, "empty 202"),
    ],
)
def test_missing_or_unreadable_reply_fails_at_once_as_unknown(site, connect, script, kind, words):
    site.next("tools/call", script)
    assert fails(connect(max_size=4000), kind, words).outcome_unknown
    assert len(site.got("tools/call")) == 2


def test_event_sent_a_byte_at_a_time_with_odd_separators_is_read(site, connect):
    def dribble(request):
        head, tail = json.dumps(answer(request.message), ensure_ascii=False).split(",", 1)
        text = f"event: ping\r\ndata: 1 pm\r\n\r\n: note\r\ndata: {head},\r\ndata: {tail}\r\n\r\n"
        request.stream(*(bytes([byte]) for byte in text.encode()))

    site.next("tools/call", dribble)
    text = "é\u2028\u2029\x85\U0001f600"
    assert connect().call("echo", {"message": text}).text == text


@pytest.mark.parametrize("ending", ["one newline", "no newline", "two lines", "left open"])
def test_reply_whose_event_is_never_ended_is_taken(site, connect, ending):
    def sloppy(request):
        line = event(answer(request.message))[:-1]
        other = {"no newline": line[:-1], "two lines": line.replace(b",", b",\ndata: ", 1)}
        request.stream({"jsonrpc": "2.0", "method": "note"}, other.get(ending, line))
        if ending == "left open":
            request.wait_for_hangup()

    heard = []
    site.next("tools/call", sloppy)
    with connect(on_notification=lambda method, _: heard.append(method)) as client:
        assert client.call("echo", HI).text == "hi"
    assert heard == ["note"]


def test_streamed_replies_reuse_connections_and_one_left_open_is_let_go(site, connect, monkeypatch):
    monkeypatch.setattr("mcpkit.wire.http_adapter._LONGEST_IDLE", 1000)

    def chunked(request):
        data = event(answer(request.message))
        head = request.head(200, Content_Type="text/event-stream", Transfer_Encoding="chunked")
        request.write(head + b"%x\r\n%s\r\n0\r\n\r\n" % (len(data), data))

    site.stateless = True
    site.next("tools/call", *[chunked] * 10)
    client = connect(max_connections=1, timeout=None)
    assert {client.call("echo", HI).text for _ in range(10)} == {"hi"}
    assert len(site.connections) <= 2
    site.next("tools/call", lambda r: (r.stream(answer(r.message)), r.wait_for_hangup()))
    assert [client.call("echo", HI).text for _ in range(2)] == ["hi", "hi"]


def test_retry_after_is_honoured_within_the_deadline(site, connect):
    client = connect()
    site.next("tools/call", says(429, Retry_After=0.2), says(503, rpc_error(1, ""), Retry_After=0))
    began = time.monotonic()
    assert client.call("echo", HI).text == "hi" and time.monotonic() - began >= 0.2
    site.next("tools/call", says(429, Retry_After=3600))
    with pytest.raises(mcpkit.HTTPError) as caught:
        client.call("echo", HI)
    assert (caught.value.retry_after, caught.value.outcome_unknown) == (3600, False)


# Resuming.


def test_cut_stream_is_resumed_after_the_servers_pause_and_never_posted_again(site, connect):
    client = connect()
    eventually(lambda: site.got("GET"))
    site.next("tools/call", streams("id: é1\nretry: 150\ndata:\n\n".encode()))
    site.next("GET", says(503), streams(b"id: 2\nretry: 1\n\n"))
    site.next("GET", lambda request: request.stream(answer(site.got("tools/call")[0].message)))
    began = time.monotonic()
    assert client.call("echo", HI).text == "hi" and time.monotonic() - began >= 0.3
    ids = [seen.headers["Last-Event-ID"].encode("latin-1").decode() for seen in site.got("GET")[1:]]
    assert (ids, len(site.got("tools/call"))) == (["é1", "é1", "2"], 1)


@pytest.mark.parametrize("refusals", [[says(404)], [says(401)], [says(200)], [says(502)] * 4])
def test_stream_that_cannot_be_resumed_leaves_the_outcome_unknown(site, connect, refusals):
    client = connect()
    eventually(lambda: site.got("GET"))
    site.next("tools/call", streams(b"id: 1\nretry: 1\n\n"))
    site.next("GET", *refusals)
    assert fails(client, mcpkit.ConnectionLost, "not resumed").outcome_unknown
    assert len(site.got("tools/call")) == 2


def test_stateless_stream_is_not_resumed(site, connect):
    site.stateless = True
    site.next("tools/call", streams(b"id: 1\n\n"))
    fails(connect(), mcpkit.ConnectionLost)
    assert not site.got("GET")


def test_listening_stream_brings_notifications_and_requests_and_is_reopened(site, connect):
    def note(word):
        return event({"jsonrpc": "2.0", "method": word})

    heard, ping = queue.Queue(), {"jsonrpc": "2.0", "id": "p", "method": "ping"}
    site.next("GET", streams(b"retry: 1\ndata: junk\n\nid: 7\n", note("a")), says(409))
    site.next("GET", streams(note("b"), ping))
    connect(on_notification=lambda method, _: heard.put(method))
    assert [heard.get(timeout=30), heard.get(timeout=30)] == ["a", "b"]
    assert site.got("GET")[2].headers["Last-Event-ID"] == "7"
    assert eventually(lambda: site.got("POST"))[0].message == {
        "jsonrpc": "2.0",
        "id": "p",
        "result": {},
    }


def test_listening_stream_outlives_an_expired_token_and_a_forgotten_id(site, connect):
    heard = queue.Queue()
    site.next("GET", streams(b"retry: 1\nid: 7\n\n"), says(401), says(400))
    site.next("GET", streams({"jsonrpc": "2.0", "method": "still here"}))
    connect(on_notification=lambda method, _: heard.put(method))
    assert heard.get(timeout=30) == "still here"
    assert [seen.headers["Last-Event-ID"] for seen in site.got("GET")[:4]] == [None, "7", "7", None]


def test_healthy_listening_stream_is_reopened_with_no_back_off(site, connect, monkeypatch):
    monkeypatch.setattr(
        "mcpkit.transports.streams.Attempts", functools.partial(Attempts, healthy_after=0)
    )
    monkeypatch.setattr(
        "mcpkit.transports.streams._LISTEN_RETRY", mcpkit.Retry(backoff=900, max_backoff=900)
    )
    heard = queue.Queue()
    site.next("GET", *[streams()] * 8, streams({"jsonrpc": "2.0", "method": "late"}))
    connect(on_notification=lambda method, _: heard.put(method))
    assert heard.get(timeout=30) == "late"


def test_listening_stream_outlives_a_proxys_page_during_a_deployment(site, connect):
    heard, page = queue.Queue(), says(200, b"Back soon", Content_Type="text/html")
    site.next("GET", streams(b"retry: 1\n\n"), page, streams({"jsonrpc": "2.0", "method": "back"}))
    connect(on_notification=lambda method, _: heard.put(method))
    assert heard.get(timeout=30) == "back"


def test_listening_stream_outlives_a_server_that_thinks_it_is_still_open(site, connect):
    heard = queue.Queue()
    site.next("GET", streams(b"retry: 1\n\n"), *[says(400, b"session already exists")] * 2)
    site.next("GET", streams({"jsonrpc": "2.0", "method": "back"}))
    connect(on_notification=lambda method, _: heard.put(method))
    assert heard.get(timeout=30) == "back"


@pytest.mark.parametrize("status", [404, 406])
def test_server_with_no_listening_stream_keeps_its_session(site, connect, status):
    site.next("GET", says(status))
    client = connect()
    eventually(lambda: site.got("GET"))
    assert client.call("echo", HI).text == "hi" and len(site.got("initialize")) == 1


def test_listening_stream_finds_a_lost_session_but_spares_the_call_under_way(site, connect):
    lost, calling = queue.Queue(), threading.Event()

    def slow(request):
        calling.set()
        eventually(lambda: len(site.got("GET")) >= 4)
        request.reply(200, answer(request.message))

    site.next("GET", lambda request: (request.stream(b"retry: 1\nid: 1\n\n"), calling.wait()))
    site.next("GET", *[says(404)] * 500)
    site.next("tools/call", slow)
    client = connect(on_reconnect=lost.put)
    assert client.call("echo", HI).text == "hi"
    eventually(lambda: "idle" in repr(client) or not lost.empty())
    assert client.call("echo", HI).text == "hi"
    assert isinstance(lost.get(timeout=30), mcpkit.SessionExpired)


def test_reply_to_the_server_is_sent_again_if_it_was_turned_away(site, connect):
    site.next("GET", streams({"jsonrpc": "2.0", "id": "p", "method": "ping"}))
    site.next("POST", says(429, Retry_After=0))
    connect()
    eventually(lambda: len(site.got("POST")) == 2)
    assert [seen.message["id"] for seen in site.got("POST")] == ["p", "p"]


# Sessions.


def test_session_is_named_in_all_that_follows_and_deleted_at_close(site, connect, monkeypatch):
    monkeypatch.setattr("mcpkit.transports.posting.CLOSING_SECONDS", 60)
    with connect() as client:
        client.call("echo", HI)
        eventually(lambda: site.got("GET"))
    later = [seen.headers for seen in site.seen[2:]]
    assert {(one["Mcp-Session-Id"], one["MCP-Protocol-Version"]) for one in later} == {
        ("s1", "2025-11-25")
    }
    assert len(site.got("DELETE")) == 1


def test_session_is_deleted_at_exit_even_where_no_thread_can_start(site):
    script = f"""if True:
        import atexit, threading, mcpkit
        from mcpkit.transports import posting
        from mcpkit.wire import http_adapter
        posting.CLOSING_SECONDS = 60
        http_adapter._LONGEST_IDLE = 0  # so that the DELETE needs a name look-up too
        client = mcpkit.connect("http://localhost:{site.server_port}")
        client.call("echo", {HI})
        def as_in_python_3_12(_):
            raise RuntimeError("can't create new thread at interpreter shutdown")
        atexit.register(setattr, threading.Thread, "start", as_in_python_3_12)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert eventually(lambda: site.got("DELETE"))[0].headers["Mcp-Session-Id"] == "s1"


def test_close_does_not_wait_for_a_server_that_ignores_the_delete(site, connect):
    site.next("DELETE", lambda request: request.wait_for_hangup())
    connect(timeout=None).close()
    eventually(lambda: site.got("DELETE"))


def test_no_request_overtakes_initialized(site, connect):
    gate = threading.Event()
    site.next("notifications/initialized", lambda request: (gate.wait(), request.reply(202)))
    client = connect(validate=False)
    with pytest.raises(mcpkit.Timeout) as caught:
        client.call("echo", HI, timeout=0.2)
    gate.set()
    assert not caught.value.outcome_unknown
    assert client.call("echo", HI).text == "hi" and len(site.got("tools/call")) == 1


def test_session_whose_initialized_was_lost_is_replaced(site, connect):
    site.next("notifications/initialized", lambda request: request.drop())
    assert connect().call("echo", HI).text == "hi"
    assert [seen.headers["Mcp-Session-Id"] for seen in site.got("tools/call")] == ["s2"]


@pytest.mark.parametrize(
    "refusal",
    [
        says(404),
        says(400, rpc_error(-32000, "Bad Request: No valid session ID provided")),
        says(400, b"Invalid session ID\n"),
        says(401, b"Unauthorized: Session not found"),
    ],
)
def test_forgotten_session_costs_one_handshake_for_all_threads(site, connect, refusal):
    lost, together = queue.Queue(), threading.Barrier(8)
    client = connect(on_reconnect=lost.put, retry=mcpkit.Retry(attempts=1), validate=False)
    site.next("tools/call", *[lambda request: (together.wait(), refusal(request))] * 8)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: client.call("echo", HI).text, range(8))) == {"hi"}
    assert (len(site.got("initialize")), len(site.got("tools/call"))) == (2, 16)
    assert isinstance(lost.get(timeout=30), mcpkit.SessionExpired)


@pytest.mark.parametrize(
    "script",
    [says(400, rpc_error(-32000, "Invalid session ID")), says(404, rpc_error(-32602, "No"))],
)
def test_tools_own_error_is_not_taken_for_a_lost_session(site, connect, script):
    site.next("tools/call", script)
    fails(connect(), mcpkit.RemoteError)
    assert len(site.got("initialize")) == 1


@either_era
def test_server_of_the_other_era_may_take_over(site, connect, stateless):
    site.stateless = stateless
    client = connect()
    client.call("echo", HI)
    before, site.stateless, site.session = client.protocol_version, not stateless, None
    assert client.call("echo", HI).text == "hi" and client.protocol_version != before


@pytest.mark.parametrize("era", ["sessions", "stateless"])
def test_restart_under_16_threads_loses_no_read_and_repeats_no_write(tmp_path, era):
    harness, over, written = Harness(tmp_path, era), threading.Event(), []

    def work(thread):
        for key in (f"{thread}-{number}" for number in itertools.count()):
            if over.is_set():
                return
            assert client.call("read", {"key": "read"}).text == "read"
            try:
                written.append(client.call("write", {"key": key}).text)
            except mcpkit.ConnectionLost as error:
                assert error.outcome_unknown

    def let_them_work():
        goal = len(written) + 48
        eventually(lambda: len(written) > goal or any(worker.done() for worker in workers))

    with contextlib.ExitStack() as stack, contextlib.ExitStack() as first:
        port = first.enter_context(unruly_remote.serve("http", harness))
        # It waits for the port, so that the gap is short however slowly Python starts.
        stack.enter_context(unruly_remote.serve("http", harness, port))
        client = stack.enter_context(harness).connect()
        pool = stack.enter_context(concurrent.futures.ThreadPoolExecutor(16))
        stack.callback(over.set)
        workers = [pool.submit(work, thread) for thread in range(16)]
        let_them_work()
        first.close()
        let_them_work()
    assert [worker.result() for worker in workers] == [None] * 16
    runs = [run for run in harness.events("ran") if run["key"] != "read"]
    keys = [run["key"] for run in runs]
    assert len(keys) == len(set(keys)) and set(written) <= set(keys)
    assert len({run["pid"] for run in runs}) == 2


# The pool, and the channels that many calls share.


@pytest.fixture
def unruly(tmp_path, keep):
    def start(kind, *quirks):
        harness = Harness(tmp_path, *quirks)
        keep(unruly_remote.serve(kind, harness))
        return keep(harness)

    return start


def test_full_pool_queues_calls_but_holds_up_no_reply_or_cancellation(unruly):
    server = unruly("http")
    client = server.connect(max_connections=1, roots=[])
    assert client.call("ask", {"method": "roots/list", "params": {}}).json() == {"roots": []}
    hanging = client.submit("hang")
    server.wait_for("hanging")
    with pytest.raises(mcpkit.Timeout) as caught:
        client.call("write", {"key": "queued"}, timeout=0.1)
    hanging.cancel()
    server.wait_for("cancelled")
    assert client.call("echo", HI).text == "hi"
    assert (caught.value.outcome_unknown, server.runs("queued")) == (False, 0)


def test_subscriptions_take_no_place_in_the_pool(unruly):
    client, updates = unruly("http", "stateless").connect(max_connections=1), queue.Queue()
    client.subscribe("note://a", updates.put)
    client.call("touch", {"uri": "note://a"})
    assert updates.get(timeout=30) == "note://a"


@pytest.mark.parametrize("kind", ["http", "sse", "websocket"])
def test_huge_or_garbled_reply_fails_its_own_call_only(unruly, kind):
    server = unruly(kind)
    client = server.connect(max_size=100_000)
    bystander = client.submit("hang")
    with pytest.raises(mcpkit.MessageTooLarge):
        client.call("big", {"size": 1_000_000})
    with pytest.raises(mcpkit.ProtocolError, match="not JSON"):
        client.call("raw", {"data": '{"jsonrpc":"2.0","id":ID,"result":{oops', "reply": False})
    client.call("release")
    assert bystander.result().text == "late"


def test_warm_call_runs_through_one_file_for_each_step_of_the_http_layer(site, connect):
    files, watching = set(), threading.Event()

    def note(frame, *_):
        if watching.is_set():
            files.add(pathlib.Path(frame.f_code.co_filename))

    site.stateless = True
    threading.setprofile(note)
    sys.setprofile(note)
    try:
        (client := connect()).call("echo", HI)
        watching.set()
        client.call("echo", HI)
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
        watching.clear()
    ours = {file.name for file in files.copy() if file.parent.name in ("wire", "transports")}
    assert ours - {"test_remote.py"} == {
        "fallback.py",
        "posting.py",
        "streamable.py",
        "http.py",
        "http_sender.py",
        "http_adapter.py",
        "sockets.py",
    }


# Choosing a transport.


def test_old_sse_is_found_by_itself_unless_another_transport_is_pinned(unruly):
    server = unruly("sse")
    for transport in None, "sse":
        assert server.connect(transport=transport).call("echo", HI).text == "hi"
    with pytest.raises(mcpkit.HTTPError, match="405"):
        server.connect(transport="http")


@pytest.mark.parametrize("answer_to_post", [says(405), streams(b"event: endpoint\ndata: /m\n\n")])
def test_sse_endpoint_at_another_origin_gets_nothing(site, connect, keep, answer_to_post):
    other = keep(Scripted())
    site.next("initialize", answer_to_post)
    site.next("GET", streams(f"event: endpoint\ndata: {other.url}/m?s=1\n\n".encode()))
    with pytest.raises(mcpkit.ProtocolError, match=f"{other.url}/m, which is another origin"):
        connect(headers={"Key": "k"})
    assert not other.connections


@pytest.mark.parametrize(("status", "code"), [(405, -32000), (405, -32601), (400, -32600)])
def test_old_sse_is_found_behind_a_json_rpc_refusal_and_its_last_event_is_taken(
    site, connect, status, code
):
    replies = queue.Queue()

    def old(request):
        if request.command == "GET":
            request.stream(b"event: endpoint\ndata: /messages\n\n")
            while "content" not in (reply := replies.get(timeout=30))["result"]:
                request.write(reply)
            request.write(event(reply)[:-1])
        elif request.path == "/messages":
            request.reply(202)
            if "id" in request.message:
                replies.put(answer(request.message))
        else:
            request.reply(status, rpc_error(code, "Method not allowed."))

    site.script = old
    assert connect().call("echo", HI).text == "hi"


@pytest.mark.parametrize(("status", "code"), [(400, -32020), (405, -32021), (404, -32601)])
def test_newer_servers_refusal_is_not_taken_for_old_sse(site, connect, status, code):
    site.script = says(status, rpc_error(code, "No"))
    with pytest.raises(mcpkit.RemoteError):
        connect()
    assert not site.got("GET")


def test_stream_that_names_no_endpoint_does_not_hide_the_refusal(site, connect, monkeypatch):
    monkeypatch.setattr("mcpkit.transports.fallback._ENDPOINT_SECONDS", 0.05)
    site.next("initialize", says(400, rpc_error(-32000, "Bad client")))
    site.next("GET", lambda request: (request.stream(), request.wait_for_hangup()))
    with pytest.raises(mcpkit.RemoteError, match="Bad client"):
        connect(timeout=None)


def test_the_older_transport_is_tried_once_however_many_revisions_are_refused(site, connect):
    site.next("initialize", *[says(400, rpc_error(-32602, "Unsupported protocol version"))] * 2)
    site.next("GET", says(405), says(502))
    assert connect(retry=mcpkit.Retry(attempts=1)).call("echo", HI).text == "hi"


def test_passing_fault_in_the_probe_does_not_hide_a_stateless_server(site, connect):
    site.stateless = True
    site.next("server/discover", says(502))
    assert connect().protocol_version == "2026-07-28"


def test_lost_probe_is_sent_again_and_does_not_settle_for_an_older_revision(site, connect):
    site.stateless = True
    site.next("server/discover", lambda request: request.drop())
    assert connect().protocol_version == "2026-07-28"
    assert not site.got("initialize")


@pytest.mark.parametrize(
    ("kind", "probe"), [("http", "die"), ("sse", "die"), ("sse", "ignore"), ("websocket", "die")]
)
def test_older_server_connects_whatever_it_makes_of_the_probe(unruly, kind, probe):
    pinned = {"transport": kind}  # or the probe would never reach an SSE server
    assert unruly(kind, f"probe={probe}").connect(**pinned).protocol_version == "2025-11-25"


def test_slow_probe_is_still_waited_for_once_initialize_is_refused(site, connect):
    refused = threading.Event()
    site.stateless = True
    site.next("server/discover", lambda r: (refused.wait(), r.reply(200, answer(r.message))))
    site.next("initialize", lambda r: (r.reply(400, rpc_error(-32601, "No")), refused.set()))
    assert connect(timeout=8).protocol_version == "2026-07-28"


def test_advice_to_log_in_names_the_users_url_and_not_the_servers_choice(site, connect):
    site.next("server/discover", says(307, Location="/mcp;reboot"), says(401))
    site.next("initialize", says(307, Location="/mcp;reboot"), says(401))
    with pytest.raises(mcpkit.AuthError, match=f"`mcpkit login {site.url}/mcp`"):
        connect()


def test_wrong_path_reports_the_first_refusal(site, connect):
    site.script = lambda request: request.reply(404, f"Cannot {request.command}".encode())
    with pytest.raises(mcpkit.HTTPError, match="404 Not Found: Cannot POST"):
        connect()


@pytest.mark.parametrize(("scheme", "transport"), [("http", None), ("http", "sse"), ("ws", None)])
class TestConnecting:
    def test_401_says_how_to_log_in(self, site, scheme, transport):
        site.script = says(401, WWW_Authenticate="Bearer")
        with pytest.raises(mcpkit.AuthError, match=f"mcpkit login {site.url}/mcp`"):
            mcpkit.connect(f"{site.url.replace('http', scheme)}/mcp?key=1", transport=transport)

    def test_nobody_listening_is_told_at_once(self, refusing_port, scheme, transport):
        url = f"{scheme}://127.0.0.1:{refusing_port}"
        with pytest.raises(mcpkit.ConnectFailed, match="refused"):
            mcpkit.connect(url, transport=transport, timeout=None)

    def test_stalled_tls_stretches_neither_the_call_nor_close(self, keep, scheme, transport):
        url = f"{scheme}s://127.0.0.1:{keep(unanswered_port()).getsockname()[1]}"
        with mcpkit.Client(url, transport=transport, timeout=None) as client:
            with pytest.raises(mcpkit.Timeout) as caught:
                client.call("echo", timeout=0.2)
            assert not caught.value.outcome_unknown


@pytest.mark.parametrize(
    ("url", "options", "words"),
    [
        ("ftp://me:hunter2@127.0.0.1/", {}, "not a usable URL"),
        ("http://127.0.0.1:port/?key=hunter2", {}, "not a usable URL"),
        ("http://me:hunter2/x@127.0.0.1/", {}, "not a usable URL"),
        ("http://", {}, "not a usable URL"),
        ("http://127.0.0.1", {"header": {}}, 'Did you mean "headers"'),
        ("http://127.0.0.1", {"transport": "websocket"}, '"http" or "sse"'),
        ("http://127.0.0.1", {"max_connections": 0}, "above 0"),
        ("ws://127.0.0.1", {"verify": "missing.pem"}, "missing.pem"),
    ],
)
def test_mistake_is_refused_when_the_client_is_made(url, options, words):
    with pytest.raises(mcpkit.ConfigError, match=words) as caught:
        mcpkit.Client(url, **options)
    assert "hunter2" not in str(caught.value)


def test_client_with_a_session_travels_and_its_name_holds_no_secret(site, keep):
    (own := requests.Session()).headers["X-Own"] = "1"
    url = site.url.replace("//", "//me:hunter2@") + "/hunter2?key=hunter2"
    copy = keep(pickle.loads(pickle.dumps(mcpkit.Client(url, session=own))))
    assert copy.call("echo", HI).text == "hi" and "hunter2" not in repr(copy)
    assert all(seen.headers["X-Own"] for seen in site.seen)


def lists_a_header(request):
    reply = copy.deepcopy(answer(request.message))
    reply["result"]["tools"][0]["inputSchema"]["properties"]["message"]["x-mcp-header"] = "Said"
    request.reply(200, reply)


def test_lost_listing_does_not_cost_a_call_its_headers(site, connect):
    site.stateless = True
    site.next("tools/list", lambda request: request.drop(), lists_a_header)
    connect().call("echo", HI, validate=False)
    assert [seen.headers["Mcp-Param-Said"] for seen in site.got("tools/call")] == ["hi"]


def test_call_refused_for_its_headers_lists_again_although_the_last_listing_failed(site, connect):
    site.stateless = True
    site.next("tools/list", says(400, rpc_error(-32603, "Not now")), lists_a_header)
    site.next("tools/call", says(400, rpc_error(-32020, "Missing header")))
    assert connect().call("echo", HI).text == "hi"
    assert [seen.headers["Mcp-Param-Said"] for seen in site.got("tools/call")] == [None, "hi"]
