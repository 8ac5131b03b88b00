"""`mcpkit mew join`: a person in a space, who chats and decides proposals line by line.

The console's own lines begin with "*" and chat with "<name>". Others' text is escaped and never
begins a line, so it can neither act on the terminal nor pass for a proposal.
"""

from __future__ import annotations

import contextlib
import io
import itertools
import json
import shutil
import sys
import threading
import unicodedata
from collections.abc import Callable, Iterator

import click

from mcpkit.concurrency.futures import Future
from mcpkit.concurrency.workers import Pool
from mcpkit.errors import InvalidArguments, MCPError, Timeout
from mcpkit.mew import Envelope, MEWParticipant, ParticipantInfo, ProposalClosed
from mcpkit.mew.proposals import OUTCOMES
from mcpkit.text import excerpt, suggestion
from mcpkit.types import Json, ToolResult, as_object, objects

HELP = """\
/who                  Who is here, and what each may send
/proposals            The open proposals
/show N               All of proposal N
/approve N [JSON]     Make the proposed request; with JSON, with those arguments instead
/reject N [REASON]    Say no
/to ID TEXT           Chat to one participant; the others still see it
/quit                 Leave, as Ctrl-D and Ctrl-C do
Any other line is chat. Begin it with // for a /."""

_PROMPT = "> "
_SHOWN = 2000  # characters of a proposal, a result or a chat message
_MAX_OPEN = 1000


