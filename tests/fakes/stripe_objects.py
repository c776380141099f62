"""The objects that the Stripe fake sends, with the fields that Stripe's own have.

To compare them with Stripe's published fixtures, which are not kept here, give this module the file
`openapi/fixtures3.json` from github.com/stripe/openapi: python -m tests.fakes.stripe_objects FILE
"""

import json
import secrets
import sys
import time

_EMPTY = {
    "checkout.session": """adaptive_pricing after_expiration allow_promotion_codes amount_subtotal amount_total
        billing_address_collection cancel_url client_reference_id client_secret collected_information consent
        consent_collection currency currency_conversion customer customer_creation customer_details customer_email
        discounts invoice invoice_creation locale metadata origin_context payment_intent payment_link
        payment_method_collection payment_method_configuration_details payment_method_options permissions
        recovered_from saved_payment_method_options setup_intent shipping_address_collection shipping_cost submit_type
        subscription success_url total_details ui_mode url wallet_options""",
    "refund": """balance_transaction charge destination_details metadata payment_intent reason receipt_number
        source_transfer_reversal transfer_reversal""",
    "dispute": "payment_intent payment_method_details",
    "event": "api_version request",
    "customer": """address currency default_source delinquent description discount email invoice_prefix
        invoice_settings name next_invoice_sequence phone preferred_locales shipping tax_exempt test_clock""",
    "billing_portal.session": "flow locale on_behalf_of return_url",
}
_USUAL = {
    "checkout.session": {
        "automatic_tax": {"enabled": False, "liability": None, "provider": None, "status": None},
        "custom_fields": [],
        "custom_text": dict.fromkeys(
            ("after_submit", "shipping_address", "submit", "terms_of_service_acceptance")
        ),
        "expires_at": 0,
        "livemode": False,
        "mode": "payment",
        "payment_method_types": ["card"],
        "payment_status": "unpaid",
        "phone_number_collection": {"enabled": False},
        "shipping_options": [],
        "status": "open",
    },
    "refund": {"amount": 0, "currency": "usd", "status": "pending"},
    "dispute": {
        "amount": 0,
        "balance_transactions": [],
        "charge": "ch_1",
        "currency": "usd",
        "enhanced_eligibility_types": [],
        "evidence": {},
        "evidence_details": {},
        "is_charge_refundable": False,
        "livemode": False,
        "metadata": {},
        "reason": "fraudulent",
        "status": "needs_response",
    },
    "event": {"data": {}, "livemode": False, "pending_webhooks": 1, "type": "refund.created"},
    "customer": {"balance": 0, "livemode": False, "metadata": {}},
    "billing_portal.session": {"configuration": "bpc_1", "customer": "cus_1", "livemode": False, "url": ""},
}
PREFIXES = dict(zip(_EMPTY, ("cs_test", "re", "dp", "evt", "cus", "bps"), strict=True))


def make(kind, **fields):
    made = {"id": f"{PREFIXES[kind]}_{secrets.token_hex(12)}", "object": kind, "created": int(time.time())}
    made |= dict.fromkeys(_EMPTY[kind].split()) | _USUAL[kind]
    assert fields.keys() <= made.keys(), fields.keys() - made.keys()
    return made | fields


def differences(fixtures):
    for kind in PREFIXES:
        ours, theirs = make(kind), fixtures["resources"][kind]
        yield from (f"{kind}.{name} is on one side only" for name in ours.keys() ^ theirs.keys())
        for name in ours.keys() & theirs.keys():
            if None not in (ours[name], theirs[name]) and type(ours[name]) is not type(theirs[name]):
                yield f"{kind}.{name} has another type"


if __name__ == "__main__":
    with open(sys.argv[1]) as file:  # noqa: PTH123
        sys.exit("\n".join(differences(json.load(file))) or print(f"All {len(PREFIXES)} kinds match."))
