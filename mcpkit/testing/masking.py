"""Keeping secrets out of a cassette, without making different requests look the same.

A secret is of one of three kinds, which differ in what a replay is given in its place:

- The client's own credentials may be placeholders. They become ``***`` before anything is compared.
- A secret that a reply held is hidden in the replay too, and so comes back as its placeholder.
  Each of those that came back in the recording has a number, as in ``***1``.
- Any other is the same again, which a digest of the whole request checks.
"""

from __future__ import annotations

import base64
import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from mcpkit.client.call import Call
from mcpkit.client.chain import Chain
from mcpkit.testing.known import SHORTEST, Secrets
from mcpkit.testing.names import SecretNames, map_text
from mcpkit.text import HIDDEN, is_secret
from mcpkit.wire.http_errors import hide_keys_in_path


class Masker:
    """Learns and hides the secrets of one cassette. `secrets` count as the client's own.

    Attributes:
        names: The names that secrets stand under.
        known: All the secrets that it has learnt.
    """

    def __init__(self, names: SecretNames, secrets: Collection[str]) -> None:
        self.names = names
        self.known = Secrets()
        self._own = Secrets()
        self._replied = Secrets()
        self._numbers: dict[str, int] = {}
        for secret in secrets:
            self._learn_own(secret)

    def learn_from(self, chain: Chain, call: Call) -> None:
        """The secrets in the address and options of a client or view, and in a call's own."""
        for name, value in _settings(chain, call):
            if isinstance(value, str) and not self.names.is_kept(name):
                if is_secret(name) or self._is_credential(call, name):
                    self._learn_own(value)
                self.names.replace(value, self._learn_own)  # such as the password of DATABASE_URL
        for segment in urlsplit(chain.route.url).path.split("/"):
            is_key = hide_keys_in_path(segment, chain.route.url) == HIDDEN
            if is_key and not self.names.is_kept(segment):
                self.known.add(segment)
        for name, value in (*call.headers.items(), *call.meta.items()):
            if isinstance(value, str) and self._is_credential(call, name):
                self._learn_own(value)
            elif isinstance(value, str) and is_secret(name):
                self.learn_sent({name: value})

    def learn_sent(self, credentials: Mapping[str, str]) -> None:
        """Headers that went out. Only then are those of OAuth or an ``auth=`` function known."""
        for name, value in credentials.items():
            if not self.names.is_kept(name):
                for secret in _parts(value):
                    self.known.add(secret)

    def learn(self, data: Any) -> None:
        """What `data` holds under a secret's name is hidden wherever else it occurs."""
        self.names.replace(data, self._learn_other)

    def without_own(self, data: Any) -> Any:
        """A copy of what the program gives, as it is whatever its credentials are."""

        def change(text: str) -> str:
            return HIDDEN if text in self._own else self._own.replace(text, lambda _: HIDDEN)

        return map_text(data, change)

    def hidden(self, data: Any) -> Any:
        """A copy of JSON data that is fit for the file."""
        return self.names.replace(
            data, self._placeholder, lambda text: self.known.replace(text, self._placeholder)
        )

    def note_reply(self, data: Any) -> None:
        """From here on, the program may send back the secrets in `data`."""

        def note(secret: str) -> str:
            if secret not in self._own:
                self._replied.add(secret)
            return HIDDEN

        self.names.replace(data, note, lambda text: self.known.replace(text, note))

    def as_replayed(self, data: Any) -> Any:
        """What the program will give in a replay, if it sends back the secrets that it was told."""

        def numbered(secret: str) -> str:
            self._numbers.setdefault(secret, len(self._numbers) + 1)
            return self._placeholder(secret)

        def change(text: str) -> str:
            if text in self._replied:
                return numbered(text)
            return self._replied.replace(text, numbered)

        def if_replied(secret: str) -> str:
            return numbered(secret) if secret in self._replied else secret

        # A number, or a short secret within text, is found only by its name or place.
        return self.names.replace(map_text(data, change), if_replied)

    def _placeholder(self, secret: str) -> str:
        return f"{HIDDEN}{self._numbers.get(secret, '')}"

    def _is_credential(self, call: Call, name: str) -> bool:
        return call.options.identity.is_credential(name) or self.names.is_secret(name)

    def _learn_own(self, value: str) -> str:
        if value not in self._own:
            token = value.rpartition(" ")[2]
            for secret in _parts(value):
                # A short cookie, such as lang=en, must not make "en" stand for any other.
                if len(secret) >= SHORTEST or secret in (value, token):
                    self._own.add(secret)
                self.known.add(secret)
        return HIDDEN

    def _learn_other(self, secret: str) -> str:
        self.known.add(secret)
        if secret.startswith(("Bearer ", "Basic ")):
            self.learn_sent({"": secret})
        return HIDDEN


def _settings(chain: Chain, call: Call) -> Iterator[tuple[str, Any]]:
    """The names and values that a client and a view were given, and that may be credentials."""
    options, url, view = chain.route.options or {}, urlsplit(chain.route.url), call.options.identity
    session = options.get("session")
    yield "password", url.password and unquote(url.password)
    yield "", f"{url.scheme}://{url.netloc}"  # Its user may be a token.
    yield from parse_qsl(url.query)
    for headers in (options.get("headers"), getattr(session, "headers", None), view.headers):
        yield from (headers or {}).items()
    yield from (options.get("env") or {}).items()
    for auth in (options.get("auth"), getattr(session, "auth", None), view.auth):
        if isinstance(auth, tuple | list):
            yield "password", auth[1]
        else:
            yield "password", getattr(auth, "password", None)
    option = ""
    for word in chain.describe_server().get("command", ()):
        if word.startswith("-"):
            option, _, word = word.lstrip("-").partition("=")
        if word:
            yield option, word
            option = ""


def _parts(value: str) -> list[str]:
    """A credential, and the parts of it that a server may quote."""
    scheme, _, token = value.rpartition(" ")
    parts = [token]
    if scheme == "Basic":
        with contextlib.suppress(ValueError):
            parts.append(base64.b64decode(token).decode().partition(":")[2])
    cookies = [cookie.partition("=")[2] for cookie in value.split(";")]
    return [*parts, *filter(str.strip, (cookie.strip("=") for cookie in cookies)), value]
