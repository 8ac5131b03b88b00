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
from mcpkit.client.middleware import AnsweredElsewhere
from mcpkit.client.performer import InChain, find_owner
from mcpkit.concurrency.futures import Steps
from mcpkit.errors import (
    OUTCOME,
    UNKNOWN,
    InvalidArguments,
    InvalidResult,
    MCPError,
    ToolError,
    mark_unsent,
)
from mcpkit.journal.book import Book
from mcpkit.journal.claims import Claim
from mcpkit.journal.clerk import Clerk, KeyedCall
from mcpkit.journal.header import under
from mcpkit.journal.once import claim_or_find, finish, recorded, send_or_collect, surely
from mcpkit.journal.outcomes import (
    UNSENT,
    Outcome,
    cancelled,
    is_task_lost,
    outcome_of_error,
    outcome_of_result,
    withhold_result,
)
from mcpkit.journal.record import StoredCall
from mcpkit.journal.rule import NOT_BEGUN
from mcpkit.text import excerpt
from mcpkit.types import Json, ToolResult, as_object


class Requests:
    """The tool requests that middleware makes for one call of `tool`, and how they ended.

    Args:
        book: Given if the call has a key of the user's, which a renamed tool must not reuse.

    Attributes:
        main: The tool whose request stands for the call: the first to be sent that is `tool`
            itself, or is not harmless. Only its task is recorded, or collected.
        lock: Held for `admit` and `send_once`, since middleware may send from several threads.
        has_ended: The call is over, and nothing more is sent.
    """

    def __init__(self, tool: str, book: Book | None = None) -> None:
        self.tool = tool
        self.main: str | None = None
        self.lock = threading.Lock()
        self.has_ended = False
        self._book = book
        self._was_named_sent = False
        # For each tool whose request matters: its last arguments, and how that request ended.
        self._tries: dict[str | None, tuple[Json, Outcome]] = {}

    def admit(self, chain: Chain, call: Call) -> Steps[bool]:
        """Whether the request matters, and is no harmless extra. It may block.

        Raises:
            ConfigError: It replaces `tool`, and the key may have a record under its own name.
        """
        if call.tool == self.tool:
            self._was_named_sent = True
        elif (yield from chain.may_repeat(call)):
            return False
        elif self._book and not self._was_named_sent:
            self._book.register(str(call.tool), under(self.tool), self._book.begin())
        self.main = self.main or call.tool
        return True

    def has_begun(self, tool: str | None) -> bool:
        return tool in self._tries and self._tries[tool][1].status not in NOT_BEGUN

    def send_once(
        self, chain: Chain, call: Call, steps: Steps[Json], has_task: Callable[[], bool]
    ) -> Steps[Json]:
        """Run `steps`, which send `call`. A repeat that is not safe gets the first outcome."""
        arguments = call.params.get("arguments", {})
        last_arguments, last = self._tries.get(call.tool, (arguments, UNSENT))
        if self.has_begun(call.tool) and not (yield from surely(chain.may_repeat(call))):
            if arguments != last_arguments:
                raise _sent_with_other_arguments(call)
            if last.error:
                raise last.error
            result: Json = copy.deepcopy(last.result)
            return result

        # This comes before the check, so a call that ends meanwhile is not recorded as unsent.
        self._tries[call.tool] = arguments, cancelled()
        if self.has_ended:
            raise concurrent.futures.CancelledError
        try:
            result = yield from steps
        except MCPError as error:
            if isinstance(error, InvalidResult):  # middleware gets no result that it could redact
                withhold_result(error)
            outcome = outcome_of_error(error, call.tool == self.main and has_task())
            if outcome.status in NOT_BEGUN and last.status not in NOT_BEGUN:
                outcome = last
            self._tries[call.tool] = arguments, outcome
            raise
        self._tries[call.tool] = arguments, outcome_of_result(copy.deepcopy(result))
        return result

    def end(self, seen: Outcome) -> Outcome:
        """What the caller sees, unless that hides whether the tool ran. Then it is the truth."""
        self.has_ended = True
        outcomes = {tool: outcome for tool, (_, outcome) in self._tries.copy().items()}
        statuses = {outcome.status for outcome in outcomes.values()}
        if statuses == {"unsent"}:
            unsent = next(iter(outcomes.values()))
            if isinstance(seen.error, MCPError) and seen.error is unsent.error:
                # If a lookup came first, the error was taken for one that may follow a run.
                seen.error.outcome_unknown = False
                mark_unsent(seen.error, True)
            return unsent
        for tool in self.main, self.tool:
            if outcomes.get(tool, UNSENT).status == "unknown" and seen.status != "unknown":
                return _without_answer(outcomes[tool])
        if seen.status in NOT_BEGUN and statuses - NOT_BEGUN:
            return seen._replace(status="failed")
        return seen


def _without_answer(unknown: Outcome) -> Outcome:
    """Middleware has held back what the server said, so that must not be stored or shown."""
    if unknown.error and not is_task_lost(unknown.error):
        return unknown
    message = "Middleware answered in place of a call that may have run."
    return Outcome("unknown", None, MCPError(message, outcome_unknown=True))


