"""The site's storage and accounts."""

from typing import Annotated

import typer

from gpuaas.cli import arguments
from gpuaas.cli.output import Format, Output, columns, note, show, show_all
from gpuaas.cli.session import kept_for, session
from gpuaas.cli.volumes import TABLE, Yes, confirm_deletion
from gpuaas.wire.problem import Problem

volumes = typer.Typer(name="volumes", help="Those of every project.", no_args_is_help=True)
file_systems = typer.Typer(name="file-systems", help="Shared file systems for volumes.", no_args_is_help=True)
host_mounts = typer.Typer(
    name="host-mounts", help="Nodes' folders, read-only in workloads.", no_args_is_help=True
)
users = typer.Typer(name="site-users", help="Run users' work as the site's accounts.", no_args_is_help=True)

Labels = Annotated[
    list[str] | None,
    typer.Option("--node-label", metavar="KEY=VALUE", help="Only nodes with it have this. Can be repeated."),
]


@volumes.command("list")
def list_volumes(output: Output = Format.TABLE) -> None:
    """Oldest first."""
    with session() as client:
        show_all(client.admin.volumes.list(), output, {**columns("id", "project_id"), **TABLE})


@volumes.command("delete")
def delete_volume(id: str, yes: Yes = False) -> None:
    """Erase anyone's volume for good."""
    confirm_deletion(id, yes)
    with session() as client:
        note(f"{client.admin.volumes.delete(id).name} is deleted.")


@file_systems.command()
def add(
    name: str,
    path: Annotated[
        str, typer.Argument(help="A folder on it, below its mount point, the same on each node.")
    ],
    node_labels: Labels = None,
    orgs: Annotated[
        list[str] | None,
        typer.Option("--for-org", metavar="ORG", help="Keep it for this org. Can be repeated."),
    ] = None,
    output: Output = Format.TABLE,
) -> None:
    """Let projects put volumes on a file system that the nodes have mounted."""
    with session() as client:
        labels, org_ids = arguments.labels(node_labels), kept_for(client, orgs)
        show(client.admin.file_systems.add(name, path, node_labels=labels, org_ids=org_ids), output)


@file_systems.command("list")
def list_file_systems(output: Output = Format.TABLE) -> None:
    """With how many volumes each holds."""
    with session() as client:
        show_all(client.admin.file_systems.list(), output, columns("name", "path", "node_labels", "volumes"))


@file_systems.command()
def remove(name: str) -> None:
    """Forget one that holds no volumes."""
    with session() as client:
        client.admin.file_systems.remove(name)
    note(f"{name} is removed.")


@host_mounts.command()
def publish(
    name: str,
    source: Annotated[str, typer.Argument(help="Its path on the nodes.")],
    projects: Annotated[
        list[str], typer.Option("--project", metavar="ID", help="Who sees it. Can be repeated.")
    ],
    at: Annotated[str | None, typer.Option(metavar="PATH", help="Without it, the same path.")] = None,
    node_labels: Labels = None,
    output: Output = Format.TABLE,
) -> None:
    """Mount it in every workload that these projects start from now on. Replaces one of the same name."""
    with session() as client:
        published = client.admin.host_mounts.publish(
            name, source, at or source, project_ids=projects, node_labels=arguments.labels(node_labels)
        )
        show(published, output)


@host_mounts.command("list")
def list_host_mounts(output: Output = Format.TABLE) -> None:
    """All that are published."""
    with session() as client:
        table = columns("name", "source", "path", "project_ids", "node_labels")
        show_all(client.admin.host_mounts.list(), output, table)


@host_mounts.command()
def withdraw(name: str) -> None:
    """Workloads that run already keep it."""
    with session() as client:
        client.admin.host_mounts.withdraw(name)
    note(f"{name} is withdrawn.")


@users.command("set")
def set_(
    user: str,
    uid: Annotated[int, typer.Option()],
    gid: Annotated[int, typer.Option(help="Of the primary group.")],
    login: Annotated[str | None, typer.Option(help="The account's name. Without it, the username.")] = None,
    groups: Annotated[
        list[str] | None, typer.Option("--group", metavar="NAME=GID", help="Another group. Can be repeated.")
    ] = None,
    home: Annotated[
        str | None, typer.Option(metavar="PATH", help="Mounted writable, at the same path.")
    ] = None,
    output: Output = Format.TABLE,
) -> None:
    """Have a user's workloads run as an existing account. Replaces all of an earlier mapping."""
    gids = {name: number for name, _, number in (group.partition("=") for group in groups or ())}
    if bad := [name for name, number in gids.items() if not number.isdecimal()]:
        raise Problem(f"The group '{bad[0]}' needs its number. Write --group NAME=GID, as `id` shows them.")
    with session() as client:
        numbers = {name: int(number) for name, number in gids.items()}
        show(
            client.admin.site_users.set(user, uid=uid, gid=gid, login=login, groups=numbers, home=home),
            output,
        )


@users.command("list")
def list_users(output: Output = Format.TABLE) -> None:
    """Who is mapped, and to what."""
    with session() as client:
        table = columns("username", "login", "uid", "gid", "groups", "home")
        show_all(client.admin.site_users.list(), output, table)


@users.command()
def unset(user: str) -> None:
    """Workloads that run already go on as the account."""
    with session() as client:
        client.admin.site_users.unset(user)
    note(f"New workloads of {user} run as `tenant`.")
