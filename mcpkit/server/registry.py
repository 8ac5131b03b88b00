"""The tools, resources and prompts that a server offers."""

from __future__ import annotations

import dataclasses
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from mcpkit.concurrency.workers import check_callback
from mcpkit.errors import ConfigError
from mcpkit.lifecycle import reset_after_fork
from mcpkit.protocol.codec import to_json
from mcpkit.protocol.headers import Path, mirrored_arguments
from mcpkit.schema import Schema
from mcpkit.schema.given import object_schema
from mcpkit.server.context import Context
from mcpkit.server.function import Function
from mcpkit.server.templates import URITemplate
from mcpkit.text import excerpt, suggestion
from mcpkit.types import Json

#: For each argument, its choices, or a function of what has been typed and the other arguments.
Completers = Mapping[str, Iterable[str] | Callable[[str, dict[str, str]], Iterable[str]]]
#: Called with the feature whose list has changed, or with "resources" and a changed URI.
Watcher = Callable[[str, str | None], None]

_NAMED_IN = {"tools/call": "tools", "prompts/get": "prompts"}


@dataclasses.dataclass(frozen=True)
class Registration:
    """One tool, resource or prompt.

    Attributes:
        listing: Its item in the result of a list method.
        output: A tool's output schema.
        mirrored: By header, the arguments of a tool that clients repeat in HTTP headers.
    """

    listing: Json
    function: Function
    completers: Completers = dataclasses.field(default_factory=dict)
    output: Schema | None = None
    mirrored: dict[str, Path] = dataclasses.field(default_factory=dict)
    template: URITemplate | None = None
    task: bool | str = False
    before_task: Callable[[Context], object] | None = None


class Registry:
    """Entries by the wire's name for their list, and then by name or URI.

    Adding one raises ConfigError if it could not be served. Its `fields` come from
    `checked_fields`, and replace the function's own name and description.
    """

    def __init__(self) -> None:
        # Readers take no lock: each makes one look-up, or one copy to go through.
        self.tables: dict[str, dict[str, Registration]] = {
            kind: {} for kind in ("tools", "prompts", "resources", "resourceTemplates")
        }
        self._after_fork()
        reset_after_fork(self)

    def _after_fork(self) -> None:
        self._writing = threading.Lock()  # held from checking a name until taking it
        self.watchers: set[Watcher] = set()

    def add_tool(
        self,
        function: Function,
        fields: Json,
        output_schema: Json | None,
        task: bool | str,
        before_task: Callable[[Context], object] | None,
    ) -> None:
        if not (isinstance(task, bool) or task == "required"):
            raise ConfigError(f'task= takes True, False or "required", not {excerpt(repr(task))}.')
        if before_task is not None:
            check_callback(before_task, "before_task=")
            if not task:
                raise ConfigError('before_task= needs task=True or task="required".')
        listing = {**_listing(function, fields), "inputSchema": function.schema}
        name = listing["name"]
        try:
            mirrored = mirrored_arguments(function.schema)
        except ValueError as error:
            raise ConfigError(f'Cannot use the input schema of "{name}": {error}.') from None
        if output_schema is None:
            output_schema = function.output_schema()
        else:
            output_schema = object_schema(output_schema, f'the output schema of "{name}"')
        listing |= _present(outputSchema=output_schema)
        output = Schema(output_schema, trusted=True) if output_schema else None
        entry = Registration(
            listing, function, output=output, mirrored=mirrored, task=task, before_task=before_task
        )
        self._add("tools", name, entry)

    def add_prompt(self, function: Function, fields: Json, complete: Completers | None) -> None:
        listing, required = _listing(function, fields), function.schema.get("required", ())
        listing["arguments"] = [
            _present(name=name, description=schema.get("description"), required=name in required)
            for name, schema in function.schema["properties"].items()
        ]
        entry = Registration(listing, function, _completers(function, complete))
        self._add("prompts", listing["name"], entry)

    def add_resource(
        self, function: Function, fields: Json, uri: str, complete: Completers | None
    ) -> None:
        template = _template(uri, function)
        listing = {"uriTemplate" if template else "uri": uri, **_listing(function, fields)}
        entry = Registration(listing, function, _completers(function, complete), template=template)
        self._add("resourceTemplates" if template else "resources", uri, entry)

    def remove(self, kind: str, key: str) -> bool:
        if self.tables[kind].pop(key, None) is None:
            return False
        self.announce(kind)
        return True

    def announce(self, feature: str, uri: str | None = None) -> None:
        for watcher in list(self.watchers):
            watcher(feature, uri)

    def resource(self, uri: str) -> tuple[Registration | None, dict[str, str]]:
        """The entry that serves `uri`, and the values of its template's variables."""
        if entry := self.tables["resources"].get(uri):
            return entry, {}
        for entry in self.tables["resourceTemplates"].copy().values():
            if entry.template and (values := entry.template.match(uri)) is not None:
                return entry, values
        return None, {}

    def target(self, method: str, params: Json) -> Registration | None:
        """The entry whose function a request would run, if any."""
        if method == "resources/read":
            return self.resource(str(params.get("uri")))[0]
        kind = _NAMED_IN.get(method)
        return self.tables[kind].get(str(params.get("name"))) if kind else None

    def _add(self, kind: str, key: str, entry: Registration) -> None:
        """A function may replace itself, as when a notebook's cell is run twice."""
        with self._writing:
            old = self.tables[kind].get(key)
            if old and old.function.identity != entry.function.identity:
                owner = ".".join(old.function.identity)
                raise ConfigError(f'"{key}" is taken by {owner}. Give the new one another name.')
            self.tables[kind][key] = entry
        self.announce(kind.replace("resourceTemplates", "resources"))


