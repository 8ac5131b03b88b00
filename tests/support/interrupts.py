"""Ctrl-C at a chosen instant."""

import contextlib
import sys


@contextlib.contextmanager
def ctrl_c_on_winning(lock):
    """Interrupt this thread just as `lock.acquire` returns."""

    def interrupt(frame, event, function):
        if event == "c_return" and function == lock.acquire:
            raise KeyboardInterrupt

    sys.setprofile(interrupt)  # a built-in lock has no method to patch
    try:
        yield
    finally:
        sys.setprofile(None)
