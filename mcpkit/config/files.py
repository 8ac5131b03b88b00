"""Parses config files: JSON with comments and trailing commas, TOML, YAML, NAME=value lines."""

from __future__ import annotations

import io
import itertools
import json
import re
import sys
import warnings
from pathlib import Path
from typing import Any

from mcpkit.errors import ConfigError, MCPWarning
from mcpkit.lifecycle import lazy_import
from mcpkit.text import excerpt
from mcpkit.types import as_object

MAX_SIZE = 64 * 2**20
MAX_YAML_VALUES = 100_000  # a few lines of aliases can stand for billions
_READ_STEP = 2**16

# These also match strings, so that a comment sign or comma inside a string is skipped.
_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)")
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")

# A drive letter and then a control character, as "C:\temp" and "--root=C:\Data\new" are parsed.
_PATH_WITH_ESCAPE = re.compile(r"(?:\A|=)[A-Za-z]:(?:\\[^=\a-\r]*)?[\a-\r]")

_BACKSLASHES = r"Write each backslash twice, as in C:\\Users."
_HINTS = {
    "\\": _BACKSLASHES,
    **dict.fromkeys("'\u2018\u2019\u201c\u201d", 'Use straight double quotes (").'),
    "`": "Remove the Markdown fence around the text.",
    "@": "Put a value that begins with @ in quotes.",
    "\t": "That is a tab; use spaces.",
    "\x1b": "That is a terminal's escape code; remove it.",
    "\xa0": "That is a no-break space; type an ordinary one.",
}


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            # In steps, since one read would allocate the whole limit.
            steps = iter(lambda: file.read(_READ_STEP), b"")
            data = b"".join(itertools.islice(steps, MAX_SIZE // _READ_STEP + 1))
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    if len(data) > MAX_SIZE:
        raise ConfigError(f"{path} is larger than {MAX_SIZE >> 20} MiB.")
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from None


def read_document(path: Path) -> Any:
    text = read_text(path)
    if not text.strip():
        raise ConfigError(f"{path} is empty.")
    try:
        if re.search(r"\.ya?ml\b", path.name.lower()):
            return _yaml(text, path)
        return _toml(text) if ".toml" in path.name.lower() else _json(text, path)
    except json.JSONDecodeError as error:
        hint = _hint(error.msg, text, error.lineno, error.colno)
        place, problem = f"line {error.lineno}, column {error.colno}", error.msg.removesuffix(" at")
        raise ConfigError(f"{path}, {place}: {problem}. {hint}".rstrip()) from None
    except ValueError as error:  # those of TOML and YAML end with their line and column
        where = re.search(r"line (\d+), column (\d+)", str(error))
        hint = _hint(str(error), text, int(where[1]), int(where[2])) if where else ""
        raise ConfigError(f"{path}: {excerpt(str(error))}. {hint}".rstrip()) from None
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply.") from None


def read_env_file(path: Path) -> dict[str, str]:
    with lazy_import("dotenv.parser"):
        from dotenv.parser import parse_stream

    values = {}
    for name, value, (text, line), is_faulty in parse_stream(io.StringIO(read_text(path))):
        blank_lines = text[: -len(text.lstrip())].count("\n")
        place = f"{path}, line {line + blank_lines}"
        if is_faulty:  # editors skip such a line too
            warnings.warn(f"{place} is not NAME=value, and is skipped.", MCPWarning, stacklevel=1)
        elif name and value is not None:
            check_backslashes(value, place)
            values[name] = value
    return values


def check_backslashes(value: str, place: str) -> None:
    """Refuse a Windows path in which a backslash was read as the start of an escape."""
    if _PATH_WITH_ESCAPE.search(value):
        raise ConfigError(f"{place} has a path with a single backslash. {_BACKSLASHES}")


def _hint(problem: str, text: str, line: int, column: int) -> str:
    if re.search("escape|hex value", problem):
        return _BACKSLASHES
    return _HINTS.get(text.split("\n")[line - 1][column - 1 : column], "")


def _object(pairs: list[tuple[str, Any]], path: Path) -> dict[str, Any]:
    members = dict(pairs)
    for name in {name for name, value in pairs if members[name] is not value}:
        message = f'{path} has "{excerpt(name)}" twice in one object. Only the last counts.'
        warnings.warn(message, MCPWarning, stacklevel=1)
    return members


def _json(text: str, path: Path) -> Any:
    # A JSON5 parser would silently read "C:\Data" as "C:Data". So comments and trailing commas
    # are replaced by spaces, which keeps the line and column of an error right.
    def blank(match: re.Match[str]) -> str:
        return match[0] if match[0].startswith('"') else re.sub(".", " ", match[0])

    plain = _TRAILING_COMMA.sub(blank, _COMMENT.sub(blank, text))
    # Fractions stay as written: as a float, the argument 3.10 would become 3.1.
    return json.loads(plain, object_pairs_hook=lambda pairs: _object(pairs, path), parse_float=str)


def _toml(text: str) -> Any:
    if sys.version_info >= (3, 11):
        with lazy_import("tomllib"):
            import tomllib
    else:
        with lazy_import("tomli"):
            import tomli as tomllib

    return tomllib.loads(text, parse_float=str)


def _yaml(text: str, path: Path) -> Any:
    with lazy_import("yaml"):
        import yaml

    # YAML takes a no-break space for a letter, and then fails on a later line, or not at all.
    found = re.search(r"^[ -]*(\w[\w-]*:)?\xa0", text, re.MULTILINE)
    if found:
        raise _yaml_error("A space is missing", text, found.end() - 1)
    count = itertools.count(1)

    # Scalars stay as written: `safe_load` would turn the arguments 3.10 and no into 3.1 and False.
    def plain(node: yaml.Node) -> Any:
        if next(count) > MAX_YAML_VALUES:
            raise ValueError(f"It has more than {MAX_YAML_VALUES:,} values")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [plain(item) for item in node.value]
        members = _object([(str(plain(key)), plain(value)) for key, value in node.value], path)
        merged = members.pop("<<", [])
        for base in merged if isinstance(merged, list) else [merged]:
            members |= {key: value for key, value in as_object(base).items() if key not in members}
        return members

    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.reader.ReaderError as error:
        raise _yaml_error(error.reason, text, error.position) from None
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a secret
        assert error.problem_mark
        problem = ", ".join(filter(None, (error.context, error.problem)))
        raise _yaml_error(problem, text, error.problem_mark.index) from None
    return root and plain(root)


def _yaml_error(problem: str, text: str, position: int) -> ValueError:
    lines = text[:position].split("\n")
    return ValueError(f"{problem} (at line {len(lines)}, column {len(lines[-1]) + 1})")
