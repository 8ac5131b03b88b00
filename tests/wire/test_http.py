import concurrent.futures
import contextlib
import email.utils
import gzip
import io
import os
import pickle
import socket
import ssl
import struct
import sys
import threading
import time
import tracemalloc
import types
from urllib.parse import unquote

import pytest
import requests
from requests.adapters import BaseAdapter, HTTPAdapter
from urllib3.connection import HTTPConnection

import mcpkit
from mcpkit.deadline import Deadline
from mcpkit.retry_loops import BlockingAttempts
from mcpkit.wire import http_adapter, sockets
from mcpkit.wire.http import HTTPSession, Upload
from mcpkit.wire.identity import LoginAuth
from mcpkit.wire.sockets import CancelToken
from tests.support.scripted_http import (
    Authority,
    Request,
    Scripted,
    proxy,
    unanswered_port,
)
from tests.support.scripted_http import keep as keep
from tests.support.waiting import eventually

KEY = {"X-Api-Key": "a-secret-key"}


@pytest.fixture
def slow_to_idle(monkeypatch):
    """Connections are reused however slowly a loaded machine runs the test."""
    monkeypatch.setattr(http_adapter, "_LONGEST_IDLE", 1000)


@pytest.fixture
def server(keep):
    return keep(Scripted())


@pytest.fixture
def session(keep):
    return lambda url, **options: keep(contextlib.closing(HTTPSession(url, **options)))


@pytest.fixture(params=["direct", "through requests"])
def http(request, session, server, slow_to_idle):
    """Both ways out: the short cut, and a session of the user's."""
    own = None if request.param == "direct" else requests.Session()
    return session(server.url, headers=KEY, session=own, max_size=1_000_000)


def post(http, path="", seconds=30, **request):
    return http.fetch("POST", http.url + path, Deadline(seconds), **request)


def failure(http, *args, **request):
    with pytest.raises(mcpkit.MCPError) as caught:
        post(http, *args, **request)
    return pickle.loads(pickle.dumps(caught.value))


def test_requests_of_every_kind_share_one_connection(server, http):
    steps = []
    post(http, json={"a": 1}, params={"q": "a b", "none": None}, headers={"x-api-KEY": "other"})
    post(http, form={"a": "1&2"})
    post(http, body=Upload({"f": ("a.zip", b"z" * 100_000, "a/b")}, lambda *s: steps.append(s)))
    as_json, as_form, upload = server.seen
    assert (as_json.path, as_json.message) == ("/?q=a+b", {"a": 1})
    assert as_json.headers.get_all("X-Api-Key") == ["other"]
    assert (as_form.body, as_form.headers["X-Api-Key"]) == (b"a=1%262", "a-secret-key")
    assert b'filename="a.zip"' in upload.body
    assert steps == [(65536, len(upload.body)), (len(upload.body), len(upload.body))]
    assert len(server.connections) == 1


def test_cookies_come_back_as_load_balancers_need(server, http):
    server.script = lambda request: request.reply(Set_Cookie="node=7")
    post(http), post(http)
    assert server.seen[1].headers["Cookie"] == "node=7"


def test_requests_own_headers_override_the_sessions_in_any_case(server, http):
    post(http, json=1, headers={"X-API-KEY": "mine", "content-type": "a/b", "user-agent": None})
    headers = server.seen[0].headers
    assert (headers.get_all("X-Api-Key"), headers.get_all("Content-Type")) == (["mine"], ["a/b"])
    assert "mcpkit" not in headers.get("User-Agent", "")


def test_child_shares_connections_but_closes_alone(server, http):
    post(child := http.child())
    child.close()
    assert isinstance(failure(child), mcpkit.ClientClosed) and post(http).ok
    assert len(server.connections) == 1


# One deadline.


