"""jsonschema's verdict on a value, made interruptible and kept from hoarding errors.

jsonschema has no time limit of its own. So the clock is read before each keyword, and whenever
jsonschema looks into a schema or goes through a value in a loop that applies no keyword.
"""

from __future__ import annotations

import contextvars
import fractions
import functools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jsonschema
import jsonschema_specifications  # type: ignore[import-untyped]
import referencing.exceptions
import referencing.jsonschema
import regex
from jsonschema import ValidationError

from mcpkit.schema.quick import SKIPPED, Budget, QuickCompiler, passes
from mcpkit.text import excerpt, is_secret

_SECONDS_FOR_SOUNDNESS = 1.0
_SECONDS_FOR_A_PATTERN = 1.0
_NEEDS_LENIENCE = re.compile(f'"({"|".join(SKIPPED)}|nullable)": ')
# These refuse a value because a subschema accepts it, so skipping a keyword would mislead them.
_NEGATING = ("not", "if", "contains", "unevaluatedProperties", "unevaluatedItems")
# An escape, a class of characters, or a "$" outside both.
_PATTERN_PIECE = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\$", re.DOTALL)


class _CheckState(NamedTuple):
    """What the keywords of one check share, since jsonschema passes nothing of ours along."""

    budget: Budget
    quick: QuickCompiler
    followed: dict[tuple[int, int], tuple[Any, ValidationError | None]]


_current: contextvars.ContextVar[_CheckState] = contextvars.ContextVar("schema check")


class FullCheck:
    """One schema, as jsonschema applies it."""

    def __init__(self, schema: Any, trusted: bool) -> None:
        text = json.dumps(schema)
        self._dialect = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        self._schema = json.loads(text, object_hook=_subschema)
        self._trusted = trusted
        self._is_lenient = not trusted and bool(_NEEDS_LENIENCE.search(text))
        self._registry = _meta_schemas()  # here, so that no budget pays for making it
        # Our copy has lost its "$schema", which the quick check reads too.
        dialect = self._dialect.META_SCHEMA["$schema"]
        self._quick = QuickCompiler(self._schema, trusted, dialect)
        self._soundness: dict[int, bool] = {}  # by the id of a part of the schema

    def problem(self, value: Any, budget: Budget) -> str | None:
        """What is wrong with `value`, if anything. Raises TimeoutError past the `budget`."""
        error = self._first_error(self._schema, value, self._is_lenient, budget)
        if error is None:
            return None
        if not self._trusted:
            budget.allow(_SECONDS_FOR_SOUNDNESS)
            if not self._is_justified(error, budget):
                return None
        return _describe(error)

    def _is_justified(self, error: Any, budget: Budget) -> bool:
        """Whether the parts of the schema that refused the value are valid themselves.

        Checking all of a large schema would take seconds, and one slip would switch it off.
        """
        part = error.schema
        if isinstance(part, dict) and id(part) not in self._soundness:
            meta = {"$ref": self._dialect.META_SCHEMA["$schema"]}
            self._soundness[id(part)] = not self._first_error(meta, _shallow(part), False, budget)
        if not self._soundness.get(id(part), True):
            return False
        return all(self._is_justified(cause, budget) for cause in error.context)

    def _first_error(self, schema: Any, value: Any, lenient: bool, budget: Budget) -> Any:
        token = _current.set(_CheckState(budget, self._quick, {}))
        try:
            validator = _bounded(self._dialect, lenient)(schema, registry=self._registry)
            return next(validator.iter_errors(value), None)
        except BaseException as failure:
            if type(failure).__name__ == "PanicException":  # how rpds reports a full stack
                raise RecursionError from None
            raise
        finally:
            _current.reset(token)


def _shallow(part: dict[str, Any]) -> dict[str, Any]:
    """A part of a schema without its members and definitions, which refuse values on their own."""
    tables = ("properties", "$defs", "definitions")
    return part | {name: {} for name in tables if isinstance(part.get(name), dict)}


def broken_part(schema: Any) -> str | None:
    """A reference that leads to no schema, or a pattern that does not compile, if there is one."""
    dialect = referencing.jsonschema.specification_with(
        schema.get("$schema", ""), referencing.jsonschema.DRAFT202012
    )
    root = dialect.create_resource(schema)
    todo, seen = [(root, _meta_schemas().resolver_with_root(root))], set()
    while todo:
        resource, resolver = todo.pop()
        part = resource.contents
        if not isinstance(part, dict) or id(part) in seen:
            continue
        seen.add(id(part))
        todo += ((inner, resolver.in_subresource(inner)) for inner in resource.subresources())
        for reference in filter(None, map(part.get, ("$ref", "$dynamicRef"))):
            try:
                target = resolver.lookup(reference)
            except (referencing.exceptions.Unresolvable, ValueError, TypeError):
                target = None
            if target is None or not isinstance(target.contents, (dict, bool)):
                return f'the reference "{excerpt(str(reference))}" leads to no part of it'
            todo.append((dialect.create_resource(target.contents), target.resolver))
        for pattern in (part.get("pattern", ""), *part.get("patternProperties", ())):
            try:
                regex.compile(pattern)
            except regex.error as error:
                return f'the pattern "{excerpt(pattern)}" is not valid: {error}'
    return None


