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
from mcpkit.server.caller import CallerInfo
from mcpkit.server.context import Context
from mcpkit.server.function import Function
from mcpkit.server.permissions import Permission
from mcpkit.server.templates import URITemplate, plain_spelling
from mcpkit.text import excerpt, suggestion
from mcpkit.types import Json, as_object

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
        wraps_result: That schema is of ``{"result": value}``.
        mirrored: By header, the arguments of a tool that clients repeat in HTTP headers.
    """

    listing: Json
    function: Function
    permission: Permission
    completers: Completers = dataclasses.field(default_factory=dict)
    output: Schema | None = None
    wraps_result: bool = False
    mirrored: dict[str, Path] = dataclasses.field(default_factory=dict)
    template: URITemplate | None = None
    task: bool | str = False
    before_task: Callable[[Context], object] | None = None


class Registry:
    """Entries by the wire's name for their list, and then by name or URI.

    Adding one raises ConfigError if it could not be served. Its `fields` come from
    `checked_fields`, and replace the function's own name and description. A look-up for a caller
    finds nothing that `allow=` refuses them.
    """

    def __init__(self, wraps_results: bool) -> None:
        self._wraps_results = wraps_results
        # Readers take no lock: each makes one look-up, or one copy to go through.
        self.tables: dict[str, dict[str, Registration]] = {
            kind: {} for kind in ("tools", "prompts", "resources", "resourceTemplates")
        }
        self._after_fork()
        reset_after_fork(self._after_fork)

    def _after_fork(self) -> None:
        self._writing = threading.Lock()  # held from checking a name until taking it
        self.watchers: set[Watcher] = set()

    def add_tool(
        self,
        function: Function,
        fields: Json,
        permission: Permission,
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
        wraps_result = False
        if output_schema is None:
            output_schema, wraps_result = function.output_schema(self._wraps_results)
        else:
            output_schema = object_schema(output_schema, f'the output schema of "{name}"')
        listing |= _present(outputSchema=output_schema)
        output = Schema(output_schema, trusted=True) if output_schema else None
        entry = Registration(
            listing,
            function,
            permission,
            output=output,
            wraps_result=wraps_result,
            mirrored=mirrored,
            task=task,
            before_task=before_task,
        )
        self._add("tools", name, entry)

    def add_prompt(
        self, function: Function, fields: Json, permission: Permission, complete: Completers | None
    ) -> None:
        listing, required = _listing(function, fields), function.schema.get("required", ())
        listing["arguments"] = [
            _present(name=name, description=schema.get("description"), required=name in required)
            for name, schema in function.schema["properties"].items()
        ]
        entry = Registration(listing, function, permission, _completers(function, complete))
        self._add("prompts", listing["name"], entry)

    def add_resource(
        self,
        function: Function,
        fields: Json,
        permission: Permission,
        uri: str,
        complete: Completers | None,
    ) -> None:
        template = _template(uri, function)
        listing = {"uriTemplate" if template else "uri": uri, **_listing(function, fields)}
        completers = _completers(function, complete)
        entry = Registration(listing, function, permission, completers, template=template)
        self._add("resourceTemplates" if template else "resources", uri, entry)

    def remove(self, kind: str, key: str) -> bool:
        if self.tables[kind].pop(key, None) is None:
            return False
        self.announce(kind)
        return True

    def announce(self, feature: str, uri: str | None = None) -> None:
        for watcher in list(self.watchers):
            watcher(feature, uri)

    def visible(self, kind: str, caller: CallerInfo) -> dict[str, Registration]:
        table = self.tables[kind].copy()
        return {key: one for key, one in table.items() if one.permission.is_visible_to(caller)}

    def find(self, kind: str, key: str, caller: CallerInfo) -> Registration | None:
        entry = self.tables[kind].get(key)
        return entry if entry and entry.permission.is_visible_to(caller) else None

    def resource(self, uri: str, caller: CallerInfo) -> tuple[Registration | None, dict[str, str]]:
        """The entry that serves `uri`, and the values of its template's variables.

        A wider template never stands in for an entry that the caller may not use.
        """
        entry, values = self._closest(uri)
        if entry is None or not entry.permission.is_visible_to(caller):
            return None, {}
        if entry.template:
            meant, _ = self._closest(plain_spelling(uri))
            if meant and meant is not entry and not meant.permission.admits(caller):
                return None, {}
        return entry, values

    def may_watch(self, uri: str, caller: CallerInfo) -> bool:
        """Whether the caller may learn that the resource has changed."""
        entry, _ = self._closest(uri)
        return entry is None or entry.permission.admits(caller)

    def completed(self, ref: Json, caller: CallerInfo) -> Registration | None:
        """The entry that a request for completions refers to."""
        if ref.get("type") == "ref/prompt":
            return self.find("prompts", str(ref.get("name")), caller)
        uri = str(ref.get("uri"))
        return self.find("resources", uri, caller) or self.find("resourceTemplates", uri, caller)

    def target(self, method: str, params: Json, caller: CallerInfo) -> Registration | None:
        """The entry whose function a request would run, if any."""
        if method in _NAMED_IN:
            return self.find(_NAMED_IN[method], str(params.get("name")), caller)
        if method == "resources/read":
            return self.resource(str(params.get("uri")), caller)[0]
        if method == "completion/complete":
            return self.completed(as_object(params.get("ref")), caller)
        return None

    def scopes(self) -> set[str]:
        """All that its entries ask for."""
        entries = [entry for table in self.tables.values() for entry in table.copy().values()]
        return {scope for entry in entries for scope in entry.permission.scopes}

    def _closest(self, uri: str) -> tuple[Registration | None, dict[str, str]]:
        """The resource of that URI, or else the template that fits it with the most fixed text."""
        if entry := self.tables["resources"].get(uri):
            return entry, {}
        closest, values, most = None, {}, -1
        for entry in self.tables["resourceTemplates"].copy().values():
            assert entry.template
            if entry.template.fixed_length > most:
                matched = entry.template.match(uri)
                if matched is not None:
                    closest, values, most = entry, matched, entry.template.fixed_length
        return closest, values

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
    fields = _present(**fields)
    for name, value in fields.items():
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
    if schema.get("additionalProperties") is False:  # it has no **kwargs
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
