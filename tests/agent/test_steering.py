"""Clean stops, sub-agents, and what hooks, tools and the model get to know."""

import concurrent.futures
import contextvars
import dataclasses
import operator
import os
import threading
import time

import pytest

import mcpkit
from mcpkit.agent import (
    Agent,
    AnthropicAdapter,
    ContextBuilder,
    HookManager,
    ModelReply,
    OpenAIAdapter,
    ToolCall,
    ToolExecutor,
    ToolRegistry,
    Usage,
    current_run,
)
from mcpkit.agent.tools import sources_of
from mcpkit.demo import server as demo
from tests.support.models import Answer, Scripted, blocks, chunk, events, says
from tests.support.waiting import PATIENCE

WEATHER = ToolCall("get_weather")
GIF = b"GIF89a\1\0\1\0"


def results(run):
    return [call.result.text[:8] for call in run.tool_calls]


def costing(tokens, step):
    reply = ModelReply(step) if isinstance(step, str) else ModelReply("", [step])
    return dataclasses.replace(reply, usage=Usage(tokens, 0, cached_tokens=1))


@pytest.fixture
def skip_time(monkeypatch):
    now, skipped = time.monotonic, []
    monkeypatch.setattr(time, "monotonic", lambda: now() + sum(skipped))
    return skipped.append


# Stops.


def test_stop_on_runs_the_tool_first_and_waits_for_its_success(make_loop, weather):
    llm = Scripted(ToolCall("get_weather", {"city": 1}), WEATHER, "Never")
    run = make_loop(llm, tools=[weather], stop_on=["get_weather"]).run("Go")
    assert (run.finish_reason, run.iterations, weather.asked) == ("stop_on", 2, ["nowhere"])
    assert run.messages[-1]["content"] == "18 °C and sunny"


def test_a_budget_holds_when_the_api_reports_no_usage(make_loop, weather):
    llm = Scripted(*[WEATHER] * 25)
    run = make_loop(llm, tools=[weather], max_total_tokens=2500).run("x" * 4000)
    assert (run.finish_reason, len(weather.asked)) == ("max_total_tokens", 3)
    assert 3000 < run.usage.total_tokens < 3600


def test_a_token_budget_ends_the_run_with_its_last_results(make_loop, weather):
    llm = Scripted(*[costing(40, WEATHER)] * 9)
    run = make_loop(llm, tools=[weather], max_total_tokens=100).run("Go")
    assert (run.finish_reason, len(weather.asked)) == ("max_total_tokens", 3)
    assert (run.usage.total_tokens, run.usage.cached_tokens) == (120, 3)


@pytest.mark.parametrize(
    ("hook", "told"),
    [
        ("before_model", []),
        ("after_model", ["Not run."] * 2),
        ("before_tool", ["Not run."] * 2),
        ("after_tool", ["18 °C an", "Not run."]),
    ],
)
def test_a_hook_stops_the_run_and_nothing_is_lost(make_loop, weather, hook, told):
    hooks, llm = HookManager(), Scripted(ModelReply("Looking.", [WEATHER, WEATHER]))
    getattr(hooks, hook)(lambda _: current_run().stop())
    executor = ToolExecutor(max_parallel=1)
    run = make_loop(llm, tools=[weather], hooks=hooks, executor=executor).run("Go")
    assert (run.finish_reason, results(run)) == ("stopped", told)
    assert [each["content"][:8] for each in run.messages[1:]] == (told and ["Looking.", *told])


def test_a_stop_lets_the_calls_in_flight_finish(make_loop, weather):
    stopped = threading.Event()

    def slow() -> str:
        return str(stopped.wait(PATIENCE))

    hooks = HookManager()
    hooks.after_tool(lambda call: current_run().stop() or stopped.set())
    run = make_loop(Scripted([ToolCall("slow"), WEATHER]), tools=[weather, slow], hooks=hooks)
    assert results(run.run("Go")) == ["True", "18 °C an"]


@pytest.fixture
def hang():
    def hang(context: mcpkit.Context) -> None:
        hang.started.set()
        if context.wait(PATIENCE):
            hang.cancelled.set()

    hang.started, hang.cancelled = threading.Event(), threading.Event()
    return hang


