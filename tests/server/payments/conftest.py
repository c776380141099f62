import pytest

from tests.fakes.stripe import faking_stripe
from tests.rigs.money import Payer
from tests.rigs.receivers import configure


@pytest.fixture
async def stripe(cloud):
    async with faking_stripe(lambda: cloud.clock.now().timestamp()) as stripe:
        await configure(cloud, **stripe.settings)
        yield stripe
        await cloud.stop()


@pytest.fixture
async def payer(cloud, stripe):
    return Payer(cloud, stripe, await cloud.new_user("bob", credit=None))
