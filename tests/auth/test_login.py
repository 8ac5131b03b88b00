"""A person logs in."""

import contextlib
import json
import logging
import queue
import socket
import ssl
import subprocess
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl, urlsplit

import pytest
import requests
import trustme

import mcpkit
from tests.support.authority import Authority, Protected, approve
from tests.support.waiting import eventually


def query(page):
    return dict(parse_qsl(urlsplit(page).query))


def callback_address(page):
    return "127.0.0.1", urlsplit(query(page)["redirect_uri"]).port


def test_browser_opens_once_and_later_clients_reuse_the_login(call, authority, browser, server):
    assert [call(), call(), call(login="never")] == ["read"] * 3
    (page,) = browser.opened
    assert query(page)["resource"] == server.url
    assert authority.grants == ["authorization_code"]
    assert authority.asked("/register")[0]["application_type"] == "native"
    socket.create_server(callback_address(page)).close()  # which fails if the login still listens


def test_without_auth_a_401_says_how_to_log_in(server, browser):
    with pytest.raises(mcpkit.AuthError, match=r"OAuth\(\)"):
        mcpkit.connect(server.url)
    assert browser.opened == []


def test_service_never_opens_a_browser_and_names_the_command(call, server, authority, browser):
    command = f"mcpkit login {server.url} --scope 'a b' --client-id mine --client-secret ...$"
    with pytest.raises(mcpkit.AuthError, match=command):
        call(login="never", client_id="mine", client_secret="hush", scopes=["a", "b"])
    assert browser.opened == authority.heard == []


@pytest.mark.parametrize("consents", [True, False])
def test_one_login_answers_all_threads(call, server, authority, browser, consents):
    def wait_for_all(page):
        eventually(lambda: len(server.asked("/mcp")) >= 8)
        browser.consent(page)

    browser.person = wait_for_all
    authority.callback = {} if consents else {"code": None, "error": "access_denied"}
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(call) for _ in range(8)]
    for one in calls:
        assert one.result() == "read" if consents else "access_denied" in str(one.exception())
    assert len(browser.opened) == 1

    authority.callback = {}
    assert call() == "read"


def test_clock_stops_while_the_person_logs_in(server, logged_in, browser, monkeypatch):
    def dawdle(page):
        # For every deadline, two minutes pass.
        later = types.SimpleNamespace(monotonic=lambda: time.monotonic() + 120)
        monkeypatch.setattr("mcpkit.deadline.time", later)
        browser.consent(page)

    browser.person = dawdle
    with mcpkit.connect(server.url, auth=mcpkit.OAuth()) as client:
        client.call("read")
        assert client.call("write", timeout=60).text == "read write"


def test_login_that_nobody_finishes_ends(call, browser):
    browser.person = lambda page: None
    with pytest.raises(mcpkit.AuthError, match=r"within login_timeout=0\.2 s"):
        call(login_timeout=0.2)


def test_closing_the_client_ends_its_login_and_the_next_can_begin(server, browser, call):
    pages = queue.SimpleQueue()
    browser.person = pages.put
    client = mcpkit.Client(server.url, auth=mcpkit.OAuth(login_timeout=None))
    pending = client.submit("read")
    pages.get()
    client.close()
    assert isinstance(pending.exception(), mcpkit.ClientClosed)
    browser.person = browser.consent
    assert call() == "read"


def test_other_visitors_do_not_disturb_the_login(call, browser):
    statuses = []

    def person(page):
        back = query(page)["redirect_uri"]
        with socket.create_connection(callback_address(page)):  # a browser's silent spare
            for other in (back.replace("callback", "favicon.ico"), f"{back}?code=x&state=old"):
                statuses.append(requests.get(other, timeout=60).status_code)
            browser.consent(page)

    browser.person = person
    assert (call(), statuses) == ("read", [404, 404])


@pytest.mark.parametrize("issuer", [None, "https://other.invalid"])
def test_answer_from_another_issuer_is_neither_used_nor_shown(call, authority, issuer):
    authority.callback = {"iss": issuer, "error": "call_this_number"}
    with pytest.raises(mcpkit.AuthError, match="as its issuer") as caught:
        call()
    assert "call_this_number" not in str(caught.value)
    assert authority.grants == []


def test_error_of_the_login_page_is_shown_as_text(call, authority):
    authority.callback = {"error": "access_denied", "error_description": "No\x1b[2J way"}
    with pytest.raises(mcpkit.AuthError, match=r"access_denied \(No\\x1b\[2J way\)"):
        call()


def test_outage_after_the_login_does_not_send_the_person_back(call, authority, browser):
    authority.routes["/token"] = (503, "<h1>Down</h1>")
    with pytest.raises(mcpkit.AuthError, match="HTTP 503: Down"):
        call()
    assert len(browser.opened) == 1


