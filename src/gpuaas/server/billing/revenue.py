"""The whole install's money, by month."""

import re

from gpuaas.server.kit.db import Reader
from gpuaas.server.kit.paging import PageRequest
from gpuaas.wire.billing import Revenue
from gpuaas.wire.money import from_micros
from gpuaas.wire.resources import Page

_FIGURES: dict[str, tuple[int, *tuple[str, ...]]] = {
    "usage": (-1, "charge", "correction"),
    "card_payments": (1, "top_up"),
    "card_refunds": (-1, "refund", "refund_reversal"),
    "disputes": (-1, "dispute", "dispute_reversal"),
    "operator_credit": (1, "credit", "credit_correction"),
    "grants": (1, "grant"),
    "grants_expired": (-1, "grant_expiry"),
    "fault_credit": (1, "fault_credit"),
}
"""The sign by which an org's side of these kinds of transaction gives each figure."""


async def by_month(db: Reader, paging: PageRequest) -> Page[Revenue]:
    """Newest first. Closed months are read from their statements, so only open ones read the ledger."""
    rows = await db.rows(
        """WITH lines AS (
               SELECT month, line ->> 'kind' AS kind, ((line ->> 'amount')::numeric * 1000000)::bigint AS micros
               FROM statements, jsonb_array_elements(document -> 'lines') line
               UNION ALL
               SELECT t.month, t.kind, e.amount_micros FROM accounts books
                   JOIN ledger_transactions t ON t.org_id = books.org_id AND t.month >= books.open_from
                   JOIN ledger_entries e ON e.transaction_id = t.id
                   JOIN accounts a ON a.id = e.account_id AND a.org_id IS NOT NULL
               WHERE books.kind = 'cash'
           )
           SELECT month, jsonb_object_agg(kind, micros) AS kinds
           FROM (SELECT to_char(month, 'YYYY-MM') AS month, kind, sum(micros) AS micros FROM lines GROUP BY 1, 2) sums
           WHERE month < $1 GROUP BY month ORDER BY month DESC LIMIT $2""",
        *(paging.after("9999-99", re.compile(r"\d{4}-\d\d").fullmatch), paging.limit),
    )
    return paging.page(
        rows,
        lambda row: Revenue(
            month=row["month"],
            currency=db.process.settings.currency,
            **{
                name: from_micros(sign * sum(row["kinds"].get(kind, 0) for kind in kinds))
                for name, (sign, *kinds) in _FIGURES.items()
            },
        ),
        key="month",
    )
