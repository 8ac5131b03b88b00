"""A model of the journal, for Hypothesis. The server's own account is the truth.

Each step is made by a new "process": a client whose way to the store has a fault at one of its
writes. A crash is a store that never answers that process again, and the end of its lease.
"""

import collections
import contextlib
import itertools
import time
import warnings

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import mcpkit
from mcpkit.client.state import internals_of
from mcpkit.journal import clerk
from mcpkit.journal.book import Book
from mcpkit.storage.records import open_store
from mcpkit.storage.redis import RedisStore
from mcpkit.storage.sqlite import SQLiteStore
from tests.journal.records import status_in
from tests.support.bank import Bank

ORDERS = "abcde"
Fault = collections.namedtuple("Fault", "at is_written is_fatal")
orders = st.sampled_from(ORDERS)
some_orders = st.lists(orders, min_size=1, unique=True)


def faults(writes):
    return st.none() | st.builds(Fault, st.integers(0, writes), st.booleans(), st.booleans())


class Process:
    """Its `store` has the `fault` at that one of its writes."""

    def __init__(self, shared, fault):
        self.fault, self.writes, self.leases = fault, itertools.count(), set()
        self.has_met_fault = self.is_dead = self.is_stalled = False
        self.shared = shared
        write = self.write

        class OwnStore:
            get = shared.get

            def compare_and_set(self, key, *rest):
                return write([key], lambda: shared.compare_and_set(key, *rest))

        class BuiltIn(OwnStore, type(shared)):
            def swap_many(self, changes, *rest):
                return write([one[0] for one in changes], lambda: shared.swap_many(changes, *rest))

        if isinstance(shared, SQLiteStore | RedisStore):
            self.store = object.__new__(BuiltIn)
            vars(self.store).update(vars(shared))
        else:
            self.store = OwnStore()

    def write(self, keys, write):
        leases = {key for key in keys if key.startswith("journal/holder/")}
        self.leases |= leases
        if self.is_dead or (self.is_stalled and leases):
            raise OSError("out of reach")
        if self.fault is None or next(self.writes) != self.fault.at:
            return write()
        self.has_met_fault, self.is_dead = True, self.fault.is_fatal
        if self.fault.is_written:
            write()
        raise OSError("failed")

    def lose_lease(self):
        for key in self.leases:
            open_store(self.shared).take(key)