def test_step_up_keeps_scopes_and_runs_the_tool_once(call, authority, server):
    assert [call(), call("write"), call("write")] == ["read", "read write", "read write"]
    assert [client["scope"] for client in authority.clients.values()] == ["read", "read write"]
    assert server.ran == ["read", "write", "write"]


def test_scope_that_is_withheld_is_asked_for_only_once(call, authority):
    authority.withheld = {"write"}
    for _ in range(2):
        with pytest.raises(mcpkit.AuthError, match=r"needs write.*not granted") as caught:
            call("write")
        assert not caught.value.outcome_unknown
    assert (authority.logins, call()) == (2, "read")


def test_service_is_told_which_scopes_to_log_in_with(call, logged_in):
    with pytest.raises(mcpkit.AuthError, match="--scope 'read write'"):
        call("write", login="never")


def test_plain_403_starts_no_login(call, logged_in, browser):
    with pytest.raises(mcpkit.MCPError, match=r"403.*Not for you"):
        call("forbidden")
    assert browser.opened == []


def test_server_that_refuses_every_token_gets_one_login(call, server, browser):
    refusal = f'{server.challenge}, error_description="wrong audience"'
    server.routes["/mcp"] = (401, {}, {"WWW-Authenticate": refusal})
    with pytest.raises(mcpkit.AuthError, match=r"just issued.*wrong audience"):
        call()
    assert len(browser.opened) == 1


def test_given_scopes_replace_the_suggested_and_add_to_the_stored(call, authority):
    authority.metadata["scopes_supported"] = ["offline_access"]
    assert call(scopes="a b") == "a b offline_access"
    assert call(scopes=["c"]) == "a b c offline_access"
    assert authority.logins == 2


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post"])
def test_registered_client_is_used_and_its_login_serves_others(call, authority, expire, method):
    back, secret = "https://app.invalid/back", "hush: +/é"
    authority.metadata["token_endpoint_auth_methods_supported"] = [method]
    authority.clients["mine"] = {"client_secret": secret, "redirect_uris": [back]}
    call(login=approve, client_id="mine", client_secret=f"{secret}\n", redirect_uri=back)
    expire()
    assert call(login="never") == "read"
    assert authority.asked("/register") == []
    assert ("client_secret" in authority.asked("/token")[1]) == (method == "client_secret_post")


def test_metadata_document_is_the_client_id_where_that_is_supported(call, authority):
    document, back = "https://app.invalid/client.json", "http://127.0.0.1:47600/callback"
    authority.metadata["client_id_metadata_document_supported"] = True
    authority.clients[document] = {"redirect_uris": [back]}
    assert call(login=approve, client_metadata_url=document) == "read"
    assert authority.asked("/register") == []


@pytest.mark.parametrize("refuses", [True, False])
def test_server_that_takes_no_new_clients_says_what_to_do(call, authority, refuses):
    authority.routes["/register"] = (400, {"error": "invalid_redirect_uri"})
    if not refuses:
        del authority.metadata["registration_endpoint"]
    with pytest.raises(mcpkit.AuthError, match="give its client_id="):
        call()


def test_redirect_port_that_is_taken_is_named(call, server):
    with pytest.raises(mcpkit.AuthError, match=f"cannot listen at {server.origin}/back"):
        call(redirect_uri=f"{server.origin}/back")


def test_address_of_another_login_is_refused(call, authority):
    with pytest.raises(mcpkit.AuthError, match="does not answer this login"):
        call(login=lambda page: approve(page).replace("state=", "state=x"))
    assert authority.grants == []


def test_function_that_never_returns_cannot_hold_the_login(call):
    release = threading.Event()
    with pytest.raises(mcpkit.AuthError, match="login_timeout"):
        call(login=lambda page: release.wait(), login_timeout=0.2)
    release.set()


def test_function_that_raises_is_named_as_the_cause(call):
    with pytest.raises(mcpkit.AuthError, match="login= function raised ZeroDivisionError"):
        call(login=lambda page: 1 / 0)


