"""The adapter for Anthropic's Messages API."""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any

from mcpkit.agent.adapters.base import HTTPModelAdapter, NewBuilder
from mcpkit.agent.adapters.reply import PartialObject, ReplyBuilder, count, string
from mcpkit.agent.images import with_images
from mcpkit.agent.model import ModelReply, ModelRequest, ToolCall, Usage, with_distinct_ids
from mcpkit.agent.schemas import portable
from mcpkit.types import Json, Tool, as_object, objects

_THINKING = ("thinking", "redacted_thinking")
_INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class AnthropicAdapter(HTTPModelAdapter):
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


# Writing a request.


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


# Reading a reply.


class AnthropicReplyBuilder(ReplyBuilder):
    """`prefix` is the digest of the request, which is kept with any thinking in the reply."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._blocks: dict[str, PartialObject] = {}
        self._usage: Json = {}
        self._model = ""

    def add(self, event: Json) -> str:
        kind, index = event.get("type"), str(event.get("index"))
        delta = as_object(event.get("delta"))
        if kind == "message_start":
            self._note(as_object(event.get("message")))
        elif kind == "message_delta":
            self._note({**delta, "usage": event.get("usage")})
        elif kind == "content_block_start":
            self._blocks[index] = block = PartialObject(as_object(event.get("content_block")))
            return string(block.fields.get("text"))
        elif kind == "content_block_delta":
            block = self._blocks.setdefault(index, PartialObject({"type": "text"}))
            for field in ("text", "thinking", "signature", "partial_json"):
                block.append(field, delta.get(field))
            if "citation" in delta:
                cited = objects(block.fields.get("citations"))
                block.fields["citations"] = [*cited, delta["citation"]]
            return string(delta.get("text"))
        return ""

    def add_whole(self, body: Json) -> None:
        self._note(body)
        self._blocks = {
            str(n): PartialObject(b) for n, b in enumerate(objects(body.get("content")))
        }

    def reply(self, origin: str) -> ModelReply:
        blocks = [block.joined() for block in self._blocks.values()]
        uses = [block for block in blocks if "input" in block or block.get("type") == "tool_use"]
        calls, parsed = [], with_distinct_ids([_call(use) for use in uses])
        for block, call in zip(uses, parsed, strict=True):
            block.pop("partial_json", None)
            block.update(id=call.id, input=call.arguments)
            if block.get("type") == "tool_use":  # and not a tool that the API runs itself
                calls.append(call)
        # Thinking must go back unchanged and in its place, so such a reply is kept whole.
        is_plain = all(block.get("type") in ("text", "tool_use") for block in blocks)
        original = {"content": [b for b in blocks if _can_be_resent(b)], "prefix": self._prefix}
        return ModelReply(
            "".join(string(block.get("text")) for block in blocks),
            calls,
            finish_reason=self._our_finish_reason(),
            usage=Usage(
                count(self._usage, *_INPUT_TOKENS),
                count(self._usage, "output_tokens"),
                count(self._usage, "cache_read_input_tokens"),
                count(as_object(self._usage.get("output_tokens_details")), "thinking_tokens"),
            ),
            model=self._model,
            origin=origin,
            echo={} if is_plain else original,
        )

    def _note(self, message: Json) -> None:
        self.finish_reason = string(message.get("stop_reason")) or self.finish_reason
        self._model = string(message.get("model")) or self._model
        self._usage |= {name: n for name, n in as_object(message.get("usage")).items() if n}


def calls_in(message: Json) -> list[ToolCall]:
    """The calls of an assistant's message."""
    blocks = objects(message.get("content"))
    return [_call(block) for block in blocks if block.get("type") == "tool_use"]


def _call(block: Json) -> ToolCall:
    arguments = block.get("partial_json") or block.get("input")
    return ToolCall.parse(string(block.get("name")), arguments, id=string(block.get("id")))


def _can_be_resent(block: Json) -> bool:
    """The API refuses blank text, and thinking that was cut off before its signature."""
    needed = {"text": "text", "thinking": "signature"}.get(string(block.get("type")))
    return needed is None or bool(string(block.get(needed)).strip())
