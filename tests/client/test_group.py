import concurrent.futures
import contextvars
import gc
import math
import multiprocessing
import pickle
import re
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mcpkit
from mcpkit.client.group import with_local_client, with_rules
from mcpkit.client.group.naming import ToolNames
from mcpkit.client.state import internals_of
from tests.support.many_users import PerUser, bearer, log_in_from_context, user
from tests.support.waiting import eventually, is_running


def serving(*names):
    """A server whose tools each return their own name."""
    server = mcpkit.Server("local")
    for name in names:
        offer(server, name)
    return server


def offer(server, name):
    server.add_tool(lambda: name, name=name)


def names(group):
    return [tool.name for tool in group.list_tools()]


words = st.text("ab_.-é", min_size=1, max_size=4) | st.text(min_size=60, max_size=70)


@given(st.sets(words, min_size=1, max_size=4), st.sets(words, min_size=1, max_size=6))
def test_names_are_legal_unique_and_tell_their_owner(ids, tools):
    naming = ToolNames(ids)
    tools |= {
        naming.export(id, tool).removeprefix(naming.prefixes[id]) for id in ids for tool in tools
    }
    exported = {naming.export(id, tool): id for id in ids for tool in tools}
    assert len(exported) == len(ids) * len(tools)
    for name, id in exported.items():
        assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)
        assert naming.owner(name) == id


def test_awkward_names_map_back_even_in_a_group_that_never_listed():
    originals = ["a.b", "a_b", "x" * 69 + "1", "x" * 69 + "2"]
    server = serving(*originals)
    with mcpkit.ClientGroup({"s": mcpkit.Client(server)}) as group:
        exported = names(group)
        assert [group.resolve(name)[1].name for name in exported] == originals
    for name, original in zip(exported, originals, strict=True):
        with mcpkit.ClientGroup({"s": mcpkit.Client(server)}) as group:
            assert group.call(name).text == original
        with mcpkit.ClientGroup({"s": mcpkit.Client(server)}) as group:
            assert group.submit(name).result().text == original


def test_a_name_keeps_its_meaning_when_lists_change():
    short, long = serving("b_c"), serving("other")
    with mcpkit.ClientGroup({"a": mcpkit.Client(short), "a_b": mcpkit.Client(long)}) as group:
        first = names(group)[0]
        offer(long, "c")
        eventually(lambda: "a_b_c" in group.tools)
        assert (group.call(first).text, group.call("a_b_c").text) == ("b_c", "c")


def test_editing_a_listed_tool_changes_nothing_in_the_group():
    with mcpkit.ClientGroup({"s": mcpkit.Client(serving("x"))}) as group:
        for tool in (*group.list_tools(), *group.tools, group.resolve("s_x")[1]):
            tool.input_schema["edited"] = True
        assert "edited" not in group.list_tools()[0].input_schema


def test_servers_start_side_by_side(unruly):
    slow = [unruly("slow") for _ in range(3)]
    group = mcpkit.ClientGroup([one.client(id=f"s{n}") for n, one in enumerate(slow)])
    with concurrent.futures.ThreadPoolExecutor() as pool, group:
        connecting = pool.submit(group.connect)
        for one in slow:
            one.wait_for("started")
        for one in slow:
            one.go()
        assert connecting.result().errors == {}
        pids = [int(group.call(f"{id}_pid").text) for id in group]
    assert not any(map(is_running, pids))


def test_a_call_waits_for_no_other_server(unruly):
    stuck = unruly("slow")
    with mcpkit.ClientGroup({"stuck": stuck.client(), "o-k": unruly().client()}) as group:
        assert group.call("o-k_echo", {"message": "1"}).text == "1"
        assert group.tools.o_k_echo(message="2").text == "2"
        assert [one.text for one in group.map("o-k_echo", [{"message": "3"}])] == ["3"]
        assert stuck.events("started") == []


def test_the_deadline_of_start_task_covers_the_lookup():
    class Recording(mcpkit.Client):
        def start_task(self, name, arguments, *, timeout):
            return name, timeout

    with mcpkit.ClientGroup({"s": Recording(serving("a.b"))}) as group:
        name, left = group.start_task(ToolNames(["s"]).export("s", "a.b"), timeout=30)
    assert name == "a.b" and left < 30


