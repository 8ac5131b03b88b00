"""A user's function, as something to describe to a client and to call with JSON."""

from __future__ import annotations

import functools
import inspect
import json
import re
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

from mcpkit.concurrency.workers import check_callback
from mcpkit.errors import ConfigError, InvalidArguments
from mcpkit.schema import Schema
from mcpkit.schema.conversion import converted
from mcpkit.schema.given import object_schema, with_working_parts
from mcpkit.schema.notes import is_field_info
from mcpkit.schema.shapes import (
    REFUSALS,
    Field,
    Shape,
    Shapes,
    is_record,
    names_in,
    record,
)
from mcpkit.schema.view import SchemaView
from mcpkit.server.caller import CallerInfo
from mcpkit.server.context import Context
from mcpkit.server.docstrings import read_docstring
from mcpkit.text import excerpt
from mcpkit.types import Json

_UNUSABLE_HINT = (TypeError, ValueError, NameError, AttributeError, SyntaxError, RecursionError)
_LIMIT = re.compile(r'"((min|max|exclusive)[A-Za-z]+|multipleOf|pattern|uniqueItems)": [^{]')
_LAZY_ANNOTATIONS: dict[str, Any] = {}
if sys.version_info >= (3, 14):  # where a bare annotation may name what only type checkers see
    import annotationlib

    _LAZY_ANNOTATIONS["annotation_format"] = annotationlib.Format.FORWARDREF


