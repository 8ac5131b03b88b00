"""Who may send what. The rules are the reference gateway's, oddities included.

Its TypeScript participant matches by other rules, and so does the specification. The gateway
has the last word, so both our participant and our gateway follow it.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from mcpkit.text import excerpt
from mcpkit.types import Json, objects


class _NotText(Exception):
    """A prefix pattern met something else than text. The gateway gives up on the envelope."""


def permits(capabilities: Sequence[Json], kind: str, payload: Any = None) -> bool:
    """Whether a gateway would relay this envelope for the holder of `capabilities`."""
    if kind == "system/heartbeat":
        return True
    if kind in ("capability/grant", "capability/revoke"):
        payload = None  # so a capability with a payload pattern never allows these
    try:
        return any(_matches(capability, kind, payload) for capability in capabilities)
    except _NotText:
        return False


def _matches(capability: Json, kind: str, payload: Any) -> bool:
    if capability.get("kind") == "*":
        return True
    return _kind_fits(kind, capability.get("kind")) and _fits(payload, capability.get("payload"))


def _kind_fits(kind: str, pattern: Any) -> bool:
    if isinstance(pattern, str) and pattern.endswith("/*"):
        return kind.startswith(pattern[:-1])
    return bool(kind == pattern)


def _fits(value: Any, pattern: Any) -> bool:
    if isinstance(pattern, (dict, list)):
        return _is_truthy(value) and all(
            _fits(_member(value, key), inner) for key, inner in _members(pattern)
        )
    if not isinstance(pattern, str):
        return True  # numbers, booleans and null are not compared
    if pattern.startswith("!"):
        return bool(value != pattern[1:])
    if not pattern.endswith("*"):
        return bool(value == pattern)
    if _is_truthy(value) and not isinstance(value, str):
        raise _NotText
    return bool(value) and value.startswith(pattern[:-1])


def _is_truthy(value: Any) -> bool:
    """As JavaScript sees it."""
    return isinstance(value, (dict, list)) or bool(value)


def _members(pattern: Json | list[Any]) -> Iterable[tuple[str, Any]]:
    if isinstance(pattern, dict):
        return pattern.items()
    return ((str(index), item) for index, item in enumerate(pattern))


def _member(value: Any, key: str) -> Any:
    if isinstance(value, (list, str)) and key.isdecimal() and len(key) < 10:
        return value[int(key)] if int(key) < len(value) else None
    return value.get(key) if isinstance(value, dict) else None


def covers(own: Json, other: Json) -> bool:
    """Whether `own` surely allows every envelope that `other` does."""
    if "*" in (own["kind"], other["kind"]):
        return bool(own["kind"] == "*")
    return _kind_fits(other["kind"], own["kind"]) and _is_wider(
        own.get("payload"), other.get("payload")
    )


def _is_wider(own: Any, other: Any) -> bool:
    if isinstance(own, (dict, list)):
        return isinstance(other, (dict, list)) and all(
            _is_wider(inner, _member(other, key)) for key, inner in _members(own)
        )
    if not isinstance(own, str) or own == other:
        return True
    if not isinstance(other, str) or other.startswith("!"):
        return False
    if not other.endswith("*"):
        return _fits(other, own)
    if own.startswith("!"):
        return not own[1:].startswith(other[:-1])
    return own.endswith("*") and other[:-1].startswith(own[:-1])


def is_capability(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and isinstance(value.get("kind"), str)
        and isinstance(value.get("payload"), (dict, type(None)))
    )


def capability_problem(capability: Any) -> str | None:
    """What is wrong with a capability that a user wrote.

    Gateways ignore the keys and patterns that they do not know, and so allow more than was meant.
    """
    if not is_capability(capability):
        return "needs a `kind`, and any `payload` must be a mapping"
    if stray := sorted(capability.keys() - {"kind", "payload", "id", "description"}):
        return f'has "{excerpt(stray[0])}", but only `payload` restricts'
    if not capability.get("payload"):
        return None
    if capability["kind"] == "*":
        return 'has the kind "*", which allows everything whatever the payload says'
    return _loose_pattern(capability["payload"])


def _loose_pattern(pattern: Any) -> str | None:
    """Describe the first part of a payload's pattern that allows more than it seems to."""
    if isinstance(pattern, str):
        if _is_exclusion(pattern) and "*" in pattern:
            return f'has "{excerpt(pattern)}", which excludes too little: * is no wildcard after !'
        return None
    if not isinstance(pattern, (dict, list)):
        return f"has {json.dumps(pattern)}, which matches any value, since only text is compared"
    if isinstance(pattern, list) and (not pattern or any(map(_is_exclusion, pattern))):
        return "has a list that does not restrict as it seems to, since a list matches by position"
    for _, inner in _members(pattern):
        if problem := _loose_pattern(inner):
            return problem
    return None


def _is_exclusion(pattern: Any) -> bool:
    return isinstance(pattern, str) and pattern.startswith("!")


# In place of the id of a grant that the gateway has yet to relay.
_UNANNOUNCED = ""


class _GrantRecord(NamedTuple):
    """A capability, and the grant that it came from."""

    pattern: Json
    #: None for one held since joining.
    grant_id: str | None


class CapabilitySet:
    """One participant's capabilities, and the grant that each came by.

    One thread at a time may change it. `patterns` is replaced whole, so any may read.
    """

    def __init__(self, initial: Any = None) -> None:
        self._keep(_GrantRecord(capability, None) for capability in objects(initial))

    def add(self, grant_id: str | None, capabilities: list[Json]) -> None:
        self._keep([*self._held, *(_GrantRecord(one, grant_id) for one in capabilities)])

    def revoke(self, revocation: Json) -> None:
        """Apply the payload of a `capability/revoke`. Only what was granted can be taken."""
        if grant_id := revocation.get("grant_id"):
            self._keep(held for held in self._held if held.grant_id != grant_id)
            return
        # The gateway compares them as text, so the order of keys matters.
        named = {json.dumps(one) for one in objects(revocation.get("capabilities"))}
        self._keep(
            one
            for one in self._held
            if one.grant_id is None or json.dumps(one.pattern) not in named
        )

    def replace_all(self, capabilities: Any) -> None:
        """Adopt the whole list from the welcome that the gateway sends just before a grant."""
        known: dict[str, list[str | None]] = {}
        for held in reversed(self._held):
            known.setdefault(json.dumps(held.pattern), []).append(held.grant_id)
        records = []
        for capability in objects(capabilities):
            grant_ids = known.get(json.dumps(capability))
            records.append(_GrantRecord(capability, grant_ids.pop() if grant_ids else _UNANNOUNCED))
        self._keep(records)

    def assign_grant(self, grant_id: str) -> bool:
        """Record that this grant brought what `replace_all` added. False if it added nothing."""
        added = any(one.grant_id == _UNANNOUNCED for one in self._held)
        self._keep(
            _GrantRecord(one, grant_id if by == _UNANNOUNCED else by) for one, by in self._held
        )
        return added

    def _keep(self, held: Iterable[_GrantRecord]) -> None:
        self._held = list(held)
        self.patterns = [one.pattern for one in self._held]
