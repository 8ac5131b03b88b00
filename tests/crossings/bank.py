"""The server of the crossings, and its ledger.

As a program, and as a WSGI application, it takes its folder and its features from the environment.
"""

import os
import time
from pathlib import Path

import mcpkit


def make_bank(folder, features):
    """The ledger has a file for each payment. One waits while there is a file of its number."""
    server = mcpkit.Server("bank")

    @server.tool(task="required" if "task" in features else False)
    def pay(order: int, context: mcpkit.Context, desk: str = "") -> str:
        cents = None
        if "question" in features:
            form = {"type": "object", "properties": {"cents": {"type": "integer"}}}
            cents = context.elicit(str(order), form)["cents"]
        (folder / "ledger" / f"{order}-{os.urandom(8).hex()}").touch()
        while (folder / f"hold-{order}").exists() and not context.cancelled:
            time.sleep(0.01)
        return f"paid {order} {mcpkit.current_user()} {cents} {desk}"

    return server


def ledger(folder):
    """The orders that were paid, each as often as it was."""
    return sorted(int(path.name.partition("-")[0]) for path in folder.glob("ledger/*"))


def environment(folder, features):
    return {"BANK_FOLDER": str(folder), "BANK_FEATURES": " ".join(features)}


if "BANK_FOLDER" in os.environ:
    bank = make_bank(Path(os.environ["BANK_FOLDER"]), os.environ["BANK_FEATURES"].split())
    if __name__ == "__main__":
        bank.run()
    else:
        application = bank.wsgi()
