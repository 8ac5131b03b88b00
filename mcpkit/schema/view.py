"""What a JSON Schema says about a value: its types, its branches and its members.

This is the one place that reads ``$ref``, ``allOf``, ``anyOf`` and ``oneOf`` for their meaning.
A view judges no value, which is `Schema`'s job. It never raises: a sloppy part says nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from mcpkit.schema.references import local_target

T = TypeVar("T")
Json = dict[str, Any]  # not imported from `mcpkit.types`, which needs this module

# References may form a circle, or a chain of any length. What lies further away says nothing.
_MAX_DEPTH = 50
_ANYTHING: Json = {}
_TYPE_NAMES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}

#: Works out one fact from a schema's own keywords, from that fact about each of its parts (which
#: all hold), and from that fact about the branches of each of its unions (of which one holds).
Rule = Callable[[Json, list[T], list[list[T]]], T]
#: The schemas within an object by name, or within a list by position. None stands for the rest.
Children = dict[Any, Any]


class SchemaView:
    """A schema, or a part of one. Each fact is worked out once, and threads may share a view.

    Attributes:
        schema: The part as it was written; empty if that is no object.
    """

    def __init__(self, schema: Any, parent: SchemaView | None = None) -> None:
        self.schema: Json = schema if isinstance(schema, dict) else _ANYTHING
        self._root: Json = parent._root if parent else self.schema
        self._views: dict[int, SchemaView] = parent._views if parent else {id(self.schema): self}
        self._facts: dict[Rule[Any], Any] = {}

    def of(self, part: Any) -> SchemaView:
        """The view of another part of the same schema. One part always gives the same view."""
        if not isinstance(part, dict):
            part = _ANYTHING
        return self._views.get(id(part)) or self._views.setdefault(id(part), SchemaView(part, self))

    @property
    def keywords(self) -> Json:
        """Its own keywords, over those of its ``$ref`` and ``allOf``."""
        return self._fact(_keywords)

    @property
    def target(self) -> SchemaView | None:
        """What its own ``$ref`` points to, if that is within the schema."""
        part = local_target(self.schema.get("$ref"), self._root)
        return self.of(part) if isinstance(part, dict) else None

    @property
    def branches(self) -> list[SchemaView]:
        """The alternatives of its ``anyOf`` or ``oneOf``; none if it is no union."""
        unions = _unions(self.keywords)
        return [self.of(branch) for branch in unions[0]] if unions else []

    @property
    def types(self) -> tuple[str, ...]:
        """The JSON types that a value may have; none if the schema leaves that open."""
        return self._fact(_types)

    def allows(self, kind: str) -> bool:
        """False if the schema certainly refuses every value of this JSON type."""
        types = self.types
        return not types or kind in types or (kind == "integer" and "number" in types)

    @property
    def choices(self) -> list[Any]:
        """The values that it or its branches name, by ``enum`` or ``const``."""
        return self._fact(_choices)

    @property
    def formats(self) -> frozenset[str]:
        """The ``format`` of it or of its branches, such as "date"."""
        return self._fact(_formats)

    @property
    def members(self) -> dict[str, SchemaView]:
        """The members of an object that it or any of its branches names."""
        children = self._fact(_members)
        return {name: self.of(part) for name, part in children.items() if name is not None}

    @property
    def required(self) -> list[str]:
        """The members that it must have if it is an object, whichever branch it fits."""
        return self._fact(_required, kind="object")

    @property
    def takes_others(self) -> bool:
        """Whether it expressly allows members that it does not name."""
        return _other_members(self.keywords) is not None

    def member(self, name: str) -> SchemaView:
        """The view of an object's member, whether the schema names it or not."""
        children = self._fact(_members)
        return self.of(children.get(name, children.get(None)))

    def item(self, position: int | None = None) -> SchemaView:
        """The view of a list's item: at `position`, or else past those that a tuple lists."""
        children = self._fact(_items)
        return self.of(children.get(position, children.get(None)))

    def _fact(self, rule: Rule[T], depth: int = _MAX_DEPTH, kind: str | None = None) -> T:
        """With a `kind`, only the branches that allow that type count."""
        fact: T | None = self._facts.get(rule)
        if fact is not None:
            return fact
        if depth == 0:
            return rule(_ANYTHING, [], [])
        parts = [self.of(part) for part in _listed(self.schema.get("allOf"))]
        target = self.target
        if target:
            parts.insert(0, target)
        unions = [list(map(self.of, union)) for union in _unions(self.schema)]
        if kind:
            unions = [[branch for branch in union if branch.allows(kind)] for union in unions]
        fact = self._facts[rule] = rule(
            self.schema,
            [part._fact(rule, depth - 1, kind) for part in parts],
            [[branch._fact(rule, depth - 1, kind) for branch in union] for union in unions],
        )
        return fact


def type_of(value: Any) -> str:
    """The JSON type of JSON data."""
    return _TYPE_NAMES.get(type(value), "object")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _unions(schema: Json) -> list[list[Any]]:
    return [schema[keyword] for keyword in ("anyOf", "oneOf") if _listed(schema.get(keyword))]


