"""One day's payments, made by keyed calls, a batch or a stored run, with any mix of features."""

import contextlib
import dataclasses
import json
import sys
from pathlib import Path

import mcpkit
import mcpkit.testing
from mcpkit.agent import AgenticLoop, Block, ModelReply, ToolCall
from tests.crossings import bank

ORDERS = 10
IN_FLIGHT = 4
FEATURES = ("view", "group", "task", "question", "middleware")


@dataclasses.dataclass
class Day:
    """It goes to other processes as a pickle.

    Attributes:
        work: One of `WORKS`.
        features: Some of `FEATURES`.
        place: Of the bank: "in-process", "stdio" or its URL.
        is_taped: The payments are made inside a cassette.
        luck: A number from 0 to 1, which says when the mishap comes.
    """

    folder: Path
    work: str
    features: list[str]
    place: str
    is_taped: bool
    luck: float

    @property
    def paid(self):
        return bank.ledger(self.folder)

    @property
    def tool(self):
        return "bank_pay" if "group" in self.features else "pay"

    @property
    def tape(self):
        return self.folder / "cassette.json"

    @property
    def held(self):
        """The order that stays in flight for as long as the file `hold` exists."""
        return int(self.luck * ORDERS)

    @property
    def hold(self):
        return self.folder / f"hold-{self.held}"

    def receipt(self, order):
        user = "ada" if "view" in self.features and self.place == "in-process" else None
        cents = order * 100 if "question" in self.features else None
        desk = "north" if "middleware" in self.features else ""
        return f"paid {order} {user} {cents} {desk}"

    def pay(self, store=None, middleware=()):
        """For each order, its receipt or its status."""
        with self.cassette(), self.connected(store, middleware) as (_, work):
            return work()

    def cassette(self):
        if self.is_taped:
            return mcpkit.testing.cassette(self.tape, mode="once")
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def connected(self, store=None, middleware=()):
        """Yields a client, a group or a view of either, and a function that pays through it."""
        store = store or self.folder / "store.db"
        if "middleware" in self.features:
            middleware = [*middleware, name_the_desk]
        client = self._client(
            name="bank",
            store=store,
            timeout=None,
            middleware=middleware,
            on_elicitation=lambda question: {"cents": int(question["message"]) * 100},
        )
        with mcpkit.ClientGroup([client]) if "group" in self.features else client as whole:
            caller = whole.with_options(user="ada") if "view" in self.features else whole
            yield caller, lambda: WORKS[self.work](caller, self.tool, store)

    def _client(self, **options):
        if self.place == "in-process":
            return mcpkit.Client(bank.make_bank(self.folder, self.features), **options)
        if self.place == "stdio":
            command = [sys.executable, bank.__file__]
            env = bank.environment(self.folder, self.features)
            return mcpkit.Client(command, env=env, inherit_env=True, **options)
        return mcpkit.Client(self.place, **options)


def name_the_desk(call, send):
    if call.tool:
        call.params["arguments"] = {**call.params["arguments"], "desk": "north"}
    return send(call)


def by_keys(caller, tool, store):
    told = []
    for first in range(0, ORDERS, IN_FLIGHT):
        some = range(ORDERS)[first : first + IN_FLIGHT]
        for future in [caller.submit(tool, {"order": order}, key=order) for order in some]:
            try:
                told.append(future.result().text)
            except mcpkit.MCPError as error:
                if not error.outcome_unknown:
                    raise
                told.append("unknown")
    return told


def by_batch(caller, tool, store):
    rows = [{"order": order} for order in range(ORDERS)]
    batch = caller.batch(tool, rows, key="order", max_in_flight=IN_FLIGHT)
    return [row.result.text if row.status == "done" else row.status for row in batch]


def by_run(caller, tool, store):
    with AgenticLoop(Clerk(), mcp_clients=[caller], store=store, max_iterations=99) as loop:
        loop.hooks.before_tool(lambda call: Block("unknown") if call.repeats_unknown else None)
        return json.loads(loop.run("Pay.", "ada", key="today").output)


class Clerk:
    """A model that pays a few orders in each turn, and then says what it was told."""

    def complete(self, request):
        results = [each["content"] for each in request.messages if each["role"] == "tool"]
        some = range(ORDERS)[len(results) : len(results) + IN_FLIGHT]
        if some:
            return ModelReply("", [ToolCall("bank_pay", {"order": order}) for order in some])
        told = ["unknown" if "outcome is unknown" in text else text for text in results]
        return ModelReply(json.dumps(told))


WORKS = {"keys": by_keys, "batch": by_batch, "run": by_run}
