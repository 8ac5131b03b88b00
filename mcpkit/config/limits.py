"""What a program's settings forbid outside a server's own entry: tools, servers, and a sandbox."""

from __future__ import annotations

import glob
import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from mcpkit.config.files import read_document
from mcpkit.types import Json, as_object, objects

#: Pairs of a pattern and whether it allows. The last that matches decides.
Permissions = list[tuple[str, bool]]


class Limits:
    """The limits that apply to the servers of one file."""

    def __init__(self, file: Path, document: Json) -> None:
        self._document = document
        self._claude_settings = [document, *_claude_settings_for(file)]

    def forbids(self, name: str, settings: Json) -> bool:
        """Whether the server is switched off."""
        if self._claude_forbids(name, settings):
            return True
        servers = _opencode_rules(self._document.get("policies"), "integration.use")
        return not is_permitted(f"mcp:{name}", servers) or self._amp_rejects(settings)

    def add_to(self, name: str, settings: Json) -> None:
        """Add the tools that are denied, and the need for a sandbox, to a server's settings."""
        denied = self._denied_tools(name)
        if denied:
            settings["deny"] = [*settings.get("deny", ()), *denied]
        permissions = [*self._opencode_permissions(), *self._zed_permissions(name)]
        if permissions:
            settings["permissions"] = permissions
        # Gemini starts its servers inside its own sandbox.
        sandbox = as_object(self._document.get("tools")).get("sandbox")
        if isinstance(sandbox, dict):
            sandbox = sandbox.get("enabled")
        if sandbox and "command" in settings:
            settings["sandbox"] = True

    def _claude_forbids(self, name: str, settings: Json) -> bool:
        allowed: list[Json] | None = None
        for claude in self._claude_settings:
            for key in ("disabledMcpjsonServers", "disabledMcpServers"):
                if name in _texts(claude.get(key)):
                    return True
            if any(_means(one, name, settings) for one in objects(claude.get("deniedMcpServers"))):
                return True
            if isinstance(claude.get("allowedMcpServers"), list):
                allowed = [*(allowed or ()), *objects(claude["allowedMcpServers"])]
        if allowed is None:
            return False
        # Once any entry names a command or a URL, no such server passes by its name alone.
        kind = "serverCommand" if "command" in settings else "serverUrl"
        exact = [one for one in allowed if kind in one]
        return not any(_means(one, name, settings) for one in exact or allowed)

    def _denied_tools(self, server: str) -> list[str]:
        """Patterns for the server's own names of tools."""
        denied = []
        for claude in self._claude_settings:
            for rule in _texts(as_object(claude.get("permissions")).get("deny")):
                denied += _denied_by_claude(rule, _as_identifier(server))
        # These lists also hold the program's own tools. A name counts with or without a prefix.
        listed = [
            *_texts(as_object(self._document.get("tools")).get("exclude")),
            *_texts(self._document.get("excludeTools")),
            *_texts(self._document.get("amp.tools.disable")),
        ]
        for pattern in listed:
            if re.fullmatch(r"mcp_+\*", pattern):
                denied.append("*")
            else:
                denied.append(
                    re.sub(rf"^(mcp_+{re.escape(server)}_+|{re.escape(server)}__)", "", pattern)
                )
        return denied

    def _zed_permissions(self, server: str) -> list[Permissions]:
        """Its default, and then its rules for single tools, if any of them denies."""
        zed = as_object(as_object(self._document.get("agent")).get("tool_permissions"))
        rules = [("*", zed.get("default") != "deny")]
        for key, rule in as_object(zed.get("tools")).items():
            effect = as_object(rule).get("default")
            if effect and key.startswith(f"mcp:{server}:"):
                tool = key.removeprefix(f"mcp:{server}:")
                rules.append((glob.escape(f"{server}_{tool}"), effect != "deny"))
        return [] if all(allows for _, allows in rules) else [rules]

    def _opencode_permissions(self) -> list[Permissions]:
        """The lists that deny anything. They match ``<server>_<tool>``."""
        if "mcp" not in self._document or "mcpServers" in self._document:
            return []  # It is another program's file, in which these keys mean something else.
        switches = as_object(self._document.get("tools"))
        permission = self._document.get("permission")
        if isinstance(permission, str):
            permission = {"*": permission}
        by_tool = []
        for pattern, effect in as_object(permission).items():
            if isinstance(effect, dict):  # by resource, which for an MCP tool is always "*"
                effect = effect.get("*")
            if effect is not None:
                by_tool.append((pattern, effect != "deny"))
        for rule in objects(self._document.get("permissions")):
            if rule.get("resource", "*") == "*":
                by_tool.append((str(rule.get("action")), rule.get("effect") != "deny"))
        policies = _opencode_rules(self._document.get("policies"), "tool.use")
        lists = [
            [(pattern, on) for pattern, on in switches.items() if isinstance(on, bool)],
            by_tool,
            [(pattern.removesuffix(":*"), allows) for pattern, allows in policies],
        ]
        return [rules for rules in lists if not all(allows for _, allows in rules)]

    def _amp_rejects(self, settings: Json) -> bool:
        """The first of Amp's rules that matches decides."""
        arguments = " ".join(settings.get("args", ()))
        values = {"url": [settings.get("url")], "args": [arguments], "command": []}
        if "command" in settings:
            values["command"] = [settings["command"], f"{settings['command']} {arguments}"]
        for rule in objects(self._document.get("amp.mcpPermissions")):
            matches = [
                any(fnmatchcase(text, str(pattern)) for text in _texts(values.get(key)))
                for key, pattern in as_object(rule.get("matches")).items()
            ]
            if all(matches):
                return rule.get("action") == "reject"
        return False


