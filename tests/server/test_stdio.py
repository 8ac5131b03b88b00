"""A real server process, spoken to byte by byte."""

import json
import os
import signal
import subprocess
import sys

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mcpkit
from mcpkit.server import messages
from mcpkit.server.caller import VERSIONS
from mcpkit.server.server import answer_request
from tests.server import sample
from tests.server.wire import CAPABILITIES, META, NEW, SAMPLE, call, cancel, piped, request
from tests.support.paths import ROOT, SHARED, needs_shared
from tests.support.waiting import eventually

PING = request("ping", "ping")
PONG = {"jsonrpc": "2.0", "id": "ping", "result": {}}


@pytest.fixture(scope="module")
def pipe():
    with piped() as pipe:
        yield pipe


def test_nothing_that_a_tool_prints_or_reads_touches_the_stream():
    with piped() as pipe:
        assert pipe.ask(call("noisy"))["result"]["content"][0]["text"] == "no input"
        rest, errors = pipe.process.communicate()
    assert (rest, pipe.process.returncode) == (b"", 0)
    for noise in ("printed", "written", "from a child ''", "a prompt"):
        assert noise in errors.decode()


def test_what_was_printed_earlier_and_is_still_buffered_goes_to_stderr(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    script = "import mcpkit; print('a banner'); mcpkit.Server('empty').run()"
    with piped([sys.executable, "-c", script]) as pipe:
        assert pipe.process.communicate() == (b"", b"a banner\n")


def test_a_full_pool_holds_up_only_calls(tmp_path):
    journals = [tmp_path / name for name in ("running", "also running", "queued")]
    with piped() as pipe:
        pipe.send(*(call("linger", id, journal=str(path)) for id, path in enumerate(journals)))
        eventually(lambda: journals[0].exists() and journals[1].exists())
        assert pipe.ask(PING) == PONG
        assert "tools" in pipe.ask(request("tools/list", "list"))["result"]
        assert "in use" in pipe.ask(call("add", 0, a=1, b=2))["error"]["message"]
        pipe.send(cancel(2), cancel(0))
        assert pipe.ask(call("add", "next", a=1, b=2))["id"] == "next"  # none for the cancelled
    assert journals[0].read_text() == "cancelled"
    assert not journals[2].exists()


def test_it_answers_what_it_has_when_stdin_ends_though_a_tool_is_stuck(tmp_path):
    with piped() as pipe:
        pipe.send(call("hold", journal=str(tmp_path / "held")))
        eventually((tmp_path / "held").exists)
        pipe.process.stdin.write(json.dumps(call("add", 2, a=1, b=2)).encode())  # with no newline
        pipe.process.stdin.close()
        assert pipe.read()["id"] == 2


IMPATIENT = """
import functools
from mcpkit.concurrency.workers import Pool
from mcpkit.server import stdio
from tests.server.sample import server

stdio._GRACE_SECONDS = 0.01
Pool.close = functools.partialmethod(Pool.close, timeout=0.01)
server.run()
"""


def test_it_exits_when_stdin_ends_though_a_tool_is_stuck(tmp_path):
    with piped([sys.executable, "-c", IMPATIENT], cwd=ROOT) as pipe:
        pipe.send(call("hold", journal=str(tmp_path / "held")))
        eventually((tmp_path / "held").exists)
        assert (pipe.process.communicate(), pipe.process.returncode) == ((b"", b""), 0)


def test_ctrl_c_ends_it_quietly():
    with piped(preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as pipe:
        assert pipe.ask(PING) == PONG
        pipe.process.send_signal(signal.SIGINT)
        assert pipe.process.wait() == 0
        assert b"Traceback" not in pipe.process.stderr.read()


def test_someone_who_starts_it_in_a_terminal_is_told_what_it_waits_for():
    keyboard, terminal = os.openpty()
    try:
        os.write(keyboard, b"\x04")
        ended = subprocess.run(SAMPLE, stdin=terminal, capture_output=True, check=True)
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert (ended.stdout, b"waiting for an MCP client" in ended.stderr) == (b"", True)


def with_value(value):
    return json.dumps(call("add", 9, a="X")).encode().replace(b'"X"', value)


@pytest.mark.parametrize(
    ("sent", "code", "id"),
    [
        (b"hello", -32700, None),
        (with_value(b'"\xff"'), -32700, 9),
        (with_value(b"NaN"), -32700, 9),
        (with_value(b"1e999"), -32700, 9),
        (with_value(b"[" * 101 + b"]" * 101), -32600, 9),
        (with_value(b"[" * 40_000 + b"]" * 40_000), -32600, 9),
        (with_value(b'"%s"' % (b"x" * 300_000)), -32600, 9),
        ({"method": "ping", "params": {"a": "x" * 300_000}, "id": "last"}, -32600, "last"),
        (42, -32600, None),
        ([], -32600, None),
        ({"id": 9, "method": "ping"}, -32600, 9),
        ({"jsonrpc": "2.0", "id": 9}, -32600, 9),
        (request("ping", None), -32600, None),
        (request("ping", [1]), -32600, None),
        (request("no/such", 9), -32601, 9),
        (request("ping", 9, _meta=META), -32601, 9),
        ({**request("tools/list", 9), "params": []}, -32602, 9),
        (request("tools/call", 9, name=["add"]), -32602, 9),
        (request("tools/call", 9, name="add", arguments=[1]), -32602, 9),
        (request("server/discover", 9), -32602, 9),
        (request("logging/setLevel", 9, level="loud"), -32602, 9),
        (request("tools/list", 9, _meta=dict.fromkeys(META, "1900-01-01")), -32022, 9),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_gets_its_error_and_costs_nothing_more(pipe, sent, code, id):
    reply = pipe.ask(sent)
    assert (reply["error"]["code"], reply.get("id")) == (code, id)
    assert pipe.ask(PING) == PONG


def test_blank_lines_crlf_a_bom_and_stray_messages_are_let_pass(pipe):
    pipe.send(b"", b" \r", cancel([]), {"jsonrpc": "2.0", "id": 5, "result": {}})
    assert pipe.ask(b"\xef\xbb\xbf" + json.dumps(PING).encode() + b"\r") == PONG


def test_a_long_integer_written_with_a_point_is_not_rounded(pipe):
    sent = json.dumps(call("add", a="X", b=0)).replace('"X"', f"{2**53 + 1}.0")
    assert pipe.ask(sent.encode())["result"]["structuredContent"] == {"result": 2**53 + 1}


def test_a_batch_is_answered_as_one(pipe):
    replies = pipe.ask([PING, cancel(99), call("add", 2, a=1, b=2), 7])
    assert [reply.get("id") for reply in replies] == ["ping", 2, None]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["", "add", "greet", "ref/prompt"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(
                [*META, "_meta", "name", "uri", "arguments", "cursor", "ref", "argument", "type"]
            ),
            inner,
        )
    ),
    max_leaves=8,
)


@given(st.sampled_from(sorted(sample.server._methods._in_session)), JSON)
def test_any_params_give_a_result_or_a_protocol_error(method, params):
    try:
        assert isinstance(answer_request(sample.server, method, params), dict)
    except mcpkit.RemoteError as error:
        is_not_found = error.code == -32002 and method.startswith("resources/")
        assert is_not_found or error.code in (-32601, -32602, -32022)


@given(st.binary() | JSON.map(lambda value: json.dumps(value).encode()))
def test_any_bytes_are_parsed_or_refused(data):
    try:
        assert messages.parse(data) == json.loads(data)
    except mcpkit.RemoteError as error:
        assert error.code in (-32700, -32600)


KINDS = {
    "elicitation/create": "ElicitRequest",
    "sampling/createMessage": "CreateMessageRequest",
}
ANSWERS = {
    "elicitation/create": {"action": "accept", "content": {"name": "Ada"}},
    "sampling/createMessage": {"content": {"type": "text", "text": "Hi"}},
}


@needs_shared("mcp-schema")
@pytest.mark.parametrize("version", VERSIONS)
def test_what_it_sends_fits_the_schema_of_each_revision(version):
    document = json.loads((SHARED / f"mcp-schema/{version}.json").read_text("utf-8"))
    section = "$defs" if "$defs" in document else "definitions"
    seen = set()

    def check(kind, value):
        validator = jsonschema.validators.validator_for(document)
        validator({**document, "$ref": f"#/{section}/{kind}"}).validate(value)

    def exchange(kind, method, **params):
        params["_meta"] = {"progressToken": 1, **(META if version == NEW else {})}
        pipe.send(request(method, method, **params))
        while True:
            check("JSONRPCMessage", message := pipe.read())
            seen.add(message.get("method"))
            if "method" not in message:
                return check(kind, message["result"]) if kind else message["error"]
            if "id" in message:
                check(KINDS[message["method"]], message)
                pipe.send(
                    {"jsonrpc": "2.0", "id": message["id"], "result": ANSWERS[message["method"]]}
                )
            else:
                check("ServerNotification", message)

    with piped() as pipe:
        if version == NEW:
            exchange("DiscoverResult", "server/discover")
            wanted = {"toolsListChanged": True, "resourceSubscriptions": ["sample://note"]}
            pipe.send(request("subscriptions/listen", notifications=wanted, _meta=META))
            exchange("InputRequiredResult", "tools/call", name="interview")
        else:
            offers = CAPABILITIES if version >= "2025-06-18" else {}
            exchange("InitializeResult", "initialize", protocolVersion=version, capabilities=offers)
            pipe.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
            exchange("EmptyResult", "resources/subscribe", uri="sample://note")
            exchange("CallToolResult", "tools/call", name="interview")
        exchange("ListToolsResult", "tools/list")
        exchange("ListPromptsResult", "prompts/list")
        exchange("ListResourcesResult", "resources/list")
        exchange("ListResourceTemplatesResult", "resources/templates/list")
        for tool in ("picture", "crash", "report", "grow", "add"):
            exchange("CallToolResult", "tools/call", name=tool)
        exchange("CallToolResult", "tools/call", name="describe", arguments={"name": "Ada"})
        exchange("ReadResourceResult", "resources/read", uri="sample://people/ada")
        exchange("GetPromptResult", "prompts/get", name="greet", arguments={"name": "Ada"})
        ref = {"type": "ref/resource", "uri": "sample://people/{name}"}
        exchange(
            "CompleteResult", "completion/complete", ref=ref, argument={"name": "name", "value": ""}
        )
        exchange(None, "resources/read", uri="sample://nothing")
    news = ("progress", "message", "tools/list_changed", "resources/updated")
    assert seen >= {f"notifications/{name}" for name in news}


def test_the_demo_and_the_calculator_add():
    for command in (["-m", "mcpkit.demo"], [ROOT / "examples/calculator_server.py"]):
        with mcpkit.connect([sys.executable, *command]) as client:
            assert client.call("add", {"a": 2, "b": 3}).text == "5"


def test_it_serves_under_gevent():
    program = "import gevent.monkey; gevent.monkey.patch_all()\n"
    program += "from tests.server.sample import server; server.run()"
    with piped([sys.executable, "-c", program], cwd=ROOT) as pipe:
        assert pipe.ask(call("add", a=1, b=2))["result"]["content"][0]["text"] == "3"
