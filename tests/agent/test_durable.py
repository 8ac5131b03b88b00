"""Runs in a store: they carry on after a crash, and nothing in them is done twice."""

import concurrent.futures
import dataclasses
import datetime
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import mcpkit
from mcpkit.agent import Defer, ModelReply, ToolCall, ToolExecutor, Usage, current_run
from mcpkit.agent.stored import name_of
from tests.support.harness import GEVENT
from tests.support.models import Scripted
from tests.support.paths import ROOT
from tests.support.payer import Payer, finish, payer_loop
from tests.support.stores import DictStore
from tests.support.task_server import TaskServer
from tests.support.waiting import PATIENCE, eventually

SAMPLE = Path(__file__).with_name("samples") / "store-1.json"


def city(name):
    return ToolCall("get_weather", {"city": name}, id=name)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "agent.db"


@pytest.fixture
def durable(make_loop, weather, store):
    def make(*steps, **options):
        return make_loop(Scripted(*steps), **{"tools": [weather], "store": store, **options})

    return make


class Crash(BaseException):
    pass


def crash(*_):
    raise Crash


@dataclasses.dataclass
class Forecast:
    degrees: int


def test_a_finished_run_gives_its_result_again_in_any_loop(durable, weather):
    first = ModelReply("", [city("a")], usage=Usage(5, 1))
    loop = durable(first, ToolCall("final_answer", {"degrees": 18}), "Later")
    result = loop.run("Go", "ada", key=17, output=Forecast)
    loop.run("More", "ada")
    assert loop.run("Go", "ada", key="17") == durable().run("Go", "ada", key=17) == result
    assert (result.value, weather.asked, len(result.messages)) == (Forecast(18), ["a"], 4)
    assert durable().history("ada") == loop.history("ada") != result.messages


def test_a_key_belongs_to_its_session_and_its_prompt(durable, make_loop):
    loop = durable("For ada", "For bob", "For None")
    for session in ("ada", "bob", None) * 2:
        assert loop.run("Go", session, key="k").output == f"For {session}"
    with pytest.raises(mcpkit.ConfigError, match="another prompt"):
        loop.run("Stop", "ada", key="k")
    with pytest.raises(mcpkit.ConfigError, match="store="):
        make_loop(Scripted()).run("Go", key="k")


def test_a_recovered_result_passes_after_tool_and_not_before_tool(durable, weather, store):
    first = durable(city("a"))
    first.hooks.before_tool(lambda call: {"city": "Rome"})
    first.hooks.after_tool(crash)
    with pytest.raises(Crash):
        first.run("Go", "s", key="k")
    mcpkit.Journal(store).prune(before=datetime.datetime(2200, 1, 1))
    second = durable("Done")
    second.hooks.before_tool(crash)
    second.hooks.after_tool(lambda call: f"{call.arguments['city']}: {call.result.text}")
    result = second.run("Go", "s", key="k")
    assert (result.messages[2]["content"], weather.asked) == ("Rome: 18 °C and sunny", ["Rome"])
    assert result.iterations == 2


def test_a_tool_that_a_hook_hid_is_not_run_after_a_crash(durable, weather):
    first = durable(ModelReply("Hm", [city("a")]), on_event=crash)
    first.hooks.before_model(lambda request: dataclasses.replace(request, tools=[]))
    with pytest.raises(Crash):
        first.run("Go", key="k")
    assert durable("Done").run("Go", key="k").tool_calls[0].result.is_error
    assert weather.asked == []


def test_a_new_prompt_settles_what_was_open_and_sends_nothing(durable, weather):
    first = durable([city("a"), city("b")], executor=ToolExecutor(max_parallel=1))
    first.hooks.after_tool(crash)
    with pytest.raises(Crash):
        first.run("Go", "s", key="k")
    told = [each["content"][:8] for each in durable("Ok").run("Never mind", "s").messages[2:4]]
    assert (told, weather.asked) == (["18 °C an", "Not run."], ["a"])
    assert durable().run("Go", "s", key="k").finish_reason == "cancelled"


def test_a_local_tool_knows_its_calls_key_in_the_journal(durable, store):
    def whose() -> str:
        return current_run().call_id

    same = ToolCall("whose", id="call_0")
    runs = [durable(same, "Ok", tools=[whose]).run("Go", session) for session in "ab"]
    keys = {run.tool_calls[0].result.text for run in runs}
    assert keys == {run.tool_calls[0].call_id for run in runs}
    assert keys == {entry.key for entry in mcpkit.Journal(store).entries()}
    assert len(keys) == 2


