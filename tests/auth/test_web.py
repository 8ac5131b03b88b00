"""The users of a web application log in. Each new `OAuth` stands for another worker."""

import json
import pickle
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import mcpkit
from mcpkit.auth.accounts import digest
from tests.support.authority import approve
from tests.support.stores import DictStore
from tests.support.waiting import eventually

BACK = "https://app.invalid/callback"
REFRESHED_ONCE = ["authorization_code", "refresh_token"]


@pytest.fixture
def store():
    return DictStore()


@pytest.fixture
def user(store):
    def user(name="alice", **settings):
        settings = {"login": "web", "redirect_uri": BACK, "store": store, **settings}
        return mcpkit.OAuth(**settings).for_user(name)

    return user


@pytest.fixture
def call(server):
    def call(auth, tool="read"):
        with mcpkit.Client(server.url, auth=auth, retry=mcpkit.Retry(backoff=0.001)) as client:
            return client.call(tool).text

    return call


@pytest.fixture
def page(call):
    """The login page that a call leads to."""

    def page(auth, tool="read"):
        with pytest.raises(mcpkit.LoginRequired) as needed:
            call(auth, tool)
        return needed.value.url

    return page


@pytest.fixture
def alice(user, page):
    user().finish(approve(page(user())))
    return user()


def test_login_begun_on_one_worker_is_finished_on_another(
    user, page, call, server, browser, token_file, private_home
):
    assert user(store=None).finish(approve(page(user(store=None)))) == server.url
    assert call(user(store=None)) == "read"
    assert (browser.opened, token_file.exists()) == ([], False)
    assert len(list(private_home.rglob("mcpkit/logins.db"))) == 1


def test_users_share_a_registered_client_and_no_token(user, alice, page, call, authority):
    bob = user("bob", scopes="bob")
    bob.finish(approve(page(bob)))
    page(user("carol"))
    assert (call(alice), call(user("bob"))) == ("read", "bob")
    assert [client["scope"] for client in authority.clients.values()] == ["read", "bob"]


def test_answer_works_once_and_only_for_its_user(user, page, call, authority):
    back = approve(page(user()))
    for wrong in (back, BACK, f"{BACK}?code=x&state=\ud800"):
        with pytest.raises(mcpkit.AuthError, match="another user's"):
            user("bob").finish(wrong)
    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(user().finish, back) for _ in range(4)]
    assert [job.exception() for job in jobs].count(None) == 1
    assert (call(user()), authority.grants) == ("read", ["authorization_code"])
    page(user("bob"))


def test_login_expires(user, page, store, authority):
    back = approve(page(user(login_timeout=0.01)))
    (key,) = [key for key in store.values if key.startswith("pending/")]
    eventually(lambda: store.get(key) is None)
    with pytest.raises(mcpkit.AuthError, match="has expired"):
        user().finish(back)
    assert authority.grants == []


def test_logins_in_two_tabs_do_not_disturb_each_other(user, page, call):
    first, second = page(user()), page(user())
    for one in (first, second):
        user().finish(approve(one))
    assert call(user()) == "read"


@pytest.mark.parametrize(
    ("change", "told"),
    [({"error": "access_denied"}, "access_denied"), ({"iss": "https://a.invalid"}, "its issuer")],
)
def test_failed_login_keeps_the_earlier_one(alice, call, server, authority, change, told):
    authority.callback = change
    with pytest.raises(mcpkit.AuthError, match=told):
        alice.finish(approve(alice.login_url(server.url)))
    assert call(alice) == "read"


def test_missing_scope_leads_to_a_login_and_the_tool_runs_once(alice, page, call, server):
    alice.finish(approve(page(alice, "write")))
    assert (call(alice, "write"), server.ran) == ("read write", ["write"])


def test_workers_spend_a_refresh_token_once(user, alice, call, server, authority):
    def once_all_were_refused(form, headers):
        eventually(lambda: len(server.asked("/about")) >= 4)
        return authority.token(form, headers)

    authority.routes["/token"] = once_all_were_refused
    authority.access.clear()
    server.heard.clear()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(call, [user() for _ in range(4)])) == ["read"] * 4
    assert authority.grants == REFRESHED_ONCE


def test_one_users_slow_refresh_does_not_hold_up_another(user, alice, page, call, authority):
    bob, results = user("bob"), []
    bob.finish(approve(page(bob)))

    def after_bobs(form, headers):
        authority.routes["/token"] = authority.token
        results.append(call(bob))
        return authority.token(form, headers)

    authority.routes["/token"] = after_bobs
    authority.access.clear()
    assert (call(alice), results) == ("read", ["read"])


def test_revoked_login_leads_to_a_new_one(alice, page, authority):
    authority.access.clear()
    authority.refresh.clear()
    assert page(alice).startswith(f"{authority.origin}/authorize?")


def test_server_that_refuses_every_token_causes_no_loop_of_logins(alice, call, server):
    server.routes["/mcp"] = (401, {}, {"WWW-Authenticate": server.challenge})
    with pytest.raises(mcpkit.AuthError, match="just issued"):
        call(alice)


