"""Serves one SSH connection to a workload in an image, which has no `sshd` to count on.

The agent speaks the protocol. Each session is a process in the workload, and each forward a socket of its network.
"""

import asyncio
import os
import socket
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import asyncssh
from websockets.asyncio.client import ClientConnection

from gpuaas.agent import login, ports
from gpuaas.agent.activity import Traffic
from gpuaas.agent.answers import accept
from gpuaas.agent.drivers.base import Workload
from gpuaas.agent.ssh_channel import Channel
from gpuaas.wire.lifetimes import first_to_end
from gpuaas.wire.mounts import KIT
from gpuaas.wire.streams import OpenSsh

_MOST_CHANNELS = 256
_PASSED_ON = ("COLORTERM",)
# Where `ssh.announce` looks for terminals.
_SHOW_TERMINAL = f"""\
[ ! -t 0 ] || {{ {KIT}/busybox mkdir -p /dev/shm/.gpuaas-ssh.0 &&
    {KIT}/busybox ln -sf /proc/$$/fd/0 /dev/shm/.gpuaas-ssh.0/tty.$$; }}
"""
_SHELL = f"cd; SHELL=$(command -v bash || command -v /bin/sh || echo {KIT}/sh); export SHELL\n"
_COMMAND = f'{_SHOW_TERMINAL}{_SHELL}exec "$SHELL" -c "$SSH_ORIGINAL_COMMAND"'
_LOGIN = f'{_SHOW_TERMINAL}{_SHELL}[ -t 0 ] || exec "$SHELL"\n{login.SHELL}'
_SFTP = f"""\
cd
[ ! -x {KIT}/sftp ] || exec {KIT}/sftp
echo "Its node has no SFTP server. Ask the operator to install openssh-server." >&2; exit 127
"""


async def serve(stream: ClientConnection, workload: Workload, request: OpenSsh, traffic: Traffic) -> None:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        await accept(stream)
        await first_to_end(ports.splice(stream, ours, traffic), _converse(stream, theirs, workload, request))


async def _converse(
    stream: ClientConnection, end: socket.socket, workload: Workload, request: OpenSsh
) -> None:
    server = _Server(workload, request)
    host_key = (
        asyncssh.import_private_key(request.host_key),
        asyncssh.import_certificate(request.host_certificate),
    )
    try:
        with suppress(asyncssh.Error, OSError):
            connection = await asyncssh.run_server(
                end.dup(),
                config=None,
                server_factory=lambda: server,
                server_host_keys=[host_key],
                encoding=None,
                line_editor=False,
                agent_forwarding=False,
                gss_host=None,
                compression_algs=["none"],
            )
            await stream.send(server.fingerprint)
            await connection.wait_closed()
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
        await stream.wait_closed()
    finally:
        server.close()


