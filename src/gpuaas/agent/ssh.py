"""Serves one SSH connection with the node's own `sshd`, run inside the workload and with only its rights."""

import asyncio
import os
import re
import socket
from contextlib import suppress

from websockets.asyncio.client import ClientConnection

from gpuaas.agent import login, ports
from gpuaas.agent.activity import Traffic
from gpuaas.agent.answers import Declined, accept, entering
from gpuaas.agent.drivers.base import Workload
from gpuaas.wire.lifetimes import first_to_end
from gpuaas.wire.streams import OpenSsh

_GREETING_SECONDS = 10
_LOG_BYTES = 4096
_ACCEPTED = re.compile(rb"^Accepted publickey .* (SHA256:\S+)\s", re.MULTILINE)
_SESSION = f"""\
[ ! -t 0 ] || /bin/ln -sf /proc/$$/fd/0 "$gpuaas_folder/tty.$$"
unset gpuaas_folder
if [ -n "${{SSH_ORIGINAL_COMMAND+set}}" ]; then eval "$SSH_ORIGINAL_COMMAND"; exit; fi
[ -t 0 ] || exec "$SHELL"
{login.SHELL}"""
"""Without a command or a terminal, the shell reads a script on stdin. That is how VS Code starts its server."""

# sshd gives sessions an empty environment. PATH is set before ~/.bashrc can add to it, and the rest after.
_SERVER = """\
first() { for file; do [ ! -x "$file" ] || { echo "$file"; return; }; done; }
sshd=$(first /usr/sbin/sshd /usr/bin/sshd /usr/local/sbin/sshd)
[ -n "$sshd" ] || { echo "its node has no sshd. Ask the operator to install openssh-server" >&2; exit 1; }
sftp=$(first /usr/lib/openssh/sftp-server /usr/lib*/openssh/sftp-server /usr/lib*/ssh/sftp-server)
folder=$(PATH=/usr/bin:/bin mktemp -d /dev/shm/.gpuaas-ssh.XXXXXX) || exit
trap '/bin/rm -rf "$folder"' EXIT
(
    umask 077
    cd "$folder"
    printf '%s\\n' "$GPUAAS_HOST_KEY" >key
    printf '%s\\n' "$GPUAAS_HOST_CERTIFICATE" >key-cert.pub
    printf '%s\\n' "$GPUAAS_KEYS" >authorized_keys
    printf '%s\\n' >config \\
        "HostKey $folder/key" "HostCertificate $folder/key-cert.pub" "AuthorizedKeysFile $folder/authorized_keys" \\
        "AuthenticationMethods publickey" "PasswordAuthentication no" "StrictModes no" "PrintMotd no" \\
        "MaxAuthTries 30" "MaxSessions 64" "AcceptEnv COLORTERM" "SetEnv \\"PATH=$PATH\\"" \\
        "ForceCommand . $folder/session" "${sftp:+Subsystem sftp $sftp}"
    session=$GPUAAS_SESSION
    unset GPUAAS_HOST_KEY GPUAAS_HOST_CERTIFICATE GPUAAS_KEYS GPUAAS_SESSION PATH PWD OLDPWD SHLVL TERM _
    unset UID EUID PPID SHELLOPTS BASHOPTS BASH_VERSINFO 2>/dev/null
    { export -p; echo "gpuaas_folder=$folder"; printf '%s' "$session"; } >session
) || exit
/usr/bin/env -i "$sshd" -i -e -f "$folder/config"
"""

# In the background, since a terminal that nobody reads makes its writers wait.
_ANNOUNCE = """\
for tty in /dev/shm/.gpuaas-ssh.*/tty.*; do
    [ ! -c "$tty" ] || printf '\\r\\n%s\\r\\n' "$GPUAAS_TEXT" >"$tty" &
done
"""


async def announce(workload: Workload, text: str) -> None:
    """In each SSH session that has a terminal. Raises OSError."""
    writer = await workload.enter(_ANNOUNCE, {"GPUAAS_TEXT": text})
    for fd in filter(None, (writer.fd, writer.errors_fd)):
        os.close(fd)


async def serve(stream: ClientConnection, workload: Workload, request: OpenSsh, traffic: Traffic) -> None:
    env = {
        "GPUAAS_HOST_KEY": request.host_key,
        "GPUAAS_HOST_CERTIFICATE": request.host_certificate,
        "GPUAAS_KEYS": "\n".join(request.authorized_keys),
        "GPUAAS_SESSION": _SESSION,
    }
    with entering():
        sshd = await workload.enter(_SERVER, env)
    assert sshd.errors_fd is not None
    with socket.socket(fileno=sshd.fd) as inside, socket.socket(fileno=sshd.errors_fd) as log:
        for end in (inside, log):
            end.setblocking(False)
        greeting = await _greeting(inside, log)
        await accept(stream)
        await stream.send(greeting)
        await first_to_end(ports.splice(stream, inside, traffic), _tell_key(stream, log))


async def _greeting(inside: socket.socket, log: socket.socket) -> bytes:
    loop = asyncio.get_running_loop()
    complaint = b""
    with suppress(OSError):
        async with asyncio.timeout(_GREETING_SECONDS):
            if greeting := await loop.sock_recv(inside, _LOG_BYTES):
                return greeting
            complaint = await loop.sock_recv(log, _LOG_BYTES)
    cause = complaint.decode(errors="replace").strip() or "sshd does not answer"
    raise Declined("ssh_unavailable", f"SSH does not work in this allocation: {cause}. `gpuaas shell` does.")


async def _tell_key(stream: ClientConnection, log: socket.socket) -> None:
    """The log is read to its end all the same, or sshd would stall on it."""
    text, told = b"", False
    with suppress(ConnectionError):
        while data := await asyncio.get_running_loop().sock_recv(log, _LOG_BYTES):
            text = text[-_LOG_BYTES:] + data
            if not told and (accepted := _ACCEPTED.search(text)):
                await stream.send(accepted[1].decode(errors="replace"))
                told = True
            await asyncio.sleep(0)
    await stream.wait_closed()
