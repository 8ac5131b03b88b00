"""The limits in a served function's annotations are published and enforced, or else refused."""

import dataclasses
import datetime
import re
from decimal import Decimal
from typing import Annotated, Any, Literal, TypedDict

import annotated_types as limits
import pydantic
import pytest
from pydantic import Field
from typing_extensions import Unpack

import mcpkit
import mcpkit.schema.full

COLLIDING = [n * (2**61 - 1) for n in range(20_000)]


@dataclasses.dataclass
class Order:
    item: str = Field(min_length=1)
    count: int = Field(2, gt=0)
    tags: list[str] = Field(default_factory=list)  # noqa: RUF009


@pydantic.dataclasses.dataclass
class Checked:
    word: Annotated[str, limits.Predicate(str.islower)]


class Ids(pydantic.BaseModel):
    ids: set[int]


class Cat(TypedDict):
    kind: Literal["cat"]


class Dog(TypedDict):
    kind: Literal["dog"]


def serving(hint, **options):
    """A client of a tool with one parameter, and the values that the tool got."""
    got, server = [], mcpkit.Server("s")

    def take(value):
        got.append(value)

    take.__annotations__["value"] = hint
    server.tool(take, **options)
    return mcpkit.Client(server, validate=False), got


@pytest.mark.parametrize(
    ("hint", "published", "good", "bad"),
    [
        (Annotated[int, Field(gt=0, le=100)], {"exclusiveMinimum": 0, "maximum": 100}, 100, -5000),
        (pydantic.PositiveInt, {"exclusiveMinimum": 0}, 1, 0),
        (Annotated[int, limits.Gt(0)], {"exclusiveMinimum": 0}, 1, "-5000"),
        (Annotated[int | None, limits.Interval(ge=1, lt=9)], {"minimum": 1}, None, 9),
        (Annotated[pydantic.PositiveInt, Field(gt=-9)], {"exclusiveMinimum": 0}, 1, -1),
        (Annotated[pydantic.PositiveInt, Field(gt=9)], {}, 10, 9),
        (pydantic.confloat(multiple_of=0.01), {"multipleOf": 0.01}, 0.07, 0.075),
        (Annotated[Decimal, Field(gt=0)], {"exclusiveMinimum": 0}, "0.01", "-5000"),
        (Annotated[Decimal | None, {"maximum": 0.1}], {"maximum": 0.1}, "0.1", "0.11"),
        (pydantic.condecimal(max_digits=4, decimal_places=2), {}, "99.99", "100"),
        (pydantic.condecimal(decimal_places=2), {"multipleOf": 0.01}, "1.10", "1e999999999"),
        (pydantic.constr(pattern="^a+$", max_length=2), {"maxLength": 2}, "aa", "a\n"),
        (Annotated[set[int], limits.MinLen(2)], {"minItems": 2}, [1, 2], [1, 1]),
        (Annotated[str, Field(description="Who.", min_length=1)], {"description": "Who."}, "a", ""),
        (list[pydantic.PositiveInt], {}, [1], [1, 0]),
        (dict[pydantic.PositiveInt, str], {}, {"1": "a"}, {"-1": "a"}),
        (dict[Annotated[str, limits.MaxLen(1)], int], {}, {"a": 1}, {"ab": 1}),
        (Order, {"required": ["item"]}, {"item": "a"}, {"item": "a", "count": 0}),
        (Checked, {}, {"word": "a"}, {"word": "A"}),
        (pydantic.StrictInt, {"type": "integer"}, 1, True),
        (Annotated[str, {"format": "email"}], {"format": "email"}, "a@b.org", "a@b.org\nBcc: c"),
        (Annotated[str | None, Field(json_schema_extra={"format": "uri"})], {}, "urn:a", "/a"),
        (list[Annotated[str, {"format": "date"}]], {}, ["2024-02-29"], ["2023-02-29"]),
        (Annotated[str, {"format": "password", "minLength": 1}], {}, "a", ""),
        (dict[pydantic.PositiveFloat, int], {}, {"0.5": 1}, {"nan": 1}),
        (dict[int, int], {}, {"1": 1, "2": 2}, {"1": 1, "01": 2}),
    ],
    ids=range(26),
)
def test_a_limit_is_published_and_enforced(hint, published, good, bad):
    client, got = serving(hint)
    with client:
        assert (
            client.list_tools()[0].input_schema["properties"]["value"].items() >= published.items()
        )
        client.call("take", {"value": good})
        with pytest.raises(mcpkit.ToolError, match="value"):
            client.call("take", {"value": bad})
    assert len(got) == 1


@pytest.mark.parametrize(
    ("limit", "good", "bad"),
    [
        ({"exclusiveMaximum": 2**53 + 4}, 2**53 + 1, 2**53 + 3),
        ({"maximum": 2**53 + 3}, 2**53 + 2, 2**53 + 3),
        ({"exclusiveMinimum": 1e20}, 10**21, 10**20 + 1),
        ({"multipleOf": 3}, 3 * 2**53, 2**53 + 1),
    ],
)
@pytest.mark.parametrize("is_given", [False, True])
def test_an_integer_that_a_float_rounds_past_its_limit_is_refused(limit, good, bad, is_given):
    if is_given:
        schema = {"type": "object", "properties": {"value": {"items": limit}}}
        client, got = serving(list[float], input_schema=schema)
    else:
        client, got = serving(list[Annotated[float, limit]])
    with client:
        client.call("take", {"value": [good]})
        with pytest.raises(mcpkit.ToolError, match="as a float"):
            client.call("take", {"value": [bad]})
    assert got == [[float(good)]]


