"""What the journal needs from a client: whose call it is, and a `Performer` that makes it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from mcpkit.client import recording
from mcpkit.client.call import Call, Keyed, Send
from mcpkit.client.chain import Chain
from mcpkit.concurrency.futures import Steps
from mcpkit.deadline import Deadline
from mcpkit.errors import Timeout
from mcpkit.jsonrpc.endpoint import client_closed
from mcpkit.types import Json


@dataclasses.dataclass(slots=True)
class TaskListener(Keyed):
    """The ``key=`` of a call that is recorded further up, which only needs to hear of its task."""

    on_task: Callable[[str], None]

    def task_started(self, task_id: str) -> None:
        self.on_task(task_id)


def describe_owner(chain: Chain, call: Call) -> tuple[Json, Json]:
    """The server and the user that a record of `call` belongs to. It may block, and log in."""
    if recording.is_replaying(chain):
        # Nothing runs in a replay, so its records must not pass for those of the real server.
        return {"cassette": chain.name}, chain.describe_user(call, lambda _: "not run")
    return chain.describe_server(), chain.describe_user(call)


def find_owner(chain: Chain, call: Call) -> Steps[tuple[Json, Json]]:
    """`describe_owner` as steps."""
    _check_open(chain)
    if call.inbox is not None:  # these steps run in a thread that may block
        return describe_owner(chain, call)
    job = chain.scheduler.middleware.submit(describe_owner, chain, call, owner=call.identity)
    try:
        yield from chain.scheduler.sleep(call.deadline, unless=job)
    finally:
        job.cancel()
    if job.cancelled():
        _check_open(chain)
        late = f'The user of a call to "{call.server}" was not known in time. Nothing was sent.'
        raise Timeout(late, server=call.server)
    return job.result()


def _check_open(chain: Chain) -> None:
    if chain.closed:
        raise client_closed(chain.name)


class OnChain:
    """What every `Performer` of a client's call has."""

    def __init__(self, chain: Chain, call: Call) -> None:
        self.server, self.deadline = call.server, call.deadline
        self._chain, self._call = chain, call

    def may_repeat(self) -> Steps[bool]:
        return self._chain.may_repeat(self._call)

    def sleep(self, seconds: float) -> Steps[None]:
        yield from self._chain.scheduler.sleep(Deadline(seconds))
        _check_open(self._chain)


class InChain(OnChain):
    """Makes the call through the links below the key's."""

    def __init__(self, chain: Chain, call: Call, send: Send) -> None:
        super().__init__(chain, call)
        self._send = send

    def send(self, on_task: Callable[[str], None]) -> Steps[Json]:
        return self._send(self._call.with_options(key=TaskListener(on_task)))

    def collect(self, task_id: str) -> Steps[Json]:
        return self._chain.collect_task(self._send, self._call, task_id)
