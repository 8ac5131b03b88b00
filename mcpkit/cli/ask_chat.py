"""The turns of `mcpkit ask`, and carrying one on that was cut short."""

from __future__ import annotations

import contextlib

import click

from mcpkit.agent import AgenticLoop, RunResult
from mcpkit.agent.calls import unique_id
from mcpkit.agent.stored import StoredConversations, name_of
from mcpkit.cli.ask_screen import Screen
from mcpkit.cli.reporting import ToolMayHaveRun
from mcpkit.deadline import Deadline
from mcpkit.errors import MCPError
from mcpkit.journal.ledger import Ledger
from mcpkit.lifecycle import lazy_import
from mcpkit.storage.records import open_store
from mcpkit.text import excerpt, printable
from mcpkit.types import Json

_UNFINISHED = {
    "length": "The answer was cut off at the model's token limit. See --max-tokens.",
    "refusal": "The model refused to answer.",
    "max_iterations": "The model was still calling tools. To allow more, raise --max-iterations.",
    "timeout": "The run took too long. To allow more, raise --run-timeout.",
    "paused": "The run waits for a decision, which another program must give.",
}


class Chat:
    """One conversation. With a `session` it is kept in `store`, and otherwise in memory.

    A stored turn has a key, which is kept until its result has been shown. So the same prompt, or
    none, carries on a turn that was cut short, even if that was just after its last reply.
    """

    def __init__(
        self, loop: AgenticLoop, screen: Screen, session: str | None, store: str | None
    ) -> None:
        self._loop = loop
        self._screen = screen
        self._session = session or "chat"
        self._records = None if store is None else open_store(store)

    def ask_once(self, prompt: str | None) -> None:
        """One turn for a script, which must be able to tell that a call may have run."""
        try:
            result = self._ask(prompt)
        except (MCPError, KeyboardInterrupt) as error:
            _check_known(_run_so_far(error), printable(str(error)))
            raise
        _check_known(result, _UNFINISHED.get(result.finish_reason, ""))
        _check_finished(result)

    def _ask(self, prompt: str | None) -> RunResult:
        """One turn; with no `prompt`, the one that was cut short."""
        key = None
        if turn := self._stored_turn(prompt):
            prompt, key = turn["prompt"], turn["key"]
        self._screen.begin_run()
        try:
            result = self._loop.run(prompt, self._session, key=key)
        except (MCPError, KeyboardInterrupt) as error:
            self._screen.show_result(_run_so_far(error), error)
            raise
        finally:
            self._screen.end_line()
        self._screen.show_result(result)
        if self._records and result.finish_reason not in ("timeout", "paused"):
            self._records.update(_turn_key(self._session), lambda turn: _unless(turn, key))
        return result

    def talk(self) -> None:
        """Take prompts from the terminal until Ctrl-D, or Ctrl-C at the prompt."""
        with contextlib.suppress(ImportError), lazy_import("readline"):
            import readline  # noqa: F401  (it gives `input` editing and a history)

        click.echo("Ctrl-C stops a run, and Ctrl-D leaves.", err=True)
        is_cut_short = False
        if self.unfinished_turn():
            click.echo("Carrying on with the run that was cut short.", err=True)
            is_cut_short = not self._try(None)
        while True:
            try:
                prompt = self._screen.read_prompt()
            except (EOFError, KeyboardInterrupt):
                click.echo(err=True)
                return
            if prompt or is_cut_short:
                is_cut_short = not self._try(prompt or None)

    def _try(self, prompt: str | None) -> bool:
        """Whether the turn finished. If not, the chat goes on all the same."""
        try:
            _check_finished(self._ask(prompt))
            return True
        except KeyboardInterrupt:
            told = "\nStopped."
        except (MCPError, click.ClickException) as error:
            told = f"Error: {printable(str(error))}"
        click.echo(f"{told} Press Enter to carry on, or give a new prompt.", err=True)
        return False

    def _stored_turn(self, prompt: str | None) -> Json | None:
        if self._records is None or prompt is None:
            return self.unfinished_turn()

        def same_or_new(turn: Json | None) -> Json:
            if turn and turn["prompt"] == prompt:
                return turn
            return {"version": 1, "key": unique_id(), "prompt": prompt}

        return self._records.update(_turn_key(self._session), same_or_new)

    def unfinished_turn(self) -> Json | None:
        return self._records.get(_turn_key(self._session)) if self._records else None


def _run_so_far(error: BaseException) -> RunResult:
    result = getattr(error, "result", None)
    return result if isinstance(result, RunResult) else RunResult()


def _check_known(result: RunResult, cause: str) -> None:
    for call in result.tool_calls:
        if call.outcome_unknown and not (call.tool and call.tool.read_only):
            doubt = f'A call of "{excerpt(call.name)}" may have run. Find out before you repeat it.'
            raise ToolMayHaveRun(f"{cause} {doubt}".lstrip())


def _check_finished(result: RunResult) -> None:
    if result.finish_reason != "stop":
        ended = f"The run ended as {result.finish_reason}."
        raise click.ClickException(_UNFINISHED.get(result.finish_reason, ended))


def forget_session(session: str, store: str) -> None:
    with contextlib.closing(Ledger(store)) as ledger:
        StoredConversations(ledger).forget(name_of("session", session), Deadline(None))
        ledger.records.take(_turn_key(session))


def _turn_key(session: str) -> str:
    return f"agent:{name_of('session', session)}:ask"


def _unless(turn: Json | None, key: str | None) -> Json | None:
    """Another process may have begun a turn of its own meanwhile."""
    return None if turn and turn["key"] == key else turn
