"""From a type annotation to its JSON Schema, and from JSON that fits back to that type."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import decimal
import enum
import functools
import json
import math
import pathlib
import re
import sys
import types
import typing
import uuid
from collections import abc
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, NamedTuple, cast

from mcpkit.errors import InvalidArguments
from mcpkit.protocol.codec import is_model, to_json
from mcpkit.schema import Schema
from mcpkit.schema.formats import from_iso
from mcpkit.schema.notes import DECIMAL_TYPES, check_loaded, is_field_info, with_notes
from mcpkit.schema.view import Json, SchemaView, type_of
from mcpkit.text import excerpt, is_secret

NO_DEFAULT: Any = dataclasses.MISSING
# What a constructor raises to refuse a value that the schema let through.
REFUSALS = (ValueError, ArithmeticError)
_MOST_EQUAL_HASHES = 100


class Shape(NamedTuple):
    """A type's schema, and what makes a value of the type from JSON that fits the schema."""

    schema: Json
    load: Callable[[Any], Any] = lambda value: value


class Field(NamedTuple):
    """One member of an object: a parameter, or a field of a dataclass or TypedDict.

    Attributes:
        make_default: Gives the value of a missing member, where the constructor would not.
    """

    name: str
    shape: Shape
    required: bool
    default: Any = NO_DEFAULT
    make_default: Callable[[], Any] | None = None


def _decimal(value: str | float) -> decimal.Decimal:
    with contextlib.suppress(decimal.InvalidOperation):
        number = decimal.Decimal(str(value))
        if number.is_finite():
            return number
    raise ValueError("it is not a decimal number")


def _text(form: str) -> Json:
    return {"type": "string", "format": form}


_SIMPLE: dict[Any, Shape] = {
    Any: Shape({}),
    object: Shape({}),
    types.NoneType: Shape({"type": "null"}),
    str: Shape({"type": "string"}),
    bool: Shape({"type": "boolean"}),
    int: Shape({"type": "integer"}, int),
    float: Shape({"type": "number"}, float),
    decimal.Decimal: Shape({"type": DECIMAL_TYPES}, _decimal),
    uuid.UUID: Shape(_text("uuid"), uuid.UUID),
    datetime.date: Shape(_text("date"), from_iso(datetime.date)),
    datetime.time: Shape(_text("time"), from_iso(datetime.time)),
    datetime.datetime: Shape(_text("date-time"), from_iso(datetime.datetime)),
}
_COLLECTIONS: dict[Any, Callable[[Any], Any]] = {
    **dict.fromkeys((list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable), list),
    **dict.fromkeys((set, abc.Set, abc.MutableSet), lambda values: set(_hashing_apart(values))),
    frozenset: lambda values: frozenset(_hashing_apart(values)),
    tuple: tuple,
}


