"""The audit command, for a project and for the whole cloud."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Annotated

import typer

from gpuaas.cli import arguments
from gpuaas.cli.output import Format, Limit, Output, columns, show_history
from gpuaas.cli.session import session
from gpuaas.sdk import AuditEntry, Client

Moment = Annotated[
    datetime | None, typer.Option(parser=arguments.moment, metavar="TIME", help="As in 2027-01-31.")
]


def add_audit_command(
    app: typer.Typer, reader: Callable[[Client], Callable[..., Iterator[AuditEntry]]]
) -> None:
    @app.command()
    def audit(
        action: Annotated[
            str | None, typer.Option(help="As in allocation.create, or an area such as node.")
        ] = None,
        actor: Annotated[str | None, typer.Option(help="Who acted, by name or id.")] = None,
        target: Annotated[str | None, typer.Option(metavar="ID", help="What was acted on.")] = None,
        project: Annotated[str | None, typer.Option(metavar="ID", help="Where.")] = None,
        refused: Annotated[bool, typer.Option("--refused", help="Only what was not allowed.")] = False,
        since: Moment = None,
        until: Moment = None,
        limit: Limit = None,
        output: Output = Format.TABLE,
    ) -> None:
        """Who did what, newest first."""
        with session() as client:
            entries = reader(client)(
                action=action,
                actor=actor,
                target_id=target,
                project_id=project,
                outcome="refused" if refused else None,
                since=since,
                until=until,
            )
            table = columns("created_at", "actor_name", "action", "outcome", "target_id", "details")
            show_history(entries, output, table, limit)
