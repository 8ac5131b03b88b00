"""The options that say which servers a command uses, and how to reach them."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import click

from mcpkit.cli.diagnostics import server_output
from mcpkit.client.client import Client
from mcpkit.client.group import ClientGroup
from mcpkit.config.clients import from_config, with_saved_login
from mcpkit.config.sharing import options_by_server
from mcpkit.errors import MCPWarning, UnknownTool
from mcpkit.text import excerpt, suggestion
from mcpkit.types import Tool

TARGET_HELP = 'TARGET is a command in quotes ("npx -y some-server"), a URL, or a name in --config.'


class TargetCommand(click.Command):
    """Explains TARGET in usage errors, which a lack of quotes often causes."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.BadParameter:
            raise
        except click.UsageError as error:
            raise click.UsageError(f"{error.format_message()}\n{TARGET_HELP}", ctx) from None


@dataclasses.dataclass(frozen=True, repr=False)
class ServerOptions:
    """What `server_options` collects. A TARGET is a command, a URL, or a name in `config`."""

    config: str | None
    inputs: dict[str, str]
    unsandboxed: bool
    for_all: dict[str, Any]
    for_commands: dict[str, Any]
    for_urls: dict[str, Any]

    def client(self, target: str, **options: Any) -> Client:
        """The client of one TARGET, not yet connected. `options` are those of `Client`."""
        if self.config:
            return self.group([target], **options)[target]
        return Client(target, **self._options([target])[0] | options)

    def group(self, targets: Sequence[str] = (), **options: Any) -> ClientGroup:
        """A group of these TARGETs or, if there are none, of all in `config`."""
        if self.config:
            given = self.for_all | self.for_commands | self.for_urls | options
            given |= _given(unsandboxed=self.unsandboxed)
            return from_config(self.config, servers=targets or None, inputs=self.inputs, **given)
        clients: dict[str, Client] = {}
        for target, given in zip(targets, self._options(targets), strict=True):
            client = Client(target, **given | options)
            id, number = client.id, 1
            while id in clients:
                number += 1
                id = f"{client.id}{number}"
            clients[id] = client
        return ClientGroup(clients)

    def _options(self, targets: Sequence[str]) -> list[dict[str, Any]]:
        remote = [re.match(r"\s*[A-Za-z][\w+.-]*://", target) is not None for target in targets]
        if self.for_urls and not any(remote):
            raise click.UsageError("--header and --transport are for a TARGET that is a URL.")
        if self.for_commands and all(remote):
            raise click.UsageError("--env and --cwd are for a TARGET that is a command.")
        # As for the servers of a file, a secret may go to only one party.
        places = {
            f"TARGET {number}": {"url" if is_url else "command": target.strip()}
            for number, (target, is_url) in enumerate(zip(targets, remote, strict=True), 1)
        }
        options_by_server(places, self.for_commands | self.for_urls)
        return [
            self.for_all | (with_saved_login(target, self.for_urls) if url else self.for_commands)
            for target, url in zip(targets, remote, strict=True)
        ]


def find_tool(group: ClientGroup, name: str) -> tuple[Client, Tool]:
    """The client of a group's one server, and a tool that its config file does not rule out."""
    listed = {tool.name: tool for tool in own_tools(group)}
    if name not in listed:
        raise UnknownTool(f'There is no tool "{excerpt(name)}".{suggestion(name, listed)}')
    [id] = group
    return group[id], listed[name]


def own_tools(group: ClientGroup) -> list[Tool]:
    """The tools of a group's one server, less those that a config file rules out."""
    listed = [tool for _, tool in resolved_tools(group)]
    for error in group.errors.values():
        raise error
    return listed


def resolved_tools(group: ClientGroup) -> list[tuple[Client, Tool]]:
    """The group's tools as their servers name them. The caller reports `group.errors`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", MCPWarning)
        return [group.resolve(tool.name) for tool in group.list_tools()]


def server_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the shared options to a command, which gets them as one argument, `servers`."""

    @click.option("--config", metavar="FILE", help="A file of servers; TARGET is a name in it.")
    @click.option(
        "--input",
        "inputs",
        metavar="ID=VALUE",
        multiple=True,
        help="The answer to an ${input:ID} in that file. Repeatable.",
    )
    @click.option(
        "--unsandboxed", is_flag=True, help="Run a server for which that file asks for a sandbox."
    )
    @click.option(
        "-H", "--header", metavar="'NAME: VALUE'", multiple=True, help="For a URL. Repeatable."
    )
    @click.option(
        "--transport",
        type=click.Choice(["http", "sse", "websocket"]),
        help="How to reach a URL, instead of finding out.",
    )
    @click.option(
        "-e",
        "--env",
        metavar="NAME[=VALUE]",
        multiple=True,
        help="A variable for a command; with no value, ours is passed on. Repeatable.",
    )
    @click.option("--cwd", metavar="FOLDER", help="Where to run a command.")
    @click.option(
        "--timeout",
        metavar="SECONDS",
        type=click.FloatRange(min=0, min_open=True),
        help="How long a request may take.  [default: the file's, or 30]",
    )
    @click.option("--protocol-version", metavar="REVISION", help="Speak only this revision of MCP.")
    @click.option("-v", "--verbose", is_flag=True, help="Show servers' stderr and log messages.")
    @click.option("--trace", is_flag=True, help="Show each message, with secrets hidden.")
    @functools.wraps(command)
    def collect(
        *args: Any,
        config: str | None,
        inputs: Sequence[str],
        unsandboxed: bool,
        header: Sequence[str],
        transport: str | None,
        env: Sequence[str],
        cwd: str | None,
        timeout: float | None,
        protocol_version: str | None,
        verbose: bool,
        trace: bool,
        **others: Any,
    ) -> Any:
        if config == "":  # an unset shell variable; TARGET must not be run as a command instead
            raise click.BadParameter("the file's name is empty.", param_hint="--config")
        if inputs and not config:
            raise click.UsageError("--input is for the servers of --config.")
        log_level = "debug" if verbose else "info"
        servers = ServerOptions(
            config,
            dict(map(_input, inputs)),
            unsandboxed,
            _given(timeout=timeout, protocol_version=protocol_version, log_level=log_level),
            _given(env=dict(map(_variable, env)), cwd=cwd),
            _given(headers=dict(map(parse_header, header)), transport=transport),
        )
        with server_output(verbose=verbose, trace=trace):
            return command(*args, servers=servers, **others)

    return collect


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value}


def parse_header(text: str) -> tuple[str, str]:
    # The text is never quoted back: it is likely to be a secret.
    match = re.fullmatch(r"\s*([\w!#$%&'*+.^`|~-]+)\s*[:=](.*)", text.strip())
    if not match:
        raise click.BadParameter("write it as 'Name: value'.", param_hint="--header")
    return match[1], match[2].strip()


def _input(text: str) -> tuple[str, str]:
    id, equals, value = text.partition("=")
    if not equals:
        raise click.BadParameter("write ID=VALUE.", param_hint="--input")
    return id, value


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not (equals or name in os.environ):
        problem = "write NAME=VALUE, or the name of a variable that is set."
        raise click.BadParameter(problem, param_hint="--env")
    return name, value if equals else os.environ[name]