class Shapes:
    """Makes the shapes within one schema. Raises TypeError for a type that JSON cannot carry.

    A `lenient` shape ignores the members that a record lacks, and lets a pydantic model take
    whatever its own validation does.
    """

    def __init__(
        self,
        namespace: dict[str, Any] | None = None,
        *,
        written: bool = False,
        lenient: bool = False,
    ) -> None:
        self._lenient = lenient
        self._written = written  # the schema describes objects as written out, not as read in
        self._must_enforce = not written  # a limit that a schema cannot express is an error
        self._namespace = namespace or {}  # where string annotations are looked up
        self._definitions: Json = {}  # of the records that contain themselves
        self._records: dict[type, Shape | None] = {}  # None while one is being described
        self._recursive: dict[type, str] = {}
        self._models: dict[type, int] = {}  # numbered, since their definitions' names may clash

    def whole(self, schema: Json) -> Json:
        """`schema` with the definitions that it may refer to."""
        if self._definitions:
            schema = {**schema, "$defs": self._definitions}
        return _without_zone_formats(schema) if self._written else schema

    def resolve(self, annotation: Any) -> Any:
        """One at a time, so that a name that only type checkers see spoils no other annotation."""
        holder = types.SimpleNamespace(__annotations__={"it": annotation})
        return typing.get_type_hints(holder, self._namespace, include_extras=True)["it"]

    def of(self, hint: Any) -> Shape:
        if isinstance(hint, str):  # Python 3.10 leaves the name in `list["Name"]` unresolved
            hint = self.resolve(hint)
        origin, args = typing.get_origin(hint) or hint, typing.get_args(hint)
        if origin is Annotated:
            return _with_notes(self.of(args[0]), args[1:], self._must_enforce)
        if _qualifier(hint):
            return self.of(args[0])
        if origin in (typing.Union, types.UnionType):
            return self._union([self.of(arg) for arg in args])
        if origin is Literal:
            return _choice(args)
        if origin in _SIMPLE:
            return _SIMPLE[origin]
        if origin is tuple and args and args[-1] is not ...:
            return _row([self.of(arg) for arg in args])
        if origin in _COLLECTIONS:
            item, build = self.of(args[0] if args else Any), _COLLECTIONS[origin]
            schema = {"type": "array", "items": item.schema}
            return Shape(schema, lambda values: build(map(item.load, values)))
        if origin in (dict, abc.Mapping, abc.MutableMapping):
            return _mapping(*map(self.of, args or (str, Any)))
        if is_model(origin):
            return self._model(origin)
        if is_record(origin):
            return self._record(origin)
        if isinstance(origin, enum.EnumMeta):
            return _choice(origin)
        if isinstance(origin, type) and issubclass(origin, pathlib.PurePath):
            return Shape({"type": "string"}, origin)
        for underlying in ("__supertype__", "__value__"):  # a NewType, or a `type` statement
            if hasattr(hint, underlying):
                return self.of(getattr(hint, underlying))
        raise TypeError(f"JSON cannot carry {getattr(hint, '__name__', hint)}")

    def described_field(self, name: str, hint: Any, info: Any) -> Field:
        """A member whose default is pydantic's ``Field(...)``, which holds the real default."""
        shape = self.of(Annotated[hint, info])
        if info.is_required():
            return Field(name, shape, True)
        default = NO_DEFAULT if info.default_factory else info.default
        return Field(
            name, shape, False, default, lambda: info.get_default(call_default_factory=True)
        )

    def _union(self, members: list[Shape]) -> Shape:
        # The definitions are shared, not copied, for some are not complete yet.
        checks = [Schema({**m.schema, "$defs": self._definitions}, trusted=True) for m in members]
        views = [SchemaView(member.schema) for member in members]

        @functools.cache
        def candidates(kind: str) -> list[int]:
            kinds = ("number", "integer") if kind == "number" else (kind,)  # 1.0 is an integer
            return [at for at, view in enumerate(views) if any(map(view.allows, kinds))]

        def load(value: Any) -> Any:
            refusal: Exception = ValueError("it fits none of the types allowed")
            positions = candidates(type_of(value))
            for at in positions:
                # The value fits the union, so it fits the only member that takes its type.
                if len(positions) == 1 or checks[at].fits(value):
                    try:
                        return members[at].load(value)
                    except REFUSALS as error:
                        refusal = error
            raise refusal

        return Shape({"anyOf": [member.schema for member in members]}, load)

    def _record(self, kind: type) -> Shape:
        if kind not in self._records:
            self._records[kind] = None
            outer = self._namespace, self._must_enforce
            self._namespace = {**names_in(kind), kind.__name__: kind}
            self._must_enforce = not (self._written or _validates_itself(kind))
            try:
                shape = self._records[kind] = record(self._fields(kind), kind, self._lenient)
            finally:
                self._namespace, self._must_enforce = outer
            if kind in self._recursive:
                self._definitions[self._recursive[kind]] = shape.schema
        known = self._records[kind]
        if known:
            return known
        name = self._recursive.setdefault(kind, f"record{len(self._recursive) + 1}")
        return Shape({"$ref": f"#/$defs/{name}"}, lambda value: self._record(kind).load(value))

    def _model(self, kind: Any) -> Shape:
        def load(value: Any) -> Any:
            text = json.dumps(value)
            _hashing_apart(map(int, re.findall("[0-9]{19,4000}", text)))  # it may make a set
            try:
                return kind.model_validate_json(text)
            except ValueError as error:  # pydantic's own text quotes the value, secret or not
                first = cast(Any, error).errors()[0]
                place = ".".join(map(str, first["loc"]))
                raise ValueError(f"{place}: {first['msg']}" if place else first["msg"]) from None

        if self._lenient:
            return Shape({}, load)
        prefix = f"model{self._models.setdefault(kind, len(self._models) + 1)}_"
        mode = "serialization" if self._written else "validation"
        try:
            schema = kind.model_json_schema(mode=mode, ref_template=f"#/$defs/{prefix}{{model}}")
        except RuntimeError as error:  # the base of pydantic's errors for a field that is not JSON
            raise TypeError(excerpt(str(error))) from None
        schema = json.loads(json.dumps(schema), object_hook=_without_secret_defaults)
        self._definitions |= {prefix + name: part for name, part in schema.pop("$defs", {}).items()}
        # A model that contains itself is a bare reference, where tools need an object.
        return Shape(self._definitions.get(schema.get("$ref", "").split("/")[-1], schema), load)

    def _fields(self, kind: Any) -> Iterable[Field]:
        hints = typing.get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)
        if dataclasses.is_dataclass(kind):
            for field in dataclasses.fields(kind):
                if is_field_info(field.default):
                    yield self.described_field(field.name, hints[field.name], field.default)
                    continue
                required = field.init and field.default is field.default_factory is NO_DEFAULT
                yield Field(field.name, self.of(hints[field.name]), required, field.default)
            for name, field in kind.__dataclass_fields__.items():
                hint = hints[name]  # an InitVar goes to the constructor, and is not kept
                if dataclasses.InitVar in (hint, type(hint)) and not self._written:
                    shape = self.of(getattr(hint, "type", Any))
                    yield Field(name, shape, field.default is NO_DEFAULT, field.default)
            return
        for name, hint in hints.items():
            # `__required_keys__` is blind to a qualifier inside a string annotation.
            by_default = name in kind.__required_keys__
            required = {"Required": True, "NotRequired": False}.get(_qualifier(hint), by_default)
            yield Field(name, self.of(hint), required)


