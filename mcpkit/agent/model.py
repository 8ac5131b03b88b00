"""The values that pass between a user, the loop and a language model, whatever its API."""

from __future__ import annotations

import concurrent.futures
import copy
import dataclasses
import json
import os
from collections.abc import Callable, Container, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from mcpkit.agent.results import failure, for_model
from mcpkit.concurrency.futures import Future
from mcpkit.errors import ConfigError, InvalidArguments, MCPError
from mcpkit.protocol.codec import to_json
from mcpkit.text import excerpt
from mcpkit.types import Json, Progress, Tool, ToolResult

_FINISH_REASONS = ("stop", "pause", "length", "refusal")


class ModelError(MCPError):
    """The model's API could not be reached, refused the request, or broke off its reply.

    A reply that ends without saying why, or with a reason such as "abort", is one too, and no call
    of it runs. An unknown reason is accepted for text, but not for a reply with calls.

    Attributes:
        status: The HTTP status, if that is how it refused.
        overflow: The request did not fit the model's context. A loop makes room and asks again.
        context_tokens, request_tokens: With `overflow`, how many tokens the model takes and how
            many the request had, if the API said.
        result: The run so far, if this ended one.
    """

    result: RunResult | None = None
    overflow: bool = False
    context_tokens: int | None = None
    request_tokens: int | None = None

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        transient: bool = False,
        server: str | None = None,
        overflow: bool = False,
        context_tokens: int | None = None,
        request_tokens: int | None = None,
    ) -> None:
        super().__init__(message, server=server)
        self.status = status
        self.transient = transient
        self.overflow = overflow
        self.context_tokens = context_tokens
        self.request_tokens = request_tokens


@dataclasses.dataclass(frozen=True, kw_only=True)
class Agent:
    """The model's role. `prompt` is the system prompt; `id` and `name` are labels for you."""

    id: str = "agent"
    name: str = "Agent"
    prompt: str = ""


@dataclasses.dataclass(frozen=True)
class Usage:
    """Tokens, as the API counted them. Two are equal if their input and output are.

    Attributes:
        cached_tokens: The part of `input_tokens` that was read from the API's cache.
        reasoning_tokens: The part of `output_tokens` that was reasoning, if the API says.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = dataclasses.field(default=0, compare=False)
    reasoning_tokens: int = dataclasses.field(default=0, compare=False)

    @property
    def total_tokens(self) -> int:
        """Input and output together."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
        )


