"""Expands ``${...}`` in the fields of a config file. A value is not expanded a second time."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath

from mcpkit.config.files import read_document, read_text
from mcpkit.errors import ConfigError
from mcpkit.text import excerpt
from mcpkit.types import as_object

# Without "env:", only a plain name is expanded. Forms such as ${name-x} are meant for a shell.
_ENVIRONMENT = re.compile(r"(env:)?(?P<name>(?(1)[^:]+|[\w()]+))(?::-(?P<default>.*))?", re.DOTALL)
# Continue's ${{ secrets.A }} and ${{ inputs.A }}, and a Claude Code plugin's ${user_config.A}.
_DOTTED = {"secrets": "env", "inputs": "input", "user_config": "input"}
_EDITOR_ONLY = ("command", "config", "workspaceFolder")


class Variables:
    """The variables of one entry. An unset one stays as written, and is noted in `problems`."""

    def __init__(
        self,
        syntax: re.Pattern[str] | None,
        file: Path,
        workspace: Path,
        inputs: Mapping[str, object],
    ) -> None:
        self.problems: list[str] = []
        self._syntax = syntax
        self._file = file
        self._workspace = workspace
        self._inputs = inputs
        root = file.parent.parent if file.parent.name == ".claude-plugin" else file.parent
        self._root = root
        # A plugin works on the current folder, not on its own.
        project = Path.cwd() if os.path.isdir(root / ".claude-plugin") else workspace
        self._built_in = {
            "workspaceFolder": str(workspace),
            "workspaceRoot": str(workspace),
            "workspaceFolderBasename": workspace.name,
            "userHome": os.path.expanduser("~"),
            "pathSeparator": os.sep,
            "/": os.sep,
            "CLAUDE_PLUGIN_ROOT": str(root),
            "CLAUDE_PROJECT_DIR": getenv("CLAUDE_PROJECT_DIR") or str(project),
            "extensionPath": str(root),
            "workspacePath": str(Path.cwd()),
        }

    def expand(self, text: str, syntax: re.Pattern[str] | None = None) -> str:
        syntax = syntax or self._syntax
        return syntax.sub(self._replacement, text) if syntax else text

    def environment(self, name: str) -> str:
        """The value of one of our environment variables, which must be set."""
        value = getenv(name)
        if value is None:
            self.problems.append(f"The variable {excerpt(name)} is not set.")
            return f"${{{name}}}"
        return value

    def path(self, text: str, base: Path | None = None) -> Path:
        """A relative path starts at `base`, or else at the workspace."""
        if not _is_os_string(text):
            raise ConfigError(f'"{excerpt(text)}" cannot be a path.')
        if PureWindowsPath(text).is_absolute():  # on any system, so that errors quote it as it is
            return Path(text)
        return (base or self._workspace) / os.path.expanduser(text)

    def _replacement(self, match: re.Match[str]) -> str:
        try:
            # OpenCode's {file:...} is relative to the config file.
            base = self._file.parent if match.lastgroup == "no_dollar" else None
            value = self._value(match[match.lastgroup or 0], base)
        except ConfigError as error:
            self.problems.append(str(error))
            value = None
        return match[0] if value is None else value

    def _value(self, reference: str, base: Path | None) -> str | None:
        prefix, dot, rest = reference.partition(".")
        if dot and prefix in _DOTTED:
            reference = f"{_DOTTED[prefix]}:{rest}"
        is_plugin = os.path.isdir(self._root / ".claude-plugin")
        if is_plugin and reference.partition(":-")[0] == "CLAUDE_PLUGIN_DATA":
            return str(_plugin_data(self._root))
        if reference in self._built_in:
            return self._built_in[reference]
        variable = _ENVIRONMENT.fullmatch(reference)
        if variable:
            name, default = variable["name"], variable["default"]
            if default is None:
                return self.environment(name)
            return self._built_in.get(name) or getenv(name) or self.expand(default)
        kind, _, rest = reference.partition(":")
        if kind == "file":
            return read_text(self.path(self.expand(rest), base)).strip()
        if kind == "input":
            if rest not in self._inputs:
                how = "Give it in inputs=, or with --input."
                raise ConfigError(f'The input "{excerpt(rest)}" has no value. {how}')
            return str(self._inputs[rest])
        if kind == "env":
            raise ConfigError(f"${{{excerpt(reference)}}} is not ${{env:NAME}}.")
        if kind in _EDITOR_ONLY:
            raise ConfigError(f"Only the editor knows ${{{excerpt(reference)}}}.")
        return None  # left for a shell, as in ${name%.txt}


def _plugin_data(root: Path) -> Path:
    """The folder that Claude Code keeps for the plugin in `root`. It is made on first use."""
    if root.parts[-5:-3] == ("plugins", "cache"):  # then <marketplace>/<plugin>/<version>
        plugins, id = root.parents[3], f"{root.parent.name}@{root.parents[1].name}"
    else:
        manifest = root / ".claude-plugin" / "plugin.json"
        name = as_object(read_document(manifest)).get("name") if manifest.is_file() else None
        plugins, id = Path(os.path.expanduser("~/.claude/plugins")), f"{name or root.name}@inline"
    folder = plugins / "data" / re.sub(r"[^A-Za-z0-9_-]", "-", id)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot make the plugin's folder {folder}: {error.strerror}.") from None
    return folder


def getenv(name: str) -> str | None:
    """Like `os.getenv`, but a name with a NUL or a lone surrogate is unset, not an error."""
    return os.getenv(name) if _is_os_string(name) else None


def _is_os_string(text: str) -> bool:
    try:
        return b"\0" not in os.fsencode(text)
    except UnicodeError:
        return False
