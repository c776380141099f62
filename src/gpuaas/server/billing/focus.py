"""Usage in the columns of FOCUS 1.2, the FinOps Foundation's format: a row for each meter and day, and each credit."""

import json
from collections.abc import AsyncIterator
from dataclasses import replace
from datetime import datetime, timedelta

from gpuaas.server.billing import ledger, reports
from gpuaas.server.billing.reports import Selection
from gpuaas.server.kit.db import Reader, Row
from gpuaas.wire.money import from_micros

COLUMNS = """BilledCost BillingAccountId BillingAccountName BillingCurrency BillingPeriodEnd BillingPeriodStart
ChargeCategory ChargeClass ChargeDescription ChargeFrequency ChargePeriodEnd ChargePeriodStart ConsumedQuantity
ConsumedUnit ContractedCost ContractedUnitPrice EffectiveCost InvoiceIssuerName ListCost ListUnitPrice PricingCategory
PricingQuantity PricingUnit ProviderName PublisherName ResourceId ResourceName ResourceType ServiceCategory ServiceName
SkuId SkuPriceId SubAccountId SubAccountName Tags x_UserName x_App""".split()  # noqa: SIM905
_BATCH = 2000
_NAMES = """(SELECT name FROM orgs WHERE id = x.org_id) AS org_name,
            (SELECT name FROM projects WHERE id = x.project_id) AS project_name"""


async def rows(db: Reader, selection: Selection) -> AsyncIterator[list[dict[str, object]]]:
    """In batches, a day at a time."""
    start = selection.since
    while start < min(selection.until, db.now()):
        midnight = start.replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(days=1)
        day, after = replace(selection, since=start, until=min(selection.until, midnight)), None
        while found := await _usage(db, day, after):
            yield [_usage_row(db, row) for row in found]
            after = found[-1]["id"]
        yield [_credit_row(db, row) for row in await _credits(db, day)]
        start = midnight


async def _usage(db: Reader, day: Selection, after: str | None) -> list[Row]:
    return await db.rows(
        f"""SELECT x.*, {_NAMES}, (SELECT name FROM principal_names WHERE id = x.principal_id) AS user_name,
                (SELECT hourly_rate_micros FROM meter_segments WHERE meter_id = x.id AND number = 1) AS rate_micros
            FROM ({reports.meter_days(day)} AND ($5::uuid IS NULL OR m.id > $5) ORDER BY m.id LIMIT {_BATCH}) x""",
        *(*day.arguments, after),
    )


async def _credits(db: Reader, day: Selection) -> list[Row]:
    return await db.rows(
        f"""SELECT x.*, {_NAMES} FROM ({ledger.ENTRIES}
                WHERE t.org_id = coalesce($1, t.org_id) AND t.project_id = coalesce($2, t.project_id)
                  AND t.kind = 'fault_credit' AND t.created_at >= $3 AND t.created_at < $4 ORDER BY t.id) x""",
        *day.arguments,
    )


def _usage_row(db: Reader, row: Row) -> dict[str, object]:
    hours, is_volume = reports.as_hours(row["unit_seconds"]), row["resource_type"] == "volume"
    unit, undiscounted = "GiB-Hours" if is_volume else "Hours", row["list_rate_micros"] == row["rate_micros"]
    list_micros = (
        row["micros"] if undiscounted else round(row["list_rate_micros"] * row["unit_seconds"] / 3600)
    )
    return _common(db, row, row["micros"], row["start"], row["stop"]) | {
        "ChargeCategory": "Usage",
        "ChargeDescription": f"{row['resource_type']} {row['resource_name']} on {row['sku']}",
        "ChargeFrequency": "Usage-Based",
        "ConsumedQuantity": hours,
        "ConsumedUnit": unit,
        "ContractedUnitPrice": from_micros(row["rate_micros"]),
        "ListCost": from_micros(list_micros),
        "ListUnitPrice": from_micros(row["list_rate_micros"]),
        "PricingCategory": "Standard",
        "PricingQuantity": hours,
        "PricingUnit": unit,
        "ResourceName": row["resource_name"],
        "ResourceType": row["resource_type"],
        "SkuId": row["sku"],
        "SkuPriceId": f"{row['sku']}@{from_micros(row['list_rate_micros'])}",
        "Tags": json.dumps(row["labels"], ensure_ascii=False) if row["labels"] else None,
        "x_UserName": row["user_name"],
        "x_App": row["app"],
        **({"ServiceCategory": "Storage", "ServiceName": "Volumes"} if is_volume else {}),
    }


def _credit_row(db: Reader, row: Row) -> dict[str, object]:
    return _common(db, row, -row["amount_micros"], row["created_at"], row["created_at"]) | {
        "ChargeCategory": "Credit",
        "ChargeDescription": row["description"],
        "ChargeFrequency": "One-Time",
        "ResourceType": "allocation",
    }


def _common(db: Reader, row: Row, micros: int, start: datetime, stop: datetime) -> dict[str, object]:
    month = start.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    # The format has whole seconds, and its end is exclusive.
    end = max(stop + timedelta(microseconds=999_999), start + timedelta(seconds=1))
    settings = db.process.settings
    return {
        **dict.fromkeys(("BilledCost", "ContractedCost", "EffectiveCost", "ListCost"), from_micros(micros)),
        **dict.fromkeys(
            ("InvoiceIssuerName", "ProviderName", "PublisherName"), settings.operator_name.split("\n")[0]
        ),
        "BillingAccountId": row["org_id"],
        "BillingAccountName": row["org_name"],
        "BillingCurrency": settings.currency,
        "BillingPeriodStart": _time(month),
        "BillingPeriodEnd": _time((month + timedelta(days=32)).replace(day=1)),
        "ChargePeriodStart": _time(start),
        "ChargePeriodEnd": _time(end),
        "ResourceId": row["resource_id"],
        "ServiceCategory": "Compute",
        "ServiceName": "Allocations",
        "SubAccountId": row["project_id"],
        "SubAccountName": row["project_name"],
    }


def _time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"
