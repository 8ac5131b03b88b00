"""A client's methods for what a server offers beside tools: resources, prompts and skills."""

from __future__ import annotations

import abc
import json
from collections.abc import Callable

from mcpkit.client.eras import Era
from mcpkit.client.keywords import Arguments
from mcpkit.client.listing import PROMPTS, RESOURCES, SKILLS, TEMPLATES, Kind
from mcpkit.client.state import HasInternals
from mcpkit.concurrency.workers import check_callback
from mcpkit.deadline import DEFAULT, Seconds
from mcpkit.errors import InvalidArguments
from mcpkit.lifecycle import lazy_import
from mcpkit.protocol.codec import to_json_object
from mcpkit.types import (
    Content,
    Json,
    Prompt,
    PromptList,
    PromptResult,
    Resource,
    ResourceList,
    ResourceResult,
    ResourceTemplate,
    Skill,
    SkillList,
    as_object,
    field_of,
)


class ResourceMethods(HasInternals, abc.ABC):
    """A base of `Client`. All of it is built on the three methods that come first."""

    @abc.abstractmethod
    def request(
        self, method: str, params: Arguments = None, *, timeout: Seconds = DEFAULT
    ) -> Json: ...

    @abc.abstractmethod
    def _items(self, kind: Kind, refresh: bool, timeout: Seconds) -> list[Json]:
        """A copy of a whole list."""

    @abc.abstractmethod
    def _connected(self, timeout: Seconds = DEFAULT) -> Era:
        """The era of the connection, which is opened first if need be."""

    # Resources and prompts.

    def list_resources(
        self, *, refresh: bool = False, timeout: Seconds = DEFAULT
    ) -> ResourceList[Resource]:
        """Every resource. The options are those of `list_tools`.

        Raises:
            MCPError: The request failed.
        """
        return ResourceList(map(Resource, self._items(RESOURCES, refresh, timeout)))

    def list_resource_templates(
        self, *, refresh: bool = False, timeout: Seconds = DEFAULT
    ) -> ResourceList[ResourceTemplate]:
        """Every resource template. The options are those of `list_tools`.

        Raises:
            MCPError: The request failed.
        """
        return ResourceList(map(ResourceTemplate, self._items(TEMPLATES, refresh, timeout)))

    def read_resource(
        self, uri: str | Resource | Content, *, timeout: Seconds = DEFAULT
    ) -> ResourceResult:
        """The contents of a resource, given by its URI, or as it was listed or linked to.

        Raises:
            RemoteError: The server has no such resource.
            MCPError: Any other failure, as for `call`.
        """
        uri = field_of(uri, "uri")
        return ResourceResult(self.request("resources/read", {"uri": uri}, timeout=timeout))

    def subscribe(
        self, uri: str | Resource, callback: Callable[[str], object], *, timeout: Seconds = DEFAULT
    ) -> None:
        """Call `callback(uri)` whenever the resource changes, across reconnections too.

        If a new connection refuses the subscription, it is dropped with a warning in the log.

        Raises:
            MCPError: The server refused, or the request failed. The callback is then not kept.
        """
        check_callback(callback, "The callback")
        uri = str(field_of(uri, "uri"))
        self._connected(timeout)  # first, since connecting renews every subscription on record
        connector = self._internals.session.connector
        connector.keep_context()
        subscriptions = connector.subscriptions
        is_new = uri not in subscriptions
        subscriptions[uri] = callback  # before the request, since an update may precede its answer
        try:
            if is_new:
                self.request("resources/subscribe", {"uri": uri}, timeout=timeout)
        except BaseException:
            subscriptions.pop(uri, None)
            raise

    def unsubscribe(self, uri: str | Resource, *, timeout: Seconds = DEFAULT) -> None:
        """Undo `subscribe` for `uri`.

        Raises:
            MCPError: The request failed. The callback is removed all the same.
        """
        connector, uri = self._internals.session.connector, str(field_of(uri, "uri"))
        if connector.subscriptions.pop(uri, None) and connector.live():
            self.request("resources/unsubscribe", {"uri": uri}, timeout=timeout)

    def list_prompts(self, *, refresh: bool = False, timeout: Seconds = DEFAULT) -> PromptList:
        """Every prompt. The options are those of `list_tools`.

        Raises:
            MCPError: The request failed.
        """
        return PromptList(map(Prompt, self._items(PROMPTS, refresh, timeout)))

    def get_prompt(
        self, name: str | Prompt, arguments: Arguments = None, *, timeout: Seconds = DEFAULT
    ) -> PromptResult:
        """A prompt, filled in. MCP takes its arguments as strings, so others are sent as JSON.

        Raises:
            RemoteError: The server has no prompt of that `name`, or refuses the `arguments`.
            MCPError: Any other failure, as for `call`.
        """
        params = {
            "name": field_of(name, "name"),
            "arguments": _strings(to_json_object(arguments, "arguments", self.name)),
        }
        return PromptResult(self.request("prompts/get", params, timeout=timeout))

    def complete(
        self,
        argument: str,
        value: str = "",
        *,
        prompt: str | Prompt | None = None,
        template: str | ResourceTemplate | None = None,
        context: Arguments = None,
        timeout: Seconds = DEFAULT,
    ) -> list[str]:
        """Suggestions for an argument of a prompt or of a resource template.

        Args:
            argument: The argument's name.
            value: What has been typed of it.
            prompt, template: Whose argument it is. Give one of the two.
            context: The arguments already chosen.

        Raises:
            InvalidArguments: Both or neither of `prompt` and `template` were given.
            MCPError: The request failed.
        """
        if (prompt is None) == (template is None):
            raise InvalidArguments("Give either prompt= or template=.", server=self.name)
        params: Json = {"argument": {"name": argument, "value": value}}
        if prompt is None:
            params["ref"] = {"type": "ref/resource", "uri": field_of(template, "uriTemplate")}
        else:
            params["ref"] = {"type": "ref/prompt", "name": field_of(prompt, "name")}
        if context:
            params["context"] = {
                "arguments": _strings(to_json_object(context, "context", self.name))
            }
        result = self.request("completion/complete", params, timeout=timeout)
        return list(as_object(result.get("completion")).get("values") or ())

    # Skills.

    def list_skills(self, *, refresh: bool = False, timeout: Seconds = DEFAULT) -> SkillList:
        """The skills that the server lists, without reading their files. It may have others.

        The options are those of `list_tools`. The list is empty if the server lacks the Skills
        extension.

        Raises:
            MCPError: The request failed.
        """
        if not self._has_skills(timeout):
            return SkillList()
        return SkillList(map(Skill, self._items(SKILLS, refresh, timeout)))

    def read_skill(
        self, uri: str | Skill, path: str | None = None, *, timeout: Seconds = DEFAULT
    ) -> ResourceResult:
        """A file of a skill, once its size, digest and frontmatter match the skill's entry.

        A dynamic skill has no sizes or digests. Frontmatter may have 100,000 characters.

        Args:
            uri: A `Skill`, whose files must still be as they were listed. Or else the name of a
                skill or the URI of one of its files, to read it as it is now.
            path: Another of its files than SKILL.md, such as "references/forms.md".
            timeout: Seconds for all of it; by default, the client's for each request.

        Raises:
            InvalidResult: A check failed, or the entry does not list that file.
            InvalidArguments: The server has no such skill.
            MCPError: Any other failure, as for `call`.
        """
        with lazy_import("mcpkit.client.skills"):
            from mcpkit.client.skills import SkillReader

        reader = SkillReader(self, timeout)
        if not self._has_skills(timeout):
            raise InvalidArguments(f'"{self.name}" offers no skills.', server=self.name)
        return reader.read(uri, path)

    def _has_skills(self, timeout: Seconds) -> bool:
        extensions = as_object(self._connected(timeout).capabilities.get("extensions"))
        return "io.modelcontextprotocol/skills" in extensions


def _strings(arguments: Json) -> dict[str, str]:
    given = {name: value for name, value in arguments.items() if value is not None}
    return {name: v if isinstance(v, str) else json.dumps(v) for name, v in given.items()}
