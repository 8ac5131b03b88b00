"""Which agent runs a query."""

from __future__ import annotations

import contextlib
import dataclasses
import threading

from mcpkit.boss.api import Api
from mcpkit.boss.api.base import text_at
from mcpkit.boss.errors import SERVICE, NoAgent
from mcpkit.deadline import Deadline
from mcpkit.errors import InvalidArguments, Timeout
from mcpkit.text import excerpt, suggestion
from mcpkit.types import Json, objects

_USUAL_MODEL = "gpt-5"


@dataclasses.dataclass(frozen=True)
class AgentCriteria:
    agent_id: str | None
    model_id: str | None
    key_id: str | None
    may_create: bool

    def __post_init__(self) -> None:
        if "" in (self.agent_id, self.model_id, self.key_id):  # such as an unset variable
            raise InvalidArguments("The id of an agent, a model or an LLM key cannot be empty.")

    def first_of(self, agents: list[Json]) -> Json | None:
        """The first agent that has all that was asked for. Only its id picks a disabled one."""
        asked = {"id": self.agent_id, "modelId": self.model_id, "apiKeyId": self.key_id}
        candidates = agents if self.agent_id else _enabled(agents)
        return _first(candidates, **{name: value for name, value in asked.items() if value})


class AgentChooser:
    """Finds or creates agents. Queries that find none at the same time share one new agent."""

    def __init__(self) -> None:
        self._creating = threading.RLock()  # held while creating; guards additions to the list
        self._created: list[Json] = []

    def choose(self, api: Api, criteria: AgentCriteria, deadline: Deadline) -> Json:
        known = len(self._created)
        agents = objects(api.get_agents().get("agents"))
        if agent := criteria.first_of(agents):
            return agent
        if criteria.agent_id:
            raise _not_that_agent(str(criteria.agent_id), agents)
        if not criteria.may_create:
            raise _no_agent("has no enabled agent that fits, and creating one was ruled out.")
        model = _choose_model(api, criteria.model_id)
        try:  # around `acquire` too, as Ctrl-C may land just when it returns
            if not self._creating.acquire(timeout=deadline.remaining()):
                raise Timeout(f"{SERVICE} did not create an agent in time.", server=SERVICE)
            if existing := criteria.first_of(self._created[known:]):
                return existing
            self._created.append(_create(api, model, criteria.key_id))
            return self._created[-1]
        finally:
            with contextlib.suppress(RuntimeError):  # an RLock refuses a thread that never got it
                self._creating.release()


def _choose_model(api: Api, model_id: str | None) -> Json:
    models = _enabled(objects(api.get_agents_llm_models().get("models")))
    if model_id:
        model = _first(models, id=model_id)
        if model is None:
            close = suggestion(str(model_id), (str(one.get("id")) for one in models))
            raise _no_agent(
                f'has no agent that fits, and no model "{excerpt(str(model_id))}".{close}'
            )
        return model
    if model := _first(models, id=_USUAL_MODEL) or _first(models):
        return model
    raise _no_agent("has no agent that fits, and offers no model to create one with.")


def _not_that_agent(agent_id: str, agents: list[Json]) -> NoAgent:
    if _first(agents, id=agent_id):
        return _no_agent(f'runs "{excerpt(agent_id)}" with another model or LLM key.')
    close = suggestion(agent_id, (str(agent.get("id")) for agent in agents))
    return _no_agent(f'has no agent "{excerpt(agent_id)}".{close}')


def _create(api: Api, model: Json, key_id: str | None) -> Json:
    reply = api.post_agents(
        model_id=model["id"],
        llm_api_id=text_at(model, "llmApiId"),
        api_key_id=key_id,
        name=f"mcpkit agent for {model.get('name') or model['id']}",
        description="Made by mcpkit for a query that no other agent fitted.",
        model_configuration={},
        system_message="Answer briefly and correctly. Call your tools whenever they can help.",
        prompt="",
        is_enabled=True,
        input_schema="",
        output_schema="",
    )
    return {"id": text_at(reply, "agent", "id"), "modelId": model["id"], "apiKeyId": key_id}


def _first(records: list[Json], **fields: str | None) -> Json | None:
    """The first record that has an id, and these values."""
    for record in records:
        if record.get("id") and all(record.get(name) == fields[name] for name in fields):
            return record
    return None


def _enabled(records: list[Json]) -> list[Json]:
    return [record for record in records if record.get("isEnabled") is not False]


def _no_agent(why: str) -> NoAgent:
    return NoAgent(f"{SERVICE} {why} To list the agents, run: mcpboss agents ls", server=SERVICE)
