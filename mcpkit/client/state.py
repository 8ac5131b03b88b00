"""What a client holds in one process, and how mcpkit's other parts reach it."""

from __future__ import annotations

import _thread
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from mcpkit.client.call import Call, CallOptions, new_call
from mcpkit.client.chain import Chain
from mcpkit.client.session import Session
from mcpkit.client.sessions import SessionTable
from mcpkit.concurrency.futures import Inbox
from mcpkit.deadline import Seconds
from mcpkit.lifecycle import close_at_exit, reset_after_fork

if TYPE_CHECKING:
    from mcpkit.journal.ledger import Ledger

# A forked child keeps its parent's chains out of the collector's reach: cleaning one up would
# take locks that no thread here will ever release.
_inherited: list[Chain] = []


class ClientState:
    """Holds the chain of a client and its views, and through it their sessions and threads.

    A forked child replaces the chain whole. It is made on first use, since gunicorn's gevent worker
    patches the locks only after its fork.

    Attributes:
        ledger: That of ``store=``. It is closed last, so that it records how the calls ended.
        chain: None until it is first needed in this process.
    """

    def __init__(self, make_chain: Callable[[], Chain], ledger: Ledger | None) -> None:
        self.chain: Chain | None = None
        self.ledger = ledger
        self._make_chain = make_chain
        self._closed_before_fork = False
        self._lock = threading.Lock()  # guards the making of the chain
        reset_after_fork(self._after_fork)

    @property
    def closed(self) -> bool:
        return self.chain.closed if self.chain else self._closed_before_fork

    def start(self) -> Chain:
        """The chain, made if need be. Making it connects nothing, and starts no thread."""
        with self._lock:
            if self.chain is None:
                chain = self._make_chain()
                if self.ledger:
                    chain.sessions.after_close.append(self.ledger.close)
                if self._closed_before_fork:
                    chain.sessions.close()
                # Pending calls hold the chain, so a forgotten client is closed only after they end.
                weakref.finalize(chain, _close_in_background, chain.sessions).atexit = False
                self.chain = chain
            chain = self.chain
        close_at_exit(chain.sessions)
        return chain

    def _after_fork(self) -> None:
        self._lock = threading.Lock()
        if self.chain:
            self._closed_before_fork = self.chain.closed
            self.chain.sessions.disown()
            _inherited.append(self.chain)
            self.chain = None


class Internals:
    """One client or view as mcpkit's other parts use it, such as a group, a batch or a task.

    Attributes:
        state: That of the client, which its views share.
        defaults: What its calls get unless they say otherwise.
    """

    def __init__(self, name: str, state: ClientState, defaults: CallOptions) -> None:
        self.name = name
        self.state = state
        self.defaults = defaults
        self.ledger = state.ledger

    @property
    def chain(self) -> Chain:
        """Look it up at each use, since a fork replaces it."""
        return self.state.chain or self.state.start()

    @property
    def session(self) -> Session:
        """That of the client or view itself. Middleware may send its calls in another.

        Look it up at each use, since an idle one may be dropped.
        """
        return self.chain.sessions.find(self.defaults.identity)

    def new_request(self, method: str, timeout: Seconds, inbox: Inbox | None) -> Call:
        """A request that has no params, such as a listing."""
        options = self.defaults.for_request().updated(self.name, timeout=timeout)
        return new_call(self.name, method, {}, options, inbox)

    def mark_as_local(self) -> None:
        """Its tools are functions of the user's program: no cassette records them, and no span."""
        self.chain.is_recorded = self.chain.is_traced = False


class HasInternals:
    """The base of `Client`, by which modules that it imports can take one."""

    name: str
    _internals: Internals


def internals_of(client: HasInternals) -> Internals:
    """A function and no attribute, so that users do not see it among a client's names."""
    return client._internals


def _close_in_background(sessions: SessionTable) -> None:
    # The collector may run anywhere, even under the locks that `threading.Thread` needs.
    if sessions.is_running():
        _thread.start_new_thread(sessions.close, ())
