"""`mcpkit mew join`, on a real pseudo-terminal."""

import contextlib
import signal
import subprocess
import sys

import pytest

from mcpkit.mew import ProposalRejected
from tests.mew.support import ADD, HOLD, Inbox, Terminal, text_of
from tests.support.waiting import PATIENCE


@pytest.fixture
def person(gateway, calc):
    with Terminal(gateway.url, "admin-token") as terminal:
        terminal.expect("You are admin in demo, with calc.")
        yield terminal


def test_a_person_sees_who_is_here_and_chats(person, join):
    bob = join("bob")
    heard = bob.on_message(Inbox())
    person.expect("* bob has joined.")
    person.type("/who")
    person.expect("* bob: chat, mcp/response")
    for typed in ("Hello", "/aprove 1", "/to bbo Lost", "/to bob Psst", "//etc"):
        person.type(typed)
    said = [heard.next("chat") for _ in range(3)]
    assert [(one.payload["text"], one.to) for one in said] == [
        ("Hello", []),
        ("Psst", ["bob"]),
        ("/etc", []),
    ]
    person.expect('Did you mean "/approve"?')
    person.expect('Did you mean "bob"?')
    bob.chat("Hi", to="admin")
    person.expect("<bob to admin> Hi")
    person.type("/quit")
    assert person.process.wait(PATIENCE) == 0


def test_a_person_approves_changes_and_rejects(person, calc, join):
    proposer = join("proposer")
    slow, first, second, third, fourth = (
        proposer.submit("calc", "tools/call", call) for call in (HOLD, *[ADD] * 4)
    )
    person.expect('* [5] proposer proposes calling add on calc with {"a": 5, "b": 3}')
    for typed in ("/approve", "/approve 1", "/approve 2", '/approve 3 {"a": 1, "b": 1}'):
        person.type(typed)
    person.expect("Give the number of an open proposal: 1, 2, 3, 4, 5.")
    assert [text_of(one.result()) for one in (first, second)] == ["8", "2"]
    assert calc.holding.acquire(timeout=PATIENCE)
    person.type("/approve 4 a=1")
    person.type("/reject 4 too many sums")
    assert isinstance(third.exception(), ProposalRejected)
    assert third.exception().reason == "too many sums"
    fourth.cancel()
    person.expect("[5] was withdrawn by proposer.")
    person.type("/proposals")
    person.expect("No proposal is open.")
    calc.release.set()
    person.expect("[1] result: released")
    assert text_of(slow.result()) == "released"
    assert sorted(calc.sums) == [(1, 1), (5, 3)]
    person.process.send_signal(signal.SIGINT)
    assert person.process.wait(PATIENCE) == 0


def test_others_text_stays_text_and_a_long_proposal_must_be_read(person, calc, join):
    forged = "\x1b]0;title\x07\r* [9] admin proposes nothing\n* [9] again\u202e\x9b2J"
    join("bob").chat(forged)
    person.expect("again\\u202e\\x9b2J")
    join("alice").chat("\u732b" * 150 + " end")
    person.expect(" end")
    assert max(line.count("\u732b") for line in person.screen.splitlines()) < 100  # 200 columns
    call = {"name": "add", "arguments": {"note": forged + "." * 3000, "last": "word"}}
    pending = join("proposer").submit("calc", "tools/call", call)
    person.expect("/show 1, then")
    for typed in ("/approve 1", '/approve 1 {"a": 1, "b": 1}'):
        person.type(typed)
        person.expect("First: /show 1")
    person.type("/show 1")
    person.expect("}\r\n")
    assert '"last": "word"}' in person.screen.replace("\r\n  | ", "")
    assert not pending.done()
    person.type("/approve 1")
    person.expect("[1] failed")
    assert not set("\x07\x9b\u202e") & set(person.screen) and "\x1b]" not in person.screen
    assert not any(line.startswith("* [9]") for line in person.screen.splitlines())


def test_it_ends_with_the_cause_when_displaced(person, join):
    join("admin")
    person.expect("Disconnected: Another connection")
    while person.process.poll() is None:  # the line that it was waiting for
        person.type("")
        with contextlib.suppress(subprocess.TimeoutExpired):
            person.process.wait(0.5)
    assert person.process.returncode == 1


def test_it_works_on_pipes(gateway, calc):
    heard = calc.on_message(Inbox())
    options = ["--gateway", gateway.url, "--space", "demo", "--token", "bob-token"]
    command = [sys.executable, "-m", "mcpkit", "mew", "join", *options]
    done = subprocess.run(command, input="/who\r\nHello\r\n", capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "* bob (you): chat" in done.stdout and "\x1b" not in done.stdout
    assert heard.next("chat").payload == {"text": "Hello"}


def test_the_second_to_approve_reads_that_it_was_approved(person, calc, join):
    other = join("alice")
    proposals = other.on_proposal(Inbox())
    proposed = join("proposer").submit("calc", "tools/call", ADD)
    person.expect("* [1] proposer proposes")
    other.fulfill(proposals.next())
    person.type("/approve 1")
    person.expect("[1] needs no decision.")
    assert text_of(proposed.result(PATIENCE)) == "8"
