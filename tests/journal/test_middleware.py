"""Middleware that sends another tool than the caller named lets no key pay twice."""

import contextlib
import dataclasses
import itertools

import pytest

import mcpkit

ORDER = {"order": "a"}


@pytest.fixture(autouse=True)
def audited(bank):
    """The bank gets two more tools. Gives the orders that "audit" has seen."""
    seen = []

    @bank.server.tool
    def transfer(order: str) -> None:
        bank.ran.append(order)

    @bank.server.tool
    def audit(order: str) -> None:
        seen.append(order)

    return seen


def rename(call, send):
    if call.tool == "pay":
        call.params["name"] = "transfer"
    return send(call)


def for_tool(call, name):
    return dataclasses.replace(call, params=call.params | {"name": name})


def by_call(client, tool):
    client.call(tool, ORDER, key="a")


def by_batch(client, tool):
    if error := client.batch(tool, [ORDER], key="order").error:
        raise error


WAYS = {
    "call": (by_call, "pay", [rename]),
    "batch": (by_batch, "pay", [rename]),
    "call by the new name": (by_call, "transfer", [rename]),
    "batch by the new name": (by_batch, "transfer", [rename]),
    "call before the renaming": (by_call, "pay", []),
}
# These name two tools, and no middleware has connected them.
UNRELATED = [{"call before the renaming", f"{way} by the new name"} for way in ("call", "batch")]
PAIRS = [pair for pair in itertools.permutations(WAYS, 2) if set(pair) not in UNRELATED]


@pytest.mark.filterwarnings("ignore:The batch stopped")
@pytest.mark.parametrize(("first", "then"), PAIRS)
def test_a_renamed_tool_pays_once_for_a_key(bank, store, first, then):
    def pay(way):
        make, tool, middleware = WAYS[way]
        make(bank.client(store, middleware=middleware), tool)

    pay(first)
    with contextlib.suppress(mcpkit.ConfigError):
        pay(then)
    pay(first)
    assert bank.ran == ["a"]


def test_a_refusal_names_both_tools_and_comes_in_a_dry_run_too(bank, store):
    client = bank.client(store, middleware=[rename])
    by_call(client, "pay")
    with pytest.raises(mcpkit.ConfigError, match=r'Middleware .* "pay" as "transfer"'):
        client.batch("pay", [ORDER], key="order", dry_run=True)
    assert client.batch("transfer", [ORDER], key="order").reused == 1


def test_middleware_may_look_something_up_first_and_make_a_call_afterwards(bank, store, audited):
    def around(call, send):
        if not call.tool:
            return send(call)
        send(for_tool(call, "quote"))
        result = send(call)
        send(for_tool(call, "audit"))
        return result

    client = bank.client(store, middleware=[around])
    by_call(client, "pay")
    run = client.batch("pay", [ORDER, {"order": "b"}], key="order")
    assert (run.counts["done"], run.sent) == (2, 1)
    assert (bank.ran, audited) == (["a", "a", "b", "b"], ["a", "b"])  # a quote and a payment each
