import collections
import random
import socket
import subprocess
import sys
import time
import tracemalloc

import jsonschema
import pytest

import mcpkit.schema.full
from mcpkit.schema import Schema
from mcpkit.schema.quick import Budget, QuickCompiler, all_pass, passes


def field(schema, **more):
    return Schema({"type": "object", "properties": {"x": schema, "n": {"type": "integer"}}, **more})


def test_nested_field_is_named_and_secret_values_are_not_shown():
    schema = field({"items": {"properties": {"password": {"minLength": 9}}}})
    assert schema.problem({"x": [{"password": "hunter2"}]}) == (
        "x[0].password: the value is too short"
    )


def test_local_references_and_older_dialects_work():
    draft7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
    schema = field({"items": [{"$ref": "#/properties/n"}]}, **draft7)
    assert schema.problem({"x": [1]}) is None
    assert schema.problem({"x": ["a"]}) == "x[0]: 'a' is not of type 'integer'"


def test_remote_reference_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/schema"
        assert field({"$ref": url}).problem({"x": 1}) is None
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": "^(a+)+$"}, "a" * 100 + "!"),
        ({"pattern": r"^\p{L}+$"}, "é"),
        ({"not": {"pattern": "^b"}}, "a"),
        ({"oneOf": [{"pattern": "^a"}, {"pattern": "^b"}]}, "a"),
        (
            {"patternProperties": {"^(a+)+$": {}}, "additionalProperties": False},
            {"a" * 99 + "!": 1},
        ),
        ({"$schema": "https://json-schema.org/draft/2020-12/schema", "pattern": "^b"}, "a"),
    ],
)
def test_patterns_are_left_to_the_server_and_the_rest_is_still_checked(schema, value):
    assert field(schema).problem({"x": value}) is None
    assert field(schema).problem({"x": value, "n": "a"}) == "n: 'a' is not of type 'integer'"


def test_our_own_schemas_apply_their_patterns():
    assert Schema({"pattern": "^b"}, trusted=True).problem("a") == "'a' does not match '^b'"


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": "^(a|a)+$"}, "a" * 60 + "!"),
        ({"patternProperties": {"^(a|a)+$": {}}}, {"a" * 60 + "!": 1}),
        (
            {"additionalProperties": False, "patternProperties": {"^(a|a)+$": {}}},
            {"a" * 60 + "!": 1},
        ),
    ],
)
def test_our_own_pattern_cannot_backtrack_for_ever(schema, value, monkeypatch):
    monkeypatch.setattr(mcpkit.schema.full, "_SECONDS_FOR_A_PATTERN", 0.05)
    assert Schema(schema, trusted=True).problem(value) == "the value is too costly to check"


@pytest.mark.parametrize("trusted", [True, False])
@pytest.mark.parametrize(
    "more", [{}, {"enum": ["a"]}, {"allOf": [{"type": "string"}]}, {"not": {"const": "b"}}]
)
def test_nullable_allows_null_and_nothing_else(trusted, more):
    schema = Schema({"items": {"type": "string", "nullable": True, **more}}, trusted=trusted)
    assert schema.problem([None, "a"]) is None
    assert schema.problem([None, 1]) == "[1]: 1 is not of type 'string'"
    assert Schema({"type": "string", "nullable": False}, trusted=trusted).problem(None)


def test_nullable_does_not_make_null_ambiguous():
    branches = [{"type": "string", "nullable": True}, {"type": "null"}]
    assert Schema({"oneOf": branches}).problem(None) is None


def test_a_price_is_a_multiple_of_a_cent():
    schema = Schema({"multipleOf": 0.01})
    assert [schema.problem(price) for price in (0.07, 19.99, 5)] == [None] * 3
    assert schema.problem(0.075) == "0.075 is not a multiple of 0.01"


def test_schema_that_would_take_for_ever_is_given_up():
    levels = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)}
    assert Schema({"$ref": "#/$defs/0", "$defs": {**levels, "60": {}}}).problem(1) is None
    assert Schema({"$ref": "#"}).problem(1) is None


@pytest.mark.parametrize("dialect", [{}, {"$schema": "http://json-schema.org/draft-07/schema#"}])
def test_a_deep_tree_of_alternatives_is_checked_in_full(dialect):
    def node(kind):
        return {"type": "object", "properties": {"of": {"$ref": "#"}, "op": {"const": kind}}}

    schema = Schema({**dialect, "anyOf": [node("-"), node("+"), {"type": "null"}]}, trusted=True)
    good, bad = None, 7
    for _ in range(50):
        good, bad = {"op": "+", "of": good}, {"op": "+", "of": bad}
    assert schema.problem(good) is None
    assert "not valid under any" in schema.problem(bad)


