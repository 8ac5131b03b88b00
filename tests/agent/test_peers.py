"""The loop follows a group whose members change between its steps."""

import pytest

import mcpkit
from mcpkit.agent import ToolCall, ToolRegistry
from tests.mew.conftest import gateway, join  # noqa: F401  (fixtures)
from tests.mew.support import offer_arithmetic
from tests.support.models import Scripted
from tests.support.waiting import eventually


@pytest.mark.parametrize("has_functions", [False, True])
def test_each_request_has_the_tools_of_those_present(make_loop, weather, join, has_functions):  # noqa: F811
    def calc_comes(request):
        others.append(offer_arithmetic(join("calc")))
        eventually(lambda: "calc" in list(peers))
        return ToolCall("get_weather")

    def calc_goes(request):
        others[0].disconnect()
        eventually(lambda: len(peers) == 0)
        return ToolCall("get_weather")

    peers, others = join("alice").peers(), []
    llm = Scripted(calc_comes, ToolCall("calc_add", {"a": 5, "b": 3}), calc_goes, "Done")
    tools = ToolRegistry([weather] * has_functions)
    run = make_loop(llm, mcp_clients=[peers], tools=tools).run("Go")
    offered = ["calc_add" in [tool.name for tool in request.tools] for request in llm.requests]
    assert (offered, run.tool_calls[1].result.text) == ([False, True, True, False], "8")
    assert len(weather.asked) == 2 * has_functions


def test_a_registrys_peers_are_not_dropped_because_nobody_is_there_yet(make_loop, join):  # noqa: F811
    tools = ToolRegistry(mcp_clients=join("alice").peers())
    with pytest.raises(mcpkit.ConfigError, match="not to both"):
        make_loop(Scripted(), tools=tools, mcp_clients=[mcpkit.Client(mcpkit.Server("other"))])
