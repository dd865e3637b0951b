"""The ranges that numbers in the settings may take."""

from functools import cache
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from fl_core.errors import InputError


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Whole = Annotated[int, BeforeValidator(_not_a_switch)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_a_switch)]
Count = Annotated[Whole, Field(ge=1, le=1_000_000)]
Natural = Annotated[Whole, Field(ge=0)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Fraction = Annotated[Real, Field(ge=0, lt=1)]
Factor = Annotated[Real, Field(gt=0, le=1)]
AtLeastOne = Annotated[Real, Field(ge=1)]

_adapter = cache(TypeAdapter)


def checked(key: str, kind: Any, value: Any) -> Any:
    """`value` as an instance of the annotation `kind`."""
    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        raise invalid(key, error) from None


def invalid(key: str, error: ValidationError) -> InputError:
    """The first of pydantic's complaints, in one line."""
    first = error.errors()[0]
    reason = first["msg"].removeprefix("Input ").removeprefix("Value error, ").split(", ")[0]
    return InputError(f"{key} = {first['input']!r:.80} {reason[0].lower()}{reason[1:]}")
