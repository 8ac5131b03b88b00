"""Checking values against JSON Schemas, in bounded time.

A quick check, compiled once per schema, says "certainly valid" or "not sure". Only when it is
not sure is jsonschema imported and asked (see `full.py`), so every refusal is jsonschema's.
"""

from __future__ import annotations

import functools
import logging
import math
import operator
import time
from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any

from mcpkit.lifecycle import no_fork

log = logging.getLogger("mcpkit")

# Both in processor time, so that a busy machine does not change the verdict.
_UNTRUSTED_SECONDS = 0.2
_TRUSTED_SECONDS = 1.0
_TRUSTED_SECONDS_PER_CHARACTER = 20e-6

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),  # whether 1.0 is one depends on the dialect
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
# The keywords that can refuse a value and that the quick check does not know.
_LEFT_TO_JSONSCHEMA = {
    "oneOf", "not", "if", "contains", "multipleOf", "additionalItems", "pattern",
    "patternProperties", "unevaluatedItems", "unevaluatedProperties", "dependencies",
    "dependentRequired", "dependentSchemas", "$dynamicRef", "$recursiveRef",
}  # fmt: skip


class Schema:
    """A schema, compiled on first use. No ``$ref`` is ever fetched.

    A `trusted` schema is our own: it is applied in full, and a value that takes too long to
    check is refused. Any other is applied only as far as that is cheap and certain: whatever
    is sloppy or costly in it lets the value pass.
    """

    def __init__(self, schema: Any, *, trusted: bool = False) -> None:
        self._schema = schema
        self._trusted = trusted
        self._allowance = _TRUSTED_SECONDS if trusted else _UNTRUSTED_SECONDS
        self._quick: Check | None = None
        self._full: Any = None

    def problem(self, value: Any, seconds: float | None = None) -> str | None:
        """What is wrong with `value`, naming the field; None if nothing is.

        `seconds` ends the check sooner than its own budget would.
        """
        budget = Budget(self._allowance, seconds, value if self._trusted else None)
        try:
            return None if self._is_certainly_valid(value, budget) else self._ask(value, budget)
        except (TimeoutError, RecursionError):
            if self._trusted:
                return "the value is too costly to check"
            if not budget.was_cut_short:
                # All later overruns together then cost less than this one did.
                self._allowance /= 10
        except Exception as error:
            if self._trusted:
                raise
            log.debug("Skipping a schema that cannot be applied: %s", type(error).__name__)
            self._quick = {kind: [] for kind in _ANY}
        return None

    def _is_certainly_valid(self, value: Any, budget: Budget) -> bool:
        try:
            if self._quick is None:
                self._quick = QuickCompiler(self._schema, self._trusted).of(self._schema, budget)
            return passes(self._quick, value, budget)
        except (TypeError, RecursionError):  # a bound that is no number, or too deep a value
            return False

    def _ask(self, value: Any, budget: Budget) -> str | None:
        if self._full is None:
            with no_fork:
                from mcpkit.schema.full import FullCheck
            self._full = FullCheck(self._schema, self._trusted)
            budget.allow(self._allowance)  # the import is not the schema's fault
        parts = QuickCompiler(None, self._trusted)
        problem: str | None = self._full.problem(
            value,
            budget.check_clock,
            lambda part, item: passes(parts.of(part, budget), item, budget),
        )
        if problem and not self._trusted:
            budget.allow(5 * self._allowance)  # checking a schema is slow, but is done only once
            return problem if self._full.is_sound(budget.check_clock) else None
        return problem


class Budget:
    """The time that one check may take. A short check never reads the clock."""

    steps = 1000  # until the clock is read
    was_cut_short = False  # by the caller's `seconds`
    _cpu_ends: float | None = None
    _safe_until = 0.0  # the processor's clock is slow to read, and never ahead of the wall's

    def __init__(self, allowance: float, seconds: float | None, large_value: Any) -> None:
        self._allowance = allowance
        self._ends = math.inf if seconds is None else time.monotonic() + seconds
        self._large_value = large_value  # if the allowance runs out, its size earns more, once
        self.followed: dict[tuple[int, int], bool] = {}

    def allow(self, allowance: float) -> None:
        """Allow this much processor time from now on."""
        self._cpu_ends, self._safe_until = time.thread_time() + allowance, 0.0

    def check_clock(self) -> None:
        """Raise TimeoutError if the time is up."""
        self.steps, now = 1000, time.monotonic()
        if now < self._safe_until:
            return
        self._cpu_ends = self._cpu_ends or time.thread_time() + self._allowance
        left, self.was_cut_short = self._cpu_ends - time.thread_time(), now >= self._ends
        self._safe_until = min(now + left, self._ends)
        if self.was_cut_short or (left <= 0 and self._large_value is None):
            raise TimeoutError
        if left <= 0:
            self.allow(len(repr(self._large_value)) * _TRUSTED_SECONDS_PER_CHARACTER)
            self._large_value = None


