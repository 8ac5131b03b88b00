"""Many calls from many threads while everything goes wrong. `make soak` runs the long version.

The seed fixes what each thread does; how the threads interleave is left to the machine.
"""

import collections
import concurrent.futures
import contextlib
import gc
import os
import random
import sys
import threading
import time

import psutil
import pytest
import tenacity  # noqa: F401  (or the first retry would load it, and that would count as growth)

import mcpkit
from tests.support import unruly_remote
from tests.support.harness import Harness
from tests.support.waiting import eventually

CALLS = int(os.environ.get("SOAK_CALLS", 1600))
SEED = os.environ.get("SOAK_SEED", "1")
THREADS = 32
CALLS_PER_FAULT = 400 if CALLS < 10_000 else 1000
NEVER_ANSWERED = {"steps": 0, "hang": True}
NOT_A_WRITE, RAN, DID_NOT_RUN, UNKNOWN = range(4)


class Chaos:
    """Owns the server, and does it harm."""

    def __init__(self, kind, harness):
        self.kind, self.harness = kind, harness
        self.lock = threading.Lock()  # one fault at a time
        self.running = contextlib.ExitStack()
        self.port = 0
        self.start()

    def start(self):
        if self.kind != "stdio":
            self.port = self.running.enter_context(
                unruly_remote.serve(self.kind, self.harness, self.port)
            )

    def servers(self):
        if self.kind != "stdio":
            return [self.harness.process]
        return [one for one in psutil.Process().children() if self.is_ours(one)]

    def is_ours(self, process):
        with contextlib.suppress(psutil.Error):
            return str(self.harness.journal) in process.cmdline()

    def kill(self, client):
        with self.lock:
            for server in self.servers():
                with contextlib.suppress(psutil.Error):
                    server.kill()
            self.running.close()
            self.start()

    def stall(self, client):
        with self.lock, contextlib.suppress(psutil.Error):
            for server in self.servers():
                server.suspend()
                time.sleep(0.3)  # the fault itself
                server.resume()

    def drop(self, client):
        with pytest.raises(mcpkit.MCPError):
            client.call("drop")


def make_calls(client, chaos, numbers, fates):
    dice, tally = random.Random(f"{SEED}/{numbers.start}"), collections.Counter()
    faults = (chaos.kill, chaos.stall, chaos.drop)
    for number in numbers:
        if number % CALLS_PER_FAULT == CALLS_PER_FAULT // 2 + 25:
            faults[number // CALLS_PER_FAULT % 3](client)
        key = str(number)
        tool = dice.choices(["write", "read", "echo", "progress"], [45, 45, 9, 1])[0]
        expected = key * dice.choice([1, 5000]) if tool == "echo" else key
        arguments = {"echo": {"message": expected}, "progress": NEVER_ANSWERED}.get(tool)
        hasty = tool == "progress" or dice.random() < 0.03
        request = (tool, arguments or {"key": key})
        timeout = dice.uniform(0, 0.05) if hasty else 60
        try:
            if dice.random() < 0.5:
                result = client.call(*request, timeout=timeout)
            else:
                future = client.submit(*request, timeout=timeout)
                if dice.random() < 0.03:
                    future.cancel()
                assert concurrent.futures.wait([future], 120).done, "a Future never ended"
                result = future.result()
            assert result.text == expected, "a reply reached the wrong caller"
            outcome, fate = "ok", RAN
        except concurrent.futures.CancelledError:
            outcome, fate = "cancelled", UNKNOWN
        except mcpkit.MCPError as error:
            assert hasty or not isinstance(error, TimeoutError), "a call hung"
            outcome, fate = type(error).__name__, UNKNOWN if error.outcome_unknown else DID_NOT_RUN
        tally[outcome] += 1
        fates[number] = fate if tool == "write" else NOT_A_WRITE
    return tally


def soak(kind, era, folder, calls):
    folder.mkdir()
    fates, share = bytearray(calls), calls // THREADS
    with Harness(folder, era, "quiet") as harness:
        chaos = Chaos(kind, harness)
        with chaos.running, harness.connect() as client:
            with concurrent.futures.ThreadPoolExecutor(THREADS) as pool:
                shares = [range(start, start + share) for start in range(0, calls, share)]
                tallies = pool.map(
                    lambda numbers: make_calls(client, chaos, numbers, fates), shares
                )
                tally = sum(tallies, collections.Counter())
            assert client.call("read", {"key": "last"}).text == "last"
            gc.collect()
            blocks_while_open = sys.getallocatedblocks()

    runs = collections.Counter(entry["key"] for entry in harness.events("ran"))
    allowed = {RAN: {1}, DID_NOT_RUN: {0}, UNKNOWN: {0, 1}}
    wrong = [n for n, fate in enumerate(fates) if fate and runs[str(n)] not in allowed[fate]]
    assert wrong == [], "a writing tool ran twice, or its error misled the caller"
    return tally, blocks_while_open


@pytest.mark.parametrize(
    "transport",
    [
        "stdio-sessions",
        "stdio-stateless",
        "http-sessions",
        "http-stateless",
        "sse-sessions",
        "websocket-sessions",
    ],
)
def test_nothing_hangs_strays_repeats_or_leaks(transport, tmp_path):
    me = psutil.Process()

    def holdings():
        gc.collect()
        return threading.active_count(), me.num_fds(), len(me.children(recursive=True))

    unruly_remote.launcher()  # which stays for the other tests
    before = holdings()
    # A short first run loads what is loaded once, and sets the mark for memory.
    _, blocks_before = soak(*transport.split("-"), tmp_path / "warm", 256)
    tally, blocks_after = soak(*transport.split("-"), tmp_path / "soak", CALLS)

    growth = blocks_after - blocks_before
    print(f"\n{transport}: {dict(tally)}; {growth:+} memory blocks")
    assert tally["ok"] > CALLS / 2 and len(tally) > 2
    eventually(lambda: holdings() == before, "threads, descriptors and children are given back")
    assert growth < 20_000  # one block kept per call would be 100,000 in the long run
