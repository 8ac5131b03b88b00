"""Many users through one client: what they share, and what they never do."""

import contextvars
import gc
import json
import os
import pickle
import queue
import subprocess
import sys
import threading
import weakref

import pytest
import requests

import mcpkit
from benchmarks.echo_server import answer
from mcpkit.client import sessions
from mcpkit.wire.identity import LoginAuth
from tests.support.many_users import PerUser, bearer, log_in_from_context, user
from tests.support.scripted_http import keep as keep
from tests.support.waiting import eventually

DEMO = [sys.executable, "-m", "mcpkit.demo"]
either_era = pytest.mark.parametrize("stateless", [False, True], ids=["sessions", "stateless"])


@pytest.fixture
def site(keep):
    return keep(PerUser())


@pytest.fixture
def connect(keep, site):
    return lambda **options: keep(mcpkit.Client(site.url, **options))


def as_user(client, name):
    return client.with_options(headers=bearer(name))


def who(client, **options):
    return client.call("whoami", **options).text


def with_user(name, function, *args):
    context = contextvars.copy_context()
    context.run(user.set, name)
    return context.run(function, *args)


def tools(client):
    return [tool.name for tool in client.list_tools()]


@either_era
def test_each_user_has_their_own_session_cookie_and_listing_on_shared_sockets(
    site, connect, stateless, monkeypatch
):
    monkeypatch.setattr("mcpkit.wire.http_adapter._LONGEST_IDLE", 1000)
    site.stateless, client, names = stateless, connect(), [f"u{n}" for n in range(10)]
    for name in names * 2:
        view = as_user(client, name)
        assert (who(view), tools(view)) == (name, ["whoami", f"for_{name}"])
        assert view.tools[f"for_{name}"]().text == name
    with pytest.raises(mcpkit.UnknownTool):
        as_user(client, "u0").call("for_u1")
    assert site.crossings == [] and len(site.connections) <= 3
    assert len(site.got("server/discover" if stateless else "initialize")) == 10
    assert not site.got("GET") and not site.got("subscriptions/listen")
    client.close()
    assert len(site.got("DELETE")) == (0 if stateless else 10)


@either_era
def test_credential_of_a_call_or_of_middleware_is_an_identity_too(site, connect, stateless):
    site.stateless, client = stateless, connect(middleware=[log_in_from_context])
    assert tools(client) == ["whoami", "for_nobody"]
    for name in "ann", "bob", "ann":
        context = contextvars.copy_context()
        context.run(user.set, name)
        assert context.run(tools, client) == ["whoami", f"for_{name}"]
        assert context.run(who, client) == who(client, headers=bearer(name)) == name
        assert context.run(dir, client.tools) == [f"for_{name}", "whoami"]
    assert (who(as_user(client, "bob")), who(client)) == ("bob", "nobody")
    assert (tools(client), site.crossings) == (["whoami", "for_nobody"], [])
    assert len(site.got("initialize")) == (0 if stateless else 3)
    with pytest.raises(mcpkit.ConfigError, match="with_options"):
        context.run(client.subscribe, "note://a", print)


@either_era
def test_ping_connects_with_the_credentials_of_middleware(site, connect, stateless):
    site.stateless, site.faults["nobody"] = stateless, lambda request: request.reply(401)
    assert with_user("ann", connect(middleware=[log_in_from_context]).ping) > 0
    assert {seen.headers["Authorization"] for seen in site.seen} == {"Bearer ann"}


def test_listing_that_was_refused_before_a_login_costs_no_validation_after_it(site, connect):
    site.faults["ann"] = lambda request: request.reply(401)
    view = as_user(connect(), "ann")
    with pytest.raises(mcpkit.AuthError):
        view.list_tools()
    del site.faults["ann"]
    with pytest.raises(mcpkit.UnknownTool):
        view.call("for_bob")


@pytest.mark.parametrize("prefix", ["", "a_"], ids=["client", "group"])
def test_first_user_of_middleware_is_not_shown_the_services_tools(connect, prefix):
    client = connect(headers=bearer("service"), middleware=[log_in_from_context])
    caller = mcpkit.ClientGroup({"a": client}) if prefix else client
    assert f"{prefix}for_service" in tools(caller)
    assert with_user("ann", dir, caller.tools) == [f"{prefix}for_ann", f"{prefix}whoami"]


