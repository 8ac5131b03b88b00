"""A pause is decided once, and a decision fits only the call that was shown."""

import concurrent.futures
import dataclasses
import json
import sys
import threading
from pathlib import Path

import pytest
import requests

import mcpkit
from mcpkit.agent import Approval, Defer, ModelReply, ToolCall, ToolExecutor, Usage, output
from tests.support.hosting import hosted
from tests.support.models import Answer, Scripted, calls, says
from tests.support.stores import DictStore
from tests.support.waiting import PATIENCE

SAMPLES = Path(__file__).with_name("samples")


def city(name, id=None):
    return ToolCall("get_weather", {"city": name}, id=id or name)


@pytest.fixture
def deferring(make_loop, weather):
    def make(*steps, **options):
        loop = make_loop(Scripted(*steps), **{"tools": [weather], **options})
        loop.hooks.before_tool(lambda call: Defer())
        return loop

    return make


@pytest.fixture(params=["data folder", "store"])
def place(request, tmp_path):
    return {"store": tmp_path / "agent.db"} if request.param == "store" else {}


@pytest.mark.parametrize("first", [True, False])
def test_a_second_resume_is_refused(deferring, weather, place, first):
    paused = deferring(city("a"), **place).run("Go")
    assert deferring("Done", **place).resume(paused.messages, {"a": first}).output == "Done"
    with pytest.raises(mcpkit.ConfigError, match="already been decided"):
        deferring(**place).resume(paused.messages, {"a": True})
    assert weather.asked == ["a"] * first


def test_of_two_loops_that_resume_at_once_one_runs_the_call(deferring, weather, place):
    paused, together = deferring(city("a"), **place).run("Go"), threading.Barrier(2)

    def resume(loop):
        together.wait(PATIENCE)
        return loop.resume(paused.messages, {"a": True})

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(resume, deferring("Done", **place)) for _ in range(2)]
    assert {type(run.exception()) for run in runs} == {type(None), mcpkit.ConfigError}
    assert weather.asked == ["a"]


def test_a_new_prompt_claims_the_pause(deferring, weather, place):
    loop = deferring(city("a"), "Ok", **place)
    paused = loop.run("Go", "s")
    assert [call.id for call in loop.pending("s")] == ["a"]
    loop.run("Never mind", "s")
    with pytest.raises(mcpkit.ConfigError, match="already been decided"):
        loop.resume(paused.messages, {"a": True})
    assert (loop.pending("s"), weather.asked) == ([], [])


def test_a_stale_copy_of_a_resumed_pause_does_not_say_that_nothing_ran(deferring, weather):
    loop = deferring(city("a"), "Done", "Ok")
    paused = loop.run("Go")
    loop.resume(paused.messages, {"a": True})
    stale = loop.run("And now?", history=paused.messages)
    assert stale.messages[2]["content"].startswith("The outcome is unknown")


def test_a_resume_that_decides_nothing_leaves_the_pause(deferring, weather, place):
    loop = deferring(city("a"), "Done", **place)
    paused = loop.run("Go")
    assert loop.resume(paused.messages, {}).messages == paused.messages
    assert (loop.resume(paused.messages, {"a": True}).output, weather.asked) == ("Done", ["a"])


def test_a_call_that_the_hooks_now_allow_is_claimed_too(deferring, make_loop, weather):
    paused, allowing = deferring(city("a")).run("Go"), make_loop(Scripted("Ok"), tools=[weather])
    allowing.resume(paused.messages, {})
    with pytest.raises(mcpkit.ConfigError, match="already been decided"):
        allowing.resume(paused.messages, {})
    assert weather.asked == ["a"]


def test_anywhere_else_resume_refuses(deferring, weather, tmp_path):
    paused = deferring(city("a")).run("Go")
    with pytest.raises(mcpkit.ConfigError, match=r"agent\.db, where it was made.*store="):
        deferring(store=tmp_path / "other.db").resume(paused.messages, {"a": True})
    Path(paused.messages[-1]["pending"]["pause"]["store"]).unlink()  # as on another machine
    with pytest.raises(mcpkit.ConfigError, match="store="):
        deferring().resume(paused.messages, {"a": True})
    assert weather.asked == []


def test_a_home_that_cannot_be_written_names_the_option(deferring, private_home, monkeypatch):
    monkeypatch.setattr("mcpkit.agent.writing._PATIENCE_SECONDS", 0)
    private_home.rmdir()
    private_home.touch()
    with pytest.raises(mcpkit.StoreError, match="Give the loop a store="):
        deferring(city("a")).run("Go")


def test_the_file_of_claims_holds_no_arguments(deferring):
    loop = deferring(city("Atlantis", "a"), "Done")
    paused = loop.run("Go")
    loop.resume(paused.messages, {"a": {"city": "Eldorado"}})
    folder = Path(paused.messages[-1]["pending"]["pause"]["store"]).parent
    held = b"".join(path.read_bytes() for path in folder.iterdir())
    assert (b"agent:pause" in held, b"Atlantis" in held, b"Eldorado" in held) == (
        True,
        False,
        False,
    )


