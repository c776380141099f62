"""Random bookings, cancellations, extensions, preemptions and failures on the real server and agents.

Whether there was room is decided apart from the scheduler, by trying every way of giving bookings to nodes.
"""

import itertools
import random
from collections import Counter
from decimal import Decimal
from functools import partial

import pytest
from msgspec.structs import replace

from tests.rigs.calendar import money, reread
from tests.rigs.cloud import until
from tests.rigs.money import key

CLAIMS = """
    SELECT c.holder_id, n.name, extract(epoch FROM lower(c.during))::float8 AS start, o.status, o.reason_code,
        coalesce(extract(epoch FROM upper(c.during))::float8, 'inf') AS end,
        ARRAY(SELECT gpu_id FROM claim_slots JOIN slot_states s ON s.id = slot_id WHERE claim_id = c.id) AS gpus
    FROM claims c JOIN nodes n ON n.id = c.node_id LEFT JOIN occurrences o ON o.id = c.holder_id WHERE c.live"""
SETTLED = """SELECT NOT EXISTS (SELECT FROM allocations a JOIN nodes n ON n.id = node_id WHERE n.status = 'active'
                 AND (a.status IN ('provisioning', 'releasing')
                      OR attempt_id IN (SELECT id FROM occupancies WHERE leaving)))"""


def can_seat(wanted, room):
    """`wanted` is (start, end, GPUs). `room` has, for each node, its GPUs and what is on it."""
    if not wanted:
        return True
    (start, end, gpus), *rest = wanted
    for name, (size, there) in room.items():
        moments = {start, *(s for s, _, _ in there if start < s < end)}
        fits = all(gpus + sum(g for s, e, g in there if s <= at < e) <= size for at in moments)
        if fits and can_seat(rest, room | {name: (size, [*there, (start, end, gpus)])}):
            return True
    return False


