"""Checking a hosted tool's folder, and zipping it."""

from __future__ import annotations

import io
import os
import posixpath
import re
import stat
import subprocess
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from mcpkit.errors import ConfigError, MCPWarning
from mcpkit.text import excerpt

MAX_SIZE = 512 * 1024 * 1024  # before compression; the zip is held in memory

_SCHEMA = re.compile(rb"export\s+const\s+schema\s*=|module\.exports\.schema\s*=")
_SECRET_FILE = re.compile(
    r"(\.(env|pem|key|p12|pfx|jks|keystore)|\bid_(rsa|dsa|ecdsa|ed25519)"
    r"|(secrets?|credentials?|service.?account[^/]*|tokens?)\.(json|ya?ml|toml|ini|txt)"
    r"|\benv\.(local|dev|development|staging|prod|production))"
    r"(\.(bak|backup|old|orig)|~)?$",  # A backup holds the same.
    re.IGNORECASE,
)
# Git sets these for its hooks. With them it would not find the repository from the folder.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def build_package(
    folder: str | os.PathLike[str], include: Sequence[str] = (), exclude: Sequence[str] = ()
) -> bytes:
    """The zip of a tool's folder, with index.js at its root. Nothing is written to disk.

    `include` and `exclude` are those of `McpBoss.deploy`.
    """
    root = tool_folder(folder)
    try:
        _check_entry_point(root, exclude)
        paths = list(_contents(root, exclude))
        _refuse_secrets(root, paths, include)
        archive = io.BytesIO()
        # Packages from npm can be dated 1970, which a zip cannot express.
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as zipped:
            for path in paths:
                _add(zipped, path, path.relative_to(root).as_posix())
    except OSError as error:
        raise ConfigError(f"Cannot package {error.filename or root}: {error.strerror}.") from None
    return archive.getvalue()


def tool_folder(folder: str | os.PathLike[str]) -> Path:
    """The real path of `folder`, which must have an index.js."""
    root = Path(os.path.realpath(os.path.expanduser(folder)))
    if not os.path.isdir(root):
        raise ConfigError(f"{root} is not a folder. Give the one that holds the tool's index.js.")
    if not os.path.isfile(root / "index.js"):
        raise ConfigError(f"{root} has no index.js, which is where a hosted tool starts.")
    return root


def _check_entry_point(root: Path, exclude: Sequence[str]) -> None:
    entry = root / "index.js"
    if _matches("index.js", exclude):
        raise ConfigError("index.js cannot be excluded, since a hosted tool starts there.")
    if not _is_packaged(entry.resolve(), root, exclude):
        raise ConfigError(f"{entry} is a link to a file that would not be uploaded. Copy it there.")
    with entry.open("rb") as source:
        if not _SCHEMA.search(source.read(MAX_SIZE)):
            _warn(f'{entry} has neither "export const schema =" nor "module.exports.schema =".')


def _is_packaged(path: Path, root: Path, exclude: Sequence[str]) -> bool:
    """The official SDK's rule: nothing hidden, and no zip or Thumbs.db at the top."""
    if not path.is_relative_to(root):
        return False
    hidden = any(part.startswith(".") for part in path.relative_to(root).parts)
    litter = path.parent == root and (path.suffix == ".zip" or path.name == "Thumbs.db")
    return not (hidden or litter or _matches(path.relative_to(root).as_posix(), exclude))


def _matches(name: str, patterns: Sequence[str]) -> bool:
    """Whether a pattern fits this path within the folder, or a folder above it."""
    wanted = (posixpath.normpath(pattern.replace(os.sep, "/")) for pattern in patterns)
    return any(name == one or fnmatch(name, one) or fnmatch(name, f"{one}/*") for one in wanted)


def _contents(root: Path, exclude: Sequence[str]) -> Iterator[Path]:
    size, folders = 0, [root]
    while folders:
        for path in sorted(folders.pop().iterdir()):
            if not _is_packaged(path, root, exclude):
                continue
            status, target = path.lstat(), Path(os.path.realpath(path))
            if target != path and not _is_packaged(target, root, exclude):  # a link, or a junction
                _warn(f"{path} was left out: it is a link to something that is not uploaded.")
                continue
            if stat.S_ISDIR(status.st_mode) and target == path:
                folders.append(path)
            elif target == path and not stat.S_ISREG(status.st_mode):
                continue  # a pipe or a socket, whose reading might never end
            size += status.st_size
            if size > MAX_SIZE:
                raise ConfigError(f"{root} holds over {MAX_SIZE:,} bytes. Is it the tool's folder?")
            yield path


