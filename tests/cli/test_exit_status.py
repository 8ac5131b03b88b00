"""A script can tell from `mcpkit call` whether the tool may have run."""

import json
import sys

import pytest
from click.testing import CliRunner

from mcpkit.cli import main
from tests.support.paths import command_line


def run(*words):
    return CliRunner().invoke(main, words, catch_exceptions=False)


@pytest.mark.parametrize(
    ("words", "status", "kind"),
    [
        (["write", "key=k", "drops=1"], 3, "ServerExited"),
        (["echo"], 1, "InvalidArguments"),
        (["ecoh"], 1, "UnknownTool"),
    ],
)
def test_the_status_and_the_json_say_whether_it_may_have_run(unruly, words, status, kind):
    result = run("call", command_line(unruly().target), *words, "--json")
    error = json.loads(result.stdout)["error"]
    assert (result.exit_code, error["type"], error["outcome_unknown"]) == (
        status,
        kind,
        status == 3,
    )
    assert error["message"] in result.stderr


@pytest.mark.parametrize("step", ["cli.client.print_content", "Client.close"])
def test_ctrl_c_after_the_result_does_not_look_like_a_refusal(unruly, step):
    harness, patch = unruly(), pytest.MonkeyPatch()

    def interrupt(*_):
        patch.undo()
        raise KeyboardInterrupt

    patch.setattr(f"mcpkit.{step}", interrupt)
    try:
        result = run("call", command_line(harness.target), "write", "key=k")
    finally:
        patch.undo()
    assert (result.exit_code, harness.runs("k")) == (3, 1)


def test_a_server_that_never_started_ran_nothing():
    result = run("call", "no-such-command", "echo", "--json")
    assert (result.exit_code, json.loads(result.stdout)["error"]["outcome_unknown"]) == (1, False)


def test_arguments_from_a_file_are_converted_too():
    words = ["call", command_line([sys.executable, "-m", "mcpkit.demo"]), "add", "-a", "-"]
    assert CliRunner().invoke(main, words, input='{"a": "2", "b": 3}').stdout == "5\n"


@pytest.mark.parametrize("from_file", [True, False])
def test_one_credential_never_goes_to_two_origins(tmp_path, refusing_port, from_file):
    places = [f"{scheme}://127.0.0.1:{refusing_port}/mcp" for scheme in ("http", "https")]
    if from_file:
        servers = {name: {"url": url} for name, url in zip("ab", places, strict=True)}
        (tmp_path / "c.json").write_text(json.dumps({"servers": servers}))
        places = ["--config", str(tmp_path / "c.json")]
    result = run("servers", *places, "-H", "Authorization: Bearer hush")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "Authorization would go to several servers" in result.stderr
    assert "hush" not in result.stderr
