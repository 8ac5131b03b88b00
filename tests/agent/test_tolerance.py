"""One odd tool or result never makes an API refuse a request, and a broken reply runs no tool."""

import base64
import json
import struct
from pathlib import Path

import pytest

import mcpkit
from mcpkit import agent
from mcpkit.agent import (
    AnthropicAdapter,
    ContextBuilder,
    HookManager,
    ModelError,
    OpenAIAdapter,
    ToolCall,
)
from mcpkit.agent.images import as_image
from mcpkit.demo import server as demo
from tests.support.models import Answer, Scripted, blocks, calls, chunk, events, piece, says

OK = blocks({"type": "text", "text": "Ok"})


def refused(reason, status=400):
    return Answer({"error": {"message": reason}}, status)


def test_a_renamed_property_reaches_hooks_and_the_tool_under_its_own_name(api, make_loop):
    server, hooks, seen = mcpkit.Server("s"), HookManager(), []
    schema = {"type": "object", "properties": {"$top": {"type": "integer"}}}
    server.add_tool(lambda **given: json.dumps(given), name="find", input_schema=schema)
    hooks.before_tool(lambda call: seen.append(call.arguments))
    loop = make_loop(OpenAIAdapter(), tools=server, hooks=hooks)
    [name] = agent.openai_tools(loop.tools)[0]["function"]["parameters"]["properties"]
    api.will(calls(("find", {name: 3})), says("Ok"))
    assert loop.run("Go").tool_calls[0].result.json() == seen[0] == {"$top": 3}
    assert "$top" not in json.dumps(api.bodies[1]["messages"][1])
    [answer] = agent.run_openai_calls(loop.tools, api.bodies[1]["messages"][1])
    assert json.loads(answer["content"]) == {"$top": 3}


# Images. Only their headers are read, so the rest is padding.


def png(width, height, size=0):
    return (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height)).ljust(size)


def jpeg(width, height):
    return b"\xff\xd8\xff\xe1\0\4ab\xff\xff\xc2\0\x11\x08" + struct.pack(">HH", height, width)


def gif(width, height):
    return b"GIF89a" + struct.pack("<HH", width, height)


def webp(width, height):
    return b"RIFF....WEBPVP8 .......\x9d\x01\x2a" + struct.pack("<HH", width, height)


def webp_lossless(width, height):
    return b"RIFF....WEBPVP8L....\x2f" + struct.pack("<I", width - 1 | height - 1 << 14)


def webp_extended(width, height):
    return b"RIFF....WEBPVP8X........" + struct.pack("<HxHx", width - 1, height - 1)


@pytest.mark.parametrize("make", [png, jpeg, gif, webp, webp_lossless, webp_extended])
def test_an_image_is_labelled_and_measured_by_its_bytes(make):
    kind = "image/" + make.__name__.partition("_")[0]
    assert as_image(make(10, 8000), "image/jpg")["mime_type"] == kind
    assert as_image(make(10, 8001), kind) is as_image(make(8001, 10), kind) is None


@pytest.mark.parametrize("data", [png(1, 1)[:20], png(0, 0), b"\n<html>", b"%PDF-1.7", b""])
def test_what_is_plainly_no_image_is_not_sent_as_one(data):
    assert as_image(data, "image/png") is None


def camera(*pictures, is_error=False):
    def photo():
        encoded = [base64.b64encode(each).decode() for each in pictures]
        content = [{"type": "image", "mimeType": "image/png", "data": each} for each in encoded]
        return mcpkit.ToolResult(content=content, isError=is_error)

    return photo


def use(name, *before):
    return blocks(*before, {"type": "tool_use", "id": "1", "name": name}, stop="tool_use")


def images_in(body):
    content = body["messages"][2]["content"][0]["content"]
    return [block["source"] for block in content[1:]] if isinstance(content, list) else []