def test_submit_never_blocks_and_its_deadline_covers_the_lookup(unruly):
    slow = unruly("slow")
    with mcpkit.ClientGroup({"s": slow.client(timeout=None)}) as group:
        respelled = "s_a-b-0123abcd"
        assert group.submit(respelled).cancel()
        assert isinstance(group.submit(respelled, timeout=0.1).exception(), mcpkit.Timeout)
        with pytest.raises(mcpkit.Timeout):
            group.call(respelled, timeout=0.1)
        slow.go()  # or closing would wait for it


def test_a_broken_server_is_reported_by_name_and_spares_the_rest(unruly):
    clients = {"bro-ken": mcpkit.Client("no-such-command"), "ok": unruly().client()}
    with mcpkit.ClientGroup(clients) as group:
        with pytest.warns(mcpkit.MCPWarning, match='without "bro-ken"'):
            assert "ok_echo" in names(group)
        assert list(group.errors) == ["bro-ken"]
        with pytest.raises(mcpkit.ConnectFailed):
            group.tools.bro_ken_echo()


def test_a_broken_server_rests_between_listings(unruly, monkeypatch):
    monkeypatch.setattr("mcpkit.client.group.membership._SKIP_SECONDS", math.inf)
    broken = unruly("list=error")
    with mcpkit.ClientGroup({"s": broken.client()}) as group:
        with pytest.warns(mcpkit.MCPWarning):
            assert names(group) == names(group) == dir(group.tools) == []
        assert len(broken.received("tools/list")) == 1
        assert group.list_tools(refresh=True) == []
        assert len(broken.received("tools/list")) == 2
        assert "No list today" in str(group.errors["s"])


@pytest.mark.parametrize(
    "derive",
    [
        lambda group: group.with_options(meta={"tenant": "acme"}),
        lambda group: with_rules(group, None, ["x"]),
        lambda group: with_local_client(group, mcpkit.Client(serving())),
    ],
    ids=["view", "rules", "local"],
)
def test_groups_made_from_a_group_share_its_failures(unruly, monkeypatch, derive):
    monkeypatch.setattr("mcpkit.client.group.membership._SKIP_SECONDS", math.inf)
    broken = unruly("list=error")
    with mcpkit.ClientGroup({"s": broken.client()}) as group:
        first, second = derive(group), derive(group)
        with first, second, pytest.warns(mcpkit.MCPWarning) as caught:
            assert names(first) == names(second) == names(group) == []
        assert [warning.filename for warning in caught] == [__file__]
        assert len(broken.received("tools/list")) == 1
        assert list(group.errors) == list(second.errors) == ["s"]


@pytest.fixture
def site_that_refuses_ann(monkeypatch):
    monkeypatch.setattr("mcpkit.client.group.membership._SKIP_SECONDS", math.inf)
    with PerUser() as site:
        site.faults["ann"] = lambda request: request.reply(401)
        yield site


def test_a_failure_is_remembered_for_one_user_only(site_that_refuses_ann, monkeypatch):
    def view(name):
        return group.with_options(headers={"s": bearer(name)})

    with mcpkit.ClientGroup({"s": mcpkit.Client(site_that_refuses_ann.url)}) as group:
        with pytest.warns(mcpkit.MCPWarning):
            assert names(view("ann")) == []
        assert isinstance(view("ann").errors["s"], mcpkit.AuthError)
        assert names(view("bob")) == ["s_whoami", "s_for_bob"]
        assert view("bob").errors == group.errors == {}

        catalog = weakref.ref(internals_of(view("ann")["s"]).session)
        monkeypatch.setattr("mcpkit.client.sessions.MAX_IDENTITIES", 1)
        names(view("cy"))
        eventually(lambda: gc.collect() >= 0 and catalog() is None)


def test_a_refusal_of_one_user_of_middleware_hides_no_tools_from_the_next(site_that_refuses_ann):
    def names_for(name):
        context = contextvars.copy_context()
        context.run(user.set, name)
        return context.run(names, group)

    client = mcpkit.Client(site_that_refuses_ann.url, middleware=[log_in_from_context])
    with mcpkit.ClientGroup({"s": client}) as group:
        with pytest.warns(mcpkit.MCPWarning):
            assert names_for("ann") == []
        assert names_for("bob") == ["s_whoami", "s_for_bob"]


def test_a_server_that_was_too_slow_joins_later(unruly, monkeypatch):
    monkeypatch.setattr("mcpkit.client.group.membership._SHORT_TIMEOUT", 0.2)
    monkeypatch.setattr("mcpkit.client.group.membership._SKIP_SECONDS", 0)
    slow = unruly("slow")
    with mcpkit.ClientGroup({"s": slow.client(timeout=None)}) as group:
        with pytest.warns(mcpkit.MCPWarning):
            assert group.list_tools(timeout=0.1) == []
        assert group.list_tools() == []  # and does not wait for ever
        assert "within 0.1 s" in str(group.errors["s"])
        slow.go()
        eventually(lambda: "s_echo" in names(group))
        assert group.errors == {}


