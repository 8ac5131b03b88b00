"""What a run is given: by its loop, and by whoever starts it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from mcpkit.agent.context import ContextBuilder
from mcpkit.agent.model import LLMAdapter
from mcpkit.agent.output import TypedOutput
from mcpkit.agent.pauses import PauseClaims, Verdicts
from mcpkit.agent.tools import ToolExecutor, ToolRegistry
from mcpkit.journal.ledger import Ledger
from mcpkit.types import Json


@dataclasses.dataclass
class ModelLimit:
    """The characters that `llm` is known to take, once it has refused a request as too long."""

    llm: LLMAdapter
    chars: int | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings:
    """What a run takes from its loop. `AgenticLoop` describes most."""

    llm: LLMAdapter
    tools: ToolRegistry
    executor: ToolExecutor
    context: ContextBuilder
    limit: ModelLimit
    ledger: Ledger | None
    claims: PauseClaims
    max_iterations: int
    stop_on: Sequence[str]
    output_retries: int
    server_instructions: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunRequest:
    """The checked arguments of `run` or `resume`.

    Attributes:
        prompt: The user's message.
        verdicts: The decisions, if it is a `resume`.
        only_settles: Only find out how the calls of an abandoned run ended.
    """

    prompt: Json | None = None
    history: list[Json] | None = None
    verdicts: Verdicts | None = None
    key: str | None = None
    output: TypedOutput | None = None
    only_settles: bool = False
