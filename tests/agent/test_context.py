import copy
import itertools
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mcpkit
from mcpkit import MCPWarning
from mcpkit.agent import ContextBuilder, ModelError, ModelReply, OpenAIAdapter, ToolCall, window
from mcpkit.agent.history import message, read_history
from mcpkit.agent.window import size_of
from tests.support.models import Answer, Scripted, calls, says


def step(*results):
    calls = [{"id": str(n), "name": "f", "arguments": {}} for n in range(len(results))]
    answers = [message("tool", text, tool_call_id=str(n)) for n, text in enumerate(results)]
    return [message("assistant", "", tool_calls=calls), *answers]


def test_a_huge_result_is_cut_for_the_model_and_kept_in_the_transcript(make_loop):
    text = "start" + "." * 100_000 + "end"
    llm = Scripted(ToolCall("dump"), "Ok")

    def dump() -> str:
        return text

    loop = make_loop(llm, tools=[dump], context=ContextBuilder(max_result_chars=200))
    assert loop.run("Go").messages[2]["content"] == text
    shown = llm.requests[1].messages[2]["content"]
    assert (shown[:5], shown[-3:], len(shown)) == ("start", "end", 200)
    assert "cut here: the whole result has 100,008 characters" in shown


def test_the_users_messages_go_last_with_a_warning_and_the_first_stays():
    talk = [message(role, letter * 100) for letter in "abc" for role in ("user", "assistant")]
    messages = [message("system", "S"), *talk, message("user", "?")]
    with pytest.warns(MCPWarning, match="no longer sees some of its earlier messages"):
        system, note, *kept = ContextBuilder(max_chars=680).build([*messages[:-1], *talk, talk[0]])
    assert (system, kept[:2], kept[-1]) == (messages[0], talk[:2], talk[0])
    assert [each["role"] for each in kept] == ["user", "assistant", "user"]
    assert "left out" in note["content"]


def test_old_results_go_first_and_then_long_arguments_and_old_text():
    first = step("a" * 3000)
    first[0]["content"] = "t" * 3000
    first[0]["tool_calls"][0]["arguments"] = {"order": 17, "body": "b" * 3000}
    messages = [message("user", "?"), *first, *step("c" * 12_000), *step("d" * 300)]
    _, said, result, *_ = roomy = ContextBuilder(max_chars=20_000).build(messages)
    assert (said, roomy[-2:]) == (first[0], messages[-2:])
    assert result["content"] == '[Left out to save space. read_result(id="0") gives it.]'
    _, said, _, _, result, *_ = ContextBuilder(max_chars=5000).build(messages)
    assert 'read_result(id="0#2")' in result["content"]
    assert size_of([said]) < 500
    assert said["tool_calls"][0]["arguments"]["order"] == 17


def test_short_results_leave_their_room_to_long_ones():
    messages = [message("user", "?"), *step("a" * 150, "b" * 90_000)]
    built = ContextBuilder(max_chars=1000).build(messages)
    assert (built[2], size_of(built)) == (messages[2], 1000)
    assert "90,000 characters" in built[3]["content"]


STEPS = st.lists(st.lists(st.integers(0, 3000), max_size=3), max_size=4)


@pytest.mark.filterwarnings("ignore::mcpkit.MCPWarning")
@given(st.lists(STEPS, min_size=1, max_size=4), st.integers(700, 6000))
def test_the_budget_holds_and_no_call_is_parted_from_its_result(exchanges, budget):
    messages = [message("system", "S")]
    for number, lengths in enumerate(exchanges):
        messages.append(prompt := message("user", f"Question {number}"))
        for each in lengths:
            messages += step(*("x" * length for length in each))
    built = ContextBuilder(max_chars=budget, max_result_chars=2000).build(messages)
    assert size_of(built) <= budget
    assert read_history(built) == built
    assert built[0] == messages[0]
    assert prompt in built
    assert next(each["role"] for each in built if each["role"] != "system") == "user"
    # The shortest cut leaves 100 characters, most of them its mark.
    assert built[-1]["content"][:7] == messages[-1]["content"][:7]


def reader_of(length):
    def page(number: int = 0) -> str:
        return f"Page {number}. ".ljust(length, "x")

    return page


