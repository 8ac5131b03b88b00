"""What is public stays public. public_api.txt records it, so that no change goes unnoticed.

After adding to it on purpose: python -m tests.test_public_api > tests/public_api.txt
A line may gain optional parameters, and may never go.
"""

import ast
import enum
import functools
import importlib
import inspect
import itertools
import sys
import typing
from pathlib import Path

import click

import mcpkit
from mcpkit.boss import McpBoss
from mcpkit.cli import main

PACKAGES = ("mcpkit", "mcpkit.agent", "mcpkit.mew", "mcpkit.boss", "mcpkit.testing")
EXPORTED = {
    f"{package.__name__}.{name}": getattr(package, name)
    for package in map(importlib.import_module, PACKAGES)
    for name in package.__all__
}
# Users never make these, so their constructors are not public, and may take internal types.
MADE_BY_MCPKIT = {
    "mcpkit.Batch",
    "mcpkit.Call",
    "mcpkit.Context",
    "mcpkit.JournalEntry",
    "mcpkit.ServerCall",
    "mcpkit.Task",
    "mcpkit.Toolbox",
    "mcpkit.UserOAuth",
    "mcpkit.WSGIApplication",
    "mcpkit.boss.Api",
}
# Methods of public classes that only mcpkit calls.
CALLED_BY_MCPKIT = {"mcpkit.Call.with_options", "mcpkit.Receiver.on_data"}
# Protocols that describe a class which their module cannot import, and what the reference shows.
STAND_INS = {
    "Local": "Server",
    "LoginAuth": "OAuth | UserOAuth",
    "_Dataclass": "dataclass",
    "_Model": "pydantic.BaseModel",
    "_Session": "requests.Session",
}
_PLAIN_BASES = (object, BaseException, Exception)


def is_hidden(kind):
    """A class of ours that shows only through those that derive from it."""
    return kind.__module__.startswith("mcpkit.") and kind not in EXPORTED.values()


def members(kind):
    """Its own, apart from the fields that its signature shows."""
    bases = itertools.takewhile(is_hidden, kind.__mro__[1:])
    names = {name for one in (kind, *bases) for name in vars(one) if name[0] != "_"}
    return sorted(names - set(getattr(kind, "__dataclass_fields__", ())))


def public_things():
    for path, thing in EXPORTED.items():
        yield path, thing
        for name in members(thing) if inspect.isclass(thing) else ():
            if f"{path}.{name}" not in CALLED_BY_MCPKIT:
                yield f"{path}.{name}", getattr(thing, name)


def parameters(function):
    """Without annotations, which each Python prints in its own way."""
    signature = inspect.signature(function)
    bare = [
        one.replace(annotation=one.empty, default=_shown(one.default))
        for one in signature.parameters.values()
        if one.name not in ("self", "cls")
    ]
    return str(inspect.Signature(bare)).replace("=Ellipsis", "=...")


def _shown(default):
    plain = (type(None), bool, int, float, str, tuple)
    return default if default is inspect.Parameter.empty or isinstance(default, plain) else ...


def describe(path, thing):
    if inspect.isclass(thing):
        bases = [base.__name__ for base in promised_bases(thing)]
        takes = parameters(thing.__init__) if _has_constructor(path, thing) else ""
        return f"class {path}{takes}{': ' if bases else ''}{', '.join(bases)}"
    return path + (parameters(thing) if inspect.isroutine(thing) else "")


def promised_bases(kind):
    return [base for base in kind.__mro__[1:] if _is_promised(base)]


def _is_promised(base):
    return base in EXPORTED.values() or (base.__module__ == "builtins" and base not in _PLAIN_BASES)


def _has_constructor(path, kind):
    if getattr(kind, "_is_protocol", False) or issubclass(kind, enum.Enum):
        return False
    # Context's constructor was recorded in a release, so it stays.
    return inspect.isfunction(kind.__init__) and path not in MADE_BY_MCPKIT - {"mcpkit.Context"}


def commands(path, command):
    words = (word for one in command.params for word in (*one.opts, *one.secondary_opts))
    yield " ".join(["$", path, *(word if word[0] == "-" else word.upper() for word in words)])
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in sorted(command.list_commands(context)):
            yield from commands(f"{path} {name}", command.get_command(context, name))


