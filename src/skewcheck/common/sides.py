"""One value for each of the two sides."""

from collections.abc import Callable
from typing import Generic, Literal, NamedTuple, TypeVar

T = TypeVar("T")
U = TypeVar("U")


class BySide(NamedTuple, Generic[T]):
    serving: T
    offline: T

    def map(self, function: Callable[[T], U]) -> "BySide[U]":
        return BySide(function(self.serving), function(self.offline))

    def items(self) -> list[tuple[Literal["serving", "offline"], T]]:
        return [("serving", self.serving), ("offline", self.offline)]
