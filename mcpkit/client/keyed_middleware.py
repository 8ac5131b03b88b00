"""Recorded calls on a client with middleware, which may edit, repeat or replace a request.

A record is of the call as its caller knows it: the tool and arguments that were given, and the
outcome that middleware gave back. So single calls and batches can share it, and a recorded outcome
never passes through middleware again.
"""

from __future__ import annotations

import concurrent.futures
import copy
import dataclasses
import threading
from collections.abc import Callable

from mcpkit.client.call import Call, Keyed, Send
from mcpkit.client.chain import Chain, tool_error
from mcpkit.client.keys import InChain, find_owner
from mcpkit.client.middleware import AnsweredElsewhere
from mcpkit.concurrency.futures import Steps
from mcpkit.errors import InvalidArguments, MCPError, mark_unsent
from mcpkit.journal.claims import Claim
from mcpkit.journal.clerk import Clerk, KeyedCall
from mcpkit.journal.header import under
from mcpkit.journal.once import claim_or_find, finish, recorded, send_or_collect
from mcpkit.journal.outcomes import UNSENT, Outcome, cancelled, outcome_of_error, outcome_of_result
from mcpkit.journal.record import StoredCall
from mcpkit.text import excerpt
from mcpkit.types import Json, ToolResult

_NOT_BEGUN = {"unsent", "refused"}


class Requests:
    """Sorts the tool requests that middleware makes for one call of `tool`.

    Attributes:
        main: The tool whose request stands for the call: the first to be sent that is `tool`
            itself, or is not harmless. Only its task is recorded, or collected.
    """

    def __init__(self, clerk: Clerk, tool: str, has_key: bool) -> None:
        self.tool = tool
        self.main: str | None = None
        self._clerk, self._has_key = clerk, has_key
        self._was_named_sent = False

    def admit(self, chain: Chain, call: Call) -> Steps[bool]:
        """Whether the request matters, and is no harmless extra. It may block.

        Raises:
            ConfigError: It replaces `tool`, and the key may have a record under its own name.
        """
        if call.tool == self.tool:
            self._was_named_sent = True
        elif (yield from chain.may_repeat(call)):
            return False
        elif self._has_key and not self._was_named_sent:
            book = self._clerk.book
            book.register(str(call.tool), under(self.tool), book.begin())
        self.main = self.main or call.tool
        return True


@dataclasses.dataclass(slots=True)
class MiddlewareWatch(Keyed):
    """The ``key=`` of a call that is claimed before middleware runs, by a batch or an agent.

    Attributes:
        earlier_task: If set, its result answers the main request, for middleware to edit.
        check: Given each request. It may refuse it.
    """

    requests: Requests
    on_task: Callable[[str], None]
    earlier_task: str | None
    check: Callable[[Call], None] = lambda _: None
    _is_collected: bool = False

    def around_middleware(self, send: Send, call: Call) -> Steps[Json]:
        try:
            result = yield from send(call)
            if self._is_task_left() and result.get("isError"):
                raise tool_error(call, ToolResult(result))
        except MCPError as error:
            if self._is_task_left():  # this failure is not the task's, so the record must stay
                mark_unsent(error, True)
            raise
        return result

    def _is_task_left(self) -> bool:
        return self.earlier_task is not None and not self._is_collected

    def send(self, chain: Chain, send: Send, call: Call) -> Steps[Json]:
        self.check(call)
        unwatched = call.with_options(key=None)
        if call.tool is None or not (yield from self.requests.admit(chain, call)):
            return (yield from send(unwatched))
        if self.earlier_task is None:
            return (yield from send(call if call.tool == self.requests.main else unwatched))
        if self._is_collected:
            raise _may_have_been_sent(call)
        self._is_collected = True
        return (yield from chain.collect_task(send, unwatched, self.earlier_task))

    def task_started(self, task_id: str) -> None:
        self.on_task(task_id)


