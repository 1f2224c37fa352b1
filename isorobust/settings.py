"""Dataclass fields that carry their own check, so that each setting is written once."""

import dataclasses
import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np


def setting(default: Any, accepts: Callable[[Any], bool], meaning: str) -> Any:
    """A field whose values must pass `accepts`. `meaning` completes "it must be ..."."""
    return dataclasses.field(default=default, metadata={"accepts": accepts, "meaning": meaning})


def count(default: int, least: int) -> Any:
    def accepts(value: Any) -> bool:
        return isinstance(value, numbers.Integral) and int(value) >= least

    return setting(default, accepts, f"a whole number of at least {least}")


def amount(default: float, zero_allowed: bool, below: float = math.inf) -> Any:
    def accepts(value: Any) -> bool:
        is_number = isinstance(value, numbers.Real)
        return is_number and 0 <= value < below and (zero_allowed or value > 0)

    lower = "at least 0" if zero_allowed else "above 0"
    return setting(default, accepts, lower if below == math.inf else f"{lower} and below {below}")


def flag(default: bool) -> Any:
    return setting(default, lambda value: isinstance(value, bool | np.bool_), "True or False")


def optional(field: Any) -> Any:
    """That field, but None by default."""
    accepts, meaning = field.metadata["accepts"], field.metadata["meaning"]
    return setting(None, lambda value: value is None or accepts(value), f"None or {meaning}")


def choice(default: Any, *others: Any) -> Any:
    options = (default, *others)
    return setting(default, options.__contains__, "one of " + ", ".join(map(repr, options)))


# For `require`.
WHOLE, POSITIVE_WHOLE = count(0, least=0), count(1, least=1)


def check(instance: Any) -> None:
    """Raises `ValueError` for the first field of a dataclass whose value is not accepted."""
    for field in dataclasses.fields(instance):
        if field.metadata:
            require(field, **{field.name: getattr(instance, field.name)})


def require(field: Any, **values: Any) -> None:
    """Holds arguments to a field's check."""
    for name, value in values.items():
        if not field.metadata["accepts"](value):
            raise ValueError(f"{name} must be {field.metadata['meaning']}, not {value!r}.")


class FieldNames:
    """A class attribute that lists the dataclass's keyword-only fields."""

    def __get__(self, instance: Any, owner: type) -> list[str]:
        return [field.name for field in dataclasses.fields(owner) if field.kw_only]
