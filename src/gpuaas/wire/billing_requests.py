"""What the API accepts about money."""

from decimal import Decimal
from typing import Annotated, Literal

from pydantic import Field

from gpuaas.wire.requests import Body, Id, Moment, Money, Reason

Amount = Annotated[Money, Field(gt=0)]
_WarnPercent = Annotated[int, Field(ge=1, le=100, strict=True)]
_Action = Literal["warn", "refuse", "stop"]


class TermsChange(Body):
    credit_limit: Money | None = Field(None, description="Above 0, the org is postpaid.")
    discount_percent: Annotated[Decimal, Field(ge=0, le=100, decimal_places=2)] | None = None


class Correction(Body):
    entry_id: Id
    amount: Amount
    reason: Reason


class NewGrant(Body):
    amount: Amount
    reason: Reason
    expires_at: Moment | None = None


class NewBudget(Body):
    amount: Amount
    period: Literal["month", "total"] = "month"
    member: str | None = Field(
        None, max_length=128, description="A user or a service account, by name or id."
    )
    whole_org: bool = Field(False, description="Count all the org's projects, not just this one.")
    action: _Action = "refuse"
    warn_percent: _WarnPercent = 80


class OperatorBudget(NewBudget):
    project_id: Id


class BudgetChange(Body):
    amount: Amount | None = None
    action: _Action | None = None
    warn_percent: _WarnPercent | None = None


class TopUp(Body):
    amount: Amount


class NewRefund(Body):
    amount: Amount
    reason: Reason
    payment_id: Id | None = Field(None, description="Without it, the newest payments first.")