def new_call_id() -> str:
    # Nine letters and digits, the only form that Mistral takes.
    return os.urandom(5).hex()[:9]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ToolCall:
    """A call that a model asked for.

    Attributes:
        name, arguments: The tool's name as it was offered, and a dict of arguments.
        id: The model's id for the call; by default, a new one. The loop replaces one that the
            conversation has had before. A sub-agent's call has its parent's id and a dot in front.
        tool: The tool of that name, once the loop has found it.
        result: What goes back to the model. A call that has one already is not run.
        call_id: The loop's own id for it, which no other call of any conversation has. It is the
            same after a pause or a crash, and is the call's key in the journal.
        via: For a sub-agent's call, the names of the tools that lead to it, outermost first.
        repeats_unknown: It equals an earlier call whose outcome is unknown, and repeating it may do
            harm. So it runs only if a person says so.
        outcome_unknown: It has ended, but it, or a call of its sub-agent, may or may not have run.

    Raises:
        ConfigError: A field has the wrong type.
    """

    # Not `dataclasses.KW_ONLY`, which makes `typing.get_type_hints` fail on Python 3.10.
    name: str = dataclasses.field(kw_only=False)
    arguments: Json = dataclasses.field(default_factory=dict, kw_only=False)
    id: str = dataclasses.field(default_factory=new_call_id)
    tool: Tool | None = dataclasses.field(default=None, repr=False, compare=False)
    result: ToolResult | None = None
    call_id: str = dataclasses.field(default="", repr=False, compare=False)
    via: tuple[str, ...] = ()
    repeats_unknown: bool = dataclasses.field(default=False, repr=False)
    outcome_unknown: bool = dataclasses.field(default=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        expect(isinstance(self.name, str), "A call's name", "text", self.name)
        wanted = "a dict (ToolCall.parse reads JSON text)"
        expect(isinstance(self.arguments, dict), "A call's arguments", wanted, self.arguments)
        expect(isinstance(self.id, str), "A call's id", "text", self.id)
        fits = isinstance(self.result, ToolResult | None)
        expect(fits, "A call's result", "a ToolResult", self.result)

    @classmethod
    def parse(cls, name: str, arguments: Any, *, id: str | None = None) -> ToolCall:
        """A call from what an API sent. `arguments` is a dict or JSON text, and `id` the API's.

        Arguments that cannot be read become the call's failed result.

        Raises:
            ConfigError: `name` or `id` is not text.
        """
        call = cls(name, id=id or new_call_id())
        try:
            value = json.loads(arguments.strip() or "{}") if type(arguments) is str else arguments
            if not isinstance(value, dict | None):
                raise ValueError("it is not an object")
            return dataclasses.replace(call, arguments=to_json(value or {}, "arguments"))
        except (ValueError, RecursionError) as error:
            # The call keeps `{}`, since servers refuse a history that holds broken JSON.
            problem = f"The arguments must be one JSON object ({error}): {excerpt(str(arguments))}"
            return dataclasses.replace(call, result=failure(f"Not run. {problem}"))


def unused_name(name: str, taken: Container[str]) -> str:
    """A name for one of the loop's own tools, which gives way to the user's."""
    while name in taken:
        name += "_"
    return name


def with_distinct_ids(calls: Sequence[ToolCall], taken: Container[str] = ()) -> list[ToolCall]:
    """Replace ids that are missing, repeated or `taken`: some servers give all calls one id."""
    by_id: dict[str, ToolCall] = {}
    for call in calls:
        if not call.id or call.id in by_id or call.id in taken:
            call = dataclasses.replace(call, id=new_call_id())
        by_id[call.id] = call
    return list(by_id.values())


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelRequest:
    """One question to a model.

    Attributes:
        messages: The conversation in the format of a history, any system message first.
        tools: The tools that the model may call.
        on_text: To be given each piece of the answer as it comes, by an adapter that streams.
        on_reasoning: The same for the model's reasoning.
        abandoned: Ends when nobody waits for the reply any longer, so that work on it can stop.
        max_tokens, temperature, stop: What a hook or a server's sampling request asks for.
        tool_choice: "auto", "none", "required", or the name of the tool that must be called.
        options: Fields for the API, in its own terms, that replace the adapter's. None removes one.
    """

    messages: list[Json] = dataclasses.field(kw_only=False)
    tools: Sequence[Tool] = dataclasses.field(default=(), kw_only=False)
    on_text: Callable[[str], object] = lambda text: None
    on_reasoning: Callable[[str], object] = lambda text: None
    abandoned: concurrent.futures.Future[None] = dataclasses.field(default_factory=Future)
    max_tokens: int | None = None
    temperature: float | None = None
    stop: Sequence[str] = ()
    tool_choice: str | None = None
    options: Json = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelReply:
    """A model's answer.

    Attributes:
        text: Its text, or an empty string.
        tool_calls: The calls that it asks for.
        finish_reason: "stop" for a whole reply, with or without calls; "pause" if the model wants
            to go on; "length" or "refusal" if it was cut off, and then no call of it is run.
        usage, model: The tokens that it cost, and the model's name.
        origin: Who answered. It is kept in the history, beside `echo`.
        echo: JSON that the same origin wants back in later requests, such as signed reasoning.

    Raises:
        ConfigError: A field has the wrong type, or `finish_reason` is none of the four.
    """

    text: str = dataclasses.field(default="", kw_only=False)
    tool_calls: Sequence[ToolCall] = dataclasses.field(default=(), kw_only=False)
    finish_reason: str = "stop"
    usage: Usage = Usage()
    model: str = ""
    origin: str = ""
    echo: Json = dataclasses.field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        expect(isinstance(self.text, str), "A reply's text", 'a string, or ""', self.text)
        calls = self.tool_calls
        for call in calls if isinstance(calls, Sequence) else [None]:
            expect(isinstance(call, ToolCall), "A reply's tool_calls", "a list of ToolCall", call)
        # An unknown reason may mean "cut off", and then an incomplete call would run.
        if self.finish_reason not in _FINISH_REASONS:
            raise ConfigError(
                f"A reply's finish_reason is one of {_FINISH_REASONS}, not {self.finish_reason!r}."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Event:
    """Something that has just happened in a run.

    Attributes:
        type: "text" or "reasoning" for a piece of the model's, in `text`. "tool_start",
            "tool_progress" (with `progress`) or "tool_end" for a `call`. Last, and only from
            `AgenticLoop.stream`, "end" with the run's `result`.
        via: For an event of a sub-agent, the names of the tools that lead to it, outermost first.
    """

    type: str = dataclasses.field(kw_only=False)
    session_id: str | None = None
    text: str = ""
    call: ToolCall | None = None
    via: tuple[str, ...] = ()
    progress: Progress | None = None
    result: RunResult | None = None

    def to_dict(self) -> Json:
        """The event as JSON data, with only the fields that its type has.

        A call's result is its ``text``, ``is_error`` and ``outcome_unknown``. A run's result has no
        ``messages`` and no ``tool_calls``.
        """
        data: Json = {"type": self.type, "session_id": _plain(self.session_id), "via": [*self.via]}
        if self.type in ("text", "reasoning"):
            data["text"] = self.text
        if self.call is not None:
            data["call"] = call_as_json(self.call)
        if self.progress is not None:
            data["progress"] = dataclasses.asdict(self.progress)
        if self.result is not None:
            data["result"] = result_as_json(self.result)
        return data


def call_as_json(call: ToolCall) -> Json:
    fields = ("id", "call_id", "name", "arguments", "via", "repeats_unknown")
    data = {name: _plain(getattr(call, name)) for name in fields}
    if call.result is not None:
        data["result"] = {"text": for_model(call.result)[0], "is_error": call.result.is_error}
        data["result"]["outcome_unknown"] = call.outcome_unknown
    return data


def result_as_json(result: RunResult) -> Json:
    return {
        "output": result.output,
        "finish_reason": result.finish_reason,
        "value": _plain(result.value),
        "usage": {**dataclasses.asdict(result.usage), "total_tokens": result.usage.total_tokens},
        "iterations": result.iterations,
        "pending": [call_as_json(call) for call in result.pending],
    }


def _plain(value: object) -> Any:
    try:
        return to_json(value, "the value")
    except InvalidArguments:
        return str(value)


@dataclasses.dataclass(kw_only=True)
class RunResult:
    """What a run did.

    Attributes:
        output: The text of the model's last reply, or as much of it as had come.
        finish_reason: "stop" if the model finished. Otherwise "paused", "stop_on", "stopped",
            "length", "refusal", "invalid_output", "max_iterations", "max_total_tokens", "timeout",
            "cancelled", "interrupted" or "error".
        tool_calls: This run's calls, each with its result. Like `usage` and `iterations`, they
            count from the last pause, and across a crash.
        messages: The whole conversation as plain JSON, which ``history=`` takes back.
        usage: The tokens of this run and its sub-agents. If the API reports none and the run has a
            budget, they are estimated at four characters each.
        iterations: How many times the model was asked.
        value: The answer as the type given in ``output=``, if the model finished.
        pending: The calls that a paused run waits on, with the arguments that they will run with.
    """

    output: str = ""
    finish_reason: str = "error"
    tool_calls: list[ToolCall] = dataclasses.field(default_factory=list)
    messages: list[Json] = dataclasses.field(default_factory=list, repr=False)
    usage: Usage = dataclasses.field(default_factory=Usage)
    iterations: int = 0
    value: Any = None
    pending: list[ToolCall] = dataclasses.field(default_factory=list)

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattr__(self, name):
            shared = vars(self).get("_shared_messages")
            if name != "messages" or shared is None:
                raise AttributeError(f"'RunResult' object has no attribute {name!r}")
            return vars(self).setdefault("messages", copy.deepcopy(shared))

    def __getstate__(self) -> Json:
        state = {**vars(self), "messages": self.messages}
        state.pop("_shared_messages", None)
        return state

    def __setstate__(self, state: Json) -> None:
        vars(self).update({"pending": [], **state})  # older pickles have no such field


def share_messages(result: RunResult, messages: list[Json]) -> None:
    """Give `result` a copy of `messages` that is made only if it is read.

    Otherwise each turn of a session would cost as much as all the turns before it.
    """
    vars(result)["_shared_messages"] = messages
    vars(result).pop("messages", None)


class LLMAdapter(Protocol):
    """What the loop needs of a model. Several threads may call it at once.

    If the adapter has a dict ``span_attributes``, with such keys as ``gen_ai.request.model``, that
    goes into its OpenTelemetry spans.
    """

    def complete(self, request: ModelRequest, /) -> ModelReply:
        """Send `request` to the model, and wait for its whole reply.

        It runs on a thread of its own, which a run that is cut short does not wait for.

        Raises:
            ModelError: The model's API failed.
        """


def expect(fits: bool, what: str, wanted: str, value: object) -> None:
    """Raise ConfigError for a value of the wrong type, before it can waste a request."""
    if not fits:
        got = f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__
        raise ConfigError(f"{what} must be {wanted}, not {got}.")


def check_adapter(llm: object) -> None:
    fits = hasattr(llm, "complete") and not isinstance(llm, type)
    expect(fits, "llm", "an adapter like OpenAIAdapter(...)", llm)
