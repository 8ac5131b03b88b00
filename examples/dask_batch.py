"""2,000 calls on a Dask cluster, with one server per worker process.

python examples/dask_batch.py [COMMAND ...]
"""

import sys

import dask.distributed

import mcpkit


def count_words(texts, client):
    results = client.map("measure", [{"text": text} for text in texts])
    return sum(result.json()["words"] for result in results)


if __name__ == "__main__":
    # Never connected in this process: it travels to the workers as its settings.
    client = mcpkit.Client(sys.argv[1:] or [sys.executable, "-m", "mcpkit.demo"])
    texts = ["word " * (number % 10) for number in range(2000)]
    # A task costs Dask far more than a call costs mcpkit, so each task makes many.
    chunks = [texts[start : start + 50] for start in range(0, len(texts), 50)]

    with (
        dask.distributed.LocalCluster(n_workers=2, dashboard_address=None) as cluster,
        cluster.get_client() as scheduler,
    ):
        counts = scheduler.gather(scheduler.map(count_words, chunks, client=client, pure=False))
    print(f"{len(texts)} calls counted {sum(counts)} words.")
