"""`gpuaas ssh` and `gpuaas ssh-config`. Both leave the work to the user's own OpenSSH."""

import os
import shutil
from typing import Annotated

import typer

from gpuaas.cli import ssh_config
from gpuaas.cli.allocations import COMMAND_COMES_LAST, Reference, once_active
from gpuaas.cli.output import note
from gpuaas.cli.session import session
from gpuaas.wire.access import SSH_DOMAIN
from gpuaas.wire.problem import Problem

app = typer.Typer()


@app.command(context_settings=COMMAND_COMES_LAST)
def ssh(
    allocation: Reference,
    words: Annotated[list[str] | None, typer.Argument(metavar="[SSH OPTIONS] [COMMAND...]")] = None,
) -> None:
    """Run `ssh` into an allocation. What follows the name is for `ssh`, as in -L 8888:localhost:8888."""
    program = _require_openssh()
    with session() as client:
        target = once_active(client, allocation)
        if target.status != "active":
            problem = Problem(f"{target.name} is {target.status}. Start another.")
            problem.exit_code = 5
            raise problem
        options = [word for line in ssh_config.options(client, client.ssh.hosts()) for word in ("-o", line)]
    os.execv(program, ["ssh", *options, f"{target.id}.{SSH_DOMAIN}", *(words or ())])


@app.command("ssh-config")
def config(
    include: Annotated[bool, typer.Option(help="Add an Include line to ~/.ssh/config.")] = True,
) -> None:
    """Set up ssh, scp, sftp, rsync and VS Code for the current project, and print the config's path.

    Then NAME.gpuaas reaches any allocation, and NAME alone reaches your own.
    """
    _require_openssh()
    with session() as client:
        names = ssh_config.write(client, client.ssh.hosts())
    if include and ssh_config.include():
        note(f"Added one Include line at the top of {ssh_config.users_file()}.")
    print(ssh_config.generated_file())
    note(f"Try `ssh {names[0] if names else f'NAME.{SSH_DOMAIN}'}`.")


def _require_openssh() -> str:
    if program := shutil.which("ssh"):
        return program
    raise Problem("`ssh` is not installed. Install the OpenSSH client, or use `gpuaas shell`.")
