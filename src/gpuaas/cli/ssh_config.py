"""What OpenSSH is told, so that it reaches allocations and verifies them."""

import glob
import os
import re
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from gpuaas.cli.output import note
from gpuaas.sdk import Client, GpuaasError
from gpuaas.sdk._credentials import login_file
from gpuaas.wire.files import write_private
from gpuaas.wire.problem import Problem

if TYPE_CHECKING:
    from gpuaas.sdk import SshHosts

_NOT_ENDED = "requested,provisioning,active"


def folder() -> Path:
    return login_file().parent.absolute() / "ssh"


def generated_file() -> Path:
    return folder() / "config"


def users_file() -> Path:
    return Path.home() / ".ssh" / "config"


def options(client: Client, hosts: "SshHosts") -> list[str]:
    """As lines of a config file, for the current project. This writes the file of trusted keys that they name."""
    from gpuaas.cli.ssh_identity import private_keys

    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    known_hosts = folder() / f"known_hosts.{_word(hosts.project_id)}"
    authority = " ".join(map(_word, hosts.certificate_authority.split(" ")))
    write_private(known_hosts, f"@cert-authority *.{_word(hosts.domain)} {authority}\n".encode())
    return [
        f"User {_word(hosts.username)}",
        _proxy(client, hosts, "'%n'"),
        f"UserKnownHostsFile {_path(known_hosts)}",
        "StrictHostKeyChecking yes",
        "UpdateHostKeys no",
        *(f"IdentityFile {_path(key)}" for key in private_keys(client, folder())),
    ]


def _proxy(client: Client, hosts: "SshHosts", host: str) -> str:
    words = [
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
    return f"ProxyCommand {shlex.join(words).replace('%', '%%')} {host}"


def _heading(client: Client, hosts: "SshHosts") -> str:
    return f"# Written by `gpuaas ssh-config` for {client.url!r}, project {_word(hosts.project_id)}.\n"


def write(client: Client, hosts: "SshHosts") -> list[str]:
    """Gives the short names. Each means one allocation of one's own, or a teammate could take over a host's name."""
    lines, me, taken = options(client, hosts), client.auth.me().id, _users_hosts(users_file(), set())
    own = {
        each.name: _word(each.id)
        for each in client.allocations.list(status=_NOT_ENDED)
        if each.created_by == me and re.fullmatch(r"\w[\w-]*", each.name) and each.name.lower() not in taken
    }
    text = _heading(client, hosts)
    for name, id in own.items():
        text += f"Host {name}\n    HostName {id}.{hosts.domain}\n    {_proxy(client, hosts, id)}\n"
    text += f"Host {' '.join([f'*.{hosts.domain}', *own])}\n" + "".join(f"    {line}\n" for line in lines)
    write_private(generated_file(), os.fsencode(text))
    return list(own)


def refresh(client: Client) -> None:
    """If there is a config, and it is for this project. Whatever the command did stands, even if this fails."""
    try:
        if generated_file().exists():
            hosts = client.ssh.hosts()
            if os.fsdecode(generated_file().read_bytes()).startswith(_heading(client, hosts)):
                write(client, hosts)
    except (GpuaasError, Problem, OSError) as error:
        note(f"The SSH config is not up to date: {error} Run `gpuaas ssh-config`.")


def include() -> bool:
    """Whether the user's file had to change. The line goes first, as a Host block would swallow it."""
    file, line = users_file().resolve(), os.fsencode(f"Include {_quoted(generated_file())}")
    if line in (before := _text(file)).splitlines():
        return False
    file.parent.mkdir(mode=0o700, exist_ok=True)
    write_private(file, line + b"\n" + before)
    return True


def _text(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""


def _users_hosts(file: Path, seen: set[Path]) -> set[str]:
    """With those of the files that it includes."""
    found = {"localhost"}
    if (file := file.resolve()) in seen or file == generated_file().resolve():
        return found
    seen.add(file)
    for keyword, rest in re.findall(r"(?im)^[ \t]*(host|include)[ \t=]+(.*)", os.fsdecode(_text(file))):
        for word in (quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|(\S+)', rest)):
            if keyword.lower() == "host":
                found.add(word.lower())
                continue
            for included in glob.glob(os.path.expanduser(word), root_dir=users_file().parent):  # noqa: PTH207, PTH111
                found |= _users_hosts(users_file().parent / included, seen)
    return found


def _word(text: str) -> str:
    """A server must not be able to write options of its own."""
    if not re.fullmatch(r"[\w+/=.-]+", text):
        raise Problem("The server's SSH details are malformed. Check GPUAAS_URL.")
    return text


def _quoted(file: Path) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", str(file)) + '"'


def _path(file: Path) -> str:
    return _quoted(file).replace("%", "%%")