def test_the_same_line_gives_the_pause_and_then_the_resumed_result(durable, weather):
    first = durable(city("a"))
    first.hooks.before_tool(lambda call: Defer())
    paused = first.run("Go", "s", key="k")
    assert durable().run("Go", "s", key="k").pending == durable().pending("s") != []
    resumed = durable("Done").resume(paused.messages, {"a": True})
    assert durable().run("Go", "s", key="k") == resumed
    assert (resumed.output, weather.asked, first.pending("s")) == ("Done", ["a"], [])


def test_a_kill_between_two_approved_calls_leaves_neither_behind(durable, weather):
    class Snapshots(ToolExecutor):
        def submit(self, call, tools):
            copies.append(dict(store.values))  # what a kill at this moment would leave
            return super().submit(call, tools)

    copies, store = [], DictStore()
    loop = durable([city("a"), city("b")], "Ok", store=store, executor=Snapshots(max_parallel=1))
    loop.hooks.before_tool(lambda call: Defer())
    loop.run("Go", "s", key="k")
    loop.resume(None, {"a": True, "b": True}, "s")
    store.values = {key: kept for key, kept in copies[0].items() if kept[1] is None}  # no leases
    weather.asked.clear()
    result = durable(city("a"), store=store).run("Go", "s", key="k")
    assert (weather.asked, [call.repeats_unknown for call in result.pending]) == (["b"], [True])


def test_two_loops_that_take_a_session_at_once_run_nothing_twice(durable, weather):
    together = threading.Barrier(2)

    def work(loop):
        together.wait(PATIENCE)
        return loop.run("Go", "s", key="k").output

    loops = [durable(city("a"), "Done") for _ in range(2)]
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, loops)) == ["Done"] * 2
    assert (weather.asked, sum(len(loop.llm.requests) for loop in loops)) == (["a"], 2)


def test_waiting_for_another_loops_run_times_out(durable):
    waited, other = [], durable()
    durable(lambda _: waited.append(other.run("Second", "s", timeout=0.05)) or "Ok").run("Go", "s")
    assert (waited[0].finish_reason, len(other.history("s"))) == ("timeout", 2)


def test_forget_deletes_the_session_and_its_sub_agents(durable, make_loop):
    store, child = DictStore(), make_loop(Scripted("Secret", "Other"))
    steps = [ToolCall("sub", {"prompt": "Secret"}), "Secret"]
    loop = durable(*steps, "Anew", store=store, tools=[child.as_tool("sub")])
    loop.run("Secret", "s", key="k")
    durable(store=store).forget("s")
    assert "Secret" not in str(store.values)
    assert (loop.history("s"), loop.run("Other", "s", key="k").output) == ([], "Anew")


def test_a_run_with_a_key_and_no_session_is_forgotten_by_its_key(durable):
    store = DictStore()
    loop = durable("Secret", "Kept", "Anew", store=store)
    loop.run("Secret", key=17)
    loop.run("Go", "17")
    for wrong in ({}, {"session_id": "17", "key": 17}):
        with pytest.raises(mcpkit.ConfigError, match="takes a session, or the key="):
            loop.forget(**wrong)
    loop.forget(key="17")
    assert "Secret" not in str(store.values)
    assert (len(loop.history("17")), loop.run("Other", key=17).output) == (2, "Anew")


@pytest.mark.parametrize("name", [{"session_id": "s"}, {"key": "k"}])
def test_a_run_does_not_wait_to_forget_itself(durable, name):
    loop = durable("Hi", timeout=PATIENCE)
    loop.hooks.after_model(lambda reply: loop.forget(**name))
    with pytest.raises(mcpkit.ConfigError, match="cannot forget its own"):
        loop.run("Go", **name)


def test_a_step_writes_as_much_late_in_a_run_as_early(durable):
    class Counting(DictStore):
        def compare_and_set(self, key, old, new, ttl):
            written[-1] += len(new or "") * key.startswith("agent:")
            return super().compare_and_set(key, old, new, ttl)

    written = [0]
    steps = [lambda _: written.append(0) or ToolCall("get_weather")] * 20
    durable(*steps, "Done", store=Counting()).run("Go", "s")
    assert written[2] == written[-2] > 0


class FailingStore(DictStore):
    """Takes `writes` of the loop's own writes, and no more of them."""

    writes = None

    def compare_and_set(self, key, old, new, ttl):
        if key.startswith("agent:") and self.writes is not None:
            self.writes -= 1
            if self.writes < 0:
                raise OSError("full")
        return super().compare_and_set(key, old, new, ttl)


