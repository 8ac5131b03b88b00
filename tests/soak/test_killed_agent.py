"""Agents that pay, killed again and again. `make soak` runs the long version."""

import collections
import itertools
import os
import random
import re
import signal
import subprocess
import sys
import time

import pytest

import mcpkit
from mcpkit.agent.stored import name_of
from mcpkit.storage.records import open_store
from tests.support.paths import ROOT
from tests.support.payer import Payer, finish, payer_loop
from tests.support.stores import redis_server  # noqa: F401
from tests.support.waiting import eventually

pytestmark = pytest.mark.crossing

IS_LONG = "SOAK_CALLS" in os.environ
RUNS, KILLS = (50, 200) if IS_LONG else (2, 3)
RUNS, KILLS = int(os.environ.get("SOAK_RUNS", RUNS)), int(os.environ.get("SOAK_KILLS", KILLS))
PLAN = ["plain", "sub", "plain", "pause", "plain", "sub pause", "plain", "sub", "pause", "plain"]
AT_ONCE = 4  # runs in one process


@pytest.fixture(params=["SQLite", "Redis"] if IS_LONG else ["SQLite"])
def store(request, tmp_path):
    if request.param == "Redis":
        return request.getfixturevalue("redis_server").url
    return tmp_path / "agent.db"


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a dead process takes 10 s to notice")
def test_killed_runs_pay_nothing_twice_and_account_for_each_payment(store, tmp_path):
    chance, payer = random.Random(os.environ.get("SOAK_SEED", "1")), Payer(tmp_path)
    names = [f"run{number}" for number in range(RUNS)]
    command = [sys.executable, "-m", "tests.support.payer", tmp_path, store, ",".join(PLAN), *names]
    # The wait keeps a fast machine from finishing the runs before the last kill.
    env = {**os.environ, "PAYING_SECONDS": "0.04"}
    stored_replies, asked_again, kills = set(), [], 0

    def asked():
        return payer.questions().total()

    # Each moment is a count of questions. A run has at least 17.
    for moment in sorted(chance.sample(range(RUNS * 15), KILLS)):
        before = payer.questions()
        with subprocess.Popen(command, cwd=ROOT, env=env) as process:
            moment = max(moment, asked() + 1)
            eventually(lambda m=moment, p=process: asked() >= m or p.poll() is not None)
            time.sleep(chance.uniform(0, 0.02))
            process.kill()
        assert process.returncode in (0, -signal.SIGKILL)
        kills += process.returncode != 0
        asked_again += stored_replies & (payer.questions() - before).keys()
        stored_replies |= replies_in(store, runs_of(payer.questions() - before))

    before = payer.questions()
    with payer_loop(tmp_path, store, PLAN) as loop:
        told = {name: finish(loop, name).output.split() for name in names}
    asked_again += stored_replies & (payer.questions() - before).keys()
    outcomes = {f"{name}-{n}": word for name in names for n, word in enumerate(told[name])}
    payments, counts = payer.payments(), collections.Counter(outcomes.values())
    unknown = {entry.key for entry in mcpkit.Journal(store).entries(status="unknown")}
    print(f"\n{kills} kills: {dict(counts)}; {len(payments)} payments, {asked()} questions")

    assert kills >= (KILLS if IS_LONG else 1)
    assert set(payments.values()) == set(payer.keys().values()) == {1}
    assert len(outcomes) == RUNS * len(PLAN)
    assert {order for order, word in outcomes.items() if word == "paid"} <= payments.keys()
    assert counts["paid"] + counts["unknown"] == len(outcomes)
    assert counts["unknown"] == len(unknown) <= kills * AT_ONCE
    assert (asked_again, bool(stored_replies)) == ([], True)
    assert stored_replies <= payer.questions().keys()  # or the check above could not fail
    assert asked() - len(payer.questions()) <= kills * AT_ONCE


def runs_of(questions):
    return {re.match(r"run\d+", question)[0] for question in questions}


def replies_in(store, names):
    """The questions of these runs and of their sub-agents whose replies the store has."""
    questions, records = set(), open_store(store)
    waiting = [name_of("session", name) for name in names]
    while waiting:
        name, messages, calls = waiting.pop(), [], set()
        head = records.get(f"agent:{name}:head")
        for number in itertools.count() if head else ():
            entry = records.get(f"agent:{name}:{head['id']}:{number}")
            if entry is None:
                break
            if "reply" in entry:
                questions.add(f"{messages[0]['content']}@{len(messages) + len(calls)}")
            messages += entry.get("messages", [])
            for call in entry.get("calls", []):
                if call["name"] == "clerk" and call["call_id"] not in calls:
                    waiting.append(name_of("call", call["call_id"]))
                calls.add(call["call_id"])
    return questions
