"""The shapes of chat completions: OpenAI's older API, and that of most other servers."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable, Sequence
from typing import Any

from mcpkit.agent.adapters.reply import PartialObject, ReplyBuilder, count, string, unless_copied
from mcpkit.agent.history import steps
from mcpkit.agent.images import data_url
from mcpkit.agent.model import ModelReply, ToolCall, Usage, with_distinct_ids
from mcpkit.agent.results import failure
from mcpkit.agent.schemas import portable
from mcpkit.types import Json, Tool, as_object, objects

# The kinds of OpenRouter's reasoning that come in pieces, and the field that does.
_REASONING_TEXT = {"reasoning.text": "text", "reasoning.summary": "summary"}
_STARTED_OVER = "Not run. The reply started over after this call."


# Writing a request.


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


def request_messages(messages: Sequence[Json], images: bool) -> list[Json]:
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
    parts = [{"type": "image_url", "image_url": {"url": data_url(image)}} for image in images]
    return {"role": "user", "content": [{"type": "text", "text": text}, *parts] if parts else text}


def _assistant_message(said: Json) -> Json:
    sent = {**said["echo"], "role": "assistant", "content": said["content"]}
    extras = sent.pop("extra_content", [])  # one for each call
    if isinstance(extras, dict):  # older histories keep them by the calls' ids
        extras = [extras.get(call["id"]) for call in said["tool_calls"]]
    for position, call in enumerate(said["tool_calls"]):
        arguments = json.dumps(call["arguments"], ensure_ascii=False)
        function = {"name": call["name"], "arguments": arguments}
        written = {"id": call["id"], "type": "function", "function": function}
        if position < len(extras) and extras[position]:
            written["extra_content"] = extras[position]
        sent.setdefault("tool_calls", []).append(written)
    return sent


# Reading a reply. Many servers speak this API, each with small differences.


class OpenAIReplyBuilder(ReplyBuilder):
    def __init__(self) -> None:
        self._message = PartialObject()
        self._calls: list[PartialObject] = []
        self._by_index: dict[str, PartialObject] = {}
        self._by_id: dict[tuple[str, str], PartialObject] = {}
        self._reasoning: list[PartialObject] = []
        self._usage: Json = {}
        self._model = ""
        self._refused = False
        self._openings = 0  # how many chunks have looked like the first of a completion
        self._completion_id = ""
        self._had_role = False  # of the last chunk

    def add(self, event: Json) -> str:
        delta = as_object(self._choice(event).get("delta"))
        self._note_opening(string(event.get("id")), has_role=bool(delta.get("role")))
        for piece in raw_calls(delta):
            self._add_piece(piece)
        for detail in objects(delta.get("reasoning_details")):
            self._add_reasoning(detail)
        return self._add_text(delta)

    def add_whole(self, body: Json) -> None:
        message = self._choice(body).get("message")
        if isinstance(message, dict):
            self._calls = [_extend(PartialObject(), call) for call in raw_calls(message)]
            self._reasoning = [
                PartialObject(each) for each in objects(message.get("reasoning_details"))
            ]
            self._add_text(message)
            self.finish_reason = self.finish_reason or "stop"

    def reply(self, origin: str) -> ModelReply:
        echo = self._message.joined()
        text = echo.pop("content", "")
        sent = [fields for fields in map(PartialObject.joined, self._calls) if _is_call(fields)]
        calls = [_call(each, each.get("id")) for each in sent]
        for position in range(_count_abandoned(sent)):
            calls[position] = dataclasses.replace(calls[position], result=failure(_STARTED_OVER))
        calls = with_distinct_ids(unless_copied(calls))
        if not calls:  # servers want it back only within a turn that is still going on
            echo.pop("reasoning", None)
        if self._reasoning:
            echo["reasoning_details"] = [detail.joined() for detail in self._reasoning]
        if any(extras := [fields.get("extra_content") for fields in sent]):
            echo["extra_content"] = extras
        usage = Usage(
            count(self._usage, "prompt_tokens"),
            count(self._usage, "completion_tokens"),
            count(as_object(self._usage.get("prompt_tokens_details")), "cached_tokens"),
            count(as_object(self._usage.get("completion_tokens_details")), "reasoning_tokens"),
        )
        return ModelReply(
            text,
            calls,
            finish_reason="refusal" if self._refused else self._our_finish_reason(),
            usage=usage,
            model=self._model,
            origin=origin,
            echo=echo,
        )

    def _choice(self, event: Json) -> Json:
        self._usage = as_object(event.get("usage")) or self._usage
        self._model = string(event.get("model")) or self._model
        # The chunk that brings the usage has no choices.
        choice = next((each for each in objects(event.get("choices")) if not each.get("index")), {})
        # A gateway may end every stream with a "stop" of its own, even one that was cut off.
        if self._our_finish_reason() == "stop":
            self.finish_reason = string(choice.get("finish_reason")) or self.finish_reason
        return choice

    def _note_opening(self, completion_id: str, has_role: bool) -> None:
        """A completion has one id, and gives its role at the start, or else in every chunk."""
        has_new_id = completion_id not in ("", self._completion_id)
        if has_new_id or (has_role and not self._had_role):
            self._openings += 1
        self._completion_id = completion_id or self._completion_id
        self._had_role = has_role

    def _add_text(self, message: Json) -> str:
        content, refusal = message.get("content"), string(message.get("refusal"))
        parts = [string(part.get("text")) for part in objects(content)]
        text = "".join([string(content), *parts, refusal])
        self._refused |= bool(refusal)
        self._message.append("content", text)
        for field in ("reasoning_content", "reasoning"):  # each server has one name or the other
            self._message.append(field, message.get(field))
        self._show_reasoning(_reasoning_text(message))
        return text

    def _add_piece(self, piece: Json) -> None:
        """Pieces join by index, which may be missing or always 0. So it does not decide alone."""
        index, id = str(piece.get("index")), string(piece.get("id"))
        call = self._by_id.get((index, id)) or self._by_index.get(index)
        function = as_object(piece.get("function"))
        if call is not None and _is_sent_again(call, id, function):
            return
        if call is None or _begins_another(call, id, function):
            earlier = {"earlier_name": call.fields["name"]} if call else {}
            call = PartialObject({"index": index, "opening": self._openings, **earlier})
            self._calls.append(call)
        self._by_index[index] = call
        if id:
            self._by_id[index, id] = call
        _extend(call, piece)

    def _add_reasoning(self, piece: Json) -> None:
        """A signature covers a whole block, so its pieces must go back as one."""
        field = _REASONING_TEXT.get(string(piece.get("type")))
        last = self._reasoning[-1].fields if self._reasoning else {}
        if field and all(piece.get(key) == last.get(key) for key in ("type", "index")):
            last.update({key: value for key, value in piece.items() if value and key != field})
            self._reasoning[-1].append(field, piece.get(field))
        else:
            self._reasoning.append(PartialObject(piece))


def calls_in(message: Json) -> list[ToolCall]:
    """The calls of an assistant's message."""
    calls = [_call(as_object(each.get("function")), each.get("id")) for each in raw_calls(message)]
    return unless_copied(calls)


