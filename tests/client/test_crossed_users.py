"""Users crossed with groups, middleware, tasks, questions, keys and dropped sessions.

The server's own ledger is the judge: each call runs once, as the user who made it.
"""

import collections
import concurrent.futures
import contextvars
import random
import threading

import pytest
from werkzeug.serving import WSGIRequestHandler, make_server

import mcpkit
from mcpkit.client import sessions
from tests.support.many_users import bearer, log_in_from_context, user
from tests.support.scripted_http import keep as keep

pytestmark = pytest.mark.crossing

USERS = ["ann", "bob", "cy", "di", "ed"]


class Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


@pytest.fixture
def shop(keep):
    """Its URL, and how often each order was paid by each user."""
    server, ledger = mcpkit.Server("shop", list_ttl=3600), []

    def pay(order: int) -> str:
        ledger.append((mcpkit.current_user(), order))
        return f"{mcpkit.current_user()} paid {order}"

    def confirm(order: int, context: mcpkit.Context) -> str:
        assert context.elicit("Sure?")
        return pay(order)

    server.add_tool(pay)
    server.add_tool(confirm)
    server.add_tool(pay, name="slowly", task="required")
    server.add_tool(confirm, name="slowly_confirm", task="required")
    for name in USERS:
        server.add_tool(pay, name=f"only_{name}", allow=name.__eq__)
    application = server.wsgi(authenticate=lambda token: token.partition(".")[0])
    site = make_server("127.0.0.1", 0, application, threaded=True, request_handler=Quiet)
    threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
    yield f"http://127.0.0.1:{site.server_port}/mcp", ledger
    site.shutdown()
    site.server_close()


def test_each_call_runs_once_as_its_own_user(shop, keep, tmp_path, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_IDENTITIES", 3)
    url, ledger = shop
    client = mcpkit.Client(
        url,
        headers=bearer("service"),
        user="service",
        middleware=[log_in_from_context],
        on_elicitation=lambda _: True,
        store=tmp_path / "calls.db",
        timeout=120,
    )
    group = keep(mcpkit.ClientGroup({"shop": client}))

    def acting_for(name, way, attempt):
        """A caller, the prefix of its tools, and the options of its calls."""
        renewed = bearer(f"{name}.{attempt}")
        if way == "view":
            return client.with_options(user=name, headers=renewed), "", {}
        if way == "group":
            return group.with_options(user=name, headers={"shop": renewed}), "shop_", {}
        if way == "middleware":
            user.set(name)
            return client, "", {}
        return client, "", {"headers": bearer(name)}

    def place(order):
        choose = random.Random(order).choice
        name, way = choose(USERS), choose(["view", "group", "middleware", "headers"])
        tool = choose(["pay", "confirm", "slowly", "slowly_confirm", f"only_{name}"])
        for attempt in range(2):  # the second gets the recorded result, with a new token too
            caller, prefix, options = acting_for(name, way, attempt)
            future = caller.submit(prefix + tool, {"order": order}, key=order, **options)
            assert future.result().text == f"{name} paid {order}"
        if not options:
            private = [one.name for one in caller.list_tools() if "only_" in one.name]
            assert private == [f"{prefix}only_{name}"]
        caller, prefix, options = acting_for("eve", way, 0)
        with pytest.raises(mcpkit.ConfigError, match="another user"):
            caller.call(prefix + tool, {"order": order}, key=order, **options)
        return name, order

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        placed = list(pool.map(lambda order: contextvars.Context().run(place, order), range(32)))
    assert collections.Counter(ledger) == collections.Counter(placed)