def nested_unevaluated(depth):
    schema = {"properties": {"a": {"type": "integer"}}}
    for _ in range(depth):
        schema = {"allOf": [schema], "unevaluatedProperties": False}
    return schema


def doubling_references(depth):
    """jsonschema follows these, for `unevaluatedProperties`, without applying any keyword."""
    levels = {
        str(n): dict.fromkeys(["$ref", "$dynamicRef"], f"#/$defs/{n + 1}") for n in range(depth)
    }
    return {"unevaluatedProperties": False, **levels["0"], "$defs": {**levels, str(depth): {}}}


MANY = range(100_000)
META = "https://json-schema.org/draft/2020-12/schema"
# Unbounded, each of these takes minutes or more.
COSTLY = {
    "unevaluated nested": (nested_unevaluated(30), {"a": 1}),
    "unevaluated references": (doubling_references(60), {}),
    "unevaluated items": ({"items": {}, "unevaluatedItems": False}, [0] * 500_000),
    "unevaluated members": (
        {"additionalProperties": True, "unevaluatedProperties": False},
        dict.fromkeys(map(str, range(300_000))),
    ),
    "many branches": ({"allOf": [{"items": {"minimum": 0}}] * 20_000}, list(MANY)),
    "contains": ({"contains": {"allOf": [True] * 50_000}}, list(MANY)),
    "long chain": ({"$defs": {str(n): {"$ref": f"#/$defs/{n + 1}"} for n in range(5000)},
                    "$ref": "#/$defs/0"}, 1),
}  # fmt: skip


@pytest.mark.parametrize("name", COSTLY)
def test_past_its_budget_a_client_lets_the_value_pass(name, monkeypatch):
    monkeypatch.setattr(mcpkit.schema, "_UNTRUSTED_SECONDS_PER_CHARACTER", 0)
    monkeypatch.setattr(mcpkit.schema, "_UNTRUSTED_SECONDS", 0.05)
    schema, value = COSTLY[name]
    assert Schema(schema).problem(value) is None


@pytest.mark.parametrize("name", ["unevaluated nested", "unevaluated references", "long chain"])
def test_past_its_budget_a_server_refuses_the_value(name, monkeypatch):
    monkeypatch.setattr(mcpkit.schema, "_TRUSTED_SECONDS_PER_CHARACTER", 0)
    monkeypatch.setattr(mcpkit.schema, "_TRUSTED_SECONDS", 0.05)
    schema, value = COSTLY[name]
    assert Schema(schema, trusted=True).problem(value) == "the value is too costly to check"


def test_a_schema_that_ran_out_of_time_does_not_stall_later_checks(monkeypatch):
    def noting(seconds, *more):
        allowed.append(seconds)
        return Budget(seconds, *more)

    schema, allowed = Schema(nested_unevaluated(30)), []
    monkeypatch.setattr(mcpkit.schema, "Budget", noting)
    assert [schema.problem({"a": 1}) for _ in range(4)] == [None] * 4
    assert allowed == pytest.approx([0.2, 0.02, 0.002, 0.002])


def test_a_callers_short_deadline_ends_one_check_and_spoils_no_other():
    schema = Schema({"type": "integer"})
    assert [schema.problem("a", seconds=0) for _ in range(20)] == [None] * 20
    assert schema.problem("a") == "'a' is not of type 'integer'"


def test_the_first_refusal_does_not_pay_for_loading_jsonschema(monkeypatch):
    def slow_to_load():
        busy_until = time.thread_time() + 0.3
        while time.thread_time() < busy_until:
            pass
        return load()

    load = mcpkit.schema.full._meta_schemas
    monkeypatch.setattr(mcpkit.schema.full, "_meta_schemas", slow_to_load)
    assert Schema({"type": "integer"}).problem("a") == "'a' is not of type 'integer'"


def test_a_large_valid_value_earns_the_time_that_it_needs(monkeypatch):
    monkeypatch.setattr(mcpkit.schema, "_TRUSTED_SECONDS", 0.001)
    schema = Schema({"items": {"oneOf": [{"type": "string"}]}}, trusted=True)
    assert schema.problem(["some twenty letters"] * 3000) is None


