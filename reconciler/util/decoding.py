"""Decodes JSON into structs. A slower, more tolerant decoder takes over if the fast one fails."""

import json
from typing import Any, Generic, TypeVar

import msgspec

from reconciler.util.errors import describe
from reconciler.util.text import storable

T = TypeVar("T")


class UndecodableError(ValueError):
    """The data isn't JSON, or hasn't the shape that was asked for."""


class Frozen(msgspec.Struct, frozen=True, gc=False, omit_defaults=True, rename="camel"):
    """An immutable struct, which is compared by value and is safe to share."""


class Decoder(Generic[T]):
    def __init__(self, shape: type[T]) -> None:
        self._shape = shape
        self._exact = msgspec.json.Decoder(shape)

    def decode(self, data: bytes) -> T:
        try:
            return self._exact.decode(data)
        except (ValueError, RecursionError):
            return convert(parse(data), self._shape)


def parse(data: bytes) -> Any:
    """Return plain values. Unlike msgspec, `json` puts up with broken Unicode."""
    try:
        return json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError) as error:
        raise UndecodableError(describe(error)) from None


def convert(value: Any, shape: type[T]) -> T:
    """Build a struct from plain values, reading null as absent, as Go writes it."""
    try:
        return msgspec.convert(_tidy(value), shape, strict=False)
    except (ValueError, RecursionError) as error:
        raise UndecodableError(describe(error)) from None


def _tidy(value: Any) -> Any:
    if isinstance(value, dict):
        return {_tidy(key): _tidy(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_tidy(item) for item in value if item is not None]
    if isinstance(value, str) and not value.isascii():
        return storable(value, 4 * len(value))
    return value
