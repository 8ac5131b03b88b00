"""Whatever middleware does to a call, its key pays once and gives one result."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import itertools

import pytest

import mcpkit
from benchmarks.echo_server import answer
from mcpkit.client.keys import submit_once
from mcpkit.client.state import internals_of
from mcpkit.errors import OUTCOME, UNKNOWN, note_outcome
from mcpkit.journal.book import Book
from mcpkit.journal.names import call_name
from mcpkit.storage.records import open_store
from tests.support.scripted_http import Scripted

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


def test_a_renamed_tool_is_shared_under_one_name_and_refused_under_the_other(bank, store):
    client = bank.client(store, middleware=[rename])
    by_call(client, "pay")
    assert client.batch("pay", [ORDER], key="order").reused == 1
    with pytest.raises(mcpkit.ConfigError, match=r'Middleware .* "transfer" as "pay"'):
        client.batch("transfer", [ORDER], key="order", dry_run=True)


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


@pytest.fixture
def charged(bank):
    """The bank gets "charge", and the same as the task "slow". Both fail for 13 cents."""

    def charge(order: str, cents: int) -> dict:
        bank.ran.append(order)
        if cents == 13:
            raise mcpkit.ToolError("Declined.")
        return {"amount": cents, "card": "card-4111"}

    bank.server.tool(charge)
    bank.server.tool(charge, name="slow", task="required")


def text(words, **fields):
    return {"content": [{"type": "text", "text": words}], **fields}


def for_tools(function):
    return lambda call, send: function(call, send) if call.tool else send(call)


def in_euros(call, send):
    result = send(call)
    del result["structuredContent"]["card"]
    result["structuredContent"]["amount"] /= 100
    result["content"] = text(str(result["structuredContent"]["amount"]))["content"]
    return result


def both_ways(call, send):
    call.params["arguments"]["cents"] *= 100
    return in_euros(call, send)


def forgive(call, send):
    return text("forgiven" if send(call).get("isError") else "wrong")


def fail(call, send):
    return text("Too much." if "structuredContent" in send(call) else "wrong", isError=True)


def raise_failure(call, send):
    raise mcpkit.ToolError("Too much.", result=mcpkit.ToolResult(in_euros(call, send)))


def as_agent(client, tool, arguments):
    def submit(watch):
        return client.submit(tool, arguments, key=watch)

    ledger = internals_of(client).ledger
    return submit_once(ledger, client, tool, arguments, key="id", submit=submit).result()


def outcome(way, client, tool, cents):
    arguments = {"order": "a", "cents": cents}
    if way == "batch":
        [row] = client.batch(tool, [arguments], key="order")
        assert (row.error is None) == (row.status == "done")
        return row.status, row.result and row.result.text
    try:
        if way == "agent":
            result = as_agent(client, tool, arguments)
            if result.is_error:
                raise note_outcome(mcpkit.ToolError("", result=result), result.get("_meta"))
            return "done", result.text
        if way == "submit":
            return "done", client.submit(tool, arguments, key="a").result().text
        return "done", client.call(tool, arguments, key="a").text
    except mcpkit.ToolError as error:
        return ("unknown", None) if error.outcome_unknown else ("failed", error.result.text)
    except mcpkit.MCPError as error:
        assert error.outcome_unknown
        return "unknown", None


EDITS = [
    (in_euros, 500, ("done", "5.0")),
    (both_ways, 5, ("done", "5.0")),
    (forgive, 13, ("done", "forgiven")),
    (fail, 500, ("failed", "Too much.")),
    (raise_failure, 500, ("failed", "5.0")),
]
ORDERS = [("call", "batch"), ("batch", "call"), ("batch", "submit"), ("submit", "call")]


@pytest.mark.parametrize(("edit", "cents", "expected"), EDITS)
@pytest.mark.parametrize("ways", ORDERS)
def test_each_kind_of_call_gets_the_edited_result(
    bank, charged, store, ways, edit, cents, expected
):
    with bank.client(store, middleware=[for_tools(edit)]) as client:
        assert [outcome(way, client, "charge", cents) for way in ways] == [expected] * 2
    assert bank.ran == ["a"]
    assert not any(b"card-4111" in path.read_bytes() for path in store.parent.iterdir())


def test_middleware_that_never_edits_alike_gives_one_result(bank, charged, store):
    rates = itertools.count()

    def convert(call, send):
        return send(call) | text(str(next(rates)))

    client = bank.client(store, middleware=[for_tools(convert)])
    outcomes = {outcome(way, client, "charge", 5) for way in ("call", "batch", "call")}
    assert outcomes == {("done", "0")}


def leave_task(bank, store, cents):
    """Leave the record that a death leaves while its task runs."""
    ids, arguments = [], {"order": "a", "cents": cents}
    bank.client(store).call("slow", arguments, key="a", check=False, on_task=ids.append)
    book = Book(open_store(store))
    book.rewrite([call_name("slow", "a")], lambda _, record: record.ended("unknown", "", ids[0]))


@pytest.mark.parametrize(("edit", "cents", "expected"), [EDITS[0], *EDITS[2:4]])
@pytest.mark.parametrize("ways", ORDERS[:2])
def test_a_collected_task_is_edited_once(bank, charged, store, ways, edit, cents, expected):
    leave_task(bank, store, cents)
    client = bank.client(store, middleware=[for_tools(edit)])
    assert [outcome(way, client, "slow", cents) for way in ways] == [expected] * 2
    assert bank.ran == ["a"]


@pytest.mark.parametrize("way", ["call", "batch"])
def test_what_follows_a_collected_task_may_have_been_sent(bank, charged, store, audited, way):
    def then_audit(call, send):
        result = send(call)
        send(dataclasses.replace(call, params={"name": "audit", "arguments": ORDER}))
        return result

    leave_task(bank, store, 5)
    client = bank.client(store, middleware=[for_tools(then_audit)])
    assert outcome(way, client, "slow", 5) == ("unknown", None)
    assert (bank.ran, audited) == (["a"], [])


def refuse(call, send):
    raise mcpkit.ToolError("Not today.")


@pytest.mark.parametrize("refusal", [refuse, lambda call, send: text("Not today.", isError=True)])
@pytest.mark.parametrize("way", ["call", "batch"])
def test_a_refusal_by_middleware_leaves_a_task_to_be_collected(bank, charged, store, way, refusal):
    leave_task(bank, store, 500)
    client = bank.client(store, middleware=[for_tools(refusal)])
    with contextlib.suppress(mcpkit.ToolError):
        if way == "call":
            client.call("slow", {"order": "a", "cents": 500}, key="a")
        else:
            client.batch("slow", [{"order": "a", "cents": 500}], key="order")
    client = bank.client(store, middleware=[for_tools(in_euros)])
    assert (outcome(way, client, "slow", 500), bank.ran) == (("done", "5.0"), ["a"])


def test_an_agents_collected_task_is_edited_too(bank, charged, store):
    client = bank.client(store, middleware=[for_tools(in_euros)])
    arguments = {"order": "a", "cents": 500}

    def start_and_lose(watch):
        watch.task_started(bank.client().start_task("slow", arguments).id)
        raise mcpkit.MCPError("Lost.", outcome_unknown=True)

    ledger = internals_of(client).ledger
    once = functools.partial(submit_once, ledger, client, "slow", arguments, key="id")
    assert once(submit=start_and_lose).exception().outcome_unknown
    assert (once(submit=start_and_lose).result().text, bank.ran) == ("5.0", ["a"])


def twice(call, send):
    in_euros(call, send)
    return in_euros(call, send)


def hedge(call, send):
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        first, _ = pool.map(in_euros, [call, call], [send, send])
    return first


@pytest.mark.parametrize("repeat", [twice, hedge])
@pytest.mark.parametrize("way", ["call", "batch", "agent"])
def test_middleware_that_sends_again_gets_the_first_result(bank, charged, store, way, repeat):
    client = bank.client(store, middleware=[for_tools(repeat)])
    assert (outcome(way, client, "charge", 500), bank.ran) == (("done", "5.0"), ["a"])


@pytest.mark.parametrize("way", ["call", "batch", "agent"])
def test_middleware_may_ask_a_read_only_tool_again(bank, store, way):
    client = bank.client(store, middleware=[for_tools(try_again)])
    assert outcome(way, client, "quote", 5) == ("done", "1")


def try_again(call, send):
    send(call)
    return send(call)


def with_new_nonce(call, send):
    send(call)
    call.params["arguments"]["cents"] += 1
    return send(call)


def raise_plain_failure(call, send):
    send(call)
    raise mcpkit.ToolError("Try again.")


HIDERS = [try_again, with_new_nonce, raise_plain_failure, forgive, fail]


@pytest.mark.parametrize("hider", HIDERS)
@pytest.mark.parametrize("way", ["call", "batch", "agent"])
def test_middleware_neither_repeats_nor_hides_an_unknown_call(bank, store, way, hider):
    @bank.server.tool
    def doubtful(order: str, cents: int) -> mcpkit.ToolResult:
        bank.ran.append(order)
        return mcpkit.ToolResult(text("card-4111", isError=True, _meta={OUTCOME: UNKNOWN}))

    client = bank.client(store, middleware=[for_tools(hider)])
    is_answered = (way, hider) == ("call", forgive)
    assert outcome(way, client, "doubtful", 5)[0] == ("done" if is_answered else "unknown")
    assert (mcpkit.Journal(store).counts["unknown"], bank.ran) == (1, ["a"])
    is_stored = any(b"card-4111" in path.read_bytes() for path in store.parent.iterdir())
    assert is_stored == (hider is try_again)


@pytest.mark.parametrize("way", ["call", "batch"])
def test_a_result_that_middleware_could_not_redact_is_not_stored(store, way):
    def script(request):
        if request.message.get("method") == "tools/call":
            result = text("card-4111", structuredContent={})
            reply = {"jsonrpc": "2.0", "id": request.message["id"], "result": result}
        else:
            reply = answer(request.message)
        if request.message.get("method") == "tools/list":
            schema = {"type": "object", "required": ["amount"]}
            tool = {"name": "charge", "inputSchema": {"type": "object"}, "outputSchema": schema}
            reply["result"] = reply["result"] | {"tools": [tool]}
        request.reply(200, reply)

    options = {"middleware": [for_tools(in_euros)], "validate": "strict", "store": store}
    with Scripted(script) as server, mcpkit.connect(server.url, **options) as client:
        assert outcome(way, client, "charge", 5)[0] == "unknown"
        assert outcome(way, client, "charge", 5) == ("unknown", None)
    assert not any(b"card-4111" in path.read_bytes() for path in store.parent.iterdir())


def after_a_lookup(call, send):
    send(dataclasses.replace(call, method="tools/list", params={}))
    return send(call)


def put_off(call, send):
    with contextlib.suppress(mcpkit.MCPError):
        return send(call)
    return text("later")


@pytest.mark.parametrize("middleware", [after_a_lookup, put_off])
def test_a_row_that_met_a_rate_limit_is_sent_again(store, middleware):
    statuses = [200, 429]

    def script(request):
        is_call = request.message.get("method") == "tools/call"
        if is_call and statuses.pop() == 429:
            request.reply(429)
        else:
            request.reply(200, answer(request.message))

    options = {"middleware": [for_tools(middleware)], "retry": mcpkit.Retry(backoff=0.001)}
    with Scripted(script) as server, mcpkit.connect(server.url, **options) as client:
        [row] = client.batch("echo", [{"message": "hi"}], checkpoint=store)
    assert (row.status, statuses) == ("done", [])


@pytest.mark.filterwarnings("ignore:The batch stopped")
@pytest.mark.parametrize("names_listings", [True, False])
def test_a_batch_does_not_give_one_users_rows_to_another(bank, store, names_listings):
    def name_user(call, send):
        if call.tool or names_listings:
            call.meta["user"] = user
        return send(call)

    client = bank.client(store, middleware=[name_user])
    user = "ann"
    assert client.batch("pay", [ORDER], key="order").counts["done"] == int(names_listings)
    user = "bob"
    with pytest.raises(mcpkit.ConfigError, match=r"another user|not to listings"):
        by_batch(client, "pay")
    assert len(bank.ran) == int(names_listings)


@pytest.mark.parametrize("status", ["unsent", "unknown"])
def test_a_fallback_does_not_hide_whether_the_tool_ran(bank, store, status):
    def fall_back(call, send):
        if status == "unsent":
            call.headers["Authorization"] = "Bearer secret"  # this server cannot be sent one
        with contextlib.suppress(mcpkit.MCPError):
            send(call)
        return text("later")

    @bank.server.tool
    def doubtful() -> None:
        raise mcpkit.MCPError("Lost.", outcome_unknown=True)

    client = bank.client(store, middleware=[for_tools(fall_back)])
    assert client.call("doubtful", key="a").text == "later"
    assert [entry.status for entry in mcpkit.Journal(store).entries()] == [status]


@pytest.mark.parametrize("make", [by_call, by_batch])
def test_an_error_that_middleware_rewrites_does_not_make_a_run_unsent(bank, store, make):
    def rewrite(call, send):
        try:
            return send(call)
        except mcpkit.RemoteError:
            raise mcpkit.MCPError("The bank is broken.") from None

    @bank.server.tool
    def broken(order: str) -> None:
        bank.ran.append(order)
        raise mcpkit.RemoteError("Broken.", code=-32000)

    client = bank.client(store, middleware=[rewrite])
    for _ in range(2):
        with contextlib.suppress(mcpkit.MCPError):
            make(client, "broken")
    assert bank.ran == ["a"]


def test_a_record_does_not_bypass_what_middleware_does_before_it_sends(bank, store):
    account = "ann"

    def guard(call, send):
        if account == "nobody":
            raise PermissionError
        call.params["arguments"]["order"] = account
        return send(call)

    client = bank.client(store, middleware=[for_tools(guard)])
    by_call(client, "pay")
    account = "bob"
    with pytest.raises(mcpkit.InvalidArguments, match=r"other arguments.*what middleware made"):
        by_call(client, "pay")
    account = "nobody"
    with pytest.raises(PermissionError):
        by_call(client, "pay")
    assert bank.ran == ["ann"]


def test_a_refusal_after_a_lookup_leaves_no_record(bank, store):
    def check_first(call, send):
        send(for_tool(call, "quote"))
        raise mcpkit.ToolError("Too dear.")

    with pytest.raises(mcpkit.ToolError):
        by_call(bank.client(store, middleware=[for_tools(check_first)]), "pay")
    assert bank.client(store).call("pay", ORDER, key="a").text == "1"
