"""The test's side of the unruly server: how to reach it, and what its journal says."""

import contextlib
import json
import subprocess
import sys
import textwrap
from pathlib import Path

import mcpkit
from tests.support import unruly
from tests.support.waiting import eventually

STDIO_SERVER = str(Path(__file__).with_name("unruly_stdio.py"))
GEVENT = "from gevent import monkey; monkey.patch_all()"
#: What docs/client.md tells a program to do about Ctrl-C under gevent.
GEVENT_CTRL_C = (
    "gevent.signal_handler(signal.SIGINT, gevent.kill, gevent.getcurrent(), KeyboardInterrupt)"
)


class Harness:
    """`target` and `options` (which are JSON) go to `connect()`; by default, over stdio."""

    #: Of each script. Under `make test-gevent`, scripts are patched as the tests themselves are.
    first_line = GEVENT if "gevent.monkey" in sys.modules else ""

    def __init__(self, folder, *quirks):
        self.journal = Path(folder) / "journal"
        self.quirks = quirks
        self.target = [sys.executable, "-S", STDIO_SERVER, str(self.journal), *quirks]
        self.options = {}
        self._cleanup = contextlib.ExitStack()

    def connect(self, **options):
        return self.client(**options).connect()

    def client(self, **options):
        options = {"name": "unruly", **self.options, **options}
        return self._cleanup.enter_context(mcpkit.Client(self.target, **options))

    def script(self, source):
        """Start a Python program, in a session of its own, in which `connect()` reaches us."""
        prelude = f"""
            import json, os, sys, mcpkit
            def connect(**options):
                target, given = json.loads({json.dumps([self.target, self.options])!r})
                return mcpkit.connect(target, **given, **options)
        """
        path = self.journal.with_name("script.py")
        path.write_text(self.first_line + textwrap.dedent(prelude) + textwrap.dedent(source))
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        # On Windows, gevent warns when the rest of a deadline happens to be under a millisecond.
        command = [sys.executable, "-u", "-W", "ignore:libuv only supports millisecond", path]
        process = subprocess.Popen(command, text=True, start_new_session=True, **pipes)
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process

    def output_of(self, source):
        process = self.script(source)
        output, errors = process.communicate()
        assert (process.returncode, errors) == (0, ""), errors
        return output.split()

    def events(self, event):
        return [entry for entry in unruly.read_journal(self.journal) if entry["event"] == event]

    def wait_for(self, event, count=1):
        eventually(lambda: len(self.events(event)) >= count, f"{count} x {event}")
        return self.events(event)

    def received(self, method=None):
        messages = [entry["message"] for entry in self.events("received")]
        return [one for one in messages if method is None or one.get("method") == method]

    def runs(self, key):
        return sum(entry["key"] == key for entry in self.events("ran"))

    def go(self):
        """Let a slow or stalled server read."""
        Path(f"{self.journal}.go").touch()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.go()
        self._cleanup.close()
