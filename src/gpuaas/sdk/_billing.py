"""Money. Amounts are decimals, or strings such as "10.50". A time without a zone is UTC."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from types import NoneType
from typing import Any

from gpuaas.sdk._transport import Area, Transport, given, path
from gpuaas.wire import billing as b
from gpuaas.wire import resources as r

Amount = Decimal | str


class Reports(Area):
    """Without times, for this month."""

    def __init__(self, http: Transport, prefix: str, **selection: Any) -> None:
        super().__init__(http)
        self._prefix, self._selection = prefix, selection

    def grouped_by(self, *names: str) -> Iterator[b.UsageGroup]:
        """Each of org, project, user, sku, app, type, day, month or label:KEY."""
        return self._http.items(
            b.UsageGroup, f"{self._prefix}/report", group_by=",".join(names), **self._selection
        )

    def csv(self, *names: str) -> Iterator[bytes]:
        return self._http.download(f"{self._prefix}/report/csv", group_by=",".join(names), **self._selection)

    def focus_csv(self) -> Iterator[bytes]:
        return self._http.download(f"{self._prefix}/usage/focus", **self._selection)


class Statements(Area):
    def __init__(self, http: Transport, *route: str) -> None:
        super().__init__(http)
        self._route = route

    def list(self) -> Iterator[b.Statement]:
        return self._http.items(b.Statement, path(*self._route))

    def get(self, month: str) -> b.Statement:
        """As in 2027-01."""
        return self._http.get(b.Statement, path(*self._route, month))

    def html(self, month: str) -> str:
        return self._http.send("GET", path(*self._route, month, "html"), {}).data.decode()


class Budgets(Area):
    def __init__(self, http: Transport, *route: str) -> None:
        super().__init__(http)
        self._route = route

    def create(
        self,
        amount: Amount,
        *,
        period: str = "month",
        member: str | None = None,
        whole_org: bool = False,
        action: str = "refuse",
        warn_percent: int = 80,
        project_id: str | None = None,
    ) -> b.Budget:
        """`project_id` is for `admin.billing.budgets`. A tenant's is for the current project."""
        body = given(amount=amount, period=period, member=member, whole_org=whole_org, project_id=project_id)
        body |= {"action": action, "warn_percent": warn_percent}
        return self._http.change(b.Budget, "POST", path(*self._route), body)

    def list(self) -> Iterator[b.Budget]:
        return self._http.items(b.Budget, path(*self._route))

    def update(
        self,
        budget_id: str,
        *,
        amount: Amount | None = None,
        action: str | None = None,
        warn_percent: int | None = None,
    ) -> b.Budget:
        body = given(amount=amount, action=action, warn_percent=warn_percent)
        return self._http.change(b.Budget, "PATCH", path(*self._route, budget_id), body)

    def delete(self, budget_id: str) -> None:
        self._http.change(NoneType, "DELETE", path(*self._route, budget_id))


class Billing(Area):
    def __init__(self, http: Transport) -> None:
        super().__init__(http)
        self.statements = Statements(http, "billing", "statements")
        self.budgets = Budgets(http, "budgets")

    def balance(self) -> r.Balance:
        return self._http.get(r.Balance, "billing/balance")

    def usage(self, *, since: datetime | None = None, until: datetime | None = None) -> Iterator[r.Usage]:
        """The project's meters that started in that time, newest first."""
        return self._http.items(r.Usage, "billing/usage", since=since, until=until)

    def report(
        self, *, whole_org: bool = False, since: datetime | None = None, until: datetime | None = None
    ) -> Reports:
        return Reports(self._http, "billing", whole_org=whole_org, since=since, until=until)

    def ledger(self) -> Iterator[r.LedgerEntry]:
        return self._http.items(r.LedgerEntry, "billing/ledger")

    def forecast(self) -> b.Forecast:
        return self._http.get(b.Forecast, "billing/forecast")

    def warnings(self) -> Iterator[b.BillingWarning]:
        """Those that hold now."""
        return self._http.items(b.BillingWarning, "billing/warnings")

    def terms(self) -> b.BillingTerms:
        return self._http.get(b.BillingTerms, "billing/terms")

    def grants(self) -> Iterator[b.Grant]:
        return self._http.items(b.Grant, "billing/grants")

    def holds(self) -> Iterator[b.Hold]:
        return self._http.items(b.Hold, "billing/holds")

    def top_up(self, amount: Amount, *, idempotency_key: str | None = None) -> b.Checkout:
        """Send the payer to its `url`."""
        return self._http.change(
            b.Checkout, "POST", "payments/checkout-session", {"amount": amount}, idempotency_key
        )

    def payment_methods(self) -> b.PaymentMethods:
        return self._http.get(b.PaymentMethods, "payments/methods")

    def portal(self) -> b.Portal:
        return self._http.change(b.Portal, "POST", "payments/customer-portal-session")

    def payment(self, payment_id: str) -> b.Payment:
        return self._http.get(b.Payment, path("payments", "sessions", payment_id))

    def payments(self, *, status: str | None = None) -> Iterator[b.Payment]:
        return self._http.items(b.Payment, "payments/sessions", status=status)

    def refunds(self) -> Iterator[b.Refund]:
        return self._http.items(b.Refund, "payments/refunds")