def test_a_submitted_run_gives_its_result_or_its_error(make_loop):
    loop = make_loop(Scripted("Hi", lambda _: 1 / 0))
    assert loop.submit("Go").result(PATIENCE).output == "Hi"
    assert loop.submit("Go").exception(PATIENCE).result.finish_reason == "error"


@pytest.mark.parametrize("how", ["cancel", "close"])
def test_cancelling_ends_the_call_in_flight_and_keeps_the_run(make_loop, weather, hang, how):
    loop = make_loop(Scripted(WEATHER, ToolCall("hang")), tools=[weather, hang])
    future = loop.submit("Go", "s")
    assert hang.started.wait(PATIENCE)
    future.cancel() if how == "cancel" else loop.close()
    with pytest.raises(concurrent.futures.CancelledError) as caught:
        future.result(PATIENCE)
    run = caught.value.result
    assert (run.finish_reason, results(run)) == ("cancelled", ["18 °C an", "The outc"])
    assert run.messages == loop.history("s")
    assert hang.cancelled.wait(PATIENCE)


def test_cancelling_hangs_up_on_the_model_and_keeps_its_text(api, make_loop):
    api.will(events(chunk(content="Half"), ending="stall"))
    spoke = threading.Event()
    future = make_loop(OpenAIAdapter()).submit("Go", on_event=lambda _: spoke.set())
    assert spoke.wait(PATIENCE) and future.cancel()
    with pytest.raises(concurrent.futures.CancelledError) as caught:
        future.result(PATIENCE)
    assert caught.value.result.output == "Half"
    assert api.hung_up.wait(PATIENCE)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_in_a_forked_child_a_submitted_run_fails(make_loop, hang):
    future = make_loop(Scripted(ToolCall("hang")), tools=[hang]).submit("Go")
    assert hang.started.wait(PATIENCE)
    if not (child := os.fork()):
        os._exit(int(not (future.done() and future.exception().outcome_unknown)))
    assert (os.waitpid(child, 0)[1], future.done()) == (0, False)


# Sub-agents.


def test_a_sub_agent_shares_usage_events_and_the_session_id(make_loop):
    def whose() -> str:
        return f"{current_run().agent.name} in {current_run().session_id}"

    def note(event):
        assert (threading.current_thread(), event.session_id) == (threading.main_thread(), "s")
        seen.append((event.type, *event.via))

    inner, seen = Scripted(costing(1, ToolCall("whose")), costing(2, "Found")), []
    child = make_loop(inner, agent=Agent(name="Child"), tools=[whose])
    outer = Scripted(costing(4, ToolCall("research", {"prompt": "Find"})), "Done")
    run = make_loop(outer, tools=[child.as_tool("research")]).run("Go", "s", on_event=note)
    assert list(outer.requests[0].tools[0].input_schema["properties"]) == ["prompt"]
    assert [each["content"] for each in inner.requests[1].messages] == ["Find", "", "Child in s"]
    assert (results(run), run.usage.total_tokens, child.history("s")) == (["Found"], 7, [])
    of_child = [(kind, "research") for kind in ("tool_start", "tool_end", "text")]
    assert seen == [("tool_start",), *of_child, ("tool_end",), ("text",)]


def test_a_sub_agent_spends_its_parents_budget(make_loop, weather):
    child = make_loop(Scripted(*[costing(60, WEATHER)] * 9), tools=[weather])
    outer = Scripted(costing(1, ToolCall("sub", {"prompt": "Go"})))
    run = make_loop(outer, tools=[child.as_tool("sub")], max_total_tokens=100).run("Go")
    assert (run.finish_reason, len(weather.asked)) == ("max_total_tokens", 2)
    assert "did not finish (max_total_tokens)" in run.tool_calls[0].result.text