class KeyAroundMiddleware(Keyed):
    """The ``key=`` of one single call.

    It is claimed below the middleware, which may refuse it or choose its user. Its outcome is
    recorded above.
    """

    def __init__(self, clerk: Clerk, key: str, tool: str) -> None:
        self._clerk, self._key = clerk, key
        self._requests = Requests(clerk, tool, has_key=True)
        self._arguments: Json = {}
        self._lock = threading.Lock()  # middleware may send from several threads
        self._claim: Claim | None = None
        self._found: StoredCall | None = None
        self._earlier_task: str | None = None
        # For each tool whose request matters: its last arguments, and how that request ended.
        self._tries: dict[str | None, tuple[Json, Outcome]] = {}
        self._has_ended = False

    # Above the middleware.

    def around_middleware(self, send: Send, call: Call) -> Steps[Json]:
        self._arguments = copy.deepcopy(call.params["arguments"])  # middleware may edit them
        try:
            result = yield from send(call)
        except Exception as error:
            if self._found is None:
                had_task = bool(self._claim and self._claim.task)
                yield from self._finish(call, outcome_of_error(error, had_task), error)
                raise
        except BaseException:  # Ctrl-C, or cancel()
            self._has_ended = True
            if self._claim:
                self._clerk.end(self._claim, self._to_record(cancelled()))
            raise
        if self._found:
            return recorded(self._found, call.server)
        yield from self._finish(call, outcome_of_result(result), None)
        return result

    def _finish(self, call: Call, seen: Outcome, error: Exception | None) -> Steps[None]:
        self._has_ended = True
        if self._claim:
            yield from finish(self._clerk, self._claim, self._to_record(seen), error, call.deadline)

    def _to_record(self, seen: Outcome) -> Outcome:
        """What the caller sees, unless that hides whether the tool ran."""
        statuses = {tool: outcome.status for tool, (_, outcome) in self._tries.copy().items()}
        if set(statuses.values()) == {"unsent"}:
            return UNSENT
        if statuses.get(self._requests.main) == "unknown" and seen.status != "unknown":
            return Outcome("unknown")
        if seen.status in _NOT_BEGUN and set(statuses.values()) - _NOT_BEGUN:
            return seen._replace(status="failed")
        return seen

    # Below it. These steps run in the middleware's thread, and may block.

    def send(self, chain: Chain, send: Send, call: Call) -> Steps[Json]:
        call = call.with_options(key=None)
        if call.tool is None:
            return (yield from send(call))
        with self._lock:
            matters = yield from self._requests.admit(chain, call)
            if matters or not _is_lookup(call, self._requests.tool):
                yield from self._claim_once(chain, send, call)
            if matters:
                return (yield from self._send_once(chain, send, call))
        return (yield from send(call))

    def _claim_once(self, chain: Chain, send: Send, call: Call) -> Steps[None]:
        if self._claim is None and self._found is None:
            owner = yield from find_owner(chain, call)
            as_sent = call.params.get("arguments", {}) if self._requests.main else None
            tool = self._requests.tool
            keyed_call = KeyedCall(tool, self._key, self._arguments, owner, as_sent=as_sent)
            found = yield from claim_or_find(self._clerk, keyed_call, InChain(chain, call, send))
            if isinstance(found, StoredCall):
                self._found = found
            else:
                self._claim, self._earlier_task = found, found.task
                if self._has_ended:
                    self._clerk.end(found, UNSENT)
        if self._found:
            raise AnsweredElsewhere

    def _send_once(self, chain: Chain, send: Send, call: Call) -> Steps[Json]:
        """Middleware that tries a request again is given what became of the first."""
        assert self._claim
        arguments = call.params.get("arguments", {})
        last_arguments, last = self._tries.get(call.tool, (arguments, UNSENT))
        if last.status not in _NOT_BEGUN:
            if arguments != last_arguments:
                raise _sent_with_other_arguments(call)
            if last.status != "unknown" or not (yield from chain.may_repeat(call)):
                if last.error:
                    raise last.error
                result: Json = copy.deepcopy(last.result)
                return result

        is_main = call.tool == self._requests.main
        if not is_main and self._earlier_task and self._earlier_task == self._claim.task:
            raise _may_have_been_sent(call)
        # This comes before the check, so a call that ends meanwhile is not recorded as unsent.
        self._tries[call.tool] = arguments, cancelled()
        if self._has_ended:
            raise concurrent.futures.CancelledError
        performer = InChain(chain, call, send)
        steps = send_or_collect(self._clerk, self._claim, performer) if is_main else send(call)
        try:
            result = yield from steps
        except MCPError as error:
            outcome = outcome_of_error(error, had_task=is_main and self._claim.task is not None)
            is_still_unknown = last.status == "unknown" and outcome.status in _NOT_BEGUN
            self._tries[call.tool] = arguments, last if is_still_unknown else outcome
            raise
        self._tries[call.tool] = arguments, outcome_of_result(copy.deepcopy(result))
        return result


def _is_lookup(harmless: Call, tool: str) -> bool:
    """Whether a harmless request cannot stand for `tool`, which is listed as not harmless."""
    listing = harmless.session.catalog.last_tools()
    listed = listing and listing.by_name.get(tool)
    return bool(listed and not listed.idempotent and not harmless.options.retry.idempotent)


def _may_have_been_sent(call: Call) -> MCPError:
    return MCPError(
        f'After the task of an earlier run, middleware sends "{excerpt(str(call.tool))}". That run '
        "may have sent it too, so it was not sent now. Find out what ran, and settle the call with "
        "mcpkit.Journal or `mcpkit journal`.",
        server=call.server,
        outcome_unknown=True,
    )


def _sent_with_other_arguments(call: Call) -> InvalidArguments:
    return InvalidArguments(
        f'Middleware sends "{excerpt(str(call.tool))}" again under one key, with other arguments. '
        "That request was not sent. A new call needs a new key.",
        server=call.server,
    )
