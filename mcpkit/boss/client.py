"""`McpBoss`: the options, and the way into queries, hosted tools and the REST API."""

from __future__ import annotations

import concurrent.futures
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from mcpkit.boss.api import Api
from mcpkit.boss.choice import AgentChooser, AgentCriteria
from mcpkit.boss.debug import apply_debug_variable
from mcpkit.boss.errors import SERVICE, add_advice
from mcpkit.boss.functions import check_env, create_function, read_function, update_function
from mcpkit.boss.hosting import Deployment, Rollout
from mcpkit.boss.package import build_package
from mcpkit.boss.query import Query, QueryResponse
from mcpkit.boss.service import Service
from mcpkit.boss.settings import ConfigLoader, find_config, from_loader
from mcpkit.client.call import OnProgress
from mcpkit.concurrency.futures import run
from mcpkit.concurrency.workers import Scheduler
from mcpkit.deadline import Deadline
from mcpkit.errors import ConfigError, InvalidArguments, MCPError
from mcpkit.lifecycle import Closing, close_at_exit, reset_after_fork
from mcpkit.retry import Retry, check_retry
from mcpkit.text import excerpt


class McpBoss(Closing):
    """One organisation's MCP Boss. Making one sends nothing; threads and forks may share it.

    What the options leave open comes from MCPBOSS_ORG_ID, MCPBOSS_API_KEY and MCPBOSS_BASE_URL,
    and then from ~/.mcpboss.config.

    The environment's key goes only to the organisation or the address that the environment names,
    or else to the service's own domain. A path in a base URL is ignored. It pickles as its options,
    and refuses to load where these lead to another address.

    The file's current and legacy forms are both read. It is written atomically, for its owner only,
    with unknown keys kept, and never if it could not be parsed. In an entry, an API key wins over a
    login. A login is refreshed a minute before it expires, or after a 401, under a lock that the
    JavaScript command does not take. A refresh may take 20 s, whatever the `timeout` of an `api`
    call, since cutting it short would lose the login. If the file cannot be written, the refresh
    token is not spent: the old access token serves until it expires, and then `ConfigError` names
    the cause.

    Args:
        org_id: The organisation: "acme" for https://acme.mcp-boss.com.
        api_key: Its API key.
        base_url: Its address, if that is not the usual one.
        config_loader: Replaces all other configuration.
        timeout: Seconds for each call of an `api` method, with its retries. Within a query or a
            deployment, a read that takes longer is tried again.
        retry: How reads are tried again. Whatever it says, nothing else is sent twice.
        verify, cert, proxies: As for a `Client`. They apply to the renewal of a login too.

    Attributes:
        api: Every operation of the REST API.
        config: The configuration that was found.

    Raises:
        ConfigError: No complete configuration was found, or an option is wrong.
    """

    def __init__(
        self,
        *,
        org_id: str | None = None,
        api_key: str | None = None,
        base_url: str | None = None,
        config_loader: ConfigLoader | None = None,
        timeout: float | None = 30.0,
        retry: Retry | None = None,
        verify: Any = None,
        cert: Any = None,
        proxies: Mapping[str, str] | None = None,
    ) -> None:
        apply_debug_variable()
        http_options = {"verify": verify, "cert": cert, "proxies": proxies}
        if config_loader is None:
            self.config = find_config(org_id, api_key, base_url, http_options)
        else:
            self.config = from_loader(config_loader)
        self._rebuild = functools.partial(
            type(self),
            org_id=org_id,
            api_key=api_key,
            base_url=base_url,
            config_loader=config_loader,
            timeout=timeout,
            retry=retry,
            **http_options,
        )
        self._service = Service(self.config, timeout, check_retry(retry or Retry()), http_options)
        self.api = Api(self._service)
        self._reset()
        reset_after_fork(self._reset)

    def query(
        self,
        prompt: str,
        *,
        agent_id: str | None = None,
        model_id: str | None = None,
        llm_api_key_id: str | None = None,
        limit_mcp_servers: Iterable[str] | None = None,
        limit_tools: Iterable[str] | None = None,
        dont_auto_create_agent: bool = False,
        timeout: float | None = 300.0,
        on_start: Callable[[str, str], object] | None = None,
    ) -> QueryResponse:
        """Have an agent answer `prompt`. A run that fails is returned, with the type "error".

        The run is polled at once, and then at pauses that grow from 0.1 to 2 seconds. A poll
        that fails for a passing reason is made again. Once the run has started, every error has
        `outcome_unknown` set.

        A new agent has the given key and the given model. With no model given it has gpt-5, or
        else the first on offer.

        Args:
            agent_id, model_id, llm_api_key_id: Which agent runs: the first that has all of these
                that are given, or else a new one. Only `agent_id` picks one that is disabled.
            limit_mcp_servers, limit_tools: The names of the only servers or tools that it may use.
            dont_auto_create_agent: Raise `NoAgent` where an agent would be created.
            timeout: Seconds for all of it. None waits for ever.
            on_start: Given the agent's id and the run's, on a worker thread, once the run exists.

        Raises:
            NoAgent: `agent_id` does not fit, or nothing fits and no agent may or can be created.
            InvalidArguments: An id is empty.
            QueryTimeout: The run has started, and goes on. See `get_result`.
            MCPError: A request to the service failed.
        """
        deadline = Deadline(timeout)
        criteria = AgentCriteria(agent_id, model_id, llm_api_key_id, not dont_auto_create_agent)
        limits = _names(limit_mcp_servers), _names(limit_tools)
        steps = self._query(deadline).ask(prompt, self._chooser, criteria, *limits, on_start)
        return run(steps)

    def submit(
        self,
        prompt: str,
        *,
        agent_id: str | None = None,
        model_id: str | None = None,
        llm_api_key_id: str | None = None,
        limit_mcp_servers: Iterable[str] | None = None,
        limit_tools: Iterable[str] | None = None,
        dont_auto_create_agent: bool = False,
        timeout: float | None = 300.0,
        on_start: Callable[[str, str], object] | None = None,
    ) -> concurrent.futures.Future[QueryResponse]:
        """Like `query`, but return a Future. Cancelling it ends the wait, and not the run.

        Raises:
            MCPError: From the Future, as for `query`.
        """
        deadline = Deadline(timeout)
        criteria = AgentCriteria(agent_id, model_id, llm_api_key_id, not dont_auto_create_agent)
        limits = _names(limit_mcp_servers), _names(limit_tools)
        steps = self._query(deadline).ask(prompt, self._chooser, criteria, *limits, on_start)
        return self._scheduler.start(steps)

    def get_result(
        self, agent_id: str, run_id: str, *, timeout: float | None = 300.0
    ) -> QueryResponse:
        """Wait for an earlier run. `on_start` and `QueryTimeout` give `agent_id` and `run_id`.

        Raises:
            QueryTimeout: The run has not ended within `timeout` seconds.
            MCPError: A request to the service failed.
        """
        deadline = Deadline(timeout)
        return run(self._query(deadline).result(agent_id, run_id))

    def deploy(
        self,
        folder: str | os.PathLike[str],
        *,
        name: str | None = None,
        function_id: str | None = None,
        env: Mapping[str, str] | None = None,
        include: Iterable[str] = (),
        exclude: Iterable[str] = (),
        wait: bool = True,
        crash_logs: bool = True,
        on_progress: OnProgress | None = None,
        timeout: float | None = 300.0,
    ) -> Deployment:
        """Upload a folder that has an index.js, start it, and wait until it is ready.

        Names that begin with a dot are left out, as are ``*.zip`` and Thumbs.db at the top. A link
        to something that is uploaded stays a link, and any other is left out with a warning. The
        limit is 512 MiB.

        Args:
            name: Create a hosted tool of this name. If one has it already, that is an `MCPWarning`.
            function_id: Or replace the code of the one with this id, or with a name that no other
                has. A name costs a second upload, since it is tried as an id first.
            env: Variables to set before it starts. Its other variables stay.
            include: Files to upload although they look like secrets, or git ignores them. Each is
                a file, a folder or a pattern such as ``*.pem``, from the top of `folder`.
            exclude: Likewise, files to leave out.
            wait: If false, return as soon as it has been told to start.
            crash_logs: If false, do not fetch the output of a tool that crashes.
            on_progress: Called in this thread with the bytes uploaded and each new stage.
            timeout: Seconds for all of it. None waits for ever.

        Raises:
            InvalidArguments: Both or neither of `name` and `function_id` were given.
            ConfigError: The folder has no index.js, is too large, or has a file that looks like a
                secret or that git ignores, and that neither `include` nor `exclude` names.
            DeploymentFailed: The upload was refused, or the tool did not come up.
            MCPError: A request to the service failed.
        """
        if bool(name) == bool(function_id):
            raise InvalidArguments("Give either name=, to create a hosted tool, or function_id=.")
        check_env(env)
        deadline = Deadline(timeout)
        package = build_package(folder, _names(include) or [], _names(exclude) or [])
        api = Api(self._service, deadline)
        if not function_id:
            function_id = create_function(api, name or "", env=env)
        elif env:
            function = read_function(api, function_id)
            update_function(api, function, env)
            function_id = str(function["id"])
        rollout = Rollout(self._service, function_id, deadline, on_progress)
        if name:  # report the id now, so that someone who presses Ctrl-C knows that it exists
            rollout.report(f"Created {excerpt(function_id)}")
        try:
            rollout.start(package)
            tools = rollout.wait(crash_logs=crash_logs) if wait else None
        except MCPError as error:
            if name:
                advice = f"The tool now exists. To try again, give its id: {function_id!r}"
                add_advice(error, advice)
            raise
        return Deployment(function_id=rollout.function_id, tools=tools)

    def get_deployment(
        self,
        function_id: str,
        *,
        on_progress: OnProgress | None = None,
        timeout: float | None = 300.0,
    ) -> Deployment:
        """Wait, as `deploy` does, for a hosted tool that was started earlier, by its id or name.

        Raises:
            DeploymentFailed: The tool did not come up.
            MCPError: A request to the service failed.
        """
        deadline = Deadline(timeout)
        function_id = read_function(Api(self._service, deadline), function_id)["id"]
        rollout = Rollout(self._service, function_id, deadline, on_progress)
        return Deployment(function_id=function_id, tools=rollout.wait(crash_logs=True))

    def close(self) -> None:
        """End all waits, threads and connections, for good. Runs at the service go on."""
        self._service.close()
        self._scheduler.close()

    def __repr__(self) -> str:
        return f"<McpBoss {self._service.origin}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._rebuild, (), self._service.origin

    def __setstate__(self, origin: str) -> None:
        # The environment and the file of this machine may name another organisation.
        if origin != self._service.origin:
            raise ConfigError(
                f"This McpBoss was for {origin}, but here its options lead to "
                f"{self._service.origin}. Give it org_id=."
            )

    def _query(self, deadline: Deadline) -> Query:
        return Query(self._service, self._scheduler, deadline)

    def _reset(self) -> None:
        self._scheduler = Scheduler(SERVICE)
        self._chooser = AgentChooser()
        close_at_exit(self)


def _names(names: Iterable[str] | None) -> list[str] | None:
    if names is None:
        return None
    return [names] if isinstance(names, str) else list(names)
