"""MCP tools as LangChain's tools."""

from __future__ import annotations

import functools
from typing import Any

from mcpkit.agent.export import Source, with_legal_names
from mcpkit.agent.results import for_model, result_of_error
from mcpkit.agent.tools import ToolRegistry
from mcpkit.client.group import ClientGroup
from mcpkit.errors import ConfigError, MCPError
from mcpkit.lifecycle import no_fork
from mcpkit.types import Json


def langchain_tools(source: Source, *, images: bool = True) -> list[Any]:
    """The tools of a client, group or registry, as LangChain ``BaseTool`` objects.

    They call through `source`, which stays yours to close. A failure becomes a tool message with
    the status "error". A structured result is also in the message's
    ``artifact["structured_content"]``.

    A tool's schema and annotations become its ``args_schema`` and ``metadata``, unchanged.
    ``ainvoke`` runs on a thread, and cancelling its task does not cancel the call.

    Args:
        images: Pass images on as content blocks. Some APIs refuse them in a tool's message.

    Raises:
        ConfigError: LangChain is not installed.
        MCPError: A client could not list its tools.
    """
    tool_class, tools = _tool_class(), with_legal_names(source)
    return [
        tool_class(
            name=tool.name,
            description=tool.description,
            args_schema={"type": "object", "properties": {}, **tool.input_schema},
            metadata=tool.annotations or None,
            call=functools.partial(_call, tools, tool.name, images),
        )
        for tool in tools.list_tools()
    ]


def _call(
    tools: ClientGroup | ToolRegistry, name: str, images: bool, arguments: Json
) -> tuple[Any, Json | None]:
    """The content and the artifact of a tool message."""
    from langchain_core.tools import ToolException

    try:
        future = tools.submit(name, arguments)
        try:
            result = future.result()
        finally:
            future.cancel()  # after Ctrl-C
    except MCPError as error:
        raise ToolException(for_model(result_of_error(error))[0]) from error
    text, pictures = for_model(result)
    artifact = None if result.structured is None else {"structured_content": result.structured}
    if not (images and pictures):
        return text, artifact
    blocks = [{"type": "image", "base64": p["data"], "mime_type": p["mime_type"]} for p in pictures]
    return [{"type": "text", "text": text}, *blocks], artifact


@functools.cache
def _tool_class() -> Any:
    try:
        with no_fork:
            from langchain_core.runnables.config import run_in_executor
            from langchain_core.tools import BaseTool
    except ImportError as error:
        raise ConfigError("langchain_tools() needs LangChain: pip install langchain") from error

    class MCPTool(BaseTool):  # type: ignore[misc]
        """Not a StructuredTool, which keeps arguments named ``config`` or ``self`` to itself."""

        call: Any
        response_format: Any = "content_and_artifact"
        handle_tool_error: Any = True

        def _run(self, /, **arguments: Any) -> Any:
            return self.call(arguments)

        async def _arun(self, /, **arguments: Any) -> Any:
            return await run_in_executor(None, self.call, arguments)

    return MCPTool
