"""A cassette holds no secret, and still gives no call the answer to another."""

import contextlib
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pytest

import mcpkit
from mcpkit.testing import NotRecorded, cassette
from mcpkit.testing.masking import Masker
from mcpkit.testing.names import SecretNames
from tests.support import unruly_remote
from tests.support.authority import Authority, Protected, approve
from tests.support.harness import Harness

SECRET = "qzqz-0123456789"
ODD = 'qzqz"a\\b/é zqzq'


@pytest.fixture(autouse=True)
def default_mode(monkeypatch):
    monkeypatch.delenv("MCPKIT_CASSETTE", raising=False)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "one.json"


def client_of(**tools):
    server = mcpkit.Server("shop")
    for name, function in tools.items():
        server.add_tool(function, name=name)
    return mcpkit.Client(server)


def echo(data: Any):
    return data


@pytest.mark.parametrize(
    "data",
    [
        json.dumps({"api_key": SECRET}),
        json.dumps([{"nested": json.dumps({"password": "qzqz"})}]),
        f'Saved {{"client_secret": "{SECRET}"}} to disk',
        str({"password": SECRET}),
        {"api_keys": [SECRET, "qzqz"]},
        {"tokens": [SECRET]},
        {"credentials": {"login": "qzqz", "keys": [{"value": SECRET}]}},
        {"GITHUB_TOKEN": SECRET, "password": 7979797},
        f"https://files.invalid/a?page=2&access_token={SECRET}#top",
        "See https://files.invalid/a?X-Amz-Signature=qzqz or ?key=zqzq",
        "postgres://u:qzqz@h/db",
        "redis://:qz@qzqz@h",
        "Clone https://qzqz@git.invalid/a or wss://zqzq:@h",
        "https://qzqz1x:x-oauth-basic@git.invalid nats://zqzqA@h",
        {"sessionId": "qzqz", "session_id": 7979797000, "log": "Mcp-Session-Id: zqzq1"},
        "/messages?sessionId=qzqz&PHPSESSID=zqzq",
        f"HOME=/root\nAWS_SECRET_ACCESS_KEY={SECRET}\n",
        f"Authorization: Bearer {SECRET}xx",
        "user: ada\npassword: qzqz1\n",
        "Authorization: Token qzqz5678\r\nSet-Cookie: sid=zqzq; Path=/",
        "mysql --user ada --password qzqz1",
        "**Password**: qzqz1 and **Token:** zqzq1",
        [["Authorization", "qzqz1"]],
        {"columns": ["id", {"name": "password"}], "rows": [[1, "qzqz"]]},
        'id,name,api_key\r\n1,"Lovelace, Ada",qzqz\r\n2,,"zqzq"',
        "Found:\n| id | token |\n|---|---|\n| 1 | qzqz |\n| 2 | zqzq |",
        "Note: host=h password=qzqz1 dbname=x",
        'api_key = "qzqz"',
        "curl -H 'X-Api-Key: qzqz-1' --token=zqzq2",
        "<login><password>qzqz</password></login>",
        "-----BEGIN PRIVATE KEY-----\nqzqz\nzqzq\n-----END PRIVATE KEY-----",
        '```json\n{"credentials": {"key": "qzqz"}}\n```\n{"api_keys": ["zqzq"]}',
        '{"api_key": "qzqz, cut off',
        {"env": [{"name": "API_KEY", "value": "qzqz"}]},
        {"token": SECRET, "owners": {SECRET: "ada"}},
        {"secret": ODD, "log": [ODD, f"Got {json.dumps(ODD)}", f"Got {ODD!r}", quote(ODD)]},
        {"secret": ODD, "log": json.dumps({"line": json.dumps({"was": ODD})})},
        {"secrets": ["qzqz-abcdefgh", "abcdefgh-zqzq"], "log": "qzqz-abcdefgh-zqzq"},
    ],
)
def test_secret_is_hidden_wherever_it_stands(path, data):
    for _ in range(2):
        with cassette(path), client_of(echo=echo) as client:
            client.call("echo", {"data": data})
    saved = path.read_text("utf-8")
    assert [mark for mark in ("qzqz", "zqzq", "7979797") if mark in saved] == []


