"""Webhooks, and what could not be delivered."""

from collections.abc import Iterator, Sequence
from types import NoneType

from gpuaas.sdk._transport import Area, given, path
from gpuaas.wire.delivery import DeadLetter, Tally, Webhook, WebhookWithSecret


class Webhooks(Area):
    def create(
        self, url: str, *, event_types: Sequence[str] | None = None, description: str | None = None
    ) -> WebhookWithSecret:
        """The secret is not shown again."""
        body = given(url=url, event_types=event_types, description=description)
        return self._http.change(WebhookWithSecret, "POST", "webhooks", body)

    def get(self, webhook_id: str) -> Webhook:
        return self._http.get(Webhook, path("webhooks", webhook_id))

    def list(self) -> Iterator[Webhook]:
        return self._http.items(Webhook, "webhooks")

    def update(
        self,
        webhook_id: str,
        *,
        url: str | None = None,
        event_types: Sequence[str] | None = None,
        description: str | None = None,
        enabled: bool | None = None,
    ) -> Webhook:
        body = given(url=url, event_types=event_types, description=description, enabled=enabled)
        return self._http.change(Webhook, "PATCH", path("webhooks", webhook_id), body)

    def delete(self, webhook_id: str) -> None:
        self._http.change(NoneType, "DELETE", path("webhooks", webhook_id))

    def rotate_secret(self, webhook_id: str) -> WebhookWithSecret:
        """For 24 hours, deliveries are signed with the previous secret too."""
        return self._http.change(WebhookWithSecret, "POST", path("webhooks", webhook_id, "rotate-secret"))

    def ping(self, webhook_id: str) -> Webhook:
        return self._http.change(Webhook, "POST", path("webhooks", webhook_id, "ping"))

    def dead_letters(self, webhook_id: str) -> Iterator[DeadLetter]:
        return self._http.items(DeadLetter, path("webhooks", webhook_id, "dead-letters"))

    def replay(self, webhook_id: str) -> int:
        """How many dead letters were queued again."""
        return self._http.change(Tally, "POST", path("webhooks", webhook_id, "replay")).count


class DeadLetters(Area):
    """A receiver is `nats`, `mail` or a webhook's id."""

    def list(self, *, receiver: str | None = None) -> Iterator[DeadLetter]:
        """Newest first."""
        return self._http.items(DeadLetter, "admin/dead-letters", receiver=receiver)

    def replay(self, letter_id: str) -> None:
        self._http.change(Tally, "POST", path("admin", "dead-letters", letter_id, "replay"))

    def replay_all(self, *, receiver: str | None = None) -> int:
        """How many were queued again."""
        return self._http.change(Tally, "POST", "admin/dead-letters/replay", receiver=receiver).count

    def discard(self, letter_id: str) -> None:
        self._http.change(NoneType, "DELETE", path("admin", "dead-letters", letter_id))
