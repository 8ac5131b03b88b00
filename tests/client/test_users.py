"""For whom a call is made: ``user=``, what counts as a credential, and how both are described."""

import json
import pickle
import subprocess
import sys
import threading
import types
import weakref

import pytest
import requests

import mcpkit
from benchmarks.echo_server import answer
from mcpkit.client import sessions
from mcpkit.client.call import new_call
from mcpkit.client.state import internals_of
from tests.support.many_users import PerUser, bearer, log_in_from_context
from tests.support.many_users import user as web_user
from tests.support.paths import ROOT
from tests.support.scripted_http import keep as keep
from tests.support.waiting import eventually

URL = "http://127.0.0.1:9/mcp"  # never connected to


@pytest.fixture
def site(keep):
    return keep(PerUser())


@pytest.fixture
def service(keep, site):
    return keep(mcpkit.Client(site.url, headers=bearer("service")))


def described(client, **options):
    """The server and the user of a call, as a key knows them. Nothing is connected to."""
    options = internals_of(client).defaults.updated(client.name, **options)
    call = new_call(client.name, "tools/call", {}, options, None)
    return internals_of(client).chain.describe_server(), internals_of(client).chain.describe_user(
        call
    )


def user_of(client, **options):
    return described(client, **options)[1]


def server_of(target, **options):
    return described(mcpkit.Client(target, **options))[0]


def signing(token):
    def sign(request):
        request.headers.update(bearer(token))
        return request

    return sign


# Credentials.


@pytest.mark.parametrize(
    "name",
    ["X-Partition-Key", "X-Routing-Key", "X-CSRF-Token", "X-Idempotency-Token", "X-Page-Token"],
)
def test_header_that_only_looks_secret_goes_beside_the_clients_credentials(site, service, name):
    assert service.call("whoami", headers={name: "1"}).text == "service"
    assert service.call("whoami", headers={name: "2"}).text == "service"
    assert [seen.headers[name] for seen in site.got("tools/call")] == ["1", "2"]
    assert len(site.got("initialize")) == 1


@pytest.mark.parametrize("name", ["X-Api-Key", "apikey", "Private-Token", "X-Client-Secret"])
def test_usual_credential_replaces_the_clients(service, name):
    assert service.call("whoami", headers={name: "1"}).text == "nobody"


def test_credential_headers_are_exactly_those_named(site, keep):
    own = {**bearer("service"), "X-Api-Key": "gateway"}
    client = keep(mcpkit.Client(site.url, headers=own, credential_headers=["x-tenant-pass"]))
    assert client.call("whoami", headers={"X-Tenant-Pass": "p"}).text == "nobody"
    assert client.call("whoami", headers={"X-Auth-Token": "t"}).text == "service"
    assert client.with_options(headers=bearer("ann")).call("whoami").text == "ann"
    assert {seen.headers["X-Api-Key"] for seen in site.seen} == {"gateway"}


def test_call_with_credentials_of_its_own_keeps_the_cookies_of_its_session(site, service):
    for _ in range(2):
        service.call("whoami", headers=bearer("ann"))
    assert site.got("tools/call")[-1].headers["Cookie"] == "user=ann"


@pytest.mark.parametrize("name", ["X-GitHub-Token", "X-JWT", "X-Functions-Key"])
def test_other_secret_of_a_call_goes_beside_the_clients_but_in_a_session_of_its_own(
    site, service, name
):
    for value in "ann", "bob", "ann":
        assert service.call("whoami", headers={name: value}).text == "service"
    ann, bob, again = [seen.headers for seen in site.got("tools/call")]
    assert (ann[name], bob[name], again[name]) == ("ann", "bob", "ann")
    assert ann["Mcp-Session-Id"] == again["Mcp-Session-Id"] != bob["Mcp-Session-Id"]


@pytest.mark.parametrize("old_sse", [False, True])
def test_user_gets_no_secret_of_the_clients_url_or_headers(site, keep, old_sse):
    site.old_sse = old_sse
    url = site.url.replace("//", "//me:service@") + "/mcp?api_key=service&project_key=a%2Cb&dry"
    own = {"X-Figma-Token": "service", "X-Partition-Key": "7"}
    client = keep(mcpkit.Client(url, headers=own))
    assert client.with_options(headers=bearer("ann")).call("whoami").text == "ann"
    assert client.call("whoami", headers=bearer("bob")).text == "bob"
    assert client.call("whoami", headers={"X-Api-Key": "eve"}).text == "nobody"
    if not old_sse:  # the site keeps one stream for all who are nobody
        assert client.with_options(auth=None).call("whoami").text == "nobody"
    assert {seen.path for seen in site.seen} - {"/messages"} == {"/mcp?project_key=a%2Cb&dry"}
    assert {
        (seen.headers["X-Figma-Token"], seen.headers["X-Partition-Key"]) for seen in site.seen
    } == {(None, "7")}


