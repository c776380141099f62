from collections.abc import Callable
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated

import typer

from gpuaas.cli import arguments, money
from gpuaas.cli.output import Format, Output, columns, note, show, show_all
from gpuaas.cli.session import session
from gpuaas.sdk import Client

if TYPE_CHECKING:
    from gpuaas.sdk._billing import Budgets

_Id = Annotated[str, typer.Argument(metavar="ID")]
_ACTION = (
    "At the limit: only warn, also refuse new work, or also stop what runs. One of warn, refuse and stop."
)
_TABLE = columns(
    "id", "project_name", "member_name", "period", "amount", "spent", "action", "status", "set_by"
)


def commands(of: "Callable[[Client], Budgets]", *, operator: bool) -> typer.Typer:
    group = typer.Typer(
        name="budgets", help="Limits on what a project or a member spends.", no_args_is_help=True
    )

    @group.command(context_settings=money.TAKES_AMOUNT)
    def create(
        amount: money.Amount,
        total: Annotated[bool, typer.Option("--total", help="For all time, not each month.")] = False,
        member: Annotated[str | None, typer.Option(help="Count only this user or service account.")] = None,
        whole_org: Annotated[bool, typer.Option("--whole-org", help="Count all the org's projects.")] = False,
        action: Annotated[str, typer.Option(help=_ACTION)] = "refuse",
        warn_percent: int = 80,
        project: Annotated[str | None, typer.Option(metavar="ID", hidden=not operator)] = None,
        output: Output = Format.TABLE,
    ) -> None:
        """Set one."""
        with session(project=None if operator else project) as client:
            budget = of(client).create(
                amount,
                period="total" if total else "month",
                member=member,
                whole_org=whole_org,
                action=action.lower(),
                warn_percent=warn_percent,
                project_id=project if operator else None,
            )
            show(budget, output)

    @group.command("list")
    def list_(output: Output = Format.TABLE) -> None:
        """With what is spent."""
        with session() as client:
            show_all(of(client).list(), output, _TABLE)

    @group.command()
    def update(
        budget_id: _Id,
        amount: Annotated[
            Decimal | None, typer.Option("--amount", parser=arguments.amount, metavar="AMOUNT")
        ] = None,
        action: Annotated[str | None, typer.Option(help=_ACTION)] = None,
        warn_percent: int | None = None,
        output: Output = Format.TABLE,
    ) -> None:
        """Change one."""
        with session() as client:
            action = action and action.lower()
            show(
                of(client).update(budget_id, amount=amount, action=action, warn_percent=warn_percent), output
            )

    @group.command()
    def delete(budget_id: _Id) -> None:
        """Lift one."""
        with session() as client:
            of(client).delete(budget_id)
        note("The budget is deleted.")

    return group


app = commands(lambda client: client.billing.budgets, operator=False)
