"""Testing code that uses MCP servers, without the servers. Start at `cassette`."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal

from mcpkit.client import recording
from mcpkit.client.chain import Chain
from mcpkit.errors import AuthError, ConfigError, MCPError, MCPWarning
from mcpkit.testing.masking import Masker
from mcpkit.testing.names import SecretNames
from mcpkit.testing.player import CassettePlayer, NotRecorded
from mcpkit.testing.recorder import CassetteRecorder, may_pass
from mcpkit.testing.storage import save
from mcpkit.text import excerpt
from mcpkit.wire.http_settings import credential_watchers

__all__ = ["NotRecorded", "cassette"]


@contextlib.contextmanager
def cassette(
    path: str | os.PathLike[str],
    *,
    mode: Literal["once", "replay", "record"] | None = None,
    ignore: Collection[str] = (),
    hide: Collection[str] = (),
    keep: Collection[str] = (),
    secrets: Collection[str] = (),
) -> Iterator[None]:
    """Record what every client of this process asks and is told, or replay it with no server.

    Equal calls get their replies in the recorded order, and then the last one again; those recorded
    with the same ``meta=`` come first. The server's questions are put to your handlers again.
    Before 2026-07-28 a question does not name its call, so it may be recorded under another that
    ran at the same time. The port of a lone server on localhost may change.

    An exception leaves the file as it was, and so does a server that is down throughout. A first
    recording that ends in an `MCPError` is kept, unless the cause may pass, as a time-out, a
    refused login or a failed store may. Recording the same replies again gives the same bytes,
    though the polls of ``start_task`` and new tokens' digests vary.

    Args:
        path: A JSON file. It is written at the end of the block.
        mode: "once" records if there is no file, and else replays. "replay" never records, which
            suits CI. "record" replaces the file. By default, MCPKIT_CASSETTE or else "once".
        ignore: The names of clients that are to reach their servers as usual.
        hide: More names whose values are secrets, such as "pin".
        keep: Names whose values are no secrets, such as "token" at a server for currencies.
            A URL's user, or an id in its path that looks like a key, may stand here too.
        secrets: Values to treat like the client's own credentials. They are hidden without a
            digest, and a replay may have other values in their place.

    Raises:
        ConfigError: The file is not a cassette, is missing in the mode "replay", or cannot be
            written.
        NotRecorded: From a call in the block that the file has no reply for.
    """
    file, chosen = Path(path).absolute(), mode or os.environ.get("MCPKIT_CASSETTE") or "once"
    if chosen not in ("once", "replay", "record"):
        raise ConfigError(f'A cassette\'s mode is "once", "replay" or "record"; not {chosen!r}.')
    is_new = not file.exists()
    if is_new and chosen == "replay":
        raise ConfigError(f'There is no cassette {file}. Record it, in the mode "once".')
    ignored = _texts("ignore", ignore)
    names = SecretNames(_texts("hide", hide), _texts("keep", keep))
    masker = Masker(names, _texts("secrets", secrets))

    def is_ignored(chain: Chain) -> bool:
        return chain.name in ignored or not chain.is_recorded

    if not is_new and chosen != "record":
        with _installed(CassettePlayer(file, masker, is_ignored)):
            yield
        return
    recorder = CassetteRecorder(masker, is_ignored)
    try:
        credential_watchers.append(masker.learn_sent)
        with _installed(recorder):
            yield
    except MCPError as error:
        # A test may expect this error, so a first recording is saved. An older one is kept.
        if is_new and not may_pass(error):
            _save(file, recorder, is_new)
        raise
    finally:
        credential_watchers.remove(masker.learn_sent)
    _save(file, recorder, is_new)


def _save(file: Path, recorder: CassetteRecorder, is_new: bool) -> None:
    """A fixture's block ends well although its test has failed, so the replies must be judged."""
    if recorder.pid != os.getpid():  # A forked child would replace its parent's recording.
        return
    for server, error in recorder.outages().items():
        if not (is_new and isinstance(error, AuthError)):  # A test may expect to be refused.
            message = (
                f'The cassette {file} was not written, since "{server}" took no request: '
                f"{excerpt(error.args[0])} If that is intended, name the server in ignore=."
            )
            warnings.warn(message, MCPWarning, stacklevel=4)
            return
    save(file, recorder.servers())


def _texts(option: str, given: Collection[str]) -> set[str]:
    if isinstance(given, str):
        return {given}
    if not (isinstance(given, Collection) and all(isinstance(one, str) for one in given)):
        raise ConfigError(f"{option}= takes a list of strings.")
    return set(given)


@contextlib.contextmanager
def _installed(recorder: recording.Recorder) -> Iterator[None]:
    outer = recording.recorder
    try:
        recording.set_recorder(recorder)
        yield
    finally:
        recording.set_recorder(outer)
