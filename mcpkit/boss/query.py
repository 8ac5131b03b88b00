"""A query, as steps: choose an agent, start a run, and poll until it ends."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

from mcpkit.boss.api import Api
from mcpkit.boss.api.base import text_at
from mcpkit.boss.choice import AgentChooser, AgentCriteria
from mcpkit.boss.debug import log
from mcpkit.boss.errors import SERVICE, QueryTimeout, add_advice
from mcpkit.boss.service import Service
from mcpkit.concurrency.futures import Expired, Steps
from mcpkit.concurrency.workers import Scheduler, run_logged
from mcpkit.deadline import Deadline
from mcpkit.errors import MCPError, Timeout
from mcpkit.types import Json, as_object, objects

T = TypeVar("T")

RUN_GOES_ON = "The run was not stopped. For its result:"

_FIRST_PAUSE, _GROWTH, _LONGEST_PAUSE = 0.1, 1.5, 2.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class QueryResponse:
    """How a run ended.

    Attributes:
        type: "error" if the run failed.
        text: The answer, or why there is none.
        full_output: The model's whole output; None if the run failed without any.
        agent_id, run_id: Which run it was.
    """

    type: Literal["success", "error"]
    text: str
    full_output: Json | None = dataclasses.field(repr=False)
    agent_id: str
    run_id: str


class Query:
    """Requests are made on a pool's threads, so a query holds none while it waits."""

    def __init__(self, service: Service, scheduler: Scheduler, deadline: Deadline) -> None:
        self._api = Api(service, deadline)
        self._scheduler = scheduler
        self._deadline = deadline

    def ask(
        self,
        prompt: str,
        chooser: AgentChooser,
        criteria: AgentCriteria,
        servers: Sequence[str] | None,
        tools: Sequence[str] | None,
        on_start: Callable[[str, str], object] | None,
    ) -> Steps[QueryResponse]:
        choose = functools.partial(chooser.choose, self._api, criteria, self._deadline)
        try:
            agent = yield from self._on_worker(choose)
        except Expired:
            raise self._timeout("name an agent") from None

        def start() -> str:
            reply = self._api.post_agents_by_agent_id_runs(
                agent["id"], custom_prompt=prompt, limit_mcp_servers=servers, limit_tools=tools
            )
            run_id = text_at(reply, "runId")
            if on_start:
                run_logged(on_start, agent["id"], run_id)
            return run_id

        try:
            run_id = yield from self._on_worker(start)
        except Expired:
            raise self._timeout("confirm the run", outcome_unknown=True) from None
        try:
            return (yield from self.result(agent["id"], run_id))
        except MCPError as error:
            error.outcome_unknown = True  # Asking again would start a second run.
            raise

    def result(self, agent_id: str, run_id: str) -> Steps[QueryResponse]:
        log.debug("Waiting for run %r of agent %r", run_id, agent_id)
        advice = f"{RUN_GOES_ON} get_result({agent_id!r}, {run_id!r})"
        read = functools.partial(self._api.get_agents_by_agent_id_runs_by_run_id, agent_id, run_id)
        pause = _FIRST_PAUSE
        try:
            while True:
                reply = yield from self._poll(read)
                if reply is not None and text_at(reply, "run", "outcome") != "unknown":
                    return _response(reply["run"], agent_id, run_id)
                yield from self._scheduler.sleep(Deadline(min(pause, self._deadline.remaining())))
                pause = min(pause * _GROWTH, _LONGEST_PAUSE)
        except Expired:
            pass
        except MCPError as error:
            if not self._deadline.expired():
                if getattr(error, "status", None) != 404:  # which means that there is no such run
                    add_advice(error, advice)
                raise
        message = f"{self._timeout('finish the run')}\n{advice}"
        raise QueryTimeout(
            message, agent_id=agent_id, run_id=run_id, server=SERVICE, outcome_unknown=True
        )

    def _poll(self, read: Callable[[], Json]) -> Steps[Json | None]:
        """None if the service cannot be asked just now. The run goes on, and so does the wait."""
        try:
            return (yield from self._on_worker(read))
        except MCPError as error:
            if not error.transient or self._deadline.expired():
                raise
            log.debug("A poll failed: %s", type(error).__name__)
            return None

    def _on_worker(self, request: Callable[[], T]) -> Steps[T]:
        future = self._scheduler.handlers.submit(request)
        try:
            return (yield future, self._deadline)  # type: ignore[no-any-return]
        finally:
            future.cancel()  # so that one still queued is never sent

    def _timeout(self, doing: str, *, outcome_unknown: bool = False) -> Timeout:
        message = f"{SERVICE} did not {doing} within {self._deadline.seconds:g} s."
        return Timeout(message, server=SERVICE, outcome_unknown=outcome_unknown)


def _response(run: Json, agent_id: str, run_id: str) -> QueryResponse:
    output = as_object(run.get("output"))
    data = output.get("data")
    parts = objects(as_object(as_object(data).get("message")).get("content"))
    texts = [str(part["text"]) for part in parts if part.get("text")]
    text = data if isinstance(data, str) else "\n".join(texts)
    failed = run["outcome"] != "success" or output.get("type") == "error"
    if failed and not text:
        text = str(as_object(data).get("finishMessage") or "The run failed, and gave no reason.")
    return QueryResponse(
        type="error" if failed else "success",
        text=text,
        full_output=data if isinstance(data, dict) else None,
        agent_id=agent_id,
        run_id=run_id,
    )
