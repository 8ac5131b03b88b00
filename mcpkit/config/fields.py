"""The values in one object of a config file, with their types checked and variables filled in."""

from __future__ import annotations

import json
import math
import re
from typing import Any

from mcpkit.config.dialects import Dialect
from mcpkit.config.files import check_backslashes
from mcpkit.config.variables import Variables
from mcpkit.errors import ConfigError
from mcpkit.text import excerpt
from mcpkit.types import Json, as_object


class Fields:
    """A method that takes several keys reads the first that is there. Each raises ConfigError.

    Attributes:
        written: The values as they stand in the file, less those that are null.
        known_keys: Those that have been asked for, whether they are there or not.
    """

    def __init__(self, written: Json, dialect: Dialect, variables: Variables) -> None:
        self.written = {key: value for key, value in written.items() if value is not None}
        self.known_keys: set[str] = set()
        self._dialect = dialect
        self._variables = variables

    def value(self, *keys: str) -> Any:
        """As it was written, or None."""
        return self._find(keys)[1]

    def text(self, *keys: str) -> str:
        key, value = self._find(keys)
        return "" if value is None else self._expanded(key, value)

    def texts(self, key: str) -> list[str] | None:
        value = self.value(key)
        if value is None:
            return None
        if not isinstance(value, list):
            raise ConfigError(f'"{key}" must be a list, such as ["one", "two"].')
        if key == "env_vars":  # each a name, or a table with one
            value = [as_object(item).get("name", item) for item in value]
        return [self._expanded(f"{key}[{index}]", item) for index, item in enumerate(value)]

    def mapping(self, *keys: str) -> dict[str, str | None]:
        key, value = self._find(keys)
        if key == "environment" and isinstance(value, str):  # a label, such as "production"
            return {}
        if value and not isinstance(value, dict):
            raise ConfigError(f'"{key}" must be an object of names and values.')
        syntax = self._dialect.value_variable
        return {
            name: None if item is None else self._expanded(f"{key}.{excerpt(name)}", item, syntax)
            for name, item in as_object(value).items()
        }

    def number(self, key: str) -> float:
        """0 if it is not there."""
        text = self.text(key)
        try:
            number = float(text or 0)
        except ValueError:
            number = math.nan
        if not 0 <= number < math.inf:
            raise ConfigError(f'"{key}" must be a positive number, not "{excerpt(text)}".')
        return number

    def flag(self, key: str, default: bool) -> bool:
        value = self.value(key)
        word = str(default if value is None else value).lower()
        if word not in ("true", "false", "1", "0"):
            raise ConfigError(f'"{key}" must be true or false.')
        return word in ("true", "1")

    def is_enabled(self) -> bool:
        return self.flag("enabled", True) and not self.flag("disabled", False)

    def _find(self, keys: tuple[str, ...]) -> tuple[str, Any]:
        self.known_keys.update(keys)
        key = next((key for key in keys if key in self.written), keys[0])
        return key, self.written.get(key)

    def _expanded(self, key: str, value: Any, syntax: re.Pattern[str] | None = None) -> str:
        if isinstance(value, (int, float)):
            return json.dumps(value)
        if not isinstance(value, str):
            raise ConfigError(f'"{key}" must be a string.')
        check_backslashes(value, f'"{key}"')
        return self._variables.expand(value, syntax)