@pytest.mark.parametrize(
    ("size", "count", "sent"),
    [((2001, 0), 22, 20), ((2000, 0), 22, 22), ((9, 0), 101, 100), ((9, 3_000_000), 5, 4)],
)
def test_a_request_holds_the_newest_images_that_fit(api, make_loop, size, count, sent):
    pictures = [png(size[0], n + 1, size[1]) for n in range(count)]
    api.will(use("photo"), OK)
    context = ContextBuilder(max_chars=10**7)
    result = make_loop(AnthropicAdapter(), tools=[camera(*pictures)], context=context).run("Go")
    assert [base64.b64decode(each["data"]) for each in images_in(api.bodies[1])] == pictures[-sent:]
    assert json.dumps(api.bodies[1]).count("An image was left out") == count - sent
    assert len(result.messages[2]["images"]) == count


def test_a_stored_image_with_a_wrong_label_is_relabelled(api, make_loop):
    image = {"mime_type": "image/png", "data": base64.b64encode(jpeg(1, 1)).decode()}
    api.will(says("Ok"))
    history = [{"role": "user", "content": "?", "images": [image]}]
    make_loop(OpenAIAdapter()).run(None, history=history)
    assert "data:image/jpeg;" in json.dumps(api.bodies[0])


def test_a_failed_result_goes_to_anthropic_as_text_alone(api, make_loop):
    api.will(use("photo"), OK)
    make_loop(AnthropicAdapter(), tools=[camera(png(1, 1), is_error=True)]).run("Go")
    assert images_in(api.bodies[1]) == []


@pytest.mark.parametrize("answer", [refused("Could not process image"), refused("Too big", 413)])
def test_a_tools_image_that_the_api_refuses_is_left_out(api, make_loop, answer):
    api.will(use("photo"), answer, OK)
    with pytest.warns(mcpkit.MCPWarning, match="without the tools' images"):
        result = make_loop(AnthropicAdapter(), tools=[camera(png(1, 1))]).run("Go")
    assert (result.output, [len(images_in(body)) for body in api.bodies[1:]]) == ("Ok", [1, 0])


def test_any_other_refusal_is_not_tried_again(api, make_loop):
    api.will(use("photo"), refused("No credit."))
    with pytest.raises(ModelError, match="No credit"):
        make_loop(AnthropicAdapter(model="image-1"), tools=[camera(png(1, 1))]).run("Go")


# Broken replies.

FAILURES = ["abort", "aborted", "insufficient_system_resource", "schema_enforcement_failed"]


@pytest.mark.parametrize("reason", [*FAILURES, "MALFORMED_FUNCTION_CALL", "not_yet_invented"])
@pytest.mark.parametrize("adapter", [OpenAIAdapter, AnthropicAdapter])
def test_a_reply_that_the_api_gave_up_on_runs_nothing(api, make_loop, weather, adapter, reason):
    if adapter is OpenAIAdapter:
        api.will(events(piece("get_weather", "", id="x"), chunk(reason)))
    else:
        api.will(blocks({"type": "tool_use", "id": "x", "name": "get_weather"}, stop=reason))
    with pytest.raises(ModelError, match=reason):
        make_loop(adapter(retry=mcpkit.Retry(attempts=1)), tools=[weather]).run("Go")
    assert weather.asked == []


def test_a_failure_without_calls_is_not_taken_for_an_answer(api, make_loop):
    api.will(events(chunk(content="Half"), chunk("network_error")))
    with pytest.raises(ModelError, match="network_error"):
        make_loop(OpenAIAdapter()).run("Go")


@pytest.mark.parametrize(
    ("reason", "ours"), [("repetition", "length"), ("MAX_TOKENS", "length"), ("SAFETY", "refusal")]
)
def test_other_words_for_cut_off_run_nothing(api, make_loop, weather, reason, ours):
    api.will(events(piece("get_weather", "", id="x"), chunk(reason)))
    result = make_loop(OpenAIAdapter(), tools=[weather]).run("Go")
    assert (result.finish_reason, weather.asked) == (ours, [])


