"""How programs' config files differ. Apart from this, every key works in any file."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from mcpkit.errors import ConfigError
from mcpkit.text import suggestion
from mcpkit.types import Json, as_object

_BRACED = r"\$\{(?P<braced>(?:[^{}]|\{[^{}]*\})+)\}"  # it may hold others, as in ${A:-${B}}
_BARE = r"\$(?P<bare>[A-Za-z_][A-Za-z0-9_]*)"
_DOUBLE_BRACED = r"\$\{\{\s*(?P<double>[^{}\s]+)\s*\}\}"
_NO_DOLLAR = r"\{(?P<no_dollar>(?:env|file):[^{}]+)\}"


class Dialect(NamedTuple):
    variable: re.Pattern[str] | None
    # A larger `timeout` is in milliseconds. No program that counts in seconds allows more.
    max_seconds: float = 3600
    # Keys that other programs use for something else, and that count only in this dialect.
    own_keys: tuple[str, ...] = ()
    # The syntax in the values of `env` and `headers`, if it is another.
    value_variable: re.Pattern[str] | None = None


_LITERAL = Dialect(None)
_USUAL = Dialect(re.compile(_BRACED))
# These programs count in milliseconds, but their files are often copied from one that does not.
_CLAUDE_CODE = _USUAL._replace(max_seconds=999)
_COPILOT = _CLAUDE_CODE._replace(
    own_keys=("tools",), value_variable=re.compile(f"{_BRACED}|{_BARE}")
)
_OPENCODE = Dialect(re.compile(_NO_DOLLAR), max_seconds=999)
_CONTINUE = Dialect(re.compile(_DOUBLE_BRACED), own_keys=("apiKey",))
_GEMINI = Dialect(re.compile(f"{_BRACED}|{_BARE}"), max_seconds=0)
# Another program's file may use one of Gemini's keys. A `timeout` of 60 then means seconds.
_LIKE_GEMINI = _GEMINI._replace(max_seconds=999)
_BY_NAME = {
    **dict.fromkeys(("claude-desktop", "codex", "zed"), _LITERAL),
    **dict.fromkeys(("amp", "cline", "cursor", "vscode", "windsurf"), _USUAL),
    "claude-code": _CLAUDE_CODE,
    "continue": _CONTINUE,
    "copilot": _COPILOT,
    "gemini": _GEMINI,
    "opencode": _OPENCODE,
}
_GEMINI_KEYS = {"httpUrl", "trust", "includeTools", "excludeTools"}
_COPILOT_KEYS = {"oauthClientId", "oauthPublicClient", "oauthGrantType"}
_OPENCODE_TYPES = ("local", "remote")


def dialect_named(name: str) -> Dialect:
    if name not in _BY_NAME:
        hint = suggestion(str(name), _BY_NAME) or f" Choose from: {', '.join(sorted(_BY_NAME))}."
        raise ConfigError(f"There is no dialect {name!r}.{hint}")
    return _BY_NAME[name]


def detect_dialect(path: Path, document: Json, entries: Json) -> Dialect:
    """Tell the dialect by the file's name, or else by its keys. Most programs use "mcpServers"."""
    name, folder = path.name.lower(), path.parent.name
    if re.search("claude.?desktop", name) or document.keys() & {"mcp_servers", "context_servers"}:
        return _LITERAL
    if name.startswith("gemini") or folder == ".gemini":
        return _GEMINI
    if name.startswith("copilot") or folder in (".copilot", ".github"):
        return _COPILOT
    if name == ".mcp.json" and any(map(_is_copilots, entries.values())):  # both programs read it
        return _COPILOT
    if re.match(r"\.mcp\.json|\.claude\.json|claude.?code", name) or folder == ".claude-plugin":
        return _CLAUDE_CODE
    is_editors_folder = folder in (".cursor", ".vscode", "windsurf")
    if is_editors_folder or document.keys() & {"amp.mcpServers", "servers"}:
        return _USUAL
    if isinstance(document.get("mcpServers"), list):
        return _CONTINUE
    types = [as_object(entry).get("type") for entry in entries.values()]
    if "opencode" in name or ("mcp" in document and any(t in _OPENCODE_TYPES for t in types)):
        return _OPENCODE
    has_gemini_keys = any(as_object(entry).keys() & _GEMINI_KEYS for entry in entries.values())
    return _LIKE_GEMINI if has_gemini_keys else _USUAL


def _is_copilots(entry: object) -> bool:
    fields = as_object(entry)
    has_its_keys = not _COPILOT_KEYS.isdisjoint(fields)
    return (
        has_its_keys or isinstance(fields.get("tools"), list | str) or fields.get("type") == "local"
    )