def test_a_dataclass_gets_the_defaults_within_field():
    client, got = serving(Order)
    with client:
        client.call("take", {"value": {"item": "a"}})
    assert got == [Order("a", 2, [])]


@pytest.mark.parametrize(
    "hint",
    [
        Annotated[int, limits.Predicate(bool)],
        Annotated[int, pydantic.AfterValidator(abs)],
        Annotated[int, Field(alias="other")],
        pydantic.UUID4,
        Annotated[int | str, limits.Gt(0)],
        Annotated[Any, limits.Gt(0)],
        Annotated[datetime.date, limits.Gt(datetime.date(2020, 1, 1))],
        Annotated[datetime.datetime, limits.Timezone(None)],
        Annotated[str, Field(pattern=re.compile("a", re.IGNORECASE))],
        pydantic.constr(strip_whitespace=True),
        pydantic.FilePath,
    ],
    ids=range(11),
)
def test_a_limit_that_cannot_be_enforced_is_refused_on_registering(hint):
    with pytest.raises(mcpkit.ConfigError, match="cannot be enforced"):
        serving(hint)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (list[int | str | None], [1, "a", None] * 40_000),
        (list[Cat | Dog], [{"kind": "dog"}] * 5000),
    ],
    ids=range(2),
)
def test_a_long_list_of_unions_does_not_ask_jsonschema_about_each_item(hint, value, monkeypatch):
    asked, ask = [], mcpkit.schema.full.FullCheck.problem
    monkeypatch.setattr(
        mcpkit.schema.full.FullCheck, "problem", lambda *given: asked.append(1) or ask(*given)
    )
    client, got = serving(hint)
    with client:
        client.call("take", {"value": value})
    assert (got == [value], len(asked) < 2) == (True, True)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (set[int], COLLIDING),
        (frozenset[tuple[int]], [[n] for n in COLLIDING[:200]]),
        (dict[int, int], dict.fromkeys(map(str, COLLIDING[:200]), 1)),
        (Ids, {"ids": COLLIDING[:200]}),
    ],
    ids=range(4),
)
def test_numbers_that_were_chosen_to_collide_are_refused(hint, value):
    with serving(hint)[0] as client, pytest.raises(mcpkit.ToolError, match="the same hash"):
        client.call("take", {"value": value})


def test_repeated_numbers_are_no_collision():
    client, got = serving(set[int])
    with client:
        client.call("take", {"value": [2**70] * 500 + list(range(500))})
    assert got == [{2**70, *range(500)}]


class Visit(pydantic.BaseModel):
    at: datetime.datetime
    stay: datetime.timedelta


@dataclasses.dataclass
class Diary:
    day: datetime.date
    opens: datetime.time
    changed: datetime.datetime | None
    visits: list[Visit]


def test_a_result_promises_no_time_zone():
    server = mcpkit.Server("s")

    @server.tool
    def diary() -> Diary: ...

    with mcpkit.connect(server) as client:
        assert re.findall("'format': '(.*?)'", str(client.list_tools()[0].output_schema)) == [
            "date"
        ]


class Account(pydantic.BaseModel):
    api_key: str = "hush"
    region: str = "north"


def test_no_default_that_holds_a_secret_is_published():
    server = mcpkit.Server("s")

    @server.tool
    def query(
        account: Account,
        database: str = "postgres://ada:hush@db/shop",
        feed: str = "https://feed.example/?token=hush",
        headers: dict = {"Authorization": "Bearer hush"},  # noqa: B006
        home: str = "https://feed.example:8080/a@b",
    ): ...

    with mcpkit.connect(server) as client:
        published = str(client.list_tools()[0].input_schema)
    assert "hush" not in published and "north" in published and "8080" in published


class Payment(TypedDict):
    cents: pydantic.PositiveInt


def by_keywords(note: str = "", **amounts: pydantic.PositiveInt):
    return amounts["cents"]


def by_record(note: str = "", **payment: Unpack[Payment]):
    return payment["cents"]


def by_name(cents: pydantic.PositiveInt, note: str = ""):
    return cents


@pytest.mark.parametrize("schema", [None, {"type": "object"}])
@pytest.mark.parametrize("function", [by_keywords, by_record, by_name])
def test_a_limit_holds_for_any_keywords_and_under_a_given_schema(function, schema):
    server = mcpkit.Server("s")
    server.add_tool(function, name="pay", input_schema=schema)
    with mcpkit.connect(server, validate=False) as client:
        assert client.call("pay", {"cents": 5, "note": "a"}).text == "5"
        assert "Invalid arguments" in client.call("pay", {"cents": -5}, check=False).text


def test_a_given_schema_does_not_drop_a_limit_that_none_can_express():
    def pay(cents: Annotated[int, limits.Predicate(bool)]): ...

    with pytest.raises(mcpkit.ConfigError, match="cannot be enforced"):
        mcpkit.Server("s").add_tool(pay, input_schema={"type": "object"})
