"""The model's half of a step: making a request that fits, and getting the reply."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

from mcpkit.agent import history
from mcpkit.agent.adapters.anthropic import AnthropicAdapter
from mcpkit.agent.adapters.openai import OpenAIAdapter
from mcpkit.agent.context import ConversationContext
from mcpkit.agent.control import RunControl
from mcpkit.agent.conversation import Conversation
from mcpkit.agent.folding import Folding
from mcpkit.agent.hooks import run_model_hooks
from mcpkit.agent.listing import RunTools
from mcpkit.agent.model import Event, ModelError, ModelReply, ModelRequest, ToolCall, Usage
from mcpkit.agent.output import TypedOutput
from mcpkit.agent.results import failure
from mcpkit.agent.settings import RunSettings
from mcpkit.agent.spans import complete_in_span
from mcpkit.agent.window import size_of
from mcpkit.concurrency.futures import Future
from mcpkit.types import Json, Tool

_CHARS_PER_TOKEN = 4
_SMALLEST_LIMIT = 400  # characters
_NOTHING_CAN_GO = (
    " The request does not fit the model's context, and nothing more can be left out of it. Shorten"
    " the prompt or the system prompt, offer fewer tools (ContextBuilder(max_tool_chars=) covers"
    " those of servers), lower max_tokens, or use a model that takes more."
)


class Answer(NamedTuple):
    """A reply, with the tools that its calls may name."""

    reply: ModelReply
    tools: Sequence[Tool]


class _Draft(NamedTuple):
    """What a request holds beside the conversation."""

    system: list[Json]
    tools: list[Tool]
    tool_choice: str | None


class Asker:
    """Asks the model for one run."""

    def __init__(
        self,
        settings: RunSettings,
        control: RunControl,
        conversation: Conversation,
        tools: RunTools,
        output: TypedOutput | None,
    ) -> None:
        self._settings = settings
        self._control = control
        self._conversation = conversation
        self._tools = tools
        self._output = output
        self._kept_folding: Folding | None = None
        self._streamed: list[str] = []

    def ask(self) -> Answer | None:
        """The reply as the hooks leave it. None if a hook has stopped the run instead."""
        control, known = self._control, self._settings.limit
        draft = self._draft()
        context = self._kept_context() or self._new_context(draft, known.chars)
        messages = self._fit(context, draft)
        is_first_try = True
        while True:
            request = ModelRequest(messages, draft.tools, tool_choice=draft.tool_choice)
            request = run_model_hooks(control.hooks.before_model, request)
            if control.is_stopped:
                return None
            context.warn_of_loss()
            if is_first_try:
                control.result.iterations += 1
            try:
                reply = self._reply_to(request, context)
                break
            except ModelError as error:
                if not error.overflow:
                    raise
                context, messages = self._smaller(context, draft, error)
                is_first_try = False
        # Only a size that has worked is remembered: one huge prompt says nothing of the model.
        self._conversation.context = context
        if context.limit is not None:
            known.chars = min(context.limit, known.chars or context.limit)
        if request.tool_choice == "none":  # some endpoints ignore the field
            calls = [self._refused(call) for call in reply.tool_calls]
            reply = dataclasses.replace(reply, tool_calls=calls)
        return Answer(self._after_hooks(reply), request.tools)

    def _refused(self, call: ToolCall) -> ToolCall:
        if self._output and call.name == self._output.name:
            return call
        refusal = failure("Not run. No tool may be called in this step.")
        return dataclasses.replace(call, result=refusal)

    def _draft(self) -> _Draft:
        settings, output = self._settings, self._output
        tools, prompts = self._tools.for_model(), [self._control.agent.prompt]
        if settings.server_instructions:
            prompts.append(self._control.in_worker(settings.tools.instructions))
        choice = None
        if output:
            tools.append(output.tool(tools))
            prompts.append(f"Give your final answer by calling the tool {output.name}.")
            if self._conversation.messages[-1].get("reminder"):
                choice = output.name
        prompt = "\n\n".join(filter(None, prompts))
        return _Draft([history.message("system", prompt)] if prompt else [], tools, choice)

    def _kept_context(self) -> ConversationContext | None:
        """That of the last request, unless the builder or the model's limit has changed since."""
        kept, settings = self._conversation.context, self._settings
        if kept and kept.builder is settings.context and kept.limit == settings.limit.chars:
            return kept
        return None

    def _new_context(self, draft: _Draft, limit: int | None) -> ConversationContext:
        names = {tool.name for tool in draft.tools}
        return ConversationContext(self._settings.context, limit, names)

    def _fit(self, context: ConversationContext, draft: _Draft) -> list[Json]:
        tools = [*draft.tools, context.reader.tool()] if context.needs_reader else draft.tools
        tool_chars = self._folding(context).size(tools, self._tools.servers) if tools else 0
        read_only = {context.reader.name, *(tool.name for tool in tools if tool.read_only)}
        is_ours = type(self._settings.llm) in (OpenAIAdapter, AnthropicAdapter)
        return context.fit(
            draft.system,
            self._conversation.messages,
            tool_chars,
            read_only,
            may_be_edited=not is_ours or bool(self._control.hooks.before_model),
        )

    def _smaller(
        self, refused: ConversationContext, draft: _Draft, error: ModelError
    ) -> tuple[ConversationContext, list[Json]]:
        """A context that gives a shorter request than the refused one, and its messages."""
        share = 0.7
        if error.context_tokens and error.request_tokens:
            share = min(0.9 * error.context_tokens / error.request_tokens, 0.9)
        limit = max(int(refused.size * share), _SMALLEST_LIMIT)
        while limit >= _SMALLEST_LIMIT:
            context = self._new_context(draft, limit)
            messages = self._fit(context, draft)
            if context.size < refused.size * 0.99:
                return context, messages
            limit //= 2
        error.args = (error.args[0] + _NOTHING_CAN_GO,)
        raise error

    def _folding(self, context: ConversationContext) -> Folding:
        budget, rank = context.options.max_tool_chars, context.options.rank
        if self._kept_folding is None or self._kept_folding.max_chars != budget:
            most = getattr(self._settings.llm, "max_tools", None)
            if not isinstance(most, int):  # a mock has every attribute
                most = None
            self._kept_folding = Folding(max_chars=budget, max_tools=most, rank=rank)
        return self._kept_folding

    def _reply_to(self, request: ModelRequest, context: ConversationContext) -> ModelReply:
        reader, folding = context.reader, self._folding(context)
        has_reader = context.needs_reader and all(t.name != reader.name for t in request.tools)
        if has_reader:
            request = dataclasses.replace(request, tools=[*request.tools, reader.tool()])
        sent = folding.fold(request, self._tools.servers)
        try:
            reply = self._complete(sent, folding)
        except ModelError as error:
            is_forced = self._output is not None and sent.tool_choice == self._output.name
            if error.overflow or not (error.status == 400 and is_forced):
                raise
            # Models that think before they answer refuse to be made to call a tool.
            reply = self._complete(dataclasses.replace(sent, tool_choice=None), folding)
        if not reply.usage.input_tokens and self._control.has_budget:
            tool_chars = folding.size(request.tools, self._tools.servers)
            reply = _with_estimated_usage(reply, size_of(sent.messages) + tool_chars)
        self._control.add_usage(reply.usage)
        if not has_reader:
            return reply
        calls = [self._answered(call, context) for call in reply.tool_calls]
        return dataclasses.replace(reply, tool_calls=calls)

    def _answered(self, call: ToolCall, context: ConversationContext) -> ToolCall:
        if call.name != context.reader.name or call.result is not None:
            return call
        transcript = self._conversation.messages
        result = context.reader.answer(call.arguments, transcript, context.page_chars)
        return dataclasses.replace(call, result=result)

    def _complete(self, request: ModelRequest, folding: Folding) -> ModelReply:
        abandoned: Future[None] = Future()
        sent = dataclasses.replace(
            request, on_text=self._post_text, on_reasoning=self._post_reasoning, abandoned=abandoned
        )
        llm, self._streamed = self._settings.llm, []
        try:
            return self._control.in_worker(lambda: folding.unfold(complete_in_span(llm, sent)))
        except BaseException:
            abandoned.resolve(None)
            self._control.result.output = "".join(self._streamed)
            raise

    def _after_hooks(self, reply: ModelReply) -> ModelReply:
        usage = reply.usage  # which has been spent, whatever a hook says
        reply = run_model_hooks(self._control.hooks.after_model, reply)
        reply = dataclasses.replace(reply, usage=usage)
        self._control.result.output = reply.text
        return reply

    def show_unstreamed(self, text: str) -> None:
        """Give the last reply's text as an event, unless the adapter has streamed it."""
        if text and not self._streamed:
            self._show_text(text)

    def _post_text(self, text: str) -> None:
        self._control.post(functools.partial(self._show_text, text))

    def _post_reasoning(self, text: str) -> None:
        self._control.post(functools.partial(self._control.emit, Event("reasoning", text=text)))

    def _show_text(self, text: str) -> None:
        self._streamed.append(text)
        self._control.emit(Event("text", text=text))


def _with_estimated_usage(reply: ModelReply, request_chars: int) -> ModelReply:
    output_tokens = reply.usage.output_tokens
    if not output_tokens:
        output_tokens = size_of([history.assistant_message(reply)]) // _CHARS_PER_TOKEN + 1
    usage = Usage(request_chars // _CHARS_PER_TOKEN + 1, output_tokens)
    return dataclasses.replace(reply, usage=usage)
