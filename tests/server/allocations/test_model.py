"""Random operations on the real server and agent, beside a model simple enough to be read at a glance."""

import random
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal

import pytest

from tests.rigs.cloud import until

GPUS = 8
PRICE = Decimal("2.71")


@dataclass
class Job:
    allocation: dict
    owner: object
    status: str = "requested"
    started: Decimal | None = None
    seconds: Decimal = Decimal(0)
    unvouched: Decimal = Decimal(0)
    """Seconds run since its node went offline. They are charged only if it exits meanwhile."""
    exited: bool = False

    @property
    def gpus(self):
        return self.allocation["gpus"]

    @property
    def cost(self):
        return (PRICE * self.gpus * self.seconds / 3600).quantize(Decimal("0.000001"), ROUND_HALF_UP)


class Model:
    """Nothing declares a duration, so nothing is backfilled. One of the two people is in a higher tier."""

    def __init__(self, favoured):
        self.favoured = favoured
        self.jobs = []
        self.now = Decimal(0)
        self.online = True

    def having(self, *statuses):
        return [job for job in self.jobs if job.status in statuses]

    @property
    def free(self):
        return GPUS - sum(job.gpus for job in self.having("active", "releasing"))

    def has_room(self, gpus, owner):
        ahead = [job for job in self.having("requested") if job.owner in (owner, self.favoured)]
        return self.online and gpus <= self.free and not ahead

    def wait(self, seconds):
        self.now += seconds
        for job in self.having("active"):
            if not job.exited:
                job.seconds += seconds * self.online
                job.unvouched += seconds * (not self.online)

    def settle(self):
        if not self.online:
            return
        for job in self.jobs:
            job.seconds += job.unvouched * (job.exited and job.status == "active")
            job.unvouched = 0
            if job.status == "releasing" or job.exited:
                job.status = "released"
        for job in sorted(self.having("requested"), key=lambda job: job.owner is not self.favoured):
            if job.gpus > self.free:
                break
            job.status, job.started = "active", self.now


class Driver:
    """Does each operation to the cloud and to the model."""

    def __init__(self, cloud, node, people, seed):
        self.cloud, self.node, self.people = cloud, node, people
        self.random = random.Random(seed)
        self.model = Model(people[0])

    async def request(self):
        owner, gpus = self.random.choice(self.people), self.random.choice([1, 1, 2, 3, 5, 8])
        queue = self.random.random() < 0.6
        reply = await owner.send("POST", "allocations", {"gpus": gpus, "queue": queue, "command": ["work"]})
        assert reply.status_code == (202 if queue or self.model.has_room(gpus, owner) else 409), reply.text
        if reply.is_success:
            self.model.jobs.append(Job(reply.json(), owner))

    async def exit(self):
        if running := [job for job in self.model.having("active") if not job.exited]:
            job = self.random.choice(running)
            self.node.workload(job.allocation).finish()
            job.exited = True

    async def release(self):
        if not self.model.jobs:
            return
        job = self.random.choice(self.model.jobs[-6:])
        path = f"allocations/{job.allocation['id']}"
        if self.random.random() < 0.5:
            reply = await job.owner.send("POST", f"{path}/release")
        else:
            reply = await self.cloud.admin.send("POST", f"admin/{path}/force-release", {"reason": "test"})
        assert reply.status_code == (202 if job.status in ("requested", "active") else 409), reply.text
        job.status = {"requested": "released", "active": "releasing"}.get(job.status, job.status)

    async def wait(self):
        milliseconds = self.random.randrange(1, 100_000)
        await self.cloud.pass_time(milliseconds=milliseconds)
        self.model.wait(Decimal(milliseconds) / 1000)

    async def toggle_node(self):
        await self.cloud.live_through()
        await (self.node.disconnect() if self.model.online else self.node.connect())
        await self.cloud.live_through()
        self.model.online = not self.model.online

    async def restart_server(self):
        await self.cloud.restart()
        if self.model.online:
            await self.node.probe()

    async def compare(self):
        self.model.settle()
        seen = {}

        async def statuses():
            seen.update({each["id"]: each for each in await self.cloud.admin.items("admin/allocations")})
            return [seen[job.allocation["id"]]["status"] for job in self.model.jobs]

        await until(statuses, [job.status for job in self.model.jobs])
        held = [
            gpu
            for job in self.model.having("active", "releasing")
            for gpu in seen[job.allocation["id"]]["gpu_ids"]
        ]
        assert len(held) == len(set(held)) == GPUS - self.model.free
        for job in self.model.having("released"):
            assert Decimal(seen[job.allocation["id"]]["cost"]) == job.cost


@pytest.mark.parametrize("seed", range(4))
async def test_random_operations_match_a_simple_model(cloud, node, seed):
    await cloud.admin.ok("PATCH", "admin/skus/gpu", {"hourly_price": str(PRICE)})
    await cloud.set_policy("allocation.release_timeout_seconds", 86400)
    await cloud.set_policy("queue.tier", 1, org_id=cloud.alice.user.personal_org_id)
    driver = Driver(cloud, node, [cloud.alice, await cloud.new_user("bob")], seed)
    model = driver.model
    operations = [
        driver.request,
        driver.exit,
        driver.release,
        driver.wait,
        driver.toggle_node,
        driver.restart_server,
    ]
    for _ in range(80):
        weights = [6, 4, 4, 5, 1 if model.online else 5, 0.3]
        await driver.random.choices(operations, weights)[0]()
        await driver.compare()

    if not model.online:
        await driver.toggle_node()
        await driver.compare()
    while model.having("active"):
        await driver.wait()
        await driver.exit()
        await driver.compare()
    assert len(node.driver.started) == sum(job.started is not None for job in model.jobs) > 5
    for person in driver.people:
        assert await person.balance() == 100 - sum(job.cost for job in model.jobs if job.owner is person)
