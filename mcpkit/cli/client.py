"""The commands that use a server's tools, resources and prompts, and `servers`."""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, TypeVar

import click

from mcpkit.cli.arguments import outline, read_object, single_value, split_pairs, typed_arguments
from mcpkit.cli.printing import (
    json_option,
    output_option,
    print_content,
    print_entries,
    print_json,
    print_table,
    print_text,
)
from mcpkit.cli.questions import TerminalForm
from mcpkit.cli.reporting import MAY_HAVE_RUN, ToolMayHaveRun
from mcpkit.cli.target import (
    TARGET_HELP,
    ServerOptions,
    TargetCommand,
    find_tool,
    own_tools,
    resolved_tools,
    server_options,
)
from mcpkit.client.group import ClientGroup
from mcpkit.errors import (
    METHOD_NOT_FOUND,
    InvalidResult,
    MCPError,
    RemoteError,
    TaskCancelled,
    ToolError,
)
from mcpkit.schema.conversion import converted
from mcpkit.schema.view import SchemaView
from mcpkit.text import excerpt, printable
from mcpkit.types import Json, ToolResult, prompt_usage, tool_usage

T = TypeVar("T")

_pairs = click.argument("arguments", metavar="[NAME=VALUE]...", nargs=-1)
_interactive = click.option(
    "--interactive/--no-interactive",
    "form",
    default=lambda: sys.stdin is not None and sys.stdin.isatty(),
    callback=lambda _context, _option, interactive: TerminalForm() if interactive else None,
    help="Let the server ask you questions.  [default: in a terminal]",
)


@click.command(cls=TargetCommand, epilog=TARGET_HELP)
@click.argument("target", required=False)
@click.option(
    "--search", "query", metavar="WORDS", help="List the tools that best fit these words."
)
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    default=5,
    show_default=True,
    help="How many tools --search lists.",
)
@json_option
@server_options
def tools(
    target: str | None, query: str | None, limit: int, as_json: bool, servers: ServerOptions
) -> None:
    """List a server's tools.

    With --config and no TARGET, the tools of all its servers are listed.
    """
    with _group(servers, [] if target is None else [target]) as group:
        listed = group.list_tools() if target is None else own_tools(group)
    if query is not None:
        from mcpkit.client.search import search  # it loads SQLite

        listed = search(listed, query, limit)
    if as_json:
        print_json(listed)
    else:
        print_entries(((f"{t.name}({tool_usage(t)})", t.description) for t in listed), "tools")
    if group.errors:
        sys.exit(1)


@click.command(cls=TargetCommand, epilog=TARGET_HELP)
@click.argument("target")
@click.argument("name", metavar="TOOL")
@json_option
@server_options
def describe(target: str, name: str, as_json: bool, servers: ServerOptions) -> None:
    """Show all that a server says about a tool."""
    with servers.group([target]) as group:
        _, tool = find_tool(group, name)
    if as_json:
        print_json(tool)
        return
    hints = [f"{key}={json.dumps(value)}" for key, value in tool.annotations.items()]
    arguments = list(outline(SchemaView(tool.input_schema), set()))
    result = list(outline(SchemaView(tool.output_schema), set()))
    paragraphs = [
        excerpt(name if tool.title == name else f"{name}: {tool.title}"),
        tool.description.strip(),
        "\n".join(["Arguments:", *arguments]) if arguments else "It names no arguments.",
        "\n".join(["Result:", *result]) if result else "",
        f"Hints: {', '.join(hints)}" if hints else "",
    ]
    print_text("\n\n".join(filter(None, paragraphs)))


@click.command(cls=TargetCommand, epilog=TARGET_HELP)
@click.argument("target")
@click.argument("tool")
@_pairs
@click.option(
    "-a",
    "--arguments",
    "file",
    metavar="FILE",
    type=click.File("rb"),
    help="The arguments as one JSON object; - is stdin. NAME=VALUE replaces a member.",
)
@json_option
@output_option
@_interactive
@click.option(
    "--progress/--no-progress",
    default=lambda: sys.stderr.isatty(),
    help="Show the server's progress as a bar.  [default: in a terminal]",
)
@click.option("--no-validate", is_flag=True, help="Send the call whatever the server lists.")
@server_options
def call(
    target: str,
    tool: str,
    arguments: Sequence[str],
    file: BinaryIO | None,
    as_json: bool,
    output: Path,
    form: TerminalForm | None,
    progress: bool,
    no_validate: bool,
    servers: ServerOptions,
) -> None:
    """Call a tool, and print its result.

    Each VALUE is read as the tool's schema says. Write a list or an object as JSON, or repeat
    NAME for each item of a list.

    The status is 3 if the tool may have run although it gave no result, as after a time-out.
    """
    pairs, from_file = split_pairs(arguments), read_object(file) if file else {}
    output.mkdir(parents=True, exist_ok=True)  # first, so that a failure loses no result
    with _call_failures(as_json), servers.client(target, on_elicitation=form) as client:
        client.connect()
        schema: Json = {}
        with contextlib.suppress(MCPError):  # a server that cannot list may still be called
            schema = next((t.input_schema for t in client.list_tools() if t.name == tool), {})
        values = converted(from_file, SchemaView(schema)) | typed_arguments(pairs, schema)
        try:
            result = client.call(tool, values, validate=not no_validate, progress=progress)
        except KeyboardInterrupt:
            raise MCPError("The call was interrupted.", outcome_unknown=True) from None
        try:
            _print_result(result, tool, output, as_json)
            client.close()  # here, since a slow server invites a Ctrl-C
        except KeyboardInterrupt:
            raise ToolMayHaveRun("The tool ran, and then the command was interrupted.") from None


