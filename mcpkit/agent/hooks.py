"""Users' functions that run around each model call and tool call."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from mcpkit.agent.model import ModelReply, ModelRequest, ToolCall
from mcpkit.agent.results import failure, text_result
from mcpkit.errors import ConfigError, InvalidArguments
from mcpkit.protocol.codec import to_json
from mcpkit.schema import Schema
from mcpkit.types import Json, ToolResult

T = TypeVar("T")
OnRequest = TypeVar("OnRequest", bound=Callable[[ModelRequest], object])
OnReply = TypeVar("OnReply", bound=Callable[[ModelReply], object])
OnCall = TypeVar("OnCall", bound=Callable[[ToolCall], object])
ToolHook = Callable[[ToolCall], object]


@dataclasses.dataclass(frozen=True)
class Block:
    """Returned by a hook to stop a tool call. The model is told the reason."""

    reason: str


@dataclasses.dataclass(frozen=True)
class Defer:
    """Returned by a hook to pause the run until `AgenticLoop.resume` decides on this call."""


@dataclasses.dataclass(frozen=True)
class Confirmed:
    """Returned by `Approval` when a person lets a call repeat one whose outcome is unknown."""


#: What may be said of a deferred call: run it, refuse it, or run it with these arguments.
Decision = bool | Block | Json


class Hooks(NamedTuple):
    """A `HookManager`'s own lists, so a hook that is added later is in them too."""

    before_model: list[Callable[[ModelRequest], object]]
    after_model: list[Callable[[ModelReply], object]]
    before_tool: list[ToolHook]
    after_tool: list[ToolHook]


class HookManager:
    """Holds hooks, which its four methods add; each also works as a decorator.

    Hooks run in the order added, one at a time, in the thread that called `run`. One that returns
    None changes nothing, and one that raises ends the run. The tool hooks also get the calls of
    sub-agents, after the sub-agent's own hooks.
    """

    def __init__(self) -> None:
        # Pickles of earlier releases have these names.
        self._before_model: list[Callable[[ModelRequest], object]] = []
        self._after_model: list[Callable[[ModelReply], object]] = []
        self._before_tool: list[ToolHook] = []
        self._after_tool: list[ToolHook] = []

    def before_model(self, hook: OnRequest) -> OnRequest:
        """`hook(request)` may return another `ModelRequest` to send instead."""
        self._before_model.append(hook)
        return hook

    def after_model(self, hook: OnReply) -> OnReply:
        """`hook(reply)` may return another `ModelReply` to use instead."""
        self._after_model.append(hook)
        return hook

    def before_tool(self, hook: OnCall) -> OnCall:
        """`hook(call)` may return new arguments, a `Block` or a `Defer`. False blocks too.

        The run's clock stops meanwhile, so the hook may ask a person.
        """
        self._before_tool.append(hook)
        return hook

    def after_tool(self, hook: OnCall) -> OnCall:
        """`hook(call)` may return text or a `ToolResult` to replace `call.result`."""
        self._after_tool.append(hook)
        return hook


def hooks_of(manager: HookManager) -> Hooks:
    return Hooks(
        manager._before_model, manager._after_model, manager._before_tool, manager._after_tool
    )


@dataclasses.dataclass
class Review:
    """What the `before_tool` hooks have made of a call so far.

    Attributes:
        is_repeat: Tells whether a call needs a person's word, as `ToolCall.repeats_unknown`.
        is_confirmed: A person has given it.
    """

    call: ToolCall
    is_repeat: Callable[[ToolCall], bool]
    is_deferred: bool = False
    is_confirmed: bool = False

    def put_to(self, hooks: Sequence[ToolHook], as_seen: Callable[[ToolCall], ToolCall]) -> None:
        """Run `hooks` until one refuses.

        Those after one that defers still run, since an approved call is not put to them again.
        """
        for hook in hooks:
            if self.call.result is not None:
                return
            self.mark_repeat()
            verdict = hook(as_seen(self.call))
            if isinstance(verdict, Defer):
                self.is_deferred = True
            elif isinstance(verdict, Confirmed):
                self.is_confirmed = True
            elif isinstance(verdict, bool | Block | dict):
                self.call = decided(self.call, verdict)
            elif verdict is not None:
                raise _wrong_return(hook, verdict, "a dict of arguments, a Block, a Defer")

    def mark_repeat(self) -> None:
        if not self.call.repeats_unknown and self.is_repeat(self.call):
            self.call = dataclasses.replace(self.call, repeats_unknown=True)


def refusal_by_schema(call: ToolCall) -> Block | None:
    """Nobody should be asked to approve a call that its tool will refuse."""
    if call.tool is None:
        return None
    try:
        problem = Schema(call.tool.input_schema).problem(to_json(call.arguments, "arguments"))
    except InvalidArguments as error:
        problem = str(error)
    return None if problem is None else Block(f'Wrong arguments for "{call.name}": {problem}')


def decided(call: ToolCall, decision: Decision) -> ToolCall:
    if isinstance(decision, dict):
        return dataclasses.replace(call, arguments=decision)
    if decision is True:
        return call
    reason = decision.reason if decision else "The call is not allowed."
    return dataclasses.replace(call, result=failure(f"Not run. {reason}"))


def run_after_tool(hooks: Sequence[ToolHook], call: ToolCall) -> ToolCall:
    for hook in hooks:
        result = hook(call)
        if isinstance(result, str):
            result = text_result(result, is_error=bool(call.result and call.result.is_error))
        if isinstance(result, ToolResult):
            call = dataclasses.replace(call, result=result)
        elif result is not None:
            raise _wrong_return(hook, result, "text, a ToolResult")
    return call


def run_model_hooks(hooks: Sequence[Callable[[T], object]], value: T) -> T:
    """The request or the reply as the hooks leave it."""
    for hook in hooks:
        new = hook(value)
        if isinstance(new, type(value)):
            value = new
        elif new is not None:
            raise _wrong_return(hook, new, f"a {type(value).__name__}")
    return value


def _wrong_return(hook: Any, value: object, allowed: str) -> ConfigError:
    name = getattr(hook, "__name__", type(hook).__name__)
    kind = type(value).__name__
    return ConfigError(f'The hook "{name}" returned a {kind}, not {allowed} or None.')
