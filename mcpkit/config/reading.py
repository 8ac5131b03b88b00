"""Finds the servers in a config file, which may also hold its program's other settings."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from pathlib import Path

from mcpkit.config.dialects import detect_dialect, dialect_named
from mcpkit.config.entries import URL_KEYS, ServerEntry
from mcpkit.config.files import read_document
from mcpkit.config.limits import Limits
from mcpkit.config.variables import Variables
from mcpkit.errors import ConfigError, MCPWarning
from mcpkit.text import excerpt, printable, suggestion
from mcpkit.types import Json, as_object, objects

_SECTIONS = ("mcpServers", "servers", "mcp_servers", "context_servers", "amp.mcpServers")
_PROJECT_FOLDERS = (
    *(".vscode", ".cursor", ".gemini", ".codex", ".zed"),
    *(".opencode", ".continue", ".github", ".amp"),
)
_PROJECT_FILES = (".mcp.json", "opencode.json", "opencode.jsonc")


def read_config(
    path: str | os.PathLike[str],
    *,
    dialect: str | None = None,
    inputs: Mapping[str, object] | None = None,
) -> dict[str, Json]:
    """The plain settings of each server in a file, by name. Nothing is started.

    They are ``command``, ``args`` and ``env``, or ``url`` and ``headers``; and, where the file
    has them, ``cwd``, ``transport``, ``oauth``, ``timeout`` (seconds), ``allow``, ``deny``,
    ``permissions``, ``sandbox`` and ``headers_helper``.
    A server that cannot be used has an ``error`` that says why. Disabled ones are left out.

    The file is JSON with comments and trailing commas or, by its name, TOML or YAML. It may be
    UTF-8 or UTF-16 of up to 64 MiB, and YAML may have 100,000 values, aliases included. Servers are
    under ``mcpServers``, ``servers``, ``mcp``, ``mcp.servers``, ``mcp_servers``,
    ``context_servers`` or ``amp.mcpServers``, by name or as a list of entries with a ``name``. In
    ~/.claude.json, those of the current folder's project are added. The settings come from these
    keys:

    - ``command``: a list, a program or, with no ``args``, a whole command line.
    - ``env``: ``envFile``, then ``env_vars``, then ``env`` or ``environment``, in which null undoes
      the other two. An ``envFile`` has ``NAME=value`` lines, whose variables are not filled in;
      other lines give a warning. Within double quotes a backslash begins an escape, as in JSON.
    - ``url``: ``url``, ``serverUrl`` or ``httpUrl``.
    - ``transport``: ``type``. For "http" or none, the client finds out.
    - ``headers``: ``headers``, ``http_headers``, ``env_http_headers`` (those whose variable is
      set), ``bearer_token_env_var``, and Continue's ``requestOptions.headers`` and ``apiKey``.
    - ``oauth``: the client id, secret, issuer, scopes and redirect in ``oauth`` or ``auth``, and
      Copilot's ``oauthClientId``.
    - ``headers_helper``: Claude Code's ``headersHelper``, which is not run.
    - ``timeout``: ``timeout``, ``tool_timeout_sec``, or the start-up time-out of Codex, Continue or
      OpenCode if that is longer.
    - ``allow``: ``includeTools``, ``enabledTools``, ``enabled_tools``, ``allowedTools``, or names
      in ``tools``.
    - ``deny``: ``excludeTools``, ``disabledTools``, ``disabled_tools``, ``blockedTools`` or
      ``deniedTools``; Gemini's ``tools.exclude``, ``amp.tools.disable``, and Claude Code's
      ``permissions.deny``.
    - ``permissions``: OpenCode's ``tools``, ``permission``, ``permissions`` and ``policies``, and
      Zed's ``agent.tool_permissions``, as lists of (pattern, allows). In each, the last that
      matches ``<server>_<tool>`` decides.
    - ``sandbox``: VS Code's ``sandboxEnabled``, or Gemini's ``tools.sandbox``.

    A server is disabled by ``disabled: true``, ``enabled: false``, ``mcp.excluded``, the project's
    ``disabledMcpServers``, ``disabledMcpjsonServers``, ``deniedMcpServers``,
    ``amp.mcpPermissions``, OpenCode's ``policies``, or an ``mcp.allowed`` or ``allowedMcpServers``
    that names only others.

    Args:
        dialect: Whose file it is, such as "gemini", if its name and keys do not tell.
        inputs: The values of VS Code's ``${input:id}`` and its like, by id.

    Raises:
        ConfigError: The file cannot be read or parsed, or lists no servers.
    """
    file = Path(os.path.abspath(os.path.expanduser(path)))
    document = as_object(read_document(file))
    entries = _entries(file, document)
    rules = dialect_named(dialect) if dialect else detect_dialect(file, document, entries)
    project = _project(file)
    workspace = project or (Path.cwd() if _is_user_settings(file) else file.parent)
    answers = {**_default_inputs(document), **(inputs or {})}
    limits = Limits(file, document)
    servers = {}
    for name, fields in entries.items():
        variables = Variables(rules.variable, file, workspace, answers)
        entry = ServerEntry(as_object(fields), rules, variables, project)
        try:
            if not entry.is_enabled():
                continue
            settings = entry.settings()
            if limits.forbids(name, settings):
                continue
            limits.add_to(name, settings)
            servers[name] = settings
            for typo in entry.typos():
                warnings.warn(f'"{excerpt(name)}" in {file}: {typo}', MCPWarning, stacklevel=1)
        except ConfigError as error:
            servers[name] = {}
            variables.problems.append(str(error))
        problems = " ".join(dict.fromkeys(variables.problems))
        if problems:
            servers[name]["error"] = blocked_message(name, file, problems)
    return servers


def blocked_message(name: str, path: str | os.PathLike[str], problem: str) -> str:
    return printable(f'"{excerpt(name)}" in {path} cannot be used. {problem}')


def _entries(file: Path, document: Json) -> Json:
    """The file's entries by name, less those that a list of names switches off."""
    mcp = as_object(document.get("mcp"))  # servers, or Gemini's lists of names
    projects = as_object(document.get("projects")).items()  # in ~/.claude.json
    here = next((as_object(part) for folder, part in projects if Path(folder) == Path.cwd()), {})
    sections = [
        (key, part[key]) for part in (document, mcp, here) for key in _SECTIONS if key in part
    ]
    direct = {name: entry for name, entry in mcp.items() if _is_opencode_entry(entry)}
    if direct:
        sections.insert(0, ("mcp", direct))
    if not sections and document and all(map(_is_entry, document.values())):
        return document
    if not sections:
        near = " Check the spelling of its keys." if suggestion("mcpServers", document) else ""
        raise ConfigError(f"{file} lists no servers: it has none of {', '.join(_SECTIONS)}.{near}")
    entries: Json = {}
    for key, section in sections:
        entries |= _by_name(file, key, section)
    allowed = _names(mcp.get("allowed"))
    excluded = _names(mcp.get("excluded")) | _names(here.get("disabledMcpServers"))
    return {
        name: _with_timeouts(fields, as_object(mcp.get("timeout")))
        for name, fields in entries.items()
        if (isinstance(fields, dict) or not name.startswith(("/", "_", "$", "#")))  # a comment
        and (not allowed or name.lower() in allowed)
        and name.lower() not in excluded
    }


