"""One call's record, and its form in a store.

That is a line with a JSON array of the fields, and then the outcome as JSON. So a record's status
can be read without parsing its result.
"""

from __future__ import annotations

import functools
import json
from typing import Any, NamedTuple

_STATUSES = frozenset({"unsent", "running", "done", "failed", "refused", "unknown", "moved"})
_FIELDS_WITHOUT_AS_SENT = 11


class StoredCall(NamedTuple):
    """What the journal knows of one call.

    Attributes:
        status: One that users see; "refused", which they see as "failed", if the tool never began;
            or "moved" for a row whose record is now under a key.
        tool: None for a row of format 1 whose tool is not known yet.
        arguments, owner: Salted hashes, of the arguments and of the server and user.
        holder, number: The process that made the last claim, and its number for that claim.
        started: When it did so, in milliseconds since the epoch.
        task: The id of the call's task, until its outcome is known.
        reserved: Set while a claim of this record need not be flushed. See `Claims.reserve`.
        needed_while: The record is not pruned while the store has this key.
        as_sent: For a single call with middleware, the hash of the arguments that left it. Any
            other record is stored without this field.
        text: What the store holds. A write must name it, and fails if it has changed.
    """

    status: str
    tool: str | None
    key: str | None
    arguments: str
    owner: str
    holder: str
    number: int
    started: int | None
    task: str | None
    reserved: str | None
    needed_while: str | None
    as_sent: str | None
    text: str

    @property
    def shown_status(self) -> str:
        return "failed" if self.status == "refused" else self.status

    @property
    def row_status(self) -> str:
        """As a batch's row has it. A row is never "running", since its batch has ended."""
        return "unknown" if self.status == "running" else self.shown_status

    @property
    def claim(self) -> tuple[str, int]:
        return self.holder, self.number

    @property
    def outcome(self) -> str:
        """As `encode_outcome` gave it, or empty."""
        return self.text.partition("\n")[2]

    def changed(self, **fields: Any) -> StoredCall:
        """This record with other fields and the same outcome, ready to be written."""
        return new_record(*self._replace(**fields)[:-1], outcome=self.outcome)

    def ended(self, status: str, outcome: str, task: str | None = None) -> StoredCall:
        """This record with the outcome of its claim, ready to be written."""
        _, tool, key, arguments, owner, holder, number, started, _, _, needed_while, sent, _ = self
        fields = status, tool, key, arguments, owner, holder, number, started, task
        return new_record(*fields, None, needed_while, sent, outcome)


def new_record(
    status: str,
    tool: str | None,
    key: str | None,
    arguments: str = "",
    owner: str = "",
    holder: str = "",
    number: int = 0,
    started: int | None = None,
    task: str | None = None,
    reserved: str | None = None,
    needed_while: str | None = None,
    as_sent: str | None = None,
    outcome: str = "",
) -> StoredCall:
    """A record that is ready to be written."""
    # `json.dumps` of all the fields would take three times as long. Those that are only put in
    # quotes are ours, and need no escapes.
    last = f',"{as_sent}"' if as_sent else ""
    text = (
        f'["{status}",{_listed(tool, key)},"{arguments}","{owner}","{holder}",{number},'
        f"{started or 'null'},{_listed(task, reserved, needed_while)}{last}]\n{outcome}"
    )
    fields = status, tool, key, arguments, owner, holder, number, started, task, reserved
    return StoredCall._make((*fields, needed_while, as_sent, text))


# A batch writes each row's tool and key three times, within a few thousand rows.
@functools.lru_cache(maxsize=8192)
def _listed(*values: str | None) -> str:
    """As JSON, with commas between them."""
    return ",".join(map(json.dumps, values))


def parse_record(text: str) -> StoredCall:
    """Raises ValueError or TypeError if `text` is not a record."""
    fields = [*json.loads(text[: text.index("\n")])]
    if len(fields) == _FIELDS_WITHOUT_AS_SENT:
        fields.append(None)
    record = StoredCall._make((*fields, text))
    if record.status not in _STATUSES:
        raise ValueError("unknown status")
    return record
