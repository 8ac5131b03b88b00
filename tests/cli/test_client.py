import json
import sys
import threading
import wsgiref.simple_server
from socketserver import ThreadingMixIn

import pytest
from click.testing import CliRunner

import mcpkit
from mcpkit.cli import main
from mcpkit.cli.arguments import split_pairs, typed_arguments
from tests.support.harness import Harness
from tests.support.paths import command_line


@pytest.fixture
def harness(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Harness(tmp_path) as harness:
        yield harness


@pytest.fixture
def target(harness):
    return command_line(harness.target)


def run(*words, status=0):
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def replying(*content):
    """The arguments that make the server's `raw` tool return this content."""
    reply = f'{{"jsonrpc": "2.0", "id": ID, "result": {json.dumps({"content": content})}}}\n'
    return "raw", f"data={reply}", "reply=false"


@pytest.mark.parametrize(
    ("field", "words", "value"),
    [
        ({"type": "string"}, ["x=007"], "007"),
        ({"type": "string"}, ["x=true"], "true"),
        ({"type": "string"}, ['x="a=b"'], '"a=b"'),
        ({"type": "integer"}, ["x=7"], 7),
        ({"type": "number"}, ["x=NaN"], "NaN"),
        ({"type": "boolean"}, ["x=True"], True),
        ({"enum": ["1", "2"]}, ["x=1"], "1"),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, ["x=1"], "1"),
        ({"anyOf": [{"$ref": "#/properties/x"}, {"$ref": "#/$defs/word"}]}, ["x=a"], "a"),
        ({"$ref": "#/$defs/either/anyOf/0"}, ["x=1"], "1"),
        ({"$ref": "#/$defs/a%20b~1c"}, ["x=1"], "1"),
        ({"type": "array", "items": {"type": "string"}}, ["x=1"], ["1"]),
        ({"type": "array", "items": {"type": "integer"}}, ["x=1", "x=2"], [1, 2]),
        ({"type": "array"}, ["x=[1, 2]"], [1, 2]),
        ({}, ['x={"a": 1}'], {"a": 1}),
    ],
)
def test_values_are_typed_by_the_schema(field, words, value):
    word = {"type": "string"}
    definitions = {"word": word, "either": {"anyOf": [word]}, "a b/c": word}
    schema = {"properties": {"x": field}, "$defs": definitions}
    assert repr(typed_arguments(split_pairs(words), schema)) == repr({"x": value})


def test_lists_are_for_people_or_for_pipes(target):
    assert "echo(message: string, note?: string | null)\n" in run("tools", target).stdout
    assert "echo" in [tool["name"] for tool in json.loads(run("tools", target, "--json").stdout)]
    assert run("resources", target).stdout.split() == ["note://a", "a", "note://{id}", "note"]
    assert run("prompts", target).stdout == "greet(who?)\n"


def test_results_are_printed(target):
    assert run("call", target, "echo", "message=42").stdout == "42\n"
    assert run("read", target, "note://a").stdout == "A note.\n"
    assert run("prompt", target, "greet", "who=1").stdout == 'user:\n{"who": "1"}\n'
    assert json.loads(run("call", target, "env", "-e", "A=b=c").stdout)["env"]["A"] == "b=c"


def test_progress_is_a_bar_on_stderr(target):
    result = run("call", target, "progress", "steps=3", "--progress")
    assert (result.stdout, "3/3" in result.stderr) == ("done\n", True)
    assert run("call", target, "echo", "message=hi", "--progress").stderr == ""


def test_a_failure_is_a_few_lines_and_a_status(target):
    assert 'Did you mean "echo"' in run("call", target, "ecoh", status=1).stderr
    assert "'message' is a required" in run("call", target, "echo", status=1).stderr
    assert "NAME=VALUE" in run("call", target, "echo", "hi", status=2).stderr
    assert "was not found" in run("tools", "no-such-command", status=1).stderr
    assert "is a URL" in run("tools", target, "-H", "A: b", status=2).stderr
    assert json.loads(run("call", target, "fail", "--json", status=1).stdout)["isError"]


def test_slips_of_the_shell_are_explained(target):
    for words in (["tools", "uvx", "server"], ["call", "npx", "-y", "server", "tool"]):
        assert "a command in quotes" in run(*words, status=2).stderr
    assert "name is empty" in run("tools", target, "--config", "", status=2).stderr
    assert "--config" in run("tools", target, "--input", "a=1", status=2).stderr