def test_map_acts_for_whoever_made_it_and_not_for_whoever_takes_its_results(connect):
    client = connect(middleware=[log_in_from_context])
    results = with_user("ann", client.map, "whoami", [{}] * 3)
    assert [result.text for result in with_user("bob", list, results)] == ["ann"] * 3


def test_identity_is_equal_just_when_the_credentials_are_and_shows_none(connect):
    seen = []

    def note(call, send):
        seen.append(call.identity)
        return {}

    def identity(view, **options):
        view.request("ping", **options)
        return seen[-1]

    client, basic = connect(middleware=[note]), requests.auth.HTTPBasicAuth
    ann = identity(as_user(client, "hunter2"))
    assert ann == identity(client.with_options(headers={"AUTHORIZATION": "Bearer hunter2"}))
    assert ann == identity(client, headers={**bearer("hunter2"), "Idempotency-Key": "1"})
    assert ann == identity(as_user(client, "bob"), headers=bearer("hunter2"))
    assert identity(client) == identity(client.with_options(timeout=1, meta={"a": 1}))
    assert len({identity(client.with_options(auth=basic("a", "b"))) for _ in range(2)}) == 1
    others = [
        client,
        connect(middleware=[note]),
        as_user(client, "bob"),
        as_user(client, "hunter2").with_options(headers={"X-Tenant": "a"}),
        client.with_options(auth=basic("a", "b")),
        client.with_options(auth=basic("a", "c")),
        client.with_options(auth=("a", "b")),
    ]
    assert len({ann, *map(identity, others)}) == 8 and "hunter2" not in repr(ann)


@pytest.mark.parametrize("credential", [{"headers": {"X-Token": "t"}}, {"auth": lambda sent: sent}])
@pytest.mark.parametrize("service", ["auth", "header", "session", "netrc", "url"])
def test_view_never_acts_as_the_service(site, keep, private_home, service, credential):
    url, own, options = site.url, requests.Session(), {}
    if service == "auth":
        options = {"auth": ("service", "secret")}
    elif service == "header":
        options = {"headers": {**bearer("service"), "X-Api-Key": "k", "Cookie": "a=1"}}
    elif service == "session":
        own.auth, own.params, own.cookies["a"], own.headers["X-Api-Key"] = (
            ("s", "s"),
            {"key": 1},
            "1",
            "k",
        )
        options = {"session": own}
    elif service == "netrc":
        (private_home / ".netrc").write_text("machine 127.0.0.1 login service password secret")
    else:
        url = url.replace("//", "//service:secret@")
    client = keep(mcpkit.Client(url, **options))
    assert who(client.with_options(**credential)) == "nobody"
    for seen in site.seen:
        assert (seen.path, seen.headers["X-Api-Key"]) == ("/", None)
        assert "a=1" not in seen.headers.get("Cookie", "")
    assert "user" not in own.cookies
    assert who(client) == who(client.with_options(headers={"X-Tenant": "a"})) != "nobody"


def test_views_options_apply_to_its_calls_and_can_be_built_upon(site, connect):
    client = connect(headers={"X-App": "a", "X-Tenant": "none"})
    view = client.with_options(headers={"x-tenant": "t"}, meta={"a": 1, "b": 1}, timeout=None)
    view = as_user(view, "ann").with_options(meta={"b": 2}, retry=mcpkit.Retry(attempts=1))
    assert view.submit("whoami", meta={"c": 3}).result().text == "ann"
    sent = site.got("tools/call")[0]
    assert sent.message["params"]["_meta"] == {"a": 1, "b": 2, "c": 3}
    assert (sent.headers["X-App"], sent.headers.get_all("X-Tenant")) == ("a", ["t"])
    site.faults["ann"] = lambda request: request.reply(429)
    with pytest.raises(mcpkit.HTTPError):
        who(view)
    assert len(site.got("tools/call")) == 2
    site.faults["ann"] = lambda request: request.wait_for_hangup()
    with pytest.raises(mcpkit.Timeout, match=r"0\.1 s"):
        who(view.with_options(timeout=0.1))


