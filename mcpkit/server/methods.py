"""What each method of MCP does, whatever carried the request."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

from mcpkit import protocol, telemetry
from mcpkit.errors import METHOD_NOT_FOUND, OUTCOME, REFUSED, RemoteError
from mcpkit.server import content
from mcpkit.server.caller import VERSIONS, CallerInfo, checked_log_level, invalid_params, param
from mcpkit.server.invocation import Invocation
from mcpkit.server.middleware import Wrapping
from mcpkit.server.registry import Registration, Registry
from mcpkit.server.tasks import TaskMethods
from mcpkit.server.users import CURRENT_USER
from mcpkit.text import excerpt, suggestion
from mcpkit.types import Json, as_object

Handler = Callable[[Json, CallerInfo], Json]

#: The methods that run users' code, and so may take any time.
SLOW = ("tools/call", "prompts/get", "resources/read", "completion/complete")

_LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
_CACHEABLE = (*_LISTS, "resources/read", "server/discover")
_RESOURCE_NOT_FOUND = -32002  # up to 2025-11-25
_MAX_COMPLETIONS = 100


class Methods:
    """Answers requests from a registry. Apart from tasks, it keeps no state between them."""

    def __init__(
        self,
        registry: Registry,
        wrapping: Wrapping,
        tasks: TaskMethods,
        *,
        info: Json,
        instructions: Json,
        page_size: int,
        list_ttl: float,
    ) -> None:
        self.registry = registry
        self.tasks = tasks
        self._wrapping = wrapping
        self._list_ttl_ms = int(list_ttl * 1000)
        self._info = info
        self._instructions = instructions
        self._page_size = page_size
        common: dict[str, Handler] = {
            **{method: functools.partial(self._list, kind) for method, kind in _LISTS.items()},
            "tools/call": self._call_tool,
            "prompts/get": self._get_prompt,
            "resources/read": self._read_resource,
            "completion/complete": self._complete,
        }
        session_only: dict[str, Handler] = {"ping": lambda *_: {}, "logging/setLevel": _check_level}
        task_methods = {
            "tasks/get": tasks.get,
            "tasks/update": tasks.update,
            "tasks/cancel": tasks.cancel,
        }
        self._stateless = {**common, **task_methods, "server/discover": self._discover}
        self._in_session = {**common, **session_only, "initialize": self._initialize}

    def answer(self, method: str, params: Any, caller: CallerInfo, request_id: Any = None) -> Json:
        """The result of one request, as JSON data. Raises RemoteError."""
        if not telemetry.is_on():
            return self._answer(method, params, caller)
        # A client chooses the method and the name, and must not fill the metrics with new ones.
        label = method if method in self._stateless or method in self._in_session else "_OTHER"
        shown = as_object(params)
        if not any(str(shown.get("name")) in table for table in self.registry.tables.values()):
            shown = {**shown, "name": None}
        attributes = caller.span_attributes(as_object(shown.get("_meta")), request_id)
        with telemetry.request_span("server", label, shown, attributes):
            result = self._answer(method, params, caller)
            telemetry.note_result(attributes, result)
        return result

    def _answer(self, method: str, params: Any, caller: CallerInfo) -> Json:
        if params is None:
            params = {}
        if not isinstance(params, dict):
            raise invalid_params("params is not an object")
        caller.read_meta(method, params)
        handler = (self._stateless if caller.stateless else self._in_session).get(method)
        if handler is None:
            raise RemoteError(f"Method not found: {excerpt(method)}", code=METHOD_NOT_FOUND)
        token = CURRENT_USER.set(caller.user)
        try:
            result = handler(params, caller)
        finally:
            CURRENT_USER.reset(token)
        if caller.stateless:
            if result.setdefault("resultType", "complete") == "complete" and method in _CACHEABLE:
                # Never "public": a site may vary or guard any answer by its user.
                ttl = self._list_ttl_ms if method in _LISTS else 0
                result |= {"ttlMs": ttl, "cacheScope": "private"}
            meta = as_object(result.get("_meta"))
            result["_meta"] = {**meta, protocol.META_SERVER_INFO: self._info}
        return result

    def _discover(self, params: Json, caller: CallerInfo) -> Json:
        features = self._features(caller)
        features["capabilities"]["extensions"] = {protocol.TASKS_EXTENSION: {}}
        return {"supportedVersions": VERSIONS, **features}

    def _initialize(self, params: Json, caller: CallerInfo) -> Json:
        wanted = param(params, "protocolVersion", str)
        agreed = wanted if wanted in protocol.SESSION_VERSIONS else protocol.SESSION_VERSIONS[0]
        return {"protocolVersion": agreed, "serverInfo": self._info, **self._features(caller)}

    def _features(self, caller: CallerInfo) -> Json:
        changes = {"listChanged": True} if caller.can_subscribe else {}
        resources = {**changes, "subscribe": True} if changes else {}
        offered = {"tools": changes, "prompts": changes, "resources": resources}
        return {"capabilities": {**offered, "completions": {}, "logging": {}}, **self._instructions}

    def _list(self, kind: str, params: Json, caller: CallerInfo) -> Json:
        # A cursor names the first entry of its page, so changes elsewhere cannot shift it.
        table = self.registry.visible(kind, caller)
        keys, cursor = list(table), param(params, "cursor", str, "")
        if cursor and cursor not in table:
            raise invalid_params("Invalid cursor")
        start = keys.index(cursor) if cursor else 0
        end = start + self._page_size
        page: Json = {kind: [table[key].listing for key in keys[start:end]]}
        if end < len(keys):
            page["nextCursor"] = keys[end]
        return page

    def _call_tool(self, params: Json, caller: CallerInfo) -> Json:
        tool = self._named("tools", params, caller)
        invocation = self._invocation(tool, "tools/call", params, caller)
        return self.tasks.call(invocation) if tool.task else invocation.tool()

    def _get_prompt(self, params: Json, caller: CallerInfo) -> Json:
        prompt = self._named("prompts", params, caller)
        return self._invocation(prompt, "prompts/get", params, caller).prompt_or_resource(
            lambda given: param(given, "arguments", dict, {}), content.prompt_result
        )

    def _read_resource(self, params: Json, caller: CallerInfo) -> Json:
        uri = param(params, "uri", str)
        resource, values = self.registry.resource(uri, caller)
        not_found = invalid_params(f"Resource not found: {excerpt(uri)}", {"uri": uri})
        if not caller.stateless:
            not_found.code = _RESOURCE_NOT_FOUND
        if resource is None:
            raise not_found

        def to_result(value: Any) -> Json:
            if value is None:
                raise not_found
            return content.resource_result(value, uri, resource.listing.get("mimeType"))

        invocation = self._invocation(resource, "resources/read", params, caller)
        return invocation.prompt_or_resource(lambda given: values, to_result)

    def _complete(self, params: Json, caller: CallerInfo) -> Json:
        ref = param(params, "ref", dict)
        entry = self.registry.completed(ref, caller)
        if entry is None and ref.get("type") == "ref/prompt":
            raise self._unknown("prompts", param(ref, "name", str), caller)
        if entry is None:
            raise self._unknown("resourceTemplates", param(ref, "uri", str), caller)
        invocation = self._invocation(entry, "completion/complete", params, caller)
        return invocation.completer(functools.partial(_completions, entry))

    def _invocation(
        self, entry: Registration, method: str, params: Json, caller: CallerInfo
    ) -> Invocation:
        entry.permission.require_scopes(caller)
        return Invocation(entry, method, params, caller, self._wrapping)

    def _named(self, kind: str, params: Json, caller: CallerInfo) -> Registration:
        name = param(params, "name", str)
        entry = self.registry.find(kind, name, caller)
        if entry is None:
            error = self._unknown(kind, name, caller)
            if "inputResponses" not in params:  # else it has run up to a question
                error.data = {OUTCOME: REFUSED}
            raise error
        return entry

    def _unknown(self, kind: str, name: str, caller: CallerInfo) -> RemoteError:
        hint = suggestion(name[:200], self.registry.visible(kind, caller))
        return invalid_params(f'Unknown {kind[:-1]} "{excerpt(name)}".{hint}')


def _completions(entry: Registration, params: Json) -> Json:
    argument = param(params, "argument", dict)
    name, typed = param(argument, "name", str), param(argument, "value", str)
    source = entry.completers.get(name, entry.function.view.member(name).choices)
    others = as_object(as_object(params.get("context")).get("arguments"))
    found = source(typed, others) if callable(source) else _starting_with(typed, source)
    values = [str(value) for value in itertools.islice(found, _MAX_COMPLETIONS + 1)]
    has_more = len(values) > _MAX_COMPLETIONS
    return {"completion": {"values": values[:_MAX_COMPLETIONS], "hasMore": has_more}}


def _starting_with(typed: str, choices: Iterable[Any]) -> Iterable[Any]:
    start = typed.casefold()
    return (one for one in choices if str(one).casefold().startswith(start))


def _check_level(params: Json, caller: CallerInfo) -> Json:
    checked_log_level(params.get("level"))  # a ServerConnection has stored it already; WSGI cannot
    return {}
