"""A server in this process that keeps its own account of what it ran."""

import collections
import contextlib
import threading

import pytest

import mcpkit
from mcpkit.client.state import internals_of
from tests.journal.records import status_in
from tests.support.waiting import eventually


class Bank:
    """`pay` fails for 13 cents. A payment of an order in `gates` waits for that Event.

    Attributes:
        ran: The order of each payment that began. A payment's result is its position here.
    """

    def __init__(self, name="bank"):
        self.ran, self.gates = [], {}
        self.server = mcpkit.Server(name)
        self._cleanup = contextlib.ExitStack()
        lock = threading.Lock()

        def pay(order: str = "", cents: int = 1) -> int:
            with lock:
                gate, position = self.gates.get(order), len(self.ran)
                self.ran.append(order)
            if gate:
                gate.wait()
            if cents == 13:
                raise mcpkit.ToolError("Declined.")
            return position

        self.server.tool(pay)
        self.server.tool(pay, name="quote", annotations={"readOnlyHint": True})

    def client(self, store=None, **options):
        return self._cleanup.enter_context(mcpkit.Client(self.server, store=store, **options))

    def hold(self, order):
        gate = self.gates[order] = threading.Event()
        self._cleanup.callback(gate.set)
        return gate

    def start_held(self, client, order, **options):
        """Submit a keyed payment, and wait until it has begun. Gives its Future and its gate."""
        gate, before = self.hold(order), self.ran.count(order)
        future = client.submit("pay", {"order": order}, key=order, **options)
        eventually(lambda: self.ran.count(order) > before or future.done())
        del self.gates[order]
        return future, gate

    def leave_unknown(self, client, order, tool="pay"):
        """Make a keyed call that is given up while its tool runs."""
        gate, before = self.hold(order), self.ran.count(order)
        future = client.submit(tool, {"order": order}, key=order)
        eventually(lambda: self.ran.count(order) > before)
        future.cancel()
        del self.gates[order]
        gate.set()
        store = internals_of(client).ledger.records.store
        eventually(lambda: status_in(store, tool, order) == "unknown")

    def twice(self):
        return [order for order, count in collections.Counter(self.ran).items() if count > 1]

    def close(self):
        self._cleanup.close()


@pytest.fixture
def bank():
    with contextlib.closing(Bank()) as made:
        yield made