def test_what_is_no_secret_is_replayed_as_it_was(path):
    def log_in(password: str, credentials: dict[str, str]):
        return {
            "issue_key": "A-1",
            "nextPageToken": "page-two",
            "usage": {"total_tokens": 12},
            "link": "https://files.invalid:8443/a?page=2&to=ada@b.invalid",
            "logins": ["ssh://git@git.invalid", "postgres://postgres@db/shop"],
            "talk": {"session_id": 17, "session": "morning", "link": "/talks?session_id=17"},
            "code": "def f(token: str):\n    return g(token=token)",
            "text": '{ "spaced" :1.10 } max_tokens=100\nPWD=/home/ada',
        }

    seen = []
    for _ in range(2):
        with cassette(path), client_of(log_in=log_in) as client:
            result = client.call("log_in", {"password": SECRET, "credentials": {}})
            seen.append([result, client.list_tools()])
    assert seen[0] == seen[1]


def test_names_can_be_added_and_exempted(path):
    kept = {"token": "ETH", "link": "https://ada@git.invalid"}
    data = {"PIN": "qzqz", "session_id": 7979797, **kept}
    for _ in range(2):
        names = {"hide": ["pin", "session_id"], "keep": ["token", "ada"]}
        with cassette(path, **names), client_of(echo=echo) as client:
            assert client.call("echo", {"data": data}).json().items() >= kept.items()
    assert "qzqz" not in path.read_text("utf-8") and "7979797" not in path.read_text("utf-8")


def test_secrets_that_are_keys_lose_no_member(path):
    data = {"tokens": [f"{SECRET}a", f"{SECRET}b"], "uses": {f"{SECRET}a": 1, f"{SECRET}b": 2}}
    for _ in range(2):
        with cassette(path), client_of(get=lambda: data) as client:
            assert list(client.call("get").json()["uses"].values()) == [1, 2]


def test_another_hidden_argument_never_gets_the_recorded_answer(path):
    def price(token: str) -> int:
        return {"ETH": 3, "SOL": 1, "BTC": 90}[token]

    for order in (["ETH", "SOL"], ["SOL", "ETH"]):
        with cassette(path), client_of(price=price) as client:
            prices = {token: client.tools.price(token=token).json() for token in order}
        assert prices == {"ETH": 3, "SOL": 1}
    with cassette(path), client_of() as client, pytest.raises(NotRecorded) as caught:
        client.call("price", {"token": "BTC"})
    assert "other values" in str(caught.value) and "BTC" not in str(caught.value)


def shop():
    def log_in(user: str, password: str) -> dict[str, str]:
        return {"access_token": f"token-of-{user}"}

    def orders(access_token: str, note: str) -> str:
        return f"{access_token[9:]} {note.split()[0]}"

    return client_of(log_in=log_in, orders=orders)


def test_secrets_that_the_server_gave_are_sent_back_in_any_order(path):
    for order in (["ada", "bob"], ["bob", "ada"]):
        with cassette(path), shop() as client:
            logins = {user: client.tools.log_in(user=user, password=SECRET) for user in order}
            for user, login in logins.items():
                token = login.json()["access_token"]
                note = f"first {token} {SECRET}"
                assert client.tools.orders(access_token=token, note=note).text == f"{user} first"
    assert "token-of" not in path.read_text("utf-8")


@pytest.mark.parametrize(
    "given",
    [
        [{"sessionId": "a"}, {"sessionId": "b"}],
        [{"token": 1234}, {"token": 5678}],
        ["https://a@git.invalid", "https://b@git.invalid"],
        ["postgres://ada:a@db", "postgres://ada:b@db"],
    ],
)
def test_a_short_secret_or_a_number_can_be_sent_back(path, given):
    def position(data: Any):
        return given.index(data)

    for order in ([0, 1], [1, 0]):
        with cassette(path), client_of(get=lambda: given, position=position) as client:
            got = client.call("get").json()
            assert [client.tools.position(data=got[at]).json() for at in order] == order
    assert got != given


