"""A call that equals one with an unknown outcome runs only if a person says so."""

import json

import pytest

import mcpkit
from mcpkit.agent import Approval, ToolCall, ToolExecutor
from mcpkit.agent.results import CHECK_FIRST
from tests.support.models import Scripted
from tests.support.stores import DictStore


def pay(cents=5, **more):
    return ToolCall("pay", {"cents": cents, **more})


@pytest.fixture
def bank(make_loop):
    """Makes loops whose first payment runs, and then loses its answer."""
    server = mcpkit.Server("bank")

    class Lossy(ToolExecutor):
        def submit(self, call, tools):
            is_first = call.name != "sub" and not make.paid
            future = super().submit(call, tools)
            if is_first:
                future.result()
                raise mcpkit.ConnectionLost("The line went dead.", outcome_unknown=True)
            return future

    def make(*steps, **options):
        return make_loop(Scripted(*steps), **{"tools": server, "executor": Lossy(), **options})

    def pay(cents: int, currency: str = "EUR", nonce: int = 0) -> str:
        make.paid.append(cents)
        return "Paid."

    server.add_tool(pay)
    server.add_tool(pay, name="top_up", annotations={"idempotentHint": True})
    make.paid = []
    return make


@pytest.mark.parametrize("again", [pay(), pay(5.0), pay("5"), pay(currency="EUR")])
def test_with_no_approval_the_run_pauses(bank, again):
    loop = bank(pay(), again, "Done")
    loop.hooks.before_tool(lambda call: True)
    [call] = loop.run("Go", "s").pending
    assert (call.repeats_unknown, bank.paid) == (True, [5])
    assert (loop.resume(None, {call.id: True}, "s").output, bank.paid) == ("Done", [5, 5])


@pytest.mark.parametrize(("answer", "paid"), [(True, [5, 5]), (False, [5])])
@pytest.mark.parametrize("allow", ["*", ()])
def test_approval_asks_whatever_it_allows(bank, allow, answer, paid):
    def ask(call):
        asked.append(call.repeats_unknown)
        return answer if call.repeats_unknown else "always"

    asked, loop = [], bank(pay(), pay(), "Done")
    loop.hooks.before_tool(Approval(ask, allow=allow))
    assert (loop.run("Go").output, bank.paid, asked.count(True)) == ("Done", paid, 1)


def test_another_call_and_one_that_is_safe_to_repeat_just_run(bank):
    top_up = ToolCall("top_up", {"cents": 5})
    assert bank(top_up, top_up, pay(6), "Done").run("Go").output == "Done"
    assert bank.paid == [5, 5, 6]


def test_an_argument_that_a_hook_adds_hides_no_repeat(bank):
    loop = bank(pay(), pay())
    loop.hooks.before_tool(lambda call: {**call.arguments, "nonce": len(bank.paid) + 1})
    assert (loop.run("Go").finish_reason, bank.paid) == ("paused", [5])


def test_a_new_prompt_is_no_decision_in_a_stored_history_either(bank):
    stored = json.dumps(bank(pay(), "It may have failed.").run("Go").messages)
    paused = bank(pay()).run("Yes, try again", history=json.loads(stored))
    assert bank(pay()).run("I said yes", history=paused.messages).finish_reason == "paused"
    assert bank.paid == [5]


@pytest.mark.parametrize("result", [None, f"It timed out. {CHECK_FIRST}"])
def test_a_history_of_the_last_release_tells_of_its_unknown_calls(bank, result):
    call = {"id": "1", "name": "pay", "arguments": {"cents": 5}}
    history = [{"role": "user", "content": "Go"}]
    history.append({"role": "assistant", "content": "", "tool_calls": [call]})
    if result:
        history.append({"role": "tool", "content": result, "tool_call_id": "1", "is_error": True})
    assert (bank(pay()).run(None, history=history).finish_reason, bank.paid) == ("paused", [])


@pytest.mark.parametrize("who_repeats", ["parent", "another sub-agent"])
def test_a_sub_agents_unknown_call_is_not_repeated_in_a_later_run(bank, who_repeats):
    child, delegate = bank(pay(), "It failed.", pay()), ToolCall("sub", {"prompt": "Pay"})
    loop = bank(delegate, "Sorry", pay() if who_repeats == "parent" else delegate)
    loop.tools.add(child.as_tool("sub"))
    first = loop.run("Go")
    [call] = loop.run("Again", history=first.messages).pending
    assert (call.name, call.repeats_unknown, bank.paid) == ("pay", True, [5])


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("has_sent", [False, True])
def test_middleware_that_raises_after_sending_leaves_the_call_unknown(
    make_loop, weather, is_stored, has_sent
):
    def audit(call, send):
        result = send(call) if has_sent or not call.tool else None
        if call.tool:
            raise OSError("The audit log is full.")
        return result

    server = mcpkit.Server("s")
    server.add_tool(weather)
    llm = Scripted(*[ToolCall("s_get_weather")] * 2, "Ok")
    clients = [mcpkit.Client(server, middleware=[audit])]
    run = make_loop(llm, mcp_clients=clients, store=DictStore() if is_stored else None).run("Go")
    assert (len(weather.asked), len(run.pending)) == (has_sent, has_sent)
    assert run.tool_calls[0].outcome_unknown is has_sent


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_result_that_leaves_the_outcome_open_counts_without_check_too(
    make_loop, weather, is_stored
):
    class Unchecked(ToolExecutor):
        def submit(self, call, tools):
            return tools.submit(call.name, call.arguments, check=False)

    def audit(call, send):
        send(call)
        raise mcpkit.ToolError("The audit log is full.")

    server = mcpkit.Server("s", middleware=[audit])
    server.add_tool(weather)
    llm, store = Scripted(*[ToolCall("get_weather")] * 2, "Ok"), DictStore() if is_stored else None
    run = make_loop(llm, tools=server, executor=Unchecked(), store=store).run("Go")
    assert (run.finish_reason, weather.asked) == ("paused", ["nowhere"])
