"""The adapter for Anthropic's Messages API."""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any

from mcpkit.agent.adapters.anthropic_reply import AnthropicReplyBuilder
from mcpkit.agent.adapters.base import HTTPAdapter, NewBuilder
from mcpkit.agent.images import with_images
from mcpkit.agent.model import ModelRequest
from mcpkit.agent.schemas import portable
from mcpkit.types import Json, Tool

_THINKING = ("thinking", "redacted_thinking")


class AnthropicAdapter(HTTPAdapter):
    """A model behind the Messages API.

    It streams and retries as `OpenAIAdapter` does. Earlier thinking is left out once the system
    prompt, the tools or an earlier message have changed, as when old steps are trimmed, since the
    API would refuse it. Images from a failed call are not sent.

    Args:
        model: By default, ANTHROPIC_MODEL. A server that has only one needs none.
        base_url: What precedes ``/v1/messages``; by default ANTHROPIC_BASE_URL, or Anthropic's.
        api_key: By default, ANTHROPIC_API_KEY.
        max_tokens: The longest reply, which this API must be told.
        **options: ``stream``, ``timeout``, ``retry``, and HTTP options such as ``headers``
            and ``verify``. Any other, such as ``temperature`` or
            ``thinking``, is a field of every request; None removes a field.

    Raises:
        ConfigError: An option is wrong, or the hosted API is used with no key or model.
    """

    _prefix = "ANTHROPIC"
    _hosted_url = "https://api.anthropic.com"

    def __init__(
        self,
        *,
        model: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        max_tokens: int = 4096,
        **options: Any,
    ) -> None:
        super().__init__(model, base_url, api_key, max_tokens=max_tokens, **options)

    def _path(self, base: str) -> str:
        return base.removesuffix("/messages").removesuffix("/v1") + "/v1/messages"

    def _headers(self, api_key: str) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01", **({"x-api-key": api_key} if api_key else {})}

    def _body(self, messages: list[Json], request: ModelRequest) -> tuple[Json, NewBuilder]:
        system = "\n\n".join(each["content"] for each in messages if each["role"] == "system")
        tools = tool_definitions(request.tools)
        fields = self._fields | request.options
        head = [system, tools, fields.get("system"), fields.get("tools")]
        turns, prefix = _turns(head, [each for each in messages if each["role"] != "system"])
        body = {
            "system": system or None,
            "messages": turns,
            "tools": tools,
            "stop_sequences": list(request.stop) or None,
        }
        return body, functools.partial(AnthropicReplyBuilder, prefix)

    def _tool_choice(self, choice: str) -> Json:
        mode = {"auto": "auto", "none": "none", "required": "any"}.get(choice)
        return {"type": mode} if mode else {"type": "tool", "name": choice}

    def _token_cap(self) -> str:
        return "max_tokens"


def tool_definitions(tools: Iterable[Tool]) -> list[Json]:
    return [
        {"name": t.name, "description": t.description, "input_schema": portable(t.input_schema)}
        for t in tools
    ]


def result_block(result: Json) -> Json:
    if result.get("is_error"):  # the API takes only text in a failed result
        result = with_images(result, [])
    return {
        "type": "tool_result",
        "tool_use_id": result["tool_call_id"],
        "content": _text_if_possible(_text_and_images(result)),
        "is_error": result.get("is_error", False),
    }


def _turns(head: list[Any], messages: Sequence[Json]) -> tuple[list[Json], str]:
    """The messages as the API takes them, and a digest of them and of `head`.

    The API refuses a thinking block if the system prompt, the tools or an earlier message have
    changed since it was written. So each is kept with the digest of its request, and goes back
    only while the digest of what precedes it is the same.

    Neighbours of one role are merged: all the results of a turn must share one message.
    """
    turns: list[Json] = []
    prefix = _digest("", head)
    for each in messages:
        role = "assistant" if each["role"] == "assistant" else "user"
        blocks = _blocks(each)
        if each.get("echo", {}).get("prefix", prefix) != prefix:
            blocks = [block for block in blocks if block.get("type") not in _THINKING]
        prefix = _digest(prefix, [role, blocks])
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    return [{**turn, "content": _text_if_possible(turn["content"])} for turn in turns], prefix


def _digest(earlier: str, more: Any) -> str:
    return hashlib.sha256((earlier + json.dumps(more, sort_keys=True)).encode()).hexdigest()[:16]


def _text_if_possible(blocks: list[Json]) -> list[Json] | str:
    """Plain text where that will do: with some chat templates, llama.cpp drops a list unread."""
    is_text = len(blocks) == 1 and blocks[0].get("type") == "text"
    return blocks[0]["text"] if is_text else blocks


def _blocks(message: Json) -> list[Json]:
    if message["role"] == "tool":
        return [result_block(message)]
    uses = [
        {"type": "tool_use", "id": call["id"], "name": call["name"], "input": call["arguments"]}
        for call in message["tool_calls"]
    ]
    original: list[Json] = message["echo"].get("content", [])
    made = _text_and_images(message) + uses
    # If a hook or the user has edited the message since, only its thinking goes back.
    if original and _text_and_calls(original) == _text_and_calls(made):
        return list(original)
    return [block for block in original if block.get("type") in _THINKING] + made


def _text_and_calls(blocks: list[Json]) -> tuple[str, list[Any]]:
    uses = [block for block in blocks if block.get("type") == "tool_use"]
    words = "".join("".join(block.get("text", "").split()) for block in blocks)
    return words, [(use.get("id"), use.get("name"), use.get("input")) for use in uses]


def _text_and_images(message: Json) -> list[Json]:
    blocks = [{"type": "text", "text": message["content"]}] if message["content"].strip() else []
    for image in message.get("images", ()):
        source = {"type": "base64", "media_type": image["mime_type"], "data": image["data"]}
        blocks.append({"type": "image", "source": source})
    return blocks
