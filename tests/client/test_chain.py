"""What travels with a call, and the middleware that wraps it."""

import concurrent.futures
import contextlib
import contextvars
import pickle
import queue
import sys
import threading
from pathlib import Path

import pytest

import mcpkit
from tests.support import unruly_remote
from tests.support.harness import Harness
from tests.support.many_users import PerUser
from tests.support.scripted_http import keep as keep
from tests.support.waiting import eventually
from tests.transports.test_remote import Site

HI = {"message": "hi"}
ELICIT = {"method": "elicitation/create", "params": {}}
USER = contextvars.ContextVar("user", default=None)


@contextlib.contextmanager
def acting_as(user):
    token = USER.set(user)
    yield
    USER.reset(token)


def passing(call, send):
    return send(call)


@pytest.fixture(params=["call", "submit"])
def invoke(request):
    if request.param == "call":
        return lambda client, *args, **options: client.call(*args, **options)
    return lambda client, *args, **options: client.submit(*args, **options).result()


# Meta, headers and ping.


def test_meta_joins_the_requests_own_where_ours_wins(either_era):
    client, meta = either_era.connect(), {"tenant": "acme", "progressToken": "mine"}
    meta["io.modelcontextprotocol/protocolVersion"] = "mine"
    group = mcpkit.ClientGroup({"u": client})
    client.call("echo", HI, meta=meta, on_progress=print)
    list(client.map("echo", [HI], meta=meta))
    client.request("tools/call", {"name": "pid"}, meta=meta)
    group.call("u_pid", meta=meta), group.submit("u_pid", meta=meta).result()
    sent = [message["params"]["_meta"] for message in either_era.received("tools/call")]
    assert [one["tenant"] for one in sent] == ["acme"] * 5
    assert sent[0]["progressToken"] != "mine"
    is_stateless = client.protocol_version == "2026-07-28"
    version = sent[0]["io.modelcontextprotocol/protocolVersion"]
    assert version == ("2026-07-28" if is_stateless else "mine")


@pytest.mark.parametrize("stateless", [False, True])
def test_headers_go_with_that_call_alone_and_never_replace_ours(keep, invoke, stateless):
    site = keep(Site())
    site.stateless = stateless
    client = keep(mcpkit.connect(site.url, headers={"X-Team": "a"}))
    given = {"Idempotency-Key": "k1", "x-team": "b", "mcp-protocol-version": "mine"}
    invoke(client, "echo", HI, headers=given)
    invoke(client, "echo", HI)
    first, second = (seen.headers for seen in site.got("tools/call"))
    assert (first["Idempotency-Key"], first.get_all("X-Team")) == ("k1", ["b"])
    assert first.get_all("MCP-Protocol-Version") == [client.protocol_version]
    assert (second["Idempotency-Key"], second["X-Team"]) == (None, "a")


def test_command_refuses_credentials_that_it_cannot_be_sent(unruly):
    server = unruly()
    client = server.connect()
    assert client.call("echo", HI, headers={"Idempotency-Key": "k1"}).text == "hi"
    with pytest.raises(mcpkit.ConfigError, match="Authorization") as caught:
        client.call("echo", HI, headers={"Authorization": "Bearer hunter2"})
    assert "hunter2" not in str(caught.value) and len(server.received("tools/call")) == 1


@pytest.mark.parametrize(
    "option", [{"meta": [1]}, {"meta": {"a": 1j}}, {"headers": "a"}, {"headers": {"A": "b\nc"}}]
)
def test_unusable_meta_or_headers_fail_in_the_caller(option):
    with pytest.raises(ValueError):
        mcpkit.Client("server").submit("tool", **option)


def test_ping_makes_one_round_trip_on_any_revision(either_era):
    client = either_era.connect()
    method = "ping" if client.protocol_version < "2026" else "server/discover"
    before = len(either_era.received(method))
    assert 0 < client.ping() < 30
    assert len(either_era.received(method)) == before + 1


# Middleware.


def test_first_is_outermost_and_every_request_but_the_handshake_is_seen(either_era):
    seen = []

    def named(name):
        def middleware(call, send):
            seen.append((name, call.method, threading.get_ident()))
            return send(call)

        return middleware

    client = either_era.connect(middleware=[named("outer"), named("inner")])
    client.call("echo", HI)
    client.list_prompts(), client.subscribe("note://a", print)
    methods = ["tools/call", "prompts/list", "resources/subscribe"]
    me = threading.get_ident()
    assert seen == [(name, method, me) for method in methods for name in ("outer", "inner")]