@pytest.mark.parametrize(
    "lists",
    [
        {"deny": ["s_erase*"]},
        {"deny": ["erase.all"]},
        {"deny": {"s": ["erase.all"]}},
        {"allow": ["s_read"]},
        {"allow": {"s": ["read", "erase.all"]}, "deny": ["s_erase.all"]},
    ],
)
def test_lists_hold_for_calls_too(lists):
    with mcpkit.ClientGroup({"s": mcpkit.Client(serving("read", "erase.all"))}, **lists) as group:
        assert names(group) == ["s_read"]
        for name in ("s_erase.all", ToolNames(["s"]).export("s", "erase.all")):
            with pytest.raises(mcpkit.UnknownTool):
                group.call(name, validate=False)
            assert isinstance(group.submit(name).exception(), mcpkit.UnknownTool)


@pytest.mark.parametrize("listed_before", [False, True])
@pytest.mark.parametrize(
    "use", [mcpkit.ClientGroup.call, lambda group, name: group.submit(name).result()]
)
def test_typo_is_answered_with_a_name_that_the_group_would_call(use, listed_before):
    client = mcpkit.Client(serving("read", "obliterate"))
    with mcpkit.ClientGroup({"s": client}, deny=["s_obliterate"]) as group:
        if listed_before:
            group.list_tools()
        with pytest.raises(mcpkit.UnknownTool, match=r'"s_raed". Did you mean "s_read"\?$'):
            use(group, "s_raed")
        with pytest.raises(mcpkit.UnknownTool, match=r'no tool "s_obliterat"\.$'):
            use(group, "s_obliterat")


def test_joined_tools_keep_their_bare_names():
    group = mcpkit.ClientGroup({"s": mcpkit.Client(serving("x"))}, allow=["s_*"])
    with group, with_local_client(group, mcpkit.Client(serving("plain", "s_x"))) as joined:
        assert [joined.call(name).text for name in names(joined)] == ["plain", "s_x", "x"]
        assert names(joined)[:2] == ["plain", "s_x"]


def test_mistakes_are_named():
    client = mcpkit.Client("server", id="s")
    for clients, lists, words in [
        ([client, mcpkit.Client("other", id="s")], {}, "Two clients"),
        (["server"], {}, "made of clients"),
        ([client], {"deny": {"t": ["x"]}}, "not in the group"),
        ([client], {"deny": "x"}, "list of names"),
    ]:
        with pytest.raises(mcpkit.ConfigError, match=words):
            mcpkit.ClientGroup(clients, **lists)
    with mcpkit.ClientGroup([client]) as group:
        with pytest.raises(mcpkit.UnknownTool, match="begin with one of: s_"):
            group.call("echo")
        with pytest.raises(KeyError, match="servers are: s"):
            group["t"]
    with pytest.raises(mcpkit.ClientClosed):
        group.list_tools()
    with pytest.raises(mcpkit.ClientClosed):
        list(group.tools)


def test_a_group_may_be_closed_from_atexit(unruly):
    source = """
        import atexit
        group = mcpkit.ClientGroup({"s": connect()})
        atexit.register(lambda: print(group.close(), group["s"].closed))
    """
    assert unruly().output_of(source) == ["None", "True"]


def server_pid(caller, tool):
    return int(caller.call(tool).text)


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_a_worker_process_makes_one_connection_for_all_its_tasks(unruly, method):
    with mcpkit.ClientGroup({"s": unruly().client()}, deny=["s_env"]) as group:
        ours = server_pid(group, "s_pid")
        context = multiprocessing.get_context(method)
        with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
            [theirs] = set(pool.map(server_pid, [group, group["s"]] * 5, ["s_pid", "pid"] * 5))
            assert isinstance(
                pool.submit(server_pid, group, "s_env").exception(), mcpkit.UnknownTool
            )
        assert not is_running(theirs)
        assert theirs != ours == server_pid(group, "s_pid")


def test_what_cannot_travel_says_so():
    group = mcpkit.ClientGroup([mcpkit.Client(serving())])
    with group, pytest.raises(mcpkit.MCPError, match="cannot be pickled"):
        pickle.dumps(group)
