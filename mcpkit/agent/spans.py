"""The spans of a run, a model request and a tool call, by the conventions for generative AI."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator

from mcpkit import telemetry
from mcpkit.agent.control import RunControl, active
from mcpkit.agent.model import LLMAdapter, ModelReply, ModelRequest, ToolCall, Usage, expect
from mcpkit.text import excerpt
from mcpkit.types import Json, as_object

# These end a run without raising, although it has failed.
_FAILURES = ("timeout", "cancelled", "invalid_output")


@contextlib.contextmanager
def run_span(control: RunControl) -> Iterator[None]:
    attributes: Json = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.id": control.agent.id,
        "gen_ai.agent.name": control.agent.name,
        **_conversation(control),
    }
    with telemetry.span(f"invoke_agent {control.agent.name}", "INTERNAL", attributes):
        try:
            yield
        finally:
            reason = control.result.finish_reason
            attributes |= _outcome(reason, control.usage)
            attributes["error.type"] = reason if reason in _FAILURES else None


def complete_in_span(llm: LLMAdapter, request: ModelRequest) -> ModelReply:
    """``llm.complete(request)``. An adapter may say who it asks in its `span_attributes`."""
    attributes: Json = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": type(llm).__name__,
        **as_object(getattr(llm, "span_attributes", None)),
        **_conversation(active.get()),
    }
    name = f"chat {attributes.get('gen_ai.request.model') or ''}".rstrip()
    with telemetry.span(name, "CLIENT", attributes, histogram="gen_ai.client.operation.duration"):
        reply = llm.complete(request)
        expect(isinstance(reply, ModelReply), "What complete() returns", "a ModelReply", reply)
        attributes["gen_ai.response.model"] = reply.model or None
        attributes |= _outcome(reply.finish_reason, reply.usage)
    return reply


class CallSpan:
    """The span of one tool call. It stays open while the run's thread does other work.

    Attributes:
        context: Where the span is the current one. The call is to be started in it.
    """

    def __init__(self, call: ToolCall) -> None:
        self.context = contextvars.copy_context()
        self._open = contextlib.ExitStack()
        self._attributes: Json = {}
        if telemetry.is_on():
            self.context.run(self._start, call)

    def end(self, call: ToolCall, outcome: str) -> None:
        """`outcome` is "done", "failed", "unknown", "refused" or "deferred"."""
        attributes = self._attributes
        attributes["mcpkit.tool.call.outcome"] = outcome
        if "gen_ai.tool.call.arguments" in attributes and call.result is not None:
            # As the `after_tool` hooks left it, since they may redact it.
            attributes.pop("gen_ai.tool.call.result", None)
            telemetry.note_result(attributes, call.result)
        if outcome not in ("done", "deferred"):
            attributes.setdefault("error.type", "tool_error" if outcome == "failed" else outcome)
        self.context.run(self._open.close)

    def _start(self, call: ToolCall) -> None:
        name = excerpt(call.name)
        self._attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": excerpt(call.id),
            "mcpkit.tool.call.key": call.call_id,
            **_conversation(active.get()),
        }
        if telemetry.records_content():
            self._attributes["gen_ai.tool.call.arguments"] = telemetry.as_attribute(call.arguments)
        span = telemetry.span(f"execute_tool {name}", "INTERNAL", self._attributes)
        self._open.enter_context(span)
        self._open.enter_context(telemetry.joined(self._attributes))


def _conversation(run: RunControl | None) -> Json:
    id = run.session_id if run else None
    return {"gen_ai.conversation.id": None if id is None else str(id)}


def _outcome(finish_reason: str, usage: Usage) -> Json:
    return {
        "gen_ai.response.finish_reasons": [finish_reason],
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens or None,
    }