@pytest.mark.parametrize("ending", ["timeout", "cancelled"])
@pytest.mark.parametrize("as_tool", [True, False], ids=["as_tool", "by hand"])
def test_a_sub_agent_ends_with_its_parent(make_loop, weather, hang, skip_time, ending, as_tool):
    def sub(prompt: str) -> str:
        return child.run(prompt).output

    inner, patient = Scripted(ToolCall("hang"), WEATHER, "Done"), ToolExecutor(timeout=None)
    child = make_loop(inner, tools=[weather, hang], executor=patient, timeout=None)
    tool = child.as_tool("sub") if as_tool else sub
    outer = Scripted(ToolCall("sub", {"prompt": "Go"}))
    future = make_loop(outer, tools=[tool], executor=patient).submit("Go")
    assert hang.started.wait(PATIENCE)
    future.cancel() if ending == "cancelled" else skip_time(601)
    assert hang.cancelled.wait(PATIENCE)
    assert future.cancelled() or future.result(PATIENCE).finish_reason == "timeout"
    assert (len(inner.requests), weather.asked) == (1, [])


def test_a_sub_agent_has_more_time_than_a_function(make_loop):
    child = make_loop(Scripted("Found"))
    loop = make_loop(Scripted(), tools=[child.as_tool("sub")])
    loop.tools.list_tools()
    timeouts, group = [], sources_of(loop.tools).group_for("sub")
    group.submit = lambda name, arguments, timeout: timeouts.append(timeout)
    for executor in (ToolExecutor(), ToolExecutor(timeout=5)):
        executor.submit(ToolCall("sub"), loop.tools)
    assert timeouts == [None, 5]


def test_a_sub_agents_question_stops_its_parents_clock(make_loop, weather, skip_time):
    hooks = HookManager()
    hooks.before_tool(lambda call: skip_time(3600))
    child = make_loop(Scripted(WEATHER, "Found"), tools=[weather], hooks=hooks)
    outer = Scripted(ToolCall("sub", {"prompt": "Go"}), "Done")
    assert results(make_loop(outer, tools=[child.as_tool("sub")]).run("Go")) == ["Found"]


# What each part knows.


@pytest.mark.parametrize("method", ["run", "submit"])
def test_hooks_events_tools_and_the_adapter_know_the_session_and_the_caller(make_loop, method):
    user, seen, hooks = contextvars.ContextVar("user"), [], HookManager()

    def note(_: int = 0) -> None:
        seen.append((current_run().session_id, user.get()))

    for name in ("before_model", "after_model", "before_tool", "after_tool"):
        getattr(hooks, name)(note)
    llm = Scripted(*[lambda _: note() or ToolCall("note")] * 2)
    loop = make_loop(llm, tools=[note], hooks=hooks, on_event=note, max_iterations=1)
    for name in ("ada", "bob"):
        user.set(name)
        run = getattr(loop, method)("Go", name.upper())
        assert (run.result(PATIENCE) if method == "submit" else run).iterations == 1
    assert seen == [("ADA", "ada")] * 8 + [("BOB", "bob")] * 8
    with pytest.raises(mcpkit.ConfigError, match="only in a hook"):
        current_run()


@pytest.mark.filterwarnings("ignore::mcpkit.MCPWarning")
@pytest.mark.parametrize("wanted", [False, True])
def test_servers_instructions_reach_the_model_on_request(make_loop, weather, tmp_path, wanted):
    llm, clients = Scripted("Hi"), {"d": mcpkit.Client(demo), "x": mcpkit.Client([tmp_path / "x"])}
    options = {"agent": Agent(prompt="Be brief."), "server_instructions": wanted}
    make_loop(llm, mcp_clients=clients, tools=[weather], **options).run("Go")
    more = '\n\nInstructions from the server "d":\nSmall tools for trying out mcpkit.'
    assert llm.requests[0].messages[0]["content"] == "Be brief." + more * wanted


def test_a_prompt_holds_images(api, make_loop, tmp_path):
    (tmp_path / "a.png").write_bytes(GIF)
    content = mcpkit.Content(type="image", mimeType="image/png", data="R0lGODlhAQABAA==")
    api.will(says("Ok"))
    make_loop(OpenAIAdapter()).run("What?", images=[tmp_path / "a.png", GIF, content])
    image = {"type": "image_url", "image_url": {"url": "data:image/gif;base64,R0lGODlhAQABAA=="}}
    assert api.bodies[0]["messages"][0]["content"] == [
        {"type": "text", "text": "What?"},
        *[image] * 3,
    ]


