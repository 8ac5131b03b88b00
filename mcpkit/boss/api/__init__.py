"""Every operation of the REST API, as a method."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import Any, Literal

from mcpkit.boss.api.base import ApiResource, File, operation
from mcpkit.deadline import DEFAULT, Default
from mcpkit.types import Json


class Api(ApiResource):
    """The type of ``boss.api``: the official SDK's operations, named in snake_case.

    Values in the path come first, and are escaped. Fields of the query or body are keywords, which
    are sent in camelCase. An optional one that is None is left out. Each method returns the reply
    as the service sent it; one that is not JSON comes as text or bytes.

    The official SDK gives only the name and type of most fields, so only some are explained here.
    """

    # Agents, with their files, chats and runs.

    @operation("GET", "/agents")
    def get_agents(self) -> Json:
        """List the agents."""

    @operation("POST", "/agents")
    def post_agents(
        self,
        *,
        model_id: str,
        llm_api_id: str,
        api_key_id: str | None,
        name: str,
        description: str,
        model_configuration: Json,
        system_message: str,
        prompt: str,
        is_enabled: bool,
        input_schema: str,
        output_schema: str,
    ) -> Json:
        """Create an agent."""

    @operation("DELETE", "/agents/{}")
    def delete_agents_by_agent_id(self, agent_id: str) -> Json:
        """Delete an agent."""

    @operation("GET", "/agents/{}")
    def get_agents_by_agent_id(self, agent_id: str) -> Json:
        """Read an agent, with its model, key, servers and files."""

    @operation("PUT", "/agents/{}")
    def put_agents_by_agent_id(
        self,
        agent_id: str,
        *,
        api_key_id: str | None,
        name: str,
        description: str,
        model_configuration: Json,
        system_message: str,
        prompt: str,
        is_enabled: bool,
        input_schema: str,
        output_schema: str,
    ) -> Json:
        """Change an agent."""

    @operation("PUT", "/agents/{}/enabled")
    def put_agents_by_agent_id_enabled(self, agent_id: str, *, is_enabled: bool) -> Json:
        """Turn an agent on or off."""

    @operation("POST", "/agents/{}/chat")
    def post_agents_by_agent_id_chat(self, agent_id: str) -> Json:
        """Open a chat with an agent."""

    @operation("POST", "/agents/chat/{}/message")
    def post_agents_chat_by_id_message(self, id: str, *, input: str) -> Json:
        """Send a message in the chat `id`."""

    @operation("GET", "/agents/{}/context-files")
    def get_agents_by_agent_id_context_files(self, agent_id: str) -> Json:
        """List an agent's context files."""

    @operation("POST", "/agents/{}/context-files")
    def post_agents_by_agent_id_context_files(self, agent_id: str, *, file: File) -> Json:
        """Upload a context file."""

    @operation("DELETE", "/agents/{}/context-files/{}")
    def delete_agents_by_agent_id_context_files_by_file_id(
        self, agent_id: str, file_id: str
    ) -> Json:
        """Delete a context file."""

    @operation("GET", "/agents/{}/context-files/{}")
    def get_agents_by_agent_id_context_files_by_file_id(self, agent_id: str, file_id: str) -> Json:
        """Read a context file's record."""

    @operation("GET", "/agents/{}/mcp-servers")
    def get_agents_by_agent_id_mcp_servers(self, agent_id: str) -> Json:
        """List an agent's servers."""

    @operation("POST", "/agents/{}/mcp-servers")
    def post_agents_by_agent_id_mcp_servers(self, agent_id: str, *, mcp_server_id: int) -> Json:
        """Give an agent a server."""

    @operation("DELETE", "/agents/{}/mcp-servers/{}")
    def delete_agents_by_agent_id_mcp_servers_by_mcp_server_id(
        self, agent_id: str, mcp_server_id: int | str
    ) -> Json:
        """Take a server away from an agent."""

    @operation("GET", "/agents/{}/runs")
    def get_agents_by_agent_id_runs(self, agent_id: str) -> Json:
        """List an agent's runs."""

    @operation("POST", "/agents/{}/runs")
    def post_agents_by_agent_id_runs(
        self,
        agent_id: str,
        *,
        custom_prompt: str | None = None,
        limit_mcp_servers: Sequence[str] | None = None,
        limit_tools: Sequence[str] | None = None,
    ) -> Json:
        """Start a run, without waiting for it."""

    @operation("GET", "/agents/{}/runs/{}")
    def get_agents_by_agent_id_runs_by_run_id(self, agent_id: str, run_id: str) -> Json:
        """Read a run, with its usage and tool calls."""

    # Hosted tools, which the service calls functions, and their deployments.

    @operation("GET", "/hosted-functions")
    def get_hosted_functions(self) -> Json:
        """List the hosted tools."""

    @operation("POST", "/hosted-functions")
    def post_hosted_functions(
        self,
        *,
        name: str,
        description: str | None = None,
        env: Sequence[tuple[str, str]] | None = None,
        runtime: Literal["node24"] = "node24",
    ) -> Json:
        """Create a hosted tool."""

    @operation("GET", "/hosted-functions/{}")
    def get_hosted_functions_by_function_id(self, function_id: str) -> Json:
        """Read a hosted tool."""

    @operation("PUT", "/hosted-functions/{}", reply="any")
    def put_hosted_functions_by_function_id(
        self,
        function_id: str,
        *,
        name: str | None = None,
        description: str | None = None,
        env: Sequence[tuple[str, str]] | None = None,
        runtime: Literal["node24"] | None = None,
        is_enabled: bool | None = None,
    ) -> Any:
        """Change a hosted tool."""

    @operation("POST", "/hosted-functions/{}/start", reply="any")
    def post_hosted_functions_by_function_id_start(self, function_id: str) -> Any:
        """Start a hosted tool."""

    @operation("GET", "/hosted-functions/{}/download", reply="any")
    def get_hosted_functions_by_function_id_download(self, function_id: str) -> Any:
        """Download a hosted tool's code."""

    @operation("POST", "/hosted-functions/{}/upload")
    def post_hosted_functions_by_function_id_upload(self, function_id: str, *, file: File) -> Json:
        """Upload a hosted tool's code, as a zip."""

    @operation("GET", "/hosted-functions/{}/tools")
    def get_hosted_functions_by_function_id_tools(
        self, function_id: str, *, pod_name: str | None = None
    ) -> Json:
        """List the tools that a running hosted tool offers."""

    @operation("GET", "/deployments/status")
    def get_deployments_status(
        self, *, hosted_function_id: str | None = None, server_slug: str | None = None
    ) -> Json:
        """Whether a hosted tool or server is deployed and available, and its pods."""

    @operation("GET", "/deployments/logs")
    def get_deployments_logs(
        self, *, pod_name: str, previous: Literal["true", "false"] | None = None
    ) -> Json:
        """Read a pod's stdout and stderr."""

    @operation("GET", "/deployments/deployment-logs", reply="events")
    def get_deployments_deployment_logs(
        self, *, hosted_function_id: str | None = None, server_slug: str | None = None
    ) -> Generator[Json, None, None]:
        """Follow a deployment. The request is sent when the first event is asked for."""

    # LLM providers, their models and your keys to them.

    @operation("GET", "/agents/llm-apis")
    def get_agents_llm_apis(self) -> Json:
        """List the LLM providers."""

    @operation("GET", "/agents/llm-models")
    def get_agents_llm_models(self) -> Json:
        """List the models."""

    @operation("GET", "/llm-api-keys")
    def get_llm_api_keys(self) -> Json:
        """List the LLM keys."""

    @operation("POST", "/llm-api-keys")
    def post_llm_api_keys(
        self, *, name: str, key: str, llm_api_id: str, extra: Json | None = None
    ) -> Json:
        """Add an LLM key."""

    @operation("DELETE", "/llm-api-keys/{}")
    def delete_llm_api_keys_by_key_id(self, key_id: str) -> Json:
        """Delete an LLM key."""

    @operation("PUT", "/llm-api-keys/{}")
    def put_llm_api_keys_by_key_id(
        self, key_id: str, *, name: str, key: str, extra: Json | None = None
    ) -> Json:
        """Change an LLM key."""

    @operation("PUT", "/llm-api-keys/{}/enabled")
    def put_llm_api_keys_by_key_id_enabled(self, key_id: str, *, is_enabled: bool) -> Json:
        """Turn an LLM key on or off."""

    # MCP servers and their tools.

    @operation("GET", "/mcp-servers")
    def get_mcp_servers(self) -> Json:
        """List the MCP servers."""

    @operation("POST", "/mcp-servers")
    def post_mcp_servers(
        self,
        *,
        name: str,
        slug: str,
        description: str | None = None,
        logo_url: str | None = None,
        url: str | None = None,
        authorization: Json,
        transport_type: Literal["self", "hosted", "stdio", "httpstreaming", "sse"],
        transport_config: Json,
    ) -> Json:
        """Add an MCP server."""

    @operation("DELETE", "/mcp-servers/{}")
    def delete_mcp_servers_by_server_id(self, server_id: int | str) -> Json:
        """Delete a server."""

    @operation("GET", "/mcp-servers/{}")
    def get_mcp_servers_by_server_id(self, server_id: int | str) -> Json:
        """Read a server."""

    @operation("PUT", "/mcp-servers/{}")
    def put_mcp_servers_by_server_id(
        self,
        server_id: int | str,
        *,
        name: str,
        slug: str,
        description: str | None = None,
        logo_url: str | None = None,
        url: str | None = None,
        authorization: Json,
        transport_config: Json,
    ) -> Json:
        """Change a server."""

    @operation("GET", "/mcp-servers/{}/running-status")
    def get_mcp_servers_by_server_id_running_status(self, server_id: int | str) -> Json:
        """Whether a server is deployed and available, and its pods."""

    @operation("POST", "/mcp-servers/{}/start")
    def post_mcp_servers_by_server_id_start(self, server_id: int | str) -> Json:
        """Start a server."""

    @operation("PUT", "/mcp-servers/{}/isEnabled")
    def put_mcp_servers_by_server_id_is_enabled(self, server_id: int | str, *, value: bool) -> Json:
        """Turn a server on or off."""

    @operation("GET", "/mcp-servers/{}/logs", reply="any")
    def get_mcp_servers_by_server_id_logs(
        self, server_id: int | str, *, pod_name: str | None = None
    ) -> Any:
        """Read a server's logs."""

    @operation("GET", "/mcp-servers/{}/tools")
    def get_mcp_servers_by_server_id_tools(self, server_id: int | str) -> Json:
        """List a server's tools."""

    @operation("GET", "/mcp-servers/{}/tools/{}")
    def get_mcp_servers_by_server_id_tools_by_tool_name(
        self, server_id: int | str, tool_name: str
    ) -> Json:
        """Read one of a server's tools."""

    @operation("PUT", "/mcp-servers/{}/all-tools-isEnabled")
    def put_mcp_servers_by_server_id_all_tools_is_enabled(
        self, server_id: int | str, *, value: bool
    ) -> Json:
        """Turn all of a server's tools on or off."""

    @operation("PUT", "/mcp-servers/{}/tools/{}/isEnabled")
    def put_mcp_servers_by_server_id_tools_by_tool_name_is_enabled(
        self, server_id: int | str, tool_name: str, *, value: bool
    ) -> Json:
        """Turn one tool on or off."""

    @operation("POST", "/mcp-servers/{}/tools/{}/call")
    def post_mcp_servers_by_server_id_tools_by_tool_name_call(
        self, server_id: int | str, tool_name: str, *, args: Json
    ) -> Json:
        """Call a tool."""

    # Organisations, which the service calls tenants, with their usage and credits.

    @operation("POST", "/signup")
    def post_signup(
        self,
        *,
        tenant_display_name: str,
        tenant_slug: str,
        email: str,
        first_name: str | None = None,
        last_name: str | None = None,
        recaptcha_token: str | None = None,
    ) -> Json:
        """Create an organisation."""

    @operation("GET", "/tenants/{}/signin-methods")
    def get_tenants_by_tenant_id_signin_methods(self, tenant_id: str) -> Json:
        """The ways to sign in to an organisation."""

    @operation("GET", "/tenants")
    def get_tenants(self) -> Json:
        """List the organisations."""

    @operation("DELETE", "/tenants/{}")
    def delete_tenants_by_tenant_id(self, tenant_id: str) -> Json:
        """Delete an organisation."""

    @operation("GET", "/tenants/{}")
    def get_tenants_by_tenant_id(self, tenant_id: str) -> Json:
        """Read an organisation."""

    @operation("PUT", "/tenants/{}")
    def put_tenants_by_tenant_id(
        self,
        tenant_id: str,
        *,
        display_name: str | None = None,
        upstream_oidc_configuration: Json | Default | None = DEFAULT,
        upstream_saml_configuration: Json | Default | None = DEFAULT,
        is_mcp_authorization_api_key_enabled: bool | None = None,
        grant_permissions_new_server_policy: bool | None = None,
        grant_permissions_new_tool_policy: bool | None = None,
        grant_users_install_servers_policy: bool | None = None,
    ) -> Json:
        """Change an organisation."""

    @operation("GET", "/tenants/{}/subscription")
    def get_tenants_by_tenant_id_subscription(self, tenant_id: str) -> Json:
        """Read an organisation's subscription."""

    @operation("PUT", "/tenants/{}/is-mcp-authorization-api-key-enabled")
    def put_tenants_by_tenant_id_is_mcp_authorization_api_key_enabled(
        self, tenant_id: str, *, is_enabled: bool
    ) -> Json:
        """Turn an organisation's MCP authorization key on or off."""

    @operation("GET", "/tenants/{}/discover-saml-metadata", reply="any")
    def get_tenants_by_tenant_id_discover_saml_metadata(self, tenant_id: str, *, url: str) -> Any:
        """Have the service fetch the SAML metadata at `url`."""

    @operation("GET", "/tenant-saml-metadata", reply="any")
    def get_tenant_saml_metadata(self) -> Any:
        """The organisation's own SAML metadata."""

    @operation("GET", "/quota-and-usage")
    def get_quota_and_usage(self) -> Json:
        """The quotas, and how much of each is used."""

    @operation("POST", "/playground/convert-token")
    def post_playground_convert_token(
        self, *, id: str, display_name: str, email: str, first_name: str, last_name: str
    ) -> Json:
        """Get a token for converting a playground."""

    @operation("GET", "/usage")
    def get_usage(
        self,
        *,
        page: int | str | None = None,
        limit: int | str | None = None,
        type: Literal["AgentRun", "FreeCredit", "PaidCredit", "McpToolCall"] | None = None,
        start_date: str | None = None,
        end_date: str | None = None,
        meta: str | None = None,
    ) -> Json:
        """One page of usage records."""

    @operation("GET", "/usage/aggregation")
    def get_usage_aggregation(self, *, period_start: str, period_end: str) -> Json:
        """Usage totals by date."""

    @operation("GET", "/usage/{}")
    def get_usage_by_id(self, id: int | str) -> Json:
        """Read one usage record."""

    @operation("POST", "/credits/purchase")
    def post_credits_purchase(self, *, amount: float) -> Json:
        """Begin buying credits; the reply has the checkout's URL."""

    # Webhooks and schedules that run agents.

    @operation("GET", "/triggers")
    def get_triggers(self, *, agent_id: str | None = None) -> Json:
        """List the triggers."""

    @operation("POST", "/triggers")
    def post_triggers(
        self,
        *,
        name: str,
        type: Literal["webhook", "scheduled"],
        configuration: Json,
        is_enabled: bool,
    ) -> Json:
        """Create a trigger."""

    @operation("DELETE", "/triggers/{}")
    def delete_triggers_by_trigger_id(self, trigger_id: str) -> Json:
        """Delete a trigger."""

    @operation("GET", "/triggers/{}")
    def get_triggers_by_trigger_id(self, trigger_id: str) -> Json:
        """Read a trigger and its targets."""

    @operation("PUT", "/triggers/{}")
    def put_triggers_by_trigger_id(
        self, trigger_id: str, *, name: str, configuration: Json, is_enabled: bool
    ) -> Json:
        """Change a trigger."""

    @operation("POST", "/triggers/{}/invoke", reply="any")
    def post_triggers_by_trigger_id_invoke(self, trigger_id: str) -> Any:
        """Fire a trigger."""

    @operation("PUT", "/triggers/{}/enabled")
    def put_triggers_by_trigger_id_enabled(self, trigger_id: str, *, is_enabled: bool) -> Json:
        """Turn a trigger on or off."""

    @operation("GET", "/triggers/{}/invocations")
    def get_triggers_by_trigger_id_invocations(self, trigger_id: str) -> Json:
        """List the times that a trigger fired."""

    @operation("GET", "/triggers/{}/invocations/{}")
    def get_triggers_by_trigger_id_invocations_by_invocation_id(
        self, trigger_id: str, invocation_id: str
    ) -> Json:
        """Read one firing of a trigger."""

    @operation("GET", "/triggers/{}/targets")
    def get_triggers_by_trigger_id_targets(self, trigger_id: str) -> Json:
        """List the agents that a trigger runs."""

    @operation("POST", "/triggers/{}/targets")
    def post_triggers_by_trigger_id_targets(self, trigger_id: str, *, agent_id: str) -> Json:
        """Have a trigger run an agent."""

    @operation("DELETE", "/triggers/{}/targets/{}")
    def delete_triggers_by_trigger_id_targets_by_agent_id(
        self, trigger_id: str, agent_id: str
    ) -> Json:
        """Stop a trigger from running an agent."""

    # Signing in, users and their permissions.

    @operation("POST", "/auth/native-login")
    def post_auth_native_login(self, *, email: str, password: str) -> Json:
        """Sign in with an email address and a password."""

    @operation("GET", "/auth/me")
    def get_auth_me(self) -> Json:
        """The caller's user, organisation and granted servers."""

    @operation("POST", "/users/request-set-password", in_query=True)
    def post_users_request_set_password(self, *, email: str) -> Json:
        """Ask that the user with this `email` may set a password."""

    @operation("POST", "/users/{}/set-password")
    def post_users_by_user_sub_set_password(
        self, user_sub: str, *, token: str, password: str
    ) -> Json:
        """Set a user's password, given the token for doing so."""

    @operation("GET", "/users/me")
    def get_users_me(self) -> Json:
        """The caller's user and identities."""

    @operation("GET", "/users")
    def get_users(self) -> Json:
        """List the users."""

    @operation("POST", "/users")
    def post_users(
        self,
        *,
        email: str,
        first_name: str,
        last_name: str,
        is_administrator: bool,
        is_service_account: bool,
    ) -> Json:
        """Create a user."""

    @operation("DELETE", "/users/{}")
    def delete_users_by_user_id(self, user_id: int | str) -> Json:
        """Delete a user."""

    @operation("GET", "/users/{}")
    def get_users_by_user_id(self, user_id: int | str) -> Json:
        """Read a user."""

    @operation("PUT", "/users/{}")
    def put_users_by_user_id(
        self,
        user_id: int | str,
        *,
        email: str,
        first_name: str,
        last_name: str,
        is_disabled: bool,
        is_administrator: bool,
    ) -> Json:
        """Change a user."""

    @operation("GET", "/users/{}/permissions")
    def get_users_by_user_id_permissions(self, user_id: int | str) -> Json:
        """List the servers that a user may use."""

    @operation("POST", "/users/{}/permissions")
    def post_users_by_user_id_permissions(self, user_id: int | str, *, server_id: int) -> Json:
        """Let a user use a server."""

    @operation("DELETE", "/users/{}/permissions/{}")
    def delete_users_by_user_id_permissions_by_server_id(
        self, user_id: int | str, server_id: int | str
    ) -> Json:
        """Take a server away from a user."""
