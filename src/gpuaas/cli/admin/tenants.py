from typing import Annotated

import typer

from gpuaas.cli import arguments
from gpuaas.cli.allocations import Search
from gpuaas.cli.members import member_commands
from gpuaas.cli.money import TAKES_AMOUNT, Amount, Key, Reason
from gpuaas.cli.orgs import TABLE as ORG_TABLE
from gpuaas.cli.output import Format, Output, columns, note, show, show_all
from gpuaas.cli.session import session

users = typer.Typer(name="users", help="Accounts, and their credit.", no_args_is_help=True)
orgs = typer.Typer(name="orgs", help="All orgs, and their credit.", no_args_is_help=True)
projects = typer.Typer(name="projects", help="Any project, by its id.", no_args_is_help=True)
orgs.add_typer(member_commands(lambda client, org: client.admin.orgs.members(org)))
projects.add_typer(member_commands(lambda client, project: client.admin.orgs.project_members(project)))

User = Annotated[str, typer.Argument(help="A username or id.")]


@users.command("list")
def list_users(search: Search = None, output: Output = Format.TABLE) -> None:
    """Every user."""
    with session() as client:
        show_all(
            client.admin.users.list(search=search),
            output,
            columns("id", "username", "email", "role", "disabled", "created_at"),
        )


@users.command()
def create(
    username: str,
    role: Annotated[str, typer.Option(help="user, ops or admin.")] = "user",
    email: str | None = None,
    output: Output = Format.TABLE,
) -> None:
    """Make a user, with no money. The password is asked for, or read from standard input."""
    with session() as client:
        show(
            client.admin.users.create(
                username, arguments.password(twice=True), role=role.lower(), email=email
            ),
            output,
        )


@users.command("show")
def show_user(user: User, output: Output = Format.TABLE) -> None:
    """One user."""
    with session() as client:
        show(client.admin.users.get(user), output)


@users.command()
def update(
    user: User,
    role: Annotated[str | None, typer.Option(help="user, ops or admin.")] = None,
    email: str | None = None,
    disabled: Annotated[
        bool | None,
        typer.Option("--disable/--enable", help="Disabling ends their sign-ins and tokens at once."),
    ] = None,
    output: Output = Format.TABLE,
) -> None:
    """Change a user's role or address, or shut them out."""
    with session() as client:
        show(
            client.admin.users.update(user, role=role and role.lower(), email=email, disabled=disabled),
            output,
        )


@users.command()
def set_password(user: User) -> None:
    """Give a user a new password. Their sign-ins end."""
    with session() as client:
        changed = client.admin.users.set_password(user, arguments.password("New password", twice=True))
    note(f"The password of {changed.username} is changed.")


@users.command("credit", context_settings=TAKES_AMOUNT)
def credit_user(
    user: User, amount: Amount, reason: Reason, idempotency_key: Key = None, output: Output = Format.TABLE
) -> None:
    """Add money to a user's personal org."""
    with session() as client:
        show(client.admin.users.credit(user, amount, reason, idempotency_key=idempotency_key), output)


@orgs.command("list")
def list_orgs(search: Search = None, output: Output = Format.TABLE) -> None:
    """Every org."""
    with session() as client:
        show_all(client.admin.orgs.list(search=search), output, ORG_TABLE)


@orgs.command("projects")
def list_projects(org: str, output: Output = Format.TABLE) -> None:
    """An org's projects."""
    with session() as client:
        show_all(client.admin.orgs.projects(org), output, columns("id", "name", "created_at"))


@orgs.command()
def balance(id: str, output: Output = Format.TABLE) -> None:
    """What an org can spend."""
    with session() as client:
        show(client.admin.orgs.balance(id), output)


@orgs.command("credit", context_settings=TAKES_AMOUNT)
def credit_org(
    id: str, amount: Amount, reason: Reason, idempotency_key: Key = None, output: Output = Format.TABLE
) -> None:
    """Add money to an org."""
    with session() as client:
        show(client.admin.orgs.credit(id, amount, reason, idempotency_key=idempotency_key), output)
