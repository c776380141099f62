"""Every type of event, with the fields of its `data` besides `org_id` and `project_id`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase


@dataclass(frozen=True)
class EventType:
    summary: str
    subject: str
    """What the event's `subject` is the id of."""
    data: Mapping[str, object] = field(default_factory=dict)
    for_tenants: bool = True


def _allocation(summary: str) -> EventType:
    return EventType(summary, "allocation", {"name": str, "node_id": str | None, "reason_code": str | None})


def _node(summary: str, **data: object) -> EventType:
    return EventType(summary, "node", data, for_tenants=False)


PING = "webhooks.ping"
WEBHOOK_FAILING = "webhooks.failing"
DEAD_LETTERED = "delivery.dead_lettered"

TYPES = {
    "provisioning.requested": _allocation("An allocation was accepted"),
    "provisioning.active": _allocation("An allocation started"),
    "provisioning.failed": _allocation("An allocation could not start"),
    "provisioning.releasing.requested": _allocation("An allocation is ending, and is no longer charged for"),
    "provisioning.releasing.completed": _allocation("An allocation has ended"),
    "provisioning.release_failed": _allocation("A node could not prove its clean-up"),
    "provisioning.force_release_requested": _allocation("Staff, or an empty balance, ended an allocation"),
    "billing.balance_depleted": EventType("An org's money ran out while it had work running", "org"),
    "payments.balance_credited": EventType("An org was credited", "org", {"amount": str}),
    "members.changed": EventType("A user got a role in an org or a project", "user", {"role": str}),
    "members.removed": EventType("A user left an org or a project", "user", {"role": str | None}),
    "nodes.joined": _node("An agent redeemed a node's join token"),
    "nodes.active": _node("A node entered service"),
    "nodes.draining": _node("A node takes no new work"),
    "nodes.retired": _node("A node was removed"),
    "nodes.revoked": _node("A node's key was revoked"),
    "nodes.offline": _node("A node stopped answering"),
    "nodes.online": _node("A node answers again"),
    "nodes.gpu_missing": _node("A node no longer reports one of its GPUs", gpu_id=str),
    WEBHOOK_FAILING: EventType("A webhook that had no dead letters has one", "webhook", {"error": str}),
    PING: EventType("A test, sent only to the webhook that it was asked for", "webhook"),
    DEAD_LETTERED: EventType(
        "A delivery ran out of retries",
        "dead letter",
        {"receiver": str, "message_id": str, "message_type": str, "error": str},
        for_tenants=False,
    ),
}


def matches(event_type: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(event_type, pattern) for pattern in patterns)


OF_ORG_FOR_EVERYONE = "billing."
"""Of an org's own events, only these reach people with no role in the org: the money is what their work runs on."""
