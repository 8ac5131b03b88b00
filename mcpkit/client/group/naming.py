"""The names that a group gives to its servers' tools.

A name is computed from the group's ids and the tool's own name, never from what else is listed.
So it is the same in every process, cannot pass to another tool when a list changes, and tells
whose tool it is before any server has been asked.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Iterable

# The id of the one member whose tools get no prefix, such as an agent's local functions.
LOCAL = ""

_LONGEST_NAME = 64
_LONGEST_ID = 44  # leaves room for a digest and a few letters of the tool's name
_LEGAL = re.compile(rf"[A-Za-z0-9_-]{{1,{_LONGEST_NAME}}}")
_DIGEST = re.compile(r"-[0-9a-f]{8}\Z")


class ToolNames:
    """Names for the tools of these `ids`. The `reserved` names belong to `LOCAL`."""

    def __init__(self, ids: Collection[str], reserved: Iterable[str] = ()) -> None:
        self.prefixes = _prefixes(ids)
        self.reserved = frozenset(name for name in reserved if not has_digest(name))
        self._longest_first = sorted(self.prefixes.items(), key=lambda item: -len(item[1]))

    def owner(self, name: str) -> str | None:
        """The id with the longest prefix of `name`: "a_b_c" belongs to "a_b", not to "a"."""
        if name in self.reserved:
            return LOCAL
        return next((id for id, prefix in self._longest_first if name.startswith(prefix)), None)

    def export(self, id: str, tool: str) -> str:
        """The group's name for the `tool` of the server `id`."""
        prefix = self.prefixes[id]
        name = prefix + tool
        if _LEGAL.fullmatch(name) and not has_digest(name) and self.owner(name) == id:
            return name
        # The part after the prefix gets no underscore, so that no longer prefix can match.
        return _with_digest(prefix + re.sub(r"[^A-Za-z0-9]+", "-", tool), tool, _LONGEST_NAME)


def has_digest(name: str) -> bool:
    """Whether it ends in a digest. If so, only its server's list can tell the original name."""
    return _DIGEST.search(name) is not None


def _prefixes(ids: Collection[str]) -> dict[str, str]:
    spelled = {id: re.sub(r"[^A-Za-z0-9_-]", "_", id) for id in ids}
    spellings = list(spelled.values())
    prefixes = {}
    for id, word in spelled.items():
        clashes = word != id and spellings.count(word) > 1
        if clashes or len(word) > _LONGEST_ID or has_digest(word):
            word = _with_digest(word, id, _LONGEST_ID)
        prefixes[id] = word and f"{word}_"
    return prefixes


def _with_digest(text: str, original: str, limit: int) -> str:
    digest = hashlib.sha256(original.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{text[: limit - 9]}-{digest}"
