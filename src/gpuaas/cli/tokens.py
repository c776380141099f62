"""The commands for tokens, which are the same for a user and for a service account."""

from typing import Annotated

import typer

from gpuaas.cli import arguments
from gpuaas.cli.output import Format, Output, columns, note, show, show_all
from gpuaas.cli.session import session
from gpuaas.sdk import Client
from gpuaas.sdk._identity import Tokens

app = typer.Typer(name="tokens", help="Tokens for programs.", no_args_is_help=True)

Account = Annotated[
    str | None, typer.Option("--service-account", metavar="NAME", help="Its tokens, not yours.")
]


def _tokens(client: Client, account: str | None) -> Tokens:
    return client.service_accounts.tokens(account) if account else client.tokens


@app.command("list")
def list_(account: Account = None, output: Output = Format.TABLE) -> None:
    """Tokens and sign-ins."""
    with session() as client:
        show_all(
            _tokens(client, account).list(),
            output,
            columns("id", "name", "kind", "scopes", "created_at", "expires_at"),
        )


@app.command()
def create(
    name: str,
    lifetime: Annotated[
        int | None, typer.Option("--for", parser=arguments.seconds, metavar="TIME", help="As in 90d.")
    ] = None,
    scopes: Annotated[
        list[str] | None, typer.Option("--scope", help="As in allocations:write. Can be repeated.")
    ] = None,
    account: Account = None,
    output: Output = Format.TABLE,
) -> None:
    """Make a token. It is shown only this once."""
    with session() as client:
        show(_tokens(client, account).create(name, expires_in=lifetime, scopes=scopes or None), output)


@app.command()
def rotate(
    id: str,
    overlap: Annotated[
        int | None,
        typer.Option(
            parser=arguments.seconds, metavar="TIME", help="How long the old one still works. [default: 1h]"
        ),
    ] = None,
    account: Account = None,
    output: Output = Format.TABLE,
) -> None:
    """Replace a token with one of the same name, scopes and length of life."""
    with session() as client:
        show(_tokens(client, account).rotate(id, overlap=overlap), output)


@app.command()
def revoke(id: str, account: Account = None) -> None:
    """End a token at once."""
    with session() as client:
        _tokens(client, account).revoke(id)
    note("The token is revoked.")
