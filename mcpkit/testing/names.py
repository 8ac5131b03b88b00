"""Finding the secrets in JSON data by the names that they stand under."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any
from urllib.parse import unquote

from mcpkit.testing.tables import secret_cells
from mcpkit.text import HIDDEN

#: Given a secret, returns what is to stand in its place.
Replace = Callable[[str], str]

# Narrower than `is_secret`, since a test needs its "issue_key" and its "nextPageToken".
_SECRET = re.compile(
    r"(passw(or)?d|passphrase|secret|credential|authorization|cookie|token|jwt"
    r"|(api|private|access|secret).?key)s?(.?value)?$|(^|[-_.])pwd$"
)
# Whoever has a session's id can often act in that session.
_SESSION = re.compile(r"(session.?(id|key)|phpsessid)s?$", re.IGNORECASE)
_POSITION = re.compile(r"(page|next|continuation|cursor|sync|progress|idempotency).?token$")
_IN_QUERY = re.compile(r"^(key|auth|sig)$|signature$")

# How secrets stand in text. Each pattern has the group "value", and some have "name".
_URL_PASSWORD = re.compile(r"://[^\s/:@]*:(?P<value>[^\s/]+)@")
# It is applied once the password has been replaced.
_URL_USER = re.compile(
    r"(?P<web>(?i:http|ws)s?)?://(?P<value>[\w.~%+=-]+):?(?P<password>\*\*\*\d*)?@"
)
_PARAMETER = re.compile(r"[?&;#](?P<name>[\w.-]+)=(?P<value>[^\s&;#\"'<>\\)]+)")
_BEARER = re.compile(r"\bBearer (?P<value>[\w.~+/=-]{16,})")
_AUTHORIZATION = re.compile(r"(?i)\bAuthorization: (?:Basic|Token|Bot) (?P<value>[\w.~+/=-]{8,})")
_COOKIE = re.compile(r"(?i)\b(?P<name>cookie): [\w.-]+=(?P<value>[^\r\n\"']+)")
_PRIVATE_KEY = re.compile(r"PRIVATE KEY-----\s*(?P<value>[A-Za-z0-9+/=][A-Za-z0-9+/=\s]*)")
_VARIABLE = re.compile(r"^(?:export )?(?P<name>\w+)=[\"']?(?P<value>[^\r\n\"']+)", re.MULTILINE)
_ELEMENT = re.compile(r"<(?P<name>[\w.-]+)>(?P<value>[^<]+)(?=</)")
# The value is looked at and not consumed, since it may hold the next name.
_NAME = r"(?<![\w.-])(?P<name>[\w.-]+)(?:[\"']|\*\*)? ?[:=](?:\*\*(?= ))? ?"
_QUOTED = re.compile(
    _NAME + r"""(?=(?P<quote>["'])(?P<value>(?:\\.|(?!(?P=quote))[^\\\n]){1,4096}))"""
)
# Only a value with a digit, since prose and source code have "token: str" too.
_BARE = re.compile(_NAME + r"""(?=[^\s:="']*\d)(?=(?P<value>[^\s"'<>,;&]{1,4096}))""")
_OPTION = re.compile(r"""(?<!\S)--(?P<name>[\w-]+) ["']?(?!-)(?=[^\s"']*\d)(?P<value>[^\s"']+)""")
_PATTERNS = (
    *(_URL_PASSWORD, _URL_USER, _PARAMETER, _BEARER, _AUTHORIZATION, _COOKIE, _PRIVATE_KEY),
    *(_VARIABLE, _ELEMENT, _QUOTED, _BARE, _OPTION),
)

_LOGIN_NAME = re.compile(r"[A-Za-z][a-z._-]{0,18}\d{0,4}")

# Such a key is the name of a field, even if someone's password is "password".
_FIELD_NAME = re.compile(r"[a-z_]+")

_JSON_START = re.compile(r'\{\s*"|\[\s*["{]')
# Each failure to read JSON takes time in proportion to the text before it.
_MAX_FALSE_STARTS = 100


class SecretNames:
    """The usual names, with those in `hide` and without those in `keep`. Case does not matter."""

    def __init__(self, hide: Collection[str], keep: Collection[str]) -> None:
        self._hidden = {name.lower() for name in hide}
        self._kept = {name.lower() for name in keep}

    def is_kept(self, name: str) -> bool:
        return name.lower() in self._kept

    def is_secret(self, name: str) -> bool:
        if name == "PWD" or self.is_kept(name):  # That variable is the working directory.
            return False
        name = name.lower()
        if name in self._hidden or names_session(name):
            return True
        return bool(_SECRET.search(name) and not _POSITION.search(name))

    def is_plain_number(self, name: str, value: object) -> bool:
        """Whether `value` only counts tokens or numbers sessions, though its name is a secret's."""
        if name.lower() in self._hidden:
            return False
        if names_session(name):
            return re.fullmatch(r"\d{1,9}", str(value)) is not None
        return name.lower().endswith("tokens") and str(value)[:1].isdigit()

    def replace(self, value: Any, replace: Replace, other_text: Replace = str) -> Any:
        """A copy of JSON data with its secrets replaced. Keys and other text pass `other_text`.

        A secret that `replace` gives back keeps its type and its spelling.
        """
        return _Rewrite(self, replace, other_text).data(value)


class _Rewrite:
    def __init__(self, names: SecretNames, replace: Replace, other_text: Replace) -> None:
        self._names = names
        self._replace = replace
        self._other_text = other_text

    def data(self, value: Any, is_secret: bool = False) -> Any:
        if isinstance(value, dict):
            # As in {"name": "API_KEY", "value": "..."}.
            label = value.get("name", value.get("key"))
            is_setting = isinstance(label, str) and self._names.is_secret(label)
            columns = self._secret_columns(value.get("columns"))
            members = []
            for name, item in value.items():
                if columns and name in ("rows", "data", "values") and isinstance(item, list):
                    members.append((name, [self._row(row, columns, is_secret) for row in item]))
                else:
                    is_in_secret = is_secret or (is_setting and name == "value")
                    members.append((name, self._member(name, item, is_in_secret)))
            return with_keys(members, self._other_text)
        if isinstance(value, list):
            if self._is_secret_pair(value):
                return [self.data(value[0], is_secret), self.data(value[1], True)]
            return [self.data(item, is_secret) for item in value]
        if isinstance(value, str) and value:
            return self._replace(value) if is_secret else self._text(value)
        return value

    def _is_secret_pair(self, items: list[Any]) -> bool:
        """As in ["API_KEY", "k3y"]. Only a value with a digit, since it may be two names."""
        if len(items) != 2 or not all(isinstance(item, str) for item in items):
            return False
        name, value = items
        is_secret = self._names.is_secret(name) and not self._names.is_plain_number(name, value)
        return is_secret and re.search(r"\d", value) is not None

    def _secret_columns(self, columns: Any) -> dict[int, str]:
        """The names by position. A column is a name, or an object with one."""
        if not isinstance(columns, list):
            return {}
        names = (str(one.get("name") if isinstance(one, dict) else one) for one in columns)
        return {index: name for index, name in enumerate(names) if self._names.is_secret(name)}

    def _row(self, row: Any, columns: dict[int, str], is_secret: bool) -> Any:
        if not isinstance(row, list):
            return self.data(row, is_secret)
        return [self._member(columns.get(at, ""), cell, is_secret) for at, cell in enumerate(row)]

    def _member(self, name: str, value: Any, is_in_secret: bool) -> Any:
        if name.endswith("Schema"):  # In a schema, "password" names a description of one.
            return map_text(value, self._other_text)
        if self._names.is_kept(name):
            return self.data(value)
        is_secret = self._names.is_secret(name)
        if is_secret and type(value) is int and not self._names.is_plain_number(name, value):
            return self._replaced(value, str(value))
        return self.data(value, is_secret or is_in_secret)

    def _replaced(self, original: Any, secret: str) -> Any:
        replacement = self._replace(secret)
        return original if replacement == secret else replacement

    def _text(self, text: str) -> str:
        parts, done = [], 0
        for start, end, data in _json_within(text):
            parts += [self._prose(text[done:start]), self._json_text(text[start:end], data)]
            done = end
        return self._other_text("".join([*parts, self._prose(text[done:])]))

    def _json_text(self, text: str, data: Any) -> str:
        try:
            changed = self.data(data)
        except RecursionError:
            return self._prose(text)
        if changed == data:
            return text
        return json.dumps(changed, ensure_ascii=False, indent=2 if "\n" in text else None)

    def _prose(self, text: str) -> str:
        # Known secrets go first, since a pattern may take only a part of one.
        text = self._tables(self._other_text(text))
        for pattern in _PATTERNS:
            parts, done = [], 0
            for match in pattern.finditer(text):
                if match.start("value") >= done and self._is_secret_match(match):
                    value = match["value"]
                    is_in_url = pattern in (_URL_PASSWORD, _URL_USER, _PARAMETER)
                    secret = unquote(value) if is_in_url else value
                    parts += [text[done : match.start("value")], self._replaced(value, secret)]
                    done = match.end("value")
            text = "".join([*parts, text[done:]])
        return text

    def _tables(self, text: str) -> str:
        parts, done = [], 0
        for heading, start, end in secret_cells(text, self._names.is_secret):
            cell = text[start:end]
            if not (cell.startswith(HIDDEN) or self._names.is_plain_number(heading, cell)):
                parts += [text[done:start], self._replace(cell)]
                done = end
        return "".join([*parts, text[done:]])

    def _is_secret_match(self, match: re.Match[str]) -> bool:
        name, value = match.groupdict().get("name"), match["value"]
        if value.startswith(HIDDEN):
            return False
        if match.re is _URL_USER:
            # On the web, a user with no password is how a token is given, whatever it looks like.
            is_token = (match["web"] and not match["password"]) or not _LOGIN_NAME.fullmatch(value)
            return bool(is_token) and not self._names.is_kept(value)
        if name is None:
            return True
        if match.re is _PARAMETER and _IN_QUERY.search(name.lower()):
            return not self._names.is_kept(name)
        return self._names.is_secret(name) and not self._names.is_plain_number(name, value)


def names_session(name: str) -> bool:
    return _SESSION.search(name) is not None


def _json_within(text: str) -> Iterator[tuple[int, int, Any]]:
    """The start, the end and the data of each JSON object or list in `text`."""
    position = false_starts = 0
    while false_starts < _MAX_FALSE_STARTS:
        found = _JSON_START.search(text, position)
        if found is None:
            return
        try:
            data, position = json.JSONDecoder().raw_decode(text, found.start())
        except (ValueError, RecursionError):
            position = found.start() + 1
            false_starts += 1
        else:
            yield found.start(), position, data


def map_text(value: Any, change: Replace) -> Any:
    """A copy of JSON data in which each key and string has passed `change`."""
    if isinstance(value, dict):
        return with_keys([(name, map_text(item, change)) for name, item in value.items()], change)
    if isinstance(value, list):
        return [map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def with_keys(members: list[tuple[str, Any]], change: Replace) -> dict[str, Any]:
    """A dict of `members` under changed keys. A key that is taken by then gets a number."""
    changed: dict[str, Any] = {}
    for number, (name, item) in enumerate(members, 1):
        key = name if _FIELD_NAME.fullmatch(name) else change(name)
        changed[f"{key} ({number})" if key in changed else key] = item
    return changed
