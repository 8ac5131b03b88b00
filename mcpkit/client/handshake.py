"""Pickles of errors from earlier releases name this class under this path."""

from mcpkit.errors import ProtocolError


class _NoCommonVersion(ProtocolError):
    """The server spoke none of our revisions."""
