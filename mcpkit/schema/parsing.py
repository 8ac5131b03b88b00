"""JSON data as a value of a user's type."""

from __future__ import annotations

import functools
from typing import Any, get_args

from mcpkit.errors import ConfigError
from mcpkit.schema import Schema
from mcpkit.schema.shapes import REFUSALS, Shape, Shapes
from mcpkit.text import excerpt


class Parser:
    """Makes values of one type. Raises ConfigError if JSON cannot carry that type.

    Attributes:
        schema: The type's JSON Schema.
    """

    def __init__(self, kind: Any) -> None:
        try:
            exact = _whole_shape(kind, lenient=False)
            lenient = _whole_shape(kind, lenient=True)
        except (TypeError, NameError) as error:
            raise ConfigError(f"Cannot parse into {type_name(kind)}: {error}.") from None
        self.schema = exact.schema
        self._attempts = [(Schema(one.schema, trusted=True), one.load) for one in (exact, lenient)]

    def parse(self, value: Any) -> Any:
        """Raises ValueError, which names the field. Members that the type lacks are left out.

        An exact fit is tried first, so that a union takes the type that has all the members.
        """
        for schema, load in self._attempts:
            try:
                problem = schema.problem(value)
                if problem is None:
                    return load(value)
            except REFUSALS as error:
                problem = excerpt(str(error), 500)
            except RecursionError:
                problem = "it is nested too deeply"
        raise ValueError(problem)


def _whole_shape(kind: Any, *, lenient: bool) -> Shape:
    shapes = Shapes(lenient=lenient)
    shape = shapes.of(kind)
    return Shape(shapes.whole(shape.schema), shape.load)


def parser_for(kind: Any) -> Parser:
    """Reading a type costs much more than parsing a value, so the last ones are kept."""
    try:
        hash(kind)
    except TypeError:  # as for Annotated[int, {"minimum": 1}]
        return Parser(kind)
    return _cached_parser(kind, repr(kind))


@functools.lru_cache(maxsize=256)
def _cached_parser(kind: Any, spelling: str) -> Parser:
    """`spelling` tells ``int | float`` from ``float | int``, which are equal."""
    return Parser(kind)


def type_name(kind: Any) -> str:
    return kind.__name__ if isinstance(kind, type) and not get_args(kind) else excerpt(repr(kind))
