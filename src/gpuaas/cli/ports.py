from typing import Annotated

import typer

from gpuaas.cli import links
from gpuaas.cli.allocations import Reference, once_active
from gpuaas.cli.output import Format, Output, columns, note, show, show_all
from gpuaas.cli.session import session

app = typer.Typer(name="ports", help="Web apps that run in an allocation.", no_args_is_help=True)
Port = Annotated[int, typer.Argument(min=1, max=65535, help="Where the app listens, on localhost.")]


@app.command("open")
def open_(
    allocation: Reference,
    port: Port,
    path: Annotated[str, typer.Option(help="The page to start on.")] = "/",
    browser: links.Browser = True,
) -> None:
    """Print a link that signs one browser in. It works once, within five minutes."""
    with session() as client:
        link = client.ports.link(once_active(client, allocation).id, port, path=path)
    links.offer(link.url, browser)


@app.command("show")
def show_(allocation: Reference, port: Port, output: Output = Format.TABLE) -> None:
    """Its lasting URL. A script reaches it with an API token."""
    with session() as client:
        show(client.ports.get(allocation, port), output)


@app.command("list")
def list_(allocation: Reference, output: Output = Format.TABLE) -> None:
    """Those that are public."""
    with session() as client:
        show_all(client.ports.list_public(allocation), output, columns("port", "url"))


@app.command()
def share(allocation: Reference, port: Port, output: Output = Format.TABLE) -> None:
    """Let anyone who has its URL use it, without signing in."""
    with session() as client:
        show(client.ports.share(allocation, port), output)
    note(
        f"Anyone with this URL can now use the app. Undo it with `gpuaas ports unshare {allocation} {port}`."
    )


@app.command()
def unshare(allocation: Reference, port: Port, output: Output = Format.TABLE) -> None:
    """Make it private again. Connections that are open end at once."""
    with session() as client:
        show(client.ports.share(allocation, port, public=False), output)