def pages(count):
    return [ToolCall("page", {"number": number}) for number in range(count)]


def told(request):
    return json.dumps(request.messages)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("length", [12_000, 25_000])
def test_in_200_steps_every_request_has_the_task_and_nine_in_ten_extend_the_last(make_loop, length):
    llm = Scripted(*pages(200), "Done")
    make_loop(llm, tools=[reader_of(length)], max_iterations=201).run("The task")
    assert {request.messages[0]["content"] for request in llm.requests} == {"The task"}
    assert max(size_of(request.messages) for request in llm.requests) <= 300_000
    assert {len(request.messages[-1]["content"]) for request in llm.requests[1:]} == {length}
    extending = [
        new.messages[: len(old.messages)] == old.messages and new.tools == old.tools
        for old, new in itertools.pairwise(llm.requests)
    ]
    assert sum(extending) >= 180
    names = [tuple(tool.name for tool in request.tools) for request in llm.requests]
    assert [key for key, _ in itertools.groupby(names)] == [("page",), ("page", "read_result")]


def test_the_task_stays_when_the_user_says_continue(make_loop):
    llm = Scripted(*pages(27), "Done")
    loop = make_loop(llm, tools=[reader_of(12_000)])
    assert loop.run("The task", "s").finish_reason == "max_iterations"
    assert loop.run("continue", "s").output == "Done"
    said = [each["content"] for each in llm.requests[-1].messages if each["role"] == "user"]
    assert said == ["The task", "continue"]


def test_the_model_still_sees_that_it_sent_the_email(make_loop):
    def email(to: str) -> str:
        return "Sent."

    llm = Scripted(ToolCall("email", {"to": "boss"}), *pages(20), "Done")
    run = make_loop(llm, tools=[email, reader_of(39_000)]).run("Email the boss once, then read.")
    assert all(request.messages[:3] == run.messages[:3] for request in llm.requests[1:])


def test_reads_go_before_writes_which_leave_a_count_and_a_warning(make_loop):
    server = mcpkit.Server("s")
    server.add_tool(reader_of(10), annotations={"readOnlyHint": True})
    server.add_tool(lambda: "Paid.", name="pay")
    llm = Scripted(ToolCall("pay"), *pages(40), "Done", *[ToolCall("pay")] * 40, "Done")
    loop = make_loop(llm, tools=server, context=ContextBuilder(max_chars=2000), max_iterations=50)
    loop.run("The task", "s")
    assert '"name": "pay"' in told(llm.requests[-1])
    with pytest.warns(MCPWarning, match="the arguments of its earliest calls"):
        loop.run("Pay all", "s")
    last = told(llm.requests[-1])
    counted = int(re.search(r"(\d+) x pay \(done\)", last)[1])
    assert (counted + last.count('"name": "pay"'), "The task" in last) == (41, True)


def test_the_tools_definitions_count(make_loop):
    page = reader_of(1000)
    page.__doc__ = "d" * 6000
    llm = Scripted(*pages(9), "Done")
    make_loop(llm, tools=[page], context=ContextBuilder(max_chars=10_000)).run("Go")
    assert max(size_of(request.messages) for request in llm.requests) < 4000


def test_the_model_reads_all_of_a_long_result_as_the_hooks_left_it(make_loop):
    text = "".join(f"line {number} secret\n" for number in range(300))

    def read_on(request):
        last = request.messages[-1]["content"]
        read.append(re.split(r"\n\[(?:cut here|\.\.\. of)", last)[0])
        if mark := re.search(r'read_result\(id="(\w+)", offset=(\d+)\)', last):
            return ToolCall("read_result", {"id": mark[1], "offset": mark[2]})
        return "Done"

    read, llm = [], Scripted(ToolCall("dump"), *[read_on] * 20)
    loop = make_loop(llm, context=ContextBuilder(max_result_chars=1000))
    loop.tools.add(named("dump", lambda: text))
    loop.hooks.before_tool(lambda call: call.name == "dump")
    loop.hooks.after_tool(lambda call: call.result.text.replace("secret", "***"))
    assert loop.run("Go").output == "Done"
    assert "".join(read) == text.replace("secret", "***")


def named(name, function):
    function.__name__ = name
    return function