def test_one_users_refusal_or_slow_login_holds_up_no_other(site, connect):
    client, waiting, go = connect(max_connections=2), [], threading.Event()

    def slow_login():
        return lambda request: (waiting.append(1), go.wait(), request)[-1]

    site.faults["eve"] = lambda request: request.reply(401)
    slow = [client.with_options(auth=slow_login()).submit("whoami") for _ in range(20)]
    try:
        eventually(lambda: len(waiting) >= 20)
        with pytest.raises(mcpkit.AuthError):
            who(as_user(client, "eve"))
        assert who(as_user(client, "ann")) == "ann"
    finally:
        go.set()
    assert {future.result().text for future in slow} == {"nobody"}


@either_era
def test_view_listens_once_it_subscribes_and_hears_only_its_own(site, connect, stateless):
    site.stateless, client, heard = stateless, connect(), queue.Queue()
    for name in "ann", "bob":
        as_user(client, name).subscribe("note://a", lambda _, name=name: heard.put(name))
    for name in "bob", "bob", "ann":
        site.update(name, "note://a")
        assert heard.get(timeout=30) == name
    assert len(site.got("subscriptions/listen" if stateless else "GET")) == 2


def test_subscription_outlasts_a_restart_that_begins_with_a_503(site, connect):
    def refuse_once(request):
        if request.message.get("method") != "resources/subscribe":
            return site.serve(request)
        del site.faults["ann"]
        return request.reply(503)

    as_user(connect(), "ann").subscribe("note://a", print)
    stream = eventually(lambda: site.streams.get("ann"))
    site.faults["ann"] = refuse_once
    site.sessions.clear()
    stream.put(None)
    eventually(lambda: len(site.got("resources/subscribe")) == 3)


def test_listener_reconnects_in_the_context_of_its_subscriber(site, connect):
    def sign(request):
        request.headers.update(bearer(user.get()))
        return request

    client = with_user("ann", connect(auth=sign).connect)
    with_user("ann", client.subscribe, "note://a", print)
    stream = eventually(lambda: site.streams.get("ann"))
    site.sessions.clear()
    stream.put(None)
    eventually(lambda: len(site.got("resources/subscribe")) == 2)
    assert {seen.headers["Authorization"] for seen in site.seen} == {"Bearer ann"}


@either_era
def test_users_connection_does_not_keep_their_web_request_alive(site, connect, stateless):
    site.stateless, web_request = stateless, threading.Event()
    reference, view = weakref.ref(web_request), as_user(connect(), "ann")
    assert with_user(web_request, who, view) == "ann"
    del web_request
    eventually(lambda: (gc.collect(), reference() is None)[1])


def test_least_recently_used_idle_identity_is_dropped_and_its_session_ended(
    site, connect, monkeypatch
):
    monkeypatch.setattr(sessions, "MAX_IDENTITIES", 4)
    client, go = connect(), threading.Event()
    as_user(client, "listening").subscribe("note://a", print)
    who(busy := as_user(client, "busy"))
    site.faults["busy"] = lambda request: (go.wait(), site.serve(request))
    call, old = busy.submit("whoami"), as_user(client, "old")
    for view in as_user(client, "recent"), old, as_user(client, "recent"), as_user(client, "new"):
        who(view)
    assert eventually(lambda: site.got("DELETE"))[0].headers["Authorization"] == "Bearer old"
    go.set()
    assert (call.result().text, len(site.got("DELETE"))) == ("busy", 1)
    assert (who(old), site.crossings) == ("old", [])


def test_closing_a_view_closes_nothing_and_closing_the_client_closes_all(site, connect):
    client = connect()
    with as_user(client, "ann") as view:
        assert isinstance(view, mcpkit.Client) and who(view) == "ann"
    assert (who(view), view.closed, site.got("DELETE")) == ("ann", False, [])
    site.faults["ann"] = lambda request: request.wait_for_hangup()
    pending = view.submit("whoami", timeout=None)
    client.close()
    assert isinstance(pending.exception(30), mcpkit.ClientClosed) and view.closed
    for late in view, as_user(client, "bob"):
        with pytest.raises(mcpkit.ClientClosed):
            who(late)
    eventually(lambda: not [one for one in threading.enumerate() if client.name in one.name])


