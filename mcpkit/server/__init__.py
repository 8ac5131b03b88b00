"""Serving Python functions over MCP: on stdio, in this process, or as a WSGI application.

`server` has the public class, which keeps its functions in a `registry`. A request passes:

1. `wsgi`, or `connection` (fed by `stdio` or `local`), which reads it and describes its `caller`;
2. `methods`, which finds the function;
3. `invocation`, which runs it. `function` converts its arguments, and `content` its result.

A function asks for input through `context` and `rounds`. `tasks` runs one in the background.
"""

from mcpkit.server.content import Image
from mcpkit.server.context import Context
from mcpkit.server.server import Server

__all__ = ["Context", "Image", "Server"]