def test_it_runs_once_outside_retries_and_rounds_and_sees_failure_as_a_result(either_era, invoke):
    seen = []

    def audit(call, send):
        result = send(call)
        seen.append((call.server, call.tool, result.get("isError")))
        return result

    client = either_era.connect(middleware=[audit], on_elicitation=lambda _: True)
    invoke(client, "read", {"key": "k", "drops": 1})
    invoke(client, "ask", ELICIT)
    with pytest.raises(mcpkit.ToolError):
        invoke(client, "fail")
    tools = [one for one in seen if one[1]]
    assert tools == [("unruly", "read", None), ("unruly", "ask", None), ("unruly", "fail", True)]


def test_what_it_adds_is_validated_and_sent(unruly, invoke):
    def inject(call, send):
        if call.tool:
            call.params["arguments"].setdefault("message", Path("added"))
            call.meta["user"] = USER.get()
        return send(call)

    server = unruly()
    client = server.connect(middleware=[inject])
    with acting_as("ada"):
        assert invoke(client, "echo").text == "added"
    assert server.received("tools/call")[0]["params"]["_meta"] == {"user": "ada"}
    with pytest.raises(mcpkit.InvalidArguments):
        invoke(client, "echo", {"message": 5})


def test_it_may_answer_or_raise_with_no_server_at_all(invoke):
    answers = {"a": {"content": [{"type": "text", "text": "canned"}]}, "forgot": None}
    with mcpkit.Client("no-such-server", middleware=[lambda call, _: answers[call.tool]]) as client:
        assert invoke(client, "a").text == "canned"
        with pytest.raises(KeyError):
            invoke(client, "b")
        with pytest.raises(mcpkit.ConfigError, match="must return a dict"):
            invoke(client, "forgot")


