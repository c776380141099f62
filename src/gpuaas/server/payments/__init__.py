"""Card payments through Stripe: top-ups, refunds and disputes. An install without Stripe uses none of it."""