def names_in(source: Any) -> dict[str, Any]:
    """The global names where a function or class was defined."""
    module = getattr(sys.modules.get(source.__module__), "__dict__", {})
    return getattr(source, "__globals__", module)


def _validates_itself(kind: type) -> bool:
    """Whether it is one of pydantic's dataclasses, whose constructor applies all of their notes."""
    return hasattr(kind, "__pydantic_validator__")


def is_record(hint: Any) -> bool:
    """Whether `hint` is a dataclass, a TypedDict or a pydantic model."""
    return isinstance(hint, type) and (
        dataclasses.is_dataclass(hint) or hasattr(hint, "__required_keys__") or is_model(hint)
    )


def record(fields: Iterable[Field], kind: type = dict, lenient: bool = False) -> Shape:
    """An object of these members, loaded as `kind(**members)`. `lenient` ignores others."""
    known = {field.name: field for field in fields}
    schema: Json = {"type": "object", "properties": {n: _property(f) for n, f in known.items()}}
    required = [name for name, field in known.items() if field.required]
    if required:
        schema["required"] = required
    schema["additionalProperties"] = lenient
    is_dataclass = dataclasses.is_dataclass(kind)
    computed = {f.name for f in dataclasses.fields(kind) if not f.init} if is_dataclass else ()
    defaults = {name: field.make_default for name, field in known.items() if field.make_default}

    def load(members: Json) -> Any:
        loaded = {name: make() for name, make in defaults.items() if name not in members}
        for name, value in members.items():
            try:
                if name not in computed and (name in known or not lenient):
                    loaded[name] = known[name].shape.load(value) if name in known else value
            except REFUSALS as error:
                raise ValueError(f"{name}: {excerpt(str(error))}") from None
        return kind(**loaded)

    return Shape(schema, load)


def _property(field: Field) -> Json:
    if field.default is not NO_DEFAULT:
        with contextlib.suppress(InvalidArguments):  # a sentinel, say
            default = to_json(field.default, "a default")
            if not _holds_secret(field.name, default):
                return {**field.shape.schema, "default": default}
    return field.shape.schema


def _holds_secret(name: str, default: Any) -> bool:
    """A schema is shown to every client and model, and `api_key: str = KEY` is a common default."""
    if isinstance(default, dict):
        return any(_holds_secret(f"{name} {key}", item) for key, item in default.items())
    if isinstance(default, list):
        return any(_holds_secret(name, item) for item in default)
    if not isinstance(default, str):
        return False
    in_query = re.findall(r"[?&;]([\w-]+)=", default)
    has_password = re.search(r"://[^/@\s]*:[^/\s]*@", default) is not None
    return has_password or any(map(is_secret, [*name.split(), *in_query]))


