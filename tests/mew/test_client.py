import json
import os
import socket

import psutil
import pytest

import mcpkit
from mcpkit.mew import Gateway, MEWClient, MEWParticipant, Refused
from tests.mew.support import (
    ADD,
    HOLD,
    SPACE,
    Inbox,
    Puppet,
    gateway_process,
    offer_arithmetic,
    text_of,
    welcome,
)
from tests.support.waiting import PATIENCE


def member(url, name, kind=MEWParticipant, **options):
    return kind(gateway=url, space="demo", token=f"{name}-token", **options)


def test_presence_is_followed(join):
    alice = join("alice", MEWClient)
    changes = alice.on_presence(Inbox())
    bob = join("bob", MEWClient)
    assert list(bob.participants) == ["alice"]
    assert changes.next() == ("join", bob.participant_info)
    assert alice.participants == {"bob": bob.participant_info}
    bob.disconnect()
    assert changes.next()[0] == "leave"
    assert alice.participants == {}


def test_handlers_keep_order_survive_failure_and_can_be_removed(join):
    admin = join("admin", MEWClient)
    admin.on_message(lambda envelope: 1 / 0)
    removed, heard = admin.on_message(Inbox()), admin.on_message(Inbox())
    admin.remove_handler(removed)
    sent = [admin.send({"kind": "x/unknown", "payload": {"n": n}, "to": "me"}) for n in range(50)]
    assert [heard.next("x/unknown") for _ in sent] == sent
    assert removed.empty()


def test_stream_data_reaches_handlers_as_bytes(join):
    admin, heard = join("admin", MEWClient), join("bob", MEWClient).on_message(Inbox())
    admin.send("stream/request", {"direction": "upload"})
    stream_id = heard.next("stream/open").payload["stream_id"]
    admin.send_stream_data(stream_id, b"\xff#\x00")
    assert heard.next("stream/data").payload == {"stream_id": stream_id, "data": b"\xff#\x00"}


def test_wrong_token_is_refused_and_never_shown(gateway):
    stranger = member(gateway.url, "secret")
    with pytest.raises(Refused, match="token is wrong") as caught:
        stranger.connect(timeout=None)
    assert caught.value.code == "unauthorized"
    assert "secret" not in f"{caught.value} {stranger!r}"


def test_first_connection_fails_at_once_if_nothing_listens():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(mcpkit.ConnectFailed):
            member(f"ws://127.0.0.1:{unused.getsockname()[1]}", "alice").connect(timeout=None)


def test_connect_times_out_without_a_welcome():
    with Puppet() as puppet, pytest.raises(mcpkit.Timeout):
        member(puppet.url, "alice").connect(timeout=0.3)


@pytest.mark.parametrize(
    "wrong", [{"gateway": "localhost:8080"}, {"token": None}, {"timeout": -1}, {"header": {}}]
)
def test_bad_settings_are_refused(wrong):
    with pytest.raises(mcpkit.ConfigError):
        MEWClient(**{"gateway": "ws://127.0.0.1:1", "space": "demo", "token": "t", **wrong})


