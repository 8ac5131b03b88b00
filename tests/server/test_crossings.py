"""Users, middleware and tasks, crossed with questions, views, groups, faults, fork and gevent."""

import collections
import os
import random
import subprocess
import sys

import pytest

import mcpkit
from mcpkit import Context, Server, current_user
from mcpkit.server import task_runner
from tests.server.tasks import poller_for
from tests.support.paths import ROOT
from tests.support.stores import DictStore
from tests.support.waiting import eventually

pytestmark = pytest.mark.crossing

YES = {"action": "accept"}


def shop(paid, task="required"):
    def sign(call, send):
        return send(call) | {"_meta": {"for": call.user}}

    server = Server("shop", middleware=[sign], list_ttl=60, workers=2)

    @server.tool(task=task, allow=lambda user: user != "stranger")
    def pay(order: int, context: Context):
        context.elicit(f"Pay as {current_user()}?")
        paid.append((current_user(), order))
        return current_user()

    return server


@pytest.mark.parametrize("task", [False, "required"])
@pytest.mark.parametrize("in_group", [False, True])
def test_calls_that_ask_run_once_for_the_user_of_their_view(task, in_group):
    paid, users = [], random.Random(1).choices(["ada", "bob", "cyd"], k=20)
    client = mcpkit.connect(shop(paid, task), on_elicitation=lambda question: True)
    with mcpkit.ClientGroup({"shop": client}) if in_group else client as caller:
        [tool] = caller.with_options(user="ada").list_tools()
        assert caller.with_options(user="stranger").list_tools() == []
        calls = [
            caller.with_options(user=user).submit(tool.name, {"order": order})
            for order, user in enumerate(users)
        ]
        results = [call.result() for call in calls]
    assert [(one.text, one["_meta"]["for"]) for one in results] == [(one, one) for one in users]
    assert sorted(paid) == sorted(zip(users, range(20), strict=True))


class FlakyStore(DictStore):
    """Now and then a read fails, or a write fails before or after it has been made."""

    def __init__(self, seed):
        super().__init__()
        self.random = random.Random(seed).random

    def get(self, key):
        if self.random() < 0.1:
            raise TimeoutError
        return super().get(key)

    def compare_and_set(self, key, old, new, ttl):
        if self.random() < 0.1:
            raise TimeoutError
        is_written = super().compare_and_set(key, old, new, ttl)
        if self.random() < 0.1:
            raise TimeoutError
        return is_written


@pytest.mark.parametrize("seed", range(2))
def test_a_store_that_fails_now_and_then_loses_no_task_and_runs_none_twice(seed, monkeypatch):
    monkeypatch.setattr(task_runner, "_TICK_SECONDS", 0.005)
    paid, store = [], FlakyStore(seed)
    server = shop(paid)
    workers = [poller_for(server.wsgi(store=store, authenticate=str), "ada") for _ in range(2)]

    def until_answered(worker, method, **params):
        while "error" in (reply := worker.reply(method, **params)):
            assert reply["error"]["data"] == {"mcpkit/outcome": "busy"}
        return reply["result"]

    def is_completed(task):
        state = until_answered(workers[0], "tasks/get", taskId=task)
        assert state["status"] != "failed", state
        answers = dict.fromkeys(state.get("inputRequests", ()), YES)
        for worker in workers:
            until_answered(worker, "tasks/update", taskId=task, inputResponses=answers)
        return state["status"] == "completed"

    for order in range(10):
        created = until_answered(
            workers[order % 2], "tools/call", name="pay", arguments={"order": order}
        )
        eventually(lambda task=created["taskId"]: is_completed(task))
    assert collections.Counter(paid) == {("ada", order): 1 for order in range(10)}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("prelude", ["", "import gevent.monkey; gevent.monkey.patch_all()"])
def test_users_stay_apart_in_a_forked_child_and_under_gevent(prelude):
    script = """
import os, mcpkit
from tests.server.test_crossings import shop

def pay_as_many():
    with mcpkit.connect(server, on_elicitation=lambda question: True) as client:
        views = {user: client.with_options(user=user) for user in "abcdef"}
        calls = {user: view.submit("pay", {"order": 1}) for user, view in views.items()}
        return all(call.result().text == user for user, call in calls.items())

server = shop([])
assert pay_as_many()
if os.fork() == 0:
    os._exit(not pay_as_many())
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", prelude + script], cwd=ROOT, check=True, timeout=100)