def _without_secret_defaults(part: Json) -> Json:
    """For each object within a schema that pydantic wrote."""
    members = part.get("properties")
    for name, member in members.items() if isinstance(members, dict) else ():
        if isinstance(member, dict) and _holds_secret(name, member.get("default")):
            del member["default"]
    return part


def _qualifier(hint: Any) -> str:
    """By name, since on Python 3.10 these come from typing_extensions."""
    name = getattr(typing.get_origin(hint), "__name__", "")
    return name if name in ("Required", "NotRequired", "ReadOnly") else ""


def _with_notes(shape: Shape, notes: Iterable[Any], strict: bool) -> Shape:
    schema = with_notes(shape.schema, notes, strict=strict)

    def load(value: Any) -> Any:
        loaded = shape.load(value)
        check_loaded(loaded, schema)
        return loaded

    return Shape(schema, load)


def _hashing_apart(values: Iterable[Any]) -> list[Any]:
    """`values`, unless they would take a set or a dict quadratic time. Raises ValueError.

    The hashes of Python's numbers are not salted, so a caller can choose many that are equal.
    """
    listed = list(values)
    if set(map(type, listed)) == {str}:
        return listed
    by_hash: dict[int, set[Any]] = {}
    for value in listed:
        alike = by_hash.setdefault(hash(value), set())
        alike.add(value)
        if len(alike) > _MOST_EQUAL_HASHES:
            raise ValueError(f"more than {_MOST_EQUAL_HASHES} of its values have the same hash")
    return listed


def _without_zone_formats(schema: Json) -> Json:
    """For what we write. These formats demand a time zone, which a Python value need not have.

    Nor does "duration" allow the fractions and signs that pydantic writes.
    """

    def relaxed(part: Json) -> Json:
        if part.get("type") == "string" and part.get("format") in ("date-time", "time", "duration"):
            del part["format"]
        return part

    return cast(Json, json.loads(json.dumps(schema), object_hook=relaxed))


def _choice(options: Any) -> Shape:
    members = list(options)
    values = to_json(members, "the choices")
    kinds = {type(value) for value in values}
    # Model APIs want a `type` beside `enum`.
    typed = _SIMPLE.get(kinds.pop(), Shape({})).schema if len(kinds) == 1 else {}
    keys = [(type(value) is bool, value) for value in values]  # 1 is 1.0, but is not true

    def load(value: Any) -> Any:
        return members[keys.index((type(value) is bool, value))]

    return Shape({**typed, "enum": values}, load)


def _row(items: list[Shape]) -> Shape:
    size = {"minItems": len(items), "maxItems": len(items)}
    return Shape(
        {"type": "array", "prefixItems": [item.schema for item in items], **size},
        lambda values: tuple(item.load(value) for item, value in zip(items, values, strict=True)),
    )


def _mapping(key: Shape, item: Shape) -> Shape:
    schema: Json = {"type": "object"}
    if key.schema.get("type") == "string" and key.schema.keys() - {"type", "format"}:
        schema["propertyNames"] = key.schema
    elif "enum" in key.schema or key.schema.get("type") in ("boolean", "array", "object"):
        raise TypeError("JSON cannot carry such keys")
    if item.schema:
        schema["additionalProperties"] = item.schema

    def load(members: Json) -> dict[Any, Any]:
        keys = _hashing_apart(map(load_key, members))
        if len(set(keys)) < len(keys):  # as "1" and "01", one of whose values would be lost
            raise ValueError("two of its keys are equal")
        return dict(zip(keys, map(item.load, members.values()), strict=True))

    def load_key(name: str) -> Any:
        loaded = key.load(name)
        if isinstance(loaded, float) and not math.isfinite(loaded):
            raise ValueError("a key: it is not a finite number")
        # A name is text, to which the schema applies no bound.
        problem = bounds.problem(loaded) if bounds else None
        if problem:
            raise ValueError(f"a key: {problem}")
        return loaded

    is_bounded_number = key.schema.get("type") in ("integer", "number") and len(key.schema) > 1
    bounds = Schema(key.schema, trusted=True) if is_bounded_number else None
    return Shape(schema, load)
