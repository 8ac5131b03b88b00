"""A limit that a file sets holds, and a caller's secret reaches one server."""

import contextlib
import json
import pickle
import sys
import threading
from wsgiref.simple_server import make_server

import pytest
import requests

import mcpkit
from mcpkit import ConfigError, from_config, read_config
from mcpkit.config.clients import with_saved_login
from mcpkit.config.tool_limit import tool_limit

DEMO = {"command": sys.executable, "args": ["-m", "mcpkit.demo"]}
OPENCODE = {"mcp": {"my.demo": {"type": "local", "command": [sys.executable, "-m", "mcpkit.demo"]}}}


@pytest.fixture
def write(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)

    def write(name, content):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content))
        return path

    return write


def rule(action, effect, resource="*"):
    return {"action": action, "resource": resource, "effect": effect}


@pytest.mark.parametrize("name", [".github/mcp.json", ".mcp.json", "renamed.json"])
def test_a_list_of_tools_holds_in_any_file(write, name):
    path = write(name, {"mcpServers": {"s": DEMO | {"tools": ["add"]}}})
    with from_config(path) as group:
        assert [tool.name for tool in group.list_tools()] == ["s_add"]


@pytest.mark.parametrize(
    "limits",
    [
        {"tools": {"my_demo*": False, "my_demo_add": True}},
        {"permission": {"*": "deny", "*_add": "ask", "bash": {"git *": "allow"}}},
        {"permissions": [rule("my_demo_*", "deny"), rule("my_demo_ad?", "allow")]},
        {"policies": [rule("tool.use", "deny"), rule("tool.use", "allow", "my_demo_add:*")]},
    ],
)
def test_opencodes_last_matching_rule_decides(write, limits):
    with from_config(write("opencode.json", OPENCODE | limits)) as group:
        assert [group.resolve(tool)[1].name for tool in group.list_tools()] == ["add"]
        with pickle.loads(pickle.dumps(group)) as copy, pytest.raises(mcpkit.UnknownTool):
            copy.call("my_demo_sleep", {"seconds": 0})


@pytest.mark.parametrize(
    ("name", "limits"),
    [
        (".gemini/settings.json", {"tools": {"exclude": ["s__add"]}}),
        (".gemini/settings.json", {"tools": {"exclude": ["mcp_s_add"]}}),
        ("settings.json", {"amp.tools.disable": ["mcp__s__add"]}),
    ],
)
def test_a_tool_that_is_denied_for_the_whole_program(write, name, limits):
    assert read_config(write(name, {"mcpServers": {"s": DEMO}} | limits))["s"]["deny"] == ["add"]


def test_claude_codes_settings_limit_its_servers(write):
    denied = ["Bash(rm *)", "mcp__a__pay", "mcp__b"]
    write("project/.claude/settings.json", {"permissions": {"deny": denied}})
    write("project/.claude/settings.local.json", {"disabledMcpjsonServers": ["c"]})
    write("home/.claude/settings.json", {"permissions": {"deny": ["mcp__*__drop"]}})
    path = write("project/.mcp.json", {"mcpServers": dict.fromkeys("abc", DEMO)})
    denials = {name: settings["deny"] for name, settings in read_config(path).items()}
    assert denials == {"a": ["drop", "pay"], "b": ["drop", "*"]}


@pytest.mark.parametrize(
    ("denied", "left"),
    [
        ("*", []),
        ("mcp*", []),
        ("*bank*", []),
        ("*pay*", ["balance"]),
        ("mcp__*pay", ["balance"]),
        ("*__bank__pay", ["balance"]),
        ("*shop*", ["pay", "balance"]),
        ("Bash*", ["pay", "balance"]),
    ],
)
def test_claude_codes_pattern_matches_a_tools_whole_name(write, denied, left):
    bank = mcpkit.Server("bank")
    for name in "pay", "balance":
        bank.tool(name=name)(lambda: "done")
    write("project/.claude/settings.json", {"permissions": {"deny": [denied]}})
    settings = read_config(write("project/.mcp.json", {"mcpServers": {"bank": DEMO}}))["bank"]
    limit = tool_limit("bank", settings)
    with mcpkit.connect(bank, middleware=[limit] if limit else []) as client:
        assert [tool.name for tool in client.list_tools()] == left


def test_a_server_that_a_rule_rejects_is_left_out(write):
    servers = {"a": DEMO, "b": {"command": "c"}, "c": {"url": "http://127.0.0.1:1"}}
    rules = [
        {"matches": {"command": "*", "args": "*.demo"}, "action": "allow"},
        {"matches": {"command": "*"}, "action": "reject"},
    ]
    path = write("settings.json", {"amp.mcpServers": servers, "amp.mcpPermissions": rules})
    assert list(read_config(path)) == ["a", "c"]
    policies = [rule("integration.use", "deny", "mcp:my.demo")]
    assert read_config(write("opencode.json", OPENCODE | {"policies": policies})) == {}


