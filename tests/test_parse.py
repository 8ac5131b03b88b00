"""`result.parse`, and pydantic models as arguments."""

import dataclasses
import datetime
import subprocess
import sys
from typing import Annotated, Literal, TypedDict

import pydantic
import pytest

import mcpkit
from mcpkit import ToolResult


@dataclasses.dataclass
class Day:
    date: datetime.date
    degrees: float = 0.0


@dataclasses.dataclass
class RainyDay:
    date: datetime.date
    rain: float


class Forecast(TypedDict):
    days: list[Day]


class Place(pydantic.BaseModel):
    city: str = pydantic.Field(alias="cityName")
    kind: Literal["town"] = "town"
    height: int | None = None
    parts: list["Place"] = []
    password: int | None = None


DAY = {"date": "2026-01-02"}
DATE = datetime.date(2026, 1, 2)


def result(structured=None, text="Prose."):
    return ToolResult(content=[{"type": "text", "text": text}], structuredContent=structured)


@pytest.mark.parametrize(
    ("given", "kind", "value"),
    [
        (result({"days": [DAY]}), Forecast, {"days": [Day(DATE)]}),
        (result({"days": [DAY | {"new": 1}], "new": 2}), Forecast, {"days": [Day(DATE)]}),
        (result(text='{"date": "2026-01-02"}'), Day, Day(DATE)),
        (result({"result": [DAY]}), list[Day], [Day(DATE)]),
        (result({"result": 1}), dict[str, int], {"result": 1}),
        (result({"result": 1}, '{"result": 1}'), Annotated[int, {"minimum": 1}], 1),
        (result(DAY | {"rain": 1}), Day | RainyDay, RainyDay(DATE, 1.0)),
        (result({"cityName": "Oslo", "height": "5"}), Place, Place(cityName="Oslo", height=5)),
        (result({"result": [{"cityName": "Oslo"}]}), list[Place], [Place(cityName="Oslo")]),
        (mcpkit.ResourceResult(contents=[{"text": '{"date": "2026-01-02"}'}]), Day, Day(DATE)),
    ],
)
def test_a_result_becomes_the_users_type(given, kind, value):
    assert given.parse(kind) == value


@pytest.mark.parametrize(
    ("given", "kind", "told"),
    [
        (result({"days": [DAY | {"degrees": "warm"}]}), Forecast, r"Forecast: days\[0\].degrees"),
        (result({"date": "soon"}), Day, "date: Invalid isoformat"),
        (result({}), Day, "'date' is a required"),
        (result({"cityName": "a", "parts": [{}]}), Place, "parts.0.cityName: Field required"),
        (result({"cityName": "a", "password": "hunter2"}), Place, "password: (?!.*hunter2)"),
        (result(), Day, "not JSON: 'Prose.'"),
        (ToolResult(result(DAY), isError=True), Day, "The tool failed: Prose."),
    ],
)
def test_a_result_that_does_not_fit_names_the_field_and_is_kept(given, kind, told):
    with pytest.raises(mcpkit.InvalidResult, match=told) as raised:
        given.parse(kind)
    assert raised.value.result is given


@pytest.mark.parametrize("kind", [bytes, Day(DATE), "Day"])
def test_what_is_no_type_for_json_is_refused(kind):
    with pytest.raises(mcpkit.ConfigError, match="Cannot parse into"):
        result(DAY).parse(kind)


def test_a_model_is_sent_under_its_aliases_with_its_defaults_and_no_stray_nulls():
    server = mcpkit.Server("s")
    server.add_tool(lambda **given: given, name="echo", input_schema={"type": "object"})
    place = Place(cityName="Oslo", height=None, parts=[Place(cityName="Grorud")])
    part = {"cityName": "Grorud", "kind": "town", "parts": []}
    sent = {"cityName": "Oslo", "kind": "town", "height": None, "parts": [part]}
    with mcpkit.connect(server) as client:
        assert client.call("echo", place).json() == sent
        assert client.tools.echo(at=place).json() == {"at": sent}


def test_a_served_function_takes_and_returns_models():
    server = mcpkit.Server("s")

    @server.tool
    def first_part(place: Place) -> Place:
        return place.parts[0]

    place = Place(cityName="Oslo", parts=[Place(cityName="Grorud")])
    with mcpkit.connect(server, validate="strict") as client:
        assert client.tools.first_part(place=place).parse(Place) == place.parts[0]
        with pytest.raises(mcpkit.InvalidArguments, match="cityName"):
            client.tools.first_part(place={"cityName": "Oslo", "parts": [{}]})


def test_pydantic_is_not_imported_unasked():
    program = """
import sys, mcpkit, mcpkit.demo
mcpkit.connect(mcpkit.demo.server).tools.measure(text="a").parse(mcpkit.demo.Measures)
assert "pydantic" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("limit", [{"exclusiveMaximum": 2**53 + 4}, {"multipleOf": 5}])
def test_an_integer_that_breaks_its_limit_once_it_is_a_float_is_refused(limit):
    kind = dict[str, Annotated[float, limit]]
    assert result({"a": 2**53 - 2}).parse(kind) == {"a": 2**53 - 2}
    with pytest.raises(mcpkit.InvalidResult, match="as a float"):
        result({"a": 2**53 + 3}).parse(kind)


def test_a_choice_tells_false_from_zero():
    parsed = result({"limits": [False, 0]}).parse(dict[str, list[Literal[0, False]]])
    assert repr(parsed["limits"]) == "[False, 0]"