@pytest.mark.parametrize("beyond_the_quick_check", [{}, {"not": False}])
def test_a_long_enum_against_a_long_list_is_checked_in_full(beyond_the_quick_check):
    names = [f"name {n}" for n in range(5000)]
    schema = Schema({"items": {"enum": names, **beyond_the_quick_check}}, trusted=True)
    assert schema.problem(names) is None
    assert schema.problem([*names, "x"]).startswith("[5000]: 'x' is not one of ['name 0', ")


def test_unique_items_are_found_without_comparing_every_pair():
    schema, rows = Schema({"uniqueItems": True}, trusted=True), [{"n": n} for n in range(20_000)]
    assert schema.problem([*rows, {"n": True}]) is None
    assert schema.problem([*rows, {"n": 7.0}]) == "the value has non-unique elements"
    meta = Schema({"$ref": META}, trusted=True)
    assert "is not" in meta.problem({"type": rows})


@pytest.mark.parametrize("union", ["anyOf", "oneOf"])
def test_refusing_a_large_value_keeps_few_errors(union):
    branches = [{"type": "array", "items": {"type": "integer"}}, *[{"type": "null"}] * 12]
    schema, value = Schema({union: branches}, trusted=True), ["a" * 60] * 15_000
    assert schema.problem(1)
    tracemalloc.start()
    try:
        assert schema.problem(value) == "[0]: the value is not of type 'integer'"
        assert tracemalloc.get_traced_memory()[1] < 8_000_000
    finally:
        tracemalloc.stop()


def test_a_valid_value_of_a_usual_schema_needs_no_jsonschema():
    program = """if True:
        import sys
        from mcpkit.schema import Schema
        row = {"type": "object", "additionalProperties": False, "required": ["id"], "properties": {
            "id": {"type": "string", "format": "uuid", "pattern": "^a", "minLength": 1},
            "kind": {"enum": ["a", "b"], "default": "a", "x-order": 1},
            "next": {"anyOf": [{"$ref": "#/$defs/Row"}, {"type": "null"}]}}}
        schema = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Rows",
                  "items": {"allOf": [{"$ref": "#/$defs/Row"}]}, "$defs": {"Row": row}}
        value = [{"id": "a", "kind": "b", "next": {"id": "ab", "next": None}}]
        assert Schema(schema).problem(value) is None
        del row["properties"]["id"]["pattern"]
        assert Schema(schema, trusted=True).problem(value) is None
        assert "jsonschema" not in sys.modules"""
    subprocess.run([sys.executable, "-c", program], check=True)


DIALECTS = [
    jsonschema.Draft4Validator,
    jsonschema.Draft6Validator,
    jsonschema.Draft7Validator,
    jsonschema.Draft201909Validator,
    jsonschema.Draft202012Validator,
]
SCALARS = [None, True, False, 0, 1, 1.0, 1.5, 2, "", "a", "ab"]
TYPES = ["string", "integer", "number", "boolean", "null", "array", "object"]
KEYWORDS = sorted({keyword for dialect in DIALECTS for keyword in dialect.VALIDATORS})


def random_value(rng, depth=2):
    kind, size = rng.randrange(4 if depth else 2), rng.randrange(3)
    if kind == 2:
        return [random_value(rng, depth - 1) for _ in range(size)]
    if kind == 3:
        return {name: random_value(rng, depth - 1) for name in rng.sample("abc", size)}
    return rng.choice(SCALARS)


def random_rule(rng, keyword, depth):
    def part():
        return random_schema(rng, depth - 1)

    if keyword in ("properties", "patternProperties", "dependentSchemas", "dependencies"):
        return {name: part() for name in rng.sample("abc", 2)}
    if keyword in ("anyOf", "allOf", "oneOf", "prefixItems"):
        return [part(), part()]
    if keyword.startswith(("min", "max", "exclusive")):
        return rng.choice([0, 1, 2, True] if keyword.startswith("exclusive") else [0, 1, 2])
    plain = {
        "type": rng.choice([rng.choice(TYPES), rng.sample(TYPES, 3)]),
        "required": rng.sample("abc", 1),
        "dependentRequired": {"a": ["b"]},
        "enum": [random_value(rng, 1) for _ in range(4)],
        "const": random_value(rng, 1),
        "multipleOf": 2,
        "uniqueItems": True,
        "pattern": "b",
        "format": "date",
        **dict.fromkeys(["$ref", "$dynamicRef"], "#/definitions/it"),
    }
    return plain[keyword] if keyword in plain else part()


