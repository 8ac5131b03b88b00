"""Putting a call to the tool hooks of its own run, and then to those of each parent."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator

from mcpkit.agent.calls import CallState, Stage
from mcpkit.agent.control import CallScope, RunControl
from mcpkit.agent.hooks import Hooks, Review, ToolHook, decided, refusal_by_schema, run_after_tool
from mcpkit.agent.model import ToolCall


def before_tool(control: RunControl, state: CallState, may_repeat: Callable[[], bool]) -> CallState:
    """The call cleared, perhaps with a result that refuses it, or else deferred."""
    is_guarded = bool(control.unknown) and not may_repeat()

    def is_repeat(call: ToolCall) -> bool:
        return is_guarded and not control.unknown.isdisjoint(state.with_call(call).fingerprints)

    review = Review(state.call, is_repeat)
    for run, hooks, as_seen in _hooks_in_order(control, lambda hooks: hooks.before_tool):
        control.in_thread_of(run, functools.partial(review.put_to, hooks, as_seen))
    review.mark_repeat()
    call = review.call
    needs_person = review.is_deferred or (call.repeats_unknown and not review.is_confirmed)
    if call.result is not None or not needs_person:
        return state.with_call(call).at(Stage.CLEARED)
    if refusal := refusal_by_schema(call):
        return state.with_call(decided(call, refusal)).at(Stage.CLEARED)
    return state.with_call(call).at(Stage.DEFERRED)


def after_tool(control: RunControl, call: ToolCall) -> ToolCall:
    for run, hooks, as_seen in _hooks_in_order(control, lambda hooks: hooks.after_tool):
        seen = control.in_thread_of(run, functools.partial(run_after_tool, hooks, as_seen(call)))
        call = dataclasses.replace(call, result=seen.result)
    return call


def _hooks_in_order(
    control: RunControl, of_kind: Callable[[Hooks], list[ToolHook]]
) -> Iterator[tuple[RunControl, list[ToolHook], Callable[[ToolCall], ToolCall]]]:
    """Each run that has hooks, with them, and with how it sees a call of `control`.

    A hook that several runs share is run once, as the outermost one's.
    """
    runs, callers = control.lineage(), control.callers()
    for depth, run in enumerate(runs):
        outer = [hook for parent in runs[depth + 1 :] for hook in of_kind(parent.hooks)]
        if hooks := [hook for hook in of_kind(run.hooks) if hook not in outer]:
            yield run, hooks, functools.partial(_outward, callers[:depth])


def _outward(callers: list[CallScope], call: ToolCall) -> ToolCall:
    for caller in callers:
        call = caller.outward(call)
    return call