@pytest.mark.parametrize(
    ("arguments", "answer"),
    [
        ({"id": "one", "find": "NEEDLE"}, "[At offset 4800]\n" + "x" * 200 + "needle"),
        ({"id": "one", "find": "needle", "offset": 5001}, '"needle" does not occur there.'),
        ({"id": "one", "offset": 10**9}, "That result has only 5,006 characters."),
        ({"id": "other"}, 'This conversation has no result with the id "other".'),
        ({"id": "one", "offset": -1}, "Wrong arguments for read_result"),
    ],
)
def test_read_result_searches_and_knows_only_its_own_conversation(make_loop, arguments, answer):
    first, second = (ToolCall("dump", id=id) for id in ("other", "one"))
    llm = Scripted(first, "Ok", second, ToolCall("read_result", arguments), "Ok")
    tools = [named("dump", lambda: "x" * 5000 + "needle")]
    loop = make_loop(llm, tools=tools, context=ContextBuilder(max_result_chars=1000))
    loop.run("Go", "bob")
    assert loop.run("Go", "ada").tool_calls[1].result.text.startswith(answer)


class Small:
    """A model that takes `chars` characters, and reads pages until it has had `count`."""

    def __init__(self, chars, count=0):
        self.chars, self.calls, self.refused, self.requests = chars, pages(count), 0, []

    def complete(self, request):
        if size_of(request.messages) + len(json.dumps(list(request.tools))) > self.chars:
            self.refused += 1
            raise ModelError("Too long.", status=400, overflow=True)
        self.requests.append(request)
        return ModelReply("", [self.calls.pop()]) if self.calls else ModelReply("Done")


class Unchanged(ContextBuilder):
    def build(self, messages):
        return list(messages)


@pytest.mark.parametrize("builder", [ContextBuilder, Unchanged])
def test_after_an_overflow_the_run_goes_on_and_the_size_is_remembered(make_loop, builder):
    llm = Small(30_000, 20)
    loop = make_loop(llm, tools=[reader_of(5000)], context=builder())
    run = loop.run("The task", "s")
    assert (run.output, run.iterations, llm.refused) == ("Done", 21, 1)
    assert [tool.name for tool in llm.requests[-1].tools] == ["page", "read_result"]
    llm.calls = pages(20)
    assert (loop.run("Again", "other").output, llm.refused) == ("Done", 1)


def test_an_endpoints_own_refusal_is_recovered_from(api, make_loop):
    refusal = {"code": "context_length_exceeded", "message": "Please reduce the length."}
    api.will(calls(("page", {})), Answer({"error": refusal}, 400), says("Done"))
    assert make_loop(OpenAIAdapter(), tools=[reader_of(30_000)]).run("Go").output == "Done"
    assert len(json.dumps(api.bodies[2])) < 0.8 * len(json.dumps(api.bodies[1]))


def test_a_prompt_that_cannot_fit_says_so_and_ends_neither_its_session_nor_others(make_loop):
    llm = Small(30_000)
    loop = make_loop(llm)
    with pytest.raises(ModelError, match=r"nothing more can be left out.*max_tool_chars"):
        loop.run("x" * 40_000, "s")
    assert loop.run("y" * 29_000, "other").output == "Done"
    with pytest.warns(MCPWarning, match="the user's first message"):
        assert loop.run("Never mind", "s").output == "Done"


@pytest.mark.parametrize("edit", [lambda said: None, lambda said: said.update(content="Edited")])
def test_a_turn_of_a_long_session_measures_and_copies_only_what_is_new(
    make_loop, monkeypatch, edit
):
    work, deepcopy = [], copy.deepcopy
    monkeypatch.setattr(window, "size_of", lambda some: work.extend(some) or size_of(some))
    monkeypatch.setattr(copy, "deepcopy", lambda x, *memo: work.append(x) or deepcopy(x, *memo))
    loop = make_loop(Scripted(*["Ok"] * 100))
    loop.hooks.before_model(lambda request: edit(request.messages[0]))
    counts = []
    for _ in range(100):
        work.clear()
        loop.run("Hi", "s")
        counts.append(sum(len(each) if isinstance(each, list) else 1 for each in work))
    assert 0 < counts[-1] == counts[1]
