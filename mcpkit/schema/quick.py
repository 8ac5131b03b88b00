"""The quick check: a schema compiled into tests that say "certainly valid" or "not sure"."""

from __future__ import annotations

import functools
import math
import operator
import time
from collections.abc import Callable, Iterator
from itertools import chain, repeat
from typing import Any

_MANY = 16  # from this length on, a list is checked column by column
_MOST_COLUMNS = 100

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),  # and in most dialects 1.0, which `QuickCompiler` adds
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
    "array": (list,),
    "object": (dict,),
}
_ANY = tuple(kind for name in _TYPES if name != "integer" for kind in _TYPES[name])
_SIZED = {"Length": (str,), "Items": (list,), "Properties": (dict,)}
_NUMBER_BOUNDS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
# These are left to the server that wrote them, whose patterns may be in another syntax.
SKIPPED = frozenset({"pattern", "patternProperties", "uniqueItems"})
# The keywords that can refuse a value and that the quick check does not know.
_LEFT_TO_JSONSCHEMA = {
    "oneOf", "not", "if", "contains", "multipleOf", "additionalItems", "pattern",
    "patternProperties", "unevaluatedItems", "unevaluatedProperties", "dependencies",
    "dependentRequired", "dependentSchemas", "$dynamicRef", "$recursiveRef",
}  # fmt: skip


class Budget:
    """The time that one check may take. A short check never reads the clock.

    Args:
        allowance: Seconds of processor time.
        seconds: Seconds on the wall, after which the caller cannot wait.
        extension: Gives the further seconds that are granted, once, when `allowance` runs out.
    """

    steps = 1000  # until the clock is read
    was_cut_short = False  # by the caller's `seconds`
    _is_extended = False
    _cpu_ends: float | None = None
    _safe_until = 0.0  # the processor's clock is slow to read, and never ahead of the wall's

    def __init__(
        self, allowance: float, seconds: float | None, extension: Callable[[], float] | None
    ) -> None:
        self._allowance = allowance
        self._ends = math.inf if seconds is None else time.monotonic() + seconds
        self._extension = extension
        self.followed: dict[tuple[int, int], bool] = {}

    def allow(self, allowance: float) -> None:
        """Allow this much processor time from now on, and then the extension."""
        self._cpu_ends, self._safe_until = time.thread_time() + allowance, 0.0
        self._is_extended = False

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            self.check_clock()

    def check_clock(self) -> None:
        """Raise TimeoutError if the time is up."""
        self.steps, now = 1000, time.monotonic()
        if now < self._safe_until:
            return
        self._cpu_ends = self._cpu_ends or time.thread_time() + self._allowance
        left, self.was_cut_short = self._cpu_ends - time.thread_time(), now >= self._ends
        self._safe_until = min(now + left, self._ends)
        if self.was_cut_short:
            raise TimeoutError
        if left <= 0:
            if self._extension is None or self._is_extended:
                raise TimeoutError
            self.allow(self._extension())
            self._is_extended = True


class KeywordTest:
    """What one keyword demands of values of the types `kinds`.

    Attributes:
        one: Tests a value.
        many: Tests a list of values of one type, where that is quicker than one by one.
    """

    def __init__(
        self,
        kinds: tuple[type, ...],
        one: Callable[[Any, Budget], bool],
        many: Callable[[list[Any], Budget], bool] | None = None,
    ) -> None:
        self.kinds = kinds
        self.one = one
        self.many = many or (lambda values, budget: all(map(one, values, repeat(budget))))


#: A compiled schema: the tests for each type of value. A type that is missing is never certain.
Check = dict[type, list[KeywordTest]]


def passes(check: Check, value: Any, budget: Budget) -> bool:
    """True if the value is certainly valid. False says nothing."""
    budget.steps -= 1  # as `spend` does, without the cost of a call
    if budget.steps < 0:
        budget.check_clock()
    tests = check.get(type(value))
    if tests is None:
        return False
    for test in tests:  # noqa: SIM110  (`all` takes twice as long)
        if not test.one(value, budget):
            return False
    return True


