"""A tool's arguments on the command line: reading them by its schema, and describing them."""

from __future__ import annotations

import collections
import json
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import click

from mcpkit.schema.references import local_target
from mcpkit.text import excerpt
from mcpkit.types import Json, as_object, objects

_JSON_TYPES = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"integer", "number"},
    list: {"array"},
    dict: {"object"},
}
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_MAX_DEPTH = 20


def split_pairs(words: Sequence[str]) -> dict[str, list[str]]:
    pairs: dict[str, list[str]] = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not name or not equals:
            advice = "Write each argument as NAME=VALUE, or give JSON in a file with --arguments"
            raise click.UsageError(f'{advice}; not "{excerpt(word, 40)}".')
        pairs.setdefault(name, []).append(text)
    return pairs


def read_object(file: BinaryIO) -> Json:
    """The JSON object in a file, which may be in UTF-8 or UTF-16."""
    try:
        value = json.loads(file.read(), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        problem = f"it is not JSON. {excerpt(str(error))}."
        raise click.BadParameter(problem, param_hint="--arguments") from None
    if not isinstance(value, dict):
        raise click.BadParameter('it must be an object: {"name": ...}.', param_hint="--arguments")
    return value


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    members: Json = {}
    for name, value in pairs:
        if name in members:
            raise click.BadParameter(f'"{excerpt(name)}" is given twice.', param_hint="--arguments")
        members[name] = value
    return members


def single_value(name: str, texts: list[str]) -> str:
    if len(texts) > 1:
        raise click.UsageError(f'"{excerpt(name)}" is given {len(texts)} times, but is no list.')
    return texts[0]


def typed_arguments(pairs: dict[str, list[str]], schema: Json) -> Json:
    """A value that does not fit its type stays a string, so that validation reports it."""
    fields = as_object(schema.get("properties"))
    arguments = {}
    for name, texts in pairs.items():
        schemas = _subschemas(fields.get(name, schema.get("additionalProperties")), schema)
        types, value = _types(schemas), _value(texts[0], schemas)
        is_bare_item = types - {"null"} == {"array"} and not texts[0].lstrip().startswith("[")
        if "array" in types and (len(texts) > 1 or (is_bare_item and value is not None)):
            items = [item for one in schemas for item in _subschemas(one.get("items"), schema)]
            arguments[name] = [_value(text, items) for text in texts]
        else:
            arguments[name] = _value(single_value(name, texts), schemas)
    return arguments


def outline(field: Any, root: Json, seen: set[int], depth: int = 1) -> Iterator[str]:
    """A line for each member of an object, then for its members. No object is shown twice."""
    for schema in _subschemas(field, root, through_lists=True):
        if id(schema) in seen or depth > _MAX_DEPTH:
            continue
        seen.add(id(schema))
        required = schema["required"] if isinstance(schema.get("required"), list) else []
        for name, member in as_object(schema.get("properties")).items():
            merged = {k: v for one in reversed(_subschemas(member, root)) for k, v in one.items()}
            default = f" = {json.dumps(merged['default'])}" if "default" in merged else ""
            head = f"{name}{'' if name in required else '?'}: {_type_text(member, root)}{default}"
            description = excerpt(str(merged.get("description", "")), 2000)
            yield f"{'  ' * depth}{excerpt(head, 2000)}  {description}".rstrip()
            yield from outline(member, root, seen, depth + 1)


def choices(field: Any, root: Json) -> list[str]:
    """The values that a field names, as they are typed."""
    values = [value for schema in _subschemas(field, root) for value in _constants(schema)]
    return [value if isinstance(value, str) else json.dumps(value) for value in values]


def _type_text(field: Any, root: Json) -> str:
    def brief(field: Any) -> str:
        schemas = _subschemas(field, root)
        types = [name for one in schemas if not _constants(one) for name in _own_types(one)]
        values = [json.dumps(value) for schema in schemas for value in _constants(schema)]
        return " | ".join(dict.fromkeys([*values, *types])) or "any"

    items = [schema["items"] for schema in _subschemas(field, root) if "items" in schema]
    return brief(field).replace("array", f"array<{brief(items[0])}>") if items else brief(field)


def _value(text: str, schemas: list[Json]) -> Any:
    types = _types(schemas)
    try:
        value = json.loads(_PYTHON_WORDS.get(text, text) if types - {"string", "null"} else text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return text
    return value if not types or types & _JSON_TYPES.get(type(value), set()) else text


def _subschemas(field: Any, root: Json, *, through_lists: bool = False) -> list[Json]:
    """The field's schema and those that it refers to or combines, each once."""
    found: dict[int, Json] = {}
    waiting = collections.deque([field])
    while waiting:
        schema = waiting.popleft()
        if isinstance(schema, dict) and id(schema) not in found:
            found[id(schema)] = schema
            waiting += [
                one for key in ("anyOf", "oneOf", "allOf") for one in objects(schema.get(key))
            ]
            if through_lists:
                waiting.append(schema.get("items"))
            waiting.append(local_target(schema.get("$ref"), root))
    return list(found.values())


def _types(schemas: list[Json]) -> set[str]:
    types: set[str] = set()
    for schema in schemas:
        types.update(_own_types(schema))
        for value in _constants(schema):
            types |= _JSON_TYPES.get(type(value), {"string"})
    return types


def _own_types(schema: Json) -> list[str]:
    kind = schema.get("type", [])
    return [str(name) for name in (kind if isinstance(kind, list) else [kind])]


def _constants(schema: Json) -> list[Any]:
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    return values if isinstance(values, list) else []