def test_credential_headers_also_says_what_the_query_loses(site, keep):
    client = keep(mcpkit.Client(f"{site.url}/?key=gateway&code=me", credential_headers=["code"]))
    client.call("whoami")
    client.call("whoami", headers=bearer("ann"))
    assert [seen.path for seen in site.got("tools/call")] == [
        "/?key=gateway&code=me",
        "/?key=gateway",
    ]


def test_view_with_auth_none_has_no_credentials(service, keep):
    ann = service.with_options(headers=bearer("ann"))
    group = mcpkit.ClientGroup({"a": service, "b": mcpkit.Client(mcpkit.Server("b"))})
    keep(pickle.loads(pickle.dumps(service)))
    for view in service.with_options(auth=None), ann.with_options(auth=None):
        copy = pickle.loads(pickle.dumps(view))
        assert view.call("whoami").text == copy.call("whoami").text == "nobody"
    for auth in None, {"a": None}:
        assert group.with_options(auth=auth).call("a_whoami").text == "nobody"
    unchanged = pickle.loads(pickle.dumps(service.with_options(timeout=60)))
    assert unchanged.call("whoami").text == "service"


@pytest.mark.parametrize(
    "make",
    [
        lambda: mcpkit.Client(URL).with_options(auth=("hunter2", None)),
        lambda: mcpkit.Client("server").with_options(auth=None),
        lambda: mcpkit.ClientGroup({"a": mcpkit.Client(URL)}).with_options(headers={"a": None}),
        lambda: mcpkit.Client(URL, credential_headers="X-Pass"),
        lambda: mcpkit.Client(URL, credential_headers=["X-Pass: hunter2"]),
        lambda: mcpkit.Client(URL, user=object()),
        lambda: mcpkit.Client(URL).with_options(user=""),
        lambda: mcpkit.Client(URL).with_options(user=True),
    ],
)
def test_option_that_cannot_mean_what_it_says_is_refused(make):
    with pytest.raises(mcpkit.ConfigError) as caught:
        make()
    assert "hunter2" not in str(caught.value)


# user=.


def test_user_is_part_of_the_identity_and_is_never_sent(site, service):
    for name in "alice-17", "bob-18", "alice-17":
        assert service.with_options(user=name).call("whoami").text == "service"
    assert len(site.got("initialize")) == 2
    assert not any("alice" in f"{seen.headers}{seen.body}" for seen in site.seen)


def test_in_process_server_is_given_the_very_object():
    server = mcpkit.Server("local")
    server.add_tool(lambda: str(mcpkit.current_user()), name="who")
    alice, bob = {"name": "alice"}, {"name": "bob"}
    with mcpkit.connect(server, user=alice) as client:
        group = mcpkit.ClientGroup({"a": client})
        assert client.call("who").text == str(alice)
        assert group.with_options(user=bob).submit("a_who").result().text == str(bob)
        assert client.with_options(user=None).call("who").text == "None"


def test_user_stands_for_the_credentials_until_they_are_replaced(site, keep):
    client = keep(mcpkit.Client(site.url, user=7, middleware=[log_in_from_context]))
    renewed = client.with_options(user="7", headers={**bearer("new"), "X-Figma-Token": "t"})
    assert user_of(client) == user_of(renewed) == {"user": "7"}
    assert user_of(client.with_options(timeout=5), headers={"X-Trace": "1"}) == {"user": "7"}
    assert user_of(client.with_options(headers={"X-Region": "eu"})) != {"user": "7"}
    replaced = [
        user_of(client.with_options(headers=bearer("bob"))),
        user_of(client.with_options(headers={"X-Figma-Token": "bob"})),
        user_of(client.with_options(auth=("bob", "secret"))),
        user_of(client.with_options(auth=None)),
        user_of(client, headers=bearer("bob")),
        user_of(client, headers={"X-JWT": "bob"}),
    ]
    token = web_user.set("bob")
    replaced.append(client._destination("whoami", {}).describe()[1])  # a batch asks the middleware
    web_user.reset(token)
    assert not any("user" in one for one in replaced) and replaced[-1] == replaced[0]


