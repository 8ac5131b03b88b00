"""What changed between two stub modules. Layout does not count, so a formatter may rewrite one."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from mcpkit.text import excerpt

# A tool or a type, and what is known of it: its arguments or members, its result, its description.
Definitions = dict[str, dict[str, str]]

_DESCRIPTION = "description"
_CODE = "code"


def changes(old_source: str, new_source: str) -> list[str]:
    """A line for each difference. Raises SyntaxError if one of them is not Python."""
    old, new = _definitions(old_source), _definitions(new_source)
    lines = [f"{name} was removed" for name in old if name not in new]
    lines += [f"{name} was added" for name in new if name not in old]
    for name in filter(old.__contains__, new):
        found = list(_differences(old[name], new[name]))
        # The description and the code repeat the signature, so they change along with it.
        repeats = (f"its {_DESCRIPTION} changed", f"its {_CODE} changed")
        causes = [one for one in found if one not in repeats]
        lines += [f"{name}: {one}" for one in causes or found]
    return [excerpt(line, 500) for line in lines]


def _differences(old: dict[str, str], new: dict[str, str]) -> Iterator[str]:
    for part in old | new:
        if old.get(part) == new.get(part):
            continue
        if part in (_DESCRIPTION, _CODE):
            yield f"its {part} changed"
        elif part not in new:
            yield f"{part} was removed"
        elif part not in old:
            yield f"{part} was added, as {new[part]}"
        else:
            yield f"{part} was {old[part]}, and is now {new[part]}"


def _definitions(source: str) -> Definitions:
    found: Definitions = {}
    for node in ast.parse(source).body:
        match node:
            case ast.ClassDef(name="Tools", body=body):
                for method in body:
                    if isinstance(method, ast.FunctionDef) and not method.name.startswith("_"):
                        found[f"tool {method.name}"] = _method(method)
            case ast.ClassDef(name=name, body=body):
                fields = [field for field in body if isinstance(field, ast.AnnAssign)]
                found[f"type {name}"] = {
                    f"member {ast.unparse(field.target)}": ast.unparse(field.annotation)
                    for field in fields
                }
            case ast.Assign(value=ast.Call(args=[ast.Constant(name), ast.Dict(keys, values)])):
                found[f"type {name!s}"] = {
                    f"member {key.value!s}": ast.unparse(value)
                    for key, value in zip(keys, values, strict=True)
                    if isinstance(key, ast.Constant)
                }
    return found


def _method(method: ast.FunctionDef) -> dict[str, str]:
    parts = {}
    for argument, default in zip(method.args.kwonlyargs, method.args.kw_defaults, strict=True):
        need = "required" if default is None else "optional"
        parts[f"argument {argument.arg}"] = f"{_text(argument.annotation)} ({need})"
    return parts | {
        "the result": _text(method.returns),
        _DESCRIPTION: " ".join((ast.get_docstring(method) or "").split()),
        _CODE: "\n".join(map(ast.unparse, method.body[1:])),
    }


def _text(annotation: ast.expr | None) -> str:
    return "untyped" if annotation is None else ast.unparse(annotation)
