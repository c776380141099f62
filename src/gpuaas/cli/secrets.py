import getpass
import sys
from typing import Annotated

import typer

from gpuaas.cli.output import Format, Output, columns, note, show, show_all
from gpuaas.cli.session import session
from gpuaas.wire.problem import Problem

app = typer.Typer(
    name="secrets", help="The project's secrets, for `gpuaas run --secret`.", no_args_is_help=True
)

Name = Annotated[str, typer.Argument(help="Also the name of its variable, as in HF_TOKEN.")]
_MOST_BYTES = 100_000


# A value given by mistake must not be printed back, as an unexpected argument would be.
@app.command("set", context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def set_(context: typer.Context, name: Name, output: Output = Format.TABLE) -> None:
    """Add one, or replace its value. The value is asked for, or read from standard input."""
    if context.args or "=" in name:
        raise Problem(
            "Give only the name, since others can read arguments. Type the value when asked, or pipe it in."
        )
    value = getpass.getpass("Value: ") if sys.stdin.isatty() else _piped()
    if not value:
        raise Problem("The value is empty. Nothing was changed.")
    with session() as client:
        show(client.secrets.set(name, value), output)


def _piped() -> str:
    """One line loses the line end that `echo` or an editor gave it. Several, such as a key's, stay as they are."""
    content = sys.stdin.buffer.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise Problem(f"The value is over the limit of {_MOST_BYTES} bytes. Keep it on a volume instead.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise Problem("The value is not text in UTF-8. Save it as that, or pipe it through base64.")
    line = text.rstrip("\r\n")
    return text if "\n" in line else line


@app.command("list")
def list_(output: Output = Format.TABLE) -> None:
    """Their names. Values are never shown."""
    with session() as client:
        show_all(client.secrets.list(), output, columns("name", "updated_at"))


@app.command()
def delete(name: Name) -> None:
    """Remove one. Commands that run already keep it."""
    with session() as client:
        client.secrets.delete(name)
    note(f"{name} is deleted.")
