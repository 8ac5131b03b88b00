"""Stored runs together with the other features, and with what can go wrong around them."""

import contextlib
import os
import random
import subprocess
import sys
import threading

import pytest

import mcpkit
import mcpkit.testing
from mcpkit.agent import Defer, ModelReply, ToolCall
from mcpkit.agent.history import read_history
from tests.support.harness import GEVENT
from tests.support.models import Scripted
from tests.support.paths import ROOT
from tests.support.payer import Payer, finish, payer_loop
from tests.support.stores import DictStore
from tests.support.task_server import TaskServer
from tests.support.waiting import PATIENCE, eventually

pytestmark = pytest.mark.crossing

MOMENTS = int(os.environ.get("SOAK_MOMENTS", 12))
AGENT = str(ROOT / "mcpkit" / "agent")


@contextlib.contextmanager
def ctrl_c_at(moment):
    """Interrupt this thread as it enters its nth function of the loop. Yields the count so far."""
    entered = []

    def count(frame, event, _):
        is_generator = frame.f_code.co_flags & 0x20  # an error in closing one would be ignored
        if event == "call" and frame.f_code.co_filename.startswith(AGENT) and not is_generator:
            entered.append(frame.f_code.co_name)
            if len(entered) == moment:
                raise KeyboardInterrupt

    sys.setprofile(count)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            yield entered
    finally:
        sys.setprofile(None)


def test_after_ctrl_c_anywhere_the_same_line_pays_nothing_twice(tmp_path):
    with payer_loop(tmp_path, DictStore(), ["pause", "sub pause"]) as loop:
        with ctrl_c_at(0) as entered:
            finish(loop, "whole")
        for moment in random.Random(1).sample(range(1, len(entered)), MOMENTS):
            name = f"run{moment}"
            with ctrl_c_at(moment):
                finish(loop, name)
            told, paid = finish(loop, name).output.split(), Payer(tmp_path).payments()
            counts = [paid[f"{name}-{n}"] for n in range(2)]
            assert max(counts) <= 1
            assert all(n or word == "unknown" for n, word in zip(counts, told, strict=True))


def test_after_ctrl_c_anywhere_a_session_in_memory_tells_the_truth(make_loop, weather):
    def run(session):
        calls = [ToolCall("get_weather", {"city": f"{session}{n}"}, id=str(n)) for n in range(2)]
        loop.llm = Scripted(calls, "Done")
        loop.run("Go", session)

    loop = make_loop(Scripted(), tools=[weather])
    with ctrl_c_at(0) as entered:
        run("whole")
    for moment in random.Random(1).sample(range(1, len(entered)), min(MOMENTS, len(entered) - 1)):
        session = f"{moment}-"
        with ctrl_c_at(moment):
            run(session)
        loop.llm = Scripted("Ok")
        messages = loop.run("What happened?", session).messages
        assert read_history(messages) == messages
        for each in messages:
            if each["content"].startswith("Not run."):
                assert session + each["tool_call_id"] not in weather.asked


@pytest.mark.parametrize("is_written", [False, True])
def test_a_store_that_fails_each_write_once_ends_no_run(tmp_path, monkeypatch, is_written):
    class Flaky(DictStore):
        def compare_and_set(self, key, old, new, ttl):
            if not key.startswith("agent:") or key in failed:
                return super().compare_and_set(key, old, new, ttl)
            failed.add(key)
            if is_written:
                super().compare_and_set(key, old, new, ttl)
            raise ConnectionError

    failed = set()
    monkeypatch.setattr("mcpkit.agent.writing._PAUSE_SECONDS", 0)
    with payer_loop(tmp_path, Flaky(), ["sub pause"]) as loop:
        assert finish(loop, "run").output == "paid"
    assert (Payer(tmp_path).payments(), len(failed) > 15) == ({"run-0": 1}, True)


@pytest.fixture
def shop():
    server = mcpkit.Server("shop")

    @server.tool
    def pay(context: mcpkit.Context) -> str:
        form = {"type": "object", "properties": {"cents": {"type": "integer"}}}
        cents = context.elicit("How much?", form)["cents"]
        server.paid.append(cents)
        return f"Paid {cents}."

    server.paid = []
    return server


