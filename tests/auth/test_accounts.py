"""Who logged in is known in every process and after every refresh."""

import json
import pickle

import jwt
import pytest

import mcpkit
from mcpkit.deadline import Deadline
from mcpkit.wire.identity import authenticator_of
from tests.support.authority import approve
from tests.support.stores import DictStore


@pytest.fixture
def who(server):
    def who(auth=None, **settings):
        auth = auth or pickle.loads(pickle.dumps(mcpkit.OAuth(**settings)))
        return authenticator_of(auth).who(server.url, Deadline(60), {})

    return who


@pytest.fixture(params=["access_token", "id_token"])
def person(request, authority):
    """Name whoever logs in from now on, in one kind of token. A refresh names nobody."""

    def person(name):
        def token(form, headers):
            status, answer = authority.token(form, headers)
            if form["grant_type"] == "authorization_code":
                named = jwt.encode({"sub": name, "jti": answer["access_token"]}, "k" * 32)
                authority.access[named] = authority.access[answer["access_token"]]
                answer[request.param] = named
            return status, answer

        authority.routes["/token"] = token

    return person


def test_person_that_a_token_names_is_known_at_every_login(who, person, server, call, expire):
    seen = []
    for name in ("alice", "bob", "alice"):
        person(name)
        mcpkit.OAuth().log_in(server.url)
        seen.append(who())
    expire()
    call()
    assert who() == seen[0] == seen[2] != seen[1]
    assert "alice" not in json.dumps(seen)


def test_opaque_login_is_the_same_until_someone_logs_in_anew(who, logged_in, server, call, expire):
    first = who()
    expire()
    assert (call(), who()) == ("read", first)
    assert (call("write"), who(login="never")) == ("read write", first)
    mcpkit.OAuth().log_in(server.url)
    assert who() != first
    assert "hush" not in json.dumps(first)


def test_login_that_was_stored_with_no_account_keeps_its_name_through_a_refresh(
    who, logged_in, token_file, call, expire
):
    content = json.loads(token_file.read_text())
    del content["logins"][0]["account"]
    token_file.write_text(json.dumps(content))
    before = who()
    expire()
    assert (call(), who()) == ("read", before)


def test_person_logs_in_first_even_where_only_a_call_needs_it(who, server, authority, call):
    def open_to_pings(message, headers):
        return (200, {}) if message["method"] == "ping" else server.mcp(message, headers)

    server.routes["/mcp"] = open_to_pings
    server.routes["/.well-known/oauth-protected-resource"] = (200, server.metadata)
    first = who()
    assert (call(), who(), authority.logins) == ("read", first, 1)
    assert first is not None


def test_server_without_logins_is_called_for_nobody(who, server, browser):
    server.routes["/mcp"] = (200, {})
    assert (who(login="never"), server.heard) == (None, [])
    assert (who(), browser.opened) == (None, [])


def test_service_is_known_by_its_client_or_its_assertions_subject(who, authority):
    def service(client_id, secret):
        authority.clients[client_id] = {"client_secret": secret}
        return who(login="client_credentials", client_id=client_id, client_secret=secret)

    def workload(name, expiry):
        token = jwt.encode({"sub": name, "exp": expiry}, "k" * 32)
        return who(login="jwt_bearer", assertion=token)

    assert service("a", "old") == service("a", "new") != service("b", "old")
    assert workload("a", 1) == workload("a", 2) != workload("b", 1)


def test_web_user_is_known_by_their_id_and_by_the_account_that_a_token_names(who, server, person):
    oauth = mcpkit.OAuth(login="web", redirect_uri="https://app.invalid/", store=DictStore())

    def log_in(user):
        auth = oauth.for_user(user)
        auth.finish(approve(auth.login_url(server.url)))
        return who(auth)

    with pytest.raises(mcpkit.LoginRequired):
        who(oauth.for_user(1))
    assert log_in(1) == log_in(1) != log_in(2)
    person("at home")
    at_home = log_in(1)
    person("at work")
    assert log_in(1) != at_home


def test_logout_holds_for_a_client_that_is_running(server, logged_in):
    with mcpkit.connect(server.url, auth=mcpkit.OAuth(login="never")) as client:
        client.call("read")
        mcpkit.OAuth().log_out(server.url)  # The mock still accepts the access token.
        with pytest.raises(mcpkit.AuthError, match="needs a login"):
            client.call("read")
    assert server.ran == ["read"]


@pytest.mark.parametrize("is_replaced", [False, True])
def test_cookie_of_a_login_ends_with_it(server, logged_in, is_replaced):
    def with_cookie(message, headers):
        status, *rest = server.mcp(message, headers)
        return (status, *rest, {"Set-Cookie": "who=first"}) if status == 200 else (status, *rest)

    server.routes["/mcp"] = with_cookie
    with mcpkit.connect(server.url, auth=mcpkit.OAuth(login=approve)) as client:
        client.call("read")
        assert server.heard[-1][2]["Cookie"] == "who=first"
        server.routes["/mcp"] = server.mcp
        mcpkit.OAuth().log_out(server.url)
        if is_replaced:
            mcpkit.OAuth(login=approve).log_in(server.url)
        server.heard.clear()
        client.call("read")
    assert {headers["Cookie"] for _, _, headers in server.heard} == {None}
    assert server.ran == ["read", "read"]


@pytest.mark.parametrize("begun_by", ["button", "call"])
def test_web_user_logs_in_and_out_at_a_url_with_the_services_key(server, tmp_path, begun_by):
    url = f"{server.url}?api_key=service"
    oauth = mcpkit.OAuth(login="web", redirect_uri="https://app.invalid/", store=tmp_path / "db")
    alice = oauth.for_user("alice")
    with mcpkit.Client(url) as client:
        view = client.with_options(auth=alice)
        with pytest.raises(mcpkit.LoginRequired) as needed:
            view.call("read")
        alice.finish(approve(alice.login_url(url) if begun_by == "button" else needed.value.url))
        server.heard.clear()
        assert view.call("read").text == "read"
        assert all(headers["Authorization"] for _, _, headers in server.heard)
        assert alice.log_out(url)
        with pytest.raises(mcpkit.LoginRequired):
            view.call("read")


def test_checkpoint_goes_on_after_a_refresh_and_refuses_another_login(
    server, logged_in, expire, tmp_path
):
    def run():
        with mcpkit.connect(server.url, auth=mcpkit.OAuth(login="never")) as client:
            return client.batch("read", [{}], checkpoint=tmp_path / "run.db")

    run()
    expire()
    assert ([row.status for row in run()], server.ran) == (["done"], ["read"])
    mcpkit.OAuth().log_in(server.url)
    with pytest.raises(mcpkit.ConfigError, match="another user"):
        run()


def test_batch_does_not_go_on_as_someone_who_logs_in_meanwhile(server, logged_in, tmp_path):
    def then_log_in(message, headers):
        answer = server.mcp(message, headers)
        if len(server.ran) == 2:
            server.routes["/mcp"] = server.mcp
            mcpkit.OAuth().log_in(server.url)
        return answer

    server.routes["/mcp"] = then_log_in
    rows = [{"n": n} for n in range(5)]
    with (
        mcpkit.connect(server.url, auth=mcpkit.OAuth(login="never")) as client,
        pytest.warns(mcpkit.MCPWarning),
    ):
        run = client.batch("read", rows, checkpoint=tmp_path / "run.db", max_in_flight=1)
    assert [row.status for row in run] == ["done"] * 2 + ["unsent"] * 3