def is_permitted(name: str, permissions: Permissions) -> bool:
    for pattern, allows in reversed(permissions):
        if fnmatchcase(name, pattern) or fnmatchcase(_as_identifier(name), pattern):
            return allows
    return True


def _denied_by_claude(rule: str, server: str) -> list[str]:
    """Patterns for the tools of `server` that a rule denies. It matches ``mcp__server__tool``."""
    prefix = f"mcp__{server}__"  # The server's name may hold "__" too.
    if f"{rule}__".startswith(prefix):
        return [rule[len(prefix) :] or "*"]
    owner, _, tool = rule.removeprefix("mcp__").partition("__")
    if rule.startswith("mcp__") and fnmatchcase(server, owner):
        return [tool or "*"]
    if not prefix.startswith(rule.partition("*")[0]):
        return []
    # A star may stand for any part of the prefix, as in "*delete*". Wherever the start of the
    # rule matches the prefix, the rest is for the tool, along with a star that covers both.
    rule = re.sub(r"\*+", "*", rule)
    patterns = []
    for cut in range(1, min(len(rule), 2 * len(prefix) + 1) + 1):
        start, rest = rule[:cut], rule[cut:]
        if fnmatchcase(prefix, start):
            patterns.append(f"*{rest}" if start.endswith("*") else rest)
    return [pattern for pattern in patterns if pattern]


def _opencode_rules(policies: object, action: str) -> Permissions:
    return [
        (str(policy.get("resource")), policy.get("effect") != "deny")
        for policy in objects(policies)
        if policy.get("action") == action
    ]


def _claude_settings_for(file: Path) -> list[Json]:
    """Claude Code keeps servers in one file, and what they may do in others."""
    home = Path(os.path.expanduser("~"))
    if file.name == ".mcp.json":
        project = file.parent
    elif file.name == ".claude.json":
        project = Path.cwd()
    else:
        return []
    own_folder = os.environ.get("CLAUDE_CONFIG_DIR")
    paths = [
        Path(own_folder or home / ".claude", "settings.json"),
        project / ".claude" / "settings.json",
        project / ".claude" / "settings.local.json",
    ]
    # Its menu keeps each project's switches here.
    state = _read_if_present(Path(own_folder or home, ".claude.json"))
    switches = [
        as_object(part)
        for folder, part in as_object(state.get("projects")).items()
        if Path(folder) in (project, project.resolve())
    ]
    return [*map(_read_if_present, paths), *switches]


def _read_if_present(path: Path) -> Json:
    is_present = os.path.isfile(path) and os.path.getsize(path)
    return as_object(read_document(path)) if is_present else {}


def _means(entry: Json, name: str, settings: Json) -> bool:
    """Whether an entry of Claude Code's lists of allowed and denied servers means this one."""
    if "serverCommand" in entry:
        return bool(entry["serverCommand"] == [settings.get("command"), *settings.get("args", ())])
    if "serverUrl" in entry and "url" in settings:
        pattern = "*".join(map(glob.escape, str(entry["serverUrl"]).lower().split("*")))
        url = settings["url"].lower()
        return fnmatchcase(url, pattern) or fnmatchcase(f"{url}/", pattern)
    return entry.get("serverName") == name


def _as_identifier(name: str) -> str:
    """A name as Claude Code and OpenCode spell it in their rules."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _texts(value: object) -> list[str]:
    if isinstance(value, str):  # A list of one, typed without its brackets, still sets a limit.
        return [value]
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []
