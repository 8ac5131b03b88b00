"""The notes in ``Annotated[T, ...]``, as schema keywords.

pydantic's, annotated-types' and msgspec's notes are read by their attributes, and those libraries
are never imported here.
"""

from __future__ import annotations

import dataclasses
import decimal
import fractions
import inspect
import operator
import re
from collections.abc import Iterable, Iterator
from typing import Any

from mcpkit.protocol.codec import to_json
from mcpkit.schema.formats import has_format
from mcpkit.schema.given import schema_problem
from mcpkit.schema.view import Json, SchemaView
from mcpkit.text import excerpt

DECIMAL_TYPES = ["string", "number"]

# The notes of these libraries limit or change a value, so one that we cannot apply is an error.
_VALIDATING_LIBRARIES = ("annotated_types", "pydantic", "msgspec", "beartype")
_NUMBER_KEYWORDS = {
    "gt": "exclusiveMinimum",
    "ge": "minimum",
    "lt": "exclusiveMaximum",
    "le": "maximum",
    "multiple_of": "multipleOf",
}
_SIZE_SUFFIXES = {"string": "Length", "array": "Items", "object": "Properties"}
_DESCRIBING = ("title", "description", "examples")
# These only tune a check, or ask for what holds anyway: a loaded value has its type, and is no NaN.
_HARMLESS = ("strict", "allow_inf_nan", "fail_fast", "union_mode", "coerce_numbers_to_str", "unit")
_BOUNDS = {
    "minimum": (operator.ge, "at least"),
    "exclusiveMinimum": (operator.gt, "more than"),
    "maximum": (operator.le, "at most"),
    "exclusiveMaximum": (operator.lt, "less than"),
}
_MOST_DIGITS = 1000
# The keywords that are limits, with the kinds of value to which each applies.
_LIMITED_KINDS = {
    **dict.fromkeys(_NUMBER_KEYWORDS.values(), ("integer", "number", "decimal")),
    **dict.fromkeys(("minLength", "maxLength", "pattern"), ("string", "decimal")),
    **dict.fromkeys(("minItems", "maxItems"), ("array",)),
    **dict.fromkeys(("minProperties", "maxProperties"), ("object",)),
}
# What people write for a limit, in lower case and without "_", and the keyword that they mean.
_MEANT = {
    **{keyword.lower(): keyword for keyword in _LIMITED_KINDS},
    **_NUMBER_KEYWORDS,
    **dict.fromkeys(("min", "minvalue", "gte"), "minimum"),
    **dict.fromkeys(("max", "maxvalue", "lte"), "maximum"),
    "minlen": "minLength",
    "maxlen": "maxLength",
    "regex": "pattern",
    "choices": "enum",
}


def is_field_info(value: Any) -> bool:
    """Whether `value` is what pydantic's ``Field()`` gives."""
    return any(kind.__name__ == "FieldInfo" for kind in type(value).__mro__)


def with_notes(schema: Json, notes: Iterable[Any], *, strict: bool) -> Json:
    """`schema` with the keywords that `notes` stand for. Raises TypeError.

    Unless `strict`, a limit that a schema cannot express is left out.
    """
    kinds, schema = _kinds(SchemaView(schema)), dict(schema)
    for note in _flattened(notes):
        if isinstance(note, str):
            schema["description"] = note
        elif isinstance(note, dict):
            _add_keywords(schema, to_json(note, "the keywords"))
            if strict:
                _check_keywords(note, kinds)
        elif strict and (inspect.isroutine(note) or isinstance(note, range | re.Pattern)):
            raise TypeError(f"a {type(note).__name__} cannot be enforced: use a schema's keywords")
        elif _is_validating(note):
            try:
                _add_settings(schema, _settings(note), kinds)
            except TypeError as error:
                if strict:
                    raise TypeError(f"{type(note).__name__} cannot be enforced: {error}") from None
    return schema


def check_loaded(value: Any, schema: Json) -> None:
    """Raise ValueError for a limit that JSON met and its value does not.

    A decimal may come as a string, to which no bound applies, and a set drops repeated items.
    A large integer is rounded to a float. A schema's own check leaves ``format`` out.
    """
    for keywords in (schema, *schema.get("allOf", ())):
        if isinstance(value, decimal.Decimal):
            _check_decimal(value, keywords)
        elif isinstance(value, float) and abs(value) >= 2**53:
            _check_large_float(value, keywords)
        elif isinstance(value, set | frozenset) and len(value) < keywords.get("minItems", 0):
            raise ValueError(f"it must have at least {keywords['minItems']} different items")
        elif isinstance(value, str) and not has_format(value, keywords.get("format", "")):
            raise ValueError(f"it must be in the format {keywords['format']}")


def _check_large_float(value: float, keywords: Json) -> None:
    for keyword, (holds, words) in _BOUNDS.items():
        if keyword in keywords and not holds(value, keywords[keyword]):
            raise ValueError(f"as a float, it must be {words} {keywords[keyword]}")
    step = keywords.get("multipleOf")
    if step:
        # A float stands for its exact value, and for its shortest spelling, such as 1e23.
        readings = fractions.Fraction(value), fractions.Fraction(str(value))
        if all(reading % fractions.Fraction(str(step)) for reading in readings):
            raise ValueError(f"as a float, it must be a multiple of {step}")