@pytest.mark.parametrize(
    "start", [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 OK\r\n\r\n"], ids=["head", "body"]
)
def test_trickle_cannot_stretch_the_deadline(server, http, start):
    def trickle(request):
        request.write(start)
        while True:
            request.write(b"x")
            time.sleep(0.01)

    server.script = trickle
    assert isinstance(failure(http, seconds=0.2), mcpkit.Timeout)


def test_server_that_does_not_read_cannot_stretch_the_deadline(session, keep):
    http = session(f"http://127.0.0.1:{keep(unanswered_port()).getsockname()[1]}")
    assert isinstance(failure(http, seconds=0.3, body=bytes(30_000_000)), mcpkit.Timeout)


@pytest.fixture(params=["resolving", "connecting", "TLS"])
def stalling_url(request, keep, monkeypatch):
    listener = keep(unanswered_port())
    if request.param == "resolving":
        over, resolve = threading.Event(), socket.getaddrinfo
        request.addfinalizer(over.set)

        def stall(*args):
            return resolve(*args) if args[-1] == socket.AI_NUMERICHOST else over.wait() and []

        monkeypatch.setattr(socket, "getaddrinfo", stall)
        return f"http://localhost:{listener.getsockname()[1]}"
    if request.param == "connecting":  # a full backlog leaves the next attempt unanswered
        listener.listen(0)
        keep(socket.create_connection(listener.getsockname()))
    return f"https://127.0.0.1:{listener.getsockname()[1]}"


def test_stall_before_sending_ends_with_the_deadline_and_nothing_sent(session, stalling_url):
    error = failure(session(stalling_url), seconds=0.3)
    assert (type(error), error.outcome_unknown) == (mcpkit.Timeout, False)


def test_stall_before_sending_ends_with_close(session, stalling_url):
    http = session(stalling_url)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        outcome = pool.submit(failure, http, seconds=None)
        assert not concurrent.futures.wait([outcome], 0.2).done
        http.close()
        assert isinstance(outcome.result(), mcpkit.ClientClosed)


def test_next_address_is_tried_beside_one_that_does_not_answer(
    server, session, keep, monkeypatch, refusing_port
):
    (silent := keep(unanswered_port())).listen(0)
    keep(socket.create_connection(silent.getsockname()))
    places = [("127.0.0.1", refusing_port), silent.getsockname(), server.server_address]
    addresses = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", place) for place in places]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: addresses)
    assert post(session(f"http://localhost:{server.server_port}")).ok


def test_another_thread_can_cancel_and_learns_whether_it_was_sent(server, http):
    server.script = lambda request: request.wait_for_hangup()
    early, late = CancelToken(Deadline(30)), CancelToken(Deadline(30))
    assert early.cancel()
    assert not failure(http, token=early).outcome_unknown
    with concurrent.futures.ThreadPoolExecutor() as pool:
        outcome = pool.submit(failure, http, seconds=None, token=late)
        eventually(lambda: server.seen)
        assert not late.cancel()
        assert outcome.result().outcome_unknown
    assert len(server.seen) == 1


def test_late_cancel_spares_the_next_user_of_the_connection(server, http):
    first = CancelToken(Deadline(30))
    with http.send("GET", http.url, Deadline(30), token=first) as response:
        response.read()
        server.script = lambda request: (first.cancel(), request.reply())
        assert post(http).ok
    assert len(server.connections) == 1


# What failures mean.


def test_refused_connection_sent_nothing_and_shows_no_secret(session, refusing_port):
    error = failure(session(f"http://me:hunter2@127.0.0.1:{refusing_port}/mcp?key=hunter2"))
    assert (type(error), error.transient, error.outcome_unknown) == (
        mcpkit.ConnectFailed,
        True,
        False,
    )
    assert "refused" in str(error) and "hunter2" not in repr(vars(error)) + str(error)


@pytest.mark.parametrize(
    "answer", [b"", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut", b"?\r\n"]
)
def test_connection_that_breaks_after_sending_leaves_the_outcome_unknown(server, http, answer):
    post(http)
    server.script = lambda request: (request.write(answer), request.drop())
    error = failure(http, json={"long": "x" * 1000})
    assert (type(error), error.outcome_unknown) == (mcpkit.ConnectionLost, True)


@pytest.mark.parametrize("reset", [False, True])
def test_request_that_was_read_never_counts_as_unsent_over_tls(session, keep, tmp_path, reset):
    def vanish(request):
        linger = struct.pack("HH" if sys.platform == "win32" else "ii", reset, 0)
        request.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        socket.close(request.connection.detach())
        request.drop()

    authority = Authority(tmp_path)
    server = keep(Scripted(tls=authority.server))
    http = session(server.url, verify=authority.file)
    for _ in range(5):  # until the server's kernel has begun to delay its acknowledgements
        post(http)
    server.script = vanish
    assert failure(http, json="x" * 1000).outcome_unknown


def test_server_that_ends_its_side_but_reads_on_may_have_run_the_request(server, http, monkeypatch):
    """Node does so when a graceful shutdown calls `end()` on an idle connection."""
    ended = threading.Event()

    def end(request):
        request.reply()
        request.connection.shutdown(socket.SHUT_WR)
        server.script = lambda request: request.wait_for_hangup()
        ended.set()

    server.script = end
    post(http)
    assert ended.wait(30)
    monkeypatch.setattr(HTTPConnection, "is_connected", True)
    if sys.platform == "linux":  # as over any distance, the end is seen before the acknowledgement
        ioctl, on_its_way = sockets.fcntl.ioctl, [struct.pack("i", 1000)]
        monkeypatch.setattr(
            sockets.fcntl, "ioctl", lambda *args: on_its_way.pop() if on_its_way else ioctl(*args)
        )
    assert failure(http, json="x" * 1000).outcome_unknown
    eventually(lambda: len(server.seen) == 2)


def test_adapter_that_sends_by_its_own_means_leaves_the_outcome_unknown(
    server, session, refusing_port
):
    class Detour(HTTPAdapter):
        def send(self, request, **options):
            with contextlib.closing(HTTPAdapter()) as other:
                return other.send(request, **options)

    class Logging(HTTPAdapter):
        def send(self, request, **options):
            return super().send(request, **options)

    own, server.script = requests.Session(), lambda request: request.drop()
    own.mount("http://", Detour())
    assert failure(session(server.url, session=own)).outcome_unknown and len(server.seen) == 1
    own.mount("http://", Logging())
    assert failure(session(server.url, session=own)).outcome_unknown and len(server.seen) == 2
    assert not failure(session(f"http://127.0.0.1:{refusing_port}", session=own)).outcome_unknown


@pytest.mark.parametrize("secure", [False, True], ids=["forwarded", "tunnelled"])
def test_proxy_that_drops_a_request_leaves_it_unknown_but_a_refused_tunnel_does_not(
    session, keep, tmp_path, secure
):
    def drop(request):
        request.drop()

    authority = Authority(tmp_path)
    server = keep(Scripted(drop, tls=authority.server if secure else None))
    middle = keep(Scripted(proxy if secure else drop))
    http = session(server.url, verify=authority.file, proxies={"all": middle.url})
    assert failure(http, json="x" * 1000).outcome_unknown
    middle.script = lambda request: request.reply(502)
    assert failure(http).outcome_unknown == (not secure)
    assert len(server.seen) == secure


def test_connection_closed_while_idle_is_replaced(server, http):
    post(http)
    server.hang_up()
    assert post(http).ok


@pytest.mark.parametrize(("closes_idle", "connections"), [(True, 2), (False, 1)])
def test_connection_is_given_up_before_gunicorns_two_idle_seconds(
    server, session, monkeypatch, closes_idle, connections
):
    post(http := session(server.url, closes_idle=closes_idle))
    later = types.SimpleNamespace(monotonic=lambda: time.monotonic() + 1.6)
    monkeypatch.setattr(http_adapter, "time", later)
    post(http)
    assert len(server.connections) == connections


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells")
def test_connection_closed_just_as_the_request_sets_out_provably_took_nothing(
    server, http, monkeypatch
):
    post(http)
    server.hang_up()
    eventually(lambda: server.connections[0].fileno() < 0)
    monkeypatch.setattr(HTTPConnection, "is_connected", True)
    error = failure(http)
    assert (error.transient, error.outcome_unknown, len(server.seen)) == (True, False, 1)


@pytest.mark.parametrize(
    ("status", "wait", "transient", "unknown"),
    [
        (400, None, False, False),
        (408, None, True, True),
        (429, None, True, False),
        (429, 7, True, False),
        (500, None, True, True),
        (501, None, False, True),
        (502, 7, True, True),
        (503, None, True, True),
        (503, 7, True, False),
    ],
)
def test_status_says_whether_a_repeat_is_safe(server, http, status, wait, transient, unknown):
    server.script = lambda request: request.reply(status, Retry_After=wait or "whenever")
    error = failure(http)
    assert (error.status, error.retry_after) == (status, wait)
    assert (error.transient, error.outcome_unknown) == (transient, unknown)


def test_retry_after_may_be_a_date(server, http):
    date = email.utils.formatdate(time.time() + 1000, usegmt=True)
    server.script = lambda request: request.reply(429, Retry_After=date)
    assert 900 < failure(http).retry_after <= 1000


def test_error_gives_the_gist_of_a_page_without_markup_escapes_or_our_key(server, http):
    page = b"<html><head><style>b{}</style></head><h1>Bad &amp; \x1b[2Jsad</h1>a-secret-key</html>"
    server.script = lambda request: request.reply(400, page + b" " * 5_000_000)
    assert str(failure(http)).endswith(r"HTTP 400 Bad Request: Bad & \x1b[2Jsad ***")


def test_error_hides_a_quoted_key_of_the_query_or_of_an_auth(server, session):
    def quote(request):
        words = request.path, unquote(request.path), request.headers["Authorization"]
        request.reply(404, " ".join(words).encode())

    server.script = quote
    error = failure(session(f"{server.url}/?a=1&apiKey=hunter%2Btwo", auth=("me", "hunter2")))
    assert error.body == "/?a=1&apiKey=*** /?a=1&apiKey=*** Basic ***"


def test_size_limit_holds_after_decompression(server, http):
    bomb = gzip.compress(bytes(50_000_000), 1)
    server.script = lambda request: request.reply(200, bomb, Content_Encoding="gzip")
    tracemalloc.start()
    try:
        assert isinstance(failure(http), mcpkit.MessageTooLarge)
        assert tracemalloc.get_traced_memory()[1] < 15_000_000
    finally:
        tracemalloc.stop()
    server.script = lambda request: request.reply(
        200, gzip.compress(b"[1]"), Content_Encoding="gzip"
    )
    assert post(http).json() == [1]


def test_old_urllib3_is_given_only_encodings_that_it_inflates_within_bounds(
    server, http, monkeypatch
):
    monkeypatch.setattr(http_adapter, "_INFLATES_ALL_AT_ONCE", True)
    twice = gzip.compress(gzip.compress(b"[1]"))
    server.script = lambda request: request.reply(200, twice, Content_Encoding="gzip, gzip")
    assert "urllib3 2.6" in str(failure(http))


def test_retrying_repeats_only_what_is_safe(server, http):
    def run(*statuses, harmless):
        left, policy = list(statuses), mcpkit.Retry(backoff=0)
        server.script = lambda request: request.reply(left.pop(0))
        return BlockingAttempts(policy).run(lambda: post(http), harmless=harmless)

    assert run(429, 200, harmless=False).ok and run(502, 200, harmless=True).ok
    with pytest.raises(mcpkit.HTTPError, match="502"):
        run(502, 200, harmless=False)
    with pytest.raises(mcpkit.HTTPError, match="outcome is unknown"):
        run(502, 400, harmless=True)


# Credentials stay with their origin.


@pytest.mark.parametrize("status", [307, 308])
def test_redirect_within_the_origin_keeps_body_and_headers(server, http, status):
    server.script = lambda request: request.reply(
        status if request.path == "/mcp" else 200, Location="/mcp/"
    )
    post(http, "/mcp", json={"a": 1})
    last = server.seen[-1]
    assert (last.path, last.message, last.headers["X-Api-Key"]) == (
        "/mcp/",
        {"a": 1},
        "a-secret-key",
    )


def test_other_redirects_send_nothing_and_name_their_target(server, http, keep):
    other = keep(Scripted())
    for status, target in (307, f"{other.url}/a"), (302, f"{server.url}/a"):
        server.script = lambda request: request.reply(status, Location=f"{target}?k=1")  # noqa: B023
        assert f"pointing to {target}. " in str(failure(http))
    assert (len(server.seen), other.connections) == (2, [])


def test_redirect_loop_ends(server, http):
    server.script = lambda request: request.reply(307, Location="/")
    assert failure(http).status == 307


def test_another_origin_gets_no_credentials_of_any_kind(server, session, keep):
    other, own = keep(Scripted()), requests.Session()
    own.headers["X-Own"], own.params, own.auth = "1", {"key": "1"}, ("me", "secret")
    own.cookies["jar"] = "1"
    session(server.url, headers=KEY, session=own).fetch("GET", other.url, Deadline(30))
    assert other.seen[0].path == "/"
    assert not {"X-Own", "X-Api-Key", "Authorization", "Cookie"} & set(other.seen[0].headers)


# What requests' users expect.


def test_login_comes_from_auth_then_headers_then_url_then_netrc(server, session, private_home):
    (private_home / ".netrc").write_text("machine 127.0.0.1 login n password n")
    with_login, header = server.url.replace("//", "//u:u@"), {"Authorization": "Bearer h"}
    post(session(with_login, headers=header, auth=("a", "a")))
    post(session(with_login, headers=header))
    post(session(with_login))
    post(session(server.url))
    post(session(server.url), headers=header)
    logins = [seen.headers["Authorization"] for seen in server.seen]
    assert logins == ["Basic YTph", "Bearer h", "Basic dTp1", "Basic bjpu", "Bearer h"]


def test_auth_that_answers_a_challenge_by_itself_works(server, session):
    server.script = lambda request: request.reply(
        200 if request.headers["Authorization"] else 401,
        WWW_Authenticate='Digest realm="r", nonce="n", qop="auth"',
    )
    assert post(session(server.url, auth=requests.auth.HTTPDigestAuth("me", "pw")), json={}).ok


class Tokens(LoginAuth):
    """An authenticator whose every challenge brings a new token."""

    count = 0
    login_has_ended = False

    def _authenticator(self):
        return self

    def bind(self, url, http):
        self.http = http
        return self

    def headers(self, method, url, deadline):
        self.asked_for = method, url
        return {"Authorization": f"Bearer {self.count}"}

    def responded(self, headers):
        self.last_headers = headers

    def challenged(self, status, headers, sent, deadline):
        assert (status, headers["www-authenticate"]) == (401, "Bearer")
        assert sent == {"Authorization": f"Bearer {self.count}"}
        self.count += 1
        return True


def test_authenticator_is_offered_a_bounded_number_of_challenges(server, session):
    server.script = lambda request: request.reply(
        200 if request.headers["Authorization"] in ("Bearer 1", None) else 401,
        WWW_Authenticate="Bearer",
    )
    http = session(server.url, auth=(tokens := Tokens()))
    assert post(http).ok and post(tokens.http).ok
    assert tokens.asked_for == ("POST", server.url) and tokens.last_headers["WWW-Authenticate"]
    tokens.count = 10
    assert (failure(http, may_log_in=False).status, tokens.count) == (401, 10)
    assert (failure(http).outcome_unknown, tokens.count) == (False, 13)
    http.close()
    assert tokens.http.closed.is_set()


def test_users_session_is_obeyed_but_neither_changed_nor_allowed_to_resend(server, session):
    class Signing(HTTPAdapter):
        def add_headers(self, request, **_):
            request.headers["X-Signed"] = self.signature

    own, seen = requests.Session(), []
    adapter = Signing(max_retries=requests.adapters.Retry(5, allowed_methods=None))
    adapter.signature = "yes"
    own.mount("http://", adapter)
    own.hooks["response"].append(lambda response, **_: seen.append(response.text))
    server.script = lambda request: request.reply(200, b"[1]")
    http = session(server.url, session=own, headers=KEY)
    assert (post(http).json(), seen, server.seen[0].headers["X-Signed"]) == ([1], ["[1]"], "yes")
    own.headers["X-Later"] = "yes"
    server.script = lambda request: request.drop()
    assert failure(http).outcome_unknown and len(server.seen) == 2
    assert server.seen[1].headers["X-Later"] == "yes"
    assert own.get_adapter(server.url) is adapter and "X-Api-Key" not in own.headers


def test_adapter_of_another_kind_is_used_as_it_is(server, session):
    class Canned(BaseAdapter):
        def send(self, request, **_):
            response = requests.Response()
            response.status_code, response.raw = 200, io.BytesIO(b"[2]")
            return response

    (own := requests.Session()).mount("http://", Canned())
    assert post(session(server.url, session=own)).json() == [2]


def test_private_ca_is_trusted_in_each_way_and_not_otherwise(
    server, session, keep, tmp_path, monkeypatch
):
    authority = Authority(tmp_path)
    url = keep(Scripted(tls=authority.server)).url
    error = failure(session(url))
    assert "verify=" in str(error) and not (error.transient or error.outcome_unknown)
    (own := requests.Session()).verify = str(authority.file)
    context = ssl.create_default_context(cafile=authority.file)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", requests.certs.where())
    for options in {"verify": authority.file}, {"verify": context}, {"session": own}:
        assert post(session(url, **options)).ok
        assert session(server.url, **options).fetch("GET", url, Deadline(30)).ok
    assert len(context.get_ca_certs()) == 1
    with pytest.warns(Warning, match="Unverified"):
        assert post(session(url, verify=False)).ok
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(authority.file))
    assert post(session(url)).ok


def test_authorities_are_loaded_once_and_still_bind_the_host_name(session, keep, tmp_path):
    authority = Authority(tmp_path)
    server = keep(Scripted(lambda request: request.reply(Connection="close"), authority.server))
    elsewhere = session(server.url.replace("127.0.0.1", "localhost"), verify=authority.file)
    assert "not valid for 'localhost'" in str(failure(elsewhere))
    post(http := session(server.url, verify=authority.file))
    authority.file.write_text("gone")
    assert post(http).ok and len(server.connections) == 3


def test_https_proxy_is_checked_against_the_same_authority(session, keep, tmp_path):
    authority = Authority(tmp_path)
    server, middle = (keep(Scripted(one, authority.server)) for one in (Request.reply, proxy))
    assert post(session(server.url, verify=authority.file, proxies={"https": middle.url})).ok
    assert [seen.verb for seen in middle.seen + server.seen] == ["CONNECT", "POST"]


def test_client_certificate_is_presented(session, keep, tmp_path):
    authority = Authority(tmp_path)
    authority.server.verify_mode = ssl.CERT_REQUIRED
    url = keep(Scripted(tls=authority.server)).url
    assert isinstance(failure(session(url, verify=authority.file)), mcpkit.ConnectionLost)
    for verify in authority.file, ssl.create_default_context(cafile=authority.file):
        assert post(session(url, verify=verify, cert=authority.client)).ok


def test_proxies_come_from_the_option_or_the_environment(
    server, session, keep, tmp_path, monkeypatch
):
    authority, middle = Authority(tmp_path), keep(Scripted(proxy))
    secure = keep(Scripted(tls=authority.server))
    proxies = {"https": middle.url.replace("//", "//p:p@")}
    assert post(session(secure.url, verify=authority.file, proxies=proxies, headers=KEY)).ok
    assert (
        middle.seen[0].headers["Proxy-Authorization"] and "X-Api-Key" not in middle.seen[0].headers
    )
    monkeypatch.setenv("http_proxy", middle.url)
    named = server.url.replace("127.0.0.1", "far.test")
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: resolve("127.0.0.1", *rest))
    monkeypatch.setenv("no_proxy", "elsewhere.test")
    assert post(session(named)).read() == b"from the proxy"
    monkeypatch.setenv("no_proxy", "far.test")
    assert post(session(named)).read() == b""


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "app.localhost", "[::1]", "0.0.0.0"])
def test_this_machine_is_reached_without_the_environments_proxy(
    server, session, keep, monkeypatch, variable, host
):
    middle, resolve = keep(Scripted(proxy)), socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: resolve("127.0.0.1", *rest))
    for name in "no_proxy", "NO_PROXY", "http_proxy":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(variable, middle.url)
    post(session(server.url.replace("127.0.0.1", host), headers=KEY))
    assert (len(server.seen), middle.connections) == (1, [])


