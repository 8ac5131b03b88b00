"""Completes the docstring of each operation from its declaration, for `help` and the reference."""

from __future__ import annotations

import inspect

# What an argument means in every operation that takes it, if its name and type do not say.
_MEANINGS = {
    "amount": "How much to buy.",
    "api_key_id": "An id from `get_llm_api_keys`, or None for no LLM key of your own.",
    "args": "The tool's arguments.",
    "authorization": 'A dict whose ``method`` is "none", "oauth" or "apikey".',
    "configuration": "For a schedule, ``cron`` and ``timezone``. For a webhook, perhaps "
    "``requiredHeaders``, a list of (name, value) pairs.",
    "custom_prompt": "The prompt of this run.",
    "env": "All of its environment variables, as (name, value) pairs.",
    "file": "A path, a file open for reading bytes, or (name, content) and perhaps a media type.",
    "function_id": "The id of a hosted tool.",
    "hosted_function_id": "The id of a hosted tool.",
    "input": "The message.",
    "key": "The secret that the LLM provider issued.",
    "key_id": "An id from `get_llm_api_keys`.",
    "limit": "The size of a page.",
    "limit_mcp_servers": "The names of the only servers that the run may use.",
    "limit_tools": "The names of the only tools that the run may use.",
    "llm_api_id": "A provider's id from `get_agents_llm_apis`.",
    "meta": "JSON text that a record's meta must match.",
    "model_id": "An id from `get_agents_llm_models`.",
    "pod_name": "One of the pods that `get_deployments_status` names.",
    "previous": '"true" asks for the output from before the pod last restarted.',
    "server_slug": "The ``slug`` of an MCP server.",
    "tenant_id": "The id of an organisation.",
    "transport_config": 'A ``type`` and its settings. "httpstreaming" and "sse" take ``url`` and '
    'perhaps ``headers``. "stdio" takes ``command`` and perhaps ``dockerImage``, ``env`` and '
    '``files``. "hosted", for a new server only, takes ``functionId``.',
    "upstream_oidc_configuration": "``isEnabled``, ``displayName``, ``issuer``, ``clientId``, "
    "``clientSecret``, ``clientAuthMethod`` and ``scopes``. None is sent as null.",
    "upstream_saml_configuration": "``isEnabled``, ``displayName``, ``idpMetadataDocument``, "
    "``entryPoint``, ``cert``, ``identifierFormat``, ``signatureAlgorithm``, ``emailClaim``, "
    "``firstNameClaim``, ``lastNameClaim`` and perhaps ``idpMetadataUrl``. None is sent as null.",
    "user_sub": "The ``sub`` of the user's record.",
    "value": "True for on.",
}


def complete_docstring(
    summary: str | None, signature: inspect.Signature, method: str, template: str
) -> str:
    """`summary`, followed by the request, the arguments and what is raised."""
    names = list(signature.parameters)[1:]
    path = template.format(*(f"{{{name}}}" for name in names))
    meanings = [f"    {name}: {_MEANINGS[name]}" for name in names if name in _MEANINGS]
    invalid = ["    InvalidArguments: An argument cannot be sent."] if names else []
    unknown = "" if method == "GET" else " With `outcome_unknown`, it may have taken effect."
    lines = [
        summary or "",
        "",
        f"Sends ``{method} {path}``.",
        *(["", "Args:", *meanings] if meanings else []),
        "",
        "Raises:",
        *invalid,
        "    HTTPError: The service answered with an error status.",
        f"    MCPError: Any other failure.{unknown}",
    ]
    return "\n".join(lines)
