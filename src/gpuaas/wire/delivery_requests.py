"""What the API accepts about webhooks and notifications."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field, StrictBool

from gpuaas.wire import events
from gpuaas.wire.requests import Body


def _selects_something(pattern: str) -> str:
    known = [name for name, kind in events.TYPES.items() if kind.for_tenants]
    if not (re.fullmatch(r"[a-z_.]*\*?", pattern) and any(events.matches(name, [pattern]) for name in known)):
        raise ValueError("must be a type of event, or the start of one and *, as in provisioning.*")
    return pattern


_Pattern = Annotated[str, Field(max_length=128), AfterValidator(_selects_something)]
_Patterns = Annotated[list[_Pattern], Field(min_length=1, max_length=64)]


class NewWebhook(Body):
    url: str = Field(max_length=2048, exclude=True)
    description: str = Field("", max_length=1000)
    event_types: _Patterns = Field(["*"])


class WebhookChange(Body):
    url: str | None = Field(None, max_length=2048, exclude=True)
    description: str | None = Field(None, max_length=1000)
    event_types: _Patterns | None = None
    enabled: StrictBool | None = None


class NotificationChange(Body):
    read: StrictBool


class PreferenceChange(Body):
    in_app: StrictBool | None = None
    email: StrictBool | None = None
