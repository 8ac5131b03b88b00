"""Allow and deny lists: which of its servers' tools a group offers."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from mcpkit.errors import ConfigError
from mcpkit.text import suggestion

Patterns = Iterable[str] | Mapping[str, Iterable[str]] | None


class Rule(NamedTuple):
    """One list, for one server or, with no `id`, for all. A tool must pass every rule."""

    allows: bool
    id: str | None
    patterns: tuple[str, ...]

    def passes(self, id: str, tool: str, exported: str) -> bool:
        if self.id is not None:
            return self.id != id or self._matches(tool) == self.allows
        if self.allows:
            return self._matches(exported, f"{id}_{tool}")
        # To be safe, a denied name matches with or without the server's prefix.
        return not self._matches(exported, f"{id}_{tool}", tool)

    def _matches(self, *names: str) -> bool:
        return any(n == p or fnmatchcase(n, p) for n in names for p in self.patterns)


def make_rules(ids: Collection[str], allow: Patterns, deny: Patterns) -> tuple[Rule, ...]:
    return (*_rules(ids, True, allow), *_rules(ids, False, deny))


def _rules(ids: Collection[str], allows: bool, given: Patterns) -> Iterator[Rule]:
    option = "allow" if allows else "deny"
    if isinstance(given, Mapping):
        for id, patterns in given.items():
            if id not in ids:
                near = suggestion(str(id), ids)
                raise ConfigError(f'{option}= names "{id}", which is not in the group.{near}')
            yield Rule(allows, id, _patterns(option, patterns))
    elif given is not None:
        yield Rule(allows, None, _patterns(option, given))


def _patterns(option: str, given: object) -> tuple[str, ...]:
    patterns = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else None
    if patterns is None or not all(isinstance(pattern, str) for pattern in patterns):
        raise ConfigError(f"{option}= takes a list of names, or such lists by id; not {given!r}.")
    return patterns