def random_schema(rng, depth):
    usual = ["type", "properties", "items", "anyOf", "$ref", "minimum", "exclusiveMinimum"]
    keywords = {rng.choice(rng.choice([usual, KEYWORDS])) for _ in range(3 if depth else 0)}
    return {k: random_rule(rng, k, depth) for k in sorted(keywords) if k != "$recursiveRef"}


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.__name__)
def test_the_quick_check_never_accepts_what_jsonschema_refuses(dialect):
    rng, verdicts = random.Random(dialect.__name__), collections.Counter()
    for _ in range(400):
        shared = {"type": rng.sample(TYPES, 4), "items": {"maximum": 1}}
        schema = {"$schema": dialect.META_SCHEMA["$schema"], "definitions": {"it": shared}}
        schema |= random_schema(rng, rng.choice([1, 2, 3]))
        budget = Budget(60, None, None)
        quick = QuickCompiler(schema, True)
        ours, theirs = Schema(schema, trusted=True), dialect(schema)
        for value in [random_value(rng) for _ in range(10)]:
            is_valid, is_certain = (
                theirs.is_valid(value),
                passes(quick.check, value, budget),
            )
            budget.followed.clear()
            assert is_valid or not is_certain, (schema, value)
            assert is_valid == is_certain or not quick.is_exact, (schema, value)
            copies = [value] * 16  # enough to be checked column by column
            assert all_pass(quick.check, copies, budget) == is_certain, (schema, value)
            budget.followed.clear()
            assert (ours.problem(value) is None) == is_valid, (schema, value)
            verdicts[is_valid, is_certain] += 1
    assert min(verdicts[True, True], verdicts[True, False], verdicts[False, False]) > 300


def test_a_reference_inside_another_id_is_resolved_there():
    inner = {"$id": "urn:inner", "$defs": {"n": {"type": "integer"}, "m": {"$ref": "#/$defs/n"}}}
    schema = {"$ref": "#/$defs/inner/$defs/m", "$defs": {"inner": inner, "n": {}}}
    assert Schema(schema, trusted=True).problem("a") == "'a' is not of type 'integer'"


def test_invalid_schema_refuses_nothing():
    assert Schema({"required": "name"}).problem({"name": 1}) is None


def test_a_slip_in_a_schema_leaves_its_other_parts_in_force():
    schema = field({"$ref": "#/nowhere"}, **{"$defs": {"odd": {"required": "name"}}})
    assert schema.problem({"x": 1}) is None
    assert schema.problem({"n": "a"}) == "n: 'a' is not of type 'integer'"


def test_a_client_enforces_a_very_large_schema_and_a_very_large_value(monkeypatch):
    monkeypatch.setattr(mcpkit.schema, "_UNTRUSTED_SECONDS", 0.001)
    members = {f"m{n}": {"type": "integer", "description": "A number."} for n in range(5000)}
    assert Schema({"properties": members}).problem({"m4999": "a"}).startswith("m4999: ")
    row = {"properties": {"amount": {"minimum": 0}}}
    schema = Schema({"items": {"$ref": "#/$defs/row"}, "$defs": {"row": row}})
    rows = [{"amount": n, "for": "something of a usual length"} for n in range(20_000)]
    assert schema.problem([*rows, {"amount": -1}]).startswith("[20000].amount: ")


@pytest.mark.parametrize(
    "odd",
    [{"id": True}, {"id": 1.5}, {}, {"id": 1, "more": 1}, {"id": 1, "tags": ["a", None]}, None],
    ids=str,
)
def test_one_odd_row_among_many_is_found(odd):
    tags = {"anyOf": [{"type": "array", "items": {"type": "string"}}, {"type": "null"}]}
    row = {"type": "object", "properties": {"id": {"type": "integer"}, "tags": tags}}
    schema = Schema({"items": {**row, "required": ["id"], "additionalProperties": False}})
    rows = [{"id": n, "tags": ["a"] if n % 2 else None} for n in range(50)]
    assert schema.problem(rows) is None
    assert schema.problem([*rows, odd, *rows]).startswith("[50]")


def test_the_end_of_a_pattern_allows_no_last_newline():
    schema = Schema({"pattern": r"^[a-z$]+\$?$"}, trusted=True)
    assert (schema.problem("a$"), bool(schema.problem("a\n"))) == (None, True)
