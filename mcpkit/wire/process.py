"""A child process on three pipes: starting it, logging what it prints, and ending its tree."""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence

from mcpkit.concurrency.futures import start_thread
from mcpkit.concurrency.workers import join_threads
from mcpkit.lifecycle import is_under_gevent, no_fork, reset_after_fork
from mcpkit.protocol.codec import Overflow, split_lines
from mcpkit.text import HIDDEN, is_secret, printable

if sys.platform == "win32":
    from mcpkit.wire.windows import JobObject as ProcessTree
else:
    from mcpkit.wire.posix import ProcessTree

_GRACE_AFTER_EOF = 2.0


class Descriptor:
    """A file descriptor that is closed at most once, so never after its number is reused."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._open = [number]

    def close(self) -> None:
        try:
            os.close(self._open.pop())
        except IndexError:
            return


class Process:
    """A running program. `gone` becomes readable when it exits, even if its pipes stay open."""

    def __init__(self, command: list[str] | str, env: Mapping[str, str], cwd: str | None) -> None:
        self._descriptors: list[Descriptor] = []
        self._stopping = threading.RLock()  # held through `stop`, so that a second caller waits
        self._stopped = False
        self.returncode: int | None = None
        self.exited = threading.Event()
        self._starter: int | None = threading.get_ident()  # until the program runs
        reset_after_fork(self._after_fork)
        # gevent's Popen runs the fork hooks. One start that waited there for another could
        # deadlock on the lock of another hook, or make filelock refuse the next fork.
        gate = contextlib.nullcontext() if is_under_gevent() else no_fork
        with gate, contextlib.ExitStack() as undo, contextlib.ExitStack() as theirs:
            undo.callback(self.release)
            its_stdin, self.stdin = self._pipe()
            self.stdout, its_stdout = self._pipe()
            self.stderr, its_stderr = self._pipe()
            self.gone, self._alive = self._pipe()
            for descriptor in (its_stdin, its_stdout, its_stderr):
                theirs.callback(descriptor.close)
            self._popen = subprocess.Popen(
                command,
                stdin=its_stdin.number,
                stdout=its_stdout.number,
                stderr=its_stderr.number,
                env=env,
                cwd=cwd,
                # Its own session, so that Ctrl-C in a notebook interrupts the call and not the
                # server. On Windows, a hidden console of its own does the same.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
            self._starter = None
            undo.callback(self._undo_start)
            self.pid = self._popen.pid
            self._tree = ProcessTree(self._popen)
            # Ends when the process does, which `stop` sees to.
            self._reaper = start_thread(f"reaper {self.pid}", self._reap)
            undo.pop_all()

    def stop(self, close_stdin: Callable[[], object]) -> None:
        """End the tree: first its input, then TERM, then KILL."""
        with self._stopping:
            if self._stopped:
                return
            try:
                self._tree.find_descendants()
                close_stdin()
                self.exited.wait(_GRACE_AFTER_EOF)
                self._tree.terminate()
            finally:  # Ctrl-C shortens the wait, but the tree is still killed
                self._tree.kill()
                self._stopped = True
            join_threads([self._reaper], 1.0)

    def release(self) -> None:
        """Close our ends of the pipes."""
        for descriptor in self._descriptors:
            descriptor.close()

    def _undo_start(self) -> None:
        if not self._stopped:  # as it is in a forked child, which must leave the program alone
            self._popen.kill()
            self._popen.wait()

    def _after_fork(self) -> None:
        if self._starter == threading.get_ident():
            return  # this child is about to become the program, and needs its pipes
        # Otherwise the server would not see its input end while this child lives.
        self.release()
        self._stopping, self._stopped = threading.RLock(), True
        if self._starter is None:
            self._popen.returncode = 0  # not ours to reap, nor to be warned about

    def _pipe(self) -> tuple[Descriptor, Descriptor]:
        reading, writing = os.pipe()
        ends = Descriptor(reading), Descriptor(writing)
        self._descriptors += ends
        return ends

    def _reap(self) -> None:
        self.returncode = self._tree.wait()
        self.exited.set()
        self._alive.close()


_LONGEST_LINE = 8192
_KEPT_LINES = 10
_SHORTEST_SECRET = 6  # hiding a shorter text would garble the output


def _secrets_of(command: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """What to hide in a server's output. Servers print their settings, and launchers the command.

    The longest comes first, since one may contain another.
    """
    named = list(env.items())
    for option, word in itertools.pairwise(command):
        if option.startswith("-") and "=" not in option and not word.startswith("-"):
            named.append((option, word))
        setting = re.match(r"([\w-]+)[=:]\s*(?:Bearer )?(?!//)(.*)", word)  # or a header
        if setting:
            named.append((setting[1], setting[2]))
    for text in (*command, *env.values()):
        named += re.findall(r"[?&]([\w-]+)=([^&#\s\"']*)", text)  # a URL's query
        named += re.findall(r'"([\w-]+)":\s*"(?:Bearer )?([^"]*)"', text)  # settings as JSON
    secrets = {line for name, value in named if is_secret(name) for line in value.splitlines()}
    for text in (*command, *env.values()):
        if "://" in text:
            secrets.update(re.findall(r"://[^\s:/@]*:([^\s/]*)@", text))  # a password in a URL
    return sorted((one for one in secrets if len(one) >= _SHORTEST_SECRET), key=len, reverse=True)


class Output:
    """The log and the bounded tail of one stream of a server."""

    def __init__(
        self, server: str, stream: str, command: Sequence[str], env: Mapping[str, str]
    ) -> None:
        self._server = server
        self._log = logging.getLogger(f"mcpkit.{stream}")
        self._command = command
        self._env = env
        self._tail: tuple[str, ...] = ()  # replaced whole, so any thread may read it

    @functools.cached_property
    def _secrets(self) -> list[str]:
        return _secrets_of(self._command, self._env)

    def drain(self, chunks: Iterable[bytes]) -> None:
        for line in split_lines(chunks, _LONGEST_LINE):
            if isinstance(line, Overflow):
                self.add(line.end or line.start)
            else:
                self.add(line)

    def add(self, line: bytes | bytearray) -> None:
        text = line[:_LONGEST_LINE].decode(errors="replace").rstrip()
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        text = printable(text)
        if text:
            self._tail = (*self._tail[1 - _KEPT_LINES :], text[:300])
            self._log.info("%s: %s", self._server, text)

    def tail(self) -> str:
        return "\n".join(self._tail)

    def quoted(self, heading: str) -> str:
        """The tail under a heading, to append to an error; nothing if it is empty."""
        return "\n  ".join((f"\n{heading}", *self._tail)) if self._tail else ""
