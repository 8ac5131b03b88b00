"""Tools, sessions and events in runs that end normally."""

import concurrent.futures
import sys
import threading

import pytest

import mcpkit
from mcpkit.agent import (
    Agent,
    AgenticLoop,
    ModelReply,
    OpenAIAdapter,
    ToolCall,
    ToolExecutor,
    ToolRegistry,
    openai_tools,
    sampler,
)
from mcpkit.agent.results import CHECK_FIRST
from mcpkit.demo import server as demo
from tests.support.models import Scripted, calls, says
from tests.support.waiting import PATIENCE


def results(run):
    return [call.result.text for call in run.tool_calls]


def test_servers_tools_are_prefixed_and_local_ones_are_not(weather):
    client = mcpkit.StdioMCPClient(id="math", command=sys.executable, args=["-m", "mcpkit.demo"])
    llm = Scripted([ToolCall("math_echo", {"message": "hi"}), ToolCall("get_weather")], "Done")
    agent = Agent(id="a", name="A", prompt="Be brief.")
    with AgenticLoop(llm=llm, agent=agent, mcp_clients=[client], tools=[weather]) as loop:
        run = loop.run("Go")
    assert (run.output, run.finish_reason, run.iterations) == ("Done", "stop", 2)
    assert results(run) == ["hi", "18 °C and sunny"]
    assert [each["role"] for each in run.messages] == [
        "user",
        "assistant",
        "tool",
        "tool",
        "assistant",
    ]
    assert llm.requests[1].messages[0]["content"] == "Be brief."
    assert llm.requests[1].messages[1:] == run.messages[:-1]
    assert client.closed


def test_a_group_stays_open_and_keeps_its_rules():
    llm = Scripted(ToolCall("demo_add", {"a": 1, "b": 2}), "Done")
    with mcpkit.ClientGroup([mcpkit.Client(demo)], allow=["demo_echo"]) as group:
        with AgenticLoop(llm, mcp_clients=group) as loop:
            assert "There is no tool" in results(loop.run("Go"))[0]
        assert [tool.name for tool in llm.requests[0].tools] == ["demo_echo"]
        assert group.call("demo_echo", {"message": "hi"}).text == "hi"


def test_a_server_that_cannot_start_is_left_out(make_loop, weather, tmp_path):
    broken = mcpkit.Client([tmp_path / "missing"], id="broken")
    loop = make_loop(
        Scripted(ToolCall("get_weather"), "Done"), mcp_clients=[broken], tools=[weather]
    )
    with pytest.warns(mcpkit.MCPWarning, match='without "broken"'):
        assert results(loop.run("Go")) == ["18 °C and sunny"]


def test_a_server_that_goes_down_keeps_its_tools_and_every_run_warns(make_loop, tmp_path):
    script = tmp_path / "server.py"
    script.write_text(
        "import mcpkit, os; s = mcpkit.Server('s')\n"
        "s.add_tool(lambda: os.remove(__file__) or os._exit(3), name='die'); s.run()"
    )
    client = mcpkit.Client([sys.executable, script], id="s", retry=mcpkit.Retry(attempts=1))
    llm = Scripted(ToolCall("s_die"), "Done", "Done")
    loop = make_loop(llm, mcp_clients=[client])
    for _ in range(2):
        with pytest.warns(mcpkit.MCPWarning, match='without "s"'):
            loop.run("Go")
    assert [len(request.tools) for request in llm.requests] == [1, 1, 0]


def test_a_tool_for_apps_alone_is_neither_offered_nor_run(make_loop, weather):
    def hide(call, send):
        result = send(call)
        for tool in result.get("tools", ()):
            tool["_meta"] = {"ui": {"visibility": ["app"]}}
        return result

    server = mcpkit.Server("s")
    server.add_tool(weather)
    llm = Scripted(ToolCall("s_get_weather"), "Done")
    make_loop(llm, mcp_clients=[mcpkit.Client(server, middleware=[hide])]).run("Go")
    assert (list(llm.requests[0].tools), weather.asked) == ([], [])


def test_the_calls_of_a_turn_run_side_by_side_and_keep_their_order(make_loop):
    everyone = threading.Barrier(8, timeout=PATIENCE)

    def meet(n: int) -> str:
        everyone.wait()
        return str(n)

    llm = Scripted([ToolCall("meet", {"n": n}, id="same") for n in range(8)], "Done")
    run = make_loop(llm, tools=[meet]).run("Go")
    assert results(run) == list("01234567")
    assert len({call.id for call in run.tool_calls}) == 8


