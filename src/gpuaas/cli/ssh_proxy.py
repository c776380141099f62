"""`gpuaas ssh-proxy`: OpenSSH's ProxyCommand."""

import asyncio
import fcntl
from contextlib import suppress
from typing import Annotated

import typer

from gpuaas.cli.session import session
from gpuaas.cli.streams import read_stdin, write_stdout
from gpuaas.sdk import Client
from gpuaas.wire.access import SSH_DOMAIN
from gpuaas.wire.lifetimes import first_to_end, reuse_buffers

app = typer.Typer()
_PIPE_BYTES = 1024 * 1024


@app.command("ssh-proxy", hidden=True)
def ssh_proxy(
    host: str,
    url: Annotated[str | None, typer.Option()] = None,
    project: Annotated[str | None, typer.Option()] = None,
) -> None:
    """Join stdin and stdout to an allocation's SSH server."""
    for fd in (0, 1):
        # Larger reads mean fewer frames.
        with suppress(OSError, AttributeError):
            fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    reuse_buffers()
    with session(url, project=project) as client, suppress(BrokenPipeError):
        asyncio.run(_carry(client, host.removesuffix(f".{SSH_DOMAIN}")))


async def _carry(client: Client, allocation: str) -> None:
    async def sending() -> None:
        async for data in read_stdin():
            await tunnel.send(data)

    async def receiving() -> None:
        async for data in tunnel:
            write_stdout(data)

    async with client.ssh.tunnel(allocation) as tunnel:
        await first_to_end(receiving(), sending())