class Function:
    """A tool, prompt or resource's function. Raises ConfigError if it cannot be served.

    Its input schema is `schema`, or else is derived from its signature and docstring.
    """

    def __init__(self, function: Callable[..., Any], schema: Json | None = None) -> None:
        self.original = function
        source = _source_of(function)
        self.name: str = getattr(function, "__name__", None) or source.__name__
        self.identity = (source.__module__, source.__qualname__)
        check_callback(function, f'"{self.name}"')
        if inspect.isgeneratorfunction(function):
            raise ConfigError(
                f'"{self.name}" is a generator. Return a list, or use context.progress() to report.'
            )
        self._preset = _preset_keywords(function)
        self._namespace = {"Context": Context, **names_in(source)}
        self._signature = inspect.signature(function, **_LAZY_ANNOTATIONS)
        self.description, self._parameter_docs = read_docstring(inspect.getdoc(source) or "")
        self.context_name: str | None = None
        self._is_derived = schema is None
        # These have a `Field(...)` with no default. A given schema may let them be left out.
        self._required_fields: set[str] = set()
        self.schema, self._load = self._parameters()
        what = f'the input schema of "{self.name}"'
        self._limits: Schema | None = None
        if schema is None:
            with_working_parts(self.schema, what)
        else:
            self._limits = _limits_in(self.schema)
            self.schema = object_schema(schema, what)
        self._validator = Schema(self.schema, trusted=True)
        self.view = SchemaView(self.schema)

    def output_schema(self, may_wrap: bool) -> tuple[Json | None, bool]:
        """The schema of its result, if the annotation gives one; and whether that is wrapped.

        Structured content is an object, so any other value is wrapped as ``{"result": value}``.
        """
        shapes = Shapes(self._namespace, written=True)
        try:
            hint = shapes.resolve(self._signature.return_annotation)
            schema = shapes.of(hint).schema
        except _UNUSABLE_HINT:
            return None, False
        is_wrapped = not is_record(hint)
        if is_wrapped:
            if not (may_wrap and _needs_wrapping(SchemaView(schema))):
                return None, False
            schema = {"type": "object", "properties": {"result": schema}, "required": ["result"]}
            schema["x-fastmcp-wrap-result"] = True  # by this, FastMCP's client unwraps it
        what = f'the output schema of "{self.name}"'
        return with_working_parts(shapes.whole(schema), what), is_wrapped

    def bind(self, arguments: Json, caller: CallerInfo, answers: Json) -> Callable[[], Any]:
        """The function with its arguments checked and converted. Raises InvalidArguments."""
        if not self._validator.fits(arguments):
            # Prompts and URIs carry only strings, and some hosts send a tool's arguments so too.
            arguments = converted(arguments, self.view)
            if problem := self._validator.problem(arguments):
                raise InvalidArguments(problem)
        if self._preset and (taken := self._preset & arguments.keys()):
            raise InvalidArguments(f"{min(taken)}: the server sets this one")
        try:
            values = self._load(arguments)
            if self._required_fields and (missing := self._required_fields - values.keys()):
                raise TypeError(f"'{min(missing)}' is a required property")
            rounded = arguments if self._is_derived else _as_rounded(arguments, values)
            if self.context_name:
                values[self.context_name] = Context(caller, answers)
            leading = [values.pop(one.name, one.default) for one in self._positional]
            if not self._is_derived:  # such a schema may allow what the signature does not
                self._signature.bind(*leading, **values)
                if self._limits and (problem := self._limits.problem(arguments)):
                    raise ValueError(problem)
                if rounded != arguments and (problem := self._validator.problem(rounded)):
                    raise ValueError(f"as a float, {problem}")
        except (TypeError, *REFUSALS) as error:
            raise InvalidArguments(excerpt(str(error), 300)) from None
        return functools.partial(self.original, *leading, **values)

    def _parameters(self) -> Shape:
        shapes, fields, others = Shapes(self._namespace), [], None
        parameters = self._signature.parameters.values()
        self._positional = [one for one in parameters if one.kind is one.POSITIONAL_ONLY]
        for parameter in parameters:
            if parameter.kind is parameter.VAR_KEYWORD:
                others = self._other_keywords(parameter, shapes)
            elif (
                parameter.kind is not parameter.VAR_POSITIONAL
                and parameter.name not in self._preset
            ):
                fields += self._field(parameter, shapes)
        named = record(fields)
        schema, load = _joined(named, others) if others else named
        return Shape(shapes.whole(schema), load)

    def _other_keywords(self, parameter: inspect.Parameter, shapes: Shapes) -> Shape:
        """What ``**keywords`` takes, as an object."""
        if parameter.annotation is parameter.empty:
            return shapes.of(dict)
        try:
            hint = shapes.resolve(parameter.annotation)
            # By name, since on Python 3.10 it comes from typing_extensions.
            if repr(typing.get_origin(hint)).endswith(".Unpack"):
                return shapes.of(typing.get_args(hint)[0])
            return shapes.of(types.GenericAlias(dict, (str, hint)))
        except _UNUSABLE_HINT as error:
            if not self._is_derived:
                return shapes.of(dict)
            raise self._undescribable(parameter, error) from None

    def _undescribable(self, parameter: inspect.Parameter, error: Exception) -> ConfigError:
        return ConfigError(
            f'Cannot describe the parameter "{parameter.name}" of "{self.name}": {error}. Annotate '
            "it with a JSON type, or a dataclass, TypedDict or Enum that its module defines. "
            "A type that pydantic checks, such as EmailStr, can be a field of a pydantic model."
        )

    def _field(self, parameter: inspect.Parameter, shapes: Shapes) -> list[Field]:
        """The parameter as a member of the arguments; nothing for the context."""
        name, is_bare = parameter.name, parameter.annotation is parameter.empty
        if is_bare and name == "self" and self._is_derived:
            raise ConfigError(
                f'"{self.name}" is a method with no object. Offer it once there is one, as in '
                f"server.tool(instance.{self.name})."
            )
        try:
            hint = Any if is_bare else shapes.resolve(parameter.annotation)
            if Context in (hint, *typing.get_args(hint)):
                self.context_name = name
                return []
            field = _as_field(parameter, hint, shapes)
        except _UNUSABLE_HINT as error:
            if self._is_derived or is_field_info(parameter.default) or self._is_json(parameter):
                raise self._undescribable(parameter, error) from None
            return []
        if field.required and is_field_info(parameter.default):
            self._required_fields.add(name)
        if name in self._parameter_docs:
            schema = {"description": self._parameter_docs[name], **field.shape.schema}
            field = field._replace(shape=Shape(schema, field.shape.load))
        return [field]

    def _is_json(self, parameter: inspect.Parameter) -> bool:
        """Whether JSON can carry its type, if the limits that no schema can express are ignored."""
        shapes = Shapes(self._namespace, written=True)
        try:
            shapes.of(shapes.resolve(parameter.annotation))
        except _UNUSABLE_HINT:
            return False
        return True


