"""An org's owner, paying through the Stripe fake."""

import uuid

from tests.fakes.stripe import signed
from tests.rigs.cloud import Api, until


def key():
    return uuid.uuid4().hex


async def ledger(api):
    """Oldest first."""
    entries = await api.items("billing/ledger?page_size=500")
    return [(entry["kind"], entry["amount"]) for entry in reversed(entries)]


async def events(cloud, prefix):
    rows = await cloud.db.rows(
        "SELECT type FROM events WHERE starts_with(type, $1) ORDER BY sequence", prefix
    )
    return [row["type"].partition(".")[2] for row in rows]


async def told(api, kind):
    async def of_that_kind():
        return [each for each in await api.items("notifications") if each["type"] == kind]

    return await until(of_that_kind)


class Payer:
    def __init__(self, cloud, stripe, api):
        self.cloud, self.stripe, self.api, self.org_id = cloud, stripe, api, api.user.personal_org_id

    async def begin(self, amount):
        return (await self.api.post("payments/checkout-session", {"amount": amount}, key=key()))["session_id"]

    async def hear(self, *events):
        for event in events:
            await Api(self.cloud).post("payments/webhook", **signed(event))

    async def top_up(self, amount):
        await self.hear(self.stripe.pay(session_id := await self.begin(amount)))
        return session_id

    async def payment(self, session_id):
        [found] = [
            each for each in await self.api.items("payments/sessions") if each["session_id"] == session_id
        ]
        return found

    async def status(self, session_id):
        return (await self.payment(session_id))["status"]

    async def refund(self, amount, **body):
        body |= {"amount": amount, "reason": "asked"}
        return await self.cloud.admin.send("POST", f"admin/users/{self.api.user.id}/refunds", body, key=key())

    async def refund_statuses(self):
        return [each["status"] for each in await self.api.items("payments/refunds?page_size=500")]
