"""What an org can spend: its accounts, less what running meters have accrued and not yet posted."""

from gpuaas.server.kit.db import Reader
from gpuaas.server.kit.errors import PaymentRequired
from gpuaas.server.policy import keys, values
from gpuaas.wire.money import from_micros
from gpuaas.wire.resources import Balance

# One statement, so that a charge being posted is seen on exactly one side.
_FUNDS = """
    SELECT (coalesce(sum(balance_micros), 0) - (
                SELECT coalesce(sum(amount_micros - posted_micros), 0) FROM meters
                WHERE org_id = {org} AND running))::bigint AS balance,
           coalesce(sum(balance_micros) FILTER (WHERE kind = 'held'), 0)::bigint AS held
    FROM accounts WHERE org_id = {org}"""


async def balance(db: Reader, org_id: str) -> Balance:
    total, held = await db.one(_FUNDS.format(org="$1"), org_id)
    return Balance(
        balance=from_micros(total),
        held=from_micros(held),
        available=from_micros(total - held),
        currency=db.process.settings.currency,
    )


async def require_runway(
    db: Reader, funds: Balance, org_id: str, project_id: str, hourly_rate_micros: int
) -> None:
    if hourly_rate_micros == 0:
        return
    seconds = (await values.current(db)).get(keys.MINIMUM_RUNWAY, org_id, project_id)
    needed = from_micros(max(1, -(-hourly_rate_micros * seconds // 3600)))
    if funds.available < needed:
        raise PaymentRequired(
            "insufficient_balance",
            f"Starting needs {needed} {funds.currency} (its first {seconds} seconds), and the balance is "
            f"{funds.available}. Ask an admin for credit.",
            required=needed,
            available=funds.available,
            currency=funds.currency,
        )


async def spending_without_money(db: Reader) -> list[str]:
    """The orgs that have a meter running and nothing left to pay it with."""
    rows = await db.rows(
        f"""SELECT o.org_id FROM (SELECT DISTINCT org_id FROM meters WHERE running AND amount_micros > 0) o,
            LATERAL ({_FUNDS.format(org="o.org_id")}) f WHERE f.balance <= f.held"""
    )
    return [row["org_id"] for row in rows]