# Descriptions.


def test_each_way_to_give_credentials_tells_two_users_apart(private_home):
    def session(part, fields):
        made = requests.Session()
        getattr(made, part).update(fields)
        return mcpkit.Client(URL, session=made)

    def in_netrc(token):
        (private_home / ".netrc").write_text(f"machine 127.0.0.1 login me password {token}")
        return user_of(mcpkit.Client(URL))

    def with_username(token):
        sign = signing(token)
        sign.username = "api"
        return user_of(mcpkit.Client(URL, auth=sign))

    ways = [
        lambda token: user_of(session("headers", bearer(token))),
        lambda token: user_of(session("params", {"api_key": token})),
        lambda token: user_of(session("cookies", {"sessionid": token})),
        in_netrc,
        with_username,
        lambda token: user_of(mcpkit.Client(URL, user="al", headers={"X-Project-Key": token})),
        lambda token: user_of(mcpkit.Client(URL, headers=bearer(token))),
        lambda token: user_of(mcpkit.Client(URL, headers={"X-Ledger": token})),
        lambda token: user_of(mcpkit.Client(URL, user="al", headers={"X-Ledger": token})),
        lambda token: user_of(mcpkit.Client(URL), headers={"X-Org-Id": token}),
        lambda token: user_of(mcpkit.Client(URL), headers={"OpenAI-Organization": token}),
        lambda token: user_of(mcpkit.Client(URL), headers={"X-User": token}),
        lambda token: user_of(mcpkit.Client(URL, auth=("api", token))),
        lambda token: user_of(mcpkit.Client(URL, auth=requests.auth.HTTPDigestAuth(token, "p"))),
        lambda token: user_of(mcpkit.Client(URL, auth=signing(token))),
        lambda token: user_of(mcpkit.Client(f"{URL}?api_key={token}")),
        lambda token: user_of(mcpkit.Client(URL.replace("//", f"//u:{token}@"))),
        lambda token: user_of(mcpkit.Client("server", env={"API_TOKEN": token})),
    ]
    for describe in ways:
        assert describe("a") == json.loads(json.dumps(describe("a"))) != describe("b")


@pytest.mark.parametrize("user", ["al", None])
def test_key_is_refused_for_another_tenant_in_meta(site, keep, tmp_path, user):
    client = keep(mcpkit.Client(site.url, user=user, store=tmp_path / "calls.db"))
    for agent in "1", "2":
        client.with_options(meta={"tenant": "a", "userAgent": agent}).call("whoami", key="k")
    with pytest.raises(mcpkit.ConfigError):
        client.call("whoami", key="k", meta={"tenant": "b"})
    assert len(site.got("tools/call")) == 1
    assert user_of(client, meta={"tenant": "a"}) != user_of(client, meta={"tenant": "b"})


def test_cookie_that_the_server_sets_makes_no_other_user(site, keep):
    client = keep(mcpkit.Client(site.url, session=requests.Session()))
    before = user_of(client)
    client.call("whoami")
    assert site.got("tools/call")[0].headers["Cookie"] == "user=nobody"
    assert user_of(client) == before


def test_same_credentials_are_the_same_user_wherever_they_are_given():
    plain = mcpkit.Client(
        f"{URL}?key=service", headers={**bearer("service"), "User-Agent": "shop/2"}
    )
    assert (
        user_of(mcpkit.Client(URL, headers=bearer("ann")))
        == user_of(plain.with_options(headers={"authorization": "Bearer ann"}))
        == user_of(plain, headers={**bearer("ann"), "X-Idempotency-Token": "1"})
    )


@pytest.mark.parametrize(
    "name", ["X-Request-Id", "X-Correlation-ID", "traceparent", "X-App-Version"]
)
@pytest.mark.parametrize("user", ["al", None])
def test_header_that_names_nobody_makes_no_other_user(name, user):
    client = mcpkit.Client(URL, user=user, headers=bearer("al"))
    assert (
        user_of(client)
        == user_of(client.with_options(headers={name: "1"}))
        == user_of(client, headers={name: "2", "X-Sent-At": "now"})
        == user_of(mcpkit.Client(URL, user=user, headers={**bearer("al"), name: "3"}))
    )