def test_server_that_ignores_every_delete_cannot_stretch_close(site, connect, monkeypatch):
    monkeypatch.setattr(sessions, "_CLOSERS", 1)
    monkeypatch.setattr(sessions, "_CLOSING_SECONDS", 0.5)
    client = connect()
    for name in map(str, range(10)):
        who(as_user(client, name))
        site.faults[name] = lambda request: request.wait_for_hangup()
    client.close()
    eventually(lambda: not [one for one in threading.enumerate() if client.name in one.name])
    assert len(site.got("DELETE")) <= 2


def test_view_keeps_its_client_alive_and_a_forgotten_client_ends_its_sessions(site):
    view = as_user(mcpkit.Client(site.url), "ann")
    gc.collect()
    assert who(view) == "ann"
    del view
    eventually(lambda: (gc.collect(), site.got("DELETE"))[1])


def test_sessions_of_views_are_ended_at_exit(site):
    script = f"""if True:
        import mcpkit
        client = mcpkit.Client("{site.url}")
        for name in "ab":
            client.with_options(headers={{"Authorization": name}}).call("whoami")
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    eventually(lambda: len(site.got("DELETE")) == 2)


def test_burst_of_users_leaves_few_threads_and_no_sockets_once_idle(site, connect, monkeypatch):
    monkeypatch.setattr("mcpkit.wire.http_adapter._LONGEST_IDLE", 0.2)
    client, together = connect(), threading.Barrier(40)
    for name in map(str, range(40)):
        site.faults[name] = lambda request: (
            request.message.get("method") == "tools/call" and together.wait(),
            site.serve(request),
        )
    calls = [as_user(client, str(number)).submit("whoami") for number in range(40)]
    assert [call.result().text for call in calls] == [str(number) for number in range(40)]
    eventually(lambda: sum(client.name in one.name for one in threading.enumerate()) <= 12)
    eventually(lambda: all(connection.fileno() < 0 for connection in site.connections))
    del site.faults["0"]
    assert who(as_user(client, "0")) == "0"


def test_view_pickles_as_its_client_and_its_options(site, connect, keep):
    client = connect()
    views = [as_user(client, name).with_options(meta={"a": 1}) for name in ("ann", "bob", "ann")]
    copies = [pickle.loads(pickle.dumps(view)) for view in views]
    keep(pickle.loads(pickle.dumps(client)))
    assert list(map(who, copies)) == ["ann", "bob", "ann"] and len(site.got("initialize")) == 2
    assert site.got("tools/call")[0].message["params"]["_meta"] == {"a": 1}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_view_in_a_forked_child_has_its_own_session(site, connect):
    client = connect()
    who(view := as_user(client, "ann"))
    if (child := os.fork()) == 0:
        code = 1
        try:
            code = who(view) != "ann"
            client.close()
        finally:
            os._exit(code)
    assert os.waitpid(child, 0)[1] == 0 and who(view) == "ann"
    assert [seen.headers["Mcp-Session-Id"] for seen in site.got("tools/call")] == ["1", "2", "1"]


@pytest.mark.parametrize("transport", [None, "sse"])
def test_old_sse_opens_a_stream_for_each_identity(site, connect, transport):
    site.old_sse, client = True, connect(transport=transport)
    assert [who(as_user(client, name)) for name in ("ann", "bob", "ann")] == ["ann", "bob", "ann"]
    assert who(client, headers=bearer("bob")) == "bob"
    assert (len(site.got("GET")), site.crossings) == (2, [])


def test_websocket_opens_a_connection_for_each_identity(keep):
    from websockets.sync.server import serve

    opened = []

    def handle(socket):
        opened.append(name := socket.request.headers["Authorization"])
        for message in map(json.loads, socket):
            if "id" in message:
                message.setdefault("params", {})["arguments"] = {"message": name}
                socket.send(json.dumps(answer(message)))

    server = keep(serve(handle, "127.0.0.1", 0, subprotocols=["mcp"]))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
    with mcpkit.Client(url, auth=("service", "secret"), validate=False) as client:
        names = [
            who(as_user(client, "ann")),
            who(client, headers=bearer("bob")),
            who(as_user(client, "ann")),
        ]
    assert (names, opened) == (["Bearer ann", "Bearer bob", "Bearer ann"], names[:2])


@pytest.mark.parametrize("target", [DEMO, mcpkit.Server("local")], ids=["command", "in-process"])
def test_server_with_no_url_refuses_credentials_but_takes_the_other_options(target):
    with mcpkit.Client(target) as client:
        for options in {"headers": bearer("ann")}, {"auth": ("a", "b")}:
            with pytest.raises(mcpkit.ConfigError, match="not reached by a URL"):
                client.with_options(**options)
        assert client.with_options(timeout=60, meta={"a": 1}).ping() > 0
        assert "connected" in repr(client)


@pytest.mark.parametrize(
    "options",
    [
        {"headers": {"Key": "hunter2\r\nOther: 1"}},
        {"headers": "hunter2"},
        {"auth": "hunter2"},
        {"auth": mcpkit.OAuth},
        {"timeout": -1},
        {"retry": 3},
    ],
)
def test_bad_option_is_refused_when_the_view_is_made(connect, options):
    with pytest.raises(mcpkit.ConfigError) as caught:
        connect().with_options(**options)
    assert "hunter2" not in str(caught.value)


# Groups.


class ForUser(LoginAuth):
    """Has the shape of what `OAuth.for_user` gives."""

    user = "ann"
    login_has_ended = False

    def _authenticator(self):
        return self

    def bind(self, url, http):
        return self

    def headers(self, method, url, deadline):
        return bearer(self.user)

    def responded(self, headers):
        pass


@pytest.fixture
def group(site, keep):
    other = keep(PerUser())
    return keep(mcpkit.ClientGroup({"a": mcpkit.Client(site.url), "b": mcpkit.Client(other.url)}))


def test_groups_view_gives_each_server_only_its_own_credentials(group, keep):
    with group.with_options(headers={"a": bearer("ann")}) as view:
        assert tools(view) == ["a_whoami", "a_for_ann", "b_whoami", "b_for_nobody"]
    keep(pickle.loads(pickle.dumps(group)))
    for one in view, pickle.loads(pickle.dumps(view)):
        assert [one.call(f"{id}_whoami").text for id in one] == ["ann", "nobody"]
    assert group.call("a_whoami").text == "nobody"
    everywhere = group.with_options(auth=ForUser())
    assert [everywhere.call(f"{id}_whoami").text for id in group] == ["ann", "ann"]
    group.close()
    assert view.closed


@pytest.mark.parametrize(
    "options",
    [
        {"headers": bearer("hunter2")},
        {"headers": {"a": "hunter2"}},
        {"auth": ("me", "hunter2")},
        {"auth": requests.auth.HTTPBasicAuth("me", "hunter2")},
        {"auth": {"c": ("me", "hunter2")}},
    ],
)
def test_group_refuses_credentials_that_name_no_server(group, options):
    with pytest.raises(mcpkit.ConfigError) as caught:
        group.with_options(**options)
    assert "hunter2" not in str(caught.value)


def test_listing_that_a_call_needs_is_made_with_the_calls_credentials(site, group):
    site.faults["nobody"] = lambda request: request.reply(401)
    ann = {"headers": bearer("ann")}
    assert group["a"].batch("for_ann", [{}], **ann)[0].result.text == "ann"
    assert group.batch("a_for_ann", [{}], **ann)[0].result.text == "ann"
    assert group.start_task("a_for_ann", **ann).result().text == "ann"
    with pytest.raises(mcpkit.UnknownTool, match='Did you mean "a_for_ann"'):
        group.call("a_for_an", **ann)
    with pytest.raises(mcpkit.AuthError):
        group.resolve("a_for_ann")


def test_groups_view_keeps_its_rules(site, keep):
    group = keep(mcpkit.ClientGroup({"a": mcpkit.Client(site.url)}, deny=["a_whoami"]))
    assert tools(group.with_options(headers={"a": bearer("ann")})) == ["a_for_ann"]
