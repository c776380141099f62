"""Who is told what about money."""

from datetime import datetime

from gpuaas.server.billing import funds, outlook
from gpuaas.server.kit.db import Reader
from gpuaas.server.notifications.words import Words, managers
from gpuaas.wire.resources import Event

_PAYMENTS = {
    "payments.failed": ("did not come through", False),
    "payments.reconcile_failed": ("does not match, and was not credited", True),
    "payments.refunded": ("is refunded", False),
    "payments.refund_failed": ("could not be refunded, and is back in the balance", True),
    "payments.disputed": ("is disputed, and was taken from the balance", True),
    "payments.dispute_reversed": ("is no longer disputed, and is back in the balance", False),
}
"""What happened, and whether the cloud's admins must look at it."""


async def words_for(db: Reader, event: Event) -> list[Words]:
    if not event.type.startswith(("billing.", "payments.", "statements.")):
        return []
    data, payers = event.data, await managers(db, event)
    name = await db.value("SELECT name FROM orgs WHERE id = $1", data["org_id"])
    org, amount = f"The org {name}", f"{data.get('amount')} {db.process.settings.currency}"
    match event.type:
        case "payments.balance_credited":
            return [
                Words(
                    "balance.credited", f"{org} was credited {amount}", "The money can be spent now.", payers
                )
            ]
        case "billing.low_balance_warning":
            text = outlook.low_text(db, data["available"])
            return [
                Words("balance.low", f"{org} is low on money", text, await _with_renters(db, event, payers))
            ]
        case "billing.auto_release_pending":
            text, people = (
                outlook.stop_text(db, datetime.fromisoformat(data["stop_at"])),
                await _with_renters(db, event, payers),
            )
            return [Words("balance.stop_pending", f"{org} is about to run out of money", text, people)]
        case "billing.auto_release_cancelled":
            text = "Money was added, so the stop that was announced is off."
            return [
                Words(
                    "balance.stop_cancelled", f"{org} can go on", text, await _with_renters(db, event, payers)
                )
            ]
        case "billing.balance_depleted":
            text = f"Its paid allocations were released. {funds.how_to_add_money(db)}"
            return [Words("balance.depleted", f"{org} has run out of money", text, payers)]
        case "billing.grant_expired":
            return [
                Words(
                    "balance.grant_expired",
                    f"A grant to {name} expired",
                    f"{amount} of it was unspent.",
                    payers,
                )
            ]
        case "billing.budget_warning" | "billing.budget_exceeded":
            step = event.type.removeprefix("billing.budget_")
            title = f"A budget in {name} is {'nearly ' * (step == 'warning')}used up"
            people = await _still_here(db, event, [data["member_id"]] if data["member_id"] else [], payers)
            return [Words(f"budget.{step}", title, data["message"], people)]
        case "billing.fault_credited":
            owner = await db.value("SELECT principal_id FROM allocations WHERE id = $1", event.subject)
            text = "A fault of the cloud cost it work. The evidence is in `gpuaas billing ledger -o json`."
            people = await _still_here(db, event, [owner], payers)
            return [Words("balance.fault_credited", f"{data['name']} was credited {amount}", text, people)]
        case "statements.closed":
            text = f"See it with `gpuaas billing statement {data['month']}`."
            return [
                Words(
                    "statement.ready", f"The statement of {name} for {data['month']} is ready", text, payers
                )
            ]
    if event.type not in _PAYMENTS:
        return []
    happened, alarming = _PAYMENTS[event.type]
    title = f"{amount} paid by {name} {happened}"
    words = [Words("payment.changed", title, data["reason"], payers)]
    if alarming:
        admins = await db.rows(
            "SELECT id FROM users JOIN principals USING (id) WHERE role = 'admin' AND disabled_at IS NULL"
        )
        text = f"{data['reason']} See the payment {event.subject} in `gpuaas admin billing payments`."
        words.append(Words("payment.needs_attention", title, text, [admin["id"] for admin in admins]))
    return words


async def _with_renters(db: Reader, event: Event, payers: list[str]) -> list[str]:
    rows = await db.rows(
        """SELECT DISTINCT principal_id FROM meters
           WHERE org_id = $1 AND running AND open_rate_micros > 0 AND resource_type <> 'volume'""",
        event.data["org_id"],
    )
    return await _still_here(db, event, [row["principal_id"] for row in rows], payers)


async def _still_here(db: Reader, event: Event, principal_ids: list[str], payers: list[str]) -> list[str]:
    """The payers, and those of the others who are enabled users with a role in the org or one of its projects."""
    rows = await db.rows(
        """SELECT id FROM users JOIN principals USING (id) WHERE id = ANY($2) AND disabled_at IS NULL
           AND id IN (SELECT principal_id FROM memberships WHERE org_id = $1)""",
        *(event.data["org_id"], principal_ids),
    )
    return list({*payers, *(row["id"] for row in rows)})
