"""Getting a run's answer as a value of the user's type.

The model is offered one more tool, whose arguments are the answer. That works with every API that
has tools, and beside the other tools. An answer that comes as JSON text is accepted too.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any, get_args

from mcpkit.agent.model import ModelReply, ToolCall, unused_name
from mcpkit.agent.repeats import digest
from mcpkit.agent.results import failure
from mcpkit.agent.schemas import original_arguments
from mcpkit.errors import ConfigError, InvalidArguments
from mcpkit.lifecycle import lazy_import
from mcpkit.protocol.codec import to_json
from mcpkit.schema import Schema
from mcpkit.schema.parsing import Parser, parser_for
from mcpkit.text import excerpt
from mcpkit.types import Json, Tool, as_object

_DESCRIPTION = "Give your final answer. Call this by itself, once you need no other tool."
_CODE_FENCE = re.compile(r"\A```(?:json)?|```\Z")

# The types of this process's latest answers, for a run that goes on without being told its type.
_recent_types: dict[str, Any] = {}
_RECENT = 256


class TypedOutput:
    """Checks the answers of one run. `kind` is a type, or a JSON Schema.

    Attributes:
        name: The name of the tool that takes the answer.
        described: JSON from which `restored` makes an equal one.
        failures: How many answers were wrong.
        answer: The accepted answer, as JSON text.
        reminder: What to tell a model whose last reply was text, and not a valid answer.
    """

    def __init__(self, kind: Any) -> None:
        self._parser: Parser | _SchemaCheck
        self.described: Json
        if isinstance(kind, Mapping):
            self._parser = _SchemaCheck(kind)
            self.described = {"schema": self._parser.schema}
        else:
            self._parser = parser_for(kind)
            self.described = {"schema": self._parser.schema, "type": _spelling(kind)}
            _remember(self.described, kind)
        self._schema = self._parser.schema
        # A tool's arguments are an object with named members, so any other type is wrapped in one.
        self._is_wrapped = not self._schema.get("properties")
        self.name = "final_answer"
        self.failures = 0
        self.answer: str | None = None
        self.reminder = ""

    @classmethod
    def restored(cls, described: Json) -> TypedOutput:
        """With the same type if this process has it, and otherwise with only its schema."""
        kind = _recent_types.get(digest(described)) or _loaded_class(str(described.get("type")))
        if kind is not None:
            with contextlib.suppress(ConfigError):
                typed = cls(kind)
                if digest(typed.described) == digest(described):
                    return typed
        typed = cls(as_object(described.get("schema")))
        typed.described = described
        return typed

    def value_of(self, answer: str) -> Any:
        """The value of an answer that was accepted, perhaps in another process."""
        try:
            return self._parser.parse(json.loads(answer))
        except ValueError as error:
            raise ConfigError(f"The run's answer does not fit this output=: {error}") from None

    def tool(self, others: Sequence[Tool]) -> Tool:
        self.name = unused_name(self.name, {tool.name for tool in others})
        return Tool(name=self.name, description=_DESCRIPTION, inputSchema=self._arguments_schema())

    def check(self, reply: ModelReply) -> ModelReply:
        """The reply to record. A right answer becomes text, and a wrong call fails."""
        self.reminder, calls = "", reply.tool_calls
        if reply.finish_reason != "stop" or (calls and all(c.name != self.name for c in calls)):
            return reply
        try:
            data = self._from_calls(calls) if calls else self._from_text(reply.text)
            self._parser.parse(data)
        except ValueError as error:
            self.failures += 1
            problem = f"That answer was not accepted: {error}\nCall {self.name} with your answer."
            self.reminder = "" if calls else problem
            failed = [
                dataclasses.replace(c, result=failure(problem)) if c.name == self.name else c
                for c in calls
            ]
            return dataclasses.replace(reply, tool_calls=failed)
        self.answer = json.dumps(data, ensure_ascii=False)
        if not calls:
            return reply
        # As text, the conversation can go on in a run that does not offer the tool.
        text = f"{reply.text}\n{self.answer}".lstrip()
        return dataclasses.replace(reply, text=text, tool_calls=(), echo={})

    def _arguments_schema(self) -> Json:
        if not self._is_wrapped:
            return self._schema
        value = dict(self._schema)
        # References look for these at the top.
        top: Json = {
            key: value.pop(key) for key in ("$schema", "$defs", "definitions") if key in value
        }
        return {"type": "object", "properties": {"value": value}, "required": ["value"], **top}

    def _from_calls(self, calls: Sequence[ToolCall]) -> Any:
        if len(calls) > 1:
            raise ValueError("it came beside other calls, before their results were known.")
        if calls[0].result is not None:  # its arguments could not be read
            raise ValueError(calls[0].result.text)
        arguments = original_arguments(self._arguments_schema(), calls[0].arguments)
        if self._is_wrapped and "value" not in arguments:
            raise ValueError('it has no "value".')
        return arguments["value"] if self._is_wrapped else arguments

    def _from_text(self, text: str) -> Any:
        try:
            data = json.loads(_CODE_FENCE.sub("", text.strip()))
        except (ValueError, RecursionError):
            raise ValueError("it is plain text.") from None
        # A model that has seen the tool's schema may write the wrapper in its text as well.
        if self._is_wrapped and isinstance(data, dict) and list(data) == ["value"]:
            try:
                self._parser.parse(data)
            except ValueError:
                return data["value"]
        return data


class _SchemaCheck:
    """Stands for a `Parser` where the answer is to stay JSON data."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        with lazy_import("jsonschema"):
            import jsonschema

        try:
            self.schema: Json = to_json(schema, "output=")
        except InvalidArguments as error:
            raise ConfigError(str(error)) from None
        checker = jsonschema.validators.validator_for(self.schema, jsonschema.Draft202012Validator)
        try:
            checker.check_schema(self.schema)
        except jsonschema.SchemaError as error:
            raise ConfigError(f"output= is not a JSON Schema: {excerpt(error.message)}") from None
        if self.schema and not self.schema.keys() & checker.VALIDATORS.keys():
            raise ConfigError('output= is not a JSON Schema: it has no keyword such as "type".')
        self._check = Schema(self.schema, trusted=True)

    def parse(self, value: Any) -> Any:
        if problem := self._check.problem(value):
            raise ValueError(problem)
        return value


def _spelling(kind: Any) -> str:
    if isinstance(kind, type) and not get_args(kind):
        return f"{kind.__module__}:{kind.__qualname__}"
    return repr(kind)


def _remember(described: Json, kind: Any) -> None:
    _recent_types[digest(described)] = kind
    for oldest in list(_recent_types)[:-_RECENT]:
        _recent_types.pop(oldest, None)


def _loaded_class(spelling: str) -> type | None:
    """Nothing is imported, since the name comes from stored data."""
    module, _, name = spelling.partition(":")
    found = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    return found if isinstance(found, type) else None
