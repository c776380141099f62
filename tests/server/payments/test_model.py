"""Random histories, beside a model that is simple enough to check by eye."""

import asyncio
import random
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

import pytest

from gpuaas.server.billing import budgets, grants, holds, meters, statements
from gpuaas.server.kit.errors import PaymentRequired
from gpuaas.server.kit.ids import new_id
from gpuaas.server.payments import reconciling
from gpuaas.wire.money import from_micros, to_micros
from tests.rigs.cloud import until
from tests.rigs.money import key

NEVER = datetime.max.replace(tzinfo=UTC)


@dataclass
class Meter:
    id: str
    rate: int
    hold: str | None
    seconds: Fraction = Fraction()
    running: bool = True

    @property
    def micros(self):
        exact = self.rate * self.seconds / 3600
        return max(int(exact + Fraction(1, 2)), exact > 0)


@dataclass
class Model:
    """The balance is what came in, less what went out and what was used."""

    money: int = 0
    meters: list = field(default_factory=list)
    holds: dict = field(default_factory=dict)
    paid: set = field(default_factory=set)
    grants: list = field(default_factory=list)
    """Each is its expiry and what is left. They are spent first, and card money last."""
    card: int = 0

    def spend(self, micros):
        for grant in sorted(self.grants):
            taken = min(grant[1], micros)
            grant[1], micros = grant[1] - taken, micros - taken
        self.add_card_money(0)

    def add_card_money(self, micros):
        self.money += micros
        self.card = max(0, min(self.card + micros, self.balance - sum(left for _, left in self.grants)))

    def run(self, start, end):
        for stop in [*sorted(expiry for expiry, _ in self.grants if start < expiry < end), end]:
            before = self.balance
            for meter in self.meters:
                meter.seconds += Fraction((stop - start) // timedelta(microseconds=1), 10**6) * meter.running
            self.spend(before - self.balance)
            self.money -= sum(left for expiry, left in self.grants if expiry <= stop)
            self.grants, start = [grant for grant in self.grants if grant[0] > stop], stop

    @property
    def balance(self):
        return self.money - sum(meter.micros for meter in self.meters)

    @property
    def held(self):
        drawn = {meter.hold: meter.micros for meter in self.meters}
        return sum(max(0, micros - drawn.get(hold, 0)) for hold, micros in self.holds.items())


class History:
    def __init__(self, seed, cloud, stripe, payer):
        self.random, self.model = random.Random(seed), Model()
        self.cloud, self.stripe, self.payer = cloud, stripe, payer
        self.spender = budgets.Spender(payer.org_id, payer.api.user.default_project_id, payer.api.user.id)
        self.did, self.delayed = set(), []
        self.late_reports = seed % 2 == 0
        """The model does not know which money paid for which meter. So with these, it follows only the total."""

    async def pay(self):
        session_id = await self.payer.begin(str(Decimal(self.random.randrange(1000, 100_000)) / 100))
        self.stripe.pay(session_id, delayed=(delayed := self.random.random() < 0.4))
        self.delayed += [session_id] * delayed

    async def settle(self):
        if self.delayed:
            self.stripe.settle(self.delayed.pop(), succeeded=self.random.random() < 0.7)

    async def deliver(self):
        """Some of all that has ever happened: late, twice, and at once."""
        some = self.random.choices(self.stripe.events, k=6) if self.stripe.events else []
        await asyncio.gather(*map(self.payer.hear, some))

    async def refund(self):
        micros = self.random.randrange(1, 20_000) * 10_000
        await self.catch_up()
        most = to_micros(Decimal((await self.payer.refund("100000")).json()["details"]["refundable"]))
        unspent = max(0, self.model.balance - self.model.held)
        assert most <= unspent
        if not self.late_reports:
            # Each payment's rest is rounded down to a cent.
            assert 0 <= min(self.model.card, unspent) - most <= 10_000 * len(self.model.paid)
        reply = await self.payer.refund(str(from_micros(micros)))
        assert reply.status_code == (201 if micros <= most else 409)
        for part in reply.json().get("items", ()):
            self.did.add(f"refund to {part['method']}")
            self.model.add_card_money(-(micros := to_micros(Decimal(part["amount"]))))
            if part["method"] == "credit":
                self.model.money += micros
                self.model.grants.append([NEVER, micros])

    async def fail_refund(self):
        await self.catch_up()
        if sent := self.stripe.of("refund", status="succeeded"):
            self.stripe.fail_refund(refund := self.random.choice(sent))
            self.model.add_card_money(refund["amount"] * 10_000)
            self.did.add("failed refund")
            await self.catch_up()

    async def grant(self):
        await self.catch_up()
        body = {"amount": str(from_micros(micros := self.random.randrange(1, 10**8))), "reason": "test"}
        expiry = self.cloud.clock.now() + timedelta(hours=self.random.randrange(1, 500))
        if self.late_reports or self.random.random() < 0.3:
            await self.cloud.credit(self.payer.api, body["amount"])
        else:
            body["expires_at"] = expiry.isoformat()
            await self.cloud.admin.post(f"admin/orgs/{self.payer.org_id}/grants", body, key=key())
            self.model.grants.append([expiry, micros])
        self.model.money += micros

    async def hold(self):
        await self.catch_up()
        micros = self.random.randrange(1, 3 * 10**8)
        fits = micros <= self.model.balance - self.model.held
        with suppress(PaymentRequired):
            async with self.cloud.db.transaction() as tx:
                [hold] = await holds.place(tx, self.spender, [holds.Promise(micros, "test", tx.now())])
                self.model.holds[hold] = micros
            assert fits
            self.did.add("hold")
            return await self.start(hold)
        assert not fits
        return None

    async def start(self, hold=None):
        rate, quantity = self.random.randrange(1, 10**5), self.random.randint(1, 8)
        self.model.meters.append(meter := Meter(new_id(), rate * quantity, hold))
        names = {
            "resource_type": "test",
            "resource_id": meter.id,
            "resource_name": "m",
            "sku": f"sku{quantity}",
        }
        started = meters.Meter(
            id=meter.id,
            **self.spender._asdict(),
            **names,
            hourly_rate_micros=rate,
            quantity=quantity,
            hold_id=hold,
        )
        async with self.cloud.db.transaction() as tx:
            meters.start(tx, started, tx.now())

    async def stop(self):
        """Perhaps some time ago, as a late report would say."""
        if running := [meter for meter in self.model.meters if meter.running]:
            meter = self.random.choice(running)
            ago = (
                self.random.choice([0, int(meter.seconds * Fraction(self.random.random()))])
                * self.late_reports
            )
            meter.seconds, meter.running = meter.seconds - ago, False
            async with self.cloud.db.transaction() as tx:
                meters.stop(tx, meter.id, tx.now() - timedelta(seconds=ago))
                if meter.hold:
                    await holds.give_back(tx, meter.hold)
                    del self.model.holds[meter.hold]

    async def wait(self):
        microseconds = self.random.randrange(1, 10**6 * self.random.choice([60, 86400, 20 * 86400]))
        self.model.run(start := self.cloud.clock.now(), end := start + timedelta(microseconds=microseconds))
        await self.cloud.jump_to(end)
        await self.random.choice([self.work, self.kill_worker])()

    async def work(self):
        db = self.cloud.db
        async with db.transaction() as tx:
            await meters.accrue(tx)
        for sweep in (meters.post_daily, grants.expire, reconciling.ask_stripe, statements.close_months):
            await sweep(db)

    async def kill_worker(self):
        """At one of its first steps, with its connections to the database cut."""
        worker = await self.cloud.replica(**self.stripe.settings)
        doomed = History(0, worker, self.stripe, self.payer)
        working = asyncio.create_task(doomed.work())
        for _ in range(self.random.randrange(400)):
            await asyncio.sleep(0)
        if working.done():
            working.result()
        else:
            self.did.add("kill")
        worker.db.pool.terminate()
        working.cancel()
        await asyncio.wait([working])
        await self.cloud.stop_replicas()

    async def catch_up(self):
        async def all_sent():
            for (refund_id,) in await self.cloud.db.rows("SELECT id FROM refunds WHERE status = 'pending'"):
                await reconciling.send_refund(self.cloud.db, refund_id)
            return "pending" not in await self.payer.refund_statuses()

        await until(all_sent)
        await grants.expire(self.cloud.db)
        unheard = {e["id"]: e for e in self.stripe.events}
        for (heard,) in await self.cloud.db.rows("SELECT id FROM stripe_events"):
            unheard.pop(heard)
        await self.payer.hear(*self.random.sample(list(unheard.values()), len(unheard)))
        for session in self.stripe.of("checkout.session", payment_status="paid"):
            self.model.add_card_money(
                session["amount_total"] * 10_000 * (session["id"] not in self.model.paid)
            )
            self.model.paid.add(session["id"])

    async def compare(self):
        await self.catch_up()

        async def balance():
            async with self.cloud.db.transaction() as tx:
                await meters.accrue(tx)
            shown = await self.payer.api.get("billing/balance")
            return to_micros(Decimal(shown["balance"])), to_micros(Decimal(shown["held"]))

        await until(balance, (self.model.balance, self.model.held))


@pytest.mark.unsound
@pytest.mark.parametrize("seed", range(4))
async def test_random_histories_equal_the_model_to_the_millionth(cloud, stripe, payer, seed):
    history, seen = History(seed, cloud, stripe, payer), {}
    steps = """pay pay settle deliver deliver refund refund fail_refund grant grant hold start stop stop
               wait wait wait compare"""
    for number, step in enumerate(history.random.choices(steps.split(), k=120)):
        await getattr(history, step)()
        if number % 20 == 19:
            assert await cloud.faults() == []
            for statement in await payer.api.items("billing/statements"):
                assert seen.setdefault(statement["month"], statement) == statement
    await history.compare()
    assert history.did >= {"refund to card", "failed refund", "hold", "kill"}

    while any(meter.running for meter in history.model.meters):
        await history.stop()
    for _ in range(2):
        history.model.run(now := cloud.clock.now(), now + timedelta(days=32))
        await cloud.pass_time(days=32)
        await history.work()
    closing = Decimal(0)
    for statement in reversed(await payer.api.items("billing/statements")):
        total = sum(Decimal(line["amount"]) for line in statement["lines"])
        shown = [Decimal(statement[name]) for name in ("opening_balance", "total", "closing_balance")]
        assert shown == [closing, total, closing := closing + total]
    assert to_micros(closing) == history.model.balance and seen and await cloud.faults() == []

    times = {"since": (cloud.clock.now() - timedelta(days=1000)).isoformat(), "page_size": 500}
    for group_by in ("day", "sku,month"):
        groups = await payer.api.items("billing/report", params=times | {"group_by": group_by})
        assert sum(to_micros(Decimal(each["cost"])) for each in groups) == sum(
            m.micros for m in history.model.meters
        )