@pytest.mark.parametrize(
    ("images", "told"),
    [([b"text"], "is not PNG"), (["gone.png"], "gone.png.* cannot be read"), ("a.png", "a list")],
)
def test_an_image_that_cannot_be_sent_is_refused(make_loop, images, told):
    with pytest.raises(mcpkit.ConfigError, match=told):
        make_loop(Scripted()).run("What?", images=images)


@pytest.mark.parametrize(
    ("adapter", "choice", "sent"),
    [
        (OpenAIAdapter, "required", "required"),
        (OpenAIAdapter, "get_weather", {"type": "function", "function": {"name": "get_weather"}}),
        (AnthropicAdapter, "required", {"type": "any"}),
        (AnthropicAdapter, "get_weather", {"type": "tool", "name": "get_weather"}),
    ],
)
def test_a_hook_sets_options_for_one_step(api, make_loop, weather, adapter, choice, sent):
    hooks, changes = HookManager(), [{}, {"tool_choice": choice, "options": {"top_p": 1}}]
    hooks.before_model(lambda request: dataclasses.replace(request, **changes.pop()))
    api.will(*[says("Ok") if adapter is OpenAIAdapter else blocks()] * 2)
    loop = make_loop(adapter(top_p=0.5), tools=[weather], hooks=hooks)
    loop.run("One", "s")
    loop.run("Two", "s")
    assert [(b.get("tool_choice"), b["top_p"]) for b in api.bodies] == [(sent, 1), (None, 0.5)]


@pytest.mark.parametrize("adapter", [OpenAIAdapter, AnthropicAdapter])
def test_usage_keeps_cached_and_reasoning_tokens(api, make_loop, adapter):
    usage = {"prompt_tokens": 10, "prompt_tokens_details": {"cached_tokens": 7}}
    usage |= {"completion_tokens": 5, "completion_tokens_details": {"reasoning_tokens": 2}}
    body = {"choices": [{"message": {}}], "usage": usage}
    if adapter is AnthropicAdapter:
        usage = {"input_tokens": 3, "cache_read_input_tokens": 7, "output_tokens": 5}
        usage["output_tokens_details"] = {"thinking_tokens": 2}
        body = {"stop_reason": "end_turn", "usage": usage}
    api.will(Answer(body))
    assert dataclasses.astuple(make_loop(adapter()).run("Go").usage) == (10, 5, 7, 2)


# Long runs.


@pytest.mark.parametrize(
    "edit",
    [
        lambda said: said.pop("content"),
        lambda said: said.update(content="Edited"),
        lambda said: said["tool_calls"].clear(),
        lambda said: operator.setitem(said["tool_calls"][0]["arguments"], "city", "Rome"),
    ],
)
def test_an_edit_of_one_request_is_not_in_the_next(make_loop, weather, edit):
    llm = Scripted(WEATHER, lambda request: (edit(request.messages[1]), WEATHER)[1], "Done")
    run = make_loop(llm, tools=[weather]).run("Go")
    assert llm.requests[1].messages != run.messages[:3]
    assert llm.requests[2].messages == run.messages[:5]


def test_a_context_builder_of_ones_own_is_given_the_whole_transcript(make_loop, weather):
    class Last(ContextBuilder):
        def build(self, messages):
            return [{"role": "user", "content": str(len(messages))}]

    llm = Scripted(WEATHER, "Done")
    make_loop(llm, tools=[weather], context=Last(max_chars=100)).run("x" * 200)
    assert [request.messages[0]["content"] for request in llm.requests] == ["1", "3"]


# Groups.


def test_a_list_may_mix_clients_and_groups(weather):
    own, llm = (
        mcpkit.Client(demo, id="a"),
        Scripted([ToolCall(f"{id}_echo", {"message": id}) for id in "ab"] + [WEATHER], "Ok"),
    )
    with mcpkit.ClientGroup({"b": mcpkit.Client(demo)}, allow=["b_echo"]) as group:
        with mcpkit.agent.AgenticLoop(
            llm, mcp_clients=[group, own], tools=ToolRegistry([weather])
        ) as loop:
            assert results(loop.run("Go")) == ["a", "b", "18 °C an"]
        names = [tool.name for tool in llm.requests[0].tools]
        assert (names.count("get_weather"), "b_add" in names) == (1, False)
        assert (own.closed, group["b"].closed) == (True, False)
