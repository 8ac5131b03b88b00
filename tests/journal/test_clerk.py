"""The thread that writes for single calls."""

import pytest

import mcpkit
from mcpkit.journal.claims import Claims


def test_keys_still_work_after_ctrl_c_has_landed_in_it(bank, store, monkeypatch):
    def interrupted(*_):  # as under gevent
        monkeypatch.undo()
        raise KeyboardInterrupt

    client = bank.client(store)
    client.call("pay", {"order": "a"}, key="a")
    monkeypatch.setattr(Claims, "claim", interrupted)
    with pytest.raises(mcpkit.MCPError) as caught:
        client.call("pay", {"order": "b"}, key="b")
    assert not caught.value.outcome_unknown
    client.call("pay", {"order": "b"}, key="b")
    assert bank.ran == ["a", "b"]
