from typing import Annotated

import typer

from gpuaas.cli import arguments
from gpuaas.cli.output import Format, Output, columns, note, show, show_all
from gpuaas.cli.session import session
from gpuaas.wire import images
from gpuaas.wire.problem import Problem

app = typer.Typer(name="registries", help="The project's logins for private images.", no_args_is_help=True)

Host = Annotated[str, typer.Argument(help="As in ghcr.io, nvcr.io or docker.io.")]


def _host(text: str) -> str:
    try:
        return images.registry(text)
    except ValueError as error:
        raise Problem(f"HOST {error}.") from None


@app.command()
def login(
    host: Host, username: Annotated[str, typer.Option("--username", "-u")], output: Output = Format.TABLE
) -> None:
    """Store a login. The password or token is asked for, or read from standard input. The next pull tries it."""
    host, password = _host(host), arguments.password("Password or token")
    with session() as client:
        show(client.registries.login(host, username, password), output)


@app.command("list")
def list_(output: Output = Format.TABLE) -> None:
    """Passwords are never shown."""
    with session() as client:
        show_all(client.registries.list(), output, columns("host", "username", "updated_at"))


@app.command()
def logout(host: Host) -> None:
    """Remove a login. What runs already goes on."""
    with session() as client:
        client.registries.logout(host := _host(host))
    note(f"The login for {host} is deleted.")