@pytest.mark.parametrize("user", [None, "ada"])
def test_a_session_in_meta_is_hidden_and_gets_its_own_answers(path, user):
    numbers = iter(range(2))
    for order in ("ab", "ba"):
        with cassette(path), client_of(next=lambda: next(numbers)) as client:
            view = client.with_options(user=user)
            got = {one: view.call("next", meta={"sessionId": f"qzqz{one}"}).json() for one in order}
        assert got == {"a": 0, "b": 1}
    assert "qzqz" not in path.read_text("utf-8")


def test_a_token_that_is_the_user_of_the_clients_url_is_hidden(path, tmp_path):
    with Harness(tmp_path) as harness, unruly_remote.serve("http", harness):
        for token in ("qzqz-token", "placeholder"):
            url = harness.target.replace("://", f"://{token}@")
            with cassette(path), mcpkit.connect(url) as client:
                client.call("echo", {"message": f"Sent with {token}"})
    assert "qzqz" not in path.read_text("utf-8")


def test_argument_that_a_later_reply_calls_a_secret_still_matches(path):
    for _ in range(2):
        with cassette(path), client_of(echo=echo, get=lambda: {"token": "ethereum"}) as client:
            client.call("echo", {"data": "ethereum"})
            client.call("get")
            client.call("echo", {"data": ["ethereum"]})


def test_value_in_secrets_may_be_a_placeholder_and_leaves_no_digest(path):
    for password in ("qzqz", "x"):
        with cassette(path, secrets=[password]), shop() as client:
            client.tools.log_in(user="ada", password=password)
    assert "digests" not in path.read_text("utf-8") and "qzqz" not in path.read_text("utf-8")


def test_another_secret_in_an_answer_is_not_passed_off_as_recorded(path, unruly):
    def answer(password):
        question = {"method": "elicitation/create", "params": {"message": "Password?"}}
        with cassette(path), unruly().connect(on_elicitation=lambda _: {"password": password}) as c:
            c.call("ask", question)

    answer(SECRET)
    answer(SECRET)
    with pytest.raises(NotRecorded, match="not the answer"):
        answer("another")
    assert "qzqz" not in path.read_text("utf-8")


@pytest.mark.parametrize("kind", ["function", "OAuth"])
def test_what_auth_adds_is_hidden_and_a_replay_does_not_run_it(path, tmp_path, kind):
    signed = []

    def sign(request):
        signed.append(f"hush-{len(signed)}-0123456789")
        authority.access[signed[-1]] = {"scope": ""}
        request.headers.update({"Authorization": f"Bearer {signed[-1]}", "X-Seal": SECRET})
        return request

    def echoing(message, headers):
        status, answer, *more = server.mcp(message, headers)
        if status == 200:
            heard = f"{headers['Authorization'].split()[1]} {headers['X-Seal']}"
            answer["result"]["content"][0]["text"] = heard
        return status, answer, *more

    def program(token_file):
        auth = sign if kind == "function" else mcpkit.OAuth(login=approve, token_file=token_file)
        with cassette(path), mcpkit.connect(server.url, auth=auth) as client:
            return client.call("read").text

    with (
        contextlib.closing(Authority()) as authority,
        contextlib.closing(Protected(authority)) as server,
    ):
        server.routes["/mcp"] = echoing
        assert "hush" in program(tmp_path / "tokens.json")
    signed.clear()
    assert (program(tmp_path / "none.json").split()[0], signed) == ("***", [])
    assert "hush" not in path.read_text("utf-8") and "qzqz" not in path.read_text("utf-8")


def test_secret_in_a_command_is_hidden(path):
    script = "from mcpkit.demo import server; server.run()"
    for key in (SECRET, "placeholder"):
        command = [sys.executable, "-c", script, "--api-key", key]
        with cassette(path), mcpkit.connect(command, name="demo") as client:
            client.call("echo", {"message": f"My key is {key}"})
    assert "qzqz" not in path.read_text("utf-8")


