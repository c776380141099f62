"""Which of this machine's keys OpenSSH should offer."""

import os
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from gpuaas.cli.output import note
from gpuaas.sdk import Client


def private_keys(client: Client, own_folder: Path) -> list[Path]:
    """Someone with no key at all gets one. That happens once, so a key that was removed stays removed."""
    registered = list(client.ssh_keys.list())
    own = own_folder / f"id_ed25519.{client.auth.me().id}"
    if not registered and not own.exists():
        comment = f"gpuaas on {socket.gethostname()}"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", comment, "-f", own], check=True)
        try:
            registered.append(client.ssh_keys.add(Path(f"{own}.pub").read_text()))
        except BaseException:
            own.unlink()
            raise
        note(f"You had no SSH key here, so one was made and added: {own}")
    wanted = {key.public_key.split()[1].encode() for key in registered}
    found = []
    for public in sorted([*own_folder.glob("*.pub"), *(Path.home() / ".ssh").glob("*.pub")]):
        with suppress(OSError):
            if wanted & set(public.read_bytes().split()) and public.with_suffix("").exists():
                found.append(public.with_suffix(""))
    if not found and not os.environ.get("SSH_AUTH_SOCK"):
        note(
            "None of your SSH keys is in ~/.ssh here. Add this machine's with `gpuaas ssh-keys add FILE.pub`."
        )
    return found
