"""Answering a server's sampling requests with a model."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from mcpkit.agent.history import message
from mcpkit.agent.model import LLMAdapter, ModelError, ModelReply, ModelRequest, check_adapter
from mcpkit.agent.results import text_and_images
from mcpkit.agent.spans import complete_in_span
from mcpkit.errors import INVALID_PARAMS, RemoteError
from mcpkit.types import Content, Json, objects

_STOP_REASONS = {"stop": "endTurn", "length": "maxTokens"}


def sampler(llm: LLMAdapter, *, max_tokens: int = 4096) -> Callable[[Json], Json]:
    """A handler for ``on_sampling=`` that lets a server ask `llm`, with nobody's approval.

    Sampling with tools is not offered, and a server's model preferences are ignored. If the model
    refuses the server's temperature or stop sequences, it is asked again without them, and its text
    is cut at the first stop sequence.

    Args:
        max_tokens: The most that one reply may cost, whatever the server asks for.

    Raises:
        ConfigError: `llm` is not an adapter.
    """
    check_adapter(llm)

    def sample(params: Json) -> Json:
        if params.get("tools"):
            raise RemoteError("This client offers no sampling with tools.", code=INVALID_PARAMS)
        messages = [_message(each) for each in objects(params.get("messages"))]
        if system := params.get("systemPrompt"):
            messages.insert(0, message("system", str(system)))
        asked = params.get("maxTokens")
        limit = min(asked, max_tokens) if type(asked) is int and asked > 0 else max_tokens
        reply = _complete(llm, ModelRequest(messages, max_tokens=limit), params)
        return {
            "role": "assistant",
            "content": {"type": "text", "text": reply.text},
            "model": reply.model or "unknown",
            "stopReason": _STOP_REASONS.get(reply.finish_reason, reply.finish_reason),
        }

    return sample


def _complete(llm: LLMAdapter, request: ModelRequest, params: Json) -> ModelReply:
    """Many models refuse a temperature or stop sequences, which are only the server's wishes."""
    temperature, listed = params.get("temperature"), params.get("stopSequences")
    stop = [s for s in listed if s and isinstance(s, str)] if isinstance(listed, list) else []
    try:
        return complete_in_span(
            llm, dataclasses.replace(request, temperature=temperature, stop=stop)
        )
    except ModelError as error:
        if error.status not in (400, 422) or (temperature is None and not stop):
            raise
    reply = complete_in_span(llm, request)
    if ends := [end for each in stop if (end := reply.text.find(each)) >= 0]:
        return dataclasses.replace(reply, text=reply.text[: min(ends)], finish_reason="stop")
    return reply


def _message(sampled: Json) -> Json:
    content = sampled.get("content")
    pieces = objects(content if isinstance(content, list) else [content])
    text, images = text_and_images([Content(piece) for piece in pieces])
    if sampled.get("role") == "assistant":
        return message("assistant", text)
    return message("user", text, images=images)