def _check_decimal(value: decimal.Decimal, keywords: Json) -> None:
    for keyword, (holds, words) in _BOUNDS.items():
        if keyword in keywords and not holds(value, decimal.Decimal(str(keywords[keyword]))):
            raise ValueError(f"it must be {words} {keywords[keyword]}")
    step = keywords.get("multipleOf")
    if step:
        # As a fraction, "1e999999999" would fill the memory.
        is_short = len(str(value)) < _MOST_DIGITS and abs(value.adjusted()) < _MOST_DIGITS
        if not is_short or fractions.Fraction(value) % fractions.Fraction(str(step)):
            raise ValueError(f"it must be a multiple of {step}")


def _flattened(notes: Iterable[Any]) -> Iterator[Any]:
    for note in notes:
        if is_field_info(note):
            yield from _flattened(note.metadata)
            yield note
        elif getattr(note, "__is_annotated_types_grouped_metadata__", False) is True:
            yield from _flattened(note)
        else:
            yield note


def _is_validating(note: Any) -> bool:
    libraries = (kind.__module__.partition(".")[0] for kind in type(note).__mro__)
    is_known = any(library in _VALIDATING_LIBRARIES for library in libraries)
    return is_known or hasattr(note, "__get_pydantic_core_schema__")


def _settings(note: Any) -> Json:
    """What a note sets."""
    if is_field_info(note):
        names = [*_DESCRIBING, "alias", "validation_alias", "json_schema_extra"]
    elif dataclasses.is_dataclass(note):
        return {field.name: getattr(note, field.name) for field in dataclasses.fields(note)}
    else:
        names = [name for name in dir(note) if not name.startswith("_")]
    if not names:
        raise TypeError("a schema cannot express it")
    return {name: getattr(note, name) for name in names if getattr(note, name) is not None}


def _add_settings(schema: Json, settings: Json, kinds: set[str]) -> None:
    for name, value in settings.items():
        if name in _DESCRIBING:
            schema[name] = to_json(value, name)
        elif name == "documentation":
            schema["description"] = value
        elif name in ("json_schema_extra", "extra_json_schema") and isinstance(value, dict):
            schema |= with_notes(schema, [value], strict=True)
        elif name not in _HARMLESS:
            for keyword, limit in _limits(name, settings, kinds).items():
                _add_limit(schema, keyword, limit)


def _add_keywords(schema: Json, keywords: Json) -> None:
    problem = schema_problem(schema | keywords)
    if problem:
        raise TypeError(problem)
    # Limits go last, so that an "allOf" among the keywords cannot replace the one that they add to.
    for keyword in sorted(keywords, key=lambda name: name in _LIMITED_KINDS):
        if keyword in _LIMITED_KINDS:
            _add_limit(schema, keyword, keywords[keyword])
        else:
            schema[keyword] = keywords[keyword]


def _add_limit(schema: Json, keyword: str, limit: Any) -> None:
    if schema.setdefault(keyword, limit) != limit:  # both hold
        schema["allOf"] = [*schema.get("allOf", ()), {keyword: limit}]


def _check_keywords(keywords: Json, kinds: set[str]) -> None:
    """A schema ignores a keyword that it does not know, or that is for another type."""
    for name in map(str, keywords):
        if name in _LIMITED_KINDS:
            if kinds.isdisjoint({*_LIMITED_KINDS[name], "any"}):
                raise TypeError(f'"{name}" cannot be enforced: it does not apply to this type')
            continue
        plain = name.lower().replace("_", "").replace("-", "")
        if plain in _MEANT:
            raise TypeError(f'"{name}" cannot be enforced: a schema calls it "{_MEANT[plain]}"')


def _limits(name: str, settings: Json, kinds: set[str]) -> Json:
    """The keywords for one setting, on a value of these `kinds`."""
    value = settings[name]
    if name in ("strip_whitespace", "to_lower", "to_upper") and not value:
        return {}
    if name in _NUMBER_KEYWORDS and kinds <= {"integer", "number", "decimal"}:
        return {_NUMBER_KEYWORDS[name]: _number(value)}
    if name in ("min_length", "max_length") and kinds <= _SIZE_SUFFIXES.keys():
        return {name[:3] + _SIZE_SUFFIXES[kind]: _number(value) for kind in sorted(kinds)}
    if name == "pattern" and kinds == {"string"}:
        return {"pattern": _pattern(value)}
    if name == "decimal_places" and kinds == {"decimal"}:
        return {"multipleOf": float(f"1e-{value}")}
    if name == "max_digits" and kinds == {"decimal"} and "decimal_places" in settings:
        bound = 10 ** (value - settings["decimal_places"])
        return {"exclusiveMinimum": -bound, "exclusiveMaximum": bound}
    raise TypeError(f"a schema cannot express {name}= for this type")


def _kinds(view: SchemaView) -> set[str]:
    """The JSON types that a limit would have to cover. None is exempt from every limit."""
    if view.branches:
        return {kind for branch in view.branches for kind in _kinds(branch)}
    if view.schema.get("type") == DECIMAL_TYPES:
        return {"decimal"}
    return set(view.types or ["any"]) - {"null"}


def _number(value: Any) -> int | float:
    if type(value) is int:
        return value
    if isinstance(value, float | decimal.Decimal):
        exact = decimal.Decimal(str(value))
        if exact.is_finite() and exact == decimal.Decimal(str(float(value))):
            return float(value)
    raise TypeError(f"{excerpt(repr(value))} is not a JSON number")


def _pattern(value: Any) -> str:
    if isinstance(value, re.Pattern) and value.flags == re.UNICODE:
        value = value.pattern
    if not isinstance(value, str):
        raise TypeError("a schema's pattern is text, and has no flags")
    return value
