"""For programs with a loop of their own: tools out, and the model's calls back in."""

from __future__ import annotations

from typing import Any, Literal

from mcpkit.agent.adapters import anthropic, openai, responses
from mcpkit.agent.history import tool_message
from mcpkit.agent.hooks import HookManager
from mcpkit.agent.model import ToolCall, expect
from mcpkit.agent.tools import MAX_PARALLEL, ToolRegistry
from mcpkit.agent.turn import Turn
from mcpkit.client.client import Client
from mcpkit.client.group import ClientGroup, with_local_client
from mcpkit.errors import ConfigError
from mcpkit.types import Json

Source = Client | ClientGroup | ToolRegistry


# These return `list[Any]`, since each SDK wants its own TypedDicts and a `dict` is none of them.


def openai_tools(
    source: Source, *, plain_schemas: bool = False, api: Literal["chat", "responses"] = "chat"
) -> list[Any]:
    """The tools of `source`, a client, group or registry, for a request to OpenAI.

    Args:
        plain_schemas: Leave out the keywords of JSON Schema that Gemini refuses.
        api: "chat" for chat completions, "responses" for the Responses API.

    Raises:
        MCPError: A client could not list its tools.
    """
    expect(api in ("chat", "responses"), "api=", '"chat" or "responses"', api)
    tools = openai.tool_definitions(with_legal_names(source).list_tools(), plain_schemas)
    return tools if api == "chat" else list(map(responses.tool_definition, tools))


def anthropic_tools(source: Source) -> list[Any]:
    """The tools of `source`, a client, group or registry, for a Messages request.

    Raises:
        MCPError: A client could not list its tools.
    """
    return anthropic.tool_definitions(with_legal_names(source).list_tools())


def run_openai_calls(
    source: Source, message: Any, *, hooks: HookManager | None = None, images: bool = False
) -> list[Any]:
    """Run the tool calls of a reply, and return the messages or input items that answer it.

    No call of a response or item runs unless its status is "completed".

    Args:
        source: The client, group or registry that has the tools.
        message: From chat completions, the assistant's message. From the Responses API, the
            response, its ``output``, or one item of that. Dicts, or the SDK's objects.
        hooks: Its tool hooks are applied.
        images: Show the model the images that tools return.

    Raises:
        ConfigError: `message` is none of those.
    """
    reply = _plain(message)
    if (calls := responses.calls_in(reply)) is not None:
        return [responses.output_item(result, images) for result in _results(source, calls, hooks)]
    if anthropic.calls_in(_checked(reply)):
        raise ConfigError("This is a message of Anthropic's API. Use run_anthropic_calls().")
    return openai.result_messages(_results(source, openai.calls_in(reply), hooks), images)


def run_anthropic_calls(
    source: Source, message: Any, *, hooks: HookManager | None = None
) -> list[Any]:
    """Run the tool calls of an assistant's message, and return the messages that answer it.

    Args:
        source: The client, group or registry that has the tools.
        message: A dict, or the SDK's object.
        hooks: Its tool hooks are applied.

    Raises:
        ConfigError: `message` is not a reply of the Messages API.
    """
    reply = _plain(message)
    if responses.calls_in(reply) or _checked(reply).get("tool_calls"):
        raise ConfigError("This is a reply of OpenAI's API. Use run_openai_calls().")
    calls = anthropic.calls_in(reply)
    results = [anthropic.result_block(result) for result in _results(source, calls, hooks)]
    return [{"role": "user", "content": results}] if results else []


def with_legal_names(source: Source) -> ClientGroup | ToolRegistry:
    """A lone client's tools get no prefix, but still need names that APIs allow."""
    wanted = "a Client, a ClientGroup or a ToolRegistry"
    expect(isinstance(source, Source), "source", wanted, source)
    return with_local_client(ClientGroup(), source) if isinstance(source, Client) else source


def _plain(reply: Any) -> Any:
    if isinstance(reply, list):
        return list(map(_plain, reply))
    return reply.model_dump() if hasattr(reply, "model_dump") else reply


def _checked(message: Any) -> Json:
    """What only contains the message would pass for one without calls."""
    if not isinstance(message, dict) or "choices" in message or "message" in message:
        raise ConfigError("Give the assistant's message: in a completion, choices[0].message.")
    return message


def _results(source: Source, calls: list[ToolCall], hooks: HookManager | None) -> list[Json]:
    if not calls:
        return []
    tools = with_legal_names(source)
    turn = Turn(calls, lambda call: tools.submit(call.name, call.arguments), hooks or HookManager())
    turn.run(tools.list_tools(), MAX_PARALLEL)
    return [tool_message(call) for call in turn.outcomes]
