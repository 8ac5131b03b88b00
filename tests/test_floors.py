"""The shape of the package, as docs/architecture.md draws it."""

import ast
import collections
import functools
import graphlib

from tests.support.paths import ROOT

# From the top.
FLOORS = [
    {"__main__"},
    {"cli", "demo"},
    {"agent", "mew", "boss", "testing"},
    {"__init__"},
    {"config"},
    {"client", "server"},
    {"jsonrpc", "transports", "auth", "journal"},
    {"wire", "storage"},
    {"concurrency"},
]
KEPT_APART = {"agent", "mew", "boss", "testing", "client", "server"}
FORBIDDEN = {"asyncio", "anyio", "httpx", "pydantic"}
NAMED_TUPLE_API = {"_asdict", "_fields", "_make", "_replace"}
SOURCES = sorted(path.relative_to(ROOT) for path in (ROOT / "mcpkit").rglob("*.py"))


def part_of(source):
    return source.parts[1].removesuffix(".py")


PARTS = set(map(part_of, SOURCES))


def floor(part):
    """Whatever is not listed is the shared vocabulary, at the bottom."""
    return next((depth for depth, parts in enumerate(FLOORS) if part in parts), len(FLOORS))


@functools.cache
def nodes(source):
    """Its imports, definitions and attributes, at any depth."""
    kinds = (
        ast.Import,
        ast.ImportFrom,
        ast.ClassDef,
        ast.FunctionDef,
        ast.AnnAssign,
        ast.Attribute,
    )
    tree = ast.parse((ROOT / source).read_text("utf-8"))
    return [node for node in ast.walk(tree) if isinstance(node, kinds)]


def imports(source):
    for node in nodes(source):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def may_import(source, name):
    here = part_of(source)
    package, there, *_ = [*name.split("."), "__init__"]
    if package != "mcpkit" or there == here:
        return package not in FORBIDDEN
    if there not in PARTS:
        there = "__init__"
    are_neighbours = floor(there) == floor(here) and here not in KEPT_APART
    return floor(there) > floor(here) or are_neighbours


def test_imports_point_downward():
    pairs = [(source, name) for source in SOURCES for name in imports(source)]
    assert [pair for pair in pairs if not may_import(*pair)] == []


def is_private(name):
    return name.startswith("_") and not name.endswith("_") and name not in NAMED_TUPLE_API


def foreign_private_names(source):
    """Those that it imports, or uses without defining them. A subclass may use its base's."""
    defined, used = set(), set()
    for node in nodes(source):
        if isinstance(node, ast.FunctionDef):
            defined.add(node.name)
        elif isinstance(node, ast.AnnAssign):
            defined.add(ast.unparse(node.target))
        elif isinstance(node, ast.Attribute) and is_private(node.attr):
            if ast.unparse(node.value) not in ("self", "cls", "super()"):
                used.add(node.attr)
            elif isinstance(node.ctx, ast.Store):
                defined.add(node.attr)
    imported = {name for name in imports(source) if any(map(is_private, name.split(".")[1:]))}
    return (used - defined) | imported


def test_only_the_modules_that_the_manual_names_use_private_members_of_others():
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    explained = page.partition("## What is not public API")[2]
    found = {}
    for source in SOURCES:
        if f"| `{source.relative_to('mcpkit').as_posix()}` |" not in explained:
            found[source] = foreign_private_names(source)
    assert {source: names for source, names in found.items() if names} == {}


def test_no_import_circle():
    modules = {".".join(s.with_suffix("").parts).removesuffix(".__init__"): s for s in SOURCES}
    needs = {
        module: {name if name in modules else name.rpartition(".")[0] for name in imports(source)}
        for module, source in modules.items()
    }
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) > len(modules)


def test_no_two_classes_share_a_name():
    names = collections.Counter(
        node.name
        for source in SOURCES
        for node in nodes(source)
        if isinstance(node, ast.ClassDef) and node.col_offset == 0
    )
    assert [name for name, count in names.items() if count > 1] == []
