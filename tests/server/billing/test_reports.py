import csv
import io
import json
from datetime import UTC, datetime
from decimal import Decimal

import asyncpg
import pytest

from gpuaas.server.billing import statements
from tests.rigs.money import told

ODD = '=<script>"é", x'


@pytest.fixture
async def used(cloud, node, admin, alice):
    """Two people in two projects, over the last midnight of January."""
    year = cloud.clock.now().year + 1
    await cloud.jump_to(datetime(year, 1, 31, 23, tzinfo=UTC))
    other = (await alice.post("projects", {"name": "other", "org_id": alice.user.personal_org_id}))["id"]
    mel = await cloud.new_member("mel", "member", project=other)
    jobs = [await alice.allocate(labels={"team": ODD}, name="first")]
    await admin.ok("PATCH", "admin/orgs/alice/terms", {"discount_percent": "50"})
    jobs.append(await mel.allocate(4, name="second"))
    await cloud.live_through(minutes=90)
    await alice.release(jobs[0])
    await cloud.live_through(minutes=60)
    await mel.release(jobs[1])
    return mel, {"since": f"{year}-01-01T00:00Z", "whole_org": True}


async def test_usage_adds_up_by_any_dimension(admin, alice, used):
    mel, everything = used

    async def report(group_by, person=alice, path="billing/report", **query):
        groups = await person.items(path, params=everything | query | {"group_by": group_by})
        return [(*each["group"].values(), each["hours"], each["cost"]) for each in groups]

    year = everything["since"][:4]
    assert await report("day") == [(f"{year}-01-31", "5.00", "10.80"), (f"{year}-02-01", "6.50", "12.60")]
    assert await report(" Project, user") == [
        ("default", "alice", "1.50", "5.40"),
        ("other", "mel", "10.00", "18.00"),
    ]
    assert await report("label:team") == [(ODD, "1.50", "5.40"), (None, "10.00", "18.00")]
    assert await report("sku,app") == [("gpu", None, "11.50", "23.40")]
    assert await report("type", admin, "admin/billing/report") == [("allocation", "11.50", "23.40")]
    assert await report("user", mel, whole_org=False, until=f"{year}-01-31T23:15Z") == [
        ("mel", "1.00", "1.80")
    ]
    await mel.refused(403, "insufficient_permissions", "GET", "billing/report?whole_org=true")
    for bad in (
        "group_by=colour",
        "group_by=label:a'b",
        "group_by=",
        "since=1970-01-01",
        "since=2030-01-02&until=2030-01-01",
    ):
        await alice.refused(400, "validation_error", "GET", f"billing/report?{bad}")
    text = (
        await alice.send("GET", "billing/report/csv", params=everything | {"group_by": "label:team"})
    ).text
    assert list(csv.reader(io.StringIO(text)))[:2] == [
        ["label:team", "hours", "cost", "currency"],
        [f"'{ODD}", "1.50", "5.40", "USD"],
    ]
    forecast = await alice.get("billing/forecast")
    assert (forecast["average_daily_cost"], forecast["runs_out_at_average"][:10]) == (
        "3.342857",
        f"{year}-02-23",
    )


async def test_the_focus_export_has_a_row_for_each_meter_and_day(alice, used):
    year = used[1]["since"][:4]
    rows = list(
        csv.DictReader(io.StringIO((await alice.send("GET", "billing/usage/focus", params=used[1])).text))
    )
    shown = (
        "ResourceName",
        "ChargePeriodStart",
        "ChargePeriodEnd",
        "BillingPeriodStart",
        "BilledCost",
        "ListCost",
    )
    assert [tuple(row[name].removeprefix(f"{year}-") for name in shown) for row in rows] == [
        ("first", "01-31T23:00:00Z", "02-01T00:00:00Z", "01-01T00:00:00Z", "3.60", "3.60"),
        ("second", "01-31T23:00:00Z", "02-01T00:00:00Z", "01-01T00:00:00Z", "7.20", "14.40"),
        ("first", "02-01T00:00:00Z", "02-01T00:30:00Z", "02-01T00:00:00Z", "1.80", "1.80"),
        ("second", "02-01T00:00:00Z", "02-01T01:30:00Z", "02-01T00:00:00Z", "10.80", "21.60"),
    ]
    for row in rows:
        assert Decimal(row["PricingQuantity"]) * Decimal(row["ContractedUnitPrice"]) == Decimal(
            row["ContractedCost"]
        )
    assert json.loads(rows[0]["Tags"]) == {"team": ODD}


async def test_a_closed_statement_never_changes_and_a_late_correction_goes_on_the_next(
    cloud, node, admin, alice
):
    year = cloud.clock.now().year + 1
    await cloud.jump_to(datetime(year, 1, 31, 22, tzinfo=UTC))
    await admin.post("admin/users/alice/balance", {"amount": "1", "reason": ODD}, key="k")
    job = await alice.allocate(command=["work"])
    cloud.clock.advance(hours=2, minutes=59)
    await statements.close_months(cloud.db)
    await alice.refused(404, "statement_not_found", "GET", f"billing/statements/{year}-01")
    cloud.clock.advance(minutes=1)
    await statements.close_months(cloud.db)
    january = await alice.get(f"billing/statements/{year}-01")
    assert [(line["description"], line["amount"]) for line in january["lines"]] == [
        (ODD, "1.00"),
        ("Use of gpu", "-7.20"),
    ]
    assert (january["opening_balance"], january["total"], january["closing_balance"]) == (
        "100.00",
        "-6.20",
        "93.80",
    )
    page = await alice.send("GET", f"billing/statements/{year}-01/html")
    assert "<script>" not in page.text and "&lt;script&gt;" in page.text and "93.80" in page.text
    assert await told(alice, "statement.ready")

    node.workload(job).finish(ran_seconds=3600)
    await alice.reaches(job, "released")
    await cloud.db.pool.execute("UPDATE projects SET name = 'renamed'")
    await cloud.pass_time(days=70)
    await statements.close_months(cloud.db)
    february, again, _ = await alice.items("billing/statements")
    assert again == january and (february["lines"][0]["kind"], february["closing_balance"]) == (
        "correction",
        "97.40",
    )
    assert [each["usage"] for each in await admin.items("admin/billing/revenue")] == ["-3.60", "7.20", "0.00"]
    for sql in ("UPDATE statements SET closing_micros = 0", "DELETE FROM statements"):
        with pytest.raises(asyncpg.IntegrityConstraintViolationError):
            await cloud.db.pool.execute(sql)
    member = await cloud.new_member("mel", "admin")
    await member.refused(403, "insufficient_permissions", "GET", "billing/statements")
