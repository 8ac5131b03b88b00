"""Asks a server's question (an elicitation) at the terminal."""

from __future__ import annotations

import json
import sys
import threading
from typing import Any

import click

from mcpkit.cli.arguments import typed_value
from mcpkit.schema import Schema
from mcpkit.schema.view import SchemaView
from mcpkit.text import excerpt, printable
from mcpkit.types import Json, as_object

_BOOLEANS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


class TerminalForm:
    """An `on_elicitation` handler. It writes to stderr and reads stdin."""

    def __init__(self) -> None:
        self._asking = threading.Lock()  # a server may ask several questions at once

    def __call__(self, params: Json) -> Json:
        with self._asking:
            try:
                return _answer(params)
            except EOFError:
                click.echo(err=True)
                return {"action": "cancel"}


def _answer(params: Json) -> Json:
    form = as_object(params.get("requestedSchema"))
    fields = as_object(form.get("properties"))
    click.echo(printable(f"The server asks: {params.get('message', '')}"), err=True)
    if params.get("mode") == "url":
        # It is never opened for the user, who should first see where it leads.
        click.echo(f"To go on, open {ascii(str(params.get('url')))[1:-1]}", err=True)
    # Enter alone may open a form, but never agrees to an action.
    consent = {"type": "boolean", "default": bool(fields)}
    if not _ask("Answer" if fields else "Agree", consent, required=True):
        return {"action": "decline"}
    required = form["required"] if isinstance(form.get("required"), list) else []
    values = {name: _ask(name, as_object(fields[name]), name in required) for name in fields}
    return {"action": "accept", "content": {k: v for k, v in values.items() if v is not None}}


def _ask(name: str, field: Json, required: bool) -> Any:
    """Ask until the answer fits `field`. None means that an optional field was left empty."""
    if description := field.get("description"):
        click.echo(excerpt(str(description), 2000), err=True)
    while True:
        text = _read_line(_prompt(name, field, required))
        if not text and ("default" in field or not required):
            return field.get("default")
        value = _parse(text, field)
        problem = Schema(field).problem(value) if text else "this needs a value"
        if problem is None:
            return value
        click.echo(f"Try again: {problem}.", err=True)


def _prompt(name: str, field: Json, required: bool) -> str:
    view = SchemaView(field)
    choices = view.item().choices or view.choices
    hints = [" | ".join(one if isinstance(one, str) else json.dumps(one) for one in choices)]
    default = field.get("default")
    if field.get("type") == "boolean":
        hints, default = ["y/n"], {"True": "y", "False": "n"}.get(str(default))
    elif field.get("type") == "array":
        hints.append("separated by commas")
    if not required:
        hints.append("optional")
    label = str(field.get("title") or name)
    if hint := ", ".join(filter(None, hints)):
        label += f" ({hint})"
    if default is not None:
        label += f" [{default}]"
    return f"{excerpt(label, 2000)}: "


def _parse(text: str, field: Json) -> Any:
    if field.get("type") == "boolean":
        return _BOOLEANS.get(text.lower(), text)
    is_list = field.get("type") == "array" and not text.startswith("[")
    words = [word.strip() for word in text.split(",")] if is_list else [text]
    return typed_value("answer", words, SchemaView(field))


def _read_line(prompt: str) -> str:
    click.echo(prompt, nl=False, err=True)
    # Not `input`. This runs in a daemon thread, and after Ctrl-C Python would abort on exit if
    # that thread still held the lock of the buffered stdin.
    line: bytes = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer).readline()
    if not line:
        raise EOFError
    return line.decode(sys.stdin.encoding, "replace").strip()