def _reasoning_text(message: Json) -> str:
    """Some servers send the same reasoning in several of these places."""
    details = objects(message.get("reasoning_details"))
    detailed = "".join(string(each.get("text") or each.get("summary")) for each in details)
    return string(message.get("reasoning_content")) or string(message.get("reasoning")) or detailed


def _call(function: Json, id: Any) -> ToolCall:
    return ToolCall.parse(string(function.get("name")), function.get("arguments"), id=string(id))


def raw_calls(message: Json) -> list[Json]:
    """Its tool calls, or the one call of the older `function_call` form."""
    older = as_object(message.get("function_call"))
    return objects(message.get("tool_calls")) or ([{"function": older}] if older else [])


def _extend(call: PartialObject, piece: Json) -> PartialObject:
    function = as_object(piece.get("function"))
    for field, value in (
        ("id", string(piece.get("id"))),
        ("name", string(function.get("name"))),
        ("extra_content", piece.get("extra_content")),
    ):
        if value:
            call.fields.setdefault(field, value)
    call.append("arguments", _as_text(function.get("arguments")))
    return call


def _as_text(arguments: Any) -> str | None:
    return arguments if isinstance(arguments, str | None) else json.dumps(arguments)


def _is_call(fields: Json) -> bool:
    """A last piece that only names the tool of its index again is no second call."""
    is_named_again = "earlier_name" in fields and fields["earlier_name"] == fields["name"]
    return not is_named_again or bool(fields.get("arguments", "").strip())


def _count_abandoned(calls: Sequence[Json]) -> int:
    """How many of these calls came before a gateway asked the model again, in the same stream.

    The calls then start again at an index that is taken. That alone proves nothing, since some
    servers give all calls one index. It does after a new opening, or if there were several indexes.
    """
    abandoned = 0
    openings: dict[str | None, int | None] = {}  # by index, since the last start
    for position, call in enumerate(calls):
        index, opening = call.get("index"), call.get("opening")
        if index in openings and (openings[index] != opening or len(openings) > 1):
            abandoned, openings = position, {}
        openings[index] = opening
    return abandoned


def _is_sent_again(call: PartialObject, id: str, function: Json) -> bool:
    """Whether a piece is all of `call` once more, as some servers send when a call has ended."""
    name, arguments = function.get("name"), string(_as_text(function.get("arguments"))).strip()
    if name != call.fields.get("name") or id not in ("", call.fields.get("id")):
        return False
    is_object = arguments.startswith("{") and ToolCall.parse("", arguments).result is None
    return is_object and arguments == call.joined().get("arguments", "").strip()


def _begins_another(call: PartialObject, id: str, function: Json) -> bool:
    """Whether a piece at the index of `call` starts a new call.

    Some servers give each piece a new id, and some repeat the name in each. Others give all their
    calls one index and no id.
    """
    name, known = function.get("name"), call.fields.get("name")
    if not (name and known):
        return False
    if name != known:
        return True
    has_ids = bool(id) and "id" in call.fields
    if has_ids and id == call.fields["id"]:
        return False
    arguments = string(_as_text(function.get("arguments"))).strip()
    if not arguments:
        return has_ids
    if not arguments.startswith("{"):
        return False
    so_far = call.joined().get("arguments", "").strip()
    return bool(so_far) and ToolCall.parse(name, so_far).result is None
