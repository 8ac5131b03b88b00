"""The types of a call's arguments, and of the ``**options`` that are passed on to `Client`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Protocol, TypedDict

from mcpkit.client.call import Middleware, OnProgress, Validate
from mcpkit.client.options import CallRecord, Roots
from mcpkit.deadline import Seconds
from mcpkit.errors import MCPError
from mcpkit.retry import Retry
from mcpkit.storage.store import Store
from mcpkit.transports.keywords import TransportKeywords
from mcpkit.types import Json
from mcpkit.wire.command import Word


class _Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


class _Model(Protocol):
    """A pydantic model."""

    @property
    def model_dump(self) -> Callable[..., Any]: ...


Arguments = Mapping[str, Any] | _Dataclass | _Model | None


class SharedKeywords(TransportKeywords, total=False):
    """What all the clients of a config file can be given."""

    timeout: float | None
    retry: Retry | None
    validate: Validate
    protocol_version: str | None
    log_level: str | None
    roots: Roots | Callable[[], Roots] | None
    on_sampling: Callable[[Json], Any] | None
    on_elicitation: Callable[[Json], Any] | None
    on_progress: OnProgress | None
    on_notification: Callable[[str, Json], object] | None
    on_reconnect: Callable[[MCPError], object] | None
    on_call: Callable[[CallRecord], object] | None
    middleware: Sequence[Middleware]
    user: object
    credential_headers: Sequence[str] | None
    store: str | os.PathLike[str] | Store | None


class ClientKeywords(SharedKeywords, total=False):
    name: str | None
    id: str | None


class StdioKeywords(ClientKeywords, total=False):
    command: Word
    args: Sequence[Word] | None


class StartTaskKeywords(TypedDict, total=False):
    timeout: Seconds
    retry: Retry | None
    validate: Validate | None
    meta: Mapping[str, Any] | None
    headers: Mapping[str, str] | None


class SubmitKeywords(StartTaskKeywords, total=False):
    check: bool
    on_progress: OnProgress | None
    on_task: Callable[[str], object] | None


class KeyedKeywords(SubmitKeywords, total=False):
    """Those of one `submit`. The calls of a map or a batch cannot share a key."""

    key: Any


class CallKeywords(KeyedKeywords, total=False):
    progress: bool
