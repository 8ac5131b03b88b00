"""Finding the authorization server, and refusing one that cannot be trusted."""

import types

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mcpkit
from mcpkit.auth import urls
from mcpkit.auth.challenge import Challenge, read_challenge
from mcpkit.auth.discovery import Discovery
from mcpkit.deadline import Deadline

RESOURCE = "/.well-known/oauth-protected-resource"
METADATA = "/.well-known/oauth-authorization-server"


@pytest.mark.parametrize("place", [f"{RESOURCE}/mcp", RESOURCE])
def test_metadata_is_found_without_a_hint_and_past_a_web_page(call, server, place):
    server.challenge = "Bearer"
    server.routes |= {f"{RESOURCE}/mcp": (200, "<p>Welcome"), place: (200, server.metadata)}
    assert call() == "read"


@pytest.mark.parametrize(
    "place",
    [f"{METADATA}/t", "/.well-known/openid-configuration/t", "/t/.well-known/openid-configuration"],
)
def test_tenant_is_found_at_each_well_known_place(call, server, authority, place):
    issuer = authority.metadata["issuer"] = authority.callback["iss"] = f"{authority.origin}/t"
    server.metadata["authorization_servers"] = [issuer]
    authority.routes[place] = authority.routes.pop(METADATA)
    assert call() == "read"


def test_final_slash_and_moved_metadata_are_taken(call, server, authority):
    server.metadata["authorization_servers"] = [f"{authority.origin}/"]
    authority.routes |= {
        METADATA: (302, "", {"Location": "/new"}),
        "/new": (200, authority.metadata),
    }
    assert call() == "read"


def test_server_of_2025_03_26_is_its_own_authorization_server(call, server, authority):
    server.challenge, authority.callback["iss"] = "", None
    server.routes |= {
        path: authority.routes[path] for path in ("/register", "/authorize", "/token")
    }
    assert (call(), len(server.asked("/token"))) == ("", 1)


def test_outage_is_no_reason_to_guess_the_endpoints(server):
    server.routes["/about"] = (503, "")
    with pytest.raises(mcpkit.AuthError, match="/about answered HTTP 503"):
        mcpkit.connect(server.url, auth=mcpkit.OAuth(), retry=mcpkit.Retry(attempts=1))
    assert server.asked("/register") == []


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"issuer": "https://other.invalid"}, "names another issuer"),
        ({"code_challenge_methods_supported": None}, "PKCE"),
        ({"code_challenge_methods_supported": ["plain"]}, "PKCE"),
        ({"authorization_endpoint": "file:///nothing"}, "needs https"),
        ({"authorization_endpoint": "javascript:void(0)"}, "needs https"),
        ({"authorization_endpoint": "http://login.invalid/"}, "needs https"),
        ({"authorization_endpoint": 7}, "needs https"),
        ({"authorization_endpoint": None}, "no login page"),
        ({"token_endpoint": None}, "publishes no metadata"),
        ({"token_endpoint": ["https://a.invalid"]}, "needs https"),
    ],
)
def test_unsafe_metadata_opens_no_page(call, authority, browser, change, reason):
    browser.person = lambda page: None
    authority.metadata.update(change)
    with pytest.raises(mcpkit.AuthError, match=reason):
        call(login_timeout=1)
    assert browser.opened == authority.asked("/register") == []


@pytest.mark.parametrize("path", ["/other", "/mc", "/mcp/deeper"])
def test_metadata_of_another_resource_is_refused(call, server, authority, path):
    server.metadata["resource"] = server.origin + path
    with pytest.raises(mcpkit.AuthError, match="that of another server"):
        call()
    assert authority.heard == []


def test_issuer_picks_among_those_listed_and_refuses_others(call, server, authority):
    with pytest.raises(mcpkit.AuthError, match="and not issuer="):
        call(issuer=server.origin)
    server.metadata["authorization_servers"].insert(0, server.origin)
    assert call(issuer=authority.origin) == "read"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "localhost.", "a.localhost", "0.0.0.0"])
def test_remote_server_cannot_point_at_this_machine(host):
    # In place of a session, so that nothing is sent even if the check fails.
    http = types.SimpleNamespace(name="remote", send=lambda _, url, *a, **k: pytest.fail(url))
    search = Discovery(http, "https://remote.invalid/mcp", Deadline(30))
    with pytest.raises(mcpkit.AuthError, match="points to this machine"):
        search.find(Challenge(metadata_url=f"https://{host}/about"))


def test_huge_metadata_is_refused(call, server):
    server.metadata["padding"] = "x" * 2**20
    with pytest.raises(mcpkit.AuthError, match="over 1,048,576 bytes"):
        call()


@pytest.mark.parametrize(
    ("url", "secure"),
    [
        ("https://example.invalid/a?b=c", True),
        ("http://localhost:8000", True),
        ("http://[::1]:8000/a", True),
        ("http://localhost.invalid/", False),
        ("http://localhost@example.invalid/", False),
        ("http://example.invalid\\@localhost/", False),
        ("https://example.invalid/a b", False),
        ("https://example.invalid:port/", False),
        ("https://[/", False),
        ("", False),
    ],
)
def test_only_https_and_loopback_are_secure(url, secure):
    assert urls.is_secure(url) == secure


def test_spellings_of_one_server_are_one():
    spellings = ["https://a.invalid/mcp", "HTTPS://u:p@A.invalid:443/mcp/#x", "wss://a.invalid/mcp"]
    assert set(map(urls.canonical, spellings)) == {"https://a.invalid/mcp"}


@pytest.mark.parametrize(
    "header",
    [
        'Bearer error="insufficient_scope", scope="a b"',
        'bearer Scope = "a b" error=insufficient_scope',
        'Basic realm="x,Bearer scope=c",Bearer error=insufficient_scope,scope="a b", DPoP scope=d',
        'error="insufficient_scope", scope="a b"',
        'Negotiate abc==, Bearer scope="a b", error="insufficient_scope"',
    ],
)
def test_bearer_challenge_is_read_among_others(header):
    assert read_challenge(header) == Challenge(lacks_scope=True, scopes=["a", "b"])


@given(st.text(), st.text())
def test_any_quoted_text_comes_back_whatever_follows(text, rest):
    quoted = text.replace("\\", "\\\\").replace('"', '\\"')
    assert read_challenge(f'Bearer error_description="{quoted}", {rest}').description == text
