"""The adapter for chat completions: OpenAI's API, and that of most other servers."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any

from mcpkit.agent.adapters.base import HTTPAdapter, NewBuilder
from mcpkit.agent.adapters.openai_reply import OpenAIReplyBuilder
from mcpkit.agent.history import steps
from mcpkit.agent.model import ModelRequest
from mcpkit.agent.schemas import portable
from mcpkit.errors import ConfigError
from mcpkit.types import Json, Tool

_TOKEN_CAPS = ("max_completion_tokens", "max_tokens")


class OpenAIAdapter(HTTPAdapter):
    """A model behind any chat-completions endpoint.

    By default a reply is streamed, may take 600 s, and is tried 3 times, with waits that double
    from 0.5 s. It is tried again after a lost connection, an overload, or status 408, 409, 429 or
    5xx, and waits as ``retry-after-ms`` or ``Retry-After`` says; but not if that wait is over 120
    s, the account is out of credit, or text has already been streamed. Each request makes its own
    connection, so an adapter needs no closing.

    No limit on a reply is set, since OpenAI's reasoning models take only ``max_completion_tokens``
    and many other servers only ``max_tokens``. Other SDKs' names for options, such as ``baseURL``,
    are refused.

    Args:
        model: By default, OPENAI_MODEL. A server that has only one needs none.
        base_url: What precedes ``/chat/completions``; by default OPENAI_BASE_URL, or OpenAI's.
        api_key: By default, OPENAI_API_KEY.
        images: Show the model the images that tools return, in a user's message after the
            results. Text-only models refuse images, and Mistral refuses that order.
        plain_schemas: Leave out the keywords of JSON Schema that Gemini refuses.
        max_tools: How many tools the endpoint takes; None for any number.
        **options: ``stream``, ``timeout``, ``retry``, and HTTP options such as ``headers``
            and ``verify``. Any other, such as ``temperature`` or
            ``max_tokens``, is a field of every request; None removes a field.

    Raises:
        ConfigError: An option is wrong, or the hosted API is used with no key or model.
    """

    _prefix = "OPENAI"
    _hosted_url = "https://api.openai.com/v1"

    def __init__(
        self,
        *,
        model: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        images: bool = False,
        plain_schemas: bool = False,
        max_tools: int | None = 128,
        **options: Any,
    ) -> None:
        super().__init__(model, base_url, api_key, **options)
        self._images = images
        self._plain_schemas = plain_schemas
        self._max_tools = max_tools

    def _path(self, base: str) -> str:
        return base.removesuffix("/chat/completions") + "/chat/completions"

    def _headers(self, api_key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {api_key}"} if api_key else {}

    def _body(self, messages: list[Json], request: ModelRequest) -> tuple[Json, NewBuilder]:
        if self._max_tools is not None and len(request.tools) > self._max_tools:
            raise ConfigError(
                f"There are {len(request.tools)} tools, and OpenAI takes {self._max_tools}. Offer "
                "fewer with ClientGroup's allow= or deny=, or raise max_tools= for another API."
            )
        body: Json = {
            "messages": _messages(messages, self._images),
            "tools": tool_definitions(request.tools, self._plain_schemas),
            "stop": list(request.stop) or None,
        }
        if self._stream:
            body["stream_options"] = {"include_usage": True}
        return body, OpenAIReplyBuilder

    def _tool_choice(self, choice: str) -> Json | str:
        is_mode = choice in ("auto", "none", "required")
        return choice if is_mode else {"type": "function", "function": {"name": choice}}

    def _token_cap(self) -> str:
        # OpenAI's reasoning models refuse the older name, and many other servers the newer.
        usual = _TOKEN_CAPS[0] if self._is_hosted else _TOKEN_CAPS[1]
        return next((name for name in _TOKEN_CAPS if self._fields.get(name)), usual)


def tool_definitions(tools: Iterable[Tool], plain_schemas: bool) -> list[Json]:
    def function(tool: Tool) -> Json:
        parameters = portable(tool.input_schema, plain=plain_schemas)
        return {"name": tool.name, "description": tool.description, "parameters": parameters}

    return [{"type": "function", "function": function(tool)} for tool in tools]


def result_messages(results: Sequence[Json], images: bool) -> list[Json]:
    """Tool messages hold only text and have no flag for failure."""
    sent: list[Json] = []
    for result in results:
        text = f"Error: {result['content']}" if result.get("is_error") else result["content"]
        if result.get("images") and not images:
            text += "\n[Images are not passed on to you.]"
        sent.append({"role": "tool", "tool_call_id": result["tool_call_id"], "content": text})
    shown = [image for result in results for image in result.get("images", ())]
    if images and shown:
        sent.append(_user_message("The images that those tools returned, in order:", shown))
    return sent


def _messages(messages: Sequence[Json], images: bool) -> list[Json]:
    # Many chat templates allow one system message, and only at the start.
    system = "\n\n".join(each["content"] for each in messages if each["role"] == "system")
    sent: list[Json] = [{"role": "system", "content": system}] if system else []
    for first, *results in steps([each for each in messages if each["role"] != "system"]):
        if first["role"] == "assistant":
            sent += [_assistant_message(first), *result_messages(results, images)]
            continue
        if sent and sent[-1]["role"] == "tool":  # after a run cut short; Mistral refuses this order
            sent.append({"role": "assistant", "content": "[Stopped before answering.]"})
        sent.append(_user_message(first["content"], first.get("images", ())))
    return sent


def _user_message(text: str, images: Sequence[Json]) -> Json:
    urls = [f"data:{image['mime_type']};base64,{image['data']}" for image in images]
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return {"role": "user", "content": [{"type": "text", "text": text}, *parts] if parts else text}


def _assistant_message(said: Json) -> Json:
    sent = {**said["echo"], "role": "assistant", "content": said["content"]}
    extras = sent.pop("extra_content", {})
    for call in said["tool_calls"]:
        arguments = json.dumps(call["arguments"], ensure_ascii=False)
        function = {"name": call["name"], "arguments": arguments}
        extra = {"extra_content": extras[call["id"]]} if call["id"] in extras else {}
        sent.setdefault("tool_calls", []).append(
            {"id": call["id"], "type": "function", "function": function, **extra}
        )
    return sent