class AdminBilling(Area):
    """An org is given by id or by name."""

    def __init__(self, http: Transport) -> None:
        super().__init__(http)
        self.budgets = Budgets(http, "admin", "budgets")

    def terms(self, org: str) -> b.BillingTerms:
        return self._http.get(b.BillingTerms, _of(org, "terms"))

    def set_terms(
        self, org: str, *, credit_limit: Amount | None = None, discount_percent: Amount | None = None
    ) -> b.BillingTerms:
        body = given(credit_limit=credit_limit, discount_percent=discount_percent)
        return self._http.change(b.BillingTerms, "PATCH", _of(org, "terms"), body)

    def grant(
        self,
        org: str,
        amount: Amount,
        reason: str,
        *,
        expires_at: datetime | None = None,
        idempotency_key: str | None = None,
    ) -> b.Grant:
        body = given(amount=amount, reason=reason, expires_at=expires_at)
        return self._http.change(b.Grant, "POST", _of(org, "grants"), body, idempotency_key)

    def grants(self, org: str) -> Iterator[b.Grant]:
        return self._http.items(b.Grant, _of(org, "grants"))

    def ledger(self, org: str) -> Iterator[r.LedgerEntry]:
        return self._http.items(r.LedgerEntry, _of(org, "ledger"))

    def correct(
        self, org: str, entry_id: str, amount: Amount, reason: str, *, idempotency_key: str | None = None
    ) -> r.LedgerEntry:
        """Take back some of a credit that was given by mistake."""
        body = {"entry_id": entry_id, "amount": amount, "reason": reason}
        return self._http.change(r.LedgerEntry, "POST", _of(org, "corrections"), body, idempotency_key)

    def refund(
        self,
        org: str,
        amount: Amount,
        reason: str,
        *,
        payment_id: str | None = None,
        idempotency_key: str | None = None,
    ) -> Sequence[b.Refund]:
        """One for each payment that it draws on."""
        body = given(amount=amount, reason=reason, payment_id=payment_id)
        return self._http.change(b.Refunds, "POST", _of(org, "refunds"), body, idempotency_key).items

    def payments(self, *, org: str | None = None, status: str | None = None) -> Iterator[b.Payment]:
        return self._http.items(b.Payment, "admin/payments/sessions", org=org, status=status)

    def refunds(self) -> Iterator[b.Refund]:
        return self._http.items(b.Refund, "admin/payments/refunds")

    def revenue(self) -> Iterator[b.Revenue]:
        return self._http.items(b.Revenue, "admin/billing/revenue")

    def report(
        self, *, org: str | None = None, since: datetime | None = None, until: datetime | None = None
    ) -> Reports:
        return Reports(self._http, "admin/billing", org=org, since=since, until=until)

    def statements(self, org: str) -> Statements:
        return Statements(self._http, "admin", "orgs", org, "statements")


def _of(org: str, part: str) -> str:
    return path("admin", "orgs", org, part)