def test_a_pause_of_the_last_release_resumes_once(deferring, weather, place):
    messages = json.loads((SAMPLES / "history-1-paused.json").read_bytes())
    result = deferring("Done", **place).resume(messages, {"b": True, "c": False})
    assert (result.messages[:2], result.messages[3]) == (messages[:2], messages[3])
    reordered = json.loads(json.dumps([{**each, "row": 7} for each in messages], sort_keys=True))
    with pytest.raises(mcpkit.ConfigError, match="already been decided"):
        deferring(**place).resume(reordered, {"b": True})
    assert weather.asked == ["b!"]


@pytest.mark.parametrize("stores", [(None, "a.db"), ("a.db", None), ("a.db", "b.db")])
def test_a_pause_of_the_last_release_resumes_in_one_store(deferring, weather, tmp_path, stores):
    messages = json.loads((SAMPLES / "history-1-paused.json").read_bytes())
    first, second = (deferring("Done", store=name and tmp_path / name) for name in stores)
    first.resume(messages, {"b": True, "c": False})
    with pytest.raises(mcpkit.ConfigError, match="where it was first taken up"):
        second.resume(messages, {"b": True, "c": False})
    assert second.run("And now?", history=messages).messages[2]["unknown"]
    assert weather.asked == ["b!"]


def test_with_a_store_such_a_pause_needs_no_home(deferring, weather, private_home):
    private_home.rmdir()
    private_home.touch()
    messages = json.loads((SAMPLES / "history-1-paused.json").read_bytes())
    deferring("Done", store=DictStore()).resume(messages, {"b": True, "c": False})
    assert weather.asked == ["b!"]


def test_an_old_decision_fits_no_new_call(deferring, weather, place):
    loop = deferring(city("a", "call_0"), city("b", "call_0"), **place)
    loop.run("Go", "s")
    assert loop.resume(None, {"call_0": True}, "s").finish_reason == "paused"
    with pytest.raises(mcpkit.ConfigError, match="No pending call has the id 'call_0'"):
        loop.resume(None, {"call_0": True}, "s")
    assert weather.asked == ["a"]


@pytest.mark.filterwarnings("ignore:Going on without")
def test_an_approved_call_whose_server_is_down_stays_pending(deferring, tmp_path, place):
    script = tmp_path / "server.py"
    source = "from mcpkit.demo import server; server.run()"

    def loop_of(*steps):
        client = mcpkit.Client([sys.executable, script], id="d", retry=mcpkit.Retry(attempts=1))
        return deferring(*steps, tools=(), mcp_clients=[client], **place)

    script.write_text(source)
    paused = loop_of(ToolCall("d_echo", {"message": "hi"}, id="a")).run("Go")
    script.write_text("")
    loop = loop_of("Done")
    with pytest.warns(mcpkit.MCPWarning, match="stays pending"):
        still = loop.resume(paused.messages, {"a": True})
    assert (still.finish_reason, [call.id for call in still.pending]) == ("paused", ["a"])
    script.write_text(source)
    assert loop.resume(paused.messages, {"a": True}).tool_calls[0].result.text == "hi"


def test_an_approved_call_that_cannot_be_sent_stays_pending(deferring, weather, place):
    class Down(ToolExecutor):
        def submit(self, call, tools):
            raise mcpkit.ConnectFailed("Connection refused.")

    paused = deferring(city("a"), **place).run("Go")
    still = deferring(executor=Down(), **place).resume(paused.messages, {"a": True})
    assert [call.id for call in still.pending] == ["a"]
    deferring("Done", **place).resume(still.messages, {"a": True})
    assert weather.asked == ["a"]


def test_calls_that_run_in_order_wait_behind_a_deferred_one(make_loop, weather, place):
    executor, seen = ToolExecutor(max_parallel=1), []
    llm = Scripted([city("first"), city("backup"), city("clean")], "Done")
    loop = make_loop(llm, tools=[weather], executor=executor, **place)
    loop.hooks.before_tool(lambda call: seen.append(call.id))
    loop.hooks.before_tool(lambda call: Defer() if call.id == "backup" else None)
    paused = loop.run("Go", "s")
    assert ([call.id for call in paused.pending], weather.asked) == (["backup"], ["first"])
    loop.resume(None, {"backup": True}, "s")
    assert weather.asked == seen == ["first", "backup", "clean"]


@pytest.mark.parametrize("hook", [lambda call: Defer(), Approval(lambda call: 1 / 0)])
def test_nobody_is_asked_about_arguments_that_fail_the_schema(make_loop, weather, hook):
    loop = make_loop(Scripted(city(["a"], "a"), "Sorry"), tools=[weather])
    loop.hooks.before_tool(hook)
    run = loop.run("Go")
    assert (run.finish_reason, weather.asked) == ("stop", [])
    assert "Wrong arguments" in run.tool_calls[0].result.text