def checked_fields(**fields: Any) -> Json:
    """The fields that are not None. One of a wrong type would make clients refuse a whole list."""
    for name, value in (fields := _present(**fields)).items():
        kind, word = (Mapping, "dict") if name == "annotations" else (str, "string")
        if not isinstance(value, kind):
            raise ConfigError(f"The {name} must be a {word}, not {excerpt(repr(value))}.")
    checked: Json = to_json(fields, "the description")
    return checked


def _listing(function: Function, fields: Json) -> Json:
    listing = _present(name=function.name, description=function.description or None) | fields
    if listing["name"] in ("", "<lambda>"):
        raise ConfigError("This function has no name of its own. Give it one with name=.")
    return listing


def _template(uri: str, function: Function) -> URITemplate | None:
    """`uri` as a template that fits the function's parameters; None if it has no variables."""
    if not re.match(r"[A-Za-z][A-Za-z0-9+.-]*:", uri):
        raise ConfigError(f'"{uri}" is not a URI. Begin it with a scheme, as in "notes://today".')
    template, schema = URITemplate(uri), function.schema
    mismatched = set(schema.get("required", ())) - set(template.required)
    if "additionalProperties" in schema:  # it has no **kwargs
        mismatched |= set(template.names) - set(schema["properties"])
    if mismatched:
        names = ", ".join(sorted(mismatched))
        raise ConfigError(f'"{uri}" and the parameters of "{function.name}" differ in: {names}.')
    return template if template.names else None


def _completers(function: Function, complete: Completers | None) -> Completers:
    known = function.schema["properties"]
    for name, source in (complete or {}).items():
        if callable(source):
            check_callback(source, f'What completes "{name}"')
        elif isinstance(source, str) or not isinstance(source, Iterable):
            raise ConfigError(f'What completes "{name}" must be a list or a function.')
        if name not in known:
            hint = suggestion(name, known)
            raise ConfigError(f'"{function.name}" has no parameter "{name}" to complete.{hint}')
    return {name: one if callable(one) else list(one) for name, one in (complete or {}).items()}


def _present(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