def _as_field(parameter: inspect.Parameter, hint: Any, shapes: Shapes) -> Field:
    given = parameter.default
    if given is parameter.empty:
        return Field(parameter.name, shapes.of(hint), True)
    default = given.default if is_field_info(given) else given
    if default is None and hint is not Any:
        hint = typing.Optional[hint]  # noqa: UP045  (not every hint has `|`)
    if is_field_info(given):
        return shapes.described_field(parameter.name, hint, given)
    return Field(parameter.name, shapes.of(hint), False, default)


def _joined(named: Shape, others: Shape) -> Shape:
    """The arguments of a function that has both named parameters and ``**keywords``."""
    names = named.schema["properties"]
    schema = {**others.schema, "properties": {**names, **others.schema.get("properties", {})}}
    if required := named.schema.get("required", []) + others.schema.get("required", []):
        schema["required"] = required

    def load(arguments: Json) -> Json:
        values: Json = named.load({k: v for k, v in arguments.items() if k in names})
        values.update(others.load({k: v for k, v in arguments.items() if k not in names}))
        return values

    return Shape(schema, load)


def _limits_in(derived: Json) -> Schema | None:
    """A schema of only those parameters whose annotations set a limit; None if none does."""

    def is_limited(part: Any) -> bool:
        text = json.dumps(part)
        return "$ref" in text or _LIMIT.search(text) is not None

    if not is_limited(derived):
        return None
    limits = {"$defs": derived.get("$defs", {}), "properties": {}}
    for name, part in derived["properties"].items():
        limits["properties"][name] = part if is_limited(part) else {}
    if is_limited(derived.get("additionalProperties")):
        limits["additionalProperties"] = derived["additionalProperties"]
    return Schema(limits, trusted=True)


def _as_rounded(sent: Any, loaded: Any) -> Any:
    """`sent` with the floats that were loaded from it. Past 2**53, one may break a limit."""
    if type(sent) is int and type(loaded) is float:
        return loaded
    if isinstance(sent, list) and isinstance(loaded, list | tuple) and len(sent) == len(loaded):
        return list(map(_as_rounded, sent, loaded))
    if isinstance(sent, dict):
        members = loaded if isinstance(loaded, dict) else getattr(loaded, "__dict__", {})
        return {name: _as_rounded(item, members.get(name)) for name, item in sent.items()}
    return sent


def _needs_wrapping(view: SchemaView) -> bool:
    """Whether a result of this schema is data that would otherwise have no structured content.

    Plain text is not, and neither is a list of anything, which may hold images.
    """
    for branch in view.branches or [view]:
        is_text = branch.types == ("string",) and not (branch.formats or branch.choices)
        is_open_list = branch.schema.get("items") == {}
        if is_text or is_open_list or branch.allows("object"):
            return False
    return view.types != ("null",)


def _preset_keywords(function: Any) -> set[str]:
    """The keywords that a `partial` has filled in. Clients may not set them: one may be a key."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return {*function.keywords, *_preset_keywords(function.func)}
    return set()


def _source_of(function: Any) -> Any:
    """The function or class from which `function` takes its name, docstring and module."""
    if not callable(function):
        raise ConfigError(f"Expected a function, not {excerpt(repr(function))}.")
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _source_of(function.func)
    return function if hasattr(function, "__qualname__") else type(function)
