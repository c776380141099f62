from collections.abc import Iterator
from types import NoneType

from gpuaas.sdk._transport import Area, given, path
from gpuaas.wire.ssh_keys import SshKey


class SshKeys(Area):
    """Your own public keys, for every project."""

    def add(self, public_key: str, *, name: str | None = None) -> SshKey:
        """The text of an OpenSSH line or an RFC 4716 block. Without a name, its comment is taken."""
        return self._http.change(SshKey, "POST", "ssh-keys", given(public_key=public_key, name=name))

    def list(self) -> Iterator[SshKey]:
        return self._http.items(SshKey, "ssh-keys")

    def delete(self, key_id: str) -> None:
        self._http.change(NoneType, "DELETE", path("ssh-keys", key_id))