def attributes():
    """Those that only an instance has, and that hold more of the API. Nothing is connected."""
    boss = McpBoss(org_id="acme", api_key="unused")
    for owner, name in [
        (mcpkit.Client(["unused"]), "tools"),
        (mcpkit.ClientGroup([]), "tools"),
        (boss, "api"),
    ]:
        with owner:
            yield f"{_path_of(type(owner))}.{name}: {_path_of(type(getattr(owner, name)))}"
    for name in ("__contains__", "__dir__", "__getattr__", "__getitem__", "__iter__"):
        yield describe(f"mcpkit.Toolbox.{name}", vars(mcpkit.Toolbox)[name])


def _path_of(kind):
    return next(path for path, thing in EXPORTED.items() if thing is kind)


def record():
    names = [describe(*named) for named in public_things()]
    return [*names, *attributes(), *commands("mcpkit", main)]


@functools.cache
def names_in(module):
    """A module's names, with those that it has only for type checkers."""
    names = dict(vars(sys.modules[module]))
    for node in ast.parse(inspect.getsource(sys.modules[module])).body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            exec(ast.unparse(node.body), names)
    return names


def annotations(path, thing):
    """Each one that a user meets, with the module in which it was written."""
    thing = thing.fget if isinstance(thing, property) else thing
    if not inspect.isclass(thing):
        owners = [thing] if inspect.isroutine(thing) else []
    else:
        owners = [] if path in MADE_BY_MCPKIT else [thing, thing.__init__]
    for owner in owners:
        for name, hint in getattr(owner, "__annotations__", {}).items():
            if name[0] != "_":
                yield hint, owner.__module__


def classes_in(hint, module):
    """Aliases and the keywords of a TypedDict are spelled out."""
    if isinstance(hint, typing.ForwardRef):
        hint, module = hint.__forward_arg__, hint.__forward_module__ or module
    if isinstance(hint, str):
        hint = eval(hint, names_in(module))
    origin = typing.get_origin(hint) or hint
    if typing.is_typeddict(hint):
        parts = hint.__annotations__.values()
    elif isinstance(hint, typing.TypeVar):
        parts = [hint.__bound__]
    else:
        parts = hint if isinstance(hint, list) else typing.get_args(hint)
        if inspect.isclass(origin):
            yield origin
    for part in () if origin is typing.Literal else parts:
        yield from classes_in(part, module)


def test_public_names_signatures_and_flags_are_as_recorded():
    assert record() == Path(__file__).with_name("public_api.txt").read_text("utf-8").splitlines()


def test_every_type_in_a_public_signature_is_exported():
    leaks = {
        (path, kind.__name__)
        for path, thing in public_things()
        for hint, module in annotations(path, thing)
        for kind in classes_in(hint, module)
        if is_hidden(kind) and kind.__name__ not in STAND_INS
    }
    assert sorted(leaks) == []


def test_every_public_name_has_a_docstring():
    def is_documented(thing):
        text = inspect.getdoc(thing) if inspect.isroutine(thing) else thing.__doc__
        # A dataclass that has none is given its own signature.
        return text and not text.startswith(f"{getattr(thing, '__name__', '')}(")

    bare = [
        path
        for path, thing in public_things()
        if (callable(thing) or isinstance(thing, property)) and not is_documented(thing)
    ]
    assert bare == []


def test_annotations_resolve_at_run_time():
    """Frameworks that wrap a function, and validators, evaluate its annotations."""
    failures = []
    for path, thing in public_things():
        function = thing
        try:
            if inspect.isclass(thing):
                typing.get_type_hints(thing)
                function = thing.__init__
            if inspect.isfunction(function):
                assert typing.get_type_hints(function).keys() == function.__annotations__.keys()
        except (NameError, TypeError):
            failures.append(path)
    # Batches are imported on first use, so only type checkers know the type that these return.
    assert failures == ["mcpkit.Client.batch", "mcpkit.ClientGroup.batch"]


if __name__ == "__main__":
    print("\n".join(record()))
