"""The `OAuth` and MCP Boss objects that release 0.2 pickled still load, and work."""

import json
import pickle
import re

import jwt
import pytest

import mcpkit
from tests.support.authority import approve
from tests.support.paths import ROOT

SAMPLES = json.loads((ROOT / "tests/samples/login-pickles-0.2.json").read_text("utf-8"))


@pytest.fixture
def load(tmp_path, server):
    """The samples' home folder and address are moved to this test's."""

    def load(name):
        text = SAMPLES[name].replace("https://example.com", server.origin)
        text = text.replace("V/home/sample", f"V{tmp_path}").replace("Vhome\n", "V.\n")
        return pickle.loads(text.replace("Vsample\n", f"V{tmp_path}\n").encode("latin-1"))

    return load


@pytest.mark.parametrize("name", ["web user", "service", "workload"])
def test_oauth(load, server, authority, tmp_path, name):
    auth = load(name)
    authority.clients.update(
        a1b2={"redirect_uris": ["https://app.invalid/callback"]},
        reports={"client_secret": "x"},
        job={},
    )
    (tmp_path / "token").write_text(jwt.encode({"aud": authority.origin}, "k" * 32))
    if name == "web user":
        auth.finish(approve(load("web").for_user("alice").login_url(server.url)))
    with mcpkit.connect(server.url, auth=auth) as client:
        assert client.call("read").text == "read"


def test_boss(load, server, tmp_path):
    saved = (ROOT / "tests/boss/samples/current.mcpboss.config").read_text("utf-8")
    (tmp_path / ".mcpboss.config").write_text(re.sub(r"http://[\d.:]+", server.origin, saved))
    assert load("boss config").token() == "sample-access"
    with load("boss") as boss:
        assert boss.config.token() == "key"