@pytest.mark.parametrize(
    "document",
    [
        {"servers": {"s": DEMO | {"sandboxEnabled": True}}},
        {"mcpServers": {"s": DEMO}, "tools": {"sandbox": "docker"}},
    ],
)
def test_a_server_that_is_meant_for_a_sandbox_is_refused(write, document):
    path = write("settings.json", document)
    with from_config(path) as group, pytest.raises(ConfigError, match="unsandboxed=True"):
        group.call("s_add", {"a": 1, "b": 2})
    with from_config(path, unsandboxed=True) as group:
        assert group.call("s_add", {"a": 1, "b": 2}).text == "3"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("disable", "disabled"), ("excludeTool", "excludeTools"), ("sandboxEnable", "sandboxEnabled")],
)
def test_a_misspelt_limit_blocks_its_server(write, typed, meant):
    path = write("a.json", {"mcpServers": {"s": DEMO | {typed: True}}})
    assert f'Did you mean "{meant}"' in read_config(path)["s"]["error"]


@pytest.fixture
def two_origins(write):
    """A file of two servers, and the Authorization headers that each has seen."""
    seen = {"a": set(), "b": set()}

    @contextlib.contextmanager
    def site(id):
        application = mcpkit.Server(id).wsgi()

        def record(environ, start_response):
            seen[id].add(environ.get("HTTP_AUTHORIZATION"))
            return application(environ, start_response)

        with make_server("127.0.0.1", 0, record) as server:
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}/mcp"
            finally:
                server.shutdown()

    with site("a") as a, site("b") as b:
        servers = {"a": {"url": a, "headers": {"authorization": "old"}}, "b": {"url": b}}
        yield write("a.json", {"mcpServers": servers}), seen


def test_a_credential_is_refused_for_two_origins(two_origins):
    path, seen = two_origins
    with_header, with_key, with_cookie = (requests.Session() for _ in range(3))
    with_header.headers["Authorization"] = "hunter2"
    with_key.params["api_key"] = "hunter2"
    with_cookie.cookies.set("sid", "hunter2")  # It names no domain, so it goes to any.
    for options in (
        {"headers": {"Authorization": "hunter2"}},
        {"headers": {"X-API-Key": "hunter2"}},
        {"auth": ("me", "hunter2")},
        {"session": with_header},
        {"session": with_key},
        {"session": with_cookie},
    ):
        with pytest.raises(ConfigError, match="several servers: a, b") as caught:
            from_config(path, **options)
        assert "hunter2" not in str(caught.value)
    with pytest.raises(ConfigError, match="among these servers: a, b"):
        from_config(path, auth={"c": ("me", "hunter2")})
    assert seen == {"a": set(), "b": set()}
    with_cookie.cookies.clear()
    with_cookie.cookies.set("sid", "hunter2", domain="site.invalid")
    from_config(path, session=with_cookie).close()


def test_a_credential_by_id_reaches_that_server_alone(two_origins):
    path, seen = two_origins
    with from_config(path, headers={"a": {"Authorization": "new"}}) as group:
        assert group.connect().errors == {}
    assert seen == {"a": {"new"}, "b": {None}}


def test_a_secret_variable_is_refused_for_two_commands(write):
    path = write("a.json", {"mcpServers": dict.fromkeys("ab", DEMO)})
    with pytest.raises(ConfigError, match="The variable GITHUB_TOKEN"):
        from_config(path, env={"GITHUB_TOKEN": "t"})
    with from_config(path, env={"a": {"GITHUB_TOKEN": "t"}}) as group:
        assert list(group) == ["a", "b"]


def test_a_server_whose_headers_come_from_a_program_needs_ours(two_origins, write):
    url = read_config(two_origins[0])["b"]["url"]
    path = write("b.json", {"mcpServers": {"b": {"url": url, "headersHelper": "get-token"}}})
    with from_config(path) as group, pytest.raises(ConfigError, match="headersHelper"):
        group["b"].connect()
    with from_config(path, headers={"Authorization": "mine"}) as group:
        group["b"].connect()
    assert two_origins[1]["b"] == {"mine"}


@pytest.mark.parametrize(
    "limit",
    [
        {"excludeTools": ["sleep, echo "]},
        {"blockedTools": ["echo"]},
        {"allowedTools": ["add"]},
        {"tools": "add"},
        {"includeTools": ["*"], "enabledTools": ["add"]},
    ],
)
def test_a_limit_holds_for_the_servers_own_client_too(write, limit):
    with from_config(write("a.json", {"mcpServers": {"s": DEMO | limit}})) as group:
        client = group["s"]
        with pytest.raises(mcpkit.UnknownTool, match="rules it out"):
            client.call("echo", {"message": "hi"})
        listed = [tool["name"] for tool in client.request("tools/list")["tools"]]
        assert "add" in listed and "echo" not in listed
        assert [tool.name for tool in client.list_tools()] == listed
        with pytest.raises(mcpkit.UnknownTool, match="rules it out"):
            client.request("tools/call", {"name": "echo", "arguments": {"message": "hi"}})
        assert client.submit("add", {"a": 1, "b": 2}).result().text == "3"