def test_a_run_whose_store_fails_at_any_write_carries_on(tmp_path, monkeypatch):
    monkeypatch.setattr("mcpkit.agent.writing._PATIENCE_SECONDS", 0)
    for writes in range(1000):
        store, folder = FailingStore(), tmp_path / str(writes)
        folder.mkdir()
        store.writes = writes
        with payer_loop(folder, store, ["sub pause"]) as loop:
            try:
                finish(loop, "run")
                break
            except mcpkit.StoreError:
                store.writes = None
        with payer_loop(folder, store, ["sub pause"]) as loop:
            assert finish(loop, "run").output == "paid", writes
        assert Payer(folder).payments() == {"run-0": 1}, writes
    assert writes > 15


@pytest.mark.parametrize("then", ["forget", "run"])
def test_what_a_failed_forget_leaves_is_deleted_next_time(durable, make_loop, then):
    store, child = FailingStore(), make_loop(Scripted("Secret"))
    steps = [ToolCall("sub", {"prompt": "Secret"}), "Secret"]
    durable(*steps, store=store, tools=[child.as_tool("sub")]).run("Secret", "s")
    whole = dict(store.values)
    for writes in range(1, 1000):
        store = FailingStore()
        store.values, store.writes = dict(whole), writes
        loop = durable("Anew", store=store)
        try:
            loop.forget("s")
            break
        except mcpkit.StoreError:
            store.writes = None
        assert loop.history("s") == []
        if then == "forget":
            loop.forget("s")
        else:
            assert len(loop.run("Go", "s").messages) == 2
        assert "Secret" not in str(store.values), writes
    assert writes > 10


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a dead process takes 10 s to notice")
@pytest.mark.parametrize("kind", ["plain", "sub"])
def test_a_call_in_flight_at_a_kill_is_unknown_and_is_not_sent_again(tmp_path, store, kind):
    plan = ["plain", kind, "plain"]
    command = [sys.executable, "-m", "tests.support.payer", tmp_path, store, ",".join(plan), "run"]
    killed = subprocess.run(command, cwd=ROOT, env={**os.environ, "DIE_AFTER_PAYING": "run-1"})
    assert killed.returncode == -9
    with payer_loop(tmp_path, store, plan) as loop:
        result = finish(loop, "run")
    assert result.output == "paid unknown paid"
    assert Payer(tmp_path).payments() == {f"run-{n}": 1 for n in range(3)}
    assert set(Payer(tmp_path).questions().values()) == {1}
    assert len(list(mcpkit.Journal(store).entries(status="unknown"))) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a dead process takes 10 s to notice")
def test_the_task_of_a_killed_run_is_collected(durable, store):
    with TaskServer(True) as server:
        source = f"""if True:
            import mcpkit, mcpkit.agent as agent
            from tests.support.models import Scripted
            model = Scripted(agent.ToolCall("t_required", {{"states": ["hold"]}}))
            clients = {{"t": mcpkit.Client({server.url!r})}}
            agent.AgenticLoop(model, mcp_clients=clients, store={str(store)!r}).run("Go", key="k")
        """
        with subprocess.Popen([sys.executable, "-c", source], cwd=ROOT) as process:
            task_id = next(iter(eventually(lambda: server.tasks)))
            files = store.parent.glob  # the newest writes are in SQLite's own log
            eventually(lambda: any(task_id.encode() in f.read_bytes() for f in files("agent.db*")))
            eventually(lambda: mcpkit.Journal(store).counts)  # the write has been committed
            process.kill()
        server.release()
        result = durable("Done", mcp_clients={"t": mcpkit.Client(server.url)}).run("Go", key="k")
    assert (result.tool_calls[0].result.text, server.runs) == ("the report", 1)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("is_stored", [False, True])
def test_a_child_that_another_greenlet_forks_does_not_go_on_with_a_run(unruly, store, is_stored):
    pytest.importorskip("gevent")
    server = unruly()
    server.first_line = GEVENT
    output = server.output_of(f"""
        import gevent, gevent.event, logging, warnings
        from mcpkit.agent import AgenticLoop, ModelReply, ToolCall
        warnings.simplefilter("ignore", DeprecationWarning)
        asking, forked, stopped = (gevent.event.Event() for _ in range(3))
        logging.getLogger("mcpkit").addFilter(lambda record: stopped.set())
        class Model:
            def complete(self, request):
                calls = [ToolCall("s_echo", {{"message": "once"}})] * (len(request.messages) == 1)
                return ModelReply("Done", calls)
        store = {str(store) if is_stored else None!r}
        loop = AgenticLoop(Model(), mcp_clients={{"s": connect()}}, store=store)
        loop.hooks.before_tool(lambda call: asking.set() or forked.wait())
        worker = gevent.spawn(loop.run, "Go", "ada")
        asking.wait()
        child = os.fork()
        forked.set()
        if child == 0:
            gevent.wait([stopped, worker], count=1)
            print(worker.ready())
            os._exit(0)
        os.waitpid(child, 0)
        print(worker.get().output)
    """)
    assert (output, len(server.received("tools/call"))) == (["False", "Done"], 1)


