from typing import Annotated

import typer

from gpuaas.cli.output import Format, Output, columns, note, show, show_all
from gpuaas.cli.session import session
from gpuaas.sdk._credentials import Credentials, resolve, save_login, saved_login

app = typer.Typer(name="projects", help="Projects own allocations.", no_args_is_help=True)


@app.command("list")
def list_(output: Output = Format.TABLE) -> None:
    """Those that you can use."""
    with session() as client:
        show_all(client.projects.list(), output, columns("id", "name", "org_id", "created_at"))


@app.command()
def create(
    name: str,
    org: Annotated[str | None, typer.Option(metavar="ID", help="Without it, the current project's.")] = None,
    output: Output = Format.TABLE,
) -> None:
    """Make a project."""
    with session() as client:
        show(client.projects.create(name, org_id=org), output)


@app.command()
def use(project: Annotated[str, typer.Argument(help="Its name or id.")]) -> None:
    """Make it the project of later commands."""
    with session() as client:
        chosen = client.projects.get(project)
    saved = saved_login()
    if saved.url in (None, client.url):
        save_login(Credentials(client.url, saved.token, chosen.id))
    if resolve(Credentials(None, None, None)).project == chosen.id:
        note(f"Commands now use {chosen.name}.")
    else:
        note(f"Variables come first. To use {chosen.name} here: export GPUAAS_PROJECT={chosen.id}")
