"""The unruly server over stdio.

    python -S unruly_stdio.py JOURNAL [QUIRK ...]

The tests start it hundreds of times. Python compiles a script at each start, so this one is short.
"""

import json
import os
import sys
import threading
import time

from unruly import Unruly


class Stdio:
    def __init__(self):
        self.lock = threading.Lock()
        self.stalled = False

    def send(self, message):
        self.write(json.dumps(message, ensure_ascii=False).encode() + b"\n")

    def write(self, data):
        with self.lock:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()

    def drop(self):
        """End the connection abruptly."""
        print("Something fatal happened.", file=sys.stderr, flush=True)
        os._exit(3)

    def stall(self):
        """Read no further request."""
        self.stalled = True

    def trickle(self):
        """Send bytes for ever, and never finish a message."""
        while True:
            self.write(b" ")
            time.sleep(0.01)


def main(journal, *quirks):
    server, channel = Unruly(journal, quirks), Stdio()
    if "stubborn" in quirks:
        import signal

        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if "banner" in quirks:
        channel.write(b"hello\n\n42\n{not json\n")
    slow = "slow" in quirks or f"hang={server.count('started')}" in quirks
    while slow and not os.path.exists(f"{journal}.go"):
        time.sleep(0.01)
    for line in sys.stdin.buffer:
        message = json.loads(line)
        if work := server.receive(message, channel):
            # In order where the order matters, as it would in a server with one loop.
            if message["method"] != "tools/call" or message["params"]["name"] in ("stall", "close"):
                work()
            else:
                threading.Thread(target=work, daemon=True).start()
        while channel.stalled and not os.path.exists(f"{journal}.go"):
            time.sleep(0.01)
    server.record("eof")
    while "stubborn" in quirks:
        time.sleep(1)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
