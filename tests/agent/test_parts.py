"""A loop's parts as users' programs supply them: subclassed, mocked, or from an older pickle."""

import pickle
from pathlib import Path
from unittest import mock

import pytest

import mcpkit
from mcpkit.agent import (
    ContextBuilder,
    HookManager,
    ModelReply,
    OpenAIAdapter,
    ToolCall,
    ToolRegistry,
)
from tests.support.models import Scripted

SAMPLES = Path(__file__).parent / "samples"


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_pickled_parts_keep_their_settings(make_loop, weather, release):
    # The one hook is `operator.not_`, which refuses every call.
    hooks, context, executor = pickle.loads((SAMPLES / f"parts-{release}.pickle").read_bytes())
    loop = make_loop(Scripted(ToolCall("get_weather", {}), "No."), tools=[weather], hooks=hooks)
    assert loop.run("Go.").tool_calls[0].result.is_error and weather.asked == []

    def read() -> str:
        return "x" * 5000

    model = Scripted(ToolCall("read", {}), "Done.")
    make_loop(model, tools=[read], context=context, executor=executor).run("Go.")
    assert len(model.requests[1].messages[-1]["content"]) < 1000
    assert executor.max_parallel == 1


def test_a_subclass_may_use_ordinary_names_for_its_own_attributes(make_loop, weather):
    parts = {"tools": ToolRegistry([weather]), "hooks": HookManager(), "context": ContextBuilder()}
    for part in parts.values():
        part._options = part._hooks = part._sources = part._rank = "mine"
    result = make_loop(Scripted(ToolCall("get_weather", {}), "Sunny."), **parts).run("Go.")
    parts["tools"].close()
    assert (result.output, weather.asked) == ("Sunny.", ["nowhere"])


@pytest.mark.parametrize("kind", [mock.Mock, mock.MagicMock])
@pytest.mark.parametrize("has_spec", [True, False])
def test_mocks_can_stand_for_the_model_and_the_builder(make_loop, weather, kind, has_spec):
    llm = kind(spec=OpenAIAdapter if has_spec else None)
    llm.complete.side_effect = [ModelReply("", [ToolCall("get_weather", {})]), ModelReply("Sunny.")]
    builder = kind(spec=ContextBuilder if has_spec else None)
    builder.build.side_effect = list
    result = make_loop(llm, tools=[weather], context=builder).run("Go.")
    assert (result.output, weather.asked, builder.build.call_count) == ("Sunny.", ["nowhere"], 2)


def test_a_mock_can_stand_for_a_groups_client():
    client = mock.Mock(spec=mcpkit.Client, id="bank")
    client.name = "bank"
    group = mcpkit.ClientGroup([client])
    assert group.call("bank_pay", {"cents": 5}) is client.call.return_value
    client.call.assert_called_once_with("pay", {"cents": 5})
