"""Bookings, quotes and groups. A time without an offset is local to `time_zone`."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from types import NoneType
from typing import Any, Unpack

from gpuaas.sdk._allocations import Terms, Wanted, request_body
from gpuaas.sdk._transport import Area, given, path
from gpuaas.wire.calendar import (
    AllocationGroup,
    CalendarFeed,
    FreeTime,
    MaintenanceWindow,
    NewCalendarFeed,
    Quote,
    Reservation,
    Standing,
)

When = datetime | str
"""A string is RFC 3339, a local time, or `now`."""


class Booking(Wanted, total=False):
    """`gpus` is for all nodes together. `repeat` is an RFC 5545 RRULE."""

    sku: str | None
    gpus: int | None
    nodes: int | None
    end: When | None
    duration: int | None
    time_zone: str | None
    repeat: str | None
    near_volumes: Sequence[str] | None


class Work(Terms, total=False):
    """As for `allocations.create`, but `gpus` is for all nodes together."""

    sku: str | None
    gpus: int | None
    command: Sequence[str] | None
    name: str | None
    env: Mapping[str, str] | None
    duration: int | None
    queue: bool
    volumes: Sequence[str]
    secrets: Sequence[str]
    sent_folder_id: str | None
    must_keep_home: bool
    labels: Mapping[str, str] | None


class Quotes(Area):
    def __call__(
        self,
        *,
        start: When | None = None,
        priority: int | None = None,
        preemptible: bool = False,
        with_image: bool = False,
        **what: Unpack[Booking],
    ) -> Quote:
        """With a `start`, for a booking. Otherwise for work that starts as soon as it can."""
        body = request_body(
            start=start, priority=priority, preemptible=preemptible, with_image=with_image, **what
        )
        return self._http.change(Quote, "POST", "quotes", body)


class Reservations(Area):
    """Wherever one is asked for, its id or its name will do. An occurrence's id means that occurrence alone."""

    def create(
        self,
        *,
        start: When,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        idempotency_key: str | None = None,
        **what: Unpack[Booking],
    ) -> Reservation:
        """If there is no room, the ApiError's `details` has the `clashes` and the nearest `alternatives`."""
        body = request_body(start=start, name=name, labels=labels, **what)
        return self._http.change(Reservation, "POST", "reservations", body, idempotency_key)

    def get(self, reservation: str) -> Reservation:
        return self._http.get(Reservation, path("reservations", reservation))

    def list(self, *, status: str | None = None) -> Iterator[Reservation]:
        return self._http.items(Reservation, "reservations", status=status)

    def cancel(self, reservation: str) -> Reservation:
        return self._http.change(Reservation, "POST", path("reservations", reservation, "cancel"))

    def extend(self, reservation: str, *, seconds: int | None = None, end: When | None = None) -> Reservation:
        route = path("reservations", reservation, "extend")
        return self._http.change(Reservation, "POST", route, given(seconds=seconds, end=end))

    def free_time(
        self,
        sku: str,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        step: int | None = None,
    ) -> FreeTime:
        return self._http.get(FreeTime, "availability/calendar", sku=sku, since=since, until=until, step=step)

    def ics(self) -> bytes:
        return self._http.send("GET", "reservations.ics", {}).data

    def create_feed(self) -> NewCalendarFeed:
        """The link is `client.url` followed by its `path`."""
        return self._http.change(NewCalendarFeed, "POST", "calendar-feeds")

    def feeds(self) -> Iterator[CalendarFeed]:
        return self._http.items(CalendarFeed, "calendar-feeds")

    def revoke_feed(self, feed_id: str) -> None:
        self._http.change(NoneType, "DELETE", path("calendar-feeds", feed_id))


class Groups(Area):
    """Each member is an allocation, with logs, a terminal and an exit code of its own."""

    def create(
        self, *, nodes: int, idempotency_key: str | None = None, **work: Unpack[Work]
    ) -> AllocationGroup:
        body: dict[str, Any] = request_body(nodes=nodes, **work)
        return self._http.change(AllocationGroup, "POST", "allocation-groups", body, idempotency_key)

    def get(self, group: str) -> AllocationGroup:
        return self._http.get(AllocationGroup, path("allocation-groups", group))

    def list(self) -> Iterator[AllocationGroup]:
        return self._http.items(AllocationGroup, "allocation-groups")

    def release(self, group: str) -> AllocationGroup:
        return self._http.change(AllocationGroup, "POST", path("allocation-groups", group, "release"))


class AdminCalendar(Area):
    def queue(self) -> Iterator[Standing]:
        return self._http.items(Standing, "admin/queue")

    def reservations(self, *, status: str | None = None) -> Iterator[Reservation]:
        return self._http.items(Reservation, "admin/reservations", status=status)

    def cancel_reservation(self, reservation_id: str, reason: str) -> Reservation:
        route = path("admin", "reservations", reservation_id, "cancel")
        return self._http.change(Reservation, "POST", route, {"reason": reason})

    def book_maintenance(
        self,
        node: str,
        start: When,
        end: When,
        reason: str,
        *,
        time_zone: str | None = None,
        force: bool = False,
    ) -> MaintenanceWindow:
        body = given(node=node, start=start, end=end, reason=reason, time_zone=time_zone, force=force)
        return self._http.change(MaintenanceWindow, "POST", "admin/maintenance-windows", body)

    def maintenance_windows(self) -> Iterator[MaintenanceWindow]:
        return self._http.items(MaintenanceWindow, "admin/maintenance-windows")

    def delete_maintenance(self, window_id: str) -> None:
        self._http.change(NoneType, "DELETE", path("admin", "maintenance-windows", window_id))
