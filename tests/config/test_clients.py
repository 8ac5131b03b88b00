import json
import pickle

import pytest

import mcpkit
from tests.support.harness import Harness


@pytest.fixture
def harness(tmp_path):
    with Harness(tmp_path) as harness:
        yield harness


@pytest.fixture
def config(tmp_path, harness, monkeypatch, refusing_url):
    monkeypatch.delenv("UNSET", raising=False)
    command, *args = harness.target
    servers = {
        "good": {"command": command, "args": args, "env": {"A": "1"}, "disabledTools": ["pid"]},
        "blocked": {"command": command, "args": args, "env": {"A": "${UNSET}"}},
        "remote": {"url": refusing_url},
        "off": {"command": command, "disabled": True},
    }
    (path := tmp_path / "servers.json").write_text(json.dumps({"mcpServers": servers}))
    return path


def test_reading_starts_nothing(config, harness):
    with mcpkit.from_config(config) as group:
        assert [repr(group[id]).endswith("idle>") for id in group] == [True] * 3
    assert harness.events("started") == []


def test_an_unset_variable_blocks_that_server_alone_when_it_is_used(config):
    with mcpkit.from_config(config) as group, pickle.loads(pickle.dumps(group)) as copy:
        for one in (group, copy):
            assert one.call("good_echo", {"message": "hi"}).text == "hi"
            with pytest.raises(mcpkit.ConfigError, match=r'"blocked" in .*servers.json.*UNSET'):
                one.call("blocked_echo", {"message": "hi"})


def test_options_and_lists_add_to_the_files(config):
    options = {"env": {"B": "2"}, "headers": {"C": "3"}, "allow": ["*_env", "*_pid"]}
    with mcpkit.from_config(config, servers=["good"], **options) as group:
        assert [tool.name for tool in group.list_tools()] == ["good_env"]
        assert {"A": "1", "B": "2"}.items() <= group.call("good_env").json()["env"].items()


def test_the_callers_mistakes_are_raised_at_once(config):
    with pytest.raises(mcpkit.ConfigError, match="timout="):
        mcpkit.from_config(config, timout=1)
    with pytest.raises(mcpkit.ConfigError, match='no enabled server "off"'):
        mcpkit.from_config(config, servers=["off"])
    with pytest.raises(mcpkit.ConfigError, match="Cannot read"):
        mcpkit.from_config(config.with_name("missing.json"))
