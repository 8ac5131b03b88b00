"""Command lines, process trees and blocked sockets on Windows."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from mcpkit.lifecycle import call_blocking

_KILL_ON_JOB_CLOSE = 0x2000
_EXTENDED_LIMIT_INFORMATION = 9
_SET_QUOTA_AND_TERMINATE = 0x0101
_SYNCHRONIZE = 0x0010_0000
_INFINITE = -1
# PATHEXT also lists scripts such as .js and .py, which only the desktop's shell can start.
_EXTENSIONS = (".com", ".exe", ".bat", ".cmd")


def which(program: str, path: str) -> str | None:
    """Find a program that can be started, at its own path or else in the folders of `path`.

    `shutil.which` would look in the current folder first, where a cloned project may have put an
    npx.cmd. Depending on Python's version, it also misses "bin/server.cmd" for "bin/server", or
    takes the shell script that npm installs beside it.
    """
    is_complete = program.lower().endswith(_EXTENSIONS)
    names = [program] if is_complete else [program + extension for extension in _EXTENSIONS]
    listed = [folder.strip('"') for folder in path.split(";") if folder]
    folders = [""] if os.path.dirname(program) else listed
    files = (os.path.join(folder, name) for folder in folders for name in names)
    return next(filter(os.path.isfile, files), None)


def batch_command_line(words: Sequence[str], shell: str) -> str:
    """The line that runs a batch file such as npx.cmd, whose arguments cmd.exe reads as code."""
    for position, word in enumerate(words):
        if re.search(r'["%\r\n]', word):
            raise ValueError(
                f"argument {position} holds a quote, a percent sign or a line break, which cannot"
                " be passed safely to a batch file. Pass it in env=, or run the program directly"
            )
    # Inside quotes & | < > ^ are plain text. Final backslashes would escape the closing quote.
    quoted = " ".join('"' + re.sub(r"(\\+)\Z", r"\1\1", word) + '"' for word in words)
    return f'"{shell}" /d /v:off /s /c "{quoted}"'


def split_command_line(line: str) -> list[str]:
    import ctypes

    split = _library("shell32").CommandLineToArgvW
    split.restype = ctypes.POINTER(ctypes.c_wchar_p)
    count = ctypes.c_int()
    words = split(ctypes.c_wchar_p(line.strip() or '""'), ctypes.byref(count))
    try:
        return [words[index] for index in range(count.value)]
    finally:
        _library("kernel32").LocalFree(words)


def cancel_io(handle: int) -> None:
    """Make the reads and writes that any thread is blocked in on this socket fail."""
    import ctypes

    _library("kernel32").CancelIoEx(ctypes.c_void_p(handle), None)


class JobObject:
    """A child in a job object: it and its descendants end when we close the handle, or exit."""

    def __init__(self, child: subprocess.Popen[bytes]) -> None:
        import ctypes

        self._child = child
        self._kernel = kernel = _library("kernel32")
        kernel.CreateJobObjectW.restype = ctypes.c_void_p
        self._handle: Any = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        # JOBOBJECT_EXTENDED_LIMIT_INFORMATION, whose flags follow two 64-bit time limits.
        limits = (ctypes.c_uint32 * (36 if sys.maxsize > 2**32 else 28))()
        limits[4] = _KILL_ON_JOB_CLOSE
        size = ctypes.sizeof(limits)
        kernel.SetInformationJobObject(self._handle, _EXTENDED_LIMIT_INFORMATION, limits, size)
        kernel.OpenProcess.restype = ctypes.c_void_p
        process = ctypes.c_void_p(kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, child.pid))
        kernel.AssignProcessToJobObject(self._handle, process)
        kernel.CloseHandle(process)

    def wait(self) -> int:
        """Wait for the child to exit, and return its status."""
        import ctypes

        # gevent's own `wait` would keep one of the ten threads that also look up hosts' names.
        process = ctypes.c_void_p(self._kernel.OpenProcess(_SYNCHRONIZE, False, self._child.pid))
        call_blocking(self._kernel.WaitForSingleObject, process, _INFINITE)
        self._kernel.CloseHandle(process)
        status = self._child.wait()
        self.kill()  # a descendant could keep the pipes open, and their readers blocked
        return status

    def find_descendants(self) -> None:
        """The job holds them already."""

    def terminate(self) -> None:
        """Windows cannot ask a program that has no window to exit."""

    def kill(self) -> None:
        handle, self._handle = self._handle, None
        if handle:
            self._kernel.CloseHandle(handle)
        self._child.kill()


def _library(name: str) -> Any:
    import ctypes

    # Our own instance, so that setting `restype` disturbs no other user of the library.
    return ctypes.WinDLL(name)  # type: ignore[attr-defined]
