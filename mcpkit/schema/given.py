"""Checking a schema that a user wrote, since a sloppy one would fail every call."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from mcpkit.errors import ConfigError
from mcpkit.lifecycle import lazy_import
from mcpkit.protocol.codec import to_json
from mcpkit.schema import Schema
from mcpkit.schema.view import Json

_DIALECT = re.compile(r"https?://json-schema.org/draft(-0[467]|/2019-09|/2020-12)/schema")
_USUAL_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def object_schema(schema: Any, what: str) -> Json:
    """A copy of a tool's input or output schema, as a user wrote it. Raises ConfigError."""
    if not isinstance(schema, Mapping):
        raise ConfigError(f"Cannot use {what}: it is not a JSON Schema in a dict.")
    own: Json = {"type": "object", **to_json(schema, what)}
    problem = schema_problem(own) if own["type"] == "object" else 'its type is not "object"'
    if problem:
        raise ConfigError(f"Cannot use {what}: {problem}.")
    return with_working_parts(own, what)


def schema_problem(schema: Json) -> str | None:
    """What its dialect's meta-schema finds wrong with it; None if nothing."""
    dialect = schema.get("$schema", _USUAL_DIALECT)
    if not _DIALECT.match(str(dialect)):
        return f"the dialect {dialect} is not supported"
    return Schema({"$ref": dialect}, trusted=True).problem(schema)


def with_working_parts(schema: Json, what: str) -> Json:
    """`schema`, if its references all resolve and its patterns compile. Raises ConfigError."""
    if re.search(r"'(\$ref|\$dynamicRef|pattern|patternProperties)': ", repr(schema)):
        with lazy_import("mcpkit.schema.full"):
            from mcpkit.schema.full import broken_part
        problem = broken_part(schema)
        if problem:
            raise ConfigError(f"Cannot use {what}: {problem}.")
    return schema