class _Server(asyncssh.SSHServer):
    def __init__(self, workload: Workload, request: OpenSsh) -> None:
        self.workload = workload
        self.fingerprint = ""
        self._keys = asyncssh.import_authorized_keys("\n".join(request.authorized_keys))
        self._tasks: set[asyncio.Task[None]] = set()
        self._connection: asyncssh.SSHServerConnection | None = None

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._connection:
            self._connection.abort()

    def attend(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    def _require_room(self) -> None:
        if len(self._tasks) >= _MOST_CHANNELS:
            raise asyncssh.ChannelOpenError(
                asyncssh.OPEN_RESOURCE_SHORTAGE, f"At most {_MOST_CHANNELS} channels"
            )

    def public_key_auth_supported(self) -> bool:
        return True

    def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        """The last key that it is asked about is the one that signs in."""
        self.fingerprint = key.get_fingerprint()
        return self._keys.validate(key, "", "127.0.0.1") is not None

    def session_requested(self) -> Any:
        self._require_room()
        return _Session(self)

    async def connection_requested(  # type: ignore[override]
        self, dest_host: str, dest_port: int, orig_host: str, orig_port: int
    ) -> Channel:
        self._require_room()
        try:
            inside = await ports.connect(self.workload, dest_host, dest_port)
        except (OSError, ValueError, OverflowError) as error:
            raise asyncssh.ChannelOpenError(asyncssh.OPEN_CONNECT_FAILED, str(error)) from None
        return self._forward(inside)

    def _forward(self, inside: socket.socket) -> Channel:
        async def carry() -> None:
            with inside:
                await channel.carry_socket(inside.fileno())
            channel.close()

        channel = Channel()
        self.attend(carry())
        return channel

    async def server_requested(self, listen_host: str, listen_port: int) -> "_Listener | bool":
        """`ssh -R`, on the workload's loopback."""
        if len(self._tasks) >= _MOST_CHANNELS:
            return False
        try:
            listening = await self.workload.new_socket(socket.AF_INET)
        except OSError:
            return False
        try:
            listening.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listening.bind(("127.0.0.1", listen_port))
            listening.listen()
        except (OSError, OverflowError):
            listening.close()
            return False
        port = listening.getsockname()[1]
        return _Listener(port, self.attend(self._pass_back(listening, listen_host, port)))

    async def _pass_back(self, listening: socket.socket, host: str, port: int) -> None:
        assert self._connection
        with listening:
            listening.setblocking(False)
            while True:
                inside, origin = await asyncio.get_running_loop().sock_accept(listening)
                if len(self._tasks) >= _MOST_CHANNELS:
                    inside.close()
                    continue
                channel: Any = self._forward(inside)
                try:
                    await self._connection.create_connection(lambda made=channel: made, host, port, *origin)  # type: ignore[misc]
                except asyncssh.Error:
                    channel.connection_lost(None)


class _Listener(asyncssh.SSHListener):
    def __init__(self, port: int, task: asyncio.Task[None]) -> None:
        super().__init__()
        self._port, self._task = port, task

    def get_port(self) -> int:
        return self._port

    def close(self) -> None:
        self._task.cancel()

    async def wait_closed(self) -> None:
        await asyncio.wait([self._task])


class _Session(Channel):
    def __init__(self, server: _Server) -> None:
        super().__init__()
        self._script = _LOGIN
        self._env: dict[str, str] = {}
        self._started = asyncio.Event()
        server.attend(first_to_end(self._run(server.workload), self.lost.wait()))

    def pty_requested(self, term_type: str, term_size: tuple[int, ...], term_modes: object) -> bool:
        self._env["TERM"] = term_type
        self.terminal_size_changed(*term_size)
        return True

    def shell_requested(self) -> bool:
        return True

    def exec_requested(self, command: str) -> bool:
        self._script, self._env["SSH_ORIGINAL_COMMAND"] = _COMMAND, command
        return True

    def subsystem_requested(self, subsystem: str) -> bool:
        self._script = _SFTP
        return subsystem == "sftp"

    def session_started(self) -> None:
        super().session_started()
        self._started.set()

    def signal_received(self, signal: str) -> None:
        """OpenSSH's client sends none."""

    def break_received(self, msec: int) -> bool:
        return False

    async def _run(self, workload: Workload) -> None:
        await self._started.wait()
        asked = self.channel.get_environment()
        env = {name: asked[name] for name in _PASSED_ON if name in asked} | self._env
        try:
            visitor = await workload.enter(self._script, env, self.size)
        except OSError as error:
            self.channel.write_stderr(f"Cannot get into the allocation: {error}.\r\n".encode())
            self.channel.exit(255)
            return
        try:
            await self.carry_process(visitor.fd, visitor.errors_fd, visitor.exit_code)
            code = await asyncio.shield(visitor.exit_code)
        finally:
            for fd in filter(None, (visitor.fd, visitor.errors_fd)):
                os.close(fd)
        with suppress(OSError):
            self.channel.exit(255 if code is None else code)