@pytest.mark.parametrize("fault", ["error", "loop"])
def test_a_failed_listing_does_not_block_a_call(unruly, fault):
    target = command_line(unruly(f"list={fault}").target)
    assert run("call", target, "echo", "message=hi").stdout == "hi\n"


def test_text_that_the_terminal_cannot_show_is_spelled_out(target):
    result = CliRunner("cp1252").invoke(main, ["call", target, "echo", "message=é\u2603"])
    assert result.stdout == "é\\u2603\n"


def test_an_empty_resource_prints_no_placeholder(target):
    empty = {"type": "resource", "resource": {"uri": "note://a", "text": ""}}
    assert run("call", target, *replying(empty)).stdout == "\n"


def test_servers_shows_the_last_words_of_one_that_died(tmp_path):
    script = "import sys; sys.exit(('frame ' * 15 + '\\n') * 8 + 'KeyError: TOKEN')"
    entry = {"command": sys.executable, "args": ["-c", script]}
    (path := tmp_path / "c.json").write_text(json.dumps({"servers": {"s": entry}}))
    last_line = run("servers", "--config", str(path), status=1).stdout.splitlines()[-1]
    assert last_line.startswith("  ") and last_line.strip() == "KeyError: TOKEN"


def test_escape_codes_never_reach_the_terminal(target):
    result = run("call", target, "echo", "message=\x1b]0;title\x07\x9b")
    assert result.stdout == "\\x1b]0;title\\x07\\x9b\n"


def test_binary_content_goes_to_new_files_of_our_naming(target, tmp_path):
    blob = {"uri": "file:///../elsewhere.png", "mimeType": "image/png", "blob": "aGk="}
    pieces = [{"type": "resource", "resource": blob}] * 2
    assert "raw-2.png" in run("call", target, *replying(*pieces), "-o", "out").stdout
    saved = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert saved == {"raw.png": b"hi", "raw-2.png": b"hi"}


def test_an_impossible_folder_stops_a_call_before_it_runs(target, harness, tmp_path):
    (tmp_path / "file").touch()
    assert "file" in run("call", target, "write", "key=k", "-o", "file/out", status=1).stderr
    assert harness.runs("k") == 0


def test_a_config_file_names_the_servers_and_its_lists_hold(harness, tmp_path):
    good = {"command": sys.executable, "args": harness.target[1:], "includeTools": ["env"]}
    servers = {"good": good | {"env": {"A": "${input:a}"}}, "bad": {"command": "no-such-command"}}
    (tmp_path / "c.json").write_text(json.dumps({"servers": servers}))
    config = ("--config", "c.json", "--input", "a=1")
    assert json.loads(run("call", "good", "env", *config).stdout)["env"]["A"] == "1"
    refused = run("call", "good", "write", "key=k", "--no-validate", *config, status=1)
    assert "rules it out" in refused.stderr and harness.runs("k") == 0
    assert run("tools", "good", *config).stdout == "env()\n"
    assert run("tools", *config, status=1).stdout == "good_env()\n"
    _, up, down = run("servers", *config, status=1).stdout.splitlines()
    assert up.split() == ["good", "2025-11-25", "1", "up"]
    assert down.startswith("bad") and "was not found" in down


def test_headers_reach_a_url(tmp_path):
    server, seen = mcpkit.Server("s"), set()
    server.add_tool(lambda: "pong", name="ping")
    application = server.wsgi()

    def noting(environ, start_response):
        seen.add(environ.get("HTTP_X_KEY"))
        return application(environ, start_response)

    threaded = type("Threaded", (ThreadingMixIn, wsgiref.simple_server.WSGIServer), {})
    with wsgiref.simple_server.make_server("127.0.0.1", 0, noting, threaded) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{http.server_port}/mcp"
        (tmp_path / "c.json").write_text(json.dumps({"servers": {"s": {"url": url}}}))
        try:
            for place in ([url], ["s", "--config", str(tmp_path / "c.json")]):
                assert run("call", *place, "ping", "--header", "X-Key: a: b").stdout == "pong\n"
        finally:
            http.shutdown()
    assert seen == {"a: b"}
