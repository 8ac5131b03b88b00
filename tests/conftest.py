import contextlib
import functools
import gc
import inspect
import signal
import socket
import tempfile
import threading
from pathlib import Path

import click.testing
import pytest
from hypothesis import settings

from tests.support.harness import Harness
from tests.support.waiting import eventually

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell's background job ignores SIGINT, and so would the scripts that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Before click 8.2, its test runner keeps stderr apart only on request.
if "mix_stderr" in inspect.signature(click.testing.CliRunner).parameters:
    click.testing.CliRunner.__init__ = functools.partialmethod(
        click.testing.CliRunner.__init__, mix_stderr=False
    )
    click.testing.Result.output = property(lambda result: result.stdout + result.stderr)


def pytest_collection():
    gc.disable()


def pytest_collection_finish():
    # What the tests have imported stays to the end. Each full collection would walk all of it.
    gc.freeze()
    gc.set_threshold(10_000)
    gc.enable()


@pytest.fixture(autouse=True, scope="module")
def small_heap():
    """What a file's tests import or cache stays too, and need not be walked again."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """No test reads or writes the settings and tokens of the person who runs it."""
    # Not `mktemp`, which lists all earlier tests' folders to find a free number.
    home = Path(tempfile.mkdtemp(dir=tmp_path_factory.getbasetemp()))
    for name in ("HOME", "USERPROFILE", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(name, str(home))
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    return home


@pytest.fixture(autouse=True)
def no_thread_is_left():
    """Every test must close what it opens, and closing must end its threads."""

    def ours():
        return {thread for thread in threading.enumerate() if thread.name.startswith("mcpkit")}

    before = ours()
    yield
    try:
        eventually(lambda: not ours() - before)
    except AssertionError:
        pytest.fail(f"threads were left running: {sorted(t.name for t in ours() - before)}")


@pytest.fixture
def refusing_port():
    """A port that the test holds, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def unruly(tmp_path_factory):
    """Makes unruly stdio servers with the given quirks, and closes their clients afterwards."""
    with contextlib.ExitStack() as stack:
        yield lambda *quirks: stack.enter_context(Harness(tmp_path_factory.mktemp("s"), *quirks))


@pytest.fixture(params=["sessions", "stateless"])
def either_era(request, unruly):
    return unruly(request.param)
