import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from gpuaas.cli.output import Format, Output, columns, note, printable, show, show_all
from gpuaas.cli.session import session
from gpuaas.wire.problem import Problem
from gpuaas.wire.ssh_keys import MAX_TEXT_LENGTH, PRIVATE_KEY_GIVEN, holds_private_key

app = typer.Typer(name="ssh-keys", help="Your public keys, for SSH to any allocation.", no_args_is_help=True)


# A pasted block starts with dashes. Taken for an unknown option, it would be printed back.
@app.command(context_settings={"ignore_unknown_options": True})
def add(
    key: Annotated[
        str, typer.Argument(help="A .pub file, the key's text in quotes, or - for standard input.")
    ],
    name: Annotated[str | None, typer.Option(help="Without it, the key's comment.")] = None,
    output: Output = Format.TABLE,
) -> None:
    """Add one. A private key is refused before anything is sent."""
    text = _public(key)
    if key == "-" or "AAAA" not in key or os.path.exists(key):  # noqa: PTH110 (false for too long a name, too)
        text = _public(_read(key))
    with session() as client:
        show(client.ssh_keys.add(text, name=name), output)


def _public(text: str) -> str:
    if holds_private_key(text):
        raise Problem(PRIVATE_KEY_GIVEN)
    return text


def _read(file_name: str) -> str:
    with sys.stdin.buffer if file_name == "-" else Path(os.path.expanduser(file_name)).open("rb") as file:  # noqa: PTH111
        content = file.read(MAX_TEXT_LENGTH + 1)
    if len(content) > MAX_TEXT_LENGTH or b"\0" in content:
        raise Problem("This is no public key in UTF-8 or ASCII. Give the .pub file as ssh-keygen wrote it.")
    return content.decode("utf-8-sig", errors="replace")


@app.command("list")
def list_(output: Output = Format.TABLE) -> None:
    """Yours, with their fingerprints as `ssh-keygen -l` prints them."""
    with session() as client:
        show_all(client.ssh_keys.list(), output, columns("id", "name", "fingerprint", "created_at"))


@app.command()
def remove(key: Annotated[str, typer.Argument(help="Its id, name or fingerprint.")]) -> None:
    """Remove one. It stops working at once."""
    with session() as client:
        found = [each for each in client.ssh_keys.list() if key in (each.id, each.name, each.fingerprint)]
        if len(found) > 1:
            raise Problem(f"{len(found)} keys are named '{printable(key)}'. Give an id or a fingerprint.")
        if not found:
            missing = Problem("You have no such key. `gpuaas ssh-keys list` shows yours.")
            missing.exit_code = 4
            raise missing
        client.ssh_keys.delete(found[0].id)
    note(f"The key {found[0].fingerprint} is removed.")