def test_logout_on_one_worker_holds_for_all(user, alice, page, call, server, authority, store):
    user("bob").finish(approve(page(user("bob"))))
    with mcpkit.connect(server.url, auth=alice) as client:
        assert (user().log_out(), user().log_out(server.url)) == (True, False)
        # The mock still accepts the access token, as servers that check only a signature do.
        with pytest.raises(mcpkit.LoginRequired):
            client.call("read")
    (revoked,) = [form["token"] for form in authority.asked("/revoke")]
    assert revoked in authority.refresh and revoked not in str(store.values)
    assert call(user("bob")) == "read"


def test_store_that_cannot_be_written_spends_no_refresh_token(alice, call, authority, store):
    authority.access.clear()
    store.failure = OSError()
    with pytest.raises(mcpkit.StoreError, match="Cannot write to the store") as caught:
        call(alice)
    assert (caught.value.outcome_unknown, len(authority.grants)) == (False, 1)
    store.failure = None
    assert call(alice) == "read"


def test_store_that_fails_during_a_refresh_loses_no_login(
    user, alice, call, authority, store, monkeypatch
):
    def then_fail(form, headers):
        store.failure = OSError()
        return authority.token(form, headers)

    monkeypatch.setattr("mcpkit.auth.secret_record.OUTAGE_SECONDS", 0)
    authority.routes["/token"] = then_fail
    authority.access.clear()
    assert (call(alice), call(alice)) == ("read", "read")
    authority.routes["/token"], store.failure = authority.token, None
    assert (call(alice), authority.grants) == ("read", REFRESHED_ONCE)
    authority.access.clear()
    assert call(user()) == "read"


def test_damaged_record_is_reported_and_left_as_it_is(alice, call, store):
    key = f"logins/{digest('alice')}"
    damaged = store.get(key).replace("access_token", "token")
    store.values[key] = damaged, None
    with pytest.raises(mcpkit.StoreError, match=f'damaged at "{key}"') as caught:
        call(alice)
    assert ("hush" in str(caught.value), store.get(key)) == (False, damaged)


def test_records_of_version_1_are_used(user, call, server, authority, store):
    text = Path(__file__).with_name("records-v1.json").read_text("utf-8")
    text = text.replace("https://login.example.com", authority.origin)
    for key, record in json.loads(text.replace("https://example.com", server.origin)).items():
        store.values[key] = json.dumps(record), None
    authority.clients["a1b2"] = {}
    authority.access["alice-access"] = {"scope": "old"}
    assert call(user()) == "old"
    authority.routes["/token"] = (200, {"access_token": "alice-access"})
    assert user("bob").finish(f"{BACK}?code=c&state=bob-state") == server.url
    assert authority.asked("/token")[0]["code_verifier"] == "bob-verifier"


def test_secret_of_the_applications_client_is_not_stored(user, page, call, authority, store):
    authority.clients["app"] = {"client_secret": "app-secret", "redirect_uris": [BACK]}
    alice = user(client_id="app", client_secret="app-secret")
    back = approve(page(alice))
    assert "app-secret" not in str(store.values)
    alice.finish(back)
    authority.access.clear()
    assert (call(alice), "app-secret" in str(store.values)) == ("read", False)


def test_service_shares_its_token_through_a_store(call, authority, store, token_file):
    authority.clients["robot"] = {"client_secret": "hush-hush"}
    settings = {"client_id": "robot", "client_secret": "hush-hush", "store": store}
    for _ in range(2):
        assert call(mcpkit.OAuth(login="client_credentials", **settings)) == "read"
    assert (authority.grants, token_file.exists()) == (["client_credentials"], False)


def test_users_auth_is_a_value(user, tmp_path):
    one, other = tmp_path / "one.db", tmp_path / "other.db"
    seven = user(7, store=one)
    same = {seven, user("7", store=one), pickle.loads(pickle.dumps(seven))}
    assert (len(same), seven.user) == (1, 7)
    assert seven not in (user(8, store=one), user(7, store=other), user(uuid.uuid4(), store=one))
    assert list(tmp_path.iterdir()) == []


def test_error_pickles_and_keeps_the_page_out_of_logs(user, call):
    with pytest.raises(mcpkit.LoginRequired) as needed:
        call(user())
    assert pickle.loads(pickle.dumps(needed.value)).url == needed.value.url
    assert "state=" not in str(needed.value)


@pytest.mark.parametrize("nobody", [None, "", False, object()])
def test_visitor_without_an_id_gets_no_login(user, nobody):
    with pytest.raises(mcpkit.ConfigError, match="takes a user's ID"):
        user(nobody)


def test_web_login_needs_a_user_and_a_user_needs_a_web_login(call):
    with pytest.raises(mcpkit.ConfigError, match="for_user"):
        call(mcpkit.OAuth(login="web", redirect_uri=BACK))
    with pytest.raises(mcpkit.ConfigError, match='needs login="web"'):
        mcpkit.OAuth().for_user("alice")