# Reasoning.


def thought(signature):
    return {"type": "thinking", "thinking": "Hm.", "signature": signature}


def signatures(body):
    lists = [turn["content"] for turn in body["messages"] if isinstance(turn["content"], list)]
    return "".join(block.get("signature", "") for content in lists for block in content)


def test_thinking_from_before_a_new_tool_is_not_replayed(api, make_loop, weather):
    def install() -> None:
        loop.tools.add(camera())

    steps = zip(["get_weather", "install", "get_weather"], "abc", strict=True)
    api.will(*(use(name, thought(signature)) for name, signature in steps), OK)
    loop = make_loop(AnthropicAdapter(), tools=[weather, install])
    loop.run("Go")
    assert list(map(signatures, api.bodies)) == ["", "a", "", "c"]


def test_thinking_from_before_a_trim_is_not_replayed(api, make_loop, weather):
    api.will(*(use("get_weather", thought(signature)) for signature in "abc"), OK)
    make_loop(AnthropicAdapter(), tools=[weather], context=ContextBuilder(max_chars=700)).run("Go")
    assert list(map(signatures, api.bodies)) == ["", "a", "ab", ""]


def test_stored_thinking_is_replayed_only_under_the_same_prompt(api, make_loop):
    stored = json.loads((Path(__file__).parent / "samples/history-1-prefix.json").read_bytes())
    api.will(OK, OK)
    for prompt in ("", "Be brief."):
        make_loop(AnthropicAdapter(), agent=agent.Agent(prompt=prompt)).run("More", history=stored)
    assert list(map(signatures, api.bodies)) == ["S", ""]


def test_thinking_that_the_api_refuses_all_the_same_is_left_out(api, make_loop, weather):
    bound = refused("messages.1.content.0: Invalid `signature` in `thinking` block.")
    api.will(use("get_weather", thought("a")), bound, OK)
    with pytest.warns(mcpkit.MCPWarning, match="without the earlier reasoning"):
        assert make_loop(AnthropicAdapter(), tools=[weather]).run("Go").output == "Ok"
    assert list(map(signatures, api.bodies)) == ["", "a", ""]


def test_reasoning_goes_back_under_the_name_it_came_by(api, make_loop, weather):
    thinks = [chunk(reasoning="Let "), chunk(reasoning="me.")]
    api.will(events(*thinks, piece("get_weather", id="x"), chunk("tool_calls")), says("Ok"))
    make_loop(OpenAIAdapter(), tools=[weather]).run("Go")
    said = api.bodies[1]["messages"][1]
    assert {name: said[name] for name in said if "reasoning" in name} == {"reasoning": "Let me."}


@pytest.mark.parametrize(
    ("wish", "text"), [({"temperature": 0.2}, "One. Two."), ({"stopSequences": ["."]}, "One")]
)
def test_sampling_succeeds_without_a_setting_that_the_model_refuses(api, wish, text):
    api.will(refused("Not supported with this model."), says("One. Two."))
    asked = {"role": "user", "content": {"type": "text", "text": "?"}}
    assert agent.sampler(OpenAIAdapter())({"messages": [asked], **wish})["content"]["text"] == text
    assert not api.bodies[1].keys() & {"temperature", "stop"}


def test_a_tool_error_in_a_hook_keeps_both_the_run_and_the_tools_result(make_loop, weather):
    hooks = HookManager()
    with mcpkit.Client(demo) as client, pytest.raises(mcpkit.ToolError) as caught:
        hooks.before_tool(lambda call: client.call("divide", {"a": 1, "b": 0}))
        make_loop(Scripted(ToolCall("get_weather")), tools=[weather], hooks=hooks).run("Go")
    assert caught.value.result.finish_reason == "error"
    assert "Cannot divide by zero." in caught.value.tool_result.text
