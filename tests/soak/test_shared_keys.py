"""Four processes work through the same keys, and are killed and stopped again and again.

`make soak` runs the long version, on Redis too. SOAK_KEYS and SOAK_KILLS set its size.
"""

import collections
import os
import random
import signal
import time

import pytest

import mcpkit
from tests.support.stores import redis_server  # noqa: F401
from tests.support.waiting import eventually, is_running

pytestmark = pytest.mark.crossing

IS_LONG = "SOAK_CALLS" in os.environ
KEYS = int(os.environ.get("SOAK_KEYS", 10_000 if IS_LONG else 300))
KILLS = int(os.environ.get("SOAK_KILLS", 200 if IS_LONG else 3))
# In the long version, a stopped process outlasts its lease.
STOPS, STOP_SECONDS = (6, 12.0) if IS_LONG else (1, 0.1)
WINDOW = 8
# A call takes this long, so that the kills find calls in flight and the keys outlast the kills.
SECONDS = 0.3 if IS_LONG else 0.05

# Half of the workers make a batch, and the others single calls. Each starts at a key of its own.
# A process that is stopped while it writes to a file holds up the others, who try again.
WORKER = """
    import concurrent.futures, random, time
    store, chance = {store!r}, random.Random(os.getpid())
    first = chance.randrange({keys})
    keys = [*range(first, {keys}), *range(first)]
    client = connect(store=store, timeout=120)

    def call(key):
        try:
            client.call("write", {{"key": key, "seconds": {seconds}}}, key=key)
        except mcpkit.MCPError as error:
            if not error.outcome_unknown:
                raise

    while True:
        try:
            if {is_batch}:
                rows = [{{"key": key, "seconds": {seconds}}} for key in keys]
                client.batch("write", rows, key="key", max_in_flight={window})
            else:
                with concurrent.futures.ThreadPoolExecutor({window}) as pool:
                    list(pool.map(call, keys))
            break
        except mcpkit.StoreError:
            time.sleep(0.1)
    print("finished")
    input()
"""


@pytest.fixture(params=["sqlite", "redis"] if IS_LONG else ["sqlite"])
def store(request, tmp_path):
    if request.param == "redis":
        return request.getfixturevalue("redis_server").url
    return str(tmp_path / "calls.db")


@pytest.mark.timeout(1800)
def test_no_key_runs_twice_and_each_ends_as_done_or_unknown(unruly, store):
    server, chance = unruly("quiet"), random.Random(os.environ.get("SOAK_SEED", "1"))

    def start(number):
        fields = {"store": store, "keys": KEYS, "window": WINDOW, "seconds": SECONDS}
        fields["is_batch"] = number % 2
        worker = server.script('    print("started")' + WORKER.format(**fields))
        assert worker.stdout.readline() == "started\n"  # the next start rewrites the script
        return worker

    workers, stopped = [start(number) for number in range(4)], {}

    def has_run(count):
        for worker, until in list(stopped.items()):
            if time.monotonic() > until:
                worker.send_signal(signal.SIGCONT)
                del stopped[worker]
        assert [worker.stderr.read() for worker in workers if worker.poll() is not None] == []
        return server.journal.read_bytes().count(b'"ran"') >= count

    blows = [signal.SIGKILL] * KILLS + [signal.SIGSTOP] * STOPS
    chance.shuffle(blows)
    moments = sorted(chance.sample(range(1, KEYS - KILLS * WINDOW), len(blows)))
    for moment, blow in zip(moments, blows, strict=True):
        while not (server.journal.exists() and has_run(moment) and len(stopped) < 3):
            time.sleep(0.005)
        number = chance.choice([at for at, one in enumerate(workers) if one not in stopped])
        workers[number].send_signal(blow)
        if blow == signal.SIGSTOP:
            stopped[workers[number]] = time.monotonic() + STOP_SECONDS
        else:
            workers[number].wait()
            for pipe in (workers[number].stdin, workers[number].stdout, workers[number].stderr):
                pipe.close()
            workers[number] = start(number)
    ran_by_last_blow = len(server.events("ran"))
    while has_run(0) and stopped:
        time.sleep(0.05)
    for worker in workers:
        assert worker.stdout.readline() == "finished\n", worker.stderr.read()
        worker.communicate("\n")
    for started in server.events("started"):
        eventually(lambda pid=started["pid"]: not is_running(pid))

    runs = collections.Counter(entry["key"] for entry in server.events("ran"))
    journal = mcpkit.Journal(store)
    counts = journal.counts
    print(f"\n{KILLS} kills and {STOPS} stops, by the time that {ran_by_last_blow:,} keys had run.")
    print(f"{counts}; the server ran {len(runs):,} keys.")
    assert set(runs.values()) == {1}
    assert counts["done"] + counts["unknown"] == KEYS
    assert counts["unknown"] <= KILLS * WINDOW
    for entry in journal.entries(status="done"):
        assert runs[int(entry.key)] == 1 and entry.result.text == entry.key
