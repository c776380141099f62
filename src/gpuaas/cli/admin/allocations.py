from typing import Annotated

import typer

from gpuaas.cli.allocations import TABLE, Search, Status
from gpuaas.cli.output import Format, Limit, Output, columns, show, show_history
from gpuaas.cli.session import session

app = typer.Typer(name="allocations", help="Those of every project.", no_args_is_help=True)


@app.command("list")
def list_(
    status: Status = None,
    search: Search = None,
    node: Annotated[str | None, typer.Option(help="Its name or id.")] = None,
    project: Annotated[str | None, typer.Option(help="Its name or id.")] = None,
    limit: Limit = None,
    output: Output = Format.TABLE,
) -> None:
    """Newest first."""
    with session() as client:
        found = client.admin.allocations.list(status=status, search=search, node=node, project=project)
        show_history(found, output, {**columns("id", "created_by_name", "node_name"), **TABLE}, limit)


@app.command("show")
def show_(id: str, output: Output = Format.TABLE) -> None:
    """One allocation."""
    with session() as client:
        show(client.admin.allocations.get(id), output)


@app.command()
def force_release(
    id: str, reason: Annotated[str, typer.Option(help="Its owner sees this.")], output: Output = Format.TABLE
) -> None:
    """Stop anyone's allocation, and its charge."""
    with session() as client:
        show(client.admin.allocations.force_release(id, reason), output)


@app.command()
def delete_files(id: str, output: Output = Format.TABLE) -> None:
    """Erase the home that anyone's allocation left."""
    with session() as client:
        show(client.admin.allocations.delete_files(id), output)
