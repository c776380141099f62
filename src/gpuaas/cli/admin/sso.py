from typing import Annotated

import typer

from gpuaas.cli.output import Format, Output, columns, note, show, show_all
from gpuaas.cli.session import any_org_id, session

app = typer.Typer(name="sso", help="Single sign-on.", no_args_is_help=True)
groups = typer.Typer(name="groups", help="Roles that follow the provider's groups.", no_args_is_help=True)
app.add_typer(groups)


@app.command()
def refresh_keys(output: Output = Format.TABLE) -> None:
    """Have every replica fetch the provider's keys again."""
    with session() as client:
        show(client.admin.sign_on.refresh_keys(), output)


@groups.command("list")
def list_(output: Output = Format.TABLE) -> None:
    """Every mapping."""
    with session() as client:
        show_all(
            client.admin.sign_on.group_mappings(),
            output,
            columns("id", "group", "role", "org_id", "project_id"),
        )


@groups.command("map")
def map_(
    group: Annotated[str, typer.Argument(help="Exactly as the provider spells it.")],
    org: Annotated[str | None, typer.Option(help="Its name or id.")] = None,
    project: Annotated[str | None, typer.Option(metavar="ID")] = None,
    role: Annotated[str, typer.Option(help="viewer, member, admin or owner.")] = "member",
    output: Output = Format.TABLE,
) -> None:
    """Give a group's people a role in an org or a project."""
    with session() as client:
        show(
            client.admin.sign_on.map_group(
                group, role.lower(), org_id=any_org_id(client, org), project_id=project
            ),
            output,
        )


@groups.command()
def unmap(id: str) -> None:
    """Delete a mapping, and the roles that it gave."""
    with session() as client:
        note(f"'{client.admin.sign_on.unmap_group(id).group}' is no longer mapped there.")