def test_a_stored_run_goes_through_a_groups_view_middleware_and_a_question(make_loop, shop):
    def note(call, send):
        if call.tool:
            metas.append(call.meta.get("tenant"))
        return send(call)

    metas, store = [], DictStore()
    client = mcpkit.Client(shop, middleware=[note], on_elicitation=lambda _: {"cents": 5})
    with mcpkit.ClientGroup([client]) as group:
        view = group.with_options(meta={"tenant": "acme"})
        for steps in ([ToolCall("shop_pay"), "Done"], []):
            run = make_loop(Scripted(*steps), mcp_clients=view, store=store).run("Go", key="k")
            assert run.tool_calls[0].result.text == "Paid 5."
    assert (shop.paid, metas) == ([5], ["acme"])


def test_a_stored_run_is_recorded_and_replayed(make_loop, shop, tmp_path):
    for _ in range(2):
        with mcpkit.testing.cassette(tmp_path / "cassette.json"):
            clients = [mcpkit.Client(shop, on_elicitation=lambda _: {"cents": 5})]
            llm = Scripted(ToolCall("shop_pay"), "Done")
            with make_loop(llm, mcp_clients=clients, store=DictStore()) as loop:
                *_, end = loop.stream("Go", key="k")
        assert end.result.tool_calls[0].result.text == "Paid 5."
    assert shop.paid == [5]


def test_a_replayed_run_does_not_pass_for_a_real_one(make_loop, shop, tmp_path):
    def run(store):
        clients = [mcpkit.Client(shop, on_elicitation=lambda _: {"cents": 5})]
        llm = Scripted(ToolCall("shop_pay"), "Done")
        with make_loop(llm, mcp_clients=clients, store=store) as loop:
            return loop.run("Go", key="k").output

    real, replayed = DictStore(), DictStore()
    with mcpkit.testing.cassette(tmp_path / "cassette.json"):
        run(real)
    with mcpkit.testing.cassette(tmp_path / "cassette.json"):
        assert run(replayed) == run(replayed) == "Done"
        with pytest.raises(mcpkit.ConfigError, match="stored with real servers"):
            run(real)
    with pytest.raises(mcpkit.ConfigError, match="while a cassette was replayed"):
        run(replayed)
    assert (run(real), shop.paid) == ("Done", [5])


def test_a_call_that_is_interrupted_at_its_question_is_not_sent_again(make_loop, shop):
    def ask(_):
        asked.append(True)
        eventually(lambda: runs)[0].cancel()
        release.wait(PATIENCE)
        return {"cents": 5}

    def make(*steps):
        clients = [mcpkit.Client(shop, on_elicitation=ask)]
        return make_loop(Scripted(*steps), mcp_clients=clients, store=store)

    asked, runs, store, release = [], [], DictStore(), threading.Event()
    runs.append(make(ToolCall("shop_pay")).submit("Go", key="k"))
    eventually(runs[0].cancelled)
    try:
        again = make(ToolCall("shop_pay")).run("Go", key="k")
    finally:
        release.set()
    assert (again.tool_calls[0].outcome_unknown, again.pending[0].repeats_unknown) == (True, True)
    assert (len(asked), shop.paid) == (1, [])


def test_an_approved_task_of_a_sub_agent_outlasts_an_outage_of_the_store(make_loop, monkeypatch):
    def make(inner, outer):
        clerk = make_loop(Scripted(*inner), mcp_clients={"t": mcpkit.Client(server.url)})
        loop = make_loop(Scripted(*outer), tools=[clerk.as_tool("clerk")], store=store)
        loop.hooks.before_tool(lambda call: Defer() if call.via else None)
        return loop

    def fail_store(event):
        if event.type == "tool_end" and event.via:
            store.failure = ConnectionError()

    store = DictStore()
    monkeypatch.setattr("mcpkit.agent.writing._PATIENCE_SECONDS", 0)
    with TaskServer(True) as server:
        task = ToolCall("t_required", {"states": ["hold"]})
        server.release()
        loop = make([task, "Lost"], [ToolCall("clerk", {"prompt": "Go"})])
        [call] = loop.run("Go", "ada", key="k").pending
        with pytest.raises(mcpkit.StoreError):
            loop.resume(None, {call.id: True}, "ada", on_event=fail_store)
        store.failure = None
        again = make([lambda request: request.messages[-1]["content"]], ["Done"])
        result = again.run("Go", "ada", key="k")
    assert (result.tool_calls[0].result.text, server.runs) == ("the report", 1)