class Console:
    """Commands run in the thread that calls `run`, and events on the participant's."""

    def __init__(self, participant: MEWParticipant, space: str, timeout: float) -> None:
        self._participant = participant
        self._space = space
        self._timeout = timeout
        self._screen = _Terminal()
        self._lock = threading.Lock()  # guards the next three
        self._open: dict[int, Envelope] = {}
        self._endings: dict[str, str] = {}  # of the latest that were closed, by number
        self._not_shown_whole: set[int] = set()
        self._is_welcomed = False
        self._numbers = itertools.count(1)
        self._approvals = Pool().lane("approvals", 16)  # a slow tool must not hold up the prompt
        self._unfinished: set[Future[None]] = set()
        self._commands: dict[str, Callable[[str], None]] = {
            "/who": self._who,
            "/proposals": self._list,
            "/show": self._show,
            "/approve": self._approve,
            "/reject": self._reject,
            "/to": self._chat_to,
            "/help": lambda _: self._screen.write(HELP),
        }
        participant.on_message(self._on_message)
        participant.on_presence(self._on_presence)
        participant.on_disconnect(self._on_disconnect)

    def run(self) -> None:
        """Join, and carry out commands until /quit or the end of the input."""
        with self._participant, contextlib.closing(self._approvals.pool):
            while (line := self._screen.read()) not in (None, "/quit"):
                if self._has_left():
                    return
                try:
                    self._carry_out(line or "")
                except MCPError as error:
                    self._say(str(error))
            for approval in self._unfinished.copy():
                approval.result()

    def _has_left(self) -> bool:
        """Whether we are out of the space for good. Raises the cause, unless it was an order."""
        try:
            self._participant.wait(timeout=0)
        except Timeout:
            return False
        return True

    # Commands.

    def _carry_out(self, line: str) -> None:
        name, rest = _split(line)
        if name in self._commands:
            self._commands[name](rest)
        elif line.startswith("/") and not line.startswith("//"):
            close = suggestion(name, [*self._commands, "/quit"])
            self._say(f"There is no command {name}.{close or ' Try /help.'}")
        elif line:
            self._participant.chat(line.removeprefix("/"))

    def _who(self, _: str) -> None:
        me = self._participant.participant_info
        for who in (me, *self._participant.participants.values()):
            kinds = ", ".join(dict.fromkeys(map(_capability, who.capabilities)))
            self._say(f"{_name(who.id)}{' (you)' if who is me else ''}: {excerpt(kinds, _SHOWN)}")

    def _list(self, _: str) -> None:
        with self._lock:
            proposals = dict(self._open)
        for number, proposal in proposals.items():
            self._announce(number, proposal)
        if not proposals:
            self._say("No proposal is open.")

    def _show(self, rest: str) -> None:
        number, proposal = self._find(rest)
        self._say(f"[{number}] {_describe(proposal)}")
        with self._lock:
            self._not_shown_whole.discard(number)

    def _approve(self, rest: str) -> None:
        which, given = _split(rest)
        number, proposal = self._find(which)
        if number in self._not_shown_whole:
            raise InvalidArguments(f"You have seen only its start. First: /show {number}")
        try:
            arguments = json.loads(given) if given else None
        except (ValueError, RecursionError):
            arguments = None
        if given and not isinstance(arguments, dict):
            raise InvalidArguments('New arguments are a JSON object, such as {"a": 1}.')
        approval = self._approvals.submit(lambda: self._fulfill(number, proposal, arguments))
        self._unfinished.add(approval)
        approval.watch(self._unfinished.discard)

    def _reject(self, rest: str) -> None:
        which, reason = _split(rest)
        self._participant.reject(self._find(which)[1], reason or "declined")

    def _chat_to(self, rest: str) -> None:
        name, text = _split(rest)
        if name not in (here := self._participant.participants) or not text:
            close = "" if name in here else suggestion(name, here)
            raise InvalidArguments(f"Write /to ID TEXT, with an id from /who.{close}")
        self._participant.chat(text, name)

    def _find(self, which: str) -> tuple[int, Envelope]:
        # The number is never optional: "the only one" could change while the person types.
        with self._lock:
            for number, proposal in self._open.items():
                if which == str(number):
                    return number, proposal
            if which in self._endings:
                raise ProposalClosed(f"[{which}] needs no decision. It {self._endings[which]}.")
            numbers = ", ".join(map(str, self._open)) or "there is none"
        raise InvalidArguments(f"Give the number of an open proposal: {numbers}.")

    def _fulfill(self, number: int, proposal: Envelope, arguments: Json | None) -> None:
        try:
            result = self._participant.fulfill(proposal, arguments=arguments, timeout=self._timeout)
        except ProposalClosed as error:
            return self._say(f"[{number}] needs no decision. {error}")
        except MCPError as error:
            return self._say(f"[{number}] failed: {error}")
        if "tools" in result:
            shown = f"{len(objects(result['tools']))} tools"
        else:
            shown = ToolResult(result).text or json.dumps(result, ensure_ascii=False)
        self._say(f"[{number}] {'failed' if result.get('isError') else 'result'}: {_cut(shown)}")

    # Events.

    def _on_message(self, envelope: Envelope) -> None:
        me = self._participant.participant_info.id
        if envelope.kind == "chat" and (envelope.sender != me or not self._screen.echoes):
            to = f" to {_names(envelope.to)}" if envelope.to else ""
            text = _cut(str(envelope.payload.get("text")))
            self._screen.write_escaped(f"<{_name(envelope.sender)}{to}> {text}")
        elif envelope.kind == "mcp/proposal":
            self._on_proposal(envelope, me)
        elif envelope.kind in OUTCOMES and (cause := envelope.correlation_id):
            by, anyone = envelope.sender, envelope.kind != "mcp/withdraw"
            how = f"was {OUTCOMES[envelope.kind]} by {'you' if by == me else _name(by)}"
            self._close(how, lambda one: one.id == cause and (anyone or one.sender == by))
        elif envelope.kind == "system/welcome" and not self._is_welcomed:  # a grant brings more
            self._is_welcomed = True
            others = _names(list(self._participant.participants)) or "nobody else"
            self._say(f"You are {_name(me)} in {self._space}, with {others}. Try /help.")

    def _on_proposal(self, proposal: Envelope, me: str) -> None:
        asks_for_our_tools = proposal.to == [me] and proposal.payload == {"method": "tools/list"}
        if asks_for_our_tools and self._participant.can_send("mcp/request", proposal.payload):
            # We offer none, so the person has nothing to decide.
            self._approvals.submit(lambda: self._participant.fulfill(proposal))
            return
        with self._lock:
            number = next(self._numbers)
            self._open[number] = proposal
            if len(_describe(proposal)) > _SHOWN:
                self._not_shown_whole.add(number)
        self._close("was dropped: too many are open", lambda _: len(self._open) > _MAX_OPEN)
        self._announce(number, proposal)

    def _on_presence(self, event: str, who: ParticipantInfo) -> None:
        self._say(f"{_name(who.id)} has {'joined' if event == 'join' else 'left'}.")
        if event == "leave":
            self._close("ended when its proposer left", lambda one: one.sender == who.id)

    def _on_disconnect(self, error: MCPError) -> None:
        self._is_welcomed = False
        self._say(f"Disconnected: {error}")
        self._close("ended with the connection", lambda _: True)

    def _close(self, how: str, fits: Callable[[Envelope], bool]) -> None:
        with self._lock:
            for number, proposal in list(self._open.items()):
                if fits(proposal):
                    del self._open[number]
                    self._not_shown_whole.discard(number)
                    self._endings[str(number)] = how
                    self._endings.pop(str(number - _MAX_OPEN), None)
                    self._say(f"[{number}] {how}.")

    def _announce(self, number: int, proposal: Envelope) -> None:
        text = _describe(proposal)
        first = f"/show {number}, then " if len(text) > _SHOWN else ""
        self._say(f"[{number}] {_cut(text)}\n{first}/approve {number} or /reject {number} [REASON]")

    def _say(self, text: str) -> None:
        self._screen.write_escaped(f"* {text}")