def _add(zipped: zipfile.ZipFile, path: Path, name: str) -> None:
    target = Path(os.path.realpath(path))
    try:
        if target == path:
            zipped.write(path, name)
            return
        link = zipfile.ZipInfo(name)
        link.create_system = 3  # Unix, whose mode bits mark a link
        link.external_attr = (stat.S_IFLNK | 0o777) << 16
        # Relative, so that it still leads somewhere once unpacked.
        zipped.writestr(link, Path(os.path.relpath(target, path.parent)).as_posix())
    except UnicodeEncodeError:
        raise ConfigError(f"Cannot package {excerpt(str(path))}: its name is not UTF-8.") from None


def _refuse_secrets(root: Path, paths: list[Path], include: Sequence[str]) -> None:
    if "*" in include:
        return
    # Other people's packages are full of test keys, which would bury the one that matters.
    inside = (path.relative_to(root) for path in paths if not path.is_dir())
    own = sorted(path.as_posix() for path in inside if "node_modules" not in path.parts)
    ignored = _ignored_by_git(root, own)
    if "index.js" in ignored:  # A build's output is ignored as a whole.
        ignored.clear()
    doubtful = [name for name in own if name in ignored or _SECRET_FILE.search(name)]
    refused = [name for name in doubtful if not _matches(name, include)]
    if refused:
        raise ConfigError(
            "Nothing was uploaded. These files look like secrets, or git ignores them: "
            f"{excerpt(', '.join(refused), 2000)}. Name each in exclude= or include= (--exclude, "
            "--include). Secrets belong in the tool's env= (--env)."
        )


def _ignored_by_git(root: Path, names: list[str]) -> set[str]:
    """Each repository is asked about its own files, since git refuses a path in a submodule."""
    folders = {folder for name in names for folder in PurePosixPath(name).parents}
    repositories = {folder for folder in folders if _is_repository(root / folder)}
    if any(map(_is_repository, root.parents)):
        repositories.add(PurePosixPath("."))
    # By repository and a path in it, the names that are ignored if that path is.
    questions: dict[PurePosixPath, dict[str, list[str]]] = {one: {} for one in repositories}
    for name in names:
        path = PurePosixPath(name)
        for folder in PurePosixPath(name).parents:
            if folder in repositories:
                questions[folder].setdefault(str(path.relative_to(folder)), []).append(name)
                path = folder  # The next repository up is asked whether it ignores this one.
    ignored = set()
    for folder, by_path in questions.items():
        for path_in_it in _check_ignore(root / folder, by_path):
            ignored.update(by_path[path_in_it])
    return ignored


def _is_repository(folder: Path) -> bool:
    """In a submodule or a worktree, .git is a file."""
    return os.path.isfile(folder / ".git/HEAD") or os.path.isfile(folder / ".git")


def _check_ignore(folder: Path, paths: Iterable[str]) -> list[str]:
    # A repository's fsmonitor setting would run a program.
    command = ["git", "-c", "core.fsmonitor=false", "check-ignore", "--stdin", "-z"]
    listed = os.fsencode("\0".join(paths))
    env = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    try:
        done = subprocess.run(
            command, cwd=folder, env=env, input=listed, capture_output=True, timeout=10
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        problem = str(error)
    else:
        if done.returncode in (0, 1):  # 1 means that none is ignored
            return os.fsdecode(done.stdout).split("\0")[:-1]
        problem = os.fsdecode(done.stderr)
    raise ConfigError(
        f"Nothing was uploaded, since git cannot say what it ignores in {folder}: "
        f'{excerpt(problem, 500)}\nTo upload without any check for secrets, give include="*" '
        "(--include '*')."
    )


def _warn(message: str) -> None:
    warnings.warn(excerpt(message, 2000), MCPWarning, stacklevel=2)
