"""`mcpkit ask`: one question to a model that may use the servers' tools."""

from __future__ import annotations

import dataclasses

import click

from mcpkit.agent import Agent, AgenticLoop, AnthropicAdapter, Approval, HookManager, OpenAIAdapter
from mcpkit.agent.approval import shown
from mcpkit.agent.model import Event, ModelRequest
from mcpkit.agent.results import for_model
from mcpkit.cli.target import ServerOptions, server_options
from mcpkit.client.group import with_rules
from mcpkit.text import excerpt, printable
from mcpkit.types import Json

_UNFINISHED = {
    "length": "The answer was cut off at the model's token limit. See --max-tokens.",
    "refusal": "The model refused to answer.",
    "max_iterations": "The model was still calling tools. To allow more, raise --max-iterations.",
    "timeout": "The run took too long. To allow more, raise --run-timeout.",
}


@click.command()
@click.argument("prompt")
# Not an argument, or the words of a prompt without quotes would be run as commands.
@click.option(
    "--server",
    "targets",
    metavar="TARGET",
    multiple=True,
    help="A command, a URL, or a name in --config. Repeatable.",
)
@server_options
@click.option(
    "--api",
    type=click.Choice(["openai", "anthropic"]),
    default="openai",
    show_default=True,
    help="The API that the model speaks.",
)
@click.option("--model", metavar="NAME", help="By default OPENAI_MODEL or ANTHROPIC_MODEL.")
@click.option("--base-url", metavar="URL", help="By default OPENAI_BASE_URL or ANTHROPIC_BASE_URL.")
@click.option("--system", metavar="TEXT", default="", help="The system prompt.")
@click.option("--max-tokens", metavar="N", type=click.IntRange(min=1), help="The longest reply.")
@click.option(
    "--max-iterations",
    metavar="N",
    type=click.IntRange(min=1),
    default=25,
    show_default=True,
    help="How many times the model may be asked.",
)
@click.option(
    "--run-timeout",
    metavar="SECONDS",
    type=click.FloatRange(min=0, min_open=True),
    default=600,
    show_default=True,
    help="How long the whole run may take, not counting your answers.",
)
@click.option(
    "--only",
    metavar="PATTERN",
    multiple=True,
    help="Offer only the tools that match, such as 'fs_read*'. Repeatable.",
)
@click.option("-y", "--yes", is_flag=True, help="Run tools without asking.")
def ask(
    prompt: str,
    targets: tuple[str, ...],
    servers: ServerOptions,
    api: str,
    model: str | None,
    base_url: str | None,
    system: str,
    max_tokens: int | None,
    max_iterations: int,
    run_timeout: float,
    only: tuple[str, ...],
    yes: bool,
) -> None:
    """Ask a model that can use the servers' tools.

    The servers are those of --server, or all in --config. The answer goes to stdout, and tool calls
    to stderr. The key comes from OPENAI_API_KEY or ANTHROPIC_API_KEY.
    """
    adapter = AnthropicAdapter if api == "anthropic" else OpenAIAdapter
    # Anthropic's adapter has a default limit to raise. OpenAI's picks the field's name itself.
    limit: Json = {"max_tokens": max_tokens} if max_tokens and api == "anthropic" else {}
    llm = adapter(model=model, base_url=base_url, **limit)
    screen, hooks = _Screen(), HookManager()
    hooks.before_model(lambda request: dataclasses.replace(request, max_tokens=max_tokens))
    if targets or servers.config or only:
        hooks.before_model(_require_tools)
    if not yes:
        hooks.before_tool(lambda call: screen.end_line())
        hooks.before_tool(Approval())
    with (
        servers.group(targets) as group,
        AgenticLoop(
            llm,
            agent=Agent(prompt=system),
            mcp_clients=with_rules(group, only or None, None),
            hooks=hooks,
            max_iterations=max_iterations,
        ) as loop,
    ):
        try:
            result = loop.run(prompt, timeout=run_timeout, on_event=screen.show)
        finally:
            screen.end_line()
    if result.finish_reason != "stop":
        raise click.ClickException(_UNFINISHED[result.finish_reason])


def _require_tools(request: ModelRequest) -> None:
    """A model with none would make up its answer, and a script would take that for success."""
    if not request.tools:
        raise click.ClickException("There is no tool to offer. Check the servers, and any --only.")


class _Screen:
    """Keeps the answer and the notes about tools on lines of their own."""

    _mid_line = False

    def show(self, event: Event) -> None:
        if event.call is None:
            click.echo(printable(event.text), nl=False)
            self._mid_line = not event.text.endswith("\n")
            return
        self.end_line()
        if event.type == "tool_start":
            click.echo(f"-> {excerpt(shown(event.call), 500)}", err=True)
        elif event.call.result is not None:
            failed = " failed" if event.call.result.is_error else ""
            text, _ = for_model(event.call.result)
            click.echo(f"<- {excerpt(event.call.name)}{failed}: {excerpt(text)}", err=True)

    def end_line(self) -> None:
        if self._mid_line:
            self._mid_line = False
            click.echo()