def all_pass(check: Check, values: Any, budget: Budget) -> bool:
    """Like `passes`, for each of `values`. A long list is tested with few loops in Python."""
    if len(values) < _MANY:
        return all(map(passes, repeat(check), values, repeat(budget)))
    kinds = set(map(type, values))
    budget.spend(len(values))
    for kind in kinds:
        tests = check.get(kind)
        if tests is None:
            return False
        alike = values
        if tests and len(kinds) > 1:
            alike = [value for value in values if type(value) is kind]
        if not all(test.many(alike, budget) for test in tests):
            return False
    return True


class QuickCompiler:
    """Turns a schema, and its parts, into checks. That takes time in proportion to its length.

    Args:
        dialect: Stands for a ``$schema`` that `root` lacks.

    Attributes:
        check: That of the whole schema.
        is_exact: It knows every keyword of the schema, so a value that does not pass is invalid.
    """

    def __init__(self, root: Any, trusted: bool, dialect: str = "") -> None:
        self._root = root
        self._trusted = trusted
        self._unknown = _LEFT_TO_JSONSCHEMA if trusted else _LEFT_TO_JSONSCHEMA - SKIPPED
        self._checks: dict[int, Check] = {}
        if isinstance(root, dict):
            dialect = str(root.get("$schema", dialect))
        self._has_whole_floats = "draft-04" not in dialect
        self.is_exact = not dialect or "2020-12" in dialect
        self.check: Check = {}
        if "draft-03" not in dialect:
            try:
                self.check = self._compile(root)
            except RecursionError:
                self.is_exact = False

    def compiled(self, part: Any) -> Check:
        """The check of a part of the schema. No value passes it if the part was not reached."""
        return self._checks.get(id(part), {})

    def _compile(self, schema: Any) -> Check:
        if id(schema) in self._checks:
            return self._checks[id(schema)]
        check = self._checks[id(schema)] = {}  # before its parts, which may refer back to it
        if schema is False:
            return check
        try:
            rules = {} if schema is True else schema
            if schema is not self._root and ("$id" in rules or "id" in rules):
                raise LookupError  # it moves what "#" means
            names = rules.get("type", list(_TYPES))
            names = [names] if isinstance(names, str) else names
            tests = [test for keyword in rules for test in self._tests(keyword, rules)]
            if self._unknown.intersection(rules):
                raise LookupError
            for kind in {kind for name in names for kind in _TYPES[name]}:
                check[kind] = [test for test in tests if kind in test.kinds]
            if "integer" in names and float not in check and self._has_whole_floats:
                check[float] = [_IS_WHOLE, *check[int]]
            if rules.get("nullable") is True:  # as in the full check
                check[type(None)] = []
        except (LookupError, AttributeError, TypeError, ValueError):
            self.is_exact = False  # a sloppy schema, or one that is beyond this check
        return check

    def _tests(self, keyword: str, schema: Any) -> Iterator[KeywordTest]:
        rule = schema[keyword]
        if not self._trusted and keyword in SKIPPED:
            return
        # One test serves "properties" and "additionalProperties", and is made once.
        members_keyword = "properties" if "properties" in schema else "additionalProperties"
        if keyword == members_keyword:
            members = {
                name: self._compile(part) for name, part in schema.get("properties", {}).items()
            }
            rest = "patternProperties" in schema or schema.get("additionalProperties", True)
            yield _members_test(members, self._compile(rest))
        elif keyword == "required":
            yield _required_test(frozenset(rule))
        elif keyword == "items":
            self.is_exact &= "prefixItems" not in schema  # we test the first items against both
            yield _items_test(list, self._compile(rule))
        elif keyword == "propertyNames":
            yield _items_test(dict, self._compile(rule))
        elif keyword == "prefixItems":
            row = list(map(self._compile, rule))
            yield KeywordTest((list,), lambda v, budget: all(map(passes, row, v, repeat(budget))))
        elif keyword in ("enum", "const"):
            listed = rule if keyword == "enum" else [rule]
            scalars = [choice for choice in listed if not isinstance(choice, (list, dict))]
            self.is_exact &= len(scalars) == len(listed)
            yield _choice_test(scalars)
        elif keyword == "anyOf":
            yield _union_test(list(map(self._compile, rule)))
        elif keyword == "allOf":
            yield from (_part_test(self._compile(part)) for part in rule)
        elif keyword == "$ref":
            yield _part_test(self._compile(self._target(rule)))
        elif keyword in _NUMBER_BOUNDS:
            compare = _NUMBER_BOUNDS[keyword]
            if schema.get(f"exclusive{keyword.title()}") is True:  # draft 4 reads it as a flag
                compare = operator.gt if keyword == "minimum" else operator.lt
            yield KeywordTest((int, float), lambda value, _: compare(value, rule))
        elif keyword[:3] in ("min", "max") and keyword[3:] in _SIZED:
            fits = operator.ge if keyword[:3] == "min" else operator.le
            yield KeywordTest(_SIZED[keyword[3:]], lambda value, _: fits(len(value), rule))
        elif keyword == "uniqueItems" and rule:
            self.is_exact = False
            yield KeywordTest((list,), lambda value, _: _are_different_strings(value))

    def _target(self, reference: str) -> Any:
        """The subschema that a plain pointer, such as "#/$defs/Name", leads to."""
        start, *names = reference.split("/")
        if start != "#" or "~" in reference or "%" in reference:
            raise LookupError(reference)
        target = self._root
        for name in names:
            target = target[int(name) if isinstance(target, list) else name]
            if isinstance(target, dict) and isinstance(target.get("$id", target.get("id")), str):
                raise LookupError(reference)
        return target