def test_paste_that_was_given_up_on_leaves_the_input_alone(server):
    script = f"""if True:
        import mcpkit
        try:
            mcpkit.connect({server.url!r}, auth=mcpkit.OAuth(login="paste", login_timeout=0.2))
        except mcpkit.AuthError:
            print("gave up", flush=True)
        print(input())
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as program:
        assert program.stdout.readline() == "gave up\n"
        assert program.communicate("mine\n")[0] == "mine\n"


def test_paste_works_in_a_notebook(server):
    from jupyter_client.manager import run_kernel

    cell = f"""if True:
        import mcpkit
        with mcpkit.connect({server.url!r}, auth=mcpkit.OAuth(login="paste")) as client:
            print("scopes:", client.call("read").text)
    """
    shown = []
    with run_kernel() as kernel:
        request = kernel.execute(cell, allow_stdin=True)
        kernel.get_stdin_msg(timeout=60)
        while "/authorize?" not in "".join(shown):
            shown.append(kernel.get_iopub_msg(timeout=60)["content"].get("text", ""))
        kernel.input(approve(next(w for w in "".join(shown).split() if "/authorize?" in w)))
        while "scopes: read" not in "".join(shown):
            message = kernel.get_iopub_msg(timeout=60)
            assert message["msg_type"] != "error", message["content"]
            shown.append(message["content"].get("text", ""))
        assert message["parent_header"]["msg_id"] == request


@pytest.mark.parametrize("as_context", [False, True])
def test_private_authority_covers_oauth_requests_too(tmp_path, as_context):
    ca, bundle = trustme.CA(), str(tmp_path / "ca.pem")
    ca.cert_pem.write_to_path(bundle)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1").configure_cert(tls)
    auth = mcpkit.OAuth(login=lambda page: approve(page, verify=bundle))
    verify = ssl.create_default_context(cafile=bundle) if as_context else bundle
    with (
        contextlib.closing(Authority(tls)) as authority,
        contextlib.closing(Protected(authority)) as server,
    ):
        with pytest.raises(mcpkit.AuthError, match=r"not trusted.*verify="):
            mcpkit.connect(server.url, auth=auth)
        with mcpkit.connect(server.url, auth=auth, verify=verify) as client:
            assert client.call("read").text == "read"


@pytest.fixture
def websocket(authority):
    """The URL of a server that wants a token, and the methods that it has been sent."""
    from websockets.sync.server import serve

    def guard(connection, request):
        if "Upgrade" not in request.headers:
            about = {"resource": f"http://{address}", "authorization_servers": [authority.origin]}
            return connection.respond(200, json.dumps(about))
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        return None if token in authority.access else connection.respond(401, "")

    def talk(connection):
        for text in connection:
            heard.append(json.loads(text).get("method"))
            result = {"supportedVersions": ["2026-07-28"], "instructions": "Welcome", "content": []}
            reply = {"jsonrpc": "2.0", "id": json.loads(text).get("id"), "result": result}
            connection.send(json.dumps(reply))

    heard = []
    with serve(talk, "127.0.0.1", 0, process_request=guard, subprotocols=["mcp"]) as server:
        address = f"127.0.0.1:{server.socket.getsockname()[1]}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://{address}/mcp", heard


def test_websocket_logs_in_as_http_does(websocket):
    url, _ = websocket
    with mcpkit.connect(url, auth=mcpkit.OAuth()) as client:
        assert client.instructions == "Welcome"
    assert mcpkit.OAuth().log_out(url)


@pytest.mark.parametrize("login", ["never", "web"])
def test_call_over_websocket_needs_a_login_after_a_logout(websocket, tmp_path, login):
    url, heard = websocket
    if login == "web":
        settings = {"redirect_uri": "https://app.invalid/", "store": tmp_path / "logins.db"}
        auth = mcpkit.OAuth(login="web", **settings).for_user("alice")
    else:
        auth = mcpkit.OAuth(login="never")

    def log_in():
        if login == "web":
            auth.finish(approve(auth.login_url(url)))
        else:
            mcpkit.OAuth().log_in(url)

    log_in()
    with mcpkit.connect(url, auth=auth, validate=False) as client:
        client.call("pay")
        auth.log_out(url)
        with pytest.raises(mcpkit.AuthError, match="needs a login") as caught:
            client.call("pay")
        assert (caught.value.outcome_unknown, heard.count("tools/call")) == (False, 1)
        log_in()
        client.call("pay")
    assert heard.count("tools/call") == 2


def test_headers_for_the_server_do_not_reach_its_authorization_server(server, authority):
    mcpkit.connect(server.url, auth=mcpkit.OAuth(), headers={"X-Key": "hush"}).close()
    assert {headers["X-Key"] for *_, headers in server.heard} == {"hush"}
    assert {headers["X-Key"] for *_, headers in authority.heard} == {None}


def test_code_is_not_risked_on_a_connection_that_idled_through_the_login(call, authority):
    call()
    ours = [headers for path, _, headers in authority.heard if path != "/authorize"]
    assert [headers["Connection"] for headers in ours] == ["close"] * 3


def test_no_secret_is_logged_or_printed(call, expire, caplog, capsys):
    caplog.set_level(logging.DEBUG, "mcpkit")
    call()
    expire()
    call()
    assert "hush" not in caplog.text + "".join(capsys.readouterr())
