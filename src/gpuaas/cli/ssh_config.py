"""What OpenSSH is told, so that it reaches allocations and verifies them."""

import os
import re
import shlex
import sys
from pathlib import Path

from gpuaas.cli.output import note
from gpuaas.sdk import Client, GpuaasError
from gpuaas.sdk._credentials import login_file
from gpuaas.wire.files import write_private
from gpuaas.wire.problem import Problem

_NOT_ENDED = "requested,provisioning,active"


def folder() -> Path:
    return login_file().parent.absolute() / "ssh"


def generated_file() -> Path:
    return folder() / "config"


def users_file() -> Path:
    return Path.home() / ".ssh" / "config"


def options(client: Client) -> list[str]:
    """As lines of a config file, for the current project. This writes the file of trusted keys that they name."""
    from gpuaas.cli.ssh_identity import private_keys

    hosts = client.ssh.hosts()
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    known_hosts = folder() / f"known_hosts.{_word(hosts.project_id)}"
    authority = " ".join(map(_word, hosts.certificate_authority.split(" ")))
    write_private(known_hosts, f"@cert-authority *.{_word(hosts.domain)} {authority}\n".encode())
    proxy = [
        sys.executable,
        "-I",
        "-m",
        "gpuaas",
        "ssh-proxy",
        "--url",
        client.url,
        "--project",
        hosts.project_id,
    ]
    return [
        f"User {_word(hosts.username)}",
        f"ProxyCommand {shlex.join(proxy).replace('%', '%%')} '%n'",
        f"UserKnownHostsFile {_path(known_hosts)}",
        "StrictHostKeyChecking yes",
        "UpdateHostKeys no",
        *(f"IdentityFile {_path(key)}" for key in private_keys(client, folder())),
    ]


def write(client: Client) -> list[str]:
    """Gives the short names. Only one's own allocations get one, or a teammate could take over any host name."""
    from gpuaas.wire.access import SSH_DOMAIN

    lines, me, taken = options(client), client.auth.me().id, _users_hosts()
    names = [each.name for each in client.allocations.list(status=_NOT_ENDED) if each.created_by == me]
    names = sorted(name for name in names if re.fullmatch(r"\w[\w-]*", name) and name.lower() not in taken)
    text = "# Written by `gpuaas ssh-config`. Changes here are lost.\n"
    if names:
        text += f"Host {' '.join(names)}\n    HostName %h.{SSH_DOMAIN}\n"
    text += f"Host {' '.join([f'*.{SSH_DOMAIN}', *names])}\n" + "".join(f"    {line}\n" for line in lines)
    write_private(generated_file(), os.fsencode(text))
    return names


def refresh(client: Client) -> None:
    """For those who have asked for the config. Whatever the command did stands, even if this fails."""
    try:
        if generated_file().exists():
            write(client)
    except (GpuaasError, Problem, OSError) as error:
        note(f"The SSH config is not up to date: {error} Run `gpuaas ssh-config`.")


def include() -> bool:
    """Whether the user's file had to change. The line goes first, as a Host block would swallow it."""
    file, line = users_file().resolve(), os.fsencode(f"Include {_quoted(generated_file())}")
    if line in (before := _users_text()).splitlines():
        return False
    file.parent.mkdir(mode=0o700, exist_ok=True)
    write_private(file, line + b"\n" + before)
    return True


def _users_text() -> bytes:
    return users_file().read_bytes() if users_file().exists() else b""


def _users_hosts() -> set[str]:
    lines = re.findall(r"^\s*host[\s=]+(.*)", os.fsdecode(_users_text()).lower(), re.MULTILINE)
    return {"localhost", *" ".join(lines).replace('"', "").split()}


def _word(text: str) -> str:
    """A server must not be able to write options of its own."""
    if not re.fullmatch(r"[\w+/=.-]+", text):
        raise Problem("The server's SSH details are malformed. Check GPUAAS_URL.")
    return text


def _quoted(file: Path) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", str(file)) + '"'


def _path(file: Path) -> str:
    return _quoted(file).replace("%", "%%")
