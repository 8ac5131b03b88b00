"""Keys, batches and stored runs, each with a mix of features and a mishap. A ledger judges."""

import contextlib
import importlib.util
import itertools
import json
import os
import pickle
import random
import subprocess
import sys

import pytest

import mcpkit
import mcpkit.testing
from tests.crossings import bank, mishaps
from tests.crossings.payday import FEATURES, IN_FLIGHT, ORDERS, WORKS, Day
from tests.support.harness import GEVENT, GEVENT_CTRL_C
from tests.support.hosting import hosted
from tests.support.paths import ROOT
from tests.support.stores import DictStore
from tests.support.waiting import eventually

pytestmark = pytest.mark.crossing

UNDER_GEVENT = f"{GEVENT}; import gevent, signal; {GEVENT_CTRL_C}"
# With SOAK_SEED, each day takes some of the features and any of the places.
# Without it, each takes all of the features and the first place.
SEED = os.environ.get("SOAK_SEED")
PLACES = ["in-process", "stdio"] if os.name == "nt" else ["in-process", "stdio", "http"]


@pytest.fixture(autouse=True)
def short_pauses():
    with mishaps.short_pauses():
        yield


@pytest.fixture
def chance(request):
    return random.Random(f"{SEED} {request.node.name}")


@pytest.fixture
def new_days(tmp_path, chance):
    """Makes a day for each kind of work, with or without a cassette."""

    def new_day(work, is_taped):
        folder = tmp_path / f"{next(numbers)}-{work}"
        (folder / "ledger").mkdir(parents=True)
        features = [name for name in FEATURES if SEED is None or chance.random() < 0.5]
        place = PLACES[0] if SEED is None else chance.choice(PLACES)
        if place == "http":
            env = bank.environment(folder, features)
            place, _ = stack.enter_context(hosted(f"{bank.__name__}:application", **env))
        return Day(folder, work, features, place, is_taped, chance.random())

    numbers = itertools.count()
    with contextlib.ExitStack() as stack:
        yield lambda is_taped=False: [new_day(work, is_taped) for work in WORKS]


@pytest.fixture
def days(new_days):
    return new_days() + new_days(is_taped=True)


@pytest.fixture(params=["gevent", "threads"] if os.name == "nt" or SEED else ["gevent"])
def start(request, tmp_path):
    """Starts a process for `mishaps.main`."""

    def start(mishap, days):
        file = tmp_path / f"{next(numbers)}.pickle"
        file.write_bytes(pickle.dumps((mishap, days)))
        code = f"{first_line}\nfrom tests.crossings import mishaps; mishaps.main({str(file)!r})"
        command = [sys.executable, "-c", code]
        console = getattr(subprocess, "CREATE_NO_WINDOW", 0)
        process = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, creationflags=console)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    first_line = ""
    if request.param == "gevent" and importlib.util.find_spec("gevent"):
        first_line = UNDER_GEVENT
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:
        yield start


def outcomes(process, days):
    """Each report of the process, with its day."""
    output, _ = process.communicate()
    assert process.returncode == 0
    by_name = {day.folder.name: day for day in days}
    reports = [json.loads(line) for line in output.splitlines()]
    assert {name for name, _ in reports} == set(by_name)
    return [(by_name[name], outcome) for name, outcome in reports]


def judge(day, told, most_unknown=0):
    paid = day.paid
    known = [order for order in range(ORDERS) if told[order] != "unknown"]
    assert [told[order] for order in known] == [day.receipt(order) for order in known], day
    assert len(paid) == len(set(paid)) and set(known) <= set(paid), day
    assert ORDERS - len(known) <= most_unknown, day


def judge_replay(day, told, paid_elsewhere):
    """A cassette lacks only what another process or an earlier attempt sent. It pays nothing."""
    if not day.is_taped:
        return
    paid = day.paid
    with mcpkit.testing.cassette(day.tape, mode="replay"), day.connected() as (caller, _):
        for order in range(ORDERS):
            try:
                assert caller.call(day.tool, {"order": order}).text == day.receipt(order), day
            except mcpkit.testing.NotRecorded:
                assert order in paid_elsewhere or told[order] == "unknown", day
    assert day.paid == paid, day


def test_a_second_time_pays_nothing(new_days):
    for day in new_days():
        for _ in range(2):
            judge(day, day.pay())


def test_a_cassette_replays_on_a_new_store(new_days):
    for day in new_days(is_taped=True):
        for _ in range(2):
            judge(day, day.pay(DictStore()))


def judge_failing_store(day, outcome):
    assert outcome["failures"] == 2, day
    judge(day, outcome["told"], IN_FLIGHT)
    judge(day, outcome["again"], IN_FLIGHT)
    judge_replay(day, outcome["told"], outcome["paid"])


@pytest.mark.parametrize("is_written", [False, True])
def test_a_store_that_fails_for_a_moment(new_days, is_written):
    for day in new_days():
        judge_failing_store(day, mishaps.failing_store(day, is_written))


def test_a_store_that_fails_under_gevent_or_a_cassette(days, start):
    for day, outcome in outcomes(start(mishaps.store_failing_either_way, days), days):
        judge_failing_store(day, outcome)


def test_a_second_process_carries_on_after_a_kill(new_days, start):
    plain, taped = new_days(), new_days(is_taped=True)
    for day in plain + taped:
        day.hold.touch()
    victims = [start(None, plain), start(None, taped)]  # a cassette covers a whole process
    eventually(lambda: all(day.held in day.paid for day in plain + taped))
    for victim in victims:
        victim.kill()
        victim.wait()
    paid = {day.folder: day.paid for day in plain + taped}
    for day in plain + taped:
        day.hold.unlink()
    for day, told in outcomes(start(mishaps.none, plain + taped), plain + taped):
        judge(day, told, IN_FLIGHT)
        if not (day.place.startswith("http") and "task" in day.features):  # which is collected
            assert told[day.held] == "unknown", day
        judge_replay(day, told, paid[day.folder])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="POSIX only: os.fork")
def test_a_parent_and_its_forked_child_share_the_work(days, start):
    reports = outcomes(start(mishaps.fork, days), days)
    assert len(reports) == 2 * len(days)
    for day, outcome in reports:
        judge(day, outcome["told"])
        assert not outcome.get("child_wrote_tape"), day
        judge_replay(day, outcome["told"], range(ORDERS))


def test_ctrl_c_and_then_the_same_line(days, start):
    for day, outcome in outcomes(start(mishaps.ctrl_c, days), days):
        assert not outcome["has_tape"], day
        judge(day, outcome["told"], 0 if day.work == "batch" else IN_FLIGHT)
        judge_replay(day, outcome["told"], outcome["paid"])


def test_a_disk_that_fills_and_is_then_cleared(days, start):
    for day, paid in outcomes(start(mishaps.full_disk, days), days):
        assert 0 < len(paid) <= IN_FLIGHT, day
        told = day.pay()
        judge(day, told, IN_FLIGHT)
        judge_replay(day, told, paid)
