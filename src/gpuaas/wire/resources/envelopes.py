"""What wraps a list or a refusal."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Page(Generic[T]):
    items: list[T]
    next_cursor: str | None


@dataclass(frozen=True, kw_only=True)
class ErrorBody:
    code: str
    message: str
    correlation_id: str
    details: dict[str, Any]