_IS_WHOLE = KeywordTest((float,), lambda value, _: value.is_integer())


def _are_different_strings(values: list[Any]) -> bool:
    return len({value for value in values if type(value) is str}) == len(values)


def _members_test(members: dict[str, Check], rest: Check) -> KeywordTest:
    def one(value: dict[str, Any], budget: Budget) -> bool:
        budget.steps -= len(value)
        for name, member in value.items():
            check = members.get(name, rest)
            # Most members need only be of the right type, so they are spared a call.
            if check.get(type(member)) != [] and not passes(check, member, budget):
                return False
        return True

    def many(rows: list[dict[str, Any]], budget: Budget) -> bool:
        names: set[str] = set().union(*rows)
        if len(names) > _MOST_COLUMNS:  # as when each row has names of its own
            return all(map(one, rows, repeat(budget)))
        for name in names:
            column = [row[name] for row in rows if name in row]
            if not all_pass(members.get(name, rest), column, budget):
                return False
        return True

    return KeywordTest((dict,), one, many)


def _required_test(names: frozenset[str]) -> KeywordTest:
    def many(rows: list[dict[str, Any]], budget: Budget) -> bool:
        budget.spend(len(rows))
        return all(all(map(operator.contains, rows, repeat(name))) for name in names)

    return KeywordTest((dict,), lambda value, _: value.keys() >= names, many)


def _items_test(kind: type, item: Check) -> KeywordTest:
    """For the items of a list, or the names in an object."""

    def many(values: list[Any], budget: Budget) -> bool:
        return all_pass(item, list(chain.from_iterable(values)), budget)

    return KeywordTest((kind,), functools.partial(all_pass, item), many)


def _choice_test(scalars: list[Any]) -> KeywordTest:
    choices = {(type(choice) is bool, choice) for choice in scalars}  # 1 is 1.0, but is not true

    def one(value: Any, _: Budget) -> bool:
        return type(value) not in (list, dict) and (type(value) is bool, value) in choices

    return KeywordTest(_ANY, one)


def _union_test(branches: list[Check]) -> KeywordTest:
    def one(value: Any, budget: Budget) -> bool:
        return any(passes(branch, value, budget) for branch in branches)

    def many(values: list[Any], budget: Budget) -> bool:
        candidates = [branch for branch in branches if type(values[0]) in branch]
        if len(candidates) == 1:
            return all_pass(candidates[0], values, budget)
        return all(map(one, values, repeat(budget)))

    return KeywordTest(_ANY, one, many)


def _part_test(part: Check) -> KeywordTest:
    """For a reference. Every branch of an `anyOf` follows it, so a tree would cost 2 ** depth."""

    def one(value: Any, budget: Budget) -> bool:
        key = id(part), id(value)
        if key not in budget.followed:
            budget.followed[key] = False  # for a reference that leads back to itself
            budget.followed[key] = passes(part, value, budget)
        return budget.followed[key]

    return KeywordTest(_ANY, one, functools.partial(all_pass, part))