Test = Callable[[Any, Budget], bool]
#: A compiled schema: the tests for each type of value. A type that is missing is never certain.
Check = dict[type, list[Test]]


def passes(check: Check, value: Any, budget: Budget) -> bool:
    """True if the value is certainly valid. False says nothing."""
    budget.steps -= 1
    if budget.steps < 0:
        budget.check_clock()
    if (tests := check.get(type(value))) is None:
        return False
    for test in tests:  # noqa: SIM110  (`all` takes twice as long)
        if not test(value, budget):
            return False
    return True


class QuickCompiler:
    """Turns the parts of one schema into checks. `root` is what a local ``$ref`` points into."""

    def __init__(self, root: Any, trusted: bool) -> None:
        self._root = root
        self._trusted = trusted
        self._checks: dict[int, Check] = {}

    def of(self, schema: Any, budget: Budget) -> Check:
        if id(schema) in self._checks:
            return self._checks[id(schema)]
        check = self._checks[id(schema)] = {}  # before its parts, which may refer back to it
        budget.check_clock()
        try:
            rules = {} if schema is True else schema
            names = rules.get("type", list(_TYPES))
            names = [names] if isinstance(names, str) else names
            tests = [test for keyword in rules for test in self._tests(keyword, rules, budget)]
            for kind in {kind for name in names for kind in _TYPES[name]}:
                check[kind] = [test for kinds, test in tests if kind in kinds]
            if rules.get("nullable") is True:  # as in the full check
                check[type(None)] = []
        except (LookupError, AttributeError, TypeError, ValueError):
            pass  # a sloppy schema, or one that is beyond this check
        return check

    def _tests(
        self, keyword: str, schema: Any, budget: Budget
    ) -> Iterator[tuple[tuple[type, ...], Test]]:
        """One keyword's tests, each with the types of value that it applies to."""
        rule, of = schema[keyword], functools.partial(self.of, budget=budget)
        if not self._trusted and keyword in ("pattern", "patternProperties", "uniqueItems"):
            return  # as in the full check
        if keyword == ("properties" if "properties" in schema else "additionalProperties"):
            members = {name: of(part) for name, part in schema.get("properties", {}).items()}
            rest = "patternProperties" in schema or schema.get("additionalProperties", True)
            yield (dict,), functools.partial(_has_valid_members, members, of(rest))
        elif keyword == "required":
            names = frozenset(rule)
            yield (dict,), lambda value, _: value.keys() >= names
        elif keyword in ("items", "propertyNames"):
            each, kind = of(rule), list if keyword == "items" else dict
            yield (kind,), lambda value, budget: all(passes(each, item, budget) for item in value)
        elif keyword == "prefixItems":
            row = list(map(of, rule))
            yield (list,), lambda value, budget: all(map(passes, row, value, repeat(budget)))
        elif keyword in ("enum", "const"):
            listed = rule if keyword == "enum" else [rule]
            choices = {(type(one), one) for one in listed if not isinstance(one, (list, dict))}
            yield _ANY, lambda v, _: type(v) not in (list, dict) and (type(v), v) in choices
        elif keyword in ("anyOf", "allOf"):
            branches, enough = list(map(of, rule)), any if keyword == "anyOf" else all
            yield _ANY, lambda value, budget: enough(passes(one, value, budget) for one in branches)
        elif keyword == "$ref":
            yield _ANY, functools.partial(_follow_once, of(self._target(rule)))
        elif compare := _NUMBER_BOUNDS.get(keyword):
            if schema.get(f"exclusive{keyword.title()}"):  # draft 4 reads it as a flag
                compare = operator.gt if keyword == "minimum" else operator.lt
            yield (int, float), lambda value, _: compare(value, rule)
        elif keyword[:3] in ("min", "max") and keyword[3:] in _SIZED:
            fits = operator.ge if keyword[:3] == "min" else operator.le
            yield _SIZED[keyword[3:]], lambda value, _: fits(len(value), rule)
        elif keyword == "uniqueItems" and rule:
            yield (list,), lambda value, _: len({v for v in value if type(v) is str}) == len(value)
        elif (
            keyword in _LEFT_TO_JSONSCHEMA
            or (keyword == "$schema" and "draft-03" in rule)
            or (keyword in ("$id", "id") and schema is not self._root)  # it moves what "#" means
        ):
            raise LookupError(keyword)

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


def _has_valid_members(members: dict[str, Check], rest: Check, value: Any, budget: Budget) -> bool:
    budget.steps -= len(value)
    for name, member in value.items():
        check = members.get(name, rest)
        # Most members need only be of the right type, so they are spared a call.
        if check.get(type(member)) != [] and not passes(check, member, budget):
            return False
    return True


def _follow_once(target: Check, value: Any, budget: Budget) -> bool:
    """Every branch of an `anyOf` follows its references, so a tree would cost 2 ** depth."""
    key = id(target), id(value)
    if key not in budget.followed:
        budget.followed[key] = False  # for a reference that leads back to itself
        budget.followed[key] = passes(target, value, budget)
    return budget.followed[key]
