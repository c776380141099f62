import os
from typing import Annotated

import typer

from gpuaas.cli import arguments
from gpuaas.cli.output import Format, Output, columns, note, show, show_all
from gpuaas.cli.session import session
from gpuaas.sdk import ApiError
from gpuaas.sdk._credentials import Credentials, login_file, save_login, saved_login

app = typer.Typer(name="auth", help="Signing in, and API tokens.", no_args_is_help=True)
tokens = typer.Typer(name="tokens", help="Tokens for scripts.", no_args_is_help=True)
app.add_typer(tokens)


@app.command()
def login(
    username: Annotated[str, typer.Option("--username", "-u", prompt=True)],
    url: Annotated[str | None, typer.Option(help="The server. Without it, the one in use.")] = None,
) -> None:
    """Sign in, and save the sign-in. The password is asked for, or read from standard input."""
    with session(url) as client:
        token = client.auth.login(username, arguments.password()).access_token
    save_login(Credentials(client.url, token, None))
    note(f"Signed in to {client.url} as {username}.")
    if overriding := [
        name for name in ("GPUAAS_URL", "GPUAAS_TOKEN", "GPUAAS_PROJECT") if os.environ.get(name)
    ]:
        note(f"Variables come first. To use this sign-in here: unset {' '.join(overriding)}")


@app.command()
def logout() -> None:
    """End the saved sign-in."""
    saved = saved_login()
    login_file().unlink(missing_ok=True)
    if saved.token:
        with session(saved.url, saved.token) as client:
            try:
                client.auth.logout()
            except ApiError as error:
                if error.status != 401:
                    raise
    note("Signed out." if saved.token else "There was no saved sign-in.")


@app.command()
def whoami(output: Output = Format.TABLE) -> None:
    """Who the server takes you for."""
    with session() as client:
        show(client.auth.me(), output)


@app.command()
def password() -> None:
    """Change your password. Your other sign-ins end."""
    with session() as client:
        client.auth.change_password(
            arguments.password("Current password"), arguments.password("New password", twice=True)
        )
    note("The password is changed.")


@tokens.command("list")
def list_(output: Output = Format.TABLE) -> None:
    """Your tokens and sign-ins."""
    with session() as client:
        show_all(client.tokens.list(), output, columns("id", "name", "created_at", "expires_at"))


@tokens.command()
def create(
    name: str,
    lifetime: Annotated[
        int | None, typer.Option("--for", parser=arguments.seconds, metavar="TIME", help="As in 90d.")
    ] = None,
    output: Output = Format.TABLE,
) -> None:
    """Make a token. It is shown only this once."""
    with session() as client:
        show(client.tokens.create(name, expires_in=lifetime), output)


@tokens.command()
def revoke(id: str) -> None:
    """End a token at once."""
    with session() as client:
        client.tokens.revoke(id)
    note("The token is revoked.")