class Forgetful:
    """A model that goes by its context alone, and words each task for its sub-agent anew."""

    def complete(self, request):
        depth, _, *orders = request.messages[0]["content"].split()
        told = "\n".join(each["content"] for each in request.messages if each["role"] == "tool")
        is_paid = {o: f"paid:{o}" in told or f'"{o}"}}: done' in told for o in orders}
        left = [order for order in orders if not is_paid[order]]
        if not left:
            return ModelReply(" ".join(f"paid:{order}" for order in orders))
        if depth == "top":
            prompt = f"below {len(request.messages)} {' '.join(left)}"
            return ModelReply("", [ToolCall("clerk", {"prompt": prompt})])
        return ModelReply("", [ToolCall("pay", {"order": left[0]})])


def test_a_new_prompt_after_ctrl_c_anywhere_forgets_no_payment_of_a_sub_agent(make_loop):
    def pay(order: str) -> str:
        paid.append(order)
        return f"paid:{order}"

    def finish(result):
        while result.finish_reason == "paused":
            decisions = {call.id: not call.repeats_unknown for call in result.pending}
            result = loop.resume(None, decisions, session)

    clerk = make_loop(Forgetful(), tools=[pay])
    loop = make_loop(Forgetful(), tools=[clerk.as_tool("clerk")], store=DictStore())
    loop.hooks.before_tool(lambda call: Defer() if call.arguments == {"order": "b"} else None)
    loop.hooks.after_tool(lambda c: f"paid:{c.arguments['order']}" if c.repeats_unknown else None)
    paid, session = [], "whole"
    with ctrl_c_at(0) as entered:
        finish(loop.run("top - a b", session))
    assert paid == ["a", "b"]
    for moment in random.Random(1).sample(range(1, len(entered)), MOMENTS):
        paid, session = [], str(moment)
        with ctrl_c_at(moment):
            finish(loop.run("top - a b", session))
        finish(loop.run("top - a b", session))
        assert len(paid) == len(set(paid))


def output_of(source, *arguments):
    command = [sys.executable, "-W", "ignore", "-c", source, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_run_that_fills_the_disk_carries_on_once_there_is_room(tmp_path):
    source = """if True:
        import logging, os, random, resource, sys
        import mcpkit, mcpkit.agent.writing
        from tests.support.payer import finish, payer_loop
        logging.disable()
        mcpkit.agent.writing._PATIENCE_SECONDS = 0
        folder, chance, failures = sys.argv[1], random.Random(1), 0
        _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
        def fill_disk(event):
            if is_filling and chance.random() < 0.3:
                resource.setrlimit(resource.RLIMIT_FSIZE, (1024, most))
        with payer_loop(folder, os.path.join(folder, "agent.db"), ["plain", "sub pause"]) as loop:
            loop.hooks.before_tool(fill_disk)
            loop.hooks.after_tool(fill_disk)
            for name in "abc":
                try:
                    is_filling = True
                    finish(loop, name)
                except mcpkit.StoreError:
                    failures += 1
                is_filling = False
                resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
                print(finish(loop, name).output)
        print(failures > 1)
    """
    assert output_of(source, tmp_path).split() == ["paid"] * 6 + ["True"]
    assert list(Payer(tmp_path).payments().values()) == [1] * 6


RACE = """
import os, sys
import mcpkit
from tests.support.payer import finish, payer_loop

def work():
    while True:
        try:
            return os.write(1, finish(loop, "run").output.encode() + b" ")
        except mcpkit.ConfigError:  # the other has decided the pause
            pass

with payer_loop(sys.argv[1], os.path.join(sys.argv[1], "agent.db"), ["pause", "sub pause"]) as loop:
    loop.run("run", "run", key="only")
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_parent_and_its_forked_child_that_take_one_pause_pay_once(tmp_path):
    race = "    child = os.fork()\n    work()\n    os.wait() if child else os._exit(0)"
    assert output_of(RACE + race, tmp_path).split() == ["paid"] * 4
    assert Payer(tmp_path).payments() == {"run-0": 1, "run-1": 1}


def test_two_greenlets_that_take_one_pause_pay_once(tmp_path):
    pytest.importorskip("gevent")
    race = "    import gevent\n    gevent.joinall([gevent.spawn(work), gevent.spawn(work)])"
    assert output_of(GEVENT + RACE + race, tmp_path).split() == ["paid"] * 4
    assert Payer(tmp_path).payments() == {"run-0": 1, "run-1": 1}
