"""What the API answers with about terms, grants, holds, budgets, reports, statements and payments."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal


@dataclass(frozen=True, kw_only=True)
class BillingTerms:
    org_id: str
    mode: str
    """`prepaid`, or `postpaid` where there is a credit limit."""
    credit_limit: Decimal
    discount_percent: Decimal
    currency: str


@dataclass(frozen=True, kw_only=True)
class Grant:
    id: str
    org_id: str
    amount: Decimal
    left: Decimal
    """Before the charges that running work has yet to post."""
    currency: str
    reason: str
    expires_at: datetime | None
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class Hold:
    id: str
    project_id: str
    amount: Decimal
    drawn: Decimal
    returned: Decimal
    left: Decimal
    currency: str
    reason: str
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class Budget:
    id: str
    org_id: str
    project_id: str | None
    project_name: str | None
    member_id: str | None
    member_name: str | None
    period: str
    amount: Decimal
    spent: Decimal
    held: Decimal
    currency: str
    warn_percent: int
    action: str
    status: str
    """`ok`, `warning` or `exceeded`."""
    set_by: str
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class BillingWarning:
    type: str
    """`low_balance`, `auto_release_pending`, `budget_warning` or `budget_exceeded`."""
    subject: str
    """The org's id, or the budget's."""
    message: str
    stop_at: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class Forecast:
    available: Decimal
    hourly_cost: Decimal
    runs_out_at: datetime | None
    """If what runs now runs on until its time limit. None if the money outlasts that."""
    average_daily_cost: Decimal
    runs_out_at_average: datetime | None
    """If spending goes on as in the last seven days."""
    currency: str


@dataclass(frozen=True, kw_only=True)
class UsageGroup:
    group: dict[str, str | None]
    hours: Decimal
    """Times the quantity: GPU-hours, or a volume's GiB-hours."""
    cost: Decimal
    currency: str


@dataclass(frozen=True, kw_only=True)
class StatementLine:
    kind: str
    description: str
    project: str | None
    date: str | None
    """None for usage, which is added up over the month."""
    amount: Decimal


@dataclass(frozen=True, kw_only=True)
class Statement:
    id: str
    org_id: str
    org_name: str
    issuer: str
    month: str
    opening_balance: Decimal
    total: Decimal
    """The sum of the lines. Credit is positive, and a charge negative."""
    closing_balance: Decimal
    currency: str
    closed_at: datetime
    lines: list[StatementLine]


@dataclass(frozen=True, kw_only=True)
class Revenue:
    """One month of the whole install. Each figure is net of its reversals."""

    month: str
    usage: Decimal
    card_payments: Decimal
    card_refunds: Decimal
    disputes: Decimal
    operator_credit: Decimal
    grants: Decimal
    grants_expired: Decimal
    fault_credit: Decimal
    currency: str


@dataclass(frozen=True, kw_only=True)
class Payment:
    id: str
    org_id: str
    org_name: str
    created_by: str
    status: str
    reason: str | None
    amount: Decimal
    refunded: Decimal
    kept_as_credit: Decimal
    disputed: Decimal
    currency: str
    session_id: str | None
    payment_intent_id: str | None
    created_at: datetime
    credited_at: datetime | None


@dataclass(frozen=True, kw_only=True)
class Checkout(Payment):
    url: str | None
    """Stripe's page. None once it can no longer be paid."""


@dataclass(frozen=True, kw_only=True)
class PaymentMethods:
    """`card` is whether this cloud takes cards. The bounds are those of one top-up."""

    card: bool
    minimum_deposit: Decimal
    maximum_deposit: Decimal
    currency: str


@dataclass(frozen=True, kw_only=True)
class Portal:
    org_id: str
    url: str


@dataclass(frozen=True, kw_only=True)
class Refund:
    id: str
    org_id: str
    payment_id: str
    amount: Decimal
    currency: str
    method: str
    """`card`, or `credit` after the refund window."""
    status: str
    reason: str
    failure: str | None
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class Refunds:
    """One for each payment that a request drew on."""

    id: str
    org_id: str
    amount: Decimal
    currency: str
    items: list[Refund]


@dataclass(frozen=True, kw_only=True)
class Receipt:
    id: str
