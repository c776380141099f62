"""The commands for members and invitations, which are the same for an org and for a project."""

from collections.abc import Callable
from typing import Annotated

import typer

from gpuaas.cli import arguments
from gpuaas.cli.output import Format, Output, columns, note, show, show_all
from gpuaas.cli.session import session
from gpuaas.sdk import Client
from gpuaas.sdk._identity import Invitations, Members

Where = Annotated[str, typer.Argument(help="The org or project.")]
_ROLES = "viewer, member, admin or owner."


def member_commands(members: Callable[[Client, str], Members]) -> typer.Typer:
    app = typer.Typer(name="members", help="Who has which role.", no_args_is_help=True)

    @app.command("list")
    def list_(where: Where, output: Output = Format.TABLE) -> None:
        """Those with a role there."""
        with session() as client:
            show_all(
                members(client, where).list(),
                output,
                columns("username", "role", "project_id", "from_groups", "user_id"),
            )

    @app.command("set")
    def set_(
        where: Where,
        user: str,
        role: Annotated[str, typer.Argument(help=_ROLES)],
        output: Output = Format.TABLE,
    ) -> None:
        """Set someone's role."""
        with session() as client:
            show(members(client, where).set(user, role.lower()), output)

    @app.command()
    def remove(where: Where, user: str) -> None:
        """Take someone's role away. Their allocations go on."""
        with session() as client:
            note(f"{members(client, where).remove(user).username} is removed.")

    return app


def invitation_commands(invitations: Callable[[Client, str], Invitations]) -> typer.Typer:
    app = typer.Typer(name="invitations", help="Bring people in.", no_args_is_help=True)

    @app.command("list")
    def list_(where: Where, output: Output = Format.TABLE) -> None:
        """Those that are still open."""
        with session() as client:
            show_all(invitations(client, where).list(), output, columns("id", "role", "note", "expires_at"))

    @app.command()
    def create(
        where: Where,
        role: Annotated[str, typer.Option(help=_ROLES)] = "member",
        remark: Annotated[str | None, typer.Option("--note", help="Whom it is for.")] = None,
        lifetime: Annotated[
            int | None, typer.Option("--for", parser=arguments.seconds, metavar="TIME", help="[default: 7d]")
        ] = None,
        output: Output = Format.TABLE,
    ) -> None:
        """Print a command that gives the role to whoever runs it first."""
        with session() as client:
            invitation = invitations(client, where).create(role.lower(), note=remark, expires_in=lifetime)
        if output is Format.TABLE:
            note("Pass this on. It works once, for someone who is signed in.")
            print(f"gpuaas auth accept {invitation.token}")
        else:
            show(invitation, output)

    @app.command()
    def withdraw(where: Where, id: str) -> None:
        """Make one useless."""
        with session() as client:
            invitations(client, where).withdraw(id)
        note("The invitation is withdrawn.")

    return app