def test_object_is_described_by_its_id_and_not_by_its_name():
    def as_user(**fields):
        return user_of(mcpkit.Client(mcpkit.Server("s"), user=types.SimpleNamespace(**fields)))

    assert as_user(id=1, name="Ann") == as_user(id=1, name="Anne")
    assert as_user(id=1, name="Ann") != as_user(id=2, name="Ann")


def test_server_is_described_by_what_was_given_but_not_by_its_credentials(tmp_path, monkeypatch):
    plain = server_of("pay --live")
    monkeypatch.setenv("STAGE", "inherited")
    assert plain == server_of(["pay", "--live"], env={"API_TOKEN": "t"}, inherit_env=True)
    others = [{"cwd": tmp_path}, {"env": {"STAGE": "test"}}, {"env": {"DB_DSN": "postgres://a"}}]
    others.append({"env": {"JIRA_PROJECT_KEY": "PAY"}})
    assert all(server_of("pay --live", **options) != plain for options in others)
    assert server_of(f"{URL}/?token=a") == server_of(URL) != server_of(f"{URL}?region=eu")
    assert server_of(f"{URL}?sandbox") != server_of(URL) != server_of(f"{URL}?project_key=PAY")


def test_descriptions_are_equal_in_another_process():
    client = mcpkit.Client(f"{URL}?b=1&a=2", headers={"X-Api-Key": "k", "Cookie": "c"})
    view = client.with_options(headers={"X-Team": "a", "X-Region": "b"})
    script = (
        "import json, pickle, sys; from tests.client.test_users import described; "
        "print(json.dumps(described(pickle.load(sys.stdin.buffer))))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script], input=pickle.dumps(view), cwd=ROOT
    )
    assert printed.decode().strip() == json.dumps(described(view))


# No user takes all.


def test_one_users_slow_calls_through_middleware_hold_up_no_other():
    gate, entered = threading.Event(), []

    def slow_for_ann(call, send):
        if call.meta.get("slow"):
            entered.append(call)
            gate.wait(60)
        return {}

    with mcpkit.Client(URL, middleware=[slow_for_ann]) as client:
        ann = client.with_options(headers=bearer("ann"), meta={"slow": True}, timeout=None)
        slow = [ann.submit("report") for _ in range(300)]
        try:
            assert client.with_options(headers=bearer("bob")).submit("quick").result() == {}
            eventually(lambda: len(entered) == 256)
        finally:
            gate.set()
        assert [future.result() for future in slow] == [{}] * 300


@pytest.fixture
def sockets(keep):
    """A WebSocket server's URL, and the users who are connected to it."""
    from websockets.sync.server import serve

    connected = set()

    def handle(socket):
        assert "key" not in socket.request.path
        connected.add(name := socket.request.headers["Authorization"].split()[-1])
        try:
            for message in map(json.loads, socket):
                if "id" in message:
                    socket.send(json.dumps(answer(message)))
        finally:
            connected.discard(name)

    server = keep(serve(handle, "127.0.0.1", 0, subprotocols=["mcp"]))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"ws://127.0.0.1:{server.socket.getsockname()[1]}", connected


def echo_as(client, name):
    return client.with_options(headers=bearer(name)).call("echo", {"message": name}).text


def test_idle_websockets_take_at_most_a_quarter_of_the_open_files(sockets, monkeypatch):
    monkeypatch.setattr(pytest.importorskip("resource"), "getrlimit", lambda _: (16, 16))
    monkeypatch.setattr(sessions, "_with_sockets", weakref.WeakSet())
    url, connected = sockets
    with mcpkit.Client(url) as client:
        assert [echo_as(client, name) for name in "abcdefghij"] == list("abcdefghij")
        eventually(lambda: connected == set("ghij"))
        with mcpkit.Client(url) as second:  # the clients of a process share that quarter
            assert [echo_as(second, name) for name in "wxyz"] == list("wxyz")
            assert echo_as(client, "k") == "k"
            eventually(lambda: connected == set("jkyz"))


def test_idle_websocket_is_closed_by_age_and_opened_again(sockets, monkeypatch):
    monkeypatch.setattr(sessions, "_IDLE_SECONDS", 0.1)
    url, connected = sockets
    with mcpkit.Client(f"{url}/?key=service") as client:
        assert echo_as(client, "ann") == "ann"
        eventually(lambda: not connected)
        assert echo_as(client, "ann") == "ann"
