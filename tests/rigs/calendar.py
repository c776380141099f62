"""Bookings on the test's clock, with times in hours from when the diary was opened."""

from datetime import datetime, timedelta
from decimal import Decimal

from gpuaas.server.allocations import queue, time_limits
from tests.rigs.money import key


class Diary:
    def __init__(self, cloud):
        self.cloud, self.zero = cloud, cloud.clock.now()

    def at(self, hours=0, **more):
        return (self.zero + timedelta(hours=hours, **more)).isoformat().replace("+00:00", "Z")

    def hours(self, text):
        return text and (datetime.fromisoformat(text) - self.zero) / timedelta(hours=1)

    def asking(self, gpus, start, end, **more):
        return {"sku": "gpu", "gpus": gpus, "start": self.at(start), "end": self.at(end), **more}

    async def book(self, api, gpus, start, end, **more):
        return await api.post("reservations", self.asking(gpus, start, end, **more), key=key())

    async def refused(self, api, status, code, gpus, start, end, **more):
        return await api.refused(
            status, code, "POST", "reservations", self.asking(gpus, start, end, **more), key=key()
        )

    async def go_to(self, hours, **more):
        """Stopping at each start and end on the way, as a server that runs all the while would."""
        cloud, goal = self.cloud, datetime.fromisoformat(self.at(hours, **more))
        edges = """SELECT min(at) FROM occurrences, unnest(ARRAY[starts_at, ends_at]) at
                   WHERE due_at IS NOT NULL AND at > $1"""
        while True:
            now = cloud.clock.now()
            step = min(filter(None, (goal, await cloud.db.value(edges, now))))
            await cloud.live_through(seconds=(step - now).total_seconds())
            await time_limits.refit_all(cloud.db)
            await queue.dispatch_now(cloud.db)
            if step == goal:
                return


async def reread(api, reservation):
    return await api.get(f"reservations/{reservation['id']}")


async def first(api, reservation):
    return (await reread(api, reservation))["occurrences"][0]


async def money(api):
    """The balance, and what of it is held."""
    found = await api.get("billing/balance")
    return Decimal(found["balance"]), Decimal(found["held"])