def _check_clock() -> None:
    state = _current.get(None)
    if state:
        state.budget.check_clock()


def _timed(items: Iterator[Any]) -> Iterator[Any]:
    for item in items:
        _check_clock()
        yield item


class _TimedList(list[Any]):
    def __iter__(self) -> Iterator[Any]:
        return _timed(super().__iter__())


class _TimedDict(dict[str, Any]):
    def __iter__(self) -> Iterator[Any]:
        return _timed(super().__iter__())

    def __contains__(self, name: object) -> bool:
        _check_clock()
        return super().__contains__(name)

    @functools.cached_property
    def choices(self) -> set[str]:
        return set(map(_canonical, self["enum"]))


def _subschema(members: dict[str, Any]) -> _TimedDict:
    # Wherever it meets "$schema", jsonschema goes back to its own, unbounded keywords.
    if isinstance(members.get("$schema"), str):
        del members["$schema"]
    return _TimedDict(members)


@functools.cache
def _meta_schemas() -> Any:
    """The only outside schemas that a ``$ref`` can reach, in their bounded form."""
    registry: Any = referencing.Registry()
    for uri, resource in jsonschema_specifications.REGISTRY.items():
        dialect = referencing.jsonschema.specification_with(resource.contents["$schema"])
        contents = json.loads(json.dumps(resource.contents), object_hook=_subschema)
        registry = registry.with_resource(uri, dialect.create_resource(contents))
    return registry.crawl()


@functools.cache
def _bounded(dialect: Any, lenient: bool) -> Any:
    """The validator class of `dialect`, with its costly keywords replaced."""
    stock = dialect.VALIDATORS

    def apply(keyword: str, validator: Any, rule: Any, value: Any, schema: Any) -> Any:
        _check_clock()
        if value is None and schema.get("nullable") is True:  # OpenAPI's way of allowing null
            return ()
        if lenient and keyword == "oneOf":
            keyword = "anyOf"
        elif lenient and _depends_on_skipped(keyword, schema):
            return ()
        if keyword in _OUR_KEYWORDS:
            return _OUR_KEYWORDS[keyword](stock[keyword], validator, rule, value, schema)
        return stock[keyword](validator, rule, value, schema)

    keywords = {keyword: functools.partial(apply, keyword) for keyword in stock}
    return jsonschema.validators.extend(dialect, keywords)  # type: ignore[no-untyped-call]


def _depends_on_skipped(keyword: str, schema: Any) -> bool:
    if keyword == "additionalProperties":
        return "patternProperties" in schema
    return keyword in SKIPPED or keyword in _NEGATING


# Each of our keywords takes jsonschema's own function for it, and then that function's arguments.


def _any_of(_: Any, validator: Any, branches: Any, value: Any, schema: Any) -> Any:
    errors = []
    for error in _first_errors(validator, branches, value):
        if error is None:
            return ()
        errors.append(error)
    return [_fits_no_branch(value, errors)]


def _one_of(_: Any, validator: Any, branches: Any, value: Any, schema: Any) -> Any:
    errors = [error for error in _first_errors(validator, branches, value) if error]
    if len(errors) == len(branches):
        return [_fits_no_branch(value, errors)]
    if len(errors) < len(branches) - 1:
        return [ValidationError(f"{value!r} is valid under more than one of the given schemas")]
    return ()


def _first_errors(validator: Any, branches: Any, value: Any) -> Iterator[ValidationError | None]:
    """One for each branch, and short. jsonschema would keep them all, each quoting the value."""
    for position, branch in enumerate(branches):
        error = next(validator.descend(value, branch, schema_path=position), None)
        if error and len(error.message) > 1000:
            error.message, error.args = _without_value(error)[:1000], ()
        yield error


def _fits_no_branch(value: Any, errors: list[ValidationError]) -> ValidationError:
    return ValidationError(f"{value!r} is not valid under any of the given schemas", context=errors)


def _items(stock: Any, validator: Any, rule: Any, value: Any, schema: Any) -> Any:
    """Passes over the items that are certainly valid."""
    if not (isinstance(rule, dict) and isinstance(value, list)) or "prefixItems" in schema:
        yield from stock(validator, rule, value, schema)
        return
    state = _current.get()
    check = state.quick.compiled(rule)
    for position, item in enumerate(value):
        if not passes(check, item, state.budget):
            yield from validator.descend(item, rule, path=position)