class JournalModel(RuleBasedStateMachine):
    """A subclass has `new_store()`, which gives an empty `Store`."""

    def __init__(self):
        super().__init__()
        self.bank, self.shared = Bank(), self.new_store()
        self.book = Book(open_store(self.shared))
        self.book.begin()
        self.journal = mcpkit.Journal(self.shared)
        # For each order, how many of its runs the user has since declared void.
        self.void = collections.Counter()
        self.in_doubt = set()  # a fault or a stall may have left these unknown
        self.held = {}  # by order: the process, its client, its Future and the tool's gate
        self.patch = pytest.MonkeyPatch()
        self.patch.setattr(clerk, "_TICK", 0.002)
        self.patch.setattr(clerk.log, "disabled", True)
        self.patch.setattr(clerk.Clerk, "_is_needed", _unless_dead(clerk.Clerk._is_needed, self))
        self.processes = []

    def teardown(self):
        for order in list(self.held):
            self.finish(order)
        self.bank.close()
        self.patch.undo()

    @contextlib.contextmanager
    def process(self, fault, touched):
        process = Process(self.shared, fault)
        self.processes.append(process)
        with mcpkit.Client(self.bank.server, store=process.store) as client:
            yield client
        self.processes.remove(process)
        process.lose_lease()
        if process.is_dead:
            self.in_doubt.update(touched)

    def arguments(self, order):
        return {"order": order, "cents": 13} if order == "e" else {"order": order}

    def runs(self, order):
        """The results of its runs that count."""
        return [at for at, one in enumerate(self.bank.ran) if one == order][self.void[order] :]

    def check(self, order, status, result=None):
        runs = self.runs(order)
        if status == "unknown":
            assert order in self.in_doubt or order in self.held
        elif status == "running":
            assert order in self.held
        elif status == "unsent":
            assert runs == []
        else:
            assert status == ("failed" if order == "e" else "done") and len(runs) == 1
            if result is not None and status == "done":
                assert result.json() == runs[0]

    @rule(order=orders, fault=faults(5))
    def call(self, order, fault):
        is_waiting = order in self.held and not self.held[order][0].is_stalled
        with self.process(fault, [order]) as client:
            try:
                options = {"key": order, "check": False, "timeout": 0.05 if is_waiting else 60}
                result = client.call("pay", self.arguments(order), **options)
            except (mcpkit.StoreError, mcpkit.ConfigError) as error:
                assert fault or "without keys" in str(error)
            except mcpkit.MCPError as error:
                assert error.outcome_unknown or is_waiting
                self.check(order, "unknown")
            else:
                self.check(order, "failed" if result.is_error else "done", result)

    @rule(given=some_orders, is_keyed=st.booleans(), fault=faults(40), window=st.integers(1, 3))
    def batch(self, given, is_keyed, fault, window):
        given = [one for one in given if one not in self.held or self.held[one][0].is_stalled]
        options = {"key": "order"} if is_keyed else {"new_rows": True}
        rows = [self.arguments(order) for order in given]
        with self.process(fault, given) as client, warnings.catch_warnings():
            warnings.simplefilter("error", mcpkit.MCPWarning)
            store = internals_of(client).ledger.records.store
            try:
                run = client.batch("pay", rows, checkpoint=store, max_in_flight=window, **options)
            except mcpkit.StoreError as error:
                assert fault
                run = getattr(error, "batch", ())
            except mcpkit.ConfigError as error:
                assert "key=" in str(error)
                run = ()
            else:
                assert run.counts["unsent"] == 0
        for order, row in zip(given, run, strict=False):
            self.check(order, row.status, row.result)

    @rule(order=st.sampled_from(ORDERS[:-1]), stalls=st.booleans())
    def start(self, order, stalls):
        """Leave a call in flight, in a process that is alive or that loses its lease."""
        if order in self.held:
            return
        process = Process(self.shared, None)
        client = mcpkit.Client(self.bank.server, store=process.store)
        future, gate = self.bank.start_held(client, order)
        if future.done():
            client.close()
            return
        self.held[order] = process, client, future, gate
        if stalls:
            process.is_stalled = True
            process.lose_lease()

    @precondition(lambda self: self.held)
    @rule(data=st.data())
    def let_one_finish(self, data):
        self.finish(data.draw(st.sampled_from(sorted(self.held))))

    def finish(self, order):
        _, client, future, gate = self.held.pop(order)
        gate.set()
        position = future.result().json()
        client.close()
        if not self.runs(order) and status_in(self.shared, "pay", order) == "done":
            # The user had declared this run void, but nothing was sent since. The answer counts.
            assert self.bank.ran[position] == order
            self.void[order] -= 1

    @rule(order=orders, wants_rerun=st.booleans())
    def settle(self, order, wants_rerun):
        status, runs = status_in(self.shared, "pay", order), self.runs(order)
        if status == "running":
            with pytest.raises(mcpkit.ConfigError, match="in flight"):
                self.journal.settle(order, "unsent")
        elif status == "unknown" and (wants_rerun or not runs):
            self.journal.settle(order, "unsent")
            self.void[order] += len(runs)
        elif status == "unknown":
            self.journal.settle(order, "failed" if order == "e" else "done", result=runs[0])

    @precondition(lambda self: self.book.records.can_scan and not self.held)
    @rule()
    def prune(self):
        if self.book.header().tools.get("pay") == "keys":
            before = {order: status_in(self.shared, "pay", order) for order in ORDERS}
            has_keys = all(entry.key for entry in self.journal.entries())
            if has_keys:
                self.journal.prune(before=time.time() + 60)
                for order, status in before.items():
                    if status in ("done", "failed"):
                        self.void[order] += 1

    @invariant()
    def nothing_runs_twice(self):
        assert [order for order in ORDERS if len(self.runs(order)) > 1] == []

    @invariant()
    def no_status_is_false(self):
        has_keys = self.book.header().tools.get("pay") != "arguments"
        for order in ORDERS:
            status = status_in(self.shared, "pay", order)
            # A row that was recorded without a key has no record under its key yet.
            if status != "unsent" or (has_keys and order != "e"):
                self.check(order, status)


def _unless_dead(is_needed, model):
    """A dead process does not go on trying to write."""

    def patched(self):
        store = self.book.records.store
        is_dead = any(one.is_dead and one.store is store for one in model.processes)
        return not is_dead and is_needed(self)

    return patched