def test_a_store_of_version_1_opens_whole_and_carries_on(tmp_path):
    """It has a finished run, and one that was cut short in a sub-agent after a pause."""
    store = DictStore()
    store.values = {key: (value, None) for key, value in json.loads(SAMPLE.read_bytes()).items()}
    with payer_loop(tmp_path, store, ["pause", "sub pause"]) as loop:
        assert finish(loop, "finished").output == "paid paid"
        assert Payer(tmp_path).questions() == {}
        assert finish(loop, "open").output == "paid paid"
    assert Payer(tmp_path).payments() == {"open-1": 1}


def test_a_store_of_version_1_that_was_half_forgotten_is_cleared(durable):
    store, name = DictStore(), f"agent:{name_of('session', 's')}"
    head = '{"version": 1, "remains": {"id": "old", "entries": 2, "sub_agents": []}}'
    store.values = {f"{name}:head": (head, None), f"{name}:old:1": ('{"version": 1}', None)}
    durable(store=store).forget("s")
    assert (store.get(f"{name}:head"), store.get(f"{name}:old:1")) == (None, None)


def test_a_store_of_a_later_version_is_refused_and_left(durable):
    store = DictStore()
    durable("Hi", store=store).run("Go", "s")
    key = max(key for key in store.values if key.startswith("agent:") and key[-1].isdigit())
    store.values[key] = json.dumps({"version": 2}), None
    with pytest.raises(mcpkit.StoreError, match="newer mcpkit"):
        durable(store=store).run("More", "s")


def test_a_key_is_compared_as_a_calls_is(durable, weather):
    loop = durable(city("a"), "Done")
    assert [loop.run("Go", key=key).output for key in (17, "17 ", 17.0)] == ["Done"] * 3
    assert weather.asked == ["a"]


def test_a_session_is_not_known_by_an_objects_text(durable):
    class User:
        def __str__(self):
            return "A name that two users have"

    with pytest.raises(mcpkit.ConfigError, match="not by a User"):
        durable().run("Go", User())


@pytest.mark.filterwarnings("ignore::mcpkit.MCPWarning")
@pytest.mark.parametrize("is_delegated", [False, True])
def test_an_open_call_waits_for_a_server_that_is_not_up_yet(durable, weather, is_delegated):
    def gate(call, send):
        if not is_up:
            raise mcpkit.ConnectionLost("It is down.")
        return send(call)

    def make(*steps):
        loop = durable(*steps, mcp_clients=[mcpkit.Client(server, middleware=[gate])])
        if not is_delegated:
            return loop
        delegates = [ToolCall("sub", {"prompt": "Go"})] * (steps[0] != "Done")
        return durable(*delegates, "Done", tools=[loop.as_tool("sub")])

    def crash_at_the_call(call):
        return crash() if call.name != "sub" else None

    server, is_up = mcpkit.Server("s"), True
    server.add_tool(weather)
    first = make(ToolCall("s_get_weather"))
    first.hooks.before_tool(crash_at_the_call)
    with pytest.raises(Crash):
        first.run("Go", key="k")
    is_up = False
    with pytest.raises(mcpkit.ConnectionLost, match="cannot carry on"):
        make("Done").run("Go", key="k")
    is_up = True
    assert (make("Done").run("Go", key="k").output, weather.asked) == ("Done", ["nowhere"])


def test_a_new_prompt_does_not_say_that_a_call_which_is_safe_to_repeat_never_ran(durable, store):
    def set_price() -> None:
        ran.append(1)
        began.set()
        over.wait(PATIENCE)

    ran, began, over, server = [], threading.Event(), threading.Event(), mcpkit.Server("s")
    server.add_tool(set_price, annotations={"idempotentHint": True})
    with durable(ToolCall("set_price"), tools=server) as first:
        future = first.submit("Go", "s")
        assert began.wait(PATIENCE)
        future.cancel()
        with pytest.raises(concurrent.futures.CancelledError):
            future.result(PATIENCE)  # which waits for the run to end
        over.set()
    told = durable("Ok", tools=server).run("Never mind", "s").messages[2]
    assert (ran, "unknown" in told) == ([1], True), told["content"]
    assert [entry.status for entry in mcpkit.Journal(store).entries()] == ["unknown"]
