"""The types of a transport's ``**options``."""

from __future__ import annotations

import collections
import os
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict

from mcpkit.wire.identity import LoginAuth

if sys.version_info >= (3, 11):
    from typing import Unpack as Unpack
elif TYPE_CHECKING:
    from typing_extensions import Unpack as Unpack
else:  # so that annotations can be evaluated without importing it: each subscript gives Any
    Unpack = collections.defaultdict(lambda: Any)

if TYPE_CHECKING:
    import ssl

Path = str | os.PathLike[str]


class _Session(Protocol):
    """A ``requests.Session``. Naming it would need requests' stubs to be installed."""

    @property
    def get_adapter(self) -> Callable[..., Any]: ...


Auth = LoginAuth | tuple[str, str] | Callable[[Any], Any] | None


class HTTPKeywords(TypedDict, total=False):
    """What applies to any HTTP request, such as those of a login."""

    headers: Mapping[str, object] | None
    verify: bool | Path | ssl.SSLContext | None
    cert: Path | tuple[Path, Path] | None
    proxies: Mapping[str, str] | None
    session: _Session | None


class ConnectionKeywords(HTTPKeywords, total=False):
    max_size: int
    auth: Auth


class TransportKeywords(ConnectionKeywords, total=False):
    # For a command.
    env: Mapping[str, object] | None
    cwd: Path | None
    inherit_env: bool
    # For a URL.
    transport: Literal["http", "sse", "websocket"] | None
    max_connections: int
