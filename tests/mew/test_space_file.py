import os

import pytest
import yaml

import mcpkit
from mcpkit.mew.capabilities import permits
from mcpkit.mew.gateway.config import SpaceConfig

CLEAN = """\
space:
  id: demo
  name: Café
participants:
  alice:
    tokens: [alice-token]
    command: ignored
    capabilities:
      - kind: mcp/request
        payload:
          params:
            name: off
  bob:
    tokens: ["0123"]
defaults:
  capabilities:
    - kind: chat
"""
ANSWER = {"id": "mcp-response", "kind": "mcp/response"}


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "space.yaml").write_bytes(text.encode(encoding))
        return SpaceConfig(tmp_path / "space.yaml")

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN, "utf-16"),
        (CLEAN.replace("[alice-token]", "alice-token").replace('"0123"', "0123"), "utf-8"),
    ],
)
def test_file_is_read_however_it_was_saved(read, text, encoding):
    rules = read(text, encoding)
    only_off = {"kind": "mcp/request", "payload": {"params": {"name": "off"}}}
    assert rules.space_id == "demo"
    assert rules.account_for("alice-token") == ("alice", [only_off, ANSWER])
    assert rules.account_for("0123") == ("bob", [{"kind": "chat"}, ANSWER])


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("kind: chat", "kind: *", "line 17: .* needs quotes"),
        ("name: off", "name: !off", "line 12: .* needs quotes"),
        ("  bob:", "  alice:", 'line 13: "alice" is given twice'),
        ("  bob:", "\tbob:", "line 13.*a tab"),
        ("id: demo", "id:\xa0demo", "line 3.*non-breaking space"),
        ("[alice-token]", "[alice-token", "line"),
        ("payload:", "payloads:", '"payloads" where "payload"'),
        ("payload:\n", "method: tools/list\n        x:\n", '"method"'),
        ("    capabilities:\n      -", "    capabilites:\n      -", '"capabilites"'),
        ("- kind: chat", "- chat", "entry 1 of defaults.capabilities"),
        ('"0123"', "123", "put each in quotes"),
        ('"0123"', "alice-token", 'same token as "alice"'),
        ("  id: demo\n", "", "space.id"),
        (CLEAN, "", "space.id"),
    ],
)
def test_mistake_is_named_and_no_token_is_quoted(read, old, new, told):
    with pytest.raises(mcpkit.ConfigError, match=told) as caught:
        read(CLEAN.replace(old, new))
    assert "space.yaml" in str(caught.value)
    assert "alice-token" not in str(caught.value)


def test_other_encoding_is_named(read):
    with pytest.raises(mcpkit.ConfigError, match="UTF-8"):
        read(CLEAN, "cp1252")


@pytest.mark.parametrize(
    "pattern", ["5", "true", "", '"!delete_*"', '"!*_all"', '["!delete_all", "!pay"]', "[]"]
)
def test_pattern_that_allows_more_than_it_seems_to_is_refused(read, pattern):
    capability = {"kind": "mcp/request", "payload": {"name": yaml.safe_load(pattern)}}
    assert permits([capability], "mcp/request", {"name": "delete_all"})
    with pytest.raises(mcpkit.ConfigError, match=r"entry 1 of participants\.alice"):
        read(CLEAN.replace("off", pattern))


def test_payload_beside_the_kind_that_allows_everything_is_refused(read):
    with pytest.raises(mcpkit.ConfigError, match="whatever the payload says"):
        read(CLEAN.replace("mcp/request", '"*"'))


def test_tokens_come_from_the_environment_or_a_file_or_are_made(read, tmp_path, monkeypatch):
    text = "space: {id: demo}\nparticipants:\n  by-env:\n  fresh:\n"
    monkeypatch.setenv("MEW_TOKEN_BY_ENV", "from-env")
    (tmp_path / ".mew").mkdir()
    assert read(text).account_for("from-env").name == "by-env"
    made = tmp_path / ".mew/tokens/fresh.token"
    assert os.name == "nt" or made.stat().st_mode & 0o077 == 0
    assert read(text).account_for(made.read_text()).name == "fresh"
    made.write_bytes(b"\xef\xbb\xbftyped\r\n")
    assert read(text).account_for("typed").name == "fresh"
