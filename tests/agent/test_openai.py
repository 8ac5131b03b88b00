"""The ways in which chat-completions servers differ."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mcpkit
from mcpkit.agent import Agent, ModelRequest, OpenAIAdapter
from mcpkit.agent.adapters.anthropic import AnthropicReplyBuilder
from mcpkit.agent.adapters.chat import OpenAIReplyBuilder
from mcpkit.agent.adapters.responses import ResponsesReplyBuilder
from tests.support.models import Answer, calls, chunk, events, piece, says

HI = [{"role": "user", "content": "Hi"}]
A, B = '{"city": "a"}', '{"city": "b"}'


def ask(**options):
    return OpenAIAdapter(**options).complete(ModelRequest(HI))


def fragments(name, arguments, index, id):
    parts = [arguments[:1], arguments[1:4], arguments[4:]]
    return [piece(name, part, index=index, id=f"{id}{n}") for n, part in enumerate(parts)]


@pytest.mark.parametrize(
    "pieces",
    [
        pytest.param(
            [
                piece("f", A[:4], index=0, id="x"),
                piece("f", B[:4], index=1, id="y"),
                piece(None, A[4:], index=0),
                piece("", B[4:], index=1, id=""),
            ],
            id="interleaved by index",
        ),
        pytest.param(
            [
                piece("f", A, index=0, id="x"),
                piece("f", B[:4], index=0, id="y"),
                piece(None, B[4:], index=0),
            ],
            id="every index 0",
        ),
        pytest.param([piece("f", A, id="x"), piece("f", B, id="y")], id="no index"),
        pytest.param([piece("f", A, id=""), piece("f", B, id="")], id="no index and no id"),
        pytest.param([piece("f", A, index=0, id="x"), piece("f", B, index=1, id="x")], id="one id"),
        pytest.param(
            [piece("f", part, index=0, id="x") for part in (A[:4], A[4:])]
            + [piece("f", part, index=1) for part in ("", B[:4], B[4:], "")],
            id="name and id repeated",
        ),
        pytest.param(
            [
                piece("f", A[:4], index=0),
                piece(None, A[4:], index=0, id="late"),
                piece("f", B, index=1),
            ],
            id="id comes late",
        ),
        pytest.param(
            [
                piece("f", "", index=0, id="a"),
                *fragments(None, A, 0, "b"),
                piece("f", "", index=1, id="c"),
                *fragments("", B, 1, "d"),
            ],
            id="a new id for each piece",
        ),
        pytest.param(
            [
                piece("f", "", id="a"),
                *fragments(None, A, None, "b"),
                piece("f", "", id="c"),
                *fragments(None, B, None, "d"),
            ],
            id="a new id for each piece, and no index",
        ),
        pytest.param(
            [
                piece("f", "", index=0, id="a"),
                *fragments("f", A, 0, "b"),
                *fragments("f", B, 0, "c"),
            ],
            id="a new id and the name in each piece",
        ),
        pytest.param(
            [piece("f", json.loads(A), index=0), piece("f", json.loads(B), index=1)],
            id="arguments as objects",
        ),
    ],
)
def test_pieces_join_into_the_same_two_calls(api, pieces):
    api.will(events(*pieces, chunk("tool_calls")))
    first, second = ask().tool_calls
    assert (first.name, first.arguments, first.result) == ("f", {"city": "a"}, None)
    assert (second.name, second.arguments, second.result) == ("f", {"city": "b"}, None)
    assert first.id != second.id


@pytest.mark.parametrize(
    "pieces",
    [
        [piece("f", A, index=0, id="x"), piece("f", A, index=0, id="x")],
        [piece("f", A, index=0, id="x"), piece("f", A, index=1, id="x")],
        [piece("f", A, index=0), piece("f", A, index=0)],
        [piece("f", A[:4], id="x"), piece(None, A[4:]), piece("f", A, id="x")],
        [piece("f", "", index=0, id="x"), piece("f", A, index=0, id="y")],
        [piece("f", A, index=0, id="x"), piece("f", "", index=0, id="y")],
    ],
    ids=["again", "at a new index", "with no id", "whole at the end", "name first", "name last"],
)
def test_a_call_that_a_stream_repeats_is_one_call(api, pieces):
    api.will(events(*pieces, chunk("tool_calls")))
    assert [call.arguments for call in ask().tool_calls if call.result is None] == [{"city": "a"}]


@pytest.mark.parametrize("second", [{"index": 0, "id": "y"}, {"index": 1}])
def test_equal_calls_that_the_model_tells_apart_both_stand(api, second):
    api.will(events(piece("f", A, index=0, id="x"), piece("f", A, **second), chunk("tool_calls")))
    assert [call.result for call in ask().tool_calls] == [None, None]


ROLE = chunk(role="assistant")


def attempt(name, *cities, **fields):
    """The chunks of one completion, with a call for each city."""
    pieces = []
    for index, city in enumerate(cities):
        pieces.append(piece("get_weather", "", index=index, id=f"{name}{index}"))
        pieces.append(piece(None, json.dumps({"city": city}), index=index))
    return [each | fields for each in pieces]


@pytest.mark.parametrize(
    ("pieces", "asked"),
    [
        pytest.param([*attempt("x", "a", id="1"), *attempt("y", "a", id="2")], "a", id="new id"),
        pytest.param([ROLE, *attempt("x", "a"), ROLE, *attempt("y", "a")], "a", id="role again"),
        pytest.param([*attempt("x", "a", "b"), *attempt("y", "a", "b")], "ab", id="index again"),
        pytest.param([ROLE, *attempt("x", "a"), ROLE, *attempt("y", "b")], "b", id="other call"),
        pytest.param([ROLE, attempt("x", "a")[0], ROLE, *attempt("y", "a")], "a", id="cut at name"),
    ],
)
def test_of_a_stream_that_starts_over_only_the_last_calls_run(
    api, make_loop, weather, pieces, asked
):
    api.will(events(*pieces, chunk("tool_calls")), says("Ok"))
    make_loop(OpenAIAdapter(), tools=[weather]).run("Go")
    assert sorted(weather.asked) == list(asked)


def test_a_new_id_or_the_role_in_each_chunk_is_no_new_start(api):
    new_ids = [each | {"id": str(n)} for n, each in enumerate(attempt("x", "a", "b"))]
    one_index = [*attempt("x", "a", id="1"), *attempt("y", "b", id="1")]
    for each in one_index:
        each["choices"][0]["delta"]["role"] = "assistant"
    for pieces in (new_ids, one_index):
        api.will(events(*pieces, chunk("tool_calls")))
        assert [call.result for call in ask().tool_calls] == [None, None]


def test_a_later_finish_reason_does_not_hide_that_a_reply_was_cut_off(api):
    api.will(events(piece("f", "", index=0, id="x"), chunk("length"), chunk("tool_calls")))
    assert ask().finish_reason == "length"


def test_a_missing_id_becomes_nine_letters_and_digits(api, make_loop, weather):
    api.will(events(piece("get_weather", A, index=0, id=""), chunk("tool_calls")), says("Ok"))
    make_loop(OpenAIAdapter(), tools=[weather]).run("Go")
    _, said, answered = api.bodies[1]["messages"]
    assert re.fullmatch("[A-Za-z0-9]{9}", said["tool_calls"][0]["id"])
    assert said["tool_calls"][0]["id"] == answered["tool_call_id"]


@pytest.mark.parametrize("arguments", ["", " ", None, "null"])
def test_no_arguments_mean_an_empty_object(api, make_loop, weather, arguments):
    api.will(events(piece("get_weather", arguments, id="x"), chunk("tool_calls")), says("Ok"))
    make_loop(OpenAIAdapter(), tools=[weather]).run("Go")
    assert weather.asked == ["nowhere"]


@pytest.mark.parametrize(
    "arguments", ['{"city": "Par', "[]", '"x"', '{"city": NaN}', "[" * 100_000], ids=lambda a: a[:9]
)
def test_bad_json_is_reported_to_the_model_and_not_echoed(api, make_loop, weather, arguments):
    api.will(events(piece("get_weather", arguments, id="x"), chunk("tool_calls")), says("Ok"))
    assert make_loop(OpenAIAdapter(), tools=[weather]).run("Go").output == "Ok"
    _, said, answered = api.bodies[1]["messages"]
    assert said["tool_calls"][0]["function"]["arguments"] == "{}"
    assert answered["content"].startswith("Error: Not run. The arguments must be one JSON object")
    assert weather.asked == []


@pytest.mark.parametrize(
    ("finish", "ran", "reason"),
    [
        ("tool_calls", ["a"], "stop"),
        ("stop", ["a"], "stop"),
        ("length", [], "length"),
        ("content_filter", [], "refusal"),
    ],
)
def test_calls_run_unless_the_reply_was_cut_off(api, make_loop, weather, finish, ran, reason):
    api.will(events(piece("get_weather", A, id="x"), chunk(finish)), says("Ok"))
    result = make_loop(OpenAIAdapter(), tools=[weather]).run("Go")
    assert (weather.asked, result.finish_reason) == (ran, reason)


def test_the_older_function_call_is_a_call(api):
    parts = [{"name": "f", "arguments": A[:4]}, {"arguments": A[4:]}]
    api.will(events(*(chunk(function_call=part) for part in parts), chunk("function_call")))
    assert [(call.name, call.arguments) for call in ask().tool_calls] == [("f", {"city": "a"})]


def test_a_refusal_is_the_output(api):
    api.will(Answer({"choices": [{"message": {"content": None, "refusal": "No."}}]}))
    reply = ask(stream=False)
    assert (reply.text, reply.finish_reason) == ("No.", "refusal")


def test_comments_are_skipped_and_text_is_utf8(api):
    text = "18 °C\u2028日本"
    api.will(events(": PROCESSING", chunk(content=text), ":", chunk("stop"), piece=1))
    assert ask().text == text


def test_a_request_has_no_token_cap_and_no_empty_tools(api):
    api.will(says("Ok"), says("Ok"))
    ask(model="m")
    assert api.bodies[0] == {
        "model": "m",
        "messages": HI,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    ask(max_completion_tokens=5, stream_options=None)
    assert api.bodies[1] == {"messages": HI, "stream": True, "max_completion_tokens": 5}


def test_more_than_128_tools_are_refused_before_sending(api):
    tools = [mcpkit.Tool(name=f"t{n}") for n in range(129)]
    with pytest.raises(mcpkit.ConfigError, match=r"129 tools.*allow="):
        OpenAIAdapter().complete(ModelRequest(HI, tools))
    api.will(says("Ok"), says("Ok"))
    OpenAIAdapter().complete(ModelRequest(HI, tools[:128]))
    OpenAIAdapter(max_tools=None).complete(ModelRequest(HI, tools))
    assert [len(body["tools"]) for body in api.bodies] == [128, 129]


def test_tool_names_are_legal_and_lead_back(api, make_loop):
    server, names = mcpkit.Server("my files"), ["a.b", "a_b", "x" * 69 + "1", "x" * 69 + "2"]
    for name in names:
        server.add_tool((lambda own: lambda: own)(name), name=name)
    loop = make_loop(OpenAIAdapter(), mcp_clients=[mcpkit.Client(server)])
    exported = [tool.name for tool in loop.tools.list_tools()]
    api.will(calls(*((name, {}) for name in [*exported, "made.up"])), says("Ok"))
    assert [call.result.text for call in loop.run("Go").tool_calls[:4]] == names
    sent = api.bodies[1]["tools"] + api.bodies[1]["messages"][1]["tool_calls"]
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", each["function"]["name"]) for each in sent)


def test_reasoning_and_signatures_go_back_whole(api, make_loop, weather):
    thought = {"type": "reasoning.text", "index": 0}
    sealed = {"type": "reasoning.encrypted", "index": 0, "data": "abc"}
    extra = {"google": {"thought_signature": "sig"}}
    stream = events(
        chunk(reasoning_content="Let ", reasoning_details=[{**thought, "text": "Let "}]),
        chunk(reasoning_content="me.", reasoning_details=[{**thought, "text": "me."}]),
        chunk(reasoning_details=[{**thought, "signature": "S"}, sealed]),
        piece("get_weather", A, id="", extra_content=extra),
        chunk("stop"),
    )
    api.will(stream, says("Ok"))
    result = make_loop(OpenAIAdapter(), tools=[weather]).run("Go")
    said = api.bodies[1]["messages"][1]
    assert said["reasoning_content"] == "Let me."
    assert said["reasoning_details"] == [{**thought, "text": "Let me.", "signature": "S"}, sealed]
    assert said["tool_calls"][0]["extra_content"] == extra
    assert "extra_content" not in said
    assert result.output == "Ok"


def test_a_signature_that_an_older_history_keeps_by_id_goes_back(api):
    calls = [{"id": "x", "name": "f", "arguments": {}}]
    said = {"role": "assistant", "content": "", "tool_calls": calls, "origin": "openai 127.0.0.1"}
    said["echo"] = {"extra_content": {"x": {"google": "sig"}}}
    api.will(says("Ok"))
    OpenAIAdapter().complete(
        ModelRequest([*HI, said, {"role": "tool", "tool_call_id": "x", "content": "1"}])
    )
    assert api.bodies[0]["messages"][1]["tool_calls"][0]["extra_content"] == {"google": "sig"}


@pytest.mark.parametrize("fields", [["reasoning_content"], ["reasoning", "reasoning_details"]])
def test_reasoning_is_shown_once_as_it_comes(api, fields):
    def thinks(text):
        values = {"reasoning_details": [{"type": "reasoning.text", "text": text}]}
        return chunk(**{field: values.get(field, text) for field in fields})

    api.will(events(thinks("Let "), thinks("me."), chunk("stop", content="Ok")))
    thoughts = []
    assert OpenAIAdapter().complete(ModelRequest(HI, on_reasoning=thoughts.append)).text == "Ok"
    assert thoughts == ["Let ", "me."]


@pytest.mark.parametrize("images", [False, True])
def test_images_follow_all_results_and_only_on_request(api, make_loop, weather, images):
    def photo():
        return {"content": [{"type": "image", "mimeType": "image/png", "data": "aGk="}]}

    api.will(calls(("photo", {}), ("get_weather", {})), says("Ok"))
    server = mcpkit.Server("local")
    server.add_tool(lambda: mcpkit.ToolResult(photo()), name="photo")
    server.add_tool(weather)
    make_loop(OpenAIAdapter(images=images), tools=server).run("Go")
    _, _, first, second, *rest = api.bodies[1]["messages"]
    assert (first["role"], second["role"]) == ("tool", "tool")
    assert ("not passed on" in first["content"]) != images
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk="}}
    assert [(m["role"], m["content"][1:]) for m in rest] == ([("user", [image])] if images else [])


def test_a_users_message_never_follows_a_tool_result(api, make_loop, weather):
    api.will(calls(("get_weather", {})), says("Ok"))
    loop = make_loop(OpenAIAdapter(), tools=[weather], agent=Agent(prompt="P"), max_iterations=1)
    loop.run("Go", "s")
    loop.run("And?", "s")
    roles = [each["role"] for each in api.bodies[1]["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "assistant", "user"]


KEYS = st.sampled_from(
    [
        *("content", "function", "name", "arguments", "index", "id", "type", "text"),
        *("reasoning_details", "function_call", "input", "partial_json", "citation", "usage"),
    ]
)
WORDS = st.sampled_from(
    ["", "{", "tool_use", "reasoning.text", "content_block_start", "content_block_delta"]
)
JUNK = st.recursive(
    st.none() | st.integers(0, 1) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)
FIELDS = st.dictionaries(KEYS, JUNK, max_size=4)


@given(st.lists(FIELDS, max_size=3))
def test_no_shape_of_event_crashes_a_reader(fields):
    chat, messages = OpenAIReplyBuilder(), AnthropicReplyBuilder()
    responses = ResponsesReplyBuilder()
    for each in fields:
        for kind in ("message", "function_call", "reasoning"):
            responses.add({"type": "response.output_item.done", "item": {**each, "type": kind}})
        responses.add({"type": "response.completed", "response": each, **each})
        chat.add({"choices": [{"delta": {"tool_calls": [each, {"function": each}], **each}}]})
        messages.add({"type": "content_block_start", "content_block": each})
        messages.add({"type": "content_block_delta", "delta": each, **each})
    for reply in (chat.reply("x"), messages.reply("x"), responses.reply("x")):
        assert isinstance(reply.text, str)
        assert all(call.id and isinstance(call.arguments, dict) for call in reply.tool_calls)