@pytest.mark.parametrize("script", [lambda r: r.reply(502), Request.drop, Request.wait_for_hangup])
def test_every_error_that_involves_a_proxy_names_it(server, session, keep, script):
    middle = keep(Scripted(script))
    http = session(server.url, proxies={"http": middle.url.replace("//", "//me:hunter2@")})
    text = str(failure(http, seconds=0.3 if script is Request.wait_for_hangup else 30))
    assert f"through the proxy 127.0.0.1:{middle.server_port}" in text and "hunter2" not in text


def test_dead_proxy_is_named_as_the_cause(server, session, refusing_port):
    error = failure(session(server.url, proxies={"http": f"http://p:pw@127.0.0.1:{refusing_port}"}))
    assert "through the proxy" in str(error) and not error.outcome_unknown


def test_malformed_proxy_does_not_show_its_password(server, session, monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: [])  # however it is read, it is nowhere
    error = failure(session(server.url, proxies={"http": "http://me:hunter2/x@proxy.invalid"}))
    assert "%2F" in str(error) and "hunter2" not in str(error) and not error.transient


@pytest.mark.parametrize(
    "options",
    [
        {"headers": {"Key": "hunter2\r\nOther: 1"}},
        {"headers": {"Key: hunter2": ""}},
        {"headers": {"Key": "hunter2\u2026"}},
        {"headers": ["Key: hunter2"]},
        {"headers": {"Key": lambda: "hunter2"}},
        {"auth": "hunter2"},
        {"auth": mcpkit.OAuth},
        {"session": requests.Session},
        {"proxies": {"https://": "http://me:hunter2@127.0.0.1"}},
        {"verify": "missing.pem"},
        {"cert": "-----BEGIN PRIVATE KEY-----hunter2"},
        {"proxies": "http://me:hunter2@127.0.0.1"},
        {"session": "hunter2"},
        {"max_size": "big"},
    ],
)
def test_bad_option_is_refused_at_once_without_showing_it(options):
    with pytest.raises(mcpkit.ConfigError) as caught:
        HTTPSession("http://127.0.0.1", **options)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("option", ["verify", "cert"])
def test_file_that_holds_no_certificate_is_not_retried(session, keep, tmp_path, option):
    (junk := tmp_path / "junk.pem").write_text("junk")
    error = failure(session(keep(Scripted(tls=Authority(tmp_path).server)).url, **{option: junk}))
    assert not error.transient and f"{option}=" in str(error)


def test_key_read_from_a_file_loses_its_newline(server, session):
    post(session(server.url, headers={"Key": "abc\n", "N": 1, "User-Agent": "mine"}))
    assert [server.seen[0].headers[name] for name in ("Key", "N", "User-Agent")] == [
        "abc",
        "1",
        "mine",
    ]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forked_child_makes_its_own_connection_and_spares_the_parents(server, http):
    post(http)
    if (child := os.fork()) == 0:
        try:
            post(http)
            http.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    post(http)
    assert (len(server.seen), len(server.connections)) == (3, 2)