@dataclasses.dataclass(slots=True)
class MiddlewareWatch(Keyed):
    """The ``key=`` of a call that is claimed before middleware runs, by a batch or an agent.

    They record what the call gives or raises, so that must not hide whether the tool ran.

    Attributes:
        earlier_task: If set, its result answers the main request, for middleware to edit.
        check: Given each request that matters. It may refuse it.
        may_answer_unsent: An answer in place of a request that was not sent is the outcome.
    """

    requests: Requests
    on_task: Callable[[str], None]
    earlier_task: str | None = None
    check: Callable[[Call], None] = lambda _: None
    may_answer_unsent: bool = False
    _is_collected: bool = False
    _has_new_task: bool = False

    def around_middleware(self, send: Send, call: Call) -> Steps[Json]:
        try:
            result = yield from send(call)
            if self._is_task_left() and result.get("isError"):
                raise tool_error(call, ToolResult(result))
        except MCPError as error:
            if self._is_task_left():  # this failure is not the task's, so the record must stay
                mark_unsent(error, True)
            seen = outcome_of_error(error, self._has_task())
            status = self.requests.end(seen).status
            if status == "unsent":
                mark_unsent(error, True)
            elif status != seen.status:
                error.outcome_unknown = True
            raise
        seen = outcome_of_result(result)
        truth = self.requests.end(seen)
        if truth.status == seen.status or (truth.status == "unsent" and self.may_answer_unsent):
            return result
        # With no error, the result is another request's refusal, although the tool has run.
        raise truth.error or ToolError(ToolResult(result).text, server=call.server)

    def _is_task_left(self) -> bool:
        return self.earlier_task is not None and not self._is_collected

    def _has_task(self) -> bool:
        return self._has_new_task or self.earlier_task is not None

    def send(self, chain: Chain, send: Send, call: Call) -> Steps[Json]:
        if call.tool is not None:
            with self.requests.lock:
                if (yield from self.requests.admit(chain, call)):
                    self.check(call)
                    return (yield from self._send_once(chain, send, call))
        return (yield from send(call.with_options(key=None)))

    def _send_once(self, chain: Chain, send: Send, call: Call) -> Steps[Json]:
        is_main = call.tool == self.requests.main
        unwatched = call.with_options(key=None)
        if self.earlier_task and not is_main:
            raise _may_have_been_sent(call)
        if self.earlier_task and not self.requests.has_begun(call.tool):
            self._is_collected = True
            steps = chain.collect_task(send, unwatched, self.earlier_task)
        else:
            steps = _later(send, call if is_main else unwatched)
        return self.requests.send_once(chain, call, steps, self._has_task)

    def task_started(self, task_id: str) -> None:
        self._has_new_task = True
        self.on_task(task_id)


class KeyAroundMiddleware(Keyed):
    """The ``key=`` of one single call.

    It is claimed below the middleware, which may refuse it or choose its user. Its outcome is
    recorded above.
    """

    def __init__(self, clerk: Clerk, key: str, tool: str) -> None:
        self._clerk, self._key = clerk, key
        self._requests = Requests(tool, clerk.book)
        self._arguments: Json = {}
        self._claim: Claim | None = None
        self._found: StoredCall | None = None
        self._earlier_task: str | None = None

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
            outcome = self._requests.end(cancelled())
            if self._claim:
                self._clerk.end(self._claim, outcome)
            raise
        if self._found:
            return recorded(self._found, call.server)
        outcome = yield from self._finish(call, outcome_of_result(result), None)
        if outcome.status == "unknown" and result.get("isError"):  # its ToolError must say so
            return result | {"_meta": as_object(result.get("_meta")) | {OUTCOME: UNKNOWN}}
        return result

    def _finish(self, call: Call, seen: Outcome, error: Exception | None) -> Steps[Outcome]:
        outcome = self._requests.end(seen)
        if self._claim:
            yield from finish(self._clerk, self._claim, outcome, error, call.deadline)
        return outcome

    # Below it. These steps run in the middleware's thread, and may block.

    def send(self, chain: Chain, send: Send, call: Call) -> Steps[Json]:
        call = call.with_options(key=None)
        if call.tool is None:
            return (yield from send(call))
        with self._requests.lock:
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
                if self._requests.has_ended:
                    self._clerk.end(found, UNSENT)
        if self._found:
            raise AnsweredElsewhere

    def _send_once(self, chain: Chain, send: Send, call: Call) -> Steps[Json]:
        claim = self._claim
        assert claim
        if call.tool != self._requests.main:
            if self._earlier_task and self._earlier_task == claim.task:
                raise _may_have_been_sent(call)
            steps = _later(send, call)
        else:
            steps = self._send_main(
                claim, InChain(chain, call, send), self._requests.has_begun(call.tool)
            )
        return self._requests.send_once(chain, call, steps, lambda: claim.task is not None)

    def _send_main(self, claim: Claim, performer: InChain, is_repeat: bool) -> Steps[Json]:
        if is_repeat:
            claim.task = None
        return (yield from send_or_collect(self._clerk, claim, performer))


def _later(send: Send, call: Call) -> Steps[Json]:
    """Steps that do nothing until they are run, which is not so for every link."""
    return (yield from send(call))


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
        "That request was not sent, but the first may have run.",
        server=call.server,
    )