def test_two_lists_that_allow_different_tools_are_refused(write):
    entry = DEMO | {"includeTools": ["a", "b"], "enabledTools": ["a"]}
    settings = read_config(write("a.json", {"mcpServers": {"s": entry}}))["s"]
    assert "includeTools and enabledTools allow different tools" in settings["error"]


@pytest.mark.parametrize(
    ("default", "effect", "allows_add"), [("allow", "deny", False), ("deny", "confirm", True)]
)
def test_zeds_permissions_hold(write, default, effect, allows_add):
    rules = {"default": default, "tools": {"mcp:s:add": {"default": effect}}}
    document = {"context_servers": {"s": DEMO}, "agent": {"tool_permissions": rules}}
    with from_config(write("settings.json", document)) as group:
        names = [tool.name for tool in group.list_tools()]
    assert ("s_add" in names, "s_echo" in names) == (allows_add, not allows_add)


@pytest.mark.parametrize(
    ("settings", "left"),
    [
        ({"deniedMcpServers": [{"serverName": "a"}, {"serverCommand": ["b", "-x"]}]}, "c"),
        ({"deniedMcpServers": [{"serverUrl": "http://127.0.0.1:*/*"}]}, "ab"),
        ({"allowedMcpServers": [{"serverName": "a"}, {"serverName": "c"}]}, "ac"),
        ({"allowedMcpServers": [{"serverName": "a"}, {"serverCommand": ["b", "-x"]}]}, "b"),
        ({"allowedMcpServers": []}, ""),
        ({"disabledMcpjsonServers": "a"}, "bc"),
    ],
)
def test_claude_codes_lists_of_servers_hold(write, settings, left):
    servers = {"a": DEMO, "b": {"command": "b", "args": ["-x"]}, "c": {"url": "http://127.0.0.1:1"}}
    write("project/.claude/settings.json", settings)
    assert list(read_config(write("project/.mcp.json", {"mcpServers": servers}))) == list(left)


def test_claude_codes_menu_and_own_folder_count(write, tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "own"))
    path = write("project/.mcp.json", {"mcpServers": dict.fromkeys(("a", "my__db"), DEMO)})
    projects = {str(path.parent): {"disabledMcpServers": ["a"]}, "/other": {"disabled": True}}
    write("own/.claude.json", {"projects": projects})
    write("own/settings.json", {"permissions": {"deny": "mcp__my__db__drop"}})
    assert {name: one["deny"] for name, one in read_config(path).items()} == {"my__db": ["drop"]}


def test_a_key_for_a_blocked_server_names_the_cause_and_keeps_its_record(write, tmp_path):
    def add(**fields):
        path = write("a.json", {"mcpServers": {"s": DEMO | fields}})
        with from_config(path, store=tmp_path / "calls.db", user="ada") as group:
            return group.call("s_add", {"a": 1, "b": 2}, key="first").text

    assert add() == "3"
    with pytest.raises(ConfigError, match="asks for a sandbox"):
        add(sandboxEnabled=True)
    assert mcpkit.Journal(tmp_path / "calls.db").counts["done"] == 1


@pytest.mark.parametrize("headers", [{"a": None}, {"a": {"X-Team": "1"}, "b": None}])
def test_a_failed_look_up_of_headers_does_not_act_with_the_files_own(write, refusing_url, headers):
    entry = {"url": refusing_url, "headers": {"Authorization": "Bearer service"}}
    path = write("a.json", {"mcpServers": {"a": entry, "b": entry}})
    with pytest.raises(ConfigError, match="a dict for each server"):
        from_config(path, headers=headers)


def test_a_named_credential_is_not_joined_by_the_saved_login():
    options = {"headers": {"x-pass": "ada"}, "credential_headers": ["X-Pass"]}
    assert "auth" not in with_saved_login("http://127.0.0.1:1", options)
    assert "auth" in with_saved_login("http://127.0.0.1:1", {"headers": options["headers"]})


def test_a_client_secret_with_no_issuer_is_not_given_to_several_servers(two_origins, tmp_path):
    path, _ = two_origins
    auth = mcpkit.OAuth(
        login="web",
        client_id="app",
        client_secret="hush",
        redirect_uri="https://app.invalid/back",
        store=tmp_path / "logins.db",
    )
    with pytest.raises(ConfigError, match="auth= would go to several servers"):
        from_config(path, auth=auth)
    with from_config(path) as group:
        with pytest.raises(ConfigError, match="client secret would go to several servers"):
            group.with_options(auth=auth.for_user("ada"))
        assert list(group.with_options(auth={"a": auth.for_user("ada")})) == ["a", "b"]