def _once_each(names: Iterable[T]) -> list[T]:
    return list(dict.fromkeys(names))


def _keywords(schema: Json, parts: list[Json], _: list[list[Json]]) -> Json:
    return {key: value for part in (*parts, schema) for key, value in part.items()}


def _own_choices(schema: Json) -> list[Any]:
    return [schema["const"]] if "const" in schema else _listed(schema.get("enum"))


def _choices(schema: Json, parts: list[list[Any]], unions: list[list[list[Any]]]) -> list[Any]:
    own = _own_choices(schema)
    if own:
        return own
    lists = [*parts, *(branch for union in unions for branch in union)]
    # By identity, since a choice may be a list, and several references may lead to one choice.
    return list({id(choice): choice for choices in lists for choice in choices}.values())


def _formats(
    schema: Json, parts: list[frozenset[str]], unions: list[list[frozenset[str]]]
) -> frozenset[str]:
    if isinstance(schema.get("format"), str):
        return frozenset([schema["format"]])
    return frozenset().union(*parts, *(branch for union in unions for branch in union))


def _own_types(schema: Json) -> list[str]:
    given = schema.get("type", [])
    names = [str(name).lower() for name in (given if isinstance(given, list) else [given])]
    return names if all(name in _TYPE_NAMES.values() for name in names) else []


def _types(
    schema: Json, parts: list[tuple[str, ...]], unions: list[list[tuple[str, ...]]]
) -> tuple[str, ...]:
    limits: list[Iterable[str]] = [_own_types(schema), map(type_of, _own_choices(schema)), *parts]
    limits += [[name for branch in union for name in branch] for union in unions if all(union)]
    types: list[str] = []
    for limit in map(_once_each, limits):
        # If they contradict each other, the first is believed.
        types = _common_types(types, limit) or types or limit
    if types and schema.get("nullable") is True:  # OpenAPI's way of allowing null
        types.append("null")
    return tuple(_once_each(types))


def _common_types(first: list[str], second: list[str]) -> list[str]:
    common = [name for name in first if name in second]
    numeric = {"integer", "number"}
    if numeric.intersection(first) and numeric.intersection(second) and "number" not in common:
        common.append("integer")
    return common


def _properties(schema: Json) -> Json:
    properties = schema.get("properties")
    return properties if isinstance(properties, dict) else {}


def _required(schema: Json, parts: list[list[str]], unions: list[list[list[str]]]) -> list[str]:
    names = [name for name in _listed(schema.get("required")) if isinstance(name, str)]
    for name, member in _properties(schema).items():
        # Draft 3, and many a server since, says it on the member itself.
        if isinstance(member, dict) and member.get("required") is True:
            names.append(name)
    for part in parts:
        names += part
    for first, *others in filter(None, unions):
        names += sorted(set(first).intersection(*others))
    return _once_each(names)


def _other_members(schema: Json) -> Any:
    """The schema of the members that have no name in `schema`; None if it speaks of none."""
    if "patternProperties" in schema:
        return _ANYTHING
    others = schema.get("additionalProperties", False)
    return None if others is False else others


def _members(schema: Json, parts: list[Children], unions: list[list[Children]]) -> Children:
    own: Children = dict(_properties(schema))
    others = _other_members(schema)
    if others is not None:
        own[None] = others
    return _children(own, parts, unions) or _unspecified(schema, "object")


def _items(schema: Json, parts: list[Children], unions: list[list[Children]]) -> Children:
    first, rest = schema.get("prefixItems"), schema.get("items")
    if isinstance(rest, list):  # a tuple, in older drafts
        first, rest = rest, schema.get("additionalItems")
    own: Children = dict(enumerate(_listed(first)))
    if isinstance(rest, dict):
        own[None] = rest
    return _children(own, parts, unions) or _unspecified(schema, "array")


def _unspecified(schema: Json, kind: str) -> Children:
    """A bare object or list may hold anything, which counts where it is a branch of a union."""
    return {None: _ANYTHING} if kind in _own_types(schema) else {}


def _children(own: Children, parts: list[Children], unions: list[list[Children]]) -> Children:
    sources = [*parts, own, *map(_children_of_union, unions)]
    return {key: _joined("allOf", found) for key, found in _grouped(sources).items()}


def _children_of_union(branches: list[Children]) -> Children:
    grouped = _grouped(branches)
    open_branches = [branch for branch in branches if None in branch]
    for key, found in grouped.items():
        found += [branch[None] for branch in open_branches if key not in branch]
    return {key: _joined("anyOf", found) for key, found in grouped.items()}


def _grouped(sources: list[Children]) -> dict[Any, list[Any]]:
    grouped: dict[Any, list[Any]] = {}
    for children in sources:
        for key, child in children.items():
            grouped.setdefault(key, []).append(child)
    return grouped


def _joined(keyword: str, schemas: list[Any]) -> Any:
    distinct = list({id(schema): schema for schema in schemas}.values())
    return distinct[0] if len(distinct) == 1 else {keyword: distinct}
