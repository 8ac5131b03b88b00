"""For whom, and to which server, a call is made, as far as a replay can know that."""

from __future__ import annotations

import json
import re
from collections.abc import Hashable
from typing import Any, NamedTuple

from mcpkit.client.call import Call
from mcpkit.client.chain import Chain
from mcpkit.testing.names import SecretNames, names_session
from mcpkit.text import is_secret
from mcpkit.types import Json
from mcpkit.wire.identity import authenticator_of

# Other meta, such as a request's id, often differs from run to run.
_NAMES_A_USER = re.compile(
    r"(user|tenant|account|org|organi[sz]ation|workspace|project|company|team|customer|merchant"
    r"|shop)(.?(id|name))?$",
    re.IGNORECASE,
)


class CallerKey(NamedTuple):
    """The texts are JSON, and may hold secrets.

    Attributes:
        user: What must be the same in a replay: ``user=``, the ID of ``for_user``, the headers
            that are no secrets, and meta that names a user. It is empty if there is none of these.
        credentials, address: What may differ in a replay, which has placeholders and other paths.
        unseen: What tells callers apart in this process only.
    """

    user: str
    credentials: str
    address: str
    unseen: Hashable


def caller_of(chain: Chain, call: Call, names: SecretNames) -> CallerKey:
    """This never blocks: it neither reads a login nor runs an ``auth=`` function."""
    identity = call.options.identity
    user: Json = {}
    functions: list[Hashable] = []

    def stand_in(auth: Any) -> Any:
        login = authenticator_of(auth)
        if login is None:
            functions.append(auth if isinstance(auth, Hashable) else identity)
            return "function"
        holder = login.holder()
        if holder["user"] is not None:
            user["user"] = holder["user"]
        return holder

    credentials = chain.describe_user(call, stand_in=stand_in)
    secret_meta = {k: v for k, v in call.meta.items() if names.is_secret(k)}
    if "user" in credentials:
        user["user"] = credentials.pop("user")
        # A user's token may change, but each of their sessions has its own answers.
        credentials |= {f"meta {k}": v for k, v in secret_meta.items() if names_session(k)}
    else:
        credentials["meta"] = secret_meta
    for name, value in call.meta.items():
        if _NAMES_A_USER.search(name):
            user[f"meta {name}"] = value
    for name, value in credentials.pop("headers", {}).items():
        if is_secret(name) or names.is_secret(name) or identity.is_credential(name):
            credentials[f"header {name}"] = value
        else:
            user[f"header {name}"] = value

    address = chain.describe_server()
    port = address["url"].pop(1) if "url" in address else None  # A test's server has a new one.
    return CallerKey(
        _text(user) if user else "", _text(credentials), _text(address), (port, *functions)
    )


def _text(data: Json) -> str:
    return json.dumps(data, sort_keys=True, default=str)