def _unevaluated(stock: Any, validator: Any, rule: Any, value: Any, schema: Any) -> Any:
    if isinstance(value, list):
        value = _TimedList(value)
    elif isinstance(value, dict):
        value = _TimedDict(value)
    return stock(validator, rule, value, schema)


def _enum(stock: Any, validator: Any, choices: Any, value: Any, schema: Any) -> Any:
    """jsonschema would compare with every choice, and quote them all."""
    if _canonical(value) in schema.choices:
        return ()
    return stock(validator, choices[:100], value, schema)


def _unique_items(_: Any, validator: Any, rule: Any, value: Any, schema: Any) -> Any:
    """jsonschema would compare every pair."""
    if not (rule and isinstance(value, list)):
        return
    if len(set(map(_canonical, _timed(iter(value))))) < len(value):
        yield ValidationError(f"{value!r} has non-unique elements")


def _multiple_of(stock: Any, validator: Any, step: Any, value: Any, schema: Any) -> Any:
    """As written in decimal: in binary, 0.07 is no multiple of 0.01."""
    is_inexact = type(value) in (int, float) and type(step) is float
    if is_inexact and fractions.Fraction(str(value)) % fractions.Fraction(str(step)) == 0:
        return ()
    return stock(validator, step, value, schema)


def _pattern(_: Any, validator: Any, pattern: Any, value: Any, schema: Any) -> Any:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(_: Any, validator: Any, rule: Any, value: Any, schema: Any) -> Any:
    if not isinstance(value, dict):
        return
    for pattern, part in rule.items():
        for name in value:
            if _matches(pattern, name):
                yield from validator.descend(value[name], part, path=name)


def _additional_properties(stock: Any, validator: Any, rule: Any, value: Any, schema: Any) -> Any:
    if isinstance(value, dict):
        patterns = schema.get("patternProperties", ())
        value = {n: v for n, v in value.items() if not any(_matches(p, n) for p in patterns)}
    return stock(validator, rule, value, {"properties": schema.get("properties", {})})


def _follow_once(stock: Any, validator: Any, target: str, value: Any, schema: Any) -> Any:
    """Every branch of an `anyOf` follows its references, so a tree would cost 2 ** depth."""
    followed, key = _current.get().followed, (id(schema), id(value))
    if key not in followed:  # the value is kept, so that its id is not reused
        followed[key] = value, next(stock(validator, target, value, schema), None)
    error = followed[key][1]
    if error:
        yield ValidationError.create_from(error)  # a copy, as its path will grow


_OUR_KEYWORDS: dict[str, Callable[..., Any]] = {
    "$ref": _follow_once,
    "additionalProperties": _additional_properties,
    "anyOf": _any_of,
    "enum": _enum,
    "items": _items,
    "multipleOf": _multiple_of,
    "oneOf": _one_of,
    "pattern": _pattern,
    "patternProperties": _pattern_properties,
    "unevaluatedItems": _unevaluated,
    "unevaluatedProperties": _unevaluated,
    "uniqueItems": _unique_items,
}


def _matches(pattern: str, text: str) -> bool:
    """By `regex`, since `re` cannot be stopped once it backtracks. Raises TimeoutError."""
    _check_clock()
    if text.endswith("\n") and "(?m" not in pattern:
        # Python's "$" also matches before a last newline, and that of JSON Schema does not.
        pattern = _PATTERN_PIECE.sub(lambda piece: r"\Z" if piece[0] == "$" else piece[0], pattern)
    seconds = _SECONDS_FOR_A_PATTERN + len(text) / 1e6
    return regex.search(pattern, text, timeout=seconds, concurrent=True) is not None


def _canonical(value: Any) -> str:
    """The same text for values that JSON Schema calls equal: 1 and 1.0, but not 1 and true."""
    return json.dumps(_whole_numbers(json.dumps(value, default=repr)), sort_keys=True)


def _whole_if_it_is(text: str) -> int | float:
    number = float(text)
    return int(number) if number.is_integer() else number


_whole_numbers = json.JSONDecoder(parse_float=_whole_if_it_is).decode


def _without_value(error: ValidationError) -> str:
    return error.message.replace(repr(error.instance), "the value", 1)


def _describe(error: Any) -> str:
    error = jsonschema.exceptions.best_match([error])
    field = error.json_path.removeprefix("$").removeprefix(".")
    is_shown = not isinstance(error.instance, (dict, list)) and len(repr(error.instance)) <= 60
    message = error.message if is_shown and not is_secret(field) else _without_value(error)
    return excerpt(f"{field}: {message}" if field else message, 300)