def test_killed_gateway_fails_requests_at_once_and_a_restart_brings_everyone_back(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("mcpkit.mew.link._REJOIN", mcpkit.Retry(max_backoff=0.2))
    space_file = tmp_path / "space.yaml"
    space_file.write_text(json.dumps(SPACE))
    ready = Inbox()

    class Agent(MEWParticipant):
        def on_ready(self):
            ready(self)

    with (
        gateway_process(space_file) as first,
        member(first.url, "calc", Agent) as calc,
        member(first.url, "alice", Agent, timeout=None) as alice,
    ):
        offer_arithmetic(calc)
        peer, losses = alice.peer("calc"), alice.on_disconnect(Inbox())
        pending = [alice.submit("calc", "tools/call", HOLD), peer.submit("hold")]
        assert all(calc.holding.acquire(timeout=PATIENCE) for _ in pending)
        first.kill()
        for future in pending:
            assert isinstance(future.exception(PATIENCE), mcpkit.ConnectionLost)
            assert future.exception().outcome_unknown
        assert isinstance(losses.next(), mcpkit.ConnectionLost)
        with pytest.raises(mcpkit.ConnectionLost, match="Nothing was sent"):
            alice.request("calc", "tools/list")
        first.wait()
        with gateway_process(space_file, first.port):
            assert [ready.next() for _ in range(4)].count(calc) == 2
            assert peer.call("add", ADD["arguments"]).text == "8"
            assert not calc.holding.acquire(blocking=False)  # nothing was sent again


def test_without_reconnect_a_lost_gateway_ends_the_wait():
    with Gateway(SPACE) as gateway, member(gateway.url, "alice", reconnect=False) as alice:
        gateway.close()
        with pytest.raises(mcpkit.ConnectionLost):
            alice.wait()


def test_displaced_client_does_not_fight_for_its_id(join):
    old, new = join("alice"), join("alice")
    with pytest.raises(mcpkit.ConnectionLost, match='has joined as "alice"'):
        old.wait()
    assert new.request("alice", "ping") == {}


def test_silent_gateway_is_found_out_by_pings(tmp_path):
    space_file = tmp_path / "space.yaml"
    space_file.write_text(json.dumps(SPACE))
    with (
        gateway_process(space_file) as process,
        member(process.url, "alice", keepalive=0.4) as alice,
    ):
        losses = alice.on_disconnect(Inbox())
        psutil.Process(process.pid).suspend()
        assert "pings went unanswered" in str(losses.next())


ODD = [None, 5, "x", [], [None, 5], {}, {"id": [], "you": 5, "participant": 5, "grant_id": {}}]
KINDS = [
    *("system/welcome", "system/presence", "system/error", "capability/grant", "capability/revoke"),
    *("mcp/request", "mcp/response", "mcp/proposal", "mcp/reject", "mcp/withdraw"),
    *("participant/pause", "participant/resume", "participant/request-status", 5, None),
]


def test_no_frame_breaks_the_participant(caplog):
    with Puppet() as puppet:
        puppet.welcome = welcome("calc", [{"kind": "*"}])
        with member(puppet.url, "calc") as calc:
            heard = calc.on_message(Inbox())
            for frame in ("not json", "42", "[]", "#", "[" * 100_000, b"\xff\xfe"):
                puppet.say(frame)
            for kind in KINDS:
                for odd in ODD:
                    fields = dict.fromkeys(("id", "to", "correlation_id", "payload"), odd)
                    puppet.say({"kind": kind, "from": "system:gateway", **fields})
                    puppet.say({"kind": kind, "from": odd, "payload": odd})
            puppet.say({"kind": "the/end"})
            heard.next("the/end")
            assert calc.connected
    assert [record for record in caplog.records if record.exc_info] == []


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forked_child_is_outside_and_leaves_the_parent_alone(calc, join):
    alice = join("alice")
    if (child := os.fork()) == 0:
        try:
            alice.disconnect()
            alice.request("calc", "tools/call", ADD)
        except mcpkit.ConnectionLost:
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert text_of(alice.request("calc", "tools/call", ADD)) == "8"
    assert calc.sums == [(5, 3)]


def test_habits_from_typescript_are_refused(join):
    async def never_awaited(envelope):
        pass

    alice = join("alice")
    with pytest.raises(mcpkit.ConfigError, match="async def"):
        alice.on_message(never_awaited)
    with pytest.raises(mcpkit.InvalidArguments, match="A kind must be a string"):
        alice.can_send({"kind": "chat"})


def test_answer_that_is_nested_too_deeply_fails_its_request_at_once(join, raw):
    bob, alice = raw("bob"), join("alice")
    pending = alice.submit("bob", "tools/call")
    payload = {"result": json.loads("[" * 300 + "]" * 300)}
    bob.send(kind="mcp/response", correlation_id=bob.next("mcp/request")["id"], payload=payload)
    assert isinstance(pending.exception(), mcpkit.ProtocolError)
