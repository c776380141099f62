"""Money on the real clock, through the installed programs."""

import asyncio
import csv
import io
import json
from decimal import Decimal

from tests.fakes.stripe import faking_stripe, signed
from tests.rigs.cloud import http_client, until
from tests.rigs.processes import Shell
from tests.rigs.receivers import Relay


async def test_an_org_that_runs_out_is_stopped_within_five_seconds_worth_and_its_owner_is_mailed(
    shell, tmp_path
):
    relay = Relay()
    await relay.start()

    def run_out():
        shell.up("--fake-gpus", "1", env={"GPUAAS_SMTP_URL": relay.url})
        with shell.client() as admin:
            admin.admin.skus.update("local", hourly_price="3600")
            admin.admin.policies.set("billing.minimum_runway_seconds", 1)
            admin.admin.users.create("ada", "long enough", email="ada@site.test")
            admin.admin.users.credit("ada", "4.00", "test")
            (tmp_path / "ada").mkdir()
            ada = Shell(tmp_path / "ada")
            ada.run("auth", "login", "--url", admin.url, "--username", "ada", stdin="long enough\n")
            token = ada.json("auth", "tokens", "create", "script")["token"]
            ada.run("auth", "logout")
            script = {"GPUAAS_URL": admin.url, "GPUAAS_TOKEN": token}
            return ada.run(
                "run", "--", "sleep", "600", env=script, code=143
            ).stderr, admin.admin.orgs.balance("ada")

    said, left = await asyncio.to_thread(run_out)
    assert -5 <= left.balance <= 0, "it costs 1.00 a second"
    for news in ("Warning: Only", "Warning: At this rate the money runs out at", "The balance ran out"):
        assert said.count(news) == 1, said
    await until(lambda: any("has run out of money" in mail["Subject"] for mail in relay.mail))
    for news in ("is low on money", "is about to run out of money", "has run out of money"):
        assert [mail.recipients for mail in relay.mail if news in mail["Subject"]] == [["ada@site.test"]]
    relay.stop()


async def test_a_provider_and_a_tenant_handle_money_from_the_command_line(shell):
    async def gpuaas(*words, **options):
        return await asyncio.to_thread(shell.run, *words, **options)

    async def data(*words):
        return json.loads((await gpuaas(*words, "-o", "json")).stdout)

    async with faking_stripe() as stripe, http_client() as http:
        settings = stripe.settings | {
            "stripe_webhook_secret": f"whsec_old,{stripe.settings['stripe_webhook_secret'][0]}"
        }
        env = {f"GPUAAS_{name.upper()}": value for name, value in settings.items()}
        await asyncio.to_thread(shell.up, "--fake-gpus", "1", env=env)

        assert "ambiguous" in (await gpuaas("billing", "top-up", "1,000", code=1)).stderr
        assert "negative" in (await gpuaas("billing", "top-up", "-5", code=1)).stderr
        paying = shell.start("billing", "top-up", " 10.5 ", "--wait")
        await until(lambda: "checkout.stripe.com" in paying.said())
        with shell.client() as client:
            paid = stripe.pay(stripe.of("checkout.session")[0]["id"])
            assert (await http.post(f"{client.url}/api/v1/payments/webhook", **signed(paid))).is_success
        assert await asyncio.to_thread(paying.wait, 30) == 0 and "It is paid" in paying.said()
        assert (await gpuaas("billing", "portal")).stdout.startswith("https://billing.stripe.com/")

        operator = ("admin", "billing")
        [refund] = await data(*operator, "refund", "admin", "10", "--reason", "asked")
        await until(lambda: stripe.of("refund", amount=1000))
        assert [each["id"] for each in await data("billing", "refunds")] == [refund["id"]]
        await gpuaas(*operator, "grant", "admin", "10.00", "--reason", "trial", "--expires", "2999-01-01")
        assert (await data(*operator, "terms", "admin", "--discount", "10%"))["discount_percent"] == "10"
        budget = await data("budgets", "create", "0.01", "--total", "--member", "admin")
        assert "budget" in (await gpuaas("run", "--", "true", code=3)).stderr
        await gpuaas("budgets", "update", budget["id"], "--amount", "10")
        # `true` can end within one tick of the node's clock, and then it costs nothing.
        for labels in (("--label", "paper=A"), ()):
            await gpuaas("run", *labels, "--", "sleep", "0.05")

        groups = await data(
            "billing", "report", "--by", "label:paper", "--since", budget["created_at"][:4] + "-01-01"
        )
        assert sorted(str(each["group"]["label:paper"]) for each in groups) == ["A", "None"]
        focus = csv.DictReader(io.StringIO((await gpuaas(*operator, "report", "--focus")).stdout))
        assert sum(Decimal(row["BilledCost"]) for row in focus) == sum(
            Decimal(each["cost"]) for each in groups
        )
        for words, shown in (
            (("billing", "forecast"), "runs_out_at"),
            (("billing", "grants"), "trial"),
            (("budgets", "list"), "total"),
            ((*operator, "payments"), "credited"),
            ((*operator, "revenue"), "10.50"),
            ((*operator, "report", "--by", "user,sku"), "local"),
        ):
            assert shown in (await gpuaas(*words)).stdout
        assert "month that has ended" in (await gpuaas("billing", "statement", "2020/1", code=4)).stderr
        await gpuaas("admin", "check")
