"""What the API accepts for bookings, quotes, groups and extensions."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from gpuaas.wire.requests import (
    AllocationRequest,
    Body,
    Id,
    Labels,
    Name,
    NodeCount,
    Priority,
    Reason,
    Seconds,
    Wanted,
)


def _as_typed(text: object) -> object:
    if not isinstance(text, str | datetime):
        raise ValueError("must be a time such as 2027-03-02T14:00:00Z")
    if isinstance(text, datetime):
        return text
    if text.strip().lower() == "now":
        return "now"
    try:
        return datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise ValueError("must be a time such as 2027-03-02T14:00:00Z, with the year first") from None


def _in_range(time: datetime | str) -> datetime | str:
    if isinstance(time, datetime) and not 1970 <= time.year <= 9000:
        raise ValueError("must be between the years 1970 and 9000")
    return time


When = Annotated[datetime | Literal["now"], BeforeValidator(_as_typed), AfterValidator(_in_range)]
"""Without an offset, it is local to the request's time zone."""
TimeZone = Annotated[
    str, Field(min_length=1, max_length=64, description="An IANA name, such as Europe/Berlin.")
]
Rule = Annotated[
    str, Field(min_length=1, max_length=1000, description="An RFC 5545 RRULE with COUNT or UNTIL.")
]
Nodes = Annotated[
    NodeCount | None, Field(description="Without it, one, or whole nodes if `gpus` needs several.")
]
VolumeNames = Annotated[
    list[Annotated[str, Field(max_length=128)]],
    Field(max_length=32, description="Book where these can be mounted."),
]


class ReservationRequest(Wanted):
    name: Name | None = None
    nodes: Nodes = None
    start: When
    end: When | None = None
    duration: Seconds | None = Field(None, description="In place of `end`.")
    time_zone: TimeZone | None = None
    repeat: Rule | None = None
    near_volumes: VolumeNames = Field([])
    labels: Labels = Field({}, description="Usage can be grouped by them.")

    @model_validator(mode="after")
    def _one_end(self) -> Self:
        if (self.end is None) == (self.duration is None):
            raise ValueError("give either end or duration")
        return self


class QuoteRequest(Wanted):
    """With a `start` it is for a booking, and otherwise for work that starts as soon as it can."""

    nodes: Nodes = None
    duration: Seconds | None = None
    priority: Priority = 0
    preemptible: bool = False
    start: When | None = None
    end: When | None = None
    time_zone: TimeZone | None = None
    repeat: Rule | None = None
    near_volumes: VolumeNames = Field([])
    with_image: bool = Field(False, description="Only nodes that can run images.")

    def needs_images(self) -> bool:
        return self.with_image

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.start is None and (self.end or self.repeat):
            raise ValueError("end and repeat are for a booking, so give its start too")
        if self.start and (self.end is None) == (self.duration is None):
            raise ValueError("give a booking either end or duration")
        if self.start and self.preemptible:
            raise ValueError("a booking cannot be preemptible")
        return self


class Cancellation(Body):
    occurrence_id: Id | None = Field(None, description="Without it, all that have not ended.")


class StaffCancellation(Cancellation):
    reason: Reason


class ReservationExtension(Body):
    occurrence_id: Id | None = Field(None, description="Without it, the current one or the next.")
    seconds: Seconds | None = None
    end: When | None = Field(None, description="In place of `seconds`.")

    @model_validator(mode="after")
    def _one_end(self) -> Self:
        if (self.end is None) == (self.seconds is None):
            raise ValueError("give either seconds or end")
        return self


class Extension(Body):
    seconds: Seconds | None = Field(
        None,
        description="Without it, an idle warning is lifted or, if there is none, up to an hour is added.",
    )


class PriorityChange(Body):
    priority: Priority


class GroupRequest(AllocationRequest):
    nodes: Annotated[int, Field(ge=2, le=1024, strict=True)]

    @model_validator(mode="after")
    def _all_or_nothing(self) -> Self:
        if self.requeue:
            raise ValueError("a group cannot requeue")
        if self.name and len(self.name) > 58:
            raise ValueError("name must be at most 58 characters, since each member's adds its rank")
        return self


class MaintenanceRequest(Body):
    node: str = Field(max_length=128, description="An id or a name.")
    start: When
    end: When
    time_zone: TimeZone | None = None
    reason: Reason
    force: bool = Field(
        False, description="Cut running work short, and refund the bookings that cannot be moved."
    )
