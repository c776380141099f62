async def test_a_cloud_without_stripe_says_that_it_takes_no_cards(alice):
    assert await alice.get("payments/methods") == {
        "card": False,
        "minimum_deposit": "10.00",
        "maximum_deposit": "1000.00",
        "currency": (await alice.get("billing/balance"))["currency"],
    }


async def test_the_bounds_are_the_orgs_own_and_a_payment_names_its_org(cloud, payer):
    await cloud.set_policy("billing.maximum_deposit", "50.00", org_id=payer.api.user.personal_org_id)
    await payer.begin("50.00")

    methods = await payer.api.get("payments/methods")
    assert (methods["card"], methods["maximum_deposit"]) == (True, "50.00")
    assert [each["org_name"] for each in await cloud.admin.items("admin/payments/sessions")] == ["bob"]
