import pytest

import mcpkit

NEEDS_N = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def listings(server):
    return sum("cursor" not in one.get("params", {}) for one in server.received("tools/list"))


def test_wrong_arguments_fail_before_sending_and_name_the_field(either_era):
    client = either_era.connect()
    with pytest.raises(mcpkit.InvalidArguments, match="message: 5 is not of type 'string'"):
        client.call("echo", {"message": 5})
    assert "'message' is a required property" in str(client.submit("echo").exception())
    assert either_era.received("tools/call") == []


def test_unknown_tool_suggests_the_near_name(unruly):
    client = unruly().connect()
    with pytest.raises(mcpkit.UnknownTool, match=r'no tool "ecko". Did you mean "echo"'):
        client.call("ecko")
    with pytest.raises(mcpkit.RemoteError, match="Unknown tool"):
        client.call("ecko", validate=False)


def test_calls_share_one_listing_whatever_its_time_to_live(either_era):
    client = either_era.client()
    assert len(list(client.map("echo", [{"message": "hi"}] * 50))) == 50
    client.call("echo", {"message": "hi"})
    client.tools.echo(message="hi")
    assert listings(either_era) == 1


def test_without_validation_nothing_is_listed(either_era):
    assert either_era.connect(validate=False).call("echo", {"message": 5}).text == "5"
    assert listings(either_era) == 0


def test_listing_is_refreshed_before_a_call_is_refused(either_era):
    client = either_era.connect()
    client.call("add_tool", {"tool": {"name": "new", "inputSchema": NEEDS_N}, "announce": False})
    assert client.call("new", {"n": 1}).json() == {"n": 1}
    client.call("add_tool", {"tool": {"name": "new"}, "announce": False})
    assert client.call("new").json() == {}


def test_announced_change_refreshes_the_listing(either_era):
    client = either_era.connect()
    client.call("add_tool", {"tool": {"name": "new"}})
    client.call("new")
    client.call("add_tool", {"tool": {"name": "new", "inputSchema": NEEDS_N}})
    with pytest.raises(mcpkit.InvalidArguments):
        client.call("new")


@pytest.mark.parametrize(
    ("quirks", "fetches"),
    [(("stateless", "ttl=3600000"), 2), (("stateless", "ttl=0"), 3), (("sessions",), 2)],
)
def test_lists_are_reused_as_long_as_the_server_allows(unruly, quirks, fetches):
    server = unruly(*quirks)
    client = server.connect()
    assert client.list_tools() == client.list_tools() == client.list_tools(refresh=True)
    assert listings(server) == fetches


@pytest.mark.parametrize("fault", ["error", "hang", "die", "loop"])
def test_failed_listing_blocks_no_call_and_is_not_tried_for_each(unruly, fault, monkeypatch):
    if fault == "hang":
        monkeypatch.setattr("mcpkit.client.session._PATIENCE", 0.2)
    server = unruly(f"list={fault}")
    client = server.connect(timeout=60)
    assert [client.call("echo", {"message": "hi"}).text for _ in range(3)] == ["hi"] * 3
    assert listings(server) == 1


def test_lost_listing_is_cancelled_and_spoils_no_later_one(unruly):
    server = unruly("list=late")
    client = server.connect()
    with pytest.raises(mcpkit.Timeout, match=r"within 0\.5 s"):
        client.list_tools(timeout=0.5)
    assert "echo" in [tool.name for tool in client.list_tools()]
    assert server.wait_for("cancelled")[0]["id"] == server.received("tools/list")[0]["id"]


def test_overdue_listing_holds_up_no_other_and_never_replaces_a_newer_one(unruly, monkeypatch):
    monkeypatch.setattr("mcpkit.client.session._PATIENCE", 0.2)
    client = unruly("list=late").connect()
    client.call("pid")
    tools = client.list_tools()
    client.call("release")
    assert client.list_tools() == tools != []


def test_tool_is_not_repeated_on_a_mark_that_may_have_been_withdrawn(unruly):
    server = unruly()
    client = server.connect(validate=False)
    client.list_tools()
    client.call("add_tool", {"tool": {"name": "read", "annotations": {"readOnlyHint": False}}})
    with pytest.raises(mcpkit.ServerExited):
        client.call("read", {"key": "k", "drops": 1})
    assert server.runs("k") == 1


def test_editing_a_listed_tool_changes_nothing_in_the_client(unruly):
    client = unruly().connect()
    for tool in client.list_tools():
        tool.input_schema["required"] = ["more"]
    assert not any("more" in str(tool.raw) for tool in client.list_tools())
    assert client.call("pid").text.isdigit()


def test_endless_pages_are_an_error(unruly):
    with pytest.raises(mcpkit.ProtocolError, match="pages that never end"):
        unruly("list=loop").connect().list_tools()


@pytest.mark.parametrize("schema", [None, "object", {"type": "dict"}, {"required": True}])
def test_sloppy_schema_blocks_no_call(unruly, schema):
    client = unruly().connect()
    client.call("add_tool", {"tool": {"name": "new", "inputSchema": schema}})
    assert client.call("new", {"n": 1}).json() == {"n": 1}


def test_result_that_breaks_its_schema_warns_or_raises_as_asked(unruly):
    client = unruly().connect()
    with pytest.warns(mcpkit.MCPWarning, match="n: 'x' is not of type 'integer'"):
        assert client.call("structured", {"n": "x"}).structured == {"n": "x"}
    with pytest.raises(mcpkit.InvalidResult) as caught:
        client.call("structured", {"n": "x"}, validate="strict")
    assert caught.value.result.structured == {"n": "x"}
    assert client.call("structured", {"n": 1}, validate="strict").json() == {"n": 1}