def _by_name(file: Path, key: str, section: object) -> Json:
    if not section or isinstance(section, dict):
        return as_object(section)
    if not isinstance(section, list) or section != objects(section):
        raise ConfigError(f'In {file}, "{key}" must be an object, or a list of named servers.')
    entries: Json = {}
    for number, entry in enumerate(section, 1):
        name = str(entry.get("name") or entry.get("uses") or "")
        if not name or name in entries:
            raise ConfigError(f'In {file}, server {number} of "{key}" needs a "name" of its own.')
        entries[name] = entry
    return entries


def _with_timeouts(fields: object, defaults: Json) -> object:
    """OpenCode has time-outs for all servers, which an entry may replace one by one."""
    if not (defaults and isinstance(fields, dict)):
        return fields
    own = fields.get("timeout", {})
    return {**fields, "timeout": defaults | own} if isinstance(own, dict) else fields


def _names(value: object) -> set[str]:
    if value and isinstance(value, str):  # a list of one, typed without its brackets
        value = [value]
    return {str(name).strip().lower() for name in value} if isinstance(value, list) else set()


def _is_entry(value: object) -> bool:
    return not as_object(value).keys().isdisjoint(("command", *URL_KEYS))


def _is_opencode_entry(value: object) -> bool:
    return any(isinstance(as_object(value).get(k), (str, list)) for k in ("type", "command", "url"))


def _project(file: Path) -> Path | None:
    """The project's folder, if the file is in a place where programs keep a project's servers."""
    folder = _settings_folder(file)
    if folder.name in _PROJECT_FOLDERS and file.name != ".mcp.json":
        return None if folder.parent == Path(os.path.expanduser("~")) else folder.parent
    is_personal = folder.parts[-2:] == (".config", "opencode")
    return folder if file.name.lower() in _PROJECT_FILES and not is_personal else None


def _is_user_settings(file: Path) -> bool:
    """Whether these are a program's settings for all projects, given that `_project` found none."""
    folders = (*_PROJECT_FOLDERS, "User", "opencode", ".copilot")
    return _settings_folder(file).name in folders or file.name == ".claude.json"


def _settings_folder(file: Path) -> Path:
    """The file's folder, but .continue for a file in .continue/mcpServers."""
    return file.parent.parent if file.parent.name == "mcpServers" else file.parent


def _default_inputs(document: Json) -> Json:
    declared = objects(document.get("inputs") or as_object(document.get("mcp")).get("inputs"))
    return {str(item.get("id")): item["default"] for item in declared if "default" in item}