@contextlib.contextmanager
def _call_failures(as_json: bool) -> Iterator[None]:
    """Tells a script what became of a call: by the exit status and, with --json, on stdout."""
    try:
        yield
    except MCPError as error:
        # These two come only after the tool has begun, and yet are not its own word that it failed.
        may_have_run = error.outcome_unknown or isinstance(error, InvalidResult | TaskCancelled)
        if as_json and isinstance(error, ToolError):
            print_json(error.result)
        elif as_json:
            details = {"type": type(error).__name__, "message": str(error)}
            print_json({"isError": True, "error": {**details, "outcome_unknown": may_have_run}})
        if may_have_run:
            raise ToolMayHaveRun(printable(str(error))) from error
        raise


def _print_result(result: ToolResult, tool: str, output: Path, as_json: bool) -> None:
    try:
        if as_json:
            print_json(result)
        elif result.content or result.structured is None:
            print_content(result.content, tool, output)
        else:
            print_json(result.structured)
    except BrokenPipeError:
        sys.stdout = None  # so that Python does not try to flush it on exit
        sys.exit(MAY_HAVE_RUN)
    except OSError as error:
        message = f"The tool ran, but its result cannot be saved: {error}"
        raise ToolMayHaveRun(printable(message)) from None


@click.command(cls=TargetCommand, epilog=TARGET_HELP)
@click.argument("target")
@json_option
@server_options
def resources(target: str, as_json: bool, servers: ServerOptions) -> None:
    """List a server's resources and resource templates."""
    with servers.client(target) as client:
        fixed = _list_or_empty(client.list_resources)
        templates = _list_or_empty(client.list_resource_templates)
    if as_json:
        print_json([*fixed, *templates])
    else:
        entries = [(one.uri, one.description or one.title) for one in fixed]
        entries += [(one.uri_template, one.description or one.title) for one in templates]
        print_entries(entries, "resources")


@click.command(cls=TargetCommand, epilog=TARGET_HELP)
@click.argument("target")
@click.argument("uri")
@json_option
@output_option
@_interactive
@server_options
def read(
    target: str,
    uri: str,
    as_json: bool,
    output: Path,
    form: TerminalForm | None,
    servers: ServerOptions,
) -> None:
    """Print a resource, or save it if it is binary."""
    with servers.client(target, on_elicitation=form) as client:
        result = client.read_resource(uri)
    if as_json:
        print_json(result)
    else:
        print_content(result.content, uri, output)


@click.command(cls=TargetCommand, epilog=TARGET_HELP)
@click.argument("target")
@json_option
@server_options
def prompts(target: str, as_json: bool, servers: ServerOptions) -> None:
    """List a server's prompts."""
    with servers.client(target) as client:
        listed = _list_or_empty(client.list_prompts)
    if as_json:
        print_json(listed)
    else:
        entries = ((f"{one.name}({prompt_usage(one)})", one.description) for one in listed)
        print_entries(entries, "prompts")


@click.command(cls=TargetCommand, epilog=TARGET_HELP)
@click.argument("target")
@click.argument("name")
@_pairs
@json_option
@output_option
@_interactive
@server_options
def prompt(
    target: str,
    name: str,
    arguments: Sequence[str],
    as_json: bool,
    output: Path,
    form: TerminalForm | None,
    servers: ServerOptions,
) -> None:
    """Fill in a prompt, and print its messages."""
    values = {key: single_value(key, texts) for key, texts in split_pairs(arguments).items()}
    with servers.client(target, on_elicitation=form) as client:
        result = client.get_prompt(name, values)
    if as_json:
        print_json(result)
        return
    for message, piece in zip(result.messages, result.content, strict=True):
        print_text(f"{message.get('role')}:")
        print_content([piece], name, output)


@click.command(cls=TargetCommand, epilog=TARGET_HELP)
@click.argument("targets", metavar="[TARGET]...", nargs=-1)
@json_option
@server_options
def servers(targets: Sequence[str], as_json: bool, servers: ServerOptions) -> None:
    """Start each server of --config, and say whether it works.

    The status is 1 unless all do. With TARGETs, only those are tried.
    """
    with _group(servers, targets) as group:
        owners = [client for client, _ in resolved_tools(group)]
        states = [_state(group, id, owners.count(group[id])) for id in group]
    if as_json:
        print_json(states)
    else:
        print_table([("SERVER", "REVISION", "TOOLS", "STATUS"), *map(_state_row, states)])
    if not all(state["up"] for state in states):
        sys.exit(1)


def _state(group: ClientGroup, id: str, tools: int) -> Json:
    if error := group.errors.get(id):
        return {"name": id, "up": False, "error": str(error)}
    return {"name": id, "up": True, "protocol_version": group[id].protocol_version, "tools": tools}


def _state_row(state: Json) -> Sequence[str]:
    if state["up"]:
        return state["name"], state["protocol_version"], str(state["tools"]), "up"
    return state["name"], "-", "-", f"down: {state['error']}"


def _group(servers: ServerOptions, targets: Sequence[str]) -> ClientGroup:
    if not targets and servers.config is None:
        raise click.UsageError("Give a TARGET, or --config FILE.")
    return servers.group(targets)


def _list_or_empty(listing: Callable[[], Sequence[T]]) -> list[T]:
    """Treat the error "method not found" as an empty list."""
    try:
        return list(listing())
    except RemoteError as error:
        if error.code != METHOD_NOT_FOUND:
            raise
        return []
