import ast
import inspect
import runpy
import shlex
import subprocess
import sys
import types
import typing

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import mcpkit
from mcpkit.cli import main
from mcpkit.demo import server as demo
from mcpkit.stubs.drift import changes
from mcpkit.stubs.hints import ToolHints
from mcpkit.stubs.source import module_source
from tests.support import odd_tools

DEMO = shlex.join([sys.executable, "-m", "mcpkit.demo"])
TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def stubs(*words):
    return CliRunner().invoke(main, ["stubs", DEMO, *map(str, words)], catch_exceptions=False)


def tool(name="f", required=(), **properties):
    return mcpkit.Tool(name=name, inputSchema={"properties": properties, "required": [*required]})


def loaded(source):
    names = {"__name__": "stubs"}
    exec(compile(source.encode(), "stubs.py", "exec"), names)
    return names


def test_the_command_writes_a_module_that_works_and_checks_it(tmp_path):
    path = tmp_path / "demo_tools.py"
    subprocess.run([sys.executable, "-m", "mcpkit", "stubs", DEMO, "-o", path], check=True)
    with mcpkit.connect(demo) as client:
        tools = runpy.run_path(str(path))["Tools"](client)
        assert tools.measure(text="a b").json() == {"words": 2, "characters": 3}
        assert tools.count(to=0).text == "Counted to 0."

    # As a formatter and an editor on Windows would leave it.
    rewritten = ast.unparse(ast.parse(path.read_text("utf-8")))
    path.write_text(rewritten, "utf-8-sig", newline="\r\n")
    assert stubs("-o", path, "--check").exit_code == 0

    stale = rewritten.replace("to: int", "to: str")
    path.write_text(stale, "utf-8")
    done = stubs("-o", path, "--check")
    assert done.exit_code == 1
    assert "tool count: argument to was str (required), and is now int (required)" in done.stdout
    assert path.read_text("utf-8") == stale


def test_a_file_of_the_users_own_is_not_overwritten(tmp_path):
    path = tmp_path / "app.py"
    assert "--check needs" in stubs("-o", path, "--check").stderr
    path.write_text("mine = 1")
    assert "was not written by this command" in stubs("-o", path).stderr
    assert path.read_text() == "mine = 1"


def test_each_kind_of_drift_is_named():
    def place(**members):
        return {"properties": members}

    old = [tool("gone"), tool("told"), tool(a=TEXT, b=TEXT, at=place(x=TEXT))]
    told = mcpkit.Tool(tool("told"), description="News.")
    new = [tool("new"), told, tool(required=["a"], a=TEXT, c=NUMBER, at=place(x=NUMBER))]
    assert changes(module_source(old), module_source(new)) == [
        "tool gone was removed",
        "tool new was added",
        "type FAt: member x was NotRequired[str], and is now NotRequired[float]",
        "tool f: argument a was str (optional), and is now str (required)",
        "tool f: argument b was removed",
        "tool f: argument c was added, as float (optional)",
        "tool told: its description changed",
    ]
    assert module_source(old) == module_source(old[::-1])
    assert changes(module_source([tool("a-b")]), module_source([tool("a.b")]))


def test_a_servers_names_and_descriptions_stay_text():
    names = loaded(module_source(odd_tools.TOOLS))
    sent = []
    tools = names["Tools"](types.SimpleNamespace(call=lambda *call: sent.append(call) or {}))
    for method in (getattr(tools, name) for name in dir(tools) if name[0] != "_"):
        parameters = inspect.signature(method).parameters
        method(**{name: [] for name in parameters if name not in ("nested", "tree", "_others")})
        assert typing.get_type_hints(method)
    assert sorted(name for name, _ in sent) == sorted(odd_tools.NAMES)
    assert all(sorted(arguments) == sorted(odd_tools.NAMES) for _, arguments in sent)
    assert 'raise SystemExit("ran")' in tools.list_.__doc__


@settings(max_examples=30)
@given(st.text(), st.text(), st.text())
def test_any_text_gives_a_module_that_loads(name, member, description):
    inner = {"properties": {member: {"enum": [member], "description": description}}}
    odd = mcpkit.Tool(name=name, description=description, inputSchema={"properties": {name: inner}})
    tools = loaded(module_source([odd]))["Tools"]
    [method] = [value for key, value in vars(tools).items() if key[0] != "_"]
    assert len(inspect.signature(method).parameters) == 2


@pytest.mark.parametrize(
    ("schema", "source"),
    [
        ({"type": ["integer", "null"]}, "int | None"),
        ({"type": "string", "nullable": True}, "str | None"),
        ({"enum": ["a", 1, None]}, "Literal['a', 1] | None"),
        ({"type": "number", "enum": [0.5]}, "float"),
        ({"const": True}, "Literal[True]"),
        ({"oneOf": [TEXT, {"type": "array", "items": NUMBER}]}, "str | list[float]"),
        ({"anyOf": [TEXT, {}]}, "Any"),
        ({"type": "string", "anyOf": [{"format": "date"}, {"format": "time"}]}, "str"),
        ({"type": "object", "additionalProperties": NUMBER}, "dict[str, float]"),
        ({"type": "array", "prefixItems": [TEXT], "items": NUMBER}, "list[Any]"),
        ({"allOf": [{"$ref": "#/properties/b"}]}, "str"),
        ({"$ref": "#/properties/c/anyOf/1"}, "float"),
        ({"$ref": "#/properties/a"}, "Any"),
        ({"$ref": "https://example.com/schema"}, "Any"),
        ({"type": 5, "required": True, "properties": [], "anyOf": 1}, "Any"),
        (True, "Any"),
    ],
)
def test_a_schema_becomes_the_nearest_type(schema, source):
    hint = ToolHints(tool(a=schema, b=TEXT, c={"anyOf": [TEXT, NUMBER]})).arguments["a"].hint
    assert hint.source == source
    assert hint.value == eval(source, vars(typing))


def test_arguments_are_found_behind_references_and_in_branches():
    base = {"properties": {"a": TEXT}, "required": ["a"]}
    schema = {"$ref": "#/$defs/base", "$defs": {"base": base}, "oneOf": [tool(b=TEXT).input_schema]}
    arguments = ToolHints(mcpkit.Tool(inputSchema=schema)).arguments
    assert {name: member.required for name, member in arguments.items()} == {"a": True, "b": False}


def test_a_schema_that_doubles_at_each_level_gives_a_small_module():
    def level(n):
        below = {"$ref": f"#/properties/p{n - 1}"}
        many = [
            {"type": "array", "items": below},
            {"type": "object", "additionalProperties": below},
        ]
        return {"anyOf": many}

    levels = {f"p{n}": level(n) for n in range(200)}
    for properties in (levels, dict(reversed(levels.items()))):
        assert len(source := module_source([tool(**properties)])) < 200_000
        assert loaded(source)
