"""Tools, calls and results in the shapes of OpenAI's Responses API."""

from __future__ import annotations

import dataclasses
from typing import Any

from mcpkit.agent.adapters.openai import result_messages
from mcpkit.agent.adapters.reply import string
from mcpkit.agent.images import data_url
from mcpkit.agent.model import ToolCall
from mcpkit.agent.results import failure
from mcpkit.types import Json, as_object, objects


def tool_definition(chat_definition: Json) -> Json:
    # This API is strict by default, which would make every optional argument a required one.
    return {"type": "function", **chat_definition["function"], "strict": False}


def calls_in(reply: Any) -> list[ToolCall] | None:
    """The function calls of a response, of its output or of one item. None for anything else."""
    response = as_object(reply)
    items = response.get("output", reply)
    if response.get("type") == "function_call":
        items = [reply]
    if not isinstance(items, list):
        return None
    # The messages and the calls of other APIs come in lists too.
    if any(as_object(item).get("type") in (None, "function", "tool_use") for item in items):
        return None
    return [_call(item, response) for item in objects(items) if item["type"] == "function_call"]


def _call(item: Json, response: Json) -> ToolCall:
    name, call_id = string(item.get("name")), string(item.get("call_id"))
    call = ToolCall.parse(name, item.get("arguments"), id=call_id)
    if all(each.get("status") in (None, "completed") for each in (item, response)):
        return call
    return dataclasses.replace(call, result=failure("Not run. The reply was not completed."))


def output_item(result: Json, images: bool) -> Json:
    """`result` is a tool's message in the format of a history."""
    output = result_messages([result], images)[0]["content"]
    if images and result.get("images"):
        parts = [{"type": "input_image", "image_url": data_url(each)} for each in result["images"]]
        output = [{"type": "input_text", "text": output}, *parts]
    return {"type": "function_call_output", "call_id": result["tool_call_id"], "output": output}