class _Terminal:
    """Reads lines, and prints above the one that is being typed. Any thread may print."""

    def __init__(self) -> None:
        self.echoes = sys.stdin.isatty() and sys.stdout.isatty()
        self._lock = threading.Lock()  # keeps each message whole
        self._is_reading = False
        self._typed: Callable[[], str] | None = None
        if isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(errors="replace")
        if self.echoes:
            with contextlib.suppress(ImportError):  # Windows has no readline
                import readline

                self._typed = readline.get_line_buffer

    def read(self) -> str | None:
        """The next line, or None at the end of the input."""
        self._is_reading = True
        try:
            return input(_PROMPT if self._typed else "").lstrip("\ufeff").strip()
        except EOFError:
            return None
        finally:
            self._is_reading = False

    def write(self, text: str) -> None:
        with self._lock:
            if self._typed and self._is_reading:
                # Erase the prompt's line, and draw it again below the text.
                sys.stdout.write(f"\r\x1b[K{text}\n{_PROMPT}{self._typed()}")
                sys.stdout.flush()
            else:
                click.echo(text)

    def write_escaped(self, text: str) -> None:
        """Spell out what is invisible. Lines after the first are indented, wrapped ones too."""
        width = max(shutil.get_terminal_size().columns - 6, 20) if self.echoes else sys.maxsize
        lines: list[str] = []
        for line in text.splitlines():
            visible = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
            lines += _wrapped(visible, width)
        self.write("\n  | ".join(lines))


def _wrapped(line: str, width: int) -> Iterator[str]:
    """By columns, which `textwrap` does not count: the terminal must never have to wrap a line."""
    start = used = 0
    for at, character in enumerate(line):
        if used >= width:
            yield line[start:at]
            start, used = at, 0
        used += 2 if unicodedata.east_asian_width(character) in "WF" else 1
    yield line[start:]


def _describe(proposal: Envelope) -> str:
    """All that approving it would send."""
    method, params = proposal.payload.get("method"), proposal.payload.get("params")
    what, fields = _name(str(method)), as_object(params)
    if method == "tools/call" and fields.keys() == {"name", "arguments"}:
        what, params = f"calling {_name(str(fields['name']))}", fields["arguments"]
    details = "" if params is None else f" with {json.dumps(params, ensure_ascii=False)}"
    return f"{_name(proposal.sender)} proposes {what} on {_names(proposal.to) or 'all'}{details}"


def _name(text: str) -> str:
    """In quotes unless it is one plain word, so that a name cannot pass for more than a name."""
    is_plain = text.isascii() and text.translate(str.maketrans("", "", "-_./:")).isalnum()
    return text if is_plain else json.dumps(text)


def _names(names: list[str]) -> str:
    return ", ".join(map(_name, names))


def _capability(capability: Json) -> str:
    pattern = f" {json.dumps(capability['payload'])}" if capability.get("payload") else ""
    return f"{capability.get('kind')}{pattern}"


def _cut(text: str) -> str:
    rest = len(text) - _SHOWN
    return f"{text[:_SHOWN]}... ({rest:,} more characters)" if rest > 0 else text


def _split(line: str) -> tuple[str, str]:
    first, _, rest = line.partition(" ")
    return first, rest.strip()