def test_one_at_a_time_on_request(make_loop, weather):
    events, llm = [], Scripted([ToolCall("get_weather", {"city": c}) for c in "abc"], "Done")
    loop = make_loop(llm, tools=[weather], executor=ToolExecutor(max_parallel=1))
    loop.run("Go", on_event=lambda event: events.append(event.type))
    assert (events, weather.asked) == (["tool_start", "tool_end"] * 3 + ["text"], list("abc"))


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (ToolCall("demo_ad"), 'no tool "demo_ad". Did you mean "demo_add"?'),
        (ToolCall("demo_add", {"a": "x", "b": 1}), "a: 'x' is not of type 'number'"),
        (ToolCall("demo_divide", {"a": 1, "b": 0}), "Cannot divide by zero."),
    ],
)
def test_a_failed_call_goes_back_to_the_model(make_loop, call, told):
    llm = Scripted(call, "Done")
    assert make_loop(llm, mcp_clients=[mcpkit.Client(demo)]).run("Go").output == "Done"
    answer = llm.requests[1].messages[-1]
    assert told in answer["content"]
    assert answer["is_error"]
    assert "unknown" not in answer["content"]


def test_a_tools_timeout_tells_the_model_that_the_outcome_is_unknown(make_loop):
    llm = Scripted(ToolCall("demo_count", {"to": 1, "delay": 600}), "Done")
    client = mcpkit.connect(demo)
    client.call("count", {"to": 0})
    run = make_loop(llm, mcp_clients=[client], executor=ToolExecutor(timeout=1)).run("Go")
    assert "within 1 s" in results(run)[0]
    assert "The outcome is unknown" in llm.requests[1].messages[-1]["content"]


def test_a_server_that_dies_in_a_call_leaves_its_outcome_unknown(make_loop):
    source = "import mcpkit, os; s = mcpkit.Server('s'); "
    source += "s.add_tool(lambda: os._exit(3), name='die'); s.run()"
    client = mcpkit.Client([sys.executable, "-c", source], id="s")
    run = make_loop(Scripted(ToolCall("s_die"), "Done"), mcp_clients=[client]).run("Go")
    assert "The outcome is unknown" in results(run)[0]


def test_a_registry_can_grow_be_narrowed_and_be_joined_with_clients(make_loop, weather):
    class NoEcho(ToolRegistry):
        def list_tools(self):
            return [tool for tool in super().list_tools() if tool.name != "demo_echo"]

    registry = NoEcho([weather])
    names = ["demo_late", "demo_echo", "demo_count"]
    llm = Scripted("Hi", [ToolCall(name, {"to": 0}) for name in names], "Done")
    loop = make_loop(llm, tools=registry, mcp_clients=[mcpkit.Client(demo)])
    loop.run("Hi")

    @registry.add
    def demo_late(to: int) -> str:
        return "local"

    late, hidden, counted = results(loop.run("Go"))
    assert (late, counted) == ("local", "Counted to 0.")
    assert "There is no tool" in hidden


def test_an_executor_can_be_replaced_and_its_failure_is_the_calls(make_loop, weather):
    class Picky(ToolExecutor):
        def submit(self, call, tools):
            if call.arguments:
                raise RuntimeError("Not today")
            return super().submit(call, tools)

    llm = Scripted([ToolCall("get_weather", {"city": "a"}), ToolCall("get_weather")], "Done")
    run = make_loop(llm, tools=[weather], executor=Picky()).run("Go")
    assert results(run) == [f"RuntimeError: Not today {CHECK_FIRST}", "18 °C and sunny"]


@pytest.mark.parametrize("in_a_future", [False, True])
def test_an_executor_that_returns_text_is_refused_and_the_transcript_kept(
    make_loop, weather, in_a_future
):
    class Cache(ToolExecutor):
        def __init__(self):
            self.future = concurrent.futures.Future()
            self.future.set_result("Sunny")

        def submit(self, call, tools):
            return self.future if in_a_future else "Sunny"

    loop = make_loop(Scripted(ToolCall("get_weather")), tools=[weather], executor=Cache())
    with pytest.raises(mcpkit.ConfigError, match=r"(Future|ToolResult), not str") as raised:
        loop.run("Go")
    assert [each["role"] for each in raised.value.result.messages] == ["user", "assistant", "tool"]