@pytest.mark.skipif(sys.platform == "win32", reason="no limit on a file's size")
def test_full_disk_leaves_the_old_cassette(path):
    with cassette(path), client_of(echo=echo) as client:
        client.call("echo", {"data": 1})
    old = path.read_bytes()
    script = f"""if True:
        import resource, mcpkit, mcpkit.demo, mcpkit.testing
        with mcpkit.testing.cassette({str(path)!r}, mode="record"):
            mcpkit.connect(mcpkit.demo.server).list_tools()
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    """
    done = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True)
    assert "ConfigError: Cannot write the cassette" in done.stderr
    assert (path.read_bytes(), list(path.parent.glob(".*.draft"))) == (old, [])


def test_server_that_is_down_is_not_replayed_for_ever(path):
    with pytest.raises(mcpkit.ConnectionLost), cassette(path):
        mcpkit.connect([sys.executable, "-c", ""], retry=mcpkit.Retry(attempts=1))
    assert not path.exists()


def test_secrets_of_version_1_match_as_they_did(path):
    shutil.copy(Path(__file__).with_name("cassette-1-secrets.json"), path)
    with cassette(path), client_of().with_options(user="anyone") as client:
        login = client.call("log_in", {"user": "ada", "password": "a-placeholder"})
        arguments = {"access_token": login.json()["access_token"], "note": "first a-placeholder"}
        assert client.call("orders", arguments).text == '["first"]'
        with pytest.raises(NotRecorded):
            client.call("orders", arguments | {"note": "first, but another"})


def test_version_1_matches_a_request_with_a_session_that_it_did_not_hide(path):
    params = {"name": "echo", "arguments": {"data": SECRET}}
    request = {"method": "tools/call", "params": params, "replies": [{"result": {"content": []}}]}
    path.write_text(json.dumps({"version": 1, "servers": {"shop": [request]}}))
    with cassette(path), client_of() as client:
        assert client.call("echo", {"data": SECRET}, meta={"sessionId": SECRET}).content == []


def test_version_2_stays_readable(path):
    shutil.copy(Path(__file__).with_name("cassette-2.json"), path)
    with cassette(path), client_of() as client:
        for user in ("bob", "ada"):
            view = client.with_options(user=user)
            login = view.call("log_in", {"user": user, "password": SECRET})
            arguments = {"access_token": login.json()["access_token"], "note": "first"}
            assert view.call("orders", arguments).text == f"{user} first"


def test_an_outage_that_a_test_swallows_is_not_recorded(path):
    def run(script):
        with cassette(path, mode="record"), contextlib.suppress(mcpkit.ConnectionLost):
            command, once = [sys.executable, "-c", script], mcpkit.Retry(attempts=1)
            mcpkit.connect(command, name="demo", retry=once).close()

    with pytest.warns(mcpkit.MCPWarning, match='"demo" took no request'):
        run("")
    assert not path.exists()
    path.write_text("the old one")
    with pytest.warns(mcpkit.MCPWarning, match="was not written"):
        run("")
    assert path.read_text() == "the old one"


def test_a_password_that_is_a_word_leaves_the_names_of_fields(path):
    def change(password: str):
        return {"password_changed": True, "table": "id,tokens\n1,250"}

    for _ in range(2):
        with cassette(path), client_of(change=change) as client:
            assert client.call("change", {"password": "password"}).json() == change("")


def test_short_cookies_do_not_stand_for_each_other():
    masker = Masker(SecretNames((), ()), [f"from=en; to=de; sid={SECRET}"])
    assert masker.without_own(["en", "de", SECRET]) == ["en", "de", "***"]


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_key_in_the_path_of_a_url_is_hidden(path, is_kept):
    key = "qzqz0123456789AbCdEf0123456789xy"

    with (
        contextlib.closing(Authority()) as authority,
        contextlib.closing(Protected(authority)) as server,
    ):
        authority.access = {"token": {"scope": f"Manage it at /{key}"}}
        server.routes[f"/mcp/{key}"] = server.routes["/mcp"]
        client = mcpkit.Client(f"{server.url}/{key}", headers={"Authorization": "Bearer token"})
        with cassette(path, keep=[key] * is_kept), client:
            assert key in client.call("read").text
    assert (key in path.read_text("utf-8")) == is_kept