def test_it_may_turn_a_time_out_into_a_result(unruly, invoke):
    def fall_back(call, send):
        try:
            return send(call)
        except mcpkit.Timeout:
            return {"content": [{"type": "text", "text": "later"}]}

    client = unruly().connect(middleware=[fall_back], validate=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mcpkit.client.middleware._GRACE_SECONDS", 30)
        assert invoke(client, "hang", timeout=0.5).text == "later"


def test_cancelling_reaches_the_server_and_middleware_cannot_send_again(unruly):
    ended = queue.Queue()

    def stubborn(call, send):
        for _ in range(2):
            with contextlib.suppress(concurrent.futures.CancelledError):
                return send(call)
        ended.put(True)

    server = unruly()
    future = server.connect(middleware=[stubborn], validate=False).submit("hang")
    server.wait_for("hanging")
    assert future.cancel() and ended.get(timeout=30)
    server.wait_for("cancelled")
    assert len(server.received("tools/call")) == 1


def test_call_that_is_cancelled_during_its_listing_is_never_sent(unruly):
    ended = threading.Event()

    def tell_of_end(call, send):
        try:
            return send(call)
        finally:
            ended.set()

    server = unruly("list=hang")
    client = server.connect(middleware=[tell_of_end])
    future = client.submit("pid")
    eventually(lambda: server.received("tools/list"))
    assert future.cancel() and ended.wait(30) and client.ping()
    assert server.received("tools/call") == []


def test_it_may_hold_a_lock_around_every_send(either_era, invoke):
    lock = threading.Lock()

    def one_at_a_time(call, send):
        assert lock.acquire(timeout=10), "it was entered from inside its own send"
        try:
            return send(call)
        finally:
            lock.release()

    client = either_era.connect(middleware=[one_at_a_time])
    with pytest.raises(mcpkit.InvalidArguments):
        invoke(client, "echo", {"message": 5})
    assert invoke(client, "echo", HI).text == client.tools.echo(**HI).text == "hi"


def test_handlers_call_times_out_if_it_needs_a_lock_that_the_asking_call_holds(either_era, invoke):
    lock = threading.Lock()

    def one_at_a_time(call, send):
        assert lock.acquire(timeout=10), "nothing ended the wait"
        try:
            return send(call)
        finally:
            lock.release()

    def on_elicitation(params):
        with pytest.raises(mcpkit.Timeout, match="lock") as raised:
            client.call("write", {"key": "inner"}, timeout=0.05)
        return {"may_have_run": raised.value.outcome_unknown}

    client = either_era.connect(middleware=[one_at_a_time], on_elicitation=on_elicitation)
    answer = invoke(client, "ask", {"method": "elicitation/create", "params": {}}).json()
    assert answer["content"] == {"may_have_run": False}
    assert client.call("echo", HI).text == "hi"
    client.close()  # which waits for the middleware of the inner call
    assert either_era.runs("inner") == 0


def test_handlers_call_passes_middleware_and_has_its_progress_in_its_own_thread(unruly):
    seen, threads = [], []

    def note(call, send):
        seen.append(call.tool)
        return send(call)

    def on_progress(progress):
        threads.append(threading.get_ident())

    def on_elicitation(params):
        client.call("progress", {"steps": 2}, on_progress=on_progress)
        return {"is_own_thread": threads == [threading.get_ident()] * 2}

    client = unruly().connect(middleware=[note], on_elicitation=on_elicitation)
    answer = client.call("ask", {"method": "elicitation/create", "params": {}}).json()
    assert (answer["content"], seen) == ({"is_own_thread": True}, ["ask", "progress"])


def test_it_sees_a_kept_listing_whole_and_its_edits_are_not_kept(unruly):
    def hide_from_guests(call, send):
        result = send(call)
        if USER.get() == "guest":
            result["tools"][:] = [tool for tool in result["tools"] if tool["name"] == "echo"]
        return result

    server = unruly("sessions")
    client = server.connect(middleware=[hide_from_guests])
    everything, requests = client.list_tools(), len(server.received("tools/list"))
    with acting_as("guest"):
        assert [tool.name for tool in client.list_tools()] == dir(client.tools) == ["echo"]
    assert client.list_tools() == everything
    assert len(server.received("tools/list")) == requests > 1


def test_listing_for_validation_has_the_calls_headers_but_not_its_idempotency_key(keep):
    site = keep(Site())
    headers = {"X-Team": "a", "Idempotency-Key": "k1"}
    keep(mcpkit.connect(site.url)).call("echo", HI, headers=headers, meta={"tenant": "acme"})
    [listing] = site.got("tools/list")
    assert (listing.headers["X-Team"], listing.headers["Idempotency-Key"]) == ("a", None)
    assert listing.message["params"]["_meta"]["tenant"] == "acme"


def test_listing_is_not_reused_for_a_view_with_other_meta(unruly):
    server = unruly("sessions")
    client = server.connect()
    for tenant in "a", "a", "b":
        client.with_options(meta={"tenant": tenant}).list_tools()
    first_pages = [one for one in server.received("tools/list") if "cursor" not in one["params"]]
    assert [one["params"]["_meta"]["tenant"] for one in first_pages] == ["a", "b"]


def test_error_that_follows_a_send_never_says_that_nothing_ran(unruly, invoke):
    def audit(call, send):
        if call.tool == "echo":
            send(call)
        raise mcpkit.ConnectFailed("The audit log is down.")

    def try_twice(call, send):
        with contextlib.suppress(mcpkit.Timeout):
            return send(call)
        return send(call)

    audited = unruly().connect(middleware=[audit], validate=False)
    for tool, has_run in ("echo", True), ("pid", False):
        with pytest.raises(mcpkit.ConnectFailed) as caught:
            invoke(audited, tool, HI)
        assert caught.value.outcome_unknown is has_run
    with pytest.raises(mcpkit.Timeout) as caught:
        invoke(unruly().connect(middleware=[try_twice], validate=False), "hang", timeout=1)
    assert caught.value.outcome_unknown


def test_failing_progress_callback_ends_no_submitted_call(caplog):
    server = mcpkit.Server("counter")

    @server.tool
    def count(context: mcpkit.Context) -> str:
        context.progress(1)
        return "counted"

    with mcpkit.connect(server, middleware=[passing]) as client:
        assert client.submit("count", on_progress=lambda _: 1 / 0).result().text == "counted"
    assert "ZeroDivisionError" in caplog.text


def test_future_times_out_although_its_middleware_is_stuck(unruly):
    gate, server = threading.Event(), unruly()
    client = server.connect(middleware=[lambda call, send: gate.wait() and send(call)])
    error = client.submit("pid", timeout=0.1).exception()
    gate.set()
    client.close()
    assert (type(error), error.outcome_unknown) == (mcpkit.Timeout, False)
    assert server.received("tools/call") == []


def test_only_with_middleware_does_a_submitted_call_hold_a_thread(unruly):
    for middleware, threads in ([], 0), ([passing], 3):
        server = unruly()
        client = server.connect(middleware=middleware)
        futures = [client.submit("hang") for _ in range(3)]
        server.wait_for("hanging", 3)
        assert sum("mcpkit middleware" in one.name for one in threading.enumerate()) == threads
        client.close()
        assert {type(future.exception()) for future in futures} == {mcpkit.ClientClosed}


def test_it_is_checked_when_given_and_goes_into_a_pickle(unruly):
    for wrong in passing, [5]:
        with pytest.raises(mcpkit.ConfigError, match="middleware="):
            mcpkit.Client("server", middleware=wrong)
    pickled = pickle.dumps(unruly().client(middleware=[passing]))
    with pickle.loads(pickled) as copy:
        assert b"passing" in pickled and copy.call("echo", HI).text == "hi"


def test_repr_shows_no_secret():
    call = mcpkit.Call("s", "tools/call", {"name": "t"}, headers={"Cookie": "hunter2"})
    assert repr(call) == "<Call 't' on 's'>"


# Context variables.


@pytest.mark.parametrize("kind", ["http", "sse", "websocket"])
def test_auth_sees_the_callers_context(keep, tmp_path, invoke, kind):
    seen, harness = [], Harness(tmp_path)
    keep(unruly_remote.serve(kind, harness))

    def auth(request):
        seen.append((USER.get(), b"tools/call" in (request.body or b"")))
        return request

    client = keep(harness).client(auth=auth)
    for user in "ada", "bob":
        with acting_as(user):
            invoke(client, "echo", HI)
    callers = [user for user, is_call in seen if is_call]
    assert seen[0][0] == "ada" and callers == ([] if kind == "websocket" else ["ada", "bob"])


def test_callbacks_see_it_where_the_wire_names_the_call_and_else_none(either_era, invoke):
    seen = queue.Queue()

    def note(what):
        return lambda *_: seen.put((what, USER.get()))

    with acting_as("opener"):
        client = either_era.connect(
            on_elicitation=note("question"),
            on_call=note("record"),
            on_notification=lambda method, _: method.endswith("progress") and note("told")(),
        )
    with acting_as("ada"):
        invoke(client, "ask", ELICIT)
        invoke(client, "progress", {"steps": 1}, on_progress=note("progress"))
        future = client.submit("hang")
    future.add_done_callback(note("done"))
    future.cancel()
    asked_as = "ada" if client.protocol_version == "2026-07-28" else None
    assert {seen.get(timeout=30) for _ in range(7)} == {
        ("question", asked_as),
        ("told", None),
        *((what, "ada") for what in ("record", "progress", "done")),
    }


def test_in_process_tool_sees_it_and_cannot_change_it(invoke):
    server = mcpkit.Server("local")
    server.add_tool(lambda: [USER.get(), USER.set("changed")][0], name="who")
    with mcpkit.connect(server) as client:
        for user in "ada", "bob":
            with acting_as(user):
                assert (invoke(client, "who").text, USER.get()) == (user, user)


# The length of the path.


@pytest.mark.parametrize("era", ["sessions", "stateless"])
@pytest.mark.parametrize(("kind", "most"), [("stdio", 13), ("http", 21)])
def test_warm_call_runs_through_few_files(keep, tmp_path, monkeypatch, kind, most, era):
    monkeypatch.delitem(sys.modules, "opentelemetry.context", raising=False)
    harness, files, package = Harness(tmp_path, era), set(), str(Path(mcpkit.__file__).parent)
    if kind == "http":
        keep(unruly_remote.serve(kind, harness))

    def record(frame, *_):
        files.add(frame.f_code.co_filename)

    threading.setprofile(record)
    try:
        client = keep(harness).connect()
        counts = []
        for _ in range(10):  # the least of several, since the handshake's threads may still run
            sys.setprofile(record)
            files.clear()
            assert client.call("echo", HI).text == "hi"
            sys.setprofile(None)
            counts.append([name for name in files.copy() if name.startswith(package)])
    finally:
        threading.setprofile(None)
        sys.setprofile(None)
    assert 5 < len(min(counts, key=len)) <= most, min(counts, key=len)


def test_request_may_have_a_name_that_is_no_text():
    def find(message):
        if message["method"] == "people/find":
            return {"jsonrpc": "2.0", "id": message["id"], "result": message["params"]}
        return usual("nobody", message)

    with PerUser() as site, mcpkit.connect(site.url) as client:
        usual, site.answer = site.answer, lambda _, message: find(message)
        client.list_tools()
        assert client.request("people/find", {"name": ["Ada"]}) == {"name": ["Ada"]}
