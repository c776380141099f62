"""What the API answers with about webhooks, dead letters and notifications."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, kw_only=True)
class Webhook:
    id: str
    project_id: str
    url: str
    description: str
    event_types: list[str]
    enabled: bool
    waiting: int
    dead_letters: int
    last_error: str | None
    last_success_at: datetime | None
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class WebhookWithSecret(Webhook):
    secret: str


@dataclass(frozen=True, kw_only=True)
class DeadLetter:
    id: str
    receiver: str
    message_id: str
    type: str
    attempts: int
    last_error: str
    retried_by_itself: bool
    queued_at: datetime
    dead_at: datetime


@dataclass(frozen=True, kw_only=True)
class Tally:
    """How many things a request changed, and whose they were."""

    id: str
    count: int


@dataclass(frozen=True, kw_only=True)
class Notification:
    id: str
    type: str
    title: str
    text: str
    resource_id: str
    project_id: str | None
    created_at: datetime
    read_at: datetime | None


@dataclass(frozen=True, kw_only=True)
class NotificationPreference:
    type: str
    description: str
    in_app: bool
    email: bool


@dataclass(frozen=True, kw_only=True)
class NotificationFrame:
    """A message of /ws/notifications. The first has the type `ready`, and no notification."""

    type: str
    position: str
    notification: Notification | None