@dataclasses.dataclass
class Forecast:
    degrees: int


@pytest.mark.parametrize(
    ("kind", "given", "value"),
    [
        (Forecast, {"degrees": 18}, Forecast(18)),
        (list[Forecast], {"value": [{"degrees": 18}]}, [{"degrees": 18}]),
    ],
)
def test_the_typed_output_holds_across_a_pause_in_another_process(deferring, kind, given, value):
    paused = deferring(city("a")).run("Go", output=kind)
    output._recent_types.clear()
    loop = deferring("Warm", ToolCall("final_answer", given))
    assert loop.resume(json.loads(json.dumps(paused.messages)), {"a": True}).value == value


def test_the_token_budget_holds_across_a_pause(deferring, weather, place):
    replies = [ModelReply("", [city(name)], usage=Usage(60, 0)) for name in "abc"]
    loop = deferring(*replies, max_total_tokens=100, **place)
    run = loop.resume(loop.run("Go").messages, {"a": True})
    run = loop.resume(run.messages, {"b": True})
    assert (run.finish_reason, weather.asked) == ("max_total_tokens", ["a", "b"])


@pytest.mark.skipif(sys.platform == "win32", reason="needs gunicorn")
def test_the_flask_example_runs_nothing_twice_on_racing_workers(api, tmp_path):
    write = calls(("read_notes", {}), ("write_note", {"text": "No milk"}))
    api.will(write, Answer({}, 503, {"Retry-After": "600"}), says("Noted."))
    # Each worker serves one request, so the one that paused cannot be the one that resumes.
    options = ["--preload", "--workers", "3", "--max-requests", "1", "--pythonpath", "examples"]
    with hosted("flask_approval:app", gunicorn=options, NOTES_FOLDER=str(tmp_path)) as (url, _):
        chat, together = url.replace("/mcp", "/chats/ada"), threading.Barrier(2, timeout=PATIENCE)

        def twice(address, body):
            def post(_):
                together.wait()
                return requests.post(address, json=body, timeout=PATIENCE)

            with concurrent.futures.ThreadPoolExecutor(2) as pool:
                return list(pool.map(post, range(2)))

        pending = {"id1": {"tool": "write_note", "arguments": {"text": "No milk"}}}
        started = [each.json() for each in twice(chat, {"prompt": "Go", "key": "1"})]
        assert [each["pending"] for each in started] == [pending] * 2
        assert started[0]["worker"] != started[1]["worker"]
        assert requests.get(f"{chat}/pending", timeout=PATIENCE).json() == pending
        assert not (tmp_path / "notes.txt").exists()
        # The model fails after the approved write.
        assert {each.status_code for each in twice(f"{chat}/pending", {"id1": True})} == {409, 503}
        ended = twice(chat, {"prompt": "Go", "key": "1"})
    assert [each.json()["output"] for each in ended] == ["Noted."] * 2
    assert ((tmp_path / "notes.txt").read_text(), len(api.bodies)) == ("No milk\n", 3)


def test_a_stale_copy_knows_that_a_refusal_let_a_held_call_run(make_loop, weather):
    llm = Scripted([city("a"), city("b")], "Done", "Ok")
    loop = make_loop(llm, tools=[weather], executor=ToolExecutor(max_parallel=1))
    loop.hooks.before_tool(lambda call: Defer() if call.id == "a" else None)
    paused = loop.run("Go")
    loop.resume(paused.messages, {"a": False})
    told = loop.run("And now?", history=paused.messages).messages[3]
    assert (weather.asked, told["tool_call_id"], "unknown" in told) == (["b"], "b", True)


def test_forget_leaves_no_decisions_arguments(deferring):
    store = DictStore()
    loop = deferring(city("a"), "Done", store=store)
    paused = loop.run("Go", "ada")
    loop.resume(None, {"a": {"city": "Atlantis"}}, "ada")
    loop.forget("ada")
    assert "Atlantis" not in str(store.values)
    with pytest.raises(mcpkit.ConfigError, match="already been decided"):
        loop.resume(paused.messages, {"a": True})


def test_a_pause_of_the_last_release_is_known_in_a_cut_history(deferring, weather):
    paused = deferring(city("a")).run("Go").messages
    paused[-1]["pending"] = {"arguments": {"city": "a"}}
    earlier = [{"role": "system", "content": "It is Monday."}, {"role": "user", "content": "Hi"}]
    deferring("Done").resume(earlier + paused, {"a": True})
    with pytest.raises(mcpkit.ConfigError, match="already been decided"):
        deferring().resume(paused, {"a": True})
    assert weather.asked == ["a"]