class World:
    def __init__(self, cloud, diary, people, seed):
        self.cloud, self.diary, self.people, self.random = cloud, diary, people, random.Random(seed)
        self.hour, self.bookings, self.offline, self.seen = 0, [], set(), Counter()
        for node in cloud.nodes:
            node.driver.start = self._watched(node.driver)

    def _watched(self, driver):
        start = driver.start

        async def watched(spec, gpus, _launch):
            taken = {gpu for each in driver.started if not each.cleaned for gpu in each.spec.gpu_ids}
            self.seen["two holders"] += bool(taken & set(spec.gpu_ids))
            return await start(spec, gpus)

        return watched

    async def has_room(self, start, end, gpus, instead_of=None):
        """On the healthy GPUs that are promised to nobody, if the bookings that have not started were moved."""
        healthy = {
            node.name: {gpu.id for gpu in node.inventory.gpus if gpu.healthy}
            for node in self.cloud.nodes
            if node.name not in self.offline
        }
        claims = [row for row in await self.cloud.db.rows(CLAIMS) if row["name"] in healthy]
        claims = [row for row in claims if not instead_of or row["holder_id"] != instead_of]
        for row in [
            row for row in claims if row["status"] == "confirmed" and set(row["gpus"]) - healthy[row["name"]]
        ]:
            healthy[row["name"]] -= set(row["gpus"])
            claims.remove(row)
        now, zero = self.cloud.clock.now().timestamp(), self.diary.zero.timestamp()
        wanted, room = (
            [(zero + 3600 * start, zero + 3600 * end + 60, gpus)],
            {n: (len(g), []) for n, g in healthy.items()},
        )
        for row in claims:
            span = (row["start"], row["end"], len(set(row["gpus"]) & healthy[row["name"]]))
            (wanted if row["start"] > now else room[row["name"]][1]).append(span)
        return can_seat(sorted(wanted), room)

    async def book(self):
        owner, gpus = self.random.choice(self.people), self.random.choice([1, 1, 2, 2, 3, 4])
        end = (start := self.hour + self.random.randint(1, 4)) + self.random.choice([0.5, 1.5, 2.5])
        room = await self.has_room(start, end, gpus)
        reply = await owner.send("POST", "reservations", self.diary.asking(gpus, start, end), key=key())
        assert reply.status_code in ((201,) if room else (201, 409)), reply.text
        self.seen[reply.status_code] += 1
        if reply.is_success:
            self.bookings.append((owner, reply.json()))

    async def cancel(self):
        if self.bookings:
            owner, booked = self.bookings.pop(self.random.randrange(len(self.bookings)))
            await owner.post(f"reservations/{booked['id']}/cancel")

    async def extend(self):
        if self.bookings:
            owner, booked = self.random.choice(self.bookings)
            reply = await owner.send("POST", f"reservations/{booked['id']}/extend", {"seconds": 3600})
            assert reply.status_code in (200, 409), reply.text

    async def run(self):
        terms = self.random.choice(
            [
                {"duration": 3000},
                {"duration": 6000, "queue": True},
                {"queue": True},
                *[{"preemptible": True, "requeue": True}] * 4,
            ]
        )
        body = {"gpus": self.random.randint(1, 3), "command": ["work"], **terms}
        reply = await self.random.choice(self.people).send("POST", "allocations", body)
        assert reply.status_code in (202, 409), reply.text

    async def finish(self):
        running = [each for node in self.cloud.nodes for each in node.driver.started if each.exit is None]
        for workload in [each for each in running if self.random.random() < 0.3]:
            workload.finish()
            gone = "SELECT NOT EXISTS (SELECT FROM occupancies WHERE id = $1)"
            if not any(workload.spec.gpu_ids[0].startswith(f"GPU-{name}") for name in self.offline):
                await until(partial(self.cloud.db.value, gone, workload.id))

    async def fail_or_mend_a_node(self):
        node = self.random.choice(
            [each for each in self.cloud.nodes if not self.offline or each.name in self.offline]
        )
        await (node.connect() if self.offline else node.disconnect())
        self.offline ^= {node.name}

    async def fail_or_mend_a_gpu(self):
        node = self.random.choice([each for each in self.cloud.nodes if each.name not in self.offline])
        cards = [replace(gpu, healthy=True) for gpu in node.inventory.gpus]
        if cards == node.inventory.gpus:
            cards[broken] = replace(cards[broken := self.random.randrange(4)], healthy=False)
        mended = [gpu.id for gpu in node.inventory.gpus if not gpu.healthy]
        node.inventory = replace(node.inventory, gpus=cards)
        await node.probe()
        # Or it would come back whenever its check happened to run.
        for gpu_id in mended:
            await self.cloud.admin.post(f"admin/nodes/{node.name}/gpus/{gpu_id}/clear", {"reason": "mended"})

    async def next_hour(self):
        self.hour += 1
        await self.diary.go_to(self.hour, minutes=-5)
        await until(lambda: self.cloud.db.value(SETTLED))
        starting = [(o, b) for o, b in self.bookings if self.diary.hours(b["start"]) == self.hour]
        possible = {}
        for owner, booked in starting:
            [each] = (await reread(owner, booked))["occurrences"]
            possible[booked["id"]] = await self.has_room(
                self.hour, self.diary.hours(each["end"]), booked["gpus"], each["id"]
            )
        await self.diary.go_to(self.hour)
        for owner, booked in starting:
            if (await reread(owner, booked))["status"] != "active":
                assert not possible[booked["id"]], booked
                self.seen["not honoured"] += 1
                continue
            job = await owner.allocate(booked["gpus"], reservation_id=booked["id"])
            node = next(each for each in self.cloud.nodes if job["gpu_ids"][0].startswith(f"GPU-{each.name}"))
            assert set(job["gpu_ids"]) <= {gpu.id for gpu in node.inventory.gpus if gpu.healthy}
            self.seen["honoured"] += 1
            if self.random.random() < 0.5:
                await owner.release(job)
        await self.diary.go_to(self.hour, minutes=11)
        self.bookings = [
            (o, b) for o, b in self.bookings if (await reread(o, b))["status"] in ("confirmed", "active")
        ]

    async def check(self):
        await until(lambda: self.cloud.db.value(SETTLED))
        for one, other in itertools.combinations(await self.cloud.db.rows(CLAIMS), 2):
            overlap = one["start"] < other["end"] and other["start"] < one["end"]
            assert not (overlap and set(one["gpus"]) & set(other["gpus"])), (one, other)
        assert not self.seen["two holders"]


@pytest.mark.parametrize("seed", range(3))
async def test_no_slot_has_two_holders_and_every_booking_with_room_is_honoured(cloud, diary, seed):
    await cloud.admin.ok("PATCH", "admin/skus/gpu", {"hourly_price": "0.37"})
    # The clock jumps while nodes are still answering.
    for step in ("start", "release"):
        await cloud.set_policy(f"allocation.{step}_timeout_seconds", 86400)
    for name in ("n1", "n2", "n3"):
        await cloud.add_node(name, cards=4)
    world = World(cloud, diary, [cloud.alice, await cloud.new_user("bob")], seed)
    for _ in cloud.nodes:
        await cloud.alice.allocate(4, preemptible=True, requeue=True)
    steps = {world.book: 9, world.cancel: 1.5, world.extend: 1.5, world.run: 4, world.next_hour: 2.5}
    steps |= {world.fail_or_mend_a_node: 1, world.fail_or_mend_a_gpu: 1, world.finish: 2}
    for _ in range(100):
        await world.random.choices(list(steps), list(steps.values()))[0]()
        await world.check()
    while world.bookings:
        await world.next_hour()

    happened = Counter(row["type"] for row in await cloud.db.rows("SELECT type FROM events"))
    assert world.seen["honoured"] >= 5 and world.seen[409], world.seen
    assert happened["reservations.moved"] and happened["provisioning.preempted"], happened
    await cloud.pass_time(minutes=1)
    for person in world.people:
        usage = await person.items("billing/usage?page_size=500")
        credits = [
            each["amount"]
            for each in await person.items("billing/ledger?page_size=500")
            if each["kind"] == "fault_credit"
        ]
        spent = sum(Decimal(each["cost"]) for each in usage) - sum(map(Decimal, credits))
        assert await money(person) == (100 - spent, 0)
