"""Bytes: framing, sockets and processes. Nothing here knows what a message means."""