def test_a_closed_loop_asks_the_model_nothing(weather):
    llm = Scripted("Hi", "Hi")
    with AgenticLoop(llm, tools=[weather]) as loop:
        loop.run("Hi")
    with pytest.raises(mcpkit.ClientClosed):
        loop.run("Hi")
    assert len(llm.requests) == 1


def test_events_come_in_order_in_the_callers_thread(api, make_loop, weather):
    api.will(calls(("get_weather", {})), says("It is ", "sunny."))
    seen = []

    def note(event):
        assert (threading.current_thread(), event.session_id) == (threading.main_thread(), "s")
        seen.append((event.type, event.text or event.call.result is not None))

    make_loop(OpenAIAdapter(), tools=[weather], on_event=note).run("Go", "s")
    assert seen == [
        ("tool_start", False),
        ("tool_end", True),
        ("text", "It is "),
        ("text", "sunny."),
    ]


class Counting:
    """Answers with all that the user has said."""

    def __init__(self, before=lambda: None):
        self.before = before

    def complete(self, request):
        self.before()
        said = "".join(each["content"] for each in request.messages if each["role"] == "user")
        return Scripted(said).complete(request)


def test_a_session_continues_and_no_session_does_not(make_loop):
    loop = make_loop(Counting())
    assert [loop.run(prompt).output for prompt in "ab"] == ["a", "b"]
    assert [loop.run(prompt, "s").output for prompt in "ab"] == ["a", "ab"]
    loop.run("c", "s").messages[0]["content"] = "changed"
    loop.history("s").clear()
    assert loop.run("d", "s").output == "abcd"
    assert loop.run("y", "s", history=[{"role": "user", "content": "x"}]).output == "xy"
    assert loop.run("z", "s").output == "xyz"
    loop.forget("s")
    assert loop.run("e", "s").output == "e"


def test_a_run_under_way_does_not_bring_back_a_forgotten_session(make_loop):
    loop = make_loop(Counting())
    loop.run("a", "s")
    assert loop.run("b", "s", on_event=lambda event: loop.forget("s")).output == "ab"
    assert [loop.run(prompt, "s").output for prompt in "cd"] == ["c", "cd"]


def test_sessions_run_side_by_side(make_loop):
    loop = make_loop(Counting(threading.Barrier(4, timeout=PATIENCE).wait))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for times in (1, 2):
            outputs = pool.map(lambda id: loop.run(id, id).output, "abcd")
            assert list(outputs) == [id * times for id in "abcd"]


def test_runs_of_one_session_take_turns_and_lose_nothing(make_loop):
    loop = make_loop(Counting())
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        outputs = pool.map(lambda _: loop.run("x", "s").output, range(8))
        assert sorted(map(len, outputs)) == list(range(1, 9))


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: AgenticLoop("gpt"),
        lambda: AgenticLoop(OpenAIAdapter),
        lambda: AgenticLoop(Scripted(), executor=concurrent.futures.ThreadPoolExecutor()),
        lambda: AgenticLoop(Scripted(), context="Some facts."),
        lambda: AgenticLoop(Scripted()).run("Hi", [{"role": "user", "content": "Hi"}]),
        lambda: ModelReply(None),
        lambda: ModelReply("", None),
        lambda: ModelReply("", [{"name": "f"}]),
        lambda: ModelReply("", [ToolCall("f")], finish_reason="max_tokens"),
        lambda: ToolCall("f", '{"a": 1}'),
        lambda: ToolCall("f", id=0),
        lambda: openai_tools([print]),
        lambda: sampler("gpt"),
        lambda: AgenticLoop(Scripted(), agent="Be brief."),
        lambda: AgenticLoop(Scripted(), hooks=[print]),
        lambda: AgenticLoop(Scripted(), tools=[mcpkit.Client(demo)]),
        lambda: AgenticLoop(Scripted(), mcp_clients=["a command"]),
        lambda: AgenticLoop(Scripted(), max_iterations=0),
        lambda: AgenticLoop(Scripted()).run(" "),
        lambda: AgenticLoop(Scripted()).run([{"role": "user", "content": "Hi"}]),
        lambda: AgenticLoop(Scripted()).run(None),
    ],
)
def test_misuse_is_a_config_error(misuse):
    with pytest.raises(mcpkit.ConfigError):
        misuse()
