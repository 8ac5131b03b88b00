"""What release 0.1 pickled still loads, and works."""

import json
import os
import pickle
import socket
import sys
from pathlib import Path

import pytest

import mcpkit

SAMPLES = json.loads((Path(__file__).parent / "samples/pickles-0.1.json").read_text("utf-8"))


def load(name):
    return pickle.loads(SAMPLES[name].encode("latin-1"))


@pytest.mark.parametrize("name", [name for name in SAMPLES if name.startswith("error ")])
def test_errors(name):
    error = load(name)
    assert isinstance(error, mcpkit.MCPError) and str(error).startswith("It failed.")
    assert (error.server, error.outcome_unknown) == ("s", True)


def test_results():
    assert load("tool result").json() == {"words": 2, "characters": 3}
    assert load("tools")[0].name == "add" and "demo server" in load("resource").text
    assert "Ada" in load("prompt").text and load("tool error").result.is_error
    assert (load("record").outcome, load("progress").total) == ("ok", 2)
    run = load("run result")
    assert (run.output, run.usage.total_tokens, run.tool_calls[0].name) == ("Hi", 3, "add")
    assert repr(run) and run == load("run result") and load("query response").run_id == "r"


def test_clients_and_groups(monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"])
    for name, tool in ("client", "add"), ("stdio client", "add"), ("group", "d_add"):
        with load(name) as source:
            assert source is load(name) and source.call(tool, {"a": 2, "b": 3}).text == "5"
    with load("group") as group, pytest.raises(mcpkit.UnknownTool, match="rules it out"):
        group.call("d_echo")
    assert load("closed client").closed


def test_a_client_of_a_url():
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{refusing.getsockname()[1]}"
        stored = SAMPLES["url client"].replace("127.0.0.1:9", address)
        client = pickle.loads(stored.encode("latin-1"))
        with client, pytest.raises(mcpkit.ConnectFailed, match=address):
            client.connect()
